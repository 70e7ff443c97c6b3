"""Limits from the count of failures alone, for a known scale and no slopes.

With E the failures that the units' times lead one to expect, the count r is Poisson's. So E lies
between the gamma quantiles on r and on r + 1 (Garwood, 1936). For a Weibull of known shape these
are the chi-squared limits of reliability work, and with no failures one of them remains.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special
from scipy.optimize import brentq

from svcr_stats.arrays import Floats
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.inference.few_events import CountRegion
from svcr_stats.samples.sample import Sample

WITHOUT_FAILURES = np.log(2)  # the E of the estimate, at which none has an even chance
_Z = np.linspace(0.01, 5, 500)
_SHIFTS = np.linspace(-12, 24, 145)  # of the location, in scales


def _log_expected(fitted: Distribution, rows: Sample) -> Callable[[float], float]:
    def at(shift: float) -> float:
        moved = replace(fitted, location=fitted.location + shift * fitted.scale)
        return float(np.log(np.clip(rows.weights @ moved.exposure(rows.y), 1e-300, 1e300)))

    return at


def shift_without_failures(fitted: Distribution, rows: Sample) -> float:
    """From a location at the longest time, to the estimate."""
    expected = _log_expected(fitted, rows)
    return brentq(lambda s: expected(s) - np.log(WITHOUT_FAILURES), -50, 50) * fitted.scale[0]


def count_region(fitted: Distribution, rows: Sample, failures: float) -> CountRegion:
    logs = np.array(list(map(_log_expected(fitted, rows), _SHIFTS)))

    def shifts(expected: Floats) -> Floats:
        return np.interp(-np.log(expected), -logs, _SHIFTS) * fitted.scale[0]

    lower = shifts(special.gammainccinv(failures + 1, special.ndtr(-_Z)))[::-1]
    if not failures:
        return CountRegion(lower, -_Z[::-1])
    upper = shifts(special.gammaincinv(failures, special.ndtr(-_Z)))
    return CountRegion(np.append(lower, upper), np.append(-_Z[::-1], _Z))

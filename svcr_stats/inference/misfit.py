"""How far the fitted hazards lie from the rows' own events, by time and by risk.

In each period of follow-up the true log hazard is taken to be the fitted one, z, plus
``a + b (z - mean z)``. With O and E a row's observed and expected events in the period, one step
of Poisson regression gives

    a = sum (O - E) / sum E        b = sum (z - mean z) (O - E) / sum (z - mean z)^2 E

and the denominators are the inverses of their variances. A total over many units has so small a
standard error that this misfit, and not the estimates' own error, may decide how far out it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Fit
from svcr_stats.samples.table import Chunk

_PERIODS = 10  # with equal numbers of events
_MOST_HAZARD = 50.0  # cumulative; no one outlives more
_LOG_HAZARDS = (-12.0, 3.0)  # in a period, so that no outlier decides the slope


@dataclass(frozen=True, eq=False)
class Misfit:
    ends: Floats  # of the periods, in the response's units
    centres: Floats  # the mean z in each
    estimates: Floats  # a row of a, and a row of b
    variances: Floats

    def slopes(self, fitted: Distribution, start: Floats, stop: Floats) -> Floats:
        """Of each row's cumulative hazard from `start` to each `stop`, in the estimates,
        which take the last two axes. The last period's hold beyond follow-up."""
        edges = _at_edges(fitted, self.ends)
        z = _log_hazards(edges) - self.centres
        edges[:, -1] = np.inf
        first, last = (_hazard(fitted, each)[..., None] for each in (start, stop))
        hazards = np.diff(np.clip(edges[:, None], first, last))
        return np.stack([hazards, hazards * z[:, None]], axis=-2)

    def squared_bias(self, slopes: Floats) -> Floats:
        """Of figures that have these `slopes` in the estimates, less what chance would give."""
        bias = np.tensordot(slopes, self.estimates)
        return np.maximum(bias**2 - np.tensordot(slopes**2, self.variances), 0)


def misfit_of(fit: Fit, errors: ErrorModel) -> Callable[[], Misfit | None]:
    """For `later`."""
    if fit.errors_ran_away:
        return lambda: None
    estimator, shares = fit.chosen.fit.estimator, np.arange(1, _PERIODS) / _PERIODS
    ends = np.append(fit.study.event_times().quantiles(shares), fit.study.data.follow_up)
    sums = estimator.table.chunks.later(partial(_sums, fit.evidence, errors, ends))
    return lambda: _from_sums(sums(), ends, estimator.design_effect)


def _from_sums(sums: Floats, ends: Floats, design_effect: float) -> Misfit:
    (expected, first, second), (residual, by_z) = sums[:3] + 1e-9, sums[3:]
    centres = first / expected
    information = np.array([expected, second - centres * first + 1e-6])
    estimates = np.array([residual, by_z - centres * residual]) / information
    return Misfit(ends, centres, estimates, design_effect / information)


def _hazard(fitted: Distribution, times: Floats) -> Floats:
    return np.minimum(-fitted.log_survival(times), _MOST_HAZARD)


def _at_edges(fitted: Distribution, ends: Floats) -> Floats:
    return np.pad(_hazard(fitted, ends[None]), ((0, 0), (1, 0)))


def _log_hazards(edges: Floats) -> Floats:
    return np.log(np.clip(np.diff(edges), *np.exp(_LOG_HAZARDS)))


def _sums(f: Callable[[Chunk], Floats], errors: ErrorModel, ends: Floats, chunk: Chunk) -> Floats:
    """Of E, E z, E z^2, O - E and (O - E) z, with a column for each period.

    On the scale of its cumulative hazard, an event is exponential inside its interval.
    """
    y = chunk.source.y.take(chunk.rows)
    fitted = errors.predictive(f(chunk), chunk.source.part(chunk.rows), chunk.source.log)
    z = _log_hazards(edges := _at_edges(fitted, ends))
    edges[:, -1] = np.inf
    is_event = y.upper < np.inf
    times = np.column_stack([y.start, y.lower, np.where(is_event, y.upper, y.lower)])
    start, lower, upper = np.hsplit(_hazard(fitted, times), 3)
    expected = np.diff(np.clip(edges, start, lower))
    width = np.maximum(upper - lower, 1e-9)
    inside = np.clip(edges - lower, 0, width)
    observed = np.diff(np.expm1(-inside)) / np.expm1(-width)
    expected += observed - np.diff(inside) / np.expm1(width)
    residuals = observed * is_event[:, None] - expected
    by_row = np.array([expected, expected * z, expected * z**2, residuals, residuals * z])
    return np.asarray(chunk.counts @ by_row)

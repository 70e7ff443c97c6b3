"""Whether times that have a heap at 0 were rounded down, or to the nearest step.

The first heap is a whole step wide under one reading, and half a step under the other. A smooth
curve through the first few steps' hazards tells them apart, as far as the data can.
"""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from svcr_stats.arrays import Floats
from svcr_stats.samples.sketch import Sketch

DOWN, NEAREST = 1.0, 0.5  # the share of its step that lies after a recorded time
_STEPS = 8  # later ones say little of the origin, and much of how the curve misfits


def chance_of_down(step: float, events: Sketch, exits: Sketch, entries: Sketch) -> float:
    """By their likelihoods, from even odds. `exits` are the censorings.

    Where neither fits, the evidence is divided by the better one's excess of chi-squared.
    """
    failed, censored, entered = (_by_step(each, step) for each in (events, exits, entries))
    lost = censored - entered
    at_risk = np.cumsum((failed + lost)[::-1])[::-1] - lost / 2
    seen = slice(min(np.flatnonzero(failed)[-1], _STEPS))  # the last step may be seen only in part
    failed, at_risk = failed[seen], np.maximum(at_risk, failed)[seen]
    down, nearest = (_chi_squared(failed, at_risk, after) for after in (DOWN, NEAREST))
    excess = max(min(down, nearest) / max(len(failed) - 2, 1), 1)
    return float(expit((nearest - down) / 2 / excess))


def _by_step(times: Sketch, step: float) -> Floats:
    """The last is for all that come later."""
    steps = np.clip(times.values / step + 0.1, 0, _STEPS).astype(np.intp)
    return np.bincount(steps, times.counts, _STEPS + 1)


def _chi_squared(failed: Floats, at_risk: Floats, after: float) -> float:
    """Of Burr's ``H = log(1 + tail exp(a + b log t)) / tail``, with a weak prior on the tail.

    Each step's chance of an event is taken on the arcsine scale, where its variance is constant.
    """
    logs = np.log(np.arange(len(failed)) + after)
    observed = np.arcsin(np.sqrt((failed + 3 / 8) / (at_risk + 3 / 4)))

    def residuals(params: Floats) -> Floats:
        a, b, tail = params
        hazards = np.diff(np.logaddexp(0, a + b * logs + np.log(tail)) / tail, prepend=0)
        fitted = np.arcsin(np.sqrt(-np.expm1(-hazards)))
        return np.append(2 * np.sqrt(at_risk) * (observed - fitted), tail - 0.5)

    start = [np.log(np.sum((failed + 0.5)[:1] / (at_risk + 1)[:1]) + 1e-9), 1, 0.5]
    return 2 * least_squares(residuals, start, bounds=([-np.inf, 0.01, 1e-4], np.inf)).cost

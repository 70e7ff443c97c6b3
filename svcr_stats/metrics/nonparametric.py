"""Survival curves that assume no model: Kaplan-Meier's and Turnbull's."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds


@dataclass(frozen=True, eq=False)
class Steps:
    """A survival curve that starts at 1 and falls to ``values[k]`` at ``times[k]``."""

    times: Floats
    values: Floats

    def __call__(self, at: Floats, *, just_before: bool = False) -> Floats:
        side: Literal["left", "right"] = "left" if just_before else "right"
        return np.asarray(np.append(1, self.values)[np.searchsorted(self.times, at, side)])


def kaplan_meier(y: Bounds, weights: Floats, *, of_censoring: bool = False) -> Steps:
    """For right-censored `y`. At a tie, events come before censorings."""
    times, at = np.unique(y.lower, return_inverse=True)
    events, censored = (np.bincount(at, weights * kind) for kind in (y.exact, ~y.exact))
    at_risk = np.cumsum((events + censored)[::-1])[::-1]
    lost, at_risk = (censored, at_risk - events) if of_censoring else (events, at_risk)
    return Steps(times, np.cumprod(np.maximum(1 - lost / np.maximum(at_risk, 1e-300), 0)))


def turnbull(y: Bounds, weights: Floats) -> Steps:
    """The nonparametric maximum likelihood curve, known only at the times that it returns.

    A censored row lies in ``(lower, upper]``. Without left or interval censoring this is
    Kaplan-Meier's curve.
    """
    if np.all(y.kind <= 1):
        return kaplan_meier(y, weights)
    ends = np.unique(y.upper)
    first = np.where(
        y.exact, np.searchsorted(ends, y.lower), np.searchsorted(ends, y.lower, "right")
    )
    last = np.searchsorted(ends, y.upper, "right")
    mass = np.full(len(ends), 1 / len(ends))
    for _ in range(5000):
        total = np.append(0, np.cumsum(mass))
        share = weights / weights.sum() / (total[last] - total[first])
        opened, closed = (np.bincount(at, share, len(ends) + 1) for at in (first, last))
        gain = np.cumsum(opened - closed)[:-1]
        mass *= gain
        if gain.max() < 1 + 1e-6:
            break
    finite = np.isfinite(ends)
    return Steps(ends[finite], np.maximum(1 - np.cumsum(mass), 0)[finite])

"""Each row's chance of still being followed, where that depends on its covariates.

If those at high risk drop out sooner, the rows that remain are no fair sample, and a right model
looks miscalibrated. So the censoring has a Cox model of its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from svcr_stats.arrays import Bools, Floats
from svcr_stats.metrics.nonparametric import Steps, at_risk
from svcr_stats.newton import Point, maximise
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.risk_sets import PartialLikelihood, RiskSets

# The slopes grow from 0 as their score test passes this p-value. Short of it, the weights are
# Kaplan-Meier's, as in other packages.
_EVIDENCE = 0.05
_SLOPE_SD = 1.0  # of the prior on a log hazard ratio, for a standard deviation of a column
_MOST_LOG_RATIO = 8.0  # of a row's hazard to the usual one


@dataclass(frozen=True, eq=False)
class CensoringModel:
    cox: PartialLikelihood
    influence: Floats  # of each row on the slopes, with its weight

    @classmethod
    def fit(cls, y: Bounds, counts: Floats, X: Floats, until: float) -> "CensoringModel | None":
        """None if the columns `X`, which are standardised, show nothing of it up to that time."""
        is_lost = ~y.exact & (y.lower <= until)
        if not (is_lost.any() and X.size):
            return None
        stop = np.where(y.exact, np.nextafter(y.lower, -np.inf), y.lower)  # an event comes first
        sets = RiskSets.of(np.zeros(len(y), np.intp), y.start, stop, is_lost)

        def at(slopes: Floats) -> PartialLikelihood:
            logs = np.clip(X @ slopes, -_MOST_LOG_RATIO, _MOST_LOG_RATIO)
            is_free = np.abs(logs) < _MOST_LOG_RATIO  # a row at the limit does not move
            return PartialLikelihood(sets, counts, np.exp(logs), X * is_free[:, None])

        null, prior = at(start := np.zeros(X.shape[1])), np.eye(X.shape[1]) / _SLOPE_SD**2
        information = null.information
        solved = np.linalg.solve(information + prior, np.column_stack([null.score, information]))
        statistic, bar = null.score @ solved[:, 0], chdtri(max(np.trace(solved, 1), 1), _EVIDENCE)
        if statistic <= bar:
            return None
        prior += information / ((statistic / bar) ** 2 - 1)

        def evaluate(slopes: Floats) -> Point:
            cox, of_prior = at(slopes), prior @ slopes
            value = cox.value - float(slopes @ of_prior) / 2
            return Point(slopes, value, cox.score - of_prior, cox.information + prior)

        best = maximise(evaluate, evaluate(start), 1e-4)[0]
        cox = at(best.params)
        return cls(cox, counts[:, None] * cox.residuals @ best.covariance)

    def error(self, parts: Floats, time: float) -> Floats:
        """What the slopes' error adds to the rows' `parts` in a score weighted to `time`."""
        return self.influence @ (parts @ self.cox.exposures(self.cox.sets.times <= time))


class Followed:
    """A row's inverse chance of being followed to t is ``exp(relative * L(t))``.

    L sums ``log(1 + lost / beyond)`` over the times so far, where `beyond` is the total relative
    hazard of the rows that go on. If all are 1, that is one over Kaplan-Meier's curve.
    """

    def __init__(self, y: Bounds, weights: Floats, relative: Floats | None = None) -> None:
        self.y, self.weights = y, weights
        self.relative = np.ones(len(y)) if relative is None else relative
        self.times, self.at = np.unique(y.lower, return_inverse=True)
        self.lost = np.bincount(self.at, weights * ~y.exact)
        self.beyond = at_risk(y, weights * self.relative, self.times, just_after=True) + 1e-300
        self._logs = Steps(self.times, np.cumsum(np.log1p(self.lost / self.beyond)), 0.0)
        usual = self.lost / (at_risk(y, weights, self.times, just_after=True) + 1e-300)
        self._usual = Steps(self.times, np.cumsum(np.log1p(usual)), 0.0)

    def over_usual(self, times: Floats, *, just_before: bool) -> Floats:
        """Each row's inverse chance over Kaplan-Meier's. It is capped at the root of the number of
        rows, so that no one stands for a large share of them (Ionides, 2008)."""
        own, usual = (each(times, just_before=just_before) for each in (self._logs, self._usual))
        return np.exp(np.minimum(self.relative * own - usual, np.log(len(self.y)) / 2))

    def with_error(self, parts: Floats, time: float) -> Floats:
        """Add the error of L, ``integral of q / beyond dM``.

        At a time s, q sums the parts of the rows that go on, each times its relative hazard.
        """
        is_lost: Bools = ~self.y.exact & (self.y.lower <= time)
        lost, moved = self.lost * (self.times <= time), parts * self.relative
        ratio = np.where(lost > 0, (moved.sum() - np.cumsum(np.bincount(self.at, moved))), 0)
        ratio /= self.beyond
        leaving = np.bincount(self.at, self.weights * self.relative * is_lost)
        steps = ratio * lost / (self.beyond + leaving)
        exposed = np.cumsum(steps)[self.at] - steps[self.at] * self.y.exact
        return parts + self.weights * (is_lost * ratio[self.at] - self.relative * exposed)

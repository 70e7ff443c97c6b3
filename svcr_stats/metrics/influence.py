"""Scores with each row's part in their error: its weight times the score's derivative in that.

The parts sum to 0, and their squares, by subject or by cluster, to the infinitesimal jackknife.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from svcr_stats.arrays import Bools, Floats
from svcr_stats.metrics.censoring import CensoringModel, Followed
from svcr_stats.metrics.nonparametric import inverse_chance
from svcr_stats.metrics.pairs import Pairs, smaller_before
from svcr_stats.metrics.scores import known_outcome_weights
from svcr_stats.newton import Point, maximise
from svcr_stats.samples.bounds import Bounds

_PERIODS = 4  # with equal numbers of events, for the weights in Uno's concordance
_SURE = 1e-10  # a risk is kept this far from 0 and 1, so that it has log odds


@dataclass(frozen=True, eq=False)
class Score:
    value: float
    parts: Floats

    def over(self, other: "Score") -> "Score":
        if other.value == 0:
            return Score(np.nan, np.nan * self.parts)
        ratio = self.value / other.value
        return Score(ratio, (self.parts - ratio * other.parts) / other.value)


def mean(values: Floats, weights: Floats) -> Score:
    value = np.average(values, weights=weights)
    return Score(value, weights * (values - value) / weights.sum())


def concordance(y: Bounds, predicted: Floats, *weightings: tuple[Floats, Floats]) -> Score:
    """As `pairs.concordant_share`, where a pair weighs the sum of ``earlier_i * later_j`` over the
    `weightings`. A row's part is that of the pairs which it is in."""
    pairs = Pairs(y)
    if (total := sum(pairs.total(*each) for each in weightings)) <= 0:
        return Score(np.nan, np.full(len(y), np.nan))
    values, (concordant, comparable) = predicted[pairs.row], np.zeros((2, len(pairs.row)))
    for earlier, later in weightings:
        gives, takes = earlier[pairs.row] * pairs.is_earlier, later[pairs.row] * pairs.as_later
        above = sum(
            sign * smaller_before(-values[::-1], np.maximum(sign * takes, 0)[::-1])[::-1]
            for sign in ((1, -1) if y.entry is not None else (1,))
        )
        concordant += takes * smaller_before(values, gives) + gives * above
        comparable += takes * np.cumsum(gives) + gives * np.cumsum(takes[::-1])[::-1]
    share = concordant.sum() / 2 / total
    parts = np.bincount(pairs.row, concordant - share * comparable, len(y)) / total
    return Score(float(share), parts)


class Outcomes:
    """Who has had the event by `time`. Rows whose outcome is known stand in for the censored.

    The times are right-censored, have no entry, and have every cause's events;
    `counted` marks one's.
    """

    def __init__(
        self, followed: Followed, counted: Bools, time: float, model: CensoringModel | None = None
    ) -> None:
        """With the `model` of the censoring, the limits allow for its slopes too."""
        y, weights = followed.y, followed.weights
        self.followed, self.time, self.model = followed, time, model
        self.happened = counted & (y.lower <= time)
        self.known = weights * next(known_outcome_weights(y, weights, np.array([time])))
        last = np.minimum(y.lower, np.nextafter(time, np.inf))
        self.known *= followed.over_usual(last, just_before=True)

    def _with_censoring(self, parts: Floats) -> Floats:
        of_slopes = self.model.error(parts, self.time) if self.model else 0
        return self.followed.with_error(parts, self.time) + of_slopes

    def uno(self, predicted: Floats, counted: Bools) -> Score:
        """For the events that are `counted`; the others are as if censored.

        A pair weighs the inverse of both rows' chances of being followed to the earlier's event.
        If those differ by row, the later's is taken at the middle of a period with that event.
        """
        y, weights = self.followed.y, self.followed.weights
        y = replace(y, upper=np.where(counted, y.upper, np.inf))
        unseen = np.where(self.happened, inverse_chance(y, weights, y.lower), 0)
        earlier = weights * unseen**2
        if not (self.model and self.happened.any()):
            return concordance(y, predicted, (earlier, weights))
        earlier *= self.followed.over_usual(y.lower, just_before=True)
        times = np.quantile(y.lower[self.happened], np.arange(1, 2 * _PERIODS) / (2 * _PERIODS))
        period = np.searchsorted(times[1::2], y.lower)
        later = (weights * self.followed.over_usual(t, just_before=True) for t in times[::2])
        weightings = ((earlier * (period == k), w) for k, w in enumerate(later))
        return concordance(y, predicted, *weightings)

    def mean(self, values: Floats) -> Score:
        score = mean(values, self.known)
        return Score(score.value, self._with_censoring(score.parts))

    def auc(self, risk: Floats) -> Score:
        """The chance that a case has a higher risk than a control; a tie counts half."""
        cases, controls = self.known * self.happened, self.known * ~self.happened
        order = np.where(self.happened, 0.0, 1.0)
        score = concordance(Bounds(order, order), -risk, (cases, controls))
        return Score(score.value, self._with_censoring(score.parts))

    def slope(self, risk: Floats) -> Score:
        """Of the logistic regression of the outcome on the predicted log odds."""
        odds = logit(np.clip(risk, _SURE, 1 - _SURE))
        centre = np.average(odds, weights=self.known)
        X = np.column_stack([np.ones(len(odds)), odds - centre])

        def evaluate(coef: Floats) -> Point:
            fitted = expit(linear := X @ coef)
            value = self.known @ (self.happened * linear - np.logaddexp(0, linear))
            information = X.T * (self.known * fitted * (1 - fitted)) @ X
            return Point(coef, value, self.known * (self.happened - fitted) @ X, information)

        best, converged = maximise(evaluate, evaluate(np.zeros(2)))
        # Where the risks separate the outcomes, the likelihood levels off but the step does not.
        if not converged or np.linalg.cond(best.information) > 1e12 or abs(best.step).max() > 1e-3:
            return Score(np.nan, np.full(len(odds), np.nan))
        parts = self.known * (self.happened - expit(X @ best.params)) * (X @ best.covariance[1])
        return Score(best.params[1] + best.step[1], self._with_censoring(parts))

"""Scores with each row's part in their error: its weight times the score's derivative in that.

The parts sum to 0, and their squares, by subject or by cluster, to the infinitesimal jackknife.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.bounds import Bounds
from svcr_stats.metrics.nonparametric import at_risk
from svcr_stats.metrics.pairs import Pairs, smaller_before
from svcr_stats.metrics.scores import known_outcome_weights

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


def concordance(y: Bounds, predicted: Floats, earlier: Floats, later: Floats) -> Score:
    """As `pairs.concordant_share`. A row's part is that of the pairs which it is in."""
    pairs = Pairs(y)
    if (total := pairs.total(earlier, later)) <= 0:
        return Score(np.nan, np.full(len(y), np.nan))
    values = predicted[pairs.row]
    gives, takes = earlier[pairs.row] * pairs.is_earlier, later[pairs.row] * pairs.as_later
    below = smaller_before(values, gives)
    share = below @ takes / total
    above = sum(
        sign * smaller_before(-values[::-1], np.maximum(sign * takes, 0)[::-1])[::-1]
        for sign in ((1, -1) if y.entry is not None else (1,))
    )
    parts = takes * (below - share * np.cumsum(gives))
    parts += gives * (above - share * np.cumsum(takes[::-1])[::-1])
    return Score(float(share), np.bincount(pairs.row, parts, len(y)) / total)


class Outcomes:
    """Who has had the event by `time`. Rows whose outcome is known stand in for the censored.

    `y` is right-censored, has no entry, and has every cause's events; `counted` marks one's.
    """

    def __init__(self, y: Bounds, counted: Bools, weights: Floats, time: float) -> None:
        self.y, self.weights, self.time = y, weights, time
        self.happened = counted & (y.lower <= time)
        self.known = weights * next(known_outcome_weights(y, weights, np.array([time])))

    def _with_censoring(self, parts: Floats) -> Floats:
        """Add the error of Kaplan-Meier's curve of the censoring, ``integral of q / Y dM``.

        At a time s, q sums the parts of the rows that are followed beyond s, and Y weighs them.
        """
        y, lost = self.y, ~self.y.exact & (self.y.lower <= self.time)
        times, at = np.unique(y.lower, return_inverse=True)
        leaving = np.bincount(at, self.weights * lost)
        beyond = np.maximum(at_risk(y, self.weights, times, just_after=True), 1e-300)
        ratio = np.where(leaving > 0, (parts.sum() - np.cumsum(np.bincount(at, parts))) / beyond, 0)
        steps = ratio * leaving / (beyond + leaving)
        exposed = np.cumsum(steps)[at] - steps[at] * y.exact
        return np.asarray(parts + self.weights * (lost * ratio[at] - exposed))

    def mean(self, values: Floats) -> Score:
        score = mean(values, self.known)
        return Score(score.value, self._with_censoring(score.parts))

    def auc(self, risk: Floats) -> Score:
        """The chance that a case has a higher risk than a control; a tie counts half."""
        cases, controls = self.known * self.happened, self.known * ~self.happened
        order = np.where(self.happened, 0.0, 1.0)
        score = concordance(Bounds(order, order), -risk, cases, controls)
        return Score(score.value, self._with_censoring(score.parts))

    def slope(self, risk: Floats) -> Score:
        """Of the logistic regression of the outcome on the predicted log odds."""
        odds = logit(np.clip(risk, _SURE, 1 - _SURE))
        centre = np.average(odds, weights=self.known)
        X, coef = np.column_stack([np.ones(len(odds)), odds - centre]), np.zeros(2)
        for _ in range(50):
            fitted = expit(X @ coef)
            information = X.T * (self.known * fitted * (1 - fitted)) @ X
            if np.linalg.cond(information) > 1e12:
                break
            parts = (
                (self.known * (self.happened - fitted))[:, None] * X @ np.linalg.inv(information)
            )
            coef += parts.sum(axis=0)
            if np.abs(parts.sum(axis=0)).max() < 1e-10:
                return Score(coef[1], self._with_censoring(parts[:, 1]))
        return Score(np.nan, np.full(len(odds), np.nan))

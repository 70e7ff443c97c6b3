"""How the learned kernel reads a table as it comes: with outliers, gaps and new levels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints, dense
from svcr_stats.samples.sample import NEW_LEVEL, Term
from svcr_stats.samples.scaling import Moments, Scaling
from svcr_stats.samples.sketch import Sketch

# Standard deviations, beyond which a line grows only as the logarithm. A slope that the mass of
# the rows have decided then cannot carry a far value past what the data show there. They are
# those of the rows away from the commonest value, which may be a heap such as a dose of 0.
_STRAIGHT = 3.0


@dataclass(frozen=True, eq=False)
class OpenScaling(Scaling):
    """The standardised columns, with NaN for a missing value or a new level. Then, for each term
    that had missing values, a flag that says whether a row has one."""

    factors: Ints  # for each column, the number of its term if that is a factor, or else -1
    units: Floats  # that standard deviation, in the column's; infinite for a factor
    shifts: Floats  # which bring each column's mean back to 0 once its tails are drawn in
    flagged: Ints  # a column for each flag
    missing: Floats  # the share of the rows that had each

    @classmethod
    def of_terms(
        cls, terms: list[Term], moments: Moments, X: Floats, weights: Floats
    ) -> "OpenScaling":
        """`X` holds some of the rows that have these `moments`."""
        plain, shares = moments.scaling(), 1 - moments.present / moments.weight
        scale, factors, flagged = plain.scale.copy(), np.full(len(shares), -1), []
        for k, term in enumerate(terms):
            if term.levels:  # its numbers are only names
                scale[term.columns] = np.inf
                continue
            factors[list(term.columns)] = k if term.categorical else -1
            flagged += [column for column in term.columns if shares[column] > 1e-12][:1]
        at = np.array(flagged, np.intp)
        counts = (Sketch.of(column, weights).counts for column in X.T)
        heaps = np.array([each.max() / each.sum() if len(each) else 0 for each in counts])
        units = np.where(factors < 0, np.maximum(1 - heaps, 1e-9) ** -0.5, np.inf)
        raw = cls(plain.mean, plain.mean, scale, factors, units, 0 * shares, at, shares[at])
        rows = raw(X)[:, : len(shares)]
        shifts = weights @ np.nan_to_num(rows) / (weights @ ~np.isnan(rows) + 1e-300)
        return replace(raw, shifts=shifts * (factors < 0))

    def __call__(self, X: Any, out: Floats | None = None) -> Floats:
        X, width = dense(X), len(self.scale)
        rows = np.empty((len(X), width + len(self.flagged)), order="F")
        scaled = np.subtract(X, self.centre, out=rows[:, :width])
        scaled /= self.scale
        far = np.nonzero((np.abs(scaled) > _STRAIGHT * self.units).T)[::-1]
        units = np.copysign(self.units[far[1]], scaled[far])
        scaled[far] = units * (_STRAIGHT + np.log1p(scaled[far] / units - _STRAIGHT))
        scaled -= self.shifts
        rows[:, width:] = 2 * (np.isnan(X[:, self.flagged]) - self.missing)
        dummies = np.flatnonzero(self.factors >= 0)
        is_new = X[:, dummies] == NEW_LEVEL
        if (unseen := np.isinf(self.scale[dummies])).any():  # levels that no fitted row had
            is_new[:, unseen] = np.abs(X[:, dummies[unseen]] - self.mean[dummies[unseen]]) > 1e-9
        for factor in np.unique(self.factors[dummies[is_new.any(axis=0)]]):
            has_new = is_new[:, self.factors[dummies] == factor].any(axis=1)
            scaled[np.ix_(has_new, self.factors == factor)] = np.nan
        return rows


@dataclass(frozen=True, eq=False)
class LevelValues:
    """For a factor whose `column` holds each row's level by its number: a value for each level,
    then one for a missing level, and last one for a new level."""

    column: int
    values: Floats

    def codes(self, X: Floats) -> Ints:
        numbers, size = X[:, self.column], len(self.values)
        return np.where(numbers == NEW_LEVEL, size - 1, np.fmin(numbers, size - 2)).astype(np.intp)

    def __call__(self, X: Floats) -> Floats:
        return self.values[self.codes(X)]

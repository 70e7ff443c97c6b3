"""Overlap weights, which give every level of a variable the same mix of covariates and strata.

With e a row's chance of each level, its weight is ``1 / (e_own * sum 1 / e)`` (Li and Li, 2019).
For two levels that is its chance of having had the other. Curves that are fitted with these weights
share any misfit of the covariates, which then cancels in their contrasts.

Where rows enter late, as those of an exposure that starts during follow-up do, the mix changes with
time. So follow-up is cut into epochs, and the chances are among those at risk in each.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from svcr_stats.arrays import Floats, Ints, dense, indicators, weighted_gram
from svcr_stats.newton import Point, maximise
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Sample
from svcr_stats.threads import cached_property

_EPOCHS = 12  # in a stratum; one with no more entries than this has an epoch for each
_MOST_COLUMNS = 50  # of those that go most closely with the outcome, since only they can confound
_MOST_SDS = 4.0  # from a column's mean, so that no outlier decides its slope
_SLOPE_SD = 2.0  # of the prior on the log odds of a level, for a standard deviation of a column
_SETTLED = 0.01  # the last step's squared length, in standard errors


@dataclass(frozen=True, eq=False)
class Weighted:
    """Pieces of some rows' follow-up."""

    rows: Ints
    y: Bounds
    weights: Floats  # 1 if the levels were dealt at random
    overlap: float  # the share of their covariates' distributions that all the levels have

    @classmethod
    def evenly(cls, y: Bounds) -> "Weighted":
        return cls(np.arange(len(y)), y, np.ones(len(y)), 1.0)

    def among(self, rows: Ints) -> "Weighted":
        """The pieces of these rows, which are in order, and are numbered afresh."""
        at = np.flatnonzero(np.isin(self.rows, rows))
        places = np.searchsorted(rows, self.rows[at])
        return replace(self, rows=places, y=self.y.take(at), weights=self.weights[at])


def overlap_weights(sample: Sample, levels: Ints, strata: Ints, columns: Floats) -> Weighted:
    """`levels` and `strata` have a code for each row, and `columns` are from `confounders`."""
    levels = pd.factorize(levels)[0]
    if not levels.any():
        return Weighted.evenly(sample.y)
    rows, y, groups, shares = _in_epochs(sample.y, pd.factorize(strata)[0])
    counts, levels, X = sample.counts[rows] * shares, levels[rows], columns[rows]
    if y.entry is not None:  # what sets the levels apart may change with time
        late = pd.Series(y.start).rank(pct=True).to_numpy()
        X = np.hstack([X, X * (4 * late[:, None] - 2)])
    is_binary = bool(levels.max() == 1)
    modelled = range(1 if is_binary else levels.max() + 1)
    chances = [_chance(levels == k, groups, X, counts) for k in modelled]
    chances += [1 - chances[0]] * is_binary
    usual = np.bincount(levels, counts)[:, None] / counts.sum()
    weights = (_weights(np.array(chances)) / _weights(usual))[levels, np.arange(len(rows))]
    overlap = np.average(np.min(chances / usual, axis=0), weights=counts)
    return Weighted(rows, y, weights, float(overlap))


def confounders(sample: Sample, columns: Ints, f: Floats) -> Floats:
    """Those of these `columns` that are to be balanced, standardised, with squares and gaps."""
    X = sample.X[:, columns]
    if isinstance(X, np.ndarray):
        for term in sample.design.terms:
            if term.levels and term.columns[0] in columns:  # it counts by its levels' mean f
                at = np.searchsorted(columns, term.columns[0])
                X[:, at] = pd.Series(f).groupby(X[:, at], dropna=False).transform("mean")
        X, gaps = np.nan_to_num(X), np.isnan(X)
        X = np.where(gaps, X.sum(axis=0) / np.maximum(np.sum(~gaps, axis=0), 1), X)
        X = np.hstack([X, gaps[:, gaps.any(axis=0)]])
        X -= X.mean(axis=0)
    if X.shape[1] > _MOST_COLUMNS:
        closeness = np.abs((f - f.mean()) @ X) / np.sqrt((X * X).sum(axis=0) + 1e-300)
        X = dense(X[:, np.argsort(-closeness)[:_MOST_COLUMNS]])
    X = dense(X) - np.average(dense(X), 0, sample.counts)
    X /= np.sqrt(np.average(X**2, 0, sample.counts)) + 1e-300
    is_number = np.any((X.min(axis=0) < X) & (X.max(axis=0) > X), axis=0)
    numbers = np.clip(X[:, is_number], -_MOST_SDS, _MOST_SDS)
    return np.hstack([X[:, ~is_number], numbers, (numbers**2 - 1) / 2])


def _weights(chances: Floats) -> Floats:
    """For each level and row. A level that a stratum lacks is passed over there."""
    inverses = np.divide(1, chances, out=np.zeros(chances.shape), where=chances > 0)
    return np.asarray(inverses / inverses.sum(axis=0) * (np.count_nonzero(inverses, axis=0) > 1))


def _in_epochs(y: Bounds, strata: Ints) -> tuple[Ints, Bounds, Ints, Floats]:
    """Each piece's row, bounds and epoch; and its share of the epoch's entries that it is there
    for. An epoch begins at an entry into its stratum."""
    if y.entry is None:
        return np.arange(len(y)), y, strata, np.ones(len(y))
    times, ranks = np.unique(y.entry, return_inverse=True)
    entries, first = np.unique(strata * len(times) + ranks, return_inverse=True)
    end = np.searchsorted(entries, strata * len(times) + np.searchsorted(times, y.lower))
    end, owner = np.maximum(end, first + 1), entries // len(times)
    place = np.arange(len(entries)) - np.searchsorted(owner, owner)
    begins = np.diff(owner * _EPOCHS + place * _EPOCHS // np.bincount(owner)[owner], prepend=-1) > 0
    epoch, edges = np.cumsum(begins) - 1, np.append(np.flatnonzero(begins), len(entries))
    pieces = epoch[end - 1] - epoch[first] + 1
    rows = np.repeat(np.arange(len(y)), pieces)
    own = epoch[end - 1][rows] - (np.cumsum(pieces)[rows] - 1 - np.arange(len(rows)))
    start, stop = np.maximum(edges[own], first[rows]), np.minimum(edges[own + 1], end[rows])
    entry, is_last = times[entries[start] % len(times)], stop == end[rows]
    lower = np.where(is_last, y.lower[rows], np.roll(entry, -1))
    cut = Bounds(lower, np.where(is_last, y.upper[rows], np.inf), entry)
    return rows, cut, own, (stop - start) / np.diff(edges)[own]


def _chance(has_level: Floats, groups: Ints, X: Floats, counts: Floats) -> Floats:
    """By a logistic regression with an intercept for each group.

    Its slopes have Zellner's prior, whose size comes from their score statistic as James and
    Stein's does. So the chance imbalance of a trial hardly moves the weights.
    """
    chances = (np.bincount(groups, counts * has_level) / np.bincount(groups, counts))[groups]
    mixed = np.flatnonzero((chances > 0) & (chances < 1))
    if not (len(mixed) and X.size):
        return np.asarray(chances)
    has_level, X, counts, start = has_level[mixed], X[mixed], counts[mixed], logit(chances[mixed])
    groups, distinct = pd.factorize(groups[mixed])
    by_group, size = indicators(groups, len(distinct)).T, X.shape[1]

    def log_odds(params: Floats) -> Floats:
        return np.asarray(start + X @ params[:size] + params[size:][groups])

    def evaluate(prior: Floats, params: Floats) -> _WithIntercepts:
        fitted, slopes = expit(odds := log_odds(params)), params[:size]
        residuals, weights = counts * (has_level - fitted), counts * fitted * (1 - fitted) + 1e-12
        means = by_group @ (X * weights[:, None]) / (totals := by_group @ weights)[:, None]
        value = counts @ (has_level * odds - np.logaddexp(0, odds)) - slopes @ prior @ slopes / 2
        gradient = np.append(residuals @ X - prior @ slopes, by_group @ residuals)
        information = weighted_gram(X - means[groups], weights) + prior
        return _WithIntercepts(params, value, gradient, information, means, totals)

    weak = np.eye(size) / _SLOPE_SD**2
    null = evaluate(weak, np.zeros(size + len(distinct)))
    information = null.information - weak
    statistic, df = null.decrement, np.trace(np.linalg.solve(null.information, information))
    if statistic > df + 1e-9:
        prior = weak + information * df / (statistic - df)
        null = replace(null, information=information + prior)
        best = maximise(partial(evaluate, prior), null, _SETTLED)[0]
        chances[mixed] = np.clip(expit(log_odds(best.params + best.step)), 1e-9, 1 - 1e-9)
    return np.asarray(chances)


@dataclass(frozen=True, eq=False)
class _WithIntercepts(Point):
    """Slopes, and then an intercept for each group. The information is the slopes', given those."""

    means: Floats  # of the columns in each group
    totals: Floats  # the information on each intercept

    @cached_property
    def step(self) -> Floats:
        of_slopes, of_groups = np.split(self.gradient, [len(self.information)])
        slopes = np.linalg.solve(self.information, of_slopes - of_groups @ self.means)
        return np.append(slopes, of_groups / self.totals - self.means @ slopes)

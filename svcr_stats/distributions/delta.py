"""The delta method for any function of predicted distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from svcr_stats.arrays import STEP, Bools, Floats, Ints, dense, indicators, times_rows
from svcr_stats.distributions.distribution import Distribution

# A mean has limits while rows that the data do not identify make up less of it than this.
_UNKNOWN_SHARE = 0.05
# And a value has limits while causes that have none of their own move it by less than this share.
_UNKNOWN_CAUSE = 0.5


@dataclass(frozen=True, eq=False)
class LevelErrors:
    """A matrix for each level of a grouping, and last for a new one.

    Its rows are the level's effect, and then its other parameters.
    """

    column: int  # of `Rows.auxiliary`
    loadings: Floats  # on the estimates that all rows share
    own: Floats  # on standard normals that are the level's alone
    # The error of its log scale beyond those. It is left out of totals over rows, where it cancels.
    log_scale_sd: Floats


class ByLevel(NamedTuple):
    errors: LevelErrors
    levels: Ints  # of the rows
    moved: list[Distribution]  # by `STEP`: each parameter after the effect, and then the log scale


@dataclass(frozen=True, eq=False)
class Linearised:
    """Some rows' distribution under one cause, and how it moves with the estimates."""

    distribution: Distribution
    design: Floats  # the location's derivative in each coefficient
    moved: list[Distribution]  # with each of the error model's parameters moved by `STEP`
    quantile_gradient: Callable[[Floats], Floats]  # in those parameters, at each row's errors
    factors: Floats  # the location's further loadings, from a posterior
    own: Floats  # and the variance that each row shares with no other
    unknown: Bools
    levels: tuple[ByLevel, ...] = ()
    # For each of `inference.doubts`, the distribution as that nudges it, and each row's loadings.
    doubts: tuple[tuple[Distribution, Floats], ...] = ()
    # What `design` and `factors` are for the location, for the slope of its `Sojourn`.
    of_since: tuple[Floats, Floats] | None = None

    def map(self, change: Callable[[Distribution], Distribution]) -> "Linearised":
        levels = tuple(each._replace(moved=list(map(change, each.moved))) for each in self.levels)
        doubts = tuple((change(nudged), loadings) for nudged, loadings in self.doubts)
        here, moved = change(self.distribution), list(map(change, self.moved))
        return replace(self, distribution=here, moved=moved, levels=levels, doubts=doubts)

    def of_quantiles(self, error: Floats) -> "Derivatives":
        """Of ``location + scale * error``, with a column for each of `error`'s."""
        if self.distribution.warps:  # for which there is no formula
            y = replace(self.distribution, log=False).response(error)
            odds = by_differences(lambda d: replace(d[0], log=False).log_odds(y), [self])[1][0]
            errors, scale = self.distribution.errors, self.distribution.scale[:, None]
            rate = np.exp(errors.logpdf(error) - errors.logcdf(error) - errors.logsf(error))
            by_others = -odds.by_others * (scale / rate)[..., None]
            return Derivatives(-odds.by_location * scale / rate, by_others)
        shifts = ((each.scale[:, None] * each.nudged(error))[..., None] for each, _ in self.doubts)
        by_others = np.concatenate([self.quantile_gradient(error), *shifts], axis=-1)
        return Derivatives(np.ones(error.shape), by_others)


class Derivatives(NamedTuple):
    """Of values for each row, in one cause's estimates."""

    by_location: Floats
    by_others: Floats  # with one more axis: the error model's parameters, the levels', the doubts
    by_since: Floats | float = 0.0  # in the slope of the `Sojourn`


def fixed(distribution: Distribution) -> Linearised:
    """For a fit that has no limits."""
    n = len(distribution.location)
    none, own, unknown = np.empty((n, 0)), np.zeros(n), np.ones(n, bool)
    return Linearised(distribution, none, [], lambda e: np.empty((*e.shape, 0)), none, own, unknown)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values whose errors are ``loadings @ z``, for standard normal z, and an `own` variance."""

    value: Floats
    loadings: Floats  # with one more axis
    own: Floats

    @property
    def se(self) -> Floats:
        return np.asarray(np.sqrt(np.vecdot(self.loadings, self.loadings) + self.own))

    def through(self, value: Floats, slopes: Floats) -> "Estimate":
        """A new `value` of a vector, with a row of `slopes` in these values for each."""
        return Estimate(value, slopes @ self.loadings, slopes**2 @ self.own)

    def each_through(self, value: Floats, slope: Floats | float) -> "Estimate":
        """The same, where each new value is a function of its own old one."""
        slope = np.broadcast_to(slope, value.shape)
        return Estimate(value, slope[..., None] * self.loadings, slope**2 * self.own)

    def minus(self, other: "Estimate") -> "Estimate":
        loadings = self.loadings - other.loadings
        return Estimate(self.value - other.value, loadings, self.own + other.own)

    def map(self, function: Callable[[Floats], Floats]) -> "Estimate":
        """A function of all the values together. Their own variances are taken to be slight."""
        value = function(self.value)
        moved = [function(self.value + STEP * z) for z in np.moveaxis(self.loadings, -1, 0)]
        loadings = np.moveaxis(np.array(moved) - value, 0, -1) / STEP
        return Estimate(value, loadings, np.where(np.isnan(self.own).any(), np.nan, 0 * value))


def covariance_root(covariance: Floats | None) -> Floats | None:
    if covariance is None or np.isnan(covariance).any():
        return None
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


@np.errstate(invalid="ignore")
def by_differences(
    function: Callable[[Sequence[Distribution]], Floats], causes: Sequence[Linearised]
) -> tuple[Floats, list[Derivatives]]:
    """`function` gives values for each row from that row alone."""
    here = [cause.distribution for cause in causes]
    values, derivatives = function(here), []
    for k, cause in enumerate(causes):
        shifted = replace(here[k], location=here[k].location + STEP * here[k].scale)
        others = [*cause.moved, *(d for grouping in cause.levels for d in grouping.moved)]
        others += [nudged for nudged, _ in cause.doubts]
        moved = (function([*here[:k], d, *here[k + 1 :]]) for d in (shifted, *others))
        slopes = np.moveaxis((np.array(list(moved)) - values) / STEP, 0, -1)
        by_since = slope_in_since(function, here, k, values) if cause.of_since else 0.0
        by_location = slopes[..., 0] / here[k].scale[:, None]
        derivatives.append(Derivatives(by_location, slopes[..., 1:], by_since))
    return values, derivatives


def slope_in_since(
    function: Callable[[Sequence[Distribution]], Floats],
    here: Sequence[Distribution],
    cause: int,
    values: Floats,
) -> Floats | float:
    """The derivative of the function's `values` in the slope of one cause's `Sojourn`."""
    if not ((sojourn := here[cause].sojourn) and sojourn.slope.any()):
        return 0.0
    steeper = replace(here[cause], sojourn=replace(sojourn, slope=sojourn.slope + STEP))
    return np.asarray(function([*here[:cause], steeper, *here[cause + 1 :]]) - values) / STEP


def delta_method(
    values: Floats,
    derivatives: Sequence[Derivatives],
    causes: Sequence[Linearised],
    root: Floats | None,
    sums: Any = None,
) -> Estimate:
    """For each row's `values`, or for their totals by the matrix `sums`.

    `root` is that of the covariance of every cause's coefficients and error parameters, in turn.
    """

    def summed(values: Floats, by: Any = sums) -> Floats:
        if by is None:
            return values
        totals = np.asarray(by @ values.reshape(len(values), -1))
        return totals.reshape(by.shape[0], *values.shape[1:])

    def chained(by_location: Floats, columns: Floats) -> Floats:
        if sums is None:
            return by_location[..., None] * columns[:, None]
        if isinstance(sums, np.ndarray):
            return np.asarray((sums[:, None] * by_location.T) @ columns)
        return np.stack([summed(d[:, None] * columns) for d in by_location.T], axis=1)

    value = summed(values)
    if root is None:
        return Estimate(value, np.zeros((*value.shape, 1)), value * np.nan)
    apart, own, shared = [], np.zeros(value.shape), np.zeros((*value.shape, root.shape[1]))
    reliance = np.zeros((2, *value.shape))  # on every cause, and on those that are not identified
    for cause, (by_location, by_others, by_since) in zip(causes, derivatives, strict=True):
        reliance[0] += (size := summed(np.abs(by_location) * cause.distribution.scale[:, None]))
        reliance[1] += (size + 1e-300) * (summed(1.0 * cause.unknown) > _UNKNOWN_SHARE)[:, None]
        counts = np.cumsum([len(cause.moved), *(len(grouping.moved) for grouping in cause.levels)])
        by_errors, *by_levels, by_doubts = np.split(by_others, counts, axis=-1)
        of_cause, root = np.split(root, [cause.design.shape[1] + len(cause.moved)])
        of_design, of_errors = np.split(of_cause, [cause.design.shape[1]])
        shared += chained(by_location, cause.design @ of_design)
        shared += np.tensordot(summed(by_errors), of_errors, 1)
        for (errors, levels, _), by_own in zip(cause.levels, by_levels, strict=True):
            by_level = np.concatenate([by_location[..., None], by_own[..., :-1]], axis=-1)
            if sums is None:
                own += (by_own[..., -1] * errors.log_scale_sd[levels, None]) ** 2
            present, which = np.unique(levels, return_inverse=True)
            shared += summed(by_level @ (errors.loadings[present] @ of_cause)[which])
            of_own = by_level @ errors.own[levels]
            loadings, variance = _level_totals(of_own, levels, len(errors.own), sums)
            apart.append(loadings)
            own += variance
        apart.append(chained(by_location, cause.factors))
        if cause.of_since and isinstance(by_since, np.ndarray):
            shared += chained(by_since, cause.of_since[0] @ of_design)
            apart[-1] += chained(by_since, cause.of_since[1])
        apart += [chained(by_doubts[..., k], each) for k, (_, each) in enumerate(cause.doubts)]
        own += summed(by_location**2 * cause.own[:, None], None if sums is None else sums**2)
    own[reliance[1] > _UNKNOWN_CAUSE * reliance[0]] = np.nan
    return Estimate(value, np.concatenate([shared, *apart], -1), own)


def _level_totals(loadings: Floats, levels: Ints, count: int, sums: Any) -> tuple[Floats, Floats]:
    """Of rows' loadings on their own levels' errors: those of one total, which may be compared with
    another; or else each total's variance."""
    if sums is None:
        return loadings[..., :0], np.sum(loadings**2, axis=-1)
    by_level, (_, width, size) = indicators(levels % count, count), loadings.shape
    columns = loadings.reshape(len(levels), -1)
    if sums.shape[0] == 1:
        totals = by_level.T @ (columns * np.ravel(dense(sums))[:, None])
        return totals.T.reshape(1, width, -1), np.zeros((1, width))
    squares = [((sums @ times_rows(by_level, column)) ** 2).sum(axis=1) for column in columns.T]
    variance = np.reshape(np.transpose(squares), (-1, width, size)).sum(axis=-1)
    return np.empty((*variance.shape, 0)), variance


def representatives(
    order: Floats, weights: Floats, sizes: Floats, count: int
) -> tuple[Ints, Floats]:
    """At most `count` rows, and weights with which they give the gradient of totals over all.

    `sizes` has a column for each total. A row is taken as often as it counts in them, since a few
    rows may carry a total of small risks. The choice is at even steps through `order`.
    """
    if len(order) <= count:
        return np.arange(len(order)), weights
    parts = np.nan_to_num(np.abs(sizes), posinf=0) * weights[:, None]
    chances = (parts / np.maximum(parts.sum(axis=0), 1e-300)).mean(axis=1) + weights / weights.sum()
    ranked, steps = np.argsort(order, kind="stable"), (np.arange(count) + 0.5) / count
    chances /= chances.sum()
    drawn = ranked[np.searchsorted(np.cumsum(chances[ranked]), steps)]
    at, times = np.unique(drawn, return_counts=True)
    return at, weights[at] * times / (count * chances[at])


Ends = tuple[Floats | float, Floats | float]  # of the range that some values lie in


@np.errstate(all="ignore")
def unbounded(value: Floats, ends: Ends) -> Floats:
    """``log(value - least) - log(most - value)``, less any part that is infinite."""
    below = np.log(np.clip(value - ends[0], 1e-300, 1e300)) * np.isfinite(ends[0])
    above = np.log(np.clip(ends[1] - value, 1e-300, 1e300)) * np.isfinite(ends[1])
    return np.where(np.isinf(ends[0]) & np.isinf(ends[1]), value, below - above)


@np.errstate(all="ignore")
def moved(value: Floats, margin: Floats, ends: Ends) -> Floats:
    """The value that lies this `margin` away on the `unbounded` scale."""
    below, above = np.maximum(value - ends[0], 0), np.maximum(ends[1] - value, 0)
    rate, growth = 1 / below + 1 / above, np.expm1(np.clip(margin, -700, 700))
    change = np.where(np.isinf(below), -np.expm1(-margin) / rate, growth / (rate + growth / above))
    return np.asarray(value + np.where(rate == 0, margin, change))


@np.errstate(all="ignore")
def limits(
    value: Floats, se: Floats, z: Floats | float, least: Floats | float, most: Floats | float
) -> tuple[Floats, Floats]:
    """Symmetric on the `unbounded` scale."""
    rate = 1 / np.maximum(value - least, 0) + 1 / np.maximum(most - value, 0)
    margin = z * se * np.select([rate == 0, rate > 1e300], [1, 0], rate)
    return moved(value, -margin, (least, most)), moved(value, margin, (least, most))

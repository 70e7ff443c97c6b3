"""The delta method for any function of predicted distributions, by difference quotients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Bools, Floats
from svcr_stats.error_model.predictive import Distribution

STEP = 1e-6  # in a parameter of the error model, or in scales of the error
# A mean has limits while rows that the data do not identify make up less of it than this.
_UNKNOWN_SHARE = 0.05
# And a value has limits while causes that have none of their own move it by less than this share.
_UNKNOWN_CAUSE = 0.5


@dataclass(frozen=True, eq=False)
class Linearised:
    """Some rows' distribution under one cause, and how it moves with the estimates."""

    distribution: Distribution
    design: Floats  # the location's derivative in each coefficient
    moved: list[Distribution]  # with each of the error model's parameters moved by `STEP`
    factors: Floats  # the location's further loadings, from a posterior
    own: Floats  # and the variance that each row shares with no other
    unknown: Bools


def fixed(distribution: Distribution) -> Linearised:
    """For a fit that has no limits."""
    n = len(distribution.location)
    return Linearised(
        distribution, np.empty((n, 0)), [], np.empty((n, 0)), np.zeros(n), np.ones(n, bool)
    )


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values whose errors are ``loadings @ z``, for standard normal z, and an `own` variance."""

    value: Floats
    loadings: Floats  # with one more axis
    own: Floats

    @property
    def se(self) -> Floats:
        return np.asarray(np.sqrt(np.sum(self.loadings**2, axis=-1) + self.own))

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


def delta_method(
    function: Callable[[Sequence[Distribution]], Floats],
    causes: Sequence[Linearised],
    root: Floats | None,
    sums: Any = None,
) -> Estimate:
    """`function` gives values for each row from that row alone, and `sums` is a matrix to sum them.

    `root` is that of the covariance of every cause's coefficients and error parameters, in turn.
    """

    def summed(values: Floats, by: Any = sums) -> Floats:
        return values if by is None else np.asarray(by @ values)

    def chained(by_location: Floats, columns: Floats) -> Floats:
        return np.stack([summed(d[:, None] * columns) for d in by_location.T], axis=1)

    here = [cause.distribution for cause in causes]
    values = function(here)
    value = summed(values)
    if root is None:
        return Estimate(value, np.zeros((*value.shape, 1)), value * np.nan)
    shared, apart, own = [], [], np.zeros(value.shape)
    reliance = np.zeros((2, *value.shape))  # on every cause, and on those that are not identified
    for k, cause in enumerate(causes):
        step = STEP * here[k].scale
        shifted = replace(here[k], location=here[k].location + step)
        with np.errstate(invalid="ignore"):
            by_location, *by_errors = (
                function([*here[:k], moved, *here[k + 1 :]]) - values
                for moved in (shifted, *cause.moved)
            )
        reliance[0] += (size := summed(np.abs(by_location)))
        reliance[1] += (size + 1e-300) * (summed(1.0 * cause.unknown) > _UNKNOWN_SHARE)[:, None]
        by_location /= step[:, None]
        shared += [chained(by_location, cause.design)]
        shared += [summed(change)[..., None] / STEP for change in by_errors]
        apart.append(chained(by_location, cause.factors))
        own += summed(by_location**2 * cause.own[:, None], None if sums is None else sums**2)
    own[reliance[1] > _UNKNOWN_CAUSE * reliance[0]] = np.nan
    return Estimate(value, np.concatenate([np.concatenate(shared, -1) @ root, *apart], -1), own)


def limits(
    value: Floats, se: Floats, z: float, least: Floats | float, most: Floats | float
) -> tuple[Floats, Floats]:
    """Symmetric in ``log(value - least) - log(most - value)``, less any part that is infinite."""
    with np.errstate(all="ignore"):
        below, above = np.maximum(value - least, 0), np.maximum(most - value, 0)
        rate = 1 / below + 1 / above
        ends = []
        for margin in (-z * se, z * se):
            growth = np.expm1(np.clip(margin * rate, -700, 700))
            change = growth / (rate + growth / above)
            change = np.where(np.isinf(below), -np.expm1(-margin * rate) / rate, change)
            ends.append(value + np.where(rate == 0, margin, np.where(rate > 1e300, 0 * se, change)))
    return ends[0], ends[1]

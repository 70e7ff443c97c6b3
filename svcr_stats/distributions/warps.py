"""Errors whose shape differs by row: a stratum's own baseline, and a group's unknown frailty.

Each is an increasing spline that takes the row's error to one with the common distribution.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

from svcr_stats.arrays import BLOCK_ROWS, Floats, Ints, row_blocks
from svcr_stats.distributions.family import SplineDistribution
from svcr_stats.distributions.spline import Spline
from svcr_stats.samples.sample import HasCovariates
from svcr_stats.threads import cached_property

# Standard deviations of a frailty, in scales, at which its convolution is worked out.
_FRAILTY_SDS = np.append(0, 0.25 * 1.3 ** np.arange(19))
_FITTED_ODDS = np.linspace(-9, 6, 46)  # the log odds at which a spline is fitted to one
_KNOT_ODDS = np.array([-6.5, -4.5, -2.5, -1, 0.5, 2, 4])


@dataclass(frozen=True, eq=False)
class RowSplines:
    """``w(e) = spline(e / scale) - shift``, with each row's own. Errors have a row each."""

    spline: Spline
    slopes: Floats
    scale: Floats | float = 1.0
    shift: Floats | float = 0.0

    def __call__(self, e: Floats) -> tuple[Floats, Floats]:
        """The value and the derivative."""
        n, scale = len(self.slopes), np.reshape(self.scale, (-1, 1))
        columns = e[:, None] if e.ndim == 1 else e
        grid = np.broadcast_to(columns, (n, columns.shape[1]))
        finite = np.clip(grid / scale, -1e12, 1e12)
        value, rate = np.empty((2, *grid.shape))
        for cut in row_blocks(n, BLOCK_ROWS // max(grid.shape[1], 1) + 1):
            weights, block = self.spline.mixing.T @ self.slopes[cut].T, finite[cut]
            # The longer side goes last, where the sums are quickest.
            is_tall = len(block) > block.shape[1]
            block, form = (block.T, "kn,ktn->nt") if is_tall else (block, "kn,knt->nt")
            values, rates, _ = self.spline.ramps(block.ravel())
            for out, ramps in ((value, values), (rate, rates)):
                out[cut] = np.einsum(form, weights, ramps.reshape(len(ramps), *block.shape))
        value = np.where(np.isinf(grid), grid, value - np.reshape(self.shift, (-1, 1)))
        rate /= scale
        return (value[:, 0], rate[:, 0]) if e.ndim == 1 else (value, rate)

    def take(self, rows: Ints | slice) -> "RowSplines":
        each = (np.broadcast_to(v, len(self.slopes))[rows] for v in (self.scale, self.shift))
        return RowSplines(self.spline, self.slopes[rows], *each)

    def shapes(self) -> list[Floats | float]:
        return [self.slopes, self.scale, self.shift]

    def inverse(self, value: Floats) -> Floats:
        """By Newton's method, from the line between the two knots on either side."""
        nodes = np.concatenate([[-1e9], np.sort(np.append(self.spline.knots, 0)), [1e9]])
        unit = replace(self, scale=1.0)
        finite = np.clip(np.atleast_2d(value), -1e6, 1e6)
        at = unit(nodes[None])[0]
        e = nodes[0] + sum(
            np.clip((finite - at[:, [k]]) / (at[:, [k + 1]] - at[:, [k]]), 0, 1) * gap
            for k, gap in enumerate(np.diff(nodes))
        )
        for _ in range(4):
            reached, rate = unit(np.asarray(e))
            e = e - (reached - finite) / rate
        return np.where(np.isinf(value), value, e * np.reshape(self.scale, (-1, 1)))


@dataclass(frozen=True, eq=False)
class Strata:
    """Each level's spline. The mean of its log slopes is minus the log of its spread."""

    column: int  # of `Rows.auxiliary`
    spline: Spline  # for the knots
    log_slopes: Floats  # a row a level, and a last one of zeros for any other
    pivots: Floats  # the error that each spline turns about
    pivot_shifts: Floats  # and how far it moves that one

    def warp(self, rows: HasCovariates) -> RowSplines:
        levels, slopes = rows.levels(self.column), np.exp(self.log_slopes)
        return RowSplines(self.spline, slopes.take(levels, axis=0), shift=self.shifts[levels])

    @cached_property
    def shifts(self) -> Floats:
        at_pivots = RowSplines(self.spline, np.exp(self.log_slopes))(self.pivots)[0]
        return at_pivots - self.pivots - self.pivot_shifts

    @property
    def spreads(self) -> Floats:
        return np.asarray(np.exp(-self.log_slopes.mean(axis=1)))


@dataclass(frozen=True, eq=False)
class Convolutions:
    """For each of `_FRAILTY_SDS`, the spline from the error plus a normal one to the error."""

    spline: Spline
    width: float  # of the error alone, as a standard deviation
    params: Floats  # a row each: the shift, and the log slopes

    @classmethod
    @lru_cache(64)
    def of(cls, g: SplineDistribution) -> "Convolutions":
        errors = g.at_odds(_FITTED_ODDS)
        knots = np.interp(_KNOT_ODDS, _FITTED_ODDS, errors)
        width = float(np.ptp(g.ppf(np.array([0.25, 0.75])))) / 1.35
        spline = Spline(knots, float(np.diff(knots).min()), np.ones(len(knots) + 1))
        normal = np.linspace(-6, 6, 97)
        logs = -(normal**2) / 2
        params = np.zeros((len(_FRAILTY_SDS), len(knots) + 2))
        basis = np.column_stack([-np.ones(len(errors)), spline.basis(errors)[0].T])
        steady = 1e-3 * np.diff(np.eye(len(knots) + 2)[1:], axis=0)
        for k, sd in enumerate(_FRAILTY_SDS[1:], 1):
            scale = np.hypot(1, sd / width)
            sums = scale * errors[:, None] + sd * normal
            below, above = (logsumexp(logs + tail(sums), axis=1) for tail in (g.logcdf, g.logsf))
            # A miss counts as it moves the log odds, and less in the far tails.
            wanted = g.at_odds(below - above)
            weights = g.log_odds(wanted)[1] / np.cosh(np.clip((below - above) / 5, -50, 50))
            weighted = basis.T * weights**2
            gram = weighted @ basis + steady.T @ steady
            shift, *slopes = np.linalg.solve(gram, weighted @ wanted)
            params[k] = shift, *np.log(np.maximum(slopes, 0.02))
        return cls(spline, width, params)


@dataclass(frozen=True, eq=False)
class FrailtyMixture:
    """What is unknown of a group's effect widens the errors of its subjects.

    The error model holds as much of that as a usual fitted row has. These are the variances beyond
    it, for each level and last for a new one. Under 0 they add nothing.
    """

    columns: tuple[int, ...]  # of `Rows.auxiliary`
    variances: tuple[Floats, ...]
    # Groups' effects need not be normal. This spline takes a new group's errors on to what the data
    # show when every row is taken for one. It has a shift and log slopes for each of any strata.
    spline: Spline | None = None
    correction: Floats | None = None
    # The errors hold some of the frailty, which flattens the hazard of a first event but not the
    # rate of later ones. For that rate, this is added to the location and to the log of the scale.
    of_rates: tuple[float, float] = (0.0, 0.0)

    def variance(self, rows: HasCovariates) -> Floats:
        parts = (v[rows.levels(c)] for c, v in zip(self.columns, self.variances, strict=True))
        return np.asarray(np.maximum(np.sum(list(parts), axis=0), 0))

    def warps(
        self, rows: HasCovariates, g: SplineDistribution, scale: Floats, strata: Ints | int
    ) -> list[RowSplines]:
        normal = with_normal(g, (variance := self.variance(rows)) / scale**2)
        if self.spline is None or self.correction is None:
            return [normal]
        own = np.minimum(variance / self.of_new_group, 1)[:, None] * self.correction[strata]
        return [normal, RowSplines(self.spline, np.exp(own[:, 1:]), shift=own[:, 0])]

    @property
    def of_new_group(self) -> float:
        return float(sum(each[-1] for each in self.variances))


def with_normal(g: SplineDistribution, variances: Floats) -> RowSplines:
    """For each row's error plus a normal of this variance, in squared scales."""
    ratios, table = np.nan_to_num(variances), Convolutions.of(g)
    shift, *logs = (np.interp(ratios, _FRAILTY_SDS**2, each) for each in table.params.T)
    return RowSplines(table.spline, np.exp(logs).T, np.sqrt(1 + ratios / table.width**2), shift)

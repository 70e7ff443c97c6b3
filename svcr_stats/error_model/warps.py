"""Errors whose shape differs by row: a stratum's own baseline, and a group's unknown frailty.

Each is an increasing spline that takes the row's error to one with the common distribution.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.data.sample import Rows
from svcr_stats.data.table import Chunk
from svcr_stats.error_model.spline import Spline, SplineDistribution

# Standard deviations of a frailty, in scales, at which its convolution is worked out.
_BLURS = np.append(0, 0.25 * 1.3 ** np.arange(19))
_FITTED_ODDS = np.linspace(-9, 6, 46)  # the log odds at which a spline is fitted to one
_KNOT_ODDS = np.array([-6.5, -4.5, -2.5, -1, 0.5, 2, 4])


@dataclass(frozen=True, eq=False)
class RowSplines:
    """``w(e) = spline(e / stretch)``, with each row's own `slopes`. Errors have a row each."""

    spline: Spline
    slopes: Floats
    stretch: Floats | float = 1.0

    def __call__(self, e: Floats) -> tuple[Floats, Floats]:
        """The value and the derivative."""
        n, stretch = len(self.slopes), np.reshape(self.stretch, (-1, 1))
        grid = np.broadcast_to(
            e[:, None] if e.ndim == 1 else e, (n, 1 if e.ndim == 1 else e.shape[1])
        )
        (value, rate), finite = np.empty((2, *grid.shape)), np.clip(grid / stretch, -1e12, 1e12)
        for cut in row_blocks(n, 4096 // max(grid.shape[1], 1) + 1):
            weights = self.slopes[cut] @ self.spline.mixing
            for out, ramps in zip(
                (value, rate), self.spline.ramps(finite[cut].ravel()), strict=False
            ):
                out[cut] = np.einsum("nk,knt->nt", weights, ramps.reshape(-1, *out[cut].shape))
        value, rate = np.where(np.isinf(grid), grid, value), rate / stretch
        return (value[:, 0], rate[:, 0]) if e.ndim == 1 else (value, rate)

    def inverse(self, value: Floats) -> Floats:
        """By Newton's method, from the line between the two knots on either side."""
        knots = self.spline.knots
        nodes = np.concatenate([[-1e9], np.sort(np.append(knots, 0)), [1e9]])
        unit, finite = replace(self, stretch=1.0), np.clip(np.atleast_2d(value), -1e6, 1e6)
        at = unit(nodes[None])[0]
        shares = (
            (finite - at[:, [k]]) / (at[:, [k + 1]] - at[:, [k]]) for k in range(len(nodes) - 1)
        )
        e = nodes[0] + sum(
            np.clip(s, 0, 1) * gap for s, gap in zip(shares, np.diff(nodes), strict=True)
        )
        for _ in range(4):
            reached, rate = unit(np.asarray(e))
            e = e - (reached - finite) / rate
        return np.where(np.isinf(value), value, e * np.reshape(self.stretch, (-1, 1)))


@dataclass(frozen=True, eq=False)
class Strata:
    """Each level's spline. The mean of its log slopes is minus the log of its spread."""

    column: int  # of `Rows.auxiliary`
    spline: Spline  # for the knots
    log_slopes: Floats  # a row a level, and a last one of zeros for any other

    def warp(self, rows: Rows | Chunk) -> RowSplines:
        return RowSplines(self.spline, np.exp(self.log_slopes[rows.levels(self.column)]))

    @property
    def spreads(self) -> Floats:
        return np.asarray(np.exp(-self.log_slopes.mean(axis=1)))


@dataclass(frozen=True, eq=False)
class Convolutions:
    """For each of `_BLURS`, the error plus a normal one: its median, and the spline about that."""

    spline: Spline
    width: float  # of the error alone, as a standard deviation
    medians: Floats
    log_slopes: Floats

    @classmethod
    @lru_cache(64)
    def of(cls, g: SplineDistribution) -> "Convolutions":
        errors = g.inverse(_FITTED_ODDS)
        knots = np.interp(_KNOT_ODDS, _FITTED_ODDS, errors)
        width = float(np.ptp(g.ppf(np.array([0.25, 0.75])))) / 1.35
        spline = Spline(knots, float(np.diff(knots).min()), np.ones(len(knots) + 1))
        normal = np.linspace(-6, 6, 97)
        logs = -(normal**2) / 2
        medians, log_slopes = np.zeros(len(_BLURS)), np.zeros((len(_BLURS), len(knots) + 1))
        for k, sd in enumerate(_BLURS[1:], 1):
            stretch = np.hypot(1, sd / width)
            odds = g(stretch * errors[:, None] + sd * normal)[0]
            below, above = (logsumexp(logs - np.logaddexp(0, s * odds), axis=1) for s in (-1, 1))
            medians[k] = stretch * np.interp(0, below - above, errors)
            # A miss counts as it moves the log odds, and less in the far tails.
            wanted = g.inverse(below - above)
            weights = g(wanted)[1] / np.cosh(np.clip((below - above) / 5, -50, 50))
            basis = spline.basis(errors - medians[k] / stretch)[0].T * weights[:, None]
            steady = 1e-3 * np.diff(np.eye(len(knots) + 1), axis=0)
            slopes = np.linalg.solve(basis.T @ basis + steady.T @ steady, wanted * weights @ basis)
            log_slopes[k] = np.log(np.maximum(slopes, 0.02))
        return cls(spline, width, medians, log_slopes)


@dataclass(frozen=True, eq=False)
class Blur:
    """What is unknown of a group's effect widens the errors of its subjects.

    The error model holds as much of that as a usual fitted row has. These are the variances beyond
    it, for each level and last for a new one. Under 0 they add nothing.
    """

    columns: tuple[int, ...]  # of `Rows.auxiliary`
    variances: tuple[Floats, ...]

    def of(self, rows: Rows, g: SplineDistribution, scale: Floats) -> tuple[Floats, RowSplines]:
        """Each row's shift of the median, and its warp."""
        parts = (v[rows.levels(c)] for c, v in zip(self.columns, self.variances, strict=True))
        variance, table = np.maximum(np.nan_to_num(sum(parts) / scale**2), 0), Convolutions.of(g)
        known = np.column_stack([table.medians, table.log_slopes]).T
        values = np.array([np.interp(variance, _BLURS**2, each) for each in known])
        stretch = np.sqrt(1 + variance / table.width**2)
        return values[0] * scale, RowSplines(table.spline, np.exp(values[1:].T), stretch)

"""Matern's kernel on warped columns, as a few features."""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.kernels.functions import Kernel
from svcr_stats.kernels.lowrank import low_rank

_WARP_KNOTS = 17
# One value, such as a dose of 0, counts for no more than this, which leaves knots for the others.
_MOST_AT_ONE_VALUE = 0.4
_CLIP = 3.0  # standard deviations, beyond which only a value's rank tells it apart
_CANDIDATES = 2000  # rows from which landmarks are drawn


@dataclass(frozen=True)
class Matern(Kernel):
    """``(1 + r) exp(-r)`` with ``r = sqrt(3) |x - z|``: as smooth as a cubic spline."""

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        points = (np.sqrt(3) * points).astype(rows.dtype)
        r = rows @ (-(12**0.5) * points.T)
        r += 3 * np.einsum("ij,ij->i", rows, rows)[:, None]
        r += np.einsum("ij,ij->i", points, points)
        np.sqrt(np.maximum(r, 0, out=r), out=r)
        values = np.exp(-r)
        r += 1
        return np.multiply(values, r, out=values)

    def own_values(self, rows: Floats, points: Floats) -> Floats:
        return np.ones(len(rows))


@dataclass(frozen=True, eq=False)
class Warp:
    """A standardised column, moved halfway to its rank. That tames skewed values."""

    column: int
    knots: Floats
    values: Floats  # at the knots; beyond them the warp is level

    def __call__(self, rows: Floats) -> Floats:
        return np.interp(rows[:, self.column], self.knots, self.values)

    def rounded(self, pieces: int = 8) -> "Warp":
        """Without corners at the knots, which would show in a curve that is drawn."""
        from scipy.interpolate import PchipInterpolator

        if len(self.knots) < 3:
            return self
        places = np.arange(pieces * (len(self.knots) - 1) + 1) / pieces
        knots = np.interp(places, np.arange(len(self.knots)), self.knots)
        return Warp(self.column, knots, PchipInterpolator(self.knots, self.values)(knots))

    def over(self, length: float) -> "Warp":
        return replace(self, values=self.values / length)

    @classmethod
    def of(cls, values: Floats, weights: Floats, column: int, is_tame: bool = False) -> "Warp":
        """Values whose tails have been drawn in are shrunk to the usual range, and not clipped."""
        seen, which = np.unique(values.round(9), return_inverse=True)
        shares = np.bincount(which, weights) / weights.sum()
        for _ in range(100 * (len(seen) > _WARP_KNOTS and shares.max() > _MOST_AT_ONE_VALUE)):
            shares = np.minimum(shares, _MOST_AT_ONE_VALUE)
            shares /= shares.sum()
        ranks = np.cumsum(shares) - shares / 2
        levels = np.linspace(0, 1, _WARP_KNOTS)
        at = np.unique(np.searchsorted(np.cumsum(shares), levels - 1e-9).clip(max=len(seen) - 1))
        at = np.arange(len(seen)) if len(seen) <= _WARP_KNOTS else at
        uniform = np.sqrt(12) * (ranks[at] - 0.5)  # with a standard deviation of 1
        own = (
            seen[at] * 2 * _CLIP / max(np.ptp(seen), 2 * _CLIP)
            if is_tame
            else np.clip(seen[at], -_CLIP, _CLIP)
        )
        return cls(column, seen[at], (own + uniform) / 2)


@dataclass(frozen=True, eq=False)
class Surface:
    """A Matern kernel on warped columns: ``k(x, landmarks) @ projection - mean``."""

    warps: tuple[Warp, ...]
    landmarks: Floats
    projection: Floats
    mean: Floats

    def __call__(self, rows: Floats) -> Floats:
        """In the precision that the `rows` have."""
        warped = np.array([warp(rows) for warp in self.warps], rows.dtype).T
        features = Matern()(warped, self.landmarks) @ self.projection.astype(rows.dtype)
        features -= self.mean.astype(rows.dtype)
        return features

    def __len__(self) -> int:
        return len(self.mean)

    def times(self, factor: float) -> "Surface":
        return replace(self, projection=self.projection * factor, mean=self.mean * factor)

    @classmethod
    def of(
        cls, warps: tuple[Warp, ...], rows: Floats, weights: Floats, size: int, seed: int
    ) -> "Surface":
        """With at most `size` landmarks, and features that are centred, of total variance 1."""
        warped = np.column_stack([warp(rows) for warp in warps])
        # The distinct rows, in an order that depends neither on the user's nor on the columns'.
        key = warped @ np.sqrt(np.arange(2, len(warps) + 2))
        distinct = warped[np.unique(key.round(9), return_index=True)[1]]
        if len(warps) > 1:
            distinct = distinct[np.argsort(np.sum(distinct**2, axis=1).round(9), kind="stable")]
        if len(warps) == 1 and len(distinct) > size:
            knots = warps[0].values
            spaced = np.interp(np.linspace(0, 1, size), np.linspace(0, 1, len(knots)), knots)
            distinct = spaced[:, None]
        distinct = distinct[:: len(distinct) // _CANDIDATES + 1]
        mapped = low_rank(Matern(), distinct, distinct, size, seed)
        raw = cls(warps, mapped.landmarks, mapped.whitening, np.zeros(len(mapped.whitening)))
        shares, mean, square = weights / weights.sum(), raw.mean, 0.0
        for cut in row_blocks(len(rows)):
            features = raw(rows[cut])
            mean = mean + shares[cut] @ features
            square += shares[cut] @ np.einsum("ij,ij->i", features, features)
        return replace(raw, mean=mean).times(max(square - mean @ mean, 1e-12) ** -0.5)

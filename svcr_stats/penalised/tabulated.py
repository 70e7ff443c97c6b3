"""The learned kernel's features on a large table, which are never written out.

Lines and the joint kernel are held in single precision. Each curve, pair and factor of many levels
is one cell a row, so f and the score cost a lookup for each. The curvature comes from a sample of
the rows. It only guides the rounds, which solve the equations of all the rows.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats, Ints
from svcr_stats.kernels.open_scaling import LevelValues
from svcr_stats.kernels.products import Product
from svcr_stats.qp.factorisation import Cholesky, Gram, squared_lengths
from svcr_stats.threads import cached_property

_ROUND_OFF = 2e-6  # of a sum of squares in single precision


@dataclass(frozen=True, eq=False)
class Lookups:
    """The products' coefficients and then the levels', as values in cells.

    A level's indicator is taken less its share, which keeps the intercept apart from the levels.
    """

    products: tuple[Product, ...]
    axes: tuple[list[int], ...]  # of each product, among a chunk's `cells`
    shares: tuple[LevelValues, ...] = ()
    sampled: float = 1.0  # the share of the rows that give the curvature

    @cached_property
    def _sizes(self) -> Ints:
        """A row of the numbers of coefficients, and one of the numbers of cells."""
        grids = [(len(p), np.prod([axis.cells + 1 for axis in p.axes])) for p in self.products]
        return (
            np.array(grids + [(len(s.values),) * 2 for s in self.shares], np.intp).reshape(-1, 2).T
        )

    def indicators(self, cells: Floats, X: Floats, rows: Ints) -> Any:
        """The sparse matrix that has a 1 in each of a row's cells."""
        starts = np.append(0, np.cumsum(self._sizes[1])).tolist()
        places = np.empty((len(starts) - 1, len(rows)), np.int32)
        for k, (product, axes) in enumerate(zip(self.products, self.axes, strict=True)):
            places[k] = cells[axes[0]]
            if len(axes) > 1:
                places[k] *= product.axes[1].cells + 1
                places[k] += cells[axes[1]]
        for k, shares in enumerate(self.shares, len(self.products)):
            places[k] = shares.codes(X)[rows]
        places += np.array(starts[:-1], np.int32)[:, None]
        ends = np.arange(len(rows) + 1, dtype=np.int32) * len(places)
        return sparse.csr_array(
            (_ones(places.size), places.T.ravel(), ends), (len(rows), starts[-1])
        )

    def at_cells(self, coef: Floats) -> Floats:
        parts = np.split(coef, np.cumsum(self._sizes[0]))
        values = [product.at_cells(own) for product, own in zip(self.products, parts, strict=False)]
        by_level = zip(self.shares, parts[len(values) :], strict=False)
        return np.concatenate([[], *values, *(own - own @ s.values for s, own in by_level)])

    def from_cells(self, sums: Floats, power: int = 1) -> Floats:
        parts = np.split(sums, np.cumsum(self._sizes[1]))
        values = [
            product.from_cells(own, power)
            for product, own in zip(self.products, parts, strict=False)
        ]
        by_level = zip(self.shares, parts[len(values) :], strict=False)
        return np.concatenate([[], *values, *(own - own.sum() * s.values for s, own in by_level)])

    def features(self, cells: Floats) -> list[Floats]:
        """Of each product, with a row a feature."""
        found = []
        for product, axes in zip(self.products, self.axes, strict=True):
            values = product.amplitudes.astype(np.float32)[:, None]
            for table, orders, axis in zip(product.tables, product.orders, axes, strict=True):
                values = values * table.astype(np.float32).take(cells[axis], axis=1)[orders]
            found.append(values)
        return found

    @property
    def levels(self) -> int:
        return sum(len(shares.values) for shares in self.shares)


@lru_cache(1)
def _ones(size: int) -> Floats:
    """Which all the full chunks of a table share."""
    return np.ones(size)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The matrix of the intercept, `dense`, and the features of `lookups`."""

    dense: tuple[Floats, ...]  # the lines, and then any joint kernel
    cells: Floats
    indicators: Any
    lookups: Lookups

    __array_ufunc__ = None  # so that an array on the left of @ defers to this

    def __matmul__(self, coef: Floats) -> Floats:
        *own, rest = np.split(coef[1:], np.cumsum([part.shape[1] for part in self.dense]))
        f = self.indicators @ self.lookups.at_cells(rest) + coef[0]
        for part, each in zip(self.dense, own, strict=True):
            f += part @ each.astype(part.dtype)
        return np.asarray(f)

    def __rmatmul__(self, values: Floats) -> Floats:
        sums = [values.astype(part.dtype) @ part for part in self.dense]
        return np.concatenate(
            [[values.sum()], *sums, self.lookups.from_cells(self.indicators.T @ values)]
        )

    def curvature(self, weights: Floats) -> "SampledGram":
        """A row's chance to be sampled grows with its weight and with the length of its lines, as
        its leverage does. So a rare level is seldom missed."""
        lengths = squared_lengths(self.dense[0])
        sizes = weights * (lengths + lengths.mean() + 1e-30)
        count = int(np.ceil(self.lookups.sampled * len(weights)))
        rows, own = np.arange(len(weights)), weights
        if count < len(weights):
            ends = np.cumsum(sizes)
            draws = (np.arange(count) + np.random.default_rng(0).random(count)) * ends[-1] / count
            rows, times = np.unique(
                np.searchsorted(ends, draws).clip(max=rows[-1]), return_counts=True
            )
            own = times * weights[rows] / sizes[rows] * ends[-1] / count
        parts = [np.ones((1, len(rows)), np.float32), *(part[rows].T for part in self.dense)]
        features = np.vstack(parts + self.lookups.features(self.cells[:, rows]))
        features *= np.sqrt(own).astype(np.float32)
        gram = (features @ features.T).astype(float)
        gram[np.diag_indices(len(gram))] *= 1 + _ROUND_OFF
        return SampledGram(gram, (self.indicators.T @ weights)[self._levels])

    @property
    def _levels(self) -> slice:
        return slice(self.indicators.shape[1] - self.lookups.levels, None)

    def of_levels(self, values: Floats) -> Floats:
        """The sum of these `values` at each row's levels."""
        return np.asarray(self.indicators @ np.pad(values, (self._levels.start, 0)))


@dataclass(frozen=True, eq=False)
class SampledGram:
    """With each of many levels taken to be independent of all the other features."""

    matrix: Floats
    levels: Floats  # their diagonal
    _last: list["WithDiagonal"] = field(
        default_factory=list
    )  # which a next round may ask for again

    def __add__(self, other: "SampledGram") -> "SampledGram":
        return SampledGram(self.matrix + other.matrix, self.levels + other.levels)

    def times(self, coef: Floats) -> Floats:
        own, levels = np.split(coef, [len(self.matrix)])
        return np.append(self.matrix @ own, self.levels * levels)

    def factor(self, ridge: Floats) -> "WithDiagonal":
        if not (self._last and self._last[0].ridge is ridge):
            dense = Gram(self.matrix).factor(ridge[: len(self.matrix)])
            self._last[:] = [WithDiagonal(dense, self.levels + ridge[len(self.matrix) :], ridge)]
        return self._last[0]


@dataclass(frozen=True, eq=False)
class WithDiagonal:
    dense: Cholesky
    diagonal: Floats
    ridge: Floats

    def solve(self, right: Floats) -> Floats:
        own, levels = np.split(right, [len(self.dense.ridge)])
        return np.append(self.dense.solve(own), levels / self.diagonal)

    @cached_property
    def edf(self) -> Floats:
        return np.append(self.dense.edf, 1 - self.ridge[len(self.dense.ridge) :] / self.diagonal)

    def leverage(self, features: Tabulated, given: int) -> Floats:
        """Each row has its own levels', and the mean of all the rest."""
        mean = self.dense.edf[given:].sum() / self.dense.lower[0, 0] ** 2
        return np.asarray(mean + features.of_levels(1 / self.diagonal))

"""The learned kernel's features on a large table, which are never written out.

Lines and the joint kernel are held in single precision. Each curve, pair and factor of many levels
is one cell a row, so f and the score cost a lookup for each. The curvature comes from a sample of
the rows. It only guides the rounds, which solve the equations of all the rows.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.kernels.open_scaling import LevelValues
from svcr_stats.kernels.products import Product
from svcr_stats.qp.factorisation import Cholesky, Gram, squared_lengths
from svcr_stats.samples.table import Chunk
from svcr_stats.threads import cached_property

_ROUND_OFF = 2e-6  # of a sum of squares in single precision
Codes = dict[Any, Floats]  # for each product's axes, and each factor's shares


@dataclass(frozen=True, eq=False)
class Lookups:
    """Features that depend on one code a row: the products', and then the levels'.

    A level's indicator is taken less its share, which keeps the intercept apart from the levels.
    """

    products: tuple[Product, ...]
    axes: tuple[tuple[int, ...], ...]  # of each product, among a chunk's `cells`
    shares: tuple[LevelValues, ...]
    sampled: float  # the share of the rows that give the curvature

    def codes(self, chunk: Chunk) -> Codes:
        """Products on the same axes share theirs."""
        codes: Codes = {shares: shares.codes(chunk.source.X)[chunk.rows] for shares in self.shares}
        for axes, product in dict(zip(self.axes, self.products, strict=True)).items():
            codes[axes] = chunk.cells[axes[0]]
            if len(axes) > 1:
                codes[axes] = (
                    codes[axes] * np.uint16(product.axes[1].cells + 1) + chunk.cells[axes[1]]
                )
        return codes

    def values(self, codes: Codes, coef: Floats) -> Floats | float:
        """``features @ coef``."""
        parts = np.split(
            coef, np.cumsum([*map(len, self.products), *(len(s.values) for s in self.shares)])
        )
        tables = {
            s: own - own @ s.values
            for s, own in zip(self.shares, parts[len(self.axes) :], strict=False)
        }
        by_axes = defaultdict[Any, Any](float, tables)
        for axes, product, own in zip(self.axes, self.products, parts, strict=False):
            by_axes[axes] += product.at_cells(own)
        return sum((table.take(codes[key], mode="clip") for key, table in by_axes.items()), 0.0)

    def sums(self, codes: Codes, values: Floats) -> Floats:
        """``values @ features``."""
        found, by_cell = [np.empty(0)], dict[Any, Floats]()
        for axes, product in zip(self.axes, self.products, strict=True):
            if axes not in by_cell:
                by_cell[axes] = np.bincount(
                    codes[axes], values, prod(a.cells + 1 for a in product.axes)
                )
            found.append(product.from_cells(by_cell[axes]))
        for shares, own in zip(self.shares, self.by_level(codes, values), strict=True):
            found.append(own - own.sum() * shares.values)
        return np.concatenate(found)

    def by_level(self, codes: Codes, values: Floats) -> list[Floats]:
        return [np.bincount(codes[shares], values, len(shares.values)) for shares in self.shares]

    def leverage(self, cells: Floats, weights: Floats) -> Floats | float:
        """As it would be if each curve and pair were a histogram."""
        finest = dict(zip(self.axes, self.products, strict=True))
        each = (product.bins(cells[list(axes)]) for axes, product in finest.items())
        return sum((1 / np.bincount(bins, weights).take(bins) for bins in each), 0.0)

    def features(self, cells: Floats) -> list[Floats]:
        """Of each product, with a row a feature."""
        found = []
        for product, axes in zip(self.products, self.axes, strict=True):
            values = product.amplitudes.astype(np.float32)[:, None]
            for table, orders, axis in zip(product.tables, product.orders, axes, strict=True):
                values = values * table.astype(np.float32).take(cells[axis], axis=1)[orders]
            found.append(values)
        return found


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The matrix of the intercept, `dense`, and the features of `lookups`."""

    dense: tuple[Floats, ...]  # the lines, and then any joint kernel
    cells: Floats
    codes: Codes
    lookups: Lookups

    __array_ufunc__ = None  # so that an array on the left of @ defers to this

    def __matmul__(self, coef: Floats) -> Floats:
        *own, rest = np.split(coef[1:], np.cumsum([part.shape[1] for part in self.dense]))
        f = np.full(len(self.dense[0]), coef[0]) + self.lookups.values(self.codes, rest)
        for part, each in zip(self.dense, own, strict=True):
            f += part @ each.astype(part.dtype)
        return np.asarray(f)

    def __rmatmul__(self, values: Floats) -> Floats:
        sums = [values.astype(part.dtype) @ part for part in self.dense]
        return np.concatenate([[values.sum()], *sums, self.lookups.sums(self.codes, values)])

    def curvature(self, weights: Floats) -> "SampledGram":
        """A row's chance to be sampled goes by a rough leverage, so that no rare level, tail or
        corner is missed."""
        lines = (1 + squared_lengths(self.dense[0])) / weights.sum()
        sizes = weights * (lines + self.lookups.leverage(self.cells, weights))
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
        return SampledGram(gram, np.concatenate([[], *self.lookups.by_level(self.codes, weights)]))

    def of_levels(self, values: Floats) -> Floats:
        """The sum of these `values`, which are one for each level, at each row's levels."""
        total, start = np.zeros(len(self.dense[0])), 0
        for shares in self.lookups.shares:
            total += values[start:][self.codes[shares]]
            start += len(shares.values)
        return total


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

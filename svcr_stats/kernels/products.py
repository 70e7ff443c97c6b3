"""Curves of one variable and surfaces of a pair, as products of each variable's own functions.

A variable's values have places along a few cells, so the features of many rows can be looked up.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.kernels.surfaces import Warp
from svcr_stats.threads import cached_property

# Of a number. Rounding to one of so many loses a ten-thousandth of a smooth curve's variance.
CELLS = 128
# A cosine is level at 0 and 1, so the data keep this far from each, and a curve can end on a slope.
_MARGIN = 0.1
# A feature of frequency r has the amplitude ``(1 + r^2) ^ -(3 + d) / 4`` for d variables. That is
# the spectrum of Matern's kernel of order 3/2, which is as smooth as a cubic spline.
_MATERN_ORDER = 1.5


@dataclass(frozen=True, eq=False)
class Cosines:
    """Of a number: ``sqrt(2) cos(k pi u)`` less its mean, with u its `warp` between margins."""

    warp: Warp  # from 0 to 1
    means: Floats  # for k from 1

    cells = CELLS

    @classmethod
    def of(cls, values: Floats, weights: Floats, column: int) -> "Cosines | None":
        """None for a constant. With n distinct values there are n - 1 functions."""
        values, weights = values[known := ~np.isnan(values)], weights[known]
        if not len(values) or np.ptp(values) < 1e-8:
            return None
        warp = Warp.of(values, weights, column, is_tame=True).rounded(pieces=4)
        warp = replace(warp, values=(warp.values - warp.values[0]) / np.ptp(warp.values))
        places = np.interp(values, warp.knots, warp.values) * (CELLS - 1)
        shares = np.bincount(places.round().astype(np.intp), weights, CELLS)
        size = min(np.count_nonzero(shares) - 1, CELLS // 2)
        return cls(warp, _COSINES[:size] @ shares / shares.sum())

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.warp.column,)

    @property
    def frequencies(self) -> Ints:
        return np.arange(len(self.means)) + 1

    def places(self, rows: Floats) -> Floats:
        return self.warp(rows) * (CELLS - 1)

    def at(self, places: Floats, count: int) -> Floats:
        """A row for each of the first `count` functions, by Chebyshev's recurrence."""
        values = np.ones((count + 1, len(places)))
        values[1] = np.cos(_angles(places))
        for k in range(2, count + 1):
            values[k] = 2 * values[1] * values[k - 1] - values[k - 2]
        return np.sqrt(2) * values[1:] - self.means[:count, None]


def _angles(places: Floats) -> Floats:
    return np.pi * (_MARGIN + places * ((1 - 2 * _MARGIN) / (CELLS - 1)))


_COSINES = np.sqrt(2) * np.cos(np.outer(np.arange(1, CELLS), _angles(np.arange(CELLS))))


@dataclass(frozen=True, eq=False)
class Levels:
    """Of a factor: each level's indicator less its share. The `columns` have one for each."""

    columns: tuple[int, ...]
    shares: Floats

    @classmethod
    def of(cls, rows: Floats, weights: Floats, columns: tuple[int, ...]) -> "Levels":
        known = ~np.isnan(rows[:, columns[0]])
        counts = np.bincount(rows[known][:, columns].argmax(axis=1), weights[known], len(columns))
        return cls(columns, counts / counts.sum())

    @property
    def cells(self) -> int:
        return len(self.columns)

    @property
    def frequencies(self) -> Ints:
        return np.ones(self.cells, np.intp)

    def places(self, rows: Floats) -> Floats:
        indicators = rows[:, self.columns]
        return np.asarray(indicators.argmax(axis=1) + 0 * indicators[:, 0])

    def at(self, places: Floats, count: int) -> Floats:
        return np.asarray((places == np.c_[:count]) - self.shares[:count, None] + 0 * places)


Axis = Cosines | Levels


def cells_of(axis: Axis, rows: Floats) -> Floats:
    """Each row's nearest cell. One more, after the last, is for a value that is unknown."""
    return np.fmin(axis.places(rows) + 0.5, axis.cells).astype(np.uint8)


def table_of(axis: Axis, count: int) -> Floats:
    """The first `count` functions at each of those cells."""
    return np.nan_to_num(axis.at(np.append(np.arange(axis.cells), np.nan), count))


@dataclass(frozen=True, eq=False)
class Product:
    """Each feature is an amplitude times one function of each axis; 0 if any value is unknown."""

    axes: tuple[Axis, ...]
    orders: Ints  # a row an axis: the function that each feature takes of it
    amplitudes: Floats
    highest: float  # frequency

    @classmethod
    def of(cls, axes: tuple[Axis, ...], lowest: float, highest: float) -> "Product":
        """With the frequencies over `lowest` and up to `highest`, from the smoothest on."""
        each = [axis.frequencies[axis.frequencies <= highest] for axis in axes]
        orders = np.array(list(product(*map(range, map(len, each))))).T
        squares = np.sum([own[order] ** 2.0 for own, order in zip(each, orders, strict=True)], 0)
        kept = np.argsort(squares, kind="stable")
        kept = kept[(lowest**2 < squares[kept]) & (squares[kept] <= highest**2)]
        amplitudes = (1 + squares[kept]) ** -(_MATERN_ORDER / 2 + len(axes) / 4)
        # A row has one level of a factor, so the levels do not share the variance among them.
        levels = np.prod([axis.cells for axis in axes if isinstance(axis, Levels)])
        amplitudes *= np.sqrt(levels) / (np.linalg.norm(amplitudes) or 1)
        return cls(axes, orders[:, kept], amplitudes, highest)

    def __len__(self) -> int:
        return len(self.amplitudes)

    def __call__(self, rows: Floats) -> Floats:
        features = self.amplitudes[:, None]
        for axis, orders in zip(self.axes, self.orders, strict=True):
            features = features * axis.at(axis.places(rows), orders.max() + 1)[orders]
        features[:, np.isnan(features[0])] = 0
        return features.T

    def times(self, factor: float) -> "Product":
        return replace(self, amplitudes=self.amplitudes * factor)

    @cached_property
    def tables(self) -> list[Floats]:
        return [
            table_of(axis, own.max() + 1) for axis, own in zip(self.axes, self.orders, strict=True)
        ]

    def at_cells(self, coef: Floats) -> Floats:
        """``features @ coef`` at every cell, or pair of cells with the second varying fastest."""
        first, *second = self.tables
        grid = np.zeros([len(table) for table in self.tables])
        grid[tuple(self.orders)] = coef * self.amplitudes
        return np.ravel(first.T @ grid @ second[0] if second else first.T @ grid)

    def from_cells(self, sums: Floats) -> Floats:
        """``values @ features``, from the `sums` of the values in those cells."""
        first, *second = self.tables
        grid = first @ sums.reshape(first.shape[1], -1) @ second[0].T if second else first @ sums
        return np.asarray(grid[tuple(self.orders)] * self.amplitudes)

    @cached_property
    def bin_of_cell(self) -> list[Ints]:
        """For each axis, in a histogram that is as fine as these features: a bin for each level,
        or for each half wave. Bin 0 is for an unknown value."""
        counts = (
            axis.cells if isinstance(axis, Levels) else min(self.highest + 1, axis.cells)
            for axis in self.axes
        )
        pairs = zip(self.axes, counts, strict=True)
        return [np.append(np.arange(a.cells) * int(count) // a.cells + 1, 0) for a, count in pairs]

    def bins(self, cells: Floats) -> Ints:
        """Of rows with these `cells`, which have a row an axis. The second varies fastest."""
        first, *second = self.bin_of_cell
        if not second:
            return first.take(cells[0])
        return np.asarray((first * (second[0].max() + 1)).take(cells[0]) + second[0].take(cells[1]))

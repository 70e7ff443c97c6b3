"""The learned kernel's variables, and the table that has a basis's features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svcr_stats.arrays import dense, row_blocks
from svcr_stats.formula.opening import MOST_DUMMIES
from svcr_stats.kernels.learned import with_indicators
from svcr_stats.kernels.products import Axis, Cosines, Levels, Product, cells_of
from svcr_stats.kernels.surfaces import Surface
from svcr_stats.penalised import surfaces
from svcr_stats.penalised.blocks import (
    MISSING,
    Basis,
)
from svcr_stats.penalised.tabulated import Lookups, Tabulated
from svcr_stats.samples.sample import Term
from svcr_stats.samples.table import Chunk, Table

# So many rows place the knots, and give a large table's curvature; or so many for each feature, if
# that is more. A round then leaves about a fifth of the error, whatever the size of the table.
SAMPLED_ROWS, _SAMPLED_A_FEATURE = 8192, 8
_TABULATED_ROWS = 3000  # from which looking features up is quicker than writing them out
_LARGE_CHUNK_ROWS = 32_768  # beside which the cost of tabulating a pair is small


@dataclass(frozen=True, eq=False)
class Variable:
    """A number, a factor or a flag, which may have a curve or be one of a pair."""

    term: Term
    axis: Axis


def variables_of(terms: Sequence[Term], basis: Basis, support: surfaces.Support) -> list[Variable]:
    """Those that vary."""
    rows, weights, factors = support.rows, support.weights, {f.columns for f in basis.factors}
    flags = {block.name: block.columns for block in basis.blocks if block.prior is MISSING}
    found: list[tuple[Term, Axis | None]] = []
    for term in terms:
        is_number = term.is_smooth or (len(term.columns) == 1 and not term.is_since)
        if term.columns[:-1] in factors and len(term.columns) <= MOST_DUMMIES:
            found.append((term, Levels.of(rows, weights, term.columns)))
        for column in term.columns * is_number + flags.get(term.name, ()):
            found.append((term, Cosines.of(rows[:, column], weights, column)))
    return [Variable(term, axis) for term, axis in found if axis]


class Features:
    """Lines and cells are made once, as a chunk's `design` and `cells`; and a large table's joint
    kernel is too. Strata and frailties need the exact curvature, so they have no lookups."""

    def __init__(self, table: Table, basis: Basis, variables: list[Variable]) -> None:
        is_large = table.rows_by_kind.sum() > _TABULATED_ROWS
        self.is_tabulated = (is_large and not basis.levels) or bool(basis.numbered)
        self.variables, self.places = variables, {v.axis: k for k, v in enumerate(variables)}
        if self.is_tabulated:
            table = replace(table, layout=replace(table.layout, chunk_rows=_LARGE_CHUNK_ROWS))
        self.table = table.map(partial(_with_lines, basis, list(self.places)))
        self.with_joint: dict[tuple[Surface, ...], Table] = {}

    def axes(self, products: Sequence[Product]) -> tuple[tuple[int, ...], ...]:
        """Each one's, among a chunk's `cells`."""
        return tuple(tuple(self.places[axis] for axis in product.axes) for product in products)

    def __call__(self, basis: Basis) -> Table:
        if not self.is_tabulated:
            return self.table.map(basis.featured)
        if (joint := basis.surfaces) not in self.with_joint:
            self.with_joint = {joint: self.table.map(partial(_with_dense, joint))}
        rows = max(SAMPLED_ROWS, _SAMPLED_A_FEATURE * basis.smooth_size)
        share = rows / self.table.rows_by_kind.sum()
        lookups = Lookups(basis.products, self.axes(basis.products), basis.numbered, share)
        featured = self.with_joint[joint].map(partial(_tabulated, lookups))
        return replace(featured, samples_curvature=True)


def _with_lines(basis: Basis, axes: list[Axis], chunk: Chunk) -> Chunk:
    assert basis.scaling
    lines = np.empty((len(chunk), basis.lines), np.float32, "F")
    cells = np.empty((len(axes), len(chunk)), np.uint8)
    for cut in row_blocks(len(chunk), 8192):
        X = dense(chunk.source.X).T.take(chunk.rows[cut], axis=1).T
        rows = with_indicators(basis.scaling(X), basis.factors)
        for place, axis in enumerate(axes):
            cells[place, cut] = cells_of(axis, rows)
        lines[cut] = rows
        lines[cut][np.isnan(rows)] = 0
    return replace(chunk, design=lines, cells=cells)


def _with_dense(joint: tuple[Surface, ...], chunk: Chunk) -> Chunk:
    cuts = row_blocks(len(chunk))
    values = (np.vstack([surface(chunk.design[cut]) for cut in cuts]) for surface in joint)
    return replace(chunk, features=(chunk.design, *values))


def _tabulated(lookups: Lookups, chunk: Chunk) -> Chunk:
    return replace(
        chunk, features=Tabulated(chunk.features, chunk.cells, lookups.codes(chunk), lookups)
    )

"""The blocks of kernel features: those of s() terms, and the joint kernel of "auto"."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, dense
from svcr_stats.kernels.learned import Indicators
from svcr_stats.kernels.surfaces import Surface, Warp
from svcr_stats.penalised.blocks import JOINT, SMOOTH, Block
from svcr_stats.samples.sample import Term
from svcr_stats.samples.sketch import Sketch
from svcr_stats.samples.table import Chunk, Table

# Length scales are in standard deviations of the warped columns. They are long, so a surface is
# nearly a plane until its variance grows.
_CURVE_LENGTH, _JOINT_LENGTH = 3.0, 2.0
# Landmarks: enough that the penalty, and not their number, limits the fit.
_JOINT_SIZE, _SMOOTH_SIZE, _SURFACE_SIZE = 120, 16, 60
_MOST_JOINT_COLUMNS = 50
_EVEN_SHARE = 0.3  # of the joint weights, so that a column with no effect of its own can interact
_STAND_INS = 100_000  # rows of a Dask frame, among which a surface's landmarks are chosen


@dataclass(frozen=True, eq=False)
class Support:
    """Standardised rows, among which warps and landmarks are placed."""

    rows: Floats
    weights: Floats
    seed: int
    sketches: Mapping[int, Sketch] = field(default_factory=dict)  # of columns, if rows are left out

    def warps(self, columns: Sequence[int], length: float) -> list[Warp]:
        wholes = (self.sketches.get(c) or self._known(c) for c in columns)
        pairs = zip(wholes, columns, strict=True)
        return [Warp.of(whole.values, whole.counts, column).over(length) for whole, column in pairs]

    def _known(self, column: int) -> Sketch:
        is_missing = np.isnan(values := self.rows[:, column])
        kept = ~is_missing | is_missing.all()
        return Sketch(np.nan_to_num(values[kept]), self.weights[kept])

    def surface(self, warps: Sequence[Warp], size: int) -> Surface:
        return Surface.of(tuple(warps), np.nan_to_num(self.rows), self.weights, size, self.seed)


def stand_ins(table: Table, term: Term, seed: int) -> Support:
    """For a table that is not in memory: a share of its rows, and sketches of them all."""
    step = int(table.rows_by_kind.sum() // _STAND_INS) + 1
    some, *sketches = table.chunks.total(partial(_some_rows, np.add(term.columns, 1), step))
    taken = np.vstack(some)
    rows = np.zeros((len(taken), max(term.columns) + 1), order="F")
    rows[:, term.columns] = taken[:, 1:]
    by_column = dict(zip(term.columns, sketches, strict=True)) if step > 1 else {}
    return Support(rows, taken[:, 0], seed, by_column)


def _some_rows(columns: Floats, step: int, chunk: Chunk) -> tuple[Any, ...]:
    values = dense(chunk.design[:, columns])
    some = np.column_stack([chunk.counts, values])[chunk.rows % step == 0]
    return [some], *(Sketch.of(column, chunk.counts) for column in values.T)


def centred(block: Block, table: Table) -> Block:
    """With features whose mean is 0 over all the rows, and not only over the stand-ins."""
    surface = block.surface
    assert surface
    sums = table.chunks.total(lambda chunk: chunk.counts @ surface(dense(chunk.design)[:, 1:]))
    return replace(block, surface=replace(surface, mean=surface.mean + sums / table.count))


def smooth_block(term: Term, support: Support) -> Block | None:
    """None if its columns have too few values to bend."""
    warps = [w for w in support.warps(term.columns, _CURVE_LENGTH) if len(w.knots) > 1]
    if sum(len(warp.knots) for warp in warps) <= 2:
        return None
    size = _SMOOTH_SIZE if len(warps) == 1 else _SURFACE_SIZE
    surface = support.surface([warp.rounded() for warp in warps], size)
    return Block(term.name, SMOOTH, {term.name: 1}, surface=surface)


def joint_block(
    sizes: Mapping[Block, float], support: Support, *, may_choose: bool
) -> Block | None:
    """A term's share in it comes from the size of its effect in an additive fit.

    It `may_choose` among too many columns only if the events can rank them. Columns that were
    picked for their noise would pass for a signal even in the rows that are left out.
    """
    lines, effects = list(sizes), np.array(list(sizes.values()))
    if sum(line.size for line in lines) > _MOST_JOINT_COLUMNS and not may_choose:
        return None
    varies = np.array(
        [np.ptp(np.nan_to_num(support.rows[:, line.columns]), axis=0).any() for line in lines]
    )
    shares = effects / max(effects.sum(), 1e-300) + _EVEN_SHARE * varies / max(varies.sum(), 1)
    order = np.argsort(-shares, kind="stable")
    shares[order[np.cumsum([lines[k].size for k in order]) > _MOST_JOINT_COLUMNS]] = 0
    if np.count_nonzero(shares) < 2:
        return None
    parts = {line: share for line, share in zip(lines, shares / shares.sum(), strict=True) if share}
    warps = [
        warp
        for line, share in parts.items()
        for warp in support.warps(line.columns, _JOINT_LENGTH * np.sqrt(line.size / share))
    ]
    named = Counter[str]()
    for line, share in parts.items():
        named[line.name] += share
    return Block("(all together)", JOINT, named, surface=support.surface(warps, _JOINT_SIZE))


def every_level(
    terms: Sequence[Term], X: Floats, support: Support
) -> tuple[list[Term], tuple[Indicators, ...]]:
    """The terms with a column for each factor's reference level too, so that a penalty has none."""
    wider, factors = [], list[Indicators]()
    for term in terms:
        is_factor = term.categorical and len(term.columns) > 1
        if is_factor and (factor := Indicators.of(X, support.rows, support.weights, term.columns)):
            term = replace(term, columns=(*term.columns, support.rows.shape[1] + len(factors)))
            factors.append(factor)
        wider.append(term)
    return wider, tuple(factors)

"""A formula's levels, status coding and knots, from the whole of a Dask frame.

Each partition is read by the same code as a frame in memory. So that it sees every level and
status, a row with each goes before it as a guest; and a term that learns from a column's
distribution is given a sketch of the whole column.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from svcr_stats.arrays import Ints
from svcr_stats.data.columns import Column, level_key
from svcr_stats.data.frames import Frame
from svcr_stats.data.row_filter import RowMask
from svcr_stats.formula.design import MAX_LEVELS, FormulaDesign
from svcr_stats.formula.evaluate import Evaluator
from svcr_stats.formula.factors import CONTRASTS
from svcr_stats.formula.functions import CONSTANTS
from svcr_stats.formula.reader import FEW_VALUES, Asked, Reading, read_beside, read_cluster
from svcr_stats.formula.syntax import Node, parse_expression, parse_formula, parse_one_sided
from svcr_stats.samples.parts import Most, Parts
from svcr_stats.samples.sample import GROUPINGS, Sample, Variable
from svcr_stats.samples.sketch import Sketch, Unsketched, Whole

_FEW_NUMBERS = 50  # a numeric column with no more values may be a status, or be made a factor


class ByName(dict[Any, Any]):
    """Adds up name by name."""

    def __add__(self, other: "ByName") -> "ByName":
        return ByName(other | {k: v + other[k] if k in other else v for k, v in self.items()})


@dataclass(frozen=True, eq=False)
class Guests:
    """The first row with each level of one variable; None if there are over `most` levels."""

    levels: list[str]
    rows: pd.DataFrame | None
    most: int

    @classmethod
    def of(cls, column: Column, among: Ints, table: pd.DataFrame, most: int) -> "Guests":
        codes = column.with_blanks().data.codes if column.is_coded else column.data
        firsts = among
        if len(pd.unique(codes[among[: 20 * most]])) <= most + 1:  # or else a glance has settled it
            firsts = among[~pd.Series(codes[among]).duplicated().to_numpy()]
        if len(firsts) > most + 1:
            return cls([], None, most)
        values = column.with_blanks().data[firsts]
        levels = [level_key(v) if pd.notna(v) else "(NA)" for v in values]
        return cls(levels, table.iloc[firsts], most)

    def __add__(self, other: "Guests") -> "Guests":
        known = set(self.levels)
        new = [k for k, level in enumerate(other.levels) if level not in known]
        most = max(self.most, other.most)  # text that is all missing in one part is read as numbers
        if self.rows is None or other.rows is None or len(known) + len(new) > most + 1:
            return Guests([], None, most)
        rows = concat([self.rows, other.rows.iloc[new]], uniform=True) if new else self.rows
        return Guests(self.levels + [other.levels[k] for k in new], rows, most)


def columns_named(asked: Asked, empty: pd.DataFrame) -> list[str]:
    names, frame = list(empty.columns), Frame(empty)
    mentioned = {name for node in _expressions(asked, names) for name in node.names}
    for name in sorted(mentioned - {*CONSTANTS, *CONTRASTS, "."}):
        frame.series(name)  # so that a misspelt name is set beside all the columns
    calls = {text for node in _expressions(asked, names) for text in _texts(node)}
    return [n for n in names if "." in mentioned or str(n).strip() in mentioned | calls]


def _texts(node: Node) -> Iterator[Any]:
    if node.kind == "constant":
        yield node.value
    for child in node.children:
        yield from _texts(child)


def _expressions(asked: Asked, names: list[str]) -> list[Node]:
    beside = (text for text in (asked.weights, asked.subset, asked.entry) if text is not None)
    nodes = [Node("name", t, t) if t in names else parse_expression(t) for t in beside]
    spread = [parse_one_sided(asked.spread)] if asked.spread.startswith("~") else []
    return [*nodes, *parse_formula(asked.formula), *spread]


@dataclass(frozen=True, eq=False)
class Survey:
    asked: Asked
    guests: pd.DataFrame
    sketches: dict[str, Sketch]

    def frame(self, partition: pd.DataFrame) -> Frame:
        both = concat([self.guests, partition], uniform=True)
        return Frame(both, Whole(len(self.guests), self.sketches))

    def alone(self) -> Reading:
        """The guests as if they were the data."""
        return Reading(self.asked, Frame(self.guests, Whole(0, self.sketches)))

    def rows_used(self, partition: pd.DataFrame) -> pd.DataFrame:
        keep = Reading(self.asked, self.frame(partition)).mask.keep
        return partition[keep[len(self.guests) :]]

    def samples(self, design: FormulaDesign, partition: pd.DataFrame) -> list[Sample]:
        return [Reading(self.asked, self.frame(partition)).sample(design, may_be_sparse=True)]


def survey(partitions: Parts[pd.DataFrame], asked: Asked) -> tuple[Survey, FormulaDesign]:
    if not (seen := partitions.total(partial(_columns, asked))):
        raise ValueError("No rows are left to fit: 0 given. Check the data.")
    guests, columns, is_fractional, unsorted = seen
    if asked.weights is not None and asked.weight_type == "auto":
        asked = replace(asked, weight_type="sampling" if is_fractional.value else "frequency")
    rows = _rows_of(guests)
    # Categories that each partition sorted for itself, as read_csv does, are sorted as a whole.
    for name in (name for name, has_own_order in unsorted.items() if not has_own_order):
        rows[name] = rows[name].cat.reorder_categories(rows[name].cat.categories.sort_values())
    found = Survey(asked, rows, {})
    while _unsketched(found, found.guests[:0]):
        sketches = found.sketches | partitions.total(partial(_unsketched, found))
        found = replace(found, sketches=sketches)
    reading = found.alone()
    covariates = (column for terms in reading.sides for column in terms.covariates)
    if any(column.is_coded for column in covariates) or not reading.mask.keep.any():
        levels = partitions.total(partial(_levels, found))
        for name in (name for name, each in levels.items() if each.rows is None):
            raise ValueError(
                f"{name!r} has over {MAX_LEVELS:,} levels. Merge some, or leave it out."
            )
        found = replace(found, guests=_rows_of(levels, found.guests))
        reading = found.alone()
    if reading.response.causes is not None:
        raise ValueError("Competing risks are not supported on a Dask frame. Fit each cause alone.")
    if not reading.mask.keep.any():
        raise ValueError("No rows are left to fit. Check the subset, and the missing values.")
    design = reading.design()
    variables = {
        name: _described(v, columns.get((name, v.kind in ("text", "category"))))
        for name, v in design.variables.items()
    }
    return found, replace(design, variables=variables)


def _rows_of(guests: Mapping[Any, Guests], *known: pd.DataFrame) -> pd.DataFrame:
    rows = (each.rows for each in guests.values() if each.rows is not None)
    return concat([*known, *rows], uniform=True).drop_duplicates()


def _columns(asked: Asked, partition: pd.DataFrame) -> tuple[Any, ...] | None:
    """Each column's guests and sketch; whether any weight is not a whole number; and whether each
    column of categories has an order of its own."""
    if not len(partition):
        return None
    frame, rows = Frame(partition), np.arange(len(partition))
    cluster = read_cluster(parse_formula(asked.formula)[1])
    guests, sketches = ByName({"": Guests([""], partition[:1].copy(), 1)}), ByName()
    for column in map(frame.column, frame.names):
        is_cluster = cluster is not None and column.name in cluster.names
        most = MAX_LEVELS if column.is_coded and not is_cluster else _FEW_NUMBERS
        guests[column.name] = Guests.of(column, rows, partition, most)
        if column.is_coded and guests[column.name].rows is not None:
            sketches[column.name, True] = ByName(column.data.value_counts().to_dict())
        elif not column.is_coded:
            sketches[column.name, False] = Sketch.of(column.data)
    mask = RowMask(frame.index, "drop", "auto")
    if asked.weights is not None:
        evaluator = Evaluator(frame, asked.functions)
        mask.weigh(read_beside(asked.weights, "weights", evaluator, mask.keep))
    unsorted = ByName(
        (name, not values.cat.categories.is_monotonic_increasing)
        for name, values in partition.select_dtypes("category").items()
    )
    return guests, sketches, Most(mask.weight_type == "sampling"), unsorted


def _unsketched(found: Survey, partition: pd.DataFrame) -> ByName:
    """This partition's part of each sketch that the formula asks for next."""
    frame, asked, wanted = found.frame(partition), found.asked, ByName()
    rows, counts = np.ones(len(frame), bool), None
    if asked.weight_type == "frequency":
        weights = read_beside(asked.weights, "weights", Evaluator(frame, asked.functions), rows)
        counts = np.nan_to_num(weights.numbers(), nan=1)

    def visit(node: Node, counts: Any) -> None:
        if node.kind != "call" or node.is_call("Surv", "Interval", "offset", "cluster", *GROUPINGS):
            for child in node.children:
                visit(child, counts)
            return
        try:
            Evaluator(frame, asked.functions, counts=counts).value(node)
        except Unsketched as gap:
            wanted[gap.key] = gap.own

    nodes = _expressions(asked, frame.names)
    terms = 2 if asked.spread.startswith("~") else 1
    for k, node in enumerate(nodes):
        visit(node, counts if k >= len(nodes) - terms else None)
    return wanted


def _levels(found: Survey, partition: pd.DataFrame) -> ByName:
    """Guests from the rows in use: one at least, and one for each level of each factor."""
    reading = Reading(found.asked, found.frame(partition))
    used, table = np.flatnonzero(reading.mask.keep), reading.frame.table
    factors: dict[str, Any] = {}
    for terms in reading.sides:
        factors |= {c.name: c for c in terms.covariates if c.is_coded}
        factors |= terms.evaluator.context.listed
    levels = ByName({name: Guests.of(c, used, table, MAX_LEVELS) for name, c in factors.items()})
    return ByName(levels | {"": Guests([""] * len(used[:1]), table.iloc[used[:1]], 1)})


def _described(among_guests: Variable, whole: Any) -> Variable:
    """A variable's typical value and range in all the data."""
    if isinstance(whole, dict):
        return replace(among_guests, typical=max(whole, key=whole.__getitem__))
    if whole is None or not len(whole.values):
        return among_guests
    if len(whole.values) <= FEW_VALUES:
        levels = Column(among_guests.kind, None, "", pd.Index([])).as_levels(whole.values)  # type: ignore[arg-type]
        return replace(among_guests, typical=levels[whole.counts.argmax()], levels=tuple(levels))
    low, typical, high = whole.quantiles(np.array([0.02, 0.5, 0.98])).tolist()
    return Variable(typical, low=low, high=high, kind=among_guests.kind)

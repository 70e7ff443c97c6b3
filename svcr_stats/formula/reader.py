"""From a formula and a table to the sample that every model is fitted to."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, dense
from svcr_stats.data.columns import Column, plain_text
from svcr_stats.data.dtypes import as_series
from svcr_stats.data.frames import Frame, per_row
from svcr_stats.data.matrix import usual_range
from svcr_stats.data.row_filter import RowMask, check_finite
from svcr_stats.data.states import History
from svcr_stats.formula.design import Encoding, FormulaDesign, Value, check_dense_size, columns_of
from svcr_stats.formula.evaluate import Evaluator, Functions
from svcr_stats.formula.leaks import check_no_leak
from svcr_stats.formula.opening import opened, read_again
from svcr_stats.formula.response import read_response
from svcr_stats.formula.syntax import Node, parse_expression, parse_formula
from svcr_stats.formula.terms import RightSide, auxiliary_side, code_terms, expand
from svcr_stats.formula.values import Basis, Coded, Contrast
from svcr_stats.samples.sample import GROUPINGS, Sample, Variable

FEW_VALUES = 6  # a number with no more has levels
READING = (
    "weights",
    "weight_type",
    "subset",
    "entry",
    "missing",
    "functions",
    "istate",
    "landmarks",
    "clock",
)


def read_formula(
    formula: Any,
    data: Any,
    *,
    weights: Any = None,
    weight_type: str = "auto",
    subset: Any = None,
    entry: Any = None,
    missing: str = "auto",
    functions: Functions | None = None,
    istate: Any = None,
    landmarks: Any = None,
    clock: str = "auto",
    spread: str = "",
    may_be_sparse: bool = False,
    is_open: bool = False,
) -> Sample:
    """Read the data once. A `Sample` that was read before, such as a fold, passes through.

    `spread` is the option of that name. If it is a formula, its columns are read too. `is_open` is
    for the learned kernel, which takes missing values and new levels.
    """
    if isinstance(formula, Sample):
        if data is not None:
            raise TypeError(
                "data has no use beside rows that have been read already. Leave it out."
            )
        formula, data = formula.provenance.formula, formula
    if isinstance(data, Sample):
        has_columns = any(
            given is not None for given in (weights, subset, entry, istate, landmarks)
        )
        has_options = (
            functions or missing not in ("auto", "drop") or weight_type != "auto" or clock != "auto"
        )
        if has_columns or has_options or " ".join(formula.split()) != data.provenance.formula:
            raise ValueError(
                "These rows have been read already. Give weights, subset, entry, missing and "
                'functions to compare() itself, and a formula for one model as {"formula": ...}.'
            )
        read = read_again(data.as_read, is_open)
        if may_be_sparse or isinstance(read.X, np.ndarray):
            return read
        check_dense_size(*read.X.shape, "For this model")
        return replace(read, X=dense(read.X))
    asked = Asked(formula, weights, weight_type, subset, entry, missing, functions or {}, spread)
    asked = replace(asked, history=History(istate, landmarks, clock), is_open=is_open)
    reading = Reading(asked, frame := Frame(data))
    sample = reading.sample(design := reading.design(), may_be_sparse=may_be_sparse)
    return replace(sample, table=frame.copy_of(design.variables))


@dataclass(frozen=True, eq=False)
class Asked:
    """`read_formula`'s arguments."""

    formula: str
    weights: Any
    weight_type: str
    subset: Any
    entry: Any
    missing: str
    functions: Functions
    spread: str
    history: History = field(default_factory=History)
    is_open: bool = False


class Reading:
    """Every variable's values on all the rows, and the mask of those that can be used."""

    def __init__(self, asked: Asked, frame: Frame) -> None:
        left, right = parse_formula(asked.formula)
        self.asked, self.frame, functions = asked, frame, dict(asked.functions)
        self.mask = mask = RowMask(
            frame.index, asked.missing, asked.weight_type, frame.whole, is_open=asked.is_open
        )
        mask.check_any_left()
        if asked.subset is not None:
            mask.exclude(~_subset(asked.subset, Evaluator(frame, functions)), "the subset")
        outside = Evaluator(frame, functions)  # for all that new data need not have
        counts = np.ones(len(frame))
        if asked.weights is not None:
            column = read_beside(asked.weights, "weights", outside, mask.keep)
            mask.weigh(column)
            given = np.nan_to_num(mask.weights, nan=1)
            counts = given if mask.weight_type == "frequency" else np.sign(given)
            mask.require(column.name, np.isnan(mask.weights))
        mask.check_any_left()
        self.response = read_response(left, outside, mask.keep)
        mask.require(left.label, np.isnan(self.response.lower))
        if asked.entry is not None:
            entry = read_beside(asked.entry, "entry", outside, mask.keep)
            self.response = mask.enter(self.response, entry)
        if (istate := asked.history.istate) is not None:
            istate = read_beside(istate, "istate", outside, mask.keep)
        mask.history = replace(asked.history, istate=istate)
        cluster = read_cluster(right)
        self.clusters = None if cluster is None else outside.column(cluster, mask.keep)
        dot = [name for name in frame.names if name not in outside.columns_used]
        side, self.spread = expand(right, dot), asked.spread * asked.spread.startswith("~")
        wider = auxiliary_side(self.spread, dot, side)
        entry_names = (
            _name_or_expression(asked.entry, frame).names if isinstance(asked.entry, str) else ()
        )
        check_no_leak(left, [*side.variables, *side.offsets, *wider.variables], entry_names)
        self.sides = [
            _Terms.read(terms, Evaluator(frame, functions, counts=counts), mask)
            for terms in ([side, wider] if wider.terms else [side])
        ]
        if self.clusters is not None:
            mask.require(self.clusters.name, self.clusters.missing)
        mask.check_any_left()

    def design(self) -> FormulaDesign:
        design, *apart = (terms.design(self.mask) for terms in self.sides)
        if self.mask.is_open:
            side = self.sides[0].side
            design = opened(design, may_number=not (side.strata or side.frailties))
        if not apart:
            return design
        variables = {**design.variables, **apart[0].variables}
        # The typical subject, as in a plot, is of no group in particular.
        for name in {n for e in apart[0].encodings if e.is_frailty for n in e.node.names}:
            if name in variables and name not in design.variables:
                variables[name] = replace(variables[name], typical=np.nan)
        return replace(design, auxiliary=apart[0], variables=variables)

    def sample(self, design: FormulaDesign, *, may_be_sparse: bool) -> Sample:
        mask, location = self.mask, self.sides[0]
        for terms in self.sides:
            check_finite([*terms.covariates, *terms.offsets], mask.keep)
        X = design.matrix(location.values, mask.keep, may_be_sparse=may_be_sparse)
        Z = np.empty((0, 0))
        if design.auxiliary:
            Z = design.auxiliary.matrix(self.sides[1].values, mask.keep)
        offset = sum((column.numbers() for column in location.offsets), np.zeros(len(self.frame)))
        factors = {
            column.name: column.data[mask.keep]
            for column in location.covariates
            if column.is_coded or _few_values(column.data[mask.keep], 2)
        }
        text = " ".join(self.asked.formula.split())
        return mask.sample(
            self.response, X, offset, self.clusters, factors, design, text, Z, self.spread
        )


@dataclass(frozen=True, eq=False)
class _Terms:
    """A right side's values on all rows. Its columns are built once the rows in use are known."""

    side: RightSide
    evaluator: Evaluator
    values: list[Value]
    covariates: list[Column]
    offsets: list[Column]

    @classmethod
    def read(cls, side: RightSide, evaluator: Evaluator, mask: RowMask) -> "_Terms":
        frame = evaluator.frame
        for node in (side.variables[v] for term in side.terms if len(term) > 1 for v in term):
            if node.is_call("s"):
                raise ValueError(
                    f"{node.label} must be a term of its own. For a surface, write s(x, z)."
                )
        for node in side.variables:
            if node.kind == "name":
                frame.column(node.value)  # T or pi as a term can only be a column
        for node in side.removed:  # so that a misspelt name after a minus sign is an error
            Evaluator(frame, evaluator.functions).value(node)
        values = [evaluator.variable(node, mask.keep) for node in side.variables]
        offsets = [evaluator.column(node, mask.keep) for node in side.offsets]
        covariates = [
            column
            for node, value in zip(side.variables, values, strict=True)
            for column in columns_of(value, node.label, frame)
        ]
        groupings = {node.label for node in side.variables if node.is_call(*GROUPINGS)}
        for column in covariates:
            if column.kind == "text" and not mask.guests:
                column.check_text_is_categorical(has_all_rows=not mask.is_part)
            mask.require(column.name, column.missing, fillable=column.name not in groupings)
        for column in offsets:
            mask.require(column.name, column.missing)
        return cls(side, evaluator, values, covariates, offsets)

    def design(self, mask: RowMask) -> FormulaDesign:
        side, evaluator, rows = self.side, self.evaluator, mask.keep
        pairs = zip(side.variables, self.values, strict=True)
        encodings = [_encoding(node, value, rows) for node, value in pairs]
        used = map(evaluator.frame.column, evaluator.columns_used)
        coded = code_terms(side.terms, [bool(encoding.levels) for encoding in encodings])
        return FormulaDesign(
            encodings=tuple(encodings),
            blocks=tuple(tuple(blocks) for blocks in coded if blocks),
            offsets=tuple(node.text for node in side.offsets),
            state=evaluator.context.state,
            variables={column.name: _describe(column, rows) for column in used},
            fills_missing=mask.missing == "mean",
            functions={name: evaluator.functions[name] for name in evaluator.functions_used},
            dropped_levels={
                key: set(column.data.codes[~rows]) - set(column.data.codes[rows])
                for key, column in evaluator.context.listed.items()
            },
        )


def split_reading(options: dict[str, Any]) -> dict[str, Any]:
    """Take `read_formula`'s keywords out of `options`."""
    return {name: options.pop(name) for name in READING if name in options}


def read_cluster(right: Node) -> Node | None:
    """The argument of a top-level cluster()."""
    terms = right.args if right.kind == "sum" else [right]
    parts = tuple(term for term in terms if term.is_call("cluster"))
    return expand(Node("sum", "+" * len(parts), right.text, parts), ()).cluster if parts else None


def read_beside(values: Any, name: str, evaluator: Evaluator, rows: Bools) -> Column:
    """An argument with a value a row: a column, an expression, or the values themselves."""
    frame = evaluator.frame
    if isinstance(values, str):
        return evaluator.column(_name_or_expression(values, frame), rows)
    column = per_row(values, len(frame), frame.labels, name)
    if column.name in frame and frame.series(column.name).equals(values):
        evaluator.columns_used[plain_text(column.name)] = None
    return column


def _subset(subset: Any, evaluator: Evaluator) -> Bools:
    """A condition, a mask, or labels of the index. Where it is missing, the row is left out."""
    frame = evaluator.frame
    if isinstance(subset, str):
        column = evaluator.column(_name_or_expression(subset, frame), np.zeros(len(frame), bool))
        if column.kind != "logical":
            raise ValueError(f'subset must be true or false in each row, as in "{subset} == 1".')
        return column.data == 1
    values = as_series(subset if np.ndim(subset) else [subset], "subset")
    if pd.api.types.infer_dtype(values, skipna=True) == "boolean":
        return per_row(subset, len(frame), frame.labels, "subset").data == 1
    labels = subset if isinstance(subset, pd.Index) else pd.Index(values.tolist())
    if labels.has_duplicates or not labels.isin(frame.index).all():
        raise ValueError(
            'subset must be a condition such as "age > 50", True or False for each row, or labels '
            "of the data's index with none repeated."
        )
    return frame.index.isin(labels)


def _name_or_expression(text: str, frame: Frame) -> Node:
    return Node("name", text, text) if text in frame else parse_expression(text)


def _encoding(node: Node, value: Value, rows: Bools) -> Encoding:
    is_column = node.kind == "name"
    encoding = Encoding(node.value if is_column else node.text, is_column)
    if isinstance(value, Basis):
        return replace(encoding, width=value.data.shape[1])
    column = value.column if isinstance(value, Coded) else value
    contrast = value.contrast if isinstance(value, Coded) else Contrast()
    if column.kind == "logical":
        return replace(encoding, levels=(False, True))
    if not column.is_coded:
        return encoding
    levels = tuple(column.data[rows].remove_unused_categories().categories)
    return replace(encoding, levels=levels, contrast=contrast, is_numbered=node.is_call(*GROUPINGS))


def _few_values(values: Floats, most: int) -> list[float] | None:
    if len({v for v in values[: 10 * most].tolist() if v == v}) > most:
        return None
    distinct = np.unique(values[~np.isnan(values)]).tolist()
    return distinct if len(distinct) <= most else None


def _describe(column: Column, rows: Bools) -> Variable:
    """A typical value of a covariate, and its levels if it has few or else its usual range."""
    values = column.data[rows & ~column.missing]
    if len(values) == 0:
        return Variable(np.nan, kind=column.kind)
    if column.is_coded:
        levels, counts = list(values.categories), np.bincount(values.codes, minlength=1)
    elif few := _few_values(values, FEW_VALUES):
        levels, counts = column.as_levels(np.array(few)), np.bincount(np.searchsorted(few, values))
    else:
        low, typical, high = usual_range(values).tolist()
        if low == high:  # nearly all rows have one value
            low, _, high = usual_range(np.unique(values)).tolist()
        return Variable(typical, low=low, high=high, kind=column.kind)
    seen = tuple(levels[k] for k in np.flatnonzero(counts))
    return Variable(levels[counts.argmax()], seen if len(seen) <= 50 else (), kind=column.kind)

"""A sample from arrays, for callers who build their own design matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, quiet
from svcr_stats.data.columns import Column
from svcr_stats.data.frames import Frame, per_row
from svcr_stats.data.pairing import labels_of
from svcr_stats.data.responses import paired_response
from svcr_stats.data.row_filter import RowMask, check_finite
from svcr_stats.data.states import History
from svcr_stats.samples.sample import Design, Rows, Sample, Term, Variable
from svcr_stats.threads import cached_property

_INTERCEPTS = ("Intercept", "(Intercept)", "const")


@dataclass(frozen=True, eq=False)
class MatrixDesign:
    """Columns are found by name if both tables have names, and otherwise by position."""

    columns: tuple[str, ...]
    terms: tuple[Term, ...]
    named: bool
    has_offset: bool
    ranges: Floats  # each column's 2nd, 50th and 98th percentile
    auxiliary: Design | None = None

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        return {
            name: Variable(typical, low=low, high=high)
            for name, (low, typical, high) in zip(self.columns, self.ranges, strict=True)
        }

    def coding(self, term: Term) -> tuple[Sequence[Any], Floats] | None:
        """Columns of 0 and 1 are taken for the dummies of all levels but one."""
        levels = ["(reference)", *(self.columns[c].removeprefix(term.name) for c in term.columns)]
        return (levels, np.eye(len(levels))[:, 1:]) if term.categorical else None

    def rows(self, new: Any) -> Rows:
        if isinstance(new, pd.Series) and len(self.columns) == 1 and self.columns[0] not in new:
            new = new.to_frame(self.columns[0])
        offset = None
        if self.has_offset:
            if not isinstance(new, pd.DataFrame) or "(offset)" not in new:
                raise ValueError('The model has an offset: give a frame with a column "(offset)".')
            offset, new = Frame(new).column("(offset)").numbers(), new.drop(columns="(offset)")
        # `Sample.variables` gives a table with the columns' names, even if the user's had none.
        by_name = self.named or (isinstance(new, pd.DataFrame) and set(self.columns) <= set(new))
        X, _, index = _read_matrix(new, self.columns if by_name else None, len(self.columns))
        if X.shape[1] != len(self.columns):
            raise ValueError(f"The model has {len(self.columns)} columns; got {X.shape[1]}.")
        _check_finite(X, self.columns, index, np.ones(len(X), bool))
        apart = self.auxiliary.rows(new).X if self.auxiliary else X[:, :0]
        return Rows(X, np.zeros(len(X)) if offset is None else offset, index, auxiliary=apart)


@dataclass(frozen=True, eq=False)
class AuxiliaryColumns:
    """`Rows.auxiliary`, as R has built it."""

    table: pd.DataFrame
    terms: Mapping[str, Sequence[int]]
    formula: str  # for the spread
    levels: Mapping[str, Sequence[str]]  # of each term that is a grouping


def read_arrays(
    y: Any,
    X: Any,
    *,
    weights: Any = None,
    weight_type: str = "auto",
    offset: Any = None,
    cluster: Any = None,
    entry: Any = None,
    terms: Mapping[str, Sequence[int]] | None = None,
    missing: str = "auto",
    formula: str = "",
    auxiliary: AuxiliaryColumns | None = None,
    functions: Mapping[str, str] | None = None,
    history: History | None = None,
    is_open: bool = False,
    levels: Mapping[str, Sequence[Any]] | None = None,
) -> Sample:
    """`functions` says which terms are calls, as of ``s``. A name alone makes none.

    `is_open` is for the learned kernel. A term that has `levels` is one column of their numbers.
    """
    if isinstance(X, pd.Series):
        X = X.to_frame("x1" if X.name is None else X.name)
    matrix, names, index = _read_matrix(X, None, 1)
    labels = Frame(X).labels if isinstance(X, Mapping) else labels_of(X)
    response, n = paired_response(y, len(matrix), labels), len(matrix)
    if labels is None:
        index, labels = response.index, response.labels
    if names is not None:
        # statsmodels' add_constant: the intercept is always there already.
        suspects = (j for j, name in enumerate(names) if name in _INTERCEPTS)
        ones = [j for j in suspects if np.all(matrix[:, j] == 1)]
        wanted = [j for j in range(len(names)) if j not in ones]
        if ones and terms is None:
            matrix, names = matrix[:, wanted], tuple(names[j] for j in wanted)
    columns = names or tuple(f"x{j + 1}" for j in range(matrix.shape[1]))

    mask = RowMask(index, missing, weight_type, is_open=is_open)
    mask.history = history or mask.history
    if weights is not None:
        mask.weigh(per_row(weights, n, labels, "weights"))
    shift = per_row(np.zeros(len(index)) if offset is None else offset, n, labels, "offset")
    clusters = None if cluster is None else per_row(cluster, n, labels, "cluster")
    mask.require("weights", np.isnan(mask.weights))
    mask.require(response.name, np.isnan(response.lower))
    if entry is not None:
        response = mask.enter(response, per_row(entry, n, labels, "entry"))
    for column in filter(None, (shift, clusters)):
        mask.require(column.name, column.missing)
    for j in np.flatnonzero(np.isnan(matrix).any(axis=0)):
        mask.require(columns[j], np.isnan(matrix[:, j]), fillable=True)
    for name, values in auxiliary.table.items() if auxiliary else ():
        assert auxiliary
        mask.require(name, values.isna().to_numpy(), fillable=name not in auxiliary.levels)
    mask.check_any_left()
    check_finite([shift], mask.keep)
    _check_finite(matrix, columns, index, mask.keep)

    # A copy in a formula's layout, so that sums round alike.
    kept = np.array(matrix if mask.keep.all() else matrix[mask.keep], order="F")
    design = _design(kept, columns, terms, named=names is not None, has_offset=offset is not None)
    apart = kept[:, :0]
    if auxiliary:
        apart, headings = auxiliary.table.to_numpy(float), tuple(auxiliary.table)
        _check_finite(apart, headings, index, mask.keep)
        apart = apart[mask.keep]
        own = _design(apart, headings, auxiliary.terms, named=True, has_offset=False)
        own = _with_levels(own, auxiliary.levels)
        design = replace(design, auxiliary=_with_functions(own, functions or {}))
    design = _with_functions(design, functions or {})
    factors, read = dummy_factors(kept, design), auxiliary.formula if auxiliary else ""
    design = _with_levels(design, levels or {})
    return mask.sample(
        response, kept, shift.numbers(), clusters, factors, design, formula, apart, read
    )


def _design(
    X: Floats,
    columns: tuple[str, ...],
    terms: Mapping[str, Sequence[int]] | None,
    *,
    named: bool,
    has_offset: bool,
) -> MatrixDesign:
    groups = {name: [j] for j, name in enumerate(columns)} if terms is None else terms
    if sorted(j for group in groups.values() for j in group) != list(range(len(columns))):
        raise ValueError("terms must list each column's position, from 0, exactly once.")
    binary = np.all((X == 0) | (X == 1) | np.isnan(X), axis=0)
    made = (Term(k, tuple(map(int, at)), bool(binary[list(at)].all())) for k, at in groups.items())
    return MatrixDesign(columns, tuple(made), named, has_offset, usual_range(X).T)


def _with_levels(design: MatrixDesign, levels: Mapping[str, Sequence[Any]]) -> MatrixDesign:
    terms = (replace(term, levels=tuple(levels.get(term.name, ()))) for term in design.terms)
    return replace(design, terms=tuple(terms)) if levels else design


def _with_functions(design: MatrixDesign, functions: Mapping[str, str]) -> MatrixDesign:
    terms = (replace(term, function=functions.get(term.name, "")) for term in design.terms)
    return replace(design, terms=tuple(terms)) if functions else design


def usual_range(values: Floats) -> Floats:
    """The 2nd, 50th and 98th percentiles down the rows."""
    ordered = np.sort(values[:: len(values) // 20_000 * 2 + 1], axis=0)  # a plot needs no more
    ranks = np.multiply.outer([0.02, 0.5, 0.98], np.sum(~np.isnan(ordered), axis=0) - 1)
    return np.take_along_axis(ordered, ranks.round().astype(np.intp), axis=0)


def dummy_factors(X: Floats, design: Design) -> dict[str, pd.Categorical]:
    """The factors that dummy columns encode, where there are few enough for coefficient tests."""
    factors = {}
    for term in design.terms[: len(X)]:
        if term.categorical:
            codes = np.zeros(len(X), np.intp)
            for code, j in reversed(list(enumerate(term.columns, 1))):
                codes[np.flatnonzero(X[:, j] == 1)] = code
            names = [design.columns[j] for j in term.columns]
            labels = [0, 1] if names == [term.name] else ["the reference level", *names]
            factors[term.name] = pd.Categorical.from_codes(codes, labels)
    return factors


def _read_matrix(
    X: Any, names: tuple[str, ...] | None, width: int
) -> tuple[Floats, tuple[str, ...] | None, pd.Index]:
    """The numbers, the columns' names if they have any, and the index."""
    if hasattr(X, "toarray"):
        raise TypeError("Sparse matrices are not supported. Convert X with .toarray().")
    if not (isinstance(X, Mapping | pd.Series) or hasattr(X, "columns")):
        array = np.asarray(X)
        if array.ndim not in (1, 2):
            raise ValueError(f"X must have a row per subject; got shape {array.shape}.")
        array = array.reshape(-1, width) if array.ndim == 1 and len(array) % width == 0 else array
        X = pd.DataFrame(array)
    frame = Frame(X)
    has_names = any(isinstance(name, str) for name in frame.table.columns)
    names = (names or tuple(frame.names)) if has_names else None
    plain = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(frame.table.dtypes))
    if plain and (names is None or (list(names) == frame.names and len(set(names)) == len(names))):
        return quiet(frame.table.to_numpy(float)), names, frame.index
    columns = [frame.column(name) for name in names or frame.names]
    for column in columns:
        if column.kind == "category":
            raise ValueError(
                f"X must be numeric, but {column.name!r} is a category. Code it, or use a formula."
            )
    return np.column_stack([column.numbers() for column in columns]), names, frame.index


def _check_finite(X: Floats, names: Sequence[str], index: pd.Index, rows: Bools) -> None:
    infinite = np.flatnonzero(np.isinf(X).any(axis=0)).tolist()
    check_finite((Column("number", X[:, j], names[j], index) for j in infinite), rows)

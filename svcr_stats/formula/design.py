"""The recipe that builds a formula's design matrix, for the training data and for new data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Bools, Floats, dense, times_rows
from svcr_stats.data.columns import Column, plain_text, recode
from svcr_stats.data.frames import Frame
from svcr_stats.data.row_filter import check_finite
from svcr_stats.formula.evaluate import Evaluator, Functions
from svcr_stats.formula.factors import contrast_matrix, known_codes
from svcr_stats.formula.syntax import Node, parse_expression
from svcr_stats.formula.terms import MAX_COLUMNS, Coding
from svcr_stats.formula.values import Basis, Coded, Contrast
from svcr_stats.samples.sample import NEW_LEVEL, SPECIAL_TERMS, Rows, Term, Variable
from svcr_stats.threads import cached_property

MAX_BYTES = 8e9
MAX_LEVELS = 5_000
_SPARSE_LEVELS, _SPARSE_BYTES = 100, 2e7  # from which a sparse matrix is the quicker

Value = Column | Basis | Coded


@dataclass(frozen=True)
class Encoding:
    """How one variable of the formula becomes columns."""

    text: str
    is_column: bool  # `text` is a column's name, and not an expression
    width: int = 0  # of a basis
    levels: tuple[Any, ...] = ()
    contrast: Contrast = Contrast()  # noqa: RUF009 (it is immutable)
    is_numbered: bool = False  # its one column is each row's number among `levels`
    is_open: bool = False  # it takes a level that is new

    @cached_property
    def node(self) -> Node:
        return Node("name", self.text, self.text) if self.is_column else parse_expression(self.text)

    @property
    def is_frailty(self) -> bool:
        return self.node.is_call("frailty")

    def size(self, reduced: bool) -> int:
        return 1 if self.is_numbered else max(len(self.levels) - reduced, self.width, 1)

    def labels(self, reduced: bool) -> list[str]:
        if self.is_numbered:
            return [self.node.label]
        if self.levels and reduced:
            parts = contrast_matrix(self.contrast, list(self.levels))[1]
        else:
            parts = [str(part) for part in self.levels or range(1, self.width + 1)]
        return [f"{self.node.label}[{part}]" for part in parts] or [self.node.label]

    @property
    def name(self) -> str:
        """As a reader would say it: without a call that only makes it a factor."""
        node = self.node
        while node.is_call("factor", "as.factor", "ordered", "C", "relevel", "I") and node.args:
            node = node.args[0]
        return str(node.value if node.kind == "name" else node.label)

    def captions(self, reduced: bool) -> list[str]:
        if self.is_numbered:
            return [self.name]
        if self.levels and (not reduced or self.contrast.name in ("treatment", "SAS")):
            parts = contrast_matrix(self.contrast, list(self.levels))[1] if reduced else self.levels
            return [f"{self.name}: {str(p).removeprefix('T.' * reduced)}" for p in parts]
        return self.labels(reduced) if self.levels or self.width else [self.name]

    def encode(self, value: Value, rows: Bools, reduced: bool, is_sparse: bool) -> Any:
        if isinstance(value, Basis):
            return value.data[rows]
        column = value.column if isinstance(value, Coded) else value
        if not (self.levels or column.is_coded):
            return (column.data if rows.all() else column.data[rows])[:, None]
        column = column.only(rows)
        if not self.levels:
            return column.numbers()[rows, None]
        levels = list(self.levels)
        if self.is_frailty:  # any other level, or none, is a new group
            values = column.categories()
            return recode(values, values.categories, levels).codes[rows, None] * 1.0
        codes = known_codes(column, levels, len(levels) if self.is_open else None)[rows]
        if self.is_numbered:
            table: Floats = np.arange(len(levels))[:, None]
        else:
            table = contrast_matrix(self.contrast, levels)[0] if reduced else np.eye(len(levels))
        table = np.vstack([table, np.outer([NEW_LEVEL, np.nan], np.ones(table.shape[1]))])
        return (sparse.csr_array(table) if is_sparse else table)[codes]


@dataclass(frozen=True, eq=False)
class FormulaDesign:
    encodings: tuple[Encoding, ...]
    blocks: tuple[tuple[Coding, ...], ...]  # for each term
    offsets: tuple[str, ...]
    state: dict[str, Any]
    variables: Mapping[str, Variable]
    fills_missing: bool
    functions: Functions
    auxiliary: "FormulaDesign | None" = None
    # In each list of levels in `state`, the places of those that only rows left out have.
    dropped_levels: Mapping[str, set[int]] = field(default_factory=dict)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self._crossed(Encoding.labels, ":")

    @property
    def captions(self) -> tuple[str, ...]:
        """`columns` for a figure, such as "rx: Lev+5FU"."""
        return self._crossed(Encoding.captions, " \N{MULTIPLICATION SIGN} ")

    def _crossed(self, names: Callable[[Encoding, bool], list[str]], sign: str) -> tuple[str, ...]:
        return tuple(
            sign.join(reversed(parts))
            for block in chain(*self.blocks)
            for parts in product(*(names(self.encodings[v], r) for v, r in reversed(block)))
        )

    @property
    def references(self) -> dict[int, str]:
        """The caption of each plain factor's reference level, by the factor's first column."""
        found = {}
        for term, (block, *_) in zip(self.terms, self.blocks, strict=True):
            encoding = self.encodings[block[0][0]]
            left = set(encoding.captions(False)) - set(encoding.captions(True))
            if len(block) == 1 and block[0][1] and len(left) == 1:
                found[term.columns[0]] = left.pop()
        return found

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        terms, start = [], 0
        for blocks in self.blocks:
            members = [self.encodings[v] for v in sorted({v for b in blocks for v, _ in b})]
            end = start + sum(map(self._size, blocks))
            name = ":".join(member.node.label for member in members)
            function = members[0].node.value if members[0].node.is_call(*SPECIAL_TERMS) else ""
            is_categorical = all(member.levels for member in members)
            levels = members[0].levels if members[0].is_numbered else ()
            terms.append(Term(name, tuple(range(start, end)), is_categorical, function, levels))
            start = end
        return tuple(terms)

    def coding(self, term: Term) -> tuple[Sequence[Any], Floats] | None:
        ((variable, reduced), *crossed), *others = self.blocks[self.terms.index(term)]
        encoding = self.encodings[variable]
        if crossed or others or encoding.is_numbered or not (encoding.levels and reduced):
            return None
        return encoding.levels, contrast_matrix(encoding.contrast, list(encoding.levels))[0]

    def without_private_values(self) -> "FormulaDesign":
        """For saving: without any value that the model does not use, as it may be one person's.

        That is text which is no factor's level, a column of which only the gaps count, and a level
        that no fitted row has.
        """
        designs = (self, self.auxiliary) if self.auxiliary else (self,)
        encodings = [encoding for design in designs for encoding in design.encodings]
        public = {level for encoding in encodings for level in encoding.levels}
        nodes = [*(e.node for e in encodings), *map(parse_expression, self.offsets)]
        used = {plain_text(name) for node in nodes for name in _values_used(node)}

        def stripped(name: str, variable: Variable) -> Variable:
            texts = {v for v in (variable.typical, *variable.levels) if isinstance(v, str)}
            return variable if name in used and texts <= public else Variable(np.nan)

        def numbered(key: str, places: set[int]) -> list[Any]:
            return [
                f"(level {k + 1})" if k in places and repr(level) not in key else level
                for k, level in enumerate(self.state[key])
            ]

        return replace(
            self,
            variables={name: stripped(name, each) for name, each in self.variables.items()},
            state=self.state | {key: numbered(key, at) for key, at in self.dropped_levels.items()},
            auxiliary=self.auxiliary and self.auxiliary.without_private_values(),
        )

    def _size(self, block: Coding) -> int:
        return prod(self.encodings[v].size(reduced) for v, reduced in block)

    def matrix(self, values: list[Value], rows: Bools, *, may_be_sparse: bool = False) -> Any:
        """The design matrix of `rows`, from each variable's value on all rows."""
        blocks = list(chain(*self.blocks))
        n, width = int(rows.sum()), sum(map(self._size, blocks))
        coded = (encoding for encoding in self.encodings if not encoding.is_numbered)
        widest = max(coded, key=lambda encoding: encoding.size(False), default=None)
        if widest and (width > MAX_COLUMNS or len(widest.levels) > MAX_LEVELS):
            raise ValueError(
                f"The design matrix would have {n:,} rows and {width:,} columns. The limits are "
                f"{MAX_COLUMNS:,} columns and {MAX_LEVELS:,} levels a factor. Merge the levels of "
                f"{widest.node.label!r}, or drop interactions."
            )
        is_sparse = bool(
            may_be_sparse
            and widest
            and len(widest.levels) >= _SPARSE_LEVELS
            and 8 * n * width > _SPARSE_BYTES
            and widest.contrast.name in ("treatment", "SAS", "sum")
            and not (self.fills_missing or widest.is_open)
        )

        def columns(block: Coding) -> Any:
            parts = (self.encodings[v].encode(values[v], rows, r, is_sparse) for v, r in block)
            return reduce(_interact, parts)

        if is_sparse:
            return sparse.hstack([sparse.csr_array(columns(block)) for block in blocks], "csr")
        check_dense_size(n, width, f"With {widest.node.label!r}" if widest else "")
        X, start = np.empty((n, width), order="F"), 0
        for block in blocks:
            X[:, start : start + self._size(block)] = columns(block)
            start += self._size(block)
        return X

    def rows(self, new: Any) -> Rows:
        frame = Frame(new)
        evaluator = Evaluator(frame, self.functions, self.state)
        usable = np.ones(len(frame), bool)
        nobody = Column("number", np.full(len(frame), np.nan), "", frame.index)
        values: list[Value] = []
        columns: list[Column] = []
        for encoding in self.encodings:
            node = encoding.node
            is_absent = encoding.is_frailty and not all(name in frame for name in node.names)
            values.append(nobody if is_absent else evaluator.variable(node, usable))
            if not encoding.is_frailty:
                columns += columns_of(values[-1], node.label, frame)
        offsets = [evaluator.column(parse_expression(text), usable) for text in self.offsets]
        check_finite([*columns, *offsets], usable)
        for name, variable in self.variables.items():
            kind = frame.column(name).kind if name in evaluator.columns_used else ""
            if kind in ("date", "duration") and variable.kind in ("number", "logical"):
                raise ValueError(f"{name!r} holds {kind}s, but was fitted as numbers. Convert it.")
        if not self.fills_missing:
            for column in columns:
                usable &= ~column.missing
        X = self.matrix(values, usable, may_be_sparse=True)
        if not usable.all() and not isinstance(X, np.ndarray):
            gap = sparse.csr_array(np.pad([[np.nan]], ((0, 0), (0, X.shape[1] - 1))))
            X = sparse.vstack([X, gap], "csr")[np.where(usable, np.cumsum(usable) - 1, -1)]
        elif not usable.all():
            complete, X = X, np.full((len(frame), X.shape[1]), np.nan)
            X[usable] = complete
        offset = sum((o.numbers() for o in offsets), np.zeros(len(frame)))
        apart = dense(self.auxiliary.rows(frame.table).X) if self.auxiliary else np.empty((0, 0))
        return Rows(X, offset, frame.index, auxiliary=apart)


def _values_used(node: Node) -> list[str]:
    """The names in it, but for those that it only asks whether they are missing."""
    if node.is_call("is.na", "np.isnan", "numpy.isnan"):
        return []
    own = [node.value] if node.kind == "name" else []
    return own + [name for child in node.children for name in _values_used(child)]


def check_dense_size(n: int, width: int, why: str) -> None:
    if 8 * n * width > MAX_BYTES:
        raise ValueError(
            f"{why}, the design matrix would have {n:,} rows and {width:,} columns "
            f"({8e-9 * n * width:,.1f} GB), over the limit of {MAX_BYTES / 1e9:g} GB. Merge "
            "levels, drop interactions, use subset, or give svcr() a Dask frame."
        )


def columns_of(value: Value, label: str, frame: Frame) -> Iterator[Column]:
    """The plain columns in a value, for checks of missing and infinite cells."""
    if isinstance(value, Basis):
        yield from (Column("number", data, label, frame.index) for data in value.data.T)
    else:
        yield value.column if isinstance(value, Coded) else value


def _interact(first: Any, second: Any) -> Any:
    """All products of a column of each, with the first varying fastest, as in R."""
    width = first.shape[1] * second.shape[1]
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        is_first = first.shape[1] <= second.shape[1]
        narrow, wide = (first, second) if is_first else (second, first)
        factors = (dense(narrow[:, [j]])[:, 0] for j in range(narrow.shape[1]))
        parts = [times_rows(sparse.csr_array(wide), factor) for factor in factors]
        order = np.arange(width).reshape(len(parts), -1)
        return sparse.hstack(parts, "csr")[:, (order.T if is_first else order).ravel()]
    return (second[:, :, None] * first[:, None, :]).reshape(len(first), width)

"""What an expression can evaluate to, and the operators on it. Missing values carry through."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.columns import Column, Kind, categorical, level_key, quoted, recode, show
from svcr_stats.data.dtypes import read_column
from svcr_stats.samples.sketch import Sketch, Unsketched, Whole

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_ARITHMETIC |= {"%%": np.mod, "%": np.mod, "%/%": np.floor_divide, "//": np.floor_divide}
_COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_COMPARISONS |= {">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True, eq=False)
class Basis:
    """Several numeric columns, such as a spline's."""

    data: Floats


@dataclass(frozen=True)
class Contrast:
    name: str = "treatment"
    reference: Any = None


@dataclass(frozen=True, eq=False)
class Coded:
    """A categorical column with its choice of contrasts."""

    column: Column
    contrast: Contrast


@dataclass
class Context:
    """What a function sees besides its arguments.

    A constant is a float, a bool, a string, None or a list of these. Any other value is a `Column`,
    a `Basis` or a `Coded`.
    """

    index: pd.Index
    counts: Floats  # subjects a row, for means and quantiles
    state: dict[str, Any]  # what was learnt from the training data, by call
    training: bool
    key: str = ""
    label: str = ""
    undefined: list[Bools] = field(default_factory=list)
    undecided: list[Bools] = field(default_factory=list)  # rows in which a condition was missing
    listed: dict[str, Column] = field(default_factory=dict)  # whose levels `state` holds, by key
    whole: Whole | None = None  # if these rows are one partition
    calls: int = 0  # of `observed`

    def flag(self, value: Any, name: str) -> bool:
        """TRUE or FALSE, or as in R a number. A model keeps the reading that it was fitted with."""
        if not isinstance(value, bool | float) or np.isnan(value):
            raise ValueError(f"{name} in {self.label} must be TRUE or FALSE.")
        if self.training and value is not True and value:
            self.state[self.key + name] = True
        return bool(self.state.get(self.key + name, value is True))

    def remember(self, learn: Callable[[], Any], part: str = "") -> Any:
        """Compute something from the training data, or recall it."""
        if self.training:
            self.state[self.key + part] = learn()
        return self.state[self.key + part]

    def levels_of(self, learn: Callable[[], Column], part: str = "") -> list[Any]:
        """Those of a category in the training data, where rows that are left out count too."""
        if self.training:
            column = self.listed[self.key + part] = learn()
            self.state[self.key + part] = list(column.data.categories)
        return list(self.state[self.key + part])

    def make(self, kind: Kind, data: Any) -> Any:
        if np.ndim(data) == 0:
            return bool(data) if kind == "logical" and not np.isnan(data) else float(data)
        return Column(kind, data, self.label, self.index)

    def column(self, value: Any) -> Column:
        """`value` as one column, with a constant repeated."""
        if isinstance(value, Coded):
            return value.column
        if isinstance(value, Column):
            return value
        if not isinstance(value, str | float | bool):
            raise ValueError(f"{self.label} needs a single column or value here.")
        return read_column(pd.Series(value, self.index), self.label)

    def numbers(self, value: Any) -> Any:
        return float(value) if isinstance(value, float | bool) else self.column(value).numbers()

    def compute(self, function: Callable[..., Any], *values: Any, kind: Kind = "number") -> Any:
        """Apply a numeric function, noting rows where it has no value though its inputs do."""
        inputs = [self.numbers(value) for value in values]
        with np.errstate(all="ignore"):
            result = np.asarray(function(*inputs), dtype=float)
        present = ~np.any(np.broadcast_arrays(*map(np.isnan, inputs)), axis=0)
        self.undefined.append(present & np.isnan(result))
        return self.make(kind, np.where(present, result, np.nan))

    def observed(self, values: Floats) -> tuple[Floats, Floats]:
        """The finite training values in order, and their counts."""
        counts = self.counts
        if self.whole:
            self.calls += 1
            if (key := f"{self.key}{self.calls}") not in self.whole.sketches:
                own = slice(self.whole.guests, None)
                raise Unsketched(key, Sketch.of(values[own], counts[own]))
            values, counts = self.whole.sketches[key].values, self.whole.sketches[key].counts
        usable = np.isfinite(values) & (counts > 0)
        if not usable.any():
            raise ValueError(f"{self.label} has no values to work from: all are missing.")
        order = np.argsort(values[usable])
        return values[usable][order], counts[usable][order]

    def quantiles(self, values: Floats, shares: Any) -> Any:
        """R's default quantiles, as if each row were repeated by its count."""
        ordered, counts = self.observed(values)
        rank = np.asarray(shares) * (counts.sum() - 1)
        ends = np.cumsum(counts)
        below = ordered[np.searchsorted(ends, np.floor(rank), "right")]
        above = ordered[np.searchsorted(ends, np.ceil(rank), "right")]
        return (below + (rank % 1) * (above - below)).tolist()


def apply_operator(context: Context, symbol: str, *values: Any) -> Any:
    if symbol == "!":
        return context.compute(np.logical_not, *values, kind="logical")
    left, right = values
    if symbol in ("%%", "%", "%/%", "//", "==", "!=", "%in%"):
        _check_exact(context, left, right)
    if symbol in _ARITHMETIC:
        return _arithmetic(context, symbol, left, right)
    if symbol in _COMPARISONS:
        return _compare(context, symbol, left, right)
    if symbol == "%in%":
        column = context.column(left)
        found = np.zeros(len(context.index))
        for option in as_list(right):
            found += context.numbers(_compare(context, "==", column, option)) == 1
        return context.make("logical", np.where(column.with_blanks().missing, np.nan, found > 0))
    if symbol == ":":
        first = whole_number(left, context.label, -1000, 1000)
        last = whole_number(right, context.label, -1000, 1000)
        return np.linspace(first, last, abs(last - first) + 1).tolist()
    # As in R, one side can settle & or | although the other is missing.
    a, b = context.numbers(left), context.numbers(right)
    decisive = float(symbol == "|")
    settled = (np.sign(np.abs(a)) == decisive) | (np.sign(np.abs(b)) == decisive)
    open_result = np.where(np.isnan(a) | np.isnan(b), np.nan, 1 - decisive)
    return context.make("logical", np.where(settled, decisive, open_result))


def _check_exact(context: Context, *sides: Any) -> None:
    for side in sides:
        if isinstance(side, Column) and side.exact is not None:
            raise ValueError(
                f"{side.name!r} has whole numbers too long for {context.label} to be exact. Write "
                f'as.character({quoted(side.name)}) == "...", or compute the term as a column.'
            )


def _arithmetic(context: Context, symbol: str, left: Any, right: Any) -> Any:
    kinds = tuple(getattr(value, "kind", "number") for value in (left, right))
    if "category" in kinds:
        raise ValueError(
            f"{context.label} does arithmetic on a category. Convert the column to numbers first."
        )
    kind: Kind = "number"
    if symbol in ("+", "-") and kinds.count("date") == 1:
        kind = "date"
    elif symbol in ("+", "-") and {"date", "duration"} & set(kinds):
        kind = "duration"
    return context.compute(_ARITHMETIC[symbol], left, right, kind=kind)


def _compare(context: Context, symbol: str, left: Any, right: Any) -> Any:
    compare = _COMPARISONS[symbol]
    a, b = context.column(left), context.column(right)
    # An empty cell is a value beside other text, but it is no number or date, and has no rank.
    if a.is_coded and b.is_coded and symbol in ("==", "!="):
        a, b = a.with_blanks(), b.with_blanks()
    missing = a.missing | b.missing
    if missing.all():
        return context.make("logical", np.full(len(missing), np.nan))
    kinds = {a.kind, b.kind}
    if kinds == {"date", "text"}:
        a, b = (as_date(context, side) for side in (a, b))
    elif "category" in kinds or kinds == {"text"} or context.state.get(context.key + "order"):
        first, second = a.categories(), b.categories()
        levels = list({level_key(v): v for v in (*first.categories, *second.categories)}.values())
        if symbol not in ("==", "!="):
            levels = context.levels_of(lambda: _ordered(context, a, b), "order")
        elif context.training and isinstance(right, str):
            _check_spelling(a, right)
        x, y = (recode(side, side.categories, levels).codes for side in (first, second))
        if np.any(unknown := ((x < 0) | (y < 0)) & ~missing):
            raise ValueError(
                f"{context.label} compares a level with no known order: "
                f"{(a if np.any(unknown & (x < 0)) else b).cells(unknown)}."
            )
        return context.make("logical", np.where(missing, np.nan, compare(x, y)))
    precision = np.float32 if a.is_single or b.is_single else np.float64
    return context.compute(lambda x, y: compare(precision(x), precision(y)), a, b, kind="logical")


def _ordered(context: Context, *sides: Column) -> Column:
    for side in sides:
        if side.is_coded and side.data.ordered:
            return side
    raise ValueError(
        f"{context.label} needs an order, which text and unordered categories lack. Use %in%, or "
        "convert the column to numbers or to an ordered category."
    )


def _check_spelling(column: Column, wanted: str) -> None:
    for level in column.categories().categories:
        # Short codes, such as the genotypes AA and Aa, differ by case on purpose.
        if len(wanted) > 2 and level != wanted and str(level).lower() == wanted.lower():
            raise ValueError(
                f"{column.name!r} has the value {show(level)}, which differs from {show(wanted)} "
                "only in case. Match its spelling, or compare tolower() of the column."
            )


def as_date(context: Context, value: Any) -> Column:
    column = context.column(value)
    if not column.is_coded:
        return column
    dates = pd.Series([_read_date(str(text)) for text in column.data.categories], dtype=object)
    days = np.append(read_column(dates, "").data, np.nan)[column.data.codes]
    if np.any(unread := np.isnan(days) & ~column.missing):
        raise ValueError(
            f"{column.name!r} has dates that are not written year-month-day: "
            f"{column.cells(unread)}. Convert it with pd.to_datetime and its format."
        )
    return Column("date", days, column.name, column.index)


def _read_date(text: str) -> datetime | None:
    """pandas reads more spellings, and Python more years."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        moment = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        return None if pd.isna(moment) else moment


def relabel(context: Context, codes: Any, labels: list[Any]) -> Column:
    """A category from codes into `labels`, of which equal ones merge."""
    labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in labels]
    distinct = list({level_key(label): label for label in labels}.values())
    data = recode(categorical(codes, range(len(labels))), labels, distinct)
    return Column("category", data, context.label, context.index)


def as_list(value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | float | bool) for item in values):
        raise ValueError("A list in a formula, such as c(1, 2), can hold only constants.")
    return values


def as_floats(value: Any, what: str) -> list[float]:
    values = as_list(value)
    if not all(isinstance(item, float) and not np.isnan(item) for item in values):
        raise ValueError(f"{what} must be numbers; got {value!r}.")
    return values


def whole_number(value: Any, what: str, least: int, most: int) -> int:
    if not (isinstance(value, float | int) and least <= value <= most and value == int(value)):
        raise ValueError(f"{what} needs a whole number from {least} to {most}.")
    return int(value)

"""Censored responses as users write them: `Surv` and `Interval`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.columns import Column, categorical
from svcr_stats.data.dtypes import read_column
from svcr_stats.data.frames import per_row
from svcr_stats.data.pairing import labels_of, match_rows
from svcr_stats.data.status import decode_causes, decode_status, find_cause
from svcr_stats.samples.bounds import KINDS, Bounds


@dataclass(frozen=True)
class SurvCell:
    """One row of an R ``Surv`` column: its type, and its times and status as R holds them.

    With competing risks, the status is a position in `states`, whose first is censoring.
    """

    type: str
    values: tuple[float, ...]
    states: tuple[str, ...] = ()

    def __repr__(self) -> str:
        *times, status = self.values
        if self.states:
            end = f":{self.states[int(status)]}" if status else "+"
            return f"({times[0]:g}, {times[1]:g}{end}]" if times[1:] else f"{times[0]:g}{end}"
        if self.type == "counting" or status == 3:
            return f"({times[0]:g}, {times[1]:g}{'+' * (status == 0)}]"
        mark = "" if status == 1 else "-" if self.type == "left" or status else "+"
        return f"{times[0]:g}{mark}"


def holds_cells(values: Any) -> bool:
    """Whether this is a column of `SurvCell`."""
    if not isinstance(values, pd.Series) or values.dtype != object:
        return False
    return isinstance(next(iter(values.dropna()), None), SurvCell)


class Interval:
    """A response known to lie between two bounds, on any scale.

    Parameters
    ----------
    lower, upper : array_like of shape (n,)
        Equal for an exact value. NaN, None or an infinity is an open end, and a row that is open
        at both ends is missing. Without `upper`, every value is exact.

    Attributes
    ----------
    lower, upper : ndarray of shape (n,)
        Infinite at an open end, and both NaN in a missing row.
    entry : ndarray of shape (n,) or None
        When each row came under observation, if any did so late. Minus infinity is the origin.
    causes : Categorical or None
        With competing risks, the cause of each row's event.
    """

    is_time = False
    unit = ""
    event_code = ""
    entry: Floats | None = None
    causes: pd.Categorical | None = None
    in_pieces = False  # written as (start, stop], so that a subject may have several rows

    def __init__(self, lower: Any, upper: Any = None) -> None:
        first = read_column(lower, "lower")
        if upper is None:
            self._set(first, *[_finite(first)] * 2)
        else:
            self._set_ends(first, _partner(first, upper, "upper"))

    def _set_ends(self, first: Column, second: Column) -> None:
        lower, upper = _quantities(first), _quantities(second)
        lower = np.where(np.isnan(lower), -np.inf, lower)
        upper = np.where(np.isnan(upper), np.inf, upper)
        wrong = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
        if wrong.any():
            raise ValueError(
                f"The lower bound {first.name!r} is above the upper bound {second.name!r}: "
                f"{first.cells(wrong)}. Give the lower first, and NaN for an open end."
            )
        self._set(first, lower, upper)
        self.name = "time" if self.is_time else "y"

    def _set(self, first: Column, lower: Floats, upper: Floats) -> None:
        missing = np.isnan(lower) | np.isnan(upper) | (np.isinf(lower) & np.isinf(upper))
        self.lower, self.upper = np.where(missing, np.nan, lower), np.where(missing, np.nan, upper)
        self.name, self.index, self.labels = first.name, first.index, first.labels
        if first.kind == "duration":
            self.unit = "days"

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.lower, self.upper).entering(self.entry)

    def entering(self, entry: Any) -> Self:
        """The same response, for rows that are in the data only because they outlived `entry`."""
        if self.entry is not None:
            raise ValueError("Surv(start, stop, event) has its entry already. Leave out entry.")
        late = copy.copy(self)
        late._set_entry(per_row(entry, len(self), self.labels, "entry", "y"))  # noqa: SLF001
        return late

    def _set_entry(self, column: Column) -> None:
        entry = _quantities(column)
        if (column.kind == "duration") != bool(self.unit) and np.nan_to_num(entry).any():
            raise ValueError(
                f"One of {column.name!r} and {self.name!r} is a duration and the other is numbers. "
                "Give both in the same way."
            )
        if self.is_time:
            _check_not_negative(column)
            entry = np.where(entry == 0, -np.inf, entry)
        if (early := (self.upper <= entry) | ((self.upper == np.inf) & (self.lower < entry))).any():
            raise ValueError(
                f"The event or the end of follow-up is not after the entry {column.name!r}: "
                f"{column.cells(early)}. Count both from the same origin, and leave out any row "
                "that was never at risk."
            )
        missing = np.isnan(entry) | np.isnan(self.lower)
        self.lower, self.upper, self.entry = (
            np.where(missing, np.nan, ends) for ends in (self.lower, self.upper, entry)
        )

    def of_cause(self, cause: Any) -> Self:
        """With the events of every other cause as censoring."""
        if self.causes is None:
            raise ValueError("cause needs competing risks: Surv(time, cause, censored=...).")
        own = self.causes.codes == find_cause(cause, list(self.causes.categories))
        part = copy.copy(self)
        part.upper = np.where(own | np.isnan(self.upper), self.upper, np.inf)
        part.causes = None
        return part

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), 2

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, rows: Any) -> Self:
        """The rows at these positions."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        part = copy.copy(self)
        part.lower, part.upper = self.lower[chosen], self.upper[chosen]
        part.entry = None if self.entry is None else self.entry[chosen]
        part.causes = None if self.causes is None else self.causes[chosen]
        part.index = self.index[chosen]
        part.labels = None if self.labels is None else part.index
        return part

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        if self.bounds.entry is not None or self.causes is not None:
            raise TypeError("Two bounds a row would lose the entry or the causes. Keep the Surv.")
        return np.column_stack([self.lower, self.upper]).astype(dtype or float)

    def __repr__(self) -> str:
        kinds = np.where(np.isnan(self.lower), 4, self.bounds.kind)
        counts = zip(np.bincount(kinds, minlength=5), (*KINDS, "missing"), strict=True)
        return f"<{type(self).__name__}: {', '.join(f'{n} {kind}' for n, kind in counts if n)}>"


class Surv(Interval):
    """A time to an event, written as for R's ``survival::Surv``.

    ``Surv(time)`` is uncensored and ``Surv(time, event)`` right-censored. Durations are read as
    days. ``Surv(start, stop, event)`` is at risk in ``(start, stop]``: a subject who entered late,
    or one piece of a subject's follow-up.

    Parameters
    ----------
    time, time2 : array_like of shape (n,)
        Zero or more. As in R, a second argument without a third is the event.
    event : array_like of shape (n,)
        0/1, False/True or 1/2, the latter of each pair being the event.
    type : {"right", "left", "interval", "interval2", "counting"}
        ``"left"``: a row without the event is left-censored. ``"interval2"``: `time` and `time2`
        are bounds, as for `Interval`. ``"interval"``: `event` is 0 (right-censored), 1 (exact),
        2 (left-censored) or 3 (between `time` and `time2`).
    censored : label or list, optional
        For competing risks: the value of `event` that means censoring. Each other is a cause.
    """

    is_time = True

    def __init__(
        self,
        time: Any,
        time2: Any = None,
        event: Any = None,
        type: str | None = None,
        *,
        censored: Any = None,
    ) -> None:
        first, has_three = read_column(time, "time"), time2 is not None and event is not None
        type = type or ("counting" if has_three else "right")
        check_choice("Surv's type", type, ("right", "left", "interval", "interval2", "counting"))
        _check_not_negative(first)
        has_status = time2 is not None or event is not None
        if censored is not None and not (has_status and type in ("right", "counting")):
            raise ValueError(
                "Competing risks need a time and a cause, as in Surv(time, cause, censored=0), "
                "with no left or interval censoring."
            )
        if (type == "counting") != has_three and type != "interval":
            raise ValueError(
                "Three arguments are Surv(start, stop, event), for late entry. If the event lies "
                'between two times, write Surv(lower, upper, type="interval2").'
            )
        if type == "counting":
            self._set_piece(first, _partner(first, time2, "time2"), event, censored)
            return
        if type in ("right", "left"):
            status = event if time2 is None else time2
            self._set_one_sided(first, status, type, censored, first.spelling)
            return
        if time2 is None or (type == "interval" and event is None):
            raise ValueError(
                'Write Surv(lower, upper, type="interval2"), or Surv(time, time2, event, '
                'type="interval") with event coded 0 to 3.'
            )
        second = _partner(first, time2, "time2")
        if type == "interval2":
            _check_not_negative(second)
            self._set_ends(first, second)
        else:
            self._set_coded(first, second, _partner(first, event, "event"))

    @classmethod
    def from_cells(cls, cells: pd.Series) -> Self:
        """From a Series of `SurvCell`, with None for a missing row."""
        first = next(iter(cells.dropna()), SurvCell("right", (0, 0)))
        blank = [np.nan] * len(first.values)
        table = np.array([getattr(cell, "values", blank) for cell in cells])
        time, *rest = table.reshape(-1, len(blank)).T
        times = pd.Series(time, cells.index, name=cells.name)
        return cls.from_r(times, rest, first.type, first.states)

    @classmethod
    def from_r(cls, time: pd.Series, rest: list[Any], type: str, states: Sequence[str]) -> Self:
        """From the columns of R's ``Surv``, whose status is a position in `states`."""
        censored = None
        if states:
            censored = states[0]
            codes = np.nan_to_num(rest[-1], nan=-1).astype(np.intp)
            causes = pd.Series(categorical(codes, states), time.index, name="cause")
            rest, type = [*rest[:-1], causes], type.removeprefix("m")
        named = dict(zip(("time2", "event"), rest, strict=False))
        return cls(time, **named, type=type, censored=censored)

    def _set_piece(self, start: Column, stop: Column, event: Any, censored: Any) -> None:
        begins, ends = start.spelling, stop.spelling
        if (empty := _finite(stop) <= _finite(start)).any():
            raise ValueError(
                f"In Surv(start, stop, event), {stop.name!r} must be after {start.name!r}, but is "
                f"{stop.cells(empty)}. Give a same-day event a little time, or leave "
                f'those rows out with subset="{ends} > {begins}". If '
                'the event lies between two times, write Surv(lower, upper, type="interval2").'
            )
        self._set_one_sided(stop, event, "right", censored, f"{begins}, {ends}")
        self._set_entry(start)
        self.in_pieces = True

    def _set_one_sided(
        self, first: Column, event: Any, type: str, censored: Any, times: str
    ) -> None:
        time = _finite(first)
        if event is None:
            self._set(first, time, time)
            return
        status = _partner(first, event, "event")
        if censored is None:
            happened, self.event_code = decode_status(status, first, times)
        else:
            self.causes, self.event_code = decode_causes(status, censored)
            happened = np.where(status.missing, np.nan, self.causes.codes >= 0)
        time = np.where(np.isnan(happened), np.nan, time)
        other = np.where(happened == 1, time, np.inf if type == "right" else -np.inf)
        self._set(first, np.minimum(time, other), np.maximum(time, other))

    def _set_coded(self, first: Column, second: Column, event: Column) -> None:
        time, code = _finite(first), event.numbers()
        wrong = ~np.isin(code, [0, 1, 2, 3]) & ~np.isnan(code)
        if wrong.any():
            raise ValueError(
                f'With type="interval", {event.name!r} must be 0 (right-censored), 1 (exact), 2 '
                f"(left-censored) or 3 (an interval); got {event.cells(wrong)}."
            )
        self._set_ends(first, second.only(code == 3))
        ends: list[Any] = [np.inf, time, time, _quantities(second.only(code == 3))]
        upper = np.select([code == k for k in range(4)], ends, np.nan)
        self._set(first, np.where(code == 2, -np.inf, time), upper)


def as_response(y: Any) -> Interval:
    """Read a `Surv`, an `Interval`, numbers, n x 2 bounds or scikit-survival's structured array."""
    if isinstance(y, Interval):
        return y
    if holds_cells(y):
        return Surv.from_cells(y)
    if isinstance(y, Bounds):
        response = Interval(y.lower, y.upper)
        response.entry = y.entry
        return response
    if isinstance(y, np.ndarray) and y.dtype.names:
        flags = [name for name in y.dtype.names if y.dtype[name].kind == "b"]
        times = [name for name in y.dtype.names if name not in flags]
        if len(flags) != 1 or len(times) != 1:
            raise ValueError("A structured y needs two fields: a boolean event and a time.")
        return Surv(y[times[0]], y[flags[0]])
    if np.ndim(y) == 2 and np.shape(y)[1] in (1, 2):
        ends = [end for _, end in pd.DataFrame(y).rename(columns={0: "lower", 1: "upper"}).items()]
        if len(ends) == 2 and len(y) > 2:
            flags = [set(end.dropna()) <= {0, 1, 2} for end in ends]
            if flags[0] != flags[1] and ends[flags.index(True)].nunique() == 2:
                raise ValueError(
                    "Two columns of y are read as bounds, but one looks like a status. Pass "
                    "Surv(time, status), or Interval(lower, upper) if they are bounds."
                )
        response = Interval(*ends)
        response.labels = labels_of(y)
        return response
    return Interval(read_column(y, "y"))


def paired_response(y: Any, n: int, labels: pd.Index | None) -> Interval:
    """`y` in the order of the `n` rows of X, which have `labels`."""
    response = as_response(y)
    if len(response) != n:
        raise ValueError(f"y has {len(response):,} rows but X has {n:,}.")
    return response[match_rows(labels, response.labels, "y and X")]


def _partner(first: Column, values: Any, name: str) -> Column:
    if np.ndim(values) == 1 and len(values) != len(first.index):
        raise ValueError(
            f"{first.name!r} has {len(first.index)} values but {name} has {len(values)}. Give one "
            "of each for every row."
        )
    return per_row(values, len(first.index), first.labels, name, repr(first.name))


def _quantities(column: Column) -> Floats:
    if column.kind == "date":
        raise ValueError(
            f"{column.name!r} holds dates, but a response is a length of time. Subtract the date "
            "of origin, as in Surv(end - start, status) or, with late entry, "
            "Surv(start - birth, end - birth, status)."
        )
    return column.numbers()


def _finite(column: Column) -> Floats:
    values = _quantities(column)
    if np.isinf(values).any():
        raise ValueError(
            f"{column.name!r} is infinite: {column.cells(np.isinf(values))}. Give the last value "
            "seen and mark it as censored, or use Interval(lower, upper)."
        )
    return values


def _check_not_negative(column: Column) -> None:
    values = _quantities(column)
    negative = (values < 0) & (values > -np.inf)
    if negative.any():
        raise ValueError(
            f"The time {column.name!r} is negative: {column.cells(negative)}. Correct those rows, "
            "or use Interval(lower, upper) for a response that is not a time."
        )

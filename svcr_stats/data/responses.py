"""Censored responses as users write them: `Surv` and `Interval`."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.bounds import KINDS, Bounds
from svcr_stats.data.columns import Column, quoted, show
from svcr_stats.data.dtypes import read_column
from svcr_stats.data.frames import per_row
from svcr_stats.data.pairing import labels_of, match_rows


@dataclass(frozen=True)
class SurvCell:
    """One row of an R ``Surv`` column: its type, and its times and status as R holds them."""

    type: str
    values: tuple[float, ...]

    def __repr__(self) -> str:
        *times, status = self.values
        if self.type == "counting" or status == 3:
            return f"({times[0]:g}, {times[1]:g}{'+' * (status == 0)}]"
        return f"{times[0]:g}" + (
            "" if status == 1 else "-" if self.type == "left" or status else "+"
        )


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
    """

    is_time = False
    unit = ""
    event_code = ""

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
        return Bounds(self.lower, self.upper)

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
        part.index = self.index[chosen]
        part.labels = None if self.labels is None else part.index
        return part

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return np.column_stack([self.lower, self.upper]).astype(dtype or float)

    def __repr__(self) -> str:
        kinds = np.where(np.isnan(self.lower), 4, self.bounds.kind)
        counts = zip(np.bincount(kinds, minlength=5), (*KINDS, "missing"), strict=True)
        return f"<{type(self).__name__}: {', '.join(f'{n} {kind}' for n, kind in counts if n)}>"


class Surv(Interval):
    """A time to an event, written as for R's ``survival::Surv``.

    ``Surv(time)`` is uncensored and ``Surv(time, event)`` right-censored. Durations are read as
    days. Delayed entry, ``Surv(start, stop, event)``, is not supported.

    Parameters
    ----------
    time, time2 : array_like of shape (n,)
        Zero or more. As in R, a second argument without a third is the event.
    event : array_like of shape (n,)
        0/1, False/True or 1/2, the latter of each pair being the event.
    type : {"right", "left", "interval", "interval2"}
        ``"left"``: a row without the event is left-censored. ``"interval2"``: `time` and `time2`
        are bounds, as for `Interval`. ``"interval"``: `event` is 0 (right-censored), 1 (exact),
        2 (left-censored) or 3 (between `time` and `time2`).
    """

    is_time = True

    def __init__(
        self, time: Any, time2: Any = None, event: Any = None, type: str | None = None
    ) -> None:
        first = read_column(time, "time")
        if type == "counting" or (time2 is not None and event is not None and type != "interval"):
            raise ValueError(
                "Surv(start, stop, event) means delayed entry, which is not supported. If the "
                'event lies between two times, write Surv(lower, upper, type="interval2"); if time '
                "is counted from start, write Surv(stop - start, event)."
            )
        type = type or "right"
        check_choice("Surv's type", type, ("right", "left", "interval", "interval2"))
        _check_not_negative(first)
        if type in ("right", "left"):
            self._set_one_sided(first, event if time2 is None else time2, type)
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
        time, *rest = (
            np.array([getattr(c, "values", blank) for c in cells]).reshape(-1, len(blank)).T
        )
        named = dict(zip(("time2", "event"), rest, strict=False))
        return cls(pd.Series(time, cells.index, name=cells.name), **named, type=first.type)

    def _set_one_sided(self, first: Column, event: Any, type: str) -> None:
        time = _finite(first)
        if event is None:
            self._set(first, time, time)
            return
        happened, self.event_code = _decode_status(_partner(first, event, "event"), first)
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
        return Interval(y.lower, y.upper)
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
            "of origin, as in Surv(end - start, status)."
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


def _decode_status(status: Column, time: Column) -> tuple[Floats, str]:
    """1 for an event, 0 if censored or NaN; and the coding, in words."""
    name, time_name = quoted(status.name), quoted(time.name)
    if status.is_coded:
        levels = status.data.remove_unused_categories().categories
        if pd.to_numeric(pd.Series(levels), errors="coerce").isna().all():
            fatal = [
                v for v in levels if str(v).lower().startswith(("dea", "die", "dec", "y", "t"))
            ]
            raise ValueError(
                f"The status {status.name!r} is text, with the values "
                f"{', '.join(map(show, levels[:8]))}. Say which is the event, as in "
                f"Surv({time_name}, {name} == {show((fatal or levels)[0])})."
            )
    codes = status.numbers()
    # The whole column decides, so a subset that holds only 1s of a 1/2 coding is not misread.
    for counted in (codes, codes[~time.missing]):
        seen = np.unique(counted[~np.isnan(counted)])
        if set(seen) <= {0, 1}:
            return codes, status.name if status.kind == "logical" else f"{status.name} = 1"
        if set(seen) <= {1, 2}:
            return codes - 1, f"{status.name} = 2"
    if len(seen) > 5 or np.any(seen != np.round(seen)) or np.isinf(seen).any():
        odd = ~np.isin(codes, [0, 1]) & ~status.missing
        raise ValueError(
            f"{status.name!r} is not a status: it has {status.cells(odd)}. "
            f'For two bounds write Surv({time_name}, {name}, type="interval2"); for a time and a '
            "status, the time comes first."
        )
    raise ValueError(
        f"The status {status.name!r} has the values {', '.join(map(show, seen))}, but must be 0/1, "
        f"False/True or 1/2. Say which is the event, as in Surv({time_name}, {name} == "
        f"{show(2 if 2 in seen else 1 if 1 in seen else seen[-1])})."
    )

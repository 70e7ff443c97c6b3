"""One column of the user's data, whatever its dtype, as numbers or as categories."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats

Kind = Literal["number", "logical", "date", "duration", "text", "category"]

_NUMBER_LIKE = re.compile(r"[<>≤≥=~$€£(\s]*[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%)\s]*")  # noqa: RUF001
_PLACEHOLDERS = {".", "..", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Column:
    """`data` is a Categorical for text and categories, and otherwise floats with NaN for missing.

    Dates and durations are in days. `name` and `index` are there for error messages.
    """

    kind: Kind
    data: Any
    name: str
    index: pd.Index

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "category")

    @property
    def missing(self) -> Bools:
        return np.asarray(pd.isna(self.data))

    def numbers(self) -> Floats:
        """The values as floats. Text must spell numbers."""
        if not self.is_coded:
            return np.asarray(self.data)
        levels = pd.Series(self.data.categories, dtype=object)
        parsed = pd.to_numeric(levels, errors="coerce").to_numpy(float)
        values = np.append(parsed, np.nan)[self.data.codes]
        unread = np.isnan(values) & ~self.missing
        if unread.any():
            raise ValueError(
                f"{self.name!r} holds text where numbers are needed: {self.cells(unread)}. Read it "
                'as numbers, with na_values=[...], decimal="," or parse_dates=[...] in read_csv, '
                f"or write factor({quoted(self.name)}) if it is a category."
            )
        return values

    def categories(self) -> pd.Categorical:
        """The values as a Categorical, with sorted levels unless they had an order of their own."""
        if self.is_coded:
            return self.data
        coded = pd.Categorical(self.data)
        levels: list[Any] = [int(v) if v.is_integer() else v for v in coded.categories.tolist()]
        if self.kind == "logical":
            levels = [bool(v) for v in levels]
        elif self.kind == "date":
            levels = [str(pd.Timestamp(0) + v * _DAY).removesuffix(" 00:00:00") for v in levels]
        return categorical(coded.codes, levels)

    def check_text_is_categorical(self) -> None:
        """Refuse text that would become a factor only by accident."""
        levels = [v for v in self.data.categories if v.lower() not in _PLACEHOLDERS]
        numeric = sum(bool(_NUMBER_LIKE.fullmatch(level)) for level in levels)
        name = quoted(self.name)
        if numeric and numeric >= max(len(levels) / 2, min(2, len(levels))):
            self.numbers()
            if numeric > 2:
                raise ValueError(
                    f"{self.name!r} holds numbers as text: {self.cells(~self.missing)}. Write "
                    f"as.numeric({name}) for a quantity or factor({name}) for a category."
                )
        spellings: dict[str, str] = {}
        for level in levels:
            folded = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
            if spellings.setdefault(folded, level) != level:
                raise ValueError(
                    f"{self.name!r} has levels that look like one: {show(spellings[folded])} and "
                    f"{self.cells(np.asarray(self.data == level))}. Spell them alike, or write "
                    f"factor({name}) to keep them apart."
                )
        if len(levels) > max(20, np.sum(~self.missing) / 2):
            raise ValueError(
                f"{self.name!r} is text with {len(levels):,} different values, like an identifier "
                f"or a date: {self.cells(~self.missing)}. Leave it out, convert it, or write "
                f"factor({name}) for a level each."
            )

    def cells(self, where: Bools) -> str:
        """The first few offending values, each with its row."""
        rows = np.flatnonzero(where)
        values = pd.Series(np.asarray(self.data[rows], dtype=object), rows).drop_duplicates()
        shown = [
            f"{show(v)} in row {self.index[[at]].tolist()[0]!r}" for at, v in values[:4].items()
        ]
        more = len(rows) - len(shown)
        return ", ".join(shown) + (f" and {more:,} more" if more else "")

    def only(self, rows: Bools) -> "Column":
        """With every other row missing."""
        if self.is_coded:
            codes = np.where(rows, self.data.codes, -1)
            return replace(self, data=pd.Categorical.from_codes(codes, dtype=self.data.dtype))
        return replace(self, data=np.where(rows, self.data, np.nan))


def read_column(values: Any, name: str) -> Column:
    """Read a Series, array or list. A named Series keeps its own name."""
    if isinstance(values, Column):
        return values
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must be one column of values; got shape {np.shape(values)}.")
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    name = name if series.name is None else str(series.name)
    return Column(*_convert(series, name), name, series.index)


def _convert(series: pd.Series, name: str) -> tuple[Kind, Any]:
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = [v if isinstance(v, str | int | float) else str(v) for v in series.cat.categories]
        levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
        return "category", _tidy(series.cat.codes.to_numpy(), levels, sort=False).set_ordered(
            bool(series.cat.ordered)
        )
    code = series.dtype.kind
    if code not in "biufmM":
        series = series.astype(object).where(series.notna(), None)
        inferred = pd.api.types.infer_dtype(series, skipna=True)
        if inferred in ("complex", "period", "time"):
            raise TypeError(f"{name!r} holds {inferred} values. Convert it to numbers or to text.")
        numeric = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
        known = dict.fromkeys(numeric, "f") | {"boolean": "b", "timedelta": "m"}
        code = (known | dict.fromkeys(("date", "datetime", "datetime64"), "M")).get(inferred, "O")
    if code == "M":
        stamps = pd.to_datetime(series.astype(object), utc=True).dt.tz_localize(None)
        return "date", ((stamps - pd.Timestamp(0)) / _DAY).to_numpy(float)
    if code == "m":
        return "duration", (pd.to_timedelta(series) / _DAY).to_numpy(float, na_value=np.nan)
    if code == "O":
        codes, uniques = pd.factorize(series.map(_as_text, na_action="ignore"))
        return "text", _tidy(codes, list(uniques), sort=True)
    return "logical" if code == "b" else "number", series.to_numpy(float, na_value=np.nan)


def plain_text(text: str) -> str:
    """Without what cannot be seen: spaces at the ends, and the way that accents are encoded."""
    return unicodedata.normalize("NFC", text.strip())


def _as_text(cell: Any) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _tidy(codes: Any, levels: list[Any], *, sort: bool) -> pd.Categorical:
    """A blank label is missing."""
    levels = [plain_text(v) if isinstance(v, str) else v for v in levels]
    kept = list(dict.fromkeys(v for v in levels if v != ""))
    return recode(categorical(codes, range(len(levels))), levels, sorted(kept) if sort else kept)


def categorical(codes: Any, levels: Iterable[Any]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(list(levels), dtype=object))


def recode(values: pd.Categorical, old: Iterable[Any], new: list[Any]) -> pd.Categorical:
    """`values`, whose levels mean `old`, on the levels `new`; missing where there is no match."""
    position = {level_key(level): at for at, level in enumerate(new)}
    mapping = np.array([position.get(level_key(level), -1) for level in old] + [-1])
    return categorical(mapping[values.codes], new)


def level_key(level: Any) -> str:
    """Levels match across dtypes: 1, 1.0, True and "1" are the same level."""
    if isinstance(level, str):
        return plain_text(level)
    return str(int(level)) if float(level).is_integer() else f"{level:.15g}"


def show(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else f"{value:g}"


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*|.*[()].*", name) else f"`{name}`"

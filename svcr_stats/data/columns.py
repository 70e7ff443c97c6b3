"""One column of the user's data, whatever its dtype, as numbers or as categories."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints

Kind = Literal["number", "logical", "date", "duration", "text", "category"]

_NUMBER_LIKE = re.compile(r"[<>≤≥=~$€£(\s]*[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%)\s]*")  # noqa: RUF001
_PLACEHOLDERS = {".", "..", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_BAND = re.compile(r"[<>≤≥]=?\s*\d[\d.,]*|\d[\d.,]*\s*(\+|([-–]|to)\s*[<]?\s*\d[\d.,]*)")  # noqa: RUF001
_LIMIT = re.compile(r"[<>≤≥]=?\s*[-+]?[\d.,]+([eE][-+]?\d+)?")
# What Python prints for a date, a time or a duration.
_PRINTED_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|(-?\d+ days?,? )?\d+:\d\d:\d\d.*")
_MOST_BANDS = 12
LARGEST_EXACT = 2.0**53  # from here on, a float skips whole numbers


@dataclass(frozen=True, eq=False)
class Column:
    """`data` is a Categorical for text and categories, and otherwise floats with NaN for missing.

    Dates and durations are in days. `name` and `index` are there for error messages.
    """

    kind: Kind
    data: Any
    name: str
    index: pd.Index
    labels: pd.Index | None = None  # the index, if it is the user's
    blank: Bools | None = None  # cells of text that are empty, and so missing in `data`
    exact: pd.Categorical | None = None  # whole numbers that `data` cannot tell apart
    is_single: bool = False  # it was float32, so its 0.2 is not quite a formula's 0.2
    is_computed: bool = False  # so `name` is an expression

    @property
    def spelling(self) -> str:
        """In a formula."""
        return self.name if self.is_computed else quoted(self.name)

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "category")

    @property
    def missing(self) -> Bools:
        return np.asarray(self.data.codes < 0 if self.is_coded else np.isnan(self.data))

    def numbers(self) -> Floats:
        """The values as floats. Text must spell numbers."""
        if not self.is_coded:
            return np.asarray(self.data)
        levels = pd.Series(self.data.categories, dtype=object)
        parsed = pd.to_numeric(levels, errors="coerce").to_numpy(float)
        values = np.append(parsed, np.nan)[self.data.codes]
        unread = np.isnan(values) & ~self.missing
        limits = np.append(levels.map(str).str.fullmatch(_LIMIT), False)[self.data.codes]
        if limits.any():
            raise ValueError(
                f"{self.name!r} holds limits as text: {self.cells(limits)}. For a response, make "
                "bounds of them. With text = df[name].astype(str).str.strip() and value = "
                'pd.to_numeric(text.str.lstrip("<>=≤≥ ")), they are lower = '
                'value.mask(text.str.contains("[<≤]")) and upper = '
                'value.mask(text.str.contains("[>≥]")). Then write Surv(lower, upper, '
                f'type="interval2"). For a covariate, choose a number for each, or write '
                f"factor({self.spelling})."
            )
        if unread.any():
            raise ValueError(
                f"{self.name!r} holds text where numbers are needed: {self.cells(unread)}. Read it "
                'as numbers, with na_values, decimal=",", thousands or parse_dates in read_csv, '
                f"or write factor({self.spelling}) if it is a category."
            )
        return values

    def categories(self) -> pd.Categorical:
        """The values as a Categorical, with sorted levels unless they had an order of their own."""
        if self.is_coded:
            return self.data
        if self.exact is not None:
            return self.exact
        self._check_exact()
        codes, values = pd.factorize(self.data, sort=True)
        return categorical(codes, self.as_levels(values))

    def _check_exact(self) -> None:
        if np.any(rounded := np.isfinite(self.data) & (np.abs(self.data) >= LARGEST_EXACT)):
            raise ValueError(
                f"{self.name!r} has numbers too long to be held exactly, so different ones may "
                f"have merged: {self.cells(rounded)}. Read the column as text, with dtype=str."
            )

    def hashes(self) -> Ints:
        """A number for each value, the same in whichever partition it is met."""
        if not self.is_coded and self.exact is None:
            self._check_exact()
            return pd.util.hash_array(self.data + 0.0).view(np.int64)
        values = self.categories()
        texts = np.array([*map(str, values.categories), ""], object)
        hashes = pd.util.hash_array(texts)[values.codes]
        if not self.is_coded:
            is_long = np.abs(self.data) >= LARGEST_EXACT
            hashes = np.where(is_long, hashes, pd.util.hash_array(self.data + 0.0))
        return hashes.view(np.int64)

    def as_levels(self, values: Floats) -> list[Any]:
        """Some of its numbers, as a factor would name them."""
        if self.kind == "date":
            return list(map(_date_text, values.tolist()))
        if self.kind == "logical":
            return list(map(bool, values.tolist()))
        return [int(v) if v.is_integer() else v for v in values.tolist()]

    def with_blanks(self) -> "Column":
        """With an empty cell as the value "", which is how a comparison sees it."""
        if self.blank is None or not self.blank.any():
            return self
        codes = np.where(self.blank, len(self.data.categories), self.data.codes)
        data = categorical(codes, [*self.data.categories, ""]).set_ordered(self.data.ordered)
        return replace(self, data=data, blank=None)

    def check_text_is_categorical(self, *, has_all_rows: bool) -> None:
        """Refuse text that would become a factor only by accident."""
        levels = [v for v in self.data.categories if v.lower() not in _PLACEHOLDERS]
        numeric = sum(bool(_NUMBER_LIKE.fullmatch(level)) for level in levels)
        name = self.spelling
        mostly_numbers = numeric and numeric >= max(len(levels) / 2, min(2, len(levels)))
        if mostly_numbers and not _are_bands(levels):
            self.numbers()
            if numeric > 2:
                raise ValueError(
                    f"{self.name!r} holds numbers as text: {self.cells(~self.missing)}. Write "
                    f"as.numeric({name}) for a quantity or factor({name}) for a category."
                )
        self.check_one_spelling()
        if not has_all_rows and levels and all(map(_PRINTED_TIME.fullmatch, levels)):
            raise ValueError(
                f"{self.name!r} holds dates or durations as text, which is what Dask makes of "
                f"Python's objects: {self.cells(~self.missing)}. Convert it with dd.to_datetime or "
                f"dd.to_timedelta, or write factor({name}) for a level each."
            )
        if has_all_rows and len(levels) > max(20, np.sum(~self.missing) / 2):
            raise ValueError(
                f"{self.name!r} is text with {len(levels):,} different values, like an identifier "
                f"or a date: {self.cells(~self.missing)}. Leave it out, convert it, or write "
                f"factor({name}) for a level each."
            )

    def check_one_spelling(self) -> None:
        """Refuse levels of text that differ only in case, spacing or a full stop."""
        spellings: dict[str, str] = {}
        for level in (v for v in self.data.categories if v.lower() not in _PLACEHOLDERS):
            folded = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
            if spellings.setdefault(folded, level) != level:
                raise ValueError(
                    f"{self.name!r} has levels that look like one: {show(spellings[folded])} and "
                    f"{self.cells(np.asarray(self.data == level))}. Spell them alike, or write "
                    f"factor({self.spelling}) to keep them apart."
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
        if rows.all():
            return self
        if self.is_coded:
            codes = np.where(rows, self.data.codes, -1)
            data = pd.Categorical.from_codes(codes, dtype=self.data.dtype)
            return replace(self, data=data, blank=None if self.blank is None else self.blank & rows)
        exact = self.exact
        if exact is not None:
            exact = pd.Categorical.from_codes(np.where(rows, exact.codes, -1), dtype=exact.dtype)
        return replace(self, data=np.where(rows, self.data, np.nan), exact=exact)


def _are_bands(levels: list[str]) -> bool:
    """Such as "<=20", "20-50" and ">50", or "0", "1" and "2+"; but not readings beside "<5"."""
    bands = [level for level in levels if not level.isdecimal()]
    under_a_limit = len(bands) < len(levels) and all(band[0] in "<≤" for band in bands)
    return len(levels) <= _MOST_BANDS and all(map(_BAND.fullmatch, bands)) and not under_a_limit


def _date_text(days: float) -> str:
    moment = datetime(1970, 1, 1) + timedelta(days=days)
    return str(moment).removesuffix(" 00:00:00")


def plain_text(text: str) -> str:
    """Without what cannot be seen: spaces at the ends, and the way that accents are encoded."""
    return unicodedata.normalize("NFC", text.strip())


def categorical(codes: Any, levels: Iterable[Any]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(list(levels), dtype=object), validate=False)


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

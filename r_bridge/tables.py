"""pandas objects to and from the plain lists of ``svcr/R/tables.R``.

What pandas has no place for, such as a column's label, rides in ``DataFrame.attrs["r"]``.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats import Interval, Surv, SurvCell
from svcr_stats.data.dtypes import read_column

Packed = dict[str, Any]


def unpack(packed: Packed) -> Any:
    """A DataFrame, a Series, an array for a matrix, a `Surv`, or a dict for a list."""
    kind = packed["type"][0]
    if kind == "null":
        return None
    if kind in ("list", "frame"):
        items = list(packed["items"].values())
        if kind == "list":
            return dict(zip(packed["names"], map(unpack, items), strict=True))
        return _frame(packed, items)
    if kind == "matrix":
        return packed["values"]
    column = _column(packed)
    if kind == "Surv":
        return Surv.from_cells(column)
    return column if packed.get("names") is None else column.set_axis(packed["names"])


def _frame(packed: Packed, items: list[Packed]) -> pd.DataFrame:
    rows = _column(packed["rows"])
    columns, names, extras = [], [], {}
    for name, item in zip(packed["names"], items, strict=True):
        if item["type"][0] == "matrix":
            columns += [pd.Series(values) for values in item["values"].T]
            names += [f"{name}.{k + 1}" for k in range(item["values"].shape[1])]
            continue
        columns.append(_column(item))
        names.append(name)
        if notes := {key: np.asarray(value).tolist() for key, value in item["extras"].items()}:
            extras[name] = notes
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(rows))).set_axis(names, axis=1)
    # R numbers rows from 1, as integers or as their text, and pandas from 0.
    is_text = rows.dtype.kind != "i"
    numbered = not is_text or bool(rows.str.fullmatch(r"[1-9]\d{0,8}").all())
    frame.attrs["r"] = {"columns": extras, "text_rows": numbered and is_text}
    index = pd.Index(rows.astype(int) - 1 if numbered else rows)
    return frame if index.equals(frame.index) else frame.set_axis(index)


def _column(packed: Packed) -> pd.Series:
    kind = packed["type"][0]
    if kind in ("list", "frame"):
        raise TypeError("A column that holds lists or tables cannot be converted. Flatten it in R.")
    values = packed["values"]
    if kind == "character":
        return pd.Series(values, dtype=None if any(values) else object)
    if kind == "Surv":
        censoring, states = packed["censoring"][0], tuple(packed["states"] or ())
        cells = [
            None if np.isnan(row).any() else SurvCell(censoring, tuple(row), states)
            for row in values.tolist()
        ]
        return pd.Series(cells, dtype=object)
    series, gaps = pd.Series(values), np.isnan(values).any()
    if kind == "factor":
        codes, ordered = np.nan_to_num(values).astype(int) - 1, bool(packed["ordered"][0])
        return pd.Series(pd.Categorical.from_codes(codes, packed["levels"], ordered))
    if kind in ("Date", "POSIXct", "difftime"):
        ticks = (series * (86_400e6 if kind == "Date" else 1e6)).round().astype("Int64")
        ticks = ticks.to_numpy("int64", na_value=np.iinfo("int64").min)  # which is NaT
        series = pd.Series(ticks.view("m8[us]" if kind == "difftime" else "M8[us]"))
        return (
            series.dt.tz_localize("UTC").dt.tz_convert(packed["zone"][0])
            if kind == "POSIXct"
            else series
        )
    dtypes = {
        "integer": ("int64", "Int64"),
        "logical": ("bool", "boolean"),
        "double": (float, float),
    }
    return series.astype(dtypes[kind][bool(gaps)])


def pack(value: Any) -> Packed:
    if value is None:
        return {"type": "null"}
    if isinstance(value, pd.DataFrame):
        return _pack_frame(value)
    if isinstance(value, Interval):
        return _pack_response(value)
    if isinstance(value, Mapping):
        items = dict(enumerate(map(pack, value.values())))
        return {"type": "list", "names": list(map(str, value)), "items": items}
    if np.ndim(value) > 1:
        return {"type": "matrix", "values": np.asarray(value, dtype=float)}
    return _pack_column(pd.Series(value if np.ndim(value) else [value]))


def row_names(index: pd.Index) -> list[str]:
    """R's names for rows with these labels."""
    return list(map(str, index + 1 if index.dtype.kind == "i" else index))


def _pack_frame(frame: pd.DataFrame) -> Packed:
    notes, index = frame.attrs.get("r", {}), frame.index
    if index.nlevels > 1 or index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    rows: Any = None
    if frame.index.is_unique:
        rows = row_names(frame.index)
        if frame.index.dtype.kind == "i" and not notes.get("text_rows"):
            rows = None if frame.index.equals(pd.RangeIndex(len(frame))) else frame.index + 1
    items = {}
    for k, (name, column) in enumerate(frame.items()):
        extras = notes.get("columns", {}).get(name, {})
        plain = {key: v if isinstance(v[0], str) else np.array(v) for key, v in extras.items() if v}
        items[k] = _pack_column(column) | {"extras": plain}
    names = list(map(str, frame.columns))
    return {"type": "frame", "names": names, "items": items, "n": len(frame), "rows": pack(rows)}


def _pack_column(column: pd.Series) -> Packed:
    if column.dtype in (float, bool):
        return {
            "type": "double" if column.dtype == float else "logical",
            "values": column.to_numpy(float),
        }
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(float) + 1
        levels, ordered = list(map(str, column.cat.categories)), bool(column.cat.ordered)
        return {
            "type": "factor",
            "values": np.where(codes, codes, np.nan),
            "levels": levels,
            "ordered": ordered,
        }
    present = column.dropna()
    if len(present) and isinstance(present.iloc[0], SurvCell):
        first = present.iloc[0]
        rows = [
            cell.values if isinstance(cell, SurvCell) else [np.nan] * len(first.values)
            for cell in column
        ]
        return _surv(np.array(rows, dtype=float), first.type, first.states)
    kind = pd.api.types.infer_dtype(present)
    if kind.startswith("date"):
        days, zone = (
            read_column(column, "").data,
            getattr(present.iloc[0], "tzinfo", None) if len(present) else None,
        )
        if zone is None and np.all(np.nan_to_num(days) % 1 == 0):
            return {"type": "Date", "values": days}
        name = getattr(zone, "key", getattr(zone, "zone", "UTC"))
        return {"type": "POSIXct", "values": np.round(days * 86_400, 6), "zone": str(name)}
    if kind.startswith("timedelta"):
        return {"type": "difftime", "values": read_column(column, "").data}
    if kind not in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
        return {"type": "character", "values": [None if pd.isna(v) else str(v) for v in column]}
    values = column.to_numpy(float, na_value=np.nan)
    if kind == "integer" and np.any(np.abs(values) >= 2**53):
        raise ValueError(
            f"{column.name!r} has integers too large for R to hold. Convert it to text."
        )
    whole = kind == "integer" and not np.any(np.abs(values) >= 2**31)
    return {
        "type": "logical" if kind == "boolean" else "integer" if whole else "double",
        "values": values,
    }


def _pack_response(y: Interval) -> Packed:
    kind = np.where(np.isnan(y.lower), -1, y.bounds.kind)
    time, exact = np.where(kind == 2, y.upper, y.lower), np.where(kind < 0, np.nan, kind == 0)
    if y.entry is not None or y.causes is not None:
        if np.any(kind > 1):
            raise ValueError("R's Surv has no form for late entry with left or interval censoring.")
        states = () if y.causes is None else ("(censored)", *y.causes.categories)
        status = exact if y.causes is None else exact * (y.causes.codes + 1)
        start = [] if y.entry is None else [np.maximum(y.entry, 0)]
        censoring = "m" * (y.causes is not None) + ("counting" if start else "right")
        return _surv(np.column_stack([*start, time, status]), censoring, states)
    if np.all(kind <= 1) or np.all(np.isin(kind, [-1, 0, 2])):
        censoring = "left" if np.any(kind == 2) else "right"
        return _surv(np.column_stack([time, exact]), censoring)
    status = np.array([1, 0, 2, 3, np.nan])[kind]
    values = np.column_stack([time, np.where(kind == 3, y.upper, 1), status])
    return _surv(values, "interval")


def _surv(values: Any, censoring: str, states: Iterable[Any] = ()) -> Packed:
    names = list(map(str, states)) or None
    return {"type": "Surv", "values": values, "censoring": censoring, "states": names}

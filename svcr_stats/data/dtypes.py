"""From whatever dtype a column arrives in, to a `Column`."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, quiet
from svcr_stats.data.columns import LARGEST_EXACT, Column, categorical, plain_text, recode
from svcr_stats.data.pairing import labels_of

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_CODES = dict.fromkeys(_NUMERIC, "f") | dict.fromkeys(("date", "datetime", "datetime64"), "M")
_CODES |= {"boolean": "b", "timedelta": "m"}


def read_column(values: Any, name: str) -> Column:
    """Read a Series, array or list. A named Series keeps its own name."""
    if isinstance(values, Column):
        return values
    series = as_series(values, name)
    name = name if series.name is None else str(series.name)
    return Column(name=name, index=series.index, labels=labels_of(values), **_convert(series, name))


def as_series(values: Any, name: str) -> pd.Series:
    if isinstance(values, pd.Series):
        return values
    if len(getattr(values, "shape", None) or np.shape(values)) != 1:
        raise ValueError(f"{name} must be one column of values; got shape {np.shape(values)}.")
    if not hasattr(values, "to_pandas"):
        return pd.Series(values)
    import narwhals as nw

    column = nw.from_native(values, series_only=True, pass_through=True)
    if not (isinstance(column, nw.Series) and column.implementation.is_polars()):
        return values.to_pandas()
    # Polars' own conversion needs pyarrow.
    if column.dtype == nw.Enum:
        levels = list(values.dtype.categories)
        return pd.Series(pd.Categorical(column.to_list(), levels, ordered=True))
    if column.dtype.is_nested() or column.dtype in (nw.Int128, nw.UInt128):  # numpy has neither
        return pd.Series(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():
        filled, missing = column.fill_null(0).to_numpy(), column.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(filled, missing))
    return pd.Series(column.to_numpy())


def _convert(series: pd.Series, name: str) -> dict[str, Any]:
    if (dtype := series.dtype) == np.float64:
        return {"kind": "number", "data": quiet(series.to_numpy())}
    if isinstance(dtype, pd.ArrowDtype) and hasattr(series.dtype.pyarrow_dtype, "ordered"):
        series = series.array.__arrow_array__().to_pandas()  # Arrow's dictionary is a category
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = [v if isinstance(v, str | int | float) else str(v) for v in series.cat.categories]
        levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
        coded = _tidy(series.cat.codes.to_numpy(), levels, sort=False)
        return coded | {"kind": "category", "data": coded["data"].set_ordered(series.cat.ordered)}
    code = series.dtype.kind
    if code not in "biufmM":
        series = series.astype(object).where(series.notna(), None)
        inferred = pd.api.types.infer_dtype(series, skipna=True)
        if inferred in ("complex", "period", "time"):
            raise TypeError(f"{name!r} holds {inferred} values. Convert it to numbers or to text.")
        code = _CODES.get(inferred, "O")
    if code == "M":
        return {"kind": "date", "data": _days(series)}
    if code == "m":
        spans = pd.to_timedelta(series).to_numpy("m8[us]", na_value=np.timedelta64("NaT"))
        return {"kind": "duration", "data": spans / np.timedelta64(1, "D")}
    if code == "O":
        codes, uniques = pd.factorize(series.map(_as_text, na_action="ignore"))
        return {"kind": "text", **_tidy(codes, list(uniques), sort=True)}
    data, exact = quiet(_floats(series)), None
    if series.dtype.kind != "f" and (np.abs(data) >= LARGEST_EXACT).any():
        codes, uniques = pd.factorize(series, sort=True)
        if not any(isinstance(value, float) for value in uniques):
            exact = categorical(codes, map(int, uniques))
    single = series.dtype.kind == "f" and series.dtype.itemsize == 4
    kind = "logical" if code == "b" else "number"
    return {"kind": kind, "data": data, "exact": exact, "is_single": single}


def _floats(series: pd.Series) -> Floats:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return series.to_numpy().astype(float)
    return series.to_numpy(float, na_value=np.nan)


def _days(series: pd.Series) -> Floats:
    """Since 1970, in UTC. Microseconds reach the year 9999, as pandas' nanoseconds do not."""
    if isinstance(series.dtype, np.dtype | pd.DatetimeTZDtype) and series.dtype.kind == "M":
        stamps = series.to_numpy("M8[us]")
    else:
        stamps = np.array([None if pd.isna(v) else _naive(v) for v in series], "M8[us]")
    return (stamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _naive(moment: date) -> date:
    if isinstance(moment, datetime) and moment.tzinfo is not None:
        return moment.astimezone(UTC).replace(tzinfo=None)
    return moment


def _as_text(cell: Any) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _tidy(codes: Any, levels: list[Any], *, sort: bool) -> dict[str, Any]:
    """A blank label is no level, but its cells are remembered."""
    levels = [plain_text(v) if isinstance(v, str) else v for v in levels]
    kept = list(dict.fromkeys(v for v in levels if v != ""))
    data = recode(categorical(codes, range(len(levels))), levels, sorted(kept) if sort else kept)
    return {"data": data, "blank": (data.codes < 0) & (codes >= 0)}

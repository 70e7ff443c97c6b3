"""The parts of a request from R, as the package's own objects."""

from typing import Any

import numpy as np
import pandas as pd

from r_bridge.tables import Packed, unpack
from svcr_stats import (
    Interval,
    Rows,
    Surv,
)
from svcr_stats.data.dtypes import read_column
from svcr_stats.data.matrix import AuxiliaryColumns, read_arrays
from svcr_stats.data.paths import PathRows
from svcr_stats.data.states import History
from svcr_stats.formula.leaks import check_no_leak
from svcr_stats.formula.syntax import parse_expression, parse_formula
from svcr_stats.samples.sample import SPECIAL_TERMS, Sample

_MOST_OPTIONS = 1000  # a longer vector has a value for each row, and stays an array


def plain(value: Any) -> Any:
    """An option as Python would write it: R has no scalars, and few integers."""
    if isinstance(value, dict):
        if "columns" in value:  # rows that R has read, for a model with a formula of its own
            return read_sample(value)
        if "splits" in value:
            return [tuple(split.values()) for split in value["splits"].values()]
        return {key: plain(item) for key, item in value.items()}
    if value is None:
        return None
    if isinstance(value, np.ndarray) and value.size > _MOST_OPTIONS:
        return value
    items = [
        int(v) if isinstance(v, float) and v.is_integer() else v for v in np.ravel(value).tolist()
    ]
    return items[0] if len(items) == 1 else items


def read_sample(data: Packed) -> Sample:
    kind, name = data["kind"][0], data["response"][0]
    rows = pd.Index(data["rows"] if isinstance(data["rows"], list) else data["rows"].astype(int))
    first, *others = data["y"].T
    time = pd.Series(first, rows, name=name)
    if kind in ("right", "left", "counting"):
        status = pd.array(others[-1], dtype="boolean")
        others[-1] = pd.Series(status, rows, name="as R's Surv() reads it")
    if kind.endswith("counting"):
        time, others[0] = time.rename("start"), pd.Series(others[0], rows, name=name)
    states = data["states"] or ()
    response = (
        Interval(time, *others) if kind == "bounds" else Surv.from_r(time, others, kind, states)
    )
    apart = data["spread"]
    auxiliary = apart and AuxiliaryColumns(
        _table(apart, rows), _terms(apart), apart["formula"][0], apart.get("levels") or {}
    )
    # R's labels are its calls as they were written, and put any other name in backticks.
    labels = [*data["terms"], *(apart["terms"] if apart else ())]
    _check_no_leak(data["formula"][0], labels)
    return read_arrays(
        response,
        _table(data, rows),
        weights=data["weights"],
        weight_type=data["weight_type"][0],
        offset=data["offset"],
        cluster=_clusters(data, rows),
        entry=data["entry"],
        terms=_terms(data),
        missing=data["missing"][0],
        is_open=bool(data.get("is_open")),
        levels=data.get("numbered"),
        formula=data["formula"][0],
        auxiliary=auxiliary,
        history=_history(data.get("history") or {}, rows),
        functions={t: f for t in labels for f in SPECIAL_TERMS if t.startswith(f"{f}(")},
    )


def _clusters(data: Packed, rows: pd.Index) -> pd.Series | None:
    """Numbered from 1; with their own names where a message may have to give those."""
    if (numbers := data["cluster"]) is None:
        return None
    if data.get("subjects"):
        numbers = pd.Categorical.from_codes(
            np.nan_to_num(numbers).astype(int) - 1, data["subjects"]
        )
    return pd.Series(numbers, rows, name=data["cluster_name"][0])


def _history(given: Packed, rows: pd.Index) -> History:
    istate = given.get("istate") and read_column(
        pd.Series(unpack(given["istate"]).array, rows), "istate"
    )
    return History(istate, given.get("landmarks"), plain(given.get("clock")) or "auto")


def _check_no_leak(formula: str, labels: list[str]) -> None:
    try:
        left, terms = parse_formula(formula)[0], list(map(parse_expression, labels))
    except ValueError:  # R's syntax is wider than ours, as in data$time
        return
    check_no_leak(left, terms)


def _table(part: Packed, rows: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(part["x"], rows, part["columns"], copy=False)


def _terms(part: Packed) -> dict[str, Any]:
    return {term: (at - 1).astype(int) for term, at in part["terms"].items()}


def new_rows(new: Packed) -> Any:
    """A table for a fit from Python to read, or the columns that R has made."""
    if "x" not in new:
        return unpack(new["frame"])
    columns = new["x"], new["offset"], pd.RangeIndex(len(new["x"]))
    if "frame" in new:
        return PathRows(*columns, unpack(new["frame"]), auxiliary=new["spread"])
    return Rows(*columns, auxiliary=new["spread"])

"""What the R code asks of Python. Nothing is kept here: a fit travels as its saved file."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from r_bridge import wire
from r_bridge.refit import inputs_of_format_1, pack_inputs, refit
from r_bridge.tables import Packed, pack, row_names, unpack
from svcr_stats import Interval, Rows, Surv, SVCRResults, compare, svcr
from svcr_stats.data.matrix import SpreadColumns, read_arrays
from svcr_stats.data.sample import Sample, coefficient_names
from svcr_stats.exceptions import collect_warnings
from svcr_stats.storage import archive


def respond(request: bytes) -> bytearray:
    """The reply holds a value or an error's message, and any warnings, for R to raise."""
    with collect_warnings() as caught:
        try:
            arguments = wire.decode(bytes(request))
            reply = {"value": _REQUESTS[arguments.pop("request")[0]](**arguments)}
        except (Exception, KeyboardInterrupt) as error:
            reply = {"error": str(error) or type(error).__name__}
    return bytearray(wire.encode(reply | {"warnings": list(dict.fromkeys(caught))}))


def describe(fit: SVCRResults) -> Packed:
    """The parts of R's object that come from the fit."""
    with TemporaryDirectory() as folder:
        fit.save(Path(folder, "model"))
        saved = Path(folder, "model").read_bytes()
    linear = fit.kernel == "linear"
    names = ["(Intercept)", *coefficient_names(fit.design)[1:]]
    return {
        "saved": saved,
        "text": str(fit.summary()),
        "names": names if linear else None,
        "coefficients": fit.params.to_numpy() if linear else None,
        # A wide fit has no standard errors, and its matrix of NaN would be vast.
        "var": fit.cov_params().to_numpy() if linear and fit.bse.notna().any() else None,
        "df": fit.data.clusters - 1 if fit.data.clusters else np.inf,
        "log": fit.data.log,
        "origin": fit.data.origin,
        "follow_up": fit.follow_up,
        "tuning": pack(fit.tuning),
        "smooths": pack(fit._smooths),
        "scale": pack(fit.scale_table()),
        "importance": pack(fit.importance),
        "glance": {
            "nobs": fit.nobs,
            "events": fit.data.events,
            "expected.events": fit.expected_events,
            "kernel": fit.kernel,
            "C": fit.C,
            "gamma": fit.gamma,
            "converged": fit.converged,
            "duality.gap": fit.duality_gap,
        },
    }


def describe_own(fit: SVCRResults) -> Packed:
    """For a fit made in Python, which R knows only through this."""
    parts = describe(fit) | {"formula": fit.data.provenance.formula}
    if not hasattr(fit, "sample"):
        return parts
    sample = fit.sample
    return parts | {
        "refit": pack_inputs(fit),
        "x": sample.X,
        "spread": {"x": sample.spread},
        "offset": sample.offset,
        "weights": sample.weights if fit.data.provenance.weight_type else None,
        "rows": row_names(sample.index),
        "bounds": np.column_stack([sample.y.lower, sample.y.upper]),
        "residuals": fit.resid.to_numpy(),
    }


def _plain(value: Any) -> Any:
    """An option as Python would write it: R has no scalars, and few integers."""
    if isinstance(value, dict):
        if "columns" in value:  # rows that R has read, for a model with a formula of its own
            return _sample(value)
        if "splits" in value:
            return [tuple(split.values()) for split in value["splits"].values()]
        return {key: _plain(item) for key, item in value.items()}
    if value is None:
        return None
    items = [
        int(v) if isinstance(v, float) and v.is_integer() else v for v in np.ravel(value).tolist()
    ]
    return items[0] if len(items) == 1 else items


def _sample(data: Packed) -> Sample:
    kind, name = data["kind"][0], data["response"][0]
    first, *others = data["y"].T
    ends = pd.Series(first, data["rows"], name=name), *others
    named = dict(zip(("time", "time2", "event"), ends, strict=False))
    if kind in ("right", "left"):
        status = pd.array(others[0], dtype="boolean")
        named["time2"] = pd.Series(status, data["rows"], name="as R's Surv() reads it")
    response = Interval(*ends) if kind == "bounds" else Surv(**named, type=kind)
    spread = data["spread"] and SpreadColumns(
        _table(data["spread"], data["rows"]), _terms(data["spread"]), data["spread"]["formula"][0]
    )
    return read_arrays(
        response,
        _table(data, data["rows"]),
        weights=data["weights"],
        weight_type=data["weight_type"][0],
        offset=data["offset"],
        cluster=data["cluster"],
        terms=_terms(data),
        missing=data["missing"][0],
        formula=data["formula"][0],
        spread=spread,
    )


def _table(part: Packed, rows: list[str]) -> pd.DataFrame:
    return pd.DataFrame(part["x"], rows, part["columns"])


def _terms(part: Packed) -> dict[str, Any]:
    return {term: (at - 1).astype(int) for term, at in part["terms"].items()}


def _fit(data: Packed, options: Packed) -> Packed:
    fit = svcr(_sample(data), **_plain(options))
    sample = fit.sample
    rest = np.full((len(data["rows"]), 3), np.nan)
    rest[sample.positions] = np.column_stack([sample.y.lower, sample.y.upper, fit.resid])
    return describe(fit) | {"bounds": rest[:, :2], "residuals": rest[:, 2]}


def _refit(saved: bytes, inputs: Packed | bytes, rows: list[str], options: Packed) -> Packed:
    given = inputs_of_format_1(inputs, rows) if isinstance(inputs, bytes) else inputs
    return describe_own(refit(saved, given, _plain(options)))


def _predict(saved: bytes, new: Packed, options: Packed) -> Any:
    fit = SVCRResults(archive.read(saved, "The fit", lambda name: None))
    if "frame" in new:
        rows = unpack(new["frame"])
    else:
        rows = Rows(new["x"], new["offset"], pd.RangeIndex(len(new["x"])), spread=new["spread"])
    wanted = _plain(options)
    kind, alpha = wanted.pop("type"), wanted.pop("alpha")
    if alpha is not None:
        return pack(fit.get_prediction(rows, **wanted).summary_frame(alpha).reset_index(drop=True))
    methods: dict[str, Callable[..., Any]] = {
        "time": fit.predict,
        "link": fit.decision_function,
        "quantile": fit.predict_quantile,
        "survival": fit.predict_survival,
        "rmst": fit.predict_rmst,
    }
    return methods[kind](rows, **wanted).to_numpy()


def _compare(data: Packed, options: Packed) -> Packed:
    result = compare(_sample(data), **_plain(options))
    return {
        "text": str(result),
        "table": pack(result.table),
        "differences": pack(result.differences()),
        "coefficients": pack(result.coefficients),
    }


_REQUESTS: dict[str, Callable[..., Any]] = {
    "fit": _fit,
    "refit": _refit,
    "predict": _predict,
    "compare": _compare,
}

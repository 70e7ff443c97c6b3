"""What the R code asks of Python. Nothing is kept here: a fit travels as its saved file."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from r_bridge import wire
from r_bridge.refit import pack_inputs, read_inputs, refit, rows_of_inputs
from r_bridge.tables import Packed, pack, row_names, unpack
from svcr_stats import (
    AFTResults,
    CompetingResults,
    Interval,
    Rows,
    Surv,
    compare,
    svcr,
)
from svcr_stats.data.matrix import SpreadColumns, read_arrays
from svcr_stats.data.paths import PathRows
from svcr_stats.data.row_filter import on_scale
from svcr_stats.data.sample import Sample, coefficient_names
from svcr_stats.exceptions import collect_warnings
from svcr_stats.loading import restore
from svcr_stats.results.groups import expected_curve, observed_incidence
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


def describe(fit: Any, each_cause: Callable[[Any], Packed]) -> Packed:
    """The parts of R's object that come from the fit; with competing risks, from each cause's."""
    if isinstance(fit, AFTResults):
        raise TypeError("An AFT fit cannot be sent to R. Use survreg there.")
    with TemporaryDirectory() as folder:
        fit.save(Path(folder, "model"))
        saved = Path(folder, "model").read_bytes()
    shared = {
        "saved": saved,
        "text": str(fit.summary()),
        "origin": fit.data.origin,
        "first_entry": max(fit.data.first_entry, fit.data.origin),
        "follow_up": fit.follow_up,
    }
    if isinstance(fit, CompetingResults):
        return shared | {"causes": {cause: each_cause(part) for cause, part in fit.causes.items()}}
    linear = fit.kernel == "linear"
    names = ["(Intercept)", *coefficient_names(fit.design)[1:]]
    return shared | {
        "names": names if linear else None,
        "coefficients": fit.params.to_numpy() if linear else None,
        # A wide fit has no standard errors, and its matrix of NaN would be vast.
        "var": fit.cov_params().to_numpy() if linear and fit.bse.notna().any() else None,
        "df": fit.data.clusters - 1 if fit.data.clusters else np.inf,
        "log": fit.data.log,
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


def describe_own(fit: Any) -> Packed:
    """For a fit made in Python, which R knows only through this."""
    parts = describe(fit, describe_own) | {"formula": fit.data.provenance.formula}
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
        "residuals": fit.resid.to_numpy() if hasattr(fit, "resid") else None,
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
    time = pd.Series(first, data["rows"], name=name)
    if kind in ("right", "left", "counting"):
        status = pd.array(others[-1], dtype="boolean")
        others[-1] = pd.Series(status, data["rows"], name="as R's Surv() reads it")
    if kind.endswith("counting"):
        time, others[0] = time.rename("start"), pd.Series(others[0], data["rows"], name=name)
    states = data["states"] or ()
    response = (
        Interval(time, *others) if kind == "bounds" else Surv.from_r(time, others, kind, states)
    )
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
        entry=data["entry"],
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
    def with_rows(fit: Any) -> Packed:
        parts = describe(fit, with_rows)
        if isinstance(fit, CompetingResults):
            return parts
        sample, rest = fit.sample, np.full((len(data["rows"]), 3), np.nan)
        rest[sample.positions] = np.column_stack([sample.y.lower, sample.y.upper, fit.resid])
        return parts | {"bounds": rest[:, :2], "residuals": rest[:, 2]}

    return with_rows(svcr(_sample(data), **_plain(options)))


def _refit(saved: bytes, inputs: Packed | bytes, rows: list[str], options: Packed) -> Packed:
    return describe_own(refit(saved, read_inputs(inputs, rows), _plain(options)))


def _predict(saved: bytes, new: Packed, options: Packed) -> Any:
    fit, rows, wanted = _open(saved), _rows(new), _plain(options)
    kind, alpha = wanted.pop("type"), wanted.pop("alpha")
    if alpha is not None:
        return pack(fit.get_prediction(rows, **wanted).summary_frame(alpha).reset_index(drop=True))
    method = {"time": "predict", "link": "decision_function"}.get(kind, f"predict_{kind}")
    return getattr(fit, method)(rows, **wanted).to_numpy()


def _open(saved: bytes) -> Any:
    return restore(archive.read(saved, "The fit", lambda name: None))


def _rows(new: Packed) -> Any:
    """A table for a fit from Python to read, or the columns that R has made."""
    if "x" not in new:
        return unpack(new["frame"])
    columns = new["x"], new["offset"], pd.RangeIndex(len(new["x"]))
    if "frame" in new:
        return PathRows(*columns, unpack(new["frame"]), spread=new["spread"])
    return Rows(*columns, spread=new["spread"])


def _fitted_rows(fit: Any, fitted: Packed) -> Sample:
    """The rows that R has kept of a fit, on its scale."""
    if "data" in fitted:
        sample = _sample(fitted["data"])
    else:
        sample = rows_of_inputs(fit, read_inputs(fitted["refit"], fitted["rows"]))
    if (cause := fit.data.provenance.cause) and sample.has_competing_causes:
        sample = next(s for s in sample.by_cause().values() if s.provenance.cause == cause)
    return on_scale(sample, "log" if fit.data.log else "identity")


def _incidence(saved: bytes, fitted: Packed, times: Any) -> Packed:
    """Each cause's curve in the fitted rows, by the model and by Aalen and Johansen."""
    fit = _open(saved)
    rows, causes = _fitted_rows(fit, fitted), range(len(fit.causes))
    observed = [observed_incidence(rows, k) for k in causes]
    return {
        "model": np.column_stack([expected_curve(fit, rows, times, k).value for k in causes]),
        "times": observed[0].times,
        "observed": np.column_stack([steps.values for steps in observed]),
    }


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
    "incidence": _incidence,
    "compare": _compare,
}

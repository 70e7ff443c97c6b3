"""What the R code asks of Python. A fit travels as its saved file, so R's object is whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from r_bridge import analysis, decisions, wire
from r_bridge.refit import pack_inputs, refit_inputs
from r_bridge.requests import new_rows, open_fit, plain, read_sample
from r_bridge.tables import Packed, pack, row_names
from svcr_stats import (
    AFTResults,
    CompetingResults,
    aft,
    compare,
    svcr,
)
from svcr_stats.exceptions import collect_warnings
from svcr_stats.results.kinds import results_of
from svcr_stats.samples.sample import coefficient_names
from svcr_stats.storage import archive
from svcr_stats.storage.schema import VERSION


def respond(request: bytes, *matrices: Any) -> bytearray:
    """The reply holds a value or an error's message, and any warnings, for R to raise."""
    with collect_warnings() as caught:
        try:
            arguments = wire.decode(bytes(request), matrices)
            reply = {"value": _REQUESTS[arguments.pop("request")[0]](**arguments)}
        except (Exception, KeyboardInterrupt) as error:
            reply = {"error": str(error) or type(error).__name__}
    return bytearray(wire.encode(reply | {"warnings": list(dict.fromkeys(caught))}))


def describe(fit: Any, each_cause: Callable[[Any], Packed]) -> Packed:
    """The parts of R's object that come from the fit; with competing risks, from each cause's."""
    shared = {
        "saved": archive.packed(fit.predictive_model),
        "format": VERSION,
        "origin": fit.data.origin,
        "first_entry": max(fit.data.first_entry, fit.data.origin),
        "follow_up": fit.follow_up,
    }
    if isinstance(fit, CompetingResults):
        return shared | {"causes": {cause: each_cause(part) for cause, part in fit.causes.items()}}
    linear = getattr(fit, "kernel", "linear") == "linear"
    names = ["(Intercept)", *coefficient_names(fit.design)[1:]]
    effects = {
        name: table.set_axis(list(map(str, table.index)))
        for name, table in getattr(fit, "random_effects", {}).items()
    }
    shared |= {
        "names": names if linear else None,
        "coefficients": fit.params.to_numpy() if linear else None,
        # A wide fit has no standard errors, and its matrix of NaN would be vast.
        "var": fit.cov_params().to_numpy() if linear and fit.bse.notna().any() else None,
        "p_values": fit.pvalues.to_numpy() if linear else None,
        "df": fit.data.clusters - 1 if fit.data.clusters else np.inf,
        "log": fit.data.log,
        "tuning": pack(fit.tuning),
        "smooths": pack(fit.predictive_model.only.smooths),
        "random_effects": pack(effects or None),
        "variance_components": pack(fit.variance_components if effects else None),
        "term_names": [term.name for term in fit.design.terms],
        "term_tests": fit.wald_test_terms().to_numpy(float)[:, :2] if linear else None,
        "likelihood": {"value": fit.llf, "df": fit.predictive_model.parameters},
    }
    counts = {"nobs": fit.nobs, "events": fit.data.events}
    if isinstance(fit, AFTResults):
        return shared | {
            "dist": "gaussian" if fit.dist == "normal" else fit.dist,
            "scale": fit.scale,
            "scale_table": pack(fit.scale_table()[: int(fit.dist != "exponential")]),
            "importance": pack(None),
            "glance": counts | {"dist": fit.dist, "converged": fit.converged},
        }
    return shared | {
        "scale_table": pack(fit.scale_table()),
        "quantile": fit.quantile,
        "bent": fit.predictive_model.only.bend is not None,
        "importance": pack(fit.importance),
        "glance": {
            **counts,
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
    sample, apart = fit.sample, fit.design.auxiliary
    return parts | {
        "refit": pack_inputs(fit),
        "x": sample.X,
        "spread": {"x": sample.auxiliary, "columns": list(apart.columns) if apart else None},
        "offset": sample.offset,
        "weights": sample.weights if fit.data.provenance.weight_type else None,
        "rows": row_names(sample.index),
        "bounds": np.column_stack([sample.y.lower, sample.y.upper]),
        "residuals": fit.resid.to_numpy() if not isinstance(fit, CompetingResults) else None,
    }


def _fit(model: Callable[..., Any], data: Packed, options: Packed) -> Packed:
    def with_rows(fit: Any) -> Packed:
        parts = describe(fit, with_rows)
        if isinstance(fit, CompetingResults):
            return parts
        sample, rest = fit.sample, np.full((len(data["rows"]), 4), np.nan)
        rest[sample.positions] = np.column_stack(
            [sample.y.lower, sample.y.upper, fit.resid, fit.decision_function()]
        )
        return parts | {
            "bounds": rest[:, :2],
            "residuals": rest[:, 2],
            "linear.predictors": rest[:, 3],
        }

    return with_rows(model(read_sample(data), **plain(options)))


def _refit(saved: bytes, inputs: Packed | bytes, rows: list[str], options: Packed) -> Packed:
    # The rows are in their columns already, so the formula's own functions are never called.
    stored = results_of(archive.read(saved, "The fit", lambda name: lambda: None))
    return describe_own(refit_inputs(stored, inputs, rows, plain(options)))


def _predict(saved: bytes, new: Packed, options: Packed) -> Any:
    fit, rows, wanted = open_fit(saved), new_rows(new), plain(options)
    kind, alpha = wanted.pop("type"), wanted.pop("alpha")
    if alpha is not None:
        wanted |= (
            {"quantity": kind} if kind in ("hazard", "cumulative_hazard", "risk", "mean") else {}
        )
        return pack(fit.get_prediction(rows, **wanted).summary_frame(alpha).reset_index(drop=True))
    method = {"time": "predict", "link": "decision_function"}.get(kind, f"predict_{kind}")
    return getattr(fit, method)(rows, **wanted).to_numpy()


def _compare(data: Packed, options: Packed) -> Packed:
    result = compare(read_sample(data), **plain(options))
    return {
        "text": str(result),
        "table": pack(result.table),
        "differences": pack(result.differences()),
        "coefficients": pack(result.coefficients),
    }


_REQUESTS: dict[str, Callable[..., Any]] = {
    "svcr": partial(_fit, svcr),
    "aft": partial(_fit, aft),
    "refit": _refit,
    "predict": _predict,
    "standard_errors": analysis.standard_errors,
    "summary": analysis.summary,
    "weight_type": lambda saved: open_fit(saved).data.provenance.weight_type,
    "limits": analysis.limits,
    "basis": analysis.basis,
    "unbend": analysis.unbend,
    "residuals": analysis.residuals,
    "anova": analysis.anova,
    "marginal": analysis.marginal,
    "constancy": analysis.constancy,
    "validation": analysis.validation,
    "incidence": analysis.incidence,
    "forecast": decisions.forecast,
    "explain": decisions.explain,
    "simulate": decisions.simulate,
    "weibull": decisions.weibull,
    "compare": _compare,
}

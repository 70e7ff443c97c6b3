"""What the R code asks of Python. A fit travels as its saved file, so R's object is whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from r_bridge import analysis, decisions, held, predicting, wire
from r_bridge.refit import pack_inputs, refit_inputs
from r_bridge.requests import plain, read_sample
from r_bridge.tables import Packed, pack, row_names
from svcr_stats import Results, aft, compare, svcr
from svcr_stats.classical.aft import AFTModel
from svcr_stats.exceptions import collect_warnings
from svcr_stats.inference.diagnostics import undiagnosed
from svcr_stats.models.svcr import FittedSVCR, SVCRModel
from svcr_stats.models.transition import Transition
from svcr_stats.results.kinds import results_of
from svcr_stats.samples.sample import coefficient_names
from svcr_stats.storage import archive
from svcr_stats.storage.schema import VERSION


def respond(request: bytes, *matrices: Any) -> bytearray:
    """The reply holds a value or an error's message, and any warnings, for R to raise."""
    with collect_warnings() as caught:
        try:
            arguments = wire.decode(bytes(request), matrices)
            if "fit" in arguments:
                arguments["fit"] = held.Held(**arguments["fit"])
            reply = {"value": _REQUESTS[arguments.pop("request")[0]](**arguments)}
        except (Exception, KeyboardInterrupt) as error:
            reply = {"error": str(error) or type(error).__name__}
    return bytearray(wire.encode(reply | {"warnings": list(dict.fromkeys(caught))}))


def describe(fit: Results, saved: bytes, each_cause: Callable[[Results], Packed]) -> Packed:
    """The parts of R's object that come from the fit; with competing risks, from each cause's."""
    data = fit.data
    shared = {"saved": saved, "format": VERSION, "origin": data.origin, "follow_up": data.follow_up}
    shared["first_entry"] = max(data.first_entry, data.origin)
    if (model := fit.predictive_model).graph.is_history:
        shared |= {
            "states": list(map(str, model.graph.states)),
            "outcomes": list(map(str, model.outcomes)),
        }
        shared["start_alike"] = model.graph.first >= 0
    if fit.causes:
        return shared | {"causes": {cause: each_cause(part) for cause, part in fit.causes.items()}}
    only, effects = fit.predictive_model.only, fit.random_effects
    effects = {name: table.set_axis(list(map(str, table.index))) for name, table in effects.items()}
    parameters = (
        undiagnosed(only.fit).parameters if isinstance(only, FittedSVCR) else only.parameters
    )
    least_df = np.min(only.covariance.df, initial=data.df)
    shared |= {
        "df": data.df,
        "df.residual": least_df if data.clusters else min(least_df, fit.nobs - parameters),
        "log": data.log,
        "term_names": [term.name for term in fit.design.terms],
        "tables": {
            name: pack(table)
            for name, table in {
                "tuning": only.tuning,
                "importance": only.importance,
                "smooths": only.smooths,
                "scale_table": only.scale_table(0.05)[: _scales_shown(only)],
                "random_effects": effects or None,
                "variance_components": fit.variance_components if effects else None,
            }.items()
            if table is not None
        },
    }
    if hasattr(only, "params"):
        # A wide fit has no standard errors, and its matrix of NaN would be vast.
        matrix = only.covariance.matrix
        shared["var"] = None if matrix is None or np.isnan(matrix.diagonal()).all() else matrix
        shared["coefficients"] = only.params.to_numpy()
        shared["names"] = ["(Intercept)", *coefficient_names(fit.design)[1:]]
    return shared | _of_its_kind(only, {"nobs": fit.nobs, "events": data.events})


def _scales_shown(only: Transition) -> int | None:
    """As survreg has them: no shape, and no scale that is fixed."""
    return len(analysis.log_scales(only)) if only.family else None


def _of_its_kind(only: Transition, counts: Packed) -> Packed:
    if isinstance(only, AFTModel):
        glance = counts | {"dist": only.family, "converged": only.converged}
        dist = "gaussian" if only.family == "normal" else only.family
        scale = None if len(only.spread.coef) else only.scale  # one would be taken for every row's
        return {"dist": dist, "scale": scale, "glance": glance}
    assert isinstance(only, SVCRModel)
    info = only.info
    glance = counts | {"kernel": info.kernel, "C": info.C, "gamma": info.gamma}
    glance |= {"converged": only.converged, "duality.gap": info.duality_gap}
    return {"quantile": only.quantile, "bent": only.bend is not None, "glance": glance}


def describe_own(fit: Results) -> Packed:
    """For a fit made in Python, which R knows only through this."""
    parts = describe(fit, archive.packed(fit.predictive_model), describe_own)
    parts |= {"formula": fit.data.provenance.formula}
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
        "residuals": None if fit.causes or fit.data.provenance.landmarks else fit.resid.to_numpy(),
    }


def _fit(model: Callable[..., Any], data: Packed, options: Packed) -> Packed:
    def with_rows(fit: Results) -> Packed:
        parts = describe(fit, held.file_of(fit.predictive_model), with_rows)
        if fit.causes:
            keys = "".join(own["key"] for own in parts["causes"].values())
            return parts | {"key": held.remember(fit, keys.encode())}
        only, by_row = fit.predictive_model.only, np.full((len(data["rows"]), 4), np.nan, order="F")
        sample = only.sample
        columns = sample.y.lower, sample.y.upper, only.distances(sample), only.location(sample)
        for column, values in zip(by_row.T, columns, strict=True):
            column[sample.positions] = values
        return parts | {
            "key": held.remember(fit, parts["saved"] + by_row.tobytes("F")),
            "by_row": by_row,
        }

    return with_rows(model(read_sample(data), **plain(options)))


def _refit(saved: bytes, inputs: Packed | bytes, rows: list[str], options: Packed) -> Packed:
    # The rows are in their columns already, so the formula's own functions are never called.
    stored = results_of(archive.read(saved, "The fit", lambda name: lambda: None))
    return describe_own(refit_inputs(stored, inputs, rows, plain(options)))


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
    "compare": _compare,
    "holds": held.holds,
    "weight_type": lambda saved: held.open_fit(saved).data.provenance.weight_type,
    "summary": lambda fit: str(fit.whole.summary()),
    "limits": lambda fit, alpha: fit.whole.coefficient_table.limits(alpha.item()),
    "scale_se": lambda saved: analysis.log_scales(held.open_fit(saved).predictive_model.only)[
        "se"
    ].to_numpy(),
    "constancy": lambda fit: pack(fit.live.test_constancy()),
    **{
        request.__name__: request
        for request in (
            *(predicting.predict, predicting.basis, predicting.link_se, predicting.unbend),
            *(predicting.linearised, predicting.loadings),
            *(predicting.explain, predicting.simulate, decisions.forecast, decisions.weibull),
            *(analysis.tests, analysis.likelihood, analysis.residuals, analysis.scored),
            *(analysis.anova, analysis.marginal, analysis.validation, analysis.incidence),
            *(analysis.states, analysis.mean_count),
        )
    },
}

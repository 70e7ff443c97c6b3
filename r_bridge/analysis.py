"""What R asks about a fit that it holds: errors, residuals, tests, effects and validation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from r_bridge import wire
from r_bridge.refit import aft_options, refit_inputs
from r_bridge.requests import fitted_rows, new_rows, open_fit, plain, read_sample, with_rows
from r_bridge.tables import Packed, pack, unpack
from svcr_stats import aft, pool, svcr
from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.effects.populations import FittedCodes, Subgroups
from svcr_stats.effects.standardising import standardise
from svcr_stats.formula.outcomes import read_others
from svcr_stats.samples.pieces import first_pieces
from svcr_stats.samples.sample import as_new_groups
from svcr_stats.validation import residuals as residuals_of
from svcr_stats.validation.held_out import HeldOut
from svcr_stats.validation.nested import in_turn, nested_table
from svcr_stats.validation.observed_curves import expected_curve, observed_incidence, outliving
from svcr_stats.validation.scores import validate


def standard_errors(saved: bytes, new: Packed, q: Any) -> Floats:
    """Of the linear predictor or, with `q`, of the quantiles on the model's scale."""
    fit = open_fit(saved).predictive_model
    rows = fit.read(new_rows(new))

    def values(causes: Sequence[Distribution]) -> Floats:
        if q is None:
            return causes[0].location[:, None]
        return replace(causes[0], log=False).quantile(q[None])

    return np.vstack([fit.estimate(values, rows.part(cut)).se for cut in row_blocks(len(rows))])


def summary(saved: bytes) -> str:
    return str(open_fit(saved).summary())


def limits(saved: bytes, alpha: Floats) -> Floats:
    return np.asarray(open_fit(saved).conf_int(alpha.item()))


def basis(saved: bytes, new: Packed) -> Packed:
    """The linear predictor without its offset, and its errors as loadings on standard normals."""
    fit = open_fit(saved).predictive_model
    rows = fit.read(new_rows(new))
    found = fit.estimate(lambda causes: causes[0].location[:, None], rows)
    return {
        "f": found.value[:, 0] - rows.offset,
        "loadings": found.loadings[:, 0],
        "own": found.own[:, 0],
    }


def unbend(saved: bytes, f: Floats) -> Floats:
    """The median at each linear predictor, on the scale before it was bent."""
    return np.asarray(open_fit(saved).predictive_model.only.bend.inverse(f))


class _FitsDifferently(ValueError):
    """The rows of a fit that an earlier version made no longer give that fit."""


def _live(saved: bytes, fitted: Packed) -> Any:
    """The fit made again from its rows, which gives what a file cannot hold."""
    return _live_from(saved, wire.encode(fitted))


@lru_cache(2)  # as for the two of an anova
def _live_from(saved: bytes, message: bytes) -> Any:
    fitted = wire.decode(message)
    stored = open_fit(saved)
    if "data" in fitted and stored.predictive_model.transitions[0].family:
        fit = aft(read_sample(fitted["data"]), **aft_options(stored))
    elif "data" in fitted:
        fit = svcr(read_sample(fitted["data"]), **plain(fitted["options"]))
    else:
        fit = refit_inputs(stored, fitted["refit"], fitted["rows"], {})
    if stored.data.provenance.cause and fit.causes:
        fit = {str(c): part for c, part in fit.causes.items()}[stored.data.provenance.cause]
    pairs = zip(fit.predictive_model.transitions, stored.predictive_model.transitions, strict=True)
    if not all(
        np.allclose(a.location(a.sample), b.location(a.sample), atol=1e-4) for a, b in pairs
    ):
        raise _FitsDifferently(
            "This version fits these rows differently. Call update() on the fit first."
        )
    return fit


def residuals(saved: bytes, fitted: Packed, type: list[str]) -> Packed:
    if type == ["dfbeta"]:
        fit = _live(saved, fitted)
        rows, values = fit.sample, residuals_of.dfbeta(fit.predictive_model.only).to_numpy()
    else:
        rows = fitted_rows(fit := open_fit(saved), fitted)
        if type == ["matrix"]:
            values = residuals_of.likelihood_derivatives(fit.predictive_model.only, rows)
        else:
            values = residuals_of.residuals(fit.predictive_model.only, rows, type[0]).to_numpy()
    positions = rows.positions if "data" in fitted else np.arange(len(rows))
    return {"values": values, "positions": positions + 1}


def anova(fits: Packed) -> Packed:
    if len(fits) == 1:
        return pack(nested_table(in_turn(_live(**fits["1"]).predictive_model)))
    models = [with_rows(**each) for each in fits.values()]
    for k, each in enumerate(fits.values()):  # a score test fits the rows again
        if any(t.score_tests and t.score_tests.z for t in models[k].transitions):
            models[k] = _live(**each).predictive_model
    return pack(nested_table(models))


def marginal(each: Packed, options: Packed) -> Packed:
    """Of one fit, or pooled over those of several imputations."""
    asked = plain(options)
    reference, scale = asked.pop("reference"), asked.pop("scale")
    effects = [_standardised(**request, asked=asked) for request in each.values()]
    effect: Any = pool(effects) if len(effects) > 1 else effects[0]
    is_compared = len(each["1"]["settings"]) > 1
    return {
        "estimates": pack(effect.estimates),
        "contrasts": pack(effect.contrasts(reference, scale) if is_compared else None),
        "interaction": pack(effect.interaction(scale) if is_compared and effect.by else None),
        "text": str(effect.summary(reference, scale)),
    }


def _standardised(
    saved: bytes,
    people: Packed,
    variable: list[str],
    settings: Packed,
    by: Packed,
    own: Packed | None,
    asked: dict[str, Any],
) -> Any:
    """`people` are the fitted rows, or weights; `by` and each setting have a row for each of them.

    `own` holds the fitted rows, with their levels and subgroups, if those are to get own curves.
    """
    try:
        fit = _live(saved, own["fitted"]) if own else open_fit(saved)
    except _FitsDifferently:  # so the saved fit is used as it stands
        fit, own = open_fit(saved), None
    rows = {level: fit.predictive_model.read(new_rows(new)) for level, new in settings.items()}
    if "weights" in people:
        first = next(iter(rows.values()))
        sample = read_others(
            fit.design,
            fit.data.provenance,
            first,
            outcomes=False,
            weights=people["weights"],
            weight_type=people["weight_type"][0],
        )
        at = sample.positions
    else:
        sample = first_pieces(fitted_rows(fit, people["fitted"]))
        at = np.searchsorted(people["used"] - 1, sample.positions)
    subgroups = Subgroups.of(by["name"][0], by["labels"], by["codes"][at] - 1)
    if own:
        codes = np.full((2, fit.data.provenance.rows_given), -1)
        codes[:, own["used"].astype(np.intp) - 1] = own["levels"] - 1, own["subgroups"] - 1
        subgroups = replace(subgroups, fitted=FittedCodes(*codes))
    settings = {level: each.part(at) for level, each in rows.items()}
    return standardise(fit.predictive_model, sample, variable[0], settings, subgroups, **asked)


def constancy(saved: bytes, fitted: Packed) -> Packed:
    return pack(_live(saved, fitted).test_constancy())


def validation(saved: bytes, rows: Packed, options: Packed) -> Packed:
    fit, asked = open_fit(saved), plain(options)
    groups, thresholds = asked.pop("groups"), asked.pop("thresholds")
    if "cv" in asked:
        result = _live(saved, rows["fitted"]).validate(**asked)
    elif "frame" in rows:
        result = fit.validate(
            unpack(rows["frame"]),
            weights=rows["weights"],
            weight_type=rows["weight_type"][0],
            entry=rows["entry"],
            **asked,
        )
    else:
        sample = (
            as_new_groups(fitted_rows(fit, rows["fitted"]).as_read)
            if "fitted" in rows
            else read_sample(rows["data"])
        )
        result = validate(HeldOut.of(fit.predictive_model, sample), **asked)
    has_risks = result.table["time"].notna().any()
    return {
        "table": pack(result.table),
        "calibration": pack(result.calibration(groups) if has_risks else None),
        "decision_curve": pack(result.decision_curve(thresholds) if has_risks else None),
        "text": str(result),
    }


def incidence(saved: bytes, fitted: Packed, times: Any, given: Any) -> Packed:
    """Each cause's curve in the fitted rows, by the model and by Aalen and Johansen."""
    fit = open_fit(saved)
    rows, causes = outliving(fitted_rows(fit, fitted), plain(given)), range(len(fit.causes))
    observed = [observed_incidence(rows, k) for k in causes]
    return {
        "model": np.column_stack(
            [expected_curve(fit.predictive_model, rows, times, k).value for k in causes]
        ),
        "times": observed[0].times,
        "observed": np.column_stack([steps.values for steps in observed]),
    }

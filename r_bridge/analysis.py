"""What R asks about a fit that it holds: tables, residuals, tests, effects and validation."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from r_bridge.held import Held
from r_bridge.requests import new_rows, plain, read_sample
from r_bridge.tables import Packed, pack, unpack
from svcr_stats import Interval
from svcr_stats.arrays import Floats
from svcr_stats.classical.aft import AFTModel
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.effects.pooled import pooled_effects
from svcr_stats.effects.populations import FittedCodes, Subgroups
from svcr_stats.effects.standardising import fitted_people, standardise
from svcr_stats.formula.outcomes import read_others
from svcr_stats.models.svcr import SVCRModel
from svcr_stats.models.transition import Transition
from svcr_stats.validation import residuals as residuals_of
from svcr_stats.validation.held_out import hold_out
from svcr_stats.validation.nested import in_turn, nested_table
from svcr_stats.validation.observed_curves import expected_curve, observed_incidence, outliving
from svcr_stats.validation.observed_histories import count_curves, state_curves
from svcr_stats.validation.scores import validate


def tests(fit: Held) -> Packed:
    """Of the coefficients, and of the logs of the scales: each one's value, se, z and p."""
    whole, found = fit.whole, dict.fromkeys(["coefficients", "df", "terms"])
    if hasattr(whole.predictive_model.only, "params"):
        table, terms = whole.coefficient_table, whole.wald_test_terms().to_numpy(float)[:, :2]
        coefficients = _tested(table.params.to_numpy(), table.se, table.pvalues)
        found = {"coefficients": coefficients, "df": table.own_df, "terms": terms}
    values, se = (logs := log_scales(whole.predictive_model.only)).to_numpy().T
    p = 2 * special.stdtr(whole.data.df, -np.abs(values / se))
    return found | {
        "scales": _tested(values, se, p),
        "scale_names": [f"Log({name})" for name in logs.index],
    }


def _tested(values: Floats, se: Floats, p: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.column_stack([values, se, values / se, p])


def log_scales(only: Transition) -> pd.DataFrame:
    """As survreg has them, without one that is fixed."""
    is_fixed = isinstance(only, AFTModel) and only.options.known_scale
    return only.log_scales()[: 0 if is_fixed else None]


def likelihood(fit: Held) -> Packed:
    only = fit.whole.predictive_model.only
    events = only.diagnostics.expected_events if isinstance(only, SVCRModel) else None
    return {"value": only.llf, "df": only.parameters, "expected_events": events}


def residuals(fit: Held, type: list[str]) -> Packed:
    _check_a_row_each(fit)
    if type == ["dfbeta"]:
        values = residuals_of.dfbeta(fit.live.predictive_model.only).to_numpy()
    elif type == ["matrix"]:
        values = residuals_of.likelihood_derivatives(fit.with_rows.only, fit.rows)
    else:
        values = residuals_of.residuals(fit.with_rows.only, fit.rows, type[0]).to_numpy()
    return {"values": values, "positions": fit.places + 1}


def _check_a_row_each(fit: Held) -> None:
    if fit.saved.data.provenance.landmarks:
        raise ValueError("With landmarks, a row is fitted once for each. Use svcr_validate().")


def scored(fit: Held, data: Packed | None) -> Packed:
    """The fitted rows, or those of other `data`, as survival's functions take them."""
    _check_a_row_each(fit)
    model = fit.with_rows if data is None else fit.saved.predictive_model
    rows, cause = (
        model.sample.as_read if data is None else read_sample(data),
        model.data.provenance.cause,
    )
    if rows.has_competing_causes and cause:
        rows = next(part for part in rows.by_cause().values() if part.provenance.cause == cause)
    y, terms = Interval(rows.y.lower, rows.y.upper), getattr(model.design.auxiliary, "terms", ())
    y.entry = None if np.any(rows.y.kind > 1) else rows.y.entry  # which Surv cannot hold with those
    strata = rows.auxiliary[:, [c for term in terms if term.is_strata for c in term.columns]]
    return {
        "y": pack(y),
        "x": model.only.location(rows).round(10),
        "weights": rows.weights if rows.provenance.weight_type else None,
        "cluster": rows.clusters,
        "strata": np.unique(strata, axis=0, return_inverse=True)[1].ravel()
        if strata.size
        else None,
    }


def anova(fits: Packed) -> Packed:
    each = [Held(**one) for one in fits.values()]
    if len(each) == 1:
        return pack(nested_table(in_turn(each[0].live.predictive_model)))
    return pack(nested_table([fit.for_tests() for fit in each]))


def marginal(each: Packed, options: Packed) -> Packed:
    """Of one fit, or pooled over those of several imputations."""
    asked = plain(options)
    reference, scale = asked.pop("reference"), asked.pop("scale")
    requests = [request | {"fit": Held(**request["fit"])} for request in each.values()]
    effect = pooled_effects([_standardised(**request, asked=asked) for request in requests])
    is_compared = len(each["1"]["settings"]) > 1
    return {
        "estimates": pack(effect.estimates),
        "contrasts": pack(effect.contrasts(reference, scale) if is_compared else None),
        "interaction": pack(effect.interaction(scale) if is_compared and effect.by else None),
        "text": str(effect.summary(reference, scale)),
    }


def _standardised(
    fit: Held,
    used: Floats | None,
    weights: Packed | None,
    variable: list[str],
    settings: Packed,
    by: Packed,
    own: Packed | None,
    asked: dict[str, Any],
) -> MarginalEffects:
    """The people are the fitted rows that R `used`, or other rows with these `weights`.

    `by` and each setting have a row for each of them. `own` holds the fitted rows' levels and
    subgroups, if those are to get curves of their own.
    """
    model = (fit.live if own else fit.saved).predictive_model
    rows = {level: model.read(new_rows(new)) for level, new in settings.items()}
    if weights:
        reading = {"weights": weights["values"], "weight_type": weights["type"][0]}
        first = next(iter(rows.values()))
        people = read_others(model.design, model.data.provenance, first, outcomes=False, **reading)
        at = people.positions
    else:
        people = fitted_people(model, fit.rows, asked["given"])
        at = np.searchsorted(np.asarray(used) - 1, people.positions)
    subgroups = Subgroups.of(by["name"][0], by["labels"], by["codes"][at] - 1)
    if own and model.rows is not None:
        codes = np.full((2, model.data.provenance.rows_given), -1)
        codes[:, np.asarray(used, np.intp) - 1] = own["levels"] - 1, own["subgroups"] - 1
        subgroups = replace(subgroups, fitted=FittedCodes(*codes))
    settings = {level: each.part(at) for level, each in rows.items()}
    return standardise(model, people, variable[0], settings, subgroups, **asked)


def validation(fit: Held, new: Packed | None, reading: Packed, options: Packed) -> Packed:
    """`new` is a table for a fit from Python to read, or rows that R has read."""
    asked = plain(options)
    groups, thresholds, cv, seed = map(asked.pop, ("groups", "thresholds", "cv", "seed"))
    data = new and (unpack(new["frame"]) if "frame" in new else read_sample(new))
    model = fit.with_rows if cv is None and new is None else fit.saved.predictive_model
    model = fit.live.predictive_model if cv is not None and new is None else model
    reading = reading | {"y": None, "weight_type": reading["weight_type"][0]}
    scoring = asked.pop("cause"), asked.pop("given")
    result = validate(hold_out(model, data, cv, seed, None, reading, *scoring), **asked)
    has_risks = result.table["time"].notna().any()
    return {
        "table": pack(result.table),
        "calibration": pack(result.calibration(groups) if has_risks else None),
        "decision_curve": pack(result.decision_curve(thresholds) if has_risks else None),
        "text": str(result),
    }


def incidence(fit: Held, times: Any, given: Any) -> Packed:
    """Each cause's curve in the fitted rows, by the model and by Aalen and Johansen."""
    rows = outliving(model := fit.with_rows, fit.rows, plain(given))
    observed = [observed_incidence(rows, k) for k in range(len(model.causes))]
    curves = [expected_curve(model, rows, times, k).value for k in range(len(observed))]
    return {
        "model": np.column_stack(curves),
        "times": observed[0].times,
        "observed": np.column_stack([steps.values for steps in observed]),
    }


def states(fit: Held, given: Any) -> Packed:
    return state_curves(fit.with_rows, plain(given))._asdict()


def mean_count(fit: Held, used: Floats, codes: Floats, options: Packed) -> Packed:
    """`codes` has the group of each row that R `used`, from 1."""
    groups = codes[np.searchsorted(used - 1, fit.places)]
    each = {k: fit.rows.take(np.flatnonzero(groups == k)) for k in np.unique(groups[groups > 0])}
    return {
        f"{k:.0f}": count_curves(fit.with_rows, rows, **plain(options))._asdict()
        for k, rows in each.items()
    }

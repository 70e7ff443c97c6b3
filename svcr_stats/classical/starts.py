"""Where lifelines' parametric fitters start, where their knots lie, and what covariates enter.

From its own starts a fitter may stall far from its maximum and report success. Most of them contain
Weibull's model, whose fit is quick and sure.
"""

from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.classical.lifelines_fits import FAMILY_FITTERS, TIGHT, starting_point
from svcr_stats.classical.likelihood import fit_family
from svcr_stats.samples.bounds import Bounds

# At their own 1e-6 splines and pieces may never leave their start. At `TIGHT` splines seldom end.
_FOR_SPLINES = {"ftol": 1e-9, "maxiter": 1000}
_FEW_EXACT = 4  # with no more exact times, lifelines takes knots from lower bounds, which may be 0
_OUTER_KNOTS = 5, 95  # lifelines' percentiles


def place_knots(fitter: Any, y: Bounds, unit: float) -> None:
    """Put its knots or breakpoints in this unit. On visits, knots go among the events' bounds."""
    import lifelines

    is_crc = isinstance(fitter, lifelines.CRCSplineFitter)  # whose knots are logs, and one fewer
    if getattr(fitter, "breakpoints", None) is not None and unit != 1:
        fitter.breakpoints = np.divide(fitter.breakpoints, unit)
    if not is_crc and getattr(fitter, "baseline_estimation_method", "") != "spline":
        return
    if fitter.knots is not None:
        given = np.array(fitter.knots)
        fitter.knots = given - np.log(unit) if is_crc else given / unit
    elif np.any(y.kind > 1) and len(np.unique(y.lower[y.exact])) <= _FEW_EXACT:
        ends = np.unique([y.lower[y.kind != 1], y.upper[y.kind != 1]]) / unit
        shares = np.linspace(*_OUTER_KNOTS, fitter.n_baseline_knots + (not is_crc))
        knots = np.percentile(ends[ends > 0], shares)
        fitter.knots = np.log(knots) if is_crc else knots


def defaults(
    fitter: Any, frame: pd.DataFrame, y: Bounds, counts: Floats, strata: list[str] | None
) -> dict[str, Any]:
    """Options for its ``fit``, given log times `y`. The covariates act on the location alone."""
    import lifelines

    def start(errors: str, columns: pd.DataFrame) -> dict[str, Floats]:
        X = columns.to_numpy()
        return starting_point(fit_family(y, X, counts, errors).params, X, errors)

    if isinstance(fitter, lifelines.fitters.ParametericAFTRegressionFitter):
        families = {name: errors for errors, (name, *_) in FAMILY_FITTERS.items()}
        errors = families.get(type(fitter).__name__)
        if not errors or fitter.model_ancillary:
            return {}
        return {"initial_point": start(errors, frame.sort_index(axis=1)), "fit_options": TIGHT}

    location, log_shape = start("extreme", frame.drop(columns=strata or [])).values()
    shape = np.exp(log_shape)
    beta = -shape * location  # log H = x'beta + shape log t, with the intercept last

    def pieces() -> Floats:
        """What the log hazard adds to x'beta in the middle of each piece, within the data."""
        seen = np.exp(y.middle)
        edges = np.clip([0, *fitter.breakpoints, np.inf], seen.min(), seen.max())
        return np.asarray(log_shape + (shape - 1) * np.log((edges[:-1] + edges[1:]) / 2))

    if isinstance(fitter, lifelines.CoxPHFitter):
        if fitter.baseline_estimation_method == "spline":
            baseline = dict(enumerate(shape * (np.arange(fitter.n_baseline_knots) == 0), 1))
        else:  # each piece is relative to the first
            first, *later = pieces()
            baseline, beta[-1] = dict(enumerate(later - first, 2)), beta[-1] + first
        by_name = [baseline[k] for k in sorted(baseline, key="{}_".format)]  # as lifelines has them
        count = len(frame[strata].drop_duplicates()) if strata else 1
        return {"initial_point": np.append(beta, by_name * count), "fit_options": _FOR_SPLINES}

    fitter.fit_intercept = True
    if isinstance(fitter, lifelines.PiecewiseExponentialRegressionFitter):
        intercepts = beta[-1] + pieces()
        point = {f"lambda_{k}_": -np.append(beta[:-1], b) for k, b in enumerate(intercepts)}
        return {"initial_point": point, "fit_options": _FOR_SPLINES}
    if isinstance(fitter, lifelines.CRCSplineFitter):
        point = {f"gamma{k}_": shape * (k == 1) for k in range(fitter.n_baseline_knots)}
        point["gamma0_"], location[-1] = beta[-1:], 0  # so that the knots stay put
        point["beta_"] = location
    elif isinstance(fitter, lifelines.GeneralizedGammaRegressionFitter):
        point = {"mu_": location, "sigma_": -log_shape, "lambda_": np.ones(1)}
    else:
        return {}
    regressors = {name: list(frame) if point[name] is location else "1" for name in sorted(point)}
    return {"regressors": regressors, "initial_point": point, "fit_options": _FOR_SPLINES}

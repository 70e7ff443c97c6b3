"""Where lifelines' parametric fitters start, and which of their parameters the covariates enter.

From its own starts a fitter may stall far from its maximum and report success. Most of them contain
Weibull's model, whose fit is quick and sure.
"""

from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.classical.lifelines_fits import FAMILY_FITTERS, TIGHT, starting_point
from svcr_stats.data.bounds import Bounds

# At their own 1e-6 the spline fitters may never leave their start, and at `TIGHT` they seldom end.
_FOR_SPLINES = {"ftol": 1e-9, "maxiter": 1000}


def defaults(
    fitter: Any, frame: pd.DataFrame, y: Bounds, counts: Floats, strata: list[str] | None
) -> dict[str, Any]:
    """Options for its ``fit``, given log times `y`. The covariates act on the location alone."""
    import lifelines

    from svcr_stats.classical.likelihood import fit_family

    def start(errors: str, columns: pd.DataFrame) -> dict[str, Floats]:
        X = columns.to_numpy()
        return starting_point(fit_family(y, X, counts, errors, False).params, X, errors)

    if isinstance(fitter, lifelines.fitters.ParametericAFTRegressionFitter):
        families = {name: errors for errors, (name, *_) in FAMILY_FITTERS.items()}
        errors = families.get(type(fitter).__name__)
        if not errors or fitter.model_ancillary or not fitter.fit_intercept:
            return {}
        return {"initial_point": start(errors, frame.sort_index(axis=1)), "fit_options": TIGHT}

    location, log_shape = start("extreme", frame.drop(columns=strata or [])).values()
    shape = np.exp(log_shape)
    if isinstance(fitter, lifelines.CoxPHFitter):
        if fitter.baseline_estimation_method != "spline":
            return {}
        # log H = x'beta + phi1 log t + the spline's other terms, with the phis in order of name.
        names = sorted(f"phi{k + 1}_" for k in range(fitter.n_baseline_knots))
        count = len(frame[strata].drop_duplicates()) if strata else 1
        phis = np.tile(shape * (np.array(names) == "phi1_"), count)
        return {"initial_point": np.append(-shape * location, phis), "fit_options": _FOR_SPLINES}

    fitter.fit_intercept = True
    if isinstance(fitter, lifelines.CRCSplineFitter):
        point = {f"gamma{k}_": shape * (k == 1) for k in range(fitter.n_baseline_knots)}
        point["gamma0_"], location[-1] = -shape * location[-1], 0  # so that the knots stay put
        point["beta_"] = location
    elif isinstance(fitter, lifelines.GeneralizedGammaRegressionFitter):
        point = {"mu_": location, "sigma_": -log_shape, "lambda_": np.ones(1)}
    else:
        return {}
    regressors = {name: list(frame) if point[name] is location else "1" for name in sorted(point)}
    return {"regressors": regressors, "initial_point": point, "fit_options": _FOR_SPLINES}

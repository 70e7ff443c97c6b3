"""A lifelines model for any location-scale family. Importing this module imports lifelines.

lifelines works on positive times, so it is handed ``exp(z)`` for a response z that is centred and
scaled. The normal and logistic families then need no fitter of their own.
"""

import warnings
from typing import Any

import autograd.numpy as anp
import numpy as np
import pandas as pd
from autograd.scipy.stats import norm
from lifelines.exceptions import ConvergenceError
from lifelines.fitters import ParametricRegressionFitter

from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds

_ENDLESS = 1e25  # what lifelines makes of an infinite upper bound


class _LocationScale(ParametricRegressionFitter):
    _scipy_fit_method = "SLSQP"

    def __init__(self, errors: str, fixed_scale: float | None) -> None:
        super().__init__()
        self.errors, self.fixed_scale = errors, fixed_scale
        self._fitted_parameter_names = ["mu_"] if fixed_scale else ["mu_", "sigma_"]

    def _standardise(self, params: Any, T: Any, Xs: Any) -> tuple[Any, Any]:
        log_scale = np.log(self.fixed_scale) if self.fixed_scale else params["sigma_"][0]
        return (anp.log(T) - anp.dot(Xs["mu_"], params["mu_"])) * anp.exp(-log_scale), log_scale

    def _cumulative_hazard(self, params: Any, T: Any, Xs: Any) -> Any:
        z, _ = self._standardise(params, T, Xs)
        if self.errors == "extreme":
            return anp.exp(anp.minimum(z, 300))
        return -norm.logcdf(-z) if self.errors == "normal" else anp.logaddexp(0, z)

    def _log_hazard(self, params: Any, T: Any, Xs: Any) -> Any:
        z, log_scale = self._standardise(params, T, Xs)
        if self.errors == "normal":
            z = norm.logpdf(z) - norm.logcdf(-z)
        elif self.errors == "logistic":
            z = -anp.logaddexp(0, -z)
        return z - log_scale - anp.log(T)

    def _log_likelihood_interval_censoring(
        self, params: Any, Ts: Any, E: Any, W: Any, entries: Any, Xs: Any
    ) -> Any:
        """In logs. lifelines' own subtracts probabilities, which loses a row far out in a tail."""
        lower, upper = Ts
        opens, closes = lower > 0, (upper < _ENDLESS) & ~E
        start = opens * self._cumulative_hazard(params, np.where(opens, lower, 1), Xs)
        end = self._cumulative_hazard(params, np.where(closes, upper, 1), Xs)
        width = anp.where(closes, anp.maximum(end - start, 1e-300), 1)
        density = E * self._log_hazard(params, np.where(E, lower, 1), Xs)
        return anp.sum(W * (density - start + closes * anp.log(-anp.expm1(-width)))) / W.sum()


def maximise(
    y: Bounds, X: Floats, weights: Floats, errors: str, fixed_scale: float | None
) -> tuple[Floats, Floats]:
    """The intercept, the slopes and any log scale, with their covariance. `X` is standardised."""
    centre, spread = y.centre_and_spread(weights)
    ends = np.concatenate([y.lower, y.upper])
    # The start, with a scale of one unit, then leaves no row far out in a tail.
    unit = max(spread, np.abs(ends[np.isfinite(ends)] - centre).max() / 3, fixed_scale or 0)
    columns = ["one", *(f"x{j}" for j in range(X.shape[1]))]
    frame = pd.DataFrame(np.column_stack([np.ones(len(X)), X]), columns=columns)
    frame["lower"], frame["upper"] = (np.exp((end - centre) / unit) for end in (y.lower, y.upper))
    frame["weight"] = weights
    model = _LocationScale(errors, fixed_scale and fixed_scale / unit)
    options = {
        "regressors": dict(zip(model._fitted_parameter_names, [columns, ["one"]], strict=False)),
        "weights_col": "weight",
        "fit_options": {"ftol": 1e-15, "maxiter": 1000},
    }
    try:
        # Its warnings concern weights, scaling and pandas, all of which are handled here.
        with warnings.catch_warnings(action="ignore"):
            model.fit_interval_censoring(frame, "lower", "upper", **options)
    except ConvergenceError:
        raise ValueError(
            "The AFT likelihood has no maximum that lifelines can find. Use fewer terms, or "
            "another distribution."
        ) from None
    stretch = np.where(np.arange(len(model.params_)) < len(columns), unit, 1)
    params = model.params_.to_numpy() * stretch
    params[0] += centre
    params[len(columns) :] += np.log(unit)
    return params, model.variance_matrix_.to_numpy() * np.outer(stretch, stretch)

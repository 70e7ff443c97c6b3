"""Calls to lifelines' fitters, which make the estimates of `compare`'s classical models."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.samples.bounds import Bounds
from svcr_stats.threads import lock_across_forks

# For each distribution of the errors: its fitter, the names of its location and its other
# parameter, and the sign that makes the latter a log scale.
FAMILY_FITTERS = {
    "extreme": ("WeibullAFTFitter", "lambda_", "rho_", -1),
    "normal": ("LogNormalAFTFitter", "mu_", "sigma_", 1),
    "logistic": ("LogLogisticAFTFitter", "alpha_", "beta_", -1),
}
# lifelines holds times between about e^-46 and e^57. Log times within this of 0, with a scale of at
# most 1, leave no probability beyond those.
_MOST_LOG_TIME = 10.0
_NEAR_ZERO = 1e-20  # for an interval's open lower end, as the log-normal fitter fails at 0
TIGHT = {"ftol": 1e-11}  # the log-logistic fitter's own 1e-6 can stop whole standard errors short

_LOCK = lock_across_forks()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """lifelines swaps the process's warning filters for ones that ignore all, and pandas swaps
    them too. If two threads interleave such swaps, the last to finish puts back the wrong set."""
    with _LOCK:
        yield


@contextmanager
def quietly() -> Iterator[None]:
    """lifelines warns of its standard errors, which are not used. Only a failure is let out."""
    with one_at_a_time(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Newton-Raphson failed to converge")  # Cox's model
        yield


def fit_to(fitter: Any, X: pd.DataFrame, y: Bounds, weights: Floats, **options: Any) -> Any:
    """Fit it in place to the positive times `y`, by the method that suits. Call it `quietly`."""
    columns = {"weights_col": weights}
    if y.entry is not None:
        columns["entry_col"] = np.maximum(y.entry, 0)
    if np.any(y.kind > 1):
        method = fitter.fit_interval_censoring
        columns |= {"lower_bound_col": np.maximum(y.lower, _NEAR_ZERO), "upper_bound_col": y.upper}
    else:
        method, columns["duration_col"] = fitter.fit, y.lower
    columns["event_col"] = y.exact
    frame = X.assign(**{f"({role})": values for role, values in columns.items()})
    method(frame, **{role: f"({role})" for role in columns}, **options)
    return fitter


def numbered(X: Floats) -> pd.DataFrame:
    """With names that lifelines, which sorts them, leaves in order."""
    return pd.DataFrame(X, columns=[f"x{k:06}" for k in range(X.shape[1])])


def starting_point(params: Floats, X: Floats, errors: str) -> dict[str, Floats]:
    """An intercept, slopes and a log scale, as the family's fitter takes them.

    That is for columns over their standard deviations, with the intercept last.
    """
    _, location, other, sign = FAMILY_FITTERS[errors]
    slopes = params[1:-1] * X.std(axis=0, ddof=1)
    return {location: np.append(slopes, params[0]), other: sign * params[-1:]}


@quietly()
def family_estimates(y: Bounds, X: Floats, counts: Floats, errors: str, start: Floats) -> Floats:
    """The intercept, the slopes and the log scale of ``y = X b + scale * error``.

    lifelines is given the times ``exp((y - centre) / unit)``, whose model is of the same family.
    """
    import lifelines

    name, location, other, sign = FAMILY_FITTERS[errors]
    ends = np.concatenate([y.lower, y.upper, y.start])
    centre = (ends := ends[np.isfinite(ends)]).min() / 2 + ends.max() / 2
    unit = max(np.exp(start[-1]), (ends.max() - centre) / _MOST_LOG_TIME)
    lower, upper, entry = np.exp((np.array([y.lower, y.upper, y.start]) - centre) / unit)
    times = Bounds(np.where(lower > 0, lower, -np.inf), upper, None if y.entry is None else entry)
    moved = np.concatenate([start[:1] - centre, start[1:-1]]) / unit
    point = starting_point(np.append(moved, start[-1] - np.log(unit)), X, errors)
    fitter, frame = getattr(lifelines, name)(), numbered(X)
    found = fit_to(fitter, frame, times, counts, initial_point=point, fit_options=TIGHT).params_
    coefficients = unit * found[location][["Intercept", *frame]].to_numpy()
    coefficients[0] += centre
    return np.append(coefficients, sign * found[other]["Intercept"] + np.log(unit))

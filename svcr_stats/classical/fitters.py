"""A lifelines fitter of the user's own, as one of `compare`'s models."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.classical.cox import CoxModel
from svcr_stats.classical.lifelines_fits import fit_to, quietly
from svcr_stats.classical.lifelines_models import LifelinesModel
from svcr_stats.classical.starts import defaults, place_knots
from svcr_stats.data.time_scale import on_scale
from svcr_stats.metrics.nonparametric import Steps
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Sample, check_classical
from svcr_stats.samples.scaling import Scaling
from svcr_stats.specification.identification import independent_columns

# The middle event's time, as a fitter sees it. Searches stall from times in the hundreds; and from
# logs near 0 too, as their first steps are shares of those.
_MIDDLE_TIME = np.e
# lifelines' own columns, which it would confuse with covariates. All but the first are for strata.
_TAKEN = ("Intercept", "index", "P", "T", "E", "W")
# Aalen's regression is singular once a level has left, and lifelines then gives no one any hazard.
# This ridge is nothing beside one subject's weight, and well above round-off.
_AALEN_RIDGE = 1e-6
# On intervals lifelines clips survival here, so a row beyond it does not pull on the fit. Outliers
# may lie there; more than this share of the rows means that the search has stalled.
_LEAST_SURVIVAL, _OUTLIERS = 1e-12, 0.01


def is_from_lifelines(model: Any) -> bool:
    """Whether it is one of lifelines' fitters or their classes, or is derived from one."""
    kind = model if isinstance(model, type) else type(model)
    return any(base.__module__.partition(".")[0] == "lifelines" for base in kind.__mro__)


def check_fitter(model: Any) -> Any:
    """A copy that is ready to fit, made with its defaults if it is a class."""
    from lifelines.fitters import RegressionFitter
    from lifelines.utils import CovariateParameterMappings

    fitter = model() if isinstance(model, type) else copy(model)
    if not isinstance(fitter, RegressionFitter):
        raise TypeError(
            f"{type(fitter).__name__} takes no covariates. Give one of lifelines' regression "
            'fitters, such as WeibullAFTFitter; or "baseline" for one curve for all.'
        )
    vars(fitter).pop("_model", None)  # an earlier fit's, as are these, which stop the next
    if isinstance(vars(fitter).get("regressors"), CovariateParameterMappings):
        del fitter.regressors
    return fitter


def fit_fitter(fitter: Any, sample: Sample, **options: Any) -> LifelinesModel:
    """Fit a copy of it. `options` go to its ``fit``."""
    import lifelines

    fitter, options = deepcopy((fitter, options))  # Cox's fit writes into its initial point
    if isinstance(fitter, lifelines.CoxTimeVaryingFitter):  # which is CoxPHFitter without curves
        settings = {name: getattr(fitter, name) for name in ("penalizer", "l1_ratio", "strata")}
        fitter = lifelines.CoxPHFitter(**settings)
    is_cox = isinstance(fitter, lifelines.CoxPHFitter)
    if is_cox and fitter.baseline_estimation_method == "breslow":
        if fitter.strata or "strata" in options:
            return FitterModel(fitter, sample, options)
        return CoxModel(sample, fitter, **options)
    if is_cox or isinstance(fitter, lifelines.fitters.ParametricRegressionFitter):
        return ParametricModel(fitter, on_scale(sample, "log"), options)
    if isinstance(fitter, lifelines.AalenAdditiveFitter):
        fitter.coef_penalizer = fitter.coef_penalizer or _AALEN_RIDGE
        sample = _censored_at_events(sample)
    return FitterModel(fitter, sample, options)


def _censored_at_events(sample: Sample) -> Sample:
    """With each censoring moved back to the last event, and without the rows that precede all.

    The risk sets are the same, but Aalen's fitter lets a row leave them only at an event's time.
    """
    y = sample.y.tied()
    if y.entry is not None or np.any(y.kind > 1) or not y.exact.any():
        return sample  # to be refused
    events = np.unique(y.lower[y.exact])
    last = Steps(events, events, -np.inf)(y.lower)
    return replace(sample, y=Bounds(last, y.upper)).take(np.flatnonzero(last > -np.inf))


def _has_intercept(fitter: Any, options: dict[str, Any]) -> bool:
    """True unless the user says otherwise: lifelines' base class has none, but a formula has."""
    said = {**vars(type(fitter)), **vars(fitter), **options}.get("fit_intercept")
    return said is None or bool(said)


def _is_linear(fitter: Any, options: dict[str, Any], columns: tuple[str, ...]) -> bool:
    """Whether each parameter is an intercept plus slopes, and so the same model in any units."""
    regressors = options.get("regressors") or getattr(fitter, "regressors", None) or {}
    ancillary = options.get("ancillary")
    return _has_intercept(fitter, options) and all(
        isinstance(each, str) and {term.strip() for term in each.split("+")} <= {"1", *columns}
        for each in [*regressors.values(), "1" if isinstance(ancillary, bool | None) else ancillary]
    )


class FitterModel(LifelinesModel):
    """One whose curves are steps."""

    def __init__(self, fitter: Any, sample: Sample, options: dict[str, Any]) -> None:
        name = type(fitter).__name__
        check_classical(sample, name)
        if sample.offset.any():
            raise ValueError(f"{name} cannot take an offset.")
        super().__init__(sample)
        columns = sample.design.columns
        self._as_given = "initial_point" in options or not _is_linear(fitter, options, columns)
        self._scaling = Scaling.of(sample.X, sample.weights, "none" if self._as_given else "sd")
        X = self._scaling(sample.X)
        self._used = independent_columns(X / np.where(X.any(axis=0), np.linalg.norm(X, axis=0), 1))
        strata = options.get("strata", getattr(fitter, "strata", None))
        taken = _TAKEN if strata else _TAKEN[:1]
        self._names = {k: f'Q("{c}")' if (c := columns[k]) in taken else c for k in self._used}
        if strata:
            options = options | {"strata": self._columns_of(strata)}
        with quietly():
            self.fitter = self._fit(fitter, options)

    def _columns_of(self, strata: str | list[str]) -> list[str]:
        design, columns = self.sample.design, []
        for name in [strata] if isinstance(strata, str) else strata:
            terms = [t for t in design.terms if t.name in (name, f"factor({name})", f"C({name})")]
            if not terms:
                raise ValueError(f"The stratum {name!r} must be a term of the formula.")
            columns += [self._names[k] for k in terms[0].columns if k in self._names]
        return columns

    def _fit(self, fitter: Any, options: dict[str, Any]) -> Any:
        y = self.sample.y.tied()
        if y.entry is not None or np.any(y.kind > 1):
            raise ValueError(
                f"This {type(fitter).__name__} has curves only for right-censored times that are "
                "seen from the origin."
            )
        return fit_to(fitter, self._frame(self.sample.X), y, self.sample.counts, **options)

    def _frame(self, X: Floats) -> pd.DataFrame:
        return pd.DataFrame(self._scaling(X)[:, self._used], columns=list(self._names.values()))

    @quietly()
    def hazards(self, X: Floats, times: Floats) -> Floats:
        """The cumulative hazard: a row for each of X's, and a column a time."""
        curves = self.fitter.predict_cumulative_hazard(self._frame(X))
        known = curves.sort_index(axis=1).ffill().fillna(0).cummax().clip(lower=0)
        at = Steps(curves.index.to_numpy(), np.arange(len(curves)) + 1.0, 0)(times)
        return np.vstack([np.zeros(len(X)), known]).T[:, at.astype(int)]

    def function(self, X: Floats) -> Floats:
        """Minus the cumulative hazard at the middle event, so that larger means longer."""
        upper = self.sample.y.upper
        middle = np.median(upper[np.isfinite(upper)], keepdims=True)
        return np.concatenate([-self.hazards(X[c], middle)[:, 0] for c in row_blocks(len(X))])


class ParametricModel(FitterModel):
    """One with a density, and so a likelihood."""

    has_density = True

    def _fit(self, fitter: Any, options: dict[str, Any]) -> Any:
        frame, y, counts = self._frame(self.sample.X), self.sample.y, self.sample.counts
        # Strata share one intercept, so for them the unit is part of the model.
        keeps_times = "strata" in options or not type(fitter).__module__.startswith("lifelines.")
        middle = np.median(y.upper[np.isfinite(y.upper)])
        self.unit = 1.0 if keeps_times or self._as_given else float(middle / _MIDDLE_TIME)
        place_knots(fitter, y, self.unit)
        chosen = options.keys() & {"regressors", "ancillary"} or getattr(fitter, "regressors", None)
        if _has_intercept(fitter, options) and not chosen:
            in_units = self.sample.target.minus(np.log(self.unit))
            options = defaults(fitter, frame, in_units, counts, options.get("strata")) | options
        self.fitter = fit_to(fitter, frame, y.over(self.unit), counts, **options)
        if np.any(y.kind > 1):
            survival = np.exp(self.distribution(self.sample).log_survival(y.lower[:, None]))
            if np.mean(survival < _LEAST_SURVIVAL) > _OUTLIERS:
                raise ValueError(
                    f"{type(fitter).__name__} stalled where its likelihood is flat, far from these "
                    "times. Give it a nearer initial_point, or times in a larger unit."
                )
        weights = self.sample.weights
        llf = fitter.log_likelihood_ * weights.sum() / counts.sum()
        self.llf = float(llf - weights @ y.exact * np.log(self.unit))
        self.parameters = len(fitter.params_)
        return fitter

    @quietly()
    def hazards(self, X: Floats, times: Floats) -> Floats:
        is_inner = np.isfinite(times) & (times > 0)
        hazards = np.tile(np.where(times > 0, np.inf, 0), (len(X), 1))
        if is_inner.any():
            distinct, at = np.unique(times[is_inner] / self.unit, return_inverse=True)
            curves = self.fitter.predict_cumulative_hazard(self._frame(X), times=distinct)
            hazards[:, is_inner] = curves.sort_index(axis=1).to_numpy()[at].T
        return hazards

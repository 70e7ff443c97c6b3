"""Cox's model, fitted by lifelines."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.classical.lifelines_fits import fit_to, numbered, quietly
from svcr_stats.classical.lifelines_models import LifelinesModel
from svcr_stats.metrics.nonparametric import Steps, at_risk
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Sample, check_classical
from svcr_stats.samples.scaling import Scaling
from svcr_stats.specification.identification import check_not_wide, independent_columns

# A trace of a ridge, a thousandth of one event's information, keeps a level with no events finite.
_RIDGE = 1e-3
_RIDGES = 10  # on the way to that from all the events' information, if a fit from 0 fails


class CoxModel(LifelinesModel):
    """Efron's handling of ties and Breslow's baseline. `params` are log hazard ratios.

    The baseline is computed here, since lifelines' own leaves out late entry.
    """

    def __init__(self, sample: Sample, fitter: Any = None, **options: Any) -> None:
        from lifelines import CoxPHFitter

        if np.any(sample.y.kind > 1) or sample.offset.any():
            raise ValueError(
                "Cox's model here needs right-censored data and no offset. For other censoring, "
                'give CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=3).'
            )
        check_classical(sample, "Cox's model here")
        if fitter is None:
            check_not_wide(sample)
            fitter = CoxPHFitter(penalizer=_RIDGE / len(sample))  # which it multiplies by the rows
        super().__init__(sample)
        self.fitter, self._scaling = fitter, Scaling.of(sample.X, sample.weights)
        scaled, y = self._scaling(sample.X), sample.y.tied()
        used, self._slopes = independent_columns(scaled), np.zeros(scaled.shape[1])
        times, at = np.unique(y.lower, return_inverse=True)
        # Only the order of the times matters, and their ranks are positive, as lifelines needs.
        entry = None if y.entry is None else np.searchsorted(times, y.entry, "right") * 1.0
        ranks = Bounds(at + 1.0, np.where(y.exact, at + 1, np.inf), entry)
        if len(used):
            self._slopes[used] = _solve(fitter, scaled[:, used], ranks, sample.counts, options)
        present = at_risk(y, sample.weights * np.exp(scaled @ self._slopes), times)
        hazards = np.bincount(at, sample.weights * y.exact) / np.maximum(present, 1e-300)
        self._baseline = Steps(times, np.cumsum(hazards), 0.0)

    @property
    def params(self) -> pd.Series:
        return pd.Series(self._slopes / self._scaling.scale, list(self.design.columns))

    def function(self, X: Floats) -> Floats:
        """Minus the log relative hazard, so that larger means longer."""
        return np.asarray(np.clip(-self._scaling(X) @ self._slopes, -500, 500))

    def hazards(self, X: Floats, times: Floats) -> Floats:
        return np.outer(np.exp(-self.function(X)), self._baseline(times))


@quietly()
def _solve(fitter: Any, X: Floats, y: Bounds, counts: Floats, options: dict[str, Any]) -> Floats:
    """lifelines does not shorten a step that overshoots, as one from 0 may for a strong effect.

    It is then led to its maximum along ever lighter ridges, each fit the start of the next.
    """
    from lifelines.exceptions import ConvergenceError, ConvergenceWarning

    def slopes(**start: Floats) -> Floats:
        fit_to(fitter, numbered(X), y, counts, **options | start)
        return np.asarray(fitter.params_.sort_index())

    with suppress(ConvergenceError, ConvergenceWarning):
        return slopes()
    own, found = fitter.penalizer, np.zeros(X.shape[1])
    for ridge in (*np.geomspace(counts @ y.exact, _RIDGE, _RIDGES), 0):
        fitter.penalizer = own + ridge / len(X)
        found = slopes(initial_point=found * X.std(axis=0, ddof=1))
    return found

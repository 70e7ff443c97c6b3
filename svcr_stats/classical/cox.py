"""Cox's model, with just what a comparison asks of it."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.row_filter import check_one_spread
from svcr_stats.data.sample import Sample, rows_of, where_known
from svcr_stats.data.scaling import Scaling
from svcr_stats.formula.reader import read_formula
from svcr_stats.inference.identification import check_not_wide, independent_columns
from svcr_stats.metrics.nonparametric import Steps


def cox(formula: Any, data: Any = None) -> "CoxResults":
    return CoxResults(read_formula(formula, data))


class CoxResults:
    """Efron's handling of ties and Breslow's baseline. `params` are log hazard ratios."""

    def __init__(self, sample: Sample) -> None:
        from lifelines import CoxPHFitter

        if np.any(sample.y.kind > 1) or sample.offset.any():
            raise ValueError("Cox's model here needs right-censored data and no offset.")
        check_one_spread(sample, "Cox's model here")
        check_not_wide(sample)
        self.sample, self._scaling = sample, Scaling.of(sample.X, sample.weights)
        scaled, y = self._scaling(sample.X), sample.y
        used, self._slopes = independent_columns(scaled), np.zeros(scaled.shape[1])
        times, at = np.unique(y.lower, return_inverse=True)
        if len(used):
            frame = pd.DataFrame(scaled[:, used]).assign(t=at + 1, d=y.exact, w=sample.weights)
            # A trace of a ridge keeps a level with no events finite, and lifelines' full steps
            # overshoot on skewed covariates.
            fitted, steps = CoxPHFitter(penalizer=1e-4), {"step_size": 0.5}
            with warnings.catch_warnings(action="ignore"):
                fitted.fit(frame.rename(columns=str), "t", "d", weights_col="w", fit_options=steps)
            self._slopes[used] = fitted.params_
        at_risk = np.cumsum(np.bincount(at, sample.weights * np.exp(scaled @ self._slopes))[::-1])[
            ::-1
        ]
        self._baseline = Steps(
            times, np.exp(-np.cumsum(np.bincount(at, sample.weights * y.exact) / at_risk))
        )
        self.params = pd.Series(self._slopes / self._scaling.scale, list(sample.design.columns))

    def decision_function(self, new: Any) -> pd.Series:
        """Minus the log relative hazard, so that larger means longer."""
        rows = rows_of(new, self.sample.design)
        values = np.clip(-self._scaling(rows.X) @ self._slopes, -500, 500)
        return pd.Series(where_known(values, rows, self.sample.provenance), rows.index)

    def predict_survival(self, new: Any, times: Floats) -> pd.DataFrame:
        hazard = np.exp(-self.decision_function(new))
        return pd.DataFrame(
            self._baseline(times) ** hazard.to_numpy()[:, None], hazard.index, times
        )

    def predict(self, new: Any) -> pd.Series:
        """The median; infinite where the curve never falls to a half."""
        level = 0.5 ** np.exp(self.decision_function(new))
        median = np.append(self._baseline.times, np.inf)[
            np.searchsorted(-self._baseline.values, -level)
        ]
        return pd.Series(median, level.index).where(level.notna())

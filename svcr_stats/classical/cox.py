"""Cox's model, with just what a comparison asks of it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.classical.newton import Evaluation, maximise
from svcr_stats.data.row_filter import check_classical
from svcr_stats.data.sample import Sample, rows_of, where_known
from svcr_stats.data.scaling import Scaling
from svcr_stats.exceptions import warn_of_convergence
from svcr_stats.formula.reader import read_formula
from svcr_stats.inference.identification import check_not_wide, independent_columns
from svcr_stats.metrics.nonparametric import Steps

# A trace of a ridge, a thousandth of one event's information, keeps a level with no events finite.
_RIDGE = 1e-3


def cox(formula: Any, data: Any = None) -> "CoxResults":
    return CoxResults(read_formula(formula, data))


class CoxResults:
    """Efron's handling of ties and Breslow's baseline. `params` are log hazard ratios."""

    def __init__(self, sample: Sample) -> None:
        if np.any(sample.y.kind > 1) or sample.offset.any():
            raise ValueError("Cox's model here needs right-censored data and no offset.")
        check_classical(sample, "Cox's model here")
        check_not_wide(sample)
        self.sample, self._scaling = sample, Scaling.of(sample.X, sample.weights)
        scaled, y = self._scaling(sample.X), sample.y.tied()
        used, self._slopes = independent_columns(scaled), np.zeros(scaled.shape[1])
        times, at = np.unique(y.lower, return_inverse=True)
        risk_sets = _RiskSets(np.searchsorted(times, y.start, "right"), at)
        evaluate = partial(_partial_likelihood, scaled[:, used], risk_sets, y.exact, sample.counts)
        if len(used):
            self._slopes[used], _, converged = maximise(evaluate, np.zeros(len(used)))
            if not converged:
                warn_of_convergence("Cox's model did not converge. Use fewer terms.")
        at_risk = risk_sets.totals(sample.weights * np.exp(scaled @ self._slopes))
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


@dataclass(frozen=True, eq=False)
class _RiskSets:
    """For each row, the ranks of the first and the last time at which it is at risk."""

    first: Ints
    last: Ints

    def totals(self, values: Floats) -> Floats:
        """At each time, the sum of `values` over the rows at risk."""
        changes = np.zeros((self.last.max() + 2, *values.shape[1:]))
        np.add.at(changes, self.last + 1, values)
        np.subtract.at(changes, self.first, values)
        return np.asarray(np.cumsum(changes[::-1], axis=0)[::-1][1:])


def _partial_likelihood(
    X: Floats, risk_sets: _RiskSets, died: Bools, weights: Floats, slopes: Floats
) -> Evaluation:
    """Efron's: the k-th of d rows that die at one time has k / d of their risk taken off.

    As in R's ``coxph``, tied rows share their mean weight.
    """
    eta, at = X @ slopes, risk_sets.last
    eta -= eta.max()
    risk, times = weights * np.exp(eta), at.max() + 1
    moments = np.column_stack([np.ones(len(X)), X]) * risk[:, None]
    dying = np.zeros((times, moments.shape[1]))
    np.add.at(dying, at[died], moments[died])
    when, deaths = np.sort(at[died]), np.bincount(at[died], minlength=times)
    gone = (np.arange(len(when)) - np.searchsorted(when, when)) / deaths[when]
    share = np.bincount(at, weights * died)[when] / deaths[when]
    sums = risk_sets.totals(moments)[when] - gone[:, None] * dying[when]
    hazard, means = share / sums[:, 0], sums[:, 1:] / sums[:, :1]
    cumulative = np.append(0, np.cumsum(np.bincount(when, hazard, times)))
    exposure = cumulative[at + 1] - cumulative[risk_sets.first]
    expected = risk * (exposure - died * np.bincount(when, gone * hazard, times)[at])
    value = (weights * died) @ eta - share @ np.log(sums[:, 0]) - _RIDGE * slopes @ slopes / 2
    information = X.T * expected @ X - means.T * share @ means + _RIDGE * np.eye(len(slopes))
    return float(value), (weights * died - expected) @ X - _RIDGE * slopes, information

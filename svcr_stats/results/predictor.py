"""The prediction methods that SVCR and the AFT models share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import is_duration, read_numbers, read_probabilities, read_vector
from svcr_stats.data.frames import per_row
from svcr_stats.data.sample import Design, Rows, Sample, rows_of, where_known
from svcr_stats.errors.predictive import Distribution
from svcr_stats.inference.records import DataInfo
from svcr_stats.prediction import Prediction

MAX_CELLS = 100_000_000


class Predictor(ABC):
    """A fitted model that gives each subject a distribution of the response.

    `new` is a data frame with the model's covariates, or None for the rows that were fitted. Every
    result is on its index, with NaN where a covariate is missing.
    """

    design: Design
    data: DataInfo
    _errors_are_held_out = False  # if so, it already holds the error in estimating the median

    @property
    def follow_up(self) -> float:
        """The largest finite bound in the fitted data."""
        return self.data.follow_up

    @property
    @abstractmethod
    def sample(self) -> Sample:
        """The rows that were fitted."""

    @property
    def _as_fitted(self) -> Sample:
        """`sample`, with any values that the model read as intervals."""
        return self.sample

    @property
    @abstractmethod
    def _limits_df(self) -> float:
        """The degrees of freedom of Student's t in confidence limits."""

    @abstractmethod
    def _function(self, X: Floats) -> Floats: ...

    @abstractmethod
    def _distribution(self, rows: Rows) -> Distribution: ...

    @abstractmethod
    def _quantile_se(self, rows: Rows, error: Floats) -> Floats:
        """Standard errors, on the model's scale, of the quantiles at these (n, k) errors."""

    def _rows(self, new: Any) -> Rows:
        return self.sample if new is None else rows_of(new, self.design)

    def _check_units(self, **values: Any) -> None:
        """A duration is read in days, which must be known to be the response's unit."""
        for name, given in values.items():
            if not self.data.provenance.unit and given is not None and is_duration(given):
                raise ValueError(
                    f"{name} is a duration, but the response was given as plain numbers. Give "
                    f"{name} as numbers in the same unit."
                )

    def _location(self, rows: Rows) -> Floats:
        return where_known(self._function(rows.X) + rows.offset, rows, self.data.provenance)

    def decision_function(self, new: Any = None) -> pd.Series:
        """``f(x)`` plus any offset, on the model's scale: for `Surv`, on log time."""
        rows = self._rows(new)
        return pd.Series(self._location(rows), rows.index, name="score")

    def distribution(self, new: Any = None) -> Distribution:
        """Each subject's location and scale, and the error distribution."""
        rows = self._rows(new)
        return replace(self._distribution(rows), labels=rows.index)

    def predict(self, new: Any = None) -> pd.Series:
        """The median, in the response's units: larger means longer."""
        return self.predict_quantile(new, 0.5).iloc[:, 0].rename("median")

    def predict_quantile(self, new: Any = None, q: ArrayLike = 0.5) -> pd.DataFrame:
        """The time by which a share `q` has had the event: a row per subject, a column per `q`."""
        rows, shares = self._rows(new), read_probabilities(q, "q")
        _check_size(rows, shares)
        values = self._distribution(rows).quantile(shares[None])
        return pd.DataFrame(values, rows.index, pd.Index(shares, name="q"))

    def predict_survival(
        self, new: Any = None, times: ArrayLike | None = None, given: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The probability of surviving past each time: a row per subject, a column per time.

        Parameters
        ----------
        times : array_like, optional
            In the response's units, counted from the origin even with `given`. By default, 100
            times up to the longest follow-up: from 0 or, for a response that is no time, from
            its least bound.
        given : float or array_like, optional
            The time already survived, one for all or one a row. Up to it the probability is 1.
        """
        rows = self._rows(new)
        self._check_units(times=times, given=given)
        grid = (
            np.linspace(self.data.origin, self.follow_up, 101)[1:]
            if times is None
            else read_vector(times, "times")
        )
        _check_size(rows, grid)
        distribution = self._distribution(rows)
        log_survival = distribution.log_survival(grid[None])
        if given is not None:
            survived = _per_row(given, rows, "given")
            with np.errstate(invalid="ignore"):
                log_survival = log_survival - distribution.log_survival(survived)
            # Two underflowed tails leave NaN, and so does a missing covariate, which must stay.
            known = ~np.isnan(distribution.location[:, None] + survived)
            log_survival[known & np.isnan(log_survival)] = -np.inf
            log_survival[known & (grid <= survived)] = 0
        return pd.DataFrame(np.exp(log_survival), rows.index, pd.Index(grid, name="time"))

    def predict_rmst(self, new: Any = None, horizon: ArrayLike | None = None) -> pd.Series:
        """The restricted mean ``E[min(T, horizon)]``; by default up to the longest follow-up."""
        rows = self._rows(new)
        self._check_units(horizon=horizon)
        limit = _per_row(self.follow_up if horizon is None else horizon, rows, "horizon")
        if np.isinf(limit).any():
            raise ValueError("horizon must be finite: the data say nothing of the far tail.")
        return pd.Series(self._distribution(rows).restricted_mean(limit), rows.index, name="rmst")

    def get_prediction(
        self, new: Any = None, *, q: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> Prediction:
        """The median, the quantiles `q` or the survival at `times`, with their uncertainty."""
        if q is not None and times is not None:
            raise ValueError("Give q for quantiles or times for survival probabilities, not both.")
        rows = self._rows(new)
        self._check_units(times=times)
        _check_size(rows, times if q is None else q)
        return Prediction(
            index=rows.index,
            distribution=self._distribution(rows),
            quantile_se=lambda error: self._quantile_se(rows, error),
            errors_are_held_out=self._errors_are_held_out,
            data=self.data,
            df=self._limits_df,
            q=None if q is None else read_probabilities(q, "q"),
            times=None if times is None else read_vector(times, "times"),
        )


def _check_size(rows: Rows, columns: Any) -> None:
    cells = len(rows.index) * np.size(columns)
    if cells > MAX_CELLS:
        raise ValueError(
            f"{len(rows.index):,} rows by {np.size(columns):,} values are {8e-9 * cells:,.1f} GB, "
            f"over the limit of {MAX_CELLS:,} cells. Ask for fewer, or pass the rows in batches."
        )


def _per_row(values: Any, rows: Rows, name: str) -> Floats:
    """One value, or one a row, as a column."""
    if np.size(values) > 1:
        values = per_row(values, len(rows.index), rows.index, name)
    return read_numbers(values, name)[:, None]

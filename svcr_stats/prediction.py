"""The prediction methods that SVCR and the AFT models share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, stdtrit

from svcr_stats.arrays import Floats
from svcr_stats.columns import Column, read_column
from svcr_stats.distribution import Distribution
from svcr_stats.facts import DataFacts
from svcr_stats.frames import per_row
from svcr_stats.sample import Design, Rows, Sample, rows_of, where_known

MAX_CELLS = 100_000_000


class Predictor(ABC):
    """A fitted model that gives each subject a distribution of the response.

    `new` is a data frame with the model's covariates, or None for the rows that were fitted. Every
    result is on its index, with NaN where a covariate is missing.
    """

    design: Design
    data: DataFacts
    _law_is_held_out = False  # if so, it already holds the error in estimating the median

    @property
    def follow_up(self) -> float:
        """The largest finite bound in the fitted data."""
        return self.data.follow_up

    @property
    @abstractmethod
    def sample(self) -> Sample:
        """The rows that were fitted."""

    @abstractmethod
    def _function(self, X: Floats) -> Floats: ...

    @abstractmethod
    def _distribution(self, rows: Rows) -> Distribution: ...

    @abstractmethod
    def _quantile_se(self, rows: Rows, error: Floats) -> Floats:
        """Standard errors, on the model's scale, of the quantiles at these (n, k) errors."""

    def _rows(self, new: Any) -> Rows:
        return self.sample if new is None else rows_of(new, self.design)

    def _location(self, rows: Rows) -> Floats:
        return where_known(self._function(rows.X) + rows.offset, rows, self.data.record)

    def decision_function(self, new: Any = None) -> pd.Series:
        """``f(x)`` plus any offset, on the model's scale: for `Surv`, on log time."""
        rows = self._rows(new)
        return pd.Series(self._location(rows), rows.index, name="score")

    def distribution(self, new: Any = None) -> Distribution:
        """Each subject's location and scale, and the law of the errors."""
        return self._distribution(self._rows(new))

    def predict(self, new: Any = None) -> pd.Series:
        """The median, in the response's units: larger means longer."""
        return self.predict_quantile(new, 0.5).iloc[:, 0].rename("median")

    def predict_quantile(self, new: Any = None, q: ArrayLike = 0.5) -> pd.DataFrame:
        """The time by which a share `q` has had the event: a row per subject, a column per `q`."""
        rows, shares = self._rows(new), _probabilities(q, "q")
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
            times up to the longest follow-up.
        given : float or array_like, optional
            The time already survived, one for all or one a row. Up to it the probability is 1.
        """
        rows = self._rows(new)
        grid = np.linspace(0, self.follow_up, 101)[1:] if times is None else _vector(times, "times")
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
        limit = _per_row(self.follow_up if horizon is None else horizon, rows, "horizon")
        if np.isinf(limit).any():
            raise ValueError("horizon must be finite: the data say nothing of the far tail.")
        return pd.Series(self._distribution(rows).restricted_mean(limit), rows.index, name="rmst")

    def get_prediction(
        self, new: Any = None, *, q: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> "Prediction":
        """The median, the quantiles `q` or the survival at `times`, with their uncertainty."""
        if q is not None and times is not None:
            raise ValueError("Give q for quantiles or times for survival probabilities, not both.")
        rows = self._rows(new)
        _check_size(rows, times if q is None else q)
        return Prediction(
            index=rows.index,
            distribution=self._distribution(rows),
            quantile_se=lambda error: self._quantile_se(rows, error),
            law_is_held_out=self._law_is_held_out,
            follow_up=self.follow_up,
            q=None if q is None else _probabilities(q, "q"),
            times=None if times is None else _vector(times, "times"),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Predictions with their uncertainty; see `summary_frame`."""

    index: pd.Index
    distribution: Distribution
    quantile_se: Callable[[Floats], Floats]
    law_is_held_out: bool
    follow_up: float
    q: Floats | None
    times: Floats | None

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per subject, or per subject and `q` or time, on the subjects' index.

        Returns
        -------
        DataFrame
            The estimate (``median``; or ``q`` and ``quantile``; or ``time`` and ``survival``), its
            ``1 - alpha`` confidence limits ``ci_lower`` and ``ci_upper``, and ``extrapolated``,
            true where it lies beyond the longest follow-up. With the median come ``pi_lower`` and
            ``pi_upper``, which hold a new subject's response with probability ``1 - alpha``.
        """
        z = critical_value(alpha)
        if self.times is not None:
            return self._frame(self._survival(self.times[None], z))
        if self.q is not None:
            return self._frame({"q": self.q[None], **self._quantiles("quantile", self.q, z)})
        columns = self._quantiles("median", np.array([0.5]), z)
        extrapolated = columns.pop("extrapolated")
        tails = self.distribution.law.ppf(np.array([[alpha / 2, 1 - alpha / 2]]))
        # A new subject varies about a median that is itself uncertain.
        centre = self.distribution.law.ppf(np.full((len(self.index), 1), 0.5))
        unsure = np.nan_to_num(z * self.quantile_se(centre) / self.distribution.scale[:, None])
        reach = np.hypot(tails - centre, unsure * (not self.law_is_held_out)) * [-1, 1]
        lower, upper = np.hsplit(self.distribution.response(centre + reach), 2)
        return self._frame(
            {**columns, "pi_lower": lower, "pi_upper": upper, "extrapolated": extrapolated}
        )

    def _quantiles(self, name: str, q: Floats, z: float) -> dict[str, Any]:
        error = np.tile(self.distribution.law.ppf(q), (len(self.index), 1))
        margin = z * self.quantile_se(error) / self.distribution.scale[:, None]
        estimate = self.distribution.response(error)
        return {
            name: estimate,
            "ci_lower": self.distribution.response(error - margin),
            "ci_upper": self.distribution.response(error + margin),
            "extrapolated": estimate > self.follow_up,
        }

    def _survival(self, times: Floats, z: float) -> dict[str, Any]:
        law, error = self.distribution.law, self.distribution.error(times)
        with np.errstate(all="ignore"):
            survived, failed = law.logsf(error), law.logcdf(error)
            certain = np.isinf(survived) | np.isinf(failed)
            se = self.quantile_se(np.where(certain, 0, error)) / self.distribution.scale[:, None]
            # The limits are symmetric in the log odds.
            margin = np.where(certain, 0, z * se * np.exp(law.logpdf(error) - survived - failed))
        return {
            "time": times,
            "survival": np.exp(survived),
            "ci_lower": expit(survived - failed - margin),
            "ci_upper": expit(survived - failed + margin),
            "extrapolated": times > self.follow_up,
        }

    def _frame(self, columns: dict[str, Any]) -> pd.DataFrame:
        shape = columns["ci_lower"].shape
        flat = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
        return pd.DataFrame(flat, self.index.repeat(shape[1]))


def critical_value(alpha: float, df: float = np.inf) -> float:
    """The normal quantile, or Student's, for two-sided ``1 - alpha`` limits."""
    return float(-stdtrit(df, _probabilities(alpha, "alpha")[0] / 2))


def _check_size(rows: Rows, columns: Any) -> None:
    cells = len(rows.index) * np.size(columns)
    if cells > MAX_CELLS:
        raise ValueError(
            f"{len(rows.index):,} rows by {np.size(columns):,} values are {8e-9 * cells:,.1f} GB, "
            f"over the limit of {MAX_CELLS:,} cells. Ask for fewer, or pass the rows in batches."
        )


def _numbers(values: Any, name: str) -> Floats:
    is_scalar = not isinstance(values, Column) and np.ndim(values) == 0
    column = read_column([np.asarray(values)[()]] if is_scalar else values, name)
    if column.is_coded or column.kind == "date":
        raise ValueError(f"{name} must be numbers in the response's units, not text or dates.")
    return column.numbers()


def _vector(values: Any, name: str) -> Floats:
    vector = _numbers(values, name)
    if len(vector) == 0 or np.isnan(vector).any():
        raise ValueError(f"{name} must hold one or more numbers, none of them missing.")
    return vector


def _probabilities(values: Any, name: str) -> Floats:
    vector = _vector(values, name)
    if np.any((vector <= 0) | (vector >= 1)):
        raise ValueError(f"{name} must lie strictly between 0 and 1, such as 0.1; got {values}.")
    return vector


def _per_row(values: Any, rows: Rows, name: str) -> Floats:
    """One value, or one a row, as a column."""
    if np.size(values) > 1:
        values = per_row(values, rows.index, name)
    return _numbers(values, name)[:, None]

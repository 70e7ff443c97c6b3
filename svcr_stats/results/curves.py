"""Survival, hazards and restricted means: what every fit predicts, with one cause or with
several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats, check_size, row_blocks
from svcr_stats.data.arguments import (
    is_duration,
    read_numbers,
    read_vector,
)
from svcr_stats.data.frames import per_row
from svcr_stats.data.paths import read_paths
from svcr_stats.data.status import find_cause
from svcr_stats.distributions.delta import (
    Estimate,
    Linearised,
    by_differences,
    covariance_root,
    delta_method,
)
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.predictions.lazy import lazily
from svcr_stats.predictions.prediction import Estimates
from svcr_stats.predictions.quantities import Quantity, cumulative_hazard, time_cells
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Design, Rows, Sample, rows_of
from svcr_stats.threads import cached_property

BLOCK = 500_000  # values held at once on the way to a prediction
NODES = 100  # about as many as an integral takes


class NoData(ValueError, AttributeError):
    """Also an AttributeError, so that tools that list an object's attributes pass over it."""

    def __str__(self) -> str:
        return (
            "A loaded model holds no training rows, nor does one fitted to a Dask frame. If the "
            "method takes new rows or data=, pass some in memory. If not, as for anova, residuals "
            "or a refit, it needs a fit from svcr() on data in memory."
        )


class Curves(ABC):
    """`new` is a data frame with the model's covariates, or None for the rows that were fitted.

    Every result is on its index, with NaN where a covariate is missing. Times are in the response's
    units and count from the origin, even with `given`. That is one time, one for each row, or the
    name of a column of `new`.
    """

    design: Design
    data: DataInfo
    _frame: Any = None  # the fitted rows, if they are a Dask frame

    @abstractmethod
    def _without_rows(self) -> "Curves":
        """A copy that is small enough to send to every partition."""

    @property
    def follow_up(self) -> float:
        """The largest finite bound in the fitted data."""
        return self.data.follow_up

    @property
    @abstractmethod
    def sample(self) -> Sample:
        """The rows that were fitted."""

    @property
    @abstractmethod
    def _limits_df(self) -> float:
        """The degrees of freedom of Student's t in confidence limits."""

    @property
    def _prediction_df(self) -> float:
        """The same for one row's prediction."""
        return self._limits_df

    @property
    @abstractmethod
    def _joint(self) -> Floats | None:
        """The covariance of the estimates that `_linearised` moves; None if no limit would hold."""

    @abstractmethod
    def _distributions(self, rows: Rows) -> list[Distribution]:
        """One a cause."""

    @abstractmethod
    def _linearised(self, rows: Rows) -> list[Linearised]: ...

    @cached_property
    def _root(self) -> Floats | None:
        return covariance_root(self._joint)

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

    def _times(self, times: Any) -> Floats:
        self._check_units(times=times)
        if times is None:
            return np.linspace(self.data.origin, self.follow_up, 101)[1:]
        return read_vector(times, "times")

    def _quantity(
        self, name: Any, rows: Rows, at: Floats, given: Any, cause: int | None = None
    ) -> Quantity:
        self._check_units(given=given)
        check_size(len(rows), at.shape[1])
        if name in ("incidence", "hazard") and np.isposinf(at).any():
            raise ValueError("times must be finite: the data say nothing of the far tail.")
        survived = None if given is None else per_subject(given, rows, "given")
        edges = time_cells(self.data.origin, self.data.earliest, self.follow_up)
        return Quantity(name, at, survived, edges, cause)

    @property
    def _fits(self) -> list[Any]:
        """One a cause."""
        return list(getattr(self, "causes", {None: self}).values())

    def _cause(self, cause: Any) -> int | None:
        if cause is not None and not hasattr(self, "causes"):
            raise ValueError("cause needs competing risks: Surv(time, cause, censored=...).")
        return None if cause is None else find_cause(cause, list(getattr(self, "causes", ())))

    def _hazard(self, name: str, rows: Rows, times: Any, given: Any, cause: Any) -> Quantity:
        return self._quantity(name, rows, self._times(times)[None], given, self._cause(cause))

    def _by_time(self, quantity: Quantity, rows: Rows) -> pd.DataFrame:
        times = pd.Index(quantity.at[0], name="time")
        return pd.DataFrame(self._values(quantity, rows), rows.index, times, copy=False)

    def _restricted_mean(self, rows: Rows, horizon: Any, given: Any) -> Quantity:
        self._check_units(horizon=horizon)
        limit = per_subject(self.follow_up if horizon is None else horizon, rows, "horizon")
        if np.isinf(limit).any():
            raise ValueError("horizon must be finite: the data say nothing of the far tail.")
        quantity = self._quantity("rmst", rows, limit, given)
        if quantity.given is not None and np.any(quantity.given > limit):
            raise ValueError("horizon counts from the origin, so it cannot be before given.")
        return quantity

    def _values(self, quantity: Quantity, rows: Rows, model: Any = None) -> Floats:
        """By this fit's distributions, or by those of another `model`."""
        values = np.empty((len(rows), quantity.width))
        width = values.shape[1] + NODES * (quantity.name == "incidence") * len(self._fits)
        cuts: list[Any] = row_blocks(len(values), min(BLOCK // width + 1, 50_000))
        if quantity.name == "incidence" and quantity.given is not None and len(quantity.given) > 1:
            order = np.argsort(quantity.given[:, 0])  # rows of like age need the same few cells
            cuts = [order[cut] for cut in cuts]
        for cut in cuts:
            values[cut] = quantity.take(cut)((model or self)._distributions(rows.part(cut)))
        return values

    def _estimate(
        self, function: Callable[[Sequence[Distribution]], Floats], rows: Rows, sums: Any = None
    ) -> Estimate:
        causes = self._linearised(rows)
        return delta_method(*by_differences(function, causes), causes, self._root, sums)

    def _with_limits(self, quantity: Quantity, rows: Rows) -> Estimates:
        value, se = np.empty((2, len(rows), quantity.at.shape[1]))
        outside = np.empty(len(rows), bool)
        width = rows.X.shape[1] + (400 if quantity.name in ("incidence", "mean") else 60)
        for cut in row_blocks(len(value), 4 * BLOCK // (width * value.shape[1]) + 1):
            estimate = self._estimate(quantity.take(cut), rows.part(cut))
            value[cut], se[cut] = estimate.value, estimate.se
            outside[cut] = self.data.has_outside(rows.X[cut])
        return Estimates(rows.index, quantity, value, se, outside, self.data, self._prediction_df)

    def _along_paths(
        self, new: Any, times: Any, given: Any, start: str | None, id: str | None, *, sure: bool
    ) -> Estimates:
        """Each piece of a path adds its cumulative hazard. If `sure`, no limits are worked out."""
        if start is None or new is None:
            raise ValueError("start and id describe a path in new data. Give both new and start.")
        paths, rows, grid = read_paths(new, start, id), self._rows(new), self._times(times)
        self._check_units(start=paths.column)
        check_size(len(rows), len(grid))
        subjects = Rows(np.empty((len(paths.index), 0)), np.zeros(len(paths.index)), paths.index)
        quantity = self._quantity("survival", subjects, grid[None], given)
        begins = paths.start[:, None]
        if (survived := quantity.take(paths.subject).given) is not None:
            begins = np.maximum(begins, survived)
        ends = np.minimum(grid, paths.stop[:, None])

        def hazard(causes: Sequence[Distribution]) -> Floats:
            return np.sum([cumulative_hazard(c.log_survival, ends, begins) for c in causes], axis=0)

        if sure:
            total, se = paths.sums @ hazard(self._distributions(rows)), np.full(1, np.nan)
        else:
            estimate = self._estimate(hazard, rows, paths.sums)
            total, se = estimate.value, estimate.se
        survival, outside = np.exp(-total), paths.sums @ self.data.has_outside(rows.X) > 0
        return Estimates(
            paths.index, quantity, survival, survival * se, outside, self.data, self._prediction_df
        )

    @lazily
    def predict_survival(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        given: ArrayLike | None = None,
        *,
        start: str | None = None,
        id: str | None = None,
    ) -> pd.DataFrame:
        """The probability of no event by each time: a row per subject, a column per time.

        Parameters
        ----------
        times : array_like, optional
            By default, 100 times up to the longest follow-up: from 0 or, for a response that is no
            time, from its least bound.
        given : float or array_like, optional
            The time already survived, one for all or one a subject. Up to it the probability is 1.
        start, id : str, optional
            Columns of `new`, for covariates that change. A row's values hold from its `start` until
            the next row's with the same `id`, and the last row's for ever. Survival is given the
            first start. Without `id`, all rows are one subject's.
        """
        if start is None and id is None:
            rows, grid = self._rows(new), self._times(times)
            return self._by_time(self._quantity("survival", rows, grid[None], given), rows)
        path = self._along_paths(new, times, given, start, id, sure=True)
        return pd.DataFrame(path.value, path.index, pd.Index(path.quantity.at[0], name="time"))

    @lazily
    def predict_hazard(
        self, new: Any = None, times: ArrayLike | None = None, *, cause: Any = None
    ) -> pd.DataFrame:
        """The rate of events among those still at risk, per unit of time: a row per subject, a
        column per time. With competing risks it is that of `cause`, or else of all together.

        For limits, give `get_prediction` the `times` and ``quantity="hazard"``.
        """
        rows = self._rows(new)
        return self._by_time(self._hazard("hazard", rows, times, None, cause), rows)

    @lazily
    def predict_cumulative_hazard(
        self,
        new: Any = None,
        times: ArrayLike | None = None,
        given: ArrayLike | None = None,
        *,
        cause: Any = None,
    ) -> pd.DataFrame:
        """The integral of `predict_hazard` from the origin, or from `given`, to each time."""
        rows = self._rows(new)
        return self._by_time(self._hazard("cumulative_hazard", rows, times, given, cause), rows)

    @lazily
    def predict_rmst(
        self, new: Any = None, horizon: ArrayLike | None = None, given: ArrayLike | None = None
    ) -> pd.Series:
        """The restricted mean ``E[min(T, horizon) | T > given]``; by default, over the follow-up.

        Less `given`, it is the life that remains up to the horizon.
        """
        rows = self._rows(new)
        values = self._values(self._restricted_mean(rows, horizon, given), rows)
        return pd.Series(values[:, 0], rows.index, name="rmst")


def per_subject(values: Any, rows: Rows, name: str) -> Floats:
    """One value, or one a row, as a column."""
    if np.size(values) > 1:
        values = per_row(values, len(rows.index), rows.index, name)
    return read_numbers(values, name)[:, None]

"""Survival, risks and means: what every fit predicts, with one cause or with several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats, check_size, row_blocks
from svcr_stats.data.arguments import (
    check_choice,
    check_whole,
    is_duration,
    read_numbers,
    read_vector,
)
from svcr_stats.data.frames import per_row
from svcr_stats.data.info import DataInfo
from svcr_stats.data.paths import read_paths
from svcr_stats.data.sample import Design, Rows, Sample, rows_of
from svcr_stats.data.status import find_cause
from svcr_stats.error_model.means import mean_and_tails
from svcr_stats.error_model.predictive import Distribution
from svcr_stats.error_model.quantities import HAZARDS, Quantity, cumulative_hazard, time_cells
from svcr_stats.exceptions import ExtrapolationWarning, warn
from svcr_stats.inference.delta import (
    Estimate,
    Linearised,
    by_differences,
    covariance_root,
    delta_method,
)
from svcr_stats.prediction import UNSEEN_SHARE, Estimates, Means, Risks
from svcr_stats.results.lazy import in_rows, lazily

_BLOCK = 500_000  # values held at once on the way to a prediction
_NODES = 100  # about as many as an integral takes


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
        width = values.shape[1] + _NODES * (quantity.name == "incidence") * len(self._fits)
        cuts: list[Any] = row_blocks(len(values), min(_BLOCK // width + 1, 50_000))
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
        for cut in row_blocks(len(value), 4 * _BLOCK // (width * value.shape[1]) + 1):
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

    def _risk(self, rows: Rows, within: Floats, given: Any, cause: Any) -> Quantity:
        """`within` has a row for all subjects or a row each."""
        if np.any(within < 0) or np.isinf(within).any():
            raise ValueError("within must be a finite length of time, 0 or more.")
        if cause is None and (own := self.data.provenance.cause):
            raise ValueError(f"A risk needs every cause. Ask the whole fit, with cause={own!r}.")
        name = "risk" if cause is None else "incidence"
        quantity = self._quantity(name, rows, within, given, self._cause(cause))
        start = self.data.origin if quantity.given is None else quantity.given
        return replace(quantity, at=start + within)

    def _risk_of_rows(self, rows: Rows, within: Any, given: Any, cause: Any) -> Quantity:
        self._check_units(within=within)
        return self._risk(rows, per_subject(within, rows, "within"), given, cause)

    @lazily
    def predict_risk(
        self, new: Any = None, within: Any = None, given: Any = None, *, cause: Any = None
    ) -> pd.Series:
        """Each row's chance of an event in the next stretch of time, from its own age.

        For limits, give `get_prediction` the same arguments.

        Parameters
        ----------
        within : float, str or array_like
            The length of the stretch.
        given : float, str or array_like, optional
            The time already survived; by default none. Either may name a column of `new`.
        cause : optional
            With competing risks, the one that counts. By default any does.
        """
        if within is None:
            raise TypeError("predict_risk needs within, the length of time to look ahead.")
        quantity = self._risk_of_rows(rows := self._rows(new), within, given, cause)
        return pd.Series(self._values(quantity, rows)[:, 0], rows.index, name="risk")

    def _mean(self, rows: Rows, given: Any) -> tuple[Quantity, Floats, Floats]:
        """With its values, and the share of each that lies outside the data.

        That is a share of the life that remains or, for a response that is no time, of the range
        of the data.
        """
        quantity, data = self._quantity("mean", rows, np.full((1, 1), np.inf), given), self.data
        seen = max(data.origin, data.first_entry), data.follow_up
        values, tails = np.empty((2, len(rows), 1))
        for cut in row_blocks(len(rows), _BLOCK // _NODES):
            causes, since = self._distributions(rows.part(cut)), quantity.take(cut).given
            values[cut], tails[cut] = mean_and_tails(causes, since, seen)
        whole = values - (0 if quantity.given is None else np.maximum(quantity.given, 0))
        whole = whole if data.log else tails + data.follow_up - data.origin
        with np.errstate(invalid="ignore", divide="ignore"):
            return quantity, values, np.minimum(np.where(np.isinf(values), 1, tails / whole), 1)

    def _named_quantity(
        self, name: str, rows: Rows, times: Any, within: Any, given: Any, cause: Any = None
    ) -> Estimates:
        """For `get_prediction`."""
        check_choice("quantity", name, [*HAZARDS, "risk", "mean"])
        if (name == "risk") != (within is not None) or (name == "risk" and times is not None):
            raise ValueError('within goes with quantity="risk", in place of times.')
        if name == "risk":
            risk = self._risk_of_rows(rows, within, given, cause)
            if cause is not None:
                return self._with_limits(risk, rows)
            hazards = self._with_limits(replace(risk, name="cumulative_hazard"), rows)
            return Risks(**vars(hazards))
        if name != "mean":
            return self._with_limits(self._hazard(name, rows, times, given, cause), rows)
        if times is not None or cause is not None:
            raise ValueError('quantity="mean" takes neither times nor a cause.')
        quantity, _, unseen = self._mean(rows, given)
        horizon = np.fmax([[self.follow_up]], -np.inf if quantity.given is None else quantity.given)
        restricted = self._with_limits(replace(quantity, name="rmst", at=horizon), rows)
        return Means(
            **vars(self._with_limits(quantity, rows)), unseen=unseen, restricted=restricted
        )

    @lazily
    def predict_mean(self, new: Any = None, given: Any = None) -> pd.Series:
        """The mean ``E[T | T > given]``. Less `given`, it is the mean life that remains.

        It is infinite where the fitted tail is too heavy to have one. An `ExtrapolationWarning`
        says if over 5% of any mean lies outside the data; `predict_rmst` needs no such tail. For
        limits and each row's mark, give `get_prediction` ``quantity="mean"``.
        """
        rows = self._rows(new)
        _, values, unseen = self._mean(rows, given)
        if count := np.sum(unseen > UNSEEN_SHARE):
            warn(
                f"For {count:,} of {len(rows):,} rows, the mean rests on a tail that the data do "
                f"not show: up to {np.nanmax(unseen):.0%} of it lies outside them. They end at "
                f"{self.follow_up:,.6g}, and a mean restricted to that horizon needs no such tail.",
                ExtrapolationWarning,
            )
        return pd.Series(values[:, 0], rows.index, name="mean")

    def simulate(
        self, new: Any = None, size: int = 1, seed: Any = None, given: Any = None
    ) -> pd.DataFrame:
        """Responses drawn from each row's predicted curve: a row per subject, a column per draw.

        The draws are independent, uncensored, and take the fit as true. With competing risks the
        table has two blocks, ``["time"]`` and ``["cause"]``.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            Without one, each call gives new draws.
        given : float, str or array_like, optional
            The time already survived, which every draw then exceeds.
        """
        check_whole("size", size, 1)
        rows, rng = self._rows(new), np.random.default_rng(seed)
        asked = self._quantity("quantile", rows, np.empty((1, size)), in_rows(self, new, given))
        times, first = np.empty((len(rows), size)), np.empty((len(rows), size), np.int16)
        for cut in row_blocks(len(rows), _BLOCK // size + 1):
            causes, since = self._distributions(rows.part(cut)), asked.take(cut).given
            # The first of independent times has the hazards of all the causes.
            each = np.array([d.quantile(rng.random(times[cut].shape), since) for d in causes])
            times[cut], first[cut] = each.min(axis=0), each.argmin(axis=0)
        table = pd.DataFrame(times, rows.index, pd.RangeIndex(size, name="draw"), copy=False)
        if not hasattr(self, "causes"):
            return table
        names = pd.DataFrame(np.array(list(self.causes))[first], table.index, table.columns)
        return pd.concat({"time": table, "cause": names.where(~np.isnan(times))}, axis=1)


def per_subject(values: Any, rows: Rows, name: str) -> Floats:
    """One value, or one a row, as a column."""
    if np.size(values) > 1:
        values = per_row(values, len(rows.index), rows.index, name)
    return read_numbers(values, name)[:, None]

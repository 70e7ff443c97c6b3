"""Predictions with their confidence limits, as `get_prediction` returns them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from svcr_stats.arrays import Bools, Floats, row_blocks
from svcr_stats.data.arguments import read_probabilities
from svcr_stats.distributions.delta import limits
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.inference.few_events import ErrorLimits
from svcr_stats.predictions.quantities import Quantity
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Rows

_SIDES = np.reshape([-1, 1], (2, 1, 1))
_BLOCK = 4_000_000  # values held at once
UNSEEN_SHARE = 0.05  # of a mean, from which it is marked as resting on a tail outside the data


class _Limits(ABC):
    @abstractmethod
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame: ...

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """The two limits of each row of `summary_frame`; with `obs`, its prediction interval."""
        frame, names = self.summary_frame(alpha), ["ci_lower", "ci_upper"]
        if obs and "pi_lower" not in frame:
            raise ValueError("obs is for the median, which alone has a prediction interval.")
        return np.asarray(frame[["pi_lower", "pi_upper"] if obs else names])


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(_Limits):
    """Predictions with their uncertainty; see `summary_frame`."""

    rows: Rows
    distribution_of: Callable[[Rows], Distribution]
    error_se: Callable[[Rows], Callable[[Floats], Floats]]
    limits_with_few: Callable[[Rows], ErrorLimits]
    weight_of_few: float
    errors_are_held_out: bool
    data: DataInfo
    df: float
    q: Floats | None
    times: Floats | None

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per subject, or per subject and `q` or time, on the subjects' index.

        Returns
        -------
        DataFrame
            The estimate (``median``; or ``q`` and ``quantile``; or ``time`` and ``survival``), its
            ``1 - alpha`` confidence limits ``ci_lower`` and ``ci_upper``, and ``extrapolated``,
            true where it lies above or below every bound in the data, or a covariate lies
            outside its fitted range. With the median come
            ``pi_lower`` and ``pi_upper``, which hold a new subject's response with probability
            ``1 - alpha``.
        """
        z = critical_value(alpha, self.df)
        width = next((len(at) for at in (self.q, self.times) if at is not None), 1)
        size = _BLOCK // (width * (self.rows.X.shape[1] + 20) + 300) + 1
        whole: dict[str, Any] = {}
        for cut in row_blocks(max(len(self.rows), 1), size):
            rows = self.rows.part(cut)
            block = _Batch(rows, self.distribution_of(rows), self.error_se(rows), self).columns(
                alpha, z
            )
            for name, values in block.items():
                if name not in whole:
                    whole[name] = np.empty((len(self.rows), width), values.dtype)
                whole[name][cut] = values
            whole["extrapolated"][cut] |= self.data.has_outside(rows.X)[:, None]
        return _frame(self.rows.index, whole)


@dataclass(frozen=True, eq=False)
class _Batch:
    rows: Rows
    distribution: Distribution
    error_se: Callable[[Floats], Floats]
    asked: Prediction

    def columns(self, alpha: float, z: float) -> dict[str, Any]:
        if self.asked.times is not None:
            return self._survival(self.asked.times[None], z)
        if self.asked.q is not None:
            return {"q": self.asked.q[None], **self._quantiles("quantile", self.asked.q, z)}
        columns = self._quantiles("median", np.array([0.5]), z)
        extrapolated = columns.pop("extrapolated")
        tails = self.distribution.errors.ppf(np.array([[alpha / 2, 1 - alpha / 2]]))
        # A new subject varies about a median that is itself uncertain.
        centre = self.distribution.errors.ppf(np.full((len(self.distribution.scale), 1), 0.5))
        unsure = np.nan_to_num(z * self.error_se(centre))
        spans = np.hypot(tails - centre, unsure * (not self.asked.errors_are_held_out)) * [-1, 1]
        lower, upper = np.hsplit(self.distribution.response(centre + spans), 2)
        return {**columns, "pi_lower": lower, "pi_upper": upper, "extrapolated": extrapolated}

    def _quantiles(self, name: str, q: Floats, z: float) -> dict[str, Any]:
        error = np.tile(self.distribution.errors.ppf(q), (len(self.distribution.scale), 1))
        ends = error + _SIDES * z * self.error_se(error)
        if weight := self.asked.weight_of_few:
            ends += weight * (self.asked.limits_with_few(self.rows).of_quantile(error, z) - ends)
        estimate = self.distribution.response(error)
        return {
            name: estimate,
            "ci_lower": self.distribution.response(ends[0]),
            "ci_upper": self.distribution.response(ends[1]),
            "extrapolated": self.asked.data.is_outside(estimate),
        }

    def _survival(self, times: Floats, z: float) -> dict[str, Any]:
        errors, error = self.distribution.errors, self.distribution.error(times)
        with np.errstate(all="ignore"):
            survived, failed = errors.logsf(error), errors.logcdf(error)
            certain = np.isinf(survived) | np.isinf(failed)
            error, odds = np.where(certain, 0, error), failed - survived
            rate = np.exp(errors.logpdf(error) - survived - failed)
            ends = odds + _SIDES * z * self.error_se(error) * rate  # symmetric in the log odds
            if weight := self.asked.weight_of_few:
                few = self.asked.limits_with_few(self.rows).of_value(error, z)
                ends += weight * (np.clip(errors.logcdf(few) - errors.logsf(few), -700, 700) - ends)
            ends = np.where(certain, odds, ends)
        return {
            "time": times,
            "survival": np.exp(survived),
            "ci_lower": expit(-ends[1]),
            "ci_upper": expit(-ends[0]),
            "extrapolated": self.asked.data.is_outside(times),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(_Limits):
    """Of a mean, an incidence, a hazard, or given survival; see `summary_frame`."""

    index: pd.Index
    quantity: Quantity
    value: Floats
    se: Floats
    has_outside: Bools  # a covariate beyond its fitted range
    data: DataInfo
    df: float

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per subject, or per subject and `q` or time, on the subjects' index.

        Returns
        -------
        DataFrame
            The estimate, in a column named for its quantity, such as ``rmst``; its standard error
            ``se``, its ``1 - alpha`` confidence limits ``ci_lower`` and ``ci_upper``, and
            ``extrapolated``. With `given`, a time comes also as the life that is ``remaining``,
            between ``remaining_lower`` and ``remaining_upper``. A mean has the share of it that
            lies outside the data as ``unseen``, and is ``extrapolated`` if that is over 5%.
        """
        name, at, given = self.quantity.name, self.quantity.at, self.quantity.given
        possible = self.quantity.limits_of_range(self.data.log)
        lower, upper = limits(self.value, self.se, critical_value(alpha, self.df), *possible)
        columns = {
            {"quantile": "q", "rmst": "horizon"}.get(name, "time"): at,
            name: self.value,
            "se": self.se,
            "ci_lower": lower,
            "ci_upper": upper,
        }
        if given is not None and name in ("quantile", "rmst", "mean"):
            ends = {"remaining": self.value, "remaining_lower": lower, "remaining_upper": upper}
            columns |= {column: values - given for column, values in ends.items()}
        outside = self.data.is_outside(self.value if name == "quantile" else at)
        if given is not None:
            outside = outside | (given < self.data.first_entry)
        return _frame(self.index, columns | {"extrapolated": outside | self.has_outside[:, None]})


class Risks(Estimates):
    """They are held as cumulative hazards, whose limits stay in order as a risk nears 1."""

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        frame = super().summary_frame(alpha).rename(columns={"cumulative_hazard": "risk"})
        frame["se"] *= np.exp(-frame["risk"].to_numpy())
        ends = ["risk", "ci_lower", "ci_upper"]
        frame[ends] = -np.expm1(-frame[ends].to_numpy())
        return frame


@dataclass(frozen=True, eq=False, repr=False)
class Means(Estimates):
    """However unsure its tail, a mean is no less than the one that is `restricted` to follow-up."""

    unseen: Floats  # the share of each that lies outside the data
    restricted: Estimates

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        frame = super().summary_frame(alpha).drop(columns=["time", "extrapolated"])
        least = self.restricted.summary_frame(alpha)
        for column in frame.filter(like="_lower"):
            frame[column] = np.fmax(frame[column].to_numpy(), least[column].to_numpy())
        for column in frame.filter(like="_upper"):
            frame[column] = np.where(np.isinf(self.value[:, 0]), np.inf, frame[column])
        unseen = self.unseen[:, 0]
        return frame.assign(unseen=unseen, extrapolated=(unseen > UNSEEN_SHARE) | self.has_outside)


def _frame(index: pd.Index, columns: dict[str, Any]) -> pd.DataFrame:
    shape = columns["ci_lower"].shape
    flat = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    return pd.DataFrame(flat, index.repeat(shape[1]), copy=False)


def critical_value(alpha: float, df: float = np.inf) -> float:
    """The normal quantile, or Student's, for two-sided ``1 - alpha`` limits."""
    return float(-stdtrit(df, read_probabilities(alpha, "alpha")[0] / 2))

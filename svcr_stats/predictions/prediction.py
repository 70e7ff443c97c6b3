"""Predictions for new rows: their values, and the table of their limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, check_size, row_blocks
from svcr_stats.data.paths import Paths, read_paths
from svcr_stats.distributions.means import mean_and_tails
from svcr_stats.exceptions import ExtrapolationWarning, warn
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.models.pooled import pooled_limits, pooled_mean
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions import quantities
from svcr_stats.predictions.limits import SIDES, Curve, with_limits
from svcr_stats.predictions.quantities import (
    BLOCK,
    Count,
    InState,
    Mean,
    Median,
    OfHazard,
    Quantile,
    Quantity,
    Risk,
)
from svcr_stats.predictions.requests import check_units, in_rows, read_quantity
from svcr_stats.predictions.starting import (
    at_start,
    check_still,
    is_beyond_landmarks,
    until_next_event,
)
from svcr_stats.samples.sample import Rows

_UNSEEN_SHARE = 0.05  # of a mean, from which it is marked as resting on a tail outside the data
_AT_COLUMNS = {"times": "time", "within": "time", "q": "q", "horizon": "horizon"}
Columns = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Request:
    """What is asked of one model."""

    model: PredictiveModel
    rows: Rows
    quantity: Quantity
    paths: Paths | None = None

    @classmethod
    def read(
        cls,
        model: PredictiveModel,
        kind: type[Quantity],
        new: Any,
        given: Any = None,
        cause: Any = None,
        start: str | None = None,
        id: str | None = None,
        istate: Any = None,
        since: Any = None,
        hold: bool = False,
        **at: Any,
    ) -> "Request":
        (rows, given), paths = at_start(model, model.read(new), new, given, istate, since), None
        if kind in (Risk, Count) or (kind.is_of_history and model.graph.is_history):
            check_still(model, hold)
        if not (kind.is_of_history or (kind is Risk and cause is not None)):
            model = until_next_event(model, rows)
        at |= {name: in_rows(model, new, at[name]) for name in at.keys() & {"horizon", "within"}}
        subjects, given = rows, in_rows(model, new, given)
        if start is not None or id is not None:
            if model.graph.is_timed:
                raise ValueError("A fit with several states or landmarks takes no path.")
            if start is None or new is None:
                raise ValueError("start and id describe a path in new data. Give new and start.")
            if not issubclass(kind, OfHazard) or cause is not None or kind.argument != "times":
                raise ValueError(
                    "start and id are for survival along a path. Give them with times."
                )
            paths = read_paths(new, start, id)
            check_units(model.data, start=paths.column)
            count = len(paths.index)
            subjects = Rows(np.empty((count, 0)), np.zeros(count), paths.index)
        quantity = read_quantity(model, kind, subjects, given, cause, **at)
        check_size(len(rows), quantity.width)
        return cls(model, rows, quantity, paths)

    def values(self) -> Floats:
        if self.paths is None or not isinstance(self.quantity, OfHazard):
            return self.quantity.values(self.model, self.rows)
        curve = Curve(self.model, self.rows, self.quantity.given, self.paths)
        return self.quantity.of_hazard(curve.hazard(self.quantity.at))

    def columns(self, alpha: float) -> Columns:
        """Each has a row a subject. They are worked out a block of rows at a time."""
        model, rows, quantity = self.model, self.rows, self.quantity
        z, whole = critical_value(alpha, model.prediction_df), dict[str, Floats]()
        is_wide = quantity.is_integral or any(t.errors_are_held_out for t in model.transitions)
        width = rows.X.shape[1] + (400 if is_wide else 60)
        cells = width * quantity.width + quantity.nodes * model.graph.is_history * len(
            model.transitions
        )
        size = len(rows) + 1 if self.paths else 4 * BLOCK // cells + 1
        for cut in row_blocks(max(len(rows), 1), size):
            block = replace(self, rows=rows.part(cut), quantity=quantity.take(cut))
            for name, values in block.of_block(alpha, z).items():
                if name not in whole:
                    whole[name] = np.empty((len(self.index), quantity.width), values.dtype)
                whole[name][cut] = values
        return whole

    @property
    def index(self) -> pd.Index:
        return self.rows.index if self.paths is None else self.paths.index

    def of_block(self, alpha: float, z: float) -> Columns:
        model, rows, quantity, data = self.model, self.rows, self.quantity, self.model.data
        columns = with_limits(model, quantity, rows, z, self.paths)._asdict()
        is_outside = data.has_outside(rows.X)[:, None]
        is_outside = is_outside if self.paths is None else self.paths.sums @ is_outside > 0
        if isinstance(quantity, Mean):
            columns |= self._of_mean(columns, z)
            return columns | {"extrapolated": is_outside | (columns["unseen"] > _UNSEEN_SHARE)}
        if isinstance(quantity, Median) and quantity.given is None:
            columns["pi_lower"], columns["pi_upper"] = self._prediction_interval(alpha, z)
        if quantity.given is not None:
            is_outside = is_outside | (quantity.given < data.first_entry)
            is_outside = is_outside | is_beyond_landmarks(model, quantity.given)
        times = columns["estimate"] if quantity.argument == "q" else quantity.at
        return columns | {"extrapolated": is_outside | data.is_outside(times)}

    def _prediction_interval(self, alpha: float, z: float) -> list[Floats]:
        """A new subject varies about a median that is itself uncertain."""
        curve = Curve(self.model, self.rows, None)
        tails = curve.errors.ppf(np.array([alpha / 2, 1 - alpha / 2]))[:, None, None]
        centre = curve.errors.ppf(np.full((len(self.rows), 1), 0.5))
        unsure = np.nan_to_num(z * curve.se(centre))
        unsure *= not any(each.errors_are_held_out for each in self.model.transitions)
        return [curve.time(end) for end in centre + SIDES * np.hypot(tails - centre, unsure)]

    def _of_mean(self, columns: Columns, z: float) -> Columns:
        """However unsure its tail, a mean is no less than the one restricted to follow-up."""
        since = -np.inf if self.quantity.given is None else self.quantity.given
        horizon = np.fmax([[self.model.data.follow_up]], since)
        within = self.quantity.as_a(quantities.RestrictedMean, at=horizon)
        least = with_limits(self.model, within, self.rows, z).ci_lower
        return {
            "ci_lower": np.fmax(columns["ci_lower"], least),
            "ci_upper": np.where(np.isinf(columns["estimate"]), np.inf, columns["ci_upper"]),
            "unseen": self.means()[1],
        }

    def means(self) -> tuple[Floats, Floats]:
        """With the share of each that lies outside the data.

        That is a share of the life that remains or, for a response that is no time, of the range
        of the data.
        """
        data, given = self.model.data, self.quantity.given
        seen = max(data.origin, data.first_entry), data.follow_up
        values, tails = np.empty((2, len(self.rows), 1))
        for cut in row_blocks(len(self.rows), 5000):
            causes = self.model.distributions(self.rows.part(cut))
            values[cut], tails[cut] = mean_and_tails(causes, self.quantity.take(cut).given, seen)
        whole = values - (0 if given is None else np.maximum(given, 0))
        whole = whole if data.log else tails + data.follow_up - data.origin
        with np.errstate(invalid="ignore", divide="ignore"):
            return values, np.minimum(np.where(np.isinf(values), 1, tails / whole), 1)


class Prediction:
    """Predictions with their uncertainty, as ``get_prediction`` returns them."""

    def __init__(self, requests: Sequence[Request]) -> None:
        """There is one for each imputation of a pooled fit, and otherwise only one."""
        self._requests, first = requests, requests[0]
        self._quantity, self._index, self._data = first.quantity, first.index, first.model.data

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row per subject, or per subject and `q` or time, on the subjects' index.

        Returns
        -------
        DataFrame
            The estimate, in a column named for its quantity, such as ``median`` or ``survival``;
            its standard error ``se``; its ``1 - alpha`` confidence limits ``ci_lower`` and
            ``ci_upper``; and ``extrapolated``, true where the time lies above or below every bound
            in the data, or a covariate lies outside its fitted range.

            - With the median come ``pi_lower`` and ``pi_upper``, which hold a new subject's
              response with probability ``1 - alpha``.
            - With `given`, a time comes also as the life that is ``remaining``, between
              ``remaining_lower`` and ``remaining_upper``.
            - A mean has the share of it that lies outside the data as ``unseen``, and is
              ``extrapolated`` if that is over 5%.
        """
        quantity, each = self._quantity, [request.columns(alpha) for request in self._requests]
        in_logs = _in_logs(self._requests[0])
        found = pooled_limits(each, quantity.range(self._data.log), in_logs, alpha)
        has_at = quantity.argument and not isinstance(quantity, Median)
        columns = {_AT_COLUMNS[quantity.argument]: quantity.at} if has_at else {}
        columns[quantity.name] = estimate = found.pop("estimate")
        columns |= {name: found.pop(name) for name in ("se", "ci_lower", "ci_upper")}
        if quantity.given is not None and quantity.is_time:
            ends = estimate, columns["ci_lower"], columns["ci_upper"]
            names = "remaining", "remaining_lower", "remaining_upper"
            columns |= {name: end - quantity.given for name, end in zip(names, ends, strict=True)}
        flat = {n: np.broadcast_to(v, estimate.shape).ravel() for n, v in (columns | found).items()}
        return pd.DataFrame(flat, self._index.repeat(estimate.shape[1]), copy=False)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """The two limits of each row of `summary_frame`; with `obs`, its prediction interval."""
        frame = self.summary_frame(alpha)
        if obs and "pi_lower" not in frame:
            raise ValueError("obs is for the median, which alone has a prediction interval.")
        return np.asarray(frame[["pi_lower", "pi_upper"] if obs else ["ci_lower", "ci_upper"]])


def _in_logs(request: Request) -> bool:
    """Whether imputations are averaged as logs, which agrees with their pooled coefficients."""
    return request.model.data.log and isinstance(request.quantity, Quantile)


def table(requests: Sequence[Request]) -> pd.DataFrame:
    """The estimates alone: a row per subject, and a column per time or `q`."""
    first = requests[0]
    values = pooled_mean([each.values() for each in requests], _in_logs(first))
    columns = pd.Index(first.quantity.at[0], name=_AT_COLUMNS[first.quantity.argument])
    return pd.DataFrame(values, first.index, columns, copy=False)


def series(requests: Sequence[Request], name: str) -> pd.Series:
    """The same, where each subject has one."""
    values = pooled_mean([each.values() for each in requests], _in_logs(requests[0]))
    return pd.Series(values[:, 0], requests[0].index, name=name, copy=False)


def side_by_side(requests: Sequence[Request]) -> pd.DataFrame:
    """Of the cause or state that was asked for, or else of each in turn."""
    first, is_state = requests[0], isinstance(requests[0].quantity, InState)
    names = list(first.model.graph.states) if is_state else first.model.outcomes
    if first.quantity.cause is not None or not names:
        return table(requests)
    levels = ["state" if is_state else "cause", "time"]
    columns = pd.MultiIndex.from_product([names, first.quantity.at[0]], names=levels)
    check_size(len(first.rows), len(columns))
    every = (replace(each, quantity=replace(each.quantity, causes=len(names))) for each in requests)
    return pd.DataFrame(
        pooled_mean([each.values() for each in every]), first.index, columns, copy=False
    )


def means(requests: Sequence[Request]) -> pd.Series:
    """With a warning if any rests on a tail that the data do not show."""
    values, unseen = map(pooled_mean, zip(*(each.means() for each in requests), strict=True))
    if count := np.sum(unseen > _UNSEEN_SHARE):
        warn(
            f"For {count:,} of {len(values):,} rows, the mean rests on a tail that the data do "
            f"not show: up to {np.nanmax(unseen):.0%} of it lies outside them. They end at "
            f"{requests[0].model.data.follow_up:,.6g}, and a mean restricted to that horizon needs "
            "no such tail.",
            ExtrapolationWarning,
        )
    return pd.Series(values[:, 0], requests[0].index, name="mean")

"""The predicted distribution of the response: a location, a scale and an error distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from svcr_stats.arrays import STEP, Floats, Ints
from svcr_stats.distributions.family import SplineDistribution
from svcr_stats.distributions.spline import Bend
from svcr_stats.samples.bounds import Bounds
from svcr_stats.threads import cached_property

# Nodes for the restricted mean. They crowd towards both ends, where a quantile function is steep.
_GRID = np.linspace(-3, 3, 97)
_NODES = (1 + np.tanh(np.pi / 2 * np.sinh(_GRID))) / 2
_NODE_WEIGHTS = np.cosh(_GRID) / np.cosh(np.pi / 2 * np.sinh(_GRID)) ** 2
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
_SLIGHTLY = 1e-3  # of an error, for the difference quotient of a `nudge`
_NEAR_ZERO = 1e-150  # a time at which a curve has the form of its lower tail


class ErrorDistribution(Protocol):
    """With the names of `scipy.stats`. `ilogsf` is the inverse of `logsf`."""

    @property
    def tail(self) -> float:
        """Of the member of `family` on whose scale the limits of a curve are symmetric."""

    def logcdf(self, x: Any, /) -> Any: ...
    def logsf(self, x: Any, /) -> Any: ...
    def logpdf(self, x: Any, /) -> Any: ...
    def ppf(self, q: Any, /) -> Any: ...
    def ilogsf(self, logs: Any, /) -> Any: ...


class Warp(Protocol):
    """An increasing function for each subject."""

    def __call__(self, e: Floats) -> tuple[Floats, Floats]: ...
    def inverse(self, value: Floats) -> Floats: ...
    def take(self, rows: Ints | slice) -> Self: ...
    def shapes(self) -> Sequence[Floats | float]: ...


@dataclass(frozen=True, eq=False)
class Sojourn:
    """Each subject's state and its time of arrival there, and how a transition depends on those."""

    state: Ints
    since: Floats
    resets: bool  # whether the transition's time counts from the arrival
    slope: Floats  # of its location, in ``log(since + constant)``
    constant: float = 1.0

    def take(self, rows: Ints | slice) -> "Sojourn":
        return replace(self, state=self.state[rows], since=self.since[rows], slope=self.slope[rows])

    def shift(self, since: Floats) -> Floats:
        """Of the location, had the subjects arrived at these times instead."""
        logs = [
            np.log(np.maximum(each, 0) + self.constant) for each in (since, self.since[:, None])
        ]
        return np.asarray(self.slope[:, None] * (logs[0] - logs[1]))


class Frailty(NamedTuple):
    """What is unknown of each subject's frailty."""

    sd: Floats
    warps: int  # so many of the first average the curve over it
    of_rates: tuple[float, float]  # as for `FrailtyMixture`


@dataclass(frozen=True, eq=False)
class Distribution:
    """``y``, or ``log(y)``, is ``location + scale * error``; with a `bend` h, so is
    ``offset + h(that - offset)``.

    `location` and `scale` have one value a subject. Arguments and results have a row per subject
    (or one row for all) and a column per time or probability.
    """

    location: Floats
    scale: Floats
    errors: ErrorDistribution
    log: bool
    bend: Bend | None = None
    offset: Floats | float = 0.0
    labels: pd.Index | None = None  # of the subjects, to pair them with their responses
    warps: tuple[Warp, ...] = ()  # which take each subject's own error in turn to one of `errors`

    pivot: float = 0.0  # the error at which the subjects are ranked
    own_scale: Bend | None = None  # a further change of the model's scale, for a level's own curve
    # For a derivative: each quantile of the subjects' own errors moves by `STEP` times this.
    nudge: "Callable[[Distribution, Floats], Floats] | None" = None
    sojourn: Sojourn | None = None
    frailty: Frailty | None = None

    @property
    def origin(self) -> Floats | float:
        """From which y counts, as a column."""
        return self.sojourn.since[:, None] if self.sojourn and self.sojourn.resets else 0.0

    @cached_property
    def remembered(self) -> dict[Any, Floats]:
        """Costly values that have been worked out from it."""
        return {}

    def given_frailty(self, z: Floats | float) -> "Distribution":
        """For subjects whose frailty lies so many standard deviations from its estimate."""
        if not self.frailty:
            return self
        sd, count, (shift, widening) = self.frailty
        location, scale = self.location + z * sd + shift, self.scale * np.exp(widening)
        return replace(self, location=location, scale=scale, warps=self.warps[count:], frailty=None)

    @property
    def score(self) -> Floats:
        """What ranks the subjects: the quantile at the `pivot`, on the model's scale."""
        return self.location + self.scale * self.pivot

    def take(self, rows: Ints | slice) -> "Distribution":
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        location, scale = self.location[rows], self.scale[rows]
        warps = tuple(warp.take(rows) for warp in self.warps)
        own: dict[str, Any] = {
            "location": location,
            "scale": scale,
            "offset": offset,
            "warps": warps,
        }
        frailty = self.frailty and self.frailty._replace(sd=self.frailty.sd[rows])
        return replace(
            self, **own, frailty=frailty, sojourn=self.sojourn and self.sojourn.take(rows)
        )

    def shapes(self) -> list[Floats]:
        """All that tells subjects apart besides their location, with a row each or one for all."""
        warps = (part for w in self.warps for part in w.shapes())
        parts = self.scale, self.offset if self.bend else 0.0, self.origin, *warps
        return [np.atleast_1d(part) for part in parts]

    def error(self, y: Floats) -> Floats:
        """The error at which a subject's response is `y`."""
        return self._error(y)[0]

    def _error(self, y: Floats, since: Floats | None = None) -> tuple[Floats, Floats | float]:
        """With the slope that the bend and the warps give it."""
        if since is None or not self.sojourn:
            transformed, slope = self.transformed(y - self.origin)
        else:
            transformed, slope = self.transformed(y - since * self.sojourn.resets)
            transformed = transformed - self.sojourn.shift(since)
        error = (transformed - self.location[:, None]) / self.scale[:, None]
        if self.nudge:
            shift, later = self.nudged(error), self.nudged(error + _SLIGHTLY)
            error, slope = error - STEP * shift, slope * (1 - STEP * (later - shift) / _SLIGHTLY)
        for warp in self.warps:
            error, rate = warp(error)
            slope = slope * rate
        return error, slope

    def nudged(self, error: Floats) -> Floats:
        """The `nudge` at each of the subjects' own errors. It is given the model's raw scale."""
        assert self.nudge
        plain = replace(self, log=False, warps=(), nudge=None, sojourn=None)
        return self.nudge(plain, np.clip(error, -1e6, 1e6))

    def log_odds(self, y: Floats) -> Floats:
        """Of a response up to `y`."""
        return np.asarray(self.errors.logcdf(error := self.error(y)) - self.errors.logsf(error))

    def transformed(self, y: Floats) -> tuple[Floats, Floats | float]:
        """`y` on the model's scale, and the slope that any bend and own scale give it there."""
        with np.errstate(divide="ignore"):
            value, slope = np.log(np.maximum(y, 0)) if self.log else y, np.ones(1)
        if self.bend:
            offset = np.reshape(self.offset, (-1, 1))
            value, slope = self.bend(value - offset)
            value = value + offset
        if self.own_scale:
            value, rate = self.own_scale(value)
            slope = slope * rate
        return value, slope

    def odds_and_slope(self, y: Floats) -> tuple[Floats, Floats]:
        """`log_odds`, and their derivative in y or, if the scale is `log`, in its log."""
        error, slope = self._error(y)
        if isinstance(errors := self.errors, SplineDistribution):  # which has a quicker way
            odds, rate = errors.log_odds(error)
        else:
            failed, survived = errors.logcdf(error), errors.logsf(error)
            odds, rate = failed - survived, np.exp(errors.logpdf(error) - failed - survived)
        return odds, rate * slope / self.scale[:, None]

    def hazard(self, times: Floats) -> Floats:
        """Per unit of the response. At 0 on a log scale, it is the limit from above."""
        if np.ndim(self.origin):
            return replace(self, sojourn=None).hazard(times - self.origin)
        is_origin = self.log & (times == 0)
        with np.errstate(all="ignore"):
            odds, rate = self.odds_and_slope(times := np.where(is_origin, _NEAR_ZERO, times))
            hazard = np.where(odds == -np.inf, 0, expit(odds) * rate / (times if self.log else 1))
        if not np.any(is_origin):
            return hazard
        # There the odds go as a power of time, and the hazard as one power less.
        limit = np.select([rate < 1 - 1e-9, rate > 1 + 1e-9], [np.inf, 0], hazard)
        return np.where(is_origin, limit, hazard)

    def response(self, error: Floats) -> Floats:
        for warp in reversed(self.warps):
            error = warp.inverse(error)
        error = error + STEP * self.nudged(error) if self.nudge else error
        transformed = self.location[:, None] + self.scale[:, None] * error
        if self.own_scale:
            transformed = self.own_scale.inverse(transformed)
        if self.bend:
            offset = np.reshape(self.offset, (-1, 1))
            transformed = offset + self.bend.inverse(transformed - offset)
        with np.errstate(over="ignore"):
            return self.origin + (np.exp(transformed) if self.log else transformed)

    def quantile(self, q: Floats, given: Floats | None = None) -> Floats:
        """Among those who outlive `given`, a column, if there is one."""
        if given is None:
            return self.response(self.errors.ppf(q))
        return self.time_of(-np.log1p(-q), given)

    def time_of(self, hazard: Floats, given: Floats) -> Floats:
        """When the cumulative hazard since `given` reaches this. It is worked in logs, as the
        survival to `given` may underflow."""
        before = 0.0 if np.all(given == -np.inf) else self.log_survival(given)  # 0 saves a row each
        logs = np.clip(before - hazard, -1e300, -1e-300)
        time = np.maximum(self.response(self.errors.ilogsf(logs)), given)
        return np.asarray(np.where(logs == -1e300, given, time))

    def log_survival(self, times: Floats, since: Floats | None = None) -> Floats:
        """`since` has, for each time, an arrival in place of the `sojourn`'s."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self.errors.logsf(self._error(times, since)[0]))

    def restricted_mean(self, horizon: Floats, given: Floats | None = None) -> Floats:
        """``E[min(y, horizon) | y > given]``, for both as columns."""
        survived = 0.0 if given is None else np.maximum(self.log_survival(given), -1e300)
        failed = -np.expm1(np.minimum(self.log_survival(horizon) - survived, 0))
        early = self.quantile(np.clip(failed * _NODES, 1e-300, 1 - 1e-16), given)
        within = np.minimum(early, horizon) @ _NODE_WEIGHTS
        return np.asarray(((1 - failed) * horizon)[:, 0] + failed[:, 0] * within)

    def residuals(self, y: Bounds) -> Bounds:
        """The bounds that each subject's response puts on its error."""
        return y.map(lambda ends: self.error(ends[:, None])[:, 0])

    def exposure(self, y: Bounds) -> Floats:
        """Each row's cumulative hazard from entry to exit, averaged over any interval.

        Under a right model these sum to the number of events, whatever the censoring.
        """
        start, is_wide = -self.log_survival(y.lower[:, None])[:, 0], y.kind > 1
        if is_wide.any():
            end = -self.log_survival(y.upper[:, None])[:, 0]
            width = np.clip(end - start, 1e-9, 700)
            start = start + np.where(is_wide, 1 - width / np.expm1(width), 0)
        return start if y.entry is None else start + self.log_survival(y.entry[:, None])[:, 0]

    def log_likelihood(self, y: Bounds) -> Floats:
        """Each subject's log density, in the response's units, or log probability if censored."""
        with np.errstate(all="ignore"):
            lower, slope = self._error(y.lower[:, None])
            slope = np.ravel(slope) / (y.lower if self.log else 1)
            jacobian = np.where(y.exact, np.log(slope / self.scale), 0)
        upper = np.where(y.exact, lower[:, 0], np.inf)
        if np.any(y.kind > 1):
            upper = self.error(y.upper[:, None])[:, 0]
        entry = None if y.entry is None else self.error(y.entry[:, None])[:, 0]
        return error_log_likelihood(self.errors, Bounds(lower[:, 0], upper, entry)) + jacobian


def error_log_likelihood(errors: ErrorDistribution, e: Bounds) -> Floats:
    """The log density of an exact error, and the log probability of any other's interval.

    Either is given survival to the row's entry.
    """

    def between(lower: Floats, upper: Floats) -> Floats:
        # Subtract in the nearer tail, where the probabilities keep their digits.
        high = np.where(lower > 0, errors.logsf(lower), errors.logcdf(upper))
        low = np.where(lower > 0, errors.logsf(upper), errors.logcdf(lower))
        return np.where(high == -np.inf, high, high + np.log(-np.expm1(low - high)))

    by_kind = (
        lambda lower, _: errors.logpdf(lower),
        lambda lower, _: errors.logsf(lower),
        lambda _, upper: errors.logcdf(upper),
        between,
    )
    logs = np.empty(len(e))
    with np.errstate(all="ignore"):
        for kind in np.bincount(e.kind).nonzero()[0]:
            rows = np.flatnonzero(e.kind == kind)
            logs[rows] = by_kind[kind](e.lower[rows], e.upper[rows])
        if e.entry is not None:
            logs[e.entry > -np.inf] -= errors.logsf(e.entry[e.entry > -np.inf])
    return logs

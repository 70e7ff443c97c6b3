"""The mean of the whole predicted distribution, however heavy its tail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.distribution import Distribution

# The trapezoid rule in x, where the cumulative hazard since `given` is v = exp(x - exp(-x)).
_STEP = 1 / 8
_X = np.arange(-3.25, 16, _STEP)
_HAZARDS = np.exp(_X - np.exp(-_X))
_LOG_WEIGHTS = np.log(_STEP * _HAZARDS * (1 + np.exp(-_X))) - _HAZARDS
_DIVERGES = 1e-9  # the last node's share of a mean that has no finite value


class _OnItsScale:
    """A distribution of log times if it takes logs, as a far tail's times would overflow."""

    def __init__(self, whole: Distribution) -> None:
        self.origin = np.log(whole.origin) if whole.log else np.full(1, -np.inf)
        self.own = replace(whole, log=False, sojourn=None) if whole.log else whole

    def _since_origin(self, values: Floats) -> Floats:
        return np.asarray(values + np.log1p(-np.exp(np.fmin(self.origin - values, 0))))

    def log_survival(self, values: Floats) -> Floats:
        return self.own.log_survival(self._since_origin(values))

    def time_of(self, hazard: Floats, given: Floats) -> Floats:
        return np.logaddexp(self.origin, self.own.time_of(hazard, self._since_origin(given)))


def mean_and_tails(
    causes: Sequence[Distribution], given: Floats | None, seen: tuple[float, float]
) -> tuple[Floats, Floats]:
    """``E[T | T > given]`` for the first of the causes to happen, as a column; and how much of it
    lies outside the range `seen`, ``E|T - clip(T)|``.

    The mean is ``sum_k integral Q_k(v) prod_{j != k} S_j(Q_k(v)) exp(-v) dv``, where Q_k(v) is the
    time at which cause k has the cumulative hazard v.
    """
    is_log, mean, outside = causes[0].log, np.zeros(1), np.zeros(1)
    since = np.full((1, 1), -np.inf) if given is None else given
    with np.errstate(all="ignore"):
        since = np.log(np.maximum(since, 0)) if is_log else since
        plain = [_OnItsScale(cause) for cause in causes]
        before = [np.zeros((1, 1)) if given is None else -d.log_survival(since) for d in plain]
        for k, cause in enumerate(plain):
            values, logs = cause.time_of(_HAZARDS[None], since), _LOG_WEIGHTS[None]
            for j in set(range(len(plain))) - {k}:
                logs = logs + np.minimum(plain[j].log_survival(values) + before[j], 0)
            chances = np.exp(logs)
            parts = np.exp(values + logs) if is_log else values * chances
            is_endless = np.abs(parts[:, -1]) > _DIVERGES * np.abs(parts).sum(axis=1)
            mean = mean + np.where(is_endless, np.inf, parts.sum(axis=1))
            kept = np.clip(np.exp(values) if is_log else values, *seen) * chances
            outside = outside + np.where(is_endless, np.inf, np.abs(parts - kept).sum(axis=1))
    return mean[:, None], outside[:, None]

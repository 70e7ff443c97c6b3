"""The predicted distribution of the response: a location, a scale and an error distribution."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds

# Nodes for the restricted mean. They crowd towards both ends, where a quantile function is steep.
_GRID = np.linspace(-3, 3, 97)
_NODES = (1 + np.tanh(np.pi / 2 * np.sinh(_GRID))) / 2
_NODE_WEIGHTS = np.cosh(_GRID) / np.cosh(np.pi / 2 * np.sinh(_GRID)) ** 2
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


class ErrorDistribution(Protocol):
    """The part of a `scipy.stats` distribution that predictions need."""

    def logcdf(self, x: Any, /) -> Any: ...
    def logsf(self, x: Any, /) -> Any: ...
    def logpdf(self, x: Any, /) -> Any: ...
    def ppf(self, q: Any, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Distribution:
    """``y``, or ``log(y)``, is ``location + scale * error``.

    `location` and `scale` have one value a subject. Arguments and results have a row per subject
    (or one row for all) and a column per time or probability.
    """

    location: Floats
    scale: Floats
    errors: ErrorDistribution
    log: bool

    def error(self, y: Floats) -> Floats:
        """The error at which a subject's response is `y`."""
        with np.errstate(divide="ignore"):
            transformed = np.log(np.maximum(y, 0)) if self.log else y
        return (transformed - self.location[:, None]) / self.scale[:, None]

    def response(self, error: Floats) -> Floats:
        transformed = self.location[:, None] + self.scale[:, None] * error
        with np.errstate(over="ignore"):
            return np.exp(transformed) if self.log else transformed

    def quantile(self, q: Floats) -> Floats:
        return self.response(self.errors.ppf(q))

    def log_survival(self, times: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self.errors.logsf(self.error(times)))

    def restricted_mean(self, horizon: Floats) -> Floats:
        """``E[min(y, horizon)]``, for `horizon` as a column."""
        failed = -np.expm1(self.log_survival(horizon))
        total = (1 - failed) * horizon
        for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
            early = self.quantile(np.clip(failed * node, 1e-300, 1 - 1e-16))
            total += weight * failed * np.minimum(early, horizon)
        return total[:, 0]

    def log_likelihood(self, y: Bounds) -> Floats:
        """Each subject's log density, in the response's units, or log probability if censored."""
        lower, upper = self.error(np.column_stack([y.lower, y.upper])).T
        with np.errstate(all="ignore"):
            density = self.errors.logpdf(lower) - np.log(self.scale * (y.lower if self.log else 1))
            # Subtract in the nearer tail, where the probabilities keep their digits.
            high = np.where(lower > 0, self.errors.logsf(lower), self.errors.logcdf(upper))
            low = np.where(lower > 0, self.errors.logsf(upper), self.errors.logcdf(lower))
            mass = np.where(high == -np.inf, high, high + np.log(-np.expm1(low - high)))
        return np.where(y.exact, density, mass)

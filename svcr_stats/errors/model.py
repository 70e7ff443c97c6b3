"""The law of the errors ``y - f``: a smooth distribution with median zero and logistic tails."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, logit

from svcr_stats.arrays import Floats, row_blocks

_MAX_TILT = 4.0


def bounded(log_spread: Floats) -> tuple[Floats, Floats]:
    """A row's log spread and its slope in `tilt`: the tilt itself, until it levels off at 4."""
    squeeze = 1 + np.square(np.square(log_spread / _MAX_TILT))
    root = np.sqrt(np.sqrt(squeeze))
    return log_spread / root, 1 / (squeeze * root)


@dataclass(frozen=True, eq=False)
class SplineDistribution:
    """The log odds of ``error <= e`` rise with ``slopes[k]`` between knots ``k - 1`` and ``k``.

    Each change of slope is rounded over about `width`. Without knots this is the logistic law.
    """

    knots: Floats
    width: float
    slopes: Floats

    def basis(self, e: Floats) -> tuple[Floats, Floats, Floats]:
        """The log odds of a vector `e`, and their first two derivatives, per unit of each slope."""
        ramps = np.zeros((3, len(self.slopes) + 1, len(e)))
        ramps[0, 0], ramps[1, 0] = e, 1
        past = e - self.knots[:, None]
        root = np.sqrt(past * past + self.width**2)
        ramps[0, 1:-1] = (e + root - np.sqrt(self.knots**2 + self.width**2)[:, None]) / 2
        ramps[1, 1:-1] = (1 + past / root) / 2
        ramps[2, 1:-1] = self.width**2 / 2 / (root * root * root)
        value, rate, bend = ramps[:, :-1] - ramps[:, 1:]
        return value, rate, bend

    def log_odds(self, e: Floats) -> tuple[Floats, Floats]:
        """The log odds of ``error <= e``, and their derivative, for any shape."""
        finite = np.clip(e, -1e12, 1e12)
        value = finite * (self.slopes[0] + self.slopes[-1]) / 2
        rate = np.full(np.shape(e), (self.slopes[0] + self.slopes[-1]) / 2)
        for knot, change in zip(self.knots, np.diff(self.slopes) / 2, strict=True):
            past = finite - knot
            root = np.sqrt(past * past + self.width**2)
            value += change * (root - np.sqrt(knot * knot + self.width**2))
            rate += change * past / root
        return np.where(np.isinf(e), e, value), rate

    def logcdf(self, e: Floats) -> Floats:
        return np.asarray(log_expit(self.log_odds(e)[0]))

    def logsf(self, e: Floats) -> Floats:
        return np.asarray(log_expit(-self.log_odds(e)[0]))

    def logpdf(self, e: Floats) -> Floats:
        odds, rate = self.log_odds(e)
        return np.asarray(log_expit(odds) + log_expit(-odds) + np.log(rate))

    def ppf(self, q: Floats) -> Floats:
        wanted = logit(q)
        table = np.sinh(np.arange(-500, 501) / 40) * min(self.width, 1 / self.slopes.max())
        e = np.interp(wanted, self.log_odds(table)[0], table)
        for _ in range(3):
            odds, rate = self.log_odds(e)
            e = e - (odds - wanted) / rate
        return np.asarray(e)


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """``y - f(x) = unit * exp(tilt'(x - centre)) * error``, with errors from `law`."""

    distribution: SplineDistribution
    unit: float
    centre: Floats
    log_spread: Floats  # empty if all rows have one spread

    def spread_columns(self, X: Floats) -> Floats:
        return np.nan_to_num(X[:, : len(self.log_spread)] - self.centre)

    def scale(self, X: Floats) -> Floats:
        logs = (self.spread_columns(X[cut]) @ self.log_spread for cut in row_blocks(len(X)))
        return self.unit * np.exp(bounded(np.concatenate([[], *logs]))[0])

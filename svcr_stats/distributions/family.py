"""The family of the errors, which holds Weibull's and the log-logistic (Aranda-Ordaz, 1981).

With v the value of an increasing spline at the error, the cumulative hazard is

    H = log(1 + (2^tail - 1) exp(v)) / tail

So v is 0 at the median. With a `tail` of 1, v is the log odds, and on log time the survival ends as
a power law. As `tail` nears 0, v is the log of H less a constant, and the survival ends as
Weibull's. It is also the variance of a gamma frailty that multiplies such a hazard.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from svcr_stats.arrays import Floats
from svcr_stats.distributions.spline import Spline

# It stands for 0. H is then Weibull's to a thousandth while it is under 20, and it never overflows.
LIGHTEST_TAIL = 1e-4
_STRAIGHT = 700.0  # exp overflows soon after, and `softplus` has long been its argument


def at_median(tail: float) -> float:
    """``log(2^tail - 1)``."""
    return float(tail * np.log(2) + np.log(-np.expm1(-tail * np.log(2))))


def softplus(w: Floats) -> tuple[Floats, Floats, Floats]:
    """``log(1 + exp(w))``; its derivative p; and ``1 - p``. Each keeps its digits when small."""
    odds = np.exp(np.minimum(w, _STRAIGHT))
    q = 1 / (1 + odds)
    return np.maximum(np.log1p(odds), w), odds * q, q


def tail_slopes(value: Floats, p: Floats, q: Floats, tail: float) -> tuple[Floats, Floats]:
    """The change in v that moves H as a unit more of `tail` does; and its derivative in v.

    The first three are the `softplus` of ``v + at_median(tail)``.
    """
    ratio = (value + 1e-300) / (p + 1e-300)
    return np.log(2) / -np.expm1(-tail * np.log(2)) - ratio / tail, (ratio * q - 1) / tail


def hazard_of(v: Floats, tail: float) -> Floats:
    w = v + at_median(tail)
    return np.maximum(np.log1p(np.exp(np.minimum(w, _STRAIGHT))), w) / tail


def link_of(hazard: Floats, tail: float) -> Floats:
    """The v that has this cumulative hazard."""
    return np.log(-np.expm1(-tail * hazard)) + tail * hazard - at_median(tail)


@dataclass(frozen=True, eq=False)
class SplineDistribution(Spline):
    """Errors with median 0, whose v is the spline. Without knots they are Burr's on log time."""

    tail: float = 1.0

    def hazards(self, e: Floats) -> tuple[Floats, Floats]:
        """H and its derivative."""
        v, rate = self(e)
        value, p, _ = softplus(v + at_median(self.tail))
        return value / self.tail, p * rate / self.tail

    def log_odds(self, e: Floats) -> tuple[Floats, Floats]:
        """``log(exp(H) - 1)`` and its derivative."""
        v, rate = self(e)
        value, p, _ = softplus(w := v + at_median(self.tail))
        hazard = value / self.tail
        ratio = np.minimum((value + 1e-300) / (p + 1e-300), 1e300)
        ratio *= exprel(-np.minimum(hazard, 1e300))  # F over the derivative of H in v, times tail
        log_p = np.minimum(w, 0) + np.log(np.where(w > 0, p, 1 - p))
        return hazard + log_p + np.log(ratio / self.tail), rate / ratio

    def at_odds(self, odds: Floats) -> Floats:
        return self.ilogsf(-np.logaddexp(0, odds))

    def logcdf(self, e: Floats) -> Floats:
        return -hazard_of(-self.log_odds(e)[0], 1)

    def logsf(self, e: Floats) -> Floats:
        return -hazard_of(self.value(e), self.tail)

    def logpdf(self, e: Floats) -> Floats:
        v, rate = self(e)
        w = v + at_median(self.tail)
        rest = np.log1p(np.exp(-np.abs(w)))
        log_hazard = np.log(rate / self.tail) + np.minimum(w, 0) - rest
        return log_hazard - (np.maximum(w, 0) + rest) / self.tail

    @np.errstate(divide="ignore")
    def ppf(self, q: Floats) -> Floats:
        return self.ilogsf(np.log1p(-q))

    def ilogsf(self, logs: Floats) -> Floats:
        return self.inverse(link_of(-logs, self.tail))


LOGISTIC = SplineDistribution(np.empty(0), 1.0, np.ones(1))

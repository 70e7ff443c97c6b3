"""The increasing spline that shapes the error distribution, or bends the time scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, logit

from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds


@dataclass(frozen=True, eq=False)
class Spline:
    """A curve through the origin that rises with ``slopes[k]`` between knots ``k - 1`` and ``k``.

    Each corner is rounded as a hyperbola, with ``r(d) = (d + sqrt(d^2 + width^2)) / 2``::

        g(e) = slopes[0] e + sum_k (slopes[k + 1] - slopes[k]) (r(e - knots[k]) - r(-knots[k]))
    """

    knots: Floats
    width: float
    slopes: Floats

    def basis(self, e: Floats) -> tuple[Floats, Floats, Floats]:
        """The curve at a vector `e`, and its first two derivatives, per unit of each slope."""
        ramps = np.zeros((3, len(self.slopes) + 1, len(e)))
        ramps[0, 0], ramps[1, 0] = e, 1
        past = e - self.knots[:, None]
        root = np.sqrt(past * past + self.width**2)
        ramps[0, 1:-1] = (e + root - np.sqrt(self.knots**2 + self.width**2)[:, None]) / 2
        ramps[1, 1:-1] = (1 + past / root) / 2
        ramps[2, 1:-1] = self.width**2 / 2 / (root * root * root)
        value, rate, curvature = ramps[:, :-1] - ramps[:, 1:]
        return value, rate, curvature

    def __call__(self, e: Floats) -> tuple[Floats, Floats]:
        """The curve and its derivative, for any shape."""
        finite = np.clip(e, -1e12, 1e12)
        value = finite * (self.slopes[0] + self.slopes[-1]) / 2
        rate = np.full(np.shape(e), (self.slopes[0] + self.slopes[-1]) / 2)
        for knot, change in zip(self.knots, np.diff(self.slopes) / 2, strict=True):
            past = finite - knot
            root = np.sqrt(past * past + self.width**2)
            value += change * (root - np.sqrt(knot * knot + self.width**2))
            rate += change * past / root
        return np.where(np.isinf(e), e, value), rate

    def inverse(self, value: Floats) -> Floats:
        """By Newton's method, from a table that is dense at the origin and at each knot."""
        if not len(self.knots):
            return np.asarray(value / self.slopes[0])
        around = np.sinh(np.arange(-60, 61) / 6) * self.width
        table = np.sort(np.add.outer(np.append(self.knots, 0), around), axis=None)
        finite = np.clip(value, -1e9, 1e9)
        e = np.interp(finite, self(table)[0], table)
        for _ in range(3):
            reached, rate = self(e)
            e = e - (reached - finite) / rate
        return np.where(np.isinf(value), value, e)


class SplineDistribution(Spline):
    """Errors with median 0, whose log odds are the spline. Without knots they are logistic."""

    def logcdf(self, e: Floats) -> Floats:
        return np.asarray(log_expit(self(e)[0]))

    def logsf(self, e: Floats) -> Floats:
        return np.asarray(log_expit(-self(e)[0]))

    def logpdf(self, e: Floats) -> Floats:
        odds, rate = self(e)
        return np.asarray(log_expit(odds) + log_expit(-odds) + np.log(rate))

    def ppf(self, q: Floats) -> Floats:
        return self.inverse(logit(q))

    def isf(self, q: Floats) -> Floats:
        return self.inverse(-logit(q))


@dataclass(frozen=True, eq=False)
class Bend:
    """The learned scale ``h(y) = origin + spline(y - origin)``, with y as a rule log time.

    Its slope averages 1 over the events, so a coefficient keeps the unit of y.
    """

    spline: Spline
    origin: float

    def __call__(self, y: Floats) -> tuple[Floats, Floats]:
        """h and its derivative."""
        value, rate = self.spline(y - self.origin)
        return self.origin + value, rate

    def inverse(self, h: Floats) -> Floats:
        return self.origin + self.spline.inverse(h - self.origin)


def on_bent_scale(y: Bounds, bend: Bend | None) -> Bounds:
    """A sample's target on the scale of f."""
    return y.map(lambda ends: bend(ends)[0]) if bend else y

"""The increasing spline that shapes the error distribution, or bends the time scale."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.samples.bounds import Bounds
from svcr_stats.threads import cached_property


@dataclass(frozen=True, eq=False)
class Spline:
    """A curve through the origin that rises with ``slopes[k]`` between knots ``k - 1`` and ``k``.

    Each corner is rounded as a hyperbola, with ``r(d) = (d + sqrt(d^2 + width^2)) / 2``::

        g(e) = slopes[0] e + sum_k (slopes[k + 1] - slopes[k]) (r(e - knots[k]) - r(-knots[k]))
    """

    knots: Floats
    width: float
    slopes: Floats

    @property
    def mixing(self) -> Floats:
        """From `ramps` to the curve per unit of each slope."""
        return _mixing(len(self.slopes))

    @cached_property
    def weights(self) -> Floats:
        """Of the `ramps` in the curve."""
        return self.slopes @ self.mixing

    @property
    def rate_at_zero(self) -> float:
        weights = self.weights
        return float(weights[0] - weights[1:] @ (self.knots / np.hypot(self.knots, self.width)))

    def ramps(self, e: Floats) -> tuple[Floats, Floats, Floats]:
        """e and each knot's root less its value at 0; their derivatives; and the roots."""
        values, rates = np.empty((2, len(self.slopes), len(e)))
        values[0], rates[0] = e, 1
        past = np.subtract(e, self.knots[:, None], out=rates[1:])
        roots = past * past
        roots += self.width**2
        past /= np.sqrt(roots, out=roots)
        np.subtract(roots, np.sqrt(self.knots**2 + self.width**2)[:, None], out=values[1:])
        return values, rates, roots

    def basis(self, e: Floats) -> tuple[Floats, Floats]:
        """The curve at a vector `e`, and its derivative, per unit of each slope."""
        values, rates, _ = self.ramps(e)
        return self.mixing @ values, self.mixing @ rates

    def __call__(self, e: Floats) -> tuple[Floats, Floats]:
        """The curve and its derivative, for any shape."""
        value, rate = self._evaluated(e, 2)
        return value, rate

    def value(self, e: Floats) -> Floats:
        """The curve alone, which takes half as long."""
        return self._evaluated(e, 1)[0]

    def _evaluated(self, e: Floats, parts: int) -> list[Floats]:
        finite = np.minimum(np.maximum(e, -1e12), 1e12).ravel()
        line, corners = self.weights[0], self.weights[1:]
        found = np.empty((parts, len(finite)))
        for cut in row_blocks(len(finite)):
            past = finite[cut] - self.knots[:, None]
            roots = np.square(past, out=past if parts == 1 else None)
            roots += self.width**2
            straight = line * finite[cut] - self._at_zero
            found[0, cut] = corners @ np.sqrt(roots, out=roots) + straight
            if parts == 2:
                found[1, cut] = corners @ np.divide(past, roots, out=past) + line
        value, *rate = found.reshape(parts, *np.shape(e))
        return [np.where(np.isinf(e), e, value), *rate]

    @cached_property
    def _at_zero(self) -> float:
        return float(self.weights[1:] @ np.sqrt(self.knots**2 + self.width**2))

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """The curve at some values, which are dense at the origin and at each knot; and those."""
        around = np.sinh(np.arange(-60, 61) / 6) * self.width
        table = np.sort(np.add.outer(np.append(self.knots, 0), around), axis=None)
        return self.value(table), table

    def inverse(self, value: Floats) -> Floats:
        """By Newton's method, from a table."""
        if not len(self.knots):
            return np.asarray(value / self.slopes[0])
        finite = np.clip(value, -1e9, 1e9)
        e = np.interp(finite, *self._table)
        for _ in range(3):
            reached, rate = self(e)
            e = e - (reached - finite) / rate
        return np.where(np.isinf(value), value, e)


@cache
def _mixing(size: int) -> Floats:
    ramps = np.eye(size + 1, size) / 2
    ramps[:-1, 0] += 0.5
    return np.asarray(ramps[:-1] - ramps[1:])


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

"""A coefficient's z as a function of its hypothesised value, from which any limits can be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.threads import cached_property

# On each side, values are tried until there is a z within the second number of each first. The
# usual limits then lie within 0.01 of their z, and the second serves any stricter ones. The third
# is wanted only where z is far from straight.
_WANTED = ((1.96, 0.25), (3.5, 0.8), (1.0, 0.5))
_STRAIGHT = 0.2  # the most that the log of z's rate then differs from Wald's
_MOST_TRIES = 8
_GROWTH = 3.0  # of the distance from the estimate, from one try to the next at most


@dataclass(frozen=True, eq=False)
class Profile:
    """Both rise. A z is positive above the estimate, and is infinite at an end that is open."""

    values: Floats
    z: Floats

    @classmethod
    def through(cls, values: Floats, z: Floats) -> "Profile":
        """Of rising values about the middle one, as far out on each side as their z still grows."""
        middle, grows = len(z) // 2, np.diff(z) > 0
        below, above = (np.cumprod(side).sum() for side in (grows[:middle][::-1], grows[middle:]))
        kept = slice(middle - below, middle + above + 1)
        return cls(values[kept], z[kept])

    def at(self, z: Floats) -> Floats:
        """The values that have these z, by straight lines. Past the last one, it is infinite."""
        return np.interp(z, self.z, self.values, -np.inf, np.inf)

    @cached_property
    def _interpolant(self) -> Any:
        from scipy.interpolate import PchipInterpolator

        known = np.isfinite(self.values)
        return PchipInterpolator(self.z[known], self.values[known])

    def limits(self, critical: float) -> Floats:
        """Where z is minus and plus `critical`. Past the last value tried, z goes on straight."""
        known = np.isfinite(self.values)
        values, z, wanted = self.values[known], self.z[known], np.array([-critical, critical])
        if len(z) < 2:
            return self.values[[0, -1]]
        inside = np.clip(wanted, z[0], z[-1])
        rates = (np.diff(values) / np.diff(z))[[0, -1]]
        limits = self._interpolant(inside) + (wanted - inside) * rates
        return np.where((inside != wanted) & ~known[[0, -1]], self.values[[0, -1]], limits)


def trace(
    z_at: Callable[[float], float], estimate: float, se: float, farthest: float, open_side: float
) -> Profile:
    """`z_at` gives the size of z at a value, which rises by about 1 for each `se`.

    Where rows have no events, the `open_side` is the estimate's sign, and otherwise it is 0. Then
    it is the log of z that rises so. A side is open too if z is still small at the `farthest`,
    or at the last try.
    """
    sides = []
    for side in (-1, 1):
        tried, at_zero, is_open = {0.0: 0.0}, -side * estimate, side == open_side
        if at_zero > 0:
            tried[at_zero] = max(z_at(0.0), 1e-12)  # so that it is kept, as z has risen
        for _ in range(0 if is_open else _MOST_TRIES):
            distances, sizes = _rising(tried, at_zero)
            wanted = _wanted(distances, sizes, se)
            if wanted is None or (is_open := distances[-1] >= farthest and sizes[-1] < wanted):
                break
            distance = min(_guess(distances, sizes, wanted, se, bool(open_side)), farthest)
            distance = distance if distance not in tried else _GROWTH * distances[-1]
            tried[distance] = z_at(estimate + side * distance)
        distances, sizes = _rising(tried, at_zero)
        is_open |= sizes[-1] < _WANTED[0][0] - _WANTED[0][1]
        ends = np.array([distances, sizes])[:, 1:][:, np.diff(sizes) > 0]
        sides.append(side * (np.column_stack([ends, [np.inf] * 2]) if is_open else ends))
    values, z = np.hstack([sides[0][:, ::-1], np.zeros((2, 1)), sides[1]])
    return Profile(estimate + values, z)


def _rising(tried: dict[float, float], at_zero: float) -> tuple[Floats, Floats]:
    """In order of distance, with no z under a nearer one's, and the test of zero as it is."""
    distances, sizes = np.array(sorted(tried.items())).T
    if at_zero > 0:
        sizes = np.where(distances < at_zero, np.minimum(sizes, tried[at_zero] * 0.999), sizes)
    return distances, np.maximum.accumulate(sizes)


def _wanted(distances: Floats, sizes: Floats, se: float) -> float | None:
    usual = np.abs(sizes - _WANTED[0][0]).argmin()
    is_straight = abs(sizes[usual] * se - distances[usual]) < _STRAIGHT * distances[usual]
    wanted = _WANTED[:2] if is_straight else _WANTED
    return next((z for z, near in wanted if np.abs(sizes - z).min() > near), None)


def _guess(distances: Floats, sizes: Floats, wanted: float, se: float, in_logs: bool) -> float:
    """Along the line through the two tries that are on either side of it, or nearest."""
    if in_logs and sizes[-1] > 0:
        distances, sizes, wanted = distances[sizes > 0], np.log(sizes[sizes > 0]), np.log(wanted)
    elif wanted < sizes[-1] and np.sum(sizes < wanted) == 1 and wanted * se < distances[1]:
        return wanted * se  # the test of zero may be far out, where z is no longer straight
    k = int(np.clip(np.searchsorted(sizes, wanted), 1, len(sizes) - 1))
    rate = (distances[k] - distances[k - 1]) / max(sizes[k] - sizes[k - 1], 1e-12) if k else se
    guess = distances[k] + rate * (wanted - sizes[k])
    return float(np.clip(guess, distances[0] / _GROWTH, _GROWTH * distances[-1] + wanted * se + se))

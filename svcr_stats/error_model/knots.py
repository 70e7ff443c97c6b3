"""Where the error model's spline has its knots. Values are in units of a logistic pilot's scale."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Floats, Ints
from svcr_stats.distributions.spline import Spline
from svcr_stats.samples.bounds import Bounds

# The count of knots grows as the cube root of the events, the usual rate for a density's bins.
_FEWEST_KNOTS, _MOST_KNOTS = 3, 8
_ROUNDING = 0.7  # a corner's width, in gaps between knots: enough that the density has no steps
_LEAST_WIDTH = 0.1  # so that the density cannot collapse onto tied values
# Values are gathered in bins of their inverse sinh, each a percent wide, out to 10^8.
_BINS, _BIN_WIDTH = 4096, 0.01
BIN_CENTRES = np.sinh((np.arange(_BINS) - _BINS / 2) * _BIN_WIDTH)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Each bin's weight and weighted sum, which add up over chunks in any order."""

    sums: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "Histogram":
        values, weights = values[weights > 0], weights[weights > 0]
        at = cls.bins(values)
        return cls(np.array([np.bincount(at, w, _BINS) for w in (weights, weights * values)]))

    @staticmethod
    def bins(values: Floats) -> Ints:
        places = np.arcsinh(values) / _BIN_WIDTH + (_BINS + 1) / 2
        return np.minimum(np.maximum(places, 0), _BINS - 1).astype(np.intp)

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(self.sums + other.sums)

    def quantile(self, share: float, above: float = -np.inf) -> float:
        """Of the values `above` one; or that one, if there are none."""
        values, weights = self.points
        values, weights = values[values > above], weights[values > above]
        if not len(values):
            return above
        return float(values[np.searchsorted(np.cumsum(weights), share * weights.sum())])

    @property
    def points(self) -> tuple[Floats, Floats]:
        """The mean and the weight of each bin that has any."""
        weights, totals = self.sums.compress(self.sums[0] > 0, axis=1)
        return totals / weights, weights


class Places(NamedTuple):
    """Where the events lie."""

    by_error: Histogram
    by_value: Histogram
    bounds: Histogram | None  # every finite bound; None if all the events are exact


def event_weights(residuals: Bounds, counts: Floats, by_kind: Floats) -> Floats:
    """How much each lower bound, and then each upper bound, stands for a place where events lie.

    A row with two bounds gives half its count to each. Rows with one bound place events only as
    far as there are others on the opposite side, and as far as the pilot finds them surprising.
    """
    kind, (right, left) = residuals.kind, by_kind[1:3]
    halves = np.array([1, 0, 0, 0.5])[kind], 0.5 * (kind == 3)
    if not (right and left):
        return np.concatenate([half * counts for half in halves])
    lower = np.where(kind == 1, expit(residuals.lower) * min(left / right, 1), halves[0])
    upper = np.where(kind == 2, expit(-residuals.upper) * min(right / left, 1), halves[1])
    return np.concatenate([lower * counts, upper * counts])


def at_quantiles(places: Histogram, events: float) -> tuple[Floats, float]:
    """Knots at quantiles of the events, and their width.

    The levels are Chebyshev's, which crowd at the ends, so a curve can level off at the last event.
    """
    count = min(max(round(events ** (1 / 3)), _FEWEST_KNOTS), _MOST_KNOTS)
    return in_windows(places, (1 - np.cos(np.pi * np.arange(count + 1) / count)) / 2, _ROUNDING)


def in_windows(places: Histogram, edges: Floats, rounding: float) -> tuple[Floats, float]:
    """A knot for each window between these shares of the events; and their width."""
    values, weights = places.points
    sums = np.zeros((2, len(values) + 1))
    sums[0, 1:], sums[1, 1:] = weights, weights * values
    shares, integral = sums.cumsum(axis=1) / weights.sum()
    # Each is the quantile function's mean over a window, which ties and row order cannot move.
    areas = np.interp(edges, shares, integral)
    knots = (areas[1:] - areas[:-1]) / (edges[1:] - edges[:-1])
    gap = statistics.median((knots[1:] - knots[:-1]).tolist())
    return knots, max(rounding * gap, _LEAST_WIDTH * rounding / _ROUNDING)


def rates_across(spline: Spline, y: Bounds, weights: Floats, seen: Floats) -> Floats:
    """The spline's slope at censored events, per unit of each of its own slopes, summed.

    Visits show the curve only at their times. So such an event has the slope across its interval
    or, if that is open, from its bound to the next of those that are `seen`.
    """
    y, weights = y.take(weights > 0), weights[weights > 0]
    bins, own = Histogram.bins(seen), Histogram.bins(y.middle)
    after = seen[np.minimum(np.searchsorted(bins, own, "right"), len(seen) - 1)]
    before = seen[np.maximum(np.searchsorted(bins, own) - 1, 0)]
    start = np.where(y.lower == -np.inf, y.upper, np.where(y.upper == np.inf, before, y.lower))
    end = np.where(y.lower == -np.inf, after, np.where(y.upper == np.inf, y.lower, y.upper))
    first, rates = spline.basis(start)
    wide = end - start > 1e-6
    rates[:, wide] = (spline.basis(end[wide])[0] - first[:, wide]) / (end - start)[wide]
    return np.asarray(rates @ weights)


def share_before(first: float, y: Bounds, residuals: Bounds) -> Floats:
    """Each censored event's chance, by the pilot, of lying before `first`; 0 for any other row."""
    rows = np.flatnonzero(~y.exact & (y.upper < np.inf) & (y.lower < first))
    lower, upper = residuals.lower[rows], residuals.upper[rows]
    cut = upper - np.maximum(y.upper[rows] - first, 0)
    shares = np.zeros(len(y))
    shares[rows] = (expit(cut) - expit(lower)) / np.maximum(expit(upper) - expit(lower), 1e-300)
    return shares


def telling_moments(residuals: Bounds, counts: Floats) -> Floats:
    """The weight, sum and sum of squares of the residuals that say something of the shape."""
    ends = np.concatenate([residuals.lower, residuals.upper])
    values = np.clip(ends, -12, 12)
    telling = np.where(np.tile(residuals.exact, 2), 0.5, 2 * expit(values) * expit(-values))
    return np.asarray(np.tile(counts, 2) * telling * np.isfinite(ends) @ np.vander(values, 3, True))


def evenly_spaced(moments: Floats) -> tuple[Floats, float]:
    """Four knots across the `telling_moments`, and their width.

    This is for the paper's estimator, whose bias can put f where no event lies.
    """
    middle, square = moments[1:] / moments[0]
    knots = middle + np.sqrt(square - middle**2 + 0.25) * np.linspace(-1.3, 1.3, 4)
    return knots, _ROUNDING * float(knots[1] - knots[0])

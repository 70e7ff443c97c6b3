"""Where the error model's spline has its knots. Values are in units of a logistic pilot's scale."""

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds
from svcr_stats.errors.spline import Spline

# The count of knots grows as the cube root of the events, the usual rate for a density's bins.
_FEWEST_KNOTS, _MOST_KNOTS = 3, 8
_ROUNDING = 0.7  # a corner's width, in gaps between knots: enough that the density has no steps
_LEAST_WIDTH = 0.1  # so that the density cannot collapse onto tied values


def event_weights(residuals: Bounds, counts: Floats) -> Floats:
    """How much each lower bound, and then each upper bound, stands for a place where events lie.

    A row with two bounds gives half its count to each. Rows with one bound place events only as
    far as there are others on the opposite side, and as far as the pilot finds them surprising.
    """
    kind = residuals.kind
    right, left = counts @ (kind == 1), counts @ (kind == 2)
    lower = np.where(kind == 1, expit(residuals.lower) * min(left / max(right, 1e-300), 1), 0.5)
    upper = np.where(kind == 2, expit(-residuals.upper) * min(right / max(left, 1e-300), 1), 0.5)
    return np.concatenate([lower * (kind != 2), upper * (kind != 1)]) * np.tile(counts, 2)


def at_quantiles(y: Bounds, weights: Floats, events: float) -> tuple[Floats, float]:
    """Knots at quantiles of the events, and their width.

    The levels are Chebyshev's, which crowd at the ends, so a curve can level off at the last event.
    """
    values, weights = np.concatenate([y.lower, y.upper])[weights > 0], weights[weights > 0]
    order = np.argsort(values)
    shares = np.append(0, np.cumsum(weights[order])) / weights.sum()
    integral = np.append(0, np.cumsum((weights * values)[order])) / weights.sum()
    count = int(np.clip(round(events ** (1 / 3)), _FEWEST_KNOTS, _MOST_KNOTS))
    # Each is the quantile function's mean over a window, which ties and row order cannot move.
    edges = (1 - np.cos(np.pi * np.arange(count + 1) / count)) / 2
    knots = np.diff(np.interp(edges, shares, integral)) / np.diff(edges)
    return knots, max(_ROUNDING * float(np.median(np.diff(knots))), _LEAST_WIDTH)


def mean_rates(spline: Spline, y: Bounds, weights: Floats) -> Floats:
    """The spline's mean slope over the events, per unit of each of its own slopes.

    Visits show the curve only at their times. So a censored event has the slope across its
    interval or, if that is open, from its bound to the next that any row has.
    """
    ends = np.concatenate([y.lower, y.upper])
    seen, used = np.unique(ends[np.isfinite(ends)].round(9)), weights > 0
    lower, upper, weights = np.tile(y.lower, 2)[used], np.tile(y.upper, 2)[used], weights[used]
    after = seen[np.minimum(np.searchsorted(seen, upper + 1e-8), len(seen) - 1)]
    before = seen[np.maximum(np.searchsorted(seen, lower - 1e-8) - 1, 0)]
    start = np.where(lower == -np.inf, upper, np.where(upper == np.inf, before, lower))
    end = np.where(lower == -np.inf, after, np.where(upper == np.inf, lower, upper))
    first, rates, _ = spline.basis(start)
    wide = end - start > 1e-6
    rates[:, wide] = (spline.basis(end[wide])[0] - first[:, wide]) / (end - start)[wide]
    return np.asarray(rates @ weights / weights.sum())


def evenly_spaced(residuals: Bounds, counts: Floats) -> tuple[Floats, float]:
    """Four knots across the residuals that say something of the shape, and their width.

    This is for the paper's estimator, whose bias can put f where no event lies.
    """
    values = np.clip(np.concatenate([residuals.lower, residuals.upper]), -12, 12)
    finite = np.isfinite(np.concatenate([residuals.lower, residuals.upper]))
    telling = np.where(np.tile(residuals.exact, 2), 0.5, 2 * expit(values) * expit(-values))
    weights = np.tile(counts, 2) * telling * finite
    middle = np.average(values, weights=weights)
    deviation = np.sqrt(np.average((values - middle) ** 2, weights=weights) + 0.25)
    knots = middle + deviation * np.linspace(-1.3, 1.3, 4)
    return knots, _ROUNDING * float(knots[1] - knots[0])

"""The unit of a bent scale: the spline's mean slope over the events, by which it is divided."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.spline import Spline
from svcr_stats.error_model import knots as placing
from svcr_stats.error_model.likelihood import SMOOTHNESS
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.table import Chunk, Table

# The first bound is this quantile of the events' upper bounds, so that a few strays do not set it.
# The slope there is taken as far as the next quantile of the later ones, for the same reason.
_FIRST_BOUND, _SECOND_BOUND = 0.05, 0.1

Residuals = Callable[[Chunk], tuple[Bounds, Bounds]]  # its bounds, and those less a pilot's median


@dataclass(frozen=True, eq=False)
class MeanSlope:
    """As a function of the spline's slopes.

    Events that are known only to lie before the first bound show no slope. They are given the
    slope at that bound, but no less than a constant hazard's: odds that grow in proportion to time.
    """

    rates: Floats  # the mean slope per unit of each, with those events at the first bound
    at_first: Floats  # the same at the first bound
    unseen: float  # the share of the events that lie before it
    constant_hazard: float
    unit_factor: float = 1.0  # by which it is divided; see `choice.CLEAR_MARGIN`

    @classmethod
    def of(
        cls,
        spline: Spline,
        table: Table,
        residuals: Residuals,
        places: placing.Places,
        constant_hazard: float,
    ) -> "MeanSlope":
        rates = table.chunks.total(partial(_exact_rates, spline, residuals))
        events = places.by_value.sums[0].sum()
        if places.bounds is None:
            return cls(rates / events, 0 * rates, 0.0, 0.0)
        uppers = table.chunks.total(partial(_upper_bounds, residuals))
        first = uppers.quantile(_FIRST_BOUND)
        seen = places.bounds.points[0]
        second = uppers.quantile(_SECOND_BOUND, above=first)
        later = seen >= second - 1e-9 if second > first else seen > first
        seen = np.append(first, seen[later])
        sums = partial(_censored, spline, residuals, table.by_kind, seen)
        censored, at_first, unseen = table.chunks.total(sums)
        share = unseen / events * (constant_hazard > 0)
        rates, at_first = (rates + censored) / events, at_first / max(unseen, 1e-300)
        return cls(rates, at_first, share, constant_hazard)

    def _shortfall(self, slopes: Floats) -> float:
        return max(self.constant_hazard - self.at_first @ slopes, 0.0)

    def __call__(self, slopes: Floats) -> float:
        return self._mean(slopes) / self.unit_factor

    def _mean(self, slopes: Floats) -> float:
        return float(self.rates @ slopes + self.unseen * self._shortfall(slopes))

    def log_gradient(self, slopes: Floats) -> Floats:
        """Of its log, in the logs of the slopes."""
        rates = self.rates - self.unseen * self.at_first * (self._shortfall(slopes) > 0)
        return rates * slopes / self._mean(slopes)

    def log_sd(self, slopes: Floats) -> float:
        """What its log owes to the unseen slope, which is as unsure as the change at a knot."""
        unseen = self.unseen * (self.at_first @ slopes + self._shortfall(slopes))
        return float(unseen / self._mean(slopes) / np.sqrt(SMOOTHNESS))


def _exact_rates(spline: Spline, residuals: Residuals, chunk: Chunk) -> Floats:
    exact = slice(chunk.ends[0])
    rates = spline.ramps(residuals(chunk)[0].lower[exact])[1]
    return np.asarray(spline.mixing @ (rates @ chunk.counts[exact]))


def _upper_bounds(residuals: Residuals, chunk: Chunk) -> placing.Histogram:
    upper = residuals(chunk)[0].upper
    return placing.Histogram.of(upper, chunk.counts * np.isfinite(upper))


def _censored(
    spline: Spline, residuals: Residuals, by_kind: Floats, seen: Floats, chunk: Chunk
) -> tuple[Floats, Floats, float]:
    """The censored events' summed rates; the part before ``seen[0]``; and that part's count."""
    y, errors = residuals(chunk)
    weights = placing.event_weights(errors, chunk.counts, by_kind)
    weights = (weights[: len(y)] + weights[len(y) :]) * ~y.exact
    before = weights * placing.share_before(seen[0], y, errors)
    first = Bounds(np.array([-np.inf]), seen[:1])
    at_first = placing.rates_across(spline, first, np.array([before.sum()]), seen)
    is_late = np.isfinite(y.lower) & (y.lower < seen[0]) & (seen[0] < y.upper)
    later = Bounds(np.where(is_late, seen[0], y.lower), y.upper)
    rates = placing.rates_across(spline, later, weights - before, seen) + at_first
    return rates, at_first, before.sum()

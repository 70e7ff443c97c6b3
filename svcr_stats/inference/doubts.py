"""What the data leave open beyond the fitted parameters. It widens limits, and moves no estimate.

Each doubt is one way in which the quantiles of a row's error may be out, with the row's loadings on
that.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Floats
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import Spread
from svcr_stats.fitting.fits import Fit
from svcr_stats.samples.rounding import Rounding
from svcr_stats.samples.sample import Rows
from svcr_stats.samples.table import Chunk


@dataclass(frozen=True, eq=False)
class UnseenSpread:
    """A spread by the terms that did not enter it.

    Under heavy censoring a wider spread and a shorter life look alike, and the fit is right where
    there are data. A quantile beyond them is out by its distance times the error in the log spread.
    """

    spread: Spread  # whose `coef` has a column for each of some standard normals
    seen: tuple[float, float]  # the ends of the data, as logs if the model takes logs
    # The events' median error. A row whose times all lie beyond the data is anchored there.
    anchor: float

    def loadings(self, rows: Rows) -> Floats:
        return self.spread.centred(rows) @ self.spread.coef

    def shift(self, fitted: Distribution, error: Floats) -> Floats:
        first, last = np.hsplit(fitted.error(np.array([self.seen])), 2)
        return error - np.clip(error, np.minimum(first, self.anchor), np.maximum(last, self.anchor))


@dataclass(frozen=True, eq=False)
class UnsureRounding:
    """Times that may have been rounded down or to the nearest step are all out by one amount."""

    sd: float  # in the response's units
    step: float
    log: bool

    def loadings(self, rows: Rows) -> Floats:
        return np.full((len(rows), 1), self.sd)

    @np.errstate(over="ignore")
    def shift(self, fitted: Distribution, error: Floats) -> Floats:
        """The origin stays, so times inside the first step move in proportion."""
        y = fitted.response(error)
        per_time = 1 / np.maximum(np.exp(y), self.step / 2) if self.log else 1
        return per_time * fitted.transformed(y)[1] / fitted.scale[:, None] + 0 * error


Doubt = UnseenSpread | UnsureRounding


def doubts_of_rounding(rounding: Rounding | None, log: bool) -> tuple[UnsureRounding, ...]:
    if not (rounding and rounding.grid and rounding.time_sd):
        return ()
    return (UnsureRounding(rounding.time_sd, rounding.grid.step, log),)


def unit_sd_of(rounding: Rounding | None, log: bool) -> float:
    """Of the log of a factor on all the slopes: times that are all later have smaller ratios."""
    return rounding.time_sd / rounding.usual_time if rounding and rounding.time_sd and log else 0.0


def _at_events(spread: Spread, chunk: Chunk) -> tuple[Floats, float]:
    return chunk.events @ spread.centred(chunk), chunk.events.sum()


def doubts_of(fit: Fit) -> tuple[Doubt, ...]:
    data, of_rounding = fit.study.data, doubts_of_rounding(fit.study.rounding, fit.study.data.log)
    if (spread := fit.chosen.unseen) is None:
        return of_rounding
    # The fitted scale is that of the rows with events, so the others' is out by more.
    estimator = fit.chosen.fit.estimator
    sums, events = (estimator.table.thinned or estimator.table).chunks.total(
        partial(_at_events, spread)
    )
    spread = replace(spread, centre=spread.centre + sums / events)
    share = expit(estimator.event_errors(np.array([0.5])))
    first, last = np.array([data.earliest, data.follow_up])
    first, last = np.log([first, last]) if data.log else (first, last)
    seen = float(first) if data.by_kind[2] else -np.inf, float(last)
    return UnseenSpread(spread, seen, fit.errors.distribution.ppf(share).item()), *of_rounding

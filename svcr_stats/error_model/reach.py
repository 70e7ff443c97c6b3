"""Which quantiles follow-up reaches."""

from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.error_model.knots import Histogram
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.samples.table import Chunk, Table

# An error is reached if this share of the events precede it, and this share of the most that are
# ever at risk are at risk beyond it. Neither changes when follow-up is cut into pieces.
_BEYOND_REACH = 0.1


def reached_error(table: Table, errors: ErrorModel, coef: Floats) -> float:
    """The nearest to 0 that is reached where the spread is wide and where it is narrow alike."""
    firsts, lasts = [-np.inf], [np.inf]
    for uppers, lowers, entries in table.chunks.total(partial(_bounds, errors, coef)):
        firsts.append(uppers.quantile(_BEYOND_REACH))
        if (is_seen := lowers.sums[0] > 0).any():
            at_risk = np.cumsum((lowers.sums[0] - entries.sums[0])[::-1])[::-1][is_seen]
            lasts.append(lowers.points[0][at_risk >= _BEYOND_REACH * at_risk.max()][-1])
    return float(np.median([max(firsts), 0, min(lasts)]))


def _bounds(errors: ErrorModel, coef: Floats, chunk: Chunk) -> tuple[Any, ...]:
    """The errors at the upper bounds, the lower bounds and the entries, for each half in turn."""
    e, is_wide = errors.residuals(chunk, chunk.design @ coef), errors.spread(chunk) > 1
    halves = (is_wide, ~is_wide) if len(errors.spread.coef) else (~is_wide,)
    ends = e.upper, e.lower, e.start
    return tuple(
        tuple(Histogram.of(end, chunk.counts * half * np.isfinite(end)) for end in ends)
        for half in halves
    )

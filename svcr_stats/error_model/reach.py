"""Which quantiles follow-up reaches."""

from functools import partial

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.error_model.knots import BIN_CENTRES, Histogram
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.samples.table import Chunk, Table

# An error is reached if this share of the events precede it, and this share of the most that are
# ever at risk are at risk beyond it. Neither changes when follow-up is cut into pieces.
_BEYOND_REACH = 0.1


def reached_error(table: Table, errors: ErrorModel, coef: Floats) -> float:
    """The nearest to 0 that is reached where the spread is wide and where it is narrow alike."""
    firsts, lasts = [-np.inf], [np.inf]
    for events, leaving in table.chunks.total(partial(_in_bins, errors, coef)):
        failed, at_risk = np.cumsum(events), np.cumsum(leaving[::-1])[::-1]
        firsts.append(BIN_CENTRES[np.argmax(failed >= _BEYOND_REACH * failed[-1])])
        lasts.append(BIN_CENTRES[at_risk >= _BEYOND_REACH * at_risk.max()][-1])
    return float(np.median([max(firsts), 0, min(lasts)]))


def _in_bins(errors: ErrorModel, coef: Floats, chunk: Chunk) -> Floats:
    """For each half: the errors' upper bounds, and their lower bounds less their entries."""
    e, is_wide = errors.residuals(chunk, chunk.design @ coef), errors.spread(chunk) > 1

    def counted(ends: Floats) -> Floats:
        places = Histogram.bins(ends) + len(BIN_CENTRES) * is_wide
        counts = np.bincount(places, chunk.counts * np.isfinite(ends), 2 * len(BIN_CENTRES))
        return counts.reshape(2, -1)

    return np.stack([counted(e.upper), counted(e.lower) - counted(e.start)], axis=1)

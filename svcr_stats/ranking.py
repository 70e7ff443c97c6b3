"""Counting of comparable and concordant pairs in O(n log n)."""

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.bounds import Bounds


def concordant_share(y: Bounds, predicted: Floats, earlier: Floats, later: Floats) -> float:
    """Of the pairs with ``upper_i <= lower_j``, the share with ``predicted_i < predicted_j``.

    A pair weighs ``earlier_i * later_j``. Tied predictions count half, and two equal exact values
    are no pair. NaN if there are no pairs.
    """
    tops, bottoms = np.flatnonzero(np.isfinite(y.upper)), np.flatnonzero(np.isfinite(y.lower))
    # At a tie, an exact value comes after the intervals that end there and before those that
    # start there; its own two entries are placed so that equal exact values never meet.
    tie_order = np.concatenate([np.where(y.exact[tops], 2, 0), np.where(y.exact[bottoms], 1, 3)])
    order = np.lexsort([tie_order, np.concatenate([y.upper[tops], y.lower[bottoms]])])
    rank = np.unique(predicted, return_inverse=True)[1][np.concatenate([tops, bottoms])][order]
    gives = np.concatenate([earlier[tops], np.zeros(len(bottoms))])[order]
    takes = np.concatenate([np.zeros(len(tops)), later[bottoms]])[order]
    pairs = takes @ np.cumsum(gives)
    if pairs == 0:
        return np.nan

    def before_in_group(group: Floats, values: Floats) -> Floats:
        running = np.cumsum(values) - values
        first = np.concatenate([[True], group[1:] != group[:-1]])
        return running - np.maximum.accumulate(running * first)

    # A radix sort on the rank: each pair is counted at the first bit in which its ranks differ.
    concordant = 0.0
    for bit in reversed(range(int(rank.max()).bit_length())):
        high = (rank >> bit) & 1 == 1
        concordant += (takes * high) @ before_in_group(rank >> (bit + 1), gives * ~high)
        order = np.concatenate([np.flatnonzero(~high), np.flatnonzero(high)])
        rank, gives, takes = rank[order], gives[order], takes[order]
    return float((concordant + takes @ before_in_group(rank, gives) / 2) / pairs)

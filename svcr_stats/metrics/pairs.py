"""Counting of comparable and concordant pairs in O(n log n)."""

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.samples.bounds import Bounds, are_apart


class Pairs:
    """The pairs (i, j) with ``upper_i <= lower_j``, less two equal exact values, never listed.

    After a late entry, j must also be at risk by then: ``entry_j < upper_i``.
    """

    def __init__(self, y: Bounds) -> None:
        tops, bottoms = np.flatnonzero(np.isfinite(y.upper)), np.flatnonzero(np.isfinite(y.lower))
        # At a tie, an exact value comes after the intervals that end there and before those that
        # start there; its own two places are placed so that equal exact values never meet.
        late = np.flatnonzero(y.start > -np.inf)
        at_tie = [np.where(y.exact[tops], 2, 0), np.where(y.exact[bottoms], 1, 3), 3 + 0 * late]
        values = [y.upper[tops], y.lower[bottoms], y.start[late]]
        order = np.argsort(every := np.concatenate(values))
        ranks = np.append(0, np.cumsum(are_apart(every[order])))
        order = order[np.argsort(4 * ranks + np.concatenate(at_tie)[order], kind="stable")]
        # i and j are a pair if i's place as the earlier row comes before j's as the later one. A
        # place at j's entry takes back the pairs before it.
        self.row = np.concatenate([tops, bottoms, late])[order]
        self.is_earlier = order < len(tops)
        self.as_later = np.repeat([0, 1, -1], list(map(len, values)))[order]

    def total(self, earlier: Floats, later: Floats) -> float:
        """The sum over pairs of ``earlier_i * later_j``."""
        gives, takes = earlier[self.row] * self.is_earlier, later[self.row] * self.as_later
        return float(takes @ np.cumsum(gives))

    def listed(self) -> tuple[Ints, Ints]:
        """Every i and j after all, for methods that need each pair and allow no late entry."""
        first, second = np.flatnonzero(self.is_earlier), np.flatnonzero(~self.is_earlier)
        i, j = np.nonzero(first[:, None] < second)
        return self.row[first[i]], self.row[second[j]]


def smaller_before(values: Floats, weights: Floats) -> Floats:
    """For each entry, the weight of those before it with a smaller value, and half of any ties."""
    # A radix sort on the rank. Each pair is counted at the first bit in which its ranks differ. The
    # entries that agree in the bits so far are a run, in their own order.
    rank = np.unique(values, return_inverse=True)[1].astype(np.int32)
    entry, bits = np.arange(len(rank), dtype=np.int32), int(rank.max()).bit_length()
    if np.abs(weights).sum() < 2**31 and np.all(weights == np.rint(weights)):
        weights = weights.astype(np.int32)  # whose running sums are eight times as quick
    found, running = np.zeros(len(rank), weights.dtype), np.zeros(len(rank) + 1, weights.dtype)
    is_edge = np.ones(len(rank) + 1, bool)
    for bit in range(bits - 1, -2, -1):
        run = rank >> (bit + 1)
        np.not_equal(run[1:], run[:-1], out=is_edge[1:-1])
        (edges,), is_low = is_edge.nonzero(), rank & (1 << bit if bit >= 0 else 0) == 0
        np.cumsum(weights * is_low, dtype=weights.dtype, out=running[1:])
        before = running[:-1] - running[edges[:-1]].repeat(edges[1:] - edges[:-1])
        if bit < 0:  # each run is now of ties
            break
        found += before * ~is_low
        order = np.concatenate(is_low.nonzero() + (~is_low).nonzero())
        rank, weights = rank.take(order), weights.take(order)
        entry, found = entry.take(order), found.take(order)
    result = np.empty(len(rank))
    result[entry] = found + before / 2
    return result


def concordant_share(y: Bounds, predicted: Floats, earlier: Floats, later: Floats) -> float:
    """The share of `Pairs` with ``predicted_i < predicted_j``; NaN if there are none.

    A pair weighs ``earlier_i * later_j``, and tied predictions count half.
    """
    pairs = Pairs(y)
    gives, takes = earlier[pairs.row] * pairs.is_earlier, later[pairs.row] * pairs.as_later
    # An untied exact value's two places are neighbours, and can be one.
    is_first = np.diff(pairs.row, prepend=-1) != 0
    gives, takes = (np.bincount(np.cumsum(is_first) - 1, each) for each in (gives, takes))
    total = takes[1:] @ np.cumsum(gives[:-1])
    if total <= 0:
        return np.nan
    return float(smaller_before(predicted[pairs.row[is_first]], gives) @ takes / total)

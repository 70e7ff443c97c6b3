"""The distribution of a column in a few thousand points, which add up over partitions."""

from dataclasses import dataclass, field

import numpy as np

from svcr_stats.arrays import Floats

# Beyond so many distinct values, neighbours are merged: by under a thousandth of the rows, and by
# less in the tails. The two extremes are kept, and so is any value with that many rows.
_POINTS = 4000


@dataclass(frozen=True, eq=False)
class Sketch:
    values: Floats  # in order
    counts: Floats
    is_exact: bool = True

    @classmethod
    def of(cls, values: Floats, counts: Floats | None = None, *, is_exact: bool = True) -> "Sketch":
        usable = np.isfinite(values) if counts is None else np.isfinite(values) & (counts > 0)
        if counts is None or np.all(counts[usable] == 1):
            values, counts = np.unique(values[usable], return_counts=True)
        else:
            values, which = np.unique(values[usable], return_inverse=True)
            counts = np.bincount(which, counts[usable])
        if len(values) <= _POINTS:
            return cls(values, counts * 1.0, is_exact)
        ends = np.cumsum(counts)
        shares = (1 - np.cos(np.linspace(0, np.pi, _POINTS // 2)[:-1])) / 2
        heaps = np.flatnonzero(counts[:-1] > max(2 * ends[-1] / _POINTS, 4 * np.median(counts)))
        is_first = np.zeros(len(values), bool)
        is_first[np.r_[np.searchsorted(ends, shares * ends[-1]), 1, -1, heaps, heaps + 1]] = True
        firsts = np.flatnonzero(is_first)
        totals = np.add.reduceat(counts, firsts) * 1.0
        return cls(np.add.reduceat(values * counts, firsts) / totals, totals, False)

    def __add__(self, other: "Sketch") -> "Sketch":
        values, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        return Sketch.of(values, counts, is_exact=self.is_exact and other.is_exact)

    def quantiles(self, shares: Floats) -> Floats:
        ends = np.cumsum(self.counts)
        if self.is_exact:
            return self.values[np.searchsorted(ends, shares * ends[-1]).clip(max=len(ends) - 1)]
        return np.asarray(np.interp(shares * ends[-1], ends - self.counts / 2, self.values))


@dataclass(frozen=True, eq=False)
class Whole:
    """What one partition must know of all the data, to be read as a part of them."""

    guests: int = 0  # its first rows, which are from other partitions and show it their levels
    sketches: dict[str, Sketch] = field(default_factory=dict)  # by the call that asks for each


class Unsketched(Exception):
    """A term wants the distribution of values that have no sketch yet."""

    def __init__(self, key: str, own: Sketch) -> None:
        self.key, self.own = key, own

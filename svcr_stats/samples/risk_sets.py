"""The rows that are at risk at each event, and Cox's sums over them, in O(n log n)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Bools, Floats, Ints, places_in, weighted_gram


@dataclass(frozen=True, eq=False)
class RiskSets:
    """A set for each group and time with an event. Those of one row are numbered in a run."""

    times: Floats  # of each set
    first: Ints  # each row's first set
    end: Ints  # and one past its last, which is the one that holds any event of its own
    is_event: Bools

    @classmethod
    def of(cls, groups: Ints, start: Floats, stop: Floats, is_event: Bools) -> "RiskSets":
        """A row is at risk in ``(start, stop]``. The groups are numbered from 0."""
        times = np.unique(stop[is_event])
        entering = groups * (len(times) + 1) + places_in(times, start, "right")
        leaving = groups * (len(times) + 1) + places_in(times, stop, "right")
        sets = np.unique(leaving[is_event])
        first, end = (places_in(sets, each, "right") for each in (entering, leaving))
        return cls(times[sets % (len(times) + 1) - 1], first, end, is_event)

    def totals(self, values: Floats) -> Floats:
        """For each set, of its rows' values."""
        n, places = len(self.first), np.column_stack([self.first, self.end]).ravel()
        cells = np.tile([1.0, -1.0], n), places, 2 * np.arange(n + 1)
        changes = sparse.csc_array(cells, (len(self.times) + 1, n)) @ values
        return np.cumsum(changes[:-1], axis=0)

    def while_at_risk(self, values: Floats) -> Floats:
        """For each row, the total of its sets' values."""
        running = np.insert(np.cumsum(values, axis=0), 0, 0, axis=0)
        return running[self.end] - running[self.first]


class PartialLikelihood:
    """Cox's, with Breslow's ties, where the rows have these hazards `relative` to each other.

    With p a row's share of its set's hazard, the score of the columns X is the sum over the events
    of ``x - sum p x``, and the information is that of their covariance under p.
    """

    def __init__(self, sets: RiskSets, counts: Floats, relative: Floats, X: Floats) -> None:
        self.sets, self.counts, self.relative, self.X = sets, counts, relative, X
        self.own = sets.end[sets.is_event] - 1  # each event's set
        self.events = np.bincount(self.own, counts[sets.is_event], len(sets.times))
        self.at_risk = np.maximum(sets.totals(counts * relative), 1e-300)
        self.baseline = self.events / self.at_risk  # Breslow's hazard, in each set
        self.means = sets.totals(X * (counts * relative)[:, None]) / self.at_risk[:, None]
        self.expected = relative * sets.while_at_risk(self.baseline)  # events, of each subject

    @property
    def value(self) -> float:
        failed = self.sets.is_event
        own = self.counts[failed] @ np.log(self.relative[failed])
        return float(own - self.events @ np.log(self.at_risk))

    @property
    def score(self) -> Floats:
        return self.counts * (self.sets.is_event - self.expected) @ self.X

    @property
    def information(self) -> Floats:
        whole = weighted_gram(self.X, self.counts * self.expected)
        return whole - weighted_gram(self.means, self.events)

    def exposures(self, factors: Floats | float = 1.0) -> Floats:
        """For each subject, ``integral of (x - mean) dLambda``, with a factor for each set."""
        steps = self.baseline * factors
        centres = self.sets.while_at_risk(self.means * steps[:, None])
        return (self.X * self.sets.while_at_risk(steps)[:, None] - centres) * self.relative[:, None]

    @property
    def residuals(self) -> Floats:
        """Each subject's part in the score (Lin and Wei, 1989)."""
        parts, failed = -self.exposures(), self.sets.is_event
        parts[failed] += self.X[failed] - self.means[self.own]
        return parts

    @property
    def shortfall(self) -> Floats:
        """What the `residuals`' squares lack of the score's variance, as a small set's mean is
        drawn to each row: the events' sum of ``sum p^2 (x - mean)^2``. In pairs it is half."""
        squares, steps = self.counts * self.relative**2, self.baseline / self.at_risk
        sums = self.sets.totals(self.X * squares[:, None])
        cross = (sums - self.means * self.sets.totals(squares)[:, None] / 2).T * steps @ self.means
        return weighted_gram(self.X, squares * self.sets.while_at_risk(steps)) - cross - cross.T

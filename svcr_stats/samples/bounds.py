"""A censored response as the numerical code sees it: two bounds a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.threads import cached_property

KINDS = ("exact", "right-censored", "left-censored", "interval-censored")
# The relative difference that arithmetic may leave between equal times. R's survival has 1.5e-8.
ROUND_OFF = 1e-8


def is_measurement(is_time: bool, by_kind: Sequence[float] | Floats) -> bool:
    """Whether the response is no time to an event. A `Surv` with detection limits alone is not."""
    return not is_time or bool(by_kind[2] and not (by_kind[1] or by_kind[3]))


def are_apart(ordered: Floats) -> Bools:
    """Whether each value exceeds the one before by more than round-off."""
    size = np.abs(ordered)
    return np.diff(ordered) > ROUND_OFF * np.minimum(size[1:], size[:-1])


@dataclass(frozen=True, eq=False)
class Bounds:
    """``lower <= y <= upper``: equal for an exact value, infinite at an open end.

    A row with an `entry` is in the data only because y exceeds it. That is minus infinity for a row
    seen from the origin, and None if all are. No lower bound is below its entry.
    """

    lower: Floats
    upper: Floats
    entry: Floats | None = None

    def __len__(self) -> int:
        return len(self.lower)

    @cached_property
    def exact(self) -> Bools:
        return self.lower == self.upper

    @cached_property
    def kind(self) -> Ints:
        """Each row's position in `KINDS`."""
        wide = 1 + (self.upper != np.inf) * (np.int8(2) - (self.lower == -np.inf))
        return np.asarray(wide * ~self.exact, np.intp)

    @property
    def middle(self) -> Floats:
        """The centre of a finite interval, or else the one finite bound."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        upper = np.where(np.isfinite(self.upper), self.upper, self.lower)
        return (lower + upper) / 2

    def take(self, rows: Ints | Bools | slice) -> "Bounds":
        return self.map(lambda ends: ends[rows])

    def minus(self, shift: Floats | float) -> "Bounds":
        return self.map(lambda ends: ends - shift)

    def over(self, scale: Floats | float) -> "Bounds":
        return self.map(lambda ends: ends / scale)

    def map(self, change: Callable[[Floats], Floats]) -> "Bounds":
        """With the bounds and the entry all changed alike."""
        entry = None if self.entry is None else change(self.entry)
        return Bounds(change(self.lower), change(self.upper), entry)

    @property
    def start(self) -> Floats:
        """`entry` for every row."""
        return np.full(len(self), -np.inf) if self.entry is None else self.entry

    def entering(self, entry: Floats | None) -> "Bounds":
        """With this entry, to which a row is known to have survived."""
        if entry is None or not np.any(entry > -np.inf):
            return Bounds(self.lower, self.upper)
        return Bounds(np.maximum(self.lower, entry), self.upper, entry)

    def tied(self, anchors: Floats | Sequence[float] = ()) -> "Bounds":
        """With values that differ only by round-off made equal, and equal to any such anchor."""
        ends = [self.lower, self.upper, *([] if self.entry is None else [self.entry]), anchors]
        values = np.unique(np.concatenate(ends))
        values = values[np.isfinite(values)]
        is_new = are_apart(values)
        if is_new.all():
            return self
        group = np.append(0, np.cumsum(is_new))
        common = values[np.append(True, is_new)]
        anchors = np.asarray(anchors)[np.isfinite(anchors)]
        common[group[np.searchsorted(values, anchors)]] = anchors
        moves = values != common[group]
        old, new = values[moves], common[group][moves]

        def moved(ends: Floats) -> Floats:
            at = np.searchsorted(old[:-1], ends)
            return np.where(old[at] == ends, new[at], ends)

        return self.map(moved)

    def events(self, counts: Floats) -> float:
        """How many subjects bound the fit from its scarcer side: the events, if right-censored."""
        return float(min(counts @ np.isfinite(self.upper), counts @ np.isfinite(self.lower)))

    def centre_and_spread(self, weights: Floats) -> tuple[float, float]:
        """The mean and standard deviation of the finite bounds; a spread of 1 if all are equal."""
        values = np.concatenate([self.lower, self.upper])
        finite = np.isfinite(values)
        share = weights / (np.isfinite(self.lower) * 1.0 + np.isfinite(self.upper))
        values, share = values[finite], np.tile(share, 2)[finite]
        centre = float(np.average(values, weights=share))
        if values.min() == values.max():
            return centre, 1.0
        return centre, float(np.sqrt(np.average((values - centre) ** 2, weights=share)))

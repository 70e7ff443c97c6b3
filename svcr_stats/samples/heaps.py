"""The heaps among recorded values, and the grid of intervals that they were rounded from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.samples.bounds import ROUND_OFF
from svcr_stats.samples.sketch import Sketch

# How often two events must share a value. The intervals open from nothing at the first figure to a
# whole step at the second, which is a grid of 50 even steps. On a grid twice as fine, a step is
# under a twentieth of the errors' spread, and moves no slope that matters.
_LIGHT_TIES, _HEAVY_TIES = 0.01, 0.02
# Fewer events than the second figure that repeat another's value may be chance. But on a grid of
# few steps, where ties matter most, the intervals begin to open from the first.
_REPEATS = (4, 10)
_FEW_VALUES = 12  # so few heaps are a grid, however they are spaced
_FULL_CELL = 5  # beside this many tied events, an empty step is no accident
# The heaps that set the step have this share of the second largest one's events. A value that is
# off their steps is a stray, unless it has the second share of the nearest one's.
_MAJOR_HEAP, _STRAY = 0.1, 0.2
_NEARLY_A_STEP = 1.5  # a gap under so many steps has no empty step in it
_MANY_STRAYS = (0.25, 0.5)
_ON_A_STEP = 0.05  # of a step, as when months are written as years to two decimals
# Times count completed steps if there are more events at 0 than strays would explain. The reading
# moves from "up" to "down" over this many of them, and this share, beyond one and the same share.
_ZEROS, _ZERO_SHARE = 3, 0.01
# A jittered heap has four events or more, and a window four times as wide holds at most half as
# many again. Where values are spread evenly, it holds four times as many.
_LEAST_IN_A_HEAP, _ISOLATION, _MOST_AROUND = 4, 4.0, 1.5
_WINDOWS = 1.5 ** -np.arange(20.0) / _ISOLATION  # half-widths to try, in medians of the values
_PROBES = (np.arange(48) + 0.5) / 48  # the quantiles at which each window is tried
_MOST_HEAPS = 200  # more make light ties
# Tight groups of times that the covariates explain this well are real, as in a life test.
_EXPLAINED = 0.9
# One value is a spike if it has this share of the events, and this many times any other's.
_SPIKE_SHARE, _SPIKE_HEIGHT = 0.05, 5
_SPIKE_JITTER = 0.005  # of its time: two days in a year


@dataclass(frozen=True, eq=False)
class Grid:
    """The values that rounding gave, in order. A recorded value is one of them or a stray."""

    values: Floats
    jitter: Floats  # how far from each a recorded value may lie
    below: Floats  # the width of the step under each
    above: Floats
    step: float
    heaping: float  # the share of a step that an interval takes; under 1 for lighter ties
    # For times, 1 if those at 0 are a heap, and 0 if they are strays among times rounded up.
    completed: float  # NaN for a measurement
    after: float = 0.5  # the share of its step that lies above a value, as far as that is so

    @property
    def intervals(self) -> tuple[Floats, Floats]:
        """The lower and upper end of what each value stands for."""
        if np.isnan(self.completed):
            width = self.heaping * np.minimum(self.below, self.above)
            return self.values - (1 - self.after) * width, self.values + self.after * width
        after = self.completed * self.after
        lower = self.values - self.heaping * (1 - after) * self.below
        upper = self.values + self.heaping * after * self.above
        first = (1 - self.completed + after) * self.above
        return lower * (lower > ROUND_OFF * self.step), np.where(self.values, upper, first)

    def locate(self, recorded: Floats) -> tuple[Ints, Bools]:
        """The place of each one's nearest value, and whether it is that value."""
        nearest = _nearest(self.values, recorded)
        return nearest, np.abs(recorded - self.values[nearest]) <= self.jitter[nearest]

    def intervals_of(self, recorded: Floats, entry: Floats) -> tuple[Floats, Floats, Bools]:
        """The ends of each event's interval after its `entry`, and whether it was rounded.

        A stray counts in the step that it lies in. Taken as exact, a few of them would be all that
        the data say of the curve inside a step.
        """
        (lower, upper), (at, is_rounded) = self.intervals, self.locate(recorded)
        # A value just after an entry at its own heap is a stray in the next step.
        is_next = is_rounded & (upper[at] <= entry + self.jitter[at])
        is_rounded &= ~is_next
        enclosing = self.enclose(np.where(is_next, upper[at] + 2 * self.jitter[at], recorded))
        of_strays = np.where(np.less(*enclosing), enclosing, recorded)
        ends = np.where(is_rounded, [lower[at], upper[at]], of_strays)
        return np.maximum(ends[0], entry), ends[1], is_rounded

    def enclose(self, times: Floats) -> tuple[Floats, Floats]:
        """The ends of the interval that each time is strictly inside; or else that time twice."""
        lower, upper = self.intervals
        at = np.searchsorted(upper, times).clip(max=len(upper) - 1)
        inside = (lower[at] + self.jitter[at] < times) & (times < upper[at] - self.jitter[at])
        return np.where(inside, lower[at], times), np.where(inside, upper[at], times)


@dataclass(frozen=True)
class Evidence:
    """What the rest of the data say of the ties. Each takes a pass, so is asked only if needed."""

    is_time: bool  # a time to an event, and not a measurement
    distinct_rows: Callable[[], float]  # among the events
    explained: Callable[[], float]  # the share of their values' variance, by the covariates


def find_grid(events: Sketch, evidence: Evidence) -> Grid | None:
    """None if the events' values are not heaped."""
    values, counts, jitter = _heaped(events, evidence)
    if len(values) < 2 or counts.sum() - len(values) <= _REPEATS[0]:
        return None
    if _tied_pairs(counts, counts.sum()) < _LIGHT_TIES / 2:  # even without its strays
        return None
    is_major = counts >= max(2, _MAJOR_HEAP * np.partition(counts, -2)[-2])
    step = _step(values[is_major], counts[is_major], evidence.is_time)
    if not step:
        return None
    on_grid = _on_grid(values, counts, jitter, is_major, step)
    heaping = _heaping(values, counts, on_grid, step, evidence)
    if not heaping:
        return None
    completed = np.nan
    if evidence.is_time:
        zeros, few = counts[values == 0].sum(), _ZERO_SHARE * counts.sum()
        completed = float(np.clip((zeros - 1 - few) / (_ZEROS + few), 0, 1))
    values, counts, jitter = values[on_grid], counts[on_grid], jitter[on_grid]
    if evidence.is_time:
        values, jitter = _evened(values, counts, jitter, step)
    gaps = np.diff(values)
    below = np.append(values[0] if evidence.is_time else gaps[0], gaps)
    radius = np.where(counts >= _FULL_CELL, np.inf, step)
    widths = np.array([below, np.append(gaps, gaps[-1])])
    below, above = np.where(widths < _NEARLY_A_STEP * step, widths, np.minimum(widths, radius))
    return Grid(values, jitter, below, above, step, heaping, completed)


def find_spike(events: Sketch, grid: Grid | None, is_time: bool) -> tuple[float, float] | None:
    """A value with far more events than a smooth curve can give it, and their number."""
    events = _sharpened(events) if is_time else events
    values, counts = _merged(events, ROUND_OFF * np.abs(events.values))
    top = counts.argmax()
    is_tall = counts[top] >= max(_REPEATS[1], _SPIKE_SHARE * counts.sum())
    if not is_tall or counts[top] < _SPIKE_HEIGHT * np.delete(counts, top).max(initial=0):
        return None
    # A grid's first heap may be of any height, and on a grid of few steps so may any.
    is_heap = grid and (values[top] <= grid.values[0] or len(grid.values) <= _FEW_VALUES / 2)
    return None if is_heap or not values[top] else (float(values[top]), float(counts[top]))


def _sharpened(events: Sketch) -> Sketch:
    """With the times about the median as one, if they are a jittered heap and not all there is."""
    tally = _Tally(events.values, np.append(0, np.cumsum(events.counts)))
    middle = events.quantiles(np.array([0.5]))
    jitter = _SPIKE_JITTER * middle
    is_all = tally.count(middle, _ISOLATION * jitter) == tally.before[-1]
    is_heap = tally.is_heaped(middle, jitter, 1) & ~is_all
    is_in = is_heap & (np.abs(events.values - middle) <= jitter)
    return Sketch.of(np.where(is_in, middle, events.values), events.counts)


def _nearest(values: Floats, others: Floats) -> Ints:
    return np.searchsorted((values[1:] + values[:-1]) / 2, others)


def _tied_pairs(counts: Floats, total: float) -> float:
    return float(counts @ (counts - 1) / max(total * (total - 1), 1))


def _merged(events: Sketch, tolerance: Floats) -> tuple[Floats, Floats]:
    """With values that are within `tolerance` of the one before as one."""
    firsts = np.flatnonzero(np.diff(events.values, prepend=-np.inf) > tolerance)
    return events.values[firsts], np.add.reduceat(events.counts, firsts)


def _heaped(events: Sketch, evidence: Evidence) -> tuple[Floats, Floats, Floats]:
    """The distinct values and their counts, with a jittered heap as one; and the jitter of each."""
    size = np.abs(events.values)
    usual = np.median(size)
    values, counts = _merged(events, ROUND_OFF * (size + usual))
    tally = _Tally(values, np.append(0, np.cumsum(counts)))
    for window, radius in _jitters(tally) if evidence.is_time else ():
        heaps, sizes = _merged(Sketch.of(_centres(tally, radius), counts), np.zeros(1))
        if len(heaps) == len(values) == len(events.values):
            break
        if _are_rounded(tally, heaps, window, radius) and evidence.explained() < _EXPLAINED:
            return heaps, sizes, _jitter_at(heaps, radius)
    lasts = events.values[np.append(np.searchsorted(events.values, values[1:]), 0) - 1]
    return values, counts, lasts - values + ROUND_OFF * (np.abs(values) + usual)


@dataclass(frozen=True, eq=False)
class _Tally:
    values: Floats
    before: Floats  # the count under each value, and then the total

    def ranks(self, centres: Floats, radius: Floats | float) -> tuple[Floats, Floats]:
        """The counts under each window's start and up to its end."""
        first = np.searchsorted(self.values, centres - radius)
        last = np.searchsorted(self.values, centres + radius, "right")
        return self.before[first], self.before[last]

    def count(self, centres: Floats, radius: Floats | float) -> Floats:
        low, high = self.ranks(centres, radius)
        return high - low

    def at_rank(self, ranks: Floats) -> Floats:
        return self.values[np.searchsorted(self.before[1:], ranks)]

    def median(self, centres: Floats, radius: Floats | float) -> Floats:
        return self.at_rank(np.mean(self.ranks(centres, radius), axis=0))

    def is_heaped(self, centres: Floats, window: Floats | float, least: float) -> Bools:
        near, around = self.count(centres, window), self.count(centres, _ISOLATION * window)
        is_clear = centres >= _ISOLATION * window  # of the origin, where skewed times crowd
        return is_clear & (near >= least) & (around <= _MOST_AROUND * near)


def _are_rounded(tally: _Tally, heaps: Floats, window: float, radius: float) -> bool:
    """Whether they are whole steps apart; or are three or more, which hold most of the events even
    without the largest. Fewer may be early and late failures, or one visit among exact times."""

    def apart(least: float) -> Floats:
        large = heaps[tally.is_heaped(heaps, window, least)]
        return large[np.diff(large, prepend=-np.inf) > (_ISOLATION - 1) * window]

    sizes = np.sort(tally.count(apart(_LEAST_IN_A_HEAP), window))
    if len(sizes) > 2 and 2 * sizes[:-1].sum() > tally.before[-1] - sizes[-1]:
        return True
    # Completed steps begin at 0. Among many strays, a few may lie together by chance.
    origin = [0] * int(tally.count(np.zeros(1), 0)[0] >= _LEAST_IN_A_HEAP)
    major = max(_LEAST_IN_A_HEAP, _STRAY * sizes[-2:].min(initial=tally.before[-1]))
    return any(_are_whole_steps(np.append(origin, apart(n)), radius / 2) for n in (2, major))


def _are_whole_steps(heaps: Floats, tolerance: float) -> bool:
    if len(heaps) < 2:
        return False
    step = heaps[-1] / np.round(heaps[-1] / np.diff(heaps).min())
    return bool(np.all(np.abs(heaps - step * np.round(heaps / step)) < tolerance))


def _jitter_at(heaps: Floats, radius: float) -> Floats:
    return np.minimum(radius, heaps / (_ISOLATION + 1))


def _jitters(tally: _Tally) -> Iterator[tuple[float, float]]:
    """Each window in which most values are heaped, widest first; and the heaps' radius."""
    probes = tally.at_rank(_PROBES * tally.before[-1])
    if not len(probes := probes[probes > 0]):
        return
    windows = probes[len(probes) // 2] * _WINDOWS
    least = max(_LEAST_IN_A_HEAP, tally.before[-1] / (2 * _MOST_HEAPS))  # over a sketch's points
    is_heaped = tally.is_heaped(probes, windows[:, None], least)
    for k in np.flatnonzero(is_heaped.mean(axis=1) > 0.5):
        heaped = probes[is_heaped[k]]
        # Three times the upper quartile holds nearly all of a normal or a uniform jitter. The least
        # figure is for a jitter that few have, such as a leap day.
        usual = np.quantile(np.abs(heaped - tally.median(heaped, windows[k])), 0.75)
        yield windows[k], float(np.clip(3 * usual, windows[k] / 8, 2 * windows[k]))


def _centres(tally: _Tally, radius: float) -> Floats:
    """Each value moved to the median of any heap that it is in. The fullest heaps choose first."""
    values, jitter = tally.values, _jitter_at(tally.values, radius)
    fullness, medians = tally.count(values, jitter), tally.median(values, jitter)
    fullness *= (fullness > 1) & (tally.count(values, 2 * jitter) <= _MOST_AROUND * fullness)
    centres, is_free = values.copy(), np.ones(len(values), bool)
    for _ in range(_MOST_HEAPS):
        if not fullness[peak := fullness.argmax()]:
            break
        distance = np.abs(values - medians[peak])
        centres[is_own := is_free & (distance <= jitter[peak])] = medians[peak]
        is_free &= ~is_own
        fullness[distance <= 2 * jitter[peak]] = 0
    return centres


def _step(heaps: Floats, counts: Floats, is_time: bool) -> float:
    """The usual gap between the heaps. A lone heap of times is one step from the origin."""
    if len(heaps) < 2:
        return float(heaps.sum()) * is_time
    weights = np.minimum(counts[1:], counts[:-1]) ** 2  # the tied pairs, which chance makes few of
    return float(np.quantile(np.diff(heaps), 0.5, weights=weights, method="inverted_cdf"))


def _on_grid(values: Floats, counts: Floats, jitter: Floats, is_major: Bools, step: float) -> Bools:
    """The values that are not strays: whole steps from a larger heap, or nearly as full as it."""
    on_grid = np.zeros(len(values), bool)
    on_grid[counts.argmax()] = True
    # The major heaps are judged by those that are larger, and the rest by the major heaps.
    majors = np.flatnonzero(is_major)[np.argsort(-counts[is_major], kind="stable")]
    for judged in [*majors[1:, None], np.flatnonzero(~is_major)]:
        known = np.flatnonzero(on_grid)
        nearest = known[_nearest(values[known], values[judged])]
        steps = (values[judged] - values[nearest]) / step
        is_whole = np.abs(steps - steps.round()) <= _ON_A_STEP + jitter[judged] / step
        is_full = counts[judged] >= np.maximum(2, _STRAY * counts[nearest])
        is_whole &= (np.abs(steps) > 0.5) & ~((values[judged] > 0) & (values[judged] < step / 2))
        on_grid[judged] = is_whole | is_full
    # Of the lesser values near one step, only the fullest is that step's own.
    lesser = np.flatnonzero(on_grid & ~is_major)
    group = np.cumsum(np.diff(values[lesser], prepend=-np.inf) > step / 2)
    order = np.lexsort([-counts[lesser], group])
    on_grid[lesser[order[np.diff(group[order], prepend=0) == 0]]] = False
    return on_grid | (values == 0)


def _evened(values: Floats, counts: Floats, jitter: Floats, step: float) -> tuple[Floats, Floats]:
    """As whole steps from the origin if they are within their jitter of that, as months are."""
    steps = np.cumsum(np.round(np.diff(values, prepend=0) / step))
    even = steps * (counts * steps @ values) / (counts @ steps**2 + 1e-300)
    shift = np.abs(even - values)
    return (even, jitter + shift) if np.all(shift <= jitter) else (values, jitter)


def _heaping(
    values: Floats, counts: Floats, on_grid: Bools, step: float, evidence: Evidence
) -> float:
    """From 0 for light ties to 1 for heavy ones. One spike alone does not make them heavy."""
    heaps, sizes, strays = values[on_grid], counts[on_grid], counts[~on_grid].sum()
    if len(heaps) < 2:
        return 0.0
    steps = np.diff(heaps) / step
    is_whole = np.abs(steps - np.maximum(steps.round(), 1)) < 2 * _ON_A_STEP
    # Beside one spike, a few exact times may tie by chance. Not so if there are few of them.
    lesser, are_few = sizes.sum() - sizes.max(), strays <= _MANY_STRAYS[1] * sizes.sum()
    is_grid = lesser >= strays / 2 or (are_few and lesser >= _REPEATS[0])
    if steps.sum() <= _FEW_VALUES and is_whole.all() and is_grid:
        return float(np.interp(sizes.sum() - len(sizes), _REPEATS, (0, 1)))
    sizes = np.minimum(sizes, np.partition(sizes, -2)[-2])
    # A minority of strays does not dilute the ties. Where they are many, the heaps may be chance.
    total = sizes.sum() + strays * np.interp(strays / counts.sum(), _MANY_STRAYS, (0, 1))
    repeats, tied_pairs = sizes.sum() - len(sizes), _tied_pairs(sizes, total)
    # Copies of rows, as in a resample, tie too. But their values are uneven, and their own.
    is_even = np.mean(is_whole & (steps < _NEARLY_A_STEP)) >= 0.5
    if tied_pairs > _LIGHT_TIES and len(heaps) > _FEW_VALUES and not is_even:
        repeats = min(repeats, evidence.distinct_rows() - len(values))
    by_pairs = np.interp(tied_pairs, (_LIGHT_TIES, _HEAVY_TIES), (0, 1))
    return float(by_pairs * (repeats >= _REPEATS[1]))

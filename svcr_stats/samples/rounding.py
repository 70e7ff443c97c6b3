"""Values that tie on a coarse grid, read as the intervals that they were rounded from.

A density is the wrong likelihood for them: it can rise without limit on the ties.
"""

from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from operator import add
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.samples.bounds import ROUND_OFF, Bounds, is_measurement
from svcr_stats.samples.direction import DOWN, NEAREST, chance_of_down
from svcr_stats.samples.heaps import Evidence, Grid, find_grid, find_spike
from svcr_stats.samples.parts import InMemory, Parts
from svcr_stats.samples.pieces import delay_cuts
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.sketch import Sketch

_MOSTLY = 0.7  # of a cause's events, that must lie on the other causes' grid for it to share that
_SCHEDULED = 5  # rows that are cut at one time show a schedule, and not something that befell them
_MOST_COLUMNS = 50  # with which the covariates are asked whether they explain the heaps
# Limits hold both directions of rounding while the less likely has this chance. Below it, the
# allowance for that one is in proportion to its chance.
_BOTH_LIKELY = 0.1
_NOTABLE_DOUBT = 0.15  # of a step, which is a chance of 4% for the other direction
_MOST_STEPS_A_GAP = 30  # between the two nearest values, where the user says that there is a step

# The share of its step that lies above a recorded value.
_AFTER = {"up": 0.0, "down": DOWN, "nearest": NEAREST}
ROUNDINGS = ("auto", *_AFTER, "none")


@dataclass(frozen=True, eq=False)
class Rounding:
    """How a sample's events were recorded."""

    grids: tuple[Grid | None, ...]  # one a cause; None if its values are exact
    own: int  # the cause that counts as the event
    spike: tuple[float, float] | None  # as from `find_spike`
    inner_entries: Floats  # the times inside a step at which pieces of follow-up begin
    cuts: Floats  # those of them at which a schedule cuts pieces that have no subject's name
    is_guessed: bool
    # Whether censoring times were rounded as the events were, which shows in some that are 0.
    rounds_censoring: bool
    time_sd: float  # the doubt in all the times together, where the direction is unsure
    usual_time: float  # of an event

    @property
    def grid(self) -> Grid | None:
        return self.grids[self.own]

    @property
    def steps(self) -> tuple[float, float]:
        """The width of the steps that times were rounded to, and how far each one's end lies after
        the recorded time. Both are 0 unless that is some way."""
        grid = self.grid
        later = grid.heaping * grid.completed * grid.after if grid else 0.0
        return (grid.step, later * grid.step) if grid and later > 0 else (0.0, 0.0)

    @property
    def words(self) -> str:
        """For the summary; empty if the events are exact."""
        if not (grid := self.grid):
            return ""
        is_even = np.abs(grid.below[grid.values != 0] - grid.step).max() < 0.15 * grid.step
        wide = f"{grid.step:.4g} wide" if is_even else "between recorded values"
        after = grid.after * np.nan_to_num(grid.completed, nan=1)
        way = ("up", "to the nearest", "down")[round(2 * after)]
        if not self.is_guessed:
            return f"rounded {way}, as given: intervals {wide}"
        if self.time_sd > _NOTABLE_DOUBT * grid.step:
            way = "down or to the nearest, which the limits allow for"
        if grid.heaping < 1:
            return f"often tied, so read as rounded {way}, by {grid.heaping:.0%} of a step"
        return f"heavily tied, so read as rounded {way}: intervals {wide}"

    def read(self, sample: Sample) -> Sample:
        """With each rounded event as its interval."""
        if not any(self.grids):
            return sample
        own = self.grid
        if own and sample.y.entry is not None:
            sample = _entering_at_steps(sample, own)
        if own and len(self.inner_entries):
            sample = _cut_at_steps(sample, own, self.cuts)
        y, (values, causes) = sample.y, _recorded(sample)
        lower, upper = y.lower.copy(), y.upper.copy()
        for cause, grid in enumerate(self.grids):
            if not grid:
                continue
            rows = np.flatnonzero(causes == cause)
            start, end, is_rounded = grid.intervals_of(values[rows], y.start[rows])
            if cause == self.own:
                lower[rows], upper[rows] = start, end
            else:  # a competing event censors this cause halfway through its interval
                lower[rows] = np.where(is_rounded, (start + end) / 2, lower[rows])
        read = replace(sample, y=Bounds(_open_at_zero(lower, sample), upper, y.entry))
        if not own:
            return read
        if np.isnan(own.completed):
            return _limits_at_steps(read, own, y)
        return _censored_at_steps(read, own, self.rounds_censoring)


def read_rounding(sample: Sample, option: str = "auto") -> Sample:
    return find_rounding(InMemory([sample]), sample, option).read(sample)


def find_rounding(
    samples: Parts[Sample], example: Sample, option: str = "auto", tallied: Any = None
) -> Rounding:
    """Each cause has its own reading, since deaths may be known to the day and relapses not.

    `example` is any rows that were read as `samples` were. `tallied` is their total `tally`.
    """
    by_cause, by_kind, at_zero = tallied or samples.total(tally)
    provenance, names = example.provenance, example.causes
    own = 0 if names is None else list(map(str, names.categories)).index(provenance.cause)
    is_time = not is_measurement(provenance.is_time, by_kind)

    def grid_of(events: Sketch, cause: int | None) -> Grid | None:
        evidence = Evidence(
            is_time,
            lambda: samples.total(partial(_distinct_rows, cause)),
            cache(lambda: _explained(samples.total(partial(_products, cause)))),
        )
        return find_grid(events, evidence) if len(events.values) and option != "none" else None

    grids = [grid_of(events, cause) for cause, events in enumerate(by_cause)]
    if len(by_cause) > 1 and (common := grid_of(sum(by_cause[1:], by_cause[0]), None)):
        grids = [_shared(*each, common) for each in zip(by_cause, grids, strict=True)]
    pieces, sd = cache(lambda: samples.total(_ends_of_pieces)), 0.0
    if option in _AFTER:
        pairs = zip(grids, by_cause, strict=True)
        grids = [_as_given(*each, _AFTER[option], is_time) for each in pairs]
    elif heaped := [k for k, grid in enumerate(grids) if grid and grid.completed > 0]:
        after, sd = _likely_after(grids, heaped, by_cause, *pieces())
        grids = [g and (replace(g, after=after) if g.completed > 0 else g) for g in grids]
    events, grid, entries, cuts = by_cause[own], grids[own], np.empty(0), np.empty(0)
    if grid and provenance.in_pieces:
        entries, cuts = _inner_cuts(grid, *pieces())
    spike = find_spike(events, grid, is_time) if len(events.values) else None
    time_sd, usual = 0.0, np.nan
    if grid and sd:
        time_sd = sd * grid.completed * grid.heaping * grid.step
        usual = events.quantiles(np.array([0.5])).item() + grid.step / 2
    return Rounding(
        tuple(grids), own, spike, entries, cuts, option == "auto", bool(at_zero), time_sd, usual
    )


def _likely_after(
    grids: list[Grid | None], heaped: list[int], by_cause: Any, entries: Sketch, exits: Sketch
) -> tuple[float, float]:
    """The mean of `Grid.after` and the doubt in it, for the causes that are `heaped` at 0."""
    events = reduce(add, (by_cause[k] for k in heaped))
    exits = reduce(add, (each for k, each in enumerate(by_cause) if k not in heaped), exits)
    step = max(grid.step for k in heaped if (grid := grids[k]))
    down = chance_of_down(step, events, exits, entries)
    doubt = min(down, 1 - down, _BOTH_LIKELY) / _BOTH_LIKELY
    return NEAREST + down * (DOWN - NEAREST), (DOWN - NEAREST) / 2 * np.sqrt(doubt)


def _even(events: Sketch) -> Grid | None:
    """With the longest step of which every value is a multiple, however few of them tie."""
    values = events.values
    gaps = np.diff(np.union1d(values, 0))
    if not len(gaps := gaps[gaps > ROUND_OFF * np.abs(values).max(initial=0)]):
        return None
    for step in gaps.min() / np.arange(1, _MOST_STEPS_A_GAP + 1):
        if np.all(np.abs(values / step - (steps := np.round(values / step))) < 1e-4):
            widths = np.full(len(values := np.unique(steps) * step), step)
            return Grid(values, 1e-4 * widths, widths, widths, step, 1.0, 1.0)
    return None


def _as_given(found: Grid | None, events: Sketch, after: float, is_time: bool) -> Grid | None:
    """Every interval is one step wide, unless strays or jitter hide that from all but `found`."""
    even = _even(events)
    grid = found if found and not (even and even.step > 0.9 * found.step) else even
    completed = float(after > 0) if is_time else np.nan
    return grid and replace(grid, heaping=1.0, completed=completed, after=after)


def _recorded(sample: Sample) -> tuple[Floats, Ints]:
    """Each row's recorded value; and its cause, counted from 0, or -1 if it has no exact event."""
    y = sample.y
    values, is_exact = y.lower, y.exact
    if sample.provenance.events_at_zero:  # which the log scale has left-censored at the least time
        at_zero = (y.lower == -np.inf) & (y.upper <= sample.least_positive)
        values, is_exact = np.where(at_zero, 0, values), is_exact | at_zero
    if sample.causes is None:
        return values, is_exact - 1
    return values, np.where(np.isfinite(values), sample.causes.codes, -1)


def tally(sample: Sample) -> tuple[Any, ...]:
    sample = sample.as_read  # which still has the other causes' events at time 0
    (values, causes), subjects = _recorded(sample), sample.subjects
    count = 1 if sample.causes is None else len(sample.causes.categories)
    members = (np.flatnonzero(causes == k) for k in range(count))
    by_cause = tuple(Sketch.of(values[rows], subjects[rows]) for rows in members)
    kinds = np.where(causes >= 0, 0, sample.y.kind)
    return by_cause, np.bincount(kinds, subjects, 4), np.sum((kinds == 1) & (values == 0))


def _events(cause: int | None, sample: Sample) -> tuple[Floats, Any, Floats]:
    """The values, covariates and subjects of one cause's events, or with None of all."""
    values, causes = _recorded(sample)
    rows = np.flatnonzero(causes >= 0 if cause is None else causes == cause)
    X = sample.X[rows]
    return values[rows], np.nan_to_num(X) if isinstance(X, np.ndarray) else X, sample.subjects[rows]


def _distinct_rows(cause: int | None, sample: Sample) -> int:
    values, X, _ = _events(cause, sample)
    keys = (X * np.sqrt(np.arange(2, X.shape[1] + 2))).sum(axis=1)
    return len(np.unique(np.column_stack([values, keys]), axis=0))


def _products(cause: int | None, sample: Sample) -> Floats:
    """The Gram matrix of 1, the covariates, and the positive values with their logs."""
    values, X, subjects = _events(cause, sample)
    X = X if X.shape[1] <= _MOST_COLUMNS else np.empty((len(values), 0))
    logs = np.log(np.where(values > 0, values, 1))
    columns = np.column_stack([np.ones(len(values)), X, values, logs])
    return columns.T * (subjects * (values > 0)) @ columns


def _explained(gram: Floats) -> float:
    """The adjusted R squared of the values or of their logs, whichever is greater."""
    count, size = gram[0, 0], np.sqrt(gram.diagonal()) + 1e-100
    gram = gram / np.outer(size, size)
    fitted, _, rank, _ = np.linalg.lstsq(gram[:-2, :-2], gram[:-2, -2:])
    left = 1 - np.sum(gram[:-2, -2:] * fitted, axis=0)
    share = left / np.maximum(1 - gram[0, -2:] ** 2, 1e-300)
    return float(1 - share.min() * (count - 1) / (count - rank)) if count > 2 * rank else 0.0


def _shared(events: Sketch, own: Grid | None, common: Grid) -> Grid | None:
    """A rare cause may be too small to show its grid, or the direction of its rounding, alone."""
    if events.counts @ common.locate(events.values)[1] < _MOSTLY * events.counts.sum():
        return own
    if own and abs(own.step - common.step) > common.step / 2:
        return own
    return replace(own, completed=max(own.completed, common.completed)) if own else common


def _ends_of_pieces(sample: Sample) -> tuple[Sketch, Sketch]:
    is_censored, subjects = _recorded(sample)[1] < 0, sample.subjects
    return Sketch.of(sample.y.start, subjects), Sketch.of(sample.y.lower, subjects * is_censored)


def _inner_cuts(grid: Grid, entries: Sketch, exits: Sketch) -> tuple[Floats, Floats]:
    is_inner = np.less(*grid.enclose(entries.values))
    times, entering = entries.values[is_inner], entries.counts[is_inner]
    _, at, among = np.intersect1d(times, exits.values, return_indices=True)
    is_cut = (entering[at] >= _SCHEDULED) & (exits.counts[among] >= _MOSTLY * entering[at])
    return times, times[at[is_cut]]


def _entering_at_steps(sample: Sample, grid: Grid) -> Sample:
    """An entry a hair before its step's end would be at risk for all of that step's events."""
    y, (at, is_on_grid) = sample.y, grid.locate(sample.y.start)
    is_on_grid &= (grid.values[at] > 0) & (grid.values[at] < y.middle)
    return replace(sample, y=y.entering(np.where(is_on_grid, grid.values[at], y.start)))


def _cut_at_steps(sample: Sample, grid: Grid, cuts: Floats) -> Sample:
    """A cut inside a step does not show that the event came after it, so it moves to an end.

    A subject keeps to the step's end the covariates that it began the step with, which cannot
    depend on whether it survives. Rows with no subject cannot be linked in that way. Their cuts
    move to the step's start, which is as sound if a schedule made them.
    """
    if sample.clusters is not None:
        return delay_cuts(sample, lambda times: grid.enclose(times)[1], grid.jitter.max())

    def moved(times: Floats) -> Floats:
        earlier = np.where(np.isin(times, cuts), grid.enclose(times)[0], times)
        return np.where(earlier > 0, earlier, -np.inf)

    y, is_censored = sample.y, _recorded(sample)[1] < 0
    lower, entry = np.where(is_censored, moved(y.lower), y.lower), moved(y.start)
    cut = replace(sample, y=Bounds(lower, y.upper).entering(entry))
    return cut.take(np.flatnonzero(~is_censored | (lower > entry)))


def _open_at_zero(lower: Floats, sample: Sample) -> Floats:
    return np.where(lower > 0, lower, -np.inf) if sample.log else lower


def _limits_at_steps(sample: Sample, grid: Grid, recorded: Bounds) -> Sample:
    """A limit of detection applies to the rounded value: "under 1.0" ends where 1.0 begins.

    Left at 1.0, it would overlap that heap, and the curve would crowd both into the overlap.
    """
    (starts, ends), last = grid.intervals, len(grid.values) - 1
    above = np.searchsorted(grid.values + grid.jitter, recorded.upper).clip(max=last)
    below = (np.searchsorted(grid.values - grid.jitter, recorded.lower, "right") - 1).clip(min=0)
    is_under = (recorded.kind == 2) & (np.abs(starts[above] - recorded.upper) < grid.step)
    is_under &= (starts[above] > 0) | (not sample.log)
    is_under &= sample.y.upper == recorded.upper  # and not a value of 0, which is read already
    is_over = (recorded.kind == 1) & (np.abs(ends[below] - recorded.lower) < grid.step)
    lower = np.where(is_over, ends[below], sample.y.lower)
    upper = np.where(is_under, starts[above], sample.y.upper)
    return replace(sample, y=replace(sample.y, lower=lower, upper=upper))


def _censored_at_steps(sample: Sample, grid: Grid, is_rounded: bool) -> Sample:
    """A row censored inside a step counts at the step's end, by the share of it that it was seen.

    The rest of it counts at the step's start, in rows that come last. That is the actuary's rule.
    Left where they are, such rows would push the step's events to its very end.
    """
    y, (at, is_on_grid) = sample.y, grid.locate(sample.y.lower)
    is_on_grid &= (y.upper == np.inf) & (grid.values[at] > np.maximum(y.start, 0))
    # A censoring time that was rounded down is as likely to lie anywhere in the step after it.
    later = is_rounded * grid.heaping * grid.completed * (grid.after - NEAREST) * grid.above
    y = replace(y, lower=np.where(is_on_grid, (grid.values + later)[at], y.lower))
    sample = replace(sample, y=y)
    start, end = grid.enclose(y.lower)
    if not len(inner := np.flatnonzero((y.upper == np.inf) & (start < end))):
        return sample
    start, end = np.maximum(start, y.start)[inner], end[inner]
    seen = (y.lower[inner] - start) / (end - start)
    lower, weights = y.lower.copy(), sample.weights.copy()
    lower[inner], weights[inner] = end, weights[inner] * seen
    has_start = start > np.maximum(y.start[inner], 0)
    rest = (sample.weights[inner] * (1 - seen))[has_start]
    both = sample.take(np.append(np.arange(len(y)), inner[has_start]), np.append(weights, rest))
    return replace(both, y=replace(both.y, lower=np.append(lower, start[has_start])))

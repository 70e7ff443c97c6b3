"""Values that tie on a coarse grid, read as the intervals that they were rounded from.

A density is the wrong likelihood for them: it can rise without limit on the ties.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.sample import Sample

# Ties are heavy when two events share a value this often, as on a grid of 50 even steps. On a finer
# grid a step is under a tenth of the errors' spread, and moves no slope that matters.
_TIED_PAIRS = 0.02
_LEAST_REPEATS = 10  # events that repeat another's value; fewer may be chance
_FEW_VALUES = 12  # so few distinct values are a grid, however they are spaced
_FULL_CELL = 5  # beside this many tied events, an empty step is no accident
# Times count completed steps if this share of the events is at 0, which is more than strays. That
# moves every time by a step, so it is assumed only on a grid of about 20 steps or fewer.
_ROUNDED_DOWN, _COARSE_PAIRS = 0.02, 0.05


@dataclass(frozen=True, eq=False)
class Grid:
    values: Floats  # that were recorded
    lower: Floats  # of the interval that each stands for
    upper: Floats
    words: str

    def read(self, sample: Sample) -> Sample:
        y, rival = sample.y, _rivals(sample)
        exact = y.exact | rival
        which = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, y.lower[exact])
        ends = np.array([y.lower, y.upper])
        ends[:, exact] = np.maximum(self.lower[which], y.start[exact]), self.upper[which]
        read = replace(sample, y=Bounds(ends[0], ends[1], y.entry))
        return _halved(read, rival) if rival.any() else read


def _rivals(sample: Sample) -> Bools:
    """Competing events, which are rounded like any other though they are none of this cause's."""
    if sample.causes is None or not sample.provenance.cause:
        return np.zeros(len(sample), bool)
    return np.asarray(
        (sample.causes.codes >= 0) & (sample.y.kind == 1) & np.isfinite(sample.y.lower)
    )


def at_zero(sample: Sample) -> float:
    """How many subjects have their event at time 0."""
    y = sample.y
    return float(
        sample.subjects
        @ (
            (y.upper == 0)
            | ((y.lower == -np.inf) & (sample.provenance.events_at_zero > 0) & (y.upper < np.inf))
        )
    )


def read_rounding(sample: Sample) -> tuple[Sample, str]:
    """The sample with heavily tied values as intervals, and that reading in words, if any."""
    exact = sample.y.exact | _rivals(sample)
    values = sample.y.lower[exact]

    def distinct_rows() -> int:
        mixed = np.sqrt(np.arange(2, sample.X.shape[1] + 2))
        X = sample.X[exact]
        keys = (np.nan_to_num(X) if isinstance(X, np.ndarray) else X) * mixed
        return len(np.unique(np.column_stack([values, keys.sum(axis=1)]), axis=0))

    grid = find_grid(
        values,
        sample.subjects[exact],
        np.bincount(sample.y.kind, sample.subjects, 4),
        at_zero(sample),
        is_time=sample.provenance.is_time,
        log=sample.log,
        distinct_rows=distinct_rows,
    )
    return (grid.read(sample), grid.words) if grid else (sample, "")


def find_grid(
    values: Floats,
    counts: Floats,
    by_kind: Floats,
    zeros: float,
    *,
    is_time: bool,
    log: bool,
    distinct_rows: Callable[[], float],
) -> Grid | None:
    """From the exact values with their counts, the subjects by kind, and those `at_zero`."""
    # Rounded, so that arithmetic on the values does not split their ties.
    keys = (values / (np.abs(values).max(initial=0) or 1.0)).round(12)
    keys, which = np.unique(keys, return_inverse=True)
    tied, events = np.bincount(which, counts), counts.sum()
    tied_pairs = tied @ (tied - 1) / max(events * (events - 1), 1)
    if len(keys) < 2 or events - len(keys) < _LEAST_REPEATS or tied_pairs < _TIED_PAIRS:
        return None
    values = values[np.unique(which, return_index=True)[1]]
    gaps = np.diff(values)
    step = float(
        np.quantile(gaps, 0.5, weights=np.minimum(tied[1:], tied[:-1]), method="inverted_cdf")
    )
    regular = np.abs(gaps - step) < 0.1 * step
    # Repeated rows, as in a resample, tie too. But their values are unevenly spaced, and their own.
    is_uneven = len(values) > _FEW_VALUES and regular.mean() < 0.5
    if is_uneven and distinct_rows() - len(values) < _LEAST_REPEATS:
        return None

    def reach(gap: Floats) -> Floats:
        return np.where(tied >= _FULL_CELL, gap, np.minimum(gap, step))

    wide = (
        f"{step:.4g} wide"
        if np.all(regular | (np.minimum(tied[1:], tied[:-1]) < _FULL_CELL))
        else "between recorded values"
    )
    share_at_zero = zeros / (by_kind.sum() - by_kind[1])
    is_measured = by_kind[2] and not (by_kind[1] or by_kind[3] or zeros)
    if not is_time or is_measured:
        half = np.minimum(reach(np.append(gaps[0], gaps)), reach(np.append(gaps, gaps[-1]))) / 2
        lower, upper, how = values - half, values + half, "to the nearest"
    elif share_at_zero >= _ROUNDED_DOWN and tied_pairs >= _COARSE_PAIRS:
        lower, upper, how = values, values + reach(np.append(gaps, gaps[-1])), "down"
    else:
        lower, upper, how = values - reach(np.diff(values, prepend=0)), values, "up"
    if log:
        lower = np.where(lower > 1e-9 * step, lower, -np.inf)
    return Grid(values, lower, upper, f"heavily tied, so read as rounded {how}: intervals {wide}")


def _halved(sample: Sample, rival: Bools) -> Sample:
    """Half of each competing event is censored at its interval's end, and half at the start.

    That is the actuary's rule, which needs no curve inside a step. The second halves come last.
    """
    y, weights = sample.y, sample.weights / (1 + rival)
    early = np.flatnonzero(rival & (y.lower > y.start))
    rows = np.append(np.arange(len(y)), early)
    both = sample.take(rows, weights[rows])
    lower = np.append(np.where(rival, y.upper, y.lower), y.lower[early])
    return replace(both, y=Bounds(lower, np.where(rival[rows], np.inf, both.y.upper), both.y.entry))

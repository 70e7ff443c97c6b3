"""Values that tie on a coarse grid, read as the intervals that they were rounded from.

A density is the wrong likelihood for them: it can rise without limit on the ties.
"""

from dataclasses import replace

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


def read_rounding(sample: Sample) -> tuple[Sample, str]:
    """The sample with heavily tied values as intervals, and that reading in words, if any."""
    y = sample.y
    # A competing event is rounded like any other, though it is no event for this cause.
    rival = np.zeros(len(y), bool) if sample.causes is None else sample.causes.codes >= 0
    rival &= (y.upper == np.inf) & np.isfinite(y.lower) & bool(sample.provenance.cause)
    exact = y.exact | rival
    counts = sample.subjects
    # Rounded, so that arithmetic on the values does not split their ties.
    size = np.abs(y.lower[exact]).max(initial=0) or 1.0
    _, first, which = np.unique(
        np.round(y.lower[exact] / size, 12), return_index=True, return_inverse=True
    )
    values, tied = y.lower[exact][first], np.bincount(which, counts[exact])
    events = tied.sum()
    tied_pairs = tied @ (tied - 1) / max(events * (events - 1), 1)
    if len(values) < 2 or events - len(values) < _LEAST_REPEATS or tied_pairs < _TIED_PAIRS:
        return sample, ""
    gaps = np.diff(values)
    step = float(
        np.quantile(gaps, 0.5, weights=np.minimum(tied[1:], tied[:-1]), method="inverted_cdf")
    )
    regular = np.abs(gaps - step) < 0.1 * step
    # Repeated rows, as in a resample, tie too. But their values are unevenly spaced, and their own.
    if len(values) > _FEW_VALUES and regular.mean() < 0.5:
        rows = np.nan_to_num(np.column_stack([which, sample.X[exact]]))
        if len(np.unique(rows, axis=0)) - len(values) < _LEAST_REPEATS:
            return sample, ""

    def reach(gap: Floats) -> Floats:
        return np.where(tied >= _FULL_CELL, gap, np.minimum(gap, step))

    wide = (
        f"{step:.4g} wide"
        if np.all(regular | (np.minimum(tied[1:], tied[:-1]) < _FULL_CELL))
        else "between recorded values"
    )
    at_zero = (y.upper == 0) | ((y.kind == 2) & (sample.provenance.events_at_zero > 0))
    share_at_zero = counts @ at_zero / (counts @ np.isfinite(y.upper))
    is_measured = np.any(y.kind == 2) and not np.any(y.kind % 2) and not at_zero.any()
    if not sample.provenance.is_time or is_measured:
        half = np.minimum(reach(np.append(gaps[0], gaps)), reach(np.append(gaps, gaps[-1]))) / 2
        lower, upper, how = values - half, values + half, "to the nearest"
    elif share_at_zero >= _ROUNDED_DOWN and tied_pairs >= _COARSE_PAIRS:
        lower, upper, how = values, values + reach(np.append(gaps, gaps[-1])), "down"
    else:
        lower, upper, how = values - reach(np.diff(values, prepend=0)), values, "up"
    if sample.log:
        lower = np.where(lower > 1e-9 * step, lower, -np.inf)
    ends = np.array([y.lower, y.upper])
    ends[:, exact] = np.maximum(lower[which], y.start[exact]), upper[which]
    words = f"heavily tied, so read as rounded {how}: intervals {wide}"
    read = replace(sample, y=Bounds(ends[0], ends[1], y.entry))
    return _halved(read, rival) if rival.any() else read, words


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

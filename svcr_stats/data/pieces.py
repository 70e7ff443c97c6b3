"""A subject's follow-up in several rows, each at risk from its entry to its end."""

from dataclasses import replace

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints, missing_cells, row_blocks
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.sample import Sample

_SAME_TIME = 1e-9  # a relative difference that arithmetic on two equal times can leave


def _in_order(y: Bounds, subjects: Ints) -> Ints:
    """By subject and then by entry, as such data nearly always come."""
    step = np.diff(subjects)
    if np.all((step > 0) | ((step == 0) & (y.start[1:] >= y.start[:-1]))):
        return np.arange(len(y))
    return np.lexsort([y.start, subjects])


def check_no_overlap(y: Bounds, subjects: Ints, name: str, labels: pd.Index | None) -> None:
    """`name` is the column that tells the subjects apart, and `labels` are the rows'."""
    order = _in_order(y, subjects)
    before, after = order[:-1], order[1:]
    overlaps = (subjects[before] == subjects[after]) & (
        y.start[after] < y.lower[before] * (1 - _SAME_TIME)
    )
    if overlaps.any():
        pair = np.array([before[overlaps][0], after[overlaps][0]])
        rows = "two rows" if labels is None else "rows {!r} and {!r}".format(*labels[pair].tolist())
        shown = (
            f"{rows}, where one ends at {y.lower[pair[0]]:.12g} and the "
            f"next starts at {max(y.start[pair[1]], 0):.12g}"
        )
        raise ValueError(
            f"Rows with the same {name!r} overlap in time, so a subject would be at risk "
            f"twice: {shown} ({overlaps.sum():,} in all). Correct them. If the clusters are groups "
            "of subjects, such as hospitals, write Surv(stop, event) and give the start as entry."
        )


def join_pieces(sample: Sample) -> tuple[Sample, Ints]:
    """With each run of pieces that changes nothing as one row; and each row's place there.

    A row censored at s and one like it that enters at s cancel in the loss and in the likelihood.
    Joined, they cannot move the knots, the scaling or the folds either.
    """
    y, clusters, places = sample.y, sample.clusters, np.arange(len(sample))
    if y.entry is None or clusters is None:
        return sample, places
    order = _in_order(y, clusters)
    before, after = order[:-1], order[1:]
    ended = np.isfinite(y.upper) if sample.causes is None else sample.causes.codes >= 0
    joins: Bools = (clusters[before] == clusters[after]) & ~ended[before]
    joins &= np.abs(y.entry[after] - y.lower[before]) <= _SAME_TIME * np.abs(y.lower[before])
    for values in (sample.X, sample.spread, sample.offset[:, None], sample.weights[:, None]):
        for columns in row_blocks(values.shape[1], 1 if isinstance(values, np.ndarray) else 100):
            at, part = np.flatnonzero(joins), values[:, columns]
            first, second = part[before[at]], part[after[at]]
            joins[at] = (first != second).sum(axis=1) == missing_cells(first) * missing_cells(
                second
            )
    if not joins.any():
        return sample, places
    places[order] = np.cumsum(np.append(0, ~joins))
    joined = sample.take(order[np.append(~joins, True)])
    return replace(joined, y=joined.y.entering(y.entry[order[np.append(True, ~joins)]])), places


def first_pieces(sample: Sample) -> Sample:
    """A row for each subject: its first."""
    if not sample.provenance.in_pieces or sample.clusters is None:
        return sample
    order = _in_order(sample.y, sample.clusters)
    return sample.take(order[np.append(True, np.diff(sample.clusters[order]) != 0)])


def join_alike(samples: list[Sample]) -> list[Sample]:
    """Several models' views of the same rows, joined where no model's columns change."""
    columns = [part for each in samples for part in (each.X, each.spread, each.offset)]
    first = samples[0]
    joined = join_pieces(replace(first, X=np.column_stack(columns)))[0]
    parts = (each.take(np.searchsorted(first.positions, joined.positions)) for each in samples)
    return [replace(part, y=part.y.entering(joined.y.entry)) for part in parts]


def since_entry(y: Bounds) -> tuple[Bounds, Floats]:
    """Times counted from each row's entry, and that entry as a column, with 0 for the origin."""
    start = np.maximum(y.start, 0)
    return Bounds(y.lower - start, y.upper - start), start[:, None]

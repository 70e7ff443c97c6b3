"""A subject's follow-up in several rows, each at risk from its entry to its end."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints, missing_cells, row_blocks
from svcr_stats.samples.bounds import ROUND_OFF, Bounds
from svcr_stats.samples.sample import Sample

# Rows with no subject's name are taken for pieces if this many, and this share of those that enter
# late, begin just where the row above them ends.
_LINKED_ROWS, _LINKED_SHARE = 10, 0.9


def _in_order(y: Bounds, subjects: Ints) -> Ints:
    """By subject and then by entry, as such data nearly always come."""
    step = np.diff(subjects)
    if np.all((step > 0) | ((step == 0) & (y.start[1:] >= y.start[:-1]))):
        return np.arange(len(y))
    return np.lexsort([y.start, subjects])


def _overlaps(y: Bounds, subjects: Ints) -> Ints:
    """Each pair of one subject's rows, of which the second starts before the first ends."""
    order = _in_order(y, subjects)
    before, after = order[:-1], order[1:]
    is_early = y.start[after] < y.lower[before] * (1 - ROUND_OFF)
    return np.column_stack([before, after])[(subjects[before] == subjects[after]) & is_early]


def check_no_overlap(y: Bounds, subjects: Ints, name: str, labels: pd.Index | None) -> None:
    """`name` is the column that tells the subjects apart, and `labels` are the rows'."""
    if len(overlaps := _overlaps(y, subjects)):
        pair = overlaps[0]
        rows = "two rows" if labels is None else "rows {!r} and {!r}".format(*labels[pair].tolist())
        end, start = y.lower[pair[0]], max(y.start[pair[1]], 0)
        shown = f"{rows}, where one ends at {end:.12g} and the next starts at {start:.12g}"
        raise ValueError(
            f"Rows with the same {name!r} overlap in time, so a subject would be at risk "
            f"twice: {shown} ({len(overlaps):,} in all). Correct them. If the clusters are groups "
            "of subjects, such as hospitals, write Surv(stop, event) and give the start as entry."
        )


def unnamed_subjects(y: Bounds) -> Ints | None:
    """A number for each run of rows that carry on from one another, if most late rows do."""
    follows = y.start[1:] == y.lower[:-1]
    if follows.sum() < max(_LINKED_ROWS, _LINKED_SHARE * np.sum(y.start > -np.inf)):
        return None
    return np.append(0, np.cumsum(~follows))


def with_subjects(sample: Sample) -> Sample:
    """With clusters for rows that are plainly pieces, though no column names their subjects."""
    if not sample.provenance.in_pieces or sample.clusters is not None:
        return sample
    return replace(sample, clusters=unnamed_subjects(sample.y))


def subjects_of(sample: Sample) -> Ints | None:
    """Of pieces: the clusters; or a grouping in which no two rows overlap; or else their runs."""
    if sample.clusters is not None or not sample.provenance.in_pieces:
        return sample.clusters
    for term in sample.design.auxiliary.terms if sample.design.auxiliary else ():
        if term.levels and not len(_overlaps(sample.y, levels := sample.levels(term.columns[0]))):
            return levels
    return unnamed_subjects(sample.y)


def what_goes_on(sample: Sample) -> tuple[bool, tuple[str, ...]]:
    """Whether any subject is followed after an event, and the terms that change between pieces."""
    provenance = sample.provenance
    if (
        not (provenance.in_pieces or provenance.transition)
        or (subjects := subjects_of(sample)) is None
    ):
        return False, ()
    order = _in_order(sample.y, subjects)
    is_later = np.diff(subjects[order]) == 0
    before, after = order[:-1][is_later], order[1:][is_later]
    changes = np.ravel((abs(sample.X[before] - sample.X[after]) > 0).sum(axis=0))
    terms = (t for t in sample.design.terms if changes[list(t.columns)].any() and not t.is_since)
    return bool(np.any(sample.y.upper[before] < np.inf)), tuple(term.name for term in terms)


def changing_columns(start: Floats, stop: Floats, X: Floats, subjects: Ints | None) -> Bools:
    """Those that differ between two pieces of one subject.

    Rows with no subject are pieces, in whatever order, if most late ones begin where another ends.
    """
    if subjects is not None:
        order = np.argsort(subjects, kind="stable")
        is_later = np.diff(subjects[order]) == 0
        return np.asarray(np.any(X[order[1:][is_later]] != X[order[:-1][is_later]], axis=0))
    times, entering = np.unique(start[start > -np.inf], return_counts=True)
    ends = np.sort(stop)
    leaving = np.searchsorted(ends, times, "right") - np.searchsorted(ends, times, "left")
    if np.minimum(entering, leaving).sum() < max(_LINKED_ROWS, _LINKED_SHARE * entering.sum()):
        return np.zeros(X.shape[1], bool)
    linked, ending = np.isin(start, stop), np.isin(stop, times)
    pairs = ((start[linked] + 1j * x[linked], stop[ending] + 1j * x[ending]) for x in X.T)
    return np.array([not np.isin(*pair).all() for pair in pairs], bool)


def _links(sample: Sample) -> tuple[Ints, Bools]:
    """The rows in order, and whether each after the first carries on from the one before it."""
    assert sample.clusters is not None
    y, order = sample.y, _in_order(sample.y, sample.clusters)
    before, after = order[:-1], order[1:]
    ended = np.isfinite(sample.any_cause.upper)
    touches = np.abs(y.start[after] - y.lower[before]) <= ROUND_OFF * np.abs(y.lower[before])
    return order, (sample.clusters[before] == sample.clusters[after]) & ~ended[before] & touches


def _joined(sample: Sample, order: Ints, joins: Bools) -> Sample:
    """Each run of joined rows as its last, but with the entry and covariates of its first."""
    first, last = (sample.take(order[np.insert(~joins, at, True)]) for at in (0, len(joins)))
    covariates = first.covariates_of(slice(None))
    return replace(last, y=last.y.entering(first.y.entry), factors=first.factors, **covariates)


def join_pieces(sample: Sample) -> Sample:
    """With each run of pieces that changes nothing as one row.

    A row censored at s and one like it that enters at s cancel in the loss and in the likelihood.
    Joined, they cannot move the knots, the scaling or the folds either.
    """
    if sample.y.entry is None or sample.clusters is None:
        return sample
    order, joins = _links(sample)
    before, after = order[:-1], order[1:]
    for values in (sample.X, sample.auxiliary, sample.offset[:, None], sample.weights[:, None]):
        for columns in row_blocks(values.shape[1], 1 if isinstance(values, np.ndarray) else 100):
            at, part = np.flatnonzero(joins), values[:, columns]
            first, second = part[before[at]], part[after[at]]
            both_missing = missing_cells(first) * missing_cells(second)
            joins[at] = (first != second).sum(axis=1) == both_missing
    return _joined(sample, order, joins) if joins.any() else sample


def delay_cuts(sample: Sample, later: Callable[[Floats], Floats], jitter: float) -> Sample:
    """With each cut between a subject's pieces moved to the time that `later` gives for it.

    A piece that ends by then, give or take `jitter`, hands its outcome to the piece before it.
    """
    y, (order, continues) = sample.y, _links(sample)
    before, after = order[:-1], order[1:]
    cuts = later(y.start[after])
    is_moved = continues & (cuts > y.start[after])
    lower, entry = y.lower.copy(), y.start.copy()
    lower[before[is_moved]] = cuts[is_moved]
    is_empty = is_moved & (lower[after] <= cuts + jitter)
    entry[after[is_moved & ~is_empty]] = cuts[is_moved & ~is_empty]
    return _joined(replace(sample, y=Bounds(lower, y.upper, entry)), order, is_empty)


def whole_follow_up(sample: Sample) -> Sample:
    """A row for each subject in pieces: its first covariates, until its first event or gap."""
    if not sample.provenance.in_pieces or sample.clusters is None:
        return sample
    runs = _joined(sample, *_links(sample))
    assert runs.clusters is not None
    return runs.take(np.sort(np.unique(runs.clusters, return_index=True)[1]))


def first_pieces(sample: Sample) -> Sample:
    """A row for each subject: its first."""
    if not sample.provenance.in_pieces or (sample := with_subjects(sample)).clusters is None:
        return sample
    order = _in_order(sample.y, sample.clusters)
    return sample.take(order[np.append(True, np.diff(sample.clusters[order]) != 0)])


def last_pieces(sample: Sample) -> Sample:
    assert sample.clusters is not None
    order = _in_order(sample.y, sample.clusters)
    return sample.take(order[np.append(np.diff(sample.clusters[order]) != 0, True)])


def at_landmarks(sample: Sample, times: Sequence[float] | Floats) -> Sample:
    """For each time, a row for each subject then at risk, which enters there. It has the covariates
    that held just after that time, and the outcome up to the next event or gap."""
    if np.any(sample.y.kind > 1):
        raise ValueError("Left or interval censoring hides who is at risk at a time.")
    subjects = subjects_of(sample) if sample.provenance.in_pieces else None
    if subjects is None and sample.provenance.in_pieces and has_cuts(sample.y):
        raise ValueError(
            "These rows are pieces of follow-up. Add cluster(id) to tell whose they are."
        )
    order, joins = np.arange(len(sample)), np.zeros(len(sample) - 1, bool)
    if subjects is not None:
        order, joins = _links(replace(sample, clusters=subjects))
    ends = np.flatnonzero(np.append(~joins, True))
    last, y = order[ends[np.searchsorted(ends, np.arange(len(order)))]], sample.y.take(order)
    just_after = np.array(times)[:, None] * (1 + ROUND_OFF)
    which, at = np.nonzero((y.start <= just_after) & (y.lower > just_after))
    rows, outcomes, since = sample.take(order[at]), sample.take(last[at]), np.array(times)[which]
    clusters = rows.clusters if subjects is None else subjects[order[at]]
    return replace(
        rows,
        y=outcomes.y.entering(np.where(since > 0, since, -np.inf)),
        causes=outcomes.causes,
        clusters=rows.positions if clusters is None and len(times) > 1 else clusters,
        since=since if rows.state is None else rows.since,
    )


def has_cuts(y: Bounds) -> bool:
    """Whether most rows that enter late do so just where another row ends."""
    late = y.start[y.start > 0]
    return len(late) > 0 and bool(np.isin(late, y.lower).mean() > _LINKED_SHARE)


def since_arrival(sample: Sample, of: str) -> Sample:
    """With times counted from each row's `since`, which is its arrival at this state or
    landmark."""
    y, provenance = sample.y.minus(np.asarray(sample.since)), sample.provenance
    y = y.entering(np.where(y.start > ROUND_OFF * sample.y.lower, y.start, -np.inf))
    words = f"{provenance.response} since {of}"
    provenance = replace(provenance, response=words, in_pieces=y.entry is not None)
    return replace(sample, y=y, provenance=provenance, before_logs=None)


def join_alike(samples: list[Sample]) -> list[Sample]:
    """Several models' views of the same rows, joined where no model's columns change."""
    columns = [part for each in samples for part in (each.X, each.auxiliary, each.offset)]
    first = samples[0]
    joined = join_pieces(replace(first, X=np.column_stack(columns)))
    parts = (each.take(np.searchsorted(first.positions, joined.positions)) for each in samples)
    return [replace(part, y=part.y.entering(joined.y.entry)) for part in parts]


def since_entry(y: Bounds) -> tuple[Bounds, Floats]:
    """Times counted from each row's entry, and that entry as a column, with 0 for the origin."""
    start = np.maximum(y.start, 0)
    return Bounds(y.lower - start, y.upper - start).tied(), start[:, None]

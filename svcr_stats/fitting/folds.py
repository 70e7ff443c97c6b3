"""Cross-validation folds, stratified by kind of censoring."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.samples.sample import Sample
from svcr_stats.specification.splits import resolve_splits


@dataclass(frozen=True, eq=False)
class Fold:
    """Row numbers and weights. A row that stands for several subjects may be on both sides."""

    train: Ints
    train_weights: Floats
    test: Ints
    test_weights: Floats

    def split(self, sample: Sample) -> tuple[Sample, Sample]:
        train = sample.take(self.train, self.train_weights)
        return train, sample.take(self.test, self.test_weights)


def can_fold(sample: Sample, cv: Any) -> bool:
    """Whether each fold can have a unit of its own that bounds the response from each side."""
    return not isinstance(cv, int) or _scarcer_side(sample) >= cv


def make_folds(sample: Sample, cv: Any, seed: int, *, for_tuning: bool = True) -> list[Fold]:
    cv = resolve_splits(cv, sample)
    if not can_fold(sample, cv):
        units = "events" if sample.clusters is None else "clusters with events"
        give_C = "Give C (and gamma, if the kernel has one) as a number, or ask"
        way = give_C if for_tuning else "Ask"
        raise ValueError(
            f"Too few {units} for {cv}-fold cross-validation: {_scarcer_side(sample):g}. {way} for "
            "fewer folds with cv."
        )
    if isinstance(cv, int):
        return _dealt_folds(sample, cv, seed)
    folds = []
    for split in cv:
        train, test = (np.flatnonzero(np.isin(sample.positions, rows)) for rows in split)
        if not (len(test) and sample.y.take(train).events(sample.weights[train])):
            raise ValueError("Each of cv's splits needs rows to test, and events to train on.")
        folds.append(Fold(train, sample.weights[train], test, sample.weights[test]))
    tested = np.concatenate([fold.test for fold in folds])
    if not sample.y.take(tested).events(sample.weights[tested]):
        raise ValueError("cv's splits test on no events, so they can tell no models apart.")
    return folds


def _dealt_folds(sample: Sample, k: int, seed: int) -> list[Fold]:
    """Deal subjects, or whole clusters, to `k` folds like cards, one stratum after another.

    The deal depends on the rows' contents and not on their order, so a row with a whole-number
    weight is dealt exactly as that many repeated rows would be.
    """
    rng = np.random.default_rng(seed)
    identity = _identity(sample)
    shuffled = rng.permutation(identity.max() + 1)[identity]
    if sample.clusters is not None:
        held_out = _deal_clusters(sample, sample.clusters, shuffled, k) * sample.weights
    else:
        held_out = _deal_subjects(sample, shuffled, k)
    folds = []
    for tested in held_out:
        trained = sample.weights - tested
        train, test = np.flatnonzero(trained), np.flatnonzero(tested)
        folds.append(Fold(train, trained[train], test, tested[test]))
    return folds


def merged(sample: Sample, folds: list[Fold]) -> list[Fold]:
    """With equal training rows as one, in an order of their own.

    A rough fit depends on its solver's path, and this makes that path the same for the same data.
    """
    identity, result = _identity(sample), []
    for fold in folds:
        _, first, which = np.unique(identity[fold.train], return_index=True, return_inverse=True)
        weights = np.bincount(which, fold.train_weights)
        result.append(Fold(fold.train[first], weights, fold.test, fold.test_weights))
    return result


def _identity(sample: Sample) -> Ints:
    """The rank of each row's contents."""
    y = sample.y
    contents = [y.lower, y.upper, y.start, sample.X, sample.offset, sample.auxiliary]
    return _rank(np.column_stack(contents))


def _rank(contents: Floats) -> Ints:
    contents[np.isnan(contents)] = np.inf
    order = np.lexsort(contents.T[::-1])
    identity = np.zeros(len(order), np.intp)
    identity[order[1:]] = np.cumsum(np.any(contents[order[1:]] != contents[order[:-1]], axis=1))
    return identity


def _deal(cards: Floats, order: Ints, k: int) -> Floats:
    """How many of each pile's cards go to each fold, as a (k, piles) array."""
    dealt = np.concatenate([[0], np.cumsum(cards[order])])
    received = np.empty((k, len(cards)))
    received[:, order] = np.diff(np.ceil((dealt - np.arange(k)[:, None]) / k))
    return received


def _deal_subjects(sample: Sample, pile: Ints, k: int) -> Floats:
    """Each row's weight in each fold. Rows with the same `pile` are identical.

    A copy on the other side of a fold would reward a fit for memorising. So a pile stays whole,
    unless it is a cell of grouped data: large, at covariates that have other outcomes too.
    """
    whole = np.all(sample.subjects % 1 == 0)  # a fraction of a subject cannot be dealt
    counts = sample.subjects if whole else np.ones(len(sample))
    first, size = np.unique(pile, return_index=True)[1], np.bincount(pile, counts)
    split = size >= k
    if split.any():
        pattern = _rank(np.column_stack([sample.X[first], sample.offset[first]]))
        split &= np.bincount(pattern)[pattern] > 1
    if sample.y.take(first).events(np.where(split, size, 1)) < k:
        split[:] = True
    order = np.lexsort([sample.weights, pile, _causes(sample), sample.y.kind])
    cards = np.where(split[pile], counts, first[pile] == np.arange(len(pile)))
    dealt = _deal(cards, order, k)
    as_whole_piles = dealt[:, first[pile]] * sample.weights
    return np.where(split[pile], dealt * (sample.weights / counts), as_whole_piles)


def _deal_clusters(sample: Sample, clusters: Ints, shuffled: Ints, k: int) -> Floats:
    member = np.unique(clusters, return_inverse=True)[1]
    above = np.bincount(member, np.isfinite(sample.y.upper)) > 0
    below = np.bincount(member, np.isfinite(sample.y.lower)) > 0
    first = np.full(len(above), len(sample))
    np.minimum.at(first, member, shuffled)
    # Clusters bounded on both sides lie between the others, so each side is one unbroken run.
    cause = np.full(len(above), -1)
    np.maximum.at(cause, member, _causes(sample))
    order = np.lexsort([first, cause, above.astype(int) - below])
    return _deal(np.ones(len(first)), order, k)[:, member]


def _causes(sample: Sample) -> Ints:
    return np.full(len(sample), -1) if sample.causes is None else sample.causes.codes


def _scarcer_side(sample: Sample) -> float:
    if sample.clusters is None:
        return sample.y.events(sample.subjects)
    sides = np.isfinite(sample.y.lower), np.isfinite(sample.y.upper)
    return min(len(np.unique(sample.clusters[side])) for side in sides)

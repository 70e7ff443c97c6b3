"""A sample laid out for passes: standardised once, in chunks that stay in the processor's cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.parts import InMemory, Most, Parts
from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Moments, Scaling

NO_COLUMNS: Ints = np.arange(0)
_RANK_OF_KIND = np.array([0, 3, 1, 2])  # a chunk's rows: exact, left-, interval-, right-censored
_CHUNK_ROWS, _SPARSE_CHUNK_ROWS = 4096, 50_000
# A large table's fits start from a thinned one's, with this many rows of each kind of censoring, or
# ten a column. Its error is then small enough for two of Newton's steps to remove.
_THIN_ROWS, _THIN_ROWS_A_COLUMN = 2000, 10


@dataclass(frozen=True, eq=False)
class Chunk:
    source: Sample
    rows: Ints  # of `source`
    target: Bounds
    counts: Floats
    ends: Ints  # of the exact, the left-censored and the interval-censored rows
    design: Any  # ones, and the standardised columns of the location
    spread: Floats  # the standardised columns that the spread may depend on

    def __len__(self) -> int:
        return len(self.rows)

    def covariates(self, columns: Ints, cut: slice = slice(None)) -> Floats:
        return self.source.covariates(columns, self.rows[cut])

    @property
    def clusters(self) -> Ints:
        assert self.source.clusters is not None
        return self.source.clusters[self.rows]


@dataclass(frozen=True, eq=False)
class Layout:
    """How a sample becomes chunks. It holds only figures of the whole data."""

    location: Callable[[Sample], Any] | None  # the columns, if they are not X
    spread_columns: Ints
    moments: Moments
    spread_moments: Moments
    scaling: Scaling
    count_of_weight: float  # 1, or for sampling weights what makes them sum to Kish's size

    def chunks(self, sample: Sample) -> Iterator[Chunk]:
        X, y = sample.X if self.location is None else self.location(sample), sample.target
        rank, is_dense = _RANK_OF_KIND[y.kind], isinstance(X, np.ndarray)
        for cut in row_blocks(len(y), _CHUNK_ROWS if is_dense else _SPARSE_CHUNK_ROWS):
            order = np.argsort(rank[cut].astype(np.int8), kind="stable")
            rows = cut.start + order
            design = self.scaling.design(X[cut].T.take(order, axis=1).T if is_dense else X[rows])
            if self.spread_moments is self.moments:
                spread = design[:, 1:]
            else:
                spread = self.spread_moments.scaling()(sample.covariates(self.spread_columns, rows))
            ends = np.cumsum(np.bincount(rank[cut], minlength=4))[:3]
            counts = sample.weights[rows] * self.count_of_weight
            yield Chunk(sample, rows, y.take(rows), counts, ends, design, spread)


@dataclass(frozen=True, eq=False)
class Table:
    samples: Parts[Sample]
    layout: Layout
    by_kind: Floats  # counts, in the order of `bounds.KINDS`
    rows_by_kind: Floats
    ends: Moments  # of the finite bounds
    last: float  # the greatest middle of any row's bounds
    is_log: bool
    has_entry: bool
    has_clusters: bool
    weights_are_counts: bool
    can_thin: bool

    @classmethod
    def of(
        cls,
        samples: Sample | Parts[Sample],
        location: Floats | Callable[[Sample], Floats] | None = None,
        spread: Ints = NO_COLUMNS,
    ) -> "Table":
        """`location` is the columns in place of X, or a function that makes them, standardised."""
        parts = InMemory([samples]) if isinstance(samples, Sample) else samples
        is_given = isinstance(location, np.ndarray)
        columns: Any = partial(_given, np.asarray(location)) if is_given else location
        moments, apart, ends, by_kind, rows, squares, most = parts.total(
            partial(_sums, columns, spread)
        )
        last, is_log, has_entry, has_clusters, is_sampled = most.value
        share = moments.weight / squares if is_sampled else 1.0
        scaling = moments.scaling("none" if callable(location) else "sd")
        layout = Layout(columns, spread, moments, apart or moments, scaling, share)
        flags = bool(is_log), bool(has_entry), bool(has_clusters), not is_sampled, not is_given
        return cls(parts, layout, by_kind * share, rows, ends, last, *flags)

    @cached_property
    def chunks(self) -> Parts[Chunk]:
        return self.samples.split(self.layout.chunks)

    @cached_property
    def thinned(self) -> "Table | None":
        """Every so many rows of each kind, weighted for the rest; None if there are few anyway."""
        if self.rows_by_kind.sum() < 4 * self.rows_if_thinned or not self.can_thin:
            return None
        return replace(self, samples=self.samples.map(partial(_thinned, self._steps)).kept())

    @cached_property
    def _steps(self) -> Ints:
        size = max(_THIN_ROWS, _THIN_ROWS_A_COLUMN * len(self.layout.moments.mean))
        return np.maximum(np.ceil(self.rows_by_kind / size), 1).astype(np.intp)

    @property
    def rows_if_thinned(self) -> float:
        return float(np.sum(self.rows_by_kind / self._steps))

    @property
    def count(self) -> float:
        return float(self.by_kind.sum())

    @property
    def events(self) -> float:
        """As `Bounds.events`."""
        return float(self.count - max(self.by_kind[1:3]))

    @property
    def centre_and_spread(self) -> tuple[float, float]:
        """As `Bounds.centre_and_spread`."""
        ends = self.ends
        is_constant = ends.low[0] == ends.high[0]
        return ends.mean[0], 1.0 if is_constant else np.sqrt(ends.squares[0] / ends.weight)


def _given(columns: Floats, sample: Sample) -> Floats:
    return columns


def _sums(location: Any, spread: Ints, sample: Sample) -> tuple[Any, ...] | None:
    if not len(sample):
        return None
    y, weights = sample.target, sample.weights
    X = sample.X if location is None else location(sample)
    shared = location is None and np.array_equal(spread, np.arange(X.shape[1]))
    kind, middle = y.kind, y.middle
    wide = kind == 3
    ends = np.concatenate([np.where(wide, y.lower, middle), y.upper[wide]])[:, None]
    flags = [
        sample.log,
        y.entry is not None,
        sample.clusters is not None,
        not sample.weights_are_counts,
    ]
    return (
        Moments.of(X, weights),
        None if shared else Moments.of(sample.covariates(spread), weights),
        Moments.of(ends, np.append(weights / (1 + wide), weights[wide] / 2)),
        np.bincount(kind, weights, 4),
        np.bincount(kind, minlength=4),
        weights @ weights,
        Most(np.array([middle.max(), *flags])),
    )


def _thinned(steps: Ints, sample: Sample) -> Sample:
    kind = sample.y.kind
    rows = np.concatenate([np.flatnonzero(kind == k)[::step] for k, step in enumerate(steps)])
    stands_for = np.bincount(kind, minlength=4) / np.bincount(kind[rows], minlength=4).clip(1)
    lean = replace(sample, factors={}, table=None)
    return lean.take(rows, sample.weights[rows] * stands_for[kind[rows]])

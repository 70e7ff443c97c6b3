"""A sample laid out for passes: standardised once, in chunks that stay in the processor's cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf

from svcr_stats.arrays import BLOCK_ROWS, Floats, Ints, dense, row_blocks
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.parts import InMemory, Later, Most, Parts
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Moments, Scaling
from svcr_stats.threads import cached_property

NO_COLUMNS: Ints = np.arange(0)
_RANK_OF_KIND = np.array([0, 3, 1, 2])  # a chunk's rows: exact, left-, interval-, right-censored
_SPARSE_CHUNK_ROWS = 50_000
# A large table's fits start from a thinned one's. Of each kind of censoring it keeps this power of
# all the rows, so that a few steps remove its error; but within a range, so that its memory is
# bounded; and at least ten rows a column.
_THIN_POWER, _THIN_ROWS, _MOST_THIN_ROWS, _THIN_ROWS_A_COLUMN = 3 / 4, 2000, 100_000, 10


@dataclass(frozen=True, eq=False)
class Chunk:
    source: Sample
    rows: Ints  # of `source`
    target: Bounds
    counts: Floats
    ends: Ints  # of the exact, the left-censored and the interval-censored rows
    design: Any  # ones, and the standardised columns of the location
    spread: Floats  # the standardised columns that the spread may depend on
    features: Any  # of f: at first, the same as `design`
    held_out: Floats | None = None  # f from a fit that did not see the row
    cells: Any = None  # for the learned kernel, a row for each variable with each row's cell

    def __len__(self) -> int:
        return len(self.rows)

    def covariates(self, columns: Ints, cut: slice = slice(None)) -> Floats:
        return self.source.covariates(columns, self.rows[cut])

    def levels(self, column: int) -> Ints:
        return self.source.levels(column, self.rows)

    @property
    def events(self) -> Floats:
        """Each row's count of them."""
        return self.counts * np.isfinite(self.target.upper)

    @property
    def clusters(self) -> Ints:
        assert self.source.clusters is not None
        return self.source.clusters[self.rows]


@dataclass(frozen=True, eq=False)
class Layout:
    """How a sample becomes chunks. It holds only figures of the whole data."""

    columns: Ints | None  # of X, if not all
    spread_columns: Ints
    moments: Moments
    spread_moments: Moments
    scaling: Scaling
    count_of_weight: float  # 1, or for sampling weights what makes them sum to Kish's size
    chunk_rows: int

    @property
    def reach(self) -> Floats:
        """No value in a column of the design is greater in size."""
        return np.append(1, (self.moments.high - self.moments.low) / self.scaling.scale)

    def chunks(self, sample: Sample) -> Iterator[Chunk]:
        X, y = _chosen(sample, self.columns), sample.target
        rank, is_dense = _RANK_OF_KIND[y.kind], isinstance(X, np.ndarray)
        for cut in row_blocks(len(y), self.chunk_rows if is_dense else _SPARSE_CHUNK_ROWS):
            order = np.argsort(rank[cut].astype(np.int8), kind="stable")
            rows = cut.start + order
            design = self.scaling.design(X[cut].T.take(order, axis=1).T if is_dense else X[rows])
            if self.spread_moments is self.moments:
                spread = design[:, 1:]
            else:
                spread = self.spread_moments.scaling()(sample.covariates(self.spread_columns, rows))
            ends = np.cumsum(np.bincount(rank[cut], minlength=4))[:3]
            counts = sample.weights[rows] * self.count_of_weight
            yield Chunk(sample, rows, y.take(rows), counts, ends, design, spread, design)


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
    thin_samples: Parts[Sample] | None = None
    can_thin: bool = True
    most_log_rank: float = 1.0  # the factor on the log-rank's share of psi
    has_repeats: bool = False  # whether the subjects that its groups are have repeated events
    has_design_effect: bool = True  # not if the model has an effect within each cluster
    held_out_unit: float = np.inf  # f in a unit of the last column, if that is a held-out f
    is_about_f_itself: bool = False
    samples_curvature: bool = False  # whether its features give only an estimate of theirs
    source: "tuple[Table, Callable[[Chunk], Chunk]] | None" = None  # whose chunks it changes

    @classmethod
    def of(
        cls,
        samples: Sample | Parts[Sample],
        spread: Ints = NO_COLUMNS,
        columns: Ints | None = None,
        steps: Ints | None = None,
    ) -> "Table":
        """`spread` holds those of the samples' `covariates` that the spread may depend on.

        If the `thinning_steps` are known already, the rows are thinned in the same pass.
        """
        parts = InMemory([samples]) if isinstance(samples, Sample) else samples
        sums = parts.later(partial(_sums, columns, spread))
        thin = None if steps is None else parts.map(partial(_thinned, steps)).kept()
        moments, apart, ends, by_kind, rows, squares, most = sums()
        last, is_log, has_entry, has_clusters, is_sampled = most.value
        share = moments.weight / squares if is_sampled else 1.0
        scaling = moments.scaling()
        layout = Layout(columns, spread, moments, apart or moments, scaling, share, BLOCK_ROWS)
        flags = bool(is_log), bool(has_entry), bool(has_clusters), not is_sampled
        return cls(parts, layout, by_kind * share, rows, ends, last, *flags, thin)

    def map(self, change: Callable[[Chunk], Chunk]) -> "Table":
        return replace(self, source=(self, change))

    def without_columns(self) -> "Table":
        return self.located(_no_columns)

    def about(self, f: Callable[[Chunk], Floats], coef: Floats | None = None) -> "Table":
        """With held-out `f` as its one column, whose own slope can undo f's shrinkage.

        If f has the unpenalised `coef` on the columns, they stay, and the rest of f comes last.
        That rest is then to have a slope of 1, once the form of the error model is chosen.
        """
        size = self.centre_and_spread[1]
        table = self.map(partial(_with_held_out, f)).located(partial(_held_out, size, coef))
        unit = float(size * table.layout.scaling.scale[-1])
        return replace(table, held_out_unit=unit, is_about_f_itself=coef is not None)

    def about_values(self, f: Floats) -> "Table":
        """The same for `f` on each row of a sample in memory."""
        return replace(self, can_thin=False).about(partial(_by_row, f))

    def located(self, columns: Callable[[Chunk], Floats]) -> "Table":
        moments = self.chunks.total(lambda chunk: Moments.of(columns(chunk), chunk.counts))
        located = self.map(partial(_with_design, scaling := moments.scaling(), columns))
        return replace(located, layout=replace(self.layout, moments=moments, scaling=scaling))

    @cached_property
    def chunks(self) -> Parts[Chunk]:
        if self.source:
            return self.source[0].chunks.map(self.source[1])
        return self.samples.split(self.layout.chunks)

    @cached_property
    def thinned(self) -> "Table | None":
        """Every so many rows of each kind, weighted for the rest; None if there are few anyway."""
        if self.source:
            thin = self.source[0].thinned
            return thin and replace(self, samples=thin.samples, source=(thin, self.source[1]))
        if self.rows_by_kind.sum() < 4 * self.rows_if_thinned or not self.can_thin:
            return None
        samples = self.thin_samples or self.samples.map(partial(_thinned, self._steps)).kept()
        return replace(self, samples=samples, can_thin=False)

    @cached_property
    def grams(self) -> Later:
        """The `_grams` of all its rows."""
        return self.chunks.later(partial(_grams, *self.centre_and_spread))

    @cached_property
    def _steps(self) -> Ints:
        return thinning_steps(self.rows_by_kind, len(self.layout.moments.mean))

    @property
    def rows_if_thinned(self) -> float:
        if self.source:
            return self.source[0].rows_if_thinned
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


def _no_columns(chunk: Chunk) -> Floats:
    return np.empty((len(chunk), 0))


def _by_row(values: Floats, chunk: Chunk) -> Floats:
    return values[chunk.rows]


def _held_out(size: float, coef: Floats | None, chunk: Chunk) -> Floats:
    """Rounded, so that an f which is constant but for the solver's last digits is constant."""
    if coef is None:
        return np.round(np.c_[chunk.held_out] / size, 9)
    rest = chunk.held_out - chunk.design @ coef
    return np.column_stack([dense(chunk.design)[:, 1:], np.round(rest / size, 9)])


def _with_held_out(f: Callable[[Chunk], Floats], chunk: Chunk) -> Chunk:
    return replace(chunk, held_out=f(chunk))


def _with_design(scaling: Scaling, columns: Callable[[Chunk], Floats], chunk: Chunk) -> Chunk:
    return replace(chunk, design=scaling.design(columns(chunk)))


def _chosen(sample: Sample, columns: Ints | None) -> Any:
    return sample.X if columns is None else dense(sample.X[:, columns])


def _sums(columns: Ints | None, spread: Ints, sample: Sample) -> tuple[Any, ...] | None:
    if not len(sample):
        return None
    y, weights = sample.target, sample.weights
    X = _chosen(sample, columns)
    shared = np.array_equal(spread, np.arange(X.shape[1]) if columns is None else columns)
    kind, middle = y.kind, y.middle
    wide = kind == 3
    ends = np.concatenate([np.where(wide, y.lower, middle), y.upper[wide]])[:, None]
    has_clusters = sample.clusters is not None
    flags = sample.log, y.entry is not None, has_clusters, not sample.weights_are_counts
    return (
        Moments.of(X, weights),
        None if shared else Moments.of(sample.covariates(spread), weights),
        Moments.of(ends, np.append(weights / (1 + wide), weights[wide] / 2)),
        np.bincount(kind, weights, 4),
        np.bincount(kind, minlength=4),
        weights @ weights,
        Most(np.array([middle.max(), *flags])),
    )


def thinning_steps(rows_by_kind: Floats, columns: int) -> Ints:
    size = min(rows_by_kind.sum() ** _THIN_POWER, _MOST_THIN_ROWS)
    size = max(size, _THIN_ROWS, _THIN_ROWS_A_COLUMN * columns)
    return np.maximum(np.ceil(rows_by_kind / size), 1).astype(np.intp)


def _thinned(steps: Ints, sample: Sample) -> Sample:
    kind = sample.y.kind
    rows = np.concatenate([np.flatnonzero(kind == k)[::step] for k, step in enumerate(steps)])
    stands_for = np.bincount(kind, minlength=4) / np.bincount(kind[rows], minlength=4).clip(1)
    bare = replace(sample, factors={}, table=None)
    return bare.take(rows, sample.weights[rows] * stands_for[kind[rows]])


def _grams(centre: float, spread: float, chunk: Chunk) -> tuple[Any, ...]:
    """Of the exact, the interval-censored and the other rows; and the exact values' own sums."""
    (exact, left, tops), X = chunk.ends, chunk.design
    y = (chunk.target.lower[:exact] - centre) / spread
    parts = X[:exact], X[exact:left], X[left:tops], X[tops:]
    of_exact, of_left, of_wide, of_right = (dense(part.T @ part) for part in parts)
    return of_exact, of_wide, of_left + of_right, y @ X[:exact], y @ y


def table_rank(table: Table) -> int:
    """How many of its columns are linearly independent of the others and the intercept."""
    gram = np.sum(table.grams()[:3], axis=0)
    return int(dpstrf(gram, tol=1e-11 * gram.max())[2]) - 1

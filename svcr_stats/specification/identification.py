"""What the data cannot tell about a linear model's coefficients, and why."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpstrf

from svcr_stats.arrays import Bools, Floats, Ints, dense, times_rows, weighted_gram
from svcr_stats.error_model.model import Spread
from svcr_stats.samples.parts import Parts
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Scaling
from svcr_stats.samples.table import Chunk, Table
from svcr_stats.threads import cached_property

_CUTS = 200  # constraints that each round of a linear programme takes in
NO_MAXIMUM = (
    "Not identified: a line satisfies every row's bounds, so the data show no error and the "
    "likelihood has no maximum. No coefficient has a p-value."
)
_NO_TEST = "Coefficients that depend on it have no p-value, and their size means nothing."
_BY_SCORE = (
    "Coefficients that depend on it have a test and one limit, but no standard error. Only a weak "
    "prior keeps them finite."
)


@dataclass(frozen=True, eq=False)
class Identification:
    """Directions of (intercept, standardised slopes) along which the loss never rises."""

    scaling: Scaling
    null_space: Floats  # a column per direction
    notes: tuple[str, ...]
    separating: Floats  # those of the directions that do move some rows, which have no events

    @property
    def aliased(self) -> "Identification":
        """Without the `separating` directions, along which a score test is still possible."""
        rest = self.null_space - self.separating @ (self.separating.T @ self.null_space)
        return replace(self, null_space=rest)

    def unknown(self, X: Floats) -> Bools:
        """The rows at which f is not identified."""
        if not self.null_space.size:
            return np.zeros(X.shape[0], bool)
        return np.linalg.norm(self.scaling.design(X) @ self.null_space, axis=1) > 1e-4

    @cached_property
    def unknown_coefficients(self) -> Bools:
        """The intercept's, then each column's."""
        slopes = ((self.null_space[1:] ** 2).sum(axis=1) > 1e-8) | np.isinf(self.scaling.scale)
        return np.append(self.unknown(np.zeros((1, len(slopes)))), slopes)


def identify(
    table: Table, columns: Sequence[str], *, free_scale: bool, by_score: bool = False
) -> Identification:
    """`by_score` says that the fit will have score tests, which changes only the notes."""
    scaling, (centre, spread) = table.layout.scaling, table.centre_and_spread
    exact, wide, one_sided, products, squares = table.grams()
    names, constant = np.array(columns, dtype=object), np.isinf(scaling.scale)
    notes = [f"Constant, so not identified: {listing(names[constant])}."] if constant.any() else []
    values, vectors = np.linalg.eigh(exact)
    in_range = values > 1e-12 * max(values[-1], 1)
    unknown, separating = vectors[:, ~in_range], vectors[:, :0]
    if unknown.size:
        free, unknown = _null_space(exact + wide), _null_space(exact + wide + one_sided)
        collinear = (np.linalg.norm(unknown[1:], axis=1) > 1e-4) & ~constant
        if collinear.any():
            notes.append(f"Collinear, so not identified apart: {listing(names[collinear])}.")
        if free.shape[1] > unknown.shape[1] and (away := _separating(table.chunks, free)).any():
            gram, *found = table.chunks.total(partial(_separated_sums, away))
            aliased, unknown = unknown, _null_space(gram)
            apart = unknown - aliased @ (aliased.T @ unknown)
            separating = np.linalg.svd(apart)[0][:, : unknown.shape[1] - aliased.shape[1]]
            notes.append(_separation_note(*found) + (_BY_SCORE if by_score else _NO_TEST))
    explained = np.sum((products @ vectors[:, in_range]) ** 2 / values[in_range])
    may_fit = squares - explained <= 1e-9 * squares
    if free_scale and may_fit and _fits_exactly(table.chunks, centre, spread, len(values)):
        unknown, separating = np.eye(len(values)), vectors[:, :0]
        notes.append(NO_MAXIMUM)
    return Identification(scaling, unknown, tuple(notes), separating)


def _programme(
    chunks: Parts[Chunk], rows: Callable[[Chunk], tuple[Any, Floats]], gain: Floats, box: Any
) -> Floats | None:
    """Maximise ``gain'd`` within `box` subject to every chunk's ``A d <= b``; None if none is.

    Each round takes in the constraints that its answer breaks most.
    """
    from scipy.optimize import linprog

    def broken(d: Floats, chunk: Chunk) -> _Worst:
        A, b = rows(chunk)
        excess = A @ d - b
        at = np.unique(excess, return_index=True)[1][-_CUTS:]
        at = at[excess[at] > 1e-6]
        return _Worst(np.column_stack([dense(A[at]), b[at], excess[at]]))

    cuts = np.zeros((1, len(gain) + 2))
    while (d := linprog(-gain, cuts[:, :-2], cuts[:, -2], bounds=box).x) is not None:
        if not len(worst := chunks.total(partial(broken, d)).rows):
            return np.asarray(d)
        cuts = np.vstack([cuts, worst])
    return None


@dataclass(frozen=True, eq=False)
class _Worst:
    rows: Floats  # each ends with its excess

    def __add__(self, other: "_Worst") -> "_Worst":
        both = np.vstack([self.rows, other.rows])
        return _Worst(both[np.unique(both[:, -1], return_index=True)[1][-5 * _CUTS :]])


def _fits_exactly(chunks: Parts[Chunk], centre: float, spread: float, size: int) -> bool:
    """Whether some linear f lies within every row's bounds."""

    def rows(chunk: Chunk) -> tuple[Any, Floats]:
        y = chunk.target.minus(centre).over(spread)
        tops, bottoms = np.flatnonzero(y.upper < np.inf), np.flatnonzero(y.lower > -np.inf)
        signs = np.repeat([1.0, -1.0], [len(tops), len(bottoms)])
        A = times_rows(chunk.design[np.append(tops, bottoms)], signs)
        return A, np.append(y.upper[tops], -y.lower[bottoms])

    return _programme(chunks, rows, np.zeros(size), (None, None)) is not None


def _outward(chunk: Chunk) -> Floats:
    """The way that f can move for ever at no cost: 1, -1, or 0 for a row with two bounds."""
    return 1.0 * (chunk.target.upper == np.inf) - (chunk.target.lower == -np.inf)


def _separating(chunks: Parts[Chunk], free: Floats) -> Floats:
    """A direction, among those that move no row with two bounds, in which all rows move outward
    that can; or zeros."""
    found = np.zeros(len(free))

    def rows(chunk: Chunk) -> tuple[Floats, Floats]:
        return times_rows(chunk.design, -_outward(chunk)) @ free, np.zeros(len(chunk))

    def gain(found: Floats, chunk: Chunk) -> Floats:
        return np.asarray(_outward(chunk) * ~_moves(found, chunk) @ chunk.design @ free)

    while True:
        wanted = chunks.total(partial(gain, found))
        best = _programme(chunks, rows, wanted, (-1, 1))
        if best is None or wanted @ best < 1e-3:
            return found
        found = found + free @ best


def _moves(direction: Floats, chunk: Chunk) -> Bools:
    return np.asarray(chunk.design @ direction * _outward(chunk) > 1e-5)


def _separated_sums(direction: Floats, chunk: Chunk) -> tuple[Any, ...]:
    """The other rows' Gram matrix; the separated rows, and those that are left-censored; and each
    factor's levels among them and among the rest."""
    moved = _moves(direction, chunk)

    def levels(rows: Ints) -> Counter[Any]:
        return Counter(
            (name, f"{level:g}" if isinstance(level, float) else level)
            for name, values in chunk.source.factors.items()
            for level in pd.Series(values[rows]).dropna().drop_duplicates().sort_values()
        )

    among, others = levels(chunk.rows[moved]), levels(chunk.rows[~moved])
    gram = weighted_gram(chunk.design, 1.0 * ~moved)
    return gram, moved.sum(), np.sum(_outward(chunk)[moved] < 0), among, others


def _separation_note(rows: int, from_above: int, among: Counter[Any], others: Counter[Any]) -> str:
    levels = [f"{name} = {level}" for name, level in among if (name, level) not in others]
    where = listing(levels) if levels else f"a group of {rows:,} rows"
    lack = "bounds on one side only" if from_above else "no events"
    return f"Not identified, having {lack}: {where}. "


def unknown_scales(chunks: Parts[Chunk], spread: Spread) -> tuple[int, ...]:
    """Of the reference row's scale and the spread's coefficients, those that rest on no event."""
    if not len(spread.coef):
        return ()
    span = np.where(spread.high > spread.low, spread.high - spread.low, 1)

    def grams(chunk: Chunk) -> tuple[Floats, ...]:
        design = np.column_stack([np.ones(len(chunk)), spread.centred(chunk) / span])
        ends = chunk.target.upper, chunk.target.lower
        return tuple(weighted_gram(design, 1.0 * np.isfinite(end)) for end in ends)

    wanted = np.eye(len(span) + 1)
    wanted[0, 1:] = spread.reference / span
    free = np.hstack([_null_space(gram) for gram in chunks.total(grams)])
    return tuple(np.flatnonzero(np.linalg.norm(wanted @ free, axis=1) > 1e-4).tolist())


def check_not_wide(sample: Sample) -> None:
    """For a model without a penalty."""
    columns, subjects = sample.X.shape[1], sample.counts.sum()
    if columns + 2 > subjects:
        raise ValueError(
            f"Without a penalty, {columns:,} columns cannot be fitted to {subjects:,.0f} subjects. "
            "Use fewer terms, or svcr()."
        )


def independent_columns(scaled: Floats) -> Ints:
    """Of centred columns, as many as are linearly independent."""
    if not scaled.any():
        return np.arange(0)
    gram = scaled.T @ scaled
    _, order, rank, _ = dpstrf(gram, tol=1e-11 * gram.max())
    return np.sort(order[:rank] - 1)


def _null_space(gram: Floats) -> Floats:
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, values <= 1e-12 * max(values[-1], 1)]


def listing(names: object) -> str:
    items = [str(name) for name in np.atleast_1d(np.asarray(names, dtype=object))]
    return ", ".join(items[:8]) + (f" and {len(items) - 8:,} more" if len(items) > 8 else "")

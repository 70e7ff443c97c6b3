"""A fit's estimating equation near its estimate, at a cost that does not grow with the rows.

The equation's linear part comes from sums over all the rows, which are taken once. Only what is
left of it is worked out anew, on the rows that a hypothesis moves most. In a small study that is
all of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Equations, Fit
from svcr_stats.inference.sandwich import Equation, averaged_equation
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.qp.elimination import curvature_of, stacked_features
from svcr_stats.qp.factorisation import Factorisation
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.table import Chunk
from svcr_stats.threads import cached_property

# Rows are picked this many evenly, and as many again by each of their psi, their curvature and
# their part in the hypothesis. A z then differs from that on all the rows by about 1%.
_ROWS = 600
_MOST_RANK = 10  # a joint hypothesis gets as many again for each constraint, up to this number
# A row that stands for others takes away no more of their curvature than this share, so that the
# error of the picking seldom leaves the sum indefinite.
_MOST_LOSS = 0.75


@dataclass(frozen=True, eq=False)
class Picked:
    """Some rows, each with its terms of the equation at the estimate."""

    features: Any
    target: Bounds
    spread: Floats  # the covariates of the error model's spread
    stratum: Ints
    counts: Floats  # that each stands for
    is_sampled: Floats  # 1 if it stands for other rows too
    f: Floats
    psi: Floats
    curvature: Floats
    observed: Floats
    sensitivity: Floats

    def __len__(self) -> int:
        return len(self.f)

    def covariates(self, columns: Ints, cut: slice = slice(None)) -> Floats:
        return self.spread[cut]

    def levels(self, column: int) -> Ints:
        return self.stratum

    @classmethod
    def joined(cls, parts: Sequence["Picked"]) -> "Picked":
        if len(parts) == 1:
            return parts[0]
        features, targets, *columns = zip(*(vars(part).values() for part in parts), strict=True)
        lower, upper, entry = np.hstack([[y.lower, y.upper, y.start] for y in targets])
        target = Bounds(lower, upper).entering(entry)
        return cls(stacked_features(features), target, *map(np.concatenate, columns))


class Sums(NamedTuple):
    curvature: Any  # ``sum c x x'``
    observed: Any  # the same with psi's own slope, if that differs
    sensitivity: Floats  # A, with a row for each coefficient
    totals: Floats  # of psi^2, of c and of c^2


class Moved(NamedTuple):
    """The equation at the estimate plus `step`."""

    step: Floats
    gradient: Floats  # ``sum x psi - ridge * coef``
    factorisation: Factorisation  # of the curvature and the ridge
    totals: Floats
    sensitivity: Floats  # A
    length: float  # twice the rise in a quadratic loss that has the curvature here


Terms = tuple[Chunk, Floats, Equation]


class LocalEquation:
    def __init__(self, fit: Fit, equations: Equations) -> None:
        self.errors, self.epsilon = fit.loss_errors, fit.options.epsilon
        self.ridge, table = equations.ridge, fit.chosen.fit.estimator.table
        self.rows, self.count = table.rows_by_kind.sum(), table.count
        self._terms = table.chunks.map(partial(_terms, fit.f, self.errors, self.epsilon))
        self.sums = Sums(*self._terms.total(partial(_sums, table.has_entry)))
        self.factorisation = self.sums.curvature.factor(self.ridge)

    def for_each(self, hypotheses: Sequence[Floats]) -> list["Remainder"]:
        """Each hypothesis is a matrix with a row for each constraint on the coefficients."""
        if self.rows <= _ROWS:
            return [self._all_rows] * len(hypotheses)
        return self._picked([self._directions(each) for each in hypotheses])

    @cached_property
    def _all_rows(self) -> "Remainder":
        return self._picked([None])[0]

    def _directions(self, hypothesis: Floats) -> Floats:
        """The steps that it asks for, each with a length of 1 in the curvature."""
        steps = self.factorisation.solve(hypothesis.T)
        values, vectors = np.linalg.eigh(hypothesis @ steps)
        return np.asarray(steps @ vectors / np.sqrt(np.maximum(values, 1e-300)))

    def _picked(self, directions: Sequence[Floats | None]) -> list["Remainder"]:
        pick = partial(_pick, self.errors, self.rows, self.sums.totals)
        parts = self._terms.total(lambda terms: tuple([pick(terms, each)] for each in directions))
        return [Remainder(self, Picked.joined(each)) for each in parts]


@dataclass(frozen=True, eq=False)
class Remainder:
    """The equation as a function of the step from the estimate, where its gradient is 0."""

    whole: LocalEquation
    rows: Picked = field(repr=False)
    widening: float = 1.0  # the factor on the errors' scale

    @cached_property
    def _loss(self) -> AveragedLoss:
        errors = replace(self.whole.errors, unit=self.whole.errors.unit * self.widening)
        return AveragedLoss(self.rows, errors, self.whole.epsilon)

    def _gradient(self, step: Floats, shift: Floats, psi: Floats) -> Floats:
        rows, sums = self.rows, self.whole.sums
        left = rows.counts * (psi - rows.psi + rows.observed * shift) @ rows.features
        linear = (sums.observed or sums.curvature).times(step) + self.whole.ridge * step
        return np.asarray(left - linear)

    def gradient(self, step: Floats) -> Floats:
        shift = self.rows.features @ step
        return self._gradient(step, shift, self._loss.derivatives(self.rows.f + shift)[0])

    def at(self, step: Floats) -> Moved:
        rows, sums, loss = self.rows, self.whole.sums, self._loss
        f = rows.f + (shift := rows.features @ step)
        psi, curvature, sensitivity = loss.with_sensitivity(f)
        curvature = loss.floored(f, psi, loss.derivatives(f)[1] if sums.observed else curvature)
        change = np.maximum(curvature, self._least_curvature) - rows.curvature
        try:
            summed, factorisation = self._curvature(change)
        except np.linalg.LinAlgError:  # too much was taken away; a test with none taken is weaker
            summed, factorisation = self._curvature(np.maximum(change, 0))
        totals = np.array([psi**2, curvature, curvature**2]) @ rows.counts + self._other_totals
        moved = (sensitivity - rows.sensitivity).T * rows.counts @ rows.features
        gradient = self._gradient(step, shift, psi)
        length = float(step @ summed.times(step) + self.whole.ridge @ step**2)
        return Moved(step, gradient, factorisation, totals, sums.sensitivity + moved.T, length)

    def farthest(self, step: Floats) -> float:
        """That it moves any row's f, in the errors' unit."""
        return float(np.abs(self.rows.features @ step).max() / self._loss.unit)

    def _curvature(self, change: Floats) -> tuple[Any, Factorisation]:
        rows = self.rows
        summed = self.whole.sums.curvature + curvature_of(rows.features, rows.counts * change)
        return summed, summed.factor(self.whole.ridge)

    @cached_property
    def _least_curvature(self) -> Floats:
        return self.rows.is_sampled * (1 - _MOST_LOSS) * self.rows.curvature

    @cached_property
    def _other_totals(self) -> Floats:
        """What the picked rows' totals lack of the whole's, at the estimate."""
        rows = self.rows
        own = np.array([rows.psi**2, rows.curvature, rows.curvature**2]) @ rows.counts
        return np.asarray(self.whole.sums.totals - own)


def _terms(f: Callable[[Chunk], Floats], errors: ErrorModel, epsilon: float, chunk: Chunk) -> Terms:
    return chunk, (values := f(chunk)), averaged_equation(chunk, None, values, errors, epsilon)


def _sums(has_entry: bool, terms: Terms) -> tuple[Any, ...]:
    chunk, _, equation = terms
    counts, curvature = chunk.counts, equation.curvature
    return (
        curvature_of(chunk.features, counts * curvature),
        curvature_of(chunk.features, counts * equation.observed) if has_entry else None,
        (equation.sensitivity.T * counts @ chunk.features).T,
        np.array([equation.psi**2, curvature, curvature**2]) @ counts,
    )


def _pick(
    errors: ErrorModel, rows: float, totals: Floats, terms: Terms, directions: Floats | None
) -> Picked:
    """At even steps through the rows' chances, in the order of how far the hypothesis moves them.

    `rows` and `totals` are the whole data's.
    """
    chunk, f, equation = terms
    at, stands_for = np.arange(len(chunk)), np.ones(len(chunk))
    if directions is not None:
        shifts, rank = chunk.features @ directions, directions.shape[1]
        weights = chunk.counts * np.maximum(equation.curvature, np.abs(equation.observed))
        shares = 1 / rows + chunk.counts * equation.psi**2 / totals[0]
        shares += weights * (1 / totals[1] + np.sum(shifts**2, axis=1) / rank)
        chances = _ROWS * min(rank, _MOST_RANK) * shares
        is_sure = chances >= 1
        rest = at[~is_sure][np.lexsort([shifts[~is_sure, 0], chunk.target.kind[~is_sure]])]
        count = int(np.ceil(total := chances[rest].sum()))
        places = (np.arange(count) + 0.5) * (spacing := total / max(count, 1))
        drawn = rest[np.searchsorted(np.cumsum(chances[rest]), places)]
        at = np.append(at[is_sure], drawn)
        stands_for = np.append(np.ones(is_sure.sum()), spacing / chances[drawn])
    return Picked(
        chunk.features[at],
        chunk.target.take(at),
        chunk.source.covariates(errors.spread.columns, chunk.rows[at]),
        errors.stratum(chunk)[at],
        chunk.counts[at] * stands_for,
        1.0 * (stands_for != 1),
        f[at],
        equation.psi[at],
        equation.curvature[at],
        equation.observed[at],
        equation.sensitivity[at],
    )

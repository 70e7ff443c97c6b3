"""Newton's rounds on ``sum x psi = ridge * coef``, in passes over a table's features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy.optimize import brentq

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.penalised.tabulated import Tabulated
from svcr_stats.qp.elimination import WithLevels, curvature_of
from svcr_stats.qp.factorisation import WeightedRows
from svcr_stats.qp.summed import SummedProblem, SummedSolution
from svcr_stats.samples.table import NO_COLUMNS, Table

MAX_ROUNDS = 100
# The squared length, in standard errors, of a step that is the last: in a small table and a large.
_SETTLED, _SETTLED_IF_LARGE = 1e-6, 1e-3
# The slope at a step's end, as a share of that at its start, beyond which it is shortened: if the
# curvature is exact, and if it is an estimate, whose errors the next secant mends.
_OVERSHOOT, _OVERSHOOT_IF_SAMPLED = 0.1, 0.6
# A step's mean square in f, in squared scales of the error, after which it is sampled afresh.
_STALE = 0.05
# How many times past its bound a row may ask f to move. Where the learned kernel's features are
# free to chase a few outliers, far less; that adds under 2% to the curvature.
_PAST_THE_BOUND, _PAST_THE_BOUND_IF_LEARNT = 1000.0, 3.0


class Residuals(NamedTuple):
    """Of the rows at the start of a round."""

    dispersion: float  # psi's mean square over its slope
    subjects: float  # the number with equal curvatures that they are worth
    is_sampled: bool = False  # whether the curvature is only an estimate


class Penalty(Protocol):
    @property
    def ridge(self) -> Floats:
        """Of each coefficient, per count."""

    def after(self, solution: SummedSolution, residuals: Residuals) -> tuple[Self, bool]:
        """The penalty for the next round, and whether none is needed."""


AnyPenalty = TypeVar("AnyPenalty", bound=Penalty)


@dataclass(frozen=True, eq=False)
class FixedRidge:
    ridge: Floats
    is_large: bool
    # Each feature's greatest size, over the errors' scale, if the curvature is exact. A step then
    # leaves no greater share of its length to go than it moves any row's f, in scales.
    reach: Floats | None = None

    def after(self, solution: SummedSolution, residuals: Residuals) -> tuple[Self, bool]:
        tolerance = _SETTLED_IF_LARGE if self.is_large else _SETTLED
        left = 1 if self.reach is None else min(float(np.abs(solution.step) @ self.reach), 1)
        is_short = left**2 * solution.decrement < tolerance * residuals.dispersion
        return self, (is_short or residuals.is_sampled) and solution.certificate.holds()


@dataclass(frozen=True, eq=False)
class Rounds(Generic[AnyPenalty]):
    coef: Floats
    last: SummedSolution
    penalty: AnyPenalty
    settled: bool


def newton(
    table: Table,
    errors: ErrorModel,
    epsilon: float,
    coef: Floats,
    penalty: AnyPenalty,
    most: int = MAX_ROUNDS,
    held: Ints = NO_COLUMNS,
    curvature: Any = None,
    is_learning: bool = False,
) -> Rounds[AnyPenalty]:
    """From `coef`. Each round solves the QP that has the loss's psi and curvature at its start.

    The coefficients `held` stay as they are. A table that samples its curvature can start
    with a `curvature` from nearby.
    """
    losses = table.chunks.map(lambda chunk: (chunk, AveragedLoss(chunk, errors, epsilon)))
    is_wide = len(coef) - 1 > table.rows_by_kind.sum()
    past = _PAST_THE_BOUND_IF_LEARNT if is_learning or table.samples_curvature else _PAST_THE_BOUND

    def visit(coef: Floats, kept: Any = None) -> tuple[SummedProblem, Residuals]:
        score, fresh, loss, totals = losses.total(partial(_sums, coef, is_wide, past, not kept))
        squares, slope, unevenness = totals + 1e-12
        problem = SummedProblem(coef, score, kept or fresh, loss, table.count, errors.unit)
        if table.has_repeats:
            return problem, Residuals(losses.total(partial(_variation, coef)) / slope, np.inf)
        return problem, Residuals(squares / slope, slope**2 / unevenness, table.samples_curvature)

    def slope(length: float) -> float:
        coef = here.coef + length * move.step
        known = {0.0: here, 1.0: goal[0]}.get(length)
        score = known.score if known else losses.total(partial(_score, coef))
        return float((move.ridge * coef - score) @ move.step)

    here, residuals = visit(coef, curvature if table.samples_curvature else None)
    secants: list[tuple[Floats, Floats]] = []
    length = 1.0
    for _ in range(most):
        last = SummedSolution.of(here, penalty.ridge)
        move = last = last.holding(held) if len(held) else last
        is_trusted = length == 1 or not residuals.is_sampled  # or it would inflate the variances
        penalty, settled = penalty.after(last, residuals) if is_trusted else (penalty, False)
        if settled:
            return Rounds(last.coef, last, penalty, True)
        kept, overshoot, before = None, _OVERSHOOT, here
        if residuals.is_sampled:
            last = SummedSolution.of(here, penalty.ridge)
            move, overshoot = last.with_secants(secants), _OVERSHOOT_IF_SAMPLED
            is_near = last.decrement < _STALE * residuals.dispersion * residuals.subjects
            kept = here.curvature if is_near else None
        goal = visit(move.coef, kept)
        length = step_length(slope, slope(1), overshoot)
        here, residuals = goal if length == 1 else visit(here.coef + length * move.step, kept)
        secants = [*secants, (here.coef - before.coef, before.score - here.score)] if kept else []
    return Rounds(here.coef, last, penalty, False)


def _sums(
    coef: Floats, is_wide: bool, most: float, wants_curvature: bool, part: Any
) -> tuple[Any, ...]:
    """A `SummedProblem`'s sums; and then those of psi^2, of the curvature and of its square."""
    chunk, loss = part
    psi, curvature = loss.derivatives(f := (features := chunk.features) @ coef)
    curvature, beta = loss.floored(f, psi, curvature, most), chunk.counts * psi
    weights = chunk.counts * curvature
    summed: Any
    if isinstance(features, Tabulated):
        summed = features.curvature(weights) if wants_curvature else None
    else:
        by_rows = is_wide and not isinstance(features, WithLevels)
        summed = (WeightedRows.of if by_rows else curvature_of)(features, weights)
    totals = np.array([beta @ psi, weights.sum(), weights @ curvature])
    return beta @ features, summed, beta @ (psi / curvature) / 2, totals


def _variation(coef: Floats, part: Any) -> float:
    """The squares of psi's jumps at the events, whose sum is its variance as a martingale.

    For repeated events that is known from the model, and need not be learnt from the residuals.
    """
    chunk, loss = part
    f, y = chunk.features @ coef, chunk.target
    before = replace(chunk, target=replace(y, upper=np.full(len(y), np.inf)))
    censored = AveragedLoss(before, loss.errors, loss.tube * loss.unit)
    jumps = censored.derivatives(f)[0] - loss.derivatives(f)[0]
    return float(chunk.counts @ jumps**2)


def _score(coef: Floats, part: Any) -> Floats:
    chunk, loss = part
    return np.asarray(chunk.counts * loss.derivatives(chunk.features @ coef)[0] @ chunk.features)


def step_length(
    slope: Callable[[float], float], at_end: float, overshoot: float = _OVERSHOOT
) -> float:
    """The share of a step at which a convex objective's `slope` is 0, if the step overshoots."""
    if at_end <= 0 or (at_start := slope(0)) >= 0 or at_end < -overshoot * at_start:
        return 1.0
    return float(brentq(slope, 0, 1, xtol=1e-12, rtol=0.02, disp=False))

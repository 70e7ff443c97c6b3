"""The default fit with few columns, in passes over a table.

Here Newton's QP is a ridge regression, so a round needs only sums over the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, weighted_gram
from svcr_stats.data.parts import Parts, gathered
from svcr_stats.data.table import Chunk
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.fitting.loss import AveragedLoss
from svcr_stats.fitting.newton import MAX_ROUNDS, Trained, step_length
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear
from svcr_stats.qp.certificate import Certificate
from svcr_stats.qp.interior import cholesky_solver

# The squared length, in standard errors, of a step that is the last: in a small table and a large.
_SETTLED, _SETTLED_IF_LARGE = 1e-6, 1e-3


@dataclass(frozen=True, eq=False)
class Round:
    """Sums over the rows at `coef`, each row by its count."""

    coef: Floats
    force: Floats  # of x psi
    curvature: Floats  # of c x x'
    squares: float  # of psi^2
    loss: float  # of psi^2 / 2c, which is the QP's

    @property
    def dispersion(self) -> float:
        return float((self.squares + 1e-12) / (self.curvature[0, 0] + 1e-12))


@dataclass(frozen=True, eq=False)
class Lines:
    coef: Floats  # on the table's design
    ridge: Floats
    objective: float  # per unit of cost and count
    gap: float
    settled: bool
    losses: Parts[AveragedLoss]


def _sums(coef: Floats, loss: AveragedLoss) -> tuple[Floats, Floats, float, float]:
    chunk = loss.rows
    assert isinstance(chunk, Chunk)
    psi, curvature = loss.derivatives(f := chunk.design @ coef)
    curvature, force = loss.floored(f, psi, curvature), chunk.counts * psi
    gram = weighted_gram(chunk.design, chunk.counts * curvature)
    return force @ chunk.design, gram, force @ psi, force @ (psi / curvature) / 2


def fit_lines(
    errors: ErrorFit,
    ridge: Floats,
    epsilon: float,
    learn: Callable[[Round, Floats], Floats] | None = None,
) -> Lines:
    """Solve ``sum x psi = ridge * coef``, from the likelihood's own slopes.

    `learn` gives a better ridge after each round.
    """
    table = errors.estimator.table
    losses = table.chunks.map(partial(AveragedLoss, errors=errors.errors, epsilon=epsilon))
    tolerance = _SETTLED_IF_LARGE if table.thinned else _SETTLED

    def visit(coef: Floats) -> Round:
        return Round(coef, *losses.total(partial(_sums, coef)))

    def slope(length: float) -> float:
        there = goal if length == 1 else visit(here.coef + length * step) if length else here
        return float((ridge * there.coef - there.force) @ step)

    here = visit(errors.coef)
    for _ in range(MAX_ROUNDS):
        ridge = learn(here, ridge) if learn else ridge
        gradient = here.force - ridge * here.coef
        step = cholesky_solver(here.curvature + np.diag(ridge))(gradient)
        promised, objective = gradient @ step, here.loss + ridge @ here.coef**2 / 2
        if settled := bool(promised < tolerance * here.dispersion):
            break
        goal = visit(here.coef + step)
        length = step_length(slope, slope(1))
        here = goal if length == 1 else visit(here.coef + length * step)
    gap = promised / 2 / max(objective, 1e-6 * table.count * errors.errors.unit)
    return Lines(here.coef + settled * step, ridge, objective, float(gap), settled, losses)


def light_ridge(errors: ErrorFit, cost: float) -> Floats:
    """Per count, for the `cost` of a unit of weight in the response's units."""
    layout = errors.estimator.table.layout
    return np.append(0, np.full(len(layout.scaling.mean), layout.count_of_weight / cost))


def train_lines(errors: ErrorFit, C: float, epsilon: float) -> Trained:
    """The same fit as `Trainer` would make of rows that are in memory."""
    table = errors.estimator.table
    cost, share = C * table.centre_and_spread[1], table.layout.count_of_weight
    lines = fit_lines(errors, light_ridge(errors, cost), epsilon)

    def by_row(loss: AveragedLoss) -> tuple[Floats, Floats]:
        chunk = loss.rows
        assert isinstance(chunk, Chunk)
        f = chunk.design @ lines.coef
        return chunk.rows, np.array([f, chunk.counts / share * loss.derivatives(f)[0]]).T

    f, psi = gathered(lines.losses, by_row).T
    return Trained(
        expansion=KernelExpansion(
            table.layout.scaling, Linear(), None, lines.coef[1:], lines.coef[0]
        ),
        f=f,
        dual=cost * psi,
        psi=psi,
        certificate=Certificate(lines.objective * cost / share, lines.gap),
        solver="features",
        settled=lines.settled,
        cost=cost,
    )

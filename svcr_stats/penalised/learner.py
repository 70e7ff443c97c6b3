"""The blocks' variances and the error model, learnt in turn.

The error model is fitted about each row's f without that row, which takes the place of folds.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.penalised.blocks import Basis
from svcr_stats.penalised.deletion import deleted_psi
from svcr_stats.penalised.late_levels import LateLevels
from svcr_stats.penalised.levels import GroupCounts
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.penalised.rounds import Rounds, newton
from svcr_stats.penalised.smoothing import Smoothing
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.qp.elimination import Schur
from svcr_stats.qp.factorisation import Curvature, Factorisation
from svcr_stats.samples.table import Chunk, Table

_ROUNDS, _ROUNDS_WITH_LEVELS = 12, 30  # of Newton and MacKay, between updates of the error model
_ALTERNATIONS = 12
_ENDLESS = 100.0  # scales, which no effect is


class NoMinimum(Exception):
    """The log-rank's psi is pushing some effect without end."""


class Learner:
    """`with_features` gives the table whose chunks have a basis's features."""

    def __init__(
        self,
        with_features: Callable[[Basis], Table],
        basis: Basis,
        working: WorkingModel,
        coef: Floats,
        epsilon: float,
        light_ridge: float,
    ) -> None:
        self.with_features, self.working, self.coef = with_features, working, coef
        self.epsilon, self.featured = epsilon, with_features(basis)
        self.curvature: Curvature | None = None  # of the last round
        unit, dispersion = working.errors.unit, working.dispersion(epsilon)
        empty = Smoothing(Basis(()), np.empty(0), light_ridge, unit, *dispersion)
        self.smoothing = empty.for_basis(basis)

    @property
    def basis(self) -> Basis:
        return self.smoothing.basis

    @property
    def loss(self) -> partial[AveragedLoss]:
        return partial(AveragedLoss, errors=self.working.errors, epsilon=self.epsilon)

    def use(self, basis: Basis, with_features: Callable[[Basis], Table] | None = None) -> None:
        """The blocks that it has kept are in the order that they had."""
        self.with_features = with_features or self.with_features
        coef = np.zeros(1 + len(basis.owner))
        coef[basis.is_in(self.basis)] = self.coef[self.basis.is_in(basis)]
        self.coef, self.smoothing = coef, self.smoothing.for_basis(basis)
        self.featured, self.curvature = self.with_features(basis), None

    def settle(self, strata: GroupCounts | None = None) -> None:
        """Alternate with the error model, or with the shapes of the `strata`, until neither
        moves.

        Where the data hardly show the errors' scale, it and the effects can widen each other
        without end. The error model that it began with then stays, and is not called settled.
        """
        first: tuple[WorkingModel, Floats, Smoothing] | None = None
        for _ in range(_ALTERNATIONS):
            rounds = self.rounds()
            first = first or (self.working, self.coef, self.smoothing)
            self.update_errors(self.featured, rounds.last.factorisation, strata)
            if rounds.settled and self.working.settled:
                break
        if first and np.abs(self.coef - first[1]).max() > _ENDLESS * self.smoothing.unit:
            working, self.coef, self.smoothing = first
            self.working, self.curvature = replace(working, moved=np.inf, held_out=None), None

    def update_errors(
        self, table: Table, factorisation: Factorisation, strata: GroupCounts | None = None
    ) -> None:
        """On the `featured` table, or on some of its rows."""
        share = self.smoothing.design_effect * table.layout.count_of_weight
        lines = None if self.basis.penalises_lines else self.coef[: 1 + self.basis.lines]
        given = 1 if lines is None else len(lines)
        late = None
        # The pieces of repeated events have curvatures that cancel, so none can be taken alone.
        is_late, has_exact = table.has_entry and not table.has_repeats, self.featured.by_kind[0] > 0
        if isinstance(factorisation, Schur) and is_late and has_exact:
            late = LateLevels.of(self.featured, self.coef, self.loss, factorisation)
        left_out = partial(_left_out, self.coef, factorisation, given, self.loss, share, late)
        table = table.about(left_out, lines)
        if strata:
            self.working = self.working.with_strata(table, self.epsilon, strata)
        else:
            self.working = self.working.updated(table, self.epsilon)
        if self.basis.levels:  # whose rounds find the scale for themselves
            design_effect = self.working.chosen.fit.estimator.design_effect
            self.smoothing = replace(self.smoothing, design_effect=design_effect)
        else:
            scale, design_effect = self.working.dispersion(self.epsilon)
            self.smoothing = replace(self.smoothing, scale=scale, design_effect=design_effect)

    def rounds(self, most: int = _ROUNDS) -> Rounds[Smoothing]:
        start = replace(self.smoothing, last_change=0.0, most_change=1.0)
        most = _ROUNDS_WITH_LEVELS if start.basis.levels else most
        given = self.featured, self.working.errors, self.epsilon, self.coef, start, most
        rounds = newton(*given, curvature=self.curvature, is_learning=bool(self.basis.scaling))
        self.curvature = rounds.last.problem.curvature
        self.coef, self.smoothing = rounds.coef, rounds.penalty
        is_endless = not np.all(np.abs(self.coef[1:]) < _ENDLESS * self.smoothing.unit)
        if is_endless and self.basis.levels and self.working.errors.log_rank_share:
            raise NoMinimum
        return rounds


def _left_out(
    coef: Floats,
    factorisation: Factorisation,
    given: int,
    loss: partial[AveragedLoss],
    share: float,
    late: LateLevels | None,
    chunk: Chunk,
) -> Floats:
    """Each row's f without one subject or, with clusters, as many as share their evidence.

    The first `given` coefficients stay as they are, since the error model has its own for them.
    """
    f, leverage = chunk.features @ coef, factorisation.leverage(chunk.features, given)
    size = share * (1 if chunk.source.weights_are_counts else chunk.source.weights[chunk.rows])
    psi, curvature = (own := loss(chunk)).derivatives(f)
    if late:
        observed = own.derivatives(f, observed=True)[1]
        leverage += late.extra_leverage(chunk, size * curvature, size * observed)
    return np.asarray(f - leverage * deleted_psi(leverage, size * psi, size * curvature))

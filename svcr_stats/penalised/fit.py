"""The one penalised fit: ``sum x psi = ridge * coef``, on blocks of features.

If any block has a variance to learn, Newton's rounds and MacKay's updates alternate with the error
model. That is fitted about each row's f without that row, which takes the place of folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, dense
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.kernels.learned import with_indicators
from svcr_stats.penalised import surfaces
from svcr_stats.penalised.blocks import LINE, Basis, Block
from svcr_stats.penalised.changing import WithinSets, changing, within_risk_sets
from svcr_stats.penalised.deletion import deleted_psi
from svcr_stats.penalised.levels import GroupCounts
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.penalised.rounds import FixedRidge, Rounds, newton
from svcr_stats.penalised.smoothing import Smoothing
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.qp.elimination import BorderedGram
from svcr_stats.qp.factorisation import Factorisation
from svcr_stats.samples.table import Chunk, Table
from svcr_stats.specification.groupings import Grouping
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study

_ROUNDS, _ROUNDS_WITH_LEVELS = 12, 30  # of Newton and MacKay, between updates of the error model
_ALTERNATIONS = 12
# Where the hazard is flat, the log-rank's psi pushes a small group with an early event without end,
# and the groups' variance with it. So it is let in only as a usual event's level has
# from the first of these numbers of events to the second.
_EVENTS_FOR_LOG_RANK = (6, 12)
_ENDLESS = 100.0  # scales, which no effect is


@dataclass(frozen=True, eq=False)
class Penalised:
    basis: Basis
    featured: Table  # whose chunks have the basis's features
    rounds: Rounds[FixedRidge]
    working: WorkingModel
    smoothing: Smoothing | None  # None if no variance was learnt
    group_counts: tuple[GroupCounts, ...]  # of the study's groupings
    within: WithinSets | None = None  # of the slopes of columns that change during follow-up

    def blocks_of(self, grouping: Grouping) -> list[Block]:
        """Its indicators, and then any group means."""
        return [block for block in self.basis.blocks if block.grouping is grouping]

    def subjects(self, kind: str) -> GroupCounts | None:
        """The grouping of this kind whose levels are subjects with repeated events, if any is."""
        of_kind = (counted for counted in self.group_counts if counted.grouping.kind == kind)
        return next((counted for counted in of_kind if counted.are_subjects), None)

    @property
    def finest_strata(self) -> GroupCounts | None:
        """Of the groupings that adjust for their levels, as a frailty does not."""
        adjusting = (counted for counted in self.group_counts if counted.grouping.kind != "frailty")
        return max(adjusting, key=lambda counted: len(counted.counts), default=None)

    def by_level(self, grouping: Grouping, values: Floats) -> Floats:
        """Each level's effect, where `values` are the coefficients or have a row for each."""
        levels, *means = self.blocks_of(grouping)
        effects = values[self.basis.at(levels)]
        return effects + sum(block.by_level @ values[self.basis.at(block)] for block in means)

    @property
    def gram(self) -> BorderedGram:
        """Of a fit with groupings."""
        curvature = self.rounds.last.problem.curvature
        assert isinstance(curvature, BorderedGram)
        return curvature

    def information(self, block: Block) -> Floats:
        """The curvature of each level's own rows."""
        return np.asarray(self.gram.levels.diagonal()[self.basis.at(block) - len(self.gram.dense)])


class _NoMinimum(Exception):
    """The log-rank's psi is pushing some effect without end."""


def fit_penalised(
    study: Study, table: Table, forms: ErrorForms, options: Options, light_ridge: float
) -> Penalised:
    if forms.candidates and study.data.provenance.in_pieces and table.has_entry:
        forms = _with_fixed_candidates(forms, study, table)
        table = Table.of(study.parts, forms.columns, table.layout.columns)
    try:
        return _fit(study, table, forms, options, light_ridge)
    except _NoMinimum:  # Wilcoxon's psi always has one
        return _fit(study, replace(table, most_log_rank=0), forms, options, light_ridge)


def _with_fixed_candidates(forms: ErrorForms, study: Study, table: Table) -> ErrorForms:
    """An exposure that starts late would take the curve's misfit at late times for its spread."""
    moving = set(study.columns[changing(table, np.arange(len(study.columns)) + 1)])
    fixed = (term for term in forms.candidates if moving.isdisjoint(term.columns))
    return replace(forms, candidates=tuple(fixed))


def _fit(
    study: Study, table: Table, forms: ErrorForms, options: Options, light_ridge: float
) -> Penalised:
    """What f has yet to learn would pass for a spread, and those rows would then count for less.

    So terms enter the spread only once the variances are learnt, and for ``"auto"`` never.
    """
    group_counts = tuple(GroupCounts.of(grouping, table) for grouping in study.groupings)
    basis, support = basis_for(study, table, group_counts, options)
    table = _for_groups(table, group_counts) if group_counts else table
    first = replace(forms, candidates=()) if basis.by_prior else forms
    uses_columns = study.has_few_columns or not basis.penalises_lines
    working, smoothing = WorkingModel.pilot(table, first, uses_columns), None
    coef = basis.coef_of_lines(working.chosen.fit.coef)
    ridge = np.append(0, np.full(basis.lines, light_ridge))
    if basis.by_prior:
        learner = _Learner(table, basis, working, coef, options.epsilon, light_ridge)
        lines = [block for block in basis.blocks if block.columns]
        if support and 1 < len(lines) <= surfaces.MOST_CURVES:
            learner.settle(alternations=1)
            if joint := surfaces.joint_block(lines, learner.effects(lines), support):
                learner.use(basis.plus(joint))
        learner.settle()
        strata = next((c for c in group_counts if c.grouping.kind == "strata"), None)
        if forms.candidates and not support:
            forms = learner.working.shown_within(strata, forms) if strata else forms
            learner.working = replace(learner.working, forms=forms, updates=0)
            learner.settle()
        if strata:
            learner.settle(strata=strata)
        if basis.levels:  # whose variances are sensitive to the last change in the error model
            learner.rounds()
        table, coef, working = learner.featured, learner.coef, learner.working
        basis, ridge = (smoothing := learner.smoothing).basis, smoothing.ridge
    penalty = FixedRidge(ridge, bool(table.thinned or basis.levels))
    rounds = newton(table, working.errors, options.epsilon, coef, penalty)
    fit = Penalised(basis, table, rounds, working, smoothing, group_counts)
    may_change = study.data.provenance.in_pieces and table.has_entry
    is_tested = options.C is None and not basis.penalises_lines
    return _with_changes(fit, study, options.epsilon) if may_change and is_tested else fit


def _with_changes(fit: Penalised, study: Study, epsilon: float) -> Penalised:
    """A frailty alone has no sets to compare within, and its effects hold the rows' outcomes."""
    lines = np.array([c + 1 for t in study.lines if not t.is_smooth for c in t.columns], np.intp)
    if not len(lines) or (fit.group_counts and not fit.finest_strata):
        return fit
    rounds, errors = fit.rounds, fit.working.errors
    given = fit.featured, lines, fit.basis.smooth_size, rounds.coef, errors, fit.finest_strata
    if not (within := within_risk_sets(*given)):
        return fit
    along = rounds.last.along(within.places)
    start = rounds.coef + along @ np.linalg.solve(along[within.places], within.change)
    rounds = newton(fit.featured, errors, epsilon, start, rounds.penalty, held=within.places)
    return replace(fit, rounds=rounds, within=within)


def _for_groups(table: Table, group_counts: Sequence[GroupCounts]) -> Table:
    events = min(each.events @ each.events / each.events.sum() for each in group_counts)
    return replace(
        table,
        most_log_rank=table.most_log_rank * np.interp(events, _EVENTS_FOR_LOG_RANK, (0, 1)),
        has_repeats=any(each.has_repeats for each in group_counts),
        has_design_effect=not any(each.is_within_clusters for each in group_counts),
    )


def basis_for(
    study: Study, table: Table, group_counts: Sequence[GroupCounts], options: Options
) -> tuple[Basis, surfaces.Support | None]:
    """The model's blocks; and for ``"auto"``, the rows among which to place its joint kernel."""
    groups = [block for counted in group_counts for block in counted.blocks()]
    terms, scaling = study.lines, table.layout.scaling
    smooth, support = [term for term in terms if term.is_smooth], None
    if study.in_memory and (smooth or options.kernel == "auto"):
        X = study.sample.X[:, study.columns] if study.has_factors_apart else study.sample.X
        support = surfaces.Support(scaling(X), study.sample.weights, options.seed)
    if support and options.kernel == "auto":
        wider, factors = surfaces.every_level(terms, dense(X), support)
        support = replace(support, rows=with_indicators(support.rows, factors))
        lines = (Block(term.name, LINE, {term.name: 1}, term.columns) for term in wider)
        return Basis((*lines, *surfaces.curve_blocks(wider, support), *groups), factors), support
    prior = None if study.has_testable_columns else LINE
    blocks = [Block(t.name, None if t.is_smooth else prior, {t.name: 1}, t.columns) for t in terms]
    for term in smooth:
        rows = support or surfaces.stand_ins(table, term, options.seed)
        if block := surfaces.smooth_block(term, rows):
            blocks.append(block if support else surfaces.centred(block, table))
    return Basis((*blocks, *groups)), None


class _Learner:
    def __init__(
        self,
        table: Table,
        basis: Basis,
        working: WorkingModel,
        coef: Floats,
        epsilon: float,
        light_ridge: float,
    ) -> None:
        self.table, self.working, self.coef, self.epsilon = table, working, coef, epsilon
        unit, dispersion = working.errors.unit, working.dispersion(epsilon)
        self.smoothing = Smoothing(basis, np.empty(0), light_ridge, unit, *dispersion)
        self.use(basis)

    def use(self, basis: Basis) -> None:
        """A basis that begins with the blocks in use."""
        known = np.append(True, basis.owner < len(self.smoothing.basis.blocks))
        self.smoothing = self.smoothing.extended(basis)
        self.featured = self.table.map(basis.featured)
        self.coef, coef = np.zeros(len(known)), self.coef
        self.coef[known] = coef

    def settle(self, alternations: int = _ALTERNATIONS, strata: GroupCounts | None = None) -> None:
        """Alternate with the error model, or with the shapes of the `strata`, until neither
        moves."""
        basis = self.smoothing.basis
        for _ in range(alternations):
            rounds = self.rounds()
            loss = partial(AveragedLoss, errors=self.working.errors, epsilon=self.epsilon)
            share = self.smoothing.design_effect * self.table.layout.count_of_weight
            lines = None if basis.penalises_lines else self.coef[: 1 + basis.lines]
            given = 1 if lines is None else len(lines)
            left_out = partial(_left_out, self.coef, rounds.last.factorisation, given, loss, share)
            table = self.featured.about(left_out, lines)
            if strata:
                self.working = self.working.with_strata(table, self.epsilon, strata)
            else:
                self.working = self.working.updated(table, self.epsilon)
            if basis.levels:  # whose rounds find the scale for themselves
                design_effect = self.working.chosen.fit.estimator.design_effect
                self.smoothing = replace(self.smoothing, design_effect=design_effect)
            else:
                scale, design_effect = self.working.dispersion(self.epsilon)
                self.smoothing = replace(self.smoothing, scale=scale, design_effect=design_effect)
            if rounds.settled and self.working.settled:
                break

    def rounds(self) -> Rounds[Smoothing]:
        start = replace(self.smoothing, last_change=0.0, most_change=1.0)
        most = _ROUNDS_WITH_LEVELS if start.basis.levels else _ROUNDS
        rounds = newton(self.featured, self.working.errors, self.epsilon, self.coef, start, most)
        self.coef, self.smoothing = rounds.coef, rounds.penalty
        is_endless = not np.all(np.abs(self.coef[1:]) < _ENDLESS * self.smoothing.unit)
        if is_endless and self.smoothing.basis.levels and self.working.errors.log_rank_share:
            raise _NoMinimum
        return rounds

    def effects(self, lines: list[Block]) -> Floats:
        """The standard deviation of the part of f that belongs to each line's term."""
        coefs = np.zeros((len(self.coef), len(lines)))
        for k, line in enumerate(lines):
            at = self.smoothing.basis.places(line.name)
            coefs[at, k] = self.coef[at]
        squares = self.featured.chunks.total(lambda c: c.counts @ (c.features @ coefs) ** 2)
        return np.asarray(np.sqrt(squares / self.table.count))


def _left_out(
    coef: Floats,
    factorisation: Factorisation,
    given: int,
    loss: partial[AveragedLoss],
    share: float,
    chunk: Chunk,
) -> Floats:
    """Each row's f without one subject or, with clusters, as many as share their evidence.

    The first `given` coefficients stay as they are, since the error model has its own for them.
    """
    f, leverage = chunk.features @ coef, factorisation.leverage(chunk.features, given)
    size = share * (1 if chunk.source.weights_are_counts else chunk.source.weights[chunk.rows])
    psi, curvature = loss(chunk).derivatives(f)
    return np.asarray(f - leverage * deleted_psi(leverage, size * psi, size * curvature))

"""The one penalised fit: ``sum x psi = ridge * coef``, on blocks of features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.penalised import surfaces
from svcr_stats.penalised.auto.start import learn_kernel
from svcr_stats.penalised.blocks import LINE, Basis, Block
from svcr_stats.penalised.changing import WithinSets, changing, within_risk_sets
from svcr_stats.penalised.learner import Learner, NoMinimum
from svcr_stats.penalised.levels import GroupCounts
from svcr_stats.penalised.rounds import FixedRidge, Rounds, newton
from svcr_stats.penalised.smoothing import Smoothing
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.qp.elimination import BorderedGram
from svcr_stats.samples.table import NO_COLUMNS, Table
from svcr_stats.specification.groupings import Grouping
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study

# Where the hazard is flat, the log-rank's psi pushes a small group with an early event without end,
# and the groups' variance with it. So it is let in only as a usual event's level has
# from the first of these numbers of events to the second.
_EVENTS_FOR_LOG_RANK = (6, 12)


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
        return self.gram.diagonal[self.basis.at(block) - len(self.gram.dense)]


def fit_penalised(
    study: Study, table: Table, forms: ErrorForms, options: Options, light_ridge: float
) -> Penalised:
    if (
        forms.candidates
        and options.kernel != "auto"
        and study.data.provenance.in_pieces
        and table.has_entry
    ):
        forms = _with_fixed_candidates(forms, study, table)
        table = Table.of(study.parts, forms.columns, table.layout.columns)
    try:
        return _fit(study, table, forms, options, light_ridge)
    except NoMinimum:  # Wilcoxon's psi always has one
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
    groups = [block for counted in group_counts for block in counted.blocks()]
    learner, smoothing = None, None
    if options.kernel == "auto" and study.terms:
        forms = replace(forms, candidates=())
        bare = Table.of(study.parts, forms.columns, NO_COLUMNS)
        bare = _for_groups(replace(bare, most_log_rank=table.most_log_rank), group_counts)
        learner = learn_kernel(study, bare, table.layout.moments, groups, forms, options)
    else:
        basis, table = (
            basis_for(study, table, options).plus(*groups),
            _for_groups(table, group_counts),
        )
        first = replace(forms, candidates=()) if basis.by_prior else forms
        uses_columns = study.has_few_columns or not basis.penalises_lines
        working = WorkingModel.pilot(table, first, uses_columns)
        coef = np.zeros(1 + len(basis.owner))
        coef[: len(working.chosen.fit.coef)] = working.chosen.fit.coef
        ridge = np.append(0, np.full(basis.lines, light_ridge))
        if basis.by_prior:
            featured = partial(_featured, table)
            learner = Learner(featured, basis, working, coef, options.epsilon, light_ridge)
            learner.settle()
    if learner:
        _with_spreads(learner, forms, group_counts)
        table, coef, working = learner.featured, learner.coef, learner.working
        basis, ridge = (smoothing := learner.smoothing).basis, smoothing.ridge
    is_exact = table.thinned and not (learner or table.has_entry or options.epsilon)
    reach = table.layout.reach / working.errors.unit if is_exact else None
    penalty = FixedRidge(ridge, bool(table.thinned or basis.levels), reach)
    rounds = newton(
        table,
        working.errors,
        options.epsilon,
        coef,
        penalty,
        curvature=learner and learner.curvature,
    )
    fit = Penalised(basis, table, rounds, working, smoothing, group_counts)
    may_change = study.data.provenance.in_pieces and table.has_entry
    is_tested = options.C is None and not basis.penalises_lines
    return _with_changes(fit, study, options.epsilon) if may_change and is_tested else fit


def _featured(table: Table, basis: Basis) -> Table:
    return table.map(basis.featured)


def _with_spreads(learner: Learner, forms: ErrorForms, group_counts: Sequence[GroupCounts]) -> None:
    """Once the variances are learnt: any terms of the spread, and then the strata's own shapes."""
    if not learner.working.held_out:  # no update has held, so there is none to build on
        return
    strata = next((c for c in group_counts if c.grouping.kind == "strata"), None)
    if forms.candidates and strata:
        forms = learner.working.shown_within(strata, forms)
    if forms.candidates:
        learner.working = replace(learner.working, forms=forms, updates=0)
        learner.settle()
    if strata and learner.working.held_out:
        learner.settle(strata)
    if learner.basis.levels:  # whose variances are sensitive to the last change in the error model
        learner.rounds()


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
    if not group_counts:
        return table
    events = min(each.events @ each.events / each.events.sum() for each in group_counts)
    return replace(
        table,
        most_log_rank=table.most_log_rank * np.interp(events, _EVENTS_FOR_LOG_RANK, (0, 1)),
        has_repeats=any(each.has_repeats for each in group_counts),
        has_design_effect=not any(each.is_within_clusters for each in group_counts),
    )


def basis_for(study: Study, table: Table, options: Options) -> Basis:
    """The blocks of the formula's lines and s() terms."""
    terms = study.lines
    smooth, support = [term for term in terms if term.is_smooth], None
    if study.in_memory and smooth:
        X = study.sample.X[:, study.columns] if study.has_factors_apart else study.sample.X
        support = surfaces.Support(table.layout.scaling(X), study.sample.weights, options.seed)
    prior = None if study.has_testable_columns else LINE
    blocks = [Block(t.name, None if t.is_smooth else prior, {t.name: 1}, t.columns) for t in terms]
    for term in smooth:
        rows = support or surfaces.stand_ins(table, term, options.seed)
        if block := surfaces.smooth_block(term, rows):
            blocks.append(block if support else surfaces.centred(block, table))
    return Basis(tuple(blocks))

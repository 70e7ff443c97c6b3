"""The one penalised fit, as a `Fit`."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.distributions.warps import FrailtyMixture
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.strata import corrected
from svcr_stats.fitting.adequacy import inadequacy
from svcr_stats.fitting.fits import LIGHT, Equations, Fit, HeldOut, Tuning, in_order
from svcr_stats.fitting.trainer import Solved
from svcr_stats.fitting.tuning import KernelSpec
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.learned import Learned
from svcr_stats.kernels.open_scaling import LevelValues
from svcr_stats.penalised.blocks import LINE
from svcr_stats.penalised.deletion import Deletion
from svcr_stats.penalised.fit import Penalised, fit_penalised
from svcr_stats.penalised.levels import GroupCounts
from svcr_stats.penalised.posterior import Posterior, posterior
from svcr_stats.penalised.separation import held_finite
from svcr_stats.penalised.tabulated import WithDiagonal
from svcr_stats.qp.elimination import Schur
from svcr_stats.qp.factorisation import Cholesky
from svcr_stats.samples.parts import gathered
from svcr_stats.samples.sample import Sample, Unforeseen
from svcr_stats.samples.scaling import Scaling
from svcr_stats.samples.table import Chunk, Table, thinning_steps
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study
from svcr_stats.threads import cached_property

# At this C the penalty has about a thousandth of one subject's weight: it only keeps slopes finite.
LIGHT_C = 1000.0


def fit_blocks(study: Study, forms: ErrorForms, options: Options) -> "BlockFit":
    rows, columns = study.rows_by_kind, study.columns if study.groupings else None
    steps = None if rows is None else thinning_steps(rows, len(study.columns))
    table = Table.of(study.parts, forms.columns, columns, steps)
    per_weight, unit = table.layout.count_of_weight, table.centre_and_spread[1]
    given = options.C if isinstance(options.C, int | float | np.number) else None
    C = LIGHT_C * per_weight if given is None else float(given)
    fit = fit_penalised(study, table, forms, options, per_weight / (C * unit))
    spec = KernelSpec(str(options.kernel))
    tuning, cost = Tuning(spec, C, LIGHT if given is None else "given"), C * unit
    if fit.basis.penalises_lines or any(term.is_smooth for term in study.terms):
        variances = {
            "kernel": [block.prior.name if block.prior else "line" for block in fit.basis.blocks],
            "term": [block.name for block in fit.basis.blocks],
            "variance": fit.smoothing.variances if fit.smoothing else np.inf,
            "edf": fit.basis.by_block(fit.rounds.last.factorisation.edf),
        }
        tuning, cost = Tuning(spec, np.nan, "by marginal likelihood", pd.DataFrame(variances)), 1.0
    is_light = given is None and not fit.basis.penalises_lines
    coef = held_finite(study, table, fit, options.epsilon) if is_light else fit.rounds.coef
    basis, scaling = fit.basis, fit.basis.scaling or table.layout.scaling
    levels = tuple(replace(s, values=own - own @ s.values) for s, own in basis.by_numbered(coef))
    own = coef[1 : basis.smooth_size]
    expansion = KernelExpansion(scaling, basis.kernel(), None, own, coef[0], levels)
    if study.has_factors_apart:
        expansion = _with_factors(expansion, study, fit)
    solved = Solved.by_rounds(table, expansion, fit.rounds, cost)
    return BlockFit(study, options, forms, tuning, solved, fit.working, table, blocks=fit)


def _with_factors(part: KernelExpansion, study: Study, fit: Penalised) -> KernelExpansion:
    """On all the columns of X, with the effects of a factor's levels as its coefficients."""
    width, kept, intercept = len(study.design.columns), study.columns, part.intercept
    mean, centre, scale, coef = np.tile([[0.0], [0.0], [1.0], [0.0]], width)
    own = part.scaling
    mean[kept], centre[kept], scale[kept] = own.mean, own.centre, own.scale
    coef[kept] = part.coef[: len(kept)]
    for counted in fit.group_counts:
        if (factor := counted.grouping).coding is not None:
            at = list(factor.term.columns)
            first, *coef[at] = factor.contrasts @ fit.by_level(factor, fit.rounds.coef)
            intercept = intercept + first
            mean[at] = counted.counts @ factor.coding / counted.counts.sum()
    kernel = part.kernel
    if isinstance(kernel, Learned):
        moved = (
            replace(s, warps=tuple(replace(w, column=int(kept[w.column])) for w in s.warps))
            for s in kernel.surfaces
        )
        kernel = Learned(np.ones(width), tuple(moved))
    coef = np.append(coef, part.coef[len(kept) :])
    return KernelExpansion(Scaling(mean, centre, scale), kernel, None, coef, intercept)


@dataclass(frozen=True, eq=False)
class BlockFit(Fit):
    lines: Table
    blocks: Penalised = field(kw_only=True)

    @cached_property
    def table(self) -> Table:
        return self.lines

    @property
    def unit(self) -> float:
        return self.table.centre_and_spread[1] if self.options.standardize else 1.0

    @property
    def equations(self) -> Equations | None:
        basis, rounds = self.blocks.basis, self.blocks.rounds
        return None if basis.penalises_lines else Equations(rounds.coef, rounds.last.ridge)

    @property
    def f(self) -> Callable[[Chunk], Floats]:
        coef = self.blocks.rounds.coef
        return lambda chunk: chunk.features @ coef

    @property
    def function(self) -> Callable[[Sample], Floats]:
        named = (grouping for grouping in self.study.groupings if grouping.coding is None)
        coef = self.blocks.rounds.coef
        effects = {g.term.columns[0]: self.blocks.by_level(g, coef) for g in named}
        return partial(_with_levels, self.solved.expansion, effects)

    @property
    def has_light_penalty(self) -> bool:
        return self.equations is not None and self.tuning.how_chosen != "given"

    @property
    def has_held_out_errors(self) -> bool:
        return self.equations is None

    @cached_property
    def errors(self) -> ErrorModel:
        """A level's effect has the variance ``dispersion / (its rows' curvature + ridge)``."""
        blocks, smoothing, columns, variances = self.blocks, self.blocks.smoothing, [], []
        for block in blocks.basis.levels:
            if smoothing and block.grouping and block.grouping.coding is None:
                own, ridge = blocks.information(block), smoothing.ridge[blocks.basis.at(block)[0]]
                each = smoothing.dispersion / (np.append(own, 0) + ridge)
                leverage = min(np.sum(own / (own + ridge)) / smoothing.subjects, 0.5)
                columns.append(block.grouping.term.columns[0])
                each -= np.average(each[:-1], weights=own) / (1 - leverage)
                each[-1] *= block.grouping.kind == "frailty"  # no other grouping takes a new level
                variances.append(each)
        errors = (
            replace(super().errors, unforeseen=self._unforeseen)
            if blocks.basis.scaling
            else super().errors
        )
        if not columns:
            return errors
        frailties = [b for b in blocks.basis.levels if b.grouping and b.grouping.kind == "frailty"]
        coef, mixture = blocks.rounds.coef.copy(), FrailtyMixture(tuple(columns), tuple(variances))
        for block in frailties:
            coef[blocks.basis.at(block)] = 0
        errors = replace(errors, mixture=mixture)
        if not frailties or mixture.of_new_group <= 0 or self.errors_ran_away:
            return errors
        groups = min(block.size for block in frailties)
        table = self.chosen.fit.estimator.table
        if subjects := blocks.subjects("frailty"):  # a new one's curve is that of its first event
            table = table.map(partial(_until_first_event, subjects))
        return corrected(self.chosen.fit, table, errors, lambda c: c.features @ coef, groups)

    @property
    def parameters(self) -> float:
        if self.blocks.smoothing is None:
            return super().parameters
        return float(self.blocks.rounds.last.factorisation.edf[1:].sum())

    @cached_property
    def edf_by_term(self) -> pd.Series | None:
        """With each term's share of the joint kernel; and then that of each pair."""
        if self.tuning.table is None:
            return None
        edf = defaultdict[str, float](float)
        for block, total in zip(self.blocks.basis.blocks, self.tuning.table["edf"], strict=True):
            for term, share in (
                block.shares.items()
                if not block.grouping or block.grouping.coding is not None
                else ()
            ):
                edf[term] += share * total
        return pd.Series(dict.fromkeys((term.name for term in self.study.design.terms), 0.0) | edf)

    def _inadequacy(self) -> str:
        if self.has_light_penalty:
            return inadequacy(self.f, self.errors, self.chosen.fit.estimator)
        featured, found = self.blocks.featured, ""
        for table in filter(None, (featured.thinned, featured)):
            if not (found := inadequacy(self.f, self.errors, Estimator(table.without_columns()))):
                break
        return found

    def held_out(self, step: int) -> HeldOut | None:
        table = self.blocks.working.held_out
        if self.tuning.table is None or not table or not self.study.in_memory:
            return None
        f = gathered(table.chunks, lambda c: (c.rows, self.evidence(c)))
        rows = in_order(self.study.sample, f)[::step]
        test = self.study.sample.take(rows)
        if not self.study.groupings:
            return iter([(test, self._deletion.predictor(rows))])
        # What a row lends to its own group matters far more than what it lends to the curves.
        expansion = self.solved.expansion
        rest = f[rows] - expansion(test.X)
        return iter([(test, lambda X: expansion(X) + rest)])

    def posterior(self, dispersion: float) -> Posterior:
        if smoothing := self.blocks.smoothing:
            dispersion = smoothing.dispersion / self.table.layout.count_of_weight
        found = self._posterior[1].times(dispersion)
        if not self.blocks.basis.scaling:
            return found
        widening = np.zeros(len(self.study.columns))  # a factor of many levels has its own
        for term in (term for term in self.study.terms if not term.levels):
            widening[list(term.columns)] = (
                _for_a_new_level(len(term.columns) + 1) if term.categorical else 1
            )
        own = self._unforeseen
        return replace(
            found, unforeseen=Unforeseen(own.if_new * widening, own.if_missing * widening)
        )

    @cached_property
    def _unforeseen(self) -> Unforeseen:
        """What a term adds to a new row has the mean square of its fitted part, and what is left
        of its prior's. The errors hold the second already, for a factor of many levels."""
        blocks, basis, smoothing = self.blocks, self.blocks.basis, self.blocks.smoothing
        assert basis.scaling
        assert smoothing
        edf, coef = blocks.rounds.last.factorisation.edf, blocks.rounds.coef
        squares = coef**2 + (1 - edf) * np.append(0, smoothing.variances[basis.owner])
        by_term, foreseen = defaultdict[str, float](float), set(basis.scaling.flagged)
        for block, total in zip(basis.blocks, basis.by_block(squares), strict=True):
            for name in block.terms:
                by_term[name] += total * block.mean_square
            if shares := block.numbered:
                by_term[block.name] += shares.values @ coef[basis.at(block)] ** 2
                foreseen |= {shares.column} if shares.values[-2] else set()
        if_new, if_missing = np.zeros((2, len(self.study.columns)))
        for term in self.study.terms:
            if_new[term.columns[0]] = by_term[term.name] * bool(term.categorical or term.levels)
            if_missing[term.columns[0]] = by_term[term.name] * foreseen.isdisjoint(term.columns)
        return Unforeseen(if_new, if_missing)

    @cached_property
    def _posterior(self) -> tuple[KernelExpansion, Posterior]:
        """With a dispersion of 1; and f on the same features."""
        expansion, last = self.solved.expansion, self.blocks.rounds.last
        per_weight, basis = self.table.layout.count_of_weight, self.blocks.basis
        factorisation, levels = last.factorisation, list[LevelValues]()
        if isinstance(factorisation, WithDiagonal):
            variances = np.append(np.zeros(basis.smooth_size), per_weight / factorisation.diagonal)
            levels = [replace(each, values=own) for each, own in basis.by_numbered(variances)]
            factorisation = factorisation.dense
        own = slice(1, basis.smooth_size)
        if isinstance(factorisation, Cholesky):
            mean = factorisation.lower[1:, 0] / factorisation.lower[0, 0]
            root = factorisation.root[1:, 1:].T
        elif isinstance(factorisation, Schur):
            mean = factorisation.gram.dense[0, own] / factorisation.gram.dense[0, 0]
            root = factorisation.loadings[own]
        else:  # a square matrix of so many features would be vast, so they act as a kernel
            sizes = np.bincount(basis.owner)
            amplitudes = np.sqrt(per_weight * sizes / basis.by_block(last.ridge))
            coef = expansion.coef / amplitudes[basis.owner]
            expansion = replace(expansion, kernel=basis.kernel(amplitudes), coef=coef)
            return expansion, posterior(self.study.sample, expansion, 1.0, self.derivatives[1])
        given = expansion.scaling, expansion.kernel, None, None, mean, root * np.sqrt(per_weight)
        return expansion, Posterior(*given, prior=0.0, levels=tuple(levels))

    @cached_property
    def _deletion(self) -> Deletion:
        design_effect = self.chosen.fit.estimator.design_effect
        return Deletion.of(self.study.sample, *self._posterior, self.derivatives, design_effect)


def _for_a_new_level(levels: int) -> float:
    """The factor on a few levels' mean square that makes normal 95% limits for one more as wide as
    Student's. Its degrees of freedom are theirs, and those that the other lines lend."""
    widening = special.stdtrit(levels - 1 + LINE.pooling, 0.975) / special.ndtri(0.975)
    return float((levels + 1) / (levels - 1) * widening**2)


def _until_first_event(subjects: GroupCounts, chunk: Chunk) -> Chunk:
    is_counted = subjects.until_first_event(chunk.source, chunk.rows)
    return replace(chunk, counts=chunk.counts * is_counted)


def _with_levels(expansion: KernelExpansion, effects: dict[int, Floats], sample: Sample) -> Floats:
    of_levels = sum(each[sample.levels(column)] for column, each in effects.items())
    return expansion(sample.X) + of_levels

"""The one penalised fit, as a `Fit`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.parts import gathered
from svcr_stats.data.table import Chunk, Table
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.fitting.adequacy import inadequacy
from svcr_stats.fitting.deletion import Deletion
from svcr_stats.fitting.fits import LIGHT, Equations, Fit, HeldOut, Tuning, in_order
from svcr_stats.fitting.options import Options
from svcr_stats.fitting.penalised import Penalised, fit_penalised
from svcr_stats.fitting.posterior import Posterior, posterior
from svcr_stats.fitting.study import Study
from svcr_stats.fitting.trainer import Solved
from svcr_stats.fitting.tuning import KernelSpec
from svcr_stats.qp.factorisation import Cholesky

# At this C the penalty has about a thousandth of one subject's weight: it only keeps slopes finite.
LIGHT_C = 1000.0


def fit_blocks(study: Study, forms: ErrorForms, options: Options) -> "BlockFit":
    table = Table.of(study.parts, forms.columns)
    per_weight, unit = table.layout.count_of_weight, table.centre_and_spread[1]
    given = options.C if isinstance(options.C, int | float | np.number) else None
    C = LIGHT_C * per_weight if given is None else float(given)
    fit = fit_penalised(study, table, forms, options, per_weight / (C * unit))
    spec = KernelSpec(str(options.kernel))
    tuning, cost = Tuning(spec, C, LIGHT if given is None else "given"), C * unit
    if fit.smoothing:
        variances = {
            "kernel": [block.prior.name if block.prior else "line" for block in fit.basis.blocks],
            "term": [block.name for block in fit.basis.blocks],
            "variance": fit.smoothing.variances,
            "edf": fit.basis.by_block(fit.rounds.last.factorisation.edf),
        }
        tuning, cost = Tuning(spec, np.nan, "by marginal likelihood", pd.DataFrame(variances)), 1.0
    solved = Solved.by_rounds(table, fit.basis.kernel(), fit.rounds, cost)
    return BlockFit(study, options, forms, tuning, solved, fit.working, fit, table)


@dataclass(frozen=True, eq=False)
class BlockFit(Fit):
    penalised: Penalised
    lines: Table

    @cached_property
    def table(self) -> Table:
        return self.lines

    @property
    def equations(self) -> Equations | None:
        basis, rounds = self.penalised.basis, self.penalised.rounds
        return None if basis.penalises_lines else Equations(rounds.coef, rounds.last.ridge, basis)

    @property
    def f(self) -> Callable[[Chunk], Floats]:
        coef = self.penalised.rounds.coef
        return lambda chunk: chunk.features @ coef

    @property
    def has_held_out_errors(self) -> bool:
        return self.penalised.smoothing is not None

    @property
    def parameters(self) -> float:
        return super().parameters if self.edf_by_term is None else self.edf_by_term.sum()

    @cached_property
    def edf_by_term(self) -> pd.Series | None:
        """With each term's share of the joint kernel."""
        if self.tuning.table is None:
            return None
        edf = dict.fromkeys((term.name for term in self.study.design.terms), 0.0)
        for block, total in zip(self.penalised.basis.blocks, self.tuning.table["edf"], strict=True):
            for term, share in block.shares.items():
                edf[term] += share * total
        return pd.Series(edf)

    def _inadequacy(self) -> str:
        if self.tuning.how_chosen == LIGHT:
            return inadequacy(self.f, self.errors, self.chosen.fit.estimator)
        table = self.penalised.featured
        has_lines = self.equations and self.penalised.smoothing
        return inadequacy(
            self.f, self.errors, Estimator(table if has_lines else table.without_columns())
        )

    def held_out(self, step: int) -> HeldOut | None:
        if not (self.penalised.smoothing and self.study.in_memory):
            return None
        f = gathered(self.chosen.fit.estimator.table.chunks, lambda c: (c.rows, self.evidence(c)))
        rows = in_order(self.study.sample, f)[::step]
        return iter([(self.study.sample.take(rows), self._deletion.predictor(rows))])

    def posterior(self, dispersion: float) -> Posterior:
        if smoothing := self.penalised.smoothing:
            dispersion = smoothing.dispersion / self.table.layout.count_of_weight
        return self._deletion.posterior.times(dispersion)

    @cached_property
    def _deletion(self) -> Deletion:
        sample, expansion, last = (
            self.study.sample,
            self.solved.expansion,
            self.penalised.rounds.last,
        )
        per_weight, basis = self.table.layout.count_of_weight, self.penalised.basis
        if isinstance(factorisation := last.factorisation, Cholesky):
            mean = factorisation.lower[1:, 0] / factorisation.lower[0, 0]
            root = factorisation.root[1:, 1:].T * np.sqrt(per_weight)
            shape = Posterior(expansion.scaling, expansion.kernel, None, None, mean, root, 0.0)
        else:  # a square matrix of so many features would be vast, so they act as a kernel
            amplitudes = np.sqrt(
                per_weight * basis.by_block(np.sign(last.ridge)) / basis.by_block(last.ridge)
            )
            coef = expansion.coef / amplitudes[basis.owner]
            expansion = replace(expansion, kernel=basis.kernel(amplitudes), coef=coef)
            shape = posterior(sample, expansion, 1.0, self.derivatives[1])
        design_effect = self.chosen.fit.estimator.design_effect
        return Deletion.of(sample, expansion, shape, self.derivatives, design_effect)

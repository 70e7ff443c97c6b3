"""The blocks' prior variances, from the marginal likelihood by MacKay's update."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.penalised.blocks import LINE, Basis, Block
from svcr_stats.penalised.rounds import Residuals
from svcr_stats.qp.summed import SummedSolution
from svcr_stats.threads import cached_property

# In squared scales: an effect of a thousandth of the scale is none, and one of 300 is any.
_VARIANCES = (1e-6, 1e5)
_LINES_AT_THE_START = 10  # many lines start with the variance that this many would have in all
_FEW_LEVELS = 10  # beyond which the data can show their variance, so the one to lean on is less
# A round's squared length in standard errors, per degree of freedom, under which it is the last.
# Each of many levels adds one, but must not loosen the rest, so they count up to this many.
_SETTLED, _MOST_DF = 0.01, 30
# Extrapolations in a round; the most that one takes the rate of convergence to be; and the change
# in a log variance under which they stop.
_EXTRAPOLATIONS, _MOST_RATE, _STILL = 8, 0.9, 2e-3
_NEAR = 0.05  # a round under this length, in the same unit, starts near its solution
LEAST_LEFT = 0.25  # the share of the subjects that is left to show the errors; in pairs, over half


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The loss is read as a quasi-likelihood, so a variance v is the ridge ``dispersion / v``."""

    basis: Basis
    variances: Floats  # a block each; infinite for one with no prior
    light_ridge: float  # of such a block
    unit: float  # of the error model
    scale: float  # of the errors: psi's variance over its slope
    design_effect: float
    subjects: float = np.inf  # as for `Residuals`
    # With levels: the last change in each log ridge, and the most that the next may be.
    last_change: Floats | float = 0.0
    most_change: Floats | float = 1.0

    @property
    def dispersion(self) -> float:
        return self.scale * self.design_effect

    @cached_property
    def ridge(self) -> Floats:
        has_no_prior = np.isinf(self.variances)
        ridge = np.where(has_no_prior, self.light_ridge, self.dispersion / self.variances)
        return np.append(0, ridge[self.basis.owner])

    def for_basis(self, basis: Basis) -> Self:
        """Each block that is new starts at its prior's value."""
        known = dict(zip(self.basis.blocks, self.variances, strict=True))
        variances = np.array([known.get(b) or self._start(b, basis) for b in basis.blocks])
        return replace(self, basis=basis, variances=variances, last_change=0.0, most_change=1.0)

    def _start(self, block: Block, basis: Basis) -> float:
        share = min(1, _LINES_AT_THE_START / basis.lines) if block.columns else 1
        return block.prior.start * self._unit_of(block) ** 2 * share if block.prior else np.inf

    def _unit_of(self, block: Block) -> float:
        """Coarse data have a dispersion far from the errors' size, which groups are measured by."""
        return self.unit if block.grouping else self.scale

    def after(self, solution: SummedSolution, residuals: Residuals) -> tuple[Self, bool]:
        """Many lines and curves get one update a round, which is as costly as a small round."""
        edf, learnt = self.basis.by_block(solution.factorisation.edf), np.isfinite(self.variances)
        moved = (solution.decrement - solution.ridge @ solution.step**2) / self.dispersion
        df = 1 + edf.sum()
        if self.basis.levels:
            if moved > _NEAR * df:
                return self, False
            (new, changes), df = self._with_scale(solution, residuals), min(df, _MOST_DF)
        else:
            if not self.basis.penalises_lines:
                new = self.at_optimum(solution)
            elif residuals.is_sampled:
                new = self.at_optimum(solution, extrapolations=1)
            else:
                new = self.one_update(solution)
            changes = np.log(new.variances[learnt] / self.variances[learnt])
        return new, bool(moved + edf[learnt] @ changes**2 < _SETTLED * df)

    def _with_scale(self, solution: SummedSolution, residuals: Residuals) -> tuple[Self, Floats]:
        """REML, with the scale from the round's own residuals; and the changes that it asks for.

        Where groups are small, their variance rests on the slight excess of their summed psi's
        square over the sum of its squares, so no other scale would do. With few events a group the
        QP holds only nearby, so the ridges move by limited steps, which shorten if they turn back.
        """
        left = max(1 - solution.factorisation.edf.sum() / residuals.subjects, LEAST_LEFT)
        scale = residuals.dispersion / left
        variances, learnt = self.variances * scale / self.scale, np.isfinite(self.variances)
        here = replace(self, scale=scale, variances=variances, subjects=residuals.subjects)
        asked = np.log(here.at_optimum(solution).variances[learnt] / variances[learnt])
        turns = asked * self.last_change < 0
        most = np.where(turns, np.abs(self.last_change) / 2, 2 * self.most_change).clip(_STILL, 2)
        change, variances = np.clip(asked, -most, most), variances.copy()
        variances[learnt] *= np.exp(change)
        return replace(here, variances=variances, last_change=change, most_change=most), asked

    def one_update(self, solution: SummedSolution) -> Self:
        edf, squares = map(self.basis.by_block, (solution.factorisation.edf, solution.coef**2))
        return self._with(self._mackay(squares, edf))

    def _with(self, variances: Floats) -> Self:
        bounded = np.clip(variances, _VARIANCES[0] * self.scale**2, _VARIANCES[1] * self.unit**2)
        return replace(self, variances=np.where(np.isinf(self.variances), np.inf, bounded))

    def at_optimum(self, solution: SummedSolution, extrapolations: int = _EXTRAPOLATIONS) -> Self:
        """On this round's QP, which needs no pass. Pairs of updates are extrapolated, by Aitken."""
        here, learnt = self, np.isfinite(self.variances)
        for _ in range(extrapolations):
            first = here.one_update(solution)
            second = first.one_update(SummedSolution.of(solution.problem, first.ridge))
            logs = np.log([each.variances[learnt] for each in (here, first, second)])
            steps = np.diff(logs, axis=0)
            rate = np.clip(steps[1] / np.where(steps[0] == 0, 1, steps[0]), 0, _MOST_RATE)
            variances = second.variances.copy()
            variances[learnt] *= np.exp(np.clip(steps[1] * rate / (1 - rate), -2, 2))
            here = self._with(variances)
            if np.abs(steps[1]).max() < _STILL:
                break
            solution = SummedSolution.of(solution.problem, here.ridge)
        return here

    def _mackay(self, squares: Floats, edf: Floats) -> Floats:
        """``variance <- (|coef|^2 + pooling * common) / (edf + pooling)``, for each prior's blocks.

        At the fixed point `common` is their harmonic mean and ``sum |coef|^2 / variance = sum
        edf``. Scaling it by the ratio of those sums gets there much sooner.
        """
        variances = self.variances.copy()
        for prior, at in self.basis.by_prior.items():
            unit = self._unit_of(self.basis.blocks[at[0]])
            if prior.is_fixed:
                variances[at] = prior.start * unit**2
                continue
            old, total = self.variances[at], max(edf[at].sum(), 1e-12)
            common = np.sum(squares[at] / old) / total / np.mean(1 / old)
            size = sum(self.basis.blocks[k].size for k in at)
            usual = unit**2 / (self.basis.lines if prior is LINE else max(size / _FEW_LEVELS, 1))
            common = (total * common + prior.usual_df * usual) / (total + prior.usual_df)
            pooled = squares[at] + prior.pooling * common
            variances[at] = pooled / np.maximum(edf[at] + prior.pooling, 1e-12)
        return variances

"""The blocks' prior variances, from the marginal likelihood by MacKay's update."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.fitting.blocks import LINE, Basis
from svcr_stats.qp.summed import SummedSolution

_LEAST_VARIANCE = 1e-6  # in squared scales: an effect of a thousandth of the scale is none
_SETTLED = 0.01  # a round's squared length in standard errors, per degree of freedom
_MOST_DF = 30
# Extrapolations in a round; the most that one takes the rate of convergence to be; and the change
# in a log variance under which they stop.
_EXTRAPOLATIONS, _MOST_RATE, _STILL = 8, 0.9, 2e-3
_LINES_AT_THE_START = 10  # many lines start with the variance that this many would have in all


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The loss is read as a quasi-likelihood, so a variance v is the ridge ``dispersion / v``."""

    basis: Basis
    variances: Floats  # a block each; infinite for one with no prior
    light_ridge: float  # of such a block
    scale: float  # of the errors: psi's variance over its slope
    design_effect: float
    subjects: float = np.inf  # that the rows are worth, by their curvatures

    @property
    def dispersion(self) -> float:
        return self.scale * self.design_effect

    @cached_property
    def ridge(self) -> Floats:
        ridge = np.where(
            np.isinf(self.variances), self.light_ridge, self.dispersion / self.variances
        )
        return np.append(0, ridge[self.basis.owner])

    def extended(self, basis: Basis) -> Self:
        """For a basis that begins with these blocks. Each new one starts at its prior's value."""
        share = min(1, _LINES_AT_THE_START / max(basis.lines, 1))
        starts = [
            prior.start * self.scale**2 * (share if block.columns else 1)
            if (prior := block.prior)
            else np.inf
            for block in basis.blocks[len(self.variances) :]
        ]
        return replace(self, basis=basis, variances=np.append(self.variances, starts))

    def after(self, solution: SummedSolution, dispersion: float) -> tuple[Self, bool]:
        """Many lines and curves get one update a round, which is as costly as the round itself."""
        edf, basis = self.basis.by_block(solution.factorisation.edf), self.basis
        is_cheap = basis.levels or not basis.penalises_lines
        new = self._converged(solution) if is_cheap else self._updated(solution)
        learnt = np.isfinite(self.variances)
        moved = (solution.decrement - solution.ridge @ solution.step**2) / self.dispersion
        moved += edf[learnt] @ np.log(new.variances[learnt] / self.variances[learnt]) ** 2
        # Each of very many levels adds a degree of freedom, but must not loosen the rest.
        return new, bool(
            moved < _SETTLED * (1 + min(edf.sum(), _MOST_DF if basis.levels else np.inf))
        )

    def _updated(self, solution: SummedSolution) -> Self:
        edf, squares = map(self.basis.by_block, (solution.factorisation.edf, solution.coef**2))
        return replace(self, variances=self._mackay(squares, edf))

    def _converged(self, solution: SummedSolution) -> Self:
        """On this round's QP, which needs no pass. Pairs of updates are extrapolated, by Aitken."""
        here, learnt = self, np.isfinite(self.variances)
        for _ in range(_EXTRAPOLATIONS):
            first = here._updated(solution)
            second = first._updated(SummedSolution.of(solution.problem, first.ridge))
            steps = np.diff(
                np.log([each.variances[learnt] for each in (here, first, second)]), axis=0
            )
            rate = np.clip(steps[1] / np.where(steps[0] == 0, 1, steps[0]), 0, _MOST_RATE)
            variances = second.variances.copy()
            variances[learnt] *= np.exp(np.clip(steps[1] * rate / (1 - rate), -2, 2))
            here = replace(self, variances=np.maximum(variances, _LEAST_VARIANCE * self.scale**2))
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
            if prior.is_fixed:
                variances[at] = prior.start * self.scale**2
                continue
            old, total = self.variances[at], max(edf[at].sum(), 1e-12)
            common = np.sum(squares[at] / old) / total / np.mean(1 / old)
            usual = self.scale**2 / (self.basis.lines if prior is LINE else 1)
            common = (total * common + prior.usual_df * usual) / (total + prior.usual_df)
            pooled = squares[at] + prior.pooling * common
            variances[at] = pooled / np.maximum(edf[at] + prior.pooling, 1e-12)
        return np.maximum(variances, _LEAST_VARIANCE * self.scale**2)

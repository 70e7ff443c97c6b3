"""The blocks' prior variances, from the marginal likelihood by MacKay's update."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.fitting.blocks import Basis
from svcr_stats.qp.summed import SummedSolution

_LEAST_VARIANCE = 1e-6  # in squared scales: an effect of a thousandth of the scale is none
_SETTLED = 0.01  # a round's squared length in standard errors, per degree of freedom
_LINES_AT_THE_START = 10  # many lines start with the variance that this many would have in all


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The loss is read as a quasi-likelihood, so a variance v is the ridge ``dispersion / v``."""

    basis: Basis
    variances: Floats  # a block each; infinite for one with no prior
    light_ridge: float  # of such a block
    scale: float  # of the errors: psi's variance over its slope
    design_effect: float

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
            prior.start * self.scale**2 * (1 if block.surface else share)
            if (prior := block.prior)
            else np.inf
            for block in basis.blocks[len(self.variances) :]
        ]
        return replace(self, basis=basis, variances=np.append(self.variances, starts))

    def after(self, solution: SummedSolution, dispersion: float) -> tuple[Self, bool]:
        edf = self.basis.by_block(solution.factorisation.edf)
        variances = self._mackay(self.basis.by_block(solution.coef**2), edf)
        learnt = np.isfinite(variances)
        moved = (solution.decrement - solution.ridge @ solution.step**2) / self.dispersion
        moved += edf[learnt] @ np.log(variances[learnt] / self.variances[learnt]) ** 2
        return replace(self, variances=variances), bool(moved < _SETTLED * (1 + edf.sum()))

    def _mackay(self, squares: Floats, edf: Floats) -> Floats:
        """``variance <- (|coef|^2 + pooling * common) / (edf + pooling)``, for each prior's blocks.

        At the fixed point `common` is their harmonic mean and ``sum |coef|^2 / variance = sum
        edf``. Scaling it by the ratio of those sums gets there much sooner.
        """
        variances = self.variances.copy()
        for prior, at in self.basis.by_prior.items():
            old, total = self.variances[at], max(edf[at].sum(), 1e-12)
            common = np.sum(squares[at] / old) / total / np.mean(1 / old)
            usual = self.scale**2 / self.basis.lines
            common = (total * common + prior.usual_df * usual) / (total + prior.usual_df)
            pooled = squares[at] + prior.pooling * common
            variances[at] = pooled / np.maximum(edf[at] + prior.pooling, 1e-12)
        return np.maximum(variances, _LEAST_VARIANCE * self.scale**2)

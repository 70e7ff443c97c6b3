"""What a kernel fit would predict for a row if that row were left out, with no refit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.data.sample import Sample
from svcr_stats.fitting.laplace import deletion_force
from svcr_stats.fitting.newton import Trained
from svcr_stats.fitting.posterior import Posterior, posterior
from svcr_stats.kernels.expansion import KernelExpansion


@dataclass(frozen=True, eq=False)
class Deletion:
    """Without row i, f at x falls by their posterior covariance times the row's deletion force."""

    X: Floats
    expansion: KernelExpansion
    posterior: Posterior  # with a dispersion of 1
    psi: Floats  # of what is left out with each row
    curvature: Floats

    @classmethod
    def of(
        cls, sample: Sample, trained: Trained, psi: Floats, curvature: Floats, design_effect: float
    ) -> "Deletion":
        size = design_effect * sample.weights / sample.subjects
        shape = posterior(sample, trained.expansion, trained.cost, curvature, 1.0)
        return cls(sample.X, trained.expansion, shape, size * psi, size * curvature)

    def scaled(self, dispersion: float) -> Posterior:
        shape = self.posterior
        return replace(shape, root=shape.root * np.sqrt(dispersion), prior=shape.prior * dispersion)

    @cached_property
    def shift(self) -> Floats:
        """The fall in f on each row, without that row."""
        parts = []
        for cut in row_blocks(len(self.X)):
            factors, own = self.posterior.factors(self.X[cut])
            shared, psi, curvature = np.sum(factors**2, axis=1), self.psi[cut], self.curvature[cut]
            # What the landmarks miss belongs to the row alone, and goes with it.
            parts.append(shared * deletion_force(shared, psi, curvature) + own * psi)
        return np.concatenate(parts)

    def predictor(self, rows: Ints) -> Callable[[Floats], Floats]:
        """f at a matrix with a row for each of `rows`, each by the fit without that row."""
        shape, expansion = self.posterior, self.expansion
        factors = shape.factors(self.X[rows])[0]
        force = deletion_force(np.sum(factors**2, axis=1), self.psi[rows], self.curvature[rows])
        falls = factors * force[:, None] @ shape.root.T  # of each feature's coefficient
        level = falls @ shape.mean
        if shape.landmarks is None or shape.whitening is None:
            basis: Callable[[Floats], Floats] = shape.kernel.features
            weights = falls
        else:
            basis, weights = (
                partial(shape.kernel, points=shape.landmarks),
                falls @ shape.whitening.T,
            )

        def predict(X: Floats) -> Floats:
            values = basis(shape.scaling(X))
            shares_features = expansion.points is None and shape.landmarks is None
            f = values @ expansion.coef + expansion.intercept if shares_features else expansion(X)
            return np.asarray(f - np.einsum("ij,ij->i", values, weights) + level)

        return predict

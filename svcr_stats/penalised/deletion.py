"""What a kernel fit would predict for a row if that row were left out, with no refit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.penalised.posterior import Posterior
from svcr_stats.samples.sample import Sample
from svcr_stats.threads import cached_property


def deleted_psi(leverage: Floats, psi: Floats, curvature: Floats) -> Floats:
    """``psi / (1 - curvature * leverage)``: without a row, its f falls by `leverage` times this.

    That is one Newton step from the whole fit.
    """
    return np.asarray(psi / np.maximum(1 - curvature * leverage, 0.01))


@dataclass(frozen=True, eq=False)
class Deletion:
    """Without row i, f at x falls by their posterior covariance times the row's `deleted_psi`."""

    X: Floats
    expansion: KernelExpansion
    posterior: Posterior  # with a dispersion of 1
    psi: Floats  # of what is left out with each row
    curvature: Floats

    @classmethod
    def of(
        cls,
        sample: Sample,
        expansion: KernelExpansion,
        posterior: Posterior,
        derivatives: tuple[Floats, Floats],
        design_effect: float,
    ) -> "Deletion":
        size = design_effect * sample.weights / sample.subjects
        return cls(sample.X, expansion, posterior, size * derivatives[0], size * derivatives[1])

    @cached_property
    def shift(self) -> Floats:
        """The fall in f on each row, without that row."""
        parts = []
        for cut in row_blocks(len(self.X)):
            factors, own = self.posterior.factors(self.X[cut])
            shared, psi, curvature = np.sum(factors**2, axis=1), self.psi[cut], self.curvature[cut]
            # What the landmarks miss belongs to the row alone, and goes with it.
            parts.append(shared * deleted_psi(shared, psi, curvature) + own * psi)
        return np.concatenate(parts)

    def predictor(self, rows: Ints) -> Callable[[Floats], Floats]:
        """f at a matrix with a row for each of `rows`, each by the fit without that row."""
        shape, expansion = self.posterior, self.expansion
        factors = shape.factors(own := self.X[rows])[0]
        leverage = np.sum(factors**2, axis=1) + sum(each(own) for each in shape.levels)
        psi = deleted_psi(leverage, self.psi[rows], self.curvature[rows])
        falls = factors * psi[:, None] @ shape.root.T  # of each feature's coefficient
        level = falls @ shape.mean
        if shape.landmarks is None or shape.whitening is None:
            basis: Callable[[Floats], Floats] = shape.kernel.features
            weights = falls
        else:
            basis = partial(shape.kernel, points=shape.landmarks)
            weights = falls @ shape.whitening.T

        def predict(X: Floats) -> Floats:
            values = basis(shape.scaling(X))
            if expansion.points is None and shape.landmarks is None:
                f = (
                    values @ expansion.coef
                    + expansion.intercept
                    + sum(e(X) for e in expansion.levels)
                )
            else:
                f = expansion(X)
            for each in shape.levels:
                f -= each(X) * psi * (each.codes(X) == each.codes(own))
            return np.asarray(f - np.einsum("ij,ij->i", values, weights) + level)

        return predict

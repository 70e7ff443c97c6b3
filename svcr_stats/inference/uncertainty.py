"""The uncertainty of a fit's predictions, for the delta method."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, dense
from svcr_stats.data.sample import Rows
from svcr_stats.data.scaling import Scaling
from svcr_stats.data.table import Chunk
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.predictive import Distribution
from svcr_stats.fitting.fits import Fit
from svcr_stats.fitting.posterior import Posterior
from svcr_stats.inference.coefficients import (
    Slopes,
    equation_at,
    why_no_limits,
)
from svcr_stats.inference.delta import STEP, Linearised
from svcr_stats.inference.identification import Identification
from svcr_stats.inference.sandwich import stacked_sandwich
from svcr_stats.kernels.learned import Surface


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`covariance` is that of the intercept, any slopes, and the error model's `parameters`.

    Slopes are per unit of ``scaling(X)``. A penalised fit has none, and a `posterior` instead.
    """

    covariance: Floats
    scaling: Scaling | None
    identification: Identification | None
    surfaces: tuple[Surface, ...]  # of s() terms, whose coefficients follow the slopes
    posterior: Posterior | None
    df: float  # of Student's t: one less than the clusters, or infinite

    def design(self, X: Floats) -> Floats:
        scaled = self.scaling(X) if self.scaling else np.empty((X.shape[0], 0))
        return np.column_stack([np.ones(len(scaled)), scaled, *(s(scaled) for s in self.surfaces)])

    def linearise(self, rows: Rows, distribution: Distribution, errors: ErrorModel) -> Linearised:
        X, f, n = dense(rows.X), distribution.location - rows.offset, len(rows)
        steps = STEP * np.eye(len(errors.parameters))
        moved = [errors.moved(step).predictive(f, rows, distribution.log) for step in steps]
        factors, own = self.posterior.factors(X) if self.posterior else (X[:, :0], np.zeros(n))
        gradient = partial(errors.quantile_gradient, f, rows)
        unknown = self.identification.unknown(X) if self.identification else np.zeros(n, bool)
        return Linearised(distribution, self.design(X), moved, gradient, factors, own, unknown)

    def errors_se(self, gradient: Floats) -> Floats:
        """For functions of the error model's parameters alone, a row of `gradient` each."""
        size = gradient.shape[1]
        variance = np.einsum("ij,ij->i", gradient @ self.covariance[-size:, -size:], gradient)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))


def uncertainty_of(fit: Fit, slopes: Slopes | None) -> Uncertainty | None:
    """None where no confidence limit would hold."""
    if why_no_limits(fit):
        return None
    if slopes and (sandwich := slopes.sandwich) and not slopes.shrunk.any():
        known, surfaces = (
            slopes.identification,
            getattr(fit.solved.expansion.kernel, "surfaces", ()),
        )
        return Uncertainty(sandwich.covariance, known.scaling, known, surfaces, None, sandwich.df)
    # The level of f and the error model are estimated together, and the shape of f apart from them.
    errors = fit.chosen.fit
    sandwich = stacked_sandwich(errors, equation_at(fit, _level, fit.evidence), np.zeros(1))
    dispersion = max(sandwich.dispersion / errors.estimator.table.layout.count_of_weight, 1e-100)
    shape, df = fit.posterior(dispersion), fit.study.sample.df
    return Uncertainty(sandwich.covariance, None, None, (), shape, df)


def _level(chunk: Chunk) -> Floats:
    return np.ones((len(chunk), 1))

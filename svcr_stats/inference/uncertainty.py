"""The uncertainty of a fit's predictions, for the delta method."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats, dense
from svcr_stats.data.sample import Rows
from svcr_stats.data.scaling import Scaling
from svcr_stats.data.table import Chunk
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.predictive import Distribution
from svcr_stats.fitting.fits import Fit, LearnedFit
from svcr_stats.fitting.loss import AveragedLoss
from svcr_stats.fitting.posterior import Posterior, posterior
from svcr_stats.inference.coefficients import (
    Slopes,
    equation_at,
    surfaces_of,
    why_no_limits,
)
from svcr_stats.inference.delta import STEP, Linearised
from svcr_stats.inference.identification import Identification
from svcr_stats.inference.sandwich import paper_derivatives, stacked_sandwich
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
        unknown = self.identification.unknown(X) if self.identification else np.zeros(n, bool)
        return Linearised(distribution, self.design(X), moved, factors, own, unknown)

    def quantile_se(self, rows: Rows, f: Floats, errors: ErrorModel, error: Floats) -> Floats:
        """On the scale of f, for the quantile ``f + scale * error`` in each column of `error`."""
        X, design = dense(rows.X), self.design(rows.X)
        variance, size = np.empty(error.shape), design.shape[1]
        shared = design @ self.covariance[:size]
        of_f = np.einsum("ij,ij->i", shared[:, :size], design)
        for column, e in enumerate(error.T):
            gradient = errors.quantile_gradient(f, rows, e)
            beyond = 2 * shared[:, size:] + gradient @ self.covariance[size:, size:]
            variance[:, column] = of_f + np.einsum("ij,ij->i", beyond, gradient)
        if self.posterior:
            variance += self.posterior.variance(X)[:, None]
        if self.identification:
            variance[self.identification.unknown(X)] = np.nan
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def errors_se(self, gradient: Floats) -> Floats:
        """For functions of the error model's parameters alone, a row of `gradient` each."""
        size = gradient.shape[1]
        variance = np.einsum("ij,ij->i", gradient @ self.covariance[-size:, -size:], gradient)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))


def uncertainty_of(fit: Fit, slopes: Slopes | None) -> Uncertainty | None:
    """None where no confidence limit would hold."""
    if why_no_limits(fit):
        return None
    df = fit.sample.df
    if slopes and slopes.sandwich and not slopes.shrunk.any():
        known = slopes.identification
        return Uncertainty(
            slopes.sandwich.covariance,
            known.scaling,
            known,
            surfaces_of(fit.trained.expansion),
            None,
            df,
        )
    # The level of f and the error model are estimated together, and the shape of f apart from them.
    (sample, f), errors = fit.evidence, fit.chosen.fit
    sandwich = stacked_sandwich(errors, equation_at(fit, sample, _level, f), np.zeros(1))
    dispersion = max(sandwich.dispersion / errors.estimator.table.layout.count_of_weight, 1e-100)
    if isinstance(fit, LearnedFit):
        shape = fit.deletion.scaled(fit.learning.dispersion)
    else:
        rows, f, epsilon = fit.sample, fit.trained.f, fit.options.epsilon
        if fit.options.debias:
            curvature = AveragedLoss(rows, errors.errors, epsilon).derivatives(f)[1]
        else:
            curvature = paper_derivatives(rows, np.ones((len(f), 1)), f, errors.errors, epsilon)[1]
        shape = posterior(
            fit.sample, fit.trained.expansion, fit.trained.cost, curvature, dispersion
        )
    return Uncertainty(sandwich.covariance, None, None, (), shape, df)


def _level(chunk: Chunk) -> Floats:
    return np.ones((len(chunk), 1))

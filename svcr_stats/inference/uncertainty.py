"""Standard errors of coefficients and of predicted quantiles."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Scaling
from svcr_stats.errors.model import ErrorModel
from svcr_stats.fitting.solver_choice import MAX_FEATURES
from svcr_stats.inference.identification import Identification
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel, Linear, Precomputed
from svcr_stats.kernels.lowrank import low_rank
from svcr_stats.qp.features import weighted_gram

_RANK = 300
_MAX_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Posterior:
    """The variance of a flexible f about its mean, with the penalty read as a Gaussian prior.

    As for a smoothing spline, this takes in the bias that the penalty causes, so limits hold on
    average over subjects and not at each point.
    """

    scaling: Scaling
    kernel: Kernel
    landmarks: Floats | None  # None for explicit features
    whitening: Floats | None
    mean: Floats
    root: Floats  # of the features' covariance
    prior: float  # variance per unit of kernel that the landmarks leave unexplained

    def variance(self, X: Floats) -> Floats:
        parts = np.array_split(self.scaling(X), len(X) // 5000 + 1)
        return np.concatenate([self._variance(rows) for rows in parts])

    def _variance(self, rows: Floats) -> Floats:
        if self.landmarks is None or self.whitening is None:
            return np.sum(((self.kernel.features(rows) - self.mean) @ self.root) ** 2, axis=1)
        features = self.kernel.matvec(rows, self.landmarks, self.whitening)
        variance = np.sum(((features - self.mean) @ self.root) ** 2, axis=1)
        if isinstance(self.kernel, Precomputed):  # a new row's value with itself is not given
            return np.asarray(variance)
        unexplained = self.kernel.own_values(rows, rows) - np.sum(features**2, axis=1)
        return np.asarray(variance + self.prior * np.maximum(unexplained, 0))


def posterior(
    sample: Sample, function: KernelExpansion, cost: float, squared_pull: Floats, dispersion: float
) -> Posterior:
    """`dispersion` is the pulls' variance over their expected slope, as in quasi-likelihood."""
    kernel, curvature = function.kernel, sample.weights * squared_pull / dispersion
    if len(sample) > _MAX_ROWS:
        chance = np.minimum(1, _MAX_ROWS * curvature / curvature.sum())
        chosen = np.flatnonzero(np.random.default_rng(0).random(len(sample)) < chance)
        sample, curvature = sample.take(chosen), curvature[chosen] / chance[chosen]
    rows = function.scaling(sample.X)
    landmarks = whitening = None
    size = kernel.feature_count(rows.shape[1])
    if size <= MAX_FEATURES or (isinstance(kernel, Linear) and size <= len(rows)):
        features = kernel.features(rows)
    else:
        mapped = low_rank(kernel, rows, kernel.as_points(rows, sample.positions), _RANK, 0)
        landmarks, whitening, features = mapped.landmarks, mapped.whitening, mapped.features
    curvature = curvature + 1e-300
    mean = np.average(features, axis=0, weights=curvature)
    values, vectors = np.linalg.eigh(weighted_gram(features - mean, curvature))
    root = vectors * np.sqrt(dispersion / (np.maximum(values, 0) + 1 / cost))
    return Posterior(function.scaling, kernel, landmarks, whitening, mean, root, dispersion * cost)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`covariance` is that of the intercept, any slopes, the law's log slopes and its tilt.

    Slopes are per unit of ``scaling(X)``. A flexible fit has none, and a `posterior` instead.
    """

    covariance: Floats
    scaling: Scaling | None
    identification: Identification | None
    posterior: Posterior | None

    def quantile_se(self, X: Floats, errors: ErrorModel, error: Floats) -> Floats:
        """By the delta method, for the quantile ``f + scale * error`` in each column of `error`."""
        scale, law = errors.scale(X)[:, None], errors.distribution
        design = np.column_stack([np.ones(len(X)), self.scaling(X) if self.scaling else X[:, :0]])
        variance = np.empty(error.shape)
        for column, e in enumerate(error.T):
            value, rate, _ = law.basis(e)
            by_shape = -scale * (value * law.slopes[:, None] / (law.slopes @ rate)).T
            gradient = np.hstack([design, by_shape, scale * e[:, None] * errors.spread_columns(X)])
            variance[:, column] = np.einsum("ij,ij->i", gradient @ self.covariance, gradient)
        if self.posterior:
            variance += self.posterior.variance(X)[:, None]
        if self.identification:
            variance[self.identification.unknown(X)] = np.nan
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

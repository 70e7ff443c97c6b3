"""The variance of a penalised f."""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats, weighted_gram
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel, Linear, Precomputed
from svcr_stats.kernels.learned import Learned
from svcr_stats.kernels.lowrank import low_rank
from svcr_stats.kernels.open_scaling import LevelValues
from svcr_stats.samples.sample import Sample, Unforeseen
from svcr_stats.samples.scaling import Scaling
from svcr_stats.specification.solver_choice import MAX_FEATURES

_RANK = 300  # landmarks; what they miss keeps its prior variance
_MAX_ROWS = 20_000  # enough to estimate a curvature matrix of that rank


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
    # The learned kernel's: the variance that a column adds where its value is unforeseen, and that
    # of each level of its widest factors.
    unforeseen: Unforeseen | None = None
    levels: tuple[LevelValues, ...] = ()

    def times(self, dispersion: float) -> "Posterior":
        levels = tuple(replace(each, values=each.values * dispersion) for each in self.levels)
        root, prior = self.root * np.sqrt(dispersion), self.prior * dispersion
        return replace(self, root=root, prior=prior, levels=levels)

    def factors(self, X: Floats) -> tuple[Floats, Floats]:
        """Rows whose products are f's covariances, and each row's variance beyond those."""
        rows, own = self.scaling(X), sum((each(X) for each in self.levels), np.zeros(len(X)))
        own += self.unforeseen(X) if self.unforeseen else 0
        if self.landmarks is None or self.whitening is None:
            return (self.kernel.features(rows) - self.mean) @ self.root, own
        features = self.kernel.matvec(rows, self.landmarks, self.whitening)
        unexplained = np.zeros(len(X))
        if not isinstance(self.kernel, Precomputed):  # a new row's value with itself is not given
            unexplained = self.kernel.own_values(rows, rows) - np.sum(features**2, axis=1)
        return (features - self.mean) @ self.root, own + self.prior * np.maximum(unexplained, 0)


def posterior(
    sample: Sample, expansion: KernelExpansion, cost: float, curvature: Floats
) -> Posterior:
    """``(sum weight curvature phi phi' + I / cost)^-1`` on centred features: a dispersion of 1."""
    kernel, curvature = expansion.kernel, sample.weights * curvature
    if len(sample) > _MAX_ROWS:
        chance = np.minimum(1, _MAX_ROWS * curvature / curvature.sum())
        chosen = np.flatnonzero(np.random.default_rng(0).random(len(sample)) < chance)
        sample, curvature = sample.take(chosen), curvature[chosen] / chance[chosen]
    rows = expansion.scaling(sample.X)
    landmarks = whitening = None
    size = kernel.feature_count(rows.shape[1])
    if size <= MAX_FEATURES or (isinstance(kernel, Linear | Learned) and size <= len(rows)):
        features = kernel.features(rows)
    else:
        mapped = low_rank(kernel, rows, kernel.as_points(rows, sample.positions), _RANK, 0)
        landmarks, whitening, features = mapped.landmarks, mapped.whitening, mapped.features
    curvature = curvature + 1e-300
    mean = np.average(features, axis=0, weights=curvature)
    values, vectors = np.linalg.eigh(weighted_gram(features - mean, curvature))
    root = vectors * (np.maximum(values, 0) + 1 / cost) ** -0.5
    return Posterior(expansion.scaling, kernel, landmarks, whitening, mean, root, cost)

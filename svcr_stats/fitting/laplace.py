"""Laplace's approximation to the posterior of a penalised fit's coefficients."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from svcr_stats.arrays import Floats, row_blocks, weighted_gram


class Laplace:
    """The precision ``Phi' W Phi + diag(1 / variance)`` of centred features Phi.

    It is factored as ``I + Z'Z`` with ``Z = sqrt(W) Phi sqrt(variance)`` or, if there are more
    features than rows, as ``I + Z Z'``.
    """

    def __init__(self, features: Floats, weight: Floats, variance: Floats) -> None:
        self.features, self.weight, self.sd = features, weight, np.sqrt(variance)
        self.mean = weight @ features / weight.sum()
        self.is_wide = features.shape[1] > len(features)
        if self.is_wide:
            Z = (features - self.mean) * self.sd * np.sqrt(weight)[:, None]
            gram = Z @ Z.T
        else:
            gram = weighted_gram(features, weight) - weight.sum() * np.outer(self.mean, self.mean)
            gram *= np.outer(self.sd, self.sd)
        gram.flat[:: len(gram) + 1] += 1 + 1e-13 * gram.diagonal().max()
        factor = cholesky(gram, lower=True, check_finite=False)
        self.whiten = solve_triangular(factor, np.eye(len(gram)), lower=True, check_finite=False)
        self.root = self.whiten @ Z if self.is_wide else self.whiten

    def solve(self, force: Floats) -> tuple[Floats, Floats]:
        """The ridge regression whose rows have ``force = W * target``: its coefficients, and f."""
        right = self.sd * (force @ self.features - force.sum() * self.mean)
        carried = self.root @ right @ self.root
        coef = self.sd * (right - carried if self.is_wide else carried)
        return coef, self.features @ coef + (force.sum() / self.weight.sum() - self.mean @ coef)

    @property
    def edf(self) -> Floats:
        """Each feature's effective degrees of freedom, ``1 - posterior / prior variance``."""
        squares = np.einsum("ij,ij->j", self.root, self.root)
        return np.asarray(squares if self.is_wide else np.maximum(1 - squares, 0))

    def row_variance(self) -> Floats:
        """The posterior variance of f about its mean, on each row."""
        if self.is_wide:
            hat = 1 - np.einsum("ij,ij->j", self.whiten, self.whiten)
            return np.asarray(np.maximum(hat, 0) / self.weight)
        root = (self.root * self.sd).T
        parts = ((self.features[cut] - self.mean) @ root for cut in row_blocks(len(self.weight)))
        return np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])


def deletion_force(variance: Floats, psi: Floats, curvature: Floats) -> Floats:
    """``psi / (1 - curvature * variance)``: f at a row falls by `variance` times this without it.

    That is one Newton step from the whole fit. `psi` and `curvature` are over the dispersion.
    """
    return np.asarray(psi / np.maximum(1 - curvature * variance, 0.01))

"""A low-rank feature map for any kernel, by randomly pivoted Cholesky.

Landmarks are drawn in batches, in proportion to what the map does not yet explain (Chen, Epperly,
Tropp and Webber 2022), so they cover both the crowd and the outliers.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf

from svcr_stats.arrays import Floats
from svcr_stats.kernels.functions import Kernel

_BATCH = 40


@dataclass(frozen=True, eq=False)
class LowRank:
    """``features = kernel(rows, landmarks) @ whitening``."""

    landmarks: Floats
    whitening: Floats
    features: Floats
    unexplained: Floats  # of each row's value with itself


def low_rank(kernel: Kernel, rows: Floats, points: Floats, rank: int, seed: int) -> LowRank:
    """A map with at most `rank` features; fewer if they reproduce the kernel."""
    rng = np.random.default_rng(seed)
    n = len(rows)
    unexplained = kernel.own_values(rows, points)
    floor = 1e-8 * unexplained.mean()
    features = np.empty((n, min(rank, n)), order="F")
    chosen: list[int] = []
    while len(chosen) < features.shape[1] and unexplained.max() > 2 * floor:
        done = len(chosen)
        chance = np.where(unexplained > floor, unexplained, 0)
        size = min(_BATCH, features.shape[1] - done)
        batch = np.unique(rng.choice(n, size, p=chance / chance.sum()))
        columns = kernel(rows, points[batch]) - features[:, :done] @ features[batch, :done].T
        factor, order, kept, _ = dpstrf(columns[batch], tol=floor, lower=True)
        order = order[:kept] - 1
        # numpy's LAPACK, like the products: scipy's own threads would compete with them.
        fresh = columns[:, order] @ np.linalg.inv(np.tril(factor[:kept, :kept])).T
        features[:, done : done + kept] = fresh
        unexplained -= np.einsum("ij,ij->i", fresh, fresh)
        unexplained[batch] = 0
        chosen.extend(batch[order])
    features = features[:, : len(chosen)]
    whitening = np.linalg.inv(np.tril(features[chosen])).T
    return LowRank(points[chosen], whitening, features, np.maximum(unexplained, 0))

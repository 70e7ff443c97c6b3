"""s() terms in passes: their features from sketches, and their variances from each round's sums."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.stats import qmc

from svcr_stats.arrays import Floats, Ints, dense
from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Scaling
from svcr_stats.data.sketch import Sketch
from svcr_stats.data.table import Table
from svcr_stats.fitting.blocks import Block, additive_blocks
from svcr_stats.fitting.learning import LEAST_VARIANCE, START
from svcr_stats.fitting.lines import Round
from svcr_stats.kernels.learned import Learned

_STAND_INS = 4096  # rows with each column's quantiles, among which the landmarks are chosen
_UPDATES = 200  # of MacKay's in a round; they need no pass


@dataclass(frozen=True, eq=False)
class Smooths:
    scaling: Scaling
    blocks: list[Block]

    @classmethod
    def of(cls, table: Table, example: Sample, seed: int) -> "Smooths":
        columns = [c for term in example.design.terms if term.is_smooth for c in term.columns]
        rows = np.zeros((_STAND_INS, example.X.shape[1]))
        shares = qmc.Sobol(len(columns), scramble=False).random(_STAND_INS) + 0.5 / _STAND_INS
        sketches = table.samples.total(partial(_sketches, table.layout.scaling, columns))
        for column, sketch, share in zip(columns, sketches, shares.T, strict=True):
            rows[:, column] = sketch.quantiles(share)
            rows[[share.argmin(), share.argmax()], column] = sketch.values[[0, -1]]
        terms, even = example.design.terms, np.ones(_STAND_INS)
        blocks = additive_blocks(terms, rows, even, auto=False, fixed=True, seed=seed)
        return cls(table.layout.scaling, blocks)

    @property
    def kernel(self) -> Learned:
        surfaces = tuple(block.surface for block in self.blocks if block.surface)
        return Learned(np.ones(len(self.scaling.mean)), surfaces)

    def features(self, sample: Sample) -> Floats:
        return self.kernel.features(self.scaling(sample.X))

    @property
    def owner(self) -> Ints:
        """Of each surface's feature, counting the surfaces."""
        sizes = [len(surface.mean) for surface in self.kernel.surfaces]
        return np.repeat(np.arange(len(sizes)), sizes)

    def ridge(self, alike: float, sums: Round, ridge: Floats) -> Floats:
        """``variance <- |coef|^2 / edf`` for each surface, on this round's quadratic."""
        owner, scale, ridge = self.owner, sums.dispersion, ridge.copy()
        own, pull = slice(len(ridge) - len(owner), None), sums.force + sums.curvature @ sums.coef
        variance = np.full(len(self.kernel.surfaces), START["smooth"] * scale**2)
        for _ in range(_UPDATES):
            ridge[own] = scale * alike / variance[owner]
            inverse = np.linalg.inv(sums.curvature + np.diag(ridge))
            edf = np.bincount(owner, 1 - (inverse.diagonal() * ridge)[own])
            squares = np.bincount(owner, (inverse @ pull)[own] ** 2)
            variance = np.maximum(squares / np.maximum(edf, 1e-12), LEAST_VARIANCE * scale**2)
        return ridge


def _sketches(scaling: Scaling, columns: list[int], sample: Sample) -> tuple[Sketch, ...]:
    scaled = (dense(sample.X[:, columns]) - scaling.centre[columns]) / scaling.scale[columns]
    return tuple(Sketch.of(x, sample.weights) for x in scaled.T)

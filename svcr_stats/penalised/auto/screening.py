"""What a curve or a pair would gain, from its score alone.

With s a feature's score, i its information and v its prior variance, each over the dispersion, the
log of Bayes's factor for it is ``(s^2 v / (1 + v i) - log(1 + v i)) / 2``. A block's gain is the
sum over its features, at the best of a few variances.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, indicators, row_blocks
from svcr_stats.kernels.products import Product
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.samples.table import Chunk, Table

_VARIANCES = np.geomspace(1e-4, 1, 6)  # in squared scales of the error


@dataclass(frozen=True, eq=False)
class Screen:
    table: Table
    coef: Floats
    loss: Callable[[Chunk], AveragedLoss]
    scale: float
    dispersion: float

    def each(self, products: Sequence[Product], axes: Sequence[tuple[int, ...]]) -> Floats:
        """The gain of each, as a histogram. Its bins are independent whatever the rows' layout, as
        its own features are not. The `axes` are among a chunk's `cells`."""
        sums = self.table.chunks.total(partial(_by_bin, self._derivatives, products, axes))
        return np.array([max(own.sum() for own in self._gains(*each)) for each in sums])

    def pairs(self, curves: Sequence[Product], axes: Sequence[int]) -> Floats:
        """A matrix, with the gain from the products of the features of any two of these."""
        tables = [(c.tables[0] * c.amplitudes[:, None]).astype(np.float32) for c in curves]
        sums = self.table.chunks.total(partial(_by_pair, self._derivatives, tables, axes))
        owners = indicators(np.repeat(np.arange(len(curves)), list(map(len, curves))), len(curves))
        return np.asarray(np.max([owners.T @ own @ owners for own in self._gains(*sums)], axis=0))

    def _gains(self, score: Floats, information: Floats) -> list[Floats]:
        score, information = score / self.dispersion, information / self.dispersion
        return [
            (score**2 * v / (1 + v * information) - np.log1p(v * information)) / 2
            for v in _VARIANCES * self.scale**2
        ]

    @property
    def _derivatives(self) -> Callable[[Chunk], Floats]:
        return partial(_weighted_derivatives, self.loss, self.coef)


def _weighted_derivatives(loss: Any, coef: Floats, chunk: Chunk) -> Floats:
    return np.asarray(chunk.counts * loss(chunk).derivatives(chunk.features @ coef))


def _by_bin(
    derivatives: Any, products: Sequence[Product], axes: Sequence[Any], chunk: Chunk
) -> Any:
    both, found = derivatives(chunk), []
    for product, own in zip(products, axes, strict=True):
        bins, shape = (
            product.bins(chunk.cells[list(own)]),
            [b.max() + 1 for b in product.bin_of_cell],
        )
        sums = np.array([np.bincount(bins, values, prod(shape)) for values in both])
        found.append(sums.reshape(2, *shape)[:, *[slice(1, None)] * len(shape)])
    return tuple(found)


def _by_pair(derivatives: Any, tables: list[Floats], axes: Sequence[int], chunk: Chunk) -> Floats:
    psi, weights = derivatives(chunk).astype(np.float32)
    sums = np.zeros((2, *[sum(map(len, tables))] * 2))
    for cut in row_blocks(len(chunk)):
        pairs = zip(tables, axes, strict=True)
        features = np.vstack([table.take(chunk.cells[axis, cut], axis=1) for table, axis in pairs])
        sums[0] += features * psi[cut] @ features.T
        features *= features
        features *= np.sqrt(np.maximum(weights[cut], 0))
        sums[1] += features @ features.T
    return sums

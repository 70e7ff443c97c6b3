"""The learned kernel: a weighted sum of lines, curves and surfaces, each a few features."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.kernels.functions import Kernel
from svcr_stats.kernels.products import Product
from svcr_stats.kernels.surfaces import Surface


@dataclass(frozen=True, eq=False)
class Indicators:
    """A factor's k standardised columns, as k + 1: one for each level, the reference too."""

    columns: tuple[int, ...]
    matrix: Floats

    @classmethod
    def of(
        cls, X: Floats, rows: Floats, weights: Floats, columns: tuple[int, ...]
    ) -> "Indicators | None":
        """`rows` is X, standardised. None unless the columns code the levels of one factor."""
        known = ~np.isnan(X[:, columns]).any(axis=1)
        coded = rows[:, columns][known]
        keys = (coded @ np.log(np.arange(len(columns)) + np.e)).round(9)
        _, first, level = np.unique(keys, return_index=True, return_inverse=True)
        patterns = coded[first]
        if not 2 < len(patterns) <= len(columns) + 1:
            return None
        shares = np.bincount(level, weights[known]) / weights[known].sum()
        patterns = patterns - shares @ patterns
        standardised = (np.eye(len(shares)) - shares) / np.sqrt(shares * (1 - shares))
        matrix = np.linalg.lstsq(patterns, standardised)[0]
        return cls(columns, np.pad(matrix, ((0, 0), (0, len(columns) + 1 - len(shares)))))


def with_indicators(rows: Floats, factors: tuple[Indicators, ...]) -> Floats:
    """Each factor's first k levels take the place of its columns, and its last comes at the end."""
    if not factors:
        return rows
    wide = np.empty((len(rows), rows.shape[1] + len(factors)), order="F")
    wide[:, : rows.shape[1]] = rows
    for last, factor in enumerate(factors, rows.shape[1]):
        wide[:, [*factor.columns, last]] = rows[:, factor.columns] @ factor.matrix
    return wide


@dataclass(frozen=True, eq=False)
class Learned(Kernel):
    """Its features are each column times its entry of `lines`, each surface's, and each product's.

    The columns are those of `with_indicators`. An unknown value counts as its column's mean.
    """

    lines: Floats
    surfaces: tuple[Surface, ...]
    factors: tuple[Indicators, ...] = ()
    products: tuple[Product, ...] = ()

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        return self.features(rows) @ self.features(points).T

    def own_values(self, rows: Floats, points: Floats) -> Floats:
        return np.sum(self.features(rows) ** 2, axis=1)

    def feature_count(self, columns: int) -> float:
        return len(self.lines) + sum(map(len, self.surfaces)) + sum(map(len, self.products))

    def features(self, rows: Floats) -> Floats:
        features = np.empty((len(rows), int(self.feature_count(rows.shape[1]))), order="F")
        for cut in row_blocks(len(rows)):
            wide = with_indicators(rows[cut], self.factors)
            filled, start = np.where(np.isnan(wide), 0, wide), 0
            parts = (s(filled) for s in self.surfaces), (p(wide) for p in self.products)
            for part in chain([filled * self.lines], *parts):
                features[cut, start : start + part.shape[1]] = part
                start += part.shape[1]
        return features

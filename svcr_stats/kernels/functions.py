"""Kernels: each maps two sets of scaled rows to the matrix of their similarities."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb, factorial, prod

import numpy as np
from scipy.spatial.distance import cdist

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.samples.sample import Term

COMPILED_ROWS = 2048  # from which the RBF kernel's products repay loading numba


class Kernel(ABC):
    @abstractmethod
    def __call__(self, rows: Floats, points: Floats) -> Floats:
        """The matrix of `rows` against `points`, which come from `as_points`."""

    def as_points(self, rows: Floats, positions: Ints) -> Floats:
        """What must be kept of training rows, found at these positions in the user's data."""
        return rows

    def own_values(self, rows: Floats, points: Floats) -> Floats:
        """The diagonal of ``self(rows, points)``."""
        cuts = row_blocks(len(rows), 64)
        return np.concatenate([[], *(self(rows[cut], points[cut]).diagonal() for cut in cuts)])

    def matvec(self, rows: Floats, points: Floats, coef: Floats) -> Floats:
        """``self(rows, points) @ coef``, a block of rows at a time."""
        result = np.zeros((len(rows), *coef.shape[1:]))
        if len(points):
            for cut in row_blocks(len(rows), max(64, 2**18 // len(points))):
                result[cut] = self(rows[cut], points) @ coef
        return result

    def block(self, rows: Floats, points: Floats) -> Floats:
        """The same matrix as a call gives, for SMO, which has paid for loading numba already."""
        return self(rows, points)

    def feature_count(self, columns: int) -> float:
        """The size of the explicit feature map; infinite if there is none."""
        return np.inf

    def features(self, rows: Floats) -> Floats:
        raise TypeError(f"The {type(self).__name__} kernel has no explicit feature map.")


@dataclass(frozen=True)
class Linear(Kernel):
    def __call__(self, rows: Floats, points: Floats) -> Floats:
        return rows @ points.T

    def matvec(self, rows: Floats, points: Floats, coef: Floats) -> Floats:
        return np.asarray(np.linalg.multi_dot([rows, points.T, coef]))

    def feature_count(self, columns: int) -> float:
        return columns

    def features(self, rows: Floats) -> Floats:
        return rows


@dataclass(frozen=True)
class Polynomial(Kernel):
    """``(gamma x'z + coef0) ** degree``."""

    degree: int
    gamma: float
    coef0: float

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        return (self.gamma * (rows @ points.T) + self.coef0) ** self.degree

    def feature_count(self, columns: int) -> float:
        return comb(columns + self.degree, self.degree)

    def features(self, rows: Floats) -> Floats:
        """The multinomial expansion: one scaled monomial a column."""
        roots = np.vstack([np.full(len(rows), np.sqrt(self.coef0)), np.sqrt(self.gamma) * rows.T])
        monomials = list(combinations_with_replacement(range(len(roots)), self.degree))
        features = np.empty((len(rows), len(monomials)))
        for column, monomial in enumerate(monomials):
            ways = factorial(self.degree) / prod(map(factorial, Counter(monomial).values()))
            features[:, column] = np.sqrt(ways) * roots[list(monomial)].prod(axis=0)
        return features


@dataclass(frozen=True)
class Rbf(Kernel):
    """``exp(-gamma |x - z|^2)``."""

    gamma: float

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        exponent = np.matmul(*self._factors(rows, points))
        return np.exp(exponent, out=exponent)

    def block(self, rows: Floats, points: Floats) -> Floats:
        from svcr_stats.kernels.compiled import exp_in_place

        matrix = np.matmul(*self._factors(rows, points))
        exp_in_place(matrix.reshape(-1))
        return matrix

    def own_values(self, rows: Floats, points: Floats) -> Floats:
        return np.ones(len(rows))

    def matvec(self, rows: Floats, points: Floats, coef: Floats) -> Floats:
        is_small = len(rows) < COMPILED_ROWS or len(rows) * len(points) < 2e5
        if is_small or coef.ndim > 1 or rows.shape[1] > 40:
            return super().matvec(rows, points, coef)
        from joblib import cpu_count

        from svcr_stats.kernels.compiled import exp_products

        left, right = self._factors(rows, points)
        result = np.empty(len(rows))
        threads = cpu_count()
        pieces = max(threads, len(rows) * len(points) // 50_000_000)  # short enough for Ctrl-C
        lefts, outs = np.array_split(left, pieces), np.array_split(result, pieces)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda piece, out: exp_products(piece, right, coef, out), lefts, outs))
        return result

    def _factors(self, rows: Floats, points: Floats) -> tuple[Floats, Floats]:
        """Two matrices whose product is the exponent, laid out for `exp_products`."""
        p, centre = rows.shape[1], points.mean(axis=0)
        size = 2 + (p + 3) // 4 * 4
        left, right = np.zeros((len(rows), size)), np.zeros((size, len(points)))
        rows, points = rows - centre, points - centre
        left[:, 0], right[0] = -self.gamma * np.einsum("ij,ij->i", rows, rows), 1
        left[:, 1], right[1] = 1, -self.gamma * np.einsum("ij,ij->i", points, points)
        left[:, 2 : 2 + p], right[2 : 2 + p] = rows, 2 * self.gamma * points.T
        return left, right


@dataclass(frozen=True)
class Additive(Kernel):
    """The mean of one RBF kernel a term, on the mean squared difference of the term's columns."""

    gamma: float
    terms: tuple[Term, ...]

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        total = np.zeros((len(rows), len(points)))
        for term in self.terms:
            columns = list(term.columns)
            total += Rbf(self.gamma / len(columns))(rows[:, columns], points[:, columns])
        return total / len(self.terms)


@dataclass(frozen=True)
class Clinical(Kernel):
    """Daemen and De Moor's kernel, on columns scaled to a range of 1.

    The mean over terms of ``1 - |x - z|`` for a number, and of ``x == z`` for a category.
    """

    terms: tuple[Term, ...]

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        total = np.zeros((len(rows), len(points)))
        for term in self.terms:
            columns = list(term.columns)
            distance = cdist(rows[:, columns], points[:, columns], "cityblock")
            total += distance > 0 if term.categorical else distance / len(columns)
        return 1 - total / len(self.terms)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """Each row already holds its kernel values against every training row."""

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        return np.ascontiguousarray(rows[:, points[:, 0].astype(np.intp)])

    def as_points(self, rows: Floats, positions: Ints) -> Floats:
        return positions[:, None].astype(float)


@dataclass(frozen=True)
class Custom(Kernel):
    """The caller's own ``function(rows, points)``."""

    function: Callable[[Floats, Floats], Floats]

    def __call__(self, rows: Floats, points: Floats) -> Floats:
        matrix = np.array(self.function(rows, points), dtype=float, order="C")
        if matrix.shape != (len(rows), len(points)) or not np.isfinite(matrix).all():
            raise ValueError(
                f"A kernel function takes arrays of {len(rows)} and {len(points)} rows and must "
                f"return a finite {len(rows)} x {len(points)} matrix; got shape {matrix.shape}."
            )
        return matrix

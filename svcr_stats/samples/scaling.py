"""Centring and scaling of columns, and the filling of missing cells."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats, column_ranges, dense, row_blocks


@dataclass(frozen=True, eq=False)
class Scaling:
    """``(X - centre) / scale``, with `mean` in place of a missing cell."""

    mean: Floats
    centre: Floats
    scale: Floats

    def __call__(self, X: Any, out: Floats | None = None) -> Floats:
        scaled = np.subtract(dense(X), self.centre, out=out)
        scaled /= self.scale
        if np.isnan(scaled.sum()):
            np.copyto(scaled, (self.mean - self.centre) / self.scale, where=np.isnan(scaled))
        return np.asarray(scaled)

    def design(self, X: Any) -> Any:
        """A column of ones, and the scaled columns. It is sparse if X is."""
        if isinstance(X, np.ndarray):
            design = np.empty((len(X), X.shape[1] + 1), order="F")
            design[:, 0] = 1
            self(X, design[:, 1:])
            return design
        whole = sparse.hstack([np.ones((X.shape[0], 1)), X], format="csr")
        return sparse.csr_array(whole @ sparse.csr_array(self.to_coefficients()))

    def to_coefficients(self) -> Floats:
        """The matrix from an intercept and slopes on scaled columns to those on the user's."""
        matrix = np.diag(np.append(1, 1 / self.scale))
        matrix[0, 1:] = -self.centre / self.scale
        return matrix

    def covariance(self, scaled: Floats) -> Floats:
        """``M scaled M'`` for that matrix M, which is diagonal but for one row."""
        factors = np.append(1, 1 / self.scale)
        matrix = scaled * factors * factors[:, None]
        matrix[0] -= self.centre @ matrix[1:]
        matrix[:, 0] -= matrix[:, 1:] @ self.centre
        return matrix

    @classmethod
    def of(cls, X: Any, weights: Floats, by: Literal["sd", "range", "none"] = "sd") -> "Scaling":
        """Weighted means and standard deviations. A constant column becomes exactly zero."""
        return Moments.of(X, weights).scaling(by)


@dataclass(frozen=True, eq=False)
class Moments:
    """Of each column. Those of two sets of rows add up to those of both."""

    weight: float
    present: Floats  # the weight of the cells that are not missing
    mean: Floats
    squares: Floats  # about the mean
    low: Floats
    high: Floats
    stored: Floats  # the weight of the cells that a sparse matrix holds

    @classmethod
    def of(cls, X: Any, weights: Floats) -> "Moments":
        if isinstance(X, np.ndarray):
            blocks = (cls._of_block(X[cut], weights[cut]) for cut in row_blocks(max(len(X), 1)))
            return reduce(add, blocks)
        total, size, cells = weights.sum(), X.shape[1], X.tocoo()
        mean, share = weights @ X / total, weights[cells.row]
        stored = np.bincount(cells.col, share, size)
        squares = np.bincount(cells.col, share * (cells.data - mean[cells.col]) ** 2, size)
        low, high = column_ranges(X)
        squares = squares + np.maximum(total - stored, 0) * mean**2
        return cls(total, np.full(size, total), mean, squares, low, high, stored)

    @classmethod
    def _of_block(cls, X: Floats, weights: Floats) -> "Moments":
        total = weights.sum()
        low, high = column_ranges(X)
        origin = np.where(low < np.inf, low, 0)
        above, present = X - origin, np.full(len(low), total)
        sums, missing = weights @ above, None
        if np.isnan(sums.sum()):
            above[missing := np.isnan(above)] = 0
            sums, present = weights @ above, weights @ ~missing
        above -= (mean := sums / np.maximum(present, 1e-300))
        if missing is not None:
            above[missing] = 0
        above *= above
        stored = np.full(len(low), total)
        return cls(total, present, origin + mean, weights @ above, low, high, stored)

    def __add__(self, other: "Moments") -> "Moments":
        present, step = self.present + other.present, other.mean - self.mean
        share = other.present / np.maximum(present, 1e-300)
        return Moments(
            self.weight + other.weight,
            present,
            self.mean + share * step,
            self.squares + other.squares + self.present * share * step**2,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.stored + other.stored,
        )

    def scaling(self, by: Literal["sd", "range", "none"] = "sd") -> Scaling:
        """A sparse column is not centred, so that it stays sparse."""
        if by == "none":
            return Scaling(self.mean, np.zeros(len(self.mean)), np.ones(len(self.mean)))
        span = np.maximum(self.high - self.low, 0)
        scale = np.sqrt(self.squares / self.weight) if by == "sd" else span
        # Rounding alone must not pass for variation.
        scale = np.where(span > 1e-13 * np.abs(self.mean), scale, np.inf)
        return Scaling(self.mean, np.where(self.stored > self.weight / 2, self.mean, 0), scale)

    @property
    def is_two_valued(self) -> Floats:
        """Only then does the variance span Bhatia and Davis's bound."""
        with np.errstate(invalid="ignore"):
            bound = (self.mean - self.low) * (self.high - self.mean)
            return self.squares >= (1 - 1e-9) * self.present * bound

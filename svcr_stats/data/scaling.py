"""Centring and scaling of columns, and the filling of missing cells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from svcr_stats.arrays import Floats, row_blocks


@dataclass(frozen=True, eq=False)
class Scaling:
    """``(X - centre) / scale``, with `mean` in place of a missing cell."""

    mean: Floats
    centre: Floats
    scale: Floats

    def __call__(self, X: Floats) -> Floats:
        scaled = X - self.centre
        scaled /= self.scale
        missing = np.isnan(scaled)
        if missing.any():
            np.copyto(scaled, (self.mean - self.centre) / self.scale, where=missing)
        return scaled

    def to_coefficients(self) -> Floats:
        """The matrix from an intercept and slopes on scaled columns to those on the user's."""
        matrix = np.diag(np.append(1, 1 / self.scale))
        matrix[0, 1:] = -self.centre / self.scale
        return matrix

    @classmethod
    def of(cls, X: Floats, weights: Floats, by: Literal["sd", "range", "none"] = "sd") -> "Scaling":
        """Weighted means and standard deviations. A constant column becomes exactly zero."""
        least = np.nan_to_num(np.fmin.reduce(X, axis=0))
        reach = np.nan_to_num(np.fmax.reduce(X, axis=0)) - least

        def total(measure: Callable[[Floats], Floats]) -> Floats:
            parts = (weights[cut] @ np.fmax(measure(X[cut]), 0) for cut in row_blocks(len(X)))
            return sum(parts, np.zeros(len(least)))

        present = np.maximum(total(lambda block: 1.0 - np.isnan(block)), 1e-300)
        mean = least + total(lambda block: block - least) / present
        if by == "none":
            return cls(mean, np.zeros(len(mean)), np.ones(len(mean)))
        if by == "sd":
            scale = np.sqrt(total(lambda block: (block - mean) ** 2) / weights.sum())
        else:
            scale = reach
        # Rounding alone must not pass for variation.
        return cls(mean, mean, np.where(reach > 1e-13 * np.abs(mean), scale, np.inf))

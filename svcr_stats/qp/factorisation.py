"""The QP's curvature ``Phi' W Phi``, and its factorisation with a ridge.

Phi's first column is the intercept's. Over the dispersion, the sum is also the posterior precision
of the coefficients, so one factorisation gives steps, degrees of freedom and variances.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from svcr_stats.arrays import Floats, weighted_gram
from svcr_stats.qp.cholesky import cholesky_factor, lower_inverse, solve_with
from svcr_stats.threads import cached_property


class Factorisation(Protocol):
    """Of ``H = Phi' W Phi + diag(ridge)``."""

    def solve(self, right: Floats) -> Floats: ...

    @property
    def edf(self) -> Floats:
        """Each coefficient's effective degrees of freedom, ``1 - ridge * diag(H^-1)``."""

    def leverage(self, features: Any, given: int) -> Floats:
        """``x' H^-1 x`` for each row x, less the same for the first `given` columns alone."""


class Curvature(Protocol):
    """Those of two sets of rows add up to that of both."""

    def __add__(self, other: Self) -> Self: ...

    def times(self, coef: Floats) -> Floats: ...

    def factor(self, ridge: Floats) -> Factorisation: ...


@dataclass(frozen=True, eq=False)
class Gram:
    matrix: Floats

    @classmethod
    def of(cls, features: Any, weights: Floats) -> "Gram":
        return cls(weighted_gram(features, weights))

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(self.matrix + other.matrix)

    def times(self, coef: Floats) -> Floats:
        return self.matrix @ coef

    def factor(self, ridge: Floats) -> "Cholesky":
        return Cholesky(cholesky_factor(self.matrix + np.diag(ridge)), ridge)


@dataclass(frozen=True, eq=False)
class Cholesky:
    lower: Floats
    ridge: Floats

    def solve(self, right: Floats) -> Floats:
        return solve_with(self.lower, right)

    @cached_property
    def root(self) -> Floats:
        """Lower triangular, with ``H^-1 = root' root``."""
        return lower_inverse(self.lower)

    @cached_property
    def edf(self) -> Floats:
        return np.maximum(1 - self.ridge * squared_lengths(self.root.T), 0)

    def leverage(self, features: Any, given: int) -> Floats:
        return squared_lengths(features @ self.root[given:].T)


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """``sqrt(W) Phi`` itself, for more features than rows."""

    rows: Floats

    @classmethod
    def of(cls, features: Floats, weights: Floats) -> "WeightedRows":
        return cls(features * np.sqrt(weights)[:, None])

    def __add__(self, other: "WeightedRows") -> "WeightedRows":
        return WeightedRows(np.vstack([self.rows, other.rows]))

    def times(self, coef: Floats) -> Floats:
        return self.rows @ coef @ self.rows

    def factor(self, ridge: Floats) -> "Woodbury":
        return Woodbury(self.rows, ridge)


class Woodbury:
    """With Z the centred rows over ``sqrt(ridge)``: ``(I + Z'Z)^-1 = I - Z'(I + Z Z')^-1 Z``."""

    def __init__(self, rows: Floats, ridge: Floats) -> None:
        ones, self.sd = rows[:, 0], ridge[1:] ** -0.5
        self.weight = ones @ ones
        self.mean = ones @ rows[:, 1:] / self.weight
        Z = (rows[:, 1:] - np.outer(ones, self.mean)) * self.sd
        self.root = Gram(Z @ Z.T).factor(np.ones(len(Z))).root @ Z
        self.edf = np.append(1, squared_lengths(self.root.T))

    def solve(self, right: Floats) -> Floats:
        scaled = self.sd * (right[1:] - right[0] * self.mean)
        slopes = self.sd * (scaled - self.root @ scaled @ self.root)
        return np.append(right[0] / self.weight - self.mean @ slopes, slopes)

    def leverage(self, features: Any, given: int) -> Floats:
        """Here only the intercept counts as given."""
        scaled = (features[:, 1:] - self.mean) * self.sd
        return np.maximum(squared_lengths(scaled) - squared_lengths(scaled @ self.root.T), 0)


def squared_lengths(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)

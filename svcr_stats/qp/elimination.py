"""Features with an indicator for each level of some groupings, which are never written out.

The last grouping's block of the curvature is diagonal. It is eliminated by Schur's complement, so
its levels cost no more than their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats, Ints, weighted_gram
from svcr_stats.qp.factorisation import Gram, squared_lengths
from svcr_stats.threads import cached_property


@dataclass(frozen=True, eq=False)
class WithLevels:
    """The matrix ``[dense, indicators]``."""

    dense: Floats
    indicators: Any  # sparse
    eliminated: int  # how many of their columns are the last grouping's

    __array_ufunc__ = None  # so that an array on the left of @ defers to this

    def __matmul__(self, coef: Floats) -> Floats:
        size = self.dense.shape[1]
        return np.asarray(self.dense @ coef[:size] + self.indicators @ coef[size:])

    def __rmatmul__(self, values: Floats) -> Floats:
        return np.concatenate([values @ self.dense, (self._by_level @ values.T).T], axis=-1)

    @cached_property
    def _by_level(self) -> Any:
        return self.indicators.T

    def __getitem__(self, rows: Ints) -> "WithLevels":
        return WithLevels(self.dense[rows], self.indicators[rows], self.eliminated)


@dataclass(frozen=True, eq=False)
class BorderedGram:
    dense: Floats
    crossed: Floats  # a row a level
    diagonal: Floats  # of the levels' block
    between: Any  # the rest of that block, sparse; None for one grouping, whose levels share no row
    eliminated: int

    @classmethod
    def of(cls, features: WithLevels, weights: Floats) -> "BorderedGram":
        Z = features.indicators
        cells = np.repeat(weights, np.diff(Z.indptr)), Z.indices, Z.indptr
        weighted = sparse.csc_array(cells, Z.shape[::-1])
        diagonal, between = np.bincount(Z.indices, cells[0], Z.shape[1]), None
        if Z.shape[1] > features.eliminated:
            between = weighted @ Z
            between.setdiag(0)
        parts = weighted @ features.dense, diagonal, between
        return cls(weighted_gram(features.dense, weights), *parts, features.eliminated)

    def __add__(self, other: "BorderedGram") -> "BorderedGram":
        sums = self.dense + other.dense, self.crossed + other.crossed
        between = None if self.between is None else self.between + other.between
        return BorderedGram(*sums, self.diagonal + other.diagonal, between, self.eliminated)

    def times(self, coef: Floats) -> Floats:
        own, levels = np.split(coef, [len(self.dense)])
        first = self.dense @ own + levels @ self.crossed
        shared = 0 if self.between is None else self.between @ levels
        return np.append(first, self.crossed @ own + self.diagonal * levels + shared)

    def factor(self, ridge: Floats) -> "Schur":
        return Schur(self, ridge)

    @cached_property
    def parts(self) -> tuple[Floats, Floats, Floats]:
        """The matrix of all but the last grouping; that grouping's rows in it; and its diagonal."""
        if not (others := len(self.crossed) - self.eliminated):
            return self.dense, self.crossed, self.diagonal
        of_others = self.between[:, :others].toarray()
        np.fill_diagonal(of_others, self.diagonal[:others])
        border = np.hstack([self.crossed, of_others])
        kept = np.vstack([np.hstack([self.dense, self.crossed[:others].T]), border[:others]])
        return kept, border[others:], self.diagonal[others:]

    def of_levels(self) -> "BorderedGram":
        """With the dense features' coefficients held fixed, but for a dummy that has no rows."""
        return replace(self, dense=np.ones((1, 1)), crossed=0 * self.crossed[:, :1])


def curvature_of(features: Any, weights: Floats) -> Gram | BorderedGram:
    return (BorderedGram if isinstance(features, WithLevels) else Gram).of(features, weights)


def stacked_features(parts: Sequence[Any]) -> Any:
    """The rows of each in turn, whether they are dense, sparse or `WithLevels`."""
    if isinstance(first := parts[0], WithLevels):
        levels = sparse.vstack([part.indicators for part in parts], "csr")
        return WithLevels(np.vstack([part.dense for part in parts]), levels, first.eliminated)
    return np.vstack(parts) if isinstance(first, np.ndarray) else sparse.vstack(parts, "csr")


class Schur:
    def __init__(self, gram: BorderedGram, ridge: Floats) -> None:
        kept, border, diagonal = gram.parts
        self.gram, self.ridge, self.diagonal = gram, ridge, diagonal + ridge[len(kept) :]
        self.means = border / self.diagonal[:, None]  # of the kept features, shrunk, in each level
        # Where the levels hold nearly all that a feature has, the difference is round-off.
        complement = kept - border.T @ self.means + np.diag(1e-12 * kept.diagonal())
        self.kept = Gram(complement).factor(ridge[: len(kept)])

    def solve(self, right: Floats) -> Floats:
        """For a vector, or each column of a matrix."""
        own, levels = np.split(right, [len(self.kept.ridge)])
        kept = self.kept.solve(own - self.means.T @ levels)
        return np.concatenate([kept, (levels.T / self.diagonal).T - self.means @ kept])

    @cached_property
    def loadings(self) -> Floats:
        """A row a coefficient: ``H^-1`` is their products, plus `own` on the diagonal."""
        return np.vstack([self.kept.root.T, -self.means @ self.kept.root.T])

    @property
    def own(self) -> Floats:
        return np.append(0 * self.kept.ridge, 1 / self.diagonal)

    @cached_property
    def edf(self) -> Floats:
        return np.maximum(1 - self.ridge * (squared_lengths(self.loadings) + self.own), 0)

    def leverage(self, features: WithLevels, given: int) -> Floats:
        whole = squared_lengths(features @ self.loadings)
        whole += features.indicators @ self.own[len(self.gram.dense) :]
        if not given:
            return whole
        alone = Gram(self.gram.dense[:given, :given]).factor(self.ridge[:given])
        return np.maximum(whole - alone.leverage(features.dense[:, :given], 0), 0)

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self.kept.lower.diagonal()).sum() + np.log(self.diagonal).sum())

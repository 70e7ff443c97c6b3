"""The box QP that every fit comes down to.

    minimise   1/2 beta' (K + diag(soft)) beta - target' beta
    subject to sum(beta) = 0,  low <= beta <= high

There is one variable for each kink of the loss, and kinks of one row share its row of K. The
fitted function is ``f = K beta + b``. Minus a kink's derivative in f, its psi, is ``high`` while
f is below its target and ``low`` above. With ``soft > 0`` the corner is rounded, and psi passes
from one to the other as ``(target - f) / soft``.
"""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.threads import cached_property


@dataclass(frozen=True, eq=False)
class Problem:
    """Arrays with one entry a kink. Each of the `n` rows has a kink or more."""

    n: int
    row: Ints
    target: Floats
    low: Floats
    high: Floats
    soft: Floats

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def width(self) -> Floats:
        return self.high - self.low

    @cached_property
    def centre(self) -> float:
        return float(np.average(self.target, weights=self.width))

    @cached_property
    def spread(self) -> float:
        """The size of the targets' variation, by which to judge a residual."""
        spread = np.average(np.abs(self.target - self.centre), weights=self.width)
        return float(max(spread, 1e-3 * abs(self.centre))) or 1.0

    @property
    def is_smooth(self) -> bool:
        """With one rounded kink a row and no face in the way, the QP is a ridge regression."""
        return len(self) == self.n and bool(np.all(self.soft > 0))

    def in_box(self, beta: Floats) -> bool:
        return bool(np.all((self.low < beta) & (beta < self.high)))

    def by_row(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.row, values, self.n), dtype=float)

    def psi(self, f: Floats) -> Floats:
        """The beta that each kink would choose at these values of f."""
        residual = self.target - f[self.row]
        with np.errstate(over="ignore"):
            return np.clip(residual / np.maximum(self.soft, 1e-300), self.low, self.high)

    def loss(self, f: Floats) -> float:
        beta = self.psi(f)
        return float(np.sum(beta * (self.target - f[self.row] - self.soft * beta / 2)))

    def feasible(self, beta: Floats) -> Floats:
        """A point of the box near `beta` that sums to zero."""
        beta = np.clip(beta, self.low, self.high)
        excess = beta.sum()
        # Shrinking the side that is in excess leaves zeros, and so sparsity, alone.
        end = self.low if excess > 0 else self.high
        room = beta - np.clip(0, *((end, beta) if excess > 0 else (beta, end)))
        if abs(room.sum()) < abs(excess):
            room = beta - end
        return beta - room * (excess / room.sum()) if excess else beta

    def intercept_range(self, beta: Floats, f: Floats) -> tuple[float, float]:
        """The least and greatest constant to add to `f` that the kinks' positions allow.

        At the optimum the two are equal unless no kink is free. Before it, the least is the larger.
        """
        wanted = self.target - self.soft * beta - f[self.row]
        slack = 1e-7 * self.width
        least = wanted[beta < self.high - slack].max(initial=-np.inf)
        greatest = wanted[beta > self.low + slack].min(initial=np.inf)
        return float(least), float(greatest)

    def centring(self, beta: Floats, f: Floats) -> float:
        """The shift to the middle of the optimal intercepts, as for the median of an even count."""
        least, greatest = self.intercept_range(beta, f)
        return (least + greatest) / 2 if -np.inf < least < greatest < np.inf else 0.0


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's answer, for `certificate.certify` to judge."""

    beta: Floats  # one a kink
    coef: Floats  # on the features, or on the rows of K
    intercept: float
    f: Floats  # f on each row
    squared_norm: float  # |w|^2
    mismatch: float  # |w - Phi' beta|^2, where w is kept apart from beta
    iterations: int

    @classmethod
    def from_dual(
        cls, problem: Problem, beta: Floats, products: Floats, intercept: float, iterations: int
    ) -> "Solution":
        """For a solver that works on K: `products` is K times the rows' sums of `beta`."""
        coef = problem.by_row(beta)
        intercept += problem.centring(beta, products + intercept)
        norm = float(coef @ products)
        return cls(beta, coef, intercept, products + intercept, norm, 0.0, iterations)


@dataclass(frozen=True, eq=False)
class Start:
    """A guess at the solution. Each solver takes from it what it can use."""

    f: Floats
    beta: Floats | None = None

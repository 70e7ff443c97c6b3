"""The QP with one rounded kink a row, by conjugate gradients, where no face of the box binds.

It is then ``(K + D) beta + b = target`` with ``sum(beta) = 0``. A step costs one product with K. A
low-rank map of K preconditions it, so that the steps hardly grow in number with the rows.
"""

from collections.abc import Callable

import numpy as np

from svcr_stats.arrays import Floats, weighted_gram
from svcr_stats.progress import progress_bar
from svcr_stats.qp.problem import Problem, Solution, Start

_MAX_STEPS = 500
_ENOUGH = 1e-3  # of its first gap, for a round that Newton's next will replace


class ConjugateSolver:
    def __init__(self, product: Callable[[Floats], Floats], features: Floats, rest: Floats) -> None:
        """`rest` is the part of K's diagonal that `features` leave out."""
        self.product, self.features, self.rest = product, features, rest
        self.last = np.zeros(len(rest)), np.zeros(len(rest))

    def solve(self, problem: Problem, start: Start | None, tolerance: float) -> Solution:
        """The answer may lie outside the box, or be short of `tolerance` while it is far to go."""
        beta, products = self.last
        if start is not None and start.beta is not None and start.beta is not beta:
            beta = start.beta - start.beta.mean()
            products = self.product(beta)
        soft, precondition = problem.soft, self._preconditioner(problem.soft)
        direction, before, first = np.zeros(len(beta)), 1.0, 0.0
        with progress_bar("Solving", unit=" steps") as bar:
            for step in range(_MAX_STEPS):  # noqa: B007 (it is returned)
                residual = problem.target - soft * beta - products
                residual -= (intercept := np.average(residual, weights=1 / soft))
                energy = beta @ products + beta @ (soft * beta)
                gap = residual @ (residual / soft) / (energy + 1e-300)
                first = first or min(float(gap), 1.0)
                if gap <= max(tolerance / 10, _ENOUGH * first):
                    break
                preferred = precondition(residual)
                size = float(residual @ preferred)
                direction, before = preferred + size / before * direction, size
                moved = self.product(direction)
                length = size / (direction @ (moved + soft * direction))
                beta, products = beta + length * direction, products + length * moved
                bar.update()
        self.last = beta, products
        norm = float(beta @ products)
        return Solution(beta, beta, intercept, products + intercept, norm, 0.0, step)

    def _preconditioner(self, soft: Floats) -> Callable[[Floats], Floats]:
        """By Woodbury's identity, and then made to sum to zero."""
        weight, features = 1 / (soft + self.rest), self.features
        # numpy's LAPACK, like the products: scipy's own threads would compete with them.
        core = np.linalg.inv(weighted_gram(features, weight) + np.eye(features.shape[1]))

        def inverse(right: Floats) -> Floats:
            return weight * (right - features @ (core @ ((weight * right) @ features)))

        level = inverse(np.ones(len(soft)))
        return lambda right: (found := inverse(right)) - level * (found.sum() / level.sum())

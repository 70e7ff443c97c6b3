"""The box QP on a whole kernel matrix, for few rows or more columns than rows."""

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.qp.cholesky import cholesky_solver
from svcr_stats.qp.interior import Step, interior_point
from svcr_stats.qp.problem import Problem, Solution


class DenseSolver:
    """``f = K alpha + b``, with ``coef = (alpha, b)``."""

    def __init__(self, gram: Floats) -> None:
        self.gram = gram
        self.size = len(gram) + 1

    def solve(self, problem: Problem) -> Solution:
        if problem.is_smooth and problem.in_box((found := self._ridge(problem))[0]):
            beta, coef, iterations = found
        else:
            beta, coef, iterations = interior_point(problem, self)
        products = self.gram @ problem.by_row(beta)
        return Solution.from_dual(problem, beta, products, coef[-1], iterations)

    def _ridge(self, problem: Problem) -> tuple[Floats, Floats, int]:
        """The solution if no face binds."""
        coef = self.factor(1 / problem.soft)(np.zeros(self.size), problem.target / problem.soft)[0]
        return coef[:-1], coef, 1

    def factor(self, weight: Floats) -> Step:
        matrix = self.gram.copy()
        matrix.flat[:: self.size] += 1 / weight
        solve = cholesky_solver(matrix)
        heavy = weight * self.gram.diagonal() > 1
        level = solve(np.ones(len(weight)))

        def step(coef: Floats, dual: Floats) -> tuple[Floats, Floats]:
            alpha = coef[:-1]
            change = solve((dual - alpha) / weight)
            shift = (change.sum() + alpha.sum()) / level.sum()
            change -= shift * level
            f = self.f(np.append(change, shift))
            # A large weight would magnify that product's rounding, so there the balance gives f.
            f[heavy] = ((dual - alpha - change) / weight)[heavy]
            return np.append(change, shift), f

        return step

    def f(self, coef: Floats) -> Floats:
        return self.gram @ coef[:-1] + coef[-1]

    def penalty(self, coef: Floats, f: Floats) -> float:
        return float(abs(coef[:-1] @ (f - coef[-1])) / 2)

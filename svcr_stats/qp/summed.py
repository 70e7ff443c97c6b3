"""The QP with one rounded kink a row and no face, solved from sums over the rows.

It is then a ridge regression. Each row has the weight ``W = 1 / soft``, and at some `coef` its
``beta = W (target - f)``. The penalty is ``sum(ridge * coef^2) / 2``, with none on the intercept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.qp.certificate import Certificate
from svcr_stats.qp.factorisation import Curvature, Factorisation


@dataclass(frozen=True, eq=False)
class SummedProblem:
    coef: Floats
    score: Floats  # Phi' beta
    curvature: Curvature
    loss: float  # the sum of beta^2 / 2W
    size: float  # the sum of the rows' costs
    spread: float  # of the targets


@dataclass(frozen=True, eq=False)
class SummedSolution:
    problem: SummedProblem
    ridge: Floats
    factorisation: Factorisation
    step: Floats  # from the problem's `coef`
    decrement: float  # twice the fall in the objective

    @classmethod
    def of(cls, problem: SummedProblem, ridge: Floats) -> "SummedSolution":
        factorisation = problem.curvature.factor(ridge)
        step = factorisation.solve(gradient := problem.score - ridge * problem.coef)
        return cls(problem, ridge, factorisation, step, float(gradient @ step))

    def holding(self, places: Ints) -> "SummedSolution":
        """With these coefficients kept where they are, by multipliers that join the score."""
        along = self.along(places)
        multipliers = np.zeros(len(self.step))
        multipliers[places] = np.linalg.solve(along[places], self.step[places])
        problem = replace(self.problem, score=self.problem.score - multipliers)
        step = self.step - along @ multipliers[places]
        decrement = float((problem.score - self.ridge * problem.coef) @ step)
        return SummedSolution(problem, self.ridge, self.factorisation, step, decrement)

    def with_secants(self, secants: Sequence[tuple[Floats, Floats]]) -> "SummedSolution":
        """With the step of limited-memory BFGS, for a curvature that is only an estimate.

        Each secant is an earlier change in the coefficients, and the score's fall along it.
        """
        pairs = [(s, y) for s, fall in secants if s @ (y := fall + self.ridge * s) > 0]
        step, shares = self.problem.score - self.ridge * self.problem.coef, []
        for s, y in reversed(pairs):
            shares.append(s @ step / (s @ y))
            step = step - shares[-1] * y
        step = self.factorisation.solve(step)
        for (s, y), share in zip(pairs, reversed(shares), strict=True):
            step = step + (share - y @ step / (s @ y)) * s
        return replace(self, step=step)

    def along(self, places: Ints) -> Floats:
        """These columns of the inverse curvature."""
        return self.factorisation.solve(1.0 * (np.arange(len(self.step))[:, None] == places))

    @property
    def coef(self) -> Floats:
        return self.problem.coef + self.step

    @property
    def certificate(self) -> Certificate:
        """For the loss that the QP stands in for, at the round's start.

        The solution's betas are feasible in the dual, and the slack that they leave at the start is
        the fall in the objective. So the gap is small only once the rounds have stopped moving.
        """
        problem, ridge = self.problem, self.ridge
        excess = problem.score - problem.curvature.times(self.step) - ridge * self.coef
        objective = problem.loss + (ridge @ problem.coef**2 - self.decrement) / 2
        mismatch, imbalance = np.sum(excess[1:] ** 2 / ridge[1:]), abs(excess[0]) * problem.spread
        flat_loss = problem.size * problem.spread
        return Certificate.of(objective, self.decrement / 2, mismatch, imbalance, flat_loss)

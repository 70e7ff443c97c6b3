"""Mehrotra's primal-dual interior-point iteration for the box QP.

Each Newton step is a weighted ridge regression. A `System` solves that, on the p x p normal
equations or on the n x n kernel matrix, and the iteration is the same for both.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.qp.problem import Problem

MAX_ITERATIONS = 100
_PRECISION = 1e-11

Step = Callable[[Floats, Floats], tuple[Floats, Floats]]


class System(Protocol):
    """The function class. `coef` is its parameter vector, which ends with the intercept."""

    size: int

    def factor(self, weight: Floats) -> Step:
        """Prepare ``step(coef, dual) -> (change in coef, change in f)``.

        The change balances the penalty's gradient against ``dual - weight * change in f``.
        """

    def f(self, coef: Floats) -> Floats: ...

    def penalty(self, coef: Floats, f: Floats) -> float: ...


def interior_point(problem: Problem, system: System) -> tuple[Floats, Floats, int]:
    """Return beta, the system's coefficients and the number of iterations."""
    row, soft, width, spread = problem.row, problem.soft, problem.width, problem.spread
    target = problem.target - problem.centre

    # Start inside the box, with f from a ridge regression on the targets.
    inset = width / (2 + soft * width / spread)
    beta = np.clip(0, problem.low + inset, problem.high - inset)
    above, below = beta - problem.low, problem.high - beta
    weight = inset / spread
    step = system.factor(problem.by_row(weight))
    coef, f = step(np.zeros(system.size), problem.by_row(weight * target))
    residual = target - f[row] - soft * beta
    cushion = (np.average(np.abs(residual), weights=inset) + 0.01 * spread) * inset / 2
    # z and y are the multipliers of the lower and the upper face of the box.
    z, y = np.maximum(-residual, 0) + cushion / above, np.maximum(residual, 0) + cushion / below

    floor = 1e-16 * width.sum() * spread
    infeasibility, iteration, polishing = 1.0, 0, 0
    history: list[float] = []
    while iteration < MAX_ITERATIONS:
        residual = target - f[row] - soft * beta
        slackness = np.sum(above * z + below * y)
        objective = system.penalty(coef, f) + np.sum(np.abs(beta * residual) + soft * beta**2)
        if slackness <= _PRECISION * objective + floor and infeasibility < 1e-12:
            gap = problem.loss(f + problem.centre) - np.sum(beta * (residual + soft * beta / 2))
            polishing += 1
            if gap <= 10 * (_PRECISION * objective + floor) or polishing > 3:
                break
        iteration += 1
        # Mehrotra's steps can cycle on a QP. A plain step back towards the central path ends that.
        stalled = iteration > 10 and slackness > history[-4] / 2
        history.append(slackness)
        z_rate, y_rate = z / above, y / below
        # A proximal term caps the weights, which would otherwise swamp the penalty's digits.
        proximal = 1e-10 * spread / (np.abs(beta).max() + 1e-6 * width.max())
        weight = 1 / (soft + z_rate + y_rate + proximal)
        step = system.factor(problem.by_row(weight))
        # The path keeps each kink's slackness in proportion to its size.
        path = slackness / (2 * inset.sum()) * inset
        z_aim, y_aim = stalled * path / (3 * above), stalled * path / (3 * below)
        for predicting in (False,) if stalled else (True, False):
            drive = weight * (residual + z_aim - y_aim)
            d_coef, d_f = step(coef, problem.by_row(beta + drive))
            d_beta = drive - weight * d_f[row]
            dz, dy = z_aim - z - z_rate * d_beta, y_aim - y + y_rate * d_beta
            overshoot = -min((d_beta / above).min(), -(d_beta / below).max())
            overshoot = max(overshoot, -(dz / z).min(), -(dy / y).min())
            if predicting:
                length = 1 / max(overshoot, 1)
                move = length * d_beta
                z_next, y_next = z + length * dz, y + length * dy
                left = np.sum((above + move) * z_next + (below - move) * y_next)
                aim = (left / slackness) ** 3 * path
                z_aim, y_aim = (aim - d_beta * dz) / above, (aim + d_beta * dy) / below
        length = min(1, (0.9 if stalled else 0.995) / max(overshoot, 0.5))
        move = length * d_beta
        beta, above, below = beta + move, above + move, below - move
        z, y = z + length * dz, y + length * dy
        coef = coef + length * d_coef
        f = system.f(coef)
        infeasibility *= 1 - length
    coef[-1] += problem.centre
    return beta, coef, iteration

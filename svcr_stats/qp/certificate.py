"""The duality gap, which alone decides whether a solver has converged."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.qp.problem import Problem, Solution

TOLERANCE = 1e-6


@dataclass(frozen=True)
class Certificate:
    """The primal objective lies within ``gap`` of the optimum, as a share of itself."""

    objective: float
    gap: float

    def holds(self, tolerance: float = TOLERANCE) -> bool:
        return self.gap <= tolerance

    @classmethod
    def of(
        cls, objective: float, slack: float, mismatch: float, imbalance: float, flat_loss: float
    ) -> "Certificate":
        """Primal less dual, in terms that are each at least zero and do not cancel.

        They are the kinks' complementary `slack`, the `mismatch` ``|w - Phi' beta|^2``, and the
        `imbalance` ``|sum(beta)|`` in the units of f. A perfect fit has no relative error, so the
        least yardstick is a millionth of a flat f's loss.
        """
        gap = abs(slack) + mismatch / 2 + imbalance
        return cls(objective, float(gap / max(objective, 1e-6 * flat_loss)))


def certify(problem: Problem, solution: Solution) -> Certificate:
    beta, f = solution.beta, solution.f
    loss = problem.loss(f)
    objective = solution.squared_norm / 2 + loss
    slack = 1e-9 * np.maximum(problem.high, -problem.low)
    in_box = np.all((problem.low - slack <= beta) & (beta <= problem.high + slack))
    if not (in_box and abs(beta.sum()) <= slack.sum()):
        return Certificate(objective, np.inf)
    earned = np.sum(beta * (problem.target - f[problem.row] - problem.soft * beta / 2))
    imbalance = abs(beta.sum()) * problem.spread
    flat_loss = problem.width.sum() * problem.spread
    return Certificate.of(objective, loss - earned, solution.mismatch, imbalance, flat_loss)

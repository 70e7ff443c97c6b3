"""One fit at given settings: a QP for the paper's loss, or a few for the corrected one."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.errors.model import ErrorModel
from svcr_stats.fitting.loss import CorrectedLoss, paper_problem
from svcr_stats.fitting.options import Options
from svcr_stats.fitting.solver_choice import Space
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel
from svcr_stats.qp.certificate import Certificate
from svcr_stats.qp.problem import Start

MAX_ROUNDS = 50
_WALLS_AFTER = 4  # rounds


@dataclass(frozen=True, eq=False)
class Trained:
    expansion: KernelExpansion
    f: Floats
    dual: Floats  # one a row, in the response's units
    psi: Floats  # one a kink, per unit of C, to start another fit from
    certificate: Certificate
    solver: str
    settled: bool
    cost: float  # C in the response's units


class Trainer:
    """Fits one sample under one kernel, for any C and error law.

    A fold's trainer is given the `tolerance` that it needs, and will solve many related problems.
    """

    def __init__(
        self, sample: Sample, kernel: Kernel, options: Options, tolerance: float | None = None
    ) -> None:
        self.sample, self.y, self.epsilon = sample, sample.target, options.epsilon
        self.space = Space(sample, kernel, options, tolerance)
        # Dividing the response by its spread is the same as multiplying C by it.
        self.unit = self.y.centre_and_spread(sample.weights)[1] if options.standardize else 1.0
        self.precision = 20 * tolerance if tolerance else 1e-6

    def train(
        self,
        C: float,
        errors: ErrorModel | None,
        f: Floats | None = None,
        psi: Floats | None = None,
    ) -> Trained:
        """The paper's fit, or with `errors` the corrected one, from a guess at `scores`."""
        unit_cost = C * self.unit
        cost = unit_cost * self.sample.weights
        loss = None
        if errors is None:
            problem = paper_problem(self.y, cost, self.epsilon)
        else:
            assert f is not None
            loss = CorrectedLoss(
                self.y, self.epsilon, errors.distribution, errors.scale(self.sample.X)
            )
            problem = loss.problem(cost, f)
        beta = None if psi is None else psi * unit_cost
        dual, rounds = None, 0
        while True:
            rounds += 1
            beta = beta if beta is not None and len(beta) == len(problem) else None
            start = None if f is None else Start(f, beta)
            solution, certificate = self.space.solve(problem, start)
            beta, reached = solution.beta, problem.by_row(solution.beta)
            if loss is None or f is None:
                settled = True
                break
            # The rounds have settled when the rounded kinks pull as the bowls would.
            modelled = problem.by_row(problem.psi(solution.f))
            error = np.abs(modelled - cost * loss.psi(solution.f))[loss.censored].sum()
            settled = bool(error <= self.precision * np.abs(beta).sum() + 1e-10 * cost.sum())
            if settled or rounds == MAX_ROUNDS:
                break
            if dual is None:
                dual, f = reached, solution.f
            else:
                dual, f = _descend(loss, cost, (dual, f), (reached, solution.f))
            problem = loss.problem(cost, f, walled=rounds >= _WALLS_AFTER)
        return Trained(
            expansion=self.space.expansion(solution),
            f=solution.f,
            dual=reached,
            psi=beta / unit_cost,
            certificate=certificate,
            solver=self.space.method,
            settled=settled,
            cost=unit_cost,
        )


def _descend(
    loss: CorrectedLoss, cost: Floats, old: tuple[Floats, Floats], new: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    """The best (dual, scores) on the way from `old` to `new`, in case Newton's step overshot."""
    d_dual, d_f = new[0] - old[0], new[1] - old[1]

    def rising(length: float) -> bool:
        force = cost * loss.psi(old[1] + length * d_f)
        return bool((old[0] + length * d_dual - force) @ d_f > 0)

    if not rising(0.75):
        return new
    short, long = 0.0, 0.75
    for _ in range(8):
        length = (short + long) / 2
        short, long = (short, length) if rising(length) else (length, long)
    return old[0] + long * d_dual, old[1] + long * d_f

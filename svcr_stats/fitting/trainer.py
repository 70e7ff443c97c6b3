"""A fixed kernel's fit at a given C: a QP for the paper's loss, or Newton's rounds of it."""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.space import Space
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel, Linear
from svcr_stats.penalised.loss import AveragedLoss, paper_problem
from svcr_stats.penalised.rounds import MAX_ROUNDS, FixedRidge, Rounds, newton, step_length
from svcr_stats.qp.certificate import Certificate
from svcr_stats.qp.problem import Solution, Start
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Table
from svcr_stats.specification.options import Options

# How far the QP's psi may be from the loss's, as a share of their size. Newton's method reaches the
# first at little cost; scoring, after late entry, may run out of rounds at the second.
_PRECISION, _CLOSE_ENOUGH = 1e-8, 1e-6


@dataclass(frozen=True, eq=False)
class Solved:
    expansion: KernelExpansion
    certificate: Certificate
    solver: str
    settled: bool
    cost: float  # C in the response's units

    @classmethod
    def by_rounds(
        cls, table: Table, expansion: KernelExpansion, rounds: Rounds[FixedRidge], cost: float
    ) -> "Solved":
        """The rounds' objective is per unit of cost and of count."""
        certificate = rounds.last.certificate
        objective = certificate.objective * cost / table.layout.count_of_weight
        return cls(expansion, Certificate(objective, certificate.gap), "sums", rounds.settled, cost)


@dataclass(frozen=True, eq=False)
class Trained(Solved):
    f: Floats  # the linear predictor on each row
    dual: Floats  # one a row, in the response's units
    psi: Floats  # one a kink, per unit of C, to start another fit from


class Trainer:
    """Fits one sample under one kernel, for any C and error model.

    A fold's trainer is given the `tolerance` that it needs, and will solve many related problems.
    """

    def __init__(
        self, sample: Sample, kernel: Kernel, options: Options, tolerance: float | None = None
    ) -> None:
        self.sample, self.y, self.epsilon = sample, sample.target, options.epsilon
        self.space = Space(sample, kernel, options, tolerance)
        # Dividing the response by its spread is the same as multiplying C by it.
        self.unit = self.y.centre_and_spread(sample.weights)[1] if options.standardize else 1.0
        self.precision = 20 * tolerance if tolerance else _PRECISION
        is_lines = isinstance(kernel, Linear) and self.space.method == "features"
        self.lines = Table.of(sample) if is_lines and options.solves_by_sums else None

    def train(
        self,
        C: float,
        errors: ErrorModel | None,
        f: Floats | None = None,
        psi: Floats | None = None,
    ) -> Trained:
        """The paper's fit, or with `errors` the default, from a guess at `f` and `psi`."""
        unit_cost = C * self.unit
        if self.lines and errors and f is not None:
            return self._by_sums(self.lines, errors, f, unit_cost)
        cost = unit_cost * self.sample.weights
        start = None if f is None else Start(f, None if psi is None else psi * unit_cost)
        if errors is None:
            problem = paper_problem(self.y, cost, self.epsilon)
            solution, certificate = self.space.solve(problem, start)
            dual, settled = problem.by_row(solution.beta), True
        else:
            assert start is not None
            loss = AveragedLoss(self.sample, errors, self.epsilon)
            solution, certificate, settled = self._rounds(loss, cost, start)
            dual = solution.beta
        solved = self.space.expansion(solution), certificate, self.space.method, settled, unit_cost
        return Trained(*solved, f=solution.f, dual=dual, psi=solution.beta / unit_cost)

    def _by_sums(self, table: Table, errors: ErrorModel, f: Floats, cost: float) -> Trained:
        """Lines are one block of the penalised fit, with this ridge. They start nearest to `f`."""
        gram, products = table.chunks.total(lambda c: (c.design.T @ c.design, f[c.rows] @ c.design))
        ridge = np.append(0, np.full(len(gram) - 1, table.layout.count_of_weight / cost))
        start = np.linalg.solve(gram + np.diag(1e-6 * np.sign(ridge)), products)
        rounds = newton(table, errors, self.epsilon, start, FixedRidge(ridge, is_large=False))
        intercept, slopes = rounds.coef[0], rounds.coef[1:]
        expansion = KernelExpansion(table.layout.scaling, Linear(), None, slopes, intercept)
        solved = Solved.by_rounds(table, expansion, rounds, cost)
        f = expansion(self.sample.X)
        loss = AveragedLoss(self.sample, errors, self.epsilon)
        psi = self.sample.weights * loss.derivatives(f)[0]
        return Trained(**vars(solved), f=f, dual=cost * psi, psi=psi)

    def _rounds(
        self, loss: AveragedLoss, cost: Floats, start: Start
    ) -> tuple[Solution, Certificate, bool]:
        """Solve Newton's QP until its kinks have the loss's psi at their own solution."""
        f, beta, dual = start.f, start.beta, None
        derivatives = loss.derivatives(f)
        for _ in range(MAX_ROUNDS):
            problem = loss.problem(cost, f, *derivatives)
            solution, certificate = self.space.solve(problem, Start(f, beta))
            beta, derivatives = solution.beta, loss.derivatives(solution.f)
            misfit = problem.psi(solution.f) - cost * derivatives[0]
            is_solved = certificate.holds(self.space.tolerance) or self.space.method != "cg"
            error = (np.abs(misfit).sum() - 1e-10 * cost.sum()) / (np.abs(beta).sum() + 1e-100)
            # The loss's own gap has the slack of each row whose psi is not its kink's.
            slack = problem.soft @ misfit**2 / 2 / max(certificate.objective, 1e-300)
            certificate = replace(certificate, gap=certificate.gap + slack)
            if is_solved and error <= self.precision:
                return solution, certificate, True
            # The guess need not be a function of this kernel, so the first step is taken whole.
            if dual is None:
                length, dual = 1.0, beta
            else:
                length = _dual_step(loss, cost, dual, f, solution, derivatives[0])
                dual = dual + length * (beta - dual)
            f = f + length * (solution.f - f)
            if length < 1:
                derivatives = loss.derivatives(f)
        return solution, certificate, bool(is_solved and error <= _CLOSE_ENOUGH)


def _dual_step(
    loss: AveragedLoss, cost: Floats, dual: Floats, f: Floats, goal: Solution, psi: Floats
) -> float:
    """How far to go from (`dual`, `f`) to `goal`, where the loss has `psi`, if that overshoots.

    Along the way, the objective's slope is ``(dual - cost * psi)'(change in f)``.
    """
    d_dual, d_f = goal.beta - dual, goal.f - f

    def slope(length: float) -> float:
        multipliers = cost * loss.derivatives(f + length * d_f)[0]
        return float((dual + length * d_dual - multipliers) @ d_f)

    return step_length(slope, (goal.beta - cost * psi) @ d_f)

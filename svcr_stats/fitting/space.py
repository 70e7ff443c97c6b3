"""A sample's rows under a fixed kernel: the dual solvers, and the function that they find."""

from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import COMPILED_ROWS, Clinical, Kernel, Linear, Precomputed, Rbf
from svcr_stats.kernels.lowrank import low_rank
from svcr_stats.qp.certificate import TOLERANCE, Certificate, certify
from svcr_stats.qp.conjugate import ConjugateSolver
from svcr_stats.qp.dense import DenseSolver
from svcr_stats.qp.features import FeatureSolver
from svcr_stats.qp.problem import Problem, Solution, Start
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Scaling
from svcr_stats.specification.options import Options
from svcr_stats.specification.solver_choice import MAX_CACHED_ROWS, RANK, choose_solver
from svcr_stats.threads import cached_property

# An exact fit's time grows with the square of the rows. At these sizes, for the default loss and
# the paper's, it has reached a low-rank fit's. That takes over if it nearly matches the kernel.
LOW_RANK_ROWS = {True: 12_000, False: 130_000}
MAX_UNEXPLAINED = 0.01
_PRECONDITIONER_RANK, _TRIAL_ROWS = 150, 4000


def scaling_for(sample: Sample, kernel: Kernel, options: Options) -> Scaling:
    if isinstance(kernel, Clinical):
        return Scaling.of(sample.X, sample.weights, "range")
    scaled = options.standardize and not isinstance(kernel, Precomputed)
    return Scaling.of(sample.X, sample.weights, "sd" if scaled else "none")


class _Gram:
    """The kernel matrix: held whole if it is small, and otherwise computed as needed."""

    def __init__(self, kernel: Kernel, rows: Floats, points: Floats) -> None:
        self.kernel, self.rows, self.points = kernel, rows, points
        # The RBF kernel's products are compiled, and soon quicker than filling its matrix.
        self.cached = len(rows) <= (COMPILED_ROWS if isinstance(kernel, Rbf) else MAX_CACHED_ROWS)

    @cached_property
    def whole(self) -> Floats:
        return self.kernel(self.rows, self.points)

    def block(self, rows: Ints) -> Floats:
        if not self.cached:
            return self.kernel.block(self.rows[rows], self.points[rows])
        if np.array_equal(rows, np.arange(len(self.rows))):
            return self.whole
        return self.whole[rows].take(rows, axis=1)

    def matvec(self, rows: Ints, columns: Ints, coef: Floats) -> Floats:
        if not (len(rows) and len(columns)):
            return np.zeros(len(rows))
        if self.cached:
            return np.asarray(self.whole @ np.bincount(columns, coef, len(self.rows)))[rows]
        return self.kernel.matvec(self.rows[rows], self.points[columns], coef)


class Space:
    """A sample's rows under a kernel. It keeps kernel values from one solve to the next."""

    def __init__(
        self, sample: Sample, kernel: Kernel, options: Options, tolerance: float | None
    ) -> None:
        self.kernel = kernel
        self.scaling = scaling_for(sample, kernel, options)
        self.rows = self.scaling(sample.X)
        self.points = kernel.as_points(self.rows, sample.positions)
        self.automatic = options.solver == "auto"
        self.method = choose_solver(kernel, sample.X.shape, options, repeated=bool(tolerance))
        self.tolerance = tolerance or TOLERANCE
        self.gram = _Gram(kernel, self.rows, self.points)
        is_large = len(sample) > LOW_RANK_ROWS[options.debias]
        if self.automatic and self.method in ("cg", "smo") and is_large:
            some = slice(None, None, len(sample) // _TRIAL_ROWS + 1)
            rows, points = self.rows[some], self.points[some]
            left = low_rank(kernel, rows, points, RANK, options.seed).unexplained
            if left.sum() < MAX_UNEXPLAINED * kernel.own_values(rows, points).sum():
                self.method = "lowrank"
        if self.method == "lowrank":
            self.map = low_rank(kernel, self.rows, self.points, RANK, options.seed)

    @cached_property
    def _features(self) -> FeatureSolver:
        explicit = self.method == "features"
        return FeatureSolver(self.kernel.features(self.rows) if explicit else self.map.features)

    @cached_property
    def _conjugate(self) -> ConjugateSolver:
        mapped = low_rank(self.kernel, self.rows, self.points, _PRECONDITIONER_RANK, 0)
        rows = np.arange(len(self.rows))
        matvec = partial(self.gram.matvec, rows, rows)
        return ConjugateSolver(matvec, mapped.features, mapped.unexplained)

    def solve(self, problem: Problem, start: Start | None) -> tuple[Solution, Certificate]:
        # SMO crawls on an ill-conditioned kernel, which the interior point does not mind. It gives
        # way once it has spent about what the interior point would.
        can_give_way = self.automatic and problem.n <= MAX_CACHED_ROWS
        if self.method == "cg":
            solution = self._conjugate.solve(problem, start, self.tolerance)
            if problem.in_box(solution.beta):
                return solution, certify(problem, solution)
            start = Start(solution.f, solution.beta)
        if self.method in ("smo", "cg"):
            from svcr_stats.qp.smo import SmoSolver

            budget = 30 + problem.n // 8 if can_give_way else 20_000
            solution = SmoSolver(self.gram, budget).solve(problem, start, self.tolerance)
        elif self.method == "dense":
            solution = DenseSolver(self.gram.whole).solve(problem)
        else:
            solution = self._features.solve(problem, start)
        certificate = certify(problem, solution)
        if self.method in ("smo", "cg") and can_give_way and not certificate.holds(self.tolerance):
            self.method = "dense"
            return self.solve(problem, start)
        return solution, certificate

    def expansion(self, solution: Solution) -> KernelExpansion:
        coef, points = solution.coef, None
        if self.method == "lowrank":
            coef, points = self.map.whitening @ coef, self.map.landmarks
        elif self.method != "features":
            support = np.abs(coef) > 1e-11 * np.abs(coef).max()
            coef, points = coef[support], self.points[support]
        if points is not None and isinstance(self.kernel, Linear):
            coef, points = coef @ self.kernel.features(points), None
        return KernelExpansion(self.scaling, self.kernel, points, coef, solution.intercept)

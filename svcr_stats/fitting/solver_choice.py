"""The choice of solver by the problem's shape, and the function that its solution defines."""

from functools import cached_property, partial

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Scaling
from svcr_stats.fitting.options import Options
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import COMPILED_ROWS, Clinical, Kernel, Linear, Precomputed, Rbf
from svcr_stats.kernels.learned import Learned
from svcr_stats.kernels.lowrank import low_rank
from svcr_stats.qp.certificate import TOLERANCE, Certificate, certify
from svcr_stats.qp.conjugate import ConjugateSolver
from svcr_stats.qp.dense import DenseSolver
from svcr_stats.qp.features import FeatureSolver
from svcr_stats.qp.problem import Problem, Solution, Start

MAX_FEATURES = 500
MAX_DENSE_ROWS = 500
MAX_CACHED_ROWS = 4_000
# An exact fit's time grows with the square of the rows. At these sizes, for the default loss and
# the paper's, it has reached a low-rank fit's. That takes over if it nearly matches the kernel.
LOW_RANK_ROWS = {True: 12_000, False: 130_000}
MAX_UNEXPLAINED = 0.01
MAX_EXACT_ROWS = {True: 50_000, False: 250_000}  # where an exact fit takes some minutes
RANK, _PRECONDITIONER_RANK, _TRIAL_ROWS = 600, 150, 4000
MAX_BYTES = 4e9  # for one matrix


def scaling_for(sample: Sample, kernel: Kernel, options: Options) -> Scaling:
    if isinstance(kernel, Clinical):
        return Scaling.of(sample.X, sample.weights, "range")
    scaled = options.standardize and not isinstance(kernel, Precomputed)
    return Scaling.of(sample.X, sample.weights, "sd" if scaled else "none")


def has_small_map(kernel: Kernel, shape: tuple[int, ...]) -> bool:
    """Whether explicit features are cheaper than the kernel matrix."""
    n, p = shape
    return kernel.feature_count(p) <= (
        n if isinstance(kernel, Linear | Learned) else min(n, MAX_FEATURES)
    )


def _choose(kernel: Kernel, shape: tuple[int, ...], options: Options, *, repeated: bool) -> str:
    n, p = shape
    if options.solver != "auto" and p:
        return options.solver
    if has_small_map(kernel, shape):
        return "features"
    if isinstance(kernel, Learned):
        return "dense"
    # A fold solves many related problems. For the paper's sharp kinks, SMO's warm starts then win.
    if n <= MAX_DENSE_ROWS and (options.debias or not repeated):
        return "dense"
    return "lowrank" if n > MAX_EXACT_ROWS[options.debias] else "cg" if options.debias else "smo"


def check_size(kernel: Kernel, shape: tuple[int, ...], options: Options) -> None:
    """Refuse, before any work, a solver that does not suit the kernel or fit in memory."""
    (n, p), method = shape, _choose(kernel, shape, options, repeated=False)
    width = {"features": kernel.feature_count(p), "dense": n, "smo": 0, "cg": 0, "lowrank": RANK}[
        method
    ]
    if width == np.inf:
        raise ValueError('solver="features" needs the linear or the polynomial kernel.')
    size = 8 * max(n, width) * width
    if size > MAX_BYTES and not (isinstance(kernel, Linear) and width == p <= n):
        way_out = "Fit a subset of the rows" if options.solver == "auto" else 'Use solver="auto"'
        raise ValueError(
            f'solver="{method}" needs a matrix of {size / 1e9:,.1f} GB for {n:,} rows, over the '
            f"limit of {MAX_BYTES / 1e9:g} GB. {way_out}."
        )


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
            return self.kernel(self.rows[rows], self.points[rows])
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
        self.method = _choose(kernel, sample.X.shape, options, repeated=bool(tolerance))
        self.tolerance = tolerance or TOLERANCE
        self.gram = _Gram(kernel, self.rows, self.points)
        if (
            self.automatic
            and self.method in ("cg", "smo")
            and len(sample) > LOW_RANK_ROWS[options.debias]
        ):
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
        return ConjugateSolver(
            partial(self.gram.matvec, rows, rows), mapped.features, mapped.unexplained
        )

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
        if points is not None and isinstance(self.kernel, Linear | Learned):
            coef, points = coef @ self.kernel.features(points), None
        return KernelExpansion(self.scaling, self.kernel, points, coef, solution.intercept)

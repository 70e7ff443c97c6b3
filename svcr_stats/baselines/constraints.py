"""The constraint-classification SVM (the paper's section 3.2)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.baselines import ranker
from svcr_stats.baselines.ranker import RankerResults, fit_ranker, pair_curvature, pair_sum
from svcr_stats.formula.reader import read_formula, split_reading
from svcr_stats.metrics.pairs import Pairs, smaller_before
from svcr_stats.qp.cholesky import cholesky_solver
from svcr_stats.qp.features import FeatureSolver
from svcr_stats.qp.interior import MAX_ITERATIONS, Step, interior_point
from svcr_stats.qp.problem import Problem

_MAX_PLANES = 2000
_FEW_FEATURES = 60


def ccsvm(formula: Any, data: Any = None, **options: Any) -> RankerResults:
    """A ranking SVM: ``|w|^2 / 2 + C * sum of max(0, 1 - f(later) + f(earlier))`` over pairs.

    Each comparable pair counts once, weighted by the product of its rows' weights. A linear or
    small polynomial kernel takes any number of rows, in O(n log n) a step. Any other takes at most
    1,000. The options are `svcr`'s; C is chosen by cross-validated RankScore unless it is given.
    """
    sample = read_formula(formula, data, **split_reading(options))
    return fit_ranker("CC-SVM", _solve, sample, options)


def _solve(
    features: Floats, pairs: Pairs, weights: Floats, costs: Sequence[float], tolerance: float
) -> Iterator[tuple[Floats, bool]]:
    if not pairs.total(weights, weights):
        return ((np.zeros(features.shape[1]), True) for _ in costs)
    # Cutting planes crawl among many features, where a small problem can afford its pairs.
    if features.shape[1] > _FEW_FEATURES and len(features) <= ranker.MAX_KERNEL_ROWS:
        system = _PairSystem(features, pairs)
        return (system.solve(C, weights) for C in costs)
    planes = _Planes(features, pairs, weights)
    return (planes.solve(C, tolerance) for C in costs)


class _Planes:
    """The mean loss over pairs, known through its tangent planes (Joachims 2006).

    Quasi-Newton steps find planes near the optimum. Their envelope bounds the objective from below,
    which certifies the result, and its minimum is where the next plane is taken.
    """

    def __init__(self, features: Floats, pairs: Pairs, weights: Floats) -> None:
        self.features, self.pairs = features - features.mean(axis=0), pairs
        self.total = pairs.total(weights, weights)
        self.weights = weights[pairs.row]
        self.best = np.zeros(features.shape[1])
        self.slopes: list[Floats] = []
        self.heights: list[float] = []

    def objective(self, w: Floats, cost: float) -> tuple[float, Floats]:
        row, earlier = self.pairs.row, self.pairs.is_earlier
        values = (self.features @ w)[row] + earlier
        # The weight of the pairs that each row is in and that miss their margin.
        as_later = smaller_before(-values, self.weights * earlier) * ~earlier
        as_earlier = smaller_before(values[::-1], (self.weights * ~earlier)[::-1])[::-1] * earlier
        psi = np.bincount(row, self.weights * (as_later - as_earlier), len(self.features))
        slope, height = psi @ self.features / self.total, self.weights @ as_later / self.total
        self.slopes.append(slope)
        self.heights.append(height)
        return w @ w / 2 / cost + height - slope @ w, w / cost - slope

    def solve(self, C: float, tolerance: float) -> tuple[Floats, bool]:
        from scipy.optimize import minimize

        cost = C * self.total
        options = {"gtol": tolerance / 10}
        found = minimize(self.objective, self.best, cost, "BFGS", jac=True, options=options)
        self.best, least = found.x, found.fun
        for _ in range(_MAX_PLANES):
            w, bound = self._envelope(cost)
            if least - bound <= tolerance * least:
                return self.best, True
            for point in (w, self.best + (w - self.best) / 5):
                value = self.objective(point, cost)[0]
                if value < least:
                    self.best, least = point, value
        return self.best, False

    def _envelope(self, cost: float) -> tuple[Floats, float]:
        """As the box QP: the intercept is the envelope's height, which a last kink charges for."""
        m = len(self.heights)
        low, high = np.append(np.zeros(m), -cost), np.append(np.full(m, 2 * cost), 0)
        problem = Problem(m + 1, np.arange(m + 1), np.append(self.heights, 0), low, high, 0 * low)
        slopes = np.vstack([self.slopes, np.zeros(len(self.best))])
        solution = FeatureSolver(slopes).solve(problem, None)
        bound = problem.target @ solution.beta - np.sum((solution.beta @ slopes) ** 2) / 2
        if m > 100 + 4 * len(self.best):
            kept = np.argsort(solution.f[:m] - self.heights)[: m * 2 // 3]
            self.slopes = [self.slopes[k] for k in kept]
            self.heights = [self.heights[k] for k in kept]
        return solution.coef, bound / cost


class _PairSystem:
    """The paper's classifier, with each pair once in each direction, for the interior point."""

    def __init__(self, features: Floats, pairs: Pairs) -> None:
        self.features, self.size = features, features.shape[1] + 1
        i, j = pairs.listed()
        self.i, self.j = np.concatenate([i, j]), np.concatenate([j, i])

    def solve(self, C: float, weights: Floats) -> tuple[Floats, bool]:
        label = np.repeat([1.0, -1.0], len(self.i) // 2)
        box = label * C / 2 * weights[self.i] * weights[self.j]
        m = len(label)
        problem = Problem(m, np.arange(m), label, np.minimum(box, 0), np.maximum(box, 0), 0 * box)
        _, coef, iterations = interior_point(problem, self)
        return coef[:-1], iterations < MAX_ITERATIONS

    def factor(self, weight: Floats) -> Step:
        features, i, j = self.features, self.i, self.j
        solve = cholesky_solver(np.eye(self.size - 1) + pair_curvature(features, i, j, weight))

        def step(coef: Floats, dual: Floats) -> tuple[Floats, Floats]:
            # By symmetry the intercept stays at zero.
            change = np.append(solve(pair_sum(features, i, j, dual) - coef[:-1]), 0)
            return change, self.f(change)

        return step

    def f(self, coef: Floats) -> Floats:
        scores = self.features @ coef[:-1]
        return np.asarray(scores[self.j] - scores[self.i])

    def penalty(self, coef: Floats, scores: Floats) -> float:
        return float(coef @ coef / 2)

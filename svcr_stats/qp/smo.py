"""The box QP for any kernel and many rows: sequential minimal optimisation in blocks.

The kinks that most violate optimality form a block. Its kernel matrix, the only one held, is small
enough to stay in the processor's cache while `compiled.smo` works on it. Kinks that sit firmly at
a face are shrunk away, and their f catches up in one pass before each check of the gap.
"""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.progress import progress_bar
from svcr_stats.qp import compiled
from svcr_stats.qp.certificate import certify
from svcr_stats.qp.problem import Problem, Solution, Start

MAX_PASSES = 60
_BLOCK = 1024
_MAX_BLOCKS = 400  # in one pass
_MAX_STEPS = 200_000  # on one block, after which Python can see a Ctrl-C


class Gram(Protocol):
    """A kernel matrix that need not exist as a whole."""

    def block(self, rows: Ints) -> Floats: ...
    def matvec(self, rows: Ints, columns: Ints, coef: Floats) -> Floats: ...


class SmoSolver:
    def __init__(self, gram: Gram, steps_per_kink: int) -> None:
        self.gram, self.steps_per_kink = gram, steps_per_kink

    def solve(self, problem: Problem, start: Start | None, tolerance: float) -> Solution:
        guess = np.zeros(len(problem)) if start is None or start.beta is None else start.beta
        beta = problem.feasible(guess)
        rows = np.arange(problem.n)
        products = self._matvec(rows, problem.by_row(beta))
        goal, steps = problem.spread * 0.1, 0
        with progress_bar("Solving", unit=" blocks") as bar:
            for _ in range(MAX_PASSES):
                solution = Solution.from_dual(problem, beta, products, 0.0, steps)
                solution = _with_best_intercept(problem, solution)
                gap = certify(problem, solution).gap
                budget = self.steps_per_kink * len(problem) - steps
                if gap <= tolerance or budget <= 0:
                    break
                bar.set_postfix(gap=f"{gap:.1e}", refresh=False)
                least, greatest = problem.intercept_range(beta, products)
                goal = min(goal, (least - greatest) * np.clip(tolerance / gap, 0.1, 0.5))
                before = beta
                beta, active, fresh, count = self._pass(problem, beta, products, goal, budget, bar)
                steps += count
                stale = np.setdiff1d(rows, active, assume_unique=True)
                products = products.copy()
                products[active] = fresh
                products[stale] += self._matvec(stale, problem.by_row(beta - before))
        return solution

    def _matvec(self, rows: Ints, coef: Floats) -> Floats:
        columns = np.flatnonzero(coef)
        return self.gram.matvec(rows, columns, coef[columns])

    def _pass(
        self, problem: Problem, beta: Floats, products: Floats, goal: float, budget: int, bar: Any
    ) -> tuple[Floats, Ints, Floats, int]:
        """Bring the violation among the kinks in play down to `goal`.

        Returns beta, the rows in play, their products with K, and the number of steps.
        """
        beta = beta.copy()
        wanted = problem.target - problem.soft * beta - products[problem.row]
        kinks = np.arange(len(beta))
        if len(beta) > 2 * _BLOCK:
            least, greatest = problem.intercept_range(beta, products)
            firm = (beta == problem.high) & (wanted > least)
            kinks = np.flatnonzero(~(firm | (beta == problem.low) & (wanted < greatest)))
        rows, position = np.unique(problem.row[kinks], return_inverse=True)
        low, high, soft = problem.low[kinks], problem.high[kinks], problem.soft[kinks]
        mine, wanted, fresh = beta[kinks], wanted[kinks], products[rows]
        steps, block = 0, np.arange(0)
        for _ in range(_MAX_BLOCKS):
            rising = np.where(mine < high, wanted, -np.inf)
            falling = np.where(mine > low, wanted, np.inf)
            violation = rising.max() - falling.min()
            if violation <= goal or steps >= budget:
                break
            free = (low < mine) & (mine < high) & (soft == 0)
            block = _next_block(rising, falling, free, block)
            moved = mine[block]
            own = rows[position[block]]
            box = soft[block], low[block], high[block]
            aim = goal if len(block) == len(kinks) else max(goal / 2, violation * 0.1)
            limit = min(_MAX_STEPS, budget)
            steps += compiled.smo(self.gram.block(own), *box, moved, wanted[block], aim, limit)
            change = moved - mine[block]
            mine[block] = moved
            shift = self._matvec(rows, np.bincount(own, change, problem.n))
            fresh += shift
            wanted -= shift[position]
            wanted[block] -= soft[block] * change
            bar.update()
        beta[kinks] = mine
        return beta, rows, fresh, steps


def _next_block(rising: Floats, falling: Floats, free: Bools, last: Ints) -> Ints:
    """The worst violators on each side, and the last block's free kinks, which they will move."""
    if len(rising) <= 2 * _BLOCK:
        return np.arange(len(rising))
    carried = last[free[last]][:_BLOCK]
    half = max(_BLOCK - len(carried), _BLOCK // 2) // 2
    rising, falling = rising.copy(), falling.copy()
    rising[carried], falling[carried] = -np.inf, np.inf
    worst = np.argpartition(-rising, half)[:half], np.argpartition(falling, half)[:half]
    return np.unique(np.concatenate([carried, *worst]))


def _with_best_intercept(problem: Problem, solution: Solution) -> Solution:
    """Shift f to where the kinks' psi sum to zero, which minimises the primal objective."""
    low, high = sorted(problem.intercept_range(solution.beta, solution.f))
    if not np.isfinite(high - low):
        low = high = low if np.isfinite(low) else high
    residual = problem.target - solution.f[problem.row]
    shift = compiled.balance(residual, problem.soft, problem.low, problem.high, low, high)
    return replace(solution, intercept=solution.intercept + shift, f=solution.f + shift)

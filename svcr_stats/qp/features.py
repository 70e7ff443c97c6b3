"""The box QP with ``K = Phi Phi'``, in time and memory linear in the rows.

A large problem is screened, after Portnoy and Koenker (1997): given a guess at f, kinks far from
a corner are fixed, the rest are solved, and any that were fixed wrongly are let back in.
"""

from collections.abc import Callable

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints, row_blocks, weighted_gram
from svcr_stats.qp.cholesky import cholesky_solver
from svcr_stats.qp.factorisation import squared_lengths
from svcr_stats.qp.interior import Step, interior_point
from svcr_stats.qp.problem import Problem, Solution, Start

_SCREEN_ABOVE = 12_000  # kinks
# A factorisation is made again once the weights have moved by this share, or after so many steps.
_STALE, _MOST_STEPS = 0.25, 8
# The steps stop when their squared length has fallen by the first factor, or is the second's share
# of the loss.
_ENOUGH, _EXACT = 1e-9, 1e-22


class _NormalEquations:
    """``f = design @ coef``, with the penalty ``coef' curvature coef / 2 - slope' coef``."""

    def __init__(self, design: Floats, curvature: Floats, slope: Floats) -> None:
        self.design, self.curvature, self.slope = design, curvature, slope
        self.size = design.shape[1]

    def factor(self, weight: Floats) -> Step:
        solve = cholesky_solver(self.curvature + weighted_gram(self.design, weight))

        def step(coef: Floats, dual: Floats) -> tuple[Floats, Floats]:
            change = solve(dual @ self.design + self.slope - self.curvature @ coef)
            return change, self.design @ change

        return step

    def f(self, coef: Floats) -> Floats:
        return self.design @ coef

    def penalty(self, coef: Floats, f: Floats) -> float:
        return float(coef[:-1] @ coef[:-1] / 2)


class FeatureSolver:
    def __init__(self, features: Floats) -> None:
        self.features = features
        # The intercept is free, so centring changes nothing but the conditioning.
        self.mean = features.mean(axis=0)
        self.ridge = np.diag(np.append(np.ones(len(self.mean)), 0))
        self._coef = np.zeros(len(self.ridge))  # of the last `_ridge`, from which the next starts
        self._factored: tuple[Floats, Callable[[Floats], Floats]] | None = None  # with its weights

    def solve(self, problem: Problem, start: Start | None) -> Solution:
        if problem.is_smooth and problem.in_box((found := self._ridge(problem))[0]):
            beta, coef, iterations = found
        elif len(problem) > max(_SCREEN_ABOVE, 100 * len(self.ridge)):
            beta, coef, iterations = self._screened(problem, start)
        else:
            beta, coef, iterations = self._whole(problem, np.arange(problem.n))
        w, f = coef[:-1], self._f(coef)
        shift = problem.centring(beta, f)
        mismatch = w - self._project(problem.by_row(beta))[:-1]
        intercept = float(coef[-1] - self.mean @ w + shift)
        norms = float(w @ w), float(mismatch @ mismatch)
        return Solution(beta, w, intercept, f + shift, *norms, iterations)

    def _design(self, rows: Ints, spare: int = 0) -> Floats:
        design = np.ones((len(rows) + spare, len(self.ridge)))
        for cut in row_blocks(len(rows)):
            design[: len(rows)][cut, :-1] = self.features[rows[cut]] - self.mean
        return design

    def _f(self, coef: Floats) -> Floats:
        return self.features @ coef[:-1] + (coef[-1] - self.mean @ coef[:-1])

    def _project(self, dual: Floats) -> Floats:
        return np.append(dual @ self.features - dual.sum() * self.mean, dual.sum())

    def _ridge(self, problem: Problem) -> tuple[Floats, Floats, int]:
        """The solution if no face binds, by conjugate gradients on the normal equations.

        Newton's rounds change the weights little, so one factorisation preconditions them all.
        """
        weight, coef = 1 / problem.soft, self._coef
        direction, before = np.zeros(len(coef)), 1.0
        if (
            self._factored is None
            or np.abs(weight - self._factored[0]).sum() > _STALE * weight.sum()
        ):
            self._factored = weight, self._solver(weight)
        beta = weight * (problem.target - self._f(coef))
        residual, first = self._project(beta) - self.ridge @ coef, 0.0
        for step in range(2 * _MOST_STEPS):
            if step == _MOST_STEPS:  # a few rows' weights have changed much
                self._factored, direction = (weight, self._solver(weight)), 0 * direction
            size = float(residual @ (preferred := self._factored[1](residual)))
            first = first or size
            if size <= max(_ENOUGH * first, _EXACT * (beta @ (beta / weight))):
                break
            direction, before = preferred + size / before * direction, size
            moved = weight * self._f(direction)
            change = self._project(moved) + self.ridge @ direction
            length = float(size / (direction @ change))
            coef, beta = coef + length * direction, beta - length * moved
            residual = residual - length * change
        self._coef = coef
        return beta, coef, 1

    def _solver(self, weight: Floats) -> Callable[[Floats], Floats]:
        matrix = self.ridge.copy()
        for cut in row_blocks(len(weight)):
            matrix[:-1, :-1] += weighted_gram(self.features[cut] - self.mean, weight[cut])
        matrix[-1] = matrix[:, -1] = self._project(weight)
        return cholesky_solver(matrix)

    def _whole(self, problem: Problem, rows: Ints) -> tuple[Floats, Floats, int]:
        system = _NormalEquations(self._design(rows), self.ridge, np.zeros(len(self.ridge)))
        return interior_point(problem, system)

    def _screened(self, problem: Problem, start: Start | None) -> tuple[Floats, Floats, int]:
        m, p = len(problem), len(self.ridge)
        if start is None:
            size = int(min((m * p) ** (2 / 3) / 2, m / 5))
            f, kept = self._pilot(problem, size), int(1.5 * m * np.sqrt(p / size))
        else:
            f, kept = start.f, int(4 * np.sqrt(m * p))
        residual = problem.target - f[problem.row]
        corners = problem.soft * problem.low, problem.soft * problem.high
        distance = np.minimum(np.abs(residual - corners[0]), np.abs(residual - corners[1]))
        # The guess is least sure on rows far from the centre.
        leverage = squared_lengths(self.features) - self.features @ (2 * self.mean)
        leverage = np.maximum(leverage + self.mean @ self.mean, 0)
        distance /= np.sqrt(leverage + leverage.mean() / p + 1e-300)[problem.row]
        side = _side(problem, f)
        keep, iterations = np.zeros(m, bool), 0
        while True:
            kept = min(kept, m)
            keep[np.argpartition(distance, kept - 1)[:kept]] = True
            beta, coef, count = self._reduced(problem, keep, side)
            iterations += count
            found = self._f(coef)
            wrong = ~keep & (_side(problem, found) != side)
            if not wrong.any():
                whole = problem.psi(found)
                whole[keep] = beta
                return whole, coef, iterations
            if wrong.sum() < kept / 2:
                keep |= wrong
                kept += kept // 8
            else:
                kept *= 2

    def _pilot(self, problem: Problem, size: int) -> Floats:
        """The solution on a sample of kinks, drawn so that a scarce side is well represented."""
        up, down = np.maximum(problem.high, 0), np.maximum(-problem.low, 0)
        chance = np.minimum(1, size * (up / up.sum() + down / down.sum()) / 2)
        kinks = np.flatnonzero(np.random.default_rng(0).random(len(problem)) < chance)
        chance = chance[kinks]
        low, high = problem.low[kinks] / chance, problem.high[kinks] / chance
        soft = problem.soft[kinks] * chance
        sample = Problem(len(kinks), np.arange(len(kinks)), problem.target[kinks], low, high, soft)
        return self._f(self._whole(sample, problem.row[kinks])[1])

    def _reduced(self, problem: Problem, keep: Bools, side: Ints) -> tuple[Floats, Floats, int]:
        """Solve with the kinks outside `keep` held on their `side`."""
        kinks = np.flatnonzero(keep)
        faces = [(1, problem.high), (-1, problem.low)]
        faces = [(sign, face) for sign, face in faces if np.any(~keep & (side == sign))]
        design = self._design(problem.row[kinks], spare=len(faces))
        target, low, high, soft = (
            np.pad(values[kinks], (0, len(faces)))
            for values in (problem.target, problem.low, problem.high, problem.soft)
        )
        # Kinks held at one face may leave it only together, which keeps a bad guess feasible.
        dual = np.zeros(len(problem))
        for slot, (sign, face) in enumerate(faces, len(kinks)):
            held = ~keep & (side == sign)
            share = problem.width * held
            dual += face * held
            design[slot] = self._project(problem.by_row(share)) / share.sum()
            target[slot] = share @ (problem.target - problem.soft * face) / share.sum()
            low[slot], high[slot] = sorted([0, -sign * share.sum()])
        reduced = Problem(len(design), np.arange(len(design)), target, low, high, soft)

        rounded = np.flatnonzero(~keep & (side == 0))
        # The iteration measures f from the centre of the targets.
        dual[rounded] = (problem.target[rounded] - reduced.centre) / problem.soft[rounded]
        curvature = self.ridge.copy()
        for cut in row_blocks(len(rounded)):
            block = rounded[cut]
            curvature += weighted_gram(self._design(problem.row[block]), 1 / problem.soft[block])
        system = _NormalEquations(design, curvature, self._project(problem.by_row(dual)))
        beta, coef, iterations = interior_point(reduced, system)
        return beta[: len(kinks)], coef, iterations


def _side(problem: Problem, f: Floats) -> Ints:
    """1 where a kink is at its upper face, -1 at its lower, and 0 on its rounded stretch."""
    residual = problem.target - f[problem.row]
    at_low = residual < problem.soft * problem.low
    return (residual >= problem.soft * problem.high).astype(np.intp) - at_low

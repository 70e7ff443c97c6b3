"""From bounds to the kinks of the QP.

The paper's loss is flat between a row's bounds. The corrected loss is a bowl there: the row pulls
on f with the expected sign of its error, given its bounds. The QP takes each bowl as one rounded
kink that matches its slope and curvature at the current f, so solving again is Newton's method.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Bools, Floats, Ints, row_blocks
from svcr_stats.data.bounds import Bounds
from svcr_stats.errors.model import SplineDistribution
from svcr_stats.qp.problem import Problem


def paper_problem(y: Bounds, cost: Floats, epsilon: float) -> Problem:
    """Equation 10 of the paper, where `cost` is C times each row's weight."""
    return _problem(len(y), _sharp_kinks(y, np.arange(len(y)), cost, epsilon))


def _sharp_kinks(y: Bounds, rows: Ints, cost: Floats, epsilon: float) -> list[tuple[Floats, ...]]:
    lower, upper, cost = y.lower[rows] - epsilon, y.upper[rows] + epsilon, cost[rows]
    zero, exact = np.zeros(len(rows)), lower == upper
    kinds = [
        (np.isfinite(lower), lower, -cost * exact, cost),
        (np.isfinite(upper) & ~exact, upper, -cost, zero),
    ]
    return [(rows[has], at[has], low[has], high[has], zero[has]) for has, at, low, high in kinds]


def _problem(n: int, kinks: list[tuple[Floats, ...]]) -> Problem:
    row, target, low, high, soft = (np.concatenate(part) for part in zip(*kinks, strict=True))
    order = np.argsort(row, kind="stable")
    return Problem(n, row[order], target[order], low[order], high[order], soft[order])


@dataclass(frozen=True, eq=False)
class CorrectedLoss:
    """The loss for errors that follow `law`, stretched by each row's `scale`.

    The epsilon-insensitive sign is the mean of the signs about ``f - epsilon`` and ``f + epsilon``,
    so a censored row has a bowl of half the weight for each.
    """

    y: Bounds
    epsilon: float
    law: SplineDistribution
    scale: Floats

    @cached_property
    def censored(self) -> Bools:
        """The censored rows, less any whose interval is too narrow to have a shape."""
        return self.y.upper - self.y.lower > 1e-7 * self.scale

    @property
    def _shifts(self) -> list[float]:
        return [-self.epsilon, self.epsilon] if self.epsilon else [0.0]

    def problem(self, cost: Floats, f: Floats, *, walled: bool = False) -> Problem:
        """The QP whose kinks match the bowls at `scores`.

        From a bowl's flat floor its steep sides are out of sight. `walled` adds a sharp kink at
        each bound with the pull that the rounded one lacks there, which makes the problem larger.
        """
        kinks = _sharp_kinks(self.y, np.flatnonzero(~self.censored), cost, self.epsilon)
        rows = np.flatnonzero(self.censored)
        y, share = self.y.take(rows), cost[rows] / len(self._shifts)
        for shift in self._shifts:
            at, psi, curvature, level = self._bowl(f, shift)
            inverse_curvature = 1 / np.maximum(
                curvature, (1e-7 + 1e-3 * np.abs(psi)) / self.scale[rows]
            )
            low = np.where(np.isfinite(y.upper), -1, np.minimum(level, 1 - 1e-7))
            high = np.where(np.isfinite(y.lower), 1, np.maximum(level, 1e-7 - 1))
            for sign, bound, face in ((1, y.lower, high), (-1, y.upper, low)) if walled else ():
                reached = psi + (at + shift - bound) / inverse_curvature + sign * 1e-9
                lacking = sign * (face - reached) > 1e-6
                wall = (share * (face - reached))[lacking]
                ends = np.minimum(wall, 0), np.maximum(wall, 0)
                kinks.append((rows[lacking], bound[lacking] - shift, *ends, np.zeros(len(wall))))
                face[lacking] = reached[lacking]
            kinks.append(
                (
                    rows,
                    at + inverse_curvature * psi,
                    share * low,
                    share * high,
                    inverse_curvature / share,
                )
            )
        return _problem(len(self.y), kinks)

    def psi(self, f: Floats) -> Floats:
        """Minus the derivative of each row's loss in f, between -1 and 1."""
        psi = (self.y.lower - self.epsilon > f) * 1.0 - (self.y.upper + self.epsilon < f)
        psi[self.censored] = np.mean([self._bowl(f, shift)[1] for shift in self._shifts], axis=0)
        return np.asarray(psi)

    @cached_property
    def _centre(self) -> Floats:
        """The error at which f sits: the median, or where the epsilon-insensitive sign balances."""
        if not self.epsilon:
            return np.zeros(len(self.y))
        reach = self.epsilon / self.scale
        low, high = -reach, reach
        for _ in range(40):
            middle = (low + high) / 2
            over = self.law.log_odds(middle - reach)[0] + self.law.log_odds(middle + reach)[0] > 0
            low, high = np.where(over, low, middle), np.where(over, middle, high)
        return middle

    def _bowl(self, f: Floats, shift: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The nearest f inside the bowl, the pull and curvature there, and an open side's pull."""
        rows = np.flatnonzero(self.censored)
        blocks = (self._shape(rows[cut], f, shift) for cut in row_blocks(max(len(rows), 1)))
        at, psi, curvature, level = map(np.concatenate, zip(*blocks, strict=True))
        return at, psi, curvature, level

    def _shape(self, rows: Ints, f: Floats, shift: float) -> tuple[Floats, ...]:
        y, scale = self.y.take(rows), self.scale[rows]
        at = np.clip(f[rows], y.lower - shift, y.upper - shift)
        errors = np.array([y.lower - at, np.full(len(at), shift), y.upper - at]) / scale
        odds, rate = self.law.log_odds(errors + self._centre[rows])
        # Beyond these log odds a row's pull is at its limit to all digits.
        odds = np.clip(odds - odds[1], -200, 200) + np.clip(odds[1], -100, 100)
        under, over = expit(odds), expit(-odds)
        b, a = under[1:] * over[:-1] * -np.expm1(odds[:-1] - odds[1:])
        density = under * over * rate / scale
        curvature = 2 * (a * density[0] + b * density[2]) / (a + b) ** 2
        return at, (a - b) / (a + b), curvature, over[1] - under[1]

"""The score test of linear hypotheses on a fit's coefficients, and the limits that it keeps.

The coefficients are fitted under the hypothesis ``R beta = q``, with the error model as it stands.
There the equation has the gradient g, the curvature H, the dispersion phi and the sensitivity A.
With V the covariance of the error model's parameters, the statistic is ``d' W^-1 d``, where

    d = R H^-1 g            W = R H^-1 (phi H + A V A') H^-1 R'

A rare level with one early event has a large score and proves little. So the statistic is never
more than the loss's own rise over the dispersion, which plays the part of the likelihood ratio.
Nor does it show more than those rows could if they were the most extreme of all.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, chdtri

from svcr_stats.arrays import Floats
from svcr_stats.hypotheses.local_equation import Moved, Remainder
from svcr_stats.hypotheses.wald import wald_statistic
from svcr_stats.penalised.rounds import step_length
from svcr_stats.penalised.smoothing import LEAST_LEFT
from svcr_stats.threads import cached_property

# A step's squared length in standard errors, under which the other coefficients are fitted. The
# statistic is adjusted for them, so what is left enters it only at second order.
# The test of zero is the more exact.
_SETTLED, _SETTLED_FOR_LIMITS = 1e-3, 0.03
# Newton's rounds take a few. Only after late entry, where the scale is ill known, do they run out.
_ROUNDS, _ROUNDS_FOR_LIMITS = 40, 15
# In the errors' unit. After late entry a rare level may have no root, and would run off at once.
_LONGEST_MOVE = 4.0
# Up to this many of the errors' units, a cubic gives the loss along a step to a few thousandths.
_SHORT_STEP = 1.5
# After late entry the equation has a second root, where every row lies so far in the tail that psi
# vanishes. The rounds stop short of it, once only this share of the curvature would be left.
_VANISHING = 0.25
# A hypothesis that is far from the data leaves residuals that the fit's own errors would never
# give, where psi has no slope left. So the errors are widened until the dispersion is within the
# first of these factors of what they imply, but by no more than the second.
_MOST_EXCESS, _MOST_WIDENING = 1.25, 50.0
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(3)


class Restricted(NamedTuple):
    step: Floats  # from the estimate
    statistic: float  # chi-squared


@dataclass(frozen=True, eq=False)
class ScoreTest:
    equation: Remainder
    hypothesis: Floats  # R
    errors_covariance: Floats
    events: float
    fixed_dispersion: float | None  # for repeated events, whose residuals do not show it

    def at(self, change: Floats, start: Floats | None, *, is_rough: bool) -> Restricted:
        """Of ``R (beta - estimate) = change``, from a step that is near the restricted fit's."""
        R = self.hypothesis
        start = np.zeros(R.shape[1]) if start is None else start
        here, widening = self._fitted(start + self._tangent @ (change - R @ start), is_rough)
        along = here.factorisation.solve(R.T)
        estimate, inverse = here.gradient @ along, R @ along
        dispersion, carried = self._dispersion(here.totals, len(R)), along.T @ here.sensitivity
        variance = dispersion * inverse + carried @ self.errors_covariance @ carried.T
        plain = max(estimate @ np.linalg.solve(inverse, estimate) / dispersion, 1e-300)
        cap = self._deviance(here, widening == 1, change) / self._own_dispersion
        # Far out, a likelihood ratio whose scale is free grows only as the log of that.
        cap = self.events * np.arcsinh(cap / self.events)
        statistic = np.clip(cap / plain, 0, 1) * wald_statistic(estimate, variance)[0]
        return Restricted(here.step, min(statistic, self._most))

    @cached_property
    def _most(self) -> float:
        """The statistic whose p is the chance that m rows, drawn from n, are the m first or last.

        The errors' tails are no better known than that. m is the effective number of the rows
        that the hypothesis moves, ``(sum s^2)^2 / sum s^4``.
        """
        rows, n = self.equation.rows, self.equation.whole.count
        shifts = rows.features @ self._along
        shifts = np.sum(shifts @ np.linalg.inv(self.hypothesis @ self._along) * shifts, axis=1)
        m = (rows.counts @ shifts) ** 2 / (rows.counts @ shifts**2)
        log_p = np.log(2 * len(self.hypothesis)) + np.log(n + m + 1) + betaln(n + 1, m + 1)
        return float(chdtri(len(self.hypothesis), min(np.exp(log_p), 1)))

    def _fitted(self, step: Floats, is_rough: bool) -> tuple[Moved, float]:
        """By Newton's rounds that leave ``R step`` as it is; with the errors' widening."""
        R, equation, sums = self.hypothesis, self.equation, self.equation.whole.sums
        tolerance = (_SETTLED_FOR_LIMITS if is_rough else _SETTLED) * self._own_dispersion
        here = equation.at(step)
        for _ in range(_ROUNDS_FOR_LIMITS if is_rough else _ROUNDS):
            if (widening := self._widening(here, equation.widening)) != equation.widening:
                equation = replace(equation, widening=widening)
                here = equation.at(here.step)
                continue
            solved = here.factorisation.solve(np.column_stack([here.gradient, R.T]))
            free, along = solved[:, 0], solved[:, 1:]
            move = free - along @ np.linalg.solve(R @ along, R @ free)
            if move @ here.gradient < tolerance * widening:
                break
            after = _moved(equation, here, move / max(equation.farthest(move) / _LONGEST_MOVE, 1))
            if sums.observed and after.totals[1] * widening < _VANISHING * sums.totals[1]:
                break
            here = after
        return here, equation.widening

    def _widening(self, here: Moved, widening: float) -> float:
        """The next factor on the errors' scale. The dispersion falls about as its inverse."""
        own = self.equation.whole.sums.totals
        first, now = own[0] / own[1], here.totals[0] / here.totals[1]
        excess = now / (first * widening * _MOST_EXCESS)
        wanted = float(np.clip(widening * np.clip(excess, 0.7, 4) ** 0.4, 1, _MOST_WIDENING))
        return widening if abs(wanted / widening - 1) < 0.005 else wanted

    @cached_property
    def _tangent(self) -> Floats:
        """The restricted fit's step for each unit of change, at the estimate."""
        return np.asarray(self._along @ np.linalg.inv(self.hypothesis @ self._along))

    @cached_property
    def _along(self) -> Floats:
        return self.equation.whole.factorisation.solve(self.hypothesis.T)

    def _deviance(self, end: Moved, has_own_errors: bool, change: Floats) -> float:
        """Twice the rise in the loss, as the integral of its slope along the step.

        After late entry the loss may also fall, far off. So the step is then the tangent's, and a
        loss that has not risen sets no cap.
        """
        whole = self.equation.whole
        step = self._tangent @ change if whole.sums.observed else end.step
        if has_own_errors and step is end.step and self.equation.farthest(step) < _SHORT_STEP:
            at_start = step @ whole.sums.curvature.times(step) + whole.ridge @ step**2
            return float((at_start - end.length) / 6 - end.gradient @ step)  # Hermite's rule
        slopes = [-self.equation.gradient(step * (node + 1) / 2) @ step for node in _NODES]
        rise = float(_NODE_WEIGHTS @ slopes)
        return rise if rise > 0 else np.inf

    @cached_property
    def _own_dispersion(self) -> float:
        return self._dispersion(self.equation.whole.sums.totals, 0)

    @cached_property
    def _edf(self) -> float:
        return float(self.equation.whole.factorisation.edf.sum())

    def _dispersion(self, totals: Floats, constraints: int) -> float:
        """``sum psi^2 / sum c (1 - leverage)``, with each leverage in proportion to its c."""
        squares, slope, unevenness = totals
        left = max(1 - (self._edf - constraints) * unevenness / slope**2, LEAST_LEFT)
        return self.fixed_dispersion or float(max(squares, 1e-100) / slope / left)


def _moved(equation: Remainder, here: Moved, move: Floats) -> Moved:
    """By all of the `move`, unless that overshoots."""
    goal = equation.at(here.step + move)

    def slope(length: float) -> float:
        known = {0.0: here, 1.0: goal}.get(length)
        gradient = known.gradient if known else equation.gradient(here.step + length * move)
        return float(-gradient @ move)

    length = step_length(slope, slope(1))
    return goal if length == 1 else equation.at(here.step + length * move)

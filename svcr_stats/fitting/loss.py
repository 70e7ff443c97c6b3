"""The two losses, each as the kinks of the QP. docs/method.md derives them.

The paper's loss for a row is ``max(0, lower - epsilon - f) + max(0, f - upper - epsilon)``. The
default is its mean when the error is added to f. Minus a loss's derivative in f is its *psi*, and
minus psi's derivative is its *curvature*.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.sample import Sample
from svcr_stats.errors.model import ErrorModel
from svcr_stats.errors.spline import on_bent_scale
from svcr_stats.qp.problem import Problem

# psi lies between -1 and 1. A box twice as wide leaves Newton's step alone unless it is wild.
_BOX = 2.0
_LEAST_CURVATURE = 1e-9  # per unit of scale, so that a row in a flat stretch is still a kink
_TABLE_LOG_ODDS = 36.0  # beyond which a probability is 0 or 1 to all digits


def paper_problem(y: Bounds, cost: Floats, epsilon: float) -> Problem:
    """Equation 10 of the paper, where `cost` is C times each row's weight."""
    lower, upper = y.lower - epsilon, y.upper + epsilon
    rows, zero, exact = np.arange(len(y)), np.zeros(len(y)), lower == upper
    kinds = [
        (np.isfinite(lower), lower, -cost * exact, cost),
        (np.isfinite(upper) & ~exact, upper, -cost, zero),
    ]
    kinks = [(rows[has], at[has], low[has], high[has]) for has, at, low, high in kinds]
    row, target, low, high = (np.concatenate(part) for part in zip(*kinks, strict=True))
    order = np.argsort(row, kind="stable")
    return Problem(len(y), row[order], target[order], low[order], high[order], np.zeros(len(row)))


class AveragedLoss:
    """The paper's loss averaged over the error. With F its distribution function,

        psi(f) = F(lower - f) + F(upper - f) - 1

    Each row's bounds and `epsilon` are in units of its spread, so its psi is divided by that.
    """

    def __init__(self, sample: Sample, errors: ErrorModel, epsilon: float) -> None:
        self.y, self.g, self.unit = (
            on_bent_scale(sample.target, errors.bend),
            errors.distribution,
            errors.unit,
        )
        self.spread, self.tube = errors.spread(sample), epsilon / errors.unit

    def derivatives(self, f: Floats) -> tuple[Floats, Floats]:
        """Each row's psi and curvature."""
        psi, curvature = np.empty((2, len(f)))
        for cut in row_blocks(len(f)):
            scale = self.unit * self.spread[cut]
            errors = (np.array([self.y.lower[cut], self.y.upper[cut]]) - f[cut]) / scale
            psi[cut], curvature[cut] = self._in_tube(errors) if self.tube else self._plain(errors)
        return psi / self.spread, curvature / (self.unit * self.spread**2)

    def problem(self, cost: Floats, f: Floats, psi: Floats, curvature: Floats) -> Problem:
        """Newton's QP: a rounded kink a row, with the loss's two `derivatives` at `f`."""
        inverse_curvature = 1 / self.floored(f, psi, curvature)
        face = _BOX * cost / self.spread
        target = f + inverse_curvature * psi
        return Problem(len(f), np.arange(len(f)), target, -face, face, inverse_curvature / cost)

    def floored(self, f: Floats, psi: Floats, curvature: Floats) -> Floats:
        """The curvature, but so that no row asks to move a thousand times past its bound."""
        distance = self.unit + np.abs(self._middle - f)
        return np.maximum(curvature, _LEAST_CURVATURE / self.unit + 1e-3 * np.abs(psi) / distance)

    @cached_property
    def _middle(self) -> Floats:
        return self.y.middle

    def _cdf(self, errors: Floats) -> tuple[Floats, Floats, Floats]:
        """F, 1 - F and the density."""
        odds, rate = self.g(errors)
        below, above = expit(odds), expit(-odds)
        return below, above, below * above * rate

    def _plain(self, errors: Floats) -> tuple[Floats, Floats]:
        below, above, density = self._cdf(errors)
        return below[0] - above[1], density[0] + density[1]

    def _exact(self, error: Floats) -> tuple[Floats, Floats]:
        """``phi(e) = F(e - epsilon) + F(e + epsilon) - 1``, an exact row's psi, and its slope."""
        return self._plain(np.array([error - self.tube, error + self.tube]))

    def _in_tube(self, errors: Floats) -> tuple[Floats, Floats]:
        """A censored row's psi is the mean of phi given its bounds l and u. With density d,

        curvature = (d(u) (phi(u) - psi) + d(l) (psi - phi(l))) / (F(u) - F(l))
        """
        odds, rate = self.g(errors)
        phi, slope = self._exact(errors)
        # Work in the nearer tail, where the probabilities keep their digits.
        high = odds[0] > -odds[1]
        limit, mean_below, mean_above = self._tail_means
        near = np.clip(np.where(high, odds[::-1], odds), -limit, limit)  # inner bound last
        means = np.where(high, mean_above(near), mean_below(near))
        logs = -np.logaddexp(0, np.where(high, odds[::-1], -odds))
        ratio = np.exp(logs[0] - logs[1])
        narrow = ratio > 1 - 1e-3
        inside = np.where(narrow, 1, 1 - ratio)
        psi = np.clip((means[1] - ratio * means[0]) / inside, phi[0], phi[1])
        density = rate * np.exp(-np.logaddexp(0, odds) - np.logaddexp(0, -odds) - logs[1])
        curvature = (density[1] * (phi[1] - psi) + density[0] * (psi - phi[0])) / inside
        return np.where(narrow, phi.mean(0), psi), np.where(narrow, slope.mean(0), curvature)

    @cached_property
    def _tail_means(self) -> tuple[float, Any, Any]:
        """The mean of phi below and above an error, as splines in its log odds, and their reach."""
        from scipy.interpolate import CubicSpline

        limit = min(_TABLE_LOG_ODDS + self.tube * self.g.slopes.max(), 600.0)
        odds = np.linspace(-limit, limit, int(20 * limit))
        phi = self._exact(self.g.inverse(odds))[0]
        # Three-point Gauss-Legendre on each step of the table.
        nodes, weights = np.polynomial.legendre.leggauss(3)
        inner = (odds[:-1] + odds[1:]) / 2 + np.outer(nodes, np.diff(odds)) / 2
        mass = weights[:, None] * np.diff(odds) / 2 * expit(inner) * expit(-inner)
        parts = np.sum(mass * self._exact(self.g.inverse(inner))[0], axis=0)
        end = expit(-limit)
        below = np.cumsum(np.append(end * phi[0], parts)) / expit(odds)
        above = np.cumsum(np.append(end * phi[-1], parts[::-1]))[::-1] / expit(-odds)
        return limit, CubicSpline(odds, below), CubicSpline(odds, above)

"""The two losses, each as the kinks of the QP. docs/method.md derives them.

The paper's loss for a row is ``max(0, lower - epsilon - f) + max(0, f - upper - epsilon)``. The
default is its mean when the error is added to f. Minus a loss's derivative in f is its *psi*, and
minus psi's derivative is its *curvature*.
"""

from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import STEP, Floats, row_blocks
from svcr_stats.distributions.spline import on_bent_scale
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.qp.problem import Problem
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import HasCovariates, Sample
from svcr_stats.threads import cached_property

# psi lies between -1 and 1, and a first step from a linear guess may ask for several times that.
# A step inside the box is one ridge regression, and one that meets it costs some twenty.
_BOX = 20.0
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


class HasTarget(HasCovariates, Protocol):
    @property
    def target(self) -> Bounds: ...


class AveragedLoss:
    """The paper's loss averaged over the error. With F its distribution function,

        psi(f) = F(lower - f) + F(upper - f) - 1 - F(entry - f)

    The last term is the psi of a row censored at the entry: 0 for one seen from the origin.
    Each row's bounds and `epsilon` are in units of its spread, so its psi is divided by that.

    This psi is Wilcoxon's, and weighs an event by the survival at its time. Where that would ignore
    many events, the error model gives a share to the log-rank's: minus the martingale residual.
    That has no hinges, so `epsilon` does not enter it.
    """

    def __init__(self, sample: HasTarget, errors: ErrorModel, epsilon: float) -> None:
        self.rows, self.errors = sample, errors
        self.g, self.unit = errors.distribution, errors.unit
        self.y = on_bent_scale(sample.target, errors.bend)
        if errors.pivot:
            self.y = self.y.minus(errors.shift(sample))
        self.spread, self.tube = errors.spread(sample), epsilon / errors.unit
        self.log_rank_share, self.divisor, self.warp = errors.log_rank_share, self.spread, None
        if strata := errors.strata:
            self.warp = strata.warp(sample)
            self.divisor = self.spread * strata.spreads[sample.levels(strata.column)]

    def derivatives(self, f: Floats, *, observed: bool = False) -> tuple[Floats, Floats]:
        """Each row's psi and curvature.

        After a late entry the `observed` curvature may be negative, so by default it is replaced
        with its expectation over the time at risk. Newton's rounds are then Fisher's scoring.
        """
        psi, curvature = np.empty((2, len(f)))
        for cut in row_blocks(len(f)):
            y = self.y.take(cut).minus(f[cut]).over(self.unit * self.spread[cut])
            y, rates = self._warped(y, cut)
            psi[cut], by_bound = self._bounded(np.array([y.lower, y.upper]))
            curvature[cut] = by_bound[0] * rates[0] + by_bound[1] * rates[1]
            if y.entry is not None:
                entered, lost = self._censored(y.entry)
                psi[cut] -= entered
                if observed:
                    curvature[cut] -= lost * rates[2]
                else:
                    curvature[cut] = self._expected(y, by_bound[1]) * rates[3]
        return psi / self.divisor, curvature / (self.unit * self.spread * self.divisor)

    def _warped(self, e: Bounds, cut: slice = slice(None)) -> tuple[Bounds, Any]:
        """Through each row's stratum's spline; with its slopes at the lower and the upper bound,
        at the entry and at the exit."""
        if self.warp is None:
            return e, (1.0,) * 4
        warp, has_lower = self.warp.take(cut), e.lower > -np.inf
        first, at_exit = warp(np.where(has_lower, e.lower, e.upper))  # most rows have no other
        upper, at_upper = np.where(e.upper < np.inf, first, np.inf), at_exit.copy()
        if len(wide := np.flatnonzero(e.kind == 3)):
            upper[wide], at_upper[wide] = warp.take(wide)(e.upper[wide])
        entry, at_entry = (None, at_upper) if e.entry is None else warp(e.entry)
        warped = Bounds(np.where(has_lower, first, -np.inf), upper, entry)
        return warped, (at_exit, at_upper, at_entry, at_exit)

    def with_sensitivity(self, f: Floats) -> tuple[Floats, Floats, Floats]:
        """psi, its observed curvature, and its derivative in the error model's `parameters`.

        A parameter acts on psi by moving the error at each bound, and the spread by dividing it.
        """
        errors, rows = self.errors, self.rows
        if self.tube:  # its tables move too
            psi, curvature = self.derivatives(f, observed=True)
            tube = self.tube * self.unit
            after = [AveragedLoss(rows, m, tube).derivatives(f)[0] for m in errors.neighbours]
            return psi, curvature, (np.array(after) - psi).T / STEP
        e, y = self.y.minus(f).over(self.unit * self.spread), rows.target
        warped, rates = self._warped(e)
        psi, by_bound = self._bounded(np.array([warped.lower, warped.upper]))
        lower, upper = by_bound[0] * rates[0], by_bound[1] * rates[1]
        wide, is_left = y.kind == 3, y.lower == -np.inf
        first = (np.where(is_left, b.upper, b.lower) for b in (e, y))
        bounds = [(lower + upper * ~wide, *first), (upper * wide, e.upper, y.upper)]
        if warped.entry is not None:
            entered, lost = self._censored(warped.entry)
            psi = psi - entered
            bounds.append((-lost * rates[2], e.start, y.start))
        curvature, sensitivity = np.zeros(len(f)), np.zeros((len(errors.parameters), len(f))).T
        for rate, error, at in bounds:
            if rate.any():
                known = np.isfinite(error)
                rate = rate * known / (self.unit * self.spread * self.divisor)
                finite = np.where(known, error, 0), np.where(known, at, 0)
                curvature += rate
                sensitivity -= errors.gradient_at(rows, *finite) * rate[:, None]
        if len(errors.spread.coef):
            by_spread = errors.split(sensitivity.T)[2]
            by_spread -= errors.spread.gradient(rows).T * psi / self.divisor
        return psi / self.divisor, curvature, sensitivity

    def _bounded(self, errors: Floats) -> tuple[Floats, Floats]:
        """psi, and its derivative in the error at each bound; in a tube, half their sum."""
        if not (share := self.log_rank_share):
            return self._wilcoxon(errors)
        both = zip(self._wilcoxon(errors), self._martingale(errors), strict=True)
        psi, by_bound = ((1 - share) * first + share * second for first, second in both)
        return psi, by_bound

    def _wilcoxon(self, errors: Floats) -> tuple[Floats, Floats]:
        if not self.tube:
            return self._plain(errors)
        psi, curvature = self._in_tube(errors)
        return psi, np.array([curvature, curvature]) / 2

    def _martingale(self, errors: Floats) -> tuple[Floats, Floats]:
        """The cumulative hazard less the event. Across an interval of hazard w, that is the hazard
        at its start less ``w / (exp(w) - 1)``."""
        hazard, slope = self.g.hazards(errors)
        width = np.clip(hazard[1] - hazard[0], 1e-6, 600)
        share = width / np.expm1(width)
        upper = (share + width - 1) / np.expm1(width)  # minus the share's derivative
        return hazard[0] - share, np.array([1 - upper, upper]) * slope

    def _censored(self, error: Floats) -> tuple[Floats, Floats]:
        """For a row that is right-censored at `error`, less one about which nothing is known."""
        if not (self.tube or self.log_rank_share):
            return self._cdf(error)[::2]
        psi, curvature = self._bounded(np.array([error, np.full(len(error), np.inf)]))
        return psi * (error > -np.inf), curvature.sum(axis=0) * (error > -np.inf)

    def _expected(self, y: Bounds, at_upper: Floats) -> Floats:
        """``K(exit) - K(entry)``. An event in an interval leaves halfway through its chance; but a
        long interval shows little, and adds no more than the curvature `at_upper` of its end."""
        to_come = partial(_on_even_grid, *self._curvature_at_risk)
        first, entry = to_come(y.lower), to_come(y.start)
        if len(wide := np.flatnonzero((y.lower < y.upper) & (y.upper < np.inf))):
            last = to_come(y.upper[wide])
            entry[wide] += np.minimum((first[wide] - last) / 2, at_upper[wide])
        return np.asarray(entry - first)

    @property
    def _curvature_at_risk(self) -> tuple[Floats, Floats]:
        """A grid of errors' inverse sinh, and the curvature still to come for a row at risk.

        While a row is at risk its curvature is a censored one's, c, and an event, which comes at
        the hazard's rate, makes it an exact one's. So ``dK = dc + (c_exact - c) d(hazard)``. It is
        kept from falling, as it would where the hazard does.
        """
        if (key := (self.tube, self.log_rank_share)) not in self.errors.tables:
            ends = self.g.at_odds(np.sinh([-3.6, 7 if self.log_rank_share else 3.6]))
            errors = np.sinh(grid := np.linspace(np.arcsinh(ends[0]), np.arcsinh(ends[1]), 1500))
            censored = self._censored(errors)[1]
            jump = self._bounded(np.array([errors, errors]))[1].sum(axis=0) - censored
            steps = np.diff(censored) + (jump[1:] + jump[:-1]) / 2 * np.diff(-self.g.logsf(errors))
            to_come = np.append(np.cumsum(np.maximum(steps, 0)[::-1])[::-1], 0)
            self.errors.tables[key] = grid, to_come
        return self.errors.tables[key]

    def problem(self, cost: Floats, f: Floats, psi: Floats, curvature: Floats) -> Problem:
        """Newton's QP: a rounded kink a row, with the loss's two `derivatives` at `f`."""
        inverse_curvature = 1 / self.floored(f, psi, curvature)
        face = _BOX * cost * np.maximum(1 / self.spread, np.abs(psi))
        target = f + inverse_curvature * psi
        return Problem(len(f), np.arange(len(f)), target, -face, face, inverse_curvature / cost)

    def floored(self, f: Floats, psi: Floats, curvature: Floats, most: float = 1e3) -> Floats:
        """The curvature, but so that no row asks to move `most` times past its bound."""
        distance = self.unit + np.abs(self._middle - f)
        return np.maximum(curvature, _LEAST_CURVATURE / self.unit + np.abs(psi) / (most * distance))

    @cached_property
    def _middle(self) -> Floats:
        return self.y.middle

    def _cdf(self, errors: Floats) -> tuple[Floats, Floats, Floats]:
        """F, 1 - F and the density."""
        hazard, rate = self.g.hazards(errors)
        above = np.exp(-hazard)
        return -np.expm1(-hazard), above, above * rate

    def _plain(self, errors: Floats) -> tuple[Floats, Floats]:
        """Most rows have one finite bound, or two that are equal, so F is needed once."""
        lower, upper = errors
        has_lower, has_upper = lower > -np.inf, upper < np.inf
        below, above, density = self._cdf(np.where(has_lower, lower, upper))
        by_bound = np.array([density * has_lower, density * has_upper])
        if len(wide := (has_lower & has_upper & (lower < upper)).nonzero()[0]):
            _, above[wide], by_bound[1, wide] = self._cdf(upper[wide])
        return below * has_lower - above * has_upper, by_bound

    def _exact(self, error: Floats) -> tuple[Floats, Floats]:
        """``phi(e) = F(e - epsilon) + F(e + epsilon) - 1``, an exact row's psi, and its slope."""
        below, above, density = self._cdf(np.array([error - self.tube, error + self.tube]))
        return below[0] - above[1], density[0] + density[1]

    def _in_tube(self, errors: Floats) -> tuple[Floats, Floats]:
        """A censored row's psi is the mean of phi given its bounds l and u. With density d,

        curvature = (d(u) (phi(u) - psi) + d(l) (psi - phi(l))) / (F(u) - F(l))
        """
        odds, rate = self.g.log_odds(errors)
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
        phi = self._exact(self.g.at_odds(odds))[0]
        # Three-point Gauss-Legendre on each step of the table.
        nodes, weights = np.polynomial.legendre.leggauss(3)
        inner = (odds[:-1] + odds[1:]) / 2 + np.outer(nodes, np.diff(odds)) / 2
        mass = weights[:, None] * np.diff(odds) / 2 * expit(inner) * expit(-inner)
        parts = np.sum(mass * self._exact(self.g.at_odds(inner))[0], axis=0)
        end = expit(-limit)
        below = np.cumsum(np.append(end * phi[0], parts)) / expit(odds)
        above = np.cumsum(np.append(end * phi[-1], parts[::-1]))[::-1] / expit(-odds)
        return limit, CubicSpline(odds, below), CubicSpline(odds, above)


def _on_even_grid(grid: Floats, values: Floats, errors: Floats) -> Floats:
    """As `np.interp` at their inverse sinh, but without its search."""
    places = np.fmax((np.arcsinh(errors) - grid[0]) / (grid[1] - grid[0]), 0)
    at = (places := np.fmin(places, len(grid) - 1)).astype(np.intp)
    return np.asarray(values.take(at) + np.diff(values, append=0).take(at) * (places - at))


def paper_derivatives(
    sample: Sample, design: Floats, f: Floats, errors: ErrorModel, epsilon: float
) -> tuple[Floats, Floats]:
    """Median regression on exact values: psi is a sign, which falls at twice the errors' density.

    Equal rows on one kink change sign together, so each has the variance of them all.
    """
    residual, scale = sample.target.lower - f, errors.scale(sample)
    psi = np.sign(residual) * (np.abs(residual) > epsilon)
    on_kink = np.abs(np.abs(residual) - epsilon) < 1e-6 * scale
    which = np.unique(design[on_kink], axis=0, return_inverse=True)[1]
    psi[on_kink] = np.sqrt(np.bincount(which, sample.counts[on_kink]))[which]
    density = np.exp(errors.distribution.logpdf(np.outer([-epsilon, epsilon], 1 / scale))) / scale
    return psi, density.sum(axis=0)

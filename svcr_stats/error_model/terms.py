"""One chunk's terms of the error model's log-likelihood, and their sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Floats, Ints, weighted_gram
from svcr_stats.distributions.spline import SplineDistribution
from svcr_stats.error_model.model import bounded
from svcr_stats.samples.table import Chunk


@dataclass(frozen=True, eq=False)
class Shape:
    """The model at one value of its parameters; see `likelihood`."""

    shift: float
    slopes: Floats
    spline: SplineDistribution
    spread: Ints  # which of the chunk's columns have the coefficients `gamma`
    gamma: Floats
    unit: float
    bent: bool
    tests_constancy: bool
    pivot: float


class LikelihoodTerms:
    """A term for each finite bound, and one more if a row has two.

    With z the log odds at a bound, a row's likelihood is ``expit(z_upper) * expit(-z_lower) *
    (1 - exp(z_lower - z_upper))``, where the last factor becomes dz/dy for an exact value. A late
    entry divides it by ``expit(-z_entry)``, which is a lower bound that counts minus once.

    The terms are each row's first bound, the intervals' lower bounds, the entries, the exact
    values' densities and the intervals' gaps.
    """

    def __init__(self, origin: float, chunk: Chunk) -> None:
        y, n, (exact, left, tops) = chunk.target, len(chunk), chunk.ends
        self.chunk, self.location = chunk, chunk.design[:, 1:]
        self.exact, self.wide = slice(exact), slice(left, tops)
        self.late = np.arange(0) if y.entry is None else np.flatnonzero(y.entry > -np.inf)
        bounds = [y.upper[:tops], y.lower[tops:], y.lower[self.wide], y.start[self.late]]
        self.bound = np.concatenate(bounds) - origin
        ends = np.cumsum([n, tops - left, len(self.late), exact, tops - left]).tolist()
        self.bottoms, self.entries, self.densities, self.gaps = map(slice, ends, ends[1:])
        self.is_top, self.is_bottom = np.zeros((2, len(self.bound)))
        self.is_top[:tops] = self.is_bottom[:exact] = self.is_bottom[tops:] = 1
        self.is_bottom[self.entries] = -1
        self.both = self.is_top + self.is_bottom
        self.counts = self.at_terms(chunk.counts)

    def at_terms(self, values: Ints | Floats) -> Floats:
        return np.concatenate([self._at_bounds(values), values[self.exact], values[self.wide]])

    def _at_bounds(self, values: Floats) -> Floats:
        if len(values) == len(self.bound):
            return values
        return np.concatenate([values, values[self.wide], values[self.late]])

    def by_row(self, terms: Floats) -> Floats:
        """Sum along the last axis, in place."""
        rows = terms[..., : self.bottoms.start]
        exact = rows[..., self.exact]
        exact += terms[..., self.densities]
        if self.gaps.stop > self.gaps.start:
            rows[..., self.wide] += terms[..., self.bottoms] + terms[..., self.gaps]
        if len(self.late):
            rows[..., self.late] += terms[..., self.entries]
        return rows

    def _spread(self, columns: Ints) -> Floats:
        spread = self.chunk.spread
        return spread if columns.tolist() == list(range(spread.shape[1])) else spread[:, columns]

    def _terms(self, at: Shape) -> tuple[float, Floats, Floats, Floats]:
        """The log-likelihood; each term's derivative and information in its argument; and that
        argument's derivatives in the median, the log scale, the shift and the spline's `ramps`."""
        spline, exact, points = at.spline, self.exact, len(self.bound)
        weights, median = spline.weights, self._at_bounds(self.location @ at.slopes + at.shift)
        narrow: Any = 1.0
        if has_spread := any(at.gamma.tolist()):
            log_scale, by_gamma = map(self._at_bounds, bounded(self._spread(at.spread) @ at.gamma))
            narrow = np.exp(-log_scale)
        jacobian = np.empty((3 + len(weights), len(self.counts)))
        bounds, densities = jacobian[:, :points], jacobian[:, self.densities]
        e, centre = self.bound / at.unit, median + at.pivot
        if not at.bent:
            e = (scaled := (e - centre) * narrow) + at.pivot
        values, rates, roots = spline.ramps(e)
        z = weights @ values
        dz: Any
        if at.bent:
            z = (scaled := (z - centre) * narrow) + at.pivot
            np.multiply(values, narrow, out=bounds[3:])
            steepness, dz, dlog = weights @ rates[:, exact], 1.0, 0.0
        else:
            bounds[3:], dz, near = values, weights @ rates, roots[:, exact]
            steepness = dz[exact]
            dlog = weights[1:] * spline.width**2 @ (1 / (near * near * near)) / steepness
        np.divide(rates[:, exact], steepness, out=densities[3:])
        bounds[0], densities[0] = -dz, -dlog
        bounds[1], densities[1] = bounds[0] * scaled, densities[0] * scaled[exact] - 1
        log_density = np.log(steepness / at.unit)
        if at.tests_constancy:
            late = expit((weights @ values if at.bent else self.bound / at.unit) - at.shift)
            rate = late[exact] * (1 - late[exact])
            bounds[1], densities[1] = bounds[0] * late, densities[0] * late[exact] - rate
        if at.tests_constancy and at.bent:
            z, rate, bending = _odds_of_hazard(z)
            jacobian[2] = 0  # the shift's row, which is filled in last
            densities += bending[exact] * bounds[:, exact]
            bounds *= rate
            log_density += np.log(rate[exact])
        if has_spread:
            bounds[0] *= narrow
            densities[0] *= narrow[exact]
            bounds[1] *= by_gamma
            densities[1] *= by_gamma[exact]
            log_density -= log_scale[exact]
        # g's knots stay with the data when the shift moves the median.
        bounds[2] = bounds[0] if at.bent else bounds[0] + dz - spline.rate_at_zero
        densities[2] = densities[0] + dlog
        return *self.logistic(z, log_density, jacobian), jacobian

    def logistic(
        self, z: Floats, log_density: Floats, jacobian: Floats
    ) -> tuple[float, Floats, Floats]:
        """From the log odds at each bound and the log of their slope at each exact value.

        `jacobian` has the derivatives of those, and is given the gaps' here.
        """
        bounds = jacobian[:, : (points := len(z))]
        tail = np.exp(-np.abs(z))
        share = 1 / (1 + tail)
        smaller = tail * (larger := self.both * share)
        logs = self.is_top * z - self.both * (np.maximum(z, 0) - np.log(share))
        first, second = np.empty((2, len(self.counts)))
        first[points:] = second[points:] = 1
        first[:points] = self.is_top - np.where(z > 0, larger, smaller)
        second[:points] = smaller * share
        total = self.counts[:points] @ logs + self.counts[self.densities] @ log_density
        if self.gaps.stop > self.gaps.start:
            jacobian[:, self.gaps] = bounds[:, self.wide] - bounds[:, self.bottoms]
            odds = 1 / np.expm1(np.clip(z[self.wide] - z[self.bottoms], 1e-14, 500))
            first[self.gaps], second[self.gaps] = odds, odds * (1 + odds)
            total -= self.counts[self.gaps] @ np.log1p(odds)
        return float(total), first, second

    def sums(self, at: Shape) -> tuple[float, Floats, Floats]:
        """The log-likelihood, with its gradient and the upper triangle of its information.

        They are in the order of the slopes, gamma, the shift and the ramps.
        """
        total, first, second, jacobian = self._terms(at)
        X, weighted = self.location, jacobian * (self.counts * second)
        p, s = X.shape[1], X.shape[1] + len(at.spread)
        size = s + len(jacobian) - 2
        gradient, information = np.empty(size), np.zeros((size, size))
        gradient[s:] = jacobian[2:] @ (first := first * self.counts)
        information[s:, s:] = weighted[2:] @ jacobian[2:].T
        by_median, by_scale = self.by_row(jacobian[:2] * first)
        gradient[:p] = by_median @ X
        if len(at.spread):
            Z, crossed = self._spread(at.spread), self.by_row(weighted * jacobian[1])
            gradient[p:s] = by_scale @ Z
            information[:p, p:s] = (Z.T * crossed[0] @ X).T
            information[p:s, p:s] = weighted_gram(Z, crossed[1])
            information[p:s, s:] = (crossed[2:] @ Z).T
        crossed = self.by_row(np.multiply(weighted, jacobian[0], out=weighted))
        information[:p, :p], information[:p, s:] = weighted_gram(X, crossed[0]), (crossed[2:] @ X).T
        return total, gradient, information

    def row_scores(self, at: Shape, directions: Floats) -> Floats:
        """Each row's derivative along each column of `directions`, whose rows are as in `sums`."""
        _, first, _, jacobian = self._terms(at)
        scores = self.by_row(np.multiply(jacobian, first, out=jacobian))
        p, s = len(at.slopes), len(at.slopes) + len(at.spread)
        along = scores[2:].T @ directions[s:]
        along += self.location @ directions[:p] * scores[0, :, None]
        if len(at.spread):
            along += self._spread(at.spread) @ directions[p:s] * scores[1, :, None]
        return np.asarray(along)


def _odds_of_hazard(z: Floats) -> tuple[Floats, Floats, Floats]:
    """The log odds at a log cumulative hazard z; their slope; and the slope of its log."""
    hazard = np.exp(np.clip(z, -300, 30))
    rate = hazard / -np.expm1(-hazard)
    return hazard + np.log(hazard / rate), rate, 1 + hazard - rate

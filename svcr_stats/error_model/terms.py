"""One chunk's terms of the error model's log-likelihood, and their sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import exprel

from svcr_stats.arrays import Floats, Ints, long_product, weighted_gram
from svcr_stats.distributions.family import SplineDistribution, at_median, softplus, tail_slopes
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
    learns_tail: bool
    pivot: float


class LikelihoodTerms:
    """The rows' log-likelihoods, in terms that each have one argument.

    With H the cumulative hazard of `family`, h its derivative in v, and ``G = H(upper) -
    H(lower)``, a row's log-likelihood is

        H(entry) - H(lower) + log h + log dv/dy          if it is exact
        H(entry) - H(lower) + log(1 - exp(-G))           if it is censored

    The terms are each row's first bound, the intervals' lower bounds and the entries, whose
    arguments are their v; the exact values' log dv/dy; and log G for each finite upper bound.
    """

    def __init__(self, origin: float, chunk: Chunk) -> None:
        y, n, (exact, left, tops) = chunk.target, len(chunk), chunk.ends
        self.chunk, self.location = chunk, chunk.design[:, 1:]
        self.exact, self.wide, self.spans = slice(exact), slice(left, tops), slice(exact, tops)
        self.late = np.arange(0) if y.entry is None else np.flatnonzero(y.entry > -np.inf)
        bounds = [y.upper[:tops], y.lower[tops:], y.lower[self.wide], y.start[self.late]]
        self.bound = np.concatenate(bounds) - origin
        ends = np.cumsum([n, tops - left, len(self.late), exact, tops - exact]).tolist()
        self.bottoms, self.entries, self.densities, self.gaps = map(slice, ends, ends[1:])
        self.groups = [  # of terms, each with its rows
            (terms, rows)
            for terms, rows in (
                (slice(0, n), slice(n)),
                (self.bottoms, self.wide),
                (self.entries, self.late),
                (slice(self.densities.start, self.gaps.stop), slice(tops)),
            )
            if terms.stop > terms.start
        ]
        self.signs = np.ones(len(self.bound))  # of minus H at each bound
        self.signs[self.spans], self.signs[self.entries] = 0, -1
        self.counts = self.at_terms(chunk.counts)

    def at_terms(self, values: Ints | Floats) -> Floats:
        return np.concatenate([self._at_bounds(values), values[: self.spans.stop]])

    def _at_bounds(self, values: Floats) -> Floats:
        if len(values) == len(self.bound):
            return values
        return np.concatenate([values, values[self.wide], values[self.late]])

    def by_row(self, terms: Floats) -> Floats:
        """Sum along the last axis."""
        rows = terms[..., : self.bottoms.start].copy()
        for own, at in self.groups[1:]:
            rows[..., at] += terms[..., own]
        return rows

    def _times(self, terms: Floats, columns: Floats) -> Floats:
        """``by_row(terms) @ columns``, without those sums."""
        return np.asarray(sum(terms[:, own] @ columns[at] for own, at in self.groups))

    def _spread(self, columns: Ints) -> Floats:
        spread = self.chunk.spread
        return spread if columns.tolist() == list(range(spread.shape[1])) else spread[:, columns]

    def _terms(self, at: Shape) -> tuple[float, Floats, Floats, Floats]:
        """The log-likelihood; each term's derivative and information in its argument; and that
        argument's derivatives in the median, log scale, the shift, the `ramps` and any tail."""
        spline, exact, points = at.spline, self.exact, len(self.bound)
        weights, median = spline.weights, self._at_bounds(self.location @ at.slopes + at.shift)
        narrow: Any = 1.0
        if has_spread := any(at.gamma.tolist()):
            log_scale, by_gamma = map(self._at_bounds, bounded(self._spread(at.spread) @ at.gamma))
            narrow = np.exp(-log_scale)
        jacobian = np.empty(((size := 3 + len(weights)) + at.learns_tail, len(self.counts)))
        bounds, densities = jacobian[:size, :points], jacobian[:size, self.densities]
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
            usual = (weights @ values if at.bent else self.bound / at.unit) - at.shift
            hazard, rate, _ = np.divide(softplus(usual + at_median(spline.tail)), spline.tail)
            late, rate = -np.expm1(-hazard), (rate * np.exp(-hazard))[exact]
            bounds[1], densities[1] = bounds[0] * late, densities[0] * late[exact] - rate
        if has_spread:
            bounds[0] *= narrow
            densities[0] *= narrow[exact]
            bounds[1] *= by_gamma
            densities[1] *= by_gamma[exact]
            log_density -= log_scale[exact]
        # g's knots stay with the data when the shift moves the median.
        bounds[2] = bounds[0] if at.bent else bounds[0] + dz - spline.rate_at_zero
        densities[2] = densities[0] + dlog
        return *self.of_family(z, log_density, jacobian, spline.tail, at.learns_tail), jacobian

    def of_family(
        self, v: Floats, log_slope: Floats, jacobian: Floats, tail: float, learns_tail: bool = False
    ) -> tuple[float, Floats, Floats]:
        """The log-likelihood, and each term's derivative and information in its argument.

        `jacobian` has the derivatives of each bound's `v` and each exact value's `log_slope`. It
        is given those of log G here and, in its last row, any in the tail.
        """
        exact, points = self.exact, len(v)
        value, p, q = softplus(w := v + at_median(tail))  # H and h are the first two, over the tail
        if learns_tail:
            jacobian[-1, :points], bending = tail_slopes(value, p, q, tail)
            jacobian[-1, self.densities] = bending[exact]
        first, second = np.ones((2, len(self.counts)))
        shares = self.signs / tail
        log_density = w[exact] - value[exact] - np.log(tail) + log_slope
        total = self.counts[exact] @ log_density - self.counts[:points] @ (shares * value)
        shares[exact] += 1
        first[:points], second[:points] = -shares * p, shares * p * q
        first[exact] += 1
        if self.gaps.stop > self.gaps.start:
            total += self._of_gaps(w, value, p, q, tail, jacobian, first, second)
        return float(total), first, second

    def _of_gaps(self, *given: Any) -> float:
        """Their part of `of_family`. It is worked in logs, as H may underflow."""
        w, value, p, q, tail, jacobian, first, second = given
        spans, bottoms, wide = self.spans, self.bottoms, self.wide.start - self.spans.start
        rates = (p + 1e-300) / (value + 1e-300)  # of log H
        upper, lower = (w[at] - value[at] - np.log(rates[at] * tail) for at in (spans, bottoms))
        share = np.ones(len(upper))  # G over the upper H
        share[wide:] = -np.expm1(np.minimum(lower - upper[wide:], -1e-14))
        by_upper, by_lower = rates[spans] / share, rates[bottoms] * (1 / share[wide:] - 1)
        gaps = np.multiply(jacobian[:, spans], by_upper, out=jacobian[:, self.gaps])
        gaps[:, wide:] -= jacobian[:, bottoms] * by_lower
        size = share * value[spans] / tail
        first[self.gaps] = slope = 1 / exprel(size)
        second[self.gaps] = slope * (slope + size)
        # G's own curvature in each v.
        second[spans] -= slope * by_upper * q[spans]
        second[bottoms] += slope[wide:] * by_lower * q[bottoms]
        return float(self.counts[self.gaps] @ (upper + np.log(share * exprel(-size))))

    def sums(self, at: Shape) -> tuple[float, Floats, Floats]:
        """The log-likelihood, with its gradient and the upper triangle of its information.

        They are in the order of the slopes, gamma, the shift, the ramps and any tail.
        """
        total, first, second, jacobian = self._terms(at)
        X, weighted = self.location, jacobian * (self.counts * second)
        p, s = X.shape[1], X.shape[1] + len(at.spread)
        size = s + len(jacobian) - 2
        gradient, information = np.empty(size), np.zeros((size, size))
        gradient[s:] = jacobian[2:] @ (first := first * self.counts)
        information[s:, s:] = long_product(weighted[2:], jacobian[2:].T)
        gradient[:p] = self.by_row(jacobian[0] * first) @ X
        if len(at.spread):
            Z, crossed = self._spread(at.spread), weighted * jacobian[1]
            gradient[p:s] = self.by_row(jacobian[1] * first) @ Z
            information[:p, p:s] = (Z.T * self.by_row(crossed[0]) @ X).T
            information[p:s, p:s] = weighted_gram(Z, self.by_row(crossed[1]))
            information[p:s, s:] = self._times(crossed[2:], Z).T
        crossed = np.multiply(weighted, jacobian[0], out=weighted)
        information[:p, :p] = weighted_gram(X, self.by_row(crossed[0]))
        information[:p, s:] = self._times(crossed[2:], X).T
        return total, gradient, information

    def row_scores(self, at: Shape, directions: Floats) -> Floats:
        """Each row's derivative along each column of `directions`, whose rows are as in `sums`."""
        _, first, _, jacobian = self._terms(at)
        scores = self.by_row(np.multiply(jacobian, first, out=jacobian))
        p, s = len(at.slopes), len(at.slopes) + len(at.spread)
        along = directions[s:].T @ scores[2:]
        along += directions[:p].T @ self.location.T * scores[0]
        if len(at.spread):
            along += directions[p:s].T @ self._spread(at.spread).T * scores[1]
        return np.asarray(along.T)

"""The error model's penalised likelihood, and Fisher scoring on it.

With u the response in multiples of `unit` and ``m = shift + b'x``, the log odds at u are

    g((u - m) / exp(gamma'z))       or, with a bent scale,       (H(u) - m) / exp(gamma'z)

The parameters are (shift, b, the log slopes of the spline g or H, gamma). A model that is centred
on a given f has no shift and no b. The priors keep small or degenerate samples finite.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svcr_stats.arrays import Floats, Ints, positive_definite
from svcr_stats.data.bounds import Bounds
from svcr_stats.errors.model import bounded
from svcr_stats.errors.spline import SplineDistribution
from svcr_stats.qp.interior import cholesky_solver

# Precisions of the normal priors, on standardised columns and errors. The first three are too weak
# to move an estimate that the data identify.
_SHIFT_PRECISION = 1e-6
_SLOPE_PRECISION = 1e-3
_LOG_SLOPE_PRECISION = 0.01
_SPREAD_PRECISION = 4.0  # a standard deviation of a covariate seldom changes the spread threefold
SMOOTHNESS = 4.0  # nor does the spline's slope often change threefold at one knot
# A charge for each unit of slope, so that errors which are all zero leave a finite density.
_STEEPNESS_CHARGE = 0.01
_MAX_STEPS = 200
_CLOSE_ENOUGH = 1e-2  # twice the log-likelihood that may be left when the steps run out


class Block:
    """Some rows' terms of the log-likelihood: one a finite bound, and one more if two-sided.

    With z the log odds at a bound, a row's likelihood is ``expit(z_upper) * expit(-z_lower) *
    (1 - exp(z_lower - z_upper))``, where the last factor becomes dz/dy for an exact value. A late
    entry divides it by ``expit(-z_entry)``, which is a lower bound that counts minus once.
    """

    def __init__(self, y: Bounds, counts: Floats, location: Floats, spread: Floats) -> None:
        kinds = y.kind
        exact, right, left, interval = (np.flatnonzero(kinds == kind) for kind in range(4))
        tops, bottoms = np.concatenate([exact, left, interval]), np.concatenate([interval, right])
        self.n, self.exact = len(y), slice(len(exact))
        self.tops = slice(len(tops) - len(interval), len(tops))
        self.bottoms = slice(len(tops), len(tops) + len(interval))
        late = np.flatnonzero(y.start > -np.inf)
        self.bound = np.concatenate([y.upper[tops], y.lower[bottoms], y.start[late]])
        points = np.concatenate([tops, bottoms, late])
        self.entries = slice(len(points) - len(late), len(points))
        self.is_top = 1.0 * (np.arange(len(points)) < len(tops))
        self.is_bottom = 1 - self.is_top
        self.is_bottom[self.exact], self.is_bottom[self.entries] = 1, -1
        self.row: Ints = np.concatenate([points, exact, interval])
        self.counts = counts[self.row]
        self.point_of_row = np.empty(self.n, np.intp)
        self.point_of_row[points] = np.arange(len(points))
        self.spread = spread[points].T.copy()
        self.location = self.spread if location is spread else location[points].T.copy()

    def terms(self, model: "Likelihood", params: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each term's value, its derivative and information in its argument, and the Jacobian."""
        z, log_density, jacobian = self._log_odds(model, params)
        tail = np.exp(-np.abs(z))
        both = self.is_top + self.is_bottom
        below = np.where(z > 0, 1, tail) / (1 + tail)
        gap = np.clip(z[self.tops] - z[self.bottoms], 1e-14, 500)
        odds, ones = 1 / np.expm1(gap), np.ones(self.exact.stop)
        logs = self.is_top * np.minimum(z, 0) - self.is_bottom * np.maximum(z, 0)
        return (
            np.concatenate([logs - both * np.log1p(tail), log_density, -np.log1p(odds)]),
            np.concatenate([self.is_top - both * below, ones, odds]),
            np.concatenate([both * tail / (1 + tail) ** 2, ones, odds * (1 + odds)]),
            jacobian,
        )

    def _log_odds(self, model: "Likelihood", params: Floats) -> tuple[Floats, Floats, Floats]:
        """z at each bound, ``log dz/dy`` at each exact value, and every term's Jacobian."""
        shift, slopes, _, gamma = model.split(params)
        spline, spread, exact = model.spline(params), self.spread[model.spread], self.exact
        log_scale, by_gamma = bounded(gamma @ spread)
        narrow, median = np.exp(-log_scale), shift.sum() + slopes @ self.location
        if model.bent:
            value, rate, _ = spline.basis(self.bound / model.unit)
            z = e = (spline.slopes @ value - median) * narrow
            value *= narrow
            steepness = spline.slopes @ rate[:, exact]
            dz, dlog = np.ones(len(e)), np.zeros(exact.stop)
        else:
            e = (self.bound / model.unit - median) * narrow
            value, rate, curvature = spline.basis(e)
            z, dz = spline.slopes @ value, spline.slopes @ rate
            steepness = dz[exact]
            dlog = spline.slopes @ curvature[:, exact] / steepness

        points = len(e)
        jacobian = np.empty((len(params), len(self.row)))
        at_bound, density = jacobian[:, :points], jacobian[:, points : points + exact.stop]
        for part, where, de in ((at_bound, slice(None), dz), (density, exact, dlog)):
            by_shift, by_slopes, by_shape, by_spread = model.split(part)
            by_median = -de * narrow[where]
            np.multiply(self.location[:, where], by_median, out=by_slopes)
            stretch = -de * e[where] - (part is density)
            np.multiply(spread[:, where], stretch * by_gamma[where], out=by_spread)
            shape = rate[:, exact] / steepness if part is density else value
            np.multiply(shape, spline.slopes[:, None], out=by_shape)
            by_shift[:] = by_median
            if not model.bent:  # g's knots stay with the data when the shift moves the median
                by_shift += de - (0 if part is density else spline(np.zeros(1))[1])
        jacobian[:, points + exact.stop :] = at_bound[:, self.tops] - at_bound[:, self.bottoms]
        return z, np.log(steepness / model.unit) - log_scale[exact], jacobian


@dataclass(frozen=True, eq=False)
class Point:
    """The likelihood at one value of the parameters."""

    params: Floats
    value: float  # with the priors, as are the next two
    gradient: Floats
    information: Floats


@dataclass(frozen=True, eq=False)
class Likelihood:
    blocks: list[Block]
    has_shift: bool
    spread: Ints  # which of the blocks' spread columns are in use
    unit: float
    knots: Floats
    width: float
    bent: bool = False
    smoothness: float = SMOOTHNESS

    def split(self, params: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        shift = int(self.has_shift)
        slopes = shift + len(self.blocks[0].location)
        shape = slopes + len(self.knots) + 1
        return params[:shift], params[shift:slopes], params[slopes:shape], params[shape:]

    def spline(self, params: Floats) -> SplineDistribution:
        shift, _, shape, _ = self.split(params)
        knots = self.knots if self.bent else self.knots - shift.sum()
        return SplineDistribution(knots, self.width, np.exp(shape))

    def median(self, params: Floats) -> Floats:
        """``unit * m`` on each row."""
        shift, slopes, _, _ = self.split(params)
        parts = [(slopes @ block.location)[block.point_of_row] for block in self.blocks]
        return self.unit * (shift.sum() + np.concatenate(parts))

    @cached_property
    def precision(self) -> Floats:
        """Of the normal priors."""
        sizes = [
            self.has_shift,
            len(self.blocks[0].location),
            len(self.knots) + 1,
            len(self.spread),
        ]
        each = [_SHIFT_PRECISION, _SLOPE_PRECISION, _LOG_SLOPE_PRECISION, _SPREAD_PRECISION]
        diagonal = np.repeat(each, sizes)
        changes = np.diff(self.split(np.eye(len(diagonal)))[2], axis=0)
        return np.asarray(np.diag(diagonal) + self.smoothness * changes.T @ changes)

    def evaluate(self, params: Floats) -> Point:
        gradient, information = -self.precision @ params, self.precision.copy()
        total = float(gradient @ params / 2)
        for block in self.blocks:
            value, first, second, jacobian = block.terms(self, params)
            total += float(block.counts @ value)
            gradient += jacobian @ (block.counts * first)
            jacobian *= np.sqrt(block.counts * np.abs(second))
            entries = jacobian[:, block.entries]
            information += jacobian @ jacobian.T - 2 * entries @ entries.T
        shape = self.split(np.arange(len(params)))[2]
        charge = _STEEPNESS_CHARGE * np.exp(params[shape])
        gradient[shape] -= charge
        information[shape, shape] += charge
        return Point(params, total - charge.sum(), gradient, positive_definite(information))

    def maximise(self, start: Floats, tolerance: float) -> tuple[Point, bool]:
        """The maximum and whether it was reached, with steps halved until they gain."""
        point = self.evaluate(start)
        for _ in range(_MAX_STEPS):
            step = cholesky_solver(point.information.copy())(point.gradient)
            promised = point.gradient @ step
            if promised < tolerance:
                return point, True
            length = 1 / max(1, *np.abs(np.concatenate(self.split(step)[2:])))
            while True:
                trial = self.evaluate(point.params + length * step)
                if trial.value >= point.value + 0.2 * length * promised:
                    break
                length /= 2
                if length < 1e-6:
                    return point, bool(promised < _CLOSE_ENOUGH)
            point = trial
        return point, bool(promised < _CLOSE_ENOUGH)

    def row_scores(self, params: Floats, directions: Floats) -> Floats:
        """Each row's derivative of its log-likelihood along each row of `directions`."""
        parts = []
        for block in self.blocks:
            _, first, _, jacobian = block.terms(self, params)
            lines = directions @ jacobian * first
            parts.append(np.array([np.bincount(block.row, line, block.n) for line in lines]))
        return np.hstack(parts).T

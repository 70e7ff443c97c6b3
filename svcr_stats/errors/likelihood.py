"""Maximum-likelihood estimation of the error law from censored residuals.

The model is ``y = shift + location'b + unit * exp(spread'g) * error``. The parameter vector is
(shift, b, the log slopes of the law, g), with shift and b in multiples of `unit`. A *pinned* model
has neither: its median is zero. Priors are weak, and keep small or degenerate samples finite.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.scaling import Scaling
from svcr_stats.errors.model import ErrorModel, SplineDistribution, bounded
from svcr_stats.qp.interior import cholesky_solver

_KNOTS = np.linspace(-1.3, 1.3, 4)  # in standard deviations of the informative residuals
_SMOOTHNESS = 4.0  # prior precision of a change in log slope
_WEAK = 0.01
_MAX_SPREAD_COLUMNS = 50
_MAX_STEPS = 200


class _Block:
    """Some rows' terms of the log-likelihood: one a finite bound, and one more if two-sided.

    With z the log odds at a bound, a row's likelihood is ``expit(z_upper) * expit(-z_lower) *
    (1 - exp(z_lower - z_upper))``, where the last factor becomes dz/dy for an exact value.
    """

    def __init__(self, y: Bounds, counts: Floats, location: Floats, spread: Floats) -> None:
        kinds = y.kind
        exact, right, left, interval = (np.flatnonzero(kinds == kind) for kind in range(4))
        tops, bottoms = np.concatenate([exact, left, interval]), np.concatenate([interval, right])
        self.n, self.exact = len(y), slice(len(exact))
        self.tops = slice(len(tops) - len(interval), len(tops))
        self.bottoms = slice(len(tops), len(tops) + len(interval))
        self.bound = np.concatenate([y.upper[tops], y.lower[bottoms]])
        points = np.concatenate([tops, bottoms])
        self.is_top = 1.0 * (np.arange(len(points)) < len(tops))
        self.is_bottom = 1 - self.is_top
        self.is_bottom[self.exact] = 1
        self.row: Ints = np.concatenate([points, exact, interval])
        self.counts = counts[self.row]
        self.point_of_row = np.empty(self.n, np.intp)
        self.point_of_row[points] = np.arange(len(points))
        self.spread = spread[points].T.copy()
        self.location = self.spread if location is spread else location[points].T.copy()

    def terms(self, model: "Likelihood", params: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each term's value, two derivatives in its own argument, and that argument's Jacobian.

        The Jacobian's first row is for a shift of the location; the others follow `params`.
        """
        shift, slopes, _, log_spread = model.split(params)
        law = model.law(params)
        spread = self.spread[: len(log_spread)]
        log_scale, yielding = bounded(log_spread @ spread)
        narrow = np.exp(-log_scale)
        e = (self.bound / model.unit - shift.sum() - slopes @ self.location) * narrow
        value, rate, bend = law.basis(e)
        z, dz = law.slopes @ value, law.slopes @ rate
        exact, points = self.exact, len(e)
        dlog = law.slopes @ bend[:, exact] / dz[exact]

        jacobian = np.empty((len(params) + 1, len(self.row)))
        at_bound, density = jacobian[:, :points], jacobian[:, points : points + exact.stop]
        for part, where, de in ((at_bound, slice(None), dz), (density, exact, dlog)):
            by_shift, by_slopes, by_shape, by_tilt = model.split(part[1:])
            part[0] = -de * narrow[where]
            np.multiply(self.location[:, where], part[0], out=by_slopes)
            stretch = -de * e[where] - (part is density)
            np.multiply(spread[:, where], stretch * yielding[where], out=by_tilt)
            # The knots stay with the data when the shift moves the median.
            by_shift[:] = part[0] + de
            if part is density:
                np.multiply(rate[:, exact] / dz[exact], law.slopes[:, None], out=by_shape)
            else:
                np.multiply(value, law.slopes[:, None], out=by_shape)
                by_shift -= law.log_odds(np.zeros(1))[1]
        jacobian[:, points + exact.stop :] = at_bound[:, self.tops] - at_bound[:, self.bottoms]

        tail = np.exp(-np.abs(z))
        both = self.is_top + self.is_bottom
        below = np.where(z > 0, 1, tail) / (1 + tail)
        gap = np.clip(z[self.tops] - z[self.bottoms], 1e-14, 500)
        odds, ones = 1 / np.expm1(gap), np.ones(exact.stop)
        logs = self.is_top * np.minimum(z, 0) - self.is_bottom * np.maximum(z, 0)
        log_density = np.log(dz[exact] / model.unit) - log_scale[exact]
        return (
            np.concatenate([logs - both * np.log1p(tail), log_density, -np.log1p(odds)]),
            np.concatenate([self.is_top - both * below, ones, odds]),
            np.concatenate([both * tail / (1 + tail) ** 2, ones, odds * (1 + odds)]),
            jacobian,
        )


@dataclass(frozen=True, eq=False)
class Likelihood:
    blocks: list[_Block]
    sizes: tuple[int, int, int]  # of the shift (0 or 1), b and g
    unit: float
    knots: Floats
    width: float
    tilt_precision: float

    def split(self, params: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        shift, slopes = self.sizes[0], sum(self.sizes[:2])
        shape = slopes + len(self.knots) + 1
        return params[:shift], params[shift:slopes], params[slopes:shape], params[shape:]

    def law(self, params: Floats) -> SplineDistribution:
        shift, _, shape, _ = self.split(params)
        return SplineDistribution(self.knots - shift.sum(), self.width, np.exp(shape))

    def median(self, params: Floats) -> Floats:
        """On each row."""
        shift, slopes, _, _ = self.split(params)
        parts = [(slopes @ block.location)[block.point_of_row] for block in self.blocks]
        return self.unit * (shift.sum() + np.concatenate(parts))

    @cached_property
    def precision(self) -> Floats:
        """Of the normal part of the prior."""
        shift, slopes, tilts = self.sizes
        shapes = len(self.knots) + 1
        diagonal = np.repeat(
            [1e-6, _WEAK / 10, _WEAK, self.tilt_precision], [shift, slopes, shapes, tilts]
        )
        changes = np.diff(np.eye(len(diagonal))[shift + slopes :][:shapes], axis=0)
        return np.asarray(np.diag(diagonal) + _SMOOTHNESS * changes.T @ changes)

    def evaluate(self, params: Floats) -> tuple[float, float, Floats, Floats]:
        """The log-likelihood; then, with the prior, it, its gradient and its information."""
        loglik, gradient, information = 0.0, -self.precision @ params, self.precision.copy()
        prior = float(gradient @ params / 2)
        for block in self.blocks:
            value, first, second, jacobian = block.terms(self, params)
            loglik += float(block.counts @ value)
            gradient += jacobian[1:] @ (block.counts * first)
            jacobian *= np.sqrt(block.counts * second)
            information += jacobian[1:] @ jacobian[1:].T
        # A charge on steep slopes stops the law from collapsing onto residuals that are all zero.
        shape = self.split(np.arange(len(params)))[2]
        charge = _WEAK * np.exp(params[shape])
        gradient[shape] -= charge
        information[shape, shape] += charge
        return loglik, loglik + prior - charge.sum(), gradient, information

    def maximise(self, params: Floats, tolerance: float) -> tuple[Floats, float, Floats, bool]:
        """Fisher scoring. Returns the estimate, its log-likelihood, information and convergence."""
        loglik, value, gradient, information = self.evaluate(params)
        for _ in range(_MAX_STEPS):
            step = cholesky_solver(information.copy())(gradient)
            promised = gradient @ step
            if promised < tolerance:
                return params, loglik, information, True
            length = 1 / max(1, *np.abs(np.concatenate(self.split(step)[2:])))
            while True:
                trial = self.evaluate(params + length * step)
                if trial[1] >= value + 0.2 * length * promised:
                    break
                length /= 2
                if length < 1e-6:
                    return params, loglik, information, bool(promised < 1e-2)
            params = params + length * step
            loglik, value, gradient, information = trial
        return params, loglik, information, bool(promised < 1e-2)


@dataclass(frozen=True, eq=False)
class ErrorFit:
    model: Likelihood
    params: Floats
    spread_scaling: Scaling
    loglik: float
    information: Floats
    converged: bool

    @cached_property
    def errors(self) -> ErrorModel:
        log_spread = self.model.split(self.params)[3] / self.spread_scaling.scale
        return ErrorModel(
            self.model.law(self.params), self.model.unit, self.spread_scaling.mean, log_spread
        )

    @property
    def median(self) -> Floats:
        return self.model.median(self.params)

    def row_scores(self) -> tuple[Floats, Floats]:
        """Each row's derivative of its log-likelihood in its location, and in the parameters."""
        parts = []
        for block in self.model.blocks:
            _, first, _, jacobian = block.terms(self.model, self.params)
            parts.append(
                np.array([np.bincount(block.row, first * line, block.n) for line in jacobian])
            )
        scores = np.hstack(parts).T
        return scores[:, 0] / self.model.unit, scores[:, 1:]

    def cross_information(self, design: Floats) -> Floats:
        """The information between the parameters and the coefficients of `design` in f."""
        total = np.zeros((len(self.params), design.shape[1]))
        for cut, block in zip(row_blocks(len(design)), self.model.blocks, strict=True):
            _, _, second, jacobian = block.terms(self.model, self.params)
            total += jacobian[1:] * (block.counts * second * jacobian[0]) @ design[cut][block.row]
        return total / self.model.unit


def fit_errors(
    residual: Bounds, counts: Floats, X: Floats, location: Floats | None = None
) -> ErrorFit:
    """Estimate the law of `residual`, with a spread that depends on the columns of `X`.

    With `location`, the median is free and linear in its columns. Without, it is pinned at zero.
    """
    free, shared = location is not None, location is X and X.shape[1] <= _MAX_SPREAD_COLUMNS
    location = X[:, :0] if location is None else location
    X = X if X.shape[1] <= _MAX_SPREAD_COLUMNS else X[:, :0]
    scaling = _prior_scaling(X, counts)
    standardise = scaling if shared else _prior_scaling(location, counts)
    blocks = []
    for cut in row_blocks(len(residual)):
        spread = scaling(X[cut])
        columns = spread if shared else standardise(location[cut])
        blocks.append(_Block(residual.take(cut), counts[cut], columns, spread))
    centre, unit = residual.centre_and_spread(counts)
    unit = unit if free else float(np.hypot(unit, centre))

    # A logistic law comes first. It supplies the unit, the start and the places for the knots.
    sizes = (int(free), location.shape[1])
    plain = Likelihood(blocks, (*sizes, 0), unit, np.empty(0), 1.0, 0.0)
    odds = (counts @ np.isfinite(residual.lower)) / (counts @ np.isfinite(residual.upper))
    start = np.concatenate([[centre / unit + np.log(odds) / 2] * free, np.zeros(sizes[1]), [0.7]])
    start = plain.maximise(start, 1e-2)[0]
    shift, slopes, shape, _ = plain.split(start)
    steepness = float(np.exp(shape[0]))
    z = residual.minus(plain.median(start))
    middle, reach = _informative_range(
        Bounds(z.lower * steepness / unit, z.upper * steepness / unit), counts
    )
    knots = shift.sum() * steepness + middle + reach * _KNOTS

    columns, events = np.isfinite(scaling.scale).sum(), max(residual.events(counts), 1)
    # The spread is shrunk towards equality where events are few or columns many, and where the
    # median lies far outside the data, since a difference in spread is extrapolated to it.
    model = replace(
        plain,
        sizes=(*sizes, X.shape[1]),
        unit=unit / steepness,
        knots=knots,
        width=0.7 * (knots[1] - knots[0]),
        tilt_precision=(1 + 2 * columns * (1 + 20 * columns / events)) * (1 + (middle / 1.6) ** 6),
    )
    start = np.concatenate(
        [shift * steepness, slopes * steepness, np.zeros(len(knots) + 1 + X.shape[1])]
    )
    params, loglik, information, converged = model.maximise(start, 1e-6)
    return ErrorFit(model, params, scaling, loglik, information, converged)


def _prior_scaling(X: Floats, counts: Floats) -> Scaling:
    """Standard units, but wider where a rare level or an outlier would escape the prior."""
    scaling = Scaling.of(X, counts)
    least, most = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    between = (np.any((least < X[cut]) & (most > X[cut]), axis=0) for cut in row_blocks(len(X)))
    two_valued = ~np.any(list(between), axis=0)
    return replace(
        scaling, scale=np.fmax(scaling.scale, (most - least) / np.where(two_valued, 2, 8))
    )


def _informative_range(z: Bounds, counts: Floats) -> tuple[float, float]:
    """The mean and spread of the log odds at which the data say something of the law's shape."""
    values = np.clip(np.concatenate([z.lower, z.upper]), -12, 12)
    telling = np.where(np.tile(z.exact, 2), 0.5, 2 * expit(values) * expit(-values))
    weights = np.tile(counts, 2) * telling * np.isfinite(np.concatenate([z.lower, z.upper]))
    middle = np.average(values, weights=weights)
    return float(middle), float(np.sqrt(np.average((values - middle) ** 2, weights=weights) + 0.25))

"""The error model: ``v = g((h(y) - f(x) - shift(x)) / scale(x))``, with v as in `family`."""

from dataclasses import dataclass, field, replace

import numpy as np

from svcr_stats.arrays import STEP, Floats, Ints, row_blocks
from svcr_stats.distributions.distribution import Distribution, Frailty, Warp
from svcr_stats.distributions.family import SplineDistribution, at_median, softplus, tail_slopes
from svcr_stats.distributions.spline import Bend, on_bent_scale
from svcr_stats.distributions.warps import FrailtyMixture, Strata, with_normal
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Design, HasCovariates, Rows, Unforeseen
from svcr_stats.samples.table import Chunk, Layout
from svcr_stats.threads import cached_property

# No row's spread is over e^4, or 55, times the usual one, so that an outlier cannot silence a row.
_MAX_LOG_SPREAD = 4.0


def bounded(log_spread: Floats) -> tuple[Floats, Floats]:
    """``v / (1 + (v / 4)^4)^(1/4)`` and its derivative: v itself, until it levels off."""
    squeeze = 1 + np.square(np.square(log_spread / _MAX_LOG_SPREAD))
    root = np.sqrt(np.sqrt(squeeze))
    return log_spread / root, 1 / (squeeze * root)


@dataclass(frozen=True, eq=False)
class Spread:
    """``exp(coef'(z - centre))``. Outside a column's fitted range, it stays as at the edge."""

    columns: Ints  # for `Rows.covariates`; none if all rows have one spread
    centre: Floats
    low: Floats
    high: Floats
    coef: Floats
    # The centred row with each dummy at 0 and every other column at its mean.
    reference: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, layout: Layout, used: Ints, coef: Floats) -> "Spread":
        """By these of a table's columns of spread. `coef` is per standardised unit."""
        moments = layout.spread_moments
        reference = np.where(moments.is_two_valued & (moments.low == 0), -moments.mean, 0)[used]
        ends, coef = (moments.low[used], moments.high[used]), coef.T / moments.scaling().scale[used]
        return cls(layout.spread_columns[used], moments.mean[used], *ends, coef.T, reference)

    def row_names(self, design: Design) -> list[str]:
        """Of a table of the scale."""
        columns = [*design.columns, *(design.auxiliary.columns if design.auxiliary else ())]
        return ["scale", *(columns[column] for column in self.columns)]

    def centred(self, rows: HasCovariates, cut: slice = slice(None)) -> Floats:
        z = rows.covariates(self.columns, cut)
        return np.nan_to_num(np.clip(z, self.low, self.high) - self.centre)

    def gradient(self, rows: HasCovariates) -> Floats:
        """Of each row's log spread in `coef`."""
        centred = self.centred(rows)
        return centred * bounded(centred @ self.coef)[1][:, None]

    def __call__(self, rows: HasCovariates) -> Floats:
        if not len(self.coef):
            return np.ones(len(rows))
        logs = (self.centred(rows, cut) @ self.coef for cut in row_blocks(len(rows)))
        return np.exp(bounded(np.concatenate([[], *logs]))[0])


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """g is `distribution`, ``scale = unit * spread``, and h is `bend` or else the identity."""

    distribution: SplineDistribution
    unit: float
    spread: Spread
    bend: Bend | None
    log_rank_share: float = 0.0  # of the loss's psi; see `AveragedLoss`
    strata: Strata | None = None
    mixture: FrailtyMixture | None = None  # only for predictions
    pivot: float = 0.0  # the error that the spread leaves in place, and at which f ranks the rows
    unforeseen: Unforeseen | None = None  # likewise only for predictions, which it widens

    def shift(self, rows: HasCovariates) -> Floats | float:
        """From f to each row's median."""
        return self.unit * self.pivot * (1 - self.spread(rows)) if self.pivot else 0.0

    def residuals(self, rows: Chunk, f: Floats) -> Bounds:
        """The bounds on each row's error, before any stratum's warp."""
        y = on_bent_scale(rows.target, self.bend)
        return y.minus(f + self.shift(rows)).over(self.scale(rows))

    def scale(self, rows: HasCovariates) -> Floats:
        return self.unit * self.spread(rows)

    def stratum(self, rows: HasCovariates) -> Ints:
        return rows.levels(self.strata.column) if self.strata else np.zeros(len(rows), np.intp)

    def strata_warps(self, rows: HasCovariates) -> tuple[Warp, ...]:
        return (self.strata.warp(rows),) if self.strata else ()

    def predictive(self, f: Floats, rows: Rows, log: bool) -> Distribution:
        """The response's distribution on each row, where `f` is without the offset."""
        scale = self.scale(rows)
        warps, frailty = self.strata_warps(rows), None
        if self.mixture:
            mixed = self.mixture.warps(rows, self.distribution, scale, self.stratum(rows))
            sd, warps = np.sqrt(self.mixture.variance(rows)), (*mixed, *warps)
            frailty = Frailty(sd, len(mixed), self.mixture.of_rates)
        if np.any(extra := self.unforeseen(rows.X) if self.unforeseen else 0):
            warps = (*warps, with_normal(self.distribution, extra / scale**2))
        given = self.distribution, log, self.bend, rows.offset
        location = f + self.shift(rows) + rows.offset
        return Distribution(location, scale, *given, warps=warps, pivot=self.pivot, frailty=frailty)

    @property
    def parameters(self) -> Floats:
        """Where g's knots lie; its log slopes; the spread's coefficients; h's; and the tail."""
        g, h = self.distribution, self.bend.spline.slopes if self.bend else np.empty(0)
        place = g.knots[0] if len(g.knots) else 0.0
        return np.concatenate([[place], np.log(g.slopes), self.spread.coef, np.log(h), [g.tail]])

    def split(self, parameters: Floats) -> list[Floats]:
        """The five parts of `parameters`."""
        sizes = [1, len(self.distribution.slopes), len(self.spread.coef)]
        return np.split(parameters, [*np.cumsum(sizes), -1])

    def moved(self, step: Floats) -> "ErrorModel":
        """With `step` added to `parameters`."""
        place, shape, spread, bending, (tail,) = self.split(step)
        g, bend = self.distribution, self.bend
        if bend:
            spline = replace(bend.spline, slopes=bend.spline.slopes * np.exp(bending))
            bend = replace(bend, spline=spline)
        g = replace(g, knots=g.knots + place, slopes=g.slopes * np.exp(shape), tail=g.tail + tail)
        wider = replace(self.spread, coef=self.spread.coef + spread)
        return replace(self, distribution=g, spread=wider, bend=bend)

    @cached_property
    def tables(self) -> dict[tuple[float, float], tuple[Floats, Floats]]:
        """A place for the loss to keep what it works out from this model, for every chunk."""
        return {}

    @cached_property
    def neighbours(self) -> list["ErrorModel"]:
        """With each of `parameters` moved by `STEP` in turn."""
        return [self.moved(step) for step in STEP * np.eye(len(self.parameters))]

    def with_strata_moved(self) -> list["ErrorModel"]:
        """With `STEP` added to each log slope in turn, for all the strata at once."""
        strata = self.strata
        assert strata
        moved = (strata.log_slopes + step for step in STEP * np.eye(strata.log_slopes.shape[1]))
        return [replace(self, strata=replace(strata, log_slopes=each)) for each in moved]

    @cached_property
    def log_scales(self) -> tuple[Floats, Floats]:
        """The log of a reference row's scale and then the spread's coefficients, with gradients.

        The scale is the interquartile range over ``2 log 3``, which is the standard logistic's.
        """
        spread, size = self.spread, len(self.parameters)
        quartiles = self.distribution.ppf(np.array([0.25, 0.75]))
        scale = self.unit * np.ptp(quartiles) / (2 * np.log(3))
        by_spread = self.split(np.eye(size))[2]
        by_shape = np.diff(self._error_gradient(quartiles), axis=0)[0] / np.ptp(quartiles)
        at = spread.reference @ spread.coef
        log_spread, rate = bounded(at)
        first = (
            np.insert(by_shape, [-1] * (size - len(by_shape)), 0)
            + rate * spread.reference @ by_spread
        )
        logs = np.append(np.log(scale) + log_spread, spread.coef)
        return logs, np.vstack([first, by_spread])

    def _error_gradient(self, error: Floats) -> Floats:
        """How g's quantile at each `error` moves with its knots' place, log slopes and tail.

        The quantile keeps its hazard, so it moves by ``-dg / g'(e)``.
        """
        g = self.distribution
        values, rates, _ = g.ramps(error)
        gradient = np.empty((len(values) + 2, len(error)))
        gradient[0] = -g.rate_at_zero
        np.matmul(-g.slopes[:, None] * g.mixing, values, out=gradient[1:-1])
        gradient[-1] = -tail_slopes(*softplus(g.weights @ values + at_median(g.tail)), g.tail)[0]
        gradient /= g.weights @ rates
        gradient[0] += 1
        return gradient.T

    def quantile_gradient(self, f: Floats, rows: Rows, error: Floats) -> Floats:
        """The derivative in `parameters` of ``f + scale * error - h(y)``, where that is 0.

        `error` has any number of columns, and the result has one more axis.
        """
        median = (f + self.shift(rows))[:, None]
        y = self.bend.inverse(median + self.scale(rows)[:, None] * error) if self.bend else error
        return self.gradient_at(rows, error, y)

    def gradient_at(self, rows: HasCovariates, error: Floats, y: Floats) -> Floats:
        """The same, for one who knows the y that has this error, before any stratum's warp.

        Here `error` may also be a vector.
        """
        by_row, by_error = (len(error), *[1] * (error.ndim - 1)), error.shape
        scale = self.scale(rows).reshape(*by_row, 1)
        warped, rate = self.strata.warp(rows)(error) if self.strata else (error, np.ones(1))
        of_shape = self._error_gradient(warped.ravel())
        of_shape = scale / rate[..., None] * of_shape.reshape(*by_error, of_shape.shape[1])
        parts = [of_shape[..., :-1]]
        if size := len(self.spread.coef):
            of_spread = self.spread.gradient(rows).reshape(*by_row, size)
            parts.append(scale * (error[..., None] - self.pivot) * of_spread)
        if self.bend:
            h = self.bend.spline
            of_bend = -h.basis(y.ravel() - self.bend.origin)[0].T * h.slopes
            parts.append(of_bend.reshape(*by_error, len(h.slopes)))
        return np.concatenate([*parts, of_shape[..., -1:]], axis=-1)

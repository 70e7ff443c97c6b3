"""Estimation of one form of the error model from a sample's censored values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Scaling
from svcr_stats.errors import knots as placing
from svcr_stats.errors.likelihood import SMOOTHNESS, Block, Likelihood, Point
from svcr_stats.errors.model import ErrorModel, Spread
from svcr_stats.errors.predictive import error_log_likelihood
from svcr_stats.errors.spline import Bend, Spline, SplineDistribution, on_bent_scale

NO_COLUMNS: Ints = np.arange(0)
_TOLERANCE = 1e-6  # twice the log-likelihood left to gain: a thousandth of a standard error
# With fewer events than this, the ends of g rest on two or three each, and their noise would pass
# into the slopes. So g is drawn towards the logistic, by the square of the shortfall.
EVENTS_FOR_A_SHAPE = 100
# The averaged loss weighs an event by the survival at its time. From the origin, a twentieth of the
# events come where that is under a twentieth. After late entry or earlier events, any share may.
_TAIL, _MOST_IN_TAIL = 0.05, 0.2


class Estimator:
    """Fits forms of the error model to one sample, each from the same logistic pilot.

    Parameters
    ----------
    location : ndarray of shape (n, p), optional
        Columns in which the median is linear, with an intercept and slopes of its own.
    f : ndarray of shape (n,), optional
        In place of `location`, the median itself, on the scale of `bend` if that is given.
    spread : ndarray of int
        Those of the sample's `covariates` that the spread may depend on.
    """

    def __init__(
        self,
        sample: Sample,
        *,
        location: Floats | None = None,
        f: Floats | None = None,
        bend: Bend | None = None,
        spread: Ints = NO_COLUMNS,
    ) -> None:
        self.free = f is None
        self.y = sample.target if f is None else on_bent_scale(sample.target, bend).minus(f)
        self.counts, self.columns = sample.counts, spread
        X = sample.X[:, :0] if location is None else location
        shared = X is sample.X and np.array_equal(spread, np.arange(X.shape[1]))
        Z = X if shared else sample.covariates(spread)
        self.low, self.high = np.fmin.reduce(Z, axis=0), np.fmax.reduce(Z, axis=0)
        self.scaling = _prior_scaling(Z, self.counts)
        standardise = self.scaling if shared else _prior_scaling(X, self.counts)
        centre, unit = self.y.centre_and_spread(self.counts)
        self.origin = centre if self.free else 0.0
        self.y = self.y.minus(self.origin)
        blocks = []
        for cut in row_blocks(len(X)):
            columns = self.scaling(Z[cut])
            own = columns if shared else standardise(X[cut])
            blocks.append(Block(self.y.take(cut), self.counts[cut], own, columns))

        unit = unit if self.free else float(np.hypot(unit, centre))
        logistic = Likelihood(blocks, self.free, NO_COLUMNS, unit, np.empty(0), 1.0)
        odds = (self.counts @ np.isfinite(self.y.lower)) / (self.counts @ np.isfinite(self.y.upper))
        start = np.concatenate([[np.log(odds) / 2] * self.free, np.zeros(X.shape[1]), [0.7]])
        params = logistic.maximise(start, 1e-2)[0].params
        self.design_effect = _design_effect(sample, logistic, params) if self.free else 1.0
        if self.design_effect > 1:
            self.counts = self.counts / self.design_effect
            for block in blocks:
                block.counts /= self.design_effect
        # From here on the unit is the pilot's scale, so that each log slope starts at 0.
        steepness = float(np.exp(params[-1]))
        self.pilot = replace(logistic, unit=unit / steepness)
        self.start = params[:-1] * steepness
        self.events = max(self.y.events(self.counts), 1)

    def fit(self, *, bent: bool = False, spread: Ints = NO_COLUMNS) -> "ErrorFit":
        """`spread` holds positions in the estimator's own `spread`."""
        unit, shift = self.pilot.unit, self.start[: self.free].sum()
        y, median = self.y.over(unit), self.pilot.median(self.start)
        residuals = y.minus(median / unit)
        if not self.free:
            knots, width = placing.evenly_spaced(residuals, self.counts)
        else:
            weights = placing.event_weights(residuals, self.counts)
            points = y if bent else residuals.minus(-shift)
            knots, width = placing.at_quantiles(points, weights, self.events)
        model = replace(self.pilot, spread=spread, knots=knots, width=width, bent=bent)
        if self.free and not bent:
            stiffer = max(1, EVENTS_FOR_A_SHAPE / self.events) ** 2
            model = replace(model, smoothness=SMOOTHNESS * stiffer)
        start = np.concatenate([self.start, np.zeros(len(knots) + 1 + len(spread))])
        shares = placing.mean_rates(model.spline(start), y, weights) if bent else None
        return ErrorFit(self, model, shares, *model.maximise(start, _TOLERANCE))


@dataclass(frozen=True, eq=False)
class ErrorFit:
    estimator: Estimator
    model: Likelihood
    shares: Floats | None  # of each slope in a bent scale's mean slope over the events
    point: Point
    converged: bool

    def with_spread(self, spread: Ints) -> tuple[Likelihood, Floats]:
        """The likelihood with these further columns of spread, and this fit's place in it."""
        model = replace(self.model, spread=np.concatenate([self.model.spread, spread]))
        return model, np.append(self.point.params, np.zeros(len(spread)))

    def refit(self, spread: Ints) -> "ErrorFit":
        """With these further columns of spread."""
        model, start = self.with_spread(spread)
        return ErrorFit(self.estimator, model, self.shares, *model.maximise(start, _TOLERANCE))

    @cached_property
    def errors(self) -> ErrorModel:
        errors, source = self._errors_at(self.point.params), self.estimator
        if source.y.entry is None or self.model.bent:
            return errors
        ends = (source.y.middle - self.model.median(self.point.params)) / errors.unit
        is_late = errors.distribution.logsf(ends) < np.log(_TAIL)
        share = np.average(is_late, weights=source.counts * np.isfinite(source.y.upper))
        return replace(errors, by_martingale=bool(share > _MOST_IN_TAIL))

    def _errors_at(self, params: Floats) -> ErrorModel:
        source, at, unit = self.estimator, self.model.spread, self.model.unit
        coef = self.model.split(params)[3] / source.scaling.scale[at]
        spread = Spread(
            source.columns[at], source.scaling.mean[at], source.low[at], source.high[at], coef
        )
        spline = self.model.spline(params)
        if self.shares is None:
            return ErrorModel(spline, unit, spread, None)
        mean_slope = self.shares @ spline.slopes
        h = Spline(spline.knots * unit, spline.width * unit, spline.slopes / mean_slope)
        logistic = SplineDistribution(np.empty(0), 1.0, np.array([mean_slope]))
        return ErrorModel(logistic, unit, spread, Bend(h, source.origin))

    @property
    def median(self) -> Floats:
        """The likelihood's own f on each row."""
        mean_slope = self.errors.distribution.slopes[0] if self.model.bent else 1.0
        return self.estimator.origin + self.model.median(self.point.params) / mean_slope

    @property
    def edf(self) -> float:
        """Of the shape and the spread: the trace of their part of ``1 - I^-1 P``."""
        inverse = np.linalg.pinv(self.point.information, hermitian=True)
        shares = 1 - np.einsum("ij,ji->i", inverse, self.model.precision)
        return float(np.concatenate(self.model.split(shares)[2:]).sum())

    def influence(self) -> tuple[Floats, Floats]:
        """Each subject's influence on `errors.parameters`, and the variance that the priors hide.

        These are ``J I^-1 score`` and ``J I^-1 P I^-1 J'``, with I the information, P the priors'
        part of it, and J the derivative of the error model's parameters in the likelihood's.
        """
        params, here, step = self.point.params, self.errors.parameters, 1e-6
        moved = [self._errors_at(params + d).parameters for d in step * np.eye(len(params))]
        jacobian = (np.array(moved) - here).T / step
        reach = jacobian @ np.linalg.pinv(self.point.information, hermitian=True)
        scores = self.model.row_scores(params, reach) / self.estimator.design_effect
        return scores, reach @ self.model.precision @ reach.T


def rescaled(errors: ErrorModel, sample: Sample, f: Floats) -> ErrorModel:
    """With the scale multiplied by its likeliest factor, from 1 up, for errors about `f`.

    An error model is fitted about a median of its own. A shrunken or a noisy f is further from the
    responses than that, and its predictions must be as much wider.
    """
    y, scale, counts = (
        on_bent_scale(sample.target, errors.bend).minus(f),
        errors.scale(sample),
        sample.weights,
    )

    def deviance(log_factor: float) -> float:
        total = 0.0
        for cut in row_blocks(len(y), 20_000):
            error = y.take(cut).over(scale[cut] * np.exp(log_factor))
            logs = error_log_likelihood(errors.distribution, error) - log_factor * error.exact
            total -= counts[cut] @ np.maximum(logs, -1e100)
        return total

    if deviance(1e-4) >= deviance(0):
        return errors
    widest = np.log(max(np.abs(y.middle / scale).max(), 1)) + 2
    best = minimize_scalar(deviance, bounds=(0, widest), options={"xatol": 1e-6}).x
    return replace(errors, unit=errors.unit * float(np.exp(best)))


def _design_effect(sample: Sample, logistic: Likelihood, params: Floats) -> float:
    """How many times over clustered rows would count their evidence; at least 1.

    It is the variance of the score for the intercept, by cluster over by subject.
    """
    if sample.clusters is None:
        return 1.0
    counts = sample.counts
    scores = logistic.row_scores(params, np.eye(len(params))[:1])[:, 0]
    totals = np.bincount(sample.clusters, counts * scores)
    return max(float(totals @ totals / max(counts @ scores**2, 1e-300)), 1.0)


def _prior_scaling(X: Floats, counts: Floats) -> Scaling:
    """Standard units, but wider where a rare level or an outlier would escape the prior."""
    scaling = Scaling.of(X, counts)
    least, most = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    between = (np.any((least < X[cut]) & (most > X[cut]), axis=0) for cut in row_blocks(len(X)))
    two_valued = ~np.any(list(between), axis=0)
    return replace(
        scaling, scale=np.fmax(scaling.scale, (most - least) / np.where(two_valued, 2, 8))
    )

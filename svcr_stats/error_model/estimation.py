"""Estimation of one form of the error model from censored values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.distributions.family import SplineDistribution
from svcr_stats.distributions.spline import Bend, Spline, on_bent_scale
from svcr_stats.error_model import knots as placing
from svcr_stats.error_model.bent_unit import MeanSlope
from svcr_stats.error_model.design_effect import design_effects
from svcr_stats.error_model.likelihood import SMOOTHNESS, Likelihood, attainable
from svcr_stats.error_model.log_rank import event_sums, log_rank_share
from svcr_stats.error_model.model import ErrorModel, Spread
from svcr_stats.error_model.reach import reached_error
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.newton import Point
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.parts import gathered
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Moments, Scaling
from svcr_stats.samples.table import NO_COLUMNS, Chunk, Table
from svcr_stats.threads import cached_property

# A step's squared length in standard errors, under which it is the last and is taken unseen. It
# leaves about a tenth of its length to go.
_PILOT, _RIVAL, _WINNER = 1.0, 0.1, 1e-3
# The same for a thinned table, whose own error is several times as long.
_THINNED = 5.0
_NEAR = 3.0  # a step under this is likely to be a rival's last but one
# With fewer events than this, the ends of g rest on two or three each, and their noise would pass
# into the slopes. So g is drawn towards a straight line, by the square of the shortfall.
EVENTS_FOR_A_SHAPE = 100
# Likewise with fewer than this for each column. Many slopes can gather the residuals into a peak
# that the errors do not have, and g would follow it.
_EVENTS_A_COLUMN_FOR_A_SHAPE = 20
# What the likelihood gains from such peaks grows with the number of slopes, and beyond this many it
# outweighs a fixed prior. So the prior then grows with them.
_COLUMNS_FOR_A_FIXED_PRIOR = 200
_PINNED_SD = 0.01  # a prior that holds a slope at 1, as no data can outweigh
_MOST_UNIT_FACTOR = 2.0  # slopes that differ by more than this factor are not the same slopes


class Estimator:
    """Fits forms of the error model to one table, each from the same logistic pilot.

    The median is linear in the table's columns, with an intercept and slopes of its own. If it is
    not `free`, it is 0.
    """

    def __init__(self, table: Table, *, free: bool = True) -> None:
        self.table, self.free, layout = table, free, table.layout
        centre, unit = table.centre_and_spread
        self.origin = centre if free else 0.0
        terms = partial(LikelihoodTerms, self.origin)
        self._thin = table.thinned and table.thinned.chunks.map(terms).kept()
        self.spread_scaling = layout.spread_moments.scaling()
        logistic = Likelihood(
            table.chunks.map(terms),
            free,
            _prior_units(layout.moments, layout.scaling),
            _prior_units(layout.spread_moments, self.spread_scaling),
            NO_COLUMNS,
            unit if free else float(np.hypot(unit, centre)),
            np.empty(0),
            1.0,
            held_out_unit=table.held_out_unit,
        )
        right, left = table.by_kind[1:3]
        odds = (table.count - left) / (table.count - right)
        start = np.concatenate([[np.log(odds) / 2] * free, 0 * logistic.prior_units, [0.7]])
        start += logistic.prior_mean
        # The pilot only places the knots. After thinning, one step on all rows frees them of the
        # rows' order.
        params = _maximum(logistic, self._near(logistic, start), np.inf if self._thin else _PILOT)
        self.design_effect = 1.0
        if table.has_clusters and table.has_design_effect and free:
            self.design_effect = design_effects(logistic, params, np.eye(1, len(params))).item()
        # From here on the unit is the pilot's scale, so that each log slope starts at 0.
        steepness = float(np.exp(params[-1]))
        self.pilot = replace(logistic, unit=logistic.unit / steepness, share=1 / self.design_effect)
        self.start = params[:-1] * steepness
        self.events = max(table.events / self.design_effect, 1)
        self.columns_an_event = len(layout.scaling.scale) / self.events
        self._residuals = partial(_residuals, self.origin, self.pilot.unit, self.start)

    @classmethod
    def centred_on(
        cls, sample: Sample, f: Floats, bend: Bend | None = None, spread: Ints = NO_COLUMNS
    ) -> "Estimator":
        """With `f` itself, on the scale of `bend`, as the median."""
        y = on_bent_scale(sample.target, bend).minus(f)
        errors = replace(sample, y=y, log=False, offset=0 * f)
        table = replace(Table.of(errors, spread), is_log=sample.log)
        return cls(table.without_columns(), free=False)

    @property
    def pilot_coef(self) -> Floats:
        """The pilot's intercept and slopes, on the table's design."""
        return np.append(self.origin, 0 * self.start[1:]) + self.pilot.unit * self.start

    def _near(self, model: Likelihood, start: Floats) -> Floats:
        """The maximum on any thinned rows, from `start`."""
        if not self._thin:
            return start
        share = min(self.table.rows_if_thinned / self.table.count, 1)
        return _maximum(replace(model, terms=self._thin, share=share), start, _THINNED)

    @cached_property
    def _places(self) -> placing.Places:
        sums = partial(_histograms, self._residuals, self.table.by_kind)
        return placing.Places(*self.table.chunks.total(sums))

    def error_knots(self, events: float) -> tuple[Floats, float]:
        """For a spline of the standardised error that has so many events, with their width."""
        return placing.at_quantiles(self._places.by_error, events)

    def event_errors(self, shares: Floats) -> Floats:
        """These quantiles of the events' standardised errors."""
        return np.array([self._places.by_error.quantile(share) for share in shares])

    def fit(self, **form: Any) -> "ErrorFit":
        return self.begin(**form)(-np.inf)

    def begin(
        self,
        *,
        bent: bool = False,
        tail: float | None = None,
        tests_constancy: bool = False,
        pivot: float = 0.0,
        spread: Ints = NO_COLUMNS,
        scored: Ints = NO_COLUMNS,
        spread_ridge: Floats | None = None,
        is_challenger: bool = False,
    ) -> Callable[[float], "ErrorFit"]:
        """What finishes a rough fit. A challenger is given up if it cannot reach the value that
        it is then given. Fits that are begun together share their first pass.

        `spread` and `scored` hold positions among the table's columns of spread. A `tail` of None
        is learnt, but not on a response's own scale, where neither direction is special.
        """
        if self.free:
            places = self._places.by_value if bent else self._places.by_error
            knots, width = placing.at_quantiles(places, self.events)
            knots = knots if bent else knots + self.start[0]
        else:
            moments = self.table.chunks.total(partial(_telling_moments, self._residuals))
            knots, width = placing.evenly_spaced(moments)
        many = max(1, len(self.pilot.prior_units) / _COLUMNS_FOR_A_FIXED_PRIOR)
        shortfalls = (
            EVENTS_FOR_A_SHAPE / self.events,
            _EVENTS_A_COLUMN_FOR_A_SHAPE * self.columns_an_event * np.sqrt(many),
        )
        stiffer = max(1, *shortfalls) ** 2 if self.free and not bent else 1
        model = replace(
            self.pilot,
            spread=spread,
            knots=knots,
            width=width,
            bent=bent,
            tail=tail if bent or self.table.is_log else 1.0,
            tests_constancy=tests_constancy,
            pivot=pivot,
            spread_ridge=spread_ridge,
            smoothness=SMOOTHNESS * stiffer,
        )
        start = np.append(self.start, model.prior_mean[len(self.start) :])
        may_give_up = is_challenger and self._thin is not None
        first = model.later(self._near(model, start), scored if may_give_up else NO_COLUMNS)

        def finish(to_beat: float) -> ErrorFit:
            point, bent_unit = first(), None
            if may_give_up and attainable(point) < to_beat:
                return ErrorFit(self, model, None, point, True)
            if bent:
                hazard = self.pilot.unit * self.table.is_log  # if constant: 1 in log time
                given = self.table, self._residuals, self._places, hazard
                bent_unit = MeanSlope.of(model.spline(start), *given)
            return self.climbed(model, bent_unit, point, scored)

        return finish

    def climbed(
        self,
        model: Likelihood,
        bent_unit: MeanSlope | None,
        point: Point,
        scored: Ints = NO_COLUMNS,
    ) -> "ErrorFit":
        point, converged = model.maximise(model.maximise(point, _NEAR)[0], _RIVAL, scored)
        fit = ErrorFit(self, model, bent_unit, point, converged)
        if len(point.gradient) < len(point.params) + len(scored):
            return replace(fit, point=model.evaluate(fit.params, scored))
        return fit


def _maximum(model: Likelihood, start: Floats, tolerance: float) -> Floats:
    return model.stepped(model.maximise(model.evaluate(start), tolerance)[0])


def _residuals(origin: float, unit: float, coef: Floats, chunk: Chunk) -> tuple[Bounds, Bounds]:
    """The bounds in this unit, and the same less a linear median."""
    y = chunk.target.map(lambda ends: (ends - origin) / unit)
    return y, y.minus(chunk.design @ coef) if len(coef) else y


def _telling_moments(residuals: Any, chunk: Chunk) -> Floats:
    return placing.telling_moments(residuals(chunk)[1], chunk.counts)


def _histograms(residuals: Any, by_kind: Floats, chunk: Chunk) -> tuple[Any, ...]:
    y, errors = residuals(chunk)
    weights = placing.event_weights(errors, chunk.counts, by_kind)
    ends = np.concatenate([y.lower, y.upper])
    by_error = placing.Histogram.of(np.concatenate([errors.lower, errors.upper]), weights)
    by_value = placing.Histogram.of(ends, weights)
    if not (by_kind[3] or by_kind[1:3].all()):
        return by_error, by_value, None
    return by_error, by_value, placing.Histogram.of(ends, 1.0 * np.isfinite(ends))


@dataclass(frozen=True, eq=False)
class ErrorFit:
    estimator: Estimator
    model: Likelihood
    bent_unit: MeanSlope | None  # of a bent scale
    point: Point  # one step short of the maximum
    converged: bool

    @property
    def params(self) -> Floats:
        return self.model.stepped(self.point) if self.converged else self.point.params

    @property
    def value(self) -> float:
        return self.point.value + self.converged * self.point.decrement / 2

    def refit(self, spread: Ints, pivot: float = 0.0) -> "ErrorFit":
        """With these further columns of spread."""
        model = replace(self.model.with_spread(spread), pivot=pivot)
        start = model.evaluate(np.append(self.params, np.zeros(len(spread))))
        return self.estimator.climbed(model, self.bent_unit, start)

    def reached_pivot(self) -> float:
        """The `pivot` nearest the median that follow-up reaches."""
        return reached_error(self.estimator.table, self.errors, self.coef) * self._mean_slope

    def shrunk(self, spread_ridge: Floats) -> "ErrorFit":
        """With this further precision on the spread's coefficients."""
        model = replace(self.model, spread_ridge=spread_ridge)
        return self.estimator.climbed(model, self.bent_unit, model.evaluate(self.params))

    def pinned(self) -> "ErrorFit":
        """With a slope of 1 on the held-out f, so that these are the errors about f itself."""
        unit = self.model.held_out_unit * self._mean_slope
        model = replace(self.model, held_out_unit=unit, held_out_sd=_PINNED_SD)
        start = self.params.copy()
        model.split(start)[1][-1] = unit / model.unit
        return self.estimator.climbed(model, self.bent_unit, model.evaluate(start)).polished()

    def overdispersion(self, scored: Ints) -> Floats:
        """Of each scored column's efficient score, beyond the intercept's design effect."""
        params, count = self.point.params, len(scored)
        carried = self.point.information[len(params) :, : len(params)] @ self.point.covariance
        effects = design_effects(
            self.model.with_spread(scored),
            np.append(params, np.zeros(count)),
            np.hstack([-carried, np.eye(count)]),
        )
        return np.maximum(effects / self.estimator.design_effect, 1)

    def polished(self) -> "ErrorFit":
        if self.estimator.table.thinned or not self.converged:
            return self
        point, converged = self.model.maximise(self.point, _WINNER)
        return replace(self, point=point, converged=converged)

    def slope_ratio(self, other: "ErrorFit") -> tuple[float, float]:
        """The factor that takes these slopes nearest to the other's, and how many standard errors
        it moves them. It is 1 as far as they are noise."""
        size = len(self.coef)
        in_precision = np.linalg.solve(self.point.covariance[1:size, 1:size], self.params[1:size])
        weighted = self._mean_slope / self.model.unit * in_precision
        chi_squared = weighted @ self.coef[1:]
        ratio = (weighted @ other.coef[1:] + 1) / (chi_squared + 1)
        ratio = np.clip(ratio, 1 / _MOST_UNIT_FACTOR, _MOST_UNIT_FACTOR)
        return float(ratio), float(abs(np.log(ratio)) * np.sqrt(abs(chi_squared)))

    def rescaled(self, factor: float) -> "ErrorFit":
        """With a bent scale, and so the slopes, multiplied by `factor`."""
        bent_unit = self.bent_unit and replace(self.bent_unit, unit_factor=factor)
        return replace(self, bent_unit=bent_unit)

    @property
    def _spline(self) -> SplineDistribution:
        return self.model.spline(self.params)

    @property
    def _mean_slope(self) -> float:
        return self.bent_unit(self._spline.slopes) if self.bent_unit else 1.0

    @property
    def unit_sd(self) -> float:
        """Of the log of a factor by which every slope is uncertain; see `MeanSlope`."""
        return self.bent_unit.log_sd(self._spline.slopes) if self.bent_unit else 0.0

    @property
    def last_slope(self) -> float:
        """Of a bent scale at the last time, as a share of its mean."""
        last = np.array([(self.estimator.table.last - self.estimator.origin) / self.model.unit])
        return float(self._spline(last)[1][0] / self._mean_slope)

    @cached_property
    def errors(self) -> ErrorModel:
        source, at, unit = self.estimator, self.model.shape(self.params), self.model.unit
        spread, spline = Spread.of(source.table.layout, self.model.spread, at.gamma), at.spline
        if self.model.bent:
            mean_slope = self._mean_slope
            h = Spline(spline.knots * unit, spline.width * unit, spline.slopes / mean_slope)
            g = SplineDistribution(np.empty(0), 1.0, np.array([mean_slope]), spline.tail)
            pivot = self.model.pivot / mean_slope
            errors = ErrorModel(g, unit, spread, Bend(h, source.origin), pivot=pivot)
        else:
            errors = ErrorModel(spline, unit, spread, None, pivot=self.model.pivot)
        if not (source.table.has_entry and source.table.most_log_rank):
            return errors
        sums = source.table.chunks.total(partial(event_sums, errors, self.coef))
        return replace(errors, log_rank_share=source.table.most_log_rank * log_rank_share(*sums))

    @property
    def coef(self) -> Floats:
        """The likelihood's own intercept and slopes, on the table's design."""
        at = self.model.shape(self.params)
        coef = np.append(at.shift, at.slopes) * (at.unit / self._mean_slope)
        coef[0] += self.estimator.origin
        return coef

    @property
    def median(self) -> Floats:
        """The likelihood's own f on each row."""
        coef = self.coef
        return gathered(self.estimator.table.chunks, lambda c: (c.rows, c.design @ coef))

    @property
    def edf(self) -> float:
        """Of the shape and the spread: the trace of their part of ``1 - I^-1 P``."""
        shares = 1 - np.einsum("ij,ji->i", self.point.covariance, self.model.precision)
        return float(np.concatenate(self.model.split(shares)[2:]).sum())

    @cached_property
    def _loadings(self) -> Floats:
        """``J I^-1``, with I the information and J the derivative of `errors.parameters` in the
        likelihood's."""
        shift, _, shape, tail, gamma = self.model.split(self.point.covariance)
        tail = tail.sum(axis=0)  # which is 0 if it is not learnt
        gamma = gamma / self.estimator.spread_scaling.scale[self.model.spread, None]
        if self.bent_unit is None:
            return np.vstack([-shift.sum(axis=0), shape, gamma, tail])
        mean = self.bent_unit.log_gradient(self._spline.slopes) @ shape
        return np.vstack([0 * mean, mean, gamma, shape - mean, tail])

    @property
    def covariance(self) -> Floats:
        """Of `errors.parameters`, if the model is right: ``J I^-1 J'``."""
        size = len(self.point.params)
        return np.asarray(self._loadings @ self.point.information[:size, :size] @ self._loadings.T)

    def influence(self) -> tuple[Callable[[LikelihoodTerms], Floats], Floats]:
        """Each subject's influence on `errors.parameters`, and the variance that the priors hide.

        These are ``J I^-1 score`` and ``J I^-1 P I^-1 J'``, with P the `prior_variance`.
        """
        model, loadings = self.model, self._loadings
        return model.row_scores(self.params, loadings), loadings @ model.prior_variance @ loadings.T


def _prior_units(moments: Moments, scaling: Scaling) -> Floats:
    """A standard deviation, but more where a rare level or an outlier would escape the prior."""
    span = (moments.high - moments.low) / np.where(moments.is_two_valued, 2, 8)
    return np.asarray(np.fmax(span / scaling.scale, 1))

"""The error model's penalised likelihood, and Fisher scoring on it.

With u the response in multiples of `unit` and ``m = shift + b'x``, the v of `family` at u is

    g((u - m) / exp(gamma'z))       or, with a bent scale,       (H(u) - m) / exp(gamma'z)

The parameters are (shift, b, the log slopes of the spline g or H, the tail, gamma). A model that is
centred on a given f has no shift and no b. The priors keep small or degenerate samples finite.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import accumulate

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints, diagonal_of, positive_definite
from svcr_stats.distributions.family import LIGHTEST_TAIL, SplineDistribution
from svcr_stats.error_model.terms import LikelihoodTerms, Shape
from svcr_stats.newton import Point, maximise
from svcr_stats.qp.cholesky import cholesky_solver
from svcr_stats.samples.parts import Parts
from svcr_stats.samples.table import NO_COLUMNS
from svcr_stats.threads import cached_property

# Precisions of the normal priors, on standardised columns and errors. The first three are too weak
# to move an estimate that the data identify.
_SHIFT_PRECISION = 1e-6
_SLOPE_PRECISION = 1e-3
_LOG_SLOPE_PRECISION = 0.01
_SPREAD_PRECISION = 4.0  # a standard deviation of a covariate seldom changes the spread threefold
SMOOTHNESS = 4.0  # nor does the spline's slope often change threefold at one knot
# The tail lies between Weibull's and the log-logistic, each one standard deviation from its prior's
# centre. A longer one would stand in for differences between strata, and the spline can make it.
_USUAL_TAIL, _TAIL_PRECISION = 0.5, 4.0
# A charge for each unit of slope, so that errors which are all zero leave a finite density.
_STEEPNESS_CHARGE = 0.01
# A held-out f has a slope near 1. Where it hardly varies, all that is left of it is minus a trace
# of each row's own error, which a free slope would magnify into a perfect fit.
_HELD_OUT_SD = 0.25


def attainable(point: Point) -> float:
    """The value with half as much again as the gain that is in sight. That from the scored
    columns counts twice, as it is foreseen less well."""
    whole = point.gradient @ cholesky_solver(point.information.copy())(point.gradient)
    return float(point.value + whole - point.decrement / 4)


@dataclass(frozen=True, eq=False)
class Likelihood:
    terms: Parts[LikelihoodTerms]
    has_shift: bool
    prior_units: Floats  # of each column of the location: the unit of its prior, in its own
    spread_prior_units: Floats
    spread: Ints  # which of the chunks' spread columns are in use
    unit: float
    knots: Floats
    width: float
    bent: bool = False
    tail: float | None = 1.0  # None if it is learnt
    # For that test, a scored column is tried for an effect that grows with the share of events so
    # far, in place of a spread.
    tests_constancy: bool = False
    pivot: float = 0.0  # the argument of g, or on a bent scale the v, that no spread moves
    smoothness: float = SMOOTHNESS
    share: float = 1.0  # of its count that a row is worth
    spread_ridge: Floats | None = None  # a further precision, of the first columns of the spread
    held_out_unit: float = np.inf  # as for `Table`
    held_out_sd: float = _HELD_OUT_SD

    @cached_property
    def _ends(self) -> list[int]:
        sizes = self.has_shift, len(self.prior_units), len(self.knots) + 1, self.tail is None
        return list(accumulate(map(int, sizes)))

    def split(self, params: Floats) -> list[Floats]:
        """Into the shift, b, the log slopes, the tail and gamma. Any may be empty."""
        return [params[cut] for cut in map(slice, [0, *self._ends], [*self._ends, None])]

    def spline(self, params: Floats) -> SplineDistribution:
        return self.shape(params).spline

    def shape(self, params: Floats) -> Shape:
        shifts, slopes, logs, tails, gamma = self.split(params)
        shift = shifts.item() if self.has_shift else 0.0
        knots = self.knots if self.bent else self.knots - shift
        tail = max(self.tail or tails.item(), LIGHTEST_TAIL)
        spline = SplineDistribution(knots, self.width, np.exp(logs), tail)
        form = self.unit, self.bent, self.tests_constancy, self.tail is None, self.pivot
        return Shape(shift, slopes, spline, self.spread, gamma, *form)

    @cached_property
    def prior_mean(self) -> Floats:
        mean = np.zeros(self._ends[-1] + len(self.spread))
        _, slopes, _, tail, _ = self.split(mean)
        tail[:] = _USUAL_TAIL
        if self.held_out_unit < np.inf:
            slopes[-1] = self.held_out_unit / self.unit
        return mean

    @cached_property
    def precision(self) -> Floats:
        """Of the normal priors."""
        size, start = len(self.knots) + 1, self.has_shift + len(self.prior_units)
        diagonal = [
            [_SHIFT_PRECISION] * self.has_shift,
            _SLOPE_PRECISION * self.prior_units**2,
            [_LOG_SLOPE_PRECISION] * size,
            [_TAIL_PRECISION] * (self.tail is None),
            (_SHIFT_PRECISION if self.tests_constancy else _SPREAD_PRECISION)
            * self.spread_prior_units[self.spread] ** 2,
        ]
        precision = np.diag(np.concatenate(diagonal))
        precision[start : start + size, start : start + size] += self.smoothness * roughness(size)
        if self.held_out_unit < np.inf and (mean := self.prior_mean[start - 1]):
            precision[start - 1, start - 1] += (self.held_out_sd * mean) ** -2
        if self.spread_ridge is not None:
            own = slice(self._ends[-1], self._ends[-1] + len(self.spread_ridge))
            precision[own, own] += self.spread_ridge
        return precision

    def slopes_penalty(self, params: Floats) -> float:
        """What their vague prior takes from the value."""
        return float(_SLOPE_PRECISION * np.sum((self.split(params)[1] * self.prior_units) ** 2) / 2)

    @property
    def prior_variance(self) -> Floats:
        """Of the priors' pull at the true parameters: ``P V P``, with V their variance.

        That is P, but for a spline that was stiffened. True shapes vary no less for that.
        """
        size, start = len(self.knots) + 1, self.has_shift + len(self.prior_units)
        excess = self.smoothness * (self.smoothness / SMOOTHNESS - 1)
        variance = self.precision.copy()
        variance[start : start + size, start : start + size] += excess * roughness(size)
        return variance

    @cached_property
    def _places(self) -> Ints:
        """Of each parameter among the chunks' sums."""
        p, s = len(self.prior_units), len(self.prior_units) + len(self.spread)
        shape = range(s + 1, s + 1 + self._ends[-1] - self._ends[1])
        return np.array([*[s] * self.has_shift, *range(p), *shape, *range(p, s)])

    @property
    def _ramps(self) -> slice:
        """Among those sums."""
        first = len(self.prior_units) + len(self.spread) + 1
        return slice(first, first + len(self.knots) + 1)

    def with_spread(self, columns: Ints) -> "Likelihood":
        return replace(self, spread=np.concatenate([self.spread, columns]))

    def evaluate(self, params: Floats, scored: Ints = NO_COLUMNS) -> Point:
        """`scored` holds further columns of the spread, whose coefficients are 0."""
        return self.later(params, scored)()

    def later(self, params: Floats, scored: Ints = NO_COLUMNS) -> Callable[[], Point]:
        """The same, as for `Parts.later`."""
        if len(scored):
            wider = self.with_spread(scored).later(np.concatenate([params, 0.0 * scored]))
            return lambda: replace(wider(), params=params)
        sums = self.terms.later(partial(LikelihoodTerms.sums, at=(at := self.shape(params))))
        return lambda: self._point(params, at, *sums())

    def _point(
        self, params: Floats, at: Shape, value: float, gradient: Floats, information: Floats
    ) -> Point:
        information = np.where(_upper(len(gradient)), information, information.T)
        slopes = at.spline.slopes
        ramps, by_ramp = self._ramps, slopes[:, None] * at.spline.mixing
        charge = _STEEPNESS_CHARGE / self.share * slopes
        gradient[ramps] = by_ramp @ gradient[ramps] - charge
        information[ramps] = by_ramp @ information[ramps]
        information[:, ramps] = information[:, ramps] @ by_ramp.T
        diagonal_of(information)[ramps] += charge
        prior_slope, places = self.precision @ (params - self.prior_mean), self._places
        value = self.share * (value - charge.sum()) - prior_slope @ (params - self.prior_mean) / 2
        gradient = self.share * gradient[places] - prior_slope
        information = self.share * information.take(places, 0).take(places, 1) + self.precision
        bounded = (self._ends[2], LIGHTEST_TAIL, 1) if self.tail is None else None
        return Point(params, value, gradient, positive_definite(information), bounded=bounded)

    def maximise(
        self, point: Point, tolerance: float, scored: Ints = NO_COLUMNS
    ) -> tuple[Point, bool]:
        return maximise(partial(self.evaluate, scored=scored), point, tolerance, self._size)

    def stepped(self, point: Point) -> Floats:
        """The parameters after one more step, which is not evaluated."""
        return point.params + point.step / max(self._size(point.step), 1)

    def _size(self, step: Floats) -> float:
        """No log slope, nor the tail, nor any row's log spread, moves by more than 1 in a step."""
        *_, shape, tail, gamma = self.split(step)
        return max(map(abs, [*shape, *tail, *(gamma * self.spread_prior_units[self.spread])]))

    def row_scores(self, params: Floats, directions: Floats) -> Callable[[LikelihoodTerms], Floats]:
        """For a chunk, each row's derivative of its log-likelihood along each of `directions`."""
        at = self.shape(params)
        columns = np.zeros((len(self._places) + (not self.has_shift), len(directions)))
        columns[self._places] = self.share * directions.T
        ramps = self._ramps
        columns[ramps] = (at.spline.slopes[:, None] * at.spline.mixing).T @ columns[ramps]
        return partial(LikelihoodTerms.row_scores, at=at, directions=columns)


@cache
def roughness(size: int) -> Floats:
    changes = np.diff(np.eye(size), axis=0)
    return changes.T @ changes


@lru_cache(8)
def _upper(size: int) -> Bools:
    return ~np.tri(size, k=-1, dtype=bool)

"""A curve of its own for the rows at one level of a variable, laid over a fit.

With u a time on the model's scale, and G a row's log odds by the fit at each u, they become

    G(w(u) - shift - slope * f)

The increasing spline w is the level's own scale of time, so an effect may start late, fade or
cross. The shift undoes any shrinkage of the level's effect. The slope mends the strength of the
covariates, which a wrongly constant effect weakens. Weak priors leave a level with few events near
the fit. The rows count by their `overlap` weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from svcr_stats.arrays import (
    STEP,
    Floats,
    Ints,
    indicators,
    long_product,
    row_blocks,
    weighted_gram,
)
from svcr_stats.distributions import delta
from svcr_stats.distributions.delta import Derivatives, Estimate, covariance_root, representatives
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.spline import Bend, Spline
from svcr_stats.effects.overlap import Weighted
from svcr_stats.error_model import knots as placing
from svcr_stats.error_model.likelihood import SMOOTHNESS, roughness
from svcr_stats.error_model.own_splines import SplineTerms, fit_splines
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.metrics.nonparametric import at_risk
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.sample import Rows, Sample
from svcr_stats.samples.since import in_columns_of
from svcr_stats.samples.table import Chunk, Table

# Standard deviations of the priors: of the shift, in scales; of the slope on f, which is seldom
# wrong by half; and of w's mean log slope.
_SHIFT_SD, _SLOPE_SD, _PACE_SD = 2.5, 0.25, 1.0
# A hazard may change at once where a treatment starts to work. So w has more knots than the
# errors' shape, this many times the cube root of the events, and sharper corners between them.
_KNOTS, _FEWEST_AND_MOST_KNOTS, _ROUNDING = 2.0, (4, 24), 0.25
# It is also smoothed less than true curves would bear, so that its bias is slight beside its error.
_SMOOTHNESS = SMOOTHNESS / 4
# Before a level's first event and after its last, w keeps its pace. This is the doubt in
# the log of that pace.
_END_SD = 0.7
# With fewer at risk, one early death can halve a curve. It must not steepen what comes after a
# time that the user has chosen to start from.
_ENOUGH_AT_RISK = 10
# A few events may by chance leave small residuals, which are then no estimate of a variance. What
# the sandwich lacks of its expected value is half made up for with this many.
_EVENTS_FOR_A_SANDWICH = 10.0
_GRADIENT_ROWS = 100  # for a mean's gradient in the spline, which is smooth in f
_MOST_LEVERAGE = 0.9
_SETTLED = 0.01  # the last step's squared length, in standard errors

Block = tuple[SplineTerms, Floats]  # with each term's weight in the variance of their sum


@dataclass(frozen=True, eq=False)
class OwnScale:
    """Its parameters are the shift, the slope on f, and the spline's log slopes."""

    origin: float
    unit: float  # of u, in which the knots and the shift are
    spline: Spline
    centre: float  # of f
    events: tuple[float, float]  # the first and the last, as places on the spline

    def over(self, fitted: Distribution, params: Floats) -> Distribution:
        shift, slope, *logs = params
        spline = Spline(self.spline.knots * self.unit, self.spline.width * self.unit, np.exp(logs))
        f = fitted.location - fitted.offset - self.centre
        location = fitted.location + self.unit * shift + slope * f
        sojourn = fitted.sojourn and replace(
            fitted.sojourn, slope=fitted.sojourn.slope * (1 + slope)
        )
        return replace(
            fitted, location=location, own_scale=Bend(spline, self.origin), sojourn=sojourn
        )

    def with_open_ends(self) -> tuple["OwnScale", Floats]:
        """With a slope of its own beyond each end of the events; and what repeats the old ones."""
        knots, size = self.spline.knots, len(self.spline.slopes) + 2
        ends = min(self.events[0], knots[0]), max(self.events[1], knots[-1])
        spline = Spline(np.array([ends[0], *knots, ends[1]]), self.spline.width, np.ones(size))
        return replace(self, spline=spline), np.eye(size)[[0, 1, 2, *range(2, size), -1]]

    def precision(self, smoothness: float) -> Floats:
        size = len(self.spline.slopes)
        of_logs = smoothness * roughness(size) + (size * _PACE_SD) ** -2
        return np.asarray(block_diag(_SHIFT_SD**-2, _SLOPE_SD**-2, of_logs))


@dataclass(frozen=True, eq=False)
class OwnCurve:
    own_scale: OwnScale
    params: Floats
    response: Floats  # their loadings on the fit's own errors
    units: Ints  # the subjects or clusters that it rests on
    influence: Floats  # of each
    prior_variance: Floats
    span: tuple[float, float]  # from the first event to the end of follow-up
    with_slope: Floats  # the parameters' covariance with the slope on f, by their information


def fit_own_curve(
    model: PredictiveModel, cause: int, rows: Sample, pieces: Weighted, given: float
) -> OwnCurve:
    """For a level's `rows`, whose follow-up is in these `pieces`."""
    part, start = model.transitions[cause], _start(rows, given)
    at = np.flatnonzero((pieces.y.lower >= start) & (pieces.y.middle > start))
    y = pieces.y.take(at).entering(np.maximum(pieces.y.start[at], start)) if len(at) else pieces.y
    owner, weights = (pieces.rows[at], pieces.weights[at]) if len(at) else (pieces.rows, 0.0)
    cut, fitted = replace(rows.take(owner), y=y), part.distribution(rows)
    weights = rows.counts[owner] / rows.weights[owner] * weights  # for each unit of a row's own
    own_scale = _own_scale(fitted.take(owner), y, weights * cut.weights)
    precision = own_scale.precision(_SMOOTHNESS)
    if part.errors_are_held_out or part.groups:
        fitted = _left_out(PredictiveModel.of(part), rows, fitted, own_scale)
    blocks = _blocks(cut, fitted.take(owner), own_scale, weights)
    prior = np.linalg.cholesky(np.linalg.inv(precision))[None]
    fit = fit_splines(InMemory([part for part, _ in blocks]), prior, 2, _SETTLED)
    params, inverse = fit.estimates[0], fit.root[0] @ fit.root[0].T
    scores, by_location, expected = _by_row(blocks, params, own_scale.unit)
    by_row = indicators(owner, len(rows)).T * (weights * rows.weights[owner] / rows.counts[owner])
    scores, by_location, response = by_row @ scores, by_row @ by_location, np.zeros(1)
    for block in row_blocks(len(rows), 8192):
        found = _loadings(model, {cause: by_location[block]}, rows.part(block), rows.counts[block])
        response = response + found.loadings
    units = _distinct(rows.positions if rows.clusters is None else rows.clusters)
    totals = unit_totals(scores, rows)[units]
    events = rows.counts @ np.isfinite(rows.y.upper)
    lack = _lack(totals.T @ totals, expected, inverse) / (1 + events / _EVENTS_FOR_A_SANDWICH)
    shrinkage = inverse @ precision  # for each unit that the truth lies from the priors' centre
    bias = shrinkage @ np.linalg.solve(own_scale.precision(SMOOTHNESS), shrinkage.T) + lack
    own_scale, repeat = own_scale.with_open_ends()
    bias, inverse = repeat @ bias @ repeat.T, repeat @ inverse
    bias[[2, -1], [2, -1]] += _END_SD**2
    estimates = repeat @ params, inverse @ response, units, totals @ inverse.T
    return OwnCurve(own_scale, *estimates, bias, _span(y), inverse[:, 1])


def with_mean_slope(curves: Sequence[OwnCurve], plain: Sequence[OwnCurve]) -> list[OwnCurve]:
    """With their slopes on f moved alike, so that their mean is that of the `plain` curves.

    Those count every row. A slope from the overlap alone would be carried far beyond it, to rows
    whose own outcomes are known. What sets the levels apart still comes from the overlap.
    """
    both, signs = [*curves, *plain], np.repeat([-1, 1], [len(curves), len(plain)])
    shares = np.array([1 / each.with_slope[1] for each in both])
    shares *= signs / np.where(signs > 0, shares[signs > 0].sum(), shares[signs < 0].sum())
    units = _distinct(np.concatenate([each.units for each in both]))

    def on_all_units(curve: OwnCurve) -> Floats:
        influence = np.zeros((len(units), len(curve.params)))
        influence[np.searchsorted(units, curve.units)] = curve.influence
        return influence

    change = shares @ [each.params[1] for each in both]
    response = shares @ [each.response[1] for each in both]
    influence = shares @ [on_all_units(each)[:, 1] for each in both]

    def moved(curve: OwnCurve) -> OwnCurve:
        along = curve.with_slope / curve.with_slope[1]
        return replace(
            curve,
            params=curve.params + along * change,
            response=curve.response + np.outer(along, response),
            units=units,
            influence=on_all_units(curve) + np.outer(influence, along),
        )

    return [moved(curve) for curve in curves]


def _distinct(units: Ints) -> Ints:
    return np.flatnonzero(np.bincount(units))


def _lack(observed: Floats, expected: Floats, inverse: Floats) -> Floats:
    """The parameters' variance from the directions in which the scores' falls short."""
    root = covariance_root(inverse)
    assert root is not None
    values, vectors = np.linalg.eigh(np.nan_to_num(root.T @ (expected - observed) @ root))
    return np.asarray(root @ vectors * np.maximum(values, 0) @ (root @ vectors).T)


def first_with_enough(rows: Sample) -> float:
    """The first entry after which enough are at risk; in a rare level, half the most that are."""
    counts = at_risk(rows.y, rows.counts, rows.y.start, just_after=True)
    return float(rows.y.start[counts >= min(_ENOUGH_AT_RISK, counts.max() / 2)].min())


def _start(rows: Sample, given: float) -> float:
    """When enough are first at risk, but no later than `given` and inside no event's interval."""
    if (y := rows.y).entry is None:
        return -np.inf
    start = min(first_with_enough(rows), given)
    while (spans := (y.lower < start) & (start < y.upper) & (y.upper < np.inf)).any():
        start = y.lower[spans].min()
    return float(start)


def _span(y: Bounds) -> tuple[float, float]:
    ends = np.concatenate([y.lower, y.upper])
    return y.lower[y.upper < np.inf].min(initial=np.inf), ends[np.isfinite(ends)].max()


def _own_scale(fitted: Distribution, observed: Bounds, counts: Floats) -> OwnScale:
    y, unit = _on_scale(fitted, observed), float(np.median(fitted.scale))
    ends, counts = np.concatenate([y.lower, y.upper]), counts + 1e-6 * counts.mean() + 1e-12
    by_kind = np.bincount(y.kind, counts, 4)
    weights = placing.event_weights(fitted.residuals(observed), counts, by_kind)
    events = ends[weights > 0] if weights.any() else ends[np.isfinite(ends)]
    weights = weights + 1e-9 * counts.mean() * np.isfinite(ends)  # for a level with no events
    origin = float(np.average(ends[weights > 0], weights=weights[weights > 0]))
    places = placing.Histogram.of((ends - origin) / unit, weights)
    count = int(np.clip(_KNOTS * y.events(counts) ** (1 / 3), *_FEWEST_AND_MOST_KNOTS))
    knots, width = placing.in_windows(places, np.linspace(0, 1, count + 1), _ROUNDING)
    centre = float(np.average(fitted.location - fitted.offset, weights=counts))
    span = (events.min() - origin) / unit, (events.max() - origin) / unit
    return OwnScale(origin, unit, Spline(knots, width, np.ones(len(knots) + 1)), centre, span)


def _on_scale(fitted: Distribution, y: Bounds) -> Bounds:
    return y.map(lambda ends: fitted.transformed(ends[:, None])[0][:, 0])


def _blocks(
    rows: Sample, fitted: Distribution, own_scale: OwnScale, factors: Floats
) -> list[Block]:
    """Each row counts by its weight times its factor."""
    y = _on_scale(fitted, rows.y).minus(own_scale.origin).over(own_scale.unit)
    scaled, weights = replace(rows, y=y, log=False, offset=0 * y.middle), rows.weights * factors

    def block(chunk: Chunk) -> list[Block]:
        terms = LikelihoodTerms(0.0, replace(chunk, counts=weights[chunk.rows]))
        owner = terms.at_terms(chunk.rows)
        here = replace(fitted.take(owner[: len(terms.bound)]), log=False, bend=None)

        def log_odds(value: Floats) -> tuple[Floats, Floats]:
            times = own_scale.origin + own_scale.unit * value[:, None]
            odds, rate = here.take(slice(len(value))).odds_and_slope(times)
            return odds[:, 0], rate[:, 0] * own_scale.unit

        f = (here.location - here.offset - own_scale.centre) / own_scale.unit
        squares = terms.counts * (factors[owner] if rows.weights_are_counts else terms.counts)
        return [(SplineTerms(terms, own_scale.spline, log_odds, np.array([1 + 0 * f, f])), squares)]

    return list(Table.of(scaled, columns=np.arange(0)).chunks.total(block))


def _by_row(blocks: Sequence[Block], params: Floats, unit: float) -> tuple[Floats, Floats, Floats]:
    """Each subject's score, and its derivative in the subject's f; and the expected variance of
    the scores' weighted sum."""
    scores, by_location, expected = [], [], np.zeros((len(params),) * 2)
    for part, squares in blocks:
        _, jacobian, first, second = part.derivatives(params[None])
        expected += weighted_gram(jacobian.T, squares * second)
        slopes = jacobian * (-second * jacobian[0] * (1 + params[1]) / unit)
        scores.append(part.terms.by_row(jacobian * first).T)
        by_location.append(part.terms.by_row(slopes).T)
    order = np.argsort(np.concatenate([part.terms.chunk.rows for part, _ in blocks]))
    return np.vstack(scores)[order], np.vstack(by_location)[order], expected


def _left_out(
    model: PredictiveModel, rows: Sample, fitted: Distribution, own_scale: OwnScale
) -> Distribution:
    """With each f as it would be without its row, which a kernel or a group's effect follows."""
    blocks = _blocks(rows, fitted, own_scale, np.ones(len(rows)))
    unchanged = np.zeros(len(own_scale.spline.slopes) + 2)
    scores, by_location, _ = _by_row(blocks, unchanged, own_scale.unit)
    se = [model.estimate(_location, rows.part(cut)).se[:, 0] for cut in row_blocks(len(rows), 8192)]
    variance = np.nan_to_num(np.concatenate(se) ** 2) / own_scale.unit
    leverage = np.clip(-variance * by_location[:, 0], 0, _MOST_LEVERAGE)
    return replace(fitted, location=fitted.location - variance * scores[:, 0] / (1 - leverage))


def _location(causes: Sequence[Distribution]) -> Floats:
    return causes[0].location[:, None]


def _loadings(
    model: PredictiveModel,
    slopes: dict[int, Floats],
    rows: Rows,
    weights: Floats,
    by_since: Sequence[Floats | float] = (),
) -> Estimate:
    """Of weighted totals over the rows, which have these `slopes` in each cause's f."""
    causes, derivatives = [replace(each, doubts=()) for each in model.linearised(rows)], []
    values = np.zeros(next(iter(slopes.values())).shape)
    for k, cause in enumerate(causes):
        by_location, (of_f,) = slopes.get(k, values), delta.by_differences(_location, [cause])[1]
        by_others = np.zeros((*values.shape, of_f.by_others.shape[-1]))
        if of_f.by_others.any():
            by_others = by_location[..., None] * of_f.by_others
        derivatives.append(Derivatives(by_location, by_others, *by_since[k : k + 1]))
    found = delta.delta_method(values, derivatives, causes, model.root, weights[None])
    return Estimate(found.value[0], found.loadings[0], found.own[0])


def joint_roots(curves: Sequence[OwnCurve]) -> list[Floats]:
    """Each curve's loadings on errors that they all share, as they may share subjects."""

    def covariance(one: OwnCurve, other: OwnCurve) -> Floats:
        if one is other:
            return np.nan_to_num(long_product(one.influence.T, one.influence)) + one.prior_variance
        _, first, second = np.intersect1d(one.units, other.units, True, return_indices=True)
        return np.nan_to_num(long_product(one.influence[first].T, other.influence[second]))

    root = covariance_root(np.block([[covariance(a, b) for b in curves] for a in curves]))
    assert root is not None
    return np.split(root, np.cumsum([len(curve.params) for curve in curves])[:-1])


@dataclass(frozen=True, eq=False)
class WithOwnCurves:
    """A fit with a curve for each cause."""

    model: PredictiveModel
    curves: Sequence[OwnCurve]
    roots: Sequence[Floats]

    @property
    def transitions(self) -> Sequence[Transition]:
        return self.model.transitions

    def _over(self, fitted: Sequence[Distribution]) -> list[Distribution]:
        return [c.own_scale.over(d, c.params) for c, d in zip(self.curves, fitted, strict=True)]

    def distributions(self, rows: Rows) -> list[Distribution]:
        return self._over(self.model.distributions(rows))

    def estimate(self, function: Callable[..., Floats], rows: Rows, sums: Floats) -> Estimate:
        """For one total. The curves take up any error in the fit's errors, so only f's is left.

        After the distributions, `function` takes which of the rows they are for, if not all.
        """
        fitted, weights = self.model.distributions(rows), sums[0]
        values, slopes, of_fit, of_curves = function(here := self._over(fitted)), {}, 0, 0
        of_doubts, by_since = [], []
        for k, (curve, root) in enumerate(zip(self.curves, self.roots, strict=True)):
            shift, *steps = curve.params + STEP * np.eye(len(curve.params))
            shifted = [*here[:k], curve.own_scale.over(fitted[k], shift), *here[k + 1 :]]
            by_shift = (function(shifted) - values) / STEP
            slopes[k] = by_shift * (1 + curve.params[1]) / curve.own_scale.unit
            by_since.append(delta.slope_in_since(function, here, k, values) * (1 + curve.params[1]))
            at, shares = representatives(fitted[k].location, weights, by_shift, _GRADIENT_ROWS)
            few = self._over(fitted_few := self.model.distributions(rows.part(at)))
            stepped = (curve.own_scale.over(fitted_few[k], step) for step in steps)
            moved = ([*few[:k], each, *few[k + 1 :]] for each in stepped)
            by_others = (shares @ (function(causes, at) - values[at]) / STEP for causes in moved)
            gradient = np.column_stack([weights @ by_shift, *by_others])
            of_fit, of_curves = of_fit + gradient @ curve.response, of_curves + gradient @ root
            for doubt in self.transitions[k].doubts:
                own_rows = in_columns_of(self.transitions[k].design, rows)
                nudged = function([*here[:k], replace(here[k], nudge=doubt.shift), *here[k + 1 :]])
                of_doubts.append((nudged - values).T * weights @ doubt.loadings(own_rows) / STEP)
        direct = _loadings(self.model, slopes, rows, weights, by_since)
        loadings = np.hstack([direct.loadings + of_fit, of_curves, *of_doubts])
        return Estimate(sums @ values, loadings[None], direct.own[None])

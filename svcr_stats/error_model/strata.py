"""Each stratum's own spread and shape, by penalised likelihood about the common error model.

With e a row's error about its held-out f, its log odds are ``g(w(e) - shift)``. The spline w has
the stratum's own slopes. The loss finds the stratum's location, so the shift is then set to leave
its events' mean error in place. A stratum whose shape is far from the common one keeps its fitted
shift instead, as a new location would call for another shape, without end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats, Ints, indicators
from svcr_stats.distributions.spline import Spline, SplineDistribution
from svcr_stats.distributions.warps import RowSplines, Strata
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.error_model.likelihood import SMOOTHNESS
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.samples.parts import Parts
from svcr_stats.samples.sample import as_new_groups
from svcr_stats.samples.table import Chunk, Table

# A stratum's log spread, and its change of log slope at each knot, have normal priors as wide as
# the common shape's. With few events their noise would pass into the slopes, so the priors narrow:
# to half their variance this many events past the least, and to nothing at the least.
_EVENTS_FOR_A_SPREAD, _EVENTS_FOR_A_SHAPE, _LEAST_EVENTS = 20.0, 100.0, 3.0
_UNLIKE = 0.3  # the size of its log slopes at which a stratum keeps most of its fitted shift
_SHIFT_SD = 10.0  # in scales, which is no restraint
_LONGEST_STEP = 0.7  # no slope more than doubles in one step of Newton's
_MAX_STEPS, _SETTLED = 25, 0.1  # a step's squared length, in standard errors


@dataclass(frozen=True, eq=False)
class StrataFit:
    """Matrices a level, for the shift and then the log slopes."""

    strata: Strata
    information: Floats  # of the data alone
    root: Floats  # of the posterior covariance
    excess: Floats  # of the events over the least

    @property
    def learnt(self) -> Floats:
        """The share of each true parameter that passes into each estimate."""
        return np.asarray(self.root @ self.root.swapaxes(1, 2) @ self.information)

    @property
    def unlearnt(self) -> Floats:
        """The share of each log spread that its narrowed prior hides from `root`."""
        learnt = self.learnt[:, 1:, 1:]
        hidden = _EVENTS_FOR_A_SPREAD / np.hypot(self.excess, _EVENTS_FOR_A_SPREAD)
        return np.asarray(hidden * (1 - learnt.sum(axis=2).mean(axis=1)))


def fit_strata(
    common: ErrorFit,
    table: Table,
    column: int,
    events: Floats,
    subjects: Floats,
    start: Strata | None,
) -> StrataFit | None:
    """`events` and `subjects` are each level's. None if none has enough for a baseline of its own.

    A few subjects' repeated events lie far in the tail, where a shape would pass for a location.
    """
    evidence = np.minimum(events / common.estimator.design_effect, subjects)
    excess = np.maximum(evidence - _LEAST_EVENTS, 0)
    if not excess.any():
        return None
    spline, errors = _spline(common, excess @ excess / excess.sum()), common.errors
    terms = table.chunks.map(partial(_terms, errors, column))
    near = np.column_stack([start.shifts, start.log_slopes])[:-1] if start else None
    design_effect = common.estimator.design_effect
    params, information, root = _maximise(terms, spline, excess, design_effect, near)
    pivots = terms.total(partial(_summed_errors, len(events))) / np.maximum(events, 1e-300)
    log_slopes, pivots = np.pad(params[:, 1:], ((0, 1), (0, 0))), np.append(pivots, 0)
    strata = Strata(column, spline, log_slopes, pivots, 0 * pivots)
    unlikeness = -np.expm1(-np.mean(np.square(log_slopes / _UNLIKE), axis=1))
    lifts = unlikeness * (strata.shifts - np.append(params[:, 0], 0))
    return StrataFit(replace(strata, lifts=lifts), information, root, excess)


def corrected(
    common: ErrorFit, table: Table, errors: ErrorModel, f: Callable[[Chunk], Floats], groups: float
) -> ErrorModel:
    """With the curve of a new group fitted to all the table's rows, or to each stratum's.

    `f` leaves out the frailties, and there are so many `groups` of them. The less that a frailty
    adds to the errors, the less there is to correct.
    """
    blur = errors.blur
    assert blur
    share = blur.of_new_group / (blur.of_new_group + errors.unit**2)
    terms = table.chunks.map(partial(_terms_of_new_group, errors, f))
    size = len(errors.strata.log_slopes) if errors.strata else 1
    events = table.chunks.total(lambda c: np.bincount(errors.stratum(c), c.events, size))
    usual = events @ events / events.sum()
    spline, design_effect = _spline(common, usual), 1 + share * usual / groups
    excess = np.maximum(share * events / design_effect - _LEAST_EVENTS, 0)
    params = _maximise(terms, spline, excess, design_effect)[0] * (excess > 0)[:, None]
    return replace(errors, blur=replace(blur, spline=spline, correction=params))


def _spline(common: ErrorFit, events: float) -> Spline:
    knots, width = common.estimator.error_knots(events)
    return Spline(knots, width, np.ones(len(knots) + 1))


def _maximise(
    terms: Parts["_Terms"],
    spline: Spline,
    events: Floats,
    design_effect: float,
    start: Floats | None = None,
) -> tuple[Floats, Floats, Floats]:
    """Each level's shift and log slopes, their information, and the root of their covariance."""
    prior = _prior_roots(events, len(spline.knots))
    standard = np.zeros(prior.shape[:2])  # the parameters, in units of their priors
    if start is not None:
        standard = np.einsum("gij,gj->gi", np.linalg.pinv(prior), start)
    for _ in range(_MAX_STEPS):
        sums = terms.total(partial(_sums, spline, np.einsum("gij,gj->gi", prior, standard)))
        score, information = (part / design_effect for part in sums)
        # Late entry may subtract more information than there is.
        values, vectors = np.linalg.eigh(prior.swapaxes(1, 2) @ information @ prior)
        root = vectors / np.sqrt(1 + np.abs(values))[:, None]
        whitened = np.einsum("gi,gij->gj", np.einsum("gi,gij->gj", score, prior) - standard, root)
        step = np.einsum("gij,gj->gi", root, whitened)
        longest = np.abs(np.einsum("gij,gj->gi", prior, step)[:, 1:]).max(axis=1, keepdims=True)
        standard += step / np.maximum(longest / _LONGEST_STEP, 1)
        if np.mean(np.sum(whitened**2, axis=1)) < _SETTLED:
            break
    return np.einsum("gij,gj->gi", prior, standard), information, prior @ root


def _prior_roots(excess: Floats, knots: int) -> Floats:
    steps = np.tri(knots + 1, knots, -1)
    directions = block_diag(1, np.column_stack([np.ones(knots + 1), steps - steps.mean(axis=0)]))
    enough = np.array([_EVENTS_FOR_A_SPREAD, *[_EVENTS_FOR_A_SHAPE] * knots])
    sd = excess[:, None] / np.hypot(excess[:, None], enough) / np.sqrt(SMOOTHNESS)
    return np.asarray(directions * np.column_stack([np.full(len(sd), _SHIFT_SD), sd])[:, None])


class _Terms(NamedTuple):
    terms: LikelihoodTerms
    levels: Ints  # of each term
    g: SplineDistribution
    later: RowSplines | None = None  # at each bound, between the spline that is fitted and g

    def log_odds(self, error: Floats) -> tuple[Floats, Floats]:
        error, slope = self.later(error) if self.later else (error, np.ones(1))
        odds, rate = self.g(error)
        return odds, rate * slope


def _terms(errors: ErrorModel, column: int, chunk: Chunk) -> _Terms:
    assert chunk.held_out is not None
    terms = LikelihoodTerms(0.0, replace(chunk, target=errors.residuals(chunk, chunk.held_out)))
    return _Terms(terms, terms.at_terms(chunk.levels(column)), errors.distribution)


def _summed_errors(size: int, part: _Terms) -> Floats:
    """Of each level's events."""
    chunk = part.terms.chunk
    errors = chunk.events * chunk.target.middle
    return np.bincount(part.levels[: len(chunk)], errors, size)


def _terms_of_new_group(errors: ErrorModel, f: Callable[[Chunk], Floats], chunk: Chunk) -> _Terms:
    assert errors.blur
    new = replace(chunk, source=as_new_groups(chunk.source))
    (normal,) = errors.blur.warps(new, errors.distribution, errors.scale(chunk), 0)
    target = errors.residuals(chunk, f(chunk)).map(lambda ends: normal(ends)[0])
    terms, later = LikelihoodTerms(0.0, replace(chunk, target=target)), None
    if errors.strata:
        rows = terms.at_terms(np.arange(len(chunk)))[: len(terms.bound)]
        later = errors.strata.warp(chunk).take(rows)
    return _Terms(terms, terms.at_terms(errors.stratum(chunk)), errors.distribution, later)


def warped_terms(
    terms: LikelihoodTerms,
    g: Callable[[Floats], tuple[Floats, Floats]],
    spline: Spline,
    params: Floats,
    columns: Floats,
) -> tuple[float, Floats, Floats, Floats]:
    """Where the log odds at each bound are ``g(w(bound) - coef'columns)``: the log-likelihood, the
    Jacobian in the parameters, and each term's derivative and information; see `LikelihoodTerms`.

    `params` holds coef and then w's log slopes. It and `columns` have a column for each bound.
    """
    exact, points, size = terms.exact, len(terms.bound), len(columns)
    (values, rates), slopes = spline.basis(terms.bound), np.exp(params[size:])
    changes = np.vstack([-np.broadcast_to(columns, (size, points)), values * slopes])
    rates = (rates * slopes)[:, exact]
    z, dz = g(warped := changes[size:].sum(axis=0) + np.sum(changes[:size] * params[:size], axis=0))
    jacobian = np.empty((len(params), len(terms.counts)))
    jacobian[:, :points] = changes * dz
    bending = np.log(g(warped + 1e-5)[1][exact] / dz[exact]) / 1e-5
    jacobian[:, terms.densities] = changes[:, exact] * bending
    jacobian[size:, terms.densities] += rates / rates.sum(axis=0)
    total, first, second = terms.logistic(z, np.log(dz[exact] * rates.sum(axis=0)), jacobian)
    return total, jacobian, first, second


def _sums(spline: Spline, params: Floats, part: _Terms) -> tuple[Floats, Floats]:
    """Each level's score and information."""
    terms, levels, size = part.terms, part.levels, params.shape[1]
    own = params[levels[: len(terms.bound)]].T
    _, jacobian, first, second = warped_terms(terms, part.log_odds, spline, own, np.ones((1, 1)))
    by_level = indicators(levels, len(params)).T
    products = (jacobian * (terms.counts * second)).T[:, :, None] * jacobian.T[:, None]
    information = by_level @ products.reshape(len(levels), -1)
    return by_level @ (jacobian * (terms.counts * first)).T, information.reshape(-1, size, size)

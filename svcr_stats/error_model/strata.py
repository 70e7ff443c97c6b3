"""Each stratum's own spread and shape, by penalised likelihood about the common error model.

With e a row's error about its held-out f, its v is ``g(w(e) - shift)``. The spline w has
the stratum's own slopes. The loss finds the stratum's location, so the shift is then set to leave
its events' mean error in place. A stratum whose shape is far from the common one keeps its fitted
shift instead, as a new location would call for another shape, without end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats
from svcr_stats.distributions.spline import Spline
from svcr_stats.distributions.warps import Strata
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.error_model.likelihood import SMOOTHNESS
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.own_splines import SplineTerms, fit_splines
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.samples.sample import as_new_groups
from svcr_stats.samples.table import Chunk, Table

# A stratum's log spread, and its change of log slope at each knot, have normal priors as wide as
# the common shape's. With few events their noise would pass into the slopes, so the priors narrow:
# to half their variance this many events past the least, and to nothing at the least.
_EVENTS_FOR_A_SPREAD, _EVENTS_FOR_A_SHAPE, _LEAST_EVENTS = 20.0, 100.0, 3.0
_UNLIKE = 0.3  # the size of its log slopes at which a stratum keeps most of its fitted shift
_SHIFT_SD = 10.0  # in scales, which is no restraint
_SETTLED = 0.1  # a step's squared length, in standard errors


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
    terms = table.chunks.map(partial(_terms, errors, spline, column))
    near = np.column_stack([start.shifts, start.log_slopes])[:-1] if start else None
    prior = _prior_roots(excess, len(spline.knots))
    found = fit_splines(terms, prior, 1, _SETTLED, common.estimator.design_effect, near)
    params = found.estimates
    pivots = terms.total(partial(_summed_errors, len(events))) / np.maximum(events, 1e-300)
    log_slopes, pivots = np.pad(params[:, 1:], ((0, 1), (0, 0))), np.append(pivots, 0)
    strata = Strata(column, spline, log_slopes, pivots, 0 * pivots)
    unlikeness = -np.expm1(-np.mean(np.square(log_slopes / _UNLIKE), axis=1))
    pivot_shifts = unlikeness * (strata.shifts - np.append(params[:, 0], 0))
    strata = replace(strata, pivot_shifts=pivot_shifts)
    return StrataFit(strata, found.information, found.root, excess)


def corrected(
    common: ErrorFit, table: Table, errors: ErrorModel, f: Callable[[Chunk], Floats], groups: float
) -> ErrorModel:
    """With the curve of a new group fitted to all the table's rows, or to each stratum's.

    `f` leaves out the frailties, and there are so many `groups` of them. The less that a frailty
    adds to the errors, the less there is to correct.
    """
    mixture = errors.mixture
    assert mixture
    share = mixture.of_new_group / (mixture.of_new_group + errors.unit**2)
    size = len(errors.strata.log_slopes) if errors.strata else 1
    events = table.chunks.total(lambda c: np.bincount(errors.stratum(c), c.events, size))
    usual = events @ events / events.sum()
    spline, design_effect = _spline(common, usual), 1 + share * usual / groups
    excess = np.maximum(share * events / design_effect - _LEAST_EVENTS, 0)
    terms = table.chunks.map(partial(_terms_of_new_group, errors, spline, f))
    found = fit_splines(terms, _prior_roots(excess, len(spline.knots)), 1, _SETTLED, design_effect)
    params = found.estimates * (excess > 0)[:, None]
    return replace(errors, mixture=replace(mixture, spline=spline, correction=params))


def _spline(common: ErrorFit, events: float) -> Spline:
    knots, width = common.estimator.error_knots(events)
    return Spline(knots, width, np.ones(len(knots) + 1))


def _prior_roots(excess: Floats, knots: int) -> Floats:
    steps = np.tri(knots + 1, knots, -1)
    directions = block_diag(1, np.column_stack([np.ones(knots + 1), steps - steps.mean(axis=0)]))
    enough = np.array([_EVENTS_FOR_A_SPREAD, *[_EVENTS_FOR_A_SHAPE] * knots])
    sd = excess[:, None] / np.hypot(excess[:, None], enough) / np.sqrt(SMOOTHNESS)
    return np.asarray(directions * np.column_stack([np.full(len(sd), _SHIFT_SD), sd])[:, None])


def _terms(errors: ErrorModel, spline: Spline, column: int, chunk: Chunk) -> SplineTerms:
    assert chunk.held_out is not None
    terms = LikelihoodTerms(0.0, replace(chunk, target=errors.residuals(chunk, chunk.held_out)))
    levels = terms.at_terms(chunk.levels(column))
    return SplineTerms(
        terms, spline, errors.distribution, np.ones((1, 1)), levels, errors.distribution.tail
    )


def _summed_errors(size: int, part: SplineTerms) -> Floats:
    """Of each level's events."""
    chunk, levels = part.terms.chunk, np.asarray(part.levels)
    return np.bincount(levels[: len(chunk)], chunk.events * chunk.target.middle, size)


def _terms_of_new_group(
    errors: ErrorModel, spline: Spline, f: Callable[[Chunk], Floats], chunk: Chunk
) -> SplineTerms:
    assert errors.mixture
    new = replace(chunk, source=as_new_groups(chunk.source))
    (normal,) = errors.mixture.warps(new, errors.distribution, errors.scale(chunk), 0)
    target = errors.residuals(chunk, f(chunk)).map(lambda ends: normal(ends)[0])
    terms = LikelihoodTerms(0.0, replace(chunk, target=target))
    rows = terms.at_terms(np.arange(len(chunk)))[: len(terms.bound)]
    of_strata = errors.strata and errors.strata.warp(chunk).take(rows)

    def g(error: Floats) -> tuple[Floats, Floats]:
        warp = of_strata and of_strata.take(slice(len(error)))
        error, slope = warp(error) if warp else (error, np.ones(1))
        v, rate = errors.distribution(error)
        return v, rate * slope

    levels = terms.at_terms(errors.stratum(chunk))
    return SplineTerms(terms, spline, g, np.ones((1, 1)), levels, errors.distribution.tail)

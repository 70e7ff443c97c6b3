"""Each stratum's own spread and shape, by penalised likelihood about the common error model.

With e a row's error about its held-out f, its log odds are ``g(w(e) - shift)``. The spline w has
the stratum's own slopes. The shift is then dropped, since the loss finds the stratum's median.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats, Ints, indicators
from svcr_stats.data.table import Chunk
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.error_model.likelihood import SMOOTHNESS
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.spline import Spline, SplineDistribution, on_bent_scale
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.error_model.warps import Strata

# A stratum's log spread, and its change of log slope at each knot, have normal priors as wide as
# the common shape's. With few events their noise would pass into the slopes, so the priors narrow:
# to half their variance this many events past the least, and to nothing at the least.
_EVENTS_FOR_A_SPREAD, _EVENTS_FOR_A_SHAPE, _LEAST_EVENTS = 20.0, 100.0, 3.0
_SHIFT_SD = 10.0  # in scales, which is no restraint
_MAX_STEPS, _LONGEST_STEP, _SETTLED = 25, 0.7, 0.1


@dataclass(frozen=True, eq=False)
class StrataFit:
    """Matrices a level, for the shift and then the log slopes."""

    strata: Strata
    information: Floats  # of the data alone
    root: Floats  # of the posterior covariance


def fit_strata(common: ErrorFit, column: int, events: Floats) -> StrataFit | None:
    """`events` are each level's. None if none has enough for a baseline of its own."""
    excess = np.maximum(events / common.estimator.design_effect - _LEAST_EVENTS, 0)
    if not excess.any():
        return None
    knots, width = common.estimator.error_knots(excess @ excess / excess.sum())
    spline, errors = Spline(knots, width, np.ones(len(knots) + 1)), common.errors
    prior = _prior_roots(excess, len(knots))
    terms = common.estimator.table.chunks.map(partial(_terms, errors, column))
    standard = np.zeros(prior.shape[:2])  # the parameters, in units of their priors
    for _ in range(_MAX_STEPS):
        params = np.einsum("gij,gj->gi", prior, standard)
        sums = terms.total(partial(_sums, errors.distribution, spline, params))
        score, information = (part / common.estimator.design_effect for part in sums)
        # Late entry may subtract more information than there is.
        values, vectors = np.linalg.eigh(prior.swapaxes(1, 2) @ information @ prior)
        root = vectors / np.sqrt(1 + np.abs(values))[:, None]
        whitened = np.einsum("gi,gij->gj", np.einsum("gi,gij->gj", score, prior) - standard, root)
        step = np.einsum("gij,gj->gi", root, whitened)
        longest = np.abs(np.einsum("gij,gj->gi", prior, step)[:, 1:]).max(axis=1, keepdims=True)
        standard += step / np.maximum(longest / _LONGEST_STEP, 1)
        if np.mean(np.sum(whitened**2, axis=1)) < _SETTLED:
            break
    log_slopes = np.einsum("gij,gj->gi", prior, standard)[:, 1:]
    strata = Strata(column, spline, np.pad(log_slopes, ((0, 1), (0, 0))))
    return StrataFit(strata, information, prior @ root)


def _prior_roots(excess: Floats, knots: int) -> Floats:
    steps = np.tri(knots + 1, knots, -1)
    directions = block_diag(1, np.column_stack([np.ones(knots + 1), steps - steps.mean(axis=0)]))
    enough = np.array([_EVENTS_FOR_A_SPREAD, *[_EVENTS_FOR_A_SHAPE] * knots])
    sd = excess[:, None] / np.hypot(excess[:, None], enough) / np.sqrt(SMOOTHNESS)
    return np.asarray(directions * np.column_stack([np.full(len(sd), _SHIFT_SD), sd])[:, None])


def _terms(errors: ErrorModel, column: int, chunk: Chunk) -> tuple[LikelihoodTerms, Ints]:
    assert chunk.held_out is not None
    e = on_bent_scale(chunk.target, errors.bend).minus(chunk.held_out).over(errors.scale(chunk))
    terms = LikelihoodTerms(0.0, replace(chunk, target=e))
    return terms, terms.at_terms(chunk.levels(column))


def _sums(
    g: SplineDistribution, spline: Spline, params: Floats, part: Any
) -> tuple[Floats, Floats]:
    """Each level's score and information."""
    terms, levels = part
    exact, points, size = terms.exact, len(terms.bound), params.shape[1]
    own, (values, rates) = params[levels[:points]].T, spline.basis(terms.bound)
    slopes = np.exp(own[1:])
    changes, rates = np.vstack([-np.ones(points), values * slopes]), (rates * slopes)[:, exact]
    z, dz = g(warped := changes[1:].sum(axis=0) - own[0])
    jacobian = np.empty((size, len(levels)))
    jacobian[:, :points] = changes * dz
    bending = np.log(g(warped[exact] + 1e-5)[1] / dz[exact]) / 1e-5
    jacobian[:, terms.densities] = changes[:, exact] * bending
    jacobian[1:, terms.densities] += rates / rates.sum(axis=0)
    _, first, second = terms.logistic(z, np.zeros(len(bending)), jacobian)
    by_level = indicators(levels, len(params)).T
    products = (jacobian * (terms.counts * second)).T[:, :, None] * jacobian.T[:, None]
    information = by_level @ products.reshape(len(levels), -1)
    return by_level @ (jacobian * (terms.counts * first)).T, information.reshape(-1, size, size)

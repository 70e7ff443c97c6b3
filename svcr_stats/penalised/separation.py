"""Finite estimates where some rows, such as an arm or a level, have no events.

The loss falls for ever as such rows move outward, and the light penalty stops them at a distance
that means nothing. So they are put where a weak prior on their effect would hold them. No other
row's f changes, and the tests go on using the fit without that prior.
"""

from functools import partial

import numpy as np
from scipy.linalg import eigh

from svcr_stats.arrays import Floats, weighted_gram
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.penalised.fit import Penalised
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.penalised.rounds import MAX_ROUNDS
from svcr_stats.samples.table import Chunk, Table
from svcr_stats.specification.identification import NO_MAXIMUM, identify
from svcr_stats.specification.study import Study

# The scale of the prior, in the errors' unit. It is Cauchy's, so that it gives way where the data
# ask for a vast effect, and leaves a level expecting at most 0.4 events.
_PRIOR_SCALE = 2.5
# One event gives an effect a variance of about a squared unit. Only beyond this many is it worth
# looking for rows with none.
_SUSPECT_VARIANCE = 10.0
_STILL = 1e-6  # of a step, in the errors' unit


def held_finite(study: Study, table: Table, fit: Penalised, epsilon: float) -> Floats:
    """The fit's coefficients, with those of separated rows moved. Its lines are unpenalised."""
    coef, errors, layout = fit.rounds.coef.copy(), fit.working.errors, table.layout
    lines, last = slice(1, size := 1 + len(study.columns)), fit.rounds.last
    ranges = (layout.moments.high - layout.moments.low) / layout.scaling.scale
    variances = (1 - last.factorisation.edf[lines]) / last.ridge[lines] * ranges**2 / errors.unit
    if not np.any(variances > _SUSPECT_VARIANCE):
        return coef
    known = identify(table, [""] * (size - 1), free_scale=True)
    if NO_MAXIMUM in known.notes or not known.separating.size:
        return coef

    # The prior is centred where those rows' part of f, in the terms concerned, is the others' mean.
    directions, chunks = known.separating, fit.featured.chunks
    is_moved, of_terms = np.linalg.norm(directions, axis=1) > 1e-4, np.zeros(size)
    for at in (np.add(term.columns, 1) for term in study.lines):
        of_terms[at] = coef[at] * is_moved[at].any()
    columns = np.column_stack([np.eye(size, 1), directions, of_terms])
    gram = chunks.total(lambda chunk: weighted_gram(chunk.design @ columns, chunk.counts))
    coef[:size] -= directions @ np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0][1:]

    # Each direction is scaled so that, for a level, its coefficient is the level's effect.
    inner = gram[1:-1, 1:-1]
    sizes = chunks.total(partial(_leveraged_gram, directions, np.linalg.inv(inner)))
    directions = directions @ eigh(inner, sizes)[1]
    effects, unit = np.zeros(directions.shape[1]), errors.unit
    for _ in range(MAX_ROUNDS):
        score, curvature = chunks.total(partial(_sums, errors, epsilon, coef, directions))
        ridge = 2 * unit / ((_PRIOR_SCALE * unit) ** 2 + effects @ effects)
        step = np.linalg.solve(curvature + ridge * np.eye(len(score)), score - ridge * effects)
        step /= max(length := np.abs(step).max() / (unit + np.abs(effects).max() / 4), 1)
        effects, coef[:size] = effects + step, coef[:size] + directions @ step
        if length < _STILL:
            break
    return coef


def _leveraged_gram(directions: Floats, inverse: Floats, chunk: Chunk) -> Floats:
    """Each row counts by its leverage on the directions, so that a level's rows count 1 in all."""
    shifts = chunk.design @ directions
    return weighted_gram(shifts, chunk.counts * np.sum(shifts @ inverse * shifts, axis=1))


def _sums(
    errors: ErrorModel, epsilon: float, coef: Floats, directions: Floats, chunk: Chunk
) -> tuple[Floats, Floats]:
    psi, curvature = AveragedLoss(chunk, errors, epsilon).derivatives(chunk.features @ coef)
    shifts = chunk.design @ directions
    return chunk.counts * psi @ shifts, weighted_gram(shifts, chunk.counts * curvature)

"""How the estimates for each level move with all the others, for the limits of predictions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import STEP, Floats, indicators
from svcr_stats.distributions.delta import LevelErrors
from svcr_stats.distributions.spline import on_bent_scale
from svcr_stats.distributions.warps import Convolutions
from svcr_stats.error_model.likelihood import SMOOTHNESS
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Fit
from svcr_stats.inference.absorbed import Absorbed
from svcr_stats.inference.group_effects import GroupEffects
from svcr_stats.inference.sandwich import Sandwich
from svcr_stats.penalised.fit import Penalised
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.samples.table import Chunk
from svcr_stats.specification.groupings import Grouping
from svcr_stats.specification.identification import Identification

_STEADY = 1e-3  # of an event, which keeps the match finite where a stratum has none
_MOST_FRAILTY_SHARE = 0.75  # of the errors' variance, which leaves a true curve twice as steep


@dataclass(frozen=True, eq=False)
class Joint:
    """Of the intercept, a slope for each column of X, any others, and the error model's."""

    covariance: Floats
    carry: Floats  # as for `Sandwich`
    identification: Identification
    # For each grouping: its effects' loadings on those estimates, and their further errors.
    levels: dict[Grouping, tuple[Floats, Floats]]

    def of_coefficients(self, size: int) -> Floats:
        """The first `size`, where the intercept is for the mean of the strata that were fitted."""
        rows, covariance = np.eye(1, len(self.covariance)), self.covariance[:size, :size].copy()
        for grouping, (loadings, own) in self.levels.items():
            if grouping.kind == "strata":
                rows += loadings.mean(axis=0)
                covariance[0] = covariance[:, 0] = (rows @ self.covariance)[0, :size]
                of_mean = own @ own / len(own) ** 2
                covariance[0, 0] = (rows @ self.covariance @ rows.T).item() + of_mean
        return covariance


def joint_with_levels(fit: Fit, sandwich: Sandwich, known: Identification) -> Joint:
    """The errors that the levels of two groupings share join the estimates, as standard normals."""
    assert fit.blocks
    blocks, absorbed = fit.blocks, Absorbed.of(fit.blocks)
    size, sd, inner = absorbed.means.shape[1], np.sqrt(absorbed.dispersion), absorbed.factorisation
    assert sandwich.of_levels is not None
    response = inner.solve(np.pad(sandwich.of_levels, ((1, 0), (0, 0))))[1:]
    of_levels = np.hstack([-absorbed.means, sd * inner.loadings[1:, 1:], response])
    loadings = np.vstack([np.eye(size, of_levels.shape[1]), of_levels])
    own = np.append(np.zeros(size), sd * np.sqrt(inner.own[1:]))
    places = {g: blocks.basis.at(blocks.blocks_of(g)[0]) for g in fit.study.groupings}
    levels = {g: (blocks.by_level(g, loadings), own[at]) for g, at in places.items()}
    shared = inner.loadings.shape[1] - 1
    spread_out = np.insert(np.eye(len(sandwich.carry)), [size] * shared, 0, axis=0)
    covariance = spread_out @ sandwich.covariance @ spread_out.T
    covariance[size : size + shared, size : size + shared] = np.eye(shared)
    joint = Joint(covariance, spread_out @ sandwich.carry, known, levels)
    if fit.study.has_factors_apart:
        return _with_factors(joint, fit, blocks.basis.smooth_size)
    return joint


def _with_factors(joint: Joint, fit: Fit, smooth_size: int) -> Joint:
    """With each factor's coefficients in their columns. The old intercept follows the surfaces."""
    width, kept, old = len(fit.study.design.columns), fit.study.columns, len(joint.covariance)
    places = np.concatenate([[0], 1 + kept, 1 + width + np.arange(old - 1 - len(kept))])
    places[smooth_size:] += 1
    places[0] = width + smooth_size - len(kept)
    change = np.zeros((places[-1] + 1, old))
    change[places, np.arange(old)] = change[0, 0] = 1
    covariance, levels = np.zeros((len(change),) * 2), {}
    for grouping, (loadings, own) in joint.levels.items():
        if grouping.coding is None:
            levels[grouping] = np.zeros((len(own), len(change))), own
            levels[grouping][0][:, places] = loadings
        else:
            at, contrasts = np.append(0, np.add(grouping.term.columns, 1)), grouping.contrasts
            change[at] += contrasts @ loadings
            covariance[np.ix_(at, at)] += contrasts @ (contrasts.toarray() * own**2).T
    null_space = np.zeros((1 + width, joint.identification.null_space.shape[1]))
    null_space[np.append(0, 1 + kept)] = joint.identification.null_space
    scaling = fit.solved.expansion.scaling
    known = replace(joint.identification, scaling=scaling, null_space=null_space)
    covariance += change @ joint.covariance @ change.T
    return Joint(covariance, change @ joint.carry, known, levels)


def level_errors(
    fit: Fit, grouping: Grouping, effects: GroupEffects, loadings: Floats, own: Floats
) -> LevelErrors:
    """From those of the levels' effects alone.

    A stratum has its log slopes too. A new group has the frailty's variance, in squared units.
    """
    assert fit.blocks
    assert effects.column is not None
    if grouping.kind == "strata" and fit.blocks.working.strata:
        matrices = _with_shapes(fit, fit.blocks, grouping, loadings, own)
        whole, root = (np.pad(each, ((0, 1), (0, 0), (0, 0))) for each in matrices)
    else:
        whole, root = np.zeros((len(own) + 1, 2, loadings.shape[1])), np.zeros((len(own) + 1, 2, 2))
        whole[:-1, 0], root[:-1, 0, 0] = loadings, own
    if grouping.kind == "strata":  # the last is then their mean
        whole[-1, 0], root[-1, 0, 0] = loadings.mean(axis=0), np.linalg.norm(own) / len(own)
    else:
        sd, lower = effects.component.sd, effects.component.lower
        root[-1, 1, 1] = 2 * sd * (sd - lower) / 1.96 / fit.errors.unit**2
    return LevelErrors(effects.column, whole, root, np.append(_log_scale_sd(fit, grouping, own), 0))


def _log_scale_sd(fit: Fit, grouping: Grouping, se: Floats) -> Floats:
    """How far each level's true log scale may lie from that of its curve.

    The curve is averaged over what is unknown of the level's effect, so the true one is steeper.
    And a stratum with few events keeps the common spread, though its own may be another.
    """
    assert fit.blocks
    width = fit.errors.unit * Convolutions.of(fit.errors.distribution).width
    steeper = -np.log1p(-np.minimum((se / width) ** 2, _MOST_FRAILTY_SHARE)) / 2
    if grouping.kind != "strata":
        return np.asarray(steeper)
    unlearnt = shapes.unlearnt if (shapes := fit.blocks.working.strata) else 1.0
    return np.asarray(np.hypot(steeper, unlearnt / np.sqrt(SMOOTHNESS)))


def _with_shapes(
    fit: Fit, blocks: Penalised, grouping: Grouping, loadings: Floats, own: Floats
) -> tuple[Floats, Floats]:
    """A stratum's slopes undo a change in the common errors as far as its own data set them, and
    its effect follows its slopes as the loss requires."""
    shapes, block = blocks.working.strata, blocks.blocks_of(grouping)[0]
    assert shapes
    sums = partial(_shape_sums, fit.loss_errors, fit.options.epsilon, fit.f)
    gram, products, by_slopes = blocks.featured.chunks.total(sums)
    size, by_f, products = gram.shape[-1], products[..., :1], products[..., 1:]
    # Much of such a change is met by one in the effect, so the slopes have only the rest to undo.
    products = products + by_f * loadings[:, None, -products.shape[-1] :]
    equivalent = np.linalg.solve(gram + _STEADY * np.eye(size), products)
    undone = -(shapes.learnt @ equivalent)[:, 1:]
    whole = np.zeros((len(own), size, loadings.shape[1]))
    whole[:, 0], whole[:, 1:, -products.shape[-1] :] = loadings, undone
    root = np.zeros((len(own), size, size + 1))
    root[:, 0, 0], root[:, 1:, 1:] = own, shapes.root[:, 1:]
    ridge = blocks.rounds.last.ridge[blocks.basis.at(block)]
    follows = by_slopes / (blocks.information(block) + ridge)[:, None]
    for matrices in (whole, root):
        matrices[:, 0] += np.einsum("gk,gkj->gj", follows, matrices[:, 1:])
    return whole, root


def _shape_sums(errors: ErrorModel, epsilon: float, f_of: Any, chunk: Chunk) -> tuple[Floats, ...]:
    """For each level: the normal equations that match a change in f, or in the common errors, by
    one in its spline, at its events; and the sum of psi's derivatives in its log slopes."""
    strata, f, scale = errors.strata, f_of(chunk), errors.scale(chunk)
    assert strata
    error, warp = (on_bent_scale(chunk.target, errors.bend).middle - f) / scale, strata.warp(chunk)
    own = np.column_stack([-np.ones(len(f)), strata.spline.basis(error)[0].T * warp.slopes])
    by_errors = errors.gradient_at(chunk, error, chunk.target.middle)
    gradient = np.column_stack([np.ones(len(f)), by_errors])
    common = -gradient * (warp(error)[1] / scale)[:, None]
    weighted = own.T * chunk.events
    models = errors, *errors.with_strata_moved()
    psi, *moved = (AveragedLoss(chunk, each, epsilon).derivatives(f)[0] for each in models)
    by_level = indicators(chunk.levels(strata.column), len(strata.log_slopes) - 1).T
    gram, products = (
        np.stack([by_level @ (column[:, None] * m) for column in weighted], axis=1)
        for m in (own, common)
    )
    return gram, products, by_level @ ((moved - psi) * chunk.counts / STEP).T

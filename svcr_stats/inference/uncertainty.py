"""The uncertainty of a fit's predictions, for the delta method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svcr_stats.arrays import STEP, Floats, dense
from svcr_stats.distributions.delta import ByLevel, LevelErrors, Linearised
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Fit
from svcr_stats.inference.coefficients import Slopes, equation_at, why_no_limits
from svcr_stats.inference.group_effects import GroupEffects
from svcr_stats.inference.level_errors import level_errors
from svcr_stats.inference.sandwich import stacked_sandwich
from svcr_stats.kernels.surfaces import Surface
from svcr_stats.penalised.posterior import Posterior
from svcr_stats.samples.sample import Rows
from svcr_stats.samples.scaling import Scaling
from svcr_stats.samples.table import Chunk
from svcr_stats.specification.identification import Identification


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`covariance` is that of the intercept, any slopes, and the error model's `parameters`.

    Slopes are per unit of ``scaling(X)``. A penalised fit has none, and a `posterior` instead.
    """

    covariance: Floats
    scaling: Scaling | None
    identification: Identification | None
    surfaces: tuple[Surface, ...]  # of s() terms, whose coefficients follow the slopes
    posterior: Posterior | None
    df: float  # of Student's t: one less than the clusters, or infinite
    levels: tuple[LevelErrors, ...]  # of strata and frailties
    events: float  # on which the errors' scale rests

    def design(self, X: Floats) -> Floats:
        scaled = self.scaling(X) if self.scaling else np.empty((X.shape[0], 0))
        return np.column_stack([np.ones(len(scaled)), scaled, *(s(scaled) for s in self.surfaces)])

    def linearise(self, rows: Rows, f: Floats, errors: ErrorModel, log: bool) -> Linearised:
        X, n, distribution = dense(rows.X), len(rows), errors.predictive(f, rows, log)
        moved = [each.predictive(f, rows, log) for each in errors.neighbours]
        factors, own = self.posterior.factors(X) if self.posterior else (X[:, :0], np.zeros(n))
        gradient = partial(errors.quantile_gradient, f, rows)
        unknown = self.identification.unknown(X) if self.identification else np.zeros(n, bool)
        # The estimates between the surfaces and the error model move f only through the levels.
        design = self.design(X)
        design = np.pad(design, ((0, 0), (0, len(self.covariance) - len(moved) - design.shape[1])))
        levels: tuple[ByLevel, ...] = ()
        for each in self.levels:
            own_moved = [model.predictive(f, rows, log) for model in _moved(errors, each)]
            levels += (ByLevel(each, rows.levels(each.column), own_moved),)
        return Linearised(distribution, design, moved, gradient, factors, own, unknown, levels)

    def errors_se(self, gradient: Floats) -> Floats:
        """For functions of the error model's parameters alone, a row of `gradient` each."""
        size = gradient.shape[1]
        variance = np.einsum("ij,ij->i", gradient @ self.covariance[-size:, -size:], gradient)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))


def _moved(errors: ErrorModel, levels: LevelErrors) -> list[ErrorModel]:
    if errors.strata and errors.strata.column == levels.column:
        wider = replace(errors.strata, log_slopes=errors.strata.log_slopes - STEP)
        return [*errors.with_strata_moved(), replace(errors, strata=wider)]
    assert errors.mixture
    first, *others = errors.mixture.variances  # which only count by their sum
    mixture = replace(errors.mixture, variances=(first + STEP * errors.unit**2, *others))
    return [replace(errors, mixture=mixture), replace(errors, unit=errors.unit * (1 + STEP))]


def uncertainty_of(
    fit: Fit, slopes: Slopes | None, groups: Sequence[GroupEffects]
) -> Uncertainty | None:
    """None where no confidence limit would hold."""
    if why_no_limits(fit):
        return None
    events = fit.study.events / fit.chosen.fit.estimator.design_effect
    pairs = zip(fit.study.groupings, groups, strict=True)
    named = [(grouping, effects) for grouping, effects in pairs if grouping.coding is None]
    if slopes and slopes.joint and slopes.sandwich and (groups or not slopes.shrunk.any()):
        joint, df = slopes.joint, slopes.sandwich.df
        known, surfaces = joint.identification, getattr(fit.solved.expansion.kernel, "surfaces", ())
        levels = tuple(level_errors(fit, g, effects, *joint.levels[g]) for g, effects in named)
        covariance = joint.covariance
        return Uncertainty(covariance, known.scaling, known, surfaces, None, df, levels, events)
    # The level of f and the error model are estimated together, and the shape of f apart from them.
    errors = fit.chosen.fit
    sandwich = stacked_sandwich(errors, equation_at(fit, _level, fit.evidence), np.zeros(1))
    dispersion = max(sandwich.dispersion / errors.estimator.table.layout.count_of_weight, 1e-100)
    shape, df, size = fit.posterior(dispersion), sandwich.df, len(sandwich.covariance)
    levels = tuple(level_errors(fit, g, e, np.zeros((len(e.se), size)), e.se) for g, e in named)
    return Uncertainty(sandwich.covariance, None, None, (), shape, df, levels, events)


def _level(chunk: Chunk) -> Floats:
    return np.ones((len(chunk), 1))

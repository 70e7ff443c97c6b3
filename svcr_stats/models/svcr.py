"""The records that follow from a fit. Each is computed when it is first asked for."""

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints, check_size
from svcr_stats.distributions.spline import Bend
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.exceptions import warn
from svcr_stats.fitting.fits import Fit
from svcr_stats.hypotheses.constancy import clearly_inconstant
from svcr_stats.hypotheses.small_studies import ScoreTests
from svcr_stats.hypotheses.smooths import smooth_tests
from svcr_stats.inference.coefficients import (
    Slopes,
    coefficient_covariance,
    equation_of,
    infer_slopes,
)
from svcr_stats.inference.diagnostics import diagnose
from svcr_stats.inference.group_effects import GroupEffects, group_effects
from svcr_stats.inference.importance import permutation_importance
from svcr_stats.inference.misfit import Misfit, misfit_of
from svcr_stats.inference.records import Covariance, Diagnostics, ErrorInfo, FitInfo, rounding_words
from svcr_stats.inference.sandwich import row_influence
from svcr_stats.inference.uncertainty import Uncertainty, uncertainty_of
from svcr_stats.samples.sample import Rows
from svcr_stats.specification.identification import unknown_scales
from svcr_stats.threads import cached_property


class Inference:
    """The same attributes as a loaded model has, from a live fit."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.design = fit, fit.study.design
        self.expansion, self.tuning = fit.solved.expansion, fit.tuning.table

    @cached_property
    def support(self) -> Ints:
        size = np.abs(self.fit.dual)
        return np.flatnonzero(size > 1e-8 * max(size.max(), 1e-6 * self.fit.solved.cost))

    @cached_property
    def info(self) -> FitInfo:
        fit, options, solved = self.fit, self.fit.options, self.fit.solved
        spec, C = fit.tuning.spec, fit.tuning.C
        return FitInfo(
            data=fit.study.data,
            kernel=spec.name if self.design.columns else "linear",
            gamma=spec.gamma,
            degree=spec.degree,
            coef0=float(options.coef0),
            C=C,
            how_chosen=fit.tuning.how_chosen,
            criterion=options.criterion,
            epsilon=float(options.epsilon),
            debias=bool(options.debias),
            standardize=bool(options.standardize),
            solver=solved.solver,
            errors_held_out=fit.has_held_out_errors,
            support_vectors=0 if solved.solver == "sums" else len(self.support),
            objective=solved.certificate.objective / fit.unit**2,
            duality_gap=solved.certificate.gap,
            trouble=fit.trouble,
        )

    @cached_property
    def errors(self) -> ErrorModel:
        if not (self.fit.working or self.fit.chosen.fit.converged):  # else the fit has said so
            message = "The error model did not converge, so curves and intervals may be wrong."
            warn(message)
        return self.fit.errors

    @property
    def bend(self) -> Bend | None:
        """As in `errors`, which the paper's estimator would have to fit first."""
        return self.fit.working.errors.bend if self.fit.working else None

    def shift(self, rows: Rows) -> Floats | float:
        """Likewise."""
        return self.errors.shift(rows) if self.fit.working else 0.0

    @cached_property
    def inconstant(self) -> tuple[str, ...]:
        return clearly_inconstant(self.fit)

    @cached_property
    def error_info(self) -> ErrorInfo:
        unknown = unknown_scales(self.fit.table.chunks, self.errors.spread)
        return ErrorInfo(
            self.fit.chosen.description, *rounding_words(self.fit.study.rounding), unknown
        )

    @cached_property
    def _slopes(self) -> Slopes | None:
        if not (equations := self.fit.equations):
            return None
        return infer_slopes(self.fit, equations)

    @property
    def influence(self) -> Floats | None:
        """Each fitted row's, on the estimates of `uncertainty`; None if that is a posterior."""
        slopes, uncertainty = self._slopes, self.uncertainty
        if slopes and slopes.joint and uncertainty and not uncertainty.posterior:
            check_size(len(self.fit.study.sample), len(slopes.joint.carry))
            return row_influence(self.fit.chosen.fit, equation_of(self.fit), slopes.joint.carry)
        return None

    @cached_property
    def covariance(self) -> Covariance:
        return coefficient_covariance(self.fit, self._slopes)

    @cached_property
    def score_tests(self) -> ScoreTests | None:
        """None for a fit without tests, and for the paper's loss, whose psi has no slope."""
        fit, slopes = self.fit, self._slopes
        if fit.options.debias and fit.equations and slopes and slopes.sandwich:
            return ScoreTests(fit, fit.equations, slopes, slopes.sandwich)
        return None

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        return uncertainty_of(self.fit, self._slopes, self.groups)

    @cached_property
    def groups(self) -> tuple[GroupEffects, ...]:
        blocks = self.fit.blocks
        return tuple(group_effects(blocks, g) for g in self.fit.study.groupings) if blocks else ()

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return diagnose(self.fit, self.errors)

    @cached_property
    def misfit(self) -> Misfit:
        return misfit_of(self.fit, self.errors)

    @cached_property
    def importance(self) -> pd.DataFrame | None:
        return permutation_importance(self.fit)

    @cached_property
    def smooths(self) -> pd.DataFrame | None:
        return smooth_tests(self.fit, self._slopes)

"""An SVCR fit of one kind of event, as a `Transition`: as a file keeps it, and as it is made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from svcr_stats.arrays import Floats, Ints, check_size, column_ranges
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions.delta import Linearised, fixed
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.spline import Bend, on_bent_scale
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.exceptions import Unavailable, warn
from svcr_stats.fitting.fit import fit_sample
from svcr_stats.fitting.fits import Fit
from svcr_stats.hypotheses.constancy import clearly_inconstant, constancy_tests
from svcr_stats.hypotheses.small_studies import SavedTests, ScoreTests
from svcr_stats.hypotheses.smooths import smooth_tests
from svcr_stats.inference import coefficients
from svcr_stats.inference.diagnostics import diagnose
from svcr_stats.inference.doubts import Doubt, doubts_of
from svcr_stats.inference.group_effects import GroupEffects, group_effects
from svcr_stats.inference.importance import permutation_importance
from svcr_stats.inference.misfit import Misfit, misfit_of
from svcr_stats.inference.records import Covariance, Diagnostics, ErrorInfo, FitInfo, rounding_words
from svcr_stats.inference.repeats import heterogeneity, predictive, with_rates
from svcr_stats.inference.sandwich import row_influence
from svcr_stats.inference.uncertainty import Uncertainty, uncertainty_of
from svcr_stats.kernels.attribution import term_parts
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.learned import Learned
from svcr_stats.models.transition import Transition
from svcr_stats.samples.sample import (
    Design,
    Rows,
    Sample,
    as_new_groups,
    coefficient_names,
    ordinary_columns,
)
from svcr_stats.specification.identification import Identification, unknown_scales
from svcr_stats.specification.options import DEFAULTS, Options
from svcr_stats.threads import cached_property

T = TypeVar("T")


def _derived(read: Callable[["SVCRModel"], T]) -> T:
    """A property that reads a model's other parts."""
    return cast(T, property(read))


@dataclass(eq=False, repr=False, kw_only=True)
class SVCRModel(Transition):
    """The parts of a fitted model that need no training rows."""

    design: Design
    info: FitInfo
    expansion: KernelExpansion
    errors: ErrorModel
    error_info: ErrorInfo
    uncertainty: Uncertainty | None
    covariance: Covariance
    diagnostics: Diagnostics
    tuning: pd.DataFrame | None
    importance: pd.DataFrame | None
    smooths: pd.DataFrame | None
    groups: tuple[GroupEffects, ...]
    inconstant: tuple[str, ...]  # the terms whose effects clearly change with time
    score_tests: SavedTests | None  # None if every test is Wald's
    misfit: Misfit | None
    doubts: tuple[Doubt, ...]
    heterogeneity: tuple[float, float]

    data = _derived(lambda model: model.info.data)
    converged = _derived(lambda model: not model.info.trouble)
    llf = _derived(lambda model: model.diagnostics.loglik)
    parameters = _derived(lambda model: model.diagnostics.parameters)
    quantile = _derived(lambda model: model.error_info.quantile)
    rounding = _derived(lambda model: model.info.rounding)
    steps = _derived(lambda model: model.error_info.steps)
    errors_are_held_out = _derived(lambda model: model.info.errors_held_out)
    joint = _derived(lambda model: model.uncertainty.covariance if model.uncertainty else None)
    df = _derived(lambda model: model.uncertainty.df if model.uncertainty else np.inf)
    events = _derived(lambda model: model.uncertainty.events if model.uncertainty else np.inf)

    @cached_property
    def identification(self) -> Identification | None:
        return self.uncertainty.identification if self.uncertainty else None

    @property
    def bend(self) -> Bend | None:
        return self.errors.bend

    def shift(self, rows: Rows) -> Floats | float:
        return self.errors.shift(rows)

    def function(self, X: Floats) -> Floats:
        return self.expansion(X)

    def term_parts(self, X: Floats) -> tuple[dict[str, Floats], float]:
        return term_parts(self.expansion, self.design, X)

    def distribution(self, rows: Rows) -> Distribution:
        return self.errors.predictive(self.location(rows) - rows.offset, rows, self.data.log)

    def linearised(self, rows: Rows) -> Linearised:
        if self.uncertainty is None:
            return fixed(self.distribution(rows))
        f = self.location(rows) - rows.offset
        return self.uncertainty.linearise(rows, f, self.errors, self.data.log)

    def median(self, rows: Rows) -> Floats:
        unforeseen = self.errors.unforeseen if self.info.kernel == "auto" else None
        if self.groups or (
            unforeseen and unforeseen(rows.X).any()
        ):  # which can move a skewed median
            return super().median(rows)
        median = self.location(rows) + self.shift(rows)
        if self.bend:
            median = rows.offset + self.bend.inverse(median - rows.offset)
        with np.errstate(over="ignore"):
            return np.exp(median) if self.data.log else median

    def distances(self, rows: Sample) -> Floats:
        y, f = on_bent_scale(rows.target, self.bend), self._unshifted(rows) + self.shift(rows)
        return np.asarray(np.clip(f, y.lower, y.upper) - f)

    def _unshifted(self, rows: Sample) -> Floats:
        return self.location(rows) - rows.offset

    @property
    def params(self) -> pd.Series:
        if self.info.kernel != "linear":
            raise Unavailable(
                f"A fit with the {self.info.kernel} kernel has no coefficients. See its "
                "importance, or plots.partial_effects."
            )
        expansion, ordinary = self.expansion, ordinary_columns(self.design)
        lines = expansion.kernel.lines if isinstance(expansion.kernel, Learned) else 1.0
        slopes = (expansion.coef[: len(ordinary)] * lines / expansion.scaling.scale + 0.0)[ordinary]
        intercept = expansion.intercept - slopes @ expansion.scaling.centre[ordinary]
        names = _index(*coefficient_names(self.design)).view()
        return pd.Series(np.append(intercept, slopes), names, copy=False)

    def log_scales(self) -> pd.DataFrame:
        logs, gradient = self.errors.log_scales
        se = self.uncertainty.errors_se(gradient) if self.uncertainty else np.nan * logs
        se[list(self.error_info.unknown)] = np.nan
        names = self.errors.spread.row_names(self.design)
        return pd.DataFrame(np.column_stack([logs, se]), names, _index("estimate", "se"))

    def reported(self) -> Floats:
        uncertainty, ordinary = self.uncertainty, ordinary_columns(self.design)
        assert uncertainty
        assert uncertainty.scaling
        scaling = replace(uncertainty.scaling, centre=uncertainty.scaling.centre * ordinary)
        unscale = scaling.to_coefficients()[np.append(True, ordinary)]
        scales = self.errors.log_scales[1]
        between = len(uncertainty.covariance) - unscale.shape[1] - scales.shape[1]
        return np.asarray(block_diag(unscale, np.empty((0, between)), scales))

    def without_rows(self, **given: Any) -> "SVCRModel":
        """With any parts that are `given` in place of its own."""
        names = {field.name for field in fields(SVCRModel)} - given.keys()
        parts = {name: getattr(self, name) for name in names} | given
        tests = parts.pop("score_tests")
        return SVCRModel(**parts, score_tests=tests and tests.without_rows())


class FittedSVCR(SVCRModel):
    """Each part is worked out when it is first asked for."""

    def __init__(self, fitted: Fit) -> None:
        self.fit, self.design = fitted, fitted.study.design
        self.expansion, self.tuning = fitted.solved.expansion, fitted.tuning.table
        self.rows = fitted.study.observed if fitted.study.in_memory else None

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
            rounding=options.rounding if options.debias else "none",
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
            warn("The error model did not converge, so curves and intervals may be wrong.")
        errors, study = self.fit.errors, self.fit.study
        is_mixed = errors.mixture and study.data.repeats
        return with_rates(study.parts, self.fit.function, errors) if is_mixed else errors

    @property
    def bend(self) -> Bend | None:
        """As in `errors`, which the paper's estimator would have to fit first."""
        return self.fit.working.errors.bend if self.fit.working else None

    def shift(self, rows: Rows) -> Floats | float:
        """Likewise."""
        return self.errors.shift(rows) if self.fit.working else 0.0

    def _unshifted(self, rows: Sample) -> Floats:
        return self.fit.observed_f if rows is self.rows else super()._unshifted(rows)

    @cached_property
    def inconstant(self) -> tuple[str, ...]:
        return clearly_inconstant(self.fit)

    @cached_property
    def error_info(self) -> ErrorInfo:
        unknown = unknown_scales(self.fit.table.chunks, self.errors.spread)
        chosen, rounding = self.fit.chosen, self.fit.study.rounding
        words, steps = rounding_words(rounding), rounding.steps if rounding else (0.0, 0.0)
        return ErrorInfo(chosen.description, *words, unknown, chosen.quantile, steps)

    @cached_property
    def _slopes(self) -> coefficients.Slopes | None:
        return (
            coefficients.infer_slopes(self.fit, self.fit.equations) if self.fit.equations else None
        )

    @cached_property
    def covariance(self) -> Covariance:
        return coefficients.coefficient_covariance(self.fit, self._slopes)

    @cached_property
    def score_tests(self) -> SavedTests | None:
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
        return diagnose(self.fit, self.errors)()

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        return doubts_of(self.fit) if self.uncertainty else ()

    @cached_property
    def misfit(self) -> Misfit | None:
        return misfit_of(self.fit, self.errors)()

    @cached_property
    def heterogeneity(self) -> tuple[float, float]:
        if not self.data.repeats:
            return (0.0, 0.0)
        return heterogeneity(
            self.fit.study.parts, partial(predictive, self.fit.function, self.errors)
        )

    @cached_property
    def importance(self) -> pd.DataFrame | None:
        return permutation_importance(self.fit)

    @cached_property
    def smooths(self) -> pd.DataFrame | None:
        return smooth_tests(self.fit, self._slopes)

    def from_shared_passes(self) -> SVCRModel:
        """Without its rows. The sums that need no others are asked for first, and so join the pass
        that the covariance makes."""
        waiting = {"misfit": misfit_of, "diagnostics": diagnose}
        asked = {name: ask(self.fit, self.errors) for name, ask in waiting.items()}
        return self.without_rows(covariance=self.covariance, **{n: f() for n, f in asked.items()})

    @property
    def as_fitted(self) -> Sample:
        return self.fit.study.sample

    def influence(self) -> Floats | None:
        """None if `uncertainty` is a posterior."""
        slopes, uncertainty = self._slopes, self.uncertainty
        if slopes and slopes.joint and uncertainty and not uncertainty.posterior:
            check_size(len(self.as_fitted), len(slopes.joint.carry))
            equation = coefficients.equation_of(self.fit)
            return row_influence(self.fit.chosen.fit, equation, slopes.joint.carry)
        return None

    def for_own_curves(self, others: Ints) -> tuple[Sample, Ints] | None:
        rows, blocks = self.as_fitted, self.fit.blocks
        if blocks and (subjects := blocks.subjects("strata")):
            between = self.fit.study.columns[subjects.confounded]
            if np.isin(between, others).all():  # only the fit compares levels that take turns
                return None
        if blocks and (subjects := blocks.subjects("frailty")):
            rows = as_new_groups(rows.take(np.flatnonzero(subjects.until_first_event(rows))))
        strata = blocks and blocks.finest_strata
        return rows, strata.grouping.codes(rows) if strata else np.zeros(len(rows), np.intp)

    def constancy(self) -> pd.DataFrame:
        return constancy_tests(self.fit)

    def learns_kernel(self, **options: Any) -> bool:
        return self.fit.options.updated(**options).learns_kernel

    def refitted(self, sample: Sample, **options: Any) -> "FittedSVCR":
        return fit_svcr(sample, self.fit.options.updated(**options), options)

    def learnt_again(self, sample: Sample) -> "FittedSVCR":
        options = self.fit.options
        if not isinstance(options.cv, int):  # each split keeps the rows of it that are here
            here = sample.positions
            splits = (tuple(np.intersect1d(side, here) for side in s) for s in options.cv)
            options = replace(options, cv=tuple(s for s in splits if len(s[1])) or DEFAULTS.cv)
        return fit_svcr(sample, options, ())


def fit_svcr(sample: Sample, options: Options, named: Iterable[str]) -> FittedSVCR:
    """`named` are the options that the caller has just given, each of which must have a use."""
    if sample.provenance.cause and sample.X.shape[1] and not np.any(column_ranges(sample.X)):
        # The cause is too rare for covariates, so there is nothing for a kernel or a penalty to do.
        kept = {
            name: getattr(options, name) for name in ("epsilon", "debias", "transform", "rounding")
        }
        options, named = Options(**kept), ()
    fit = fit_sample(on_scale(sample, options.transform), options, named)
    if fit.trouble:
        warn(f"The fit did not converge: {fit.trouble}. Try a smaller C, or fewer terms.")
    return FittedSVCR(fit)


@lru_cache(8)
def _index(*names: str) -> pd.Index:
    """A bootstrap asks for the same one at every fit."""
    return pd.Index(names)

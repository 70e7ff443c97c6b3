"""What follows from a fitted fit. Each part is computed when it is first asked for."""

import warnings
from functools import cached_property

import numpy as np
import pandas as pd

from svcr_stats import metrics
from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.weights import as_counts
from svcr_stats.errors.likelihood import ErrorFit, fit_errors
from svcr_stats.errors.model import ErrorModel
from svcr_stats.errors.predictive import Distribution
from svcr_stats.exceptions import ConvergenceWarning
from svcr_stats.fitting.crossfit import CrossFit, Folding
from svcr_stats.fitting.fit import Fit, direct_law
from svcr_stats.fitting.loss import CorrectedLoss
from svcr_stats.inference.identification import Identification, identify, listing
from svcr_stats.inference.importance import MAX_TERMS, permutation_importance
from svcr_stats.inference.records import Covariance, Diagnostics, FitInfo, data_info
from svcr_stats.inference.sandwich import Sandwich, stacked_sandwich
from svcr_stats.inference.uncertainty import Uncertainty, posterior
from svcr_stats.kernels.functions import Linear, Precomputed

MIN_EVENTS_FOR_TESTS = 10
_MAX_PENALTY_SHARE = 0.05
_MAX_BIAS = 0.25  # in standard errors


class Inference:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.sample = fit, fit.sample
        self.expansion, self.tuning = fit.trained.expansion, fit.tuning
        self.design = self.sample.design
        self.biased = not fit.options.debias and not self.sample.y.exact.all()

    @cached_property
    def support(self) -> Ints:
        size = np.abs(self.fit.trained.dual)
        return np.asarray(
            np.flatnonzero(size > 1e-8 * max(size.max(), 1e-6 * self.fit.trained.cost))
        )

    @cached_property
    def info(self) -> FitInfo:
        fit, options, trained = self.fit, self.fit.options, self.fit.trained
        return FitInfo(
            data=data_info(self.sample),
            kernel=fit.spec.name if self.sample.X.shape[1] else "linear",
            gamma=fit.spec.gamma,
            degree=fit.spec.degree,
            coef0=float(options.coef0),
            C=fit.C,
            how_chosen=fit.how_chosen,
            criterion=options.criterion,
            epsilon=float(options.epsilon),
            debias=bool(options.debias),
            standardize=bool(options.standardize),
            solver=trained.solver,
            direct=fit.direct,
            support_vectors=len(self.support),
            objective=trained.certificate.objective * (fit.C / trained.cost) ** 2,
            duality_gap=trained.certificate.gap,
            trouble=fit.trouble,
        )

    @cached_property
    def _crossfit(self) -> CrossFit:
        fit = self.fit
        return fit.crossfit or Folding.of(self.sample, fit.options).settle(
            self.expansion.kernel, fit.C, None
        )

    @cached_property
    def _pinned(self) -> ErrorFit:
        """The law about f itself, so that curves and quantiles agree with `predict`."""
        if self.fit.direct:
            sample, scores, X = self.sample, self.fit.trained.f, self.sample.X
        else:
            folding, scores = self._crossfit.folding, self._crossfit.scores
            sample, X = folding.held_out, folding.spread_columns(self.expansion.kernel)
        law = fit_errors(sample.target.minus(scores), as_counts(sample.weights), X)
        if not law.converged:
            message = "The error law did not converge, so curves and intervals may be wrong."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return law

    @property
    def errors(self) -> ErrorModel:
        return self._pinned.errors

    @cached_property
    def _identification(self) -> Identification:
        return identify(self.sample)

    @cached_property
    def _sandwich(self) -> Sandwich:
        """For a direct fit, on standardised columns."""
        fit, scaling = self.fit, self._identification.scaling
        design = np.column_stack([np.ones(len(self.sample)), scaling(self.sample.X)])
        varies = np.isfinite(scaling.scale)
        stretch = np.divide(
            self.expansion.scaling.scale, scaling.scale, np.ones(len(varies)), where=varies
        )
        return stacked_sandwich(
            self.sample,
            design,
            np.append(0, stretch**2) / fit.trained.cost,
            fit.trained.f,
            fit.options.epsilon,
            fit.law or direct_law(self.sample, len(varies))[0],
            self._pinned,
        )

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """None where no confidence limit would hold."""
        if self.biased or self._too_few_events:
            return None
        if self.fit.direct and not self._shrunk.any():
            identification = self._identification
            covariance = self._per_unit_of_tilt(self._sandwich.covariance)
            return Uncertainty(covariance, identification.scaling, identification, None)
        # The level of f and the law are estimated together, and the shape of f apart from them.
        trained, epsilon = self.fit.trained, self.fit.options.epsilon
        if self.fit.direct:
            sample, scores = self.sample, trained.f
            law = self.fit.law or direct_law(sample, sample.X.shape[1])[0]
        else:
            sample, scores = self._crossfit.folding.held_out, self._crossfit.scores
            law = self._crossfit.folding.law(self.expansion.kernel, scores)
        level = np.ones((len(sample), 1))
        sandwich = stacked_sandwich(sample, level, np.zeros(1), scores, epsilon, law, self._pinned)
        loss = CorrectedLoss(
            self.sample.target, epsilon, law.errors.distribution, law.errors.scale(self.sample.X)
        )
        on_kink = ~loss.censored & (trained.dual != 0) & (epsilon == 0)
        squared_pull = np.where(on_kink, 1, loss.psi(trained.f) ** 2)
        mean_square = np.average(squared_pull, weights=self.sample.weights)
        dispersion = mean_square * as_counts(sample.weights).sum() * sandwich.inverse_bread[0, 0]
        shape = posterior(
            self.sample, self.expansion, trained.cost, squared_pull, max(dispersion, 1e-100)
        )
        return Uncertainty(self._per_unit_of_tilt(sandwich.covariance), None, None, shape)

    def _per_unit_of_tilt(self, covariance: Floats) -> Floats:
        scale = self._pinned.spread_scaling.scale
        stretch = np.append(np.ones(len(covariance) - len(scale)), 1 / scale)
        return np.asarray(covariance * np.outer(stretch, stretch))

    @property
    def _too_few_events(self) -> bool:
        return self.sample.y.events(as_counts(self.sample.weights)) < MIN_EVENTS_FOR_TESTS

    @cached_property
    def _shrunk(self) -> Bools:
        """The identified coefficients that the penalty moves too far for a test to be valid."""
        sandwich, scaling = self._sandwich, self._identification.scaling
        unscale, inverse = scaling.to_coefficients(), sandwich.inverse_bread
        reach = unscale @ inverse
        share = reach**2 @ sandwich.ridge / np.maximum(np.sum(reach * unscale, axis=1), 1e-300)
        slopes = self.expansion.coef / self.expansion.scaling.scale
        standardised = slopes * np.where(np.isinf(scaling.scale), 0, scaling.scale)
        unknown = self._identification.unknown_coefficients
        bias = reach @ (sandwich.ridge * np.append(0, standardised) * ~unknown)
        variance = np.sum(
            unscale @ sandwich.covariance[: len(inverse), : len(inverse)] * unscale, axis=1
        )
        return np.asarray(
            ((share > _MAX_PENALTY_SHARE) | (bias**2 > _MAX_BIAS**2 * variance)) & ~unknown
        )

    @cached_property
    def covariance(self) -> Covariance:
        """The coefficients' covariance, with NaN where no test is valid, and the reasons."""
        if not self.fit.direct:
            constant = np.array(self.design.columns, object)[np.isinf(self.expansion.scaling.scale)]
            notes = [f"Constant, so not identified: {listing(constant)}."] if len(constant) else []
            if isinstance(self.expansion.kernel, Linear):
                notes.append(
                    "No standard errors or p-values: there are too many columns for the events."
                )
            return Covariance(None, tuple(notes))
        notes = list(self._identification.notes)
        if self.biased:
            notes.append(
                "No standard errors or p-values: on censored data the paper's estimator is biased, "
                "and a covariate with no effect can look significant. Use debias=True for tests."
            )
        elif self._too_few_events:
            notes.append(
                f"No standard errors or p-values: they need {MIN_EVENTS_FOR_TESTS} events."
            )
        if self.biased or self._too_few_events:
            return Covariance(None, tuple(notes))
        unscale = self._identification.scaling.to_coefficients()
        covariance = unscale @ self._sandwich.covariance[: len(unscale), : len(unscale)] @ unscale.T
        if self._shrunk.any():
            names = np.array(["Intercept", *self.design.columns], object)[self._shrunk]
            notes.append(
                f"No standard error or p-value for {listing(names)}: the penalty shrinks the "
                "estimate too much for a valid test. Use a larger C."
            )
        withheld = self._shrunk | self._identification.unknown_coefficients
        covariance[withheld] = covariance[:, withheld] = np.nan
        return Covariance(covariance, tuple(notes))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        sample, errors = self.sample, self.errors
        location = self.fit.trained.f + sample.offset
        distribution = Distribution(
            location, errors.scale(sample.X), errors.distribution, sample.log
        )
        median = distribution.quantile(np.array([[0.5]]))[:, 0]
        # Rounded, so that rows with the same covariates tie whatever the order of the sums.
        order = np.round(location / errors.unit, 9)
        return Diagnostics(
            expected_events=float(sample.weights @ _exposure(distribution, sample.y)),
            aae=metrics.aae(sample.y, median, weights=sample.weights),
            rank_score=metrics.rank_score(sample.y, order, weights=sample.weights),
            extrapolated=float(
                np.average(median > self.info.data.follow_up, weights=sample.weights)
            ),
            held_out=self.fit.direct or self._crossfit.folding.holds_out,
        )

    @cached_property
    def importance(self) -> pd.DataFrame | None:
        if isinstance(self.expansion.kernel, Linear | Precomputed):
            return None
        if len(self.design.terms) > MAX_TERMS or not self._crossfit.folding.holds_out:
            return None
        return permutation_importance(self._crossfit, self.errors)


def _exposure(distribution: Distribution, y: Bounds) -> Floats:
    """Each row's cumulative hazard at its event or censoring, averaged over its interval.

    Under a right model these sum to the number of events, whatever the censoring.
    """
    start, end = -distribution.log_survival(np.column_stack([y.lower, y.upper])).T
    width = np.clip(end - start, 1e-9, 700)
    return np.asarray(start + np.where(np.isfinite(y.upper), 1 - width / np.expm1(width), 0))

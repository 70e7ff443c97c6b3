"""What follows from a fitted machine. Each part is computed when it is first asked for."""

import warnings
from functools import cached_property

import numpy as np
import pandas as pd

from svcr_stats import metrics
from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.bounds import Bounds
from svcr_stats.crossfit import CrossFit, Folding
from svcr_stats.distribution import Distribution
from svcr_stats.facts import Checks, Facts, Tests, data_facts
from svcr_stats.identification import Identification, identify, listing
from svcr_stats.importance import MAX_TERMS, permutation_importance
from svcr_stats.kernels import Linear, Precomputed
from svcr_stats.law import Errors
from svcr_stats.likelihood import LawFit, fit_law
from svcr_stats.loss import CorrectedLoss
from svcr_stats.machine import Machine, direct_law
from svcr_stats.problems import ConvergenceWarning
from svcr_stats.sandwich import Sandwich, stacked_sandwich
from svcr_stats.uncertainty import Uncertainty, posterior
from svcr_stats.weights import as_counts

MIN_EVENTS_FOR_TESTS = 10
_MAX_PENALTY_SHARE = 0.05
_MAX_BIAS = 0.25  # in standard errors


class Inference:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.sample = machine, machine.sample
        self.function, self.tuning = machine.trained.function, machine.tuning
        self.design = self.sample.design
        self.biased = not machine.options.debias and not self.sample.y.exact.all()

    @cached_property
    def support(self) -> Ints:
        size = np.abs(self.machine.trained.dual)
        return np.asarray(
            np.flatnonzero(size > 1e-8 * max(size.max(), 1e-6 * self.machine.trained.cost))
        )

    @cached_property
    def facts(self) -> Facts:
        machine, options, trained = self.machine, self.machine.options, self.machine.trained
        return Facts(
            data=data_facts(self.sample),
            kernel=machine.setting.name if self.sample.X.shape[1] else "linear",
            gamma=machine.setting.gamma,
            degree=machine.setting.degree,
            coef0=float(options.coef0),
            C=machine.C,
            how_chosen=machine.how_chosen,
            criterion=options.criterion,
            epsilon=float(options.epsilon),
            debias=bool(options.debias),
            standardize=bool(options.standardize),
            solver=trained.solver,
            direct=machine.direct,
            support_vectors=len(self.support),
            objective=trained.certificate.objective * (machine.C / trained.cost) ** 2,
            duality_gap=trained.certificate.gap,
            trouble=machine.trouble,
        )

    @cached_property
    def _crossfit(self) -> CrossFit:
        machine = self.machine
        return machine.crossfit or Folding.of(self.sample, machine.options).settle(
            self.function.kernel, machine.C, None
        )

    @cached_property
    def _pinned(self) -> LawFit:
        """The law about f itself, so that curves and quantiles agree with `predict`."""
        if self.machine.direct:
            sample, scores, X = self.sample, self.machine.trained.scores, self.sample.X
        else:
            folding, scores = self._crossfit.folding, self._crossfit.scores
            sample, X = folding.held_out, folding.spread_columns(self.function.kernel)
        law = fit_law(sample.target.minus(scores), as_counts(sample.weights), X)
        if not law.converged:
            message = "The error law did not converge, so curves and intervals may be wrong."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return law

    @property
    def errors(self) -> Errors:
        return self._pinned.errors

    @cached_property
    def _identification(self) -> Identification:
        return identify(self.sample)

    @cached_property
    def _sandwich(self) -> Sandwich:
        """For a direct fit, on standardised columns."""
        machine, scaling = self.machine, self._identification.scaling
        design = np.column_stack([np.ones(len(self.sample)), scaling(self.sample.X)])
        varies = np.isfinite(scaling.scale)
        stretch = np.divide(
            self.function.scaling.scale, scaling.scale, np.ones(len(varies)), where=varies
        )
        return stacked_sandwich(
            self.sample,
            design,
            np.append(0, stretch**2) / machine.trained.cost,
            machine.trained.scores,
            machine.options.epsilon,
            machine.law or direct_law(self.sample, len(varies))[0],
            self._pinned,
        )

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """None where no confidence limit would hold."""
        if self.biased or self._too_few_events:
            return None
        if self.machine.direct and not self._shrunk.any():
            identification = self._identification
            covariance = self._per_unit_of_tilt(self._sandwich.covariance)
            return Uncertainty(covariance, identification.scaling, identification, None)
        # The level of f and the law are estimated together, and the shape of f apart from them.
        trained, epsilon = self.machine.trained, self.machine.options.epsilon
        if self.machine.direct:
            sample, scores = self.sample, trained.scores
            law = self.machine.law or direct_law(sample, sample.X.shape[1])[0]
        else:
            sample, scores = self._crossfit.folding.held_out, self._crossfit.scores
            law = self._crossfit.folding.law(self.function.kernel, scores)
        level = np.ones((len(sample), 1))
        sandwich = stacked_sandwich(sample, level, np.zeros(1), scores, epsilon, law, self._pinned)
        loss = CorrectedLoss(
            self.sample.target, epsilon, law.errors.law, law.errors.scale(self.sample.X)
        )
        on_kink = ~loss.bowled & (trained.dual != 0) & (epsilon == 0)
        squared_pull = np.where(on_kink, 1, loss.pull(trained.scores) ** 2)
        mean_square = np.average(squared_pull, weights=self.sample.weights)
        dispersion = mean_square * as_counts(sample.weights).sum() * sandwich.inverse_bread[0, 0]
        shape = posterior(
            self.sample, self.function, trained.cost, squared_pull, max(dispersion, 1e-100)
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
        slopes = self.function.coef / self.function.scaling.scale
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
    def tests(self) -> Tests:
        """The coefficients' covariance, with NaN where no test is valid, and the reasons."""
        if not self.machine.direct:
            constant = np.array(self.design.columns, object)[np.isinf(self.function.scaling.scale)]
            notes = [f"Constant, so not identified: {listing(constant)}."] if len(constant) else []
            if isinstance(self.function.kernel, Linear):
                notes.append(
                    "No standard errors or p-values: there are too many columns for the events."
                )
            return Tests(None, tuple(notes))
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
            return Tests(None, tuple(notes))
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
        return Tests(covariance, tuple(notes))

    @cached_property
    def checks(self) -> Checks:
        sample, errors = self.sample, self.errors
        location = self.machine.trained.scores + sample.offset
        distribution = Distribution(location, errors.scale(sample.X), errors.law, sample.log)
        median = distribution.quantile(np.array([[0.5]]))[:, 0]
        # Rounded, so that rows with the same covariates tie whatever the order of the sums.
        order = np.round(location / errors.unit, 9)
        return Checks(
            expected_events=float(sample.weights @ _exposure(distribution, sample.y)),
            aae=metrics.aae(sample.y, median, weights=sample.weights),
            rank_score=metrics.rank_score(sample.y, order, weights=sample.weights),
            extrapolated=float(
                np.average(median > self.facts.data.follow_up, weights=sample.weights)
            ),
            held_out=self.machine.direct or self._crossfit.folding.holds_out,
        )

    @cached_property
    def importance(self) -> pd.DataFrame | None:
        if isinstance(self.function.kernel, Linear | Precomputed):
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

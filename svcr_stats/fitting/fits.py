"""The three kinds of fit, which differ in the rows that show them their errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, dense
from svcr_stats.data.rounding import Rounding, read_rounding
from svcr_stats.data.sample import Sample
from svcr_stats.data.table import Table
from svcr_stats.error_model.choice import Chosen, ErrorForms, choose_errors
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.widening import widened
from svcr_stats.fitting.adequacy import inadequacy
from svcr_stats.fitting.crossfit import CrossFit
from svcr_stats.fitting.deletion import Deletion
from svcr_stats.fitting.learning import Learning
from svcr_stats.fitting.loss import AveragedLoss
from svcr_stats.fitting.newton import Trained
from svcr_stats.fitting.options import Options
from svcr_stats.fitting.tuning import KernelSpec
from svcr_stats.fitting.working import WorkingModel, as_column

LIGHT = "a light penalty"


@dataclass(frozen=True, eq=False)
class Penalty:
    """The kernel and C that were used, and how they were come by."""

    spec: KernelSpec
    C: float
    how_chosen: str
    tuning: pd.DataFrame | None = None

    @property
    def is_light(self) -> bool:
        return self.how_chosen == LIGHT


@dataclass(frozen=True, eq=False)
class Fit:
    observed: Sample  # on the model's scale
    sample: Sample  # what the loss saw: with pieces joined, and heavily tied values as intervals
    rounding: Rounding | None  # how those were read; the paper's estimator takes them as exact
    options: Options
    forms: ErrorForms
    penalty: Penalty
    trained: Trained
    working: WorkingModel | None  # the error model in the loss; the paper's has none

    @property
    def has_tests(self) -> bool:
        """Whether its ordinary terms are few and unpenalised, and so have standard errors."""
        return False

    @property
    def observed_f(self) -> Floats:
        """f on the observed rows."""
        is_same = self.sample.X is self.observed.X
        return self.trained.f if is_same else self.trained.expansion(self.observed.X)

    @property
    def biased(self) -> bool:
        return not self.options.debias and not self.sample.y.exact.all()

    @cached_property
    def trouble(self) -> str:
        """What did not converge, or nothing."""
        if not self.trained.certificate.holds():
            return f"the duality gap is still {self.trained.certificate.gap:.1e} of the objective"
        if not self.trained.settled:
            return "Newton's rounds did not settle"
        if not self.working:
            return ""
        if not self.working.converged:
            return "the error model did not settle"
        if self.penalty.is_light:
            simpler = self.working.chosen.fit.estimator
            return inadequacy(lambda s: self.trained.expansion(s.X), self.errors, simpler)
        # With columns of its own, a table is not thinned, so its rows are those of `trained`.
        columns = dense(self.sample.X[:, : None if self._has_lines else 0])
        simpler = Estimator(Table.of(self.sample, columns))
        return inadequacy(lambda _: self.trained.f, self.errors, simpler)

    @property
    def _has_lines(self) -> bool:
        """Whether it contains the unpenalised linear model, though its penalty is not light."""
        return False

    @property
    def evidence(self) -> tuple[Sample, Floats]:
        """The rows that show how far responses lie from f, and f on them."""
        raise NotImplementedError

    def _location(self, sample: Sample, f: Floats) -> Floats:
        """The columns in which an error model of `evidence` finds its own median."""
        return as_column(sample, f)

    @cached_property
    def table(self) -> Table:
        """Of the sample's own columns."""
        table = self.working.chosen.fit.estimator.table if self.working else None
        return table if table and not table.layout.location else Table.of(self.sample)

    @cached_property
    def chosen(self) -> Chosen:
        """The error model. The paper's estimator needs one only to predict, so it comes late."""
        if self.working:
            return self.working.chosen
        sample, f = self.evidence
        if self.biased:  # f is not the median, but curves must agree with `predict`
            return choose_errors(sample, self.forms, f=f)
        return choose_errors(read_rounding(sample), self.forms, location=self._location(sample, f))

    @cached_property
    def errors(self) -> ErrorModel:
        """The error model for predictions."""
        errors = self.chosen.fit.errors
        return errors if self.biased or self.penalty.is_light else widened(errors, *self.evidence)


class LinearFit(Fit):
    """Few columns for the events: the fitted rows show the errors, and slopes have tests."""

    @property
    def has_tests(self) -> bool:
        return True

    @property
    def evidence(self) -> tuple[Sample, Floats]:
        return self.sample, self.trained.f

    def _location(self, sample: Sample, f: Floats) -> Floats:
        return sample.X


@dataclass(frozen=True, eq=False)
class KernelFit(Fit):
    """A kernel, or many columns: the residuals are too small, so held-out rows show the errors."""

    crossfit: CrossFit | None  # the paper's estimator has folds only if it was tuned

    @cached_property
    def evidence(self) -> tuple[Sample, Floats]:
        if self.crossfit:
            return self.crossfit.folding.held_out, self.crossfit.f
        return self.sample, self.trained.f - self.deletion.shift

    @cached_property
    def deletion(self) -> Deletion:
        """For the paper's kinks, smoothed as under Laplace errors of the residuals' mean size."""
        sample, trained, y = self.sample, self.trained, self.sample.target
        psi = trained.dual / (trained.cost * sample.weights)
        active = np.abs(psi) > 1e-6
        distance = np.abs(np.clip(trained.f, y.lower, y.upper) - trained.f)
        scale = sample.weights @ distance / max(sample.weights @ active, 1e-300)
        curvature = active / max(scale, 1e-6 * y.centre_and_spread(sample.weights)[1])
        return Deletion.of(sample, trained, psi, curvature, 1.0)


@dataclass(frozen=True, eq=False)
class LearnedFit(Fit):
    """A kernel whose weights were learned, for ``kernel="auto"`` or for s() terms."""

    learning: Learning

    @property
    def has_tests(self) -> bool:
        return not any(block.kind == "line" for block in self.learning.blocks)

    @property
    def _has_lines(self) -> bool:
        return self.has_tests

    @property
    def evidence(self) -> tuple[Sample, Floats]:
        return self.sample, self.learning.left_out

    @cached_property
    def deletion(self) -> Deletion:
        errors = self.chosen.fit
        psi, curvature = AveragedLoss(self.sample, errors.errors, self.options.epsilon).derivatives(
            self.trained.f
        )
        return Deletion.of(
            self.sample, self.trained, psi, curvature, errors.estimator.design_effect
        )

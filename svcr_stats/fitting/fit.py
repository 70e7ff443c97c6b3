"""From a sample and options to a fit: read the ties, choose an error model and C, and solve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.rounding import read_rounding
from svcr_stats.data.sample import Sample
from svcr_stats.errors.choice import Chosen, Menu, choose_errors
from svcr_stats.errors.estimation import rescaled
from svcr_stats.errors.model import ErrorModel
from svcr_stats.fitting.crossfit import CrossFit, Folding, WorkingModel
from svcr_stats.fitting.menu import read_menu
from svcr_stats.fitting.newton import Trained, Trainer
from svcr_stats.fitting.options import Options
from svcr_stats.fitting.refusals import check_inspections, check_options, check_used
from svcr_stats.fitting.solver_choice import check_size
from svcr_stats.fitting.splits import resolve_splits
from svcr_stats.fitting.tuning import KernelSpec, kernel_specs, needs_tuning, tune

# At this C the penalty has about a thousandth of one subject's weight: it only keeps slopes finite.
LIGHT_C = 1000.0
# Unpenalised slopes are sound from about five events a column, a common rule of thumb. A
# model of up to ten columns is one that its user wants to read, so it is fitted from two.
_EVENTS_A_COLUMN, _SMALL_MODEL, _EVENTS_A_COLUMN_IF_SMALL = 5, 10, 2


@dataclass(frozen=True, eq=False)
class Penalty:
    """The kernel and C that were used, and how they were come by."""

    spec: KernelSpec
    C: float
    how_chosen: str
    tuning: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Fit:
    observed: Sample  # on the model's scale
    sample: Sample  # what the loss saw: for the default, with heavily tied values as intervals
    rounding: str  # how those were read
    options: Options
    menu: Menu
    penalty: Penalty
    trained: Trained
    working: WorkingModel | None  # the error model in the loss; the paper's has none

    @property
    def biased(self) -> bool:
        return not self.options.debias and not self.sample.y.exact.all()

    @property
    def trouble(self) -> str:
        """What did not converge, or nothing."""
        if not self.trained.certificate.holds():
            return f"the duality gap is still {self.trained.certificate.gap:.1e} of the objective"
        if not self.trained.settled:
            return "Newton's rounds did not settle"
        return (
            "the error model did not settle" if self.working and not self.working.converged else ""
        )

    @property
    def evidence(self) -> tuple[Sample, Floats]:
        """The rows that show how far responses lie from f, and f on them."""
        raise NotImplementedError

    def _location(self, sample: Sample, f: Floats) -> Floats:
        """The columns in which an error model of `evidence` finds its own median."""
        raise NotImplementedError

    @cached_property
    def chosen(self) -> Chosen:
        """The error model. The paper's estimator needs one only to predict, so it comes late."""
        if self.working:
            return self.working.chosen
        sample, f = self.evidence
        if self.biased:  # f is not the median, but curves must agree with `predict`
            return choose_errors(sample, self.menu, f=f)
        return choose_errors(
            read_rounding(sample)[0], self.menu, location=self._location(sample, f)
        )

    @cached_property
    def errors(self) -> ErrorModel:
        """The error model for predictions."""
        errors = self.chosen.fit.errors
        return errors if self.biased else rescaled(errors, *self.evidence)


class LinearFit(Fit):
    """Few columns for the events: the fitted rows show the errors, and slopes have tests."""

    @property
    def evidence(self) -> tuple[Sample, Floats]:
        return self.sample, self.trained.f

    def _location(self, sample: Sample, f: Floats) -> Floats:
        return sample.X


@dataclass(frozen=True, eq=False)
class KernelFit(Fit):
    """A kernel, or many columns: the residuals are too small, so held-out rows show the errors."""

    folds: CrossFit | None  # if the loss needed them

    @cached_property
    def crossfit(self) -> CrossFit:
        kernel, C = self.trained.expansion.kernel, self.penalty.C
        return self.folds or Folding.of(self.sample, self.options).settle(kernel, C, None)

    @property
    def evidence(self) -> tuple[Sample, Floats]:
        return self.crossfit.folding.held_out, self.crossfit.f

    def _location(self, sample: Sample, f: Floats) -> Floats:
        return self.crossfit.folding.as_column(f)


def fit_sample(observed: Sample, options: Options, named: Iterable[str]) -> LinearFit | KernelFit:
    options = replace(options, cv=resolve_splits(options.cv, observed))
    check_options(observed, options)
    sample, rounding = read_rounding(observed) if options.debias else (observed, "")
    if options.debias:
        check_inspections(sample)
    menu, few_columns = read_menu(sample, options), _has_few_columns(sample)
    light = options.C is None and options.kernel == "linear" and few_columns
    tuned = sample.X.shape[1] > 0 and not light and (options.C is None or needs_tuning(options))
    is_linear = few_columns and (options.kernel == "linear" or not sample.X.shape[1])
    check_used(named, options, tuned=tuned, folded=tuned or not is_linear)
    spec = kernel_specs(sample, options, tuned=tuned)[0]
    check_size(spec.build(sample, options), sample.X.shape, options)

    linear = working = None
    if options.debias:
        # Many columns would overfit the error model, and a precomputed kernel's are no covariates.
        usable = few_columns and options.kernel != "precomputed"
        chosen = choose_errors(sample, menu, location=sample.X if usable else None)
        linear = working = WorkingModel(menu, chosen, chosen.fit.median)
    if tuned:
        choice = tune(sample, options, working)
        searched = isinstance(options.C, Sequence | None)
        way = f"{choice.folds}-fold cross-validation" if choice.folds > 1 else "held-out validation"
        how = f"by {way}" if searched else "given"
        penalty, working = Penalty(choice.spec, choice.C, how, choice.table), choice.working
    elif isinstance(options.C, Sequence | None):
        C = LIGHT_C * sample.counts.sum() / sample.weights.sum()
        penalty = Penalty(spec, C, "a light penalty")
    else:
        penalty = Penalty(spec, float(options.C), "given")

    kernel = penalty.spec.build(sample, options)
    given = observed, sample, rounding, options, menu, penalty

    def train(model: WorkingModel | None) -> Trained:
        trainer = Trainer(sample, kernel, options)
        return (
            trainer.train(penalty.C, model.errors, model.guess)
            if model
            else trainer.train(penalty.C, None)
        )

    if is_linear:
        return LinearFit(*given, train(linear), linear)
    folds = Folding.of(sample, options).settle(kernel, penalty.C, working) if working else None
    working = folds.working if folds else None
    return KernelFit(*given, train(working), working, folds)


def _has_few_columns(sample: Sample) -> bool:
    events, p = sample.y.events(sample.counts), sample.X.shape[1]
    needed = _EVENTS_A_COLUMN_IF_SMALL if p <= _SMALL_MODEL else _EVENTS_A_COLUMN
    return p <= 2 or events >= needed * p

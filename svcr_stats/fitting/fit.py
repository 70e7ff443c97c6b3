"""From a sample and options to a fit: read the ties, choose an error model and C, and solve."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from svcr_stats.arrays import column_ranges, dense
from svcr_stats.data.parts import InMemory
from svcr_stats.data.pieces import join_pieces
from svcr_stats.data.rounding import find_rounding
from svcr_stats.data.sample import Sample
from svcr_stats.error_model.choice import ErrorForms, choose_errors
from svcr_stats.fitting.crossfit import CrossFit, Folding
from svcr_stats.fitting.error_forms import read_forms
from svcr_stats.fitting.fits import LIGHT, Fit, KernelFit, LearnedFit, LinearFit, Penalty
from svcr_stats.fitting.learning import learn
from svcr_stats.fitting.lines import train_lines
from svcr_stats.fitting.newton import Trained, Trainer
from svcr_stats.fitting.options import DEFAULTS, Options
from svcr_stats.fitting.refusals import check_inspections, check_learned, check_options, check_used
from svcr_stats.fitting.solver_choice import check_size
from svcr_stats.fitting.splits import resolve_splits
from svcr_stats.fitting.tuning import KernelSpec, kernel_specs, needs_tuning, tune
from svcr_stats.fitting.working import WorkingModel
from svcr_stats.formula.design import check_dense_size

# At this C the penalty has about a thousandth of one subject's weight: it only keeps slopes finite.
LIGHT_C = 1000.0
# Unpenalised slopes are sound from about five events a column, a common rule of thumb. A
# model of up to ten columns is one that its user wants to read, so it is fitted from two.
_EVENTS_A_COLUMN, _SMALL_MODEL, _EVENTS_A_COLUMN_IF_SMALL = 5, 10, 2


def fit_sample(observed: Sample, options: Options, named: Iterable[str]) -> Fit:
    if not isinstance(options.cv, int):
        options = replace(options, cv=resolve_splits(options.cv, observed))
    sample = join_pieces(observed)
    few_columns = has_few_columns(sample.y.events(sample.counts), sample.X.shape[1])
    few_columns = few_columns or not np.any(column_ranges(sample.X))
    in_passes = (
        few_columns and options.kernel == "linear" and options.debias and options.standardize
    )
    in_passes &= options.solver == "auto" and not (
        needs_tuning(options) or _is_learned(sample, options)
    )
    if not (in_passes or isinstance(sample.X, np.ndarray)):
        check_dense_size(*sample.X.shape, "This fit needs every column in full")
        sample = replace(sample, X=dense(sample.X))
    check_options(sample, options)
    rounding = find_rounding(InMemory([sample]), sample) if options.debias else None
    if rounding:
        sample = rounding.read(sample)
        check_inspections(sample)
    forms = read_forms(sample.design, sample.provenance, options)
    given = observed, sample, rounding, options, forms

    def pilot(forms: ErrorForms) -> WorkingModel:
        # Many columns would overfit the error model, and a precomputed kernel's are no covariates.
        usable = few_columns and options.kernel != "precomputed"
        chosen = choose_errors(sample, forms, location=sample.X if usable else None)
        return WorkingModel(forms, chosen, chosen.fit.median)

    if _is_learned(sample, options):
        check_learned(sample, options)
        learning = learn(
            sample, options, pilot(replace(forms, candidates=())), forms, fixed=few_columns
        )
        trainer, working = Trainer(sample, learning.kernel, options), learning.working
        C, spec = 1 / trainer.unit, KernelSpec(str(options.kernel))
        penalty = Penalty(spec, C, "by marginal likelihood", learning.table)
        trained = trainer.train(C, working.errors, working.guess)
        return LearnedFit(*given, penalty, trained, working, learning)

    light = options.C is None and options.kernel == "linear" and few_columns
    tuned = sample.X.shape[1] > 0 and not light and (options.C is None or needs_tuning(options))
    is_linear = few_columns and (options.kernel == "linear" or not sample.X.shape[1])
    check_used(named, options, tuned=tuned, folded=tuned or (options.debias and not is_linear))
    spec = kernel_specs(sample, options, tuned=tuned)[0]
    check_size(spec.build(sample, options), sample.X.shape, options)
    linear = pilot(forms) if options.debias else None
    penalty, folds = _choose_penalty(sample, options, spec, linear, tuned=tuned)
    kernel = penalty.spec.build(sample, options)

    def train(model: WorkingModel | None) -> Trained:
        errors, guess = (model.errors, model.guess) if model else (None, None)
        return Trainer(sample, kernel, options).train(penalty.C, errors, guess)

    if in_passes and linear:
        trained = train_lines(linear.chosen.fit, penalty.C, options.epsilon)
        return LinearFit(*given, penalty, trained, linear)
    if few_columns and (is_linear or penalty.spec.name == "linear"):
        return LinearFit(*given, penalty, train(linear), linear)
    if options.debias:
        start = folds.working if folds else linear
        folds = Folding.of(sample, options).settle(kernel, penalty.C, start)
    held_out = folds.working if folds else None
    return KernelFit(*given, penalty, train(held_out), held_out, folds)


def _is_learned(sample: Sample, options: Options) -> bool:
    """With the paper's loss or any option of a search, ``"auto"`` picks among the fixed kernels."""
    if any(term.is_smooth for term in sample.design.terms):
        return True
    searches = (options.C, options.gamma, options.criterion) != (None, None, "loglik")
    searches |= not (isinstance(options.cv, int) and options.cv == DEFAULTS.cv)
    return options.kernel == "auto" and options.debias and not searches and sample.X.shape[1] > 0


def _choose_penalty(
    sample: Sample, options: Options, spec: KernelSpec, working: WorkingModel | None, *, tuned: bool
) -> tuple[Penalty, CrossFit | None]:
    if tuned:
        choice = tune(sample, options, working)
        way = f"{choice.folds}-fold cross-validation" if choice.folds > 1 else "held-out validation"
        how = f"by {way}" if isinstance(options.C, Sequence | None) else "given"
        return Penalty(choice.spec, choice.C, how, choice.table), choice.crossfit
    if isinstance(options.C, Sequence | None):
        C = LIGHT_C * sample.counts.sum() / sample.weights.sum()
        return Penalty(spec, C, LIGHT), None
    return Penalty(spec, float(options.C), "given"), None


def has_few_columns(events: float, p: int) -> bool:
    needed = _EVENTS_A_COLUMN_IF_SMALL if p <= _SMALL_MODEL else _EVENTS_A_COLUMN
    return p <= 2 or events >= needed * p

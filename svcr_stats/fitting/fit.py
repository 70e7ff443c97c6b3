"""From a sample and options to a fit: read the ties, list the error models on offer, and solve."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from svcr_stats.arrays import dense
from svcr_stats.error_model.choice import ErrorForms
from svcr_stats.fitting.block_fit import LIGHT_C, fit_blocks
from svcr_stats.fitting.crossfit import Folding
from svcr_stats.fitting.fits import LIGHT, Fit, KernelFit, LinearFit, Tuning
from svcr_stats.fitting.trainer import Trainer
from svcr_stats.fitting.tuning import kernel_specs, needs_tuning, tune
from svcr_stats.formula.design import check_dense_size
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.samples.info import data_info
from svcr_stats.samples.parts import InMemory
from svcr_stats.samples.pieces import join_pieces
from svcr_stats.samples.rounding import find_rounding
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Table
from svcr_stats.specification import refusals
from svcr_stats.specification.error_forms import read_forms
from svcr_stats.specification.options import Options
from svcr_stats.specification.solver_choice import check_size
from svcr_stats.specification.splits import resolve_splits
from svcr_stats.specification.study import Study


def fit_sample(observed: Sample, options: Options, named: Iterable[str]) -> Fit:
    """`named` are the options that the caller has just given, each of which must have a use."""
    if not isinstance(options.cv, int):
        options = replace(options, cv=resolve_splits(options.cv, observed))
    study = _read_study(observed, options)
    is_plain = options.kernel == "linear" and options.solves_by_sums and not needs_tuning(options)
    if is_plain and options.C is None and not options.searches:
        study = study.with_factors_apart()
    forms = read_forms(study, options)
    if study.groupings or _learns_variances(study, options):
        refusals.check_learned(study.sample, options)
        refusals.check_groupings(study)
        return fit_blocks(
            study if study.groupings and options.kernel != "auto" else _in_full(study),
            forms,
            options,
        )
    if is_plain and study.has_testable_columns:
        refusals.check_used(named, options, tuned=False, folded=False)
        return fit_blocks(study, forms, options)
    return _fit_fixed_kernel(_in_full(study), forms, options, named)


def _read_study(observed: Sample, options: Options) -> Study:
    sample = join_pieces(observed)
    refusals.check_options(sample, options)
    events = sample.y.events(sample.counts)
    rounding = (
        find_rounding(InMemory([sample]), sample, options.rounding) if options.debias else None
    )
    if rounding:
        refusals.check_inspections(sample := rounding.read(sample))
    parts, data = InMemory([sample]), data_info(observed)
    return Study(parts, sample.design, data, events, rounding, (observed, sample)).with_groupings()


def _in_full(study: Study) -> Study:
    if isinstance(study.sample.X, np.ndarray):
        return study
    check_dense_size(*study.sample.X.shape, "This fit needs every column in full")
    sample = replace(study.sample, X=dense(study.sample.X))
    return replace(study, parts=InMemory([sample]), in_memory=(study.observed, sample))


def _learns_variances(study: Study, options: Options) -> bool:
    terms = study.design.terms
    return any(term.is_smooth for term in terms) or (options.learns_kernel and bool(terms))


def _fit_fixed_kernel(
    study: Study, forms: ErrorForms, options: Options, named: Iterable[str]
) -> Fit:
    sample, few_columns = study.sample, study.has_few_columns
    light = options.C is None and options.kernel == "linear" and few_columns
    tuned = sample.X.shape[1] > 0 and not light and (options.C is None or needs_tuning(options))
    is_linear = few_columns and (options.kernel == "linear" or not sample.X.shape[1])
    refusals.check_used(
        named, options, tuned=tuned, folded=tuned or (options.debias and not is_linear)
    )
    spec = kernel_specs(sample, options, tuned=tuned)[0]
    check_size(spec.build(sample, options), sample.X.shape, options)
    working = None
    if options.debias:  # a precomputed kernel's columns are no covariates
        uses_columns = few_columns and options.kernel != "precomputed"
        working = WorkingModel.pilot(Table.of(sample, forms.columns), forms, uses_columns)
    folds = None
    if tuned:
        choice = tune(sample, options, working)
        way = f"{choice.folds}-fold cross-validation" if choice.folds > 1 else "held-out validation"
        how = f"by {way}" if isinstance(options.C, Sequence | None) else "given"
        tuning, folds = Tuning(choice.spec, choice.C, how, choice.table), choice.crossfit
    elif isinstance(options.C, Sequence | None):
        tuning = Tuning(spec, LIGHT_C * sample.counts.sum() / sample.weights.sum(), LIGHT)
    else:
        tuning = Tuning(spec, float(options.C), "given")
    kernel = tuning.spec.build(sample, options)
    is_linear |= few_columns and tuning.spec.name == "linear"
    if working and not is_linear:
        working = folds.working if folds else working
        folds = Folding.of(sample, options).settle(kernel, tuning.C, working)
        working = folds.working
    start = (working.errors, working.guess) if working else (None, None)
    if working and folds:  # a fold's f is much nearer than the pilot's
        start = working.errors, folds.fits[0].expansion(sample.X)
    given = study, options, forms, tuning, Trainer(sample, kernel, options).train(tuning.C, *start)
    return LinearFit(*given, working) if is_linear else KernelFit(*given, working, folds)

"""A sample and options in, a fitted fit out: the choice of C, of the law and of the route.

A *direct* fit is linear with few columns for its events. Its error law is fitted once, with slopes
of its own, and it has standard errors. Any other fit takes its law from held-out scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from svcr_stats.data.sample import Sample
from svcr_stats.data.scaling import Scaling
from svcr_stats.data.weights import as_counts
from svcr_stats.errors.likelihood import ErrorFit, fit_errors
from svcr_stats.fitting.crossfit import CrossFit, Folding, WorkingModel
from svcr_stats.fitting.newton import Trained, Trainer
from svcr_stats.fitting.options import Options
from svcr_stats.fitting.solver_choice import check_size
from svcr_stats.fitting.tuning import KernelSpec, kernel_specs, needs_tuning, tune
from svcr_stats.kernels.functions import Linear

LIGHT_C = 1000.0


@dataclass(frozen=True, eq=False)
class Fit:
    sample: Sample
    options: Options
    spec: KernelSpec
    C: float
    how_chosen: str
    tuning: pd.DataFrame | None
    trained: Trained
    direct: bool
    law: ErrorFit | None  # of a direct, corrected fit
    crossfit: CrossFit | None  # of any other corrected fit

    @property
    def trouble(self) -> str:
        """What did not converge, or nothing."""
        if not self.trained.certificate.holds():
            return f"the duality gap is still {self.trained.certificate.gap:.1e} of the objective"
        if not self.trained.settled or (self.crossfit and not self.crossfit.settled):
            return "the rounds of the correction for censoring did not settle"
        return "the error law was not found" if self.law and not self.law.converged else ""


def fit_sample(sample: Sample, options: Options) -> Fit:
    _check(sample, options)
    counts, p = as_counts(sample.weights), sample.X.shape[1]
    events = sample.y.events(counts)
    few_columns = p <= 2 or events >= 5 * p or (p <= 10 and events >= 2 * p)
    linear = options.kernel == "linear" or p == 0
    light = options.C is None and linear and few_columns
    tuned = p > 0 and not light and (options.C is None or needs_tuning(options))
    candidates = kernel_specs(sample, options, tuned=tuned)
    check_size(candidates[0].build(sample, options), sample.X.shape, options)

    law = working = None
    if options.debias and not sample.y.exact.all():
        # A precomputed kernel's columns are no covariates, and many columns would overfit the law.
        usable = few_columns and options.kernel != "precomputed"
        law, working = direct_law(sample, p if usable else 0)
    table = None
    if tuned:
        choice = tune(sample, options, working)
        spec, C, table = choice.spec, choice.C, choice.table
        searched = isinstance(options.C, Sequence | None)
        how = f"by {choice.folds}-fold cross-validation" if searched else "given"
    elif isinstance(options.C, Sequence | None):
        spec, how = candidates[0], "a light penalty"
        C = LIGHT_C * counts.sum() / sample.weights.sum()
    else:
        spec, C, how = candidates[0], float(options.C), "given"

    kernel = spec.build(sample, options)
    direct = isinstance(kernel, Linear) and few_columns
    crossfit = None
    if working and not direct:
        law, start = None, choice.working if tuned else working
        crossfit = Folding.of(sample, options).settle(kernel, C, start)
        working = crossfit.working
    trainer = Trainer(sample, kernel, options)
    trained = trainer.train(C, working.errors, working.guess) if working else trainer.train(C, None)
    return Fit(sample, options, spec, C, how, table, trained, direct, law, crossfit)


def direct_law(sample: Sample, columns: int) -> tuple[ErrorFit, WorkingModel]:
    """The law of a linear model, on the first `columns` columns, with slopes of its own."""
    X, counts = sample.X[:, :columns], as_counts(sample.weights)
    law = fit_errors(sample.target, counts, X, location=X)
    return law, WorkingModel(law.errors, law.median)


def _check(sample: Sample, options: Options) -> None:
    if options.kernel == "precomputed":
        if sample.X.shape[1] != sample.provenance.rows_given:
            raise ValueError(
                'kernel="precomputed" needs a square X, with a column for each training row; got '
                f"{sample.provenance.rows_given:,} rows and {sample.X.shape[1]:,} columns."
            )
        part = np.arange(min(len(sample), 500))
        corner = sample.X[np.ix_(part, sample.positions[part])]
        if not np.allclose(corner, corner.T, atol=1e-6 * np.abs(corner).max()):
            raise ValueError(
                "A precomputed kernel matrix must be symmetric, with no missing cells."
            )
    for name, kernels in (("gamma", ("poly", "rbf", "additive", "auto")), ("degree", ("poly",))):
        if options.kernel not in kernels and isinstance(getattr(options, name), str | tuple):
            raise ValueError(f"There is no {name} to tune: it belongs to {', '.join(kernels)}.")
    y = sample.target
    if options.debias and np.all(np.isinf(y.upper - y.lower)):
        _check_inspections(sample)


def _check_inspections(sample: Sample) -> None:
    """With one look at each row, only looks that vary apart from the covariates give a scale."""
    y = sample.target
    design = np.column_stack([np.ones(len(y)), Scaling.of(sample.X, sample.weights)(sample.X)])
    unexplained = y.middle - design @ np.linalg.lstsq(design, y.middle)[0]
    confounded = len(y) > design.shape[1] and np.ptp(unexplained) < 1e-9 * np.ptp(y.middle)
    if confounded or y.upper[np.isfinite(y.upper)].max() <= y.lower[np.isfinite(y.lower)].min():
        why = (
            "the covariates fix the time of inspection"
            if confounded
            else "no event is seen later than a survivor"
        )
        raise ValueError(
            f"These data identify no time scale: each row is inspected once, and {why}. For class "
            "labels or tolerance limits, which are not censoring, use debias=False."
        )

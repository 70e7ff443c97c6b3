"""In-sample checks of a fit."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from svcr_stats import metrics
from svcr_stats.arrays import dense
from svcr_stats.data.info import DataInfo
from svcr_stats.data.table import Table
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Fit, KernelFit, LearnedFit
from svcr_stats.inference.records import Diagnostics


def diagnose(fit: Fit, errors: ErrorModel, data: DataInfo) -> Diagnostics:
    observed, weights = fit.observed, fit.observed.weights
    distribution = errors.predictive(fit.observed_f, observed, observed.log)
    fitted = errors.predictive(fit.trained.f, fit.sample, observed.log)
    median = distribution.quantile(np.array([[0.5]]))[:, 0]
    inside = np.clip(median, data.earliest, data.follow_up)
    # Rounded, so that rows with the same covariates tie whatever the order of the sums.
    order = np.round(distribution.location / errors.unit, 9)
    return Diagnostics(
        loglik=float(fit.sample.weights @ fitted.log_likelihood(fit.sample.y)),
        parameters=_parameters(fit),
        expected_events=float(fit.sample.weights @ fitted.exposure(fit.sample.y)),
        aae=metrics.aae(observed.y, inside, weights=weights)
        if observed.y.entry is None
        else np.nan,
        rank_score=metrics.rank_score(observed.y, order, weights=weights),
        extrapolated=float(np.average(median > data.follow_up, weights=weights)),
        extrapolated_below=float(np.average(median < data.earliest, weights=weights)),
        held_out=not (isinstance(fit, KernelFit) and fit.crossfit)
        or fit.crossfit.folding.holds_out,
    )


def _parameters(fit: Fit) -> float:
    if isinstance(fit, KernelFit):
        return np.nan
    slopes = fit.learning.edf.sum() if isinstance(fit, LearnedFit) else table_rank(fit.table)
    return float(1 + slopes + fit.chosen.fit.edf)


def table_rank(table: Table) -> int:
    """How many of its columns are linearly independent of the others and the intercept."""
    gram = table.chunks.total(lambda chunk: dense(chunk.design.T @ chunk.design))
    return int(dpstrf(gram, tol=1e-11 * gram.max())[2]) - 1

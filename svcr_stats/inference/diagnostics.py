"""In-sample checks of a fit."""

import numpy as np

from svcr_stats import metrics
from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds
from svcr_stats.errors.model import ErrorModel
from svcr_stats.errors.predictive import Distribution
from svcr_stats.fitting.fits import Fit, KernelFit
from svcr_stats.inference.records import DataInfo, Diagnostics


def diagnose(fit: Fit, errors: ErrorModel, data: DataInfo) -> Diagnostics:
    observed, weights = fit.observed, fit.observed.weights
    distribution = errors.predictive(fit.trained.f, observed, observed.log)
    median = distribution.quantile(np.array([[0.5]]))[:, 0]
    # Rounded, so that rows with the same covariates tie whatever the order of the sums.
    order = np.round(distribution.location / errors.unit, 9)
    return Diagnostics(
        expected_events=float(weights @ _exposure(distribution, fit.sample.y)),
        aae=metrics.aae(
            observed.y, np.clip(median, data.earliest, data.follow_up), weights=weights
        ),
        rank_score=metrics.rank_score(observed.y, order, weights=weights),
        extrapolated=float(np.average(median > data.follow_up, weights=weights)),
        extrapolated_below=float(np.average(median < data.earliest, weights=weights)),
        held_out=not (isinstance(fit, KernelFit) and fit.crossfit)
        or fit.crossfit.folding.holds_out,
    )


def _exposure(distribution: Distribution, y: Bounds) -> Floats:
    """Each row's cumulative hazard at its event or censoring, averaged over its interval.

    Under a right model these sum to the number of events, whatever the censoring.
    """
    start, end = -distribution.log_survival(np.column_stack([y.lower, y.upper])).T
    width = np.clip(end - start, 1e-9, 700)
    return np.asarray(start + np.where(np.isfinite(y.upper), 1 - width / np.expm1(width), 0))

"""In-sample checks of a fit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from svcr_stats import metrics
from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Fit
from svcr_stats.inference.records import Diagnostics
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.parts import gathered
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Chunk


def diagnose(fit: Fit, errors: ErrorModel) -> Diagnostics:
    """A Dask frame has no concordance, which would need all its rows in order."""
    study, data, aae, rank_score = fit.study, fit.study.data, np.nan, np.nan
    f = (lambda _: fit.fitted) if study.in_memory else fit.function
    weight, loglik, events, beyond, below = study.parts.total(
        partial(_sums, f, errors, data)
    ).tolist()
    rows, f_of_rows = None, None
    if study.in_memory:
        rows, f_of_rows = study.observed, fit.observed_f
    # A row's own outcome is in its group's effect, so f is taken without it.
    if study.groupings and fit.working and fit.working.held_out:
        chunks = fit.working.held_out.chunks
        events = chunks.total(partial(_expected_events, errors)) / fit.table.layout.count_of_weight
        if study.in_memory:
            rows, f_of_rows = study.sample, gathered(chunks, lambda c: (c.rows, c.held_out))
    if rows is not None and f_of_rows is not None:
        y, weights = rows.y, rows.weights
        distribution = errors.predictive(f_of_rows, rows, data.log)
        if y.entry is None:
            median = distribution.quantile(np.array([[0.5]]))[:, 0]
            aae = metrics.aae(y, np.clip(median, data.earliest, data.follow_up), weights=weights)
        # Rounded, so that rows with the same covariates tie whatever the order of the sums.
        order = np.round(distribution.score / errors.unit, 9)
        rank_score = metrics.rank_score(y, order, weights=weights)
    return Diagnostics(
        loglik=loglik,
        parameters=float(1 + fit.parameters + fit.chosen.fit.edf),
        expected_events=events,
        aae=aae,
        rank_score=rank_score,
        extrapolated=beyond / weight,
        extrapolated_below=below / weight,
        held_out=fit.holds_out,
    )


def _expected_events(errors: ErrorModel, chunk: Chunk) -> float:
    assert chunk.held_out is not None
    rows = chunk.source.part(chunk.rows)
    exposure = errors.predictive(chunk.held_out, rows, chunk.source.log).exposure(
        chunk.source.y.take(chunk.rows)
    )
    return float(chunk.counts @ exposure)


def _sums(
    function: Callable[[Sample], Floats], errors: ErrorModel, data: DataInfo, sample: Sample
) -> Floats:
    f, total = function(sample), np.zeros(5)
    for cut in row_blocks(len(sample), 100_000):
        y, fitted = sample.y.take(cut), errors.predictive(f[cut], sample.part(cut), data.log)
        first, last = fitted.error(np.array([[data.earliest, data.follow_up]])).T
        values = [
            np.ones(len(y)),
            fitted.log_likelihood(y),
            fitted.exposure(y),
            last < 0,
            first > 0,
        ]
        total += np.array(values) @ sample.weights[cut]
    return total

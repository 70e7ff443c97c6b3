"""In-sample checks of a fit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.fits import Fit
from svcr_stats.inference.records import Diagnostics
from svcr_stats.metrics.pairs import concordant_share
from svcr_stats.metrics.scores import mean_distance
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.parts import gathered
from svcr_stats.samples.rounding import read_rounding
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Chunk


def undiagnosed(fit: Fit) -> Diagnostics:
    """With only what needs no pass over the rows."""
    parameters = float(1 + fit.parameters + fit.chosen.fit.edf)
    return Diagnostics(np.nan, parameters, np.nan, np.nan, np.nan, 0.0, 0.0, fit.holds_out)


def diagnose(fit: Fit, errors: ErrorModel) -> Callable[[], Diagnostics]:
    """For `later`."""
    f = (lambda _: fit.fitted) if fit.study.in_memory else fit.function
    sums = fit.study.parts.later(partial(_sums, f, errors, fit.study.data))
    return lambda: _with_ranks(_with_sums(undiagnosed(fit), sums()), fit, errors)


def _with_ranks(found: Diagnostics, fit: Fit, errors: ErrorModel) -> Diagnostics:
    """A Dask frame has no concordance, which would need all its rows in order."""
    study = fit.study
    if not (study.groupings and fit.working and fit.working.held_out):
        if not study.in_memory:
            return found
        return _ranked(found, study.observed, fit.observed_f, errors, study.data)
    # A row's own outcome is in its group's effect, so f is taken without it.
    chunks = fit.working.held_out.chunks
    events = chunks.total(partial(_expected_events, errors)) / fit.table.layout.count_of_weight
    found = replace(found, expected_events=events)
    if not study.in_memory:
        return found
    held_out = gathered(chunks, lambda chunk: (chunk.rows, chunk.held_out))
    return _ranked(found, study.sample, held_out, errors, study.data)


def diagnose_rows(
    rows: Sample,
    f: Callable[[Floats], Floats],
    errors: ErrorModel,
    data: DataInfo,
    known: Diagnostics,
    rounding: str,
) -> Diagnostics:
    """The same for a saved model without groups, from its rows as they were observed."""
    sums = _sums(lambda part: f(part.X), errors, data, read_rounding(rows, rounding))
    return _ranked(_with_sums(known, sums), rows, f(rows.X), errors, data)


def _with_sums(known: Diagnostics, sums: Floats) -> Diagnostics:
    weight, loglik, events, beyond, below = sums.tolist()
    shares = {"extrapolated": beyond / weight, "extrapolated_below": below / weight}
    return replace(known, loglik=loglik, expected_events=events, **shares)


def _ranked(
    known: Diagnostics, rows: Sample, f: Floats, errors: ErrorModel, data: DataInfo
) -> Diagnostics:
    distribution, y, aae = errors.predictive(f, rows, data.log), rows.y, np.nan
    if y.entry is None:
        median = distribution.response(np.zeros((1, 1)))[:, 0]
        aae = mean_distance(y, np.clip(median, data.earliest, data.follow_up), rows.weights)
    # Rounded, so that rows with the same covariates tie whatever the order of the sums.
    order = np.round(distribution.score / errors.unit, 9)
    rank_score = concordant_share(y, order, rows.weights, rows.weights)
    return replace(known, aae=aae, rank_score=rank_score)


def _expected_events(errors: ErrorModel, chunk: Chunk) -> float:
    assert chunk.held_out is not None
    fitted = errors.predictive(chunk.held_out, chunk.source.part(chunk.rows), chunk.source.log)
    return float(chunk.counts @ fitted.exposure(chunk.source.y.take(chunk.rows)))


def _sums(
    function: Callable[[Sample], Floats], errors: ErrorModel, data: DataInfo, sample: Sample
) -> Floats:
    f, total = function(sample), np.zeros(5)
    for cut in row_blocks(len(sample), 100_000):
        y, fitted = sample.y.take(cut), errors.predictive(f[cut], sample.part(cut), data.log)
        first, last = (fitted.error(np.array([[t]]))[:, 0] for t in (data.earliest, data.follow_up))
        loglik, events = fitted.log_likelihood(y), fitted.exposure(y)
        values = [np.ones(len(y)), loglik, events, last < 0, first > 0]
        total += np.array(values) @ sample.weights[cut]
    return total

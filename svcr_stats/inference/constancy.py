"""Tests that a term's effect is the same for early and late events.

A constant effect is one time ratio or one hazard ratio. Each is a model with a free baseline, which
holds for any censoring. With l its log-likelihood, and S the score statistic for an effect that
grows with the share of events so far, the statistic is a likelihood ratio over the two:

    max(2 l + S) - max(2 l)
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.sample import Term
from svcr_stats.data.scaling import Moments, Scaling
from svcr_stats.data.table import Chunk, Table
from svcr_stats.error_model.choice import spread_scores
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.fitting.error_forms import MAX_SPREAD_COLUMNS
from svcr_stats.fitting.fits import Fit
from svcr_stats.inference.coefficients import why_no_limits

_CLEARLY = 0.001  # so that a summary with ten constant effects names one in 1% of studies


def constancy_tests(fit: Fit) -> pd.DataFrame:
    if why := why_no_limits(fit):
        raise ValueError(f"There are no tests: {why}.")
    terms = fit.study.terms
    if (columns := len(fit.study.columns)) > 10 * MAX_SPREAD_COLUMNS:
        raise ValueError(
            f"The test takes up to {10 * MAX_SPREAD_COLUMNS} columns; got {columns:,}."
        )
    df = np.array([len(term.columns) for term in terms])
    statistics = _statistics(fit, terms) if terms else np.empty(0)
    table = {"statistic": statistics, "df": df, "p": special.chdtrc(df, statistics)}
    return pd.DataFrame(table, [term.name for term in terms])


def clearly_inconstant(fit: Fit) -> tuple[str, ...]:
    """In a large table the test is costly, so it is made only of terms whose spread is suspect."""
    is_read = fit.options.debias and fit.equations and not why_no_limits(fit)
    if not is_read or fit.study.data.is_measurement or len(fit.study.columns) > MAX_SPREAD_COLUMNS:
        return ()

    def p(term: Term, statistic: float) -> float:
        return float(special.chdtrc(len(term.columns), statistic))

    known = fit.chosen.spread_scores if fit.table.thinned else {}
    terms = [term for term in fit.study.terms if p(term, known.get(term.name, np.inf)) < _CLEARLY]
    statistics = _statistics(fit, terms) if terms else ()
    return tuple(t.name for t, each in zip(terms, statistics, strict=True) if p(t, each) < _CLEARLY)


def _statistics(fit: Fit, terms: Sequence[Term]) -> Floats:
    estimator, columns = fit.chosen.fit.estimator, np.concatenate([t.columns for t in terms])
    if not np.isin(columns, estimator.table.layout.spread_columns).all():
        estimator = Estimator(_with_spread(estimator.table, columns))
    layout = estimator.table.layout
    scored = pd.Index(layout.spread_columns).get_indexer(columns)
    places = np.split(np.arange(len(columns)), np.cumsum([len(t.columns) for t in terms])[:-1])
    constant, changing = [], []
    for of_hazards in (False, True):
        null = estimator.fit(bent=of_hazards, tests_constancy=True, scored=scored)
        scores = np.array(spread_scores(null, places))
        if estimator.table.has_clusters:
            excess = null.overdispersion(scored)
            scores /= [excess[at].mean() for at in places]
        constant.append(2 * null.value if null.converged else np.nan)
        changing.append(constant[-1] + scores)
    statistics = np.fmax.reduce(changing) - np.fmax.reduce(constant)
    has_one_value = np.isinf(layout.spread_moments.scaling().scale[scored])
    return np.where([has_one_value[at].any() for at in places], np.nan, statistics)


def _with_spread(table: Table, columns: Ints) -> Table:
    moments = table.chunks.total(lambda chunk: Moments.of(chunk.covariates(columns), chunk.counts))
    layout = replace(table.layout, spread_columns=columns, spread_moments=moments)
    return replace(table.map(partial(_spread_by, columns, moments.scaling())), layout=layout)


def _spread_by(columns: Ints, scaling: Scaling, chunk: Chunk) -> Chunk:
    return replace(chunk, spread=scaling(chunk.covariates(columns)))

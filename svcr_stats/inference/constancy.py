"""Tests that a term's effect is the same for early and late events.

Under one time ratio, a term leaves the errors' spread alone. Under one hazard ratio, it leaves
alone the spread of the log cumulative hazard. Each is a score test in a model with a free baseline,
so it holds for any censoring. Only an effect that fails both is said to change with time.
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
    """The search for a spread has as a rule made one of the tests, and few terms fail that."""
    is_read = fit.options.debias and fit.equations and not why_no_limits(fit)
    if not (is_read and fit.study.data.provenance.is_time) or fit.study.data.is_measurement:
        return ()

    def fails(term: Term, statistic: float) -> bool:
        return bool(special.chdtrc(len(term.columns), statistic) < _CLEARLY)

    known = fit.chosen.spread_scores
    terms = [term for term in fit.study.terms if fails(term, known.get(term.name, np.inf))]
    if not terms or len(fit.study.columns) > MAX_SPREAD_COLUMNS:
        return ()
    statistics = _statistics(fit, terms, has_own=bool(known))
    return tuple(t.name for t, each in zip(terms, statistics, strict=True) if fails(t, each))


def _statistics(fit: Fit, terms: Sequence[Term], *, has_own: bool = False) -> Floats:
    """The least for each term. With `has_own`, that of the fit's own form is known to be large."""
    estimator, is_bent = fit.chosen.fit.estimator, fit.chosen.fit.model.bent
    columns = np.concatenate([term.columns for term in terms])
    if not np.isin(columns, estimator.table.layout.spread_columns).all():
        estimator = Estimator(_with_spread(estimator.table, columns))
    scored = pd.Index(estimator.table.layout.spread_columns).get_indexer(columns)
    places = np.split(np.arange(len(columns)), np.cumsum([len(t.columns) for t in terms])[:-1])
    forms = [(True, True), *[(False, False)] * is_bent, *[(is_bent, False)] * (not has_own)]
    each = []
    for bent, by_hazard in forms:
        null = estimator.fit(bent=bent, by_hazard=by_hazard, scored=scored)
        statistics = np.array(spread_scores(null, places))
        if estimator.table.has_clusters:
            excess = null.overdispersion(scored)
            statistics /= [excess[at].mean() for at in places]
        each.append(statistics if null.converged else np.nan * statistics)
    is_constant = np.isinf(estimator.table.layout.spread_moments.scaling().scale[scored])
    return np.where([is_constant[at].any() for at in places], np.nan, np.fmin.reduce(each))


def _with_spread(table: Table, columns: Ints) -> Table:
    moments = table.chunks.total(lambda chunk: Moments.of(chunk.covariates(columns), chunk.counts))
    layout = replace(table.layout, spread_columns=columns, spread_moments=moments)
    return replace(table.map(partial(_spread_by, columns, moments.scaling())), layout=layout)


def _spread_by(columns: Ints, scaling: Scaling, chunk: Chunk) -> Chunk:
    return replace(chunk, spread=scaling(chunk.covariates(columns)))

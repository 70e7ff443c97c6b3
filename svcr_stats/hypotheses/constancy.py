"""Tests that a term's effect is the same for early and late events.

A constant effect is one time ratio or one hazard ratio. Each is a model with a free baseline, which
holds for any censoring. With l its log-likelihood, and S the score statistic for an effect that
grows with the share of events so far, a term's statistic is a likelihood ratio over the two:

    max(2 l + S for every term) - max(2 l + S for the other terms)

With strata, each one's own shape is first taken out of its times, and columns count within them.
Where a column changes during follow-up, the lines are tested within the risk sets. The statistic
is then the lesser of Wald's for a trend under the two models.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.distributions.family import LIGHTEST_TAIL
from svcr_stats.distributions.spline import on_bent_scale
from svcr_stats.error_model.candidates import Candidates
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.fitting.fits import Fit
from svcr_stats.hypotheses.wald import wald_statistic
from svcr_stats.inference.coefficients import why_no_limits
from svcr_stats.penalised.fit import Penalised
from svcr_stats.penalised.levels import with_spread
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Term
from svcr_stats.samples.table import Chunk
from svcr_stats.specification.error_forms import MAX_SPREAD_COLUMNS

_STEP = 1e-4  # of a difference quotient in log time
# An effect that clearly changes with time nearly always shows in its term's spread at this level.
_SUSPECT = 0.05
_CLEARLY = 0.001  # so that a summary with ten constant effects names one in 1% of studies


def constancy_tests(fit: Fit, as_hazards: Sequence[bool] = (False, True)) -> pd.DataFrame:
    """`as_hazards` lists the two models, or the one that is to count."""
    if why := why_no_limits(fit):
        raise ValueError(f"There are no tests: {why}.")
    terms = [term for term in fit.study.terms if not term.levels]  # but a factor of very many
    columns, most = len(fit.study.columns), 10 * MAX_SPREAD_COLUMNS
    if columns > most:
        raise ValueError(f"The test takes up to {most} columns; got {columns:,}.")
    df = np.array([len(term.columns) for term in terms])
    statistics = _statistics(fit, terms, as_hazards) if terms else np.empty(0)
    table = {"statistic": statistics, "df": df, "p": special.chdtrc(df, statistics)}
    return pd.DataFrame(table, [term.name for term in terms])


def clearly_inconstant(fit: Fit) -> tuple[str, ...]:
    """The test is costly, so it is made only if a term's spread is suspect; in a large table, only
    of the terms whose spread is clearly their own."""
    is_read = fit.options.debias and fit.equations and not why_no_limits(fit)
    if not is_read or fit.study.data.is_measurement or len(fit.study.columns) > MAX_SPREAD_COLUMNS:
        return ()

    def p(term: Term, statistic: float) -> float:
        return float(special.chdtrc(len(term.columns), statistic))

    known, terms = fit.chosen.spread_scores, list(fit.study.terms)
    of_spreads = [p(term, known.get(term.name, np.inf)) for term in terms]
    if fit.table.thinned:
        terms = [term for term, own in zip(terms, of_spreads, strict=True) if own < _CLEARLY]
    terms = terms if min(of_spreads, default=1) < _SUSPECT else []
    statistics = _statistics(fit, terms, (False, True)) if terms else ()
    return tuple(t.name for t, each in zip(terms, statistics, strict=True) if p(t, each) < _CLEARLY)


def _statistics(fit: Fit, terms: Sequence[Term], as_hazards: Sequence[bool]) -> Floats:
    found = _within_risk_sets(fit.blocks, fit.study.lines, as_hazards) if fit.blocks else {}
    names = [term.name for term in terms]
    if any(name not in found for name in names):
        found = dict(zip(names, _by_likelihood(fit, terms, as_hazards), strict=True)) | found
    return np.array([found[name] for name in names])


def _by_likelihood(fit: Fit, terms: Sequence[Term], as_hazards: Sequence[bool]) -> Floats:
    estimator, columns = fit.chosen.fit.estimator, np.concatenate([t.columns for t in terms])
    strata = fit.blocks and fit.blocks.finest_strata
    if strata or not np.isin(columns, estimator.table.layout.spread_columns).all():
        table = with_spread(estimator.table, columns, strata.grouping if strata else None)
        estimator = Estimator(table)
    layout = estimator.table.layout
    scored = pd.Index(layout.spread_columns).get_indexer(columns)
    places = np.split(np.arange(len(columns)), np.cumsum([len(t.columns) for t in terms])[:-1])
    with_all, without_each = [], []
    for of_hazards in as_hazards:
        own, log_slopes = _with_one_shape(fit, estimator, of_hazards)
        tail = LIGHTEST_TAIL if of_hazards else 1.0
        null = own.fit(bent=of_hazards, tail=tail, tests_constancy=True, scored=scored)
        excess = null.overdispersion(scored) if own.table.has_clusters else 1.0
        whole, parts = Candidates.of(null, terms, scored).given_the_others(excess)
        level = 2 * (null.value + log_slopes / own.design_effect) if null.converged else np.nan
        with_all.append(level + whole)
        without_each.append(level + whole - parts)
    statistics = np.fmax.reduce(with_all) - np.fmax.reduce(without_each)
    has_one_value = np.isinf(layout.spread_moments.scaling().scale[scored])
    return np.where([has_one_value[at].any() for at in places], np.nan, statistics)


def _within_risk_sets(
    blocks: Penalised, terms: Sequence[Term], as_hazards: Sequence[bool]
) -> dict[str, float]:
    """The columns that change are tried apart, where the others have their corrections."""
    if not (within := blocks.within):
        return {}
    lines, found = [term for term in terms if not term.is_smooth], {}
    for places in (np.concatenate([term.columns for term in lines]) + 1, within.places):
        trends = [within.trends(blocks.featured, places, each) for each in as_hazards]
        for term in lines:
            if (at := np.flatnonzero(np.isin(places - 1, term.columns))).size:
                found[term.name] = min(wald_statistic(b[at], V[at][:, at])[0] for b, V in trends)
    return found


def _with_one_shape(fit: Fit, estimator: Estimator, of_hazards: bool) -> tuple[Estimator, float]:
    """For times that have been through their strata's splines; and the log of that Jacobian.

    A spline acts on the errors, or for proportional hazards on the times about the stratum's own.
    """
    if not (fit.blocks and (errors := fit.loss_errors).strata):
        return estimator, 0.0
    terms = fit.blocks.rounds.coef.copy() * of_hazards
    terms[0] = terms[fit.blocks.basis.smooth_size :] = 0

    def through(chunk: Chunk, y: Bounds) -> Bounds:
        assert errors.strata
        centre = fit.evidence(chunk) - chunk.features @ terms + errors.shift(chunk)
        scale, warp = errors.scale(chunk), errors.strata.warp(chunk)
        bent = on_bent_scale(y, errors.bend)
        y = bent.map(lambda h: centre + scale * warp((h - centre) / scale)[0])
        return y.map(errors.bend.inverse) if errors.bend else y

    def log_slopes(chunk: Chunk) -> float:
        below, above = (through(chunk, chunk.target.minus(d)).middle for d in (_STEP, -_STEP))
        return float(chunk.counts * chunk.target.exact @ np.log((above - below) / (2 * _STEP)))

    table = estimator.table.map(lambda chunk: replace(chunk, target=through(chunk, chunk.target)))
    same = Estimator(table)
    same.design_effect = estimator.design_effect
    same.pilot = replace(same.pilot, share=estimator.pilot.share)
    return same, estimator.table.chunks.total(log_slopes)

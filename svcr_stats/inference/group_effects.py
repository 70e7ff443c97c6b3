"""Each grouping's effects, and their standard deviation, with its limits and its test."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from svcr_stats.arrays import Floats
from svcr_stats.penalised.fit import Penalised
from svcr_stats.qp.elimination import Schur
from svcr_stats.qp.factorisation import squared_lengths
from svcr_stats.qp.summed import SummedSolution
from svcr_stats.specification.groupings import Grouping

_LOG_SDS = np.log([1e-4, 300.0])  # in scales, between which a standard deviation is looked for
_CHI_SQUARED = 3.841458820694124  # its 95% point on one degree of freedom


@dataclass(frozen=True)
class VarianceComponent:
    sd: float
    lower: float  # the 95% limits
    upper: float
    statistic: float  # the likelihood ratio's, against no variance
    pvalue: float


@dataclass(frozen=True, eq=False)
class GroupEffects:
    name: str
    term: str
    kind: str  # as for `Grouping`
    levels: tuple[Any, ...]
    column: int | None  # of `Rows.auxiliary`; a factor's effects are among the coefficients instead
    effects: Floats
    se: Floats
    spreads: Floats | None  # of strata that have their own
    component: VarianceComponent


def effects_table(groups: GroupEffects) -> pd.DataFrame:
    margin = np.sqrt(_CHI_SQUARED) * groups.se
    columns = {"estimate": groups.effects, "se": groups.se}
    columns |= {"ci_lower": groups.effects - margin, "ci_upper": groups.effects + margin}
    columns |= {} if groups.spreads is None else {"spread": groups.spreads}
    return pd.DataFrame(columns, pd.Index(groups.levels, name=groups.name))


def components_table(groups: Sequence[GroupEffects]) -> pd.DataFrame:
    rows = [(len(each.levels), *astuple(each.component)) for each in groups]
    columns = ["levels", "sd", "ci_lower", "ci_upper", "statistic", "pvalue"]
    return pd.DataFrame(rows, [each.name for each in groups], columns)


def group_effects(fit: Penalised, grouping: Grouping) -> GroupEffects:
    factorisation, strata = fit.rounds.last.factorisation, fit.working.errors.strata
    assert isinstance(factorisation, Schur)
    assert fit.smoothing
    # Each is set against the mean of all, whose own error belongs to the intercept.
    loadings = fit.by_level(grouping, factorisation.loadings)
    levels = fit.blocks_of(grouping)[0]
    own = factorisation.own[fit.basis.at(levels)]
    shared = squared_lengths(loadings - loadings.mean(axis=0))
    variance = shared + own + (own.mean() - 2 * own) / len(own)
    component, dispersion = _variance_component(fit, grouping), fit.smoothing.dispersion
    # A variance near 0 may well be larger, and then so is the error of each effect.
    information = fit.information(levels) / dispersion
    least = (1 - 1 / len(own)) / (information + 4 / component.upper**2 + 1e-300)
    return GroupEffects(
        name=grouping.name,
        term=grouping.term.name,
        kind=grouping.kind,
        levels=grouping.levels,
        column=grouping.term.columns[0] if grouping.coding is None else None,
        effects=fit.by_level(grouping, fit.rounds.coef),
        se=np.sqrt(np.maximum(dispersion * variance, least * (grouping.kind == "frailty"))),
        spreads=strata.spreads[:-1] if strata and grouping.kind == "strata" else None,
        component=component,
    )


def _variance_component(fit: Penalised, grouping: Grouping) -> VarianceComponent:
    """From the restricted likelihood of the last round's QP, with any group means left out.

    The test's reference is an even mixture of 0 and chi-squared on one degree of freedom.
    """
    smoothing, problem = fit.smoothing, fit.rounds.last.problem
    assert smoothing
    levels, *means = fit.blocks_of(grouping)
    at, ridge = fit.basis.at(levels), smoothing.ridge.copy()
    for block in means:
        ridge[fit.basis.at(block)] *= 1e12

    @cache
    def deviance(log_sd: float) -> float:
        ridge[at] = smoothing.design_effect / smoothing.scale / np.exp(2 * log_sd)
        # About zero, where a heavy ridge cannot swamp the rest.
        origin = np.zeros(len(ridge))
        solution = SummedSolution.of(replace(problem, coef=origin, score=score), ridge)
        assert isinstance(solution.factorisation, Schur)
        occam = solution.factorisation.log_determinant - len(at) * np.log(ridge[at[0]])
        return float(occam - solution.decrement / smoothing.dispersion)

    score = problem.score + problem.curvature.times(problem.coef)
    best = np.log(smoothing.variances[fit.basis.blocks.index(levels)] / smoothing.scale**2) / 2
    if grouping.kind != "frailty":  # whose variance was not learnt from the data alone
        best = optimize.minimize_scalar(deviance, bounds=_LOG_SDS, options={"xatol": 1e-3}).x
    own = fit.information(levels)
    kept = own / (own + smoothing.design_effect / smoothing.scale / np.exp(2 * best))
    inflation = _inflation(kept, smoothing.subjects)

    def excess(log_sd: float) -> float:
        return (deviance(log_sd) - deviance(best)) / inflation - _CHI_SQUARED

    ends = [
        optimize.brentq(excess, best, end, xtol=1e-3) if excess(end) > 0 else beyond
        for end, beyond in zip(_LOG_SDS, (-np.inf, np.inf), strict=True)
    ]
    statistic = max(excess(_LOG_SDS[0]) + _CHI_SQUARED, 0.0)
    sd, lower, upper = (smoothing.scale * np.exp([best, *ends])).tolist()
    pvalue = float(special.chdtrc(1, statistic) / 2) if statistic > 1e-3 else 1.0
    return VarianceComponent(sd if statistic > 1e-3 else 0.0, lower, upper, statistic, pvalue)


def _inflation(kept: Floats, subjects: float) -> float:
    """Of the variance's own variance, since the error's is unknown too. In pairs it is up to 2.

    It comes from the information of normal data, where a level keeps that share of its own mean.
    """
    crossed, of_error = kept @ (1 - kept), np.sum((1 - kept) ** 2) + max(subjects - len(kept), 0)
    return float(1 / max(1 - crossed**2 / (kept @ kept * of_error + 1e-300), 0.25))

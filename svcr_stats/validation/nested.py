"""Tests of a fit against a smaller one that it contains."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import orth

from svcr_stats.arrays import Floats, dense
from svcr_stats.data.matrix import MatrixDesign
from svcr_stats.hypotheses.small_studies import ScoreTests
from svcr_stats.hypotheses.wald import leading_test, wald_pvalue
from svcr_stats.samples.sample import Sample, ordinary_columns

_IN_SPAN = 1e-6  # of a column's length, that may be left outside a space which holds it
_NESTED_FAMILIES = {"exponential", "weibull"}
_COLUMNS = ["parameters", "loglik", "aic", "statistic", "df", "pvalue"]


def anova(*fits: Any) -> pd.DataFrame:
    """Test nested fits, each against the one before it; or one fit's terms, added in turn.

    It is the larger fit's score test of whatever the smaller leaves out, or Wald's for an ``s()``
    term. So it allows for clusters and weights, and can set ``s(x)`` or ``ns(x, 3)`` against ``x``.
    For `aft` fits it is the likelihood ratio or, with clusters or sampling weights, Wald's. The
    fits must have the same rows.

    Returns
    -------
    DataFrame
        A row per fit: its effective ``parameters``, ``loglik`` and ``aic``; and from the second on
        the chi-squared ``statistic``, its ``df`` and its ``pvalue``.
    """
    if not fits or not all(hasattr(fit, "_refitted") for fit in fits):
        raise TypeError("anova takes fits from svcr() or aft(). With competing risks, one cause's.")
    if len(fits) == 1:
        names, steps = ["NULL", *(term.name for term in fits[0].design.terms)], in_turn(fits[0])
    else:
        names, steps = (
            [fit.data.provenance.formula.partition("~")[2].strip() for fit in fits],
            list(fits),
        )
    return nested_table(steps, [fit.sample for fit in steps]).set_axis(names)


def in_turn(fit: Any) -> list[Any]:
    """The fits with none of its terms, its first term, its first two, and so on."""
    _check_testable(fit)
    sample, design, fits = fit.sample.as_read, fit.design, []
    for count in range(len(design.terms)):
        columns: list[int] = []
        terms = []
        for term in design.terms[:count]:
            terms.append(
                replace(term, columns=tuple(len(columns) + k for k in range(len(term.columns))))
            )
            columns += term.columns
        names = tuple(design.columns[c] for c in columns)
        fewer = MatrixDesign(names, tuple(terms), True, False, np.empty((0, 3)), design.auxiliary)
        X = sample.X[:, np.array(columns, np.intp)]
        X = X if len(columns) > 1 else dense(X)  # a sparse array cannot be without columns
        fits.append(fit._refitted(replace(sample, X=X, design=fewer)))
    return [*fits, fit]


def nested_table(fits: list[Any], samples: list[Sample]) -> pd.DataFrame:
    pairs = list(zip(fits, samples, strict=True))
    tests = [(np.nan,) * 3, *map(_test, pairs[:-1], pairs[1:])]
    rows = [(f._parameters, f.llf, f.aic, *test) for f, test in zip(fits, tests, strict=True)]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _check_testable(fit: Any) -> None:
    if getattr(fit, "kernel", "linear") != "linear" or np.isnan(fit._parameters + fit.llf):
        raise ValueError(
            "anova needs fits with few linear or s() terms. For a kernel or a penalised fit, use "
            "compare(); and fit a model from an older version again."
        )


def _test(first: tuple[Any, Sample], second: tuple[Any, Sample]) -> tuple[float, float, float]:
    _check_alike(first, second)
    both = [(fit, rows, fit._linearised(rows)[0]) for fit, rows in (first, second)]
    if any(fit._root is None or part.factors.size for fit, _, part in both):
        return np.nan, np.nan, np.nan
    if getattr(first[0], "dist", "") != getattr(second[0], "dist", ""):
        return _test_of_shape(first, second)
    if test := _test_of_grouping(first[0], second[0]):
        return test
    root = np.sqrt(first[1].weights)[:, None]
    spans = [orth(_unit(root * part.design), 1e-10) for *_, part in both]
    if spans[0].shape[1] > spans[1].shape[1]:
        both, spans = both[::-1], spans[::-1]
    (small, *_), (large, rows, part), (inner, outer) = *both, spans
    if np.abs(_outside(outer, inner)).max() > _IN_SPAN or inner.shape == outer.shape:
        raise ValueError(
            "Neither fit's terms lie strictly inside the other's, so there is no test. Use their "
            "aic or compare(); for a spread, see the limits in the scale table."
        )
    added = orth(_outside(inner, outer), 1e-4)
    shared = {term.name for term in small.design.terms}
    curves = [t for t in large.design.terms if t.is_smooth and t.name not in shared]
    rank = added.shape[1] * 1.0
    if curves:  # a curve counts by its effective degrees of freedom
        lines = _unit(root * part.design[:, : 1 + rows.X.shape[1]])
        rank = np.sum(np.linalg.svd(_outside(inner, lines), compute_uv=False) > _IN_SPAN)
        rank += sum(large._smooths.loc[t.name, "df_constraint"] - len(t.columns) for t in curves)
        rank = max(rank, 1.0)
    if hasattr(large, "dist") and rows.clusters is None and rows.weights_are_counts:
        statistic = 2 * (large.llf - small.llf)
        return statistic, rank, float(special.chdtrc(rank, statistic))
    hypothesis, scores = (added * root).T @ part.design, large._score_tests
    if isinstance(scores, ScoreTests) and (found := scores.of_hypothesis(hypothesis)) is not None:
        return found, rank, wald_pvalue(found, rank, large._limits_df)
    tested = np.abs(_outside(inner, _unit(root * part.design))).max(axis=0) > _IN_SPAN
    ordinary = np.flatnonzero(np.append(True, ordinary_columns(large.design)))
    if np.isnan(rank) or np.any(tested[ordinary] & large.bse.isna().to_numpy()):
        return np.nan, rank, np.nan
    loadings = hypothesis @ large._root[: part.design.shape[1]]
    values = (added * root).T @ large._function(rows.X)
    statistic, pvalue = leading_test(values, loadings @ loadings.T, rank, large._limits_df)
    return statistic, rank, pvalue


def _test_of_grouping(*fits: Any) -> tuple[float, float, float] | None:
    """Of its variance, where one fit adds only a frailty, strata or a shrunken factor."""
    small, large = sorted(fits, key=lambda fit: len(_terms(fit)))
    added, groups = _terms(large) - _terms(small), {each.term: each for each in large._groups}
    if (
        len(added) == 1
        and _terms(small) < _terms(large)
        and (each := groups.get(min(added)))
        and each.kind != "wide factor"
    ):
        return each.component.statistic, 1, each.component.pvalue
    named = [{each.term for each in fit._groups if each.column is not None} for fit in fits]
    if named[0] != named[1]:
        raise ValueError(
            "A strata() or frailty() term can be tested only against the same fit without it."
        )
    return None


def _terms(fit: Any) -> set[str]:
    return {term.name for term in fit.design.terms} | {each.term for each in fit._groups}


def _test_of_shape(*pairs: tuple[Any, Sample]) -> tuple[float, float, float]:
    """The exponential against the Weibull with the same terms."""
    (small, rows), (large, _) = sorted(pairs, key=lambda pair: pair[0].dist)
    if small.design.columns != large.design.columns:
        raise ValueError("Test the Weibull against the exponential with the same terms in both.")
    statistic = 2 * (large.llf - small.llf)
    if rows.clusters is not None or not rows.weights_are_counts:
        statistic = np.log(large.scale) ** 2 / large._joint[-1, -1]
    return statistic, 1, wald_pvalue(statistic, 1, rows.df)


def _check_alike(first: tuple[Any, Sample], second: tuple[Any, Sample]) -> None:
    (one, a), (other, b) = first, second
    for fit in (one, other):
        _check_testable(fit)
    families = {getattr(fit, "dist", "") for fit in (one, other)}
    if one.data.log != other.data.log or (len(families) > 1 and families != _NESTED_FAMILIES):
        raise ValueError("The fits must be of one kind, on one scale. Use their aic, or compare().")
    if len(a) != len(b):
        raise ValueError(
            f"The fits must have the same rows, but have {len(a):,} and {len(b):,}. Leave out the "
            "rows with missing values first."
        )
    for name, view in {
        "response, in the same order": lambda s: [s.y.lower, s.y.upper, s.y.start],
        "weights": lambda s: s.weights,
        "offset": lambda s: s.offset,
        "clusters": lambda s: s.df,
    }.items():
        if not np.array_equal(view(a), view(b)):
            raise ValueError(f"The fits must have the same {name}.")


def _unit(columns: Floats) -> Floats:
    return np.asarray(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))


def _outside(span: Floats, columns: Floats) -> Floats:
    return np.asarray(columns - span @ (span.T @ columns))

"""Tests of a fit against a smaller one that it contains."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats, dense, row_blocks
from svcr_stats.classical.aft import AFTModel
from svcr_stats.data.matrix import MatrixDesign
from svcr_stats.hypotheses.wald import leading_test, wald_pvalue, wald_statistic
from svcr_stats.models.coefficients import coefficient_table
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.samples.sample import ordinary_columns

_IN_SPAN = 1e-6  # of a column's length, that may be left outside a space which holds it
_NESTED_FAMILIES = {"exponential", "weibull"}
_COLUMNS = ["parameters", "loglik", "aic", "statistic", "df", "pvalue"]
Test = tuple[float, float, float]  # chi-squared, its degrees of freedom and its p-value


def in_turn(model: PredictiveModel) -> list[PredictiveModel]:
    """The fits with none of its terms, its first term, its first two, and so on."""
    _check_testable(model.transitions[0])
    sample, design, models = model.sample.as_read, model.design, []
    for count in range(len(design.terms)):
        columns: list[int] = []
        terms = []
        for term in design.terms[:count]:
            places = range(len(columns), len(columns) + len(term.columns))
            terms.append(replace(term, columns=tuple(places)))
            columns += term.columns
        names = tuple(design.columns[c] for c in columns)
        fewer = MatrixDesign(names, tuple(terms), True, False, np.empty((0, 3)), design.auxiliary)
        X = sample.X[:, np.array(columns, np.intp)]
        X = X if len(columns) > 1 else dense(X)  # a sparse array cannot be without columns
        models.append(model.refitted(replace(sample, X=X, design=fewer)))
    return [*models, model]


def nested_table(models: Sequence[PredictiveModel]) -> pd.DataFrame:
    fullest = max(models, key=lambda model: len(model.design.columns))
    models = [model.on_clocks_of(fullest) for model in models]
    tests, rows = [(np.nan,) * 3, *starmap(_of_all_causes, pairwise(models))], []
    for model, test in zip(models, tests, strict=True):
        llf = sum(each.llf for each in model.transitions)
        rows.append((model.parameters, llf, 2 * (model.parameters - llf), *test))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _of_all_causes(first: PredictiveModel, second: PredictiveModel) -> Test:
    """The causes' scores are independent, so their statistics add up. Clusters can tie them
    together, and then the p-value is the least of theirs, by Bonferroni's rule."""
    if first.causes != second.causes:
        raise ValueError("The fits must have the same causes.")
    tests = np.array(list(map(_test, first.transitions, second.transitions)))
    if not len(tests := tests[~np.isnan(tests[:, 2])] if first.causes else tests):
        return np.nan, np.nan, np.nan
    statistic, df = tests[:, :2].sum(axis=0)
    if len(tests) == 1 or first.data.clusters:
        return statistic, df, min(len(tests) * tests[:, 2].min(), 1)
    alike = special.chdtri(tests[:, 1], np.maximum(tests[:, 2], 1e-300))
    return statistic, df, special.chdtrc(df, alike.sum())


def _check_testable(fit: Transition) -> None:
    if not hasattr(fit, "params") or np.isnan(fit.parameters + fit.llf):
        raise ValueError(
            "anova needs fits with few linear or s() terms. For a kernel or a penalised fit, use "
            "compare()."
        )


def _test(first: Transition, second: Transition) -> Test:
    _check_alike(first, second)
    both = [(fit, fit.linearised(fit.sample)) for fit in (first, second)]
    if any(not fit.has_limits or part.factors.size for fit, part in both):
        return np.nan, np.nan, np.nan
    if _scales(first) != _scales(second):
        return _test_of_shape(first, second)
    if test := _test_of_grouping(first, second):
        return test
    if first.data.provenance.cause and not any(t.data.column_ranges.any() for t, _ in both):
        return np.nan, np.nan, np.nan  # a cause that is too rare for covariates
    columns = [np.column_stack([part.design, fit.function(fit.sample.X)]) for fit, part in both]
    fits = [
        (fit, own[:, :-1], own[:, -1], _span(_unit(own[:, :-1]), 1e-10))
        for (fit, _), own in zip(both, _in_few_rows(columns, first.sample.weights), strict=True)
    ]
    (small, *_, inner), (large, design, f, outer) = sorted(fits, key=lambda fit: fit[3].shape[1])
    rows = large.sample
    if np.abs(_outside(outer, inner)).max() > _IN_SPAN or inner.shape == outer.shape:
        raise ValueError(
            "Neither fit's terms lie strictly inside the other's, so there is no test. Use their "
            "aic or compare(); for a spread, see the limits in the scale table."
        )
    added = _span(_outside(inner, outer), 1e-4)
    shared = {term.name for term in small.design.terms}
    curves = [t for t in large.design.terms if t.is_smooth and t.name not in shared]
    rank = added.shape[1] * 1.0
    if curves and large.smooths is not None:  # a curve counts by its effective degrees of freedom
        lines = _unit(design[:, : 1 + rows.X.shape[1]])
        rank = np.sum(np.linalg.svd(_outside(inner, lines), compute_uv=False) > _IN_SPAN)
        rank += sum(large.smooths.loc[t.name, "df_constraint"] - len(t.columns) for t in curves)
        rank = max(rank, 1.0)
    if large.family and rows.clusters is None and rows.weights_are_counts:
        statistic = 2 * (large.llf - small.llf)
        return statistic, rank, float(special.chdtrc(rank, statistic))
    hypothesis, scores = added.T @ design, large.score_tests
    score = scores.of_hypothesis(hypothesis) if scores else None
    tested = np.abs(_outside(inner, _unit(design))).max(axis=0) > _IN_SPAN
    table = coefficient_table(alone := PredictiveModel.of(large))
    at = np.flatnonzero(tested[np.flatnonzero(np.append(True, ordinary_columns(large.design)))])
    if len(at) == tested.sum() == rank:  # these coefficients are 0, so the test is the table's
        statistic, pvalue, _ = table.test(at, score)
        return statistic, rank, pvalue
    if score is not None:
        return score, rank, wald_pvalue(score, rank, large.df)
    assert alone.root is not None
    if np.isnan(rank) or np.isnan(table.se[at]).any():
        return np.nan, rank, np.nan
    loadings = hypothesis @ alone.root[: design.shape[1]]
    statistic, pvalue = leading_test(added.T @ f, loadings @ loadings.T, rank, large.df)
    return statistic, rank, pvalue


def _test_of_grouping(*fits: Transition) -> Test | None:
    """Of its variance, where one fit adds only a frailty, strata or a shrunken factor."""
    small, large = sorted(fits, key=lambda fit: len(_terms(fit)))
    added, groups = _terms(large) - _terms(small), {each.term: each for each in large.groups}
    each = groups.get(min(added)) if len(added) == 1 and _terms(small) < _terms(large) else None
    if each and each.kind != "wide factor":
        return each.component.statistic, 1, each.component.pvalue
    named = [{each.term for each in fit.groups if each.column is not None} for fit in fits]
    if named[0] != named[1]:
        raise ValueError(
            "A strata() or frailty() term can be tested only against the same fit without it."
        )
    return None


def _terms(fit: Transition) -> set[str]:
    return {term.name for term in fit.design.terms} | {each.term for each in fit.groups}


def _scales(fit: Transition) -> tuple[float | None, set[str]]:
    """A named family's scale if that is known, and the parameters of it that are estimated."""
    if not isinstance(fit, AFTModel):
        return None, set()
    known = fit.options.known_scale
    return known, set() if known else set(fit.log_scales().index)


def _test_of_shape(*fits: Transition) -> Test:
    """A known scale against a free one, or one spread against a fuller, with the same terms."""
    small, large = sorted(fits, key=lambda fit: fit.parameters)
    (known, fewer), (_, more), rows = _scales(small), _scales(large), small.sample
    if small.design.columns != large.design.columns or not fewer < more:
        raise ValueError(
            "To test a scale or a spread, give both fits the same terms, and one all that the "
            "other has in its spread. That goes for the Weibull against the exponential too."
        )
    statistic, df = 2 * (large.llf - small.llf), len(more - fewer)
    if rows.clusters is not None or not rows.weights_are_counts:
        logs = large.log_scales()["estimate"]
        values = logs - np.log(known or 1) * (logs.index == "scale")
        gradient = large.reported()[-len(logs) :][is_added := ~logs.index.isin(fewer)]
        covariance = gradient @ large.joint @ gradient.T
        statistic = wald_statistic(values.to_numpy()[is_added], covariance)[0]
    return statistic, df, wald_pvalue(statistic, df, rows.df)


def _check_alike(one: Transition, other: Transition) -> None:
    a, b = one.sample, other.sample
    for fit in (one, other):
        _check_testable(fit)
    families = {fit.family for fit in (one, other)}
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


def _in_few_rows(both: list[Floats], weights: Floats) -> list[Floats]:
    """Both matrices on one orthonormal basis, which keeps their columns' weighted products."""
    blocks = (
        np.vstack([each[cut].T for each in both]) * np.sqrt(weights[cut])
        for cut in row_blocks(len(weights))
    )
    triangles = np.vstack([np.linalg.qr(block.T, "r") for block in blocks])
    return np.hsplit(np.linalg.qr(triangles, "r"), [both[0].shape[1]])


def _unit(columns: Floats) -> Floats:
    return np.asarray(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))


def _span(columns: Floats, least: float) -> Floats:
    """As scipy's `orth`, whose BLAS threads would compete with numpy's."""
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(left[:, sizes > least * sizes.max(initial=0)])


def _outside(span: Floats, columns: Floats) -> Floats:
    return np.asarray(columns - span @ (span.T @ columns))

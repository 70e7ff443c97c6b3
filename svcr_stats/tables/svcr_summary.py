"""What the summary of an SVCR fit says."""

import numpy as np
import pandas as pd

from svcr_stats.arrays import Ints
from svcr_stats.hypotheses.wald import wald_pvalue
from svcr_stats.inference.group_effects import components_table
from svcr_stats.inference.records import FitInfo
from svcr_stats.models.coefficients import CoefficientTable, Test
from svcr_stats.models.svcr import SVCRModel
from svcr_stats.samples.description import data_lines, data_notes
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import coefficient_terms
from svcr_stats.specification.identification import listing
from svcr_stats.specification.study import EVENTS_A_COLUMN, has_few_columns
from svcr_stats.tables import display
from svcr_stats.tables.display import MAX_COEFFICIENTS, Grid, TextSummary, number, p_value

_PLATEAU = 0.1  # of an earlier slope, at which the errors' log odds have stopped rising
_SOLVERS = {
    "sums": "ridge rounds on summed features",
    "features": "explicit features",
    "dense": "kernel matrix",
    "cg": "conjugate gradients",
    "smo": "SMO",
    "lowrank": "low-rank features (approximate)",
}
_GROUPINGS = {
    "factor": "{} has too many levels for the events, so they are shrunk; the other terms are not. "
    "Its levels are in random_effects and params. They are never pooled altogether, even if their "
    "sd is estimated as 0.",
    "strata": "Each level of {} has a baseline of its own, drawn to the common one as far as its "
    "events are few.",
}
_BY_SCORE = "p and limits of slopes are the score test's; std err and z are Wald's"
_BY_BOTH = "the score test's for slopes that rest on few events, and otherwise Wald's"
_BY_WALD = "Wald's"
_CRITERIA = {"loglik": "log-likelihood", "aae": "AAE", "rank_score": "RankScore"}


def _count_line(data: DataInfo, expected: float) -> list[str]:
    if data.is_measurement and data.by_kind[2] and not data.by_kind[1]:
        found = f"{data.subjects - data.by_kind[2]:,.0f} of {data.subjects:,.0f}"
        return ["Detected:", f"{found} values ({expected:,.1f} values expected)"]
    return ["Events:", f"{data.events:,.6g} observed, {expected:,.1f} expected"]


def summarise_svcr(fit: SVCRModel, table: CoefficientTable | None, alpha: float) -> TextSummary:
    """The data and the model; the estimates; how well they do; and last, the solver."""
    info, diagnostics, errors = fit.info, fit.diagnostics, fit.error_info
    coefficients = table.frame(alpha, info.data.ratio_name) if table else None
    scales = fit.scale_table(alpha)
    lines = [
        *data_lines(info.data),
        _count_line(info.data, diagnostics.expected_events),
        *([["Ties:", errors.rounding]] if errors.rounding else []),
        ["Error model:", errors.description],
    ]
    grids = [Grid(lines)]
    if coefficients is not None:
        narrowest = _shown(fit)[:MAX_COEFFICIENTS]
        grids.append(display.coefficient_grid(coefficients.iloc[np.sort(narrowest)], info.data))
    if fit.smooths is not None:
        names = {"statistic": "chi-squared", "df_constraint": "df", "pvalue": "P>chi2"}
        grids.append(Grid.of(fit.smooths[["edf", *names]].rename(columns=names), _write))
    elif fit.importance is not None:
        ranked = fit.importance.sort_values(list(fit.importance), ascending=False)
        ranked = ranked.rename(columns={"se": "std err"})
        grids.append(Grid.of(ranked, _write))
    if fit.groups:
        names = {"sd": "sd of levels", "ci_lower": "[0.025", "ci_upper": "0.975]"}
        names["pvalue"] = "P>chi2"
        groups = components_table(fit.groups).set_axis([each.term for each in fit.groups])
        grids.append(Grid.of(groups[["levels", *names]].rename(columns=names), _write))
    if len(scales) > 1:
        ratios = scales[1:].rename(columns={"estimate": "spread ratio"})
        grids.append(Grid.of(ratios, _write))
    aae = "" if np.isnan(diagnostics.aae) else f" (AAE {diagnostics.aae:.4g})"
    within = ", across groups, with each row left out of its group's effect" * bool(fit.groups)
    closing = [
        ["Concordance:", f"{diagnostics.rank_score:.3f} in-sample{within}{aae}"],
        ["Estimator:", _estimator(info)],
        ["Solver:", _solver(info)],
    ]
    closing = closing[1:] if np.isnan(diagnostics.rank_score) else closing
    scores = fit.score_tests
    tested = 0 if coefficients is None else np.sum(~np.isnan(coefficients.to_numpy()[1:, 3]))
    if scores and tested:
        by_score = _BY_SCORE if len(scores.z) >= tested else _BY_BOTH
        closing.insert(0, ["Tests:", by_score if scores.z else _BY_WALD])
    if table and (test := _test_of_slopes(fit, table)) and not np.isnan(test[0]):
        statistic, p, df = test
        label = "All terms:" if df == len(fit.design.columns) else "Coefficients:"
        shown = "< 0.001" if p < 0.001 else f"= {p:.3f}"
        shown += " by Hotelling's F" * bool(info.data.clusters)
        kind = "score" if scores and scores.of_all_terms else "Wald"
        closing.insert(0, [label, f"{kind} chi-squared {statistic:.2f} on {df} df, p {shown}"])
    notes = [*fit.covariance.notes, *_notes(fit, scales.index)]
    return TextSummary("Support Vector Censored Regression", [*grids, Grid(closing)], notes)


def _test_of_slopes(fit: SVCRModel, table: CoefficientTable) -> Test | None:
    """Of every slope that has a test, if any has, but for those of groupings."""
    if scored := table.scores.of_all_terms:
        return scored[0], wald_pvalue(*scored, table.df), scored[1]
    apart = {each.term for each in fit.groups}
    tested = np.array([False, *(term.name not in apart for term in coefficient_terms(fit.design))])
    return table.test(at) if len(at := np.flatnonzero(tested & (table.se > 0))) else None


def _shown(fit: SVCRModel) -> Ints:
    """The coefficients, from those of the narrowest term on. A shrunken factor has one line."""
    terms = coefficient_terms(fit.design)
    shrunk = {each.term for each in fit.groups if each.kind == "factor"}
    order = np.argsort([0, *(len(term.columns) for term in terms)], kind="stable")
    return np.asarray(order[np.array([True, *(t.name not in shrunk for t in terms)])[order]])


def _write(column: str, value: float) -> str:
    """In the tables of s() terms, importance and groupings."""
    if column.startswith("P>"):
        return p_value(value)
    if column in ("edf", "chi-squared", "df", "importance", "std err"):
        digits = 4 if column in ("importance", "std err") else 2
        return "" if np.isnan(value) else f"{value:.{digits}f}"
    return f"{value:,.0f}" if column == "levels" else number(value, 3)


def _notes(fit: SVCRModel, scales: pd.Index) -> list[str]:
    """`scales` names the rows of the scale table."""
    info, diagnostics, errors = fit.info, fit.diagnostics, fit.error_info
    coefficients = len(_shown(fit)) * (info.kernel == "linear")
    has_slopes = len(fit.design.columns) and coefficients
    units = "rows" if info.data.provenance.in_pieces else "subjects"
    notes = data_notes(info.data, bool(fit.groups), errors.rounding, info.kernel == "auto")
    notes += [_GROUPINGS[g.kind].format(g.term) for g in fit.groups if g.kind in _GROUPINGS]
    if zero := [g.term for g in fit.groups if g.kind == "frailty" and not g.component.sd]:
        notes.append(
            f"The variance of {' and '.join(zero)} is estimated as 0, so the fit is as without it."
        )
    columns = len(_shown(fit)) - 1
    if fit.score_tests and not has_few_columns(info.data.events, columns):
        notes.append(
            f"With under {EVENTS_A_COLUMN} events a column the tests hold, but the fit follows "
            'noise. To predict, use kernel="auto", which shrinks it.'
        )
    if fit.quantile != 0.5 and fit.errors.pivot:
        notes.append(
            f"Follow-up does not reach every median, so the coefficients, and the order of the "
            f"{units}, are for the {fit.quantile:.0%} quantile."
        )
    elif fit.quantile != 0.5 and fit.design.columns:
        notes.append(
            f"Follow-up shows the slopes only as far as the {fit.quantile:.0%} quantile. They hold "
            "for the median too if all rows have one spread."
        )
    if fit.inconstant:
        notes.append(
            f"By test_constancy, no one ratio describes the effect of: {listing(fit.inconstant)}. "
            "To report a factor's effect, use marginal(x, times=...); to adjust for it, write "
            "strata(x). Cut a number into a factor for either."
        )
    if errors.spike:
        notes.append(
            f"There are {errors.spike}, a spike that a smooth curve may not follow. If they have a "
            "cause of their own, such as the end of a contract, fit it as one or censor it."
        )
    if info.debias and (share := fit.errors.log_rank_share):
        extent = "" if share == 1 else f"{share:.0%} "
        notes.append(
            f"Many events come where the fitted survival is slight, so the loss's psi is "
            f"{extent}the log-rank's, which counts all events alike"
            + " and has no epsilon" * bool(info.epsilon)
            + "."
        )
    if fit.bend and has_slopes:
        notes.append(
            "On a bent scale a ratio is an average over the values at which events occur, not a "
            "ratio of medians."
        )
    slopes = fit.errors.distribution.slopes
    if info.debias and has_slopes and np.any(slopes < _PLATEAU * np.maximum.accumulate(slopes)):
        notes.append(
            "The curves level off, which no shift describes, so the slopes and their tests are "
            'unreliable. Use transform="learned".'
        )
    if errors.unknown:
        notes.append(
            f"A group in the spread has no events, so there are no limits for: "
            f"{listing(scales[list(errors.unknown)])}."
        )
    if diagnostics.extrapolated and not info.data.provenance.cause:
        notes.append(
            f"The median is extrapolated for {diagnostics.extrapolated:.1%} of {units}: it lies "
            f"beyond the longest follow-up, {info.data.follow_up:,.6g}."
        )
    if diagnostics.extrapolated_below:
        notes.append(
            f"The median is extrapolated for {diagnostics.extrapolated_below:.1%} of {units}: it "
            f"lies below the least value or limit, {info.data.earliest:,.6g}."
        )
    if not diagnostics.held_out:
        notes.append(
            "There are too few events to hold any out, so curves and intervals are too narrow."
        )
    if coefficients > MAX_COEFFICIENTS:
        notes.append(
            f"{MAX_COEFFICIENTS} of {coefficients:,} coefficients are shown; params has all."
        )
    if fit.importance is not None and fit.smooths is None:
        notes.append(
            "Importance is the fall in held-out log-likelihood per subject when a term is permuted."
        )
    return notes


def _estimator(info: FitInfo) -> str:
    parts = [f"{info.kernel} kernel"]
    if info.kernel == "poly":
        parts += [f"degree = {info.degree}", f"coef0 = {info.coef0:g}"]
    if not np.isnan(info.gamma):
        parts.append(f"gamma = {info.gamma:.4g}")
    how = info.how_chosen
    how += f" of {_CRITERIA[info.criterion]}" if how.endswith("validation") else ""
    if np.isnan(info.C):
        learned = "lines, curves and interactions" if info.kernel == "auto" else "the terms"
        parts = [f"{learned}, weighted {how}"]
    else:
        parts.append(f"C = {info.C:.4g} ({how})")
    parts += [f"epsilon = {info.epsilon:g}"] if info.epsilon else []
    parts += [] if info.standardize else ["on unscaled columns"]
    parts += [] if info.debias else ["the paper's loss, not corrected for censoring"]
    return ", ".join(parts)


def _solver(info: FitInfo) -> str:
    state = f"converged (gap {info.duality_gap:.0e})"
    state = f"NOT CONVERGED: {info.trouble}" if info.trouble else state
    support = f" {info.support_vectors:,} support vectors," * (info.solver != "sums")
    return f"{_SOLVERS[info.solver]},{support} {state}"

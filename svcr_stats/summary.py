"""What a summary says. `display` decides how it looks."""

import numpy as np
import pandas as pd

from svcr_stats.bounds import KINDS
from svcr_stats.display import Grid, TextSummary, number
from svcr_stats.facts import Checks, DataFacts, Facts

MAX_COEFFICIENTS = 200
_SOLVERS = {
    "features": "interior point on explicit features (exact)",
    "dense": "interior point on the kernel matrix (exact)",
    "smo": "SMO (exact)",
    "lowrank": "interior point on low-rank features (approximate)",
}
_CRITERIA = {"loglik": "log-likelihood", "aae": "AAE", "rank_score": "RankScore"}


def data_lines(data: DataFacts) -> list[list[str]]:
    record = data.record
    kinds = (f"{n:,.0f} {kind}" for n, kind in zip(data.by_kind, KINDS, strict=True) if n)
    size = f"{data.subjects:,.0f}" + (
        f" in {data.rows:,} rows" if data.rows != data.subjects else ""
    )
    size += f", in {data.clusters:,} clusters" if data.clusters else ""
    left_out = ", ".join(f"{n:,} for {reason}" for reason, n in record.left_out.items())
    scale = f"log({record.response})" if data.log else f"{record.response} as given"
    return [
        *([["Formula:", record.formula]] if record.formula else []),
        ["Observations:", f"{size} ({', '.join(kinds)})"],
        ["Rows left out:", left_out or "none"],
        ["Scale:", scale + (f", in {record.unit}" if record.unit else "")],
        *([["Event:", record.event_code]] if record.event_code else []),
    ]


def data_notes(data: DataFacts) -> list[str]:
    notes = []
    if count := data.record.events_at_zero:
        notes.append(f"Events at time 0: {count:,}, left-censored at the smallest positive time.")
    if data.filled_cells:
        notes.append(f"Missing cells filled with their column's mean: {data.filled_cells:,}.")
    if data.sampling_weights:
        notes.append("The weights are not whole numbers, so they are read as sampling weights.")
    if data.clusters:
        notes.append(f"Standard errors allow for clusters; tests use t on {data.clusters - 1} df.")
    return notes


def coefficient_grid(table: pd.DataFrame) -> Grid:
    def write(column: str, value: float) -> str:
        if column.startswith("P>") and value < 0.001:
            return "<0.001"
        if column in ("z", "t") or column.startswith("P>"):
            return "" if np.isnan(value) else f"{value:.{2 if len(column) == 1 else 3}f}"
        return number(value, 3 if "ratio" in column or column in ("[low", "high]") else 4)

    return Grid.of(table[:MAX_COEFFICIENTS].dropna(axis=1, how="all"), write)


def summarise(
    facts: Facts,
    checks: Checks,
    coefficients: pd.DataFrame | None,
    importance: pd.DataFrame | None,
    notes: list[str],
) -> TextSummary:
    estimator = "corrected for censoring" if facts.debias else "the paper's, with no correction"
    penalty = facts.how_chosen
    if penalty.endswith("validation"):
        penalty += f" of {_CRITERIA[facts.criterion]}"
    converged = (
        f"NO: {facts.trouble}" if facts.trouble else f"yes (duality gap {facts.duality_gap:.0e})"
    )
    lines = [
        *data_lines(facts.data),
        ["Events:", f"{facts.data.events:,.6g} observed, {checks.expected_events:,.1f} expected"],
        ["Estimator:", estimator + (f", epsilon = {facts.epsilon:g}" if facts.epsilon else "")],
        ["Kernel:", _kernel(facts)],
        ["C:", f"{facts.C:.4g} ({penalty})"],
        ["Solver:", _SOLVERS[facts.solver]],
        ["Support vectors:", f"{facts.support_vectors:,}"],
        ["Converged:", converged],
        ["In-sample:", f"AAE {checks.aae:.4g}, RankScore {checks.rank_score:.3f}"],
    ]
    grids = [Grid(lines)]
    if coefficients is not None:
        grids.append(coefficient_grid(coefficients))
    if importance is not None:
        ranked = importance.sort_values("importance", ascending=False).rename(
            columns={"se": "std err"}
        )
        grids.append(Grid.of(ranked, lambda _, value: "" if np.isnan(value) else f"{value:.4f}"))
    return TextSummary("Support Vector Censored Regression", grids, notes)


def fit_notes(
    facts: Facts, checks: Checks, *, coefficients: int, has_importance: bool
) -> list[str]:
    notes = data_notes(facts.data)
    if checks.extrapolated:
        notes.append(
            f"The median is extrapolated for {checks.extrapolated:.1%} of subjects: it lies beyond "
            f"the longest follow-up, {facts.data.follow_up:,.6g}."
        )
    if not checks.held_out:
        notes.append(
            "There are too few events to hold any out, so curves and intervals are too narrow."
        )
    if coefficients > MAX_COEFFICIENTS:
        notes.append(
            f"The first {MAX_COEFFICIENTS} of {coefficients:,} coefficients; params has all."
        )
    if has_importance:
        notes.append(
            "Importance is the fall in held-out log-likelihood per subject when a term is permuted."
        )
    return notes


def _kernel(facts: Facts) -> str:
    parts = [facts.kernel]
    if facts.kernel == "poly":
        parts += [f"degree = {facts.degree}", f"coef0 = {facts.coef0:g}"]
    if not np.isnan(facts.gamma):
        parts.append(f"gamma = {facts.gamma:.4g}")
    return ", ".join(parts + ["on unscaled columns"] * (not facts.standardize))

"""What a summary says. `display` decides how it looks."""

import numpy as np
import pandas as pd

from svcr_stats.data.bounds import KINDS
from svcr_stats.inference.records import DataInfo, Diagnostics, FitInfo
from svcr_stats.results.display import Grid, TextSummary, number

MAX_COEFFICIENTS = 200
_SOLVERS = {
    "features": "interior point on explicit features (exact)",
    "dense": "interior point on the kernel matrix (exact)",
    "smo": "SMO (exact)",
    "lowrank": "interior point on low-rank features (approximate)",
}
_CRITERIA = {"loglik": "log-likelihood", "aae": "AAE", "rank_score": "RankScore"}


def data_lines(data: DataInfo) -> list[list[str]]:
    provenance = data.provenance
    kinds = (f"{n:,.0f} {kind}" for n, kind in zip(data.by_kind, KINDS, strict=True) if n)
    size = f"{data.subjects:,.0f}" + (
        f" in {data.rows:,} rows" if data.rows != data.subjects else ""
    )
    size += f", in {data.clusters:,} clusters" if data.clusters else ""
    left_out = ", ".join(f"{n:,} for {reason}" for reason, n in provenance.left_out.items())
    scale = f"log({provenance.response})" if data.log else f"{provenance.response} as given"
    return [
        *([["Formula:", provenance.formula]] if provenance.formula else []),
        ["Observations:", f"{size} ({', '.join(kinds)})"],
        ["Rows left out:", left_out or "none"],
        ["Scale:", scale + (f", in {provenance.unit}" if provenance.unit else "")],
        *([["Event:", provenance.event_code]] if provenance.event_code else []),
    ]


def data_notes(data: DataInfo) -> list[str]:
    notes = []
    if count := data.provenance.events_at_zero:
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
    info: FitInfo,
    diagnostics: Diagnostics,
    coefficients: pd.DataFrame | None,
    importance: pd.DataFrame | None,
    notes: list[str],
) -> TextSummary:
    estimator = "corrected for censoring" if info.debias else "the paper's, with no correction"
    penalty = info.how_chosen
    if penalty.endswith("validation"):
        penalty += f" of {_CRITERIA[info.criterion]}"
    converged = (
        f"NO: {info.trouble}" if info.trouble else f"yes (duality gap {info.duality_gap:.0e})"
    )
    lines = [
        *data_lines(info.data),
        [
            "Events:",
            f"{info.data.events:,.6g} observed, {diagnostics.expected_events:,.1f} expected",
        ],
        ["Estimator:", estimator + (f", epsilon = {info.epsilon:g}" if info.epsilon else "")],
        ["Kernel:", _kernel(info)],
        ["C:", f"{info.C:.4g} ({penalty})"],
        ["Solver:", _SOLVERS[info.solver]],
        ["Support vectors:", f"{info.support_vectors:,}"],
        ["Converged:", converged],
        ["In-sample:", f"AAE {diagnostics.aae:.4g}, RankScore {diagnostics.rank_score:.3f}"],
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
    info: FitInfo, diagnostics: Diagnostics, *, coefficients: int, has_importance: bool
) -> list[str]:
    notes = data_notes(info.data)
    if diagnostics.extrapolated:
        notes.append(
            f"The median is extrapolated for {diagnostics.extrapolated:.1%} of subjects: it lies "
            f"beyond the longest follow-up, {info.data.follow_up:,.6g}."
        )
    if not diagnostics.held_out:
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


def _kernel(info: FitInfo) -> str:
    parts = [info.kernel]
    if info.kernel == "poly":
        parts += [f"degree = {info.degree}", f"coef0 = {info.coef0:g}"]
    if not np.isnan(info.gamma):
        parts.append(f"gamma = {info.gamma:.4g}")
    return ", ".join(parts + ["on unscaled columns"] * (not info.standardize))

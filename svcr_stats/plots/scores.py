"""Plots of cross-validated scores."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svcr_stats.baselines.ranker import RankerResults
from svcr_stats.comparing.comparison import METRICS, Comparison
from svcr_stats.data.arguments import check_choice
from svcr_stats.plots.axes import name_rows, plain_axes
from svcr_stats.plots.labels import as_text
from svcr_stats.plots.marks import GUIDE, draw_dots, line_style
from svcr_stats.results.kinds import SVCRResults

_MAX_TERMS = 30


def tuning(fit: SVCRResults | RankerResults, *, ax: Axes | None = None) -> Axes:
    """The cross-validated score against C, a line for each setting, with the choice ringed.

    For a learned kernel, the effective degrees of freedom that each of its parts was given.
    """
    table = fit.tuning
    if table is not None and "edf" in table:
        return _learned_parts(table, ax)
    if table is None or "C" not in table:
        raise ValueError('C was not tuned for this fit. Fit with C="cv".')
    ax = plain_axes(ax)
    shown = [name for name in ("kernel", "degree", "gamma") if name in table]
    settings = table.groupby(shown, dropna=False, sort=False) if shown else [((), table)]
    for k, (key, rows) in enumerate(settings):
        parts = zip(shown, key, strict=True)
        label = ", ".join(v if n == "kernel" else f"{n} {v:.3g}" for n, v in parts if pd.notna(v))
        ax.plot(rows["C"], rows["score"], marker=".", label=label or "candidates", **line_style(k))
    best = table[table["chosen"]]
    ax.plot(best["C"], best["score"], "ko", ms=11, mfc="none", label="chosen")
    ax.set(xlabel="C", ylabel=f"Held-out {METRICS[fit.criterion]}", xscale="log")
    ax.legend(frameon=False, fontsize="small")
    return ax


def _learned_parts(table: pd.DataFrame, ax: Axes | None) -> Axes:
    parts = table.pivot_table("edf", "term", "kernel", "sum", fill_value=0, sort=False)
    parts = parts.loc[parts.sum(axis=1).nlargest(_MAX_TERMS).index]
    ax = plain_axes(ax, height=1.4 + 0.25 * len(parts))
    starts = parts.cumsum(axis=1) - parts
    for kind in parts:
        ax.barh(range(len(parts)), parts[kind], 0.6, starts[kind], label=kind)
    name_rows(ax, list(parts.index))
    ax.set_xlabel("Effective degrees of freedom")
    ax.legend(frameon=False)
    return ax


def comparison(
    result: Comparison,
    metric: str = "loglik",
    *,
    reference: str | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Each model's held-out score less that of `reference`, with confidence limits."""
    differences = result.differences(reference, alpha)
    check_choice("metric", metric, list(differences.index.unique("metric")))
    rows = differences.loc[metric]
    ax = plain_axes(ax, height=1.4 + 0.3 * len(rows))
    draw_dots(ax, np.arange(len(rows)), rows["difference"], rows["lower"], rows["upper"])
    name_rows(ax, list(rows.index))
    ax.axvline(0, **GUIDE)
    rival = as_text(reference or result.reference)
    better = "left" if metric in ("aae", "ibs") else "right"
    ax.set_xlabel(f"{METRICS[metric]} less that of {rival} ({better} is better)")
    return ax

"""Plots for those who must act on a fit: Weibull paper, one row's reasons, and net benefit."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svcr_stats.arrays import Floats
from svcr_stats.data.frames import as_dataframe
from svcr_stats.plots.axes import log_axis, name_rows, plain_axes
from svcr_stats.plots.labels import as_text, check_one_cause, ratio_label, response_label
from svcr_stats.plots.marks import GUIDE, MARKERS, draw_band, line_style
from svcr_stats.results.results import Results
from svcr_stats.validation.observed_curves import MAX_GROUPS, read_groups
from svcr_stats.validation.scores import Validation
from svcr_stats.validation.weibull_paper import height, weibull_paper

_MAX_BARS = 12
_SHARES = np.array([*10.0 ** np.arange(-7, -2), 0.003, 0.01, 0.03, 0.1, 0.3, 0.632, 0.9, 0.99])


def weibull(
    fit: Results,
    by: Any = None,
    *,
    new: Any = None,
    given: float | None = None,
    alpha: float | None = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The share failed against time, on axes that make a Weibull distribution a straight line.

    A slope over 1 is wear-out, and one under 1 is early failure. The points are the middles of the
    steps of Kaplan-Meier's or Turnbull's curve. The line and its band are the fit's, for the same
    rows. Each row of `new`, such as the conditions of use, adds a line and a band of its own. The
    other arguments are those of `survival_by_group`.
    """
    check_one_cause(fit)
    ax, heights = plain_axes(ax, 4.4, 6 if new is None else 8), []
    for k, (label, at) in enumerate(read_groups(fit.sample, by).items()):
        paper = weibull_paper(fit.predictive_model, fit.sample.take(at), given, alpha or 0.05)
        style, (curve, lower, upper), first = line_style(k), paper.curve, paper.first
        ax.plot(paper.times, paper.heights, MARKERS[k % 8], ms=3.5, alpha=0.6, color=style["color"])
        ax.plot(paper.grid, curve, label=as_text(label or "model"), **style)
        if alpha:
            draw_band(ax, paper.grid, lower, upper, style["color"])
        heights += [*paper.heights, curve[-1]]
    estimator = "Turnbull" if fit.sample.y.kind.max() > 1 else "Kaplan-Meier"
    if fit.data.events:
        ax.plot([], [], "o", color="0.5", mfc="none", ms=3.5, label=estimator)
    low, high = min(*heights, max(heights) - 2) - 0.7, min(max(heights) + 0.7, 2.2)
    if new is not None:
        _draw_unseen(ax, fit, as_dataframe(new), np.linspace(low, high, 60), first, alpha, k + 1)
    shown = _SHARES[(low <= height(_SHARES)) & (height(_SHARES) <= high)]
    ax.set_yticks(height(shown), [f"{100 * share:.3g}%" for share in shown])
    among = f" of those alive at {first:,.4g}" * bool(first)
    ax.set(xlabel=response_label(fit.data), ylim=(low, high))
    ax.set_ylabel("Share below" if fit.data.is_measurement else f"Share failed{among}")
    log_axis(ax, "x")
    ax.grid(color="0.9")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=None if new is None else (1, 1))
    return ax


def _draw_unseen(
    ax: Axes, fit: Results, new: Any, heights: Floats, first: float, alpha: float | None, k: int
) -> None:
    """The times at which each row of `new` reaches these heights, in the styles from `k` on."""
    if len(new) > MAX_GROUPS:
        raise ValueError(f"new has {len(new):,} rows; choose at most {MAX_GROUPS} to draw.")
    asked: dict[str, Any] = {"q": -np.expm1(-np.exp(heights)), "given": first or None}
    for at in range(len(new)):
        row, style = new.iloc[[at]], line_style(k + at)
        curve = fit.get_prediction(row, **asked).summary_frame(alpha or 0.05)
        if curve["quantile"].isna().any():
            raise ValueError(f"Row {row.index[0]!r} of new lacks a covariate.")
        label = ", ".join(f"{v}: {row[v].iloc[0]}" for v in row if v in fit.design.variables)
        ax.plot(curve["quantile"], heights, label=as_text(f"{label or 'new'} (predicted)"), **style)
        if alpha:
            band = (
                curve["ci_lower"],
                curve["ci_upper"].replace(np.inf, 10 * curve["quantile"].max()),
            )
            ax.fill_betweenx(heights, *band, color=style["color"], alpha=0.15, linewidth=0)


def explanation(fit: Results, row: Any, *, ax: Axes | None = None) -> Axes:
    """Why one `row` is ranked where it is: a bar for each term of ``explain``, the largest
    first."""
    check_one_cause(fit)
    if len(frame := as_dataframe(row)) != 1:
        raise ValueError(f"row must be one row, such as new.iloc[[0]]; got {len(frame):,}.")
    parts = fit.explain(frame).iloc[0]
    if parts.empty or parts.isna().any():
        raise ValueError(
            "There is nothing to draw: the row lacks a covariate, or the fit has none."
        )
    parts = parts.sort_values(key=np.abs, ascending=False)
    parts = parts.rename(lambda name: _with_values(name, frame, fit.design.variables))
    if len(parts) > _MAX_BARS:
        largest, rest = parts.iloc[: _MAX_BARS - 1], parts.iloc[_MAX_BARS - 1 :]
        parts = pd.concat([largest, pd.Series({f"{len(rest)} other terms": rest.sum()})])
    values, log = np.append(parts, parts.sum()), fit.data.log
    ends, ax = np.exp(values) if log else values, plain_axes(ax, 1.3 + 0.3 * len(values))
    colours = [*(line_style(int(value < 0))["color"] for value in parts), "0.3"]
    bars = ax.barh(range(len(ends)), ends - log, 0.6, int(log), color=colours)
    ax.bar_label(bars, [f"{end:.2f}" if log else f"{end:+.3g}" for end in ends], padding=3)
    name_rows(ax, [*parts.index, "all together"])
    ax.axvline(float(log), **GUIDE)
    margin = 0.2 * max(np.ptp([*values, 0]), 0.01)
    low, high = min(*values, 0) - margin, max(*values, 0) + margin
    ax.set_xlim(*np.exp([low, high]) if log else (low, high))
    if log:
        log_axis(ax, "x")
    ax.set_xlabel(f"{ratio_label(fit) if log else 'Difference'} against the average fitted row")
    return ax


def _with_values(term: str, frame: pd.DataFrame, variables: Any) -> str:
    """Such as "age = 71" or "log(age) at 71"."""
    words = set(re.findall(r"[\w.]+", term)) | set(re.findall(r"`(.*?)`", term)) | {term}
    values = (frame[name].iloc[0] for name in variables if name in words and name in frame)
    words_of = (
        "missing" if pd.isna(v) else f"{v:.4g}" if isinstance(v, float) else v for v in values
    )
    shown = ", ".join(map(str, words_of))
    return f"{term} {'=' if term in variables else 'at'} {shown}" if shown else term


def decision_curve(
    validation: Validation, thresholds: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The net benefit of acting on the model's risks, beside acting on everyone and on no one.

    `validation` is the result of ``validate``, and `thresholds` are as for its ``decision_curve``.
    """
    if not isinstance(validation, Validation):
        raise TypeError("decision_curve takes the result of validate, such as fit.validate(cv=10).")
    table, ax = validation.decision_curve(thresholds), plain_axes(ax)
    for k, (time, part) in enumerate(table.groupby("time")):
        style, at = line_style(k), part["threshold"]
        ax.plot(at, part["net_benefit"], label=f"model, by {time:,.6g}", linewidth=2, **style)
        draw_band(ax, at, part["ci_lower"], part["ci_upper"], style["color"])
        ax.plot(at, part["treat_all"], label=f"everyone, by {time:,.6g}", linewidth=0.8, **style)
    ax.axhline(0, label="no one", **GUIDE)
    top = max(table["ci_upper"].max(), table["treat_all"].max(), 1e-6)
    ax.set(xlabel="Risk at which one would act", ylabel="Net benefit")
    ax.set_ylim(-0.15 * top, 1.05 * top)
    ax.legend(frameon=False, title="Act on")
    return ax

"""Whole histories against the estimates that assume no model: states, and counts of events."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from svcr_stats.plots.axes import plain_axes
from svcr_stats.plots.labels import as_text, response_label
from svcr_stats.plots.marks import draw_band, line_style
from svcr_stats.results.results import Results
from svcr_stats.validation.observed_curves import read_groups
from svcr_stats.validation.observed_histories import count_curves, state_curves


def states(fit: Results, *, given: float | None = None, ax: Axes | None = None) -> Axes:
    """The chance of each state among the fitted subjects, stacked, under Aalen-Johansen's steps.

    After late entry, choose a time `given` at which enough are at risk.
    """
    curves, ax = state_curves(fit.predictive_model, given), plain_axes(ax, width=7)
    names = [as_text(name) for name in fit.predictive_model.graph.states]
    colours = [line_style(k + k // 3)["color"] for k in range(len(names))]
    ax.stackplot(
        curves.grid, curves.model[::-1], labels=names[::-1], colors=colours[::-1], alpha=0.4
    )
    steps = ax.step(curves.times, np.cumsum(curves.observed[:0:-1], 0).T, "k", where="post", lw=0.7)
    steps[0].set_label("Aalen-Johansen")
    ax.set(xlabel=response_label(fit.data), xlim=curves.grid[[0, -1]])
    ax.set(ylabel="Chance of each state, stacked", ylim=(0, 1))
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    return ax


def mean_count(
    fit: Results,
    by: Any = None,
    *,
    cause: Any = None,
    given: float | None = None,
    alpha: float | None = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The mean number of events in each group of the fitted subjects, over Nelson-Aalen's steps.

    Where another event ends follow-up, name the repeated one as `cause`. The steps are then the
    mean arrivals in Aalen and Johansen's product. The other arguments are those of
    `survival_by_group`.
    """
    ax, model = plain_axes(ax), fit.predictive_model
    for k, (label, rows) in enumerate(read_groups(fit.sample, by).items()):
        curves, style = (
            count_curves(model, fit.sample.take(rows), cause, given, alpha or 0.05),
            line_style(k),
        )
        ax.plot(curves.grid, curves.model[0], label=as_text(label or "model"), lw=2, **style)
        ax.step(curves.times, curves.observed[0], where="post", color=style["color"], lw=0.7)
        if alpha:
            draw_band(ax, curves.grid, curves.model[1], curves.model[2], style["color"])
    ax.plot([], [], "k-", linewidth=0.7, label="Aalen-Johansen" if fit.causes else "Nelson-Aalen")
    of = "events" if cause is None else as_text(cause)
    ax.set(xlabel=response_label(fit.data), xmargin=0, ylabel=f"Mean count of {of}", ylim=(0, None))
    ax.legend(frameon=False, handlelength=3)
    return ax

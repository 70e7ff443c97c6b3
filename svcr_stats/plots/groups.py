"""Curves by group, over those that assume no model, with the numbers at risk."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.arguments import read_vector
from svcr_stats.data.status import find_cause
from svcr_stats.distributions.delta import limits
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.metrics.nonparametric import at_risk, turnbull
from svcr_stats.plots.axes import plain_axes
from svcr_stats.plots.labels import as_text, response_label, survival_label
from svcr_stats.plots.marks import draw_band, line_style
from svcr_stats.results.results import Results
from svcr_stats.samples.sample import Sample
from svcr_stats.validation.observed_curves import (
    expected_curve,
    observed_incidence,
    outliving,
    read_groups,
)

_POINTS = 101
_LINE_HEIGHT = 13  # of the numbers at risk, in points


def survival_by_group(
    fit: Results,
    by: Any = None,
    *,
    times: ArrayLike | None = None,
    given: float | None = None,
    alpha: float | None = 0.05,
    numbers_at_risk: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The model's survival in each group of the fitted rows, over Kaplan-Meier's or Turnbull's.

    Each group keeps its own covariates, so these curves are not adjusted; `marginal` is.

    Parameters
    ----------
    by : str or Series, optional
        A covariate of the model, or a value for each row of the data.
    times : array_like, optional
        Where the axis has its ticks and the numbers at risk. The curves end at the last.
    given : float, optional
        A time from which the curves start, among those who outlived it. After late entry, choose
        one at which each group has enough at risk.
    alpha : float or None
        Of the pointwise confidence bands; None for none.
    """
    groups = {("", label): (rows, None) for label, rows in read_groups(fit.sample, by).items()}
    ax = _draw(fit, groups, times, given, alpha, numbers_at_risk, ax)
    ax.set(ylabel=survival_label(fit), ylim=(0, 1.02))
    return ax


def cumulative_incidence(
    risks: Results,
    by: Any = None,
    *,
    cause: Any = None,
    times: ArrayLike | None = None,
    given: float | None = None,
    alpha: float | None = 0.05,
    numbers_at_risk: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The incidence of each cause, or of one `cause`, over Aalen-Johansen's curves.

    The other arguments are those of `survival_by_group`.
    """
    if not (causes := list(risks.causes)):
        raise ValueError("This plot is for competing risks: Surv(time, cause, censored=...).")
    shown = range(len(causes)) if cause is None else [find_cause(cause, causes)]
    groups = {
        (str(causes[k]) if cause is None else "", label): (rows, k)
        for k in shown
        for label, rows in read_groups(risks.sample, by).items()
    }
    ax = _draw(risks, groups, times, given, alpha, numbers_at_risk, ax)
    of = "" if cause is None else f" of {as_text(causes[shown[0]])}"
    ax.set(ylabel=f"Cumulative incidence{of}", ylim=(0, None))
    return ax


def _draw(
    fit: Results,
    curves: Mapping[tuple[str, str], tuple[Ints, int | None]],
    times: ArrayLike | None,
    given: float | None,
    alpha: float | None,
    numbers_at_risk: bool,
    ax: Axes | None,
) -> Axes:
    ticks = None if times is None else np.sort(read_vector(times, "times"))
    first = max(fit.data.origin, fit.data.first_entry) if given is None else float(given)
    grid = np.linspace(first, fit.follow_up if ticks is None else ticks[-1], _POINTS)
    if not grid[0] < min(grid[-1], fit.follow_up):
        raise ValueError("given must be before the last of times, and before the follow-up ends.")
    groups = {group for _, group in curves}
    ax = plain_axes(ax, 3.8 + 0.2 * (len(groups) + 1) * numbers_at_risk)
    parts = {}
    for k, (names, (rows, cause)) in enumerate(curves.items()):
        part = parts[names[-1]] = outliving(fit.predictive_model, fit.sample.take(rows), given)
        style, expected = line_style(k), expected_curve(fit.predictive_model, part, grid, cause)
        label = as_text(", ".join(filter(None, names)) or "model")
        seen = np.append(True, grid[:-1] < part.y.middle.max())  # to the group's own last time
        ax.plot(grid[seen], expected.value[seen], label=label, linewidth=2, **style)
        if alpha:
            z = critical_value(alpha, fit.predictive_model.prediction_df)
            low, high = limits(expected.value, expected.se, z, 0, 1)
            draw_band(ax, grid, low, high, style["color"], seen)
        estimator = draw_observed(ax, part, cause, grid[0], style["color"])
    ax.plot([], [], "k." if estimator == "Turnbull" else "k-", linewidth=0.7, label=estimator)
    ax.set(xlabel=response_label(fit.data), xlim=grid[[0, -1]])
    if ticks is not None:
        ax.set_xticks(ticks[ticks >= grid[0]])
    ax.legend(frameon=False, handlelength=3)
    if numbers_at_risk:
        _write_at_risk(ax, parts, grid, "Known above" if fit.data.is_measurement else "At risk")
    return ax


def draw_observed(ax: Axes, rows: Sample, cause: int | None, first: float, colour: Any) -> str:
    """Draw the curve that assumes no model, and return its name."""
    if cause is not None:
        steps, name = observed_incidence(rows, cause), "Aalen-Johansen"
    else:
        steps, name = turnbull(rows.y, rows.weights), "Kaplan-Meier"
        if rows.y.kind.max() > 1 and not rows.provenance.events_at_zero:
            ax.plot(steps.times, steps.values, ".", color=colour, markersize=5)
            return "Turnbull"
    ax.step([first, *steps.times], [steps.start, *steps.values], where="post", color=colour, lw=0.7)
    return name


def _write_at_risk(ax: Axes, groups: Mapping[str, Sample], grid: Floats, heading: str) -> None:
    ticks = np.array([t for t in ax.get_xticks() if grid[0] <= t <= grid[-1]])
    place: dict[str, Any] = {"textcoords": "offset points", "va": "top", "annotation_clip": False}
    side = {"xycoords": "axes fraction", "ha": "right", **place}
    ax.annotate(heading, (0, 0), (-20, -36), fontweight="bold", **side)
    for k, (label, rows) in enumerate(groups.items()):
        down = -36 - _LINE_HEIGHT * (k + bool(label))
        ax.annotate(as_text(label), (0, 0), (-20, down), **side)
        counts = at_risk(rows.y, rows.subjects, ticks)
        # Those who enter at the very first time are at risk from there.
        counts[ticks == grid[0]] = rows.subjects @ (rows.y.start <= grid[0])
        for time, count in zip(ticks, counts, strict=True):
            along = ("data", "axes fraction")
            ax.annotate(f"{count:,.0f}", (time, 0), (0, down), xycoords=along, ha="center", **place)

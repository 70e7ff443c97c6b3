"""Plots of predicted curves, and of how they agree with the data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import logit

from svcr_stats.data.arguments import check_whole
from svcr_stats.data.frames import as_dataframe
from svcr_stats.metrics.nonparametric import turnbull
from svcr_stats.plots.axes import log_axis, plain_axes
from svcr_stats.plots.groups import draw_observed
from svcr_stats.plots.labels import as_text, check_one_cause, response_label, survival_label
from svcr_stats.plots.marks import GUIDE, MARKERS, draw_band, line_style
from svcr_stats.predictions.requests import read_times
from svcr_stats.results.results import Results
from svcr_stats.samples.sample import Sample, as_new_groups
from svcr_stats.validation.observed_curves import expected_curve
from svcr_stats.validation.scores import Validation, quantile_groups

_MAX_CURVES = 10
_MAX_POINTS = 1000


def survival_curves(
    fit: Results,
    new: Any,
    *,
    times: ArrayLike | None = None,
    alpha: float | None = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """A curve for each row of `new`, at most ten, labelled by its index or by what differs.

    Pointwise confidence bands are drawn unless `alpha` is None.
    """
    grid = read_times(fit.data, times)
    grid = np.append(0, grid) if times is None and fit.data.log else grid
    ax = _curves(fit, new, "survival", grid, None, alpha, ax)
    ax.set(ylabel=survival_label(fit), ylim=(0, 1.02))
    return ax


def hazard_curves(
    fit: Results,
    new: Any,
    *,
    times: ArrayLike | None = None,
    cumulative: bool = False,
    cause: Any = None,
    alpha: float | None = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The hazard, or the `cumulative` hazard, drawn as by `survival_curves`.

    With competing risks it is that of `cause`, or else of all together.
    """
    quantity = "cumulative_hazard" if cumulative else "hazard"
    grid = read_times(fit.data, times)
    ax = _curves(fit, new, quantity, grid, cause, alpha, ax)
    words = quantity.replace("_", " ").capitalize() + f" of {cause}" * (cause is not None)
    ax.set(ylabel=as_text(words), ylim=(0, None))
    return ax


def _curves(
    fit: Results,
    new: Any,
    quantity: str,
    grid: Any,
    cause: Any,
    alpha: float | None,
    ax: Axes | None,
) -> Axes:
    frame = as_dataframe(new)
    if len(frame) > _MAX_CURVES:
        raise ValueError(f"new has {len(frame):,} rows; choose at most {_MAX_CURVES} to draw.")
    ax = plain_axes(ax)
    varying = [name for name in frame if name in fit.design.variables and frame[name].nunique() > 1]
    for k, label in enumerate(frame.index):
        if isinstance(frame.index, pd.RangeIndex) and 0 < len(varying) <= 3:
            label = ", ".join(f"{name}: {frame[name].iloc[k]}" for name in varying)
        predicted = fit.get_prediction(frame.iloc[[k]], times=grid, cause=cause, quantity=quantity)
        curve = predicted.summary_frame(alpha or 0.05)
        (line,) = ax.plot(grid, curve[quantity], label=as_text(label), **line_style(k))
        if alpha:
            draw_band(ax, grid, curve["ci_lower"], curve["ci_upper"], line.get_color())
    ax.set(xlabel=response_label(fit.data), xlim=grid[[0, -1]])
    if len(frame) > 1:
        ax.legend(frameon=False)
    return ax


def predictions(fit: Results, *, ax: Axes | None = None) -> Axes:
    """The fitted rows' observed values or intervals against their predicted medians.

    A triangle points the way that a censored value lies. At most 1,000 rows are drawn. On log
    time, medians beyond a hundred times the follow-up are drawn there.
    """
    check_one_cause(fit)
    sample = _thinned(fit.sample, _MAX_POINTS)
    y, predicted = sample.y, fit.predict(sample).to_numpy()
    capped = bool(sample.log and predicted.max() > 100 * fit.follow_up)
    predicted = np.minimum(predicted, 100 * fit.follow_up) if capped else predicted
    ax = plain_axes(ax)
    for kind, (label, marker) in enumerate([("exact", "o"), ("at least", "^"), ("at most", "v")]):
        if (rows := y.kind == kind).any():
            points = predicted[rows], y.middle[rows]
            ax.plot(*points, marker, ms=3.5, alpha=0.6, label=label, color=f"C{kind}")
    if (rows := y.kind == 3).any():
        spans = predicted[rows], y.lower[rows], y.upper[rows]
        ax.vlines(*spans, "C4", lw=1, alpha=0.5, label="between")
    ends = np.array([predicted.min(), predicted.max()])
    ax.plot(ends, ends, "k--", linewidth=1)
    if sample.log:
        log_axis(ax, "x")
        log_axis(ax, "y")
    if predicted.max() > fit.follow_up:
        label = "greatest value" if fit.data.is_measurement else "end of follow-up"
        ax.axvline(fit.follow_up, label=label, **GUIDE)
    ax.set_xlabel("Predicted median" + " (capped)" * capped)
    ax.set_ylabel(f"Observed {response_label(fit.data)}")
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def calibration(
    fit: Results | Validation, *, groups: int | None = None, ax: Axes | None = None
) -> Axes:
    """The mean predicted curve of each risk group, against Kaplan-Meier's or Turnbull's.

    The groups are quantiles of the fitted rows' predicted medians, so this is in-sample. Given
    the result of ``validate`` instead, it sets each group's observed risk against the predicted.
    """
    if isinstance(fit, Validation):
        return _validated(fit, 5 if groups is None else groups, ax)
    if fit.causes:
        raise ValueError(
            "With competing risks, plot the result of validate, or cumulative_incidence."
        )
    check_whole("groups", groups := 3 if groups is None else groups, 1)
    sample = as_new_groups(fit.predictive_model.only.as_fitted)
    score = fit.decision_function(sample).to_numpy().round(9)
    group = quantile_groups(score, sample.weights, groups)
    ax, first = plain_axes(ax), 0 if sample.log else sample.y.middle.min()
    grid = np.linspace(max(first, fit.data.first_entry), fit.follow_up, 200)
    for k in range(group.max() + 1):
        part, style = sample.take(np.flatnonzero(group == k)), line_style(k)
        label = f"group {k + 1}" if group.max() else "model"
        ax.plot(grid, expected_curve(fit.predictive_model, part, grid).value, label=label, **style)
        estimator = draw_observed(ax, part, None, grid[0], style["color"])
    ax.plot([], [], "k." if estimator == "Turnbull" else "k-", lw=0.7, label=estimator)
    ax.set(xlabel=response_label(fit.data), ylabel=survival_label(fit))
    ax.legend(frameon=False)
    return ax


def _validated(validation: Validation, groups: int, ax: Axes | None) -> Axes:
    table = validation.calibration(groups)
    ax = plain_axes(ax, 4.4, 4.8)
    for k, (time, part) in enumerate(table.groupby("time")):
        style, risk = line_style(k), part["predicted"]
        ax.plot(risk, part["observed"], marker=MARKERS[k % 8], label=f"by {time:,.6g}", **style)
        ax.vlines(risk, part["ci_lower"], part["ci_upper"], style["color"], lw=1)
    top = min(1.05 * np.nanmax(table[["predicted", "ci_upper"]]), 1)
    ax.plot([0, top], [0, top], **GUIDE)
    of = "" if validation.cause is None else f" of {as_text(validation.cause)}"
    ax.set(xlabel=f"Predicted risk{of}", ylabel="Observed risk", xlim=(0, top), ylim=(0, top))
    ax.legend(frameon=False, title=response_label(validation.data), handlelength=3)
    return ax


def probability(fit: Results, *, ax: Axes | None = None) -> Axes:
    """The fitted error distribution against a nonparametric estimate from the censored residuals.

    Both axes are on the logit scale. If it fits, the points lie along the line.
    """
    check_one_cause(fit)
    sample = as_new_groups(_thinned(fit.predictive_model.only.as_fitted, 5000))
    distribution = fit.distribution(sample)
    errors = distribution.residuals(sample.y)
    observed = turnbull(errors, sample.weights)
    before = np.append(1, observed.values[:-1])
    falls = before - observed.values > 1e-3 / sample.weights.sum()
    fitted = np.exp(distribution.errors.logcdf(observed.times[falls])).clip(1e-6, 1 - 1e-6)
    # After late entry the residuals show nothing below the first, so the model's share stands in.
    reached = np.exp(distribution.errors.logsf(errors.start.min()))
    seen = 1 - reached * (before + observed.values)[falls] / 2
    ax = plain_axes(ax)
    ax.plot(logit(fitted), logit(seen), "o", ms=3.5, alpha=0.7)
    ax.axline((logit(np.median(seen)),) * 2, slope=1, **GUIDE)
    ticks = np.array([1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 0.999])
    for axis, (low, high) in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
        shown = ticks[(low <= logit(ticks)) & (logit(ticks) <= high)]
        axis.set_ticks(logit(shown), [f"{100 * tick:g}%" for tick in shown])
    ax.set(xlabel="Share of errors below, by the model", ylabel="Share below, from the residuals")
    return ax


def _thinned(sample: Sample, most: int) -> Sample:
    if len(sample) <= most:
        return sample
    return sample.take(np.sort(np.random.default_rng(0).choice(len(sample), most, replace=False)))

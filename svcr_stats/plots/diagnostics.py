"""Plots that show where a fit is wrong, and which rows it leans on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.dtypes import read_column
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.metrics.nonparametric import at_risk, turnbull
from svcr_stats.plots.axes import log_axis, plain_axes
from svcr_stats.plots.labels import as_text, check_one_cause, ratio_label
from svcr_stats.plots.marks import GUIDE, draw_band, line_style
from svcr_stats.results.results import Results
from svcr_stats.samples.sample import Sample
from svcr_stats.validation.observed_curves import MAX_GROUPS, read_covariate

_MAX_POINTS, _BINS, _NAMED = 5000, 10, 3
_LEAST_AT_RISK = 10  # and as many events, before which a quantile is noise
_LEAST_EVENTS = 3  # so far, for the line itself


def residuals(
    fit: Results, variable: Any = None, *, type: str = "martingale", ax: Axes | None = None
) -> Axes:
    """Residuals against a covariate, or else the linear predictor, with their means in ten bins.

    Martingale residuals have mean zero everywhere if the covariate has the right form. For one
    that the model lacks, give a Series on the data's index.
    """
    check_one_cause(fit)
    check_choice("type", type, ("martingale", "deviance", "cox-snell", "response"))
    sample, values = fit.sample, fit.residuals(type).to_numpy()
    along = fit.decision_function().rename("Linear predictor") if variable is None else None
    column = read_covariate(sample, variable) if along is None else read_column(along, "")
    ax = plain_axes(ax)
    x = np.where(column.missing, np.nan, column.data.codes) if column.is_coded else column.numbers()
    if column.is_coded:
        ax.set_xticks(range(len(column.data.categories)), map(as_text, column.data.categories))
    step = len(x) // _MAX_POINTS + 1
    ax.plot(x[::step], values[::step], ".", color="0.6", markersize=3)
    is_discrete = len(np.unique(x)) <= 2 * _BINS
    bins = x if is_discrete else pd.qcut(x, _BINS, labels=False, duplicates="drop")
    for rows in pd.Series(x).groupby(bins).indices.values():
        weights = sample.weights[rows]
        mean = np.average(values[rows], weights=weights)
        sizes = weights if sample.weights_are_counts else weights**2
        se = np.sqrt(sizes @ (values[rows] - mean) ** 2) / weights.sum()
        ax.errorbar(np.average(x[rows], weights=weights), mean, 2 * se, fmt="ko", markersize=4)
    ax.axhline(0, **GUIDE)
    ax.set(xlabel=as_text(column.name), ylabel=f"{type.title()} residual")
    return ax


def influence(fit: Results, *, ax: Axes | None = None) -> Axes:
    """Each fitted row's Cook's distance, with the largest three named by their labels."""
    check_one_cause(fit)
    distance, ax = fit.influence()["cooks_d"], plain_axes(ax)
    largest = np.argsort(-distance.to_numpy())[:_MAX_POINTS]
    ax.vlines(largest, 0, distance.iloc[largest], "0.3", linewidth=0.8)
    for at in largest[:_NAMED]:
        name, top = as_text(distance.index[at]), (at, distance.iloc[at])
        ax.annotate(name, top, (0, 2), textcoords="offset points", ha="center")
    ax.set(xlabel="Fitted row", ylabel="Cook's distance", ylim=(0, 1.1 * distance.max()))
    return ax


@np.errstate(invalid="ignore")  # a curve of steps may never reach a share
def time_ratio(fit: Results, variable: str, *, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Whether a time ratio is the same for early and late events.

    For each level against the first, it is the ratio of the times by which each share has had the
    event. The thin line and its band come from Kaplan-Meier's curves of the levels' residuals, so
    they are adjusted for the other covariates. The thick line is the model's, which is flat unless
    the scale is bent or the spread varies. A number is split at its median. Under left or interval
    censoring the curves are Turnbull's, and have no band.

    The plot goes on while either level has events. Once the other's follow-up has ended short of a
    share, the ratio is known only to lie beyond the dotted line.
    """
    check_one_cause(fit)
    check_choice("The variable", variable, list(fit.design.variables))
    sample, log = fit.predictive_model.only.as_fitted, fit.data.log
    column = read_column(sample.variables()[variable], variable)
    levels = fit.design.variables[variable].levels
    if column.is_coded and not 1 < len(levels) <= MAX_GROUPS:
        raise ValueError(f"{variable!r} must have 2 to {MAX_GROUPS} levels to be drawn.")
    if levels:
        groups = {level: np.asarray(column.categories() == level) for level in levels}
    else:
        x = column.numbers()
        high = x > np.nanmedian(x)
        halves = [~high & ~column.missing, high]
        groups = {float(f"{np.median(x[half]):.3g}"): half for half in halves if half.any()}
    typical = {name: each.typical for name, each in fit.design.variables.items()} | {"(offset)": 0}
    shares, curves = np.arange(1, 100) / 100, {}
    for level, rows in groups.items():
        someone = fit.distribution(pd.DataFrame([typical | {variable: level}]))
        curves[level] = _quantiles(fit, sample.take(np.flatnonzero(rows)), someone, shares)
    (first, base), *others = curves.items()
    ax, z, shown = plain_axes(ax), critical_value(alpha), np.exp if log else np.asarray
    for k, (level, (model, observed, se, is_reached)) in enumerate(others):
        change, margin, style = observed - base[1], z * np.hypot(se, base[2]), line_style(k)
        model = np.where(np.isnan(change) | (is_reached + base[3] == 0), np.nan, model - base[0])
        bound = np.where(is_reached + base[3] == 1, change, np.nan)
        change[is_reached + base[3] < 2] = np.nan
        label = as_text(f"{level} against {first}")
        ax.plot(shares, shown(model), label=label, linewidth=2, **style)
        ax.plot(shares, shown(change), linewidth=0.8, **style)
        colour = style["color"]
        draw_band(ax, shares, shown(change - margin), shown(change + margin), colour)
        if np.isfinite(bound).any():
            side = "at least" if is_reached.sum() < base[3].sum() else "at most"
            ax.plot(shares, shown(bound), ":", color=colour, label=f"{side}, as follow-up ends")
    if not any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
        raise ValueError(f"No two levels of {variable!r} have {_LEAST_EVENTS} events to compare.")
    ax.plot([], [], "k-", linewidth=0.8, label="observed")
    ax.axhline(float(log), **GUIDE)
    if log:
        log_axis(ax, "y")
    ax.set_xlabel("Share below" if fit.data.is_measurement else "Share who have had the event")
    ax.set_ylabel(f"{ratio_label(fit) if log else 'Difference'}, by {as_text(variable)}")
    ax.legend(frameon=False, handlelength=3, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _quantiles(fit: Results, rows: Sample, someone: Distribution, shares: Floats) -> Floats:
    """Someone's quantiles by the model and by these rows' errors, with Greenwood's error; and
    whether the rows reach each. Where they do not, their last error stands in."""
    errors, g = fit.distribution(rows).residuals(rows.y), someone.errors
    curve = turnbull(errors, rows.weights)
    survival = curve.values * np.exp(g.logsf(errors.start.min()))
    at = np.searchsorted(-survival, shares - 1 - 1e-12).clip(max=len(survival) - 1)
    present = at_risk(replace(errors, lower=errors.middle), rows.counts, curve.times)
    hazards = 1 - curve.values / np.maximum(np.append(1, curve.values[:-1]), 1e-300)
    greenwood = np.cumsum(hazards / np.maximum(present * (1 - hazards), 1e-300))
    is_reached = survival[at] <= 1 - shares + 1e-12
    events = np.cumsum(hazards * present)[at]

    def scaled(error: Floats) -> Floats:
        response = someone.response(error[None])[0]
        return np.log(response) if someone.log else response

    expected = g.ppf(shares)
    se = (1 - shares) * np.sqrt(greenwood[at]) / np.exp(g.logpdf(expected))
    se *= (scaled(expected + 1e-4) - scaled(expected)) / 1e-4
    se[np.minimum(present[at], events) < _LEAST_AT_RISK] = np.nan
    has_band = fit.sample.y.kind.max() < 2 or rows.provenance.events_at_zero
    observed = scaled(np.where(is_reached, curve.times[at], errors.middle.max()))
    observed = np.where(events > _LEAST_EVENTS - 0.5, observed, np.nan)
    return np.array([scaled(expected), observed, se if has_band else np.nan * se, is_reached])

"""Plots of fits and comparisons. Each draws on `ax`, or on new axes, and returns the axes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from svcr_stats.bounds import Bounds
from svcr_stats.comparison import METRICS, Comparison
from svcr_stats.frames import as_dataframe
from svcr_stats.nonparametric import turnbull
from svcr_stats.options import check_choice, check_whole
from svcr_stats.sample import Sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "calibration",
    "coefficients",
    "comparison",
    "importance",
    "partial_effects",
    "predictions",
    "probability",
    "survival_curves",
    "tuning",
]

_MAX_CURVES = 10
_MAX_POINTS = 1000
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 1, "linestyle": "--", "zorder": 1}


def coefficients(fit: Any, *, alpha: float = 0.05, ax: "Axes | None" = None) -> "Axes":
    """The slopes with their confidence limits; on log time, as time ratios.

    `fit` may be a dict of fits, to draw them side by side.
    """
    fits = fit if isinstance(fit, Mapping) else {"": fit}
    logs = {each.data.log for each in fits.values()}
    if len(logs) != 1:
        raise ValueError("The fits must all be on one scale, log or not.")
    log, names = (
        logs.pop(),
        list(dict.fromkeys(n for f in fits.values() for n in f.params.index[1:])),
    )
    ax = _axes(ax, height=1.4 + min(0.22 * len(names) * len(fits) ** 0.6, 20))
    for k, (label, each) in enumerate(fits.items()):
        table = pd.concat([each.params, each.conf_int(alpha)], axis=1).reindex(names).to_numpy()
        place = np.arange(len(names)) + 0.6 * ((k + 0.5) / len(fits) - 0.5)
        value, low, high = (np.exp(table.clip(-50, 50)) if log else table).T
        _dots(ax, place, value, low, high, _text(label))
    _name_rows(ax, names)
    ax.axvline(float(log), **_GUIDE)
    ratio = "Time ratio" if next(iter(fits.values())).data.record.is_time else "Ratio"
    ax.set_xlabel(f"{ratio if log else 'Coefficient'} per unit, with {1 - alpha:.0%} limits")
    if log:
        _log_axis(ax, "x")
    if len(fits) > 1:
        ax.legend(frameon=False)
    return ax


def importance(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A kernel fit's held-out permutation importance, with one standard error either side."""
    if fit.importance is None:
        raise ValueError("This fit has no importance. For a linear fit, use plots.coefficients.")
    table = fit.importance.sort_values("importance", ascending=False)
    value, se = table["importance"], table["se"]
    ax = _axes(ax, height=1.4 + 0.25 * len(table))
    _dots(ax, np.arange(len(table)), value, value - se, value + se)
    _name_rows(ax, list(table.index))
    ax.axvline(0, **_GUIDE)
    ax.set_xlabel("Fall in held-out log-likelihood when permuted")
    return ax


def survival_curves(
    fit: Any,
    new: Any,
    *,
    times: ArrayLike | None = None,
    alpha: float | None = 0.05,
    ax: "Axes | None" = None,
) -> "Axes":
    """A curve for each row of `new`, at most ten, labelled by its index or by what differs.

    Pointwise confidence bands are drawn unless `alpha` is None.
    """
    frame = as_dataframe(new)
    if len(frame) > _MAX_CURVES:
        raise ValueError(f"new has {len(frame):,} rows; choose at most {_MAX_CURVES} to draw.")
    grid = fit.predict_survival(frame, times).columns.to_numpy()
    if times is None and fit.data.log:
        grid = np.append(0, grid)
    ax = _axes(ax)
    varying = [name for name in frame if name in fit.design.variables and frame[name].nunique() > 1]
    for k, label in enumerate(frame.index):
        if isinstance(frame.index, pd.RangeIndex) and 0 < len(varying) <= 3:
            label = ", ".join(f"{name} = {frame[name].iloc[k]}" for name in varying)
        curve = fit.get_prediction(frame.iloc[[k]], times=grid).summary_frame(alpha or 0.05)
        (line,) = ax.plot(grid, curve["survival"], label=_text(label))
        if alpha:
            _band(ax, grid, curve, line.get_color())
    ax.set(xlabel=_response(fit), ylabel="Survival probability", ylim=(0, 1.02), xlim=grid[[0, -1]])
    if len(frame) > 1:
        ax.legend(frameon=False)
    return ax


def predictions(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The fitted rows' observed values or intervals against their predicted medians.

    A triangle points the way that a censored value lies. At most 1,000 rows are drawn.
    """
    sample = _thinned(fit.sample, _MAX_POINTS)
    y, predicted = sample.y, fit.predict(sample).to_numpy()
    ax = _axes(ax)
    for kind, (label, marker) in enumerate([("exact", "o"), ("at least", "^"), ("at most", "v")]):
        if (rows := y.kind == kind).any():
            ax.plot(
                predicted[rows],
                y.middle[rows],
                marker,
                ms=3.5,
                alpha=0.6,
                label=label,
                color=f"C{kind}",
            )
    if (rows := y.kind == 3).any():
        ax.vlines(
            predicted[rows], y.lower[rows], y.upper[rows], "C4", lw=1, alpha=0.5, label="between"
        )
    ends = np.array([predicted.min(), predicted.max()])
    ax.plot(ends, ends, "k--", linewidth=1)
    if sample.log:
        _log_axis(ax, "x")
        _log_axis(ax, "y")
    ax.set(xlabel="Predicted median", ylabel=f"Observed {_response(fit)}")
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def calibration(fit: Any, *, groups: int = 3, ax: "Axes | None" = None) -> "Axes":
    """The mean predicted curve of each risk group, against Kaplan-Meier's or Turnbull's.

    The groups are quantiles of the fitted rows' predicted medians, so this is in-sample.
    """
    check_whole("groups", groups, 1)
    sample = _thinned(fit.sample, 20_000)
    score = fit.decision_function(sample).to_numpy().round(9)
    shares = np.arange(1, groups) / groups
    edges = np.quantile(score, shares, weights=sample.weights, method="inverted_cdf")
    group = np.unique(np.searchsorted(edges, score), return_inverse=True)[1]
    ax, stepped = _axes(ax), np.all(sample.y.kind <= 1)
    grid = np.linspace(0 if sample.log else sample.y.middle.min(), fit.follow_up, 200)
    for k in range(group.max() + 1):
        part = sample.take(np.flatnonzero(group == k))
        mean = np.average(fit.predict_survival(part, grid), axis=0, weights=part.weights)
        ax.plot(grid, mean, color=f"C{k}", label=f"group {k + 1}" if group.max() else "model")
        observed = turnbull(part.y, part.weights)
        if stepped:
            ax.step(
                [grid[0], *observed.times], [1, *observed.values], f"C{k}", where="post", lw=0.8
            )
        else:
            ax.plot(observed.times, observed.values, ".", color=f"C{k}", ms=5)
    ax.plot(
        [], [], "k-" if stepped else "k.", lw=0.8, label="Kaplan-Meier" if stepped else "Turnbull"
    )
    ax.set(xlabel=_response(fit), ylabel="Survival probability")
    ax.legend(frameon=False)
    return ax


def probability(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The fitted law of the errors against a nonparametric estimate from the censored residuals.

    Both axes are on the logit scale. If the law fits, the points lie along the line.
    """
    sample = _thinned(fit.sample, 5000)
    distribution = fit.distribution(sample)
    errors = Bounds(*distribution.error(np.column_stack([sample.y.lower, sample.y.upper])).T)
    observed = turnbull(errors, sample.weights)
    before = np.append(1, observed.values[:-1])
    falls = before - observed.values > 1e-3 / sample.weights.sum()
    fitted = np.exp(distribution.law.logcdf(observed.times[falls])).clip(1e-6, 1 - 1e-6)
    seen = 1 - (before + observed.values)[falls] / 2
    ax = _axes(ax)
    ax.plot(logit(fitted), logit(seen), "o", ms=3.5, alpha=0.7)
    ax.axline((logit(np.median(seen)),) * 2, slope=1, **_GUIDE)
    ticks = np.array([1e-4, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 0.999])
    for axis, (low, high) in ((ax.xaxis, ax.get_xlim()), (ax.yaxis, ax.get_ylim())):
        shown = ticks[(low <= logit(ticks)) & (logit(ticks) <= high)]
        axis.set_ticks(logit(shown), [f"{100 * tick:g}%" for tick in shown])
    ax.set(
        xlabel="Share of errors below, by the fitted law", ylabel="Share below, from the residuals"
    )
    return ax


def partial_effects(
    fit: Any,
    variable: str,
    *,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    ax: "Axes | None" = None,
) -> "Axes":
    """The median against one covariate, with its confidence limits.

    The other covariates are at their medians or commonest levels, or as given in `at`.
    """
    variables = fit.design.variables
    for name in (variable, *(at or ())):
        check_choice("The variable", name, list(variables))
    chosen = variables[variable]
    values = list(chosen.levels) or np.linspace(chosen.low, chosen.high, 100)
    typical = {name: each.typical for name, each in variables.items()} | dict(at or {})
    frame = fit.get_prediction(pd.DataFrame(typical | {variable: values})).summary_frame(alpha)
    ax = _axes(ax)
    if chosen.levels:
        place = np.arange(len(values))
        (dots,) = ax.plot(place, frame["median"], "o")
        ax.vlines(place, frame["ci_lower"], frame["ci_upper"], dots.get_color())
        ax.set_xticks(place, map(_text, values))
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        (line,) = ax.plot(values, frame["median"])
        _band(ax, values, frame, line.get_color())
    if fit.data.log:
        _log_axis(ax, "y")
    ax.set(xlabel=_text(variable), ylabel=f"Median {_response(fit)}")
    return ax


def tuning(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The cross-validated score against C, a line for each setting, with the choice ringed."""
    table = fit.tuning
    if table is None or "C" not in table:
        raise ValueError('C was not tuned for this fit. Fit with C="cv".')
    ax = _axes(ax)
    shown = [name for name in ("kernel", "degree", "gamma") if name in table]
    for key, rows in table.groupby(shown, dropna=False, sort=False) if shown else [((), table)]:
        parts = zip(shown, key, strict=True)
        label = ", ".join(v if n == "kernel" else f"{n} {v:.3g}" for n, v in parts if pd.notna(v))
        ax.plot(rows["C"], rows["score"], ".-", label=label or "candidates")
    best = table[table["chosen"]]
    ax.plot(best["C"], best["score"], "ko", ms=11, mfc="none", label="chosen")
    ax.set(xlabel="C", ylabel=f"Held-out {METRICS[fit.criterion]}", xscale="log")
    ax.legend(frameon=False, fontsize="small")
    return ax


def comparison(
    result: Comparison,
    metric: str = "loglik",
    *,
    reference: str | None = None,
    alpha: float = 0.05,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each model's held-out score less that of `reference`, with confidence limits."""
    differences = result.differences(reference, alpha)
    check_choice("metric", metric, list(differences.index.unique("metric")))
    rows = differences.loc[metric]
    ax = _axes(ax, height=1.4 + 0.3 * len(rows))
    _dots(ax, np.arange(len(rows)), rows["difference"], rows["lower"], rows["upper"])
    _name_rows(ax, list(rows.index))
    ax.axvline(0, **_GUIDE)
    rival = _text(reference or result.reference)
    better = "left" if metric in ("aae", "ibs") else "right"
    ax.set_xlabel(f"{METRICS[metric]} less that of {rival} ({better} is better)")
    return ax


def _axes(ax: "Axes | None", height: float = 3.8) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _dots(ax: "Axes", place: Any, value: Any, low: Any, high: Any, label: str = "") -> None:
    (dots,) = ax.plot(value, place, "o", label=label)
    ax.hlines(place, low, high, dots.get_color())


def _band(ax: "Axes", x: Any, frame: pd.DataFrame, colour: Any) -> None:
    ax.fill_between(x, frame["ci_lower"], frame["ci_upper"], color=colour, alpha=0.15, linewidth=0)


def _name_rows(ax: "Axes", names: list[str]) -> None:
    ax.set_yticks(range(len(names)), [_text(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def _log_axis(ax: "Axes", which: str) -> None:
    """A log scale labelled in plain numbers."""
    from matplotlib import ticker

    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = sorted(axis.get_view_interval())
    steps = (1.0, 2.0, 5.0) if high / low < 300 else (1.0,)
    axis.set_major_locator(
        ticker.LogLocator(subs=steps) if high / low > 8 else ticker.MaxNLocator(6)
    )
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def _thinned(sample: Sample, most: int) -> Sample:
    if len(sample) <= most:
        return sample
    return sample.take(np.sort(np.random.default_rng(0).choice(len(sample), most, replace=False)))


def _response(fit: Any) -> str:
    record = fit.data.record
    return _text(record.response) + (f" ({record.unit})" if record.unit else "")


def _text(label: object) -> str:
    """matplotlib reads $ as mathematics, and hides a legend's entry that starts with _."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text

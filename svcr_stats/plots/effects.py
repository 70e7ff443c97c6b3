"""Plots of what the covariates do."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from svcr_stats.data.arguments import check_choice
from svcr_stats.plots.axes import (
    GUIDE,
    as_text,
    draw_band,
    draw_dots,
    log_axis,
    name_rows,
    plain_axes,
    response_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    ax = plain_axes(ax, height=1.4 + min(0.22 * len(names) * len(fits) ** 0.6, 20))
    for k, (label, each) in enumerate(fits.items()):
        table = pd.concat([each.params, each.conf_int(alpha)], axis=1).reindex(names).to_numpy()
        place = np.arange(len(names)) + 0.6 * ((k + 0.5) / len(fits) - 0.5)
        value, low, high = (np.exp(table.clip(-50, 50)) if log else table).T
        draw_dots(ax, place, value, low, high, as_text(label), k)
    name_rows(ax, names)
    ax.axvline(float(log), **GUIDE)
    ratio = "Time ratio" if next(iter(fits.values())).data.provenance.is_time else "Ratio"
    ax.set_xlabel(f"{ratio if log else 'Coefficient'} per unit, with {1 - alpha:.0%} limits")
    if log:
        log_axis(ax, "x")
    if len(fits) > 1:
        ax.legend(frameon=False)
    return ax


def importance(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A kernel fit's held-out permutation importance, with one standard error either side."""
    if fit.importance is None or fit.importance["importance"].isna().all():
        raise ValueError(
            "Importance is for a kernel fit of up to 100 terms. Use plots.coefficients or "
            "plots.tuning."
        )
    table = fit.importance.sort_values("importance", ascending=False)
    value, se = table["importance"], table["se"]
    ax = plain_axes(ax, height=1.4 + 0.25 * len(table))
    draw_dots(ax, np.arange(len(table)), value, value - se, value + se)
    name_rows(ax, list(table.index))
    ax.axvline(0, **GUIDE)
    ax.set_xlabel("Fall in held-out log-likelihood when permuted")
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

    The other covariates are at their medians or commonest levels, or as given in `at`. A dashed
    line shows where medians pass the end of the data.
    """
    variables = fit.design.variables
    for name in (variable, *(at or ())):
        check_choice("The variable", name, list(variables))
    if variable in (at or ()):
        raise ValueError(f"at cannot hold {variable}, which is the variable that is drawn.")
    chosen = variables[variable]
    if not chosen.levels and np.isnan(chosen.low):
        raise ValueError(f"The model keeps no range or short list of levels for {variable}.")
    values = list(chosen.levels) or np.linspace(chosen.low, chosen.high, 100)
    typical = {name: each.typical for name, each in variables.items()} | dict(at or {})
    frame = fit.get_prediction(pd.DataFrame(typical | {variable: values})).summary_frame(alpha)
    if frame["median"].isna().all():
        unknown = [name for name, value in typical.items() if pd.isna(value)]
        raise ValueError(f"The model keeps no typical value of {', '.join(unknown)}. Give at.")
    ax = plain_axes(ax)
    if chosen.levels:
        place = np.arange(len(values))
        (dots,) = ax.plot(place, frame["median"], "o")
        ax.vlines(place, frame["ci_lower"], frame["ci_upper"], dots.get_color())
        ax.set_xticks(place, map(as_text, values))
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        (line,) = ax.plot(values, frame["median"])
        draw_band(ax, values, frame, line.get_color())
    if frame["extrapolated"].any():
        above = frame["median"].max() > fit.follow_up
        ax.axhline(fit.follow_up if above else fit.data.earliest, label="end of the data", **GUIDE)
        ax.legend(frameon=False)
    if fit.data.log:
        log_axis(ax, "y")
    ax.set(xlabel=as_text(variable), ylabel=f"Median {response_label(fit)}")
    return ax

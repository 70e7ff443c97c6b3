"""The median against one covariate or two, with the others held still."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from svcr_stats.data.arguments import check_choice
from svcr_stats.plots.axes import log_axis, plain_axes
from svcr_stats.plots.labels import as_text, check_one_cause, response_label
from svcr_stats.plots.marks import GUIDE, draw_band, line_style
from svcr_stats.results.results import Results

_POINTS = 100  # along a number
_MOST_CURVES = 8  # which is as many colours as there are


def partial_effects(
    fit: Results,
    variable: str | Sequence[str],
    *,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """The median against one covariate, with its confidence limits; or against a list of two.

    If one of a pair has a few levels there is a curve for each, and otherwise a map. The other
    covariates are at their medians or commonest levels, or as given in `at`. A dashed line shows
    where medians pass the end of the data.
    """
    check_one_cause(fit)
    variables = fit.design.variables
    drawn = variable.split(":") if isinstance(variable, str) else list(variable)
    drawn = [variable] if isinstance(variable, str) and variable in variables else drawn
    if len(drawn) not in (1, 2) or len(set(drawn)) < len(drawn):
        raise ValueError(f"Give one variable, or a list of two different ones; got {variable!r}.")
    for name in (*drawn, *(at or ())):
        check_choice("The variable", name, list(variables))
        if name in drawn and name in (at or ()):
            raise ValueError(f"at cannot hold {name}, which is the variable that is drawn.")
    grids = {name: _grid(fit, name) for name in drawn}
    if len(drawn) == 2 and len(grids[drawn[0]]) < len(grids[drawn[1]]):  # it gets the curves
        grids = dict(reversed(grids.items()))
    typical = {name: each.typical for name, each in variables.items()} | dict(at or {})
    rows = pd.DataFrame(
        typical
        | dict(pd.MultiIndex.from_product(grids.values(), names=list(grids)).to_frame(False))
    )
    (first, values), *second = grids.items()
    is_map = bool(second) and len(second[0][1]) > _MOST_CURVES
    frame = (
        fit.predict(rows).to_frame("median")
        if is_map
        else fit.get_prediction(rows).summary_frame(alpha)
    )
    if frame["median"].isna().all():
        unknown = [name for name, value in typical.items() if pd.isna(value)]
        raise ValueError(f"The model keeps no typical value of {', '.join(unknown)}. Give at.")
    ax = plain_axes(ax)
    ax.set_xlabel(as_text(first))
    places = _places(fit, first, values, ax.xaxis)
    if is_map:
        return _map(
            fit, places, *second[0], frame["median"].to_numpy().reshape(len(values), -1).T, ax
        )
    labels = [f"{name}: {level}" for name, levels in second for level in levels] or [""]
    for k, label in enumerate(labels):
        own, style = frame[k :: len(labels)], line_style(k)
        if variables[first].levels:
            dodged = places + 0.4 * ((k + 0.5) / len(labels) - 0.5) * np.diff(places).min(initial=1)
            ax.plot(dodged, own["median"], "o", color=style["color"], label=as_text(label))
            ax.vlines(dodged, own["ci_lower"], own["ci_upper"], style["color"])
            ax.margins(x=0.5 / len(values))
        else:
            ax.plot(places, own["median"], label=as_text(label), **style)
            draw_band(ax, places, own["ci_lower"], own["ci_upper"], style["color"])
    if is_outside := fit.data.is_outside(frame["median"].to_numpy()).any():
        above = frame["median"].max() > fit.follow_up
        ax.axhline(fit.follow_up if above else fit.data.earliest, label="end of the data", **GUIDE)
    if is_outside or second:
        ax.legend(frameon=False)
    if fit.data.log:
        log_axis(ax, "y")
    ax.set_ylabel(f"Median {response_label(fit.data)}")
    return ax


def _grid(fit: Results, name: str) -> Any:
    variable = fit.design.variables[name]
    if not variable.levels and np.isnan(variable.low):
        raise ValueError(
            f"The model keeps no range or short list of levels for {name}. Call get_prediction on "
            "the values that you want, and draw those."
        )
    return list(variable.levels) or np.linspace(variable.low, variable.high, _POINTS)


def _places(fit: Results, name: str, values: Any, axis: Any) -> Any:
    """Along an axis, on which any levels are named."""
    if not (variable := fit.design.variables[name]).levels:
        return values
    places = np.array(values, float) if variable.kind == "number" else np.arange(len(values))
    axis.set_ticks(places, list(map(as_text, values)))
    return places


def _map(fit: Results, across: Any, name: str, values: Any, medians: Any, ax: Axes) -> Axes:
    up, norm = _places(fit, name, values, ax.yaxis), LogNorm() if fit.data.log else Normalize()
    mesh = ax.pcolormesh(across, up, medians, norm=norm, rasterized=True)
    bar = ax.figure.colorbar(mesh, ax=ax, label=f"Median {response_label(fit.data)}")
    if fit.data.log:
        log_axis(bar.ax, "y")
    if medians.min() < fit.follow_up < medians.max():
        ax.contour(across, up, medians, [fit.follow_up], colors="white", linestyles="dashed")
    ax.set_ylabel(as_text(name))
    return ax

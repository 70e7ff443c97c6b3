"""Plots of what the covariates do."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svcr_stats.data.arguments import check_choice
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.plots.axes import as_ratios, log_axis, name_rows, plain_axes
from svcr_stats.plots.labels import as_text, captions, check_one_cause, ratio_label, response_label
from svcr_stats.plots.marks import GUIDE, draw_band, draw_dots, line_style
from svcr_stats.plots.tables import MAX_ROWS
from svcr_stats.results.results import Results


def coefficients(
    fit: Results | Mapping[str, Results], *, alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """The slopes with their confidence limits; on log time, as time ratios.

    `fit` may be a dict of fits, or have competing causes, to draw them side by side.
    """
    fits = fit if isinstance(fit, Mapping) else fit.causes or {"": fit}
    logs = {each.data.log for each in fits.values()}
    if len(logs) != 1:
        raise ValueError("The fits must all be on one scale, log or not.")
    log = logs.pop()
    names = list(dict.fromkeys(name for each in fits.values() for name in each.params.index[1:]))
    ax = plain_axes(ax, height=1.4 + min(0.22 * len(names) * len(fits) ** 0.6, 20))
    for k, (label, each) in enumerate(fits.items()):
        table = pd.concat([each.params, each.conf_int(alpha)], axis=1).reindex(names).to_numpy()
        place = np.arange(len(names)) + 0.6 * ((k + 0.5) / len(fits) - 0.5)
        value, low, high = (as_ratios(table) if log else table).T
        draw_dots(ax, place, value, low, high, as_text(label), k)
    shown = {name: caption for each in fits.values() for name, caption in captions(each).items()}
    name_rows(ax, [shown.get(name, name) for name in names])
    ax.axvline(float(log), **GUIDE)
    ax.set_xlabel(f"{ratio_label(next(iter(fits.values())))} per unit, with {1 - alpha:.0%} limits")
    if log:
        log_axis(ax, "x")
    if len(fits) > 1:
        ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def random_effects(fit: Results, grouping: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A caterpillar plot: each group's effect with its 95% limits, from the least to the greatest.

    `grouping` is one of the keys of the fit's ``random_effects``, if it has several.
    """
    check_one_cause(fit)
    if not (tables := fit.random_effects):
        raise ValueError("The fit has no groups. Add frailty(g) or strata(g) to its formula.")
    grouping = next(iter(tables)) if grouping is None and len(tables) == 1 else grouping
    check_choice("grouping", grouping, list(tables))
    table = tables[str(grouping)].sort_values("estimate")[["estimate", "ci_lower", "ci_upper"]]
    is_named, place = len(table) <= MAX_ROWS, np.arange(len(table))
    ax = plain_axes(ax, height=1.4 + 0.17 * len(table) if is_named else 5)
    value, low, high = (np.exp(table) if fit.data.log else table).to_numpy().T
    if is_named:
        draw_dots(ax, place, value, low, high)
        name_rows(ax, list(table.index))
    else:
        ax.hlines(place, low, high, "0.75", linewidth=0.6, rasterized=True)
        ax.plot(value, place)
        ax.set(yticks=[], ylim=(len(table), -1))
    ax.axvline(float(fit.data.log), **GUIDE)
    kind = ratio_label(fit) if fit.data.log else "Difference"
    ax.set_xlabel(f"{kind} against the average group, with 95% limits")
    ax.set_ylabel(as_text(grouping) + f" ({len(table):,} levels)" * (not is_named))
    if fit.data.log:
        log_axis(ax, "x")
    return ax


def marginal(effect: MarginalEffects, *, scale: str | None = None, ax: Axes | None = None) -> Axes:
    """The standardised curves of ``fit.marginal(variable, times=...)``, with their limits.

    With a `scale` of ``"difference"`` or ``"ratio"``, their contrasts over time are drawn instead.
    """
    table = effect.estimates if scale is None else effect.contrasts(scale=scale)
    quantity = table["quantity"].iloc[0]
    is_shown = (table["quantity"] == quantity) & table["estimate"].notna()
    if "cause" in table and table["cause"][is_shown].notna().any():  # and not all of them together
        is_shown &= table["cause"].notna()
    table = table[is_shown].sort_values("time", kind="stable")
    if table["time"].nunique() < 2:
        raise ValueError("Curves need two or more times. Give marginal a grid of them.")
    ax, keys = (
        plain_axes(ax),
        [
            key
            for key in ("subgroup", "level", "cause", "state")
            if key in table and table[key].notna().any()
        ],
    )
    prefixes = {
        "cause": "",
        "state": "",
        "subgroup": f"{effect.by}: ",
        "level": f"{effect.variable}: ",
    }
    for k, (_, curve) in enumerate(table.groupby(keys, sort=False)):
        label = ", ".join(f"{prefixes[key]}{curve[key].iloc[0]}" for key in prefixes if key in keys)
        ax.plot(curve["time"], curve["estimate"], label=as_text(label), lw=2, **line_style(k))
        draw_band(ax, curve["time"], curve["ci_lower"], curve["ci_upper"], line_style(k)["color"])
    is_share = effect.data.is_measurement and quantity == "survival"
    words = "share above" if is_share else quantity.replace("_", " ")
    ax.set(xlabel=response_label(effect.data), ylabel=f"Standardised {words}", xmargin=0)
    if scale is None:
        ax.set_ylim(0, 1.02 if quantity == "survival" else None)
    else:
        reference = f"{effect.variable}: {effect.estimates['level'][0]}"
        ax.set_ylabel(as_text(f"{words.capitalize()} {scale}, against {reference}"))
        ax.axhline(float(scale == "ratio"), **GUIDE)
        if scale == "ratio":
            log_axis(ax, "y")
    ax.legend(frameon=False, handlelength=3)
    return ax


def importance(fit: Results, *, ax: Axes | None = None) -> Axes:
    """A kernel fit's held-out permutation importance, with one standard error either side."""
    if fit.importance is None or fit.importance["importance"].isna().all():
        raise ValueError(
            "Importance is for a kernel that was fitted in memory, and if it is a fixed one, to "
            "100 terms or fewer. Use plots.coefficients or plots.tuning."
        )
    table = fit.importance.dropna(subset="importance").nlargest(MAX_ROWS, "importance")
    value, se = table["importance"], table["se"]
    ax = plain_axes(ax, height=1.4 + 0.25 * len(table))
    draw_dots(ax, np.arange(len(table)), value, value - se, value + se)
    name_rows(ax, list(table.index))
    ax.axvline(0, **GUIDE)
    ax.set_xlabel("Fall in held-out log-likelihood when permuted")
    return ax

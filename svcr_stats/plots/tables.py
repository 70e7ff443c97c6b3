"""Forest plots: a table of effects, drawn and written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from svcr_stats.data.arguments import check_choice
from svcr_stats.effects.marginal import MarginalEffects, quantity_words
from svcr_stats.plots.axes import as_ratios, log_axis, name_rows, plain_axes
from svcr_stats.plots.labels import as_text, captions, check_one_cause, ratio_label
from svcr_stats.plots.marks import GUIDE, draw_limits
from svcr_stats.results.results import Results
from svcr_stats.samples.sample import coefficient_terms

MAX_ROWS = 80
_REFERENCE, _HEADING = -1, -2  # in place of a p-value
_INTERACTION = "test of interaction"
_NUMBERS = ["estimate", "ci_lower", "ci_upper"]


def forest(
    fit: Results | MarginalEffects,
    *,
    terms: Sequence[str] | None = None,
    scale: str | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """A paper's table of effects: each with its limits drawn and written, and its p-value.

    On log time they are time ratios, and a factor's reference level has a row of its own. `terms`
    picks some of the formula's terms, by name.

    `fit` may also be the result of ``marginal``, with subgroups or without. Its contrasts are then
    drawn, as a `scale` of ``"difference"`` or ``"ratio"``, with any tests of interaction.
    """
    if isinstance(fit, MarginalEffects):
        if terms is not None or alpha not in (0.05, fit.alpha):
            raise ValueError("terms and alpha are for a fit. Give alpha to marginal itself.")
        return _of_contrasts(fit, scale or "difference", ax)
    if scale is not None:
        raise ValueError("scale is for the result of marginal.")
    check_one_cause(fit)
    columns = [fit.params, fit.pvalues, fit.conf_int(alpha)]
    table, log, shown = pd.concat(columns, axis=1)[1:], fit.data.log, captions(fit)
    if terms is not None:
        owners, wanted = [t.name for t in coefficient_terms(fit.design)], np.atleast_1d(terms)
        for name in wanted.tolist():
            check_choice("Each of terms", name, list(dict.fromkeys(owners)))
        table = table[np.isin(owners, wanted)]
    if not 0 < len(table) <= MAX_ROWS:
        raise ValueError(
            f"A forest plot takes 1 to {MAX_ROWS} slopes; got {len(table):,}. Pick with terms=."
        )
    by_place = getattr(fit.design, "references", {})
    references = {fit.design.columns[at]: name for at, name in by_place.items()}
    rows: list[tuple[Any, ...]] = []
    for name, (value, p, low, high) in table.iterrows():
        rows += [(references[name], 0, np.nan, np.nan, _REFERENCE)] if name in references else []
        rows.append((shown.get(name, name), value if low < high else np.nan, low, high, p))
    ax = _draw(rows, ratio_label(fit), log, alpha, ax)
    ax.set_xlabel(ratio_label(fit) + " (larger means longer)" * (not fit.data.is_measurement))
    return ax


def _of_contrasts(effect: MarginalEffects, scale: str, ax: Axes | None) -> Axes:
    table, is_ratio = effect.contrasts(scale=scale), scale == "ratio"
    if len(table) > MAX_ROWS:
        raise ValueError(f"A forest plot takes up to {MAX_ROWS} contrasts. Ask for fewer times.")
    with np.errstate(divide="ignore"):
        table[_NUMBERS] = np.log(table[_NUMBERS]) if is_ratio else table[_NUMBERS]
    table["what"] = [quantity_words(row) for row in table.to_dict("records")]
    rows: list[tuple[Any, ...]] = []
    tests = effect.interaction(scale).to_dict("records") if effect.by else []
    interactions = {quantity_words(test): test["p"] for test in tests}
    for what, part in table.groupby("what", sort=False):
        rows.append((what, np.nan, np.nan, np.nan, _HEADING))
        for row in part.to_dict("records"):
            name = f"{effect.by}: {row['subgroup']}" if effect.by else ""
            if not name or table["level"].nunique() > 1:
                name = ", ".join(filter(None, [name, str(row["level"])]))
            rows.append((name, *(row[column] for column in _NUMBERS), row["p"]))
        if what in interactions:
            rows.append((_INTERACTION, np.nan, np.nan, np.nan, interactions[what]))
    ax = _draw(rows, scale.capitalize(), is_ratio, effect.alpha, ax)
    level = table["level"][0] if table["level"].nunique() == 1 else "each level"
    against = f"{'over' if is_ratio else 'less'} {effect.estimates['level'][0]}"
    ax.set_xlabel(as_text(f"{effect.variable}: {level} {against}"))
    return ax


def _draw(rows: list[tuple[Any, ...]], kind: str, log: bool, alpha: float, ax: Axes | None) -> Axes:
    """Each row has a name, an estimate, its two limits and a p-value. With `log`, they are logs."""
    names, *numbers, pvalues = zip(*rows, strict=True)
    value, low, high = as_ratios(numbers) if log else np.array(numbers, float)
    ax, place = plain_axes(ax, height=1.2 + 0.27 * len(rows), width=7.5), np.arange(len(rows))
    draw_limits(ax, place, value, low, high, "k")
    low = np.maximum(low, 0) if log else low
    fills = ["w" if p == _REFERENCE else "k" for p in pvalues]
    ax.scatter(value, place, 28, fills, marker="s", edgecolors="k", zorder=3)
    name_rows(ax, list(names))
    ax.axvline(float(log), **GUIDE)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    if log:
        log_axis(ax, "x")
    lines = [(-1, f"{kind} ({100 * (1 - alpha):g}% limits)", "p")]
    for k, p in enumerate(pvalues):
        width = np.nan_to_num(high[k] - low[k], posinf=0) or 1
        digits = int(np.clip(1 - np.floor(np.log10(width)), 2, 6))
        text = "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(value[k], low[k], high[k], d=digits)
        text = "" if names[k] == _INTERACTION else text
        if p == _HEADING:
            ax.get_yticklabels()[k].set_fontweight("bold")
        elif p == _REFERENCE or np.isnan(p):
            lacking = "estimate" if np.isnan(value[k]) else "limits"
            lacking = "test" if names[k] == _INTERACTION else lacking
            lines.append((k, "reference" if p == _REFERENCE else f"no {lacking}", ""))
        else:
            lines.append((k, text, "<0.001" if p < 0.001 else f"{p:.3f}"))
    beside: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    beside |= {"va": "center", "annotation_clip": False}
    for k, text, p in lines:
        weight = "bold" if k < 0 else "normal"
        ax.annotate(text, (1, k), (8, 0), weight=weight, **beside)
        ax.annotate(p, (1, k), (200, 0), weight=weight, ha="right", **beside)
    return ax

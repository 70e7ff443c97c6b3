"""The marks and labels that the plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from svcr_stats.results.results import Results
from svcr_stats.samples.info import DataInfo

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 1, "linestyle": "--", "zorder": 1}
# Okabe and Ito's colours, which the colour-blind can tell apart. In grey, the dashes differ.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_DASHES = ((), (4, 1.5), (1, 1), (5, 1.2, 1, 1.2), (8, 2), (3, 1, 1, 1, 1, 1), (1, 2.5), (2, 2))
MARKERS = "osD^v<>P"


def line_style(k: int) -> dict[str, Any]:
    return {"color": _COLOURS[k % 8], "linestyle": (0, _DASHES[(k + k // 8) % 8])}


def plain_axes(ax: "Axes | None", height: float = 3.8, width: float = 6) -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_dots(
    ax: "Axes", place: Any, value: Any, low: Any, high: Any, label: str = "", k: int = 0
) -> None:
    (dots,) = ax.plot(value, place, MARKERS[k % 8], color=_COLOURS[k % 8], label=label)
    draw_limits(ax, place, value, low, high, dots.get_color())


def draw_limits(ax: "Axes", place: Any, value: Any, low: Any, high: Any, colour: Any) -> None:
    """A line between each pair. Where one is infinite, an arrow runs to that edge of the axes."""
    left, right = np.where(np.isinf([low, high]), value, [low, high])
    ax.hlines(place, left, right, colour)
    style = {"arrowstyle": "->", "color": colour, "linewidth": 1.2, "shrinkA": 0}
    for edge, end in enumerate([low, high]):
        for k in np.flatnonzero(np.isinf(end)):
            along = "axes fraction", "data"
            ax.annotate("", (edge, place[k]), (value[k], place[k]), along, "data", style)
            ax.margins(x=0.12)


def as_ratios(logs: Any) -> Any:
    """Small enough to draw. A limit of minus infinity stays, where it would have become 0."""
    return np.where(np.isinf(logs), logs, np.exp(np.clip(logs, -50, 50)))


def draw_band(ax: "Axes", x: Any, frame: pd.DataFrame, colour: Any) -> None:
    ax.fill_between(x, frame["ci_lower"], frame["ci_upper"], color=colour, alpha=0.15, linewidth=0)


def name_rows(ax: "Axes", names: list[str]) -> None:
    ax.set_yticks(range(len(names)), [as_text(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def log_axis(ax: "Axes", which: str) -> None:
    """A log scale labelled in plain numbers."""
    from matplotlib import ticker

    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = sorted(axis.get_view_interval())
    steps = (1.0, 2.0, 5.0) if high / low < 300 else (1.0,)
    axis.set_major_locator(
        ticker.LogLocator(subs=steps) if high / low > 8 else ticker.MaxNLocator(5, steps=[1, 2, 5])
    )
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def check_one_cause(fit: Results) -> None:
    if fit.causes:
        first = next(iter(fit.causes))
        raise ValueError(f"This plot is of one cause. Pass its fit, such as fit.causes[{first!r}].")


def captions(fit: Results) -> dict[str, str]:
    """Each column's name as a figure shows it."""
    design = fit.design
    return dict(zip(design.columns, getattr(design, "captions", design.columns), strict=True))


def response_label(data: DataInfo) -> str:
    provenance = data.provenance
    return as_text(provenance.response) + (f" ({provenance.unit})" if provenance.unit else "")


def survival_label(fit: Results) -> str:
    return "Share above" if fit.data.is_measurement else "Survival probability"


def ratio_label(fit: Results) -> str:
    """What a coefficient is shown as."""
    return (
        "Coefficient" if not fit.data.log else "Ratio" if fit.data.is_measurement else "Time ratio"
    )


def as_text(label: object) -> str:
    """matplotlib reads $ as mathematics, and hides a legend's entry that starts with _."""
    text = str(label).replace("$", r"\$")
    return " " + text if text.startswith("_") else text

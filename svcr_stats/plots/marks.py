"""The lines, dots and bands that the plots share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 1, "linestyle": "--", "zorder": 1}
# Okabe and Ito's colours, which the colour-blind can tell apart. In grey, the dashes differ.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_DASHES = ((), (4, 1.5), (1, 1), (5, 1.2, 1, 1.2), (8, 2), (3, 1, 1, 1, 1, 1), (1, 2.5), (2, 2))
MARKERS = "osD^v<>P"


def line_style(k: int) -> dict[str, Any]:
    return {"color": _COLOURS[k % 8], "linestyle": (0, _DASHES[(k + k // 8) % 8])}


def draw_dots(
    ax: Axes, place: Any, value: Any, low: Any, high: Any, label: str = "", k: int = 0
) -> None:
    ax.plot(value, place, MARKERS[k % 8], color=_COLOURS[k % 8], label=label)
    draw_limits(ax, place, value, low, high, _COLOURS[k % 8])


def draw_limits(ax: Axes, place: Any, value: Any, low: Any, high: Any, colour: Any) -> None:
    """A line between each pair. Where one is infinite, an arrow runs to that edge of the axes."""
    left, right = np.where(np.isinf([low, high]), value, [low, high])
    ax.hlines(place, left, right, colour)
    style = {"arrowstyle": "->", "color": colour, "linewidth": 1.2, "shrinkA": 0}
    for edge, end in enumerate([low, high]):
        for k in np.flatnonzero(np.isinf(end)):
            along = "axes fraction", "data"
            ax.annotate("", (edge, place[k]), (value[k], place[k]), along, "data", style)
            ax.margins(x=0.12)


def draw_band(ax: Axes, x: Any, low: Any, high: Any, colour: Any, where: Any = None) -> None:
    ax.fill_between(x, low, high, where, color=colour, alpha=0.15, linewidth=0)

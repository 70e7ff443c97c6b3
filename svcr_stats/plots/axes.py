"""The axes themselves: their size, scales and ticks."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from svcr_stats.plots.labels import as_text


def plain_axes(ax: Axes | None, height: float = 3.8, width: float = 6) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def as_ratios(logs: Any) -> Any:
    """Small enough to draw. A limit of minus infinity stays, where it would have become 0."""
    return np.where(np.isinf(logs), logs, np.exp(np.clip(logs, -50, 50)))


def name_rows(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), [as_text(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def log_axis(ax: Axes, which: str) -> None:
    """A log scale labelled in plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = sorted(axis.get_view_interval())
    steps = (1.0, 2.0, 5.0) if high / low < 300 else (1.0,)
    is_wide = high / low > 8
    major = ticker.LogLocator(subs=steps) if is_wide else ticker.MaxNLocator(5, steps=[1, 2, 5])
    axis.set_major_locator(major)
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())

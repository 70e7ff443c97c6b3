"""The points and the curve of a Weibull probability plot, on its own vertical scale."""

from typing import NamedTuple

import numpy as np

from svcr_stats.arrays import Floats, column_ranges
from svcr_stats.distributions.delta import limits
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.metrics.nonparametric import turnbull
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.limits import with_limits
from svcr_stats.predictions.quantities import Survival
from svcr_stats.predictions.requests import quantity_at, read_times
from svcr_stats.samples.sample import Sample
from svcr_stats.validation.observed_curves import expected_curve, outliving

_MAX_POINTS = 200  # of a group; more would only merge into a line


class Paper(NamedTuple):
    first: float  # the time that all the rows have outlived
    times: Floats
    heights: Floats  # of the points at those times
    grid: Floats
    curve: Floats  # a row of heights on the grid, and a row for each limit


def weibull_paper(model: PredictiveModel, rows: Sample, given: float | None, alpha: float) -> Paper:
    if not (model.data.log or model.data.earliest > 0):
        raise ValueError("Weibull paper is for a positive response.")
    given = None if given is None else read_times(model.data, given).item()
    rows = outliving(model, rows, given)
    first = max(0, model.data.first_entry) if given is None else given
    times, failed = _plotting_positions(rows, is_tied=bool(model.steps[0]))
    last = max(rows.y.middle.max(), times.max(initial=0))
    nearest = 0.8 * (times.min() - first) if len(times) else (last - first) / 10
    grid = first + np.geomspace(max(nearest, 1e-9 * last), last - first, 100)
    curve = height(_failed(model, rows, first, grid, alpha))
    return Paper(first, times, height(failed), grid, curve)


def height(failed: Floats) -> Floats:
    """``log(-log(1 - F))``, which for a Weibull distribution is linear in log time."""
    return np.asarray(np.log(-np.log1p(-np.clip(failed, 1e-300, 1 - 1e-15))))


def _plotting_positions(rows: Sample, is_tied: bool) -> tuple[Floats, Floats]:
    """Where visits or ties hide the order of events, the curve is known only after each step."""
    steps = turnbull(rows.y, rows.weights)
    before = np.append(1, steps.values[:-1])
    alive = steps.values if is_tied or rows.y.kind.max() > 1 else (before + steps.values) / 2
    falls = before - steps.values > 1e-3 * before / rows.weights.sum()
    at = np.flatnonzero(falls & (steps.times > 0) & (alive > 1e-9))
    if len(at) > _MAX_POINTS:
        heights = height(1 - alive[at])
        evenly = np.linspace(heights[0], heights[-1], _MAX_POINTS)
        at = at[np.unique(np.searchsorted(heights, evenly))]
    return steps.times[at], 1 - alive[at]


def _failed(
    model: PredictiveModel, rows: Sample, first: float, grid: Floats, alpha: float
) -> Floats:
    """The curve and its two limits. Rows that are all alike get those that allow for few events."""
    columns = (rows.X, rows.auxiliary, rows.offset[:, None])
    z = critical_value(alpha, model.prediction_df)
    if not first and not any(np.diff(column_ranges(each), axis=0).any() for each in columns):
        first_row = rows.part(slice(1))
        survival = quantity_at(model, Survival, first_row, grid[None], None, None)
        found = with_limits(model, survival, first_row, z)
        return 1 - np.vstack([found.estimate, found.ci_upper, found.ci_lower])
    alive = expected_curve(model, rows, np.append(first, grid))
    return np.array([1 - alive.value, *limits(1 - alive.value, alive.se, z, 0, 1)])[:, 1:]

"""The fitted subjects' states and counts of events: by the model, and by Aalen and Johansen."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.delta import limits
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.metrics.nonparametric import occupancy
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.quantities import Count, InState
from svcr_stats.predictions.requests import quantity_at
from svcr_stats.samples.pieces import at_landmarks
from svcr_stats.samples.sample import Sample, as_new_groups
from svcr_stats.validation.observed_curves import check_own_times, some_of

_POINTS, _MOST_SUBJECTS = 49, 500  # whose mean curve is then within about 0.01 of everyone's


class Curves(NamedTuple):
    grid: Floats
    model: Floats  # a row for each curve
    times: Floats
    observed: Floats


def state_curves(model: PredictiveModel, given: float | None) -> Curves:
    if len(model.graph.states) == 1:
        raise ValueError("Repeated events have one state. Draw their mean count instead.")
    people, grid, (times, chances, _) = _followed(model, model.sample, given)
    quantity = quantity_at(model, InState, people, grid[None], grid[0], None)
    values = replace(quantity, cause=0, causes=len(chances)).values(model, people)
    return Curves(
        grid, np.average(values, 0, people.weights).reshape(len(chances), -1), times, chances
    )


def count_curves(
    model: PredictiveModel, rows: Sample, cause: Any, given: float | None, alpha: float
) -> Curves:
    """The model's are the mean count and its two limits."""
    people, grid, (times, _, arrivals) = _followed(model, rows, given)
    quantity = quantity_at(model, Count, people, grid[None], grid[0], cause)
    mean = model.estimate(quantity, people, people.weights[None] / people.weights.sum())
    ends = limits(mean.value, mean.se, critical_value(alpha, model.prediction_df), 0, np.inf)
    counted = slice(None) if quantity.cause is None else model.graph.outcomes[[quantity.cause]]
    return Curves(
        grid, np.vstack([mean.value, *ends]), times, arrivals[counted].sum(0, keepdims=True)
    )


def _followed(
    model: PredictiveModel, rows: Sample, given: float | None
) -> tuple[Sample, Floats, Any]:
    """Those who are at risk at first; a grid of times; and what `occupancy` finds in all the
    rows."""
    check_own_times(model)
    rows, graph = model.at_ends_of_steps(rows.as_read), model.graph
    first = max(rows.y.start.min(), 0) if given is None else float(given)
    if not len(people := at_landmarks(rows, [first])):
        raise ValueError(f"No one is at risk at {first:g}. Choose another time as given.")
    codes = np.where(rows.y.exact, 0 if rows.causes is None else rows.causes.codes, -1)
    sources = np.zeros(len(rows), np.intp) if rows.state is None else rows.state
    targets = np.append(graph.outcomes, -1)[codes]
    found = occupancy(rows.y, rows.weights, sources, targets, len(graph.states), first)
    grid = np.linspace(first, rows.y.lower.max(), _POINTS)
    return as_new_groups(some_of(people, _MOST_SUBJECTS)), grid, found

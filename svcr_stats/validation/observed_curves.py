"""The fitted rows in groups, and the curve that a model expects of each group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.columns import Column
from svcr_stats.data.dtypes import read_column
from svcr_stats.distributions.cells import cumulative_hazard, incidence_in_cells
from svcr_stats.distributions.delta import Estimate
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.metrics.nonparametric import Steps, aalen_johansen
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.quantities import Incidence, Survival
from svcr_stats.predictions.requests import quantity_at
from svcr_stats.samples.sample import FIRST_STATE, Sample, as_new_groups

MAX_GROUPS = 8
# In a frailty's group of fewer, the effect holds so much of each row's own outcome that a curve
# made with it would be no check.
_LARGE_GROUP = 20
_MAX_ROWS = 2000  # of a group, whose mean curve is then within about 0.01 of the whole group's


def read_covariate(sample: Sample, by: Any) -> Column:
    """A covariate of the model by its name, or a Series with a value for each row of the data."""
    if isinstance(by, str):
        check_choice("The variable", by, list(sample.design.variables))
        return read_column(sample.variables()[by], by)
    if isinstance(by, pd.Series) and len(by) == sample.provenance.rows_given:
        by_place = by.iloc[sample.positions]
        aligned = by_place if by_place.index.equals(sample.index) else by.loc[sample.index]
        return read_column(aligned, "group")
    raise TypeError("Name a covariate of the model, or give a Series with a value for each row.")


def read_groups(sample: Sample, by: Any) -> dict[str, Ints]:
    """The rows of each level of a covariate, or of a Series on the data's index, by label."""
    if by is None:
        return {"": np.arange(len(sample))}
    column = read_covariate(sample, by)
    values = column.categories().remove_unused_categories()
    if len(values.categories) > MAX_GROUPS:
        raise ValueError(
            f"{column.name!r} has {len(values.categories):,} values, and a plot takes {MAX_GROUPS} "
            "groups. Give by a Series of bands, such as pd.cut makes."
        )
    levels = enumerate(values.categories)
    return {f"{column.name}: {level}": np.flatnonzero(values.codes == k) for k, level in levels}


def outliving(model: PredictiveModel, rows: Sample, given: float | None) -> Sample:
    """The rows that outlived `given`, as if they entered there."""
    check_own_times(model)
    if model.graph.is_history:
        raise ValueError("These rows go from state to state. Draw them with plots.states.")
    rows = model.at_ends_of_steps(rows)
    if given is None:
        return rows
    rows = rows.take(np.flatnonzero(rows.y.lower > given))
    if not len(rows):
        raise ValueError(f"In one of the groups, no row is known to outlive given={given:g}.")
    return replace(rows, y=rows.y.entering(np.maximum(rows.y.start, given)))


def some_of(rows: Sample, most: int) -> Sample:
    if len(rows) <= most:
        return rows
    return rows.take(np.random.default_rng(0).choice(len(rows), most, replace=False))


def check_own_times(model: PredictiveModel) -> None:
    if model.data.provenance.landmarks:
        pair = FIRST_STATE, model.graph.states[1]
        raise ValueError(
            "With landmarks, the fitted rows are those of each subject at each one. Pass their "
            f"fit, which is transitions[{pair[0]!r}, {pair[1]!r}]."
        )


def observed_incidence(rows: Sample, cause: int) -> Steps:
    """Aalen and Johansen's curve."""
    assert rows.causes is not None
    y = replace(rows.y, lower=rows.y.middle)  # an event at time 0 is left-censored
    return aalen_johansen(y, rows.weights, rows.causes.codes == cause)


def _small_groups_as_new(rows: Sample) -> Sample:
    levels = as_new_groups(rows).auxiliary.copy()
    for column in np.flatnonzero((levels == -1).all(axis=0)).tolist():
        own = rows.auxiliary[:, column]
        sizes = pd.Series(rows.subjects).groupby(own).transform("sum")
        levels[:, column] = np.where(sizes < _LARGE_GROUP, -1, own)
    return replace(rows, auxiliary=levels)


def expected_curve(
    model: PredictiveModel, rows: Sample, grid: Floats, cause: int | None = None
) -> Estimate:
    """Survival, or a cause's incidence, as Kaplan-Meier or Aalen-Johansen should find it in `rows`.

    That is the mean of the rows' curves. With late entry or pieces it is the curve of the mean
    hazard among those at risk, from ``grid[0]`` on.
    """
    if rows.y.entry is None:
        rows = _small_groups_as_new(rows)
    rows = some_of(rows, _MAX_ROWS)
    shares = rows.weights[None] / rows.weights.sum()
    if rows.y.entry is None:
        survival = quantity_at(model, Survival, rows, grid[None], None, None)
        quantity = survival if cause is None else survival.as_a(Incidence, cause=cause)
        return model.estimate(quantity, rows, shares).map(lambda values: values[0])
    watched = np.clip(grid, rows.y.start[:, None], rows.y.middle[:, None])
    share_of_cell = np.maximum(shares @ np.diff(watched) / np.diff(grid), 1e-300)

    def hazards(causes: Sequence[Distribution]) -> Floats:
        each = (np.diff(cumulative_hazard(c.log_survival, watched, None)) for c in causes)
        return np.hstack([steps * (np.diff(watched) > 0) / share_of_cell for steps in each])

    def curve(steps: Floats) -> Floats:
        total = np.cumsum(np.pad(steps.reshape(-1, len(grid) - 1), ((0, 0), (1, 0))), axis=1)
        if cause is None:
            return np.asarray(np.exp(-total.sum(axis=0)))
        return np.append(0, np.cumsum(incidence_in_cells(total[:, :-1], total[:, 1:], cause)))

    return model.estimate(hazards, rows, shares).map(curve)

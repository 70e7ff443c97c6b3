"""From the arguments that users give, to a `Quantity`."""

from dataclasses import replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, check_size
from svcr_stats.data import arguments
from svcr_stats.data.arguments import check_choice, read_numbers, read_probabilities, read_vector
from svcr_stats.data.frames import Frame, per_row
from svcr_stats.data.status import find_cause
from svcr_stats.distributions.cells import time_cells
from svcr_stats.exceptions import Unavailable
from svcr_stats.formula.evaluate import Evaluator
from svcr_stats.formula.reader import read_beside
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions import quantities
from svcr_stats.predictions.quantities import (
    QUANTITIES,
    Incidence,
    InState,
    Quantity,
    Risk,
    Survival,
)
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Rows

# What each argument asks for, where no quantity is named.
USUAL: dict[str, type[Quantity]] = {
    "within": Risk,
    "horizon": quantities.RestrictedMean,
    "q": quantities.Quantile,
    "times": Survival,
}


def check_units(data: DataInfo, **values: Any) -> None:
    """A duration is read in days, which must be known to be the response's unit."""
    for name, given in values.items():
        if not data.provenance.unit and given is not None and arguments.is_duration(given):
            raise ValueError(
                f"{name} is a duration, but the response was given as plain numbers. Give "
                f"{name} as numbers in the same unit."
            )


def read_times(data: DataInfo, times: Any) -> Floats:
    check_units(data, times=times)
    if times is None:
        return np.linspace(data.origin, data.follow_up, 101)[1:]
    return read_vector(times, "times")


def in_rows(model: PredictiveModel, new: Any, values: Any) -> Any:
    """Text is a column of `new`, or an expression in its columns. Anything else stands."""
    if not isinstance(values, str):
        return values
    if new is None:
        raise ValueError(f"To read {values!r}, give the table that holds it as new.")
    evaluator = Evaluator(frame := Frame(new), getattr(model.design, "functions", {}))
    column = read_beside(values, values, evaluator, np.ones(len(frame), bool))
    check_units(model.data, **{values: column})
    return read_numbers(column, values)


def per_subject(data: DataInfo, values: Any, rows: Rows, name: str) -> Floats:
    """One value, or one a row, as a column."""
    check_units(data, **{name: values})
    if np.size(values) > 1:
        values = per_row(values, len(rows.index), rows.index, name)
    return read_numbers(values, name)[:, None]


def choose(
    model: PredictiveModel, name: str | None, cause: Any, state: Any, at: dict[str, Any]
) -> type[Quantity]:
    """The quantity of this name, or else the one that the arguments `at` ask for."""
    if len(named := [argument for argument in USUAL if at[argument] is not None]) > 1:
        raise ValueError(f"Give {named[0]} or {named[1]}, but not both: each asks for a quantity.")
    if name is not None:
        check_choice("quantity", name, list(QUANTITIES))
        return QUANTITIES[name]
    if state is not None:
        return quantities.TimeInState if named == ["horizon"] else InState
    if not named and cause is None and not model.causes:
        return quantities.Median
    kind = USUAL[named[0] if named else "times"]
    return Incidence if kind is Survival and cause is not None else kind


def read_quantity(
    model: PredictiveModel,
    kind: type[Quantity],
    rows: Rows,
    given: Any,
    cause: Any,
    state: Any = None,
    **at: Any,
) -> Quantity:
    """`at` holds the user's times, q, horizon or within, each None if it was not given."""
    data, values = model.data, at.pop(kind.argument, None)
    for name in (name for name, value in at.items() if value is not None):
        takes = f"{kind.argument} in place of" if kind.argument else "no"
        raise ValueError(f'quantity="{kind.name}" takes {takes} {name}.')
    if kind.argument == "within" and values is None:
        raise TypeError(f'quantity="{kind.name}" needs within, the length of time to look ahead.')
    if kind.argument == "times":
        grid = read_times(data, values)[None]
    elif kind.argument == "q":
        grid = read_probabilities(0.5 if values is None else values, "q")[None]
    elif kind.argument:
        grid = per_subject(data, data.follow_up if values is None else values, rows, kind.argument)
    else:
        grid = np.full((1, 1), np.inf)
    return in_state(quantity_at(model, kind, rows, grid, given, cause), state)


def in_state(quantity: Quantity, state: Any) -> Quantity:
    if state is None:
        return quantity
    if not isinstance(quantity, InState):
        raise ValueError(f"The {quantity.name} takes no state. For an event, give its cause.")
    return replace(quantity, cause=find_cause(state, list(quantity.graph.states), "state"))


def quantity_at(
    model: PredictiveModel, kind: type[Quantity], rows: Rows, at: Floats, given: Any, cause: Any
) -> Quantity:
    """`at` has a row for all subjects or a row each. For a risk it counts from `given`."""
    data, place = model.data, model.place_of(cause)
    check_size(len(rows), at.shape[1])
    if (kind is Risk or kind.is_of_history) and (own := data.provenance.cause):
        raise ValueError(f"A risk needs every cause. Ask the whole fit, with cause={own!r}.")
    if kind.is_bounded and np.isposinf(at).any():
        raise ValueError(f"{kind.argument} must be finite: the data say nothing of the far tail.")
    if kind is quantities.Hazard and not all(each.has_density for each in model.transitions):
        raise Unavailable(
            "This model's curve is steps, which have no hazard. Ask for the cumulative one."
        )
    if place is not None and issubclass(kind, InState):
        raise ValueError("Give state or cause, but not both.")
    if place is not None and not (kind.takes_cause or kind is Risk):
        raise ValueError(f"The {kind.name} is for the first event of any cause, so give no cause.")
    since = None if given is None else per_subject(data, given, rows, "given")
    if kind.argument == "horizon" and since is not None and np.any(since > at):
        raise ValueError("horizon counts from the origin, so it cannot be before given.")
    edges = time_cells(data.origin, data.earliest, data.follow_up)
    quantity = kind(at, since, edges, model.graph, place)
    return _ahead(quantity, data) if kind.argument == "within" else quantity


def _ahead(risk: Quantity, data: DataInfo) -> Quantity:
    if np.any(risk.at < 0) or np.isinf(risk.at).any():
        raise ValueError("within must be a finite length of time, 0 or more.")
    risk = replace(risk, at=risk.at + (data.origin if risk.given is None else risk.given))
    return alive_at_first(risk if risk.cause is None else risk.as_a(Incidence), data)


def alive_at_first(risk: Quantity, data: DataInfo) -> Quantity:
    """A model may let a time be negative, but a unit is alive when it is new."""
    if data.log or data.is_measurement:
        return risk
    ages = np.zeros((1, 1)) if risk.given is None else risk.given
    return replace(risk, given=np.maximum(ages, 0))

"""Predictions averaged over a population, with their errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.data.arguments import check_choice, read_probabilities, read_vector
from svcr_stats.distributions.delta import Estimate, representatives
from svcr_stats.effects import populations
from svcr_stats.effects.levels import FittedLevels
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.effects.own_curves import WithOwnCurves
from svcr_stats.effects.populations import FittedCodes, Subgroups, level_codes, read_subgroups
from svcr_stats.formula.outcomes import read_others
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.models.predictive import PredictiveModel, Predicts
from svcr_stats.predictions import quantities
from svcr_stats.predictions.quantities import (
    Causes,
    Count,
    Incidence,
    InState,
    Quantile,
    Quantity,
    Risk,
    Subdistribution,
    Survival,
    TimeInState,
)
from svcr_stats.predictions.requests import USUAL, check_units, in_state, quantity_at, read_times
from svcr_stats.predictions.starting import at_start, until_next_event
from svcr_stats.samples.pieces import at_landmarks, first_pieces
from svcr_stats.samples.sample import Rows, Sample, as_new_groups
from svcr_stats.samples.since import in_columns_of

_GRADIENT_ROWS = 3000  # spread evenly over the predictions, they give a mean's gradient to 1%
_ROWS_OF_A_HISTORY = 100  # each of which costs as much as thirty of those


def marginal(
    model: PredictiveModel,
    variable: str,
    levels: Any,
    by: Any,
    refit: bool,
    data: Any,
    weights: Any,
    weight_type: str,
    asked: Mapping[str, Any],
) -> MarginalEffects:
    """`asked` holds the keywords of `standardise`."""
    if data is not None:
        reading = {"outcomes": False, "weights": weights, "weight_type": weight_type}
        people = read_others(model.design, model.data.provenance, data, **reading)
    elif weights is not None or weight_type != "auto":
        raise ValueError("weights and weight_type go with data. The fitted rows keep their own.")
    else:
        people = fitted_people(model, model.sample, asked["given"])
    settings = populations.set_to_levels(model, people, variable, levels)
    subgroups, of_fitted = read_subgroups(model, people, variable, by, is_fitted=data is None)
    if refit and model.rows is not None and model.design.variables[variable].levels:
        codes = level_codes(model.rows, variable, list(settings))
        subgroups = replace(subgroups, fitted=FittedCodes(codes, of_fitted))
    return standardise(model, people, variable, settings, subgroups, **asked)


def fitted_people(model: PredictiveModel, rows: Sample, given: Any) -> Sample:
    """Each subject's first row; or with landmarks, those at risk as they stood at `given`."""
    if landmarks := model.data.provenance.landmarks:
        return at_landmarks(
            rows, landmarks[:1] if given is None else read_times(model.data, given)[:1]
        )
    return first_pieces(rows)


def standardise(
    model: PredictiveModel,
    people: Sample,
    variable: str,
    settings: Mapping[Any, Rows],
    subgroups: Subgroups,
    *,
    quantity: str = "survival",
    given: Any = None,
    cause: Any = None,
    state: Any = None,
    istate: Any = None,
    since: Any = None,
    alpha: float = 0.05,
    **at: Any,
) -> MarginalEffects:
    """`settings` holds the rows of `people` with the variable at each level.

    Any frailty is averaged over, as for a new group.
    """
    if np.size(given) != 1 or np.size(istate) != 1 or np.size(since) != 1:
        raise ValueError("given must be one time, the same for all; and so with istate and since.")
    check_choice("quantity", quantity, list(quantities.QUANTITIES))
    kind, at = quantities.QUANTITIES[quantity], {k: v for k, v in at.items() if v is not None}
    kind = _of_history(model, kind, cause, state, at)
    starting = partial(at_start, model, new=None, istate=istate, since=since)
    alike = starting(people, given=given)[0]
    model = model if kind.is_of_history else until_next_event(model, alike)
    settings = {level: as_new_groups(rows, model.design) for level, rows in settings.items()}
    levels = FittedLevels.of(model, settings, subgroups)
    given = levels.start if levels and given is None and since is None else given
    alike, given = starting(people, given=given)
    settings = {k: replace(v, state=alike.state, since=alike.since) for k, v in settings.items()}
    asked = _quantities(model, people, kind, given, cause, state, at)
    first = -np.inf if (start := asked[0][1].given) is None else start.min()
    cells = list(product(subgroups.members, settings))
    curves, overlap = levels.with_own_curves(first) if levels else ([model] * len(cells), np.nan)
    means, is_extrapolated, profiles = {}, {}, {}
    for (subgroup, level), own in zip(cells, curves, strict=True):
        if own:
            population = _Population(own, settings[level], people, subgroups.members[subgroup])
            with np.errstate(invalid="ignore"):  # a hazard may be infinite at 0
                found = [(each, each.over(population)) for _, each in asked]
            means[subgroup, level] = _joined([mean for _, mean in found])
            for each, mean in found:
                if isinstance(each, Quantile):
                    profiles[subgroup, level] = each.profiles(population, mean)
            marks = [_is_extrapolated(model, own, each, mean.value) for each, mean in found]
            is_outside = model.data.has_outside(settings[level].X[:1000]).all()
            is_extrapolated[subgroup, level] = np.concatenate(marks) | is_outside
    log = model.data.log
    ranges = ([np.resize(end, (1, q.width)) for end in q.range(log)] for _, q in asked)
    known = next(iter(means.values()))
    unknown = known.each_through(known.value * np.nan, np.nan)  # for a level that a subgroup lacks
    return MarginalEffects(
        variable=variable,
        by=subgroups.name,
        has_own_curves=levels is not None,
        overlap=overlap,
        data=model.data,
        alpha=alpha,
        given=given,
        labels=_labels(asked, model.outcomes),
        istate=istate,
        means={cell: means.get(cell, unknown) for cell in cells},
        range=np.hstack([np.vstack(pair) for pair in ranges]),
        profiles=profiles,
        people=people,
        df=min(model.df, people.df),
        is_extrapolated={c: is_extrapolated.get(c, np.isnan(unknown.value)) for c in cells},
    )


def _labels(asked: list[tuple[str, Quantity]], causes: Sequence[Any]) -> pd.DataFrame:
    labels = []
    for name, each in asked:
        at = {"time": np.nan, "q": each.at[0]} if each.argument == "q" else {"time": each.at[0]}
        for k in range(each.causes):
            table = pd.DataFrame({"quantity": name, **at})
            if isinstance(each, InState):
                labels.append(table.assign(state=each.graph.states[(each.cause or 0) + k]))
                continue
            cause = None if each.cause is None else causes[each.cause + k]
            labels.append(table.assign(cause=cause) if causes else table)
    return pd.concat(labels)


def _is_extrapolated(
    model: PredictiveModel, own: Predicts, quantity: Quantity, values: Floats
) -> Bools:
    """Before the level's first event of the cause, or of any; and after its follow-up."""
    times, marks = values if quantity.argument == "q" else quantity.at[0], []
    for k in range(quantity.causes):
        marks.append(model.data.is_outside(times))
        if isinstance(own, WithOwnCurves) and not model.graph.is_timed:
            is_of_all = quantity.cause is None or isinstance(quantity, InState)
            curves = own.curves if is_of_all else [own.curves[(quantity.cause or 0) + k]]
            first, last = np.transpose([curve.span for curve in curves])
            marks[-1] |= (times < first.min()) | (times > last.max())
    return np.concatenate(marks)


def _of_history(
    model: PredictiveModel, kind: type[Quantity], cause: Any, state: Any, at: dict[str, Any]
) -> type[Quantity]:
    """In place of survival and risk, a history has its states' chances and their incidences."""
    if kind is Survival and (state is not None or (model.graph.is_history and "q" not in at)):
        return InState if cause is None or state is not None else Incidence
    if (
        model.graph.is_history
        and (kind.is_of_history or kind in (Risk, Survival))
        and "q" in at
        and len(at) > 1
    ):
        raise ValueError("In a history, a quantile is of the next event. Ask for it alone.")
    return Incidence if kind is Risk and model.graph.is_history else kind


def _quantities(
    model: PredictiveModel,
    people: Sample,
    named: type[Quantity],
    given: Any,
    cause: Any,
    state: Any,
    at: dict[str, Any],
) -> list[tuple[str, Quantity]]:
    """Each with the name that it is shown by. `at` holds the times, horizons and shares q."""
    name = named.name
    argument = "times" if named is Risk else named.argument
    if argument and argument not in at and not (at and named in (Survival, InState)):
        raise ValueError(
            f"Give {argument} for the {name}; or horizon or q, for a mean or a quantile."
        )
    if named is Risk and (own := model.data.provenance.cause):
        raise ValueError(
            "A risk needs every cause. Ask the whole fit: "
            f'risks.marginal(..., quantity="risk", cause={own!r}).'
        )
    check_units(model.data, horizon=at.get("horizon"))
    if model.place_of(cause) is not None and "q" in at and "times" not in at:
        raise ValueError(
            "A quantile is of the first event of any cause. For one cause, give times."
        )
    is_of_states = issubclass(named, InState) or model.graph.is_history
    usual = {"times": InState, "horizon": TimeInState} if is_of_states else {}
    kinds, asked = USUAL | usual | {argument: named}, []
    if "times" in at:
        times = read_times(model.data, at["times"])
        asked += _at_times(model, people, kinds["times"], times, given, cause)
    horizons = read_vector(at["horizon"], "horizon").tolist() if "horizon" in at else []
    columns = [("horizon", [[each]]) for each in horizons]
    columns += [("q", [read_probabilities(at["q"], "q").tolist()])] if "q" in at else []
    for key, values in columns + [("", [[np.inf]])] * (not argument):
        quantity = quantity_at(model, kinds[key], people, np.array(values), given, None)
        asked.append((quantity.name, quantity))
    every: dict[str, Any] = {"cause": 0, "causes": len(model.graph.states)}
    asked = [(name, replace(q, **every) if isinstance(q, InState) else q) for name, q in asked]
    return (
        asked
        if state is None
        else [(name, replace(in_state(q, state), causes=1)) for name, q in asked]
    )


def _at_times(
    model: PredictiveModel,
    people: Sample,
    kind: type[Quantity],
    times: Floats,
    given: Any,
    cause: Any,
) -> list[tuple[str, Quantity]]:
    """Of the one `cause`; or of each, and then of all together."""
    whole = quantity_at(model, Survival if kind is Risk else kind, people, times[None], given, None)
    places = range(len(model.outcomes)) if cause is None else [model.place_of(cause)]
    asked = [(kind.name, replace(whole, cause=k)) for k in places if kind.takes_cause]
    if places and kind in (Survival, Risk):  # incidences, which come together for the price of one
        incidences = quantity_at(model, Incidence, people, times[None], given, None)
        name = Incidence.name if kind is Survival else kind.name
        asked = [(name, replace(incidences, cause=places[0], causes=len(places)))]
    is_whole_wanted = not asked or (cause is None and kind not in (Incidence, Subdistribution))
    return asked + [(kind.name, whole.as_a(kind))] * is_whole_wanted


class _Population:
    """The rows `at` of the people, as they are in `setting`, with the curves of `model`."""

    def __init__(self, model: Predicts, setting: Rows, people: Sample, at: Ints) -> None:
        self.model, self.people, self.at = model, people, at
        self.rows, self.shares = setting.part(at), people.weights[at] / people.weights[at].sum()
        first = model.transitions[0]
        self.order, self.is_log = (
            first.location(in_columns_of(first.design, self.rows)),
            first.data.log,
        )

    def _alive(self, quantity: Quantity) -> list[Quantity]:
        """With `given`, each row counts by its chance of living that long, from any entry."""
        if (
            quantity.given is None
            or quantity.graph.is_timed
            or (isinstance(quantity, Count) and quantity.graph.can_repeat.any())
        ):
            return []
        since = None if self.people.y.entry is None else self.people.y.entry[self.at, None]
        return [quantity.as_a(Survival, at=quantity.given, given=since, cause=None)]

    def _averaged(self, quantity: Quantity, chances: list[Quantity]) -> tuple[Floats, ...]:
        """The mean; each row's values and chance; and the mean chance."""
        values, *each = (q.values(self.model, self.rows) for q in (quantity, *chances))
        alive = math.prod(each, start=np.ones((len(values), 1)))
        total = np.maximum(self.shares @ alive, 1e-300)
        change = self.shares @ (alive * (values - values[0])) / total  # none if all agree
        return values[0] + change, values, alive, total

    def value(self, quantity: Quantity) -> Floats:
        return self._averaged(quantity, self._alive(quantity))[0]

    def mean(self, quantity: Quantity, among: Quantity | None = None) -> Estimate:
        """Its error has two independent parts: the fit's, and that of who is in the population."""
        people, chances = self.people, self._alive(quantity) + ([among] if among else [])
        mean, values, alive, total = self._averaged(quantity, chances)
        sizes = np.minimum(values, 1 - values) if isinstance(quantity, Survival) else values
        count = _ROWS_OF_A_HISTORY if quantity.graph.is_history else _GRADIENT_ROWS
        chosen, parts = representatives(self.order, self.shares, alive * sizes, count)

        def departures(causes: Causes, at: Ints | slice = slice(None)) -> Floats:
            counts = math.prod(chance.take(chosen[at])(causes) for chance in chances)
            return np.asarray(counts * (quantity(causes) - mean) / total)

        of_fit = self.model.estimate(departures, self.rows.part(chosen), parts[None])
        influence = np.zeros((len(people), len(mean)))
        influence[self.at] = alive * (values - mean) / (total * people.counts[self.at].sum())
        loadings = np.hstack([of_fit.loadings[0], unit_totals(influence, people).T])
        return Estimate(mean, loadings, of_fit.own[0])


def _joined(parts: list[Estimate]) -> Estimate:
    return Estimate(
        np.concatenate([part.value for part in parts]),
        np.vstack([part.loadings for part in parts]),
        np.concatenate([part.own for part in parts]),
    )

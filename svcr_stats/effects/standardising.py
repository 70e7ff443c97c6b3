"""Predictions averaged over a population, with their errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from svcr_stats.predictions.quantities import Causes, Incidence, Quantile, Quantity, Risk, Survival
from svcr_stats.predictions.requests import USUAL, check_units, quantity_at, read_times
from svcr_stats.samples.pieces import first_pieces
from svcr_stats.samples.sample import Rows, Sample, as_new_groups

_GRADIENT_ROWS = 3000  # spread evenly over the predictions, they give a mean's gradient to 1%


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
        people = first_pieces(model.sample)
    settings = populations.set_to_levels(model, people, variable, levels)
    subgroups, of_fitted = read_subgroups(model, people, variable, by, is_fitted=data is None)
    if refit and model.rows is not None and model.design.variables[variable].levels:
        codes = level_codes(model.rows, variable, list(settings))
        subgroups = replace(subgroups, fitted=FittedCodes(codes, of_fitted))
    return standardise(model, people, variable, settings, subgroups, **asked)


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
    alpha: float = 0.05,
    **at: Any,
) -> MarginalEffects:
    """`settings` holds the rows of `people` with the variable at each level.

    Any frailty is averaged over, as for a new group.
    """
    settings = {level: as_new_groups(rows, model.design) for level, rows in settings.items()}
    levels = FittedLevels.of(model, settings, subgroups)
    given = levels.start if levels and given is None else given
    asked = _quantities(model, people, quantity, given, cause, at)
    since = -np.inf if (start := asked[0][1].given) is None else start.min()
    cells = list(product(subgroups.members, settings))
    curves, overlap = levels.with_own_curves(since) if levels else ([model] * len(cells), np.nan)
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
    ranges = ([np.broadcast_to(end, (1, q.width)) for end in q.range(log)] for _, q in asked)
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
        labels=_labels(asked, model.causes),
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
        if isinstance(own, WithOwnCurves):
            curves = own.curves if quantity.cause is None else [own.curves[quantity.cause + k]]
            first, last = np.transpose([curve.span for curve in curves])
            marks[-1] |= (times < first.min()) | (times > last.max())
    return np.concatenate(marks)


def _quantities(
    model: PredictiveModel, people: Sample, name: str, given: Any, cause: Any, at: dict[str, Any]
) -> list[tuple[str, Quantity]]:
    """Each with the name that it is shown by. `at` holds the times, horizons and shares q."""
    check_choice("quantity", name, list(quantities.QUANTITIES))
    named = quantities.QUANTITIES[name]
    at = {key: values for key, values in at.items() if values is not None}
    argument = "times" if named is Risk else named.argument
    if argument and argument not in at and not (at and named is Survival):
        raise ValueError(
            f"Give {argument} for the {name}; or horizon or q, for a mean or a quantile."
        )
    if named is Risk and (own := model.data.provenance.cause):
        raise ValueError(
            "A risk needs every cause. Ask the whole fit: "
            f'risks.marginal(..., quantity="risk", cause={own!r}).'
        )
    if np.size(given) != 1:
        raise ValueError("given must be one time, the same for all.")
    check_units(model.data, horizon=at.get("horizon"))
    if model.place_of(cause) is not None and "q" in at and "times" not in at:
        raise ValueError(
            "A quantile is of the first event of any cause. For one cause, give times."
        )
    kinds, asked = USUAL | {argument: named}, []
    if "times" in at:
        times = read_times(model.data, at["times"])
        asked += _at_times(model, people, kinds["times"], times, given, cause)
    horizons = read_vector(at["horizon"], "horizon").tolist() if "horizon" in at else []
    columns = [("horizon", [[each]]) for each in horizons]
    columns += [("q", [read_probabilities(at["q"], "q").tolist()])] if "q" in at else []
    for key, values in columns + [("", [[np.inf]])] * (not argument):
        quantity = quantity_at(model, kinds[key], people, np.array(values), given, None)
        asked.append((quantity.name, quantity))
    return asked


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
    places = range(len(model.causes)) if cause is None else [model.place_of(cause)]
    asked = [(kind.name, replace(whole, cause=k)) for k in places if kind.takes_cause]
    if places and kind in (Survival, Risk):  # incidences, which come together for the price of one
        incidences = quantity_at(model, Incidence, people, times[None], given, None)
        name = Incidence.name if kind is Survival else kind.name
        asked = [(name, replace(incidences, cause=places[0], causes=len(places)))]
    is_whole_wanted = not asked or (cause is None and kind is not Incidence)
    return asked + [(kind.name, whole.as_a(kind))] * is_whole_wanted


class _Population:
    """The rows `at` of the people, as they are in `setting`, with the curves of `model`."""

    def __init__(self, model: Predicts, setting: Rows, people: Sample, at: Ints) -> None:
        self.model, self.people, self.at = model, people, at
        self.rows, self.shares = setting.part(at), people.weights[at] / people.weights[at].sum()
        first = model.transitions[0]
        self.order, self.is_log = first.distribution(self.rows).location, first.data.log

    def _alive(self, quantity: Quantity) -> list[Quantity]:
        """With `given`, each row counts by its chance of living that long, from any entry."""
        if quantity.given is None:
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
        chosen, parts = representatives(self.order, self.shares, alive * sizes, _GRADIENT_ROWS)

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

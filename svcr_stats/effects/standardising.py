"""Predictions averaged over a population, with their errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.data.arguments import check_choice, read_vector
from svcr_stats.distributions.delta import Estimate, representatives
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.effects.levels import FittedLevels
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.effects.populations import Subgroups
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.predictions.quantities import HAZARDS, Quantity
from svcr_stats.samples.sample import Rows, Sample, as_new_groups

_GRADIENT_ROWS = 3000  # spread evenly over the predictions, they give a mean's gradient to 1%
# One cause's hazard is integrated at these squared shares of the time, as it may start steeply.
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


def standardise(
    fit: Any,
    people: Sample,
    variable: str,
    settings: Mapping[Any, Rows],
    subgroups: Subgroups,
    *,
    times: Any = None,
    horizon: Any = None,
    quantity: str = "survival",
    given: Any = None,
    cause: Any = None,
    alpha: float = 0.05,
) -> MarginalEffects:
    """`settings` holds the rows of `people` with the variable at each level.

    Any frailty is averaged over, as for a new group.
    """
    settings = {level: as_new_groups(rows, fit.design) for level, rows in settings.items()}
    levels = FittedLevels.of(fit, settings, subgroups)
    given = levels.start if levels and given is None else given
    asked = _quantities(fit, people, times, horizon, quantity, given, cause)
    since = -np.inf if (start := asked[0][1].given) is None else start.min()
    cells = list(product(subgroups.members, settings))
    models, overlap = levels.with_own_curves(since) if levels else ([fit] * len(cells), np.nan)
    means, is_extrapolated = {}, {}
    for (subgroup, level), model in zip(cells, models, strict=True):
        if model:
            average = _Average(fit, model, settings[level], people, subgroups.members[subgroup])
            means[subgroup, level] = _joined([average.of(name, each) for name, each in asked])
            marks = [_is_extrapolated(fit, model, each) for _, each in asked]
            is_outside = fit.data.has_outside(settings[level].X[:1000]).all()
            is_extrapolated[subgroup, level] = np.concatenate(marks) | is_outside
    ranges = (
        [np.broadcast_to(end, (1, q.width)) for end in q.limits_of_range(fit.data.log)]
        for _, q in asked
    )
    known = next(iter(means.values()))
    unknown = known.each_through(known.value * np.nan, np.nan)  # for a level that a subgroup lacks
    return MarginalEffects(
        variable=variable,
        by=subgroups.name,
        has_own_curves=levels is not None,
        overlap=overlap,
        data=fit.data,
        alpha=alpha,
        given=given,
        _labels=_labels(asked, list(getattr(fit, "causes", ()))),
        _means={cell: means.get(cell, unknown) for cell in cells},
        _range=np.hstack([np.vstack(pair) for pair in ranges]),
        _people=people,
        _df=min(fit._limits_df, people.df),
        _is_extrapolated={c: is_extrapolated.get(c, np.isnan(unknown.value)) for c in cells},
    )


def _labels(asked: list[tuple[str, Quantity]], causes: list[Any]) -> pd.DataFrame:
    labels = []
    for name, each in asked:
        for k in range(each.causes):
            cause = None if each.cause is None else causes[each.cause + k]
            table = pd.DataFrame({"quantity": name, "time": each.at[0]})
            labels.append(table.assign(cause=cause) if causes else table)
    return pd.concat(labels)


def _is_extrapolated(fit: Any, model: Any, quantity: Quantity) -> Bools:
    """Before the level's first event of the cause, or of any; and after its follow-up."""
    times, marks = quantity.at[0], []
    for k in range(quantity.causes):
        marks.append(fit.data.is_outside(times))
        if model is not fit:
            curves = model.curves if quantity.cause is None else [model.curves[quantity.cause + k]]
            first, last = np.transpose([curve.span for curve in curves])
            marks[-1] |= (times < first.min()) | (times > last.max())
    return np.concatenate(marks)


def _quantities(
    fit: Any, people: Sample, times: Any, horizon: Any, name: str, given: Any, cause: Any
) -> list[tuple[str, Quantity]]:
    """Each with the name that it is shown by."""
    check_choice("quantity", name, ["survival", "risk", *HAZARDS])
    if times is None and (horizon is None or name != "survival"):
        raise ValueError(f"Give times for the {name}, horizon for the restricted mean, or both.")
    if name == "risk" and (own := fit.data.provenance.cause):
        raise ValueError(
            "A risk needs every cause. Ask the whole fit: "
            f'risks.marginal(..., quantity="risk", cause={own!r}).'
        )
    if np.size(given) != 1:
        raise ValueError("given must be one time, the same for all.")
    asked, chosen = [], fit._cause(cause)
    causes = range(len(getattr(fit, "causes", ()))) if cause is None else [chosen]
    if times is not None:
        at, of_cause = fit._times(times)[None], name if name in HAZARDS else "incidence"
        shown = "incidence" if name == "survival" else name
        asked += [(shown, fit._quantity(of_cause, people, at, given, k)) for k in causes]
        if asked and of_cause == "incidence":  # which come together for the price of one
            asked = [(shown, replace(asked[0][1], causes=len(asked)))]
        if cause is None:
            of_all = name if name in HAZARDS else "survival"
            asked.append((name, fit._quantity(of_all, people, at, given)))
    if horizon is not None:
        fit._check_units(horizon=horizon)
        horizons = read_vector(horizon, "horizon")
        asked += [("rmst", fit._restricted_mean(people, each, given)) for each in horizons]
    return asked


class _Average:
    """Over the rows `at` of the people, as they are in `setting`, by the curves of `model`."""

    def __init__(self, fit: Any, model: Any, setting: Rows, people: Sample, at: Ints) -> None:
        self.fit, self.model, self.people, self.at = fit, model, people, at
        self.rows, self.shares = setting.part(at), people.weights[at] / people.weights[at].sum()
        self.order = fit._distributions(self.rows)[0].location

    @np.errstate(invalid="ignore")  # a hazard may be infinite at 0
    def of(self, name: str, quantity: Quantity) -> Estimate:
        if name == "cumulative_hazard":
            return self._cumulative_hazard(quantity)
        mean = self._mean(quantity)
        is_complement = name == "risk" and quantity.name == "survival"
        return mean.each_through(1 - mean.value, -1) if is_complement else mean

    def _cumulative_hazard(self, quantity: Quantity) -> Estimate:
        """That of the population, which is not the mean of its members'."""
        if quantity.cause is None:
            alive = self._mean(replace(quantity, name="survival"))
            with np.errstate(divide="ignore"):
                return alive.each_through(-np.log(alive.value), -1 / alive.value)
        start = 0.0 if quantity.given is None else quantity.given.item()
        spans, shares = np.maximum(quantity.at[0] - start, 0), (_NODES + 1) / 2
        nodes = start + np.outer(spans, shares**2).reshape(1, -1)
        hazard = self._mean(replace(quantity, name="hazard", at=nodes))
        weights = np.kron(np.diag(spans), _NODE_WEIGHTS * shares)
        return hazard.through(weights @ hazard.value, weights)

    def _mean(self, quantity: Quantity) -> Estimate:
        """Its error has two independent parts: the fit's, and that of who is in the population.

        With `given`, each row counts by its chance of living that long, from any entry. In a hazard
        it counts by its chance of still being at risk.
        """
        people, chances, alive_at = self.people, [], replace(quantity, name="survival", causes=1)
        if quantity.given is not None:
            since = None if people.y.entry is None else people.y.entry[self.at, None]
            chances.append(replace(alive_at, at=quantity.given, given=since))
        if quantity.name == "hazard":
            chances.append(alive_at)
        values, *each = (self.fit._values(q, self.rows, self.model) for q in (quantity, *chances))
        alive = math.prod(each, start=np.ones((len(values), 1)))
        total = np.maximum(self.shares @ alive, 1e-300)
        mean = (
            values[0] + self.shares @ (alive * (values - values[0])) / total
        )  # exact if all agree

        sizes = alive * (np.minimum(values, 1 - values) if quantity.name == "survival" else values)
        chosen, parts = representatives(self.order, self.shares, sizes, _GRADIENT_ROWS)

        def departures(causes: Sequence[Distribution], at: Ints | slice = slice(None)) -> Floats:
            counts = math.prod(chance.take(chosen[at])(causes) for chance in chances)
            return np.asarray(counts * (quantity(causes) - mean) / total)

        of_fit = self.model._estimate(departures, self.rows.part(chosen), parts[None])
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

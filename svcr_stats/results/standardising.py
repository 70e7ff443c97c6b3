"""Predictions averaged over a population, with their errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.arguments import check_choice, read_vector
from svcr_stats.data.sample import Rows, Sample, as_new_groups
from svcr_stats.error_model.predictive import Distribution
from svcr_stats.error_model.quantities import HAZARDS, Quantity
from svcr_stats.inference.delta import Estimate, representatives
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.results.marginal import MarginalEffects
from svcr_stats.results.own_curves import WithOwnCurves, fit_own_curve, joint_roots
from svcr_stats.results.populations import Subgroups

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
    asked = _quantities(fit, people, times, horizon, quantity, given, cause)
    settings = {level: as_new_groups(rows, fit.design) for level, rows in settings.items()}
    since = -np.inf if (start := asked[0][1].given) is None else start.min()
    models, estimates = _models(fit, list(settings), subgroups, since), {}
    for (subgroup, level), model in models.items():
        at = subgroups.members[subgroup]
        average = _Average(fit, model, settings[level], people, at)
        estimates[subgroup, level] = _joined([average.of(name, each) for name, each in asked])
    causes, labels = list(getattr(fit, "causes", ())), []
    for name, each in asked:
        for k in range(each.causes):
            of_cause = (
                {"cause": None if each.cause is None else causes[each.cause + k]} if causes else {}
            )
            labels.append(pd.DataFrame({"quantity": name, "time": each.at[0], **of_cause}))
    ranges = (
        [np.broadcast_to(end, (1, q.width)) for end in q.limits_of_range(fit.data.log)]
        for _, q in asked
    )
    spans = [
        (-np.inf, np.inf),
        *(c.span for m in models.values() if m is not fit for c in m.curves),
    ]
    return MarginalEffects(
        variable=variable,
        by=subgroups.name,
        has_own_curves=any(model is not fit for model in models.values()),
        data=fit.data,
        alpha=alpha,
        given=given,
        _labels=pd.concat(labels),
        _means=estimates,
        _range=np.hstack([np.vstack(pair) for pair in ranges]),
        _people=people,
        _df=min(fit._limits_df, people.df),
        _span=(max(first for first, _ in spans), min(last for _, last in spans)),
        _is_outside=any(fit.data.has_outside(rows.X[:1000]).all() for rows in settings.values()),
    )


def _quantities(
    fit: Any, people: Sample, times: Any, horizon: Any, name: str, given: Any, cause: Any
) -> list[tuple[str, Quantity]]:
    """Each with the name that it is shown by."""
    check_choice("quantity", name, ["survival", "risk", *HAZARDS])
    if times is None and (horizon is None or name != "survival"):
        raise ValueError(f"Give times for the {name}, horizon for the restricted mean, or both.")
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


def _models(
    fit: Any, levels: Sequence[Any], subgroups: Subgroups, given: float
) -> dict[tuple[Any, Any], Any]:
    """For each subgroup and level. Only the fit itself can speak of a level that no row has."""
    cells, codes = list(product(subgroups.members, levels)), subgroups.fitted
    if codes is None or not np.isin(np.arange(len(levels)), codes.levels).all():
        return dict.fromkeys(cells, fit)
    cell, count = codes.subgroups * len(levels) + codes.levels, len(fit._fits)
    cell[(codes.subgroups < 0) | (codes.levels < 0)] = -1
    curves = [
        fit_own_curve(fit, k, cell == c, given) for c in range(len(cells)) for k in range(count)
    ]
    roots, cuts = joint_roots(curves), (slice(k, k + count) for k in range(0, len(curves), count))
    return {
        c: WithOwnCurves(fit, curves[cut], roots[cut]) for c, cut in zip(cells, cuts, strict=True)
    }


class _Average:
    """Over the rows `at` of the people, as they are in `setting`, by the curves of `model`."""

    def __init__(self, fit: Any, model: Any, setting: Rows, people: Sample, at: Ints) -> None:
        self.fit, self.model, self.people, self.at = fit, model, people, at
        self.rows, self.shares = setting.part(at), people.weights[at] / people.weights[at].sum()
        self.order = fit._distributions(self.rows)[0].location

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
        people, chances = self.people, []
        if quantity.given is not None:
            since = None if people.y.entry is None else people.y.entry[self.at, None]
            chances.append(replace(quantity, name="survival", at=quantity.given, given=since))
        if quantity.name == "hazard":
            chances.append(replace(quantity, name="survival"))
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

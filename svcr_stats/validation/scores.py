"""How well a fit predicts other data: discrimination, overall error and calibration."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import ndtri

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.data.arguments import check_choice, check_whole, read_probabilities
from svcr_stats.data.status import find_cause
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions.delta import limits
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.effects.overlap import confounders
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.inference.sandwich import meat
from svcr_stats.metrics import influence
from svcr_stats.metrics.censoring import CensoringModel, Followed
from svcr_stats.metrics.influence import Outcomes, Score
from svcr_stats.metrics.nonparametric import at_risk, inverse_chance
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.quantities import Incidence, Risk, Survival
from svcr_stats.predictions.requests import alive_at_first, quantity_at, read_times
from svcr_stats.samples.bounds import ROUND_OFF, Bounds
from svcr_stats.samples.description import data_lines
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.pieces import since_entry
from svcr_stats.samples.sample import Sample
from svcr_stats.tables.shown import ShownAsSummary, Summary
from svcr_stats.validation.held_out import HeldOut

# Each measure's name in the summary, and the range that its limits keep to.
_MEASURES = {
    "concordance": ("Harrell's C", 0, 1),
    "uno": ("Uno's C", 0, 1),
    "auc": ("AUC", 0, 1),
    "brier": ("Brier score", 0, 1),
    "null_brier": ("Brier, null model", 0, 1),
    "scaled_brier": ("Scaled Brier", -np.inf, 1),
    "calibration_slope": ("Calibration slope", -np.inf, np.inf),
    "observed_over_expected": ("Observed / expected", 0, np.inf),
}


def validate(held: HeldOut, times: Any, alpha: float, censoring: str) -> "Validation":
    check_choice("censoring", censoring, ["auto", "independent"])
    whole, rows = held.whole, held.whole.at_ends_of_steps(held.rows)
    cause, given = held.scoring.cause, held.scoring.given
    at, counted = _of_cause(whole, rows, cause)
    y, weights = replace(rows.y, upper=np.where(counted, rows.y.upper, np.inf)), rows.weights
    if not np.isfinite(y.upper).any():
        raise ValueError("These data have no events to validate on. Check the status's coding.")

    def score(model: PredictiveModel) -> Floats:
        fitted = model.transitions[at or 0]
        return np.asarray(fitted.location(rows) / fitted.distribution(rows).scale.mean())

    result = partial(
        Validation, data=held.read, alpha=alpha, cause=cause, given=given, folds=held.folds
    )
    if np.any(y.kind > 1):
        if times is not None:
            raise ValueError(
                "Left or interval censoring hides who has had the event by a time. Leave out times."
            )
        scores = {
            ("concordance", np.nan): influence.concordance(y, held.ranks(score), (weights, weights))
        }
        scores |= _over_all_times(held, at or 0)
        return result(_table(scores, rows, alpha), _predictions=None)
    seen, start = rows.any_cause, None if given is None else np.full((1, 1), given)
    if given is not None:
        rows, seen = replace(rows, y=rows.y.entering(None)), seen.entering(None)
    elif y.entry is not None:
        seen, start = since_entry(seen)
    if times is None:
        times = np.quantile(seen.lower[counted & y.exact], 0.5, method="lower")
    grid = np.unique(read_times(whole.data, times))
    if given is not None and grid[0] <= given:
        raise ValueError("times count from the origin, so they must come after given.")
    seen, counted = seen.tied(grid), counted & seen.exact
    quantity = quantity_at(whole, Survival, rows, grid[None], None, None)
    ends = (
        _last_step_end(quantity.at, *whole.steps) if rows.y.entry is None else quantity.at + start
    )
    quantity = quantity.as_a(Risk if at is None else Incidence, at=ends, given=start, cause=at)
    by_model = {
        m: alive_at_first(replace(quantity, graph=m.graph), m.data).values(m, rows)
        for m in held.models
    }
    risks = held.each(lambda model, own: by_model[model][own])
    ranks = [held.ranks(partial(_column, by_model, k)) for k in range(len(grid))]
    # After late entry, a row's place in the order depends on its age at entry too.
    is_by_risk = start is not None or whole.graph.is_timed
    orders = [-each for each in ranks] if is_by_risk else [held.ranks(score)] * len(grid)
    model = _censoring_model(rows, seen, risks[:, -1], grid[-1]) if censoring == "auto" else None
    followed = Followed(seen, weights, model.cox.relative if model else None)
    of_cause = replace(seen, upper=np.where(counted, seen.upper, np.inf))
    harrell = influence.concordance(of_cause, orders[-1], (weights, weights))
    scores = {("concordance", np.nan): harrell}
    for time, risk, rank, order in zip(grid, risks.T, ranks, orders, strict=True):
        outcomes = Outcomes(followed, counted, time, model)
        found = {"uno": outcomes.uno(order, counted), "auc": outcomes.auc(rank)}
        scores |= {(name, time): each for name, each in (found | _of_risks(outcomes, risk)).items()}
    predictions = _Predictions(rows, followed, model, counted, pd.DataFrame(risks, columns=grid))
    return result(_table(scores, rows, alpha), _predictions=predictions)


def _last_step_end(times: Floats, step: float, later: float) -> Floats:
    """Rounded times show who has had the event only at the end of a step."""
    return times - (times * (1 + ROUND_OFF) - later) % step if step else times


def _censoring_model(rows: Sample, y: Bounds, risk: Floats, until: float) -> CensoringModel | None:
    """On the covariates and the predicted risk, which holds any stratum and age at entry."""
    ranks = ndtri((pd.Series(risk.round(12)).rank().to_numpy() - 0.5) / len(risk))
    X = np.column_stack([ranks, confounders(rows, np.arange(rows.X.shape[1]), ranks)])
    return CensoringModel.fit(y, rows.counts, X, until)


def _of_risks(outcomes: Outcomes, risk: Floats) -> dict[str, Score]:
    observed = outcomes.mean(outcomes.happened)
    brier = outcomes.mean((outcomes.happened - risk) ** 2)
    null = outcomes.mean((outcomes.happened - observed.value) ** 2)
    share = brier.over(null)
    return {
        "brier": brier,
        "null_brier": null,
        "scaled_brier": Score(1 - share.value, -share.parts),
        "calibration_slope": outcomes.slope(risk),
        "observed_over_expected": observed.over(influence.mean(risk, outcomes.followed.weights)),
    }


def _column(tables: dict[Any, Floats], k: int, model: PredictiveModel) -> Floats:
    return tables[model][:, k]


def _of_cause(model: PredictiveModel, rows: Sample, cause: Any) -> tuple[int | None, Bools]:
    """The place among competing causes of the event that counts, and the rows with it."""
    causes, named = model.outcomes, model.data.provenance.cause
    if named:
        raise ValueError(f"Validate the competing risks together, with cause={named!r}.")
    if not causes:
        if cause is not None or rows.causes is not None:
            raise ValueError("A cause needs a fit of competing risks, which this is not.")
        return None, np.ones(len(rows), bool)
    if rows.causes is None:
        raise ValueError("The outcomes need their causes: Surv(time, cause, censored=...).")
    at, seen = find_cause(cause, causes), list(rows.causes.categories)
    for each in seen:
        find_cause(each, causes)
    return at, rows.causes.codes == find_cause(cause, seen)


def _over_all_times(held: HeldOut, cause: int) -> dict[Any, Score]:
    """Events over the cumulative hazard; and b in ``a + b f``, by maximum likelihood."""
    rows = replace(held.rows, positions=np.arange(len(held.rows)))
    scaled = on_scale(rows, "log" if held.whole.data.log else "identity")
    kept = replace(held, rows=scaled, model_of_row=held.model_of_row[scaled.positions])
    fitted = {
        model: (model.transitions[cause].distribution(scaled.part(own)), scaled.y.take(own))
        for model, own in zip(kept.models, kept.members, strict=True)
    }
    y, weights = scaled.y, scaled.weights
    unit = kept.each(lambda model, _: fitted[model][0].scale).mean()
    centred = kept.each(lambda model, _: fitted[model][0].location)
    centred = centred - np.average(centred, weights=weights)

    def logs(params: Floats) -> Floats:
        shift, slope, widening = params

        def of(model: PredictiveModel, own: Ints) -> Floats:
            here, outcomes = fitted[model]
            location = here.location + unit * shift + slope * centred[own]
            scale = here.scale * np.exp(widening)
            return replace(here, location=location, scale=scale).log_likelihood(outcomes)

        return kept.each(of)

    def scores_at(params: Floats) -> Floats:
        steps = 1e-4 * np.eye(3)
        return np.array([logs(params + d) - logs(params - d) for d in steps]) * weights / 2e-4

    def on_rows(score: Score) -> Score:
        return Score(score.value, np.bincount(scaled.positions, score.parts, len(rows)))

    with np.errstate(all="ignore"):
        best = minimize(lambda params: -np.average(logs(params), weights=weights), np.zeros(3)).x
        scores = scores_at(best)
        hessian = [(scores_at(best + d) - scores).sum(axis=1) / 1e-3 for d in 1e-3 * np.eye(3)]
    slope = Score(1 + best[1], -(np.linalg.pinv(np.nan_to_num(hessian)) @ scores)[1])
    exposure = kept.each(lambda model, _: Distribution.exposure(*fitted[model]))
    events = influence.mean(np.isfinite(y.upper), weights).over(influence.mean(exposure, weights))
    found = {"calibration_slope": slope} if np.ptp(centred) > 1e-9 * unit else {}
    found["observed_over_expected"] = events
    return {(name, np.nan): on_rows(score) for name, score in found.items()}


def quantile_groups(values: Floats, weights: Floats, groups: int) -> Ints:
    """Each row's group, from 0. If the values are few, each is a group, however unequal."""
    if len(np.unique(values)) > groups:
        shares = np.arange(1, groups) / groups
        edges = np.quantile(values, shares, weights=weights, method="inverted_cdf")
        values = np.searchsorted(edges, values)
    return np.unique(values, return_inverse=True)[1]


def _with_limits(score: Score, rows: Sample, alpha: float, least: float, most: float) -> list[Any]:
    se = np.sqrt(meat((score.parts / rows.counts)[:, None], rows)[0])
    lower, upper = limits(np.array([score.value]), se, critical_value(alpha, rows.df), least, most)
    return [score.value, se[0], lower[0], upper[0]]


def _table(scores: dict[Any, Score], rows: Sample, alpha: float) -> pd.DataFrame:
    table = [
        [name, time, *_with_limits(score, rows, alpha, *_MEASURES[name][1:])]
        for (name, time), score in scores.items()
    ]
    columns = ["measure", "time", "estimate", "se", "ci_lower", "ci_upper"]
    return pd.DataFrame(table, columns=columns).set_index("measure")


@dataclass(frozen=True, eq=False)
class _Predictions:
    rows: Sample
    followed: Followed
    censoring: CensoringModel | None
    counted: Bools
    risks: pd.DataFrame  # a column a time


@dataclass(frozen=True, eq=False, repr=False)
class Validation(ShownAsSummary):
    """The result of ``validate``.

    Attributes
    ----------
    table : DataFrame
        A row per measure and ``time``: its ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``.
        The limits take the model as fixed.

        - ``concordance`` is Harrell's, over all times, and ``uno`` is Uno's up to the time.
        - ``auc`` sets those who have had the event by then against the rest.
        - ``brier`` is the mean squared error of the risks, ``null_brier`` that of one risk for all,
          and ``scaled_brier`` one less their ratio.
        - ``calibration_slope`` is that of the outcome's log odds on the predicted ones. Under 1,
          the predictions are too extreme.
        - ``observed_over_expected`` is the observed risk over the mean predicted one.
    folds : int
        The number of folds of a cross-validation, or else 0.
    """

    table: pd.DataFrame
    data: DataInfo
    alpha: float
    cause: Any
    given: float | None
    folds: int
    _predictions: _Predictions | None

    def calibration(self, groups: int = 5) -> pd.DataFrame:
        """At each time, the ``predicted`` and ``observed`` risk in groups of like predictions.

        The observed risk is Kaplan-Meier's or Aalen-Johansen's, with the weights of `table`.
        """
        check_whole("groups", groups, 1)
        if (made := self._predictions) is None:
            raise ValueError("groups of observed risk need right-censored data.")
        table = []
        for time, column in made.risks.items():
            risk = column.to_numpy().round(12)
            group = quantile_groups(risk, made.rows.weights, groups)
            for k in range(group.max() + 1):
                rows, y = made.rows.take(at := np.flatnonzero(group == k)), made.followed.y.take(at)
                observed = [np.nan] * 4
                if np.isfinite(inverse_chance(y, rows.weights, np.array([time]), just_after=True)):
                    followed = Followed(y, rows.weights, made.followed.relative[at])
                    outcomes = Outcomes(followed, made.counted[at], time)
                    share = outcomes.mean(outcomes.happened)
                    observed = _with_limits(share, rows, self.alpha, 0, 1)
                predicted = np.average(risk[at], weights=rows.weights)
                table.append([time, k + 1, rows.subjects.sum(), predicted, *observed])
        names = "time group subjects predicted observed se ci_lower ci_upper"
        return pd.DataFrame(table, columns=names.split())

    def decision_curve(self, thresholds: Any = None) -> pd.DataFrame:
        """The net benefit of acting on each subject whose risk reaches a ``threshold`` p.

        It is ``(true positives - false positives * p / (1 - p)) / subjects`` (Vickers and Elkin
        2006), with censoring allowed for. A model is of use where its ``net_benefit`` is above both
        ``treat_all`` and 0, which is that of acting on no one.

        Parameters
        ----------
        thresholds : array_like, optional
            By default 50, up to the risk that 1% of the subjects exceed.

        Returns
        -------
        DataFrame
            A row per ``time`` and threshold, with ``se``, ``ci_lower``, ``ci_upper``, and the share
            of subjects that are ``treated``.
        """
        if (made := self._predictions) is None:
            raise ValueError("Net benefit at thresholds of risk needs right-censored data.")
        if thresholds is None:
            thresholds = np.linspace(0, min(np.quantile(made.risks, 0.99), 0.99), 51)[1:]
        table, weights = [], made.rows.weights
        for time, risk in made.risks.items():
            outcomes = Outcomes(made.followed, made.counted, time, made.censoring)
            for p in read_probabilities(thresholds, "thresholds"):
                gains, is_treated = (outcomes.happened - p) / (1 - p), risk.to_numpy() >= p
                benefit = outcomes.mean(gains * is_treated)
                found = _with_limits(benefit, made.rows, self.alpha, -np.inf, np.inf)
                treat_all = np.average(gains, weights=outcomes.known)
                table.append([time, p, *found, treat_all, np.average(is_treated, weights=weights)])
        names = "time threshold net_benefit se ci_lower ci_upper treat_all treated"
        return pd.DataFrame(table, columns=names.split())

    def summary(self) -> Summary:
        """The measures as a table. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.display import Grid, TextSummary, estimate_grid

        lines = [line for line in data_lines(self.data) if line[0] != "Scale:"]
        lines += [] if self.cause is None else [["Cause:", str(self.cause)]]
        lines += [] if self.given is None else [["Among:", f"those at risk at {self.given:,.6g}"]]
        if self.folds:
            lines.append(["Held out:", f"{self.folds} folds, each with a fit of its own"])
        names = [
            _MEASURES[name][0] + ("" if np.isnan(time) else f" at {time:,.6g}")
            for name, time in self.table["time"].items()
        ]
        notes = [
            "Predictions are too extreme if the slope is under 1; too hopeful if the ratio is over."
        ]
        if (made := self._predictions) is None:
            notes.append(
                "Here the slope is the linear predictor's, and the ratio is of all events."
            )
        else:
            last = made.risks.columns.to_numpy()[-1:]
            left = at_risk(made.followed.y, made.rows.subjects, last, just_after=True).item()
            since = " Times count from each row's entry." * (made.rows.y.entry is not None)
            notes.append(f"{left:,.0f} are still at risk after {last.item():,.6g}.{since}")
            if made.censoring:
                notes.append("Censoring depends on the covariates, and the weights allow for that.")
        grids = [Grid(lines), estimate_grid(self.table.set_axis(names), "", self.alpha)]
        return TextSummary("Validation", grids, notes)

"""Rows to be scored, each with a model that is to predict it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.status import find_cause
from svcr_stats.fitting.folds import make_folds
from svcr_stats.formula.outcomes import read_others
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.requests import read_times
from svcr_stats.progress import run_tasks
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.pieces import at_landmarks, join_pieces, whole_follow_up, with_subjects
from svcr_stats.samples.sample import Sample, as_new_groups
from svcr_stats.threads import cached_property


@dataclass(frozen=True)
class Scoring:
    """Which event counts, and among whom."""

    cause: Any = None
    given: float | None = None  # those at risk at this time, as they then stood

    def subjects(self, model: PredictiveModel, sample: Sample) -> Sample:
        """A row for each, up to its first event; in a history, the first that settles the cause."""
        if model.graph.is_history:
            sample = _until_reached(model, sample, self.cause)
        if self.given is None:
            rows = whole_follow_up(join_pieces(sample))
        elif not len(rows := at_landmarks(sample, [self.given])):
            raise ValueError(f"No one is at risk at given={self.given:g}.")
        return replace(rows, y=rows.y.tied())


def _until_reached(model: PredictiveModel, sample: Sample, cause: Any) -> Sample:
    """With the model's own states, and no events but the cause and those that end a history."""
    graph, names = model.graph, list(model.graph.states)
    if sample.causes is None or sample.clusters is None:
        raise ValueError("The outcomes need their causes and subjects, as the fitted rows had.")
    wanted = graph.outcomes[find_cause(cause, model.outcomes)]
    targets = np.array([find_cause(each, names) for each in sample.causes.categories], np.intp)
    is_passed = np.isin(targets, graph.sources) & (targets != wanted)
    causes = sample.causes.remove_categories(sample.causes.categories[is_passed])
    y = replace(sample.y, upper=np.where(causes.codes >= 0, sample.y.upper, np.inf))
    own = np.array(
        [find_cause(each, names, "A state") for each in sample.provenance.states], np.intp
    )
    state = np.full(len(y), graph.first) if sample.state is None else own[sample.state]
    since = np.zeros(len(y)) if sample.since is None else sample.since
    return replace(sample, y=y, causes=causes, state=state, since=since)


@dataclass(frozen=True, eq=False)
class HeldOut:
    whole: PredictiveModel  # fitted to all its own rows
    read: DataInfo
    rows: Sample  # one for each subject and model
    models: list[PredictiveModel]
    model_of_row: Ints
    scoring: Scoring

    @classmethod
    def of(cls, model: PredictiveModel, sample: Sample, scoring: Scoring) -> "HeldOut":
        rows = scoring.subjects(model, with_subjects(sample))
        return cls(model, data_info(sample), rows, [model], np.zeros(len(rows), np.intp), scoring)

    @classmethod
    def by_folds(
        cls, model: PredictiveModel, cv: Any, seed: int, n_jobs: int | None, scoring: Scoring
    ) -> "HeldOut":
        """A subject that several folds test shares its weight among them."""
        sample = model.sample.as_read
        linked = with_subjects(sample)
        folds, rows = (
            make_folds(linked, cv, seed, for_tuning=False),
            scoring.subjects(model, linked),
        )
        tasks = [(model, sample.take(fold.train, fold.train_weights)) for fold in folds]
        models = run_tasks(_learn, tasks, n_jobs=n_jobs, label="folds")
        places, tested = np.full(sample.provenance.rows_given, -1), []
        places[rows.positions] = np.arange(len(rows))
        for k, fold in enumerate(folds):
            at = places[sample.positions[fold.test]]
            kept = at >= 0
            tested.append((at[kept], fold.test_weights[kept], np.full(kept.sum(), k)))
        at, weights, model_of_row = map(np.concatenate, zip(*tested, strict=True))
        weights = weights * rows.weights[at] / np.bincount(at, weights)[at]
        return cls(model, data_info(sample), rows.take(at, weights), models, model_of_row, scoring)

    @property
    def folds(self) -> int:
        return 0 if self.models[0] is self.whole else len(self.models)

    @cached_property
    def members(self) -> list[Ints]:
        """The rows of each model."""
        return [np.flatnonzero(self.model_of_row == k) for k in range(len(self.models))]

    def each(self, function: Callable[[PredictiveModel, Ints], Floats]) -> Floats:
        """Values for all the rows, from a function of a model and its own."""
        pairs = zip(self.models, self.members, strict=True)
        values = np.concatenate([function(model, at) for model, at in pairs])
        return values[np.argsort(np.concatenate(self.members))]

    def ranks(self, function: Callable[[PredictiveModel], Floats]) -> Floats:
        """Each row's percentile among all the rows, by the values that its own model gives them.

        The values themselves would not compare, as a fold with early events has a model with none.
        """

        def percentiles(model: PredictiveModel, own: Ints) -> Floats:
            which = np.unique(function(model).round(12), return_inverse=True)[1]
            weights = np.bincount(which, self.rows.weights) / self.rows.weights.sum()
            return np.asarray((np.cumsum(weights) - weights / 2)[which[own]].round(12))

        return self.each(percentiles)


def hold_out(
    model: PredictiveModel,
    data: Any,
    cv: Any,
    seed: int,
    n_jobs: int | None,
    reading: dict[str, Any],
    cause: Any,
    given: Any,
) -> HeldOut:
    """Other `data`, read with these keywords; or the fitted rows, by folds or as they stand."""
    if cv is None and (seed or n_jobs is not None):
        raise ValueError("seed and n_jobs go with cv.")
    if cv is not None and data is not None:
        raise ValueError("cv holds out the fitted rows in turn. Give data or cv, not both.")
    if data is None and any(reading[name] is not None for name in ("y", "weights", "entry")):
        raise ValueError("y, weights and entry go with data.")
    if np.size(given) != 1:
        raise ValueError("given must be one time, the same for all.")
    firsts = model.data.provenance.landmarks if given is None else read_times(model.data, given)
    scoring = Scoring(cause, float(firsts[0]) if len(firsts) else None)
    if cv is not None:
        return HeldOut.by_folds(model, cv, seed, n_jobs, scoring)
    if data is None:
        return HeldOut.of(model, as_new_groups(model.sample.as_read), scoring)
    return HeldOut.of(model, _other_rows(model, data, reading), scoring)


def _other_rows(model: PredictiveModel, data: Any, reading: dict[str, Any]) -> Sample:
    if isinstance(data, Sample):
        return data
    own = model.data.provenance
    if model.data.late and not own.in_pieces and reading["entry"] is None and reading["y"] is None:
        raise ValueError('The model had late entry. Give entry too, or entry="0" for none.')
    rows = read_others(model.design, own, data, outcomes=True, **reading)
    is_recoded = own.event_code.endswith("= 2") and rows.provenance.event_code.endswith("= 1")
    if is_recoded and rows.y.exact.all():
        raise ValueError(
            f"The model's event was {own.event_code}, and here every status is 1, which meant "
            "censored. If these are all events, give them as y."
        )
    if rows.provenance.unit and not own.unit:
        raise ValueError("The response is a duration, but the model's was plain numbers.")
    return rows


def _learn(model: PredictiveModel, sample: Sample) -> PredictiveModel:
    try:
        return model.learnt_again(sample)
    except ValueError as error:
        raise ValueError(f"One of cv's folds could not be fitted. {error}") from error

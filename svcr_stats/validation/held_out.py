"""Rows to be scored, each with a model that is to predict it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.fitting.folds import make_folds
from svcr_stats.formula.outcomes import read_others
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.progress import run_tasks
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.pieces import join_pieces, whole_follow_up, with_subjects
from svcr_stats.samples.sample import Sample, as_new_groups
from svcr_stats.threads import cached_property


@dataclass(frozen=True, eq=False)
class HeldOut:
    whole: PredictiveModel  # fitted to all its own rows
    read: DataInfo
    rows: Sample  # one for each subject and model
    models: list[PredictiveModel]
    model_of_row: Ints

    @classmethod
    def of(cls, model: PredictiveModel, sample: Sample) -> "HeldOut":
        rows = _subjects(with_subjects(sample))
        return cls(model, data_info(sample), rows, [model], np.zeros(len(rows), np.intp))

    @classmethod
    def by_folds(cls, model: PredictiveModel, cv: Any, seed: int, n_jobs: int | None) -> "HeldOut":
        """A subject that several folds test shares its weight among them."""
        sample = model.sample.as_read
        linked = with_subjects(sample)
        folds, rows = make_folds(linked, cv, seed, for_tuning=False), _subjects(linked)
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
        return cls(model, data_info(sample), rows.take(at, weights), models, model_of_row)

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
) -> HeldOut:
    """Other `data`, read with these keywords; or the fitted rows, by folds or as they stand."""
    if cv is None and (seed or n_jobs is not None):
        raise ValueError("seed and n_jobs go with cv.")
    if cv is not None and data is not None:
        raise ValueError("cv holds out the fitted rows in turn. Give data or cv, not both.")
    if data is None and any(reading[name] is not None for name in ("y", "weights", "entry")):
        raise ValueError("y, weights and entry go with data.")
    if cv is not None:
        return HeldOut.by_folds(model, cv, seed, n_jobs)
    if data is None:
        return HeldOut.of(model, as_new_groups(model.sample.as_read))
    return HeldOut.of(model, _other_rows(model, data, reading))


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


def _subjects(sample: Sample) -> Sample:
    rows = whole_follow_up(join_pieces(sample))
    return replace(rows, y=rows.y.tied())


def _learn(model: PredictiveModel, sample: Sample) -> PredictiveModel:
    try:
        return model.learnt_again(sample)
    except ValueError as error:
        raise ValueError(f"One of cv's folds could not be fitted. {error}") from error

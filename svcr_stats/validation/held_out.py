"""Rows to be scored, each with a model that is to predict it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.fitting.folds import make_folds
from svcr_stats.progress import run_tasks
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.pieces import join_pieces, whole_follow_up, with_subjects
from svcr_stats.samples.sample import Sample
from svcr_stats.threads import cached_property


@dataclass(frozen=True, eq=False)
class HeldOut:
    fit: Any  # to all its own rows
    read: DataInfo
    rows: Sample  # one for each subject and model
    models: list[Any]
    model_of_row: Ints

    @classmethod
    def of(cls, fit: Any, sample: Sample) -> "HeldOut":
        rows = _subjects(with_subjects(sample))
        return cls(fit, data_info(sample), rows, [fit], np.zeros(len(rows), np.intp))

    @classmethod
    def by_folds(cls, fit: Any, cv: Any, seed: int, n_jobs: int | None) -> "HeldOut":
        """A subject that several folds test shares its weight among them."""
        sample = fit.sample.as_read
        linked = with_subjects(sample)
        folds, rows = make_folds(linked, cv, seed, for_tuning=False), _subjects(linked)
        tasks = [(fit, sample.take(fold.train, fold.train_weights)) for fold in folds]
        models = run_tasks(_learn, tasks, n_jobs=n_jobs, label="folds")
        places, tested = np.full(sample.provenance.rows_given, -1), []
        places[rows.positions] = np.arange(len(rows))
        for k, fold in enumerate(folds):
            at = places[sample.positions[fold.test]]
            tested.append((at[at >= 0], fold.test_weights[at >= 0], np.full(np.sum(at >= 0), k)))
        at, weights, model_of_row = map(np.concatenate, zip(*tested, strict=True))
        weights = weights * rows.weights[at] / np.bincount(at, weights)[at]
        return cls(fit, data_info(sample), rows.take(at, weights), models, model_of_row)

    @property
    def folds(self) -> int:
        return 0 if self.models[0] is self.fit else len(self.models)

    @cached_property
    def members(self) -> list[Ints]:
        """The rows of each model."""
        return [np.flatnonzero(self.model_of_row == k) for k in range(len(self.models))]

    def each(self, function: Callable[[Any, Ints], Floats]) -> Floats:
        """Values for all the rows, from a function of a model and its own."""
        pairs = zip(self.models, self.members, strict=True)
        values = np.concatenate([function(model, at) for model, at in pairs])
        return values[np.argsort(np.concatenate(self.members))]

    def ranks(self, function: Callable[[Any], Floats]) -> Floats:
        """Each row's percentile among all the rows, by the values that its own model gives them.

        The values themselves would not compare, as a fold with early events has a model with none.
        """

        def percentiles(model: Any, own: Ints) -> Floats:
            which = np.unique(function(model).round(12), return_inverse=True)[1]
            weights = np.bincount(which, self.rows.weights) / self.rows.weights.sum()
            return np.asarray((np.cumsum(weights) - weights / 2)[which[own]].round(12))

        return self.each(percentiles)


def _subjects(sample: Sample) -> Sample:
    rows = whole_follow_up(join_pieces(sample))
    return replace(rows, y=rows.y.tied())


def _learn(fit: Any, sample: Sample) -> Any:
    try:
        return fit._learnt_again(sample)
    except ValueError as error:
        raise ValueError(f"One of cv's folds could not be fitted. {error}") from error

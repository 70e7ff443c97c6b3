"""Fits on folds, and the error model that their held-out predictions reveal.

A flexible fit's own residuals are too small, so its errors must come from rows it has not seen.
"""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.folds import Fold, can_fold, make_folds, merged
from svcr_stats.fitting.trainer import Trainer
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.progress import run_tasks
from svcr_stats.qp.certificate import TOLERANCE
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Table
from svcr_stats.specification.options import Options
from svcr_stats.threads import cached_property

_ENOUGH_EVENTS = 1000  # held out; more would move the error model by under 3%
_MAX_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class FoldFit:
    expansion: KernelExpansion
    f: Floats  # on the fold's training rows
    psi: Floats
    held_out: Floats


def fit_path(
    train: Sample,
    test: Floats,
    kernel: Kernel,
    options: Options,
    tolerance: float,
    costs: list[float],
    errors: ErrorModel | None,
    guess: Floats | None,
    psi: Floats | None,
) -> list[FoldFit]:
    """Fit one fold at each C in turn, sharing its kernel values and each solution with the next."""
    trainer, fits = Trainer(train, kernel, options, tolerance), []
    for C in costs:
        trained = trainer.train(C, errors, guess, psi)
        guess, psi = trained.f, trained.psi
        fits.append(FoldFit(trained.expansion, guess, psi, trained.expansion(test)))
    return fits


@dataclass(frozen=True, eq=False)
class Folding:
    sample: Sample
    folds: list[Fold]
    options: Options
    tolerance: float = TOLERANCE  # of each fit's duality gap

    @classmethod
    def of(cls, sample: Sample, options: Options) -> "Folding":
        """As many folds as the error model needs. With too few events, the rows test themselves."""
        if not can_fold(sample, options.cv):
            rows = np.arange(len(sample))
            return cls(sample, [Fold(rows, sample.weights, rows, sample.weights)], options)
        events = sample.y.events(sample.counts)
        if sample.clusters is not None:
            events = min(events, len(np.unique(sample.clusters)))
        folds = merged(sample, make_folds(sample, options.cv, options.seed))
        return cls(sample, folds[: int(np.ceil(len(folds) * _ENOUGH_EVENTS / events))], options)

    @property
    def holds_out(self) -> bool:
        return self.folds[0].train is not self.folds[0].test

    @cached_property
    def rows(self) -> Ints:
        return np.concatenate([fold.test for fold in self.folds])

    @cached_property
    def held_out(self) -> Sample:
        """The folds' test rows, one fold after another."""
        return self.sample.take(self.rows, np.concatenate([f.test_weights for f in self.folds]))

    def tasks(
        self,
        kernel: Kernel,
        costs: list[float],
        working: WorkingModel | None,
        warm: list[FoldFit] | None,
    ) -> list[tuple[object, ...]]:
        """The arguments of `fit_path` for each fold."""
        tasks = []
        for k, fold in enumerate(self.folds):
            guess = None if working is None else working.guess[fold.train]
            start = (guess, None) if warm is None else (warm[k].f, warm[k].psi)
            train = self.sample.take(fold.train, fold.train_weights)
            errors = working and working.errors
            settings = kernel, self.options, self.tolerance, costs
            tasks.append((train, self.sample.X[fold.test], *settings, errors, *start))
        return tasks

    def updated(self, working: WorkingModel, f: Floats) -> WorkingModel:
        """For `f` on the rows `held_out`."""
        table = Table.of(self.held_out, working.forms.columns).about_values(f)
        return working.updated(table, self.options.epsilon)

    def settle(self, kernel: Kernel, C: float, working: WorkingModel | None) -> "CrossFit":
        """Alternate between the folds' fits and their error model until the loss stops moving."""
        fits: list[FoldFit] = []
        working = working and replace(working, updates=0)
        for _ in range(_MAX_ROUNDS):
            tasks = self.tasks(kernel, [C], working, fits or None)
            paths = run_tasks(fit_path, tasks, n_jobs=self.options.n_jobs, label="Error model")
            fits = [path[0] for path in paths]
            f = np.concatenate([fit.held_out for fit in fits])
            if working is None or not self.holds_out:
                break
            if (working := self.updated(working, f)).settled:
                break
        return CrossFit(self, fits, f, working)


@dataclass(frozen=True, eq=False)
class CrossFit:
    folding: Folding
    fits: list[FoldFit]
    f: Floats  # on `folding.held_out`
    working: WorkingModel | None

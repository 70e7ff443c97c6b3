"""Fits on folds, and the error law that their held-out scores reveal.

A flexible fit's own residuals are too small, so its law must come from rows that it has not seen.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.sample import Sample
from svcr_stats.data.weights import as_counts
from svcr_stats.errors.likelihood import ErrorFit, fit_errors
from svcr_stats.errors.model import ErrorModel
from svcr_stats.fitting.folds import Fold, can_fold, make_folds, merged
from svcr_stats.fitting.loss import CorrectedLoss
from svcr_stats.fitting.newton import Trainer
from svcr_stats.fitting.options import Options
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Kernel, Precomputed
from svcr_stats.progress import run_tasks
from svcr_stats.qp.certificate import TOLERANCE

_ENOUGH_EVENTS = 1000  # held out, to estimate the law from
_MAX_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class FoldFit:
    expansion: KernelExpansion
    scores: Floats  # on the fold's training rows
    psi: Floats
    held_out: Floats


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The law that shapes the corrected loss, and a guess at f on each of the sample's rows."""

    errors: ErrorModel
    guess: Floats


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
        """As many folds as the law needs. If there are too few events, the sample tests itself."""
        if not can_fold(sample, options.cv):
            rows = np.arange(len(sample))
            return cls(sample, [Fold(rows, sample.weights, rows, sample.weights)], options)
        events = sample.y.events(as_counts(sample.weights))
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

    def spread_columns(self, kernel: Kernel) -> Floats:
        return self.held_out.X[:, :0] if isinstance(kernel, Precomputed) else self.held_out.X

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
            start = (guess, None) if warm is None else (warm[k].scores, warm[k].psi)
            train = self.sample.take(fold.train, fold.train_weights)
            errors = working and working.errors
            kernel_specs = kernel, self.options, self.tolerance, costs
            tasks.append((train, self.sample.X[fold.test], *kernel_specs, errors, *start))
        return tasks

    def law(self, kernel: Kernel, scores: Floats) -> ErrorFit:
        """The law about held-out `scores`. A free shift and scale on them undo their shrinkage."""
        held_out = self.held_out
        counts = as_counts(held_out.weights)
        # Rounded, so that scores which are constant but for the solver's last digits are constant.
        column = np.round(scores / held_out.target.centre_and_spread(counts)[1], 9)[:, None]
        return fit_errors(held_out.target, counts, self.spread_columns(kernel), location=column)

    def settle(self, kernel: Kernel, C: float, working: WorkingModel | None) -> "CrossFit":
        """Alternate between the folds' fits and their law until the law stops moving the loss."""
        events = self.held_out.y.events(as_counts(self.held_out.weights))
        allowed = max(0.02, 0.5 / np.sqrt(events + 1))  # within the law's own sampling error
        fits: list[FoldFit] = []
        for _ in range(_MAX_ROUNDS):
            tasks = self.tasks(kernel, [C], working, fits or None)
            paths = run_tasks(fit_path, tasks, n_jobs=self.options.n_jobs, label="Error law")
            fits = [path[0] for path in paths]
            scores = np.concatenate([fit.held_out for fit in fits])
            if working is None or not self.holds_out:
                return CrossFit(self, fits, scores, working, settled=True)
            errors = self.law(kernel, scores).errors
            settled = self.disagreement(working.errors, errors, scores) < allowed
            working = replace(working, errors=errors)
            if settled:
                break
        return CrossFit(self, fits, scores, working, settled)

    def disagreement(self, first: ErrorModel, second: ErrorModel, scores: Floats) -> float:
        """How far apart two laws' pulls are, as a share of all the pull on held-out rows."""
        held_out = self.held_out
        one, other = (
            CorrectedLoss(
                held_out.target, self.options.epsilon, e.distribution, e.scale(held_out.X)
            ).psi(scores)
            for e in (first, second)
        )
        total = float(held_out.weights @ np.abs(other))
        return float(held_out.weights @ np.abs(one - other) / max(total, 1e-9))


@dataclass(frozen=True, eq=False)
class CrossFit:
    folding: Folding
    fits: list[FoldFit]
    scores: Floats  # on `folding.held_out`
    working: WorkingModel | None
    settled: bool

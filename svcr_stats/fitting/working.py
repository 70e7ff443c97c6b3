"""The error model that shapes the loss, and its update from predictions of rows not fitted."""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.error_model.choice import Chosen, ErrorForms, choose_errors
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.fitting.loss import AveragedLoss

_CHOOSING_ROUNDS = 2  # after which the error model keeps its form, so that the rounds cannot cycle


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The error model that shapes the loss, and a guess at f on each of the sample's rows."""

    forms: ErrorForms
    chosen: Chosen
    guess: Floats
    settled: bool = True

    @property
    def errors(self) -> ErrorModel:
        return self.chosen.fit.errors

    @property
    def converged(self) -> bool:
        return self.settled and self.chosen.fit.converged

    def updated(
        self, sample: Sample, f: Floats, epsilon: float, round: int = 0
    ) -> tuple["WorkingModel", float]:
        """The error model about held-out `f`, and how far it moves psi, relative to its size."""
        if round < _CHOOSING_ROUNDS:
            chosen = choose_errors(sample, self.forms, location=as_column(sample, f))
        else:
            again = choose_errors(sample, self.chosen.form, location=as_column(sample, f))
            chosen = replace(self.chosen, fit=again.fit)
        before, after = (
            AveragedLoss(sample, errors, epsilon).derivatives(f)[0]
            for errors in (self.errors, chosen.fit.errors)
        )
        moved = sample.weights @ np.abs(after - before) / max(sample.weights @ np.abs(after), 1e-9)
        return replace(self, chosen=chosen), float(moved)

    @staticmethod
    def is_settled(sample: Sample, moved: float) -> bool:
        """Whether such a move is within the error model's own sampling error."""
        return bool(moved < max(0.02, 0.5 / np.sqrt(sample.y.events(sample.counts) + 1)))


def as_column(sample: Sample, f: Floats) -> Floats:
    """Held-out `f` as the error model's covariate, whose own slope undoes f's shrinkage."""
    size = sample.target.centre_and_spread(sample.weights)[1]
    # Rounded, so that an f which is constant but for the solver's last digits is constant.
    return np.round(f / size, 9)[:, None]

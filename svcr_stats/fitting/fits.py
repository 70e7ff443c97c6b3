"""What every fit offers; and the two that the dual solvers make, with few columns and with many."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.error_model.choice import Chosen, ErrorForms, choose_errors
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.widening import widened
from svcr_stats.fitting.adequacy import inadequacy
from svcr_stats.fitting.crossfit import CrossFit
from svcr_stats.fitting.trainer import Solved, Trained
from svcr_stats.fitting.tuning import KernelSpec
from svcr_stats.kernels.functions import Linear, Precomputed
from svcr_stats.penalised.deletion import Deletion
from svcr_stats.penalised.fit import Penalised
from svcr_stats.penalised.loss import AveragedLoss, paper_derivatives
from svcr_stats.penalised.posterior import Posterior, posterior
from svcr_stats.penalised.working import WorkingModel
from svcr_stats.samples.rounding import read_rounding
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Chunk, Table, table_rank
from svcr_stats.specification.options import Options
from svcr_stats.specification.study import Study
from svcr_stats.threads import cached_property

LIGHT = "a light penalty"
# Rows, and f as a function of their columns from a fit that did not see them.
HeldOut = Iterator[tuple[Sample, Callable[[Floats], Floats]]]


@dataclass(frozen=True, eq=False)
class Tuning:
    """The kernel and C that were used, and how they were come by."""

    spec: KernelSpec
    C: float  # NaN if the blocks' variances were learnt
    how_chosen: str
    table: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Equations:
    """``sum x psi = ridge * coef``, per count, on the features of a fit's chunks."""

    coef: Floats
    ridge: Floats


@dataclass(frozen=True, eq=False)
class Fit(ABC):
    study: Study
    options: Options
    forms: ErrorForms
    tuning: Tuning
    solved: Solved
    working: WorkingModel | None  # the error model in the loss; the paper's has none
    blocks: Penalised | None = field(default=None, kw_only=True)  # unless a dual solver made it

    @property
    def equations(self) -> Equations | None:
        """None unless its ordinary terms are few and unpenalised, and so have standard errors."""
        return None

    @property
    @abstractmethod
    def f(self) -> Callable[[Chunk], Floats]:
        """On a chunk of the error model's table. Unlike the fit, it can go to a partition."""

    @property
    def evidence(self) -> Callable[[Chunk], Floats]:
        """The f that shows the errors: held out, if this fit's residuals are too small."""
        return partial(_held_out_or, self.f)

    @cached_property
    def fitted(self) -> Floats:
        """f on the rows of the study's `sample`."""
        return self.function(self.study.sample)

    @cached_property
    def observed_f(self) -> Floats:
        is_same = self.study.sample.X is self.study.observed.X
        return self.fitted if is_same else self.function(self.study.observed)

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """The loss's psi and curvature on those rows."""
        sample, errors, epsilon = self.study.sample, self.loss_errors, self.options.epsilon
        if self.options.debias:
            return AveragedLoss(sample, errors, epsilon).derivatives(self.fitted)
        return paper_derivatives(sample, np.ones((len(sample), 1)), self.fitted, errors, epsilon)

    @cached_property
    def telling_events(self) -> float:
        """As many events, seen from the origin, as would tell as much of f. Each of those adds a
        third to the curvature; one far in the tail, where the hazard is free of f, adds nothing."""
        loss, f = partial(AveragedLoss, errors=self.loss_errors, epsilon=0), self.f
        table = self.chosen.fit.estimator.table.thinned or self.chosen.fit.estimator.table
        curvature = table.chunks.total(lambda c: c.counts @ loss(c).derivatives(f(c))[1])
        return float(3 * self.loss_errors.unit * curvature)

    @property
    def dual(self) -> Floats:
        """The QP's variables, one a row, in the response's units."""
        return self.solved.cost * self.study.sample.weights * self.derivatives[0]

    @property
    def unit(self) -> float:
        """Of the response, in the problem that C belongs to."""
        return self.solved.cost / self.tuning.C

    @property
    def biased(self) -> bool:
        return not self.options.debias and any(self.study.data.by_kind[1:])

    @property
    def errors_ran_away(self) -> bool:
        """Whether it learnt variances, but the updates of its error model failed or ran away."""
        return bool(self.blocks and self.blocks.smoothing and not self.blocks.working.held_out)

    @property
    def has_held_out_errors(self) -> bool:
        return False

    @property
    def holds_out(self) -> bool:
        """False if it wanted held-out rows for its error model, and had too few."""
        return True

    @property
    def parameters(self) -> float:
        """The effective number in f, beside the intercept."""
        return table_rank(self.table)

    @property
    def edf_by_term(self) -> pd.Series | None:
        return None

    def held_out(self, step: int) -> HeldOut | None:
        """One row in `step`, in the order of their predictions; None if terms need no ranking."""
        return None

    def posterior(self, dispersion: float) -> Posterior:
        """For f about its level, where there are no `equations`."""
        sample, solved, curvature = self.study.sample, self.solved, self.derivatives[1]
        return posterior(sample, solved.expansion, solved.cost, curvature).times(dispersion)

    @cached_property
    def trouble(self) -> str:
        """What did not converge, or nothing."""
        if not self.solved.certificate.holds():
            return f"the duality gap is still {self.solved.certificate.gap:.1e} of the objective"
        if not self.solved.settled:
            return "Newton's rounds did not settle"
        if not self.working:
            return ""
        if not self.working.converged:
            return "the error model did not settle"
        return self._inadequacy()

    def _inadequacy(self) -> str:
        """A penalty may shrink any slope, so the model to match has none."""
        simpler = Estimator(replace(self.table, can_thin=False).without_columns())
        return inadequacy(lambda chunk: self.fitted[chunk.rows], self.errors, simpler)

    @cached_property
    def table(self) -> Table:
        """Of the study's own columns."""
        return Table.of(self.study.parts, self.forms.columns)

    @cached_property
    def chosen(self) -> Chosen:
        assert self.working
        return self.working.chosen

    @cached_property
    def errors(self) -> ErrorModel:
        """The error model for predictions."""
        if self.biased or self.has_light_penalty:
            return self.loss_errors
        return widened(self.loss_errors, self.chosen.fit.estimator.table, self.evidence)

    @property
    def loss_errors(self) -> ErrorModel:
        return self.working.errors if self.working else self.chosen.fit.errors

    @property
    def has_light_penalty(self) -> bool:
        """On its lines."""
        return self.tuning.how_chosen == LIGHT

    @property
    def function(self) -> Callable[[Sample], Floats]:
        """f on any part of the study."""
        return partial(_on_columns, self.solved.expansion)


@dataclass(frozen=True, eq=False)
class _DualFit(Fit):
    solved: Trained

    @cached_property
    def fitted(self) -> Floats:
        return self.solved.f

    @property
    def dual(self) -> Floats:
        return self.solved.dual

    @property
    def f(self) -> Callable[[Chunk], Floats]:
        return lambda chunk: self.fitted[chunk.rows]

    @property
    def _evidence(self) -> tuple[Sample, Floats]:
        return self.study.sample, self.fitted

    @cached_property
    def chosen(self) -> Chosen:
        """The paper's estimator needs an error model only to predict, so it comes late."""
        if self.working:
            return self.working.chosen
        (sample, f), forms = self._evidence, self.forms
        if self.biased:  # f is not the median, but curves must agree with `predict`
            return choose_errors(Estimator.centred_on(sample, f, spread=forms.columns), forms)
        table = Table.of(read_rounding(sample, self.options.rounding), forms.columns)
        return choose_errors(Estimator(table if self.equations else table.about_values(f)), forms)


class LinearFit(_DualFit):
    """Few columns for the events: the fitted rows show the errors, and slopes have tests."""

    @cached_property
    def equations(self) -> Equations:
        layout, expansion = self.table.layout, self.solved.expansion
        # A coefficient of the solver's is `ratio` times one of the table's.
        ratio, scale = np.ones(len(expansion.coef)), layout.scaling.scale
        np.divide(expansion.scaling.scale, scale, ratio, where=np.isfinite(scale))
        ridge = np.append(0, ratio**2) * layout.count_of_weight / self.solved.cost
        return Equations(np.append(0, expansion.coef / ratio), ridge)


@dataclass(frozen=True, eq=False)
class KernelFit(_DualFit):
    """A kernel, or many columns: the residuals are too small, so held-out rows show the errors."""

    crossfit: CrossFit | None  # the paper's estimator has folds only if it was tuned

    @property
    def has_held_out_errors(self) -> bool:
        return True

    @property
    def holds_out(self) -> bool:
        return self.crossfit is None or self.crossfit.folding.holds_out

    @property
    def parameters(self) -> float:
        return np.nan

    @cached_property
    def _evidence(self) -> tuple[Sample, Floats]:
        if self.crossfit:
            return self.crossfit.folding.held_out, self.crossfit.f
        return self.study.sample, self.fitted - self._deletion.shift

    def held_out(self, step: int) -> HeldOut | None:
        if isinstance(self.solved.expansion.kernel, Linear | Precomputed) or not self.holds_out:
            return None
        sample, f = self._evidence
        order = in_order(sample, f)
        if self.crossfit is None:
            return iter([(sample.take(order[::step]), self._deletion.predictor(order[::step]))])
        sizes = [len(fold.test) for fold in self.crossfit.folding.folds]
        fold = np.repeat(np.arange(len(sizes)), sizes)[order]
        fits = enumerate(self.crossfit.fits)
        return ((sample.take(order[fold == k][::step]), own.expansion) for k, own in fits)

    @cached_property
    def _deletion(self) -> Deletion:
        """For the paper's kinks, smoothed as under Laplace errors of the residuals' mean size."""
        sample, trained, y = self.study.sample, self.solved, self.study.sample.target
        psi = trained.dual / (trained.cost * sample.weights)
        active = np.abs(psi) > 1e-6
        distance = np.abs(np.clip(trained.f, y.lower, y.upper) - trained.f)
        scale = sample.weights @ distance / max(sample.weights @ active, 1e-300)
        curvature = active / max(scale, 1e-6 * y.centre_and_spread(sample.weights)[1])
        shape = posterior(sample, trained.expansion, trained.cost, curvature)
        return Deletion.of(sample, trained.expansion, shape, (psi, curvature), 1.0)


def _on_columns(expansion: Callable[[Floats], Floats], sample: Sample) -> Floats:
    return expansion(sample.X)


def _held_out_or(f: Callable[[Chunk], Floats], chunk: Chunk) -> Floats:
    return f(chunk) if chunk.held_out is None else chunk.held_out


def in_order(sample: Sample, f: Floats) -> Ints:
    """Of the predictions, whatever the order of the rows."""
    return np.lexsort([sample.y.middle, f.round(9)])

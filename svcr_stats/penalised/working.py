"""The error model that shapes the loss, and its update from predictions of rows not fitted."""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.error_model.choice import Chosen, ErrorForms, choose_errors
from svcr_stats.error_model.estimation import ErrorFit, Estimator
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.strata import StrataFit, fit_strata
from svcr_stats.penalised.levels import GroupCounts, with_spread
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.samples.table import Chunk, Table
from svcr_stats.threads import cached_property

_CHOOSING_UPDATES = 2  # after which the error model keeps its form, so that the fits cannot cycle
# After which the strata keep their shapes. A slope on a plateau, which few events decide, would go
# on swinging with the frailties.
_STRATA_UPDATES = 6


@dataclass(frozen=True, eq=False)
class WorkingModel:
    forms: ErrorForms
    pilot_fit: ErrorFit
    chosen: Chosen
    moved: float = 0.0  # how far the last update moved psi, relative to its size
    updates: int = 0
    strata: StrataFit | None = None
    held_out: Table | None = None  # as the last update was given it; None after a runaway

    @classmethod
    def pilot(cls, table: Table, forms: ErrorForms, uses_columns: bool) -> "WorkingModel":
        """Many columns would overfit the error model, so it then has one median for all rows."""
        estimator = Estimator(table if uses_columns else table.without_columns())
        chosen = choose_errors(estimator, forms)
        return cls(forms, chosen.fit, chosen)

    @cached_property
    def errors(self) -> ErrorModel:
        return replace(self.chosen.fit.errors, strata=self.strata.strata if self.strata else None)

    @property
    def settled(self) -> bool:
        """Whether that move is within the error model's own sampling error."""
        events = self.chosen.fit.estimator.table.events
        return bool(self.moved < max(0.02, 0.5 / np.sqrt(events + 1)))

    @property
    def converged(self) -> bool:
        return self.settled and self.chosen.fit.converged

    @cached_property
    def guess(self) -> Floats:
        """At f on each row in memory: the pilot's own median."""
        return self.pilot_fit.median

    def updated(self, table: Table, epsilon: float) -> "WorkingModel":
        """For a table that is `about` held-out values of f."""
        run_away = replace(self, moved=np.inf, updates=self.updates + 1)  # and the fit will say so
        if table.is_about_f_itself and table.held_out_unit == np.inf:  # no psi is left to move f
            return run_away
        is_choosing = self.updates < _CHOOSING_UPDATES
        columns = (forms := self.forms if is_choosing else self.chosen.form).columns
        if not np.array_equal(table.layout.spread_columns[: len(columns)], columns):
            table = with_spread(table, columns, None)  # the forms go by their places
        chosen = choose_errors(Estimator(table), forms)
        chosen = chosen if is_choosing else replace(self.chosen, fit=chosen.fit)
        if table.is_about_f_itself and np.isfinite(chosen.fit.params).all():
            chosen = replace(chosen, fit=chosen.fit.pinned())
        if not np.isfinite(chosen.fit.params).all():
            return run_away
        return self._after(replace(self, chosen=chosen, updates=self.updates + 1), table, epsilon)

    def shown_within(self, strata: GroupCounts, forms: ErrorForms) -> ErrorForms:
        """With only those candidates whose spread shows within the strata. The strata's own shapes
        would pass for a spread by any term that differs between them."""
        assert self.held_out
        table = with_spread(self.held_out, forms.columns, strata.grouping)
        shown = choose_errors(Estimator(table), replace(forms, bend=self.chosen.form.bend))
        return replace(forms, candidates=shown.form.spread[len(forms.spread) :])

    def with_strata(self, table: Table, epsilon: float, strata: GroupCounts) -> "WorkingModel":
        """With each stratum's shape fitted about the common one, which stays as it is.

        Fitted again, that would chase the shapes of the largest strata, and they would chase it.
        """
        own, updates = self.strata, self.updates + 1 if self.strata else 1
        if updates <= _STRATA_UPDATES:
            column = strata.grouping.term.columns[0]
            sizes = strata.events, strata.subjects
            own = fit_strata(self.chosen.fit, table, column, *sizes, self.errors.strata)
        return self._after(replace(self, strata=own, updates=updates), table, epsilon)

    def _after(self, new: "WorkingModel", table: Table, epsilon: float) -> "WorkingModel":
        models = self.errors, new.errors

        def sizes(chunk: Chunk) -> Floats:
            f = chunk.held_out
            assert f is not None
            before, after = (AveragedLoss(chunk, m, epsilon).derivatives(f)[0] for m in models)
            return np.asarray(np.abs([after - before, after]) @ chunk.counts)

        change, size = (table.thinned or table).chunks.total(sizes)
        return replace(new, held_out=table, moved=change / max(size, 1e-9))

    def dispersion(self, epsilon: float) -> tuple[float, float]:
        """As of a quasi-likelihood: psi's variance over its slope, and the design effect."""
        errors, coef, estimator = self.errors, self.chosen.fit.coef, self.chosen.fit.estimator

        def sums(chunk: Chunk) -> Floats:
            f = chunk.design @ coef if chunk.held_out is None else chunk.held_out
            psi, curvature = AveragedLoss(chunk, errors, epsilon).derivatives(f)
            return np.asarray(np.array([psi**2, curvature]) @ chunk.counts)

        squares, slope = estimator.table.chunks.total(sums) + 1e-12
        return float(squares / slope), estimator.design_effect

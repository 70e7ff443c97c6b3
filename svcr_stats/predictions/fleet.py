"""Totals of the units' risks, with the errors of their means and the spread of their counts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.distributions.cells import cumulative_hazard
from svcr_stats.distributions.delta import limits, representatives
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.hypotheses.wald import critical_value
from svcr_stats.inference.few_events import CountRegion
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.predictions.counts import count_interval, shared_variance
from svcr_stats.predictions.limits import with_limits
from svcr_stats.predictions.quantities import (
    Causes,
    Count,
    Incidence,
    Quantity,
    Survival,
)
from svcr_stats.predictions.starting import is_beyond_landmarks
from svcr_stats.predictions.units import Units
from svcr_stats.samples.sample import Rows
from svcr_stats.samples.since import in_columns_of

# A total's gradient comes from some of its rows, which gives its standard error to a few percent:
# this many in all, and at least so many a group, and a column of the design or level of a frailty.
_GRADIENT_ROWS, _ROWS_A_GROUP, _ROWS_A_COLUMN = 20_000, 3000, 20
_ROWS_OF_COUNTS = 500  # in a group, where events repeat: no few units carry such a total
_BATCH = 5000  # rows of small groups that are worked together
_CELLS = 100_000  # of rows by lengths of time, whose derivatives are held at once
_SHIFT = 1e-4  # in scales, for a risk's slope in its group's effect


def chances_of(quantity: Quantity) -> Quantity:
    return quantity.as_a(_Counts if isinstance(quantity, Count) else _Chances)


class _Chances(Quantity):
    """The risks and then their complements, since either may be too near 1 to hold the other."""

    name = "chances"

    def __call__(self, causes: Causes) -> Floats:
        if self.cause is not None:
            return np.hstack([risks := self.as_a(Incidence)(causes), 1 - risks])
        hazards = self.hazard_to(causes, self.at)
        return np.hstack([-np.expm1(-hazards), np.exp(-hazards)])

    @property
    def is_integral(self) -> bool:
        return self.cause is not None

    @property
    def width(self) -> int:
        return 2 * super().width


class _Counts(_Chances):
    """The same where events repeat: their mean numbers, and 1, since no unit is used up."""

    is_integral = True

    def __call__(self, causes: Causes) -> Floats:
        return np.hstack([means := self.as_a(Count)(causes), np.ones(means.shape)])


class _Variances(Count):
    def __call__(self, causes: Causes) -> Floats:
        return self.as_a(Count).variance(causes)


class Fleet:
    """The units, with a column of `risks` and one of their complements for each length of time."""

    def __init__(
        self, model: PredictiveModel, units: Units, quantity: Quantity, risks: Floats, alive: Floats
    ) -> None:
        self.model, self.units, self.quantity, self.risks = model, units, quantity, risks
        self.alive, self.can_repeat, rows = alive, isinstance(quantity, Count), units.rows
        self.variances = self._variances_of_counts() if self.can_repeat else risks * (1 - risks)
        outside = [model.data.has_outside(rows.X[cut]) for cut in row_blocks(len(rows))]
        is_unlike = np.concatenate(outside)[:, None]
        self.is_outside: Floats = (quantity.at > model.data.follow_up) | is_unlike
        if quantity.given is not None:
            self.is_outside |= quantity.given < model.data.first_entry
            self.is_outside |= is_beyond_landmarks(model, quantity.given)
        if quantity.graph.resets.any() and not model.graph.is_timed:  # few lives may get so far
            reach = quantity.as_a(Survival, at=np.array([[model.data.follow_up]]), cause=None)
            self.is_outside = np.maximum(self.is_outside * reach.values(model, rows), is_unlike)
        self.new_groups = [
            self._of_new_groups(k, group.column, group.component.sd, units.sharing[group.term])
            for k, cause in enumerate(model.transitions)
            for group in cause.groups
            if group.term in units.sharing and group.column is not None
        ]

    def _variances_of_counts(self) -> Floats:
        """With ``v m^2`` more, for units whose rate is not the one that the fit gives them."""
        rows, model, spread = self.units.rows, self.model, np.zeros(len(self.risks))
        for each in compress(model.transitions, model.graph.can_repeat):
            frailties = [
                g.column for g in each.groups if g.kind == "frailty" and g.column is not None
            ]
            is_new = np.any(rows.auxiliary[:, frailties] < 0, axis=1)
            spread = np.maximum(
                spread, np.where(is_new, each.heterogeneity[1], each.heterogeneity[0])
            )
        variances = np.nan_to_num(self.quantity.as_a(_Variances).values(model, rows))
        return np.asarray(variances + spread[:, None] * self.risks**2)

    def table(self, groups: Ints, lengths: Floats, alpha: float) -> pd.DataFrame:
        """The count's variance is ``sum p (1 - p)``, that of its mean, and that of shared risks."""
        counts, risks, df = self.units.counts, self.risks, self.model.prediction_df
        sums = sparse.csr_array((counts, (groups, np.arange(len(groups)))))
        expected, size, z = sums @ risks, sums.sum(axis=1)[:, None], critical_value(alpha, df)
        survivors, most = (np.inf, np.inf) if self.can_repeat else (sums @ self.alive, size)
        of_events, of_survivors = np.hsplit(self._relative_errors(groups), 2)
        is_few = expected < survivors
        se = np.where(is_few, of_events, of_survivors) * np.minimum(expected, survivors)
        variance = sums @ self.variances + (se * z / critical_value(alpha)) ** 2
        for at, sharing, by_sd in self.new_groups:
            given = groups[at], len(size), sharing, counts[at], risks[at], by_sd
            variance += shared_variance(*given, self.can_repeat)
        columns = {"within": lengths, "expected": expected}
        lower, upper = (
            limits(expected, se, z, 0, np.inf)
            if self.can_repeat
            else _of_hazard(expected, survivors, size, se, z)
        )
        if isinstance(self.model.transitions[0].region, CountRegion) and not (
            self.model.causes or self.can_repeat
        ):
            found = with_limits(self.model, self.quantity, self.units.rows, z)  # all move together
            lower, upper = sums @ found.ci_lower, sums @ found.ci_upper
        columns["ci_lower"], columns["ci_upper"] = lower, upper
        # Where the mean's error is very skewed, two moments would not take in its own limits.
        low, high = count_interval(expected, variance, most, alpha)
        columns["pi_lower"] = np.minimum(low, np.round(lower))
        columns["pi_upper"] = np.minimum(np.maximum(high, np.round(upper)), most)
        columns["units"] = size
        columns["extrapolated"] = sums @ (risks * self.is_outside) / np.maximum(expected, 1e-300)
        flat = {name: np.broadcast_to(v, expected.shape).ravel() for name, v in columns.items()}
        return pd.DataFrame(flat)

    def _of_new_groups(self, cause: int, column: int, sd: float, sharing: Ints) -> tuple[Any, ...]:
        """The rows of groups that the fit has not seen; their groups; and how far each risk moves
        with a standard deviation of the frailty. A known group's doubt is in the standard error."""
        at = np.flatnonzero((self.units.rows.levels(column) < 0) & (sharing >= 0))
        slopes = np.empty(self.risks[at].shape)
        for cut in row_blocks(len(at)):
            causes: list[Distribution] = self.model.distributions(self.units.rows.part(at[cut]))
            quantity, here = self.quantity.take(at[cut]), causes[cause]
            before, step = quantity(causes), _SHIFT * here.scale
            causes[cause] = replace(here, location=here.location + step)
            slopes[cut] = (quantity(causes) - before) / step[:, None]
        return at, sharing[at], sd * np.nan_to_num(slopes)

    def _relative_errors(self, groups: Ints) -> Floats:
        """Of each group's expected events and survivors. Many small groups are taken at once."""
        rows, counts = self.units.rows, self.units.counts
        sizes = np.minimum(self.risks, self.alive)
        se = np.zeros((groups.max() + 1, 2 * self.risks.shape[1]))
        levels = np.zeros(len(rows), np.intp)
        columns_of_groups = (g.column for cause in self.model.transitions for g in cause.groups)
        for column in {column for column in columns_of_groups if column is not None}:
            own = rows.levels(column) + 1
            levels = pd.factorize(levels * (own.max() + 1) + own)[0]
        order = np.flatnonzero(counts)[np.argsort(groups[counts > 0], kind="stable")]
        chosen, batch = [], 0
        members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        for at in members:
            columns = rows.X.shape[1] + len(pd.unique(levels[at])) + 1
            count = max(_GRADIENT_ROWS // len(members), _ROWS_A_GROUP)
            count = max(_ROWS_OF_COUNTS if self.can_repeat else count, _ROWS_A_COLUMN * columns)
            keys = levels[at] + self.risks[at, -1]
            which, weights = representatives(keys, counts[at], sizes[at], count)
            chosen.append((at[which], weights / weights.sum()))
            batch += len(which)
            if batch >= _BATCH or at is members[-1]:
                done = groups[[each[0] for each, _ in chosen]]
                se[done], chosen, batch = self._of_batch(chosen), [], 0
        return se

    def _of_batch(self, chosen: Sequence[tuple[Ints, Floats]]) -> Floats:
        at, shares = map(np.concatenate, zip(*chosen, strict=True))
        owners = np.repeat(np.arange(len(chosen)), [len(each) for each, _ in chosen])
        sums = sparse.csr_array((shares, (owners, np.arange(len(at)))))
        chances, rows = chances_of(self.quantity.take(at)), self.units.rows.part(at)
        se = np.empty((len(chosen), 2, lengths := self.risks.shape[1]))
        for cut in row_blocks(lengths, _CELLS // len(at) + 1):
            found = self.model.estimate(replace(chances, at=chances.at[:, cut]), rows, sums)
            value = np.maximum(found.value, 1e-150)
            se[..., cut] = found.each_through(np.log(value), 1 / value).se.reshape(len(se), 2, -1)
            moves = self.risks[at, cut] if self.can_repeat else special.entr(self.alive[at, cut])
            bias = self._bias(at, chances.at[:, cut], moves, sums)
            se[..., cut] = np.hypot(se[..., cut], bias[:, None] / value.reshape(len(se), 2, -1))
        return se.reshape(len(se), -1)

    def _bias(self, at: Ints, times: Floats, moves: Floats, sums: Any) -> Floats:
        """The size of what the fit's `misfit`, and ages that are `_counted_twice`, do to these
        means. Each `moves` so with the log of its cumulative hazard: a risk by ``-S log S``."""
        rows, quantity, total = (
            self.units.rows.part(at),
            self.quantity.take(at),
            np.zeros((sums.shape[0], 1)),
        )
        if self.model.graph.is_history:
            return total
        start = np.full((1, 1), -np.inf) if quantity.given is None else quantity.given
        parts = [t for k, t in enumerate(self.model.transitions) if quantity.cause in (None, k)]
        if self.model.graph.is_timed:  # whose times count from the landmark
            times, start = times - start, 0 * start
        fitted = [part.distribution(in_columns_of(part.design, rows)) for part in parts]
        hazards = [cumulative_hazard(each.log_survival, times, start) for each in fitted]
        rates = moves / (np.sum(hazards, axis=0) + 1e-300)
        for part, here, hazard in zip(parts, fitted, hazards, strict=True):
            if part.misfit:
                slopes = part.misfit.slopes(here, start, times) * rates[..., None, None]
                means = (sums @ slopes.reshape(len(at), -1)).reshape(-1, *slopes.shape[1:])
                total = total + part.misfit.squared_bias(means)
            if part.groups and not self.model.graph.can_repeat.any():
                once = replace(
                    here, location=here.location - _counted_twice(part, here, rows, start)
                )
                change = cumulative_hazard(once.log_survival, times, start) - hazard
                total = total + (sums @ (rates * change)) ** 2
        return np.asarray(np.sqrt(total))


@np.errstate(divide="ignore", invalid="ignore")
def _of_hazard(expected: Floats, survivors: Any, size: Floats, se: Floats, z: float) -> Floats:
    """Limits on a count of first events, which are symmetric in the log of its cumulative
    hazard."""
    hazard = np.where(expected < survivors, -np.log1p(-expected / size), -np.log(survivors / size))
    ends = limits(
        np.nan_to_num(hazard, posinf=1e3), se / np.maximum(survivors, 1e-300), z, 0, np.inf
    )
    return np.asarray(-size * np.expm1(-np.array(ends)))


def _counted_twice(fitted: Transition, here: Distribution, rows: Rows, ages: Floats) -> Floats:
    """How far each unit's survival to its age has raised its group's effect, if it was fitted.

    Its risk is given that survival once more. Whether it was fitted cannot be told from its row.
    """
    named = ((group.se, group.column) for group in fitted.groups if group.column is not None)
    variance = sum(np.append(se, 0)[rows.levels(column)] ** 2 for se, column in named)
    later = replace(here, location=here.location + (step := _SHIFT * here.scale))
    slope = (later.log_survival(ages) - here.log_survival(ages))[:, 0] / step
    return np.asarray(np.nan_to_num(variance * slope))

"""The number of events to expect among units at risk, and the range that the count may take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.data.arguments import read_numbers, read_vector
from svcr_stats.data.frames import Frame, is_series, per_row
from svcr_stats.distributions.cells import cumulative_hazard
from svcr_stats.distributions.delta import limits, representatives
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.states import EVEN_CELLS, Graph
from svcr_stats.formula.design import columns_of
from svcr_stats.formula.evaluate import Evaluator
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
    Quantile,
    Quantity,
    Risk,
    Survival,
)
from svcr_stats.predictions.requests import check_units, in_rows, per_subject, quantity_at
from svcr_stats.predictions.starting import at_start, check_still, is_beyond_landmarks
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Rows
from svcr_stats.samples.since import in_columns_of
from svcr_stats.tables.shown import ShownAsSummary, Summary

MAX_GROUPS, MAX_LENGTHS = 10_000, 200
# A total's gradient comes from some of its rows, which gives its standard error to a few percent:
# this many in all, and at least so many a group, and a column of the design or level of a frailty.
_GRADIENT_ROWS, _ROWS_A_GROUP, _ROWS_A_COLUMN = 20_000, 3000, 20
_ROWS_OF_COUNTS = 500  # in a group, where events repeat: no few units carry such a total
_BATCH = 5000  # rows of small groups that are worked together
_CELLS = 100_000  # of rows by lengths of time, whose derivatives are held at once
_SHIFT = 1e-4  # in scales, for a risk's slope in its group's effect
_CELLS_A_LIFE, _MOST_LIVES = 6, 50  # a median life, for a count of replacements good to 1%
_TO_MENTION = 0.05  # the share of extrapolated events that gets a note


@dataclass(frozen=True, eq=False)
class Units:
    rows: Rows
    counts: Floats
    labels: pd.DataFrame  # what the groups go by, with a row each; no columns for none
    # By a frailty's term, a number for each row's group, known to the fit or not; -1 for none.
    sharing: Mapping[str, Ints]


def read_units(model: PredictiveModel, new: Any, by: Any, weights: Any) -> Units:
    if new is None:
        raise ValueError("forecast needs new: a table of the units that are still at risk.")
    rows = model.read(new)
    is_table = not isinstance(new, Rows | np.ndarray)
    frame = Frame(new if is_table else pd.DataFrame(index=rows.index))
    is_names = isinstance(by, list | tuple) and all(isinstance(n, str) and n in frame for n in by)
    if by is None or isinstance(by, str) or is_names:
        names = [by] if isinstance(by, str) else by or []
        labels = {name: frame.series(name).array for name in names}
    else:
        column = per_row(by, len(frame), frame.labels, "by")
        labels = {getattr(by, "name", None) or "group": column.categories()}
    counts = np.ones(len(rows))
    if weights is not None:
        given = in_rows(model, new, weights)
        given = per_row(given, len(frame), frame.labels, "weights") if np.ndim(given) else given
        counts = counts * read_numbers(given, "weights")
    sharing, everyone = {}, np.ones(len(frame), bool)
    evaluator = Evaluator(frame, getattr(model.design, "functions", {}))
    for each in getattr(model.design.auxiliary, "encodings", ()):
        if each.is_frailty and all(name in frame for name in each.node.names):
            (column,) = columns_of(evaluator.variable(each.node, everyone), "", frame)
            sharing[each.node.label] = column.categories().codes
    return Units(rows, counts, pd.DataFrame(labels, pd.RangeIndex(len(rows))), sharing)


def forecast_of(
    model: PredictiveModel, new: Any, within: Any, by: Any, weights: Any, **asked: Any
) -> "Forecast":
    units = read_units(model, new, by, weights)
    if isinstance(within, str) or is_series(within):
        within = per_subject(model.data, in_rows(model, new, within), units.rows, "within")
    return forecast(model, units, new, within, **asked)


def forecast(
    model: PredictiveModel,
    units: Units,
    new: Any,
    within: Any,
    *,
    given: Any,
    cause: Any,
    alpha: float,
    istate: Any = None,
    since: Any = None,
    renew: bool = False,
    hold: bool = False,
) -> "Forecast":
    """`within` is a vector of lengths of time or, as a column, each unit's own."""
    if renew not in (False, True):
        raise TypeError(f"renew must be True or False; got {renew!r}.")
    check_still(model, hold)
    _check_states_are_known(model, given, istate, since)
    rows, given = at_start(model, units.rows, new, in_rows(model, new, given), istate, since)
    units, is_own = replace(units, rows=rows), np.ndim(within) == 2
    if not is_own:
        check_units(model.data, within=within)
        within = read_vector(within, "within")[None]
    if (lengths := within[0] * (np.nan if is_own else 1)).size > MAX_LENGTHS:
        raise ValueError(
            f"within takes up to {MAX_LENGTHS} lengths of time. For each unit's own, name a column."
        )
    if not np.all(np.isfinite(units.counts) & (units.counts >= 0)) or not units.counts.any():
        raise ValueError(
            "forecast needs units, and weights that count them: 0 or more, none missing."
        )
    quantity = quantity_at(model, Risk, rows, within, given, cause)
    if renew or model.graph.is_history or model.graph.can_repeat.any():
        quantity = quantity.as_a(
            Count, graph=_renewing(model, quantity, rows) if renew else model.graph
        )
    risks, alive = np.hsplit(_chances(quantity).values(model, rows), 2)
    if (unknown := np.isnan(risks).any(axis=1) & (units.counts > 0)).any():
        raise ValueError(
            f"{unknown.sum():,} units lack a covariate or their age, the first being "
            f"{rows.index[unknown][:4].tolist()}, and a total without them would be too low. Fill "
            'those in or drop them. For covariates, you can also fit with missing="mean".'
        )
    fleet = _Fleet(model, units, quantity, *(np.nan_to_num(each, False) for each in (risks, alive)))
    total = table = fleet.table(np.zeros(len(rows), np.intp), lengths, alpha)
    if by := list(units.labels):
        if taken := set(by) & set(total):
            raise ValueError(f"by cannot be called {taken.pop()!r}, as a result is. Rename it.")
        groups = units.labels.groupby(by, observed=True, dropna=False)
        if groups.ngroups > MAX_GROUPS:
            raise ValueError(
                f"by makes {groups.ngroups:,} groups, and the limit is {MAX_GROUPS:,}."
            )
        codes = groups.ngroup().to_numpy()
        first = np.unique(codes, return_index=True)[1].repeat(len(lengths))
        table = units.labels.iloc[first].reset_index(drop=True)
        table = table.join(fleet.table(codes, lengths, alpha))
    return Forecast(table, total, tuple(by), model.data, alpha, cause)


def _check_states_are_known(model: PredictiveModel, given: Any, istate: Any, since: Any) -> None:
    """A count for units that were all taken to be new to their state could be far out."""
    graph = model.graph
    arrivals = (t.design.terms[-1].is_since for t in model.transitions if t.design.terms)
    needs_since = since is None and (graph.resets.any() or any(arrivals))
    if graph.is_history and given is not None and (istate is None or needs_since):
        raise ValueError(
            "What happens to a unit depends on its state at given, and on when it came there. "
            "Give those as istate and since; each may name a column."
        )


def _renewing(model: PredictiveModel, risk: Quantity, rows: Rows) -> Graph:
    """With cells that are short beside a new unit's life."""
    if model.graph.is_timed or model.graph.can_repeat.any():
        raise ValueError(
            "renew is for a fit to each unit's first failure. One to repeated events, or to "
            "several states, counts every event already."
        )
    lives = risk.as_a(Quantile, at=np.array([[0.5]]), given=None, cause=None).values(model, rows)
    longest = np.nanmax((risk.at - (0 if risk.given is None else risk.given)) / lives, initial=0)
    if longest > _MOST_LIVES:
        raise ValueError(f"within is over the limit of {_MOST_LIVES} median lives.")
    cells = max(EVEN_CELLS, int(_CELLS_A_LIFE * longest))
    return replace(Graph.of_repeats(len(model.transitions), renews=True), even_cells=cells)


def _chances(quantity: Quantity) -> Quantity:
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


class _Fleet:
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
        chances, rows = _chances(self.quantity.take(at)), self.units.rows.part(at)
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


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(ShownAsSummary):
    """The result of ``forecast``.

    Attributes
    ----------
    table : DataFrame
        A row for each length of time ``within``, and for each group. The ``expected`` number of
        events has the confidence limits ``ci_lower`` and ``ci_upper``. The number that will be seen
        has the prediction interval ``pi_lower`` to ``pi_upper``, which is the one to budget by.
        ``units`` counts those at risk. ``extrapolated`` is the share of the expected events that
        fall to units whose age or covariates lie outside the data.
    total : DataFrame
        The same for all the groups together. Limits do not add up, so take them from here.
    """

    table: pd.DataFrame
    total: pd.DataFrame
    by: tuple[str, ...]
    data: DataInfo
    alpha: float
    cause: Any

    def summary(self) -> Summary:
        """The forecast as a table. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.display import Grid, TextSummary

        def line(name: str, row: Any) -> list[str]:
            def span(kind: str, digits: int) -> str:
                lower, upper = row[f"{kind}_lower"], row[f"{kind}_upper"]
                return f"{lower:,.{digits}f} to {upper:,.{digits}f}" if lower >= 0 else ""

            within = f"{row['within']:,.6g}".replace("nan", "own")
            cells = [name, within, f"{row['units']:,.10g}", f"{row['expected']:,.2f}"]
            return [*cells, span("ci", 2 if row["expected"] < 10 else 1), span("pi", 0)]

        groups = self.table.to_dict("records") if self.by else []
        rows = [line(", ".join(str(row[name]) for name in self.by), row) for row in groups]
        rows += [line("total", row) for row in self.total.to_dict("records")]
        level = f"{100 * (1 - self.alpha):g}%"
        by = ", ".join(map(str, self.by))
        header = [by, "within", "units", "expected", f"{level} limits", f"{level} prediction"]
        lines = [["Formula:", self.data.provenance.formula or "none"]]
        lines += [] if self.cause is None else [["Cause:", str(self.cause)]]
        notes = [
            "The limits are for the expected number, and the prediction is for the count itself."
        ]
        if (share := self.total["extrapolated"].max()) > _TO_MENTION:
            notes.append(
                f"Up to {share:.0%} of the expected events fall to units whose age or covariates "
                "lie outside the data. The limits take the fitted curve to go on there."
            )
        if self.table["ci_lower"].isna().any():
            notes.append(
                "Some figures have no limits, since the fit has none for those units. See its "
                "notes."
            )
        return TextSummary("Forecast of Events", [Grid(lines), Grid(rows, header)], notes)

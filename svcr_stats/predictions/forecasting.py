"""The number of events to expect among units at risk, and the range that the count may take."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.data.arguments import read_vector
from svcr_stats.data.frames import is_series
from svcr_stats.distributions.states import EVEN_CELLS, Graph
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.fleet import Fleet, chances_of
from svcr_stats.predictions.quantities import (
    Count,
    Quantile,
    Quantity,
    Risk,
)
from svcr_stats.predictions.requests import check_units, in_rows, per_subject, quantity_at
from svcr_stats.predictions.starting import at_start, check_still
from svcr_stats.predictions.units import Units, read_units
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Rows
from svcr_stats.tables.shown import ShownAsSummary, Summary

MAX_GROUPS, MAX_LENGTHS = 10_000, 200
_CELLS_A_LIFE, _MOST_LIVES = 6, 50  # a median life, for a count of replacements good to 1%
_TO_MENTION = 0.05  # the share of extrapolated events that gets a note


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
    risks, alive = np.hsplit(chances_of(quantity).values(model, rows), 2)
    if (unknown := np.isnan(risks).any(axis=1) & (units.counts > 0)).any():
        raise ValueError(
            f"{unknown.sum():,} units lack a covariate or their age, the first being "
            f"{rows.index[unknown][:4].tolist()}, and a total without them would be too low. Fill "
            'those in or drop them. For covariates, you can also fit with missing="mean".'
        )
    fleet = Fleet(model, units, quantity, *(np.nan_to_num(each, False) for each in (risks, alive)))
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

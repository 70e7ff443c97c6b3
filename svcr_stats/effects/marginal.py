"""The result of `marginal`: standardised estimates, their contrasts, and tests of interaction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.columns import level_key, show
from svcr_stats.distributions.delta import Estimate, limits
from svcr_stats.hypotheses.profile import Profile
from svcr_stats.hypotheses.wald import critical_value, wald_pvalue, wald_statistic
from svcr_stats.predictions.quantities import QUANTITIES
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Sample
from svcr_stats.tables.shown import ShownAsSummary, Summary

_LITTLE_OVERLAP = 0.2  # under which the summary has a note
_MOST_Z, _GRID = 40.0, 100  # beyond the first, p underflows

Cell = tuple[Any, Any]  # a subgroup, or None; and a level


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects(ShownAsSummary):
    """The result of ``marginal``: what would happen if everyone had each level in turn.

    Attributes
    ----------
    variable : str
    by : str
        The name of the subgroups; empty if there are none.
    has_own_curves : bool
        Whether each level has a curve of its own. If not, the fit's were used as they stand.
    overlap : float
        How far the levels share their covariates and strata: the part of their distributions that
        all have in common. It is 1 in a randomised trial, and 0 if those fix each row's level. NaN
        without own curves.
    given : float or None
        The time from which the figures count, if it is not the origin.
    """

    variable: str
    by: str
    has_own_curves: bool
    overlap: float
    data: DataInfo
    alpha: float
    given: Any
    istate: Any
    labels: pd.DataFrame
    means: dict[Cell, Estimate]
    range: Floats
    profiles: dict[Cell, list[Profile]]  # of the quantiles, whose limits are read from the curve's
    people: Sample
    df: float
    is_extrapolated: dict[Cell, Bools]

    def _df_of(self, estimate: Estimate) -> Floats:
        return np.full(len(estimate.value), self.df)

    def _z(self, estimate: Estimate) -> Floats:
        return np.array([critical_value(self.alpha, df) for df in self._df_of(estimate)])

    def _limits(self, cell: Cell, z: Floats) -> Floats:
        mean = self.means[cell]
        ends = np.array(limits(mean.value, mean.se, z, *self.range))
        columns = np.flatnonzero(self.labels["quantity"] == "quantile")
        for k, profile in zip(columns, self.profiles.get(cell, ()), strict=False):
            found = np.maximum([profile.at(-z[..., k]), profile.at(z[..., k])], self.range[0, k])
            ends[..., k] = found + 0 * mean.se[k]
        return ends

    def _table(self, cell: Cell, estimate: Estimate, lower: Floats, upper: Floats) -> pd.DataFrame:
        table = self.labels.assign(estimate=estimate.value, se=estimate.se)
        table["ci_lower"], table["ci_upper"] = lower, upper
        table.insert(0, "level", cell[1])
        if self.by:
            table.insert(0, "subgroup", cell[0])
        return table

    @property
    def estimates(self) -> pd.DataFrame:
        """A row per ``level``, ``quantity`` and ``time``, and any ``subgroup`` and ``cause``.

        The quantity is the one asked for, ``"rmst"``, ``"incidence"`` or ``"quantile"``, which has
        a ``q`` in place of a time. Each has its ``estimate``,
        ``se``, ``ci_lower`` and ``ci_upper``. It is ``extrapolated`` before the level's first
        event, after its follow-up, and for a level outside the data. A level that a subgroup lacks
        has NaN.
        """
        tables = []
        for cell, mean in self.means.items():
            table = self._table(cell, mean, *self._limits(cell, self._z(mean)))
            tables.append(table.assign(extrapolated=self.is_extrapolated[cell]))
        return pd.concat(tables, ignore_index=True)

    def _changes(self, reference: Any, scale: str) -> dict[Cell, Estimate]:
        return changes(self.means, reference, scale)

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def contrasts(self, reference: Any = None, scale: str = "difference") -> pd.DataFrame:
        """Each other level against `reference`, by default the first: `estimates` with ``p``.

        `scale` is ``"difference"`` or ``"ratio"``. The limits join those of the two levels, so they
        are not symmetric where one has few events, and p is for the limits that just reach no
        effect. Neither is adjusted for their number.
        """
        tables, base = [], _reference(self.means, reference)
        for cell, change in self._changes(reference, scale).items():
            margins = partial(self._margins, change, (cell, (cell[0], base)), scale)
            p = 2 * special.stdtr(self._df_of(change), -_reaching_zero(change, margins))
            ends = change.value + margins(self._z(change)) * [[-1], [1]]
            if scale == "ratio":
                change, ends = change.each_through(*[np.exp(change.value)] * 2), np.exp(ends)
            marks = self.is_extrapolated[cell] | self.is_extrapolated[cell[0], base]
            tables.append(self._table(cell, change, *ends).assign(p=p, extrapolated=marks))
        return pd.concat(tables, ignore_index=True)

    def _margins(self, change: Estimate, cells: tuple[Cell, Cell], scale: str, z: Floats) -> Floats:
        """Below the change and above it. For independent levels each is the root of the sum of
        the squares of theirs (Newcombe, 1998). What the levels share counts as symmetric."""
        squares, variances = [], []
        for cell in cells:
            ends, se = self._limits(cell, z), (mean := self.means[cell]).se
            is_log = scale == "ratio"
            squares.append((np.log(ends / mean.value) if is_log else ends - mean.value) ** 2)
            variances.append((se / mean.value if is_log else se) ** 2)
        total = variances[0] + variances[1]
        apart = np.minimum(change.se**2 / np.maximum(total, 1e-300), 1)
        skew = squares[0] + squares[1][::-1] - z**2 * total
        return np.sqrt(np.maximum((z * change.se) ** 2 + apart * skew, 0))

    def interaction(self, scale: str = "difference") -> pd.DataFrame:
        """Wald's test that the `contrasts` on this scale are the same in every subgroup.

        Returns
        -------
        DataFrame
            A row per ``quantity``, ``time`` and any ``cause``: the chi-squared ``statistic``, its
            ``df`` and ``p``.
        """
        if not self.by:
            raise ValueError("There are no subgroups. Give marginal a variable as by.")
        firsts: dict[Any, Estimate] = {}  # of each level, in the first subgroup that has it
        gaps = []
        for (_, level), each in self._changes(None, scale).items():
            if not np.isnan(each.value).all() and firsts.setdefault(level, each) is not each:
                gaps.append(each.minus(firsts[level]))
        if not gaps:
            return self.labels.reset_index(drop=True).assign(statistic=np.nan, df=0, p=np.nan)
        rows, dfs = [], np.min([self._df_of(gap) for gap in gaps], axis=0)
        for k in range(len(self.labels)):
            values = np.array([gap.value[k] for gap in gaps])
            loadings = np.array([gap.loadings[k] for gap in gaps])
            own = [gap.own[k] for gap in gaps]
            statistic, df = wald_statistic(values, loadings @ loadings.T + np.diag(own))
            rows.append((statistic, df, wald_pvalue(statistic, df, dfs[k])))
        tests = pd.DataFrame(rows, columns=["statistic", "df", "p"])
        return pd.concat([self.labels.reset_index(drop=True), tests], axis=1)

    def summary(self, reference: Any = None, scale: str = "difference") -> Summary:
        """The tables. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.display import Grid, TextSummary, estimate_grid, p_value

        def grid(table: pd.DataFrame, heading: str) -> Grid:
            return estimate_grid(table.set_axis(self._row_names(table)), heading, self.alpha)

        over = f"{self.people.subjects.sum():,.0f} observations, at each level of {self.variable}"
        curves = (
            "each level has its own, so the effect may change with time"
            if self.has_own_curves
            else "the fit's as they stand, so the effect has the form that the model gives it"
        )
        lines = [
            ["Formula:", self.data.provenance.formula or "none"],
            ["Averaged over:", over + f", by {self.by}" * bool(self.by)],
            ["Curves:", curves],
        ]
        has_contrasts = len({level for _, level in self.means}) > 1
        if self.has_own_curves and has_contrasts:
            lines.append(["Overlap:", f"{self.overlap:.0%} of the levels' mixes of covariates"])
        if left_out := self.people.provenance.left_out:
            lines.append(["Rows left out:", f"{sum(left_out.values()):,}"])
        if self.given is not None:
            start = f"{self.given:,.6g}" if isinstance(self.given, float) else self.given
            if self.data.provenance.states:
                lines.append(
                    ["Starting:", f"at {start}, all in {self.istate or 'their first state'}"]
                )
            else:
                lines.append(["Among:", f"those who would be alive at {start}"])
        grids = [Grid(lines), grid(self.estimates, self.variable)]
        if has_contrasts:
            word = "over" if scale == "ratio" else "less"
            heading = f"{word} {_reference(self.means, reference)}"
            grids.append(grid(self.contrasts(reference, scale), heading))
            if self.by:
                tests, rows = self.interaction(scale), []
                for name, test in zip(self._row_names(tests), tests.itertuples(), strict=True):
                    cells = [f"{test.statistic:.2f}", f"{test.df}", p_value(test.p)]
                    rows.append([name, *cells] if test.df else [name, "", "0", "no test"])
                grids.append(Grid(rows, [f"interaction with {self.by}", "chi-squared", "df", "p"]))
        return TextSummary("Standardised Estimates", grids, self._notes())

    def _row_names(self, table: pd.DataFrame) -> list[str]:
        names = []
        for row in table.to_dict("records"):
            who = [f"{self.by} {row['subgroup']}"] if "subgroup" in row else []
            who += [str(row["level"])] if "level" in row else []
            names.append(f"{', '.join(who)}: " * bool(who) + quantity_words(row))
        return names

    def _notes(self) -> list[str]:
        notes = ["The limits allow for the fit's error and for the variation of the covariates."]
        if self.by and not self.has_own_curves:
            notes.append(
                "Subgroups differ here only as far as the model lets them, so the test of "
                "interaction means little unless the formula has one."
            )
        if self.given is None and self.data.first_entry > -np.inf:
            notes.append("No one was seen from the origin, so give a time in given to start from.")
        others = [name for name in self.data.changing if self.variable not in name]
        if others and not self.data.provenance.landmarks:
            notes.append(f"These change, but are held at their first values: {', '.join(others)}.")
        if self.overlap < _LITTLE_OVERLAP:
            notes.append(
                "The covariates or strata nearly fix each row's level, so these figures rest on "
                "the model's form more than on a comparison of like with like."
            )
        if self.data.provenance.cause:
            notes.append("These curves ignore the other causes. For risks, ask the whole fit.")
        estimates = self.estimates
        if (is_lacking := estimates["estimate"].isna()).any() and self.by:
            notes.append("A level that a subgroup lacks has no estimate there.")
        if estimates["se"][~is_lacking].isna().any():
            notes.append(
                "Some figures have no limits, since the fit has none there. See its notes."
            )
        if estimates["extrapolated"][~is_lacking].any():
            notes.append(
                "Some figures are extrapolated, as a column of the estimates shows, and their "
                "ratios mean little: a level has had no "
                "event by then, has no one left under observation, or lies outside the fitted data."
            )
        return notes


def _reference(means: dict[Cell, Estimate], reference: Any) -> Any:
    known = {level_key(level): level for _, level in means}
    key = next(iter(known)) if reference is None else level_key(reference)
    if key not in known or len(known) < 2:
        raise ValueError(
            f"Contrasts need two levels, and a reference among {', '.join(map(show, known))}."
        )
    return known[key]


@np.errstate(invalid="ignore", divide="ignore")
def changes(means: dict[Cell, Estimate], reference: Any, scale: str) -> dict[Cell, Estimate]:
    """The differences from the reference level; for a ratio, of the logs."""
    check_choice("scale", scale, ["difference", "ratio"])
    base = _reference(means, reference)
    if scale == "ratio":
        means = {c: m.each_through(np.log(m.value), 1 / m.value) for c, m in means.items()}
    return {c: mean.minus(means[c[0], base]) for c, mean in means.items() if c[1] != base}


def _reaching_zero(change: Estimate, margins: Callable[[Floats], Floats]) -> Floats:
    """The z at which a limit on the change is 0, from ever finer grids."""
    size, side = np.abs(change.value), 1 * (change.value < 0)
    low, step, columns = np.zeros(len(size)), _MOST_Z, np.arange(len(size))
    for _ in range(4):
        step /= _GRID
        each = margins(low + step * np.arange(1, _GRID + 1)[:, None])[side, :, columns]
        is_reached = np.column_stack([each[:, :-1] >= size[:, None], np.ones(len(size), bool)])
        low = low + step * is_reached.argmax(axis=1)
    return np.where(change.se > 0, low + step / 2, size / change.se)


def quantity_words(row: Any) -> str:
    """Such as "risk of relapse at 365", for a row of one of the tables."""
    quantity, cause = row["quantity"], row.get("cause")
    name = quantity.replace("_", " ") + ("" if pd.isna(cause) else f" of {cause}")
    if not pd.isna(state := row.get("state")):
        name = f"{'chance of' if quantity == 'probability' else 'time in'} {state}"
    if quantity == "subdistribution":
        name = name.replace(quantity, "cumulative subdistribution hazard")
    if quantity == "quantile":
        name = "median" if row["q"] == 0.5 else f"{100 * row['q']:g}% quantile"
    name = "event-free " * (QUANTITIES[quantity].is_time and "cause" in row) + name
    if not np.isfinite(row["time"]):
        return name
    is_total = QUANTITIES[quantity].argument == "horizon" or quantity in (
        "cumulative_hazard",
        "count",
        "subdistribution",
    )
    return f"{name} {'to' if is_total else 'at'} {row['time']:,.6g}"

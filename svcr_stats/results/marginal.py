"""Survival, restricted means and incidence, standardised over a population."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import check_choice, read_vector
from svcr_stats.data.columns import level_key, show
from svcr_stats.data.info import DataInfo
from svcr_stats.data.sample import Rows, Sample, as_new_groups
from svcr_stats.data.status import find_cause
from svcr_stats.error_model.predictive import Distribution
from svcr_stats.error_model.quantities import Quantity
from svcr_stats.inference.delta import Estimate, limits
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.prediction import critical_value

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

    from svcr_stats.results.curves import Curves

MAX_LEVELS = 50
_GRADIENT_ROWS = 3000  # spread evenly over the predictions, they give a mean's gradient to 1%


def set_to_levels(fit: "Curves", people: Sample, variable: str, levels: Any) -> dict[Any, Rows]:
    check_choice("The variable", variable, list(fit.design.variables))
    if levels is None and not (levels := fit.design.variables[variable].levels):
        raise ValueError(
            f"{variable!r} has no short list of values. Give the ones to compare as levels."
        )
    levels = list(levels) if np.ndim(levels) else [levels]
    if not 0 < len(set(map(str, levels))) == len(levels) <= MAX_LEVELS or any(map(pd.isna, levels)):
        raise ValueError(f"levels must be 1 to {MAX_LEVELS} different values, none missing.")
    table = people.variables()
    return {level: fit.design.rows(table.assign(**{variable: level})) for level in levels}


def standardise(
    fit: Any,
    people: Sample,
    variable: str,
    settings: Mapping[Any, Rows],
    *,
    times: Any = None,
    horizon: Any = None,
    given: Any = None,
    cause: Any = None,
    alpha: float = 0.05,
) -> "MarginalEffects":
    """`settings` holds the rows of `people` with the variable at each level.

    Any frailty is averaged over, as for a new group.
    """
    if times is None and horizon is None:
        raise ValueError("Give times for survival or incidence, horizon for the mean, or both.")
    if np.size(given) != 1:
        raise ValueError("given must be one time, the same for all.")
    causes = list(getattr(fit, "causes", ()))
    settings = {level: as_new_groups(rows, fit.design) for level, rows in settings.items()}
    if cause is not None and not causes:
        raise ValueError("cause needs competing risks: Surv(time, cause, censored=...).")
    asked: list[Quantity] = []
    if times is not None:
        at = fit._times(times)[None]
        shown = range(len(causes)) if cause is None else [find_cause(cause, causes)]
        asked += [fit._quantity("incidence", people, at, given, k) for k in shown]
        asked += [fit._quantity("survival", people, at, given)] * (cause is None)
    if horizon is not None:
        fit._check_units(horizon=horizon)
        asked += [fit._restricted_mean(people, h, given) for h in read_vector(horizon, "horizon")]
    labels = pd.concat(
        pd.DataFrame({"quantity": q.name, "time": q.at[0]}).assign(
            **{"cause": causes[q.cause] if q.name == "incidence" else None} if causes else {}
        )
        for q in asked
    )
    means = {
        level: [_mean(fit, q, rows, people) for q in asked] for level, rows in settings.items()
    }
    estimates = {level: _joined(parts) for level, parts in means.items()}
    ranges = (np.broadcast_arrays(*q.limits_of_range(fit.data.log), q.at)[:2] for q in asked)
    ends = np.hstack([np.vstack(pair) for pair in ranges])
    df = min(fit._limits_df, people.df)
    outside = any(fit.data.has_outside(rows.X[:1000]).all() for rows in settings.values())
    return MarginalEffects(
        variable, labels, estimates, ends, people, fit.data, df, alpha, given, outside
    )


def _mean(fit: "Curves", quantity: Quantity, rows: Rows, people: Sample) -> Estimate:
    """Its error has two independent parts: the fit's, and that of who is in the population.

    With `given`, each row counts by its chance of living that long, from any entry.
    """
    shares, entry = people.weights / people.weights.sum(), people.y.entry
    values, alive = fit._values(quantity, rows), np.ones((len(rows), 1))
    chosen, parts = np.arange(len(shares)), shares
    if len(shares) > _GRADIENT_ROWS:  # the same rows at every level
        order = np.argsort(fit._distributions(people)[0].location, kind="stable")
        steps = (np.arange(_GRADIENT_ROWS) + 0.5) / _GRADIENT_ROWS
        chosen = order[np.searchsorted(np.cumsum(shares[order]), steps)]
        parts = np.full(len(steps), 1 / len(steps))
    if quantity.given is not None:
        since = None if entry is None else entry[:, None]
        surviving = replace(quantity, name="survival", at=quantity.given, given=since)
        alive = fit._values(surviving, rows)
    total = shares @ alive[:, 0]
    mean = shares @ (alive * values) / total

    def departures(causes: Sequence[Distribution]) -> Floats:
        counts = 1 if quantity.given is None else surviving.take(chosen)(causes)
        return np.asarray(counts * (quantity(causes) - mean) / total)

    of_fit = fit._estimate(departures, rows.part(chosen), parts[None])
    of_people = unit_totals(alive * (values - mean) / (total * people.counts.sum()), people)
    return Estimate(mean, np.hstack([of_fit.loadings[0], of_people.T]), of_fit.own[0])


def _joined(parts: list[Estimate]) -> Estimate:
    return Estimate(
        np.concatenate([part.value for part in parts]),
        np.vstack([part.loadings for part in parts]),
        np.concatenate([part.own for part in parts]),
    )


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects:
    """The result of ``marginal``: what would happen if everyone had each level in turn."""

    variable: str
    _labels: pd.DataFrame
    _means: dict[Any, Estimate]
    _range: Floats
    _people: Sample
    data: DataInfo
    _df: float
    alpha: float
    given: Any
    _is_outside: bool  # whether some level takes every row beyond the fitted covariates

    def _table(self, level: Any, estimate: Estimate, lower: Floats, upper: Floats) -> pd.DataFrame:
        table = self._labels.assign(
            estimate=estimate.value, se=estimate.se, ci_lower=lower, ci_upper=upper
        )
        table.insert(0, "level", level)
        return table

    @property
    def estimates(self) -> pd.DataFrame:
        """A row per ``level``, ``quantity``, ``time`` and any ``cause``.

        The quantity is ``"survival"``, ``"rmst"`` or ``"incidence"``. Each has its ``estimate``,
        ``se``, ``ci_lower`` and ``ci_upper``.
        """
        z = critical_value(self.alpha, self._df)
        tables = (
            self._table(level, mean, *limits(mean.value, mean.se, z, *self._range))
            for level, mean in self._means.items()
        )
        return pd.concat(tables, ignore_index=True)

    def contrasts(self, reference: Any = None) -> pd.DataFrame:
        """Each other level less `reference`, by default the first: `estimates` with ``p``.

        The limits and p-values are not adjusted for their number.
        """
        known = {level_key(level): level for level in self._means}
        key = next(iter(known)) if reference is None else level_key(reference)
        if key not in known or len(known) < 2:
            raise ValueError(
                f"Contrasts need two levels, and a reference among {', '.join(map(show, known))}."
            )
        base, z, tables = self._means[known.pop(key)], critical_value(self.alpha, self._df), []
        for level in known.values():
            mean = self._means[level]
            change = replace(
                mean,
                value=mean.value - base.value,
                loadings=mean.loadings - base.loadings,
                own=mean.own + base.own,
            )
            table = self._table(
                level, change, change.value - z * change.se, change.value + z * change.se
            )
            with np.errstate(invalid="ignore", divide="ignore"):
                tables.append(
                    table.assign(p=2 * special.stdtr(self._df, -np.abs(change.value) / change.se))
                )
        return pd.concat(tables, ignore_index=True)

    def summary(self, reference: Any = None) -> "Summary":
        """Both tables. Print it, or use its ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.results.display import Grid, TextSummary, estimate_grid

        def grid(table: pd.DataFrame, heading: str) -> Grid:
            causes = table["cause"] if "cause" in table else [None] * len(table)
            names = [
                f"{level}: {quantity}{'' if pd.isna(cause) else f' of {cause}'} "
                f"{'to' if quantity == 'rmst' else 'at'} {time:,.6g}"
                for level, quantity, time, cause in zip(
                    table["level"], table["quantity"], table["time"], causes, strict=True
                )
            ]
            return estimate_grid(table.set_axis(names), heading, self.alpha)

        over = f"{self._people.subjects.sum():,.0f} observations, at each level of {self.variable}"
        grids = [
            Grid([["Formula:", self.data.provenance.formula or "none"], ["Averaged over:", over]])
        ]
        if left_out := self._people.provenance.left_out:
            grids[0].rows.append(["Rows left out:", f"{sum(left_out.values()):,}"])
        if self.given is not None:
            grids[0].rows.append(["Among:", f"those who would be alive at {self.given}"])
        grids.append(grid(self.estimates, self.variable))
        if len(self._means) > 1:
            base = next(iter(self._means)) if reference is None else reference
            grids.append(grid(self.contrasts(reference), f"less {base}"))
        notes = ["The limits allow for the fit's error and for the variation of the covariates."]
        if self.given is None and self.data.first_entry > -np.inf:
            notes.append("No one was seen from the origin, so give a time in given to start from.")
        if self._is_outside:
            notes.append(
                "Some levels lie outside the fitted data, so their figures are extrapolated."
            )
        if self.data.is_outside(self._labels["time"].to_numpy()).any():
            notes.append(
                "Some times lie outside the fitted data, so those figures are extrapolated."
            )
        return TextSummary("Standardised Estimates", grids, notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())

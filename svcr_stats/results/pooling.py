"""Rubin's rules, for analyses of several imputed copies of the data."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.distributions.delta import Estimate
from svcr_stats.effects.marginal import Cell, MarginalEffects
from svcr_stats.hypotheses.wald import wald_statistic
from svcr_stats.predictions.prediction import critical_value
from svcr_stats.results.analyses import Analyses
from svcr_stats.samples.sample import coefficient_terms

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

_SAME_QUANTILE = 0.1  # a spread moves a time ratio little over this much of the curve


def pool(fits: Any) -> "PooledResults | PooledEffects":
    """Combine the analyses of imputed data sets by Rubin's rules, as R's ``mice::pool`` does.

    Parameters
    ----------
    fits : list
        Two or more linear fits of one formula, from `svcr` or `aft`. Or the results of the same
        call of ``marginal`` on each, which any kernel can give.

    Returns
    -------
    PooledResults
        Or, for standardised effects, an object with the methods of `MarginalEffects`.
    """
    each: list[Any] = list(fits) if np.iterable(fits) else [fits]
    if (
        len(each) < 2
        or len(set(map(type, each))) > 1
        or not all(isinstance(one, Analyses | MarginalEffects) for one in each)
    ):
        raise ValueError("pool needs a list of two or more fits, or of results of marginal.")
    if (
        len({(one.data.provenance.formula, one.data.log, getattr(one, "dist", "")) for one in each})
        > 1
    ):
        raise ValueError(
            "These differ in their formula or their scale. Fit one model to each copy."
        )
    if len(sizes := {one.data.rows for one in each}) > 1:
        raise ValueError(
            f"These were fitted to {min(sizes):,} to {max(sizes):,} rows. Imputed copies all have "
            "the same, so fill every missing value, and choose no rows by an imputed one."
        )
    if isinstance(each[0], MarginalEffects):
        return _pooled_effects(each)
    if not all(hasattr(fit, "params") for fit in each):
        raise ValueError("A kernel fit has no coefficients. Pool each fit's marginal instead.")
    names = each[0].params.index
    for fit in each:
        if not fit.params.index.equals(names):
            raise ValueError(
                "The fits differ in their coefficients: "
                f"{list(names.symmetric_difference(fit.params.index))[:4]}. "
                "Give each copy the same levels of every factor, in the same order."
            )
    return PooledResults(each)


def barnard_rubin(missing: Floats | float, count: int, complete: Floats | float) -> Floats:
    """The degrees of freedom, where the imputations cause the share `missing` of the variance and
    complete data would have had `complete` (Barnard and Rubin 1999)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse_observed = (1 + 2 / (complete + 1)) / (complete * (1 - missing))
        return np.asarray(1 / (missing**2 / (count - 1) + inverse_observed))


class PooledResults:
    """The result of `pool` for fits. Its tests are Wald's, on Student's t.

    Attributes
    ----------
    params : Series
        The mean of the estimates.
    bse : Series
        The root of ``within + (1 + 1 / m) between``, for m imputations.
    pvalues : Series
    df : Series
        Barnard and Rubin's degrees of freedom.
    fmi : Series
        The fraction of each coefficient's information that is missing.
    imputations : int
    """

    def __init__(self, fits: Sequence[Any]) -> None:
        self._fits, self.imputations, self.data = fits, len(fits), fits[0].data
        estimates = pd.concat([fit.params for fit in fits], axis=1)
        within = pd.concat([fit.bse**2 for fit in fits], axis=1).mean(axis=1, skipna=False)
        between = (1 + 1 / len(fits)) * estimates.var(axis=1)
        self.params, self.bse = estimates.mean(axis=1), np.sqrt(within + between)
        missing = between / (within + between)
        complete = np.concatenate([_complete_df(cause) for cause in fits[0]._fits])
        self.df = pd.Series(barnard_rubin(missing.to_numpy(), len(fits), complete), missing.index)
        self.fmi = missing + (1 - missing) * 2 / (self.df + 3)
        self.pvalues = 2 * special.stdtr(self.df, -(self.params / self.bse).abs())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence limits, in columns 0 and 1."""
        margin = self.bse * [critical_value(alpha, df) for df in self.df]
        return pd.concat([self.params - margin, self.params + margin], axis=1, keys=[0, 1])

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """The summary's coefficients as numbers."""
        columns = [
            self.params,
            self.bse,
            self.pvalues,
            *self.conf_int(alpha).T.values,
            self.df,
            self.fmi,
        ]
        names = ["estimate", "se", "p", "ci_lower", "ci_upper", "df", "fmi"]
        return pd.DataFrame(np.column_stack(columns), self.params.index, names)

    def wald_test_terms(self) -> pd.DataFrame:
        """For each term, an F test that it has no effect: its ``statistic``, ``df_constraint``,
        ``df_denom`` and ``pvalue``.

        It is D1 of Li, Raghunathan and Rubin (1991), with Barnard and Rubin's allowance for a small
        study. An ``s()`` term has no coefficients to pool, so its tests are combined by their D2.
        """
        first, rows = self._fits[0], {}
        if hasattr(first, "causes"):
            raise ValueError("The tests are of one cause. Pool each fit's causes[...].")
        estimates = np.array([fit.params for fit in self._fits])
        within = np.mean([fit.cov_params() for fit in self._fits], axis=0)
        owners = np.array(["", *(term.name for term in coefficient_terms(first.design))])
        for term in first.design.terms:
            if term.is_smooth:
                tests = pd.DataFrame([fit._smooths.loc[term.name] for fit in self._fits])
                statistic, k, df = _of_tests(tests["pvalue"], tests["df_constraint"].mean())
            else:
                at = np.flatnonzero(owners == term.name)
                given = estimates[:, at], within[np.ix_(at, at)], _complete_df(first)[0]
                statistic, k, df = _of_estimates(*given)
            rows[term.name] = statistic, k, df, special.fdtrc(k, df, statistic)
        return pd.DataFrame.from_dict(
            rows, "index", columns=["statistic", "df_constraint", "df_denom", "pvalue"]
        )

    def summary(self, alpha: float = 0.05) -> "Summary":
        """The coefficients as a table. Print it, or use ``as_html``, ``as_latex``, ``as_csv``."""
        from svcr_stats.tables.display import Grid, TextSummary, estimate_grid, number

        table = self.coef_table(alpha)
        names = [": ".join(map(str, n)) if isinstance(n, tuple) else n for n in table.index]
        grid = estimate_grid(table.set_axis(names), "", alpha)
        rows = [
            [*row, number(df, 1), "" if np.isnan(fmi) else f"{fmi:.0%}"]
            for row, df, fmi in zip(grid.rows, self.df, self.fmi, strict=True)
        ]
        lines = [
            ["Formula:", self.data.provenance.formula or "none"],
            ["Imputations:", f"{self.imputations}"],
        ]
        notes = ["On log time, the slopes are log time ratios."] * self.data.log
        if self.fmi.max() > self.imputations / 100:  # White, Royston and Wood's rule of 2011
            notes.append(f"For stable limits, make about {100 * self.fmi.max():.0f} imputations.")
        shares = np.array([[getattr(c, "quantile", 0.5) for c in fit._fits] for fit in self._fits])
        if np.ptp(shares, axis=0).max() > _SAME_QUANTILE:
            notes.append(
                "The copies give their time ratios at different quantiles. For one, give spread "
                'a formula or "constant".'
            )
        grids = [Grid(lines), Grid(rows, [*(grid.header or ()), "df", "missing"])]
        return TextSummary("Pooled Estimates", grids, notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


def _of_estimates(estimates: Floats, within: Floats, complete: float) -> tuple[float, int, float]:
    """D1 and its two degrees of freedom. For one coefficient it is the square of Rubin's t."""
    (m, k), mean = estimates.shape, estimates.mean(axis=0)
    t, spread = k * (m - 1), sum(wald_statistic(each - mean, within)[0] for each in estimates)
    rise = max((1 + 1 / m) * spread / t, 1e-12)  # in the variance, through the missing values
    if k == 1:
        df = barnard_rubin(rise / (1 + rise), m, complete).item()
    elif t > 4:
        df = 4 + (t - 4) * (1 + (1 - 2 / t) / rise) ** 2
    else:
        df = t * (1 + 1 / k) * (1 + 1 / rise) ** 2 / 2
    df = min(df, complete / (1 + rise))  # what the observed share of the study is worth
    return wald_statistic(mean, within)[0] / (k * (1 + rise)), k, df


def _of_tests(pvalues: Floats, k: float) -> tuple[float, float, float]:
    """D2 and its two degrees of freedom, from tests on about k."""
    m, statistics = len(pvalues), special.chdtri(k, np.maximum(np.asarray(pvalues), 1e-300))
    rise = max((1 + 1 / m) * np.sqrt(statistics).var(ddof=1), 1e-6)
    statistic = (statistics.mean() / k - (m + 1) / (m - 1) * rise) / (1 + rise)
    return max(statistic, 0), k, k ** (-3 / m) * (m - 1) * (1 + 1 / rise) ** 2


def _complete_df(fit: Any) -> Floats:
    """For each coefficient: one less than the clusters, or the subjects less the parameters."""
    df = fit._df if np.isfinite(fit._df) else max(fit.nobs - fit._parameters, 1)
    return np.full(len(fit.params), df)


@dataclass(frozen=True, eq=False, repr=False)
class PooledEffects(MarginalEffects):
    """An estimate's last loadings are the imputations', one for each. Ratios are pooled as logs."""

    _each: Sequence[MarginalEffects]

    def _changes(self, reference: Any, scale: str) -> dict[Cell, Estimate]:
        return _pooled([effect._changes(reference, scale) for effect in self._each])

    def _df_of(self, estimate: Estimate) -> Floats:
        between = np.sum(estimate.loadings[:, -len(self._each) :] ** 2, axis=1)
        return barnard_rubin(
            between / np.maximum(estimate.se**2, 1e-300), len(self._each), self._df
        )

    def _margins(self, change: Estimate, cells: tuple[Cell, Cell], scale: str, z: Floats) -> Floats:
        """Rubin's, which are symmetric."""
        return np.array([z * change.se] * 2)

    def _notes(self) -> list[str]:
        return [f"Pooled over {len(self._each)} imputations by Rubin's rules.", *super()._notes()]


def _pooled_effects(each: Sequence[MarginalEffects]) -> PooledEffects:
    first = each[0]
    for other in each:
        asked = [(one.variable, one.by, one.given, list(one._means)) for one in (first, other)]
        if asked[0] != asked[1] or not other._labels.equals(first._labels):
            raise ValueError(
                "These effects differ in their variable, levels, subgroups, quantities or times. "
                "Make the same call of marginal on each fit and, after late entry, state given."
            )
    parts = {field.name: getattr(first, field.name) for field in fields(MarginalEffects)}
    parts |= {
        "_means": _pooled([e._means for e in each]),
        "overlap": float(np.mean([effect.overlap for effect in each])),
        "_is_extrapolated": {
            cell: np.any([e._is_extrapolated[cell] for e in each], axis=0) for cell in first._means
        },
    }
    return PooledEffects(**parts, _each=each)


def _pooled(each: Sequence[dict[Cell, Estimate]]) -> dict[Cell, Estimate]:
    m, pooled = len(each), {}
    for cell in each[0]:
        values = np.column_stack([one[cell].value for one in each])
        mean = values.mean(axis=1)
        between = (values - mean[:, None]) * np.sqrt((1 + 1 / m) / (m - 1))
        loadings = np.hstack([*(one[cell].loadings / np.sqrt(m) for one in each), between])
        pooled[cell] = Estimate(mean, loadings, np.mean([one[cell].own for one in each], axis=0))
    return pooled

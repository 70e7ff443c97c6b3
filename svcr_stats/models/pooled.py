"""Rubin's rules, for analyses of several imputed copies of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.distributions.delta import Ends, moved, unbounded
from svcr_stats.hypotheses.wald import critical_value, wald_statistic
from svcr_stats.models.coefficients import CoefficientTable, coefficient_table
from svcr_stats.models.predictive import PredictiveModel


def barnard_rubin(missing: Floats | float, count: int, complete: Floats | float) -> Floats:
    """The degrees of freedom, where the imputations cause the share `missing` of the variance and
    complete data would have had `complete` (Barnard and Rubin 1999)."""
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse_observed = (1 + 2 / (complete + 1)) / (complete * (1 - missing))
        return np.asarray(1 / (missing**2 / (count - 1) + inverse_observed))


def pooled_mean(each: Sequence[Any], in_logs: bool = False) -> Any:
    """Of each imputation's arrays or tables. A fit that is not pooled has only one."""
    if len(each) == 1:
        return each[0]
    with np.errstate(divide="ignore"):
        return np.exp(pooled_mean(list(map(np.log, each)))) if in_logs else sum(each) / len(each)


@np.errstate(all="ignore")
def pooled_limits(
    each: Sequence[Mapping[str, Floats]], ends: Ends, in_logs: bool, alpha: float
) -> dict[str, Floats]:
    """From each imputation's columns of a prediction, whose values lie between the `ends`.

    On the scale that has no ends, each margin is the root of the mean of the imputations' squared
    margins, plus that for the variance between them. So it keeps their allowance for few events.
    """
    if (m := len(each)) == 1:
        return dict(each[0])

    stacked = {name: np.array([one[name] for one in each]) for name in each[0]}
    pooled: dict[str, Any] = {}
    for name, column in stacked.items():
        pooled[name] = column.any(axis=0) if column.dtype == bool else column.mean(axis=0)
    values = stacked["estimate"]
    pooled["estimate"] = pooled_mean(list(values), in_logs)
    pooled["se"] = np.sqrt(np.mean(stacked["se"] ** 2, 0) + (1 + 1 / m) * values.var(0, ddof=1))
    z = critical_value(alpha)
    between = z**2 * (1 + 1 / m) * unbounded(values, ends).var(axis=0, ddof=1)
    for name in (name for name in stacked if name.endswith(("_lower", "_upper"))):
        margins = unbounded(stacked[name], ends) - unbounded(values, ends)
        squares = np.mean(margins**2, axis=0) + between
        df = barnard_rubin(between / np.maximum(squares, 1e-300), m, np.inf)
        margin = np.sqrt(squares) * critical_value(alpha, np.nan_to_num(df, nan=m - 1)) / z
        pooled[name] = moved(pooled["estimate"], margin if "upper" in name else -margin, ends)
    return pooled


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledTable(CoefficientTable):
    """Its tests are Wald's, on Student's t."""

    each: Sequence[CoefficientTable]
    within: Floats  # the mean of their covariances
    complete_df: Floats  # that each coefficient would have had with nothing missing

    @classmethod
    def of(cls, models: Sequence[PredictiveModel]) -> "PooledTable":
        each, m = [coefficient_table(model) for model in models], len(models)
        first, estimates = each[0], np.array([table.params for table in each])
        within = np.mean([table.matrix for table in each], axis=0)
        between = (1 + 1 / m) * np.atleast_2d(np.cov(estimates.T))
        left = [max(t.data.subjects - t.parameters, 1) for t in models[0].transitions]
        left = np.repeat(left, [len(t.params) for t in models[0].transitions]).tolist()
        complete = np.where(np.isfinite(first.own_df), first.own_df, left)
        missing = between.diagonal() / (within + between).diagonal()
        return cls(
            params=pooled_mean([table.params for table in each]),
            covariance=within + between,
            df=complete.max(),
            own_df=barnard_rubin(missing, m, complete),
            unit_sd=np.mean([table.unit_sd for table in each], axis=0),
            is_slope=first.is_slope,
            terms=first.terms,
            each=each,
            within=within,
            complete_df=complete,
        )

    @property
    def fmi(self) -> Floats:
        """The fraction of each coefficient's information that is missing."""
        missing = 1 - self.within.diagonal() / self.se**2
        return np.asarray(missing + (1 - missing) * 2 / (self.own_df + 3))

    def frame(self, alpha: float, ratio: str) -> pd.DataFrame:
        columns = [self.params, self.se, self.pvalues, self.limits(alpha), self.own_df, self.fmi]
        names = ["estimate", "se", "p", "ci_lower", "ci_upper", "df", "fmi"]
        return pd.DataFrame(np.column_stack(columns), self.params.index, names)

    def term_tests(self) -> pd.DataFrame:
        """D1 of Li, Raghunathan and Rubin (1991); their D2 for a term with a test of its own."""
        estimates, rows = np.array([table.params for table in self.each]), {}
        terms = [table.terms() for table in self.each]
        for name in terms[0]:
            if any(isinstance(one[name], tuple) for one in terms):
                tests = pd.DataFrame([table.term_tests().loc[name] for table in self.each])
                statistic, k, df = _of_tests(tests["pvalue"], tests["df_constraint"].mean())
            else:
                at = np.asarray(terms[0][name], np.intp)
                given = estimates[:, at], self.within[np.ix_(at, at)], self.complete_df[at].min()
                statistic, k, df = _of_estimates(*given)
            rows[name] = statistic, k, df, special.fdtrc(k, df, statistic)
        columns = ["statistic", "df_constraint", "df_denom", "pvalue"]
        return pd.DataFrame(list(rows.values()), self.term_index(rows), columns)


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


def pooled_constancy(each: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """By D2, as the chi-squared that has the same p-value."""
    if len(each) == 1:
        return each[0]
    table, pvalues = each[0].copy(), pd.concat([one["p"] for one in each], axis=1)
    for name, df in table["df"].items():
        statistic, k, left = _of_tests(pvalues.loc[name].to_numpy(), df)
        table.loc[name, "p"] = special.fdtrc(k, left, statistic)
    return table.assign(statistic=special.chdtri(table["df"], table["p"]))


def _of_tests(pvalues: Floats, k: float) -> tuple[float, float, float]:
    """D2 and its two degrees of freedom, from tests on about k."""
    m, statistics = len(pvalues), special.chdtri(k, np.maximum(np.asarray(pvalues), 1e-300))
    rise = max((1 + 1 / m) * np.sqrt(statistics).var(ddof=1), 1e-6)
    statistic = (statistics.mean() / k - (m + 1) / (m - 1) * rise) / (1 + rise)
    return max(statistic, 0), k, k ** (-3 / m) * (m - 1) * (1 + 1 / rise) ** 2

"""Wald's tests of several values together."""

from typing import Any

import numpy as np
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.data.arguments import read_probabilities


def critical_value(alpha: float, df: Floats | float = np.inf) -> Any:
    """The normal quantile, or Student's, for two-sided ``1 - alpha`` limits."""
    return -special.stdtrit(df, read_probabilities(alpha, "alpha")[0] / 2)


def leading_test(values: Floats, covariance: Floats, rank: float, df: float) -> tuple[float, float]:
    """Wald's statistic in the `rank` directions of most variance, and its p-value."""
    variances, directions = np.linalg.eigh(covariance)
    parts = (values @ directions) ** 2 / np.maximum(variances, 1e-300)
    shares = np.clip(rank - np.arange(len(values)), 0, 1)
    statistic, factor = shares @ parts[::-1], rank / (shares @ shares)
    # A chi-squared with the mean and variance of that weighted sum.
    return statistic, wald_pvalue(statistic * factor, rank * factor, df)


def wald_statistic(values: Floats, covariance: Floats) -> tuple[float, int]:
    """With its degrees of freedom, which leave out any value that follows from the others."""
    if not np.all(covariance.diagonal() > 0):
        return np.nan, len(values)
    if len(values) == 1:
        return values.item() ** 2 / covariance.item(), 1
    se = np.sqrt(covariance.diagonal())
    solved, _, rank, _ = np.linalg.lstsq(covariance / np.outer(se, se), values / se, rcond=1e-13)
    return float(values / se @ solved), int(rank)


def wald_pvalue(statistic: float, constraints: float, df: float) -> float:
    """From chi-squared or, where clusters leave `df` degrees of freedom, Hotelling's T-squared."""
    if np.isinf(df):
        return float(special.chdtrc(constraints, statistic))
    left = df - constraints + 1
    return float(special.fdtrc(constraints, left, statistic * left / (constraints * df)))

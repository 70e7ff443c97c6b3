"""Wald's tests: of coefficients together, and of each s() term."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Term
from svcr_stats.fitting.blocks import Block
from svcr_stats.inference.coefficients import Slopes


def smooth_tests(
    terms: Sequence[Term], blocks: list[Block], edf: Floats, slopes: Slopes | None
) -> pd.DataFrame:
    """Wood's test, as in mgcv: ``f' V^- f`` for the term's values f on the rows.

    V is their covariance, inverted in its leading directions alone, since the penalty has emptied
    the rest. Their number is ``trace(2 F - F^2)``, where F is the term's smoother, and the last
    counts by that number's fraction.
    """
    rows, columns = {}, sum(len(term.columns) for term in terms)
    sizes = [len(block.surface.mean) for block in blocks if block.surface]
    owner = np.repeat([block.term for block in blocks if block.surface], sizes)
    for k, term in enumerate(terms):
        if not term.is_smooth:
            continue
        statistic = pvalue = rank = np.nan
        lines = np.add(term.columns, 1)
        if (
            slopes
            and slopes.sandwich
            and not slopes.identification.unknown_coefficients[lines].any()
        ):
            sandwich = slopes.sandwich
            at = np.append(lines, 1 + columns + np.flatnonzero(owner == k))
            smoother = np.eye(len(sandwich.ridge)) - sandwich.inverse_bread * sandwich.ridge
            reach = np.diag(2 * smoother - smoother @ smoother)[at].sum()
            rank = float(np.clip(reach, 1, len(at)))
            block = np.ix_(at, at)
            values, vectors = np.linalg.eigh(slopes.gram[block])
            root = (vectors * np.sqrt(np.maximum(values, 0))).T
            covariance = root @ sandwich.covariance[block] @ root.T
            statistic, pvalue = leading_test(
                root @ slopes.estimates[at], covariance, rank, sandwich.df
            )
        rows[term.name] = (edf[k], statistic, pvalue, rank)
    return pd.DataFrame.from_dict(
        rows, "index", columns=["edf", "statistic", "pvalue", "df_constraint"]
    )


def leading_test(values: Floats, covariance: Floats, rank: float, df: float) -> tuple[float, float]:
    """Wald's statistic in the `rank` directions of most variance, and its p-value."""
    variances, directions = np.linalg.eigh(covariance)
    parts = (values @ directions) ** 2 / np.maximum(variances, 1e-300)
    shares = np.clip(rank - np.arange(len(values)), 0, 1)
    statistic, stretch = shares @ parts[::-1], rank / (shares @ shares)
    # A chi-squared with the mean and variance of that weighted sum.
    return statistic, wald_pvalue(statistic * stretch, rank * stretch, df)


def wald_statistic(values: Floats, covariance: Floats) -> tuple[float, int]:
    """With its degrees of freedom, which leave out any value that follows from the others."""
    if not np.all(covariance.diagonal() > 0):
        return np.nan, len(values)
    se = np.sqrt(covariance.diagonal())
    solved, _, rank, _ = np.linalg.lstsq(covariance / np.outer(se, se), values / se, rcond=1e-13)
    return float(values / se @ solved), int(rank)


def wald_pvalue(statistic: float, constraints: float, df: float) -> float:
    """From chi-squared or, where clusters leave `df` degrees of freedom, Hotelling's T-squared."""
    if np.isinf(df):
        return float(special.chdtrc(constraints, statistic))
    left = df - constraints + 1
    return float(special.fdtrc(constraints, left, statistic * left / (constraints * df)))

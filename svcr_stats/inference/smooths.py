"""The test of each s() term."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Term
from svcr_stats.fitting.blocks import Block
from svcr_stats.inference.coefficients import Slopes
from svcr_stats.inference.wald import leading_test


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
            trace = np.diag(2 * smoother - smoother @ smoother)[at].sum()
            rank = float(np.clip(trace, 1, len(at)))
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

"""The test of each s() term."""

import numpy as np
import pandas as pd

from svcr_stats.arrays import weighted_gram
from svcr_stats.fitting.fits import Fit
from svcr_stats.hypotheses.wald import leading_test
from svcr_stats.inference.coefficients import Slopes


def smooth_tests(fit: Fit, slopes: Slopes | None) -> pd.DataFrame | None:
    """Wood's test, as in mgcv: ``f' V^- f`` for the term's values f on the rows.

    V is their covariance, inverted in its leading directions alone, since the penalty has emptied
    the rest. Their number is ``trace(2 F - F^2)``, where F is the term's smoother, and the last
    counts by that number's fraction.
    """
    terms = [term for term in fit.study.lines if term.is_smooth]
    if fit.edf_by_term is None or fit.options.kernel != "linear" or not terms:
        return None
    rows, equations = {}, fit.equations
    chunks = fit.chosen.fit.estimator.table.chunks
    gram = (
        chunks.total(lambda c: weighted_gram(getattr(c.features, "dense", c.features), c.counts))
        if slopes
        else np.empty(0)
    )
    for term in terms:
        statistic = pvalue = rank = np.nan
        lines = np.add(term.columns, 1)
        if (
            slopes
            and equations
            and fit.blocks
            and slopes.sandwich
            and not slopes.identification.unknown_coefficients[lines].any()
        ):
            sandwich = slopes.sandwich
            at = fit.blocks.basis.places(term.name)
            smoother = np.eye(len(sandwich.ridge)) - sandwich.inverse_bread * sandwich.ridge
            trace = np.diag(2 * smoother - smoother @ smoother)[at].sum()
            rank = float(np.clip(trace, 1, len(at)))
            block = np.ix_(at, at)
            values, vectors = np.linalg.eigh(gram[block])
            root = (vectors * np.sqrt(np.maximum(values, 0))).T
            covariance = root @ sandwich.covariance[block] @ root.T
            statistic, pvalue = leading_test(
                root @ equations.coef[at], covariance, rank, sandwich.df
            )
        rows[term.name] = (fit.edf_by_term[term.name], statistic, pvalue, rank)
    return pd.DataFrame.from_dict(
        rows, "index", columns=["edf", "statistic", "pvalue", "df_constraint"]
    )

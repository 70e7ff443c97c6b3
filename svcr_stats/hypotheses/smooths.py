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
    edf = [fit.edf_by_term[term.name] for term in terms]
    columns = {"edf": edf, "statistic": np.nan, "pvalue": np.nan, "df_constraint": np.nan}
    table = pd.DataFrame(columns, [term.name for term in terms])
    if not (slopes and slopes.sandwich and fit.equations and fit.blocks):
        return table
    sandwich, coef = slopes.sandwich, fit.equations.coef
    chunks = fit.chosen.fit.estimator.table.chunks
    gram = chunks.total(lambda c: weighted_gram(getattr(c.features, "dense", c.features), c.counts))
    smoother = np.eye(len(sandwich.ridge)) - sandwich.inverse_bread * sandwich.ridge
    shares = np.diag(2 * smoother - smoother @ smoother)
    for term in terms:
        if slopes.identification.unknown_coefficients[np.add(term.columns, 1)].any():
            continue
        at = fit.blocks.basis.places(term.name)
        rank = float(np.clip(shares[at].sum(), 1, len(at)))
        values, vectors = np.linalg.eigh(gram[np.ix_(at, at)])
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        covariance = root @ sandwich.covariance[np.ix_(at, at)] @ root.T
        statistic, pvalue = leading_test(root @ coef[at], covariance, rank, sandwich.df)
        table.loc[term.name, "statistic":] = statistic, pvalue, rank
    return table

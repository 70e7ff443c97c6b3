"""Permutation importance on rows not fitted: what a kernel fit offers in place of coefficients."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, dense
from svcr_stats.fitting.fits import Fit
from svcr_stats.samples.sample import Sample

MAX_TERMS = 100
_MAX_CELLS = 20_000  # rows times terms, so that this costs less than the fit
_GOLDEN = (np.sqrt(5) - 1) / 2


def permutation_importance(fit: Fit) -> pd.DataFrame | None:
    """The fall in log-likelihood per subject when a term takes other subjects' values.

    A learned kernel's table also has each term's effective degrees of freedom.
    """
    terms, edf = fit.study.design.terms, fit.edf_by_term
    step = fit.study.data.rows * len(terms) // _MAX_CELLS + 1
    held_out = fit.held_out(step) if len(terms) <= MAX_TERMS else None
    if held_out is None and edf is None:
        return None
    table = pd.DataFrame(np.nan, [term.name for term in terms], ["importance", "se"])
    table = table if edf is None else table.assign(edf=edf)
    if held_out is None:
        return table
    parts = [(test, _falls(fit, test, predict)) for test, predict in held_out]
    falls = np.hstack([values for _, values in parts])
    counts = np.concatenate([test.counts for test, _ in parts])
    table["importance"] = mean = falls @ counts / counts.sum()
    table["se"] = np.sqrt((falls - mean[:, None]) ** 2 @ counts) / counts.sum()
    return table


def _falls(fit: Fit, test: Sample, predict: Callable[[Floats], Floats]) -> Floats:
    """A row a term, and a column a subject. Donors are spread evenly by the golden ratio."""

    def loglik(X: Floats) -> Floats:
        return fit.errors.predictive(predict(X), test, test.log).log_likelihood(test.y)

    X = np.where(np.isnan(dense(test.X)), fit.solved.expansion.scaling.mean, dense(test.X))
    whole, falls = loglik(X), []
    levels = (np.arange(len(test)) + 0.5) * _GOLDEN % 1
    for term in test.design.terms:
        values, shuffled = X[:, term.columns], X.copy()
        order = np.lexsort(values.T)
        shares = np.cumsum(test.weights[order]) / test.weights.sum()
        donors = order[np.searchsorted(shares, levels).clip(max=len(X) - 1)]
        shuffled[:, term.columns] = values[donors]
        falls.append(whole - loglik(shuffled))
    return np.array(falls)

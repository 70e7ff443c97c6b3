"""Permutation importance on rows not fitted: what a kernel fit offers in place of coefficients."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, dense
from svcr_stats.fitting.fits import Fit
from svcr_stats.kernels.attribution import product_parts
from svcr_stats.samples.sample import Sample, Term

MAX_TERMS = 100
_LEAST_CELLS = 20_000  # rows times terms; and one more a fitted row, to cost less than the fit
_GOLDEN = (np.sqrt(5) - 1) / 2


def permutation_importance(fit: Fit) -> pd.DataFrame | None:
    """The fall in log-likelihood per subject when a term takes other subjects' values.

    A learned kernel's table also has each term's effective degrees of freedom, by which it picks
    the terms to try if they are many. And it has a row for each pair, whose own part is swapped.
    """
    terms, edf, rows = fit.study.design.terms, fit.edf_by_term, fit.study.data.rows
    names = pd.Index([term.name for term in terms]) if edf is None else edf.index
    if edf is not None:
        terms = tuple(sorted(terms, key=lambda term: -edf[term.name])[:MAX_TERMS])
    step = rows * len(terms) // (_LEAST_CELLS + rows) + 1
    held_out = fit.held_out(step) if len(terms) <= MAX_TERMS else None
    if held_out is None and edf is None:
        return None
    table = pd.DataFrame(np.nan, names, ["importance", "se"])
    table = table if edf is None else table.assign(edf=edf)
    if held_out is None:
        return table
    parts = [(test, _falls(fit, test, predict, terms)) for test, predict in held_out]
    falls = pd.concat([values for _, values in parts]).reindex(columns=names).to_numpy().T
    counts = np.concatenate([test.counts for test, _ in parts])
    table["importance"] = mean = falls @ counts / counts.sum()
    table["se"] = np.sqrt((falls - mean[:, None]) ** 2 @ counts) / counts.sum()
    return table


def _falls(
    fit: Fit, test: Sample, predict: Callable[[Floats], Floats], terms: Sequence[Term]
) -> pd.DataFrame:
    """A row a subject, and a column a term. Donors are spread evenly by the golden ratio."""

    def loglik(f: Floats) -> Floats:
        return fit.errors.predictive(f, test, test.log).log_likelihood(test.y)

    def swapped(values: Floats) -> Floats:
        order = np.lexsort(values.T)
        shares = np.cumsum(test.weights[order]) / test.weights.sum()
        return values[order[np.searchsorted(shares, levels).clip(max=len(values) - 1)]]

    X, levels = dense(test.X), (np.arange(len(test)) + 0.5) * _GOLDEN % 1
    whole, falls = loglik(f := predict(X)), {}
    for term in terms:
        shuffled = X.copy()
        shuffled[:, term.columns] = swapped(X[:, term.columns])
        falls[term.name] = whole - loglik(predict(shuffled))
    names = {term.name for term in test.design.terms}
    for name, part in product_parts(fit.solved.expansion, test.design, X).items():
        if name not in names:
            falls[name] = whole - loglik(f - part + swapped(part[:, None])[:, 0])
    return pd.DataFrame(falls)

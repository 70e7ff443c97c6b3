"""Permutation importance on rows not fitted: what a kernel fit offers in place of coefficients."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.fitting.fits import Fit, KernelFit, LearnedFit
from svcr_stats.kernels.functions import Linear, Precomputed

MAX_TERMS = 100
_MAX_CELLS = 20_000  # rows times terms, so that this costs less than the fit
_GOLDEN = (np.sqrt(5) - 1) / 2


def permutation_importance(fit: Fit) -> pd.DataFrame | None:
    """The fall in log-likelihood per subject when a term takes other subjects' values.

    A learned kernel's table also has each term's effective degrees of freedom.
    """
    if not isinstance(fit, KernelFit | LearnedFit):
        return None
    terms = fit.sample.design.terms
    table = pd.DataFrame(np.nan, [term.name for term in terms], ["importance", "se"])
    if isinstance(fit, LearnedFit):
        table["edf"] = fit.learning.edf
        if len(terms) > MAX_TERMS:
            return table
    elif (
        len(terms) > MAX_TERMS
        or isinstance(fit.trained.expansion.kernel, Linear | Precomputed)
        or (fit.crossfit and not fit.crossfit.folding.holds_out)
    ):
        return None
    parts = [(test, _falls(fit, test, predict)) for test, predict in _held_out(fit)]
    falls = np.hstack([values for _, values in parts])
    counts = np.concatenate([test.counts for test, _ in parts])
    table["importance"] = mean = falls @ counts / counts.sum()
    table["se"] = np.sqrt((falls - mean[:, None]) ** 2 @ counts) / counts.sum()
    return table


def _held_out(fit: KernelFit | LearnedFit) -> Iterator[tuple[Sample, Callable[[Floats], Floats]]]:
    """Rows in the order of their predictions, each with a function that was not fitted to them."""
    sample, f = fit.evidence
    step = len(sample) * len(sample.design.terms) // _MAX_CELLS + 1
    order = np.lexsort([sample.y.middle, f.round(9)])
    if isinstance(fit, KernelFit) and fit.crossfit:
        sizes = [len(fold.test) for fold in fit.crossfit.folding.folds]
        fold = np.repeat(np.arange(len(sizes)), sizes)
        for k, own in enumerate(fit.crossfit.fits):
            yield sample.take(order[fold[order] == k][::step]), own.expansion
        return
    rows = order[::step]
    yield sample.take(rows), fit.deletion.predictor(rows)


def _falls(fit: Fit, test: Sample, predict: Callable[[Floats], Floats]) -> Floats:
    """A row a term, and a column a subject. Donors are spread evenly by the golden ratio."""

    def loglik(X: Floats) -> Floats:
        return fit.errors.predictive(predict(X), test, test.log).log_likelihood(test.y)

    X = np.where(np.isnan(test.X), fit.trained.expansion.scaling.mean, test.X)
    whole, falls = loglik(X), []
    levels = (np.arange(len(test)) + 0.5) * _GOLDEN % 1
    for term in test.design.terms:
        values, shuffled = X[:, term.columns], X.copy()
        order = np.lexsort(values.T)
        shares = np.cumsum(test.weights[order]) / test.weights.sum()
        shuffled[:, term.columns] = values[
            order[np.searchsorted(shares, levels).clip(max=len(X) - 1)]
        ]
        falls.append(whole - loglik(shuffled))
    return np.array(falls)

"""Held-out permutation importance: what a kernel fit offers in place of coefficients."""

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.errors.model import ErrorModel
from svcr_stats.fitting.fit import KernelFit
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.functions import Linear, Precomputed
from svcr_stats.progress import run_tasks

MAX_TERMS = 100
_DONORS = 8
_MAX_ROWS = 2000  # a fold


def permutation_importance(fit: KernelFit) -> pd.DataFrame | None:
    """The fall in held-out log-likelihood per subject when a term takes other subjects' values.

    The mean over all permutations is found by quadrature, so there is no random error.
    """
    is_plain = isinstance(fit.trained.expansion.kernel, Linear | Precomputed)
    if is_plain or len(fit.sample.design.terms) > MAX_TERMS or not fit.crossfit.folding.holds_out:
        return None
    folding, tasks = fit.crossfit.folding, []
    for fold, own in zip(folding.folds, fit.crossfit.fits, strict=True):
        step = len(fold.test) // _MAX_ROWS + 1
        test = folding.sample.take(fold.test[::step], fold.test_weights[::step])
        tasks.append((test, own.expansion, fit.errors))
    falls = pd.DataFrame(
        run_tasks(_falls, tasks, n_jobs=folding.options.n_jobs, label="Importance")
    )
    table = pd.DataFrame({"importance": falls.mean(), "se": falls.sem()})
    return table.set_axis([term.name for term in folding.sample.design.terms])


def _falls(test: Sample, expansion: KernelExpansion, errors: ErrorModel) -> list[float]:
    def loglik(X: Floats) -> float:
        distribution = errors.predictive(expansion(X), test, test.log)
        return float(np.average(distribution.log_likelihood(test.y), weights=test.weights))

    X = np.where(np.isnan(test.X), expansion.scaling.mean, test.X)
    whole, falls = loglik(X), []
    for term in test.design.terms:
        shuffled, total = X.copy(), 0.0
        for donor, share in zip(*_donors(X[:, term.columns], test.weights), strict=True):
            shuffled[:, term.columns] = donor
            total += share * (whole - loglik(shuffled))
        falls.append(total)
    return falls


def _donors(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Every distinct value with its share or, if there are many, evenly spaced quantiles."""
    distinct, which = np.unique(values, axis=0, return_inverse=True)
    shares = np.bincount(which, weights) / weights.sum()
    if len(distinct) <= _DONORS:
        return distinct, shares
    levels = (np.arange(_DONORS) + 0.5) / _DONORS - 1e-9
    return distinct[np.searchsorted(np.cumsum(shares), levels)], np.full(_DONORS, 1 / _DONORS)

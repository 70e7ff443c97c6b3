"""Held-out permutation importance: what a kernel fit offers in place of coefficients."""

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.errors.model import ErrorModel
from svcr_stats.errors.predictive import Distribution
from svcr_stats.fitting.crossfit import CrossFit
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.progress import run_tasks

MAX_TERMS = 100
_DONORS = 8
_MAX_ROWS = 2000  # a fold


def permutation_importance(crossfit: CrossFit, errors: ErrorModel) -> pd.DataFrame:
    """The fall in held-out log-likelihood per subject when a term takes other subjects' values.

    The mean over all permutations is found by quadrature, so there is no random error.
    """
    folding, tasks = crossfit.folding, []
    for fold, fit in zip(folding.folds, crossfit.fits, strict=True):
        step = len(fold.test) // _MAX_ROWS + 1
        test = folding.sample.take(fold.test[::step], fold.test_weights[::step])
        tasks.append((test, fit.expansion, errors))
    falls = pd.DataFrame(
        run_tasks(_falls, tasks, n_jobs=folding.options.n_jobs, label="Importance")
    )
    table = pd.DataFrame({"importance": falls.mean(), "se": falls.sem()})
    return table.set_axis([term.name for term in folding.sample.design.terms])


def _falls(test: Sample, function: KernelExpansion, errors: ErrorModel) -> list[float]:
    scale = errors.scale(test.X)

    def loglik(X: Floats) -> float:
        distribution = Distribution(function(X) + test.offset, scale, errors.distribution, test.log)
        return float(np.average(distribution.log_likelihood(test.y), weights=test.weights))

    X = np.where(np.isnan(test.X), function.scaling.mean, test.X)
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

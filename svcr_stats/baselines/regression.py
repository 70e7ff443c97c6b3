"""The two baselines that predict a time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats import metrics
from svcr_stats.classical.aft import FAMILIES
from svcr_stats.classical.aft_fit import FittedAFT
from svcr_stats.fitting.folds import make_folds
from svcr_stats.formula.reader import read_formula, split_reading
from svcr_stats.model import svcr
from svcr_stats.models.transition import Transition
from svcr_stats.parametric import aft
from svcr_stats.progress import run_tasks
from svcr_stats.results.kinds import AFTResults, SVCRResults
from svcr_stats.samples.sample import Sample


def svr(formula: Any, data: Any = None, **options: Any) -> SVCRResults:
    """Support vector regression on the exact rows alone. It takes the options of `svcr`."""
    sample = read_formula(formula, data, **split_reading(options))
    exact = np.flatnonzero(sample.y.exact)
    if not len(exact):
        raise ValueError("svr() uses exact values only, and there are none. Use svcr().")
    if len(exact) < len(sample):
        left_out = {**sample.provenance.left_out, "censoring": len(sample) - len(exact)}
        provenance = replace(sample.provenance, left_out=left_out)
        sample = replace(sample.take(exact), provenance=provenance)
    options.setdefault("debias", False)
    return svcr(sample, **options)


def best_aft(
    formula: Any,
    data: Any = None,
    *,
    cv: Any = 5,
    seed: int = 0,
    n_jobs: int | None = None,
    **reading: Any,
) -> AFTResults:
    """Of the six AFT families, the one with the lowest cross-validated AAE, refitted to all rows.

    Its ``tuning`` lists each family's AAE, or why it could not be fitted. As in the paper, tied
    times are exact.
    """
    sample = read_formula(formula, data, **reading)
    splits = [fold.split(sample) for fold in make_folds(sample, cv, seed, for_tuning=False)]
    rows = run_tasks(_mean_aae, [(d, splits) for d in FAMILIES], n_jobs=n_jobs, label="AFT models")
    table = pd.DataFrame(rows, list(FAMILIES), ["aae", "error"])
    if table["aae"].isna().all():
        raise ValueError(f"No AFT family could be fitted. {table['error'].iloc[-1]}")
    best = aft(sample, dist=table["aae"].idxmin(), rounding="none")
    for fitted in best.predictive_model.transitions:
        assert isinstance(fitted, FittedAFT)
        folds = cv if isinstance(cv, int) else max(len(splits), 2)
        fitted.tuning, fitted.chooser = table, partial(_chosen_again, folds, seed)
    return best


def _chosen_again(cv: int, seed: int, sample: Sample) -> Transition:
    return best_aft(sample, cv=cv, seed=seed).predictive_model.only


def _mean_aae(dist: str, splits: list[tuple[Sample, Sample]]) -> tuple[float, str]:
    fit = partial(aft, dist=dist, rounding="none")
    try:
        errors = [
            metrics.aae(test.y, fit(train).predict(test), weights=test.weights)
            for train, test in splits
        ]
    except ValueError as error:
        return np.nan, str(error)
    return float(np.mean(errors)), ""

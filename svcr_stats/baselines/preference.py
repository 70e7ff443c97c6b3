"""Gaussian-process preference learning (the paper's section 3.3), at its posterior mode."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from svcr_stats.arrays import Floats
from svcr_stats.baselines.ranker import RankerResults, fit_ranker, pair_curvature, pair_sum
from svcr_stats.formula.reader import read_formula, split_reading
from svcr_stats.metrics.pairs import Pairs
from svcr_stats.newton import Point, maximise

MAX_ROWS = 5000


def gppl(formula: Any, data: Any = None, *, sigma: Any = None, **options: Any) -> RankerResults:
    """Minimise ``f' K^-1 f / 2 - sum of log Phi((f(later) - f(earlier)) / (sqrt(2) sigma))``.

    The sum is over comparable pairs, for at most 5,000 rows; 1,000 with a kernel that has no small
    feature map. The noise `sigma` is chosen by cross-validated RankScore unless it is given, and
    the results hold it as ``C = 1 / (2 sigma^2)``. The other options are `svcr`'s.
    """
    sample = read_formula(formula, data, **split_reading(options))
    if len(sample) > MAX_ROWS:
        raise ValueError(
            f"GP-PL works on every pair, and takes at most {MAX_ROWS:,} rows; got {len(sample):,}. "
            "Use a subset, ccsvm() or svcr()."
        )
    if sigma is not None:
        if "C" in options or not np.all(np.greater(sigma, 0)):
            raise ValueError("sigma must be positive, and given in place of C.")
        options["C"] = (0.5 / np.square(sigma)).tolist()
    fit = fit_ranker("GP-PL", _solve, sample, options)
    return replace(fit, expansion=replace(fit.expansion, coef=fit.expansion.coef / np.sqrt(fit.C)))


def _solve(
    features: Floats, pairs: Pairs, weights: Floats, costs: Sequence[float], tolerance: float
) -> Iterator[tuple[Floats, bool]]:
    """Newton's method on ``|w|^2 / 2 - C * sum of log Phi(w'd)``, where f is ``w'x / sqrt(C)``."""
    i, j = pairs.listed()
    w, share = np.zeros(features.shape[1]), weights[i] * weights[j]

    def evaluate(C: float, w: Floats) -> Point:
        scores = features @ w
        logs = log_ndtr(gaps := scores[j] - scores[i])
        hazard = np.exp(-(gaps**2) / 2 - logs) / np.sqrt(2 * np.pi)
        gradient = pair_sum(features, i, j, C * share * hazard) - w
        curvature = pair_curvature(features, i, j, C * share * hazard * (hazard + gaps))
        return Point(w, C * share @ logs - w @ w / 2, gradient, np.eye(len(w)) + curvature)

    for C in costs:
        start = evaluate(C, w)
        best, converged = maximise(partial(evaluate, C), start, -tolerance * start.value / 100)
        yield (w := best.params + best.step), converged

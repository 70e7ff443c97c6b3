"""An AFT model's likelihood, profiled over its scale, for likelihood-ratio limits."""

from functools import partial

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.classical.likelihood import row_terms, with_entries
from svcr_stats.inference.few_events import LikelihoodRegion
from svcr_stats.newton import Point, maximise
from svcr_stats.samples.bounds import Bounds

_LAST_ROOT = 4.0  # which serves limits of up to 99.99%
_MOST_STEPS = 10  # on each side, of one standard error of the log scale
_NUDGE = 1e-4  # of the errors, for the difference quotient of each row's curvature


def likelihood_region(
    residuals: Bounds, X: Floats, counts: Floats, errors: str, log_scale_se: float
) -> LikelihoodRegion:
    """`residuals` are the fitted errors, and `X` is standardised. A fixed scale has an se of 0."""
    ends, design, counts, _ = with_entries(residuals, X, counts)
    terms = partial(row_terms, ends, design, counts, errors, size=(size := design.shape[1]))

    def best_at(tau: float, start: Floats) -> tuple[Point, bool]:
        def evaluate(alpha: Floats) -> Point:
            value, scores, information, _ = terms(np.append(alpha, tau))
            return Point(alpha, value, counts @ scores[:, :-1], information[:-1, :-1])

        return maximise(evaluate, evaluate(start))

    top = best_at(1.0, np.zeros(size))[0]
    nodes = [(0.0, 1.0, best := top.params, top.covariance)]
    for side in (-1, 1) if log_scale_se > 0 else ():
        before, alpha, root = best, best, 0.0
        for tau in np.exp(side * min(log_scale_se, 0.5) * np.arange(1, _MOST_STEPS + 1)):
            found, converged = best_at(tau, 2 * alpha - before)
            before, alpha = alpha, found.params
            last, root = root, np.sqrt(max(2 * (top.value - found.value), 0))
            if not (converged and root > last):
                break
            nodes.append((side * root, tau, alpha, found.covariance))
            if root > _LAST_ROOT:
                break
    nudge = _NUDGE * np.eye(size + 1)[0]
    after, before = (terms(np.append(best, 1) + each)[3] for each in (nudge, -nudge))
    weighted = design.T * counts * (after - before) / (2 * _NUDGE)
    third = np.array([weighted * column @ design for column in design.T])
    nodes.sort(key=lambda node: node[0])
    roots, taus, alphas, covariances = map(np.array, zip(*nodes, strict=True))
    return LikelihoodRegion(roots, taus, alphas, covariances, third)

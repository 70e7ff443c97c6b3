"""The likelihood of a location-scale family under any censoring.

With ``z = tau y - x'alpha``, where tau is one over the scale, it is concave in (alpha, tau), but
for late entry: that is a second row, censored at the entry, with the opposite weight. A spread
divides z by ``exp(gamma'Z)``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, logit, ndtri, ndtri_exp

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.distributions.distribution import error_log_likelihood
from svcr_stats.distributions.family import LIGHTEST_TAIL, link_of
from svcr_stats.newton import Point, maximise
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.parts import InMemory


class Errors(NamedTuple):
    """An `ErrorDistribution`, with the first two `derivatives` of its log density."""

    logcdf: Callable[[Floats], Floats]
    logsf: Callable[[Floats], Floats]
    logpdf: Callable[[Floats], Floats]
    ppf: Callable[[Floats], Floats]
    ilogsf: Callable[[Floats], Floats]
    derivatives: Callable[[Floats], tuple[Floats, Floats]]
    tail: float = 1.0


@np.errstate(over="ignore")
def _minus_exp(z: Floats) -> Floats:
    return -np.exp(z)


ERRORS = {
    "extreme": Errors(
        logcdf=np.errstate(divide="ignore")(lambda z: np.log(-np.expm1(_minus_exp(z)))),
        logsf=_minus_exp,
        logpdf=lambda z: np.minimum(z, 1e300) + _minus_exp(z),
        ppf=lambda q: np.log(-np.log1p(-q)),
        ilogsf=lambda logs: np.log(-logs),
        derivatives=lambda z: (-np.expm1(z), -np.exp(z)),
        tail=LIGHTEST_TAIL,
    ),
    "normal": Errors(
        logcdf=log_ndtr,
        logsf=lambda z: log_ndtr(-z),
        logpdf=lambda z: -(z**2 + np.log(2 * np.pi)) / 2,
        ppf=ndtri,
        ilogsf=lambda logs: -ndtri_exp(logs),
        derivatives=lambda z: (-z, np.full(z.shape, -1.0)),
    ),
    "logistic": Errors(
        logcdf=log_expit,
        logsf=lambda z: log_expit(-z),
        logpdf=lambda z: log_expit(z) + log_expit(-z),
        ppf=logit,
        ilogsf=lambda logs: link_of(-logs, 1),
        derivatives=lambda z: (-np.tanh(z / 2), -2 * expit(z) * expit(-z)),
    ),
}


@dataclass(frozen=True, eq=False)
class Estimate:
    params: Floats  # the intercept, the slopes, the log scale and gamma
    covariance: Floats
    influence: Floats  # of each subject on `params`
    converged: bool
    gain: float  # in log-likelihood, from the spread


def fit_family(
    y: Bounds,
    X: Floats,
    counts: Floats,
    errors: str,
    scale: float | None = None,
    Z: Floats | None = None,
) -> Estimate:
    """`X` and the spread's columns `Z` are standardised. A `scale` is held fixed."""
    centre, spread = y.centre_and_spread(counts)
    size, columns = X.shape[1] + 1, X if Z is None else np.hstack([X, Z])
    ends, design, counts, late = with_entries(y.minus(centre), columns, counts)
    # The start, with a scale of one unit, then leaves no row far out in a tail.
    unit = scale or max(spread, np.abs(ends[np.isfinite(ends)]).max() / 3)
    blocks = [(ends[:, at] / unit, design[at], counts[at]) for at in row_blocks(len(counts))]

    def terms(params: Floats, block: Any) -> tuple[Any, ...]:
        """Any that `params` lacks are held: tau at 1, and gamma at 0."""
        whole = np.append(params, 1)[: max(len(params), size + 1)]
        ends, design, counts = block
        return row_terms(ends, design[:, : len(whole) - 1], counts, errors, whole, size)

    def sums(params: Floats, block: Any) -> tuple[Any, ...]:
        value, scores, information, _ = terms(params, block)
        return value, block[2] @ scores, information

    def evaluate(params: Floats) -> Point:
        return Point(params, *InMemory(blocks).total(partial(sums, params)))

    start = np.append(np.zeros(size), [] if scale else 1)
    start[0] = max(ends[np.isfinite(ends)].max() / unit - 3, 0) if scale else 0
    best, converged = common, _ = maximise(evaluate, evaluate(start))
    if design.shape[1] > size:
        wider = evaluate(np.append(common.params, np.zeros(design.shape[1] - size)))
        best, converged = maximise(evaluate, wider, size=lambda step: max(abs(step[size + 1 :])))
    free, tau = len(best.params), 1.0 if scale else best.params[size]
    slopes, gamma = best.params[:size] / tau * unit, best.params[size + 1 :]
    jacobian = np.diag(np.concatenate([[unit / tau] * size, [-1 / tau], np.ones(len(gamma))]))
    jacobian[:size, size] = -slopes / tau
    carried = jacobian[:, :free] @ best.covariance
    params = np.concatenate([slopes + centre * np.eye(size)[0], [np.log(unit / tau)], gamma])
    influence = np.concatenate([terms(best.params, b)[1][:, :free] @ carried.T for b in blocks])
    influence[late] -= influence[len(y) :]
    covariance = carried @ jacobian[:, :free].T
    return Estimate(params, covariance, influence[: len(y)], converged, best.value - common.value)


def with_entries(y: Bounds, X: Floats, counts: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    """The bounds, design and counts, with a second row for each late entry; and which have one."""
    late = np.flatnonzero(y.start > -np.inf)
    ends = np.hstack([[y.lower, y.upper], [y.start[late], np.full(len(late), np.inf)]])
    design = np.column_stack([np.ones(len(X) + len(late)), np.vstack([X, X[late]])])
    return ends, design, np.append(counts, -counts[late]), late


def row_terms(
    ends: Floats, columns: Floats, counts: Floats, errors: str, params: Floats, size: int
) -> tuple[float, Floats, Floats, Floats]:
    """The log-likelihood, each row's score, the information, and each row's in its location.

    The first `size` of the `columns` are x, and the rest Z. `params` are alpha, tau and gamma.
    A censored row with probability P has the derivative ``a = +-density / P`` in z at each bound,
    and the second derivative ``a g - a^2``, where g is that of the log density.
    """
    distribution = ERRORS[errors]
    design, Z = np.hsplit(columns, [size])
    finite, exact, tau = np.isfinite(ends), ends[0] == ends[1], params[size]
    log_spread = Z @ params[size + 1 :]
    if Z.size:
        ends, design = ends * np.exp(-log_spread), design * np.exp(-log_spread)[:, None]
    with np.errstate(all="ignore"):
        z = tau * ends - design @ params[:size]
        logs = error_log_likelihood(distribution, Bounds(*z))
        a = np.exp(distribution.logpdf(z) - logs) * [[-1], [1]]
        a = np.where(finite & ~exact, a, 0)
        g, dg = distribution.derivatives(z)
        curvature = np.where(a == 0, 0, -a * g)
    first = np.where(exact, g / 2, a)
    curvature = np.where(exact, -dg / 2, curvature)
    pairs = zip(np.where(finite, ends, 0), np.where(finite, z, 0), strict=True)
    by_bound = [np.column_stack([-design, end, -own[:, None] * Z]) for end, own in pairs]
    scores = by_bound[0] * first[0, :, None] + by_bound[1] * first[1, :, None]
    information = sum(d.T * (counts * c) @ d for d, c in zip(by_bound, curvature, strict=True))
    information += scores.T * (counts * ~exact) @ scores
    information[:, size + 1 :] += scores.T * counts @ Z  # from the curvature of z in gamma
    information[size + 1 :, : size + 1] = information[: size + 1, size + 1 :].T
    scores[:, size] += exact / tau
    scores[:, size + 1 :] -= Z * exact[:, None]
    information[size, size] += counts @ exact / tau**2
    in_location = curvature.sum(axis=0) + ~exact * first.sum(axis=0) ** 2
    value = counts @ (logs + exact * (np.log(tau) - log_spread))
    return float(value), scores, information, in_location

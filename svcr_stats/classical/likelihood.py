"""The likelihood of a location-scale family under any censoring.

With ``z = tau y - x'alpha``, where tau is one over the scale, it is concave in (alpha, tau), but
for late entry: that is a second row, censored at the entry, with the opposite weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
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
    params: Floats  # the intercept, the slopes and the log scale
    covariance: Floats
    influence: Floats  # of each subject on `params`
    converged: bool


def fit_family(y: Bounds, X: Floats, counts: Floats, errors: str, fixed_scale: bool) -> Estimate:
    """`X` is standardised. A fixed scale is 1."""
    centre, spread = y.centre_and_spread(counts)
    ends, design, counts, late = with_entries(y.minus(centre), X, counts)
    # The start, with a scale of one unit, then leaves no row far out in a tail.
    unit = 1.0 if fixed_scale else max(spread, np.abs(ends[np.isfinite(ends)]).max() / 3)
    blocks = [(ends[:, at] / unit, design[at], counts[at]) for at in row_blocks(len(counts))]
    size, free = design.shape[1], design.shape[1] + (not fixed_scale)

    def evaluate(params: Floats) -> Point:
        at = np.append(params, 1)[: size + 1]
        value, gradient, information = InMemory(blocks).total(lambda b: _sums(*b, errors, at))
        return Point(params, value, gradient[:free], information[:free, :free])

    start = np.append(np.zeros(size), 1)[:free]
    start[0] = max(ends[np.isfinite(ends)].max() - 3, 0) * fixed_scale
    best, converged = maximise(evaluate, evaluate(start))
    *alpha, tau = whole = np.append(best.params, 1)[: size + 1]
    params = np.append(np.divide(alpha, tau) * unit, np.log(unit / tau))
    jacobian = np.diag(np.append(np.full(size, unit / tau), -1 / tau))
    jacobian[:size, size] = -params[:size] / tau
    carried = jacobian[:, :free] @ best.covariance
    params[0] += centre
    scores = (row_terms(*block, errors, whole)[1] for block in blocks)
    influence = np.concatenate([each[:, :free] @ carried.T for each in scores])
    influence[late] -= influence[len(y) :]
    return Estimate(params, carried @ jacobian[:, :free].T, influence[: len(y)], converged)


def _sums(
    ends: Floats, design: Floats, counts: Floats, errors: str, params: Floats
) -> tuple[Any, ...]:
    value, scores, information, _ = row_terms(ends, design, counts, errors, params)
    return value, counts @ scores, information


def with_entries(y: Bounds, X: Floats, counts: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    """The bounds, design and counts, with a second row for each late entry; and which have one."""
    late = np.flatnonzero(y.start > -np.inf)
    ends = np.hstack([[y.lower, y.upper], [y.start[late], np.full(len(late), np.inf)]])
    design = np.column_stack([np.ones(len(X) + len(late)), np.vstack([X, X[late]])])
    return ends, design, np.append(counts, -counts[late]), late


def row_terms(
    ends: Floats, design: Floats, counts: Floats, errors: str, params: Floats
) -> tuple[float, Floats, Floats, Floats]:
    """The log-likelihood, each row's score, the information, and each row's in its location.

    A censored row with probability P has the derivative ``a = +-density / P`` in z at each bound,
    and the second derivative ``a g - a^2``, where g is that of the log density.
    """
    distribution = ERRORS[errors]
    finite, exact, tau = np.isfinite(ends), ends[0] == ends[1], params[-1]
    with np.errstate(all="ignore"):
        z = tau * ends - design @ params[:-1]
        logs = error_log_likelihood(distribution, Bounds(*z))
        a = np.exp(distribution.logpdf(z) - logs) * [[-1], [1]]
        a = np.where(finite & ~exact, a, 0)
        g, dg = distribution.derivatives(z)
        curvature = np.where(a == 0, 0, -a * g)
    first = np.where(exact, g / 2, a)
    curvature = np.where(exact, -dg / 2, curvature)
    by_bound = [np.column_stack([-design, end]) for end in np.where(finite, ends, 0)]
    scores = by_bound[0] * first[0, :, None] + by_bound[1] * first[1, :, None]
    information = sum(d.T * (counts * c) @ d for d, c in zip(by_bound, curvature, strict=True))
    information += scores.T * (counts * ~exact) @ scores
    scores[:, -1] += exact / tau
    information[-1, -1] += counts @ exact / tau**2
    in_location = curvature.sum(axis=0) + ~exact * first.sum(axis=0) ** 2
    return float(counts @ (logs + exact * np.log(tau))), scores, information, in_location

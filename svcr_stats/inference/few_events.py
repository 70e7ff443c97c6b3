"""Limits on predictions where events are few, and the delta method's are too narrow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.delta import Linearised
from svcr_stats.distributions.distribution import Distribution

# The doubt in the errors' scale takes about z^3 / (2 events) off Wald's z, which at twice this
# number is 0.02 at the usual limits.
FEW_EVENTS = 100
# Up to this many, a named family's limits are the likelihood ratio's. From twice as many they are
# survreg's, which are then nearly the same.
FEW_FAILURES = 50
# The log of a logistic scale has a variance from 0.7 over the events, if none is censored, to 1
# over them. A chi-squared's root matches that on about this many degrees of freedom an event.
_DF_AN_EVENT = 0.6
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 41)  # along half of a region's edge


def weight_of_few(ratio: float) -> float:
    """1 while the events' `ratio` to some least number is under 1, and 0 from twice that."""
    return float(np.clip(2 - ratio, 0, 1))


def student_df(df: float, events: float) -> float:
    """For predictions, whose scale is estimated from `events`; `df` is that of any clusters."""
    inverse = 1 / df + weight_of_few(events / FEW_EVENTS) / (_DF_AN_EVENT * events)
    return 1 / inverse if inverse else np.inf


def stabilised(se: Callable[[Floats], Floats], error: Floats, z: float) -> Floats:
    """The lower and the upper limit, which are symmetric where the variance is constant.

    A quantile far from the events has a standard error in proportion to that distance, so one that
    is estimated too near them also looks too sure. Its limit therefore follows ``de / dz = se(e)``,
    here by two of Runge and Kutta's steps.
    """
    ends, step = np.hstack([error, error]), np.repeat([-z / 2, z / 2], error.shape[1])
    for _ in range(2):
        slopes = [se(ends)]
        for share in (0.5, 0.5, 1):
            slopes.append(se(ends + share * step * np.nan_to_num(slopes[-1])))
        ends = ends + step * np.average(slopes, axis=0, weights=[1, 2, 2, 1])
    return np.array(np.hsplit(ends, 2))


@dataclass(frozen=True, eq=False)
class CountRegion:
    """For a known scale and no slopes: z against the shift of the location, by `counted`."""

    shifts: Floats
    z: Floats

    def extremes(
        self, function: Callable[[Distribution], Floats], fitted: Linearised, z: float
    ) -> Floats:
        here, ends = fitted.distribution, np.interp([-z, z], self.z, self.shifts, right=np.inf)
        return np.sort([function(replace(here, location=here.location + e)) for e in ends], axis=0)


@dataclass(frozen=True, eq=False)
class LikelihoodRegion:
    """An AFT model's likelihood about its maximum, in a form that holds no rows.

    A row's true error is ``tau e - x'alpha``, where e is its fitted one. For each of some tau there
    is the best alpha, with its covariance. The third derivatives give the skewness about that.
    """

    roots: Floats  # the signed root of twice the log-likelihood that is lost at each tau
    taus: Floats
    alphas: Floats
    covariances: Floats
    third: Floats  # of minus the log-likelihood in alpha, at the maximum

    def extremes(
        self, function: Callable[[Distribution], Floats], fitted: Linearised, z: float
    ) -> Floats:
        """Its least and greatest values while twice the log-likelihood falls by under ``z^2``.

        At a signed root r, a shift is ``r - s r^2 / 6 + s^2 r^3 / 36`` standard errors from its
        best, where s is its skewness. That is the series for a Poisson rate's log.
        """
        from scipy.interpolate import make_interp_spline

        here, X = fitted.distribution, fitted.design
        variances = np.array([np.sum(X @ each * X, axis=1) for each in self.covariances])
        steps = X @ self.covariances[best := np.abs(self.roots).argmin()]
        cubes = sum(steps[:, k] * np.sum(steps @ T * steps, 1) for k, T in enumerate(self.third))
        skewness = cubes / variances[best] ** 1.5

        at = np.clip(z * np.sin(_ANGLES), self.roots[0], self.roots[-1])
        nodes = np.column_stack([np.log(self.taus), self.alphas @ X.T, np.log(variances)])
        if len(nodes) > 1:
            degree = min(len(nodes) - 1, 3)
            nodes = make_interp_spline(self.roots, nodes, degree, check_finite=False)(at)
        least, most = np.full(1, np.inf), np.full(1, -np.inf)
        for node, root in zip(nodes, at, strict=False):
            centre, log_variance = np.split(node[1:], 2)
            for r in np.sqrt(max(z**2 - root**2, 0)) * np.array([-1, 1]):
                distance = r - skewness * r**2 / 6 + skewness**2 * r**3 / 36
                shift = centre + distance * np.exp(log_variance / 2)
                scale = here.scale * np.exp(-node[0])
                location = here.location + scale * shift
                values = function(replace(here, location=location, scale=scale))
                least, most = np.minimum(least, values), np.maximum(most, values)
        return np.array([least, most])

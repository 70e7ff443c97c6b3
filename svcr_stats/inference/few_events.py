"""Limits on quantiles and survival where events are few, and the delta method's are too narrow.

Both kinds work on the standardised error: each row's value on the model's scale, less its location,
over its scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from svcr_stats.arrays import Floats

# The doubt in the errors' scale takes about z^3 / (2 events) off Wald's z, which at twice this
# number is 0.02 at the usual limits.
FEW_EVENTS = 100
# The log of a logistic scale has a variance from 0.7 over the events, if none is censored, to 1
# over them. A chi-squared's root matches that on about this many degrees of freedom an event.
_DF_AN_EVENT = 0.6
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 41)  # along half of a region's edge


def weight_of_few(plenty: float) -> float:
    """1 up to a `plenty` of 1, which is a least number of events, and 0 from twice that."""
    return float(np.clip(2 - plenty, 0, 1))


def student_df(df: float, events: float) -> float:
    """For predictions, whose scale is estimated from `events`; `df` is that of any clusters."""
    inverse = 1 / df + weight_of_few(events / FEW_EVENTS) / (_DF_AN_EVENT * events)
    return 1 / inverse if inverse else np.inf


class ErrorLimits(Protocol):
    """The lower and the upper limit, stacked, for an error at each row and column."""

    def of_quantile(self, error: Floats, z: float) -> Floats:
        """Where the true quantile lies, whose estimate is at `error`."""

    def of_value(self, error: Floats, z: float) -> Floats:
        """The true error of the value that is estimated to have `error`."""


@dataclass(frozen=True, eq=False)
class Stabilised:
    """Limits that are symmetric on the scale on which the variance is constant.

    A quantile far from the events has a standard error in proportion to that distance, so one that
    is estimated too near them also looks too sure. Its limit therefore follows ``de / dz = se(e)``,
    here by two of Runge and Kutta's steps.
    """

    se: Callable[[Floats], Floats]

    def of_quantile(self, error: Floats, z: float) -> Floats:
        ends, step = np.hstack([error, error]), np.repeat([-z / 2, z / 2], error.shape[1])
        for _ in range(2):
            slopes = [self.se(ends)]
            for share in (0.5, 0.5, 1):
                slopes.append(self.se(ends + share * step * np.nan_to_num(slopes[-1])))
            ends = ends + step * np.average(slopes, axis=0, weights=[1, 2, 2, 1])
        return np.array(np.hsplit(ends, 2))

    of_value = of_quantile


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


@dataclass(frozen=True, eq=False)
class LikelihoodRatio:
    """The extremes over the region in which twice the log-likelihood falls by under ``z^2``."""

    region: LikelihoodRegion
    design: Floats

    def of_quantile(self, error: Floats, z: float) -> Floats:
        return self._extremes(lambda tau, shift: (error + shift) / tau, z)

    def of_value(self, error: Floats, z: float) -> Floats:
        return self._extremes(lambda tau, shift: tau * error - shift, z)

    def _extremes(self, function: Callable[[float, Floats], Floats], z: float) -> Floats:
        """At a signed root r, a shift is ``r - s r^2 / 6 + s^2 r^3 / 36`` standard errors from its
        best, where s is its skewness. That is the series for a Poisson rate's log."""
        from scipy.interpolate import make_interp_spline

        region, X = self.region, self.design
        variances = np.array([np.sum(X @ each * X, axis=1) for each in region.covariances])
        steps = X @ region.covariances[best := np.abs(region.roots).argmin()]
        cubes = sum(steps[:, k] * np.sum(steps @ T * steps, 1) for k, T in enumerate(region.third))
        skewness = cubes / variances[best] ** 1.5

        at = np.clip(z * np.sin(_ANGLES), region.roots[0], region.roots[-1])
        nodes = np.column_stack([np.log(region.taus), region.alphas @ X.T, np.log(variances)])
        if len(nodes) > 1:
            along = make_interp_spline(
                region.roots, nodes, min(len(nodes) - 1, 3), check_finite=False
            )
            nodes = along(at)
        least, most = np.full(1, np.inf), np.full(1, -np.inf)
        for node, root in zip(nodes, at, strict=False):
            centre, log_variance = np.split(node[1:], 2)
            for r in np.sqrt(max(z**2 - root**2, 0)) * np.array([-1, 1]):
                distance = r - skewness * r**2 / 6 + skewness**2 * r**3 / 36
                shift = centre + distance * np.exp(log_variance / 2)
                values = function(np.exp(node[0]), shift[:, None])
                least, most = np.minimum(least, values), np.maximum(most, values)
        return np.array([least, most])

"""A spline of their own for the rows at each level, laid under a fitted distribution.

At each of a row's bounds u, the v of `family` is

    g(w(u) - coef'columns)

where g is the fit's, and the increasing spline w has the level's own slopes. The parameters are
coef and then the logs of those slopes. A stratum's shape, the curve of a new group and a level's
own curve in `marginal` are this one model, with different priors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats, Ints, times_rows, weighted_gram
from svcr_stats.distributions.spline import Spline
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.newton import Point, maximise
from svcr_stats.samples.parts import Parts
from svcr_stats.threads import cached_property

_LONGEST_STEP = 0.7  # no slope more than doubles in one step of Newton's
_NUDGE = 1e-5  # of u, for the difference quotient that gives the slope of log g'


@dataclass(frozen=True, eq=False)
class SplineTerms:
    """One chunk's terms of that likelihood."""

    terms: LikelihoodTerms
    spline: Spline  # for its knots
    g: Callable[[Floats], tuple[Floats, Floats]]  # with its derivative, at the first so many bounds
    columns: Floats  # a row for each of coef, and a column for each bound or one for all
    levels: Ints | None = None  # of each term, if there are several
    tail: float = 1.0  # at which g is the log odds

    @cached_property
    def _basis(self) -> tuple[Floats, Floats]:
        values, rates = self.spline.basis(self.terms.bound)
        return values, rates[:, self.terms.exact]

    @cached_property
    def _places(self) -> Ints:
        """Of each term's parameters in turn, among those of all the levels."""
        size = len(self.columns) + len(self.spline.slopes)
        return np.add.outer(np.asarray(self.levels) * size, np.arange(size)).ravel()

    def derivatives(self, params: Floats) -> tuple[float, Floats, Floats, Floats]:
        """The log-likelihood, the Jacobian, and each term's derivative and information.

        `params` has a row a level. See `LikelihoodTerms` for the rest.
        """
        terms, size, (values, rates) = self.terms, len(self.columns), self._basis
        exact, points = terms.exact, len(terms.bound)
        own = params.T if self.levels is None else params.T.take(self.levels[:points], axis=1)
        slopes = np.broadcast_to(np.exp(own[size:]), values.shape)
        changes = np.empty((len(own), points))
        changes[:size] = -self.columns
        np.multiply(values, slopes, out=changes[size:])
        warped = changes[size:].sum(axis=0) + np.sum(changes[:size] * own[:size], axis=0)
        (z, dz), rates = self.g(warped), rates * slopes[:, exact]
        bending = np.log(self.g(warped[exact] + _NUDGE)[1] / dz[exact]) / _NUDGE
        jacobian = np.empty((len(own), len(terms.counts)))
        np.multiply(changes, dz, out=jacobian[:, :points])
        jacobian[:, terms.densities] = changes[:, exact] * bending
        jacobian[size:, terms.densities] += rates / rates.sum(axis=0)
        log_slope = np.log(dz[exact] * rates.sum(axis=0))
        total, first, second = terms.of_family(z, log_slope, jacobian, self.tail)
        return total, jacobian, first, second

    def sums(self, params: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood, and each level's score and information."""
        value, jacobian, first, second = self.derivatives(params)
        first, second = first * self.terms.counts, second * self.terms.counts
        if self.levels is None:
            return value, (jacobian @ first)[None], weighted_gram(jacobian.T, second)[None]
        (count, size), places, by_term = params.shape, self._places, jacobian.T.copy()
        starts = np.arange(len(by_term) + 1)
        scores = sparse.csc_array((first, self.levels, starts), (count, len(by_term))) @ by_term
        cells = times_rows(by_term, second).ravel(), places, starts * size
        information = sparse.csc_array(cells, (count * size, len(by_term))) @ by_term
        return value, scores, information.reshape(count, size, size)


@dataclass(frozen=True, eq=False)
class SplineFit(Point):
    """Each part has a row a level. The `params` are in units of their priors, and the
    `information` is the data's alone, in the parameters' own units."""

    prior: Floats  # the root of each level's prior covariance
    first_slope: int

    @cached_property
    def _whitening(self) -> Floats:
        values, vectors = np.linalg.eigh(self.prior.mT @ self.information @ self.prior)
        # Late entry may subtract more information than there is.
        return np.asarray(vectors / np.sqrt(1 + np.abs(values))[:, None])

    @cached_property
    def step(self) -> Floats:
        step = _times(self._whitening, _times(self._whitening.mT, self.gradient))
        longest = np.abs(_times(self.prior, step)[:, self.first_slope :]).max(axis=1)
        return np.asarray(step / np.maximum(longest / _LONGEST_STEP, 1)[:, None])

    @property
    def estimates(self) -> Floats:
        return _times(self.prior, self.params + self.step)

    @property
    def root(self) -> Floats:
        """Of each level's posterior covariance."""
        return np.asarray(self.prior @ self._whitening)


def fit_splines(
    parts: Parts[SplineTerms],
    prior: Floats,
    first_slope: int,
    settled: float,
    design_effect: float = 1.0,
    start: Floats | None = None,
) -> SplineFit:
    """Until the last step's squared length, in standard errors, averages under `settled`."""

    def evaluate(standard: Floats) -> SplineFit:
        sums = parts.total(partial(SplineTerms.sums, params=_times(prior, standard)))
        value, score, information = (part / design_effect for part in sums)
        value, gradient = value - np.sum(standard**2) / 2, _times(prior.mT, score) - standard
        return SplineFit(standard, value, gradient, information, prior, first_slope)

    standard = np.zeros(prior.shape[:2]) if start is None else _times(np.linalg.pinv(prior), start)
    return maximise(evaluate, evaluate(standard), settled * len(prior))[0]


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))

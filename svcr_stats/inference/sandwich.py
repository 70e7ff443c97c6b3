"""The joint covariance of a linear fit's coefficients and its error law.

Three estimating equations are stacked: the likelihood of the law that shapes the loss, the balance
of the rows' pulls, and the likelihood of the law about the fitted median. Each row's influence on
one is carried into the next, so the uncertainty in the law reaches the coefficients.
"""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.data.weights import are_counts, as_counts
from svcr_stats.errors.likelihood import ErrorFit
from svcr_stats.fitting.loss import CorrectedLoss
from svcr_stats.qp.features import weighted_gram

_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Sandwich:
    covariance: Floats  # of the coefficients, then the pinned law's parameters
    inverse_bread: Floats
    ridge: Floats  # the penalty's part of the bread's diagonal


def stacked_sandwich(
    sample: Sample,
    design: Floats,
    penalty: Floats,
    scores: Floats,
    epsilon: float,
    working: ErrorFit,
    pinned: ErrorFit,
) -> Sandwich:
    """`design` includes the intercept, and `penalty` is each column's ridge per unit of weight."""
    y, counts = sample.target, as_counts(sample.weights)
    ridge = penalty * counts.sum() / sample.weights.sum()
    loss = CorrectedLoss(y, epsilon, working.errors.distribution, working.errors.scale(sample.X))
    psi = loss.psi(scores)
    # A row on its kink pulls with some share of 1 that only the solver's rounding decides.
    on_kink = ~loss.censored & (np.abs(np.abs(y.middle - scores) - epsilon) < 1e-6 * loss.scale)
    psi[on_kink] = 0
    location_score, law_scores = working.row_scores()

    def invert(curvature: Floats) -> tuple[Floats, Floats]:
        bread = weighted_gram(design, counts * curvature) + np.diag(ridge)
        inverse = np.linalg.pinv(bread, rcond=1e-14, hermitian=True)
        return inverse, np.einsum("ij,ij->i", design @ inverse, design) * curvature

    # The information identity gives the slope of the expected pull with no bandwidth.
    curvature = np.maximum(psi * location_score, 0)
    plain = ~loss.censored & ~on_kink
    if plain.any():
        # One exact row is a noisy witness to it, so rows that stand almost alone take the average.
        usual = np.average((curvature * loss.scale)[plain], weights=counts[plain]) / loss.scale
        usual = np.minimum(usual, np.average(usual, weights=counts))
        usual = np.where(loss.censored, curvature, usual)
        curvature += np.minimum(1, 10 * invert(usual)[1]) * (usual - curvature)
    inverse, leverage = invert(curvature)

    sensitivity = _sensitivity(loss, psi, scores, design * counts[:, None], sample.X, working)
    through_law = inverse @ sensitivity @ np.linalg.pinv(working.information, hermitian=True)
    pinned_inverse = np.linalg.pinv(pinned.information, hermitian=True)
    carry = np.vstack([np.eye(len(inverse)), -pinned_inverse @ pinned.cross_information(design)])

    # A row draws the fit towards itself, which hides part of its own pull (as in HC3).
    own = psi / (1 - np.minimum(leverage, 0.5) * loss.censored)
    influence = (design * own[:, None] @ inverse + law_scores @ through_law.T) @ carry.T
    influence[:, len(inverse) :] += pinned.row_scores()[1] @ pinned_inverse
    # Two things leave no trace in the scatter: the pulls of rows on a kink, and the priors.
    # Rows tied on one kink count as one heavy row, since rounded times snap the fit to their grid.
    tied, which = np.unique(design[on_kink], axis=0, return_inverse=True)
    hidden = inverse @ weighted_gram(tied, np.bincount(which, counts[on_kink]) ** 2) @ inverse
    hidden += through_law @ working.model.precision @ through_law.T
    covariance = meat(influence, sample) + carry @ hidden @ carry.T
    law = slice(len(inverse), None)
    covariance[law, law] += pinned_inverse @ pinned.model.precision @ pinned_inverse
    # The fit narrows both the scatter and the law, each by a degree of freedom a column.
    covariance /= max(1 - design.shape[1] / counts.sum(), 0.25) ** 2
    return Sandwich(covariance, inverse, ridge)


def meat(influence: Floats, sample: Sample) -> Floats:
    """The covariance of the subjects' summed influence, given their weights and clusters."""
    counts = as_counts(sample.weights)
    if sample.clusters is None:
        return weighted_gram(influence, counts if are_counts(sample.weights) else counts**2)
    member = np.unique(sample.clusters, return_inverse=True)[1]
    totals = np.zeros((member.max() + 1, influence.shape[1]))
    np.add.at(totals, member, influence * counts[:, None])
    return np.asarray(totals.T @ totals * len(totals) / max(len(totals) - 1, 1))


def _sensitivity(
    loss: CorrectedLoss, psi: Floats, scores: Floats, weighted: Floats, X: Floats, working: ErrorFit
) -> Floats:
    """The derivative of the summed pulls in the law's parameters."""

    def change(nudged: CorrectedLoss) -> Floats:
        return np.asarray((nudged.psi(scores) - psi) * loss.censored / _STEP)

    derivative = np.zeros((weighted.shape[1], len(working.params)))
    shift, _, shape, log_spread = working.model.split(np.arange(len(working.params)))
    for k in (*shift, *shape):
        law = working.model.law(working.params + _STEP * (np.arange(len(working.params)) == k))
        derivative[:, k] = change(replace(loss, law=law)) @ weighted
    widening = change(replace(loss, scale=loss.scale * np.exp(_STEP)))
    derivative[:, log_spread] = (weighted.T * widening) @ working.spread_scaling(
        X[:, : len(log_spread)]
    )
    return derivative

"""The joint covariance of the coefficients and the error model's parameters.

Two estimating equations are stacked: the error model's score, and ``sum x psi = ridge * beta``.
A subject's influence on the first is carried into the second. docs/method.md derives this.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from svcr_stats.arrays import Floats
from svcr_stats.data.sample import Sample
from svcr_stats.errors.estimation import ErrorFit
from svcr_stats.errors.model import ErrorModel
from svcr_stats.fitting.loss import AveragedLoss
from svcr_stats.qp.features import weighted_gram

_STEP = 1e-6  # of the difference quotients in the error model's parameters
_FEW_ROWS = 5  # with a plain sandwich, a level this small is rejected three times too often


@dataclass(frozen=True, eq=False)
class Equation:
    """The rows' terms of ``sum x psi``, for either loss."""

    psi: Floats
    curvature: (
        Floats  # minus psi's derivative in f or, at a kink or after late entry, its expectation
    )
    observed: Floats  # the same, but the derivative itself after a late entry
    sensitivity: Floats  # the sum's derivative in the error model's parameters


@dataclass(frozen=True, eq=False)
class Sandwich:
    covariance: Floats  # of the coefficients, and then the error model's parameters
    inverse_bread: Floats
    ridge: Floats  # the penalty's part of the bread's diagonal
    influence: Floats  # of a subject in each row, on the same estimates


def averaged_equation(
    sample: Sample, design: Floats, f: Floats, errors: ErrorModel, epsilon: float
) -> Equation:
    loss = AveragedLoss(sample, errors, epsilon)
    psi, observed = loss.derivatives(f, observed=True)
    curvature = observed if sample.y.entry is None else loss.derivatives(f)[1]
    counts, columns = sample.counts, []
    for step in _STEP * np.eye(len(errors.parameters)):
        moved = AveragedLoss(sample, errors.moved(step), epsilon).derivatives(f, observed=True)[0]
        columns.append(counts * (moved - psi) @ design / _STEP)
    return Equation(psi, curvature, observed, np.column_stack(columns))


def paper_equation(
    sample: Sample, design: Floats, f: Floats, errors: ErrorModel, epsilon: float
) -> Equation:
    """Median regression on exact values: psi is a sign, which falls at twice the errors' density.

    Equal rows on one kink change sign together, so each has the variance of them all.
    """
    residual, scale = sample.target.lower - f, errors.scale(sample)
    psi = np.sign(residual) * (np.abs(residual) > epsilon)
    on_kink = np.abs(np.abs(residual) - epsilon) < 1e-6 * scale
    which = np.unique(design[on_kink], axis=0, return_inverse=True)[1]
    psi[on_kink] = np.sqrt(np.bincount(which, sample.counts[on_kink]))[which]
    density = np.exp(errors.distribution.logpdf(np.outer([-epsilon, epsilon], 1 / scale))) / scale
    curvature = density.sum(axis=0)
    return Equation(psi, curvature, curvature, np.zeros((design.shape[1], len(errors.parameters))))


def stacked_sandwich(
    sample: Sample,
    design: Floats,
    penalty: Floats,
    equation: Equation,
    error_fit: ErrorFit,
    *,
    surfaces: int = 0,
) -> Sandwich:
    """`design` includes the intercept, and `penalty` is each column's ridge per unit of weight.

    With the bread ``B = sum curvature x x' + ridge``, the sensitivity A, and a subject's influence
    t on the error model, its influence on the coefficients is ``B^-1 (x psi + A t)``.

    The last `surfaces` columns belong to s() terms. Their ridge is a prior, and adds its variance.
    """
    counts = sample.counts
    ridge = penalty * counts.sum() / sample.weights.sum()
    bread = weighted_gram(design, counts * equation.observed) + np.diag(ridge)
    inverse = np.linalg.pinv(bread, rcond=1e-14, hermitian=True)
    on_errors, prior = error_fit.influence()
    carry = np.vstack([inverse @ equation.sensitivity, np.eye(len(prior))])
    reach = design @ inverse
    influence = on_errors @ carry.T
    influence[:, : len(inverse)] += reach * equation.psi[:, None]
    covariance = meat(influence, sample) + carry @ prior @ carry.T
    alike = error_fit.estimator.design_effect  # rows that count as one
    leverage = alike * np.einsum("ij,ij->i", reach, design) * equation.curvature
    hidden = alike * counts * _hidden_variance(equation, counts, leverage)
    covariance[: len(inverse), : len(inverse)] += weighted_gram(reach, hidden)
    # A surface's columns count by their effective degrees of freedom.
    smoothing = ridge * (np.arange(len(ridge)) >= len(ridge) - surfaces)
    covariance /= max(1 - (len(ridge) - inverse.diagonal() @ smoothing) / counts.sum(), 0.25)
    if surfaces:
        dispersion = meat(equation.psi[:, None], sample).item() / (counts @ equation.curvature)
        covariance[: len(inverse), : len(inverse)] += dispersion * inverse * smoothing @ inverse
    return Sandwich(covariance, inverse, ridge, influence)


def _hidden_variance(equation: Equation, counts: Floats, leverage: Floats) -> Floats:
    """What psi^2 lacks of its expected value, in rows that carry a coefficient almost alone.

    Such rows draw f to themselves, and two or three residuals are no estimate of a variance. The
    expected value is ``dispersion * curvature``, and it counts by ``min(1, (5 leverage)^2)``.
    """
    dispersion = (counts @ equation.psi**2) / max(counts @ equation.curvature, 1e-300)
    lack = np.maximum(dispersion * equation.curvature - equation.psi**2, 0)
    return np.asarray(lack * np.minimum(1, (_FEW_ROWS * leverage) ** 2))


def meat(influence: Floats, sample: Sample) -> Floats:
    """The covariance of the subjects' summed influence, given their weights and clusters."""
    if sample.clusters is None and not sample.provenance.cause:  # a cause may have halved rows
        counts = sample.counts
        return weighted_gram(influence, counts if sample.weights_are_counts else counts**2)
    totals, units = unit_totals(influence, sample), sample.df + 1
    return np.asarray(totals.T @ totals * (1 + 1 / max(units - 1, 1)))


def unit_totals(influence: Floats, sample: Sample) -> Floats:
    """A row for each cluster, or each row of the user's data, whose squares sum to the meat."""
    counts, units = sample.counts, sample.positions if sample.clusters is None else sample.clusters
    if sample.clusters is None and sample.weights_are_counts:
        counts = counts / np.sqrt(np.bincount(units, counts))[units]
    return np.asarray(coo_array((counts, (units, np.arange(len(units))))).tocsr() @ influence)

"""The joint covariance of the coefficients and the error model's parameters.

Two estimating equations are stacked: the error model's score, and ``sum x psi = ridge * beta``.
A subject's influence on the first is carried into the second. docs/method.md derives this.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svcr_stats import arrays
from svcr_stats.arrays import Floats, Ints, dense, times_rows, weighted_gram
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.error_model.terms import LikelihoodTerms
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.samples.parts import Keyed, Most, gathered, summed_by_key
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.table import Chunk

# Wald's test holds for a rare level with twice this many events: its z then differs from the
# score's by about z^3 / (24 events), which is 0.01 at the usual limits.
FEW_OWN_EVENTS = 15
_FEW_ROWS = 5  # with a plain sandwich, a level this small is rejected three times too often
_SLIGHT = 0.03  # `_FEW_ROWS` times a leverage under which a row hides a thousandth of its variance


@dataclass(frozen=True, eq=False)
class Equation:
    """A chunk's terms of ``sum x psi``, for either loss."""

    design: Any  # with the intercept
    psi: Floats
    curvature: Floats  # minus psi's derivative in f; at a kink or after late entry, its expectation
    observed: Floats  # the same, but the derivative itself after a late entry
    sensitivity: Floats  # psi's derivative in the error model's parameters
    scored: Any = None  # what psi multiplies in a subject's score, if not `design`

    @property
    def multiplier(self) -> Any:
        return self.design if self.scored is None else self.scored


@dataclass(frozen=True, eq=False)
class Sandwich:
    covariance: Floats  # of the coefficients, and then the error model's parameters
    inverse_bread: Floats
    ridge: Floats  # the penalty's part of the bread's diagonal
    carry: Floats  # from a subject's ``x psi`` and t to its influence
    dispersion: float  # the variance of ``sum psi``, over its slope
    df: float  # of Student's t
    own_events: Floats  # that each coefficient rests on; infinite where there are plainly many
    from_errors: Floats  # the part of each coefficient's variance that the error model's adds
    widening: Floats  # the factor in each standard error for its few clusters or groups
    for_df: Floats  # the part of that which stands for fewer degrees of freedom, at 95%
    of_levels: Floats | None  # for each level of any groupings, the sum of psi's `sensitivity`

    def widened(self, for_df: Floats, for_bias: Floats | float = 1.0) -> "Sandwich":
        """With each coefficient's standard error multiplied by both factors."""
        size = 0, len(self.covariance) - len(for_df)
        every, for_df = (np.pad(f, size, constant_values=1) for f in (for_df * for_bias, for_df))
        covariance = self.covariance * np.outer(every, every)
        widening, for_df = self.widening * every, self.for_df * for_df
        return replace(self, covariance=covariance, widening=widening, for_df=for_df)

    def with_covariance(self, places: Ints, covariance: Floats) -> "Sandwich":
        """With this for some coefficients, and the same as before for the others given those."""
        old = self.covariance[np.ix_(places, places)]
        follows = self.covariance[:, places] @ np.linalg.pinv(old, hermitian=True)
        return replace(self, covariance=self.covariance + follows @ (covariance - old) @ follows.T)


class LevelTerms(NamedTuple):
    """What absorbed levels add to a sandwich; see `absorbed`."""

    bread: Floats
    meat: Floats
    dispersion: float
    by_group: float  # the share of the meat that comes from whole groups' scores
    group_scores: Callable[[Chunk, Floats, Floats], Floats]  # from psi and t, a row a group


def averaged_equation(
    chunk: Chunk, design: Any, f: Floats, errors: ErrorModel, epsilon: float
) -> Equation:
    loss = AveragedLoss(chunk, errors, epsilon)
    psi, observed, sensitivity = loss.with_sensitivity(f)
    curvature = observed if chunk.target.entry is None else loss.derivatives(f)[1]
    return Equation(design, psi, curvature, observed, sensitivity)


def stacked_sandwich(
    error_fit: ErrorFit,
    equation: Callable[[Chunk], Equation],
    ridge: Floats,
    *,
    surfaces: int = 0,
    levels: LevelTerms | None = None,
    as_independent: bool = False,
) -> Sandwich:
    """`equation` is for the chunks of the error model's own table, and `ridge` is per count.

    With the bread ``B = sum curvature x x' + ridge``, the sensitivity A, and a subject's influence
    t on the error model, its influence on the coefficients is ``B^-1 (x psi + A t)``.

    The last `surfaces` columns belong to s() terms. Their ridge is a prior, and adds its variance.
    With `as_independent`, clusters and sampling weights are passed over.
    """
    table, size = error_fit.estimator.table, len(ridge)
    design_effect = 1.0 if as_independent else error_fit.estimator.design_effect
    on_errors, prior = error_fit.influence()
    terms = error_fit.model.terms.map(partial(_terms, equation, on_errors))
    power = 1 if table.weights_are_counts or as_independent else 2
    power *= as_independent or not table.has_clusters
    of_levels = terms.later(_sensitivity_of_levels) if levels else None
    bread, sensitivity, meat, squares, slope, largest = terms.total(partial(_sums, power))
    (heaviest, longest), own_dispersion = largest.value, squares / max(slope, 1e-300)
    clusters = np.inf
    if not power:
        meat, clusters = terms.by_key(_cluster_totals, _cluster_meat, size + len(prior))
        meat *= clusters / max(clusters - 1, 1)
    bread = bread + np.diag(ridge) + (levels.bread if levels else 0)
    values, vectors = np.linalg.eigh(arrays.positive_definite(bread))
    sizes = np.divide(1, values, out=np.zeros(size), where=values > 1e-14 * values[-1])
    inverse, carry = vectors * sizes @ vectors.T, np.eye(len(meat))
    carry[:size, :size], carry[:size, size:] = inverse, inverse @ sensitivity
    dispersion = levels.dispersion if levels else meat[0, 0] / max(slope, 1e-300)
    if levels and levels.by_group:
        totals = terms.total(partial(_group_scores, levels.group_scores))
        of_groups = totals.T @ totals / max(1 - size / len(totals), 0.25)
        meat += levels.by_group * (of_groups - meat)
    meat[size:, size:] += prior
    if _FEW_ROWS * design_effect * heaviest * sizes.max() > _SLIGHT:
        correction = partial(_leverage_correction, inverse, design_effect, own_dispersion)
        meat[:size, :size] += terms.total(correction)
    # A surface's columns count by their effective degrees of freedom.
    smoothing = ridge * (np.arange(size) >= size - surfaces)
    meat /= max(1 - (size - inverse.diagonal() @ smoothing) / table.count, 0.25)
    meat[np.arange(size), np.arange(size)] += dispersion * smoothing
    meat[:size, :size] += levels.meat if levels else 0
    own_events = np.full(size, np.inf)
    if own_dispersion < 2 * FEW_OWN_EVENTS * longest * sizes.max():  # else none can have so few
        second, fourth = terms.total(partial(_moments, inverse))
        own_events = own_dispersion * second**2 / np.maximum(fourth, 1e-300)
    through_errors = carry[:size, size:]
    return Sandwich(
        covariance=carry @ meat @ carry.T,
        inverse_bread=inverse,
        ridge=ridge,
        carry=carry,
        dispersion=float(dispersion),
        df=clusters - 1,
        own_events=own_events,
        from_errors=np.sum(through_errors @ meat[size:, size:] * through_errors, axis=1),
        widening=np.ones(len(meat)),
        for_df=np.ones(len(meat)),
        of_levels=of_levels() if of_levels else None,
    )


Terms = tuple[Chunk, Equation, Floats]  # with each subject's t


def _terms(equation: Any, on_errors: Any, likelihood: LikelihoodTerms) -> Terms:
    return likelihood.chunk, equation(likelihood.chunk), on_errors(likelihood)


def _sums(power: int, terms: Terms) -> tuple[Any, ...]:
    """The meat is by subject, with their counts to this `power`; with 0 there is none."""
    chunk, equation, t = terms
    X, psi, counts, meat = equation.design, equation.psi, chunk.counts, None
    if power:
        weighted = t.T * (sizes := counts**power)
        crossed = weighted * psi @ equation.multiplier
        top = np.hstack([weighted_gram(equation.multiplier, sizes * psi**2), crossed.T])
        meat = np.vstack([top, np.hstack([crossed, weighted @ t])])
    lengths = np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else (X * X).sum(axis=1)
    return (
        weighted_gram(X, counts * equation.observed),
        (equation.sensitivity.T * counts @ X).T,
        meat,
        counts @ psi**2,
        counts @ equation.curvature,
        Most(np.array([np.max(lengths * equation.curvature), np.max(lengths)])),
    )


def _sensitivity_of_levels(terms: Terms) -> Floats:
    chunk, equation, _ = terms
    return np.asarray(chunk.features.indicators.T @ (chunk.counts[:, None] * equation.sensitivity))


def _moments(inverse: Floats, terms: Terms) -> tuple[Floats, Floats]:
    """``sum c r^2`` and ``sum c r^4``, with r each column less its regression on the others.

    The dispersion times the square of the first, over the second, counts a rare level's events.
    """
    chunk, equation, _ = terms
    squares, weights = np.square(equation.design @ inverse), chunk.counts * equation.curvature
    return weights @ squares, weights @ np.square(squares, out=squares)


def _scores(terms: Terms) -> Any:
    _, equation, t = terms
    parts = [times_rows(equation.multiplier, equation.psi), t]
    return np.hstack(parts) if isinstance(parts[0], np.ndarray) else sparse.hstack(parts, "csr")


def _group_scores(function: Any, terms: Terms) -> Any:
    return function(terms[0], terms[1].psi, terms[2])


def _cluster_totals(terms: Terms) -> Keyed:
    return summed_by_key(terms[0].clusters, times_rows(_scores(terms), terms[0].counts))


def _cluster_meat(clusters: Ints, rows: Any) -> tuple[Floats, int]:
    distinct, totals = summed_by_key(clusters, rows)
    return dense(totals.T @ totals), len(distinct)


def _leverage_correction(
    inverse: Floats, design_effect: float, dispersion: float, terms: Terms
) -> Floats:
    """What psi^2 lacks of its expected value, in rows that carry a coefficient almost alone.

    Such rows draw f to themselves, and two or three residuals are no estimate of a variance. The
    expected value is ``dispersion * curvature``, and it counts by ``min(1, (5 leverage)^2)``.
    As many rows as the `design_effect` count as one.
    """
    chunk, equation, _ = terms
    X = equation.design
    parts = ((X[cut] * (X[cut] @ inverse)).sum(axis=1) for cut in arrays.row_blocks(len(chunk)))
    leverage = design_effect * np.concatenate(list(parts)) * equation.curvature
    lack = np.maximum(dispersion * equation.curvature - equation.psi**2, 0)
    share = np.minimum(1, (_FEW_ROWS * leverage) ** 2)
    return weighted_gram(X, design_effect * chunk.counts * lack * share)


def row_influence(
    error_fit: ErrorFit, equation: Callable[[Chunk], Equation], carry: Floats
) -> Floats:
    """Of a subject in each row that is in memory."""
    terms = partial(_terms, equation, error_fit.influence()[0])
    return gathered(error_fit.model.terms, lambda b: (b.chunk.rows, _scores(terms(b)) @ carry.T))


def meat(influence: Floats, sample: Sample) -> Floats:
    """The covariance of the subjects' summed influence, given their weights and clusters."""
    if sample.clusters is None:
        counts = sample.counts
        return weighted_gram(influence, counts if sample.weights_are_counts else counts**2)
    totals, units = unit_totals(influence, sample), sample.df + 1
    return np.asarray(totals.T @ totals * (1 + 1 / max(units - 1, 1)))


def unit_totals(influence: Floats, sample: Sample) -> Floats:
    """A row for each cluster, or each row of the user's data, whose squares sum to the meat."""
    counts, units = sample.counts, sample.positions if sample.clusters is None else sample.clusters
    if sample.clusters is None and sample.weights_are_counts:
        counts = counts / np.sqrt(np.bincount(units, counts))[units]
    return sparse.coo_array((counts, (units, np.arange(len(units))))).tocsr() @ influence

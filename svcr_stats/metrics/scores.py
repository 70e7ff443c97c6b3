"""The scores themselves. `svcr_stats.metrics` states the rules that they share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.frames import per_row
from svcr_stats.data.pairing import labels_of, match_rows
from svcr_stats.data.responses import as_response
from svcr_stats.metrics.nonparametric import inverse_chance
from svcr_stats.metrics.pairs import concordant_share
from svcr_stats.samples.bounds import Bounds


def aae(y: Any, predicted: ArrayLike, *, weights: ArrayLike | None = None) -> float:
    """Average absolute error: the mean distance from a prediction to its row's interval.

    Lower is better, in the response's units. A prediction inside its interval costs nothing, so
    under censoring AAE rewards a bias towards the observed bounds.
    """
    bounds, values, counts = _read(y, predicted, weights)
    if bounds.entry is not None:
        raise ValueError("AAE is not defined with late entry. Use log_likelihood or concordance.")
    return mean_distance(bounds, values, counts)


def mean_distance(bounds: Bounds, values: Floats, counts: Floats) -> float:
    """`aae`, of input that has been checked."""
    nearest = np.clip(values, bounds.lower, bounds.upper)
    errors = np.subtract(values, nearest, out=np.zeros(len(values)), where=values != nearest)
    return float(np.average(np.abs(errors), weights=counts))


def rank_score(y: Any, predicted: ArrayLike, *, weights: ArrayLike | None = None) -> float:
    """The share of comparable pairs that are predicted in the right order, in O(n log n).

    Higher is better, and 0.5 is chance. Rows i and j are comparable if ``upper_i <= lower_j``,
    unless they are equal exact values. Tied predictions count half. NaN if no pair is comparable.
    With late entry or pieces of follow-up, j must have entered before ``upper_i``.
    """
    bounds, values, counts = _read(y, predicted, weights)
    return concordant_share(bounds, values, counts, counts)


def concordance(y: Any, predicted: ArrayLike, *, weights: ArrayLike | None = None) -> float:
    """Harrell's concordance, with the tie rules of R's ``survival::concordance``.

    Higher is better. Two events at one time are no pair, a row censored at an event's time outlived
    it, and tied predictions count half. These are `rank_score`'s rules, so the two are equal.
    """
    return rank_score(y, predicted, weights=weights)


def uno_concordance(
    y: Any, predicted: ArrayLike, *, horizon: float = np.inf, weights: ArrayLike | None = None
) -> float:
    """Uno's concordance for right-censored data, which does not depend on the censoring's pattern.

    Higher is better. Ties are as in `concordance`. Pairs whose event is after `horizon` are left
    out, and the others weigh ``1 / G(t-)^2``, where G is Kaplan-Meier's curve of the censoring.
    With late entry, G is a survivor's chance of being under observation.
    """
    bounds, values, counts = _read(y, predicted, weights)
    _check_right_censored(bounds, "Uno's concordance")
    bounds = bounds.tied([horizon])
    unseen = np.where(bounds.exact, inverse_chance(bounds, counts, bounds.lower), 0)
    return concordant_share(bounds, values, counts * (bounds.lower <= horizon) * unseen**2, counts)


def brier_score(
    y: Any,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    cause: Any = None,
) -> Floats:
    """The mean squared error of survival probabilities at each time, for right-censored data.

    Lower is better. `survival` has a row per subject and a column per time. An event at or before
    a time weighs ``1 / G(t_i-)`` and a survivor ``1 / G(t)``, where G is Kaplan-Meier's curve of
    the censoring; at a tie, events come before censorings.

    With `cause`, the predictions are that cause's cumulative incidence. With late entry they must
    be given survival to the first entry, and G is a survivor's chance of being under observation.
    That assumes that entry is unrelated to the covariates. `compare` and ``validate`` do not, as
    they count time from each row's entry.
    """
    grid = np.atleast_1d(np.asarray(times, dtype=float))
    known = getattr(survival, "columns", None)
    if isinstance(known, pd.Index) and known.name == "time" and not np.array_equal(known, grid):
        raise ValueError(
            f"survival was predicted at the times {known[:4].tolist()}, but times is "
            f"{grid[:4].tolist()}. Give the same to both."
        )
    bounds, values, counts = _read(y, survival, weights, columns=len(grid))
    _check_right_censored(bounds, "The Brier score")
    if values.min() < 0 or values.max() > 1:
        raise ValueError("survival must hold probabilities, between 0 and 1.")
    counted = bounds.exact
    if cause is not None:
        own = as_response(y).of_cause(cause)
        counted = _read(own, survival, weights, len(grid))[0].exact
    return brier_scores(bounds, counted, counts, values, grid, of_survival=cause is None)


def brier_scores(
    y: Bounds,
    counted: Bools,
    counts: Floats,
    predicted: Floats,
    times: Floats,
    *,
    of_survival: bool = False,
) -> Floats:
    """Of predicted risks. `y` has every cause's events, and `counted` marks one's."""
    y, scores = y.tied(times), np.empty(len(times))
    for k, known in enumerate(known_outcome_weights(y, counts, times)):
        outcome = ((y.lower <= times[k]) & counted) ^ of_survival
        scores[k] = np.average((predicted[:, k] - outcome) ** 2 * known, weights=counts)
    return scores


def known_outcome_weights(y: Bounds, counts: Floats, times: Floats) -> Iterator[Floats]:
    """At each time, the weight with which each row stands in for the rows that are not seen."""
    survivors = inverse_chance(y, counts, times, just_after=True)
    if np.isinf(survivors).any():
        raise ValueError(
            f"No one is at risk just after {times[np.isinf(survivors)][0]:g}. times must lie "
            f"before the end of follow-up, {y.lower.max():g}, and after any entry."
        )
    failed = np.where(y.exact, inverse_chance(y, counts, y.lower), 0)
    for time, survivor in zip(times, survivors, strict=True):
        yield np.where(y.lower <= time, failed, survivor * (y.start <= time))


def integrated_brier_score(
    y: Any,
    survival: ArrayLike,
    times: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    cause: Any = None,
) -> float:
    """`brier_score` averaged over two or more increasing `times` by the trapezoid rule.

    Lower is better.
    """
    grid = np.asarray(times, dtype=float)
    if grid.ndim != 1 or len(grid) < 2 or not np.all(np.diff(grid) > 0):
        raise ValueError("times must be two or more times, in increasing order.")
    scores = brier_score(y, survival, grid, weights=weights, cause=cause)
    return float(np.trapezoid(scores, grid) / np.ptp(grid))


def log_likelihood(y: Any, distribution: Any, *, weights: ArrayLike | None = None) -> float:
    """The mean log-likelihood per subject under ``fit.distribution(new)``, for any censoring.

    Higher is better. An exact value gives its log density in the response's units, and a censored
    one the log probability of its interval; either given survival to any entry.
    """
    response = as_response(y)
    if response.causes is not None:
        raise ValueError("A likelihood is that of one cause. Pass y.of_cause(...) and its fit's.")
    if len(response) != len(distribution.location):
        raise ValueError(
            f"y has {len(response):,} rows, and the distribution {len(distribution.location):,}."
        )
    order = match_rows(labels_of(distribution), response.labels, "y and the distribution")
    response = response[order]
    if distribution.log and (at_zero := response.upper == 0).any():
        raise ValueError(
            f"An event at time 0 has no density on log time: rows "
            f"{response.index[at_zero][:4].tolist()}. Give each an interval, or leave them out."
        )
    _read(response, distribution.location, weights)
    _, values, counts = _read(response, distribution.log_likelihood(response.bounds), weights)
    return float(np.average(values, weights=counts))


def _read(
    y: Any, predicted: Any, weights: Any, columns: int | None = None
) -> tuple[Bounds, Floats, Floats]:
    response, values = as_response(y), np.asarray(predicted, dtype=float)
    n = len(response)
    if values.ndim and len(values) >= n:
        values = values[match_rows(response.labels, labels_of(predicted), "y and the predictions")]
    counts = np.ones(n)
    if weights is not None:
        counts = per_row(weights, n, response.labels, "weights", "y").numbers()
    if values.shape not in {(n, columns or 1), (n,) if (columns or 1) == 1 else None}:
        raise ValueError(
            f"y has {n:,} rows, so the predictions need the shape "
            f"{(n, columns) if columns else (n,)}; got {values.shape}."
        )
    if not np.all((counts >= 0) & (counts < np.inf)):
        raise ValueError(f"weights must be {n:,} finite numbers, none negative.")
    used = ~np.isnan(response.lower) & (counts > 0)
    if not used.any():
        raise ValueError("There are no rows to score.")
    gaps = used & np.isnan(values.reshape(n, -1).max(axis=1))
    if gaps.any():
        raise ValueError(
            f"{gaps.sum():,} predictions are missing, the first in rows "
            f"{response.index[gaps][:4].tolist()}. Leave those rows out of both arguments."
        )
    values = values.reshape((n, columns) if columns else n)
    return response.bounds.take(used), values if used.all() else values[used], counts[used]


def _check_right_censored(y: Bounds, what: str) -> None:
    if np.any(y.kind > 1):
        raise ValueError(
            f"{what} is defined only for right-censored data. Use rank_score or log_likelihood."
        )

"""The scores themselves. `svcr_stats.metrics` states the rules that they share."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svcr_stats.arrays import Floats
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.frames import per_row
from svcr_stats.data.pairing import labels_of, match_rows
from svcr_stats.data.responses import as_response
from svcr_stats.metrics.nonparametric import kaplan_meier
from svcr_stats.metrics.pairs import concordant_share


def aae(y: Any, predicted: ArrayLike, *, weights: ArrayLike | None = None) -> float:
    """Average absolute error: the mean distance from a prediction to its row's interval.

    Lower is better, in the response's units. A prediction inside its interval costs nothing, so
    under censoring AAE rewards a bias towards the observed bounds.
    """
    bounds, values, counts = _read(y, predicted, weights)
    nearest = np.clip(values, bounds.lower, bounds.upper)
    errors = np.subtract(values, nearest, out=np.zeros(len(values)), where=values != nearest)
    return float(np.average(np.abs(errors), weights=counts))


def rank_score(y: Any, predicted: ArrayLike, *, weights: ArrayLike | None = None) -> float:
    """The share of comparable pairs that are predicted in the right order, in O(n log n).

    Higher is better, and 0.5 is chance. Rows i and j are comparable if ``upper_i <= lower_j``,
    unless they are equal exact values. Tied predictions count half. NaN if no pair is comparable.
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
    y: Any,
    predicted: ArrayLike,
    *,
    horizon: float = np.inf,
    weights: ArrayLike | None = None,
) -> float:
    """Uno's concordance for right-censored data, which does not depend on the censoring's pattern.

    Higher is better. Ties are as in `concordance`. Pairs whose event is after `horizon` are left
    out, and the others weigh ``1 / G(t-)^2``, where G is Kaplan-Meier's curve of the censoring.
    """
    bounds, values, counts = _read(y, predicted, weights)
    _check_right_censored(bounds, "Uno's concordance")
    followed = kaplan_meier(bounds, counts, of_censoring=True)(bounds.lower, just_before=True)
    return concordant_share(
        bounds, values, counts * (bounds.lower <= horizon) / followed**2, counts
    )


def brier_score(
    y: Any, survival: ArrayLike, times: ArrayLike, *, weights: ArrayLike | None = None
) -> Floats:
    """The mean squared error of survival probabilities at each time, for right-censored data.

    Lower is better. `survival` has a row per subject and a column per time. An event at or before
    a time weighs ``1 / G(t_i-)`` and a survivor ``1 / G(t)``, where G is Kaplan-Meier's curve of
    the censoring; at a tie, events come before censorings.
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
    if np.any((values < 0) | (values > 1)):
        raise ValueError("survival must hold probabilities, between 0 and 1.")
    followed = kaplan_meier(bounds, counts, of_censoring=True)
    if not np.all(followed(grid) > 0):
        raise ValueError(f"times must lie before the end of follow-up, {bounds.lower.max():g}.")
    died = values**2 * (bounds.exact / followed(bounds.lower, just_before=True))[:, None]
    errors = np.where(bounds.lower[:, None] <= grid, died, (1 - values) ** 2 / followed(grid))
    return np.asarray(np.average(errors, axis=0, weights=counts))


def integrated_brier_score(
    y: Any, survival: ArrayLike, times: ArrayLike, *, weights: ArrayLike | None = None
) -> float:
    """`brier_score` averaged over two or more increasing `times` by the trapezoid rule.

    Lower is better.
    """
    grid = np.asarray(times, dtype=float)
    if grid.ndim != 1 or len(grid) < 2 or not np.all(np.diff(grid) > 0):
        raise ValueError("times must be two or more times, in increasing order.")
    return float(np.trapezoid(brier_score(y, survival, grid, weights=weights), grid) / np.ptp(grid))


def log_likelihood(y: Any, distribution: Any, *, weights: ArrayLike | None = None) -> float:
    """The mean log-likelihood per subject under ``fit.distribution(new)``, for any censoring.

    Higher is better. An exact value gives its log density in the response's units, and a censored
    one the log probability of its interval.
    """
    response = as_response(y)
    if len(response) != len(distribution.location):
        raise ValueError(
            f"y has {len(response):,} rows, and the distribution {len(distribution.location):,}."
        )
    response = response[
        match_rows(labels_of(distribution), response.labels, "y and the distribution")
    ]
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
    gaps = used & np.isnan(values.reshape(n, -1)).any(axis=1)
    if gaps.any():
        raise ValueError(
            f"{gaps.sum():,} predictions are missing, the first in rows "
            f"{response.index[gaps][:4].tolist()}. Leave those rows out of both arguments."
        )
    values = values.reshape((n, columns) if columns else n)
    return response.bounds.take(used), values[used], counts[used]


def _check_right_censored(y: Bounds, what: str) -> None:
    if np.any(y.kind > 1):
        raise ValueError(
            f"{what} is defined only for right-censored data. Use rank_score or log_likelihood."
        )

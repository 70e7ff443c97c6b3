"""Scores for predictions of censored responses.

`y` is a `Surv` or an `Interval`. Predictions are matched to it by position, and **larger always
means longer**: negate a risk score. Rows where `y` is missing are passed over; a missing
prediction is an error. `weights` count subjects.
"""

from svcr_stats.metrics.scores import (
    aae,
    brier_score,
    concordance,
    integrated_brier_score,
    log_likelihood,
    rank_score,
    uno_concordance,
)

__all__ = [
    "aae",
    "brier_score",
    "concordance",
    "integrated_brier_score",
    "log_likelihood",
    "rank_score",
    "uno_concordance",
]

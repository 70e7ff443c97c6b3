"""Scores for predictions of censored responses.

`y` is a `Surv` or an `Interval`. Predictions and `weights` pair with it by label if both are from
pandas, and otherwise by position. **Larger always means longer**: negate a risk score. Rows where
`y` is missing are passed over; a missing prediction is an error. `weights` count subjects.
With competing risks any cause is an event; ``y.of_cause("relapse")`` makes the others censoring.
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

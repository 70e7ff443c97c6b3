"""Plots of fits and comparisons. Each draws on `ax`, or on new axes, and returns the axes."""

from svcr_stats.plots.curves import (
    calibration,
    hazard_curves,
    predictions,
    probability,
    survival_curves,
)
from svcr_stats.plots.decisions import decision_curve, explanation, weibull
from svcr_stats.plots.diagnostics import influence, residuals, time_ratio
from svcr_stats.plots.effects import (
    coefficients,
    importance,
    marginal,
    random_effects,
)
from svcr_stats.plots.groups import cumulative_incidence, survival_by_group
from svcr_stats.plots.histories import mean_count, states
from svcr_stats.plots.partial import partial_effects
from svcr_stats.plots.scores import comparison, tuning
from svcr_stats.plots.tables import forest

__all__ = [
    "calibration",
    "coefficients",
    "comparison",
    "cumulative_incidence",
    "decision_curve",
    "explanation",
    "forest",
    "hazard_curves",
    "importance",
    "influence",
    "marginal",
    "mean_count",
    "partial_effects",
    "predictions",
    "probability",
    "random_effects",
    "residuals",
    "states",
    "survival_by_group",
    "survival_curves",
    "time_ratio",
    "tuning",
    "weibull",
]

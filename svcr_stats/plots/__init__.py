"""Plots of fits and comparisons. Each draws on `ax`, or on new axes, and returns the axes."""

from svcr_stats.plots.curves import calibration, predictions, probability, survival_curves
from svcr_stats.plots.effects import coefficients, importance, partial_effects
from svcr_stats.plots.groups import cumulative_incidence, survival_by_group
from svcr_stats.plots.scores import comparison, tuning

__all__ = [
    "calibration",
    "coefficients",
    "comparison",
    "cumulative_incidence",
    "importance",
    "partial_effects",
    "predictions",
    "probability",
    "survival_by_group",
    "survival_curves",
    "tuning",
]

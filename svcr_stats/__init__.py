"""Support vector regression on censored targets."""

from importlib import import_module
from typing import TYPE_CHECKING

from svcr_stats import baselines, datasets, metrics
from svcr_stats.comparing.comparison import Comparison, compare
from svcr_stats.data.responses import Interval, Surv, SurvCell
from svcr_stats.effects.marginal import MarginalEffects
from svcr_stats.exceptions import ConvergenceWarning, ExtrapolationWarning
from svcr_stats.loading import load
from svcr_stats.model import SVCR, svcr
from svcr_stats.parametric import aft
from svcr_stats.predictions.forecasting import Forecast
from svcr_stats.predictions.prediction import Prediction
from svcr_stats.results.kinds import (
    AFTResults,
    CompetingResults,
    LifelinesResults,
    MultiStateResults,
    PooledResults,
    SVCRResults,
)
from svcr_stats.results.results import Results
from svcr_stats.results.several import anova, pool
from svcr_stats.samples.sample import Rows
from svcr_stats.validation.scores import Validation

if TYPE_CHECKING:
    from svcr_stats import plots
    from svcr_stats.estimator import SVCRegressor

__version__ = "0.5.0"
__all__ = [
    "SVCR",
    "AFTResults",
    "Comparison",
    "CompetingResults",
    "ConvergenceWarning",
    "ExtrapolationWarning",
    "Forecast",
    "Interval",
    "LifelinesResults",
    "MarginalEffects",
    "MultiStateResults",
    "PooledResults",
    "Prediction",
    "Results",
    "Rows",
    "SVCRResults",
    "SVCRegressor",
    "Surv",
    "SurvCell",
    "Validation",
    "aft",
    "anova",
    "baselines",
    "compare",
    "datasets",
    "load",
    "metrics",
    "plots",
    "pool",
    "svcr",
]


def __getattr__(name: str) -> object:
    """These two import matplotlib and scikit-learn, which is slow, so they wait to be asked for."""
    if name == "plots":
        return import_module("svcr_stats.plots")
    if name == "SVCRegressor":
        return import_module("svcr_stats.estimator").SVCRegressor
    raise AttributeError(f"module 'svcr_stats' has no attribute {name!r}")

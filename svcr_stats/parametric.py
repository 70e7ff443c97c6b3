"""The entry point for a named family: `aft`."""

from functools import partial
from typing import Any

from svcr_stats.classical.aft import FittedAFT
from svcr_stats.formula.reader import read_formula
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.results.kinds import AFTResults, results_of


def aft(
    formula: Any, data: Any = None, dist: str = "weibull", *, rounding: str = "auto", **reading: Any
) -> AFTResults | Any:
    """Fit an accelerated failure time model by maximum likelihood, as R's ``survreg`` does.

    Parameters
    ----------
    formula, data
        As for `svcr`, with any kind of censoring.
    dist : {"weibull", "lognormal", "loglogistic", "exponential", "normal", "logistic"}
        The first four model the log of the response, and the last two the response itself.
    rounding : {"auto", "none"}
        By default, heavily tied times are read as the intervals that they were rounded from, as
        `svcr` reads them. ``"none"`` takes them as exact, as ``survreg`` does.
    **reading
        `weights`, `weight_type`, `subset`, `entry`, `missing` and `functions`, as for `svcr`.

    Returns
    -------
    AFTResults
        Or, with competing risks, a `CompetingResults` of them.
    """
    fit_one = partial(FittedAFT, dist=dist, rounding=rounding)
    return results_of(PredictiveModel.fitted(read_formula(formula, data, **reading), fit_one))

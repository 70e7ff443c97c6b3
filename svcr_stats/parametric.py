"""The entry point for a named family: `aft`."""

from dataclasses import asdict
from functools import partial
from typing import Any

from svcr_stats.classical.aft import AFTOptions
from svcr_stats.classical.aft_fit import FittedAFT
from svcr_stats.formula.reader import read_formula
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.results.kinds import AFTResults, results_of


def aft(
    formula: Any,
    data: Any = None,
    dist: str = "weibull",
    *,
    scale: float | None = None,
    spread: str = "constant",
    rounding: str = "auto",
    **reading: Any,
) -> AFTResults | Any:
    """Fit an accelerated failure time model by maximum likelihood, as R's ``survreg`` does.

    Parameters
    ----------
    formula, data
        As for `svcr`, with any kind of censoring.
    dist : {"weibull", "lognormal", "loglogistic", "exponential", "normal", "logistic"}
        The first four model the log of the response, and the last two the response itself.
    scale : float, optional
        The errors' scale, if it is known: for a Weibull, one over its shape. Without covariates,
        the limits then hold with few failures, and with none there is still a lower limit on life.
    spread : str, optional
        A formula for the log of the scale, such as ``"~ factor(temp)"``, which is ``survreg``'s
        ``strata(temp)``. The summary has the test that all share one.
    rounding : {"auto", "up", "down", "nearest", "none"}
        As for `svcr`. ``"none"`` takes tied times as exact, as ``survreg`` does.
    **reading
        `weights`, `weight_type`, `subset`, `entry`, `missing`, `functions`, `istate`, `landmarks`
        and `clock`, as for `svcr`.

    Returns
    -------
    AFTResults
        Or, with competing risks, a `CompetingResults` of them.
    """
    options = AFTOptions(dist, scale, spread, rounding)
    sample = read_formula(formula, data, spread=options.spread, **reading)
    return results_of(PredictiveModel.fitted(sample, partial(FittedAFT, **asdict(options))))

"""The last check of a fit: it must explain its rows about as well as a model that it contains."""

from collections.abc import Callable

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.family import LOGISTIC
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.samples.table import Chunk

# The log-likelihood by which a fit may trail: in all, as chance allows; and for each event, since
# the loss is not the likelihood, and where no model is right the two choose different slopes.
_ALLOWANCE, _ALLOWANCE_AN_EVENT = 10.0, 0.05


def inadequacy(f: Callable[[Chunk], Floats], errors: ErrorModel, simpler: Estimator) -> str:
    """What is wrong, if the predictions from `f` trail the logistic pilot of `simpler`."""
    table, coef, unit = simpler.table, simpler.pilot_coef, simpler.pilot.unit

    def shortfall(chunk: Chunk) -> float:
        n, y = len(chunk), chunk.target
        logistic = Distribution(chunk.design @ coef, np.full(n, unit), LOGISTIC, log=False)
        median, scale = f(chunk) + errors.shift(chunk), errors.scale(chunk)
        warps = errors.strata_warps(chunk)
        own = Distribution(median, scale, errors.distribution, False, errors.bend, warps=warps)
        return float(chunk.counts @ (logistic.log_likelihood(y) - own.log_likelihood(y)))

    for rows in filter(None, (table.thinned, table)):  # a first look at few rows nearly always does
        gap = rows.chunks.total(shortfall) / simpler.design_effect
        if gap <= _ALLOWANCE + _ALLOWANCE_AN_EVENT * simpler.events:
            return ""
    model = "log-logistic" if table.is_log else "logistic"
    return f"its predictions trail the {model} model's by {gap:,.0f} in log-likelihood"

"""The errors about a penalised f, which are wider than those about the error model's own median."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from svcr_stats.arrays import Floats
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.samples.table import Chunk, Table

# Logs of the factors that are tried in turn. After late entry, errors so wide that the hazard no
# longer depends on age can be a second mode of the likelihood, so the search stops at the first.
_LOG_FACTORS = (0.0, 1e-4, *(0.02 * 2.0 ** np.arange(11)))


def widened(errors: ErrorModel, table: Table, f: Callable[[Chunk], Floats]) -> ErrorModel:
    """With the scale raised for as long as that makes the errors about `f` likelier.

    An error model is fitted about a median of its own. A shrunken or a noisy f is further from the
    responses than that, and its predictions must be as much wider.
    """
    residuals = table.chunks.map(partial(_residuals, errors, f))

    def deviance(log_factor: float) -> float:
        return float(residuals.total(partial(_deviance, errors, log_factor)))

    best, least = 0, deviance(0)
    while best + 2 < len(_LOG_FACTORS) and (value := deviance(_LOG_FACTORS[best + 1])) < least:
        best, least = best + 1, value
    if not best:
        return errors
    around = _LOG_FACTORS[best - 1], _LOG_FACTORS[best + 1]
    found = minimize_scalar(deviance, bounds=around, options={"xatol": 1e-6}).x
    factor = float(np.exp(found))  # which leaves each row's median where it is
    return replace(errors, unit=errors.unit * factor, pivot=errors.pivot / factor)


def _residuals(errors: ErrorModel, f: Callable[[Chunk], Floats], chunk: Chunk) -> Any:
    return errors.residuals(chunk, f(chunk)), chunk.counts, errors.strata_warps(chunk)


def _deviance(errors: ErrorModel, log_factor: float, part: Any) -> float:
    error, counts, warps = part
    scale = np.full(len(counts), np.exp(log_factor))
    own = Distribution(0 * counts, scale, errors.distribution, log=False, warps=warps)
    return float(-counts @ np.maximum(own.log_likelihood(error), -1e100))

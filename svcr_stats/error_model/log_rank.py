"""How much of the log-rank's psi the loss takes in, after late entry."""

from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.samples.table import Chunk

# Wilcoxon's psi weighs an event by the survival at its time. From the origin, a twentieth of the
# events come where that is under a twentieth. After late entry or earlier events, any share may. As
# that share rises from the first of these figures to the second, the log-rank's psi is let in.
_TAIL, _SHARES_IN_TAIL = 0.05, (0.1, 0.3)
_SUITED = (0.5, 1.0)  # it is let in from a quarter of Wilcoxon's efficiency, and wholly at par


def event_sums(errors: ErrorModel, coef: Floats, chunk: Chunk) -> tuple[Any, ...]:
    """Over the events: those in the tail, and the Gram matrix of three weights for an event.

    Wilcoxon's weight is the survival at its error, and the log-rank's is 1. The efficient one is
    the slope of the log hazard there.
    """
    some, g = slice(chunk.ends[-1]), errors.distribution  # the right-censored come last
    ends, events = errors.residuals(chunk, chunk.design @ coef).middle[some], chunk.events[some]
    (hazard, rate), (_, later) = g.hazards(ends), g.hazards(ends + 1e-4)
    slope = np.log((later + 1e-300) / (rate + 1e-300)) / 1e-4
    weights = np.array([np.exp(-hazard), np.ones(len(ends)), slope])
    return events @ (weights[0] < _TAIL), weights * events @ weights.T


def log_rank_share(in_tail: float, gram: Floats) -> float:
    """As far as events lie in the tail, and as far as the log-rank's weight suits the hazard.

    Where the hazard has stopped rising, late events say nothing of f, and a loss that counted them
    would have no minimum. A weight suits as it correlates with the efficient one.
    """
    wilcoxon, log_rank = np.maximum(gram[2, :2] / np.sqrt(gram.diagonal()[:2] + 1e-300), 0)
    need = np.interp(in_tail / gram[1, 1], _SHARES_IN_TAIL, (0, 1))
    return float(need * np.interp(log_rank / (wilcoxon + 1e-300), _SUITED, (0, 1)))

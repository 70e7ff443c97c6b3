"""What a fitted shape is called."""

from bisect import bisect

import numpy as np

from svcr_stats.distributions.family import SplineDistribution

_TAILS = (0.25, 0.75)  # between which the names below hold
_RATIOS = (
    "proportional hazards",
    "between proportional hazards and proportional odds",
    "proportional odds",
)
# A skew is the sum of the log odds where a logistic's would be -2 and 2. Weibull's is 1.15.
_SKEWS = (-0.3, 0.3, 0.75)
_SHAPES = (
    "with a long upper tail",
    "symmetric, like the log-normal and the log-logistic",
    "between the log-normal and Weibull's",
    "like Weibull's, with a short upper tail",
)


def bent_words(g: SplineDistribution) -> str:
    return f"{_RATIOS[bisect(_TAILS, g.tail)]} (tail {g.tail:.2f})"


def plain_words(g: SplineDistribution) -> str:
    """The spline can stand in for the tail, so this goes by the two together."""
    skew = g.log_odds(np.array([-2, 2]) / g.log_odds(np.zeros(1))[1])[0].sum()
    return f"one flexible shape, {_SHAPES[bisect(_SKEWS, skew)]}"

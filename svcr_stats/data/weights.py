"""What case weights mean: whole numbers are counts, and any others are sampling weights."""

import numpy as np

from svcr_stats.arrays import Floats


def are_counts(weights: Floats) -> bool:
    return bool(np.all(weights == np.round(weights)))


def as_counts(weights: Floats) -> Floats:
    """Weights that sum to the number of subjects they are worth (Kish's, if not counts)."""
    return weights if are_counts(weights) else weights * (weights.sum() / (weights @ weights))

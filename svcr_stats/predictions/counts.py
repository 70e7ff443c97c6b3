"""The range that a count of future events may take."""

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats, Ints, indicators


def shared_variance(
    groups: Ints,
    count: int,
    sharing: Ints,
    counts: Floats,
    risks: Floats,
    by_sd: Floats,
    can_repeat: bool,
) -> Floats:
    """What a frailty adds to each group's count: the covariances of the units that share one.

    Their total T is taken to be log-normal in it, with the variance ``T^2 (exp((T' / T)^2) - 1)``.
    """
    cells, which = np.unique(sharing.astype(np.int64) * count + groups, return_inverse=True)
    sums = sparse.csr_array((counts, (which, np.arange(len(which)))), (len(cells), len(which)))
    total, size = sums @ risks, sums.sum(axis=1)[:, None]
    relative = np.minimum(np.abs(sums @ by_sd) / np.maximum(total, 1e-300), 20)
    pairs = np.maximum(total**2 - sums @ risks**2, 0)
    most = total * (size - total) - sums @ (risks * (1 - risks))  # if all or none were to fail
    variance = np.minimum(
        pairs * np.expm1(relative**2), np.inf if can_repeat else np.maximum(most, 0)
    )
    return np.asarray(indicators(cells % count, count).T @ variance)


def count_interval(
    mean: Floats, variance: Floats, size: Floats | float, alpha: float
) -> list[Floats]:
    """Equal tails of a count with these moments: negative binomial if it varies more than
    Poisson's, and binomial if less. Where most units fail, it is the survivors that are counted."""
    from scipy import stats

    is_most = mean > size / 2
    mean = np.maximum(np.where(is_most, size - mean, mean), 1e-12)
    excess = np.maximum(variance, 1e-12) / mean - 1
    over, under = np.maximum(excess, 1e-9), np.maximum(-excess, 1e-9)
    trials, ends = np.maximum(np.round(mean / under), np.ceil(mean)), []
    for tail in (alpha / 2, 1 - alpha / 2):
        share = np.where(is_most, 1 - tail, tail)
        wide = stats.nbinom.ppf(share, mean / over, 1 / (1 + over))
        count = np.where(excess < 0, stats.binom.ppf(share, trials, mean / trials), wide)
        ends.append(np.clip(np.where(is_most, size - count, count), 0, size))
    return ends

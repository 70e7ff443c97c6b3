"""Cumulative hazards and incidences, summed over cells of time."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from svcr_stats.arrays import Bools, Floats

# From times, a row for all subjects or a row each, to each subject's log survival of one cause.
LogSurvival = Callable[[Floats], Floats]

# Incidence is summed over cells of time: even ones, and ones that halve towards the origin, where a
# hazard may be steep. Four times as many change it by under 1e-4.
_EVEN_CELLS, _CELLS_A_HALVING = 60, 4
_LEAP = 4.0  # a rise in hazard from one cell to the next that no smooth curve has
_MOST_LOG_TIME, _HALVINGS = 700.0, 56  # which span all floats, and reach their precision


@lru_cache(8)
def time_cells(origin: float, earliest: float, follow_up: float) -> Floats:
    """The cells' edges, from minus infinity to `follow_up`."""
    span = follow_up - origin
    halvings = np.log2(span / (earliest - origin)) + 3 if earliest > origin else 12
    shares = 0.5 ** np.arange(0, min(halvings, 40), 1 / _CELLS_A_HALVING)
    shares = np.union1d(shares[shares < 0.1], np.linspace(0, 1, _EVEN_CELLS + 1))
    return np.append(-np.inf, origin + span * shares)


def cumulative_hazard(log_survival: LogSurvival, times: Floats, given: Floats | None) -> Floats:
    """From `given`, or the origin, to each time."""
    hazard = np.minimum(-log_survival(times), 1e300)
    if given is None:
        return np.asarray(hazard)
    before = -log_survival(given)
    # Where survival to `given` has underflowed, nothing is left of it after.
    since = np.where(before >= 1e300, 1e300, np.maximum(hazard - np.minimum(before, 1e300), 0))
    return np.where((times <= given) & ~np.isnan(since), 0, since)


def incidence_in_cells(before: Floats, after: Floats, cause: int | slice) -> Floats:
    """``(S(a) - S(b)) dH_k / dH``, from the causes' cumulative hazards at each cell's two ends.

    Each cell's failures are shared among the causes, so the incidences and S sum to 1.
    """
    steps = np.maximum(after - before, 0)
    total = steps.sum(axis=0)
    failed = -np.exp(-before.sum(axis=0)) * np.expm1(-total)
    return np.asarray(failed * steps[cause] / np.maximum(total, 1e-300))


def incidence(
    causes: Sequence[LogSurvival],
    cause: int | slice,
    times: Floats,
    given: Floats | None,
    edges: Floats,
) -> Floats:
    """``F_k(t) = integral of S(u) dH_k(u)``, where S is survival of every cause.

    A slice of the causes gives one more axis, in front.
    """
    edges = cells_to(edges, times, beyond=2)
    if given is not None:  # the cells before it are empty
        first = np.searchsorted(edges, np.nanmin(given, initial=np.inf), "right") - 3
        edges = edges[max(min(first, len(edges) - 4), 0) :]
    at_edges, at_times = (
        np.array([cumulative_hazard(each, at, given) for each in causes])
        for at in (edges[None], times)
    )
    whole = incidence_in_cells(at_edges[..., :-1], at_edges[..., 1:], cause)
    last = np.clip(np.searchsorted(edges, times, "right") - 1, 0, len(edges) - 2)

    def at_last(values: Floats) -> Floats:
        return np.take_along_axis(values, last[(None,) * (values.ndim - 2)], -1)

    start = at_last(at_edges)
    done = at_last(np.cumsum(whole, axis=-1)) - at_last(whole)
    rest = incidence_in_cells(start, at_times, cause)
    # Where a hazard leaps, the causes' shares so far can fall. The whole cell's shares cannot.
    steps = np.diff(at_edges)
    shares = at_last(steps)[cause] / np.maximum(at_last(steps).sum(axis=0), 1e-300)
    failed = np.exp(-start.sum(axis=0)) - np.exp(-at_times.sum(axis=0))
    if given is not None:
        steps = np.diff([cumulative_hazard(each, edges[None], None) for each in causes])
    is_leap = at_last(_leaps(steps / np.diff(edges)))
    return np.asarray(done + np.where(is_leap, shares * failed, rest))


def _leaps(rates: Floats) -> Bools:
    """The two cells on either side of each leap in any cause's hazard."""
    before, after = rates[..., :-1], rates[..., 1:]
    rises = np.any(after > _LEAP * before, axis=0) & before.any(axis=0)
    return np.pad(rises, ((0, 0), (1, 0))) | np.pad(rises, ((0, 0), (0, 1)))


def cells_to(edges: Floats, times: Floats, beyond: int = 0) -> Floats:
    """Those up to the last time and so many `beyond`, with ever wider cells after follow-up."""
    last = np.max(times[np.isfinite(times)], initial=edges[1])
    width = (edges[-1] - edges[1]) / _EVEN_CELLS
    count = np.log1p(max(last - edges[-1], 0) / width) / np.log(1.05) + 1 + beyond
    further = edges[-1] + width * (1.05 ** np.arange(1, min(count, 2000)) - 1)
    edges = np.append(edges, further)
    return np.asarray(edges[: np.searchsorted(edges, last, "right") + beyond])


def first_time(rising: Callable[[Floats], Floats], level: Floats, is_positive: bool) -> Floats:
    """When a function of time reaches each level, by bisection; infinite if it never does."""
    time = np.exp if is_positive else np.sinh
    low, width = -_MOST_LOG_TIME + 0 * level, _MOST_LOG_TIME
    for _ in range(_HALVINGS):
        low, width = low + width * np.heaviside(level - rising(time(low + width)), 0), width / 2
    return np.where(low > _MOST_LOG_TIME - 1, np.inf, time(low + width))

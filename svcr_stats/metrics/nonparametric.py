"""Survival curves that assume no model: Kaplan-Meier's, Turnbull's and Aalen-Johansen's."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints, places_in
from svcr_stats.samples.bounds import Bounds


@dataclass(frozen=True, eq=False)
class Steps:
    """A curve that begins at `start` and steps to ``values[k]`` at ``times[k]``."""

    times: Floats
    values: Floats
    start: float = 1.0

    def __call__(self, at: Floats, *, just_before: bool = False) -> Floats:
        side: Literal["left", "right"] = "left" if just_before else "right"
        return np.asarray(np.append(self.start, self.values)[places_in(self.times, at, side)])


def at_risk(y: Bounds, weights: Floats, times: Floats, *, just_after: bool = False) -> Floats:
    """The weight of the rows with ``entry < time <= lower``, or ``entry <= time < lower``."""
    side: Literal["left", "right"] = "right" if just_after else "left"

    def from_then_on(ends: Floats) -> Floats:
        order = np.argsort(ends)
        remaining = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
        return remaining[places_in(ends[order], times, side)]

    remaining = from_then_on(y.lower)
    if y.entry is None:
        return remaining
    present = remaining - from_then_on(y.entry)
    return np.where(present > 1e-12 * remaining, present, 0)


def _hazards(y: Bounds, weights: Floats, events: Bools) -> tuple[Floats, Floats]:
    times, at = np.unique(y.lower, return_inverse=True)
    present = np.maximum(at_risk(y, weights, times), 1e-300)
    return times, np.minimum(np.bincount(at, weights * events) / present, 1)


def kaplan_meier(y: Bounds, weights: Floats) -> Steps:
    """For right-censored `y`. At a tie, events come before censorings and entries."""
    times, hazards = _hazards(y.tied(), weights, y.exact)
    return Steps(times, np.cumprod(1 - hazards))


def aalen_johansen(y: Bounds, weights: Floats, of_cause: Bools) -> Steps:
    """The cumulative incidence of the events that are marked `of_cause`."""
    times, hazards = _hazards(y := y.tied(), weights, of_cause)
    return Steps(times, np.cumsum(kaplan_meier(y, weights)(times, just_before=True) * hazards), 0)


def occupancy(
    y: Bounds, weights: Floats, sources: Ints, targets: Ints, states: int, first: float
) -> tuple[Floats, Floats, Floats]:
    """From `first` on: the events' times and the last; and by then, each state's chance and its
    mean arrivals.

    A row goes from its source to its target, or is censored if that is -1. This is Aalen and
    Johansen's product, and with one state the arrivals are Nelson and Aalen's sum.
    """
    y, is_event = y.tied([first]), (targets >= 0) & (y.lower > first)
    times, at = np.unique(y.lower[is_event], return_inverse=True)
    moves = np.zeros((len(times), states, states))
    np.add.at(moves, (at, sources[is_event], targets[is_event]), weights[is_event])
    chances, arrivals = np.zeros((2, len(times) + 1, states))
    for state in range(states):
        own = weights * (sources == state)
        moves[:, state] /= np.maximum(at_risk(y, own, times), 1e-300)[:, None]
        chances[0, state] = at_risk(y, own, np.array([first]), just_after=True).item()
    chances[0] /= chances[0].sum()
    for k, rates in enumerate(moves):
        arrivals[k + 1] = chances[k] @ rates
        chances[k + 1] = chances[k] * (1 - rates.sum(axis=1)) + arrivals[k + 1]
    ends, steps = np.concatenate([[first], times, [y.lower.max()]]), [*range(len(chances)), -1]
    return ends, chances[steps].T, np.cumsum(arrivals, axis=0)[steps].T


def inverse_chance(
    y: Bounds, weights: Floats, times: Floats, *, just_after: bool = False
) -> Floats:
    """One over the chance that a survivor is under observation at each time: ``n S(t) / Y(t)``.

    Y is the weight at risk. Without late entry, this is one over Kaplan-Meier's curve of the
    censoring. It is infinite where there are survivors and none is seen.
    """
    alive = kaplan_meier(y, weights)(times, just_before=not just_after) * weights.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(alive > 0, alive / at_risk(y, weights, times, just_after=just_after), 0)


def turnbull(y: Bounds, weights: Floats) -> Steps:
    """The nonparametric maximum likelihood curve, known only at the times that it returns.

    A censored row lies in ``(lower, upper]``. Without left or interval censoring this is
    Kaplan-Meier's curve. A step of EM shares out the events and takes their product-limit curve.
    """
    if np.all(y.kind <= 1):
        return kaplan_meier(y, weights)
    y = y.tied()
    ends = np.unique(y.upper)
    after_lower = np.searchsorted(ends, y.lower, "right")
    first = np.where(y.exact, np.searchsorted(ends, y.lower), after_lower)
    last = np.searchsorted(ends, y.upper, "right")
    entering = np.bincount(np.searchsorted(ends, y.start, "right"), weights, len(ends))
    waiting = np.append(np.cumsum(entering[::-1])[::-1][1:], 0)
    survival = np.linspace(1, 0, len(ends) + 1)
    for _ in range(5000):
        share = weights / np.maximum(survival[first] - survival[last], 1e-300)
        opened, closed = (np.bincount(at, share, len(ends) + 1) for at in (first, last))
        events = -np.diff(survival) * np.maximum(np.cumsum(opened - closed)[:-1], 0)
        present = np.maximum(np.cumsum(events[::-1])[::-1] - waiting, 1e-300)
        # One event in a tiny early risk set must not end the curve for all who enter later.
        surviving = np.maximum(1 - events / present, 1e-3 * (waiting > 0))
        before, survival = survival, np.append(1, np.cumprod(surviving))
        if np.all(-np.diff(survival) <= -np.diff(before) * (1 + 1e-6) + 1e-15):
            break
    finite = np.isfinite(ends)
    return Steps(ends[finite], survival[1:][finite])

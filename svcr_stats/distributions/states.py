"""The chance of each state and the count of each transition, from the transitions' hazards.

Time is cut into cells. Those who come into a state in one cell are carried as a cohort, from its
middle, since their hazards may depend on when they came. With ``e_s(j)`` the arrivals in cell j,
``S_s(i | j)`` their chance of staying to the end of cell i, and ``dH`` their hazards in it,

    the flow by transition k in cell i = sum_j e_s(j) (S_s(i - 1 | j) - S_s(i | j)) dH_k / dH
    the chance of state s at its end   = sum_j e_s(j) S_s(i | j)

The flows into a state are its next arrivals. Nothing is lost, so the chances sum to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import exprel

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.distributions.distribution import Distribution, Sojourn
from svcr_stats.samples.sample import FIRST_STATE
from svcr_stats.threads import cached_property

# Cells end at even steps, at quantiles of the fitted events, and at the times that are asked for.
# Eight times as many change a chance by under 0.001.
EVEN_CELLS, CELLS_OF_EVENTS, _MOST_TIMES = 16, 16, 24
_NEGLIGIBLE, _MOST_MOVES = 1e-14, 200  # of those who move again and again inside one cell
_MOST_HAZARD = 1e6  # cumulative
_NORMAL_NODES, _NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


@dataclass(frozen=True, eq=False)
class Graph:
    """The states, and for each transition its two ends and its clock."""

    states: tuple[Any, ...]
    sources: Ints
    targets: Ints
    resets: Bools  # whether its time counts from the arrival in its state, or from a landmark
    outcomes: Ints  # the state that each cause of the data leads to
    first: int = 0  # in which all subjects start; -1 if they differ
    is_timed: bool = False  # whether predictions depend on when a subject came into its state
    is_history: bool = False  # whether its subjects were followed from state to state
    event_times: tuple[float, ...] = ()  # some quantiles
    censored: tuple[float, ...] = ()  # in each state, for the summary
    even_cells: int = EVEN_CELLS

    @classmethod
    def of_causes(
        cls, causes: Sequence[Any], resets: Any = False, first: Any = FIRST_STATE
    ) -> "Graph":
        targets = np.arange(len(causes)) + 1
        return cls((first, *causes), 0 * targets, targets, (targets < 0) | resets, targets)

    @classmethod
    def of_repeats(cls, count: int = 1, renews: bool = False) -> "Graph":
        """So many kinds of event, after any of which the subject is at risk of all again. If it
        `renews`, it is then as new."""
        ends = np.zeros(count, np.intp)
        return cls((FIRST_STATE,), ends, ends, np.full(count, renews), ends)

    @cached_property
    def can_repeat(self) -> Bools:
        """The transitions that lie on a cycle."""
        links = np.zeros((len(self.states),) * 2)
        links[self.sources, self.targets] = 1
        part = connected_components(links, connection="strong")[1]
        return np.asarray(part[self.sources] == part[self.targets])

    def ending_at(self, state: int) -> "Graph":
        """With one more state, which keeps whoever arrives at `state`."""
        targets = np.where(self.targets == state, len(self.states), self.targets)
        return replace(self, states=(*self.states, None), targets=targets)


def cell_ends(graph: Graph, start: Floats, times: Floats) -> Floats:
    """From `start` to the last of `times`. Each has a row for all subjects, or a row each."""
    last = np.maximum(times.max(axis=1, keepdims=True), start)
    even = start + (last - start) * np.linspace(0, 1, graph.even_cells + 1)
    events = np.array(graph.event_times)
    events = events[(events > np.fmin.reduce(start, None)) & (events < np.fmax.reduce(last, None))]
    asked = np.sort(times)[:, : -1 : times.shape[1] // _MOST_TIMES + 1]
    return np.sort(np.hstack([even, *(np.clip(t, start, last) for t in (events[None], asked))]))


class Flows:
    """Of some subjects, who are in their states at the first of the cells' `ends`.

    Arrays go by the end of a cell, then by any cohort, and last by subject. Cohort 0 is those who
    are in the state at first.
    """

    def __init__(self, graph: Graph, causes: Sequence[Distribution], ends: Floats) -> None:
        self.graph, self.ends = graph, ends
        self.staying: dict[int, Floats] = {}
        self.leaving: dict[int, Floats] = {}  # by each transition
        for state in np.unique(graph.sources).tolist():
            own, is_entered = (
                np.flatnonzero(graph.sources == state).tolist(),
                state in graph.targets,
            )
            steps = [_steps(_on_clock(causes[k], graph.resets[k]), ends, is_entered) for k in own]
            self.staying[state], rate = _staying(sum(steps[1:], steps[0]))
            self.leaving |= {k: rate * each for k, each in zip(own, steps, strict=True)}
        sojourn, n = causes[0].sojourn, len(causes[0].location)
        first = np.zeros((len(graph.states), ends.shape[1], n))
        first[sojourn.state if sojourn else 0, 0, np.arange(n)] = 1 + 0 * causes[0].location
        self.arrivals = self._carried(first)

    def _carried(self, sources: Floats) -> Floats:
        """Each state's arrivals in each cell: these, and all that they lead to."""
        arrivals, graph = sources.copy(), self.graph
        links = [(graph.sources[k], graph.targets[k], each) for k, each in self.leaving.items()]
        kept = np.ones(arrivals.shape)  # the share who do not come straight back in their cell
        for source, target, leaving in links:
            if source == target:
                kept[source] -= leaving.diagonal().T
        onward = [link for link in links if link[0] != link[1] and link[2].shape[1] > 1]
        for i in range(1, arrivals.shape[1]):
            for source, target, leaving in links:
                earlier = leaving[i, :i]
                arrivals[target, i] += np.einsum(
                    "jn,jn->n", arrivals[source, : len(earlier)], earlier
                )
            arrivals[:, i] /= kept[:, i]
            moving = arrivals[:, i].copy()
            for _ in range(_MOST_MOVES if onward else 0):
                moving, before = np.zeros(moving.shape), moving
                for source, target, leaving in onward:
                    moving[target] += before[source] * leaving[i, i] / kept[target, i]
                if not (moving > _NEGLIGIBLE).any():
                    break
                arrivals[:, i] += moving
        return arrivals

    def chance(self, state: int) -> Floats:
        if state not in self.staying:
            return np.cumsum(self.arrivals[state], axis=0)
        return _over_cohorts(self.arrivals[state], self.staying[state])

    def time_in(self, state: int) -> Floats:
        chances = self.chance(state)
        areas = np.diff(self.ends).T * (chances[1:] + chances[:-1]) / 2
        return np.cumsum(np.pad(areas, ((1, 0), (0, 0))), axis=0)

    def count(self, counted: Bools) -> Floats:
        """The mean number of these transitions so far."""
        return np.cumsum(self._arriving(self.arrivals, counted).sum(axis=0), axis=0)

    def pairs(self, counted: Bools) -> Floats:
        """``E N (N - 1)`` of that number: each event is carried on, to count those that follow."""
        after = self._carried(self._arriving(self.arrivals, counted))
        return 2 * np.cumsum(self._arriving(after, counted).sum(axis=0), axis=0)

    def _arriving(self, arrivals: Floats, counted: Bools) -> Floats:
        flows = np.zeros(arrivals.shape)
        for k in np.flatnonzero(counted).tolist():
            source, target = self.graph.sources[k], self.graph.targets[k]
            flows[target] += _over_cohorts(arrivals[source], self.leaving[k])
        return flows

    def at(self, values: Floats, times: Floats) -> Floats:
        """With a row a subject and a column a time. Inside a cell it is a straight line."""
        ends = np.broadcast_to(self.ends, values.T.shape)
        after = np.sum(self.ends[:, None] < times[..., None], axis=-1).clip(1, ends.shape[1] - 1)
        (early, late), (low, high) = (
            [np.take_along_axis(each, after - k, 1) for k in (1, 0)] for each in (ends, values.T)
        )
        share = np.clip((times - early) / np.maximum(late - early, 1e-300), 0, 1)
        return np.asarray(low + share * (high - low))


def _over_cohorts(arrivals: Floats, shares: Floats) -> Floats:
    return np.asarray(np.einsum("jn,ijn->in", arrivals[: shares.shape[1]], shares))


def _on_clock(cause: Distribution, resets: bool) -> Distribution:
    """A life that is renewed began at 0."""
    if cause.sojourn or not resets:
        return cause
    zeros = np.zeros(len(cause.location))
    return replace(cause, sojourn=Sojourn(zeros.astype(np.intp), zeros, True, zeros))


def _steps(cause: Distribution, ends: Floats, is_entered: bool) -> Floats:
    """Each cohort's hazard in each cell. A derivative asks again for all but one cause's."""
    if (key := (ends.tobytes(), is_entered)) in cause.remembered:
        return cause.remembered[key]
    size, n = ends.shape[1], len(cause.location)
    hazards = np.zeros((size, size if is_entered else 1, n))
    hazards[:, 0] = -cause.log_survival(ends).T
    hazards[:, 0] = np.minimum(hazards[:, 0] - np.minimum(hazards[0, 0], 1e300), _MOST_HAZARD)
    if is_entered:
        cell, cohort = np.tril_indices(size - 1)
        middles = (ends[:, 1:] + ends[:, :-1]) / 2
        before = -cause.log_survival(middles, middles).clip(-1e300)[:, cohort]
        since = -cause.log_survival(ends[:, cell + 1], middles[:, cohort]) - before
        hazards[cell + 1, cohort + 1] = np.minimum(since, _MOST_HAZARD).T
    cause.remembered[key] = steps = np.maximum(np.diff(hazards, axis=0, prepend=0), 0)
    return np.asarray(steps)


def _staying(steps: Floats) -> tuple[Floats, Floats]:
    """Each cohort's chance of staying; and its share that leaves in a cell, for a unit of hazard.

    Arrivals are spread over their cell, where the hazard from its middle is d. So the share who
    stay is ``(1 - exp(-2 d)) / 2 d``, however quickly they leave.
    """
    own, spread = np.arange(1, steps.shape[1]), steps.copy()
    spread[own, own] = -np.log(exprel(-2 * steps[own, own]))
    staying = np.exp(-np.cumsum(spread, axis=0))
    rate = -np.diff(staying, axis=0, prepend=1) / (steps + 1e-300)
    return staying * np.tri(*steps.shape[:2])[..., None], rate


def over_frailty(
    function: Callable[[Sequence[Distribution]], Floats],
    causes: Sequence[Distribution],
    can_repeat: Bools,
) -> Floats:
    """A curve is of the first event, averaged over what is unknown of a frailty. Every later event
    has that same frailty, so the function is averaged instead."""
    is_mixed = [
        bool(each.frailty and repeats) for each, repeats in zip(causes, can_repeat, strict=True)
    ]
    if not any(is_mixed):
        return function(causes)
    pairs = list(zip(causes, is_mixed, strict=True))
    values = [
        function([d.given_frailty(z) if own else d for d, own in pairs]) for z in _NORMAL_NODES
    ]
    return np.asarray(np.average(values, axis=0, weights=_NORMAL_WEIGHTS))

"""From a subject's rows to the transitions: by cause, from state to state, or from landmarks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from svcr_stats.arrays import Bools
from svcr_stats.data.columns import level_key
from svcr_stats.distributions.states import CELLS_OF_EVENTS, Graph
from svcr_stats.exceptions import collect_warnings, warn
from svcr_stats.models.transition import Transition
from svcr_stats.samples.pieces import at_landmarks, first_pieces, last_pieces, since_arrival
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.since import WithSince

MIN_EVENTS_FOR_COVARIATES = 5  # fewer barely show a location and a scale
_MIN_EVENTS_FOR_SINCE = 20  # with fewer, its slope would add more noise than it takes out
_LONGEST_FOLLOWED = 0.5  # of the whole span of time, for stays to have a clock of their own
ONE_EVENT = "event"  # the state that a fit with one kind of event leads to

FitOne = Callable[[Sample], Transition]


class Fitted(NamedTuple):
    transitions: list[Transition]
    causes: list[Any]  # their names; none if there is one kind of event
    graph: Graph


def parts_by_cause(sample: Sample) -> dict[Any, Sample]:
    """`Sample.by_cause`, with the covariates of a very rare cause all 0, to give it one curve."""
    parts = sample.by_cause()
    for cause, part in parts.items():
        if _events(part) < MIN_EVENTS_FOR_COVARIATES:
            X, auxiliary = np.zeros(part.X.shape), np.zeros(part.auxiliary.shape)
            parts[cause] = replace(part, X=X, auxiliary=auxiliary)
    return parts


def _events(rows: Sample) -> float:
    return float(rows.subjects @ rows.y.exact)


def from_landmarks(sample: Sample, fit_one: FitOne) -> Fitted:
    """Each subject at risk at each landmark is a row, with its covariates as they then stood."""
    times = sample.provenance.landmarks
    stacked = since_arrival(at_landmarks(sample, times), "the landmark")
    if empty := sorted(set(times) - set(np.unique(np.asarray(stacked.since)))):
        raise ValueError(f"No one is at risk at the landmark {empty[0]:g}. Leave it out.")
    stacked = replace(stacked, provenance=replace(stacked.provenance, landmarks=()))
    parts = parts_by_cause(stacked) if stacked.has_competing_causes else {ONE_EVENT: stacked}
    transitions = [fit_one(_with_since(part, "landmark")) for part in parts.values()]
    causes = list(parts) * stacked.has_competing_causes
    return Fitted(transitions, causes, replace(Graph.of_causes(list(parts), True), is_timed=True))


def _with_since(rows: Sample, name: str) -> Sample:
    return WithSince.added(rows, name) if _events(rows) >= _MIN_EVENTS_FOR_SINCE else rows


def from_state_to_state(sample: Sample, fit_one: FitOne, resets: Bools | None) -> Fitted:
    """The rows in each state are competing risks. `resets` fixes each transition's clock."""
    assert sample.causes is not None
    states, clock = sample.provenance.states, sample.provenance.clock
    places = {level_key(name): k for k, name in enumerate(states)}
    outcomes = np.array([places[level_key(cause)] for cause in sample.causes.categories], np.intp)
    clock = "origin" if clock == "auto" and not _shows_long_stays(sample) else clock
    ends, names, fits = [], [], list[tuple[Transition, bool]]()
    for source in np.unique(np.asarray(sample.state)):
        for target, rows in _out_of(sample, source).items():
            clocks = {"auto": (False, True), "origin": (False,), "reset": (True,)}[clock]
            clocks = clocks if resets is None else (resets[len(fits)],)
            if source in outcomes:
                rows = _with_since(rows, "since") if clock == "auto" else rows
                fits.append(_on_likelier_clock(rows, fit_one, clocks, str(states[source])))
            else:
                fits.append((fit_one(rows), False))
            ends.append((source, places[level_key(target)]))
            names.append(rows.provenance.transition)
    if not fits:
        raise ValueError("There are no events. Check which value censored names, and the subset.")
    shares, last = (np.arange(CELLS_OF_EVENTS) + 0.5) / CELLS_OF_EVENTS, last_pieces(sample)
    graph = Graph(
        states,
        sources=np.array([source for source, _ in ends]),
        targets=np.array([target for _, target in ends]),
        resets=np.array([is_reset for _, is_reset in fits]),
        outcomes=outcomes,
        first=0 if sample.provenance.starts == 1 else -1,
        is_timed=True,
        is_history=True,
        event_times=tuple(np.unique(np.quantile(sample.y.lower[sample.y.exact], shares)).tolist()),
        censored=tuple(
            np.bincount(np.asarray(last.state), last.subjects * ~last.y.exact, len(states))
        ),
    )
    return Fitted([fit for fit, _ in fits], names, graph)


def _shows_long_stays(sample: Sample) -> bool:
    """Not as a rule by age, where each subject is seen for a few years. A prediction then runs
    through longer stays than anyone's, so only the time since the origin can guide it."""
    starts, stops = np.maximum(first_pieces(sample).y.start, 0), last_pieces(sample).y.lower
    return bool(np.max(stops - starts) >= _LONGEST_FOLLOWED * (stops.max() - starts.min()))


def _out_of(sample: Sample, state: int) -> dict[Any, Sample]:
    """By the state that each transition leads to, the rows that are at risk of it."""
    rows, source = (
        sample.take(np.flatnonzero(sample.state == state)),
        sample.provenance.states[state],
    )
    assert rows.causes is not None
    causes, provenance = rows.causes.remove_unused_categories(), replace(rows.provenance, states=())
    parts = parts_by_cause(replace(rows, causes=causes, provenance=provenance, state=None))
    for target, part in parts.items():
        words = part.provenance.event_code
        own = replace(part.provenance, transition=f"{source} to {target}")
        if len(parts) == 1 and _events(part) >= MIN_EVENTS_FOR_COVARIATES:  # nothing competes
            own = replace(own, cause="", event_code=words.rpartition(";")[0])
        parts[target] = replace(part, provenance=own, causes=causes if own.cause else None)
    return parts


def _on_likelier_clock(
    rows: Sample, fit_one: FitOne, clocks: tuple[bool, ...], state: str
) -> tuple[Transition, bool]:
    """The time since the origin or since the arrival, by Akaike's criterion.

    A rare transition has the second, on which no row enters late and its one curve is better known.
    """
    if _events(rows) < MIN_EVENTS_FOR_COVARIATES:
        clocks = clocks[-1:]
    rivals = []
    for resets in clocks:
        with collect_warnings() as messages:
            fit = fit_one(since_arrival(rows, state) if resets else rows)
        own = fit.sample  # as recorded, since the two clocks' ties may be read differently
        loglik = own.weights @ fit.distribution(own).log_likelihood(own.y)
        merit = np.nan_to_num(loglik * own.counts.sum() / own.weights.sum(), nan=-np.inf)
        rivals.append(
            ((fit.converged, merit - np.nan_to_num(fit.parameters)), fit, resets, messages)
        )
    _, fit, resets, messages = max(rivals, key=lambda rival: rival[0])
    for message in messages:
        warn(f"{rows.provenance.transition}: {message}")
    return fit, bool(resets)

"""The state that each row is in, from a subject's events, as in R's layout for several states."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints
from svcr_stats.data.arguments import check_choice, read_vector
from svcr_stats.data.columns import Column, level_key, show
from svcr_stats.data.responses import Interval
from svcr_stats.data.status import MAX_CAUSES
from svcr_stats.samples.bounds import ROUND_OFF
from svcr_stats.samples.pieces import unnamed_subjects
from svcr_stats.samples.sample import FIRST_STATE

CLOCKS = ("auto", "origin", "reset")
MAX_LANDMARKS = 100
# A state is final if it has this many arrivals, of whom under this share are followed further.
_ARRIVALS, _FOLLOWED = 10, 0.1


@dataclass(frozen=True, eq=False)
class History:
    """The options that say how a subject's rows are to be read."""

    istate: Any = None  # as it was given; and once it has been read, a `Column`
    landmarks: Any = None
    clock: str = "auto"

    def __post_init__(self) -> None:
        check_choice("clock", self.clock, CLOCKS)

    @property
    def times(self) -> tuple[float, ...]:
        if self.landmarks is None:
            return ()
        times = np.unique(read_vector(self.landmarks, "landmarks"))
        if not 0 < len(times) <= MAX_LANDMARKS or times[0] < 0 or not np.isfinite(times).all():
            raise ValueError(f"landmarks must be 1 to {MAX_LANDMARKS} finite times, 0 or more.")
        return tuple(times.tolist())


@dataclass(frozen=True, eq=False)
class States:
    names: tuple[Any, ...]
    state: Ints  # of every row that was given
    since: Floats  # when its subject came into that state, or was first seen in it
    starts: int  # subjects start in so many of the first states


def read_states(y: Interval, subjects: Column | None, istate: Column | None) -> States | None:
    """None unless rows go on after a cause, or their states are given.

    Rows that a missing covariate keeps out of the fit count here, for their events.
    """
    if y.causes is None or not y.in_pieces:
        if istate is not None:
            raise ValueError("istate needs Surv(start, stop, event, censored=...) and cluster(id).")
        return None
    is_known = ~np.isnan(y.lower) & ~(subjects.missing if subjects else np.zeros(len(y), bool))
    if subjects is None:
        _check_none_go_on(y[np.flatnonzero(is_known)], istate)
        return None
    ids, starts = pd.factorize(subjects.hashes())[0], np.maximum(y.bounds.start, 0)
    rows = np.flatnonzero(is_known)[np.lexsort([starts[is_known], ids[is_known]])]
    names, given, targets = _names(y.causes, istate)
    is_first = np.diff(ids[rows], prepend=-1) != 0
    arrived = np.where(is_first, -1, np.roll(targets[rows], 1))  # by the event of the row before
    if istate is None and np.all(arrived < 0):
        return None

    def refuse(wrong: Bools, what: str, way_out: str) -> NoReturn:
        found = pd.unique(np.asarray(subjects.categories())[rows[wrong]])
        listed = ", ".join(map(show, found[:6])) + f" and {len(found) - 6:,} more" * (
            len(found) > 6
        )
        raise ValueError(f"Where {subjects.name!r} is {listed}, {what}. {way_out}")

    ended = np.roll(y.lower[rows], 1)
    if (wrong := ~is_first & (starts[rows] < ended * (1 - ROUND_OFF))).any():
        refuse(wrong, "rows overlap in time", "A subject is in one state at a time.")
    is_linked = ~is_first & (starts[rows] <= ended * (1 + ROUND_OFF))
    lost = np.isin(ids[rows], ids[~is_known]) | np.any(subjects.missing & (targets >= 0))
    if istate is None and (lost := lost & ~is_linked & (starts[rows] > 0)).any():
        refuse(lost, "an earlier row may have been left out", "Give the rows' states as istate.")
    state = np.where(is_first, given[rows], arrived)
    if (wrong := is_first & (state < 0)).any():
        refuse(wrong, "istate is missing in the first row", "Fill it in.")
    # What happened in a gap is not known, so after one the state is as given.
    state = np.where(~is_linked & (given[rows] >= 0) & (istate is not None), given[rows], state)
    carried = pd.Series(state).where(state >= 0).ffill().to_numpy(np.intp)
    if istate is not None and (wrong := (given[rows] >= 0) & (given[rows] != carried)).any():
        refuse(wrong, "istate is not where the row before leads", "A state changes by an event.")
    arrivals = np.bincount(targets[rows] + 1, minlength=len(names) + 1)[1:]
    followed = np.bincount(arrived + 1, minlength=len(names) + 1)[1:]
    for final in np.flatnonzero((arrivals >= _ARRIVALS) & (followed > 0)):
        if followed[final] < _FOLLOWED * arrivals[final]:
            what = f"rows go on after {show(names[final])}, which ends nearly all who reach it"
            refuse(arrived == final, what, "Correct those rows, or leave them out.")
    is_new = is_first | (arrived >= 0) | (carried != np.roll(carried, 1))
    of_rows, since = np.zeros(len(y), np.intp), np.zeros(len(y))
    of_rows[rows], since[rows] = carried, pd.Series(starts[rows]).where(is_new).ffill()
    places = np.arange(len(names))
    order = np.lexsort(
        [~np.isin(places, carried), ~np.isin(places, carried[is_first])]
    )  # finals last
    return States(
        tuple(names[k] for k in order),
        np.argsort(order)[of_rows],
        since,
        len(set(carried[is_first])),
    )


def carried_forward(y: Interval, subjects: Column, has_markers: Bools) -> Interval:
    """With each row that has its markers going on through any that follow it and lack some.

    Dropped, those would censor the subject, perhaps just before its event."""
    is_known, ids = ~np.isnan(y.lower) & ~subjects.missing, subjects.hashes()
    rows = np.flatnonzero(is_known)[np.lexsort([y.bounds.start[is_known], ids[is_known]])]
    before, after = rows[:-1], rows[1:]
    touches = np.isclose(y.bounds.start[after], y.lower[before], rtol=ROUND_OFF, atol=0)
    joins = (
        touches & (ids[before] == ids[after]) & (y.upper[before] == np.inf) & ~has_markers[after]
    )
    ends, last = np.flatnonzero(np.append(~joins, True)), np.arange(len(y))
    last[rows] = rows[ends[np.searchsorted(ends, np.arange(len(rows)))]]
    longer = y[last]
    longer.entry = y.entry
    return longer


def _names(causes: pd.Categorical, istate: Column | None) -> tuple[tuple[Any, ...], Ints, Ints]:
    """The states; and each row's places among them, of its `istate` and of its event, or -1."""
    given = pd.Categorical([FIRST_STATE] * len(causes)) if istate is None else istate.categories()
    given, reached = given.remove_unused_categories(), list(causes.categories)
    keys = set(map(level_key, reached))
    names = (*(name for name in given.categories if level_key(name) not in keys), *reached)
    if len(names) > MAX_CAUSES:
        raise ValueError(f"There are {len(names):,} states, over the limit of {MAX_CAUSES}.")
    places = {level_key(name): k for k, name in enumerate(names)}

    def coded(values: pd.Categorical) -> Ints:
        return np.array([*(places[level_key(v)] for v in values.categories), -1])[values.codes]

    return names, coded(given), coded(causes)


def _check_none_go_on(y: Interval, istate: Column | None) -> None:
    subjects = unnamed_subjects(y.bounds)
    goes_on = subjects is not None and np.any((np.diff(subjects) == 0) & (y.upper[:-1] < np.inf))
    if goes_on or istate is not None:
        raise ValueError(
            "These rows go on from one state to another, so they need their subjects' names. Add "
            "cluster(id) to the formula."
        )

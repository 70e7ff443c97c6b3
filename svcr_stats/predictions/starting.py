"""Where a prediction starts: the subject's state, since when it has been there, and its markers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.columns import level_key, show
from svcr_stats.data.frames import Frame, per_row
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.requests import in_rows, per_subject
from svcr_stats.samples.sample import Rows
from svcr_stats.specification.identification import listing


def check_still(model: PredictiveModel, hold: bool) -> None:
    """A fit to updated markers gives the hazard now, and says nothing of how they will move."""
    if (changing := model.data.changing) and not (hold or model.data.provenance.landmarks):
        way = "Fit with landmarks=, which allows for how they go on to change"
        way = "Fit with their values at the start" if model.graph.is_history else way
        raise ValueError(
            f"These change during follow-up: {listing(changing)}. A figure that held them still "
            f"would be wrong for anyone in whom they move. {way}; or give hold=True, for what "
            "would happen if they stayed as they are."
        )


def at_start(
    model: PredictiveModel, rows: Rows, new: Any, given: Any, istate: Any = None, since: Any = None
) -> tuple[Rows, Any]:
    """The rows with their `Rows.state` and `Rows.since`; and the time from which they count."""
    graph, data, n = model.graph, model.data, len(rows)
    if not graph.is_history and (since is not None or not _is_first(model, istate)):
        raise ValueError("istate and since are for a fit whose rows go from state to state.")
    if not graph.is_timed:
        return rows, given
    given, since = (
        in_rows(model, new, since if given is None else given),
        in_rows(model, new, since),
    )
    if not graph.is_history:
        given = data.provenance.landmarks[0] if given is None else given
    now = np.zeros(n) + (0 if given is None else per_subject(data, given, rows, "given")[:, 0])
    state = _states(model, rows, new, istate) if graph.is_history else np.zeros(n, np.intp)
    if since is not None:
        arrival = np.zeros(n) + per_subject(data, since, rows, "since")[:, 0]
    else:  # one who was seen from the origin, and is in the first state, has never left it
        arrival = now * ~((state == graph.first) & (graph.is_history and not data.late))
    if np.any(arrival < 0) or np.any(arrival > now):
        raise ValueError("given must be 0 or more, and since must lie between 0 and given.")
    return replace(rows.part(slice(None)), state=state, since=arrival), given


def _is_first(model: PredictiveModel, istate: Any) -> bool:
    return istate is None or (isinstance(istate, str) and istate == model.graph.states[0])


def _states(model: PredictiveModel, rows: Rows, new: Any, istate: Any) -> Ints:
    """`istate` is one state, a column of `new`, or a state for each row."""
    states, first, column = model.graph.states, model.graph.first, model.data.provenance.istate
    if istate is None and first >= 0:
        return np.full(len(rows), first)
    if istate is None and rows.state is not None:
        return rows.state
    places = {level_key(name): k for k, name in enumerate(states)}
    frame = Frame(pd.DataFrame() if new is None or isinstance(new, Rows) else new)
    if istate is None and column not in frame:
        raise ValueError("The subjects did not all start in one state. Name the start as istate.")
    istate = column if istate is None else istate
    if isinstance(istate, str) and istate not in places and istate in frame:
        istate = frame.series(istate)
    each = (
        per_row(istate, len(rows), rows.index, "istate").categories()
        if np.ndim(istate)
        else [istate]
    )
    codes, seen = pd.factorize(np.asarray(each, object), use_na_sentinel=False)
    if unknown := [name for name in seen if pd.isna(name) or level_key(name) not in places]:
        raise ValueError(
            f"istate must be one of {', '.join(map(show, states))}; got {unknown[0]!r}."
        )
    return (
        np.zeros(len(rows), np.intp)
        + np.array([places[level_key(s)] for s in seen], np.intp)[codes]
    )


def until_next_event(model: PredictiveModel, rows: Rows) -> PredictiveModel:
    """For what is asked of one event. In a history, that is the next."""
    if not model.graph.is_history:
        return model
    if len(states := np.unique(np.asarray(rows.state))) > 1:
        raise ValueError("This is of the next event, so the rows must all be in one state.")
    return model.out_of(states[0] if len(states) else max(model.graph.first, 0))


def is_beyond_landmarks(model: PredictiveModel, given: Floats) -> Any:
    landmarks = model.data.provenance.landmarks
    return bool(landmarks) and (given < landmarks[0]) | (given > landmarks[-1])

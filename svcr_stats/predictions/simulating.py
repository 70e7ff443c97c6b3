"""Draws from the fitted model: the time of one event, or a whole path from state to state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints, check_size, row_blocks
from svcr_stats.data.arguments import check_whole
from svcr_stats.predictions.prediction import Request
from svcr_stats.predictions.quantities import BLOCK


def first_events(requests: Sequence[Request], size: int, seed: Any) -> pd.DataFrame:
    """The imputations of a pooled fit take the draws in turn."""
    check_whole("size", size, 1)
    index, causes, rng = requests[0].index, requests[0].model.causes, np.random.default_rng(seed)
    check_size(len(index), size)
    times, first = np.empty((len(index), size)), np.empty((len(index), size), np.int16)
    for k, request in enumerate(requests[:size]):
        for rows in row_blocks(len(index), BLOCK // size + 1):
            cut, since = (rows, slice(k, None, len(requests))), request.quantity.take(rows).given
            fitted = request.model.distributions(request.rows.part(rows))
            # The first of independent times has the hazards of all the causes.
            each = np.array([d.quantile(rng.random(times[cut].shape), since) for d in fitted])
            times[cut], first[cut] = each.min(axis=0), each.argmin(axis=0)
    draws = pd.DataFrame(times, index, pd.RangeIndex(size, name="draw"), copy=False)
    if not causes:
        return draws
    names = pd.DataFrame(np.array(causes)[first], draws.index, draws.columns)
    return pd.concat({"time": draws, "cause": names.where(~np.isnan(times))}, axis=1)


def paths(requests: Sequence[Request], size: int, seed: Any) -> pd.DataFrame:
    """A row for each stay in a state, up to the horizon that the requests are `at`."""
    check_whole("size", size, 1)
    rng, parts = np.random.default_rng(seed), []
    check_size(len(requests[0].rows), 10 * size)
    for k, request in enumerate(requests[:size]):
        draws = np.arange(size)[k :: len(requests)]
        row, draw = (
            np.repeat(np.arange(len(request.rows)), len(draws)),
            np.tile(draws, len(request.rows)),
        )
        parts += [
            _stays(request, row[cut], draw[cut], rng)
            for cut in row_blocks(max(len(row), 1), 20_000)
        ]
    table = pd.concat(parts).sort_values(["row", "draw", "start"], ignore_index=True)
    graph = requests[0].model.graph
    states = pd.Index(graph.states, object)
    events = states if len(states) > 1 else pd.Index(["event"])
    table["istate"] = pd.Categorical.from_codes(table["istate"], states)
    table["event"] = pd.Categorical.from_codes(table["event"], events)
    return table.set_axis(requests[0].index[table.pop("row")])


def _stays(request: Request, row: Ints, draw: Ints, rng: np.random.Generator) -> pd.DataFrame:
    """Each path keeps one draw of any frailty for a transition that can repeat."""
    model, graph, quantity = request.model, request.model.graph, request.quantity.take(row)
    rows, n = request.rows.part(row), len(row)
    now = np.zeros(n) + (model.data.origin if quantity.given is None else quantity.given[:, 0])
    horizon, frailty = np.zeros(n) + quantity.at[:, 0], rng.normal(size=n)
    state = np.zeros(n, np.intp) if rows.state is None else rows.state.copy()
    since = np.zeros(n) if rows.since is None else rows.since.copy()
    is_known = ~np.isnan(model.distributions(rows)[0].location + now)
    at, stays, count = np.flatnonzero(is_known & (now < horizon)), [], 0
    while len(at := at[np.isin(state[at], graph.sources)]):
        check_size(count := count + len(at), 10)
        times: Floats = np.full((len(graph.sources), len(at)), np.inf)
        for k, each in enumerate(model.distributions(replace(rows.part(at), since=since[at]))):
            own = np.flatnonzero(state[at] == graph.sources[k])
            each = (each.given_frailty(frailty[at]) if graph.can_repeat[k] else each).take(own)
            times[k, own] = each.quantile(rng.random((len(own), 1)), now[at[own], None])[:, 0]
        stop, goes_on = np.minimum(times.min(axis=0), horizon[at]), times.min(axis=0) < horizon[at]
        event = np.where(goes_on, graph.targets[times.argmin(axis=0)], -1)
        stays.append((row[at], draw[at], now[at], stop, state[at], event))
        now[at], since[at], state[at] = stop, stop, event
        at = at[goes_on]
    columns = map(np.concatenate, zip(*stays, strict=True)) if stays else [np.arange(0)] * 6
    names = "row", "draw", "start", "stop", "istate", "event"
    return pd.DataFrame(dict(zip(names, columns, strict=True)))

"""What R asks of new rows, which needs only the saved file."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from r_bridge.held import open_fit
from r_bridge.requests import new_rows, plain
from r_bridge.tables import Packed, pack
from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.models.svcr import SVCRModel
from svcr_stats.predictions.prediction import Prediction, Request, means
from svcr_stats.predictions.quantities import QUANTITIES, Incidence, InState, Mean, Median, Quantity
from svcr_stats.predictions.requests import USUAL

_TYPES: dict[str, type[Quantity]] = {
    **QUANTITIES,
    "time": Median,
    "cif": Incidence,
    "states": InState,
}


def predict(saved: bytes, new: Packed, type: list[str], level: Any, options: Any = None) -> Packed:
    """The values, with what each column is `at`; or with a `level`, the table of their limits."""
    fit, rows, asked = open_fit(saved), new_rows(new), plain(options or {})
    if type == ["link"]:
        for name in asked:
            raise ValueError(f"{name} has no use for the linear predictor.")
        return {"values": fit.decision_function(rows).to_numpy(), "at": None}
    kind = _TYPES[type[0]]
    for name in asked.keys() & USUAL.keys() - {kind.argument}:
        types = " or ".join(
            f'"{k}"'
            for k, each in _TYPES.items()
            if each.argument == name and k not in ("incidence", "probability")
        )
        raise ValueError(f"{name} needs type = {types}.")
    request = Request.read(fit.predictive_model, kind, rows, **asked)
    at = request.quantity.at[0] if kind.argument in ("times", "q") and kind is not Median else None
    if level is not None:
        frame = Prediction([request]).summary_frame(1 - level.item())
        return {"limits": pack(frame.reset_index(drop=True)), "at": at}
    values = means([request]).to_numpy() if kind is Mean else request.values()
    return {"values": values if at is not None else values.ravel(), "at": at}


def basis(saved: bytes, new: Packed) -> Packed:
    """The linear predictor without its offset, and its errors as loadings on standard normals."""
    model = open_fit(saved).predictive_model
    found = model.estimate(
        lambda each: each[0].location[:, None], rows := model.read(new_rows(new))
    )
    f = found.value[:, 0] - rows.offset
    return {"f": f, "loadings": found.loadings[:, 0], "own": found.own[:, 0]}


def linearised(saved: bytes, new: Packed, type: list[str], options: Any = None) -> Packed:
    """Any prediction, a column after another, with its errors as loadings on standard normals.

    The last of those stands for each row's own variance, which is safe for their mean.
    """
    model, rows = open_fit(saved).predictive_model, new_rows(new)
    if type == ["link"]:
        found, at = model.estimate(lambda each: each[0].location[:, None], model.read(rows)), None
    else:
        request = Request.read(model, _TYPES[type[0]], rows, **plain(options or {}))
        found = request.model.estimate(request.quantity, request.rows)
        at = request.quantity.at[0] if request.quantity.argument in ("times", "q") else None
    whole = np.concatenate([found.loadings, np.sqrt(found.own)[..., None]], axis=-1)
    return {"value": found.value, "loadings": np.vstack(list(whole.swapaxes(0, 1))), "at": at}


def loadings(saved: bytes, new: Packed) -> Packed:
    """Those of the coefficients, if the fit is linear in them all; and otherwise no rows."""
    model = open_fit(saved).predictive_model
    size, rows = linearised(saved, new, ["link"])["loadings"].shape[1], model.read(new_rows(new))
    only = model.transitions[0]
    is_plain = not (model.causes or only.errors_are_held_out or only.smooths is not None)
    if is_plain and not only.groups:
        X = np.eye(len(model.design.columns) + 1)[:, 1:]
        units = replace(rows.part(np.zeros(len(X), np.intp)), X=X, offset=np.zeros(len(X)))
        found = model.estimate(lambda each: each[0].location[:, None], units).loadings[:, 0]
        found[1:] -= found[0]
        if np.isfinite(found).all() and np.linalg.matrix_rank(found) == len(found):
            return {"slopes": np.pad(found, ((0, 0), (0, 1)))}
    return {"slopes": np.empty((0, size))}


def link_se(saved: bytes, new: Packed) -> Floats:
    model = open_fit(saved).predictive_model
    rows = model.read(new_rows(new))
    parts = (rows.part(cut) for cut in row_blocks(len(rows)))
    return np.vstack([model.estimate(lambda d: d[0].location[:, None], part).se for part in parts])


def unbend(saved: bytes, f: Floats) -> Floats:
    """The median at each linear predictor, on the scale before it was bent."""
    only = open_fit(saved).predictive_model.only
    return only.bend.inverse(f) if isinstance(only, SVCRModel) and only.bend else f


def explain(saved: bytes, new: Packed) -> Packed:
    table = open_fit(saved).explain(new_rows(new))
    return {"parts": table.to_numpy(), "terms": list(table), "constant": table.attrs["constant"]}


def simulate(saved: bytes, new: Packed, options: Packed) -> Packed:
    fit = open_fit(saved)
    rows = fit.predictive_model.read(new_rows(new))
    draws = fit.simulate(replace(rows, index=pd.RangeIndex(len(rows))), **plain(options))
    if "istate" in draws:
        return {"paths": pack(draws.reset_index(drop=True)), "rows": draws.index.to_numpy() + 1}
    if not fit.causes:
        return {"time": draws.to_numpy()}
    codes = pd.Index(list(fit.causes)).get_indexer(draws["cause"].to_numpy().ravel())
    return {"time": draws["time"].to_numpy(), "cause": codes.reshape(len(draws), -1) + 1}

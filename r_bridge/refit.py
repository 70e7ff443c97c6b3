"""What a fit from Python takes into R so that `update` can fit it again: rows and options."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from r_bridge.migrations import read_inputs
from r_bridge.tables import Packed, pack, row_names, unpack
from svcr_stats import Results, aft
from svcr_stats.classical.aft import AFTModel
from svcr_stats.data.matrix import dummy_factors
from svcr_stats.formula.opening import read_again
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import FittedSVCR, fit_svcr
from svcr_stats.results.kinds import results_of
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.sample import Sample
from svcr_stats.specification.options import Options


def pack_inputs(fit: Results) -> Packed:
    sample, first = (
        fit.sample.as_read,
        max(fit.predictive_model.transitions, key=lambda t: t.data.events),
    )
    options = asdict(first.fit.options) if isinstance(first, FittedSVCR) else {"dist": first.family}
    return {
        "x": sample.X,
        "spread": sample.auxiliary,
        "offset": sample.offset,
        "rows": row_names(sample.index),
        "bounds": np.column_stack([sample.y.lower, sample.y.upper]),
        "entry": sample.y.entry,
        "causes": None if sample.causes is None else pack(pd.Series(sample.causes)),
        "state": sample.state,
        "since": sample.since,
        "weights": sample.weights,
        "clusters": sample.clusters,
        "positions": sample.positions,
        "options": json.dumps(options, default=lambda value: value.tolist()),
    }


def aft_options(fit: Results) -> dict[str, Any]:
    """Those that give the same fit from the same rows."""
    first = fit.predictive_model.transitions[0]
    assert isinstance(first, AFTModel)
    return asdict(first.options)


def refit_inputs(
    stored: Results, inputs: Packed | bytes, rows: list[str], changes: dict[str, Any]
) -> Results:
    given = read_inputs(inputs, rows)
    sample = rows_of_inputs(stored, given)
    if stored.predictive_model.transitions[0].family:
        return aft(sample, **aft_options(stored) | changes)
    options = Options(**json.loads(given["options"][0])).updated(**changes)
    sample = read_again(sample, options.learns_kernel)
    return results_of(PredictiveModel.fitted(sample, lambda part: fit_svcr(part, options, changes)))


def rows_of_inputs(stored: Results, inputs: Packed) -> Sample:
    clusters, state, design = (
        inputs["clusters"],
        inputs.get("state"),
        stored.predictive_model.design,
    )
    return Sample(
        X=inputs["x"],
        auxiliary=inputs["spread"],
        offset=inputs["offset"],
        index=pd.Index(inputs["rows"]),
        y=Bounds(*inputs["bounds"].T).entering(inputs.get("entry")),
        causes=unpack(inputs["causes"]).array if inputs.get("causes") else None,
        state=None if state is None else state.astype(np.intp),
        since=inputs.get("since"),
        weights=inputs["weights"],
        clusters=None if clusters is None else clusters.astype(np.intp),
        positions=inputs["positions"].astype(np.intp),
        factors=dummy_factors(inputs["x"], design),
        design=design,
        provenance=stored.data.provenance,
    )

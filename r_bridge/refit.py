"""What a fit from Python takes into R so that `update` can fit it again: rows and options."""

import io
import json
import pickle
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from r_bridge.tables import Packed, row_names
from svcr_stats import SVCRResults
from svcr_stats.data.bounds import Bounds
from svcr_stats.data.matrix import dummy_factors
from svcr_stats.data.sample import Sample
from svcr_stats.fitting.options import Options
from svcr_stats.results.fitted import fit_results
from svcr_stats.storage import archive


def pack_inputs(fit: SVCRResults) -> Packed:
    sample, options = fit._inputs
    return _packed(sample, row_names(sample.index), asdict(options))


def refit(saved: bytes, inputs: Packed, changes: dict[str, Any]) -> SVCRResults:
    # The rows are in their columns already, so the formula's own functions are never called.
    stored = archive.read(saved, "The fit", lambda name: lambda: None)
    clusters = inputs["clusters"]
    sample = Sample(
        X=inputs["x"],
        spread=inputs["spread"],
        offset=inputs["offset"],
        index=pd.Index(inputs["rows"]),
        y=Bounds(*inputs["bounds"].T),
        weights=inputs["weights"],
        clusters=None if clusters is None else clusters.astype(np.intp),
        positions=inputs["positions"].astype(np.intp),
        factors=dummy_factors(inputs["x"], stored.design),
        design=stored.design,
        provenance=stored.info.data.provenance,
    )
    options = Options(**json.loads(inputs["options"][0])).updated(**changes)
    return fit_results(sample, options, changes)


def inputs_of_format_1(pickled: bytes, rows: list[str]) -> Packed:
    """The first release kept a pickle of the fit. It is read as data: nothing in it is run."""
    fit = _InertUnpickler(io.BytesIO(pickled)).load()
    sample, options = fit._refit.state[1]
    sample.spread = sample.X[:, :0]
    labels = dict(zip(fit._fit.sample.positions, rows, strict=True))
    inputs = _packed(sample, [labels.get(at, "") for at in sample.positions], vars(options))
    return inputs | {"options": [inputs["options"]]}


def _packed(sample: Any, rows: list[str], options: dict[str, Any]) -> Packed:
    return {
        "x": sample.X,
        "spread": sample.spread,
        "offset": sample.offset,
        "rows": rows,
        "bounds": np.column_stack([sample.y.lower, sample.y.upper]),
        "weights": sample.weights,
        "clusters": sample.clusters,
        "positions": sample.positions,
        "options": json.dumps(options, default=lambda value: value.tolist()),
    }


class _Inert:
    """Stands for any class or function that a pickle names, and keeps the state it is given."""

    def __init__(self, *args: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        builds_arrays = (module, name) in {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.multiarray", "scalar"),
        }
        return super().find_class(module, name) if builds_arrays else _Inert

"""What R's objects of earlier releases hold in another form."""

import io
import json
import pickle
from typing import Any

import numpy as np

from r_bridge.tables import Packed


def read_inputs(inputs: Packed | bytes, rows: list[str]) -> Packed:
    """The first release kept a pickle of the fit. It is read as data: nothing in it is run."""
    if not isinstance(inputs, bytes):
        return inputs
    fit = _InertUnpickler(io.BytesIO(inputs)).load()
    (sample, options), used = vars(fit)["_refit"].state[1], vars(fit)["_fit"].sample.positions
    labels = dict(zip(used, rows, strict=True))
    return {
        **{"x": sample.X, "spread": sample.X[:, :0], "offset": sample.offset},
        **{name: getattr(sample, name) for name in ("weights", "clusters", "positions")},
        "rows": [labels.get(at, "") for at in sample.positions],
        "bounds": np.column_stack([sample.y.lower, sample.y.upper]),
        "options": [json.dumps(vars(options), default=lambda value: value.tolist())],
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

"""Small changes to real data, which should make only small changes to the default fit.

    python -m benchmarks.continuity [--runs N]

It needs R. Each figure is the most that any slope moved, in its standard errors, less the most that
one of the Weibull model's moved under the same change. The limit is 1.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import r_bridge
from benchmarks.figures import Figure, Row, main
from svcr_stats import aft, svcr

# The time, the status, the terms, and any rows to choose.
SETS = {
    "lung": ("time", "status == 2", "age + sex + ph.ecog"),
    "veteran": ("time", "status", "trt + karno + celltype"),
    "pbc": ("time", "status == 2", "age + log(bili) + albumin + edema"),
    "colon": ("time", "status", "rx + node4 + extent", "etype == 1"),
    "gbsg": ("rfstime", "status", "hormon + log(nodes) + grade"),
    "rotterdam": ("rtime", "recur", "hormon + size + log1p(nodes)"),
    "nwtco": ("edrel", "rel", "histol + stage + age"),
    "mgus2": ("futime", "death", "age + sex + hgb"),
    "flchain": ("futime", "death", "age + sex + log(kappa)"),
    "kidney": ("time", "status", "age + sex"),
    "rats": ("time", "status", "rx + sex"),
    "retinopathy": ("futime", "status", "trt + type + risk"),
    "myeloid": ("futime", "death", "trt + sex"),
    "cgd": ("tstop", "status", "treat + age + inherit", "enum == 1"),
    "nafld1": ("futime", "status", "age + male"),
}
STEPS = (0, 4, 8)  # as recorded, and rounded up to so many
# The constants that say at which size a method changes, and the share of a set's rows at which each
# makes it a large one.
SIZES = {
    "svcr_stats.samples.table._THIN_ROWS": 0.1,
    "svcr_stats.samples.table._MOST_THIN_ROWS": 0.1,
    "svcr_stats.samples.table.BLOCK_ROWS": 0.3,
    "svcr_stats.samples.sketch._POINTS": 0.5,
}


def load(name: str, steps: int) -> tuple[str, pd.DataFrame]:
    time, status, terms, *rows = SETS[name]
    data = r_bridge.load_dataset(name)
    data = data.query(rows[0]) if rows else data
    data = data.assign(t=data[time] * 1.0, e=data.eval(status) * 1).reset_index(drop=True)
    if steps:
        data["t"] = np.ceil(data["t"] / data["t"].max() * steps)
    return f"Surv(t, e) ~ {terms}", data


def _without_a_row(data: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return data.drop(rng.choice(data.index[data["e"] == rng.integers(2)]))


def _one_time_moved(data: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    is_moved = data.index == rng.choice(data.index[data["e"] == 1])
    return data.assign(t=data["t"] * np.where(is_moved, rng.uniform(0.5, 1.2), 1))


def _jittered(data: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    size = 10 ** rng.uniform(-10, -2) * data["t"][data["t"] > 0].min()
    return data.assign(t=data["t"] + size * rng.uniform(-1, 1, len(data)) * (data["t"] > 0))


CHANGES: dict[str, Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]] = {
    "a row deleted": _without_a_row,
    "a time moved": _one_time_moved,
    "all jittered": _jittered,
}


def _moved(fit: Any, base: Any) -> float:
    return float(((fit.params - base.params) / base.bse)[1:].abs().max())


def _with_sizes(is_large: bool, formula: str, data: pd.DataFrame) -> Any:
    with ExitStack() as stack:
        for name, share in SIZES.items():
            stack.enter_context(patch(name, int(share * len(data)) if is_large else 10**9))
        return svcr(formula, data)


def continuity_cell(name: str, steps: int, runs: int) -> Row:
    formula, data = load(name, steps)
    models = partial(svcr, formula), partial(aft, formula)
    bases, row = [model(data) for model in models], {"set": name, "steps": steps or "as recorded"}
    for label, change in CHANGES.items():
        excess = []
        for seed in range(runs):
            changed = change(data, np.random.default_rng(seed))
            ours, peer = (_moved(m(changed), base) for m, base in zip(models, bases, strict=True))
            excess.append(ours - peer)
        row[label] = Figure(max(excess), high=1)
    row["epsilon=1e-9"] = Figure(_moved(svcr(formula, data, epsilon=1e-9), bases[0]), high=1)
    across = _moved(*(_with_sizes(large, formula, data) for large in (True, False)))
    return row | {"across the sizes": Figure(across, high=1)}


def continuity(runs: int) -> Iterator[Row]:
    cells = (delayed(continuity_cell)(name, steps, runs) for name in SETS for steps in STEPS)
    return Parallel(-1, return_as="generator")(cells)


if __name__ == "__main__":
    main(__doc__, {"continuity": continuity}, runs=40)

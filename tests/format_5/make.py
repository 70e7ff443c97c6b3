"""How these files were written: ``python -m tests.format_5.make``. They are never rewritten."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.states import LEFT, illness_death
from svcr_stats import aft, load, svcr
from tests.format_1.answers import patients

FOLDER = Path(__file__).parent
# The records and fields that version 4 lacks.
FITS = {
    "misfit": (svcr, "Surv(time, cens) ~ pnodes + age"),
    "rounded-aft": (aft, "Surv(ceiling(time / 365) * 365, cens) ~ pnodes"),
    "landmarks": (partial(svcr, landmarks=[0, 365, 730]), "Surv(time, cens) ~ pnodes"),
}


STATES = "states"
LATER = {"times": [2, 4], "given": 1.5, "istate": "ill", "since": 1.0, "state": "dead"}


def answers(fit):
    if fit.causes:
        return fit.get_prediction({"arm": 1, "x": 0}, **LATER).conf_int().ravel().tolist()
    total = fit.forecast(patients(), [90, 365], "time").total
    return np.append(total.astype(float), fit.conf_int()).tolist()


if __name__ == "__main__":
    for name, (model, formula) in FITS.items():
        model(formula, patients()).save(FOLDER / f"{name}.svcr")
    rows = illness_death(np.random.default_rng(0), "both clocks", 200)
    svcr(LEFT + "arm + x + cluster(id)", rows).save(FOLDER / f"{STATES}.svcr")
    for name in (*FITS, STATES):
        stored = answers(load(FOLDER / f"{name}.svcr"))
        (FOLDER / f"{name}.json").write_text(json.dumps(stored) + "\n")

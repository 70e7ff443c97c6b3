"""How these files were written: ``python -m tests.format_5.make``. They are never rewritten."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.states import LEFT, illness_death
from benchmarks.untidy import draw
from svcr_stats import aft, load, svcr
from tests.format_1.answers import patients

FOLDER = Path(__file__).parent
# The records and fields that version 4 lacks.
FITS = {
    "misfit": (svcr, "Surv(time, cens) ~ pnodes + age"),
    "rounded-aft": (aft, "Surv(ceiling(time / 365) * 365, cens) ~ pnodes"),
    "landmarks": (partial(svcr, landmarks=[0, 365, 730]), "Surv(time, cens) ~ pnodes"),
}


STATES, TABLE = "states", "table"
LATER = {"times": [2, 4], "given": 1.5, "istate": "ill", "since": 1.0, "state": "dead"}


def answers(fit):
    if "city" in fit.design.variables:  # with gaps, pairs and many levels
        new = draw("churn", 6, 25, 1)[0].assign(plan="new")
        return fit.get_prediction(new, times=0.5).conf_int().ravel().tolist()
    if fit.causes:
        return fit.get_prediction({"arm": 1, "x": 0}, **LATER).conf_int().ravel().tolist()
    total = fit.forecast(patients(), [90, 365], "time").total
    return np.append(total.astype(float), fit.conf_int()).tolist()


if __name__ == "__main__":
    for name, (model, formula) in FITS.items():
        model(formula, patients()).save(FOLDER / f"{name}.svcr")
    rows = illness_death(np.random.default_rng(0), "both clocks", 200)
    svcr(LEFT + "arm + x + cluster(id)", rows).save(FOLDER / f"{STATES}.svcr")
    formula = "Surv(time, event) ~ x2 + x7 + x12 + plan + city"
    svcr(formula, draw("churn", 5000, 25, 0)[0], kernel="auto").save(FOLDER / f"{TABLE}.svcr")
    for name in (*FITS, STATES, TABLE):
        stored = answers(load(FOLDER / f"{name}.svcr"))
        (FOLDER / f"{name}.json").write_text(json.dumps(stored) + "\n")

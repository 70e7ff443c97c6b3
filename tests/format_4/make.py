"""How these files were written: ``python -m tests.format_4.make``. They are never rewritten."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from svcr_stats import aft, load, svcr
from tests.format_1.answers import limits, patients

FOLDER = Path(__file__).parent
# The records and fields that version 3 lacks.
FITS = {
    "auto": (partial(svcr, kernel="auto"), "Surv(time, cens) ~ tgrade + pnodes"),
    "coarse": (
        partial(svcr, transform="learned", spread="~ pnodes"),
        "Surv(ceiling(time / 730) * 730, cens) ~ horTh + pnodes",
    ),
    "by-age": (svcr, "Surv(age, age + time / 365, cens) ~ pnodes + horTh"),
    "groups": (svcr, "Surv(time, cens) ~ horTh + strata(tgrade) + frailty(pnodes)"),
    "few": (partial(svcr, subset="age < 38"), "Surv(time, cens) ~ horTh + tgrade"),
    "few-aft": (partial(aft, subset="age < 38"), "Surv(time, cens) ~ pnodes"),
    "pivot": (
        svcr,
        "Surv(ifelse(horTh == 'yes', time^3 / 700^2, time), cens & time < 900) ~ horTh",
    ),
    "aft": (aft, "Surv(time, cens) ~ age + tgrade"),
}


def answers(fit):
    new = patients()[:4].assign(pnodes=[1, 3, 9, 99])
    found = limits(fit.get_prediction(new, times=[60, 900]))
    return np.append(found.astype(float), fit.conf_int() if hasattr(fit, "params") else []).tolist()


if __name__ == "__main__":
    for name, (model, formula) in FITS.items():
        model(formula, patients()).save(FOLDER / f"{name}.svcr")
        stored = answers(load(FOLDER / f"{name}.svcr"))
        (FOLDER / f"{name}.json").write_text(json.dumps(stored) + "\n")

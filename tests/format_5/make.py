"""How these files were written: ``python -m tests.format_5.make``. They are never rewritten."""

import json
from pathlib import Path

import numpy as np

from svcr_stats import aft, load, svcr
from tests.format_1.answers import patients

FOLDER = Path(__file__).parent
# The records and fields that version 4 lacks.
FITS = {
    "misfit": (svcr, "Surv(time, cens) ~ pnodes + age"),
    "rounded-aft": (aft, "Surv(ceiling(time / 365) * 365, cens) ~ pnodes"),
}


def answers(fit):
    total = fit.forecast(patients(), [90, 365], "time").total
    return np.append(total.astype(float), fit.conf_int()).tolist()


if __name__ == "__main__":
    for name, (model, formula) in FITS.items():
        model(formula, patients()).save(FOLDER / f"{name}.svcr")
        stored = answers(load(FOLDER / f"{name}.svcr"))
        (FOLDER / f"{name}.json").write_text(json.dumps(stored) + "\n")

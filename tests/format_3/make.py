"""How these files were written: ``python -m tests.format_3.make``. They are never rewritten."""

import json
from pathlib import Path

import numpy as np

from svcr_stats import aft, load, svcr
from tests.format_1.answers import patients

FOLDER = Path(__file__).parent
CAUSES = 'Surv(time, ifelse(cens == 1, ifelse(tsize > 25, "a", "b"), "no"), censored="no") ~ '
# The records that version 2 lacks.
FITS = {
    "pieces": (svcr, "Surv(age, age + time / 365, cens) ~ pnodes + cluster(age + time / 7777)"),
    "aft": (aft, "Surv(time, cens) ~ age + tgrade"),
    "risks": (svcr, CAUSES + "horTh + s(age)"),
    "aft-risks": (aft, CAUSES + "horTh"),
}


def answers(fit):
    new, cause = patients()[:4], {"cause": "a"} if fit.causes else {}
    limits = fit.get_prediction(new, times=[60, 900], given=55, **cause).summary_frame()
    return np.append(limits.astype(float), [*fit.params, *fit.bse, fit.aic]).tolist()


if __name__ == "__main__":
    for name, (model, formula) in FITS.items():
        model(formula, patients()).save(FOLDER / f"{name}.svcr")
        stored = answers(load(FOLDER / f"{name}.svcr"))
        (FOLDER / f"{name}.json").write_text(json.dumps(stored) + "\n")

"""How these files were written: ``python -m tests.format_2.make``. They are never rewritten."""

import json
from pathlib import Path

from svcr_stats import load, svcr
from tests.format_1.answers import answers, patients

FOLDER, RIGHT = Path(__file__).parent, "Surv(time, cens) ~ "
# The records that version 1 lacks.
FITS = {
    "bent": (RIGHT + "age + offset(tsize / 100) + cluster(centre)", {"transform": "learned"}),
    "spread": (RIGHT + "age + strata(horTh)", {"spread": "~ log(pnodes)", "weights": "copies"}),
    "rounded": ("Surv(ceiling(time / 365), cens) ~ pnodes + is.na(day)", {}),
    "auto": (RIGHT + "age + pnodes + tgrade", {"kernel": "auto"}),
    "smooths": (RIGHT + "horTh + s(age) + s(pnodes, tsize)", {}),
}

if __name__ == "__main__":
    for name, (formula, options) in FITS.items():
        svcr(formula, patients(), **options).save(FOLDER / f"{name}.svcr")
        fit = load(FOLDER / f"{name}.svcr")
        stored = answers(fit, patients()[:6]) | {"scales": fit.scale_table().to_numpy().tolist()}
        (FOLDER / f"{name}.json").write_text(json.dumps(stored) + "\n")

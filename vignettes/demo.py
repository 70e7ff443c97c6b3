"""``make demo``: a fit, its plots and a comparison, on the lung cancer data."""

import sys
from pathlib import Path

import pandas as pd

from svcr_stats import compare, datasets, plots, svcr

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
lung, formula = datasets.load_lung(), "Surv(time, status) ~ age + sex"

fit = svcr(formula, data=lung)
print(fit.summary(), end="\n\n")
patients = pd.DataFrame({"age": 60, "sex": [1, 2]}, index=["man, 60", "woman, 60"])
print(fit.get_prediction(patients).summary_frame().round(), end="\n\n")

result = compare(formula, lung)
for name, ax in {
    "forest": plots.forest(fit),
    "groups": plots.survival_by_group(fit, "sex"),
    "survival": plots.survival_curves(fit, patients),
    "calibration": plots.calibration(fit),
    "comparison": plots.comparison(result),
}.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=150)
print(f"Plots are in {folder}.\n\n{result}")

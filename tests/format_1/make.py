"""How `python/` and `r/` were written, by the code of commit b4b28f8. They are never rewritten."""

import json
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from answers import FOLDER, FUNCTIONS, answers, new_rows, patients
from sklearn.metrics.pairwise import rbf_kernel

import r_bridge
from svcr_stats import SVCR, Surv, datasets, load, svcr

RIGHT = "Surv(time, cens) ~ "
USUAL = RIGHT + "age + pnodes + tgrade"
MATHS = "exp expm1 log1p log2 log10 sqrt square abs sign floor ceil ceiling trunc sin cos tan tanh"
MATHS += " log round plogis np.log np.sqrt as.integer"
FORMULAS = {
    "linear": (USUAL, {}),
    "intercept-only": (RIGHT + "1", {}),
    "tuned": (USUAL, {"C": "cv", "criterion": "rank_score"}),
    "shrunk": (USUAL, {"C": 0.01}),
    "epsilon": (USUAL, {"epsilon": 0.3, "standardize": False}),
    "paper": (USUAL, {"debias": False}),
    "paper-uncensored": ("tsize ~ age + pnodes", {"debias": False}),
    "paper-rbf": (USUAL, {"debias": False, "kernel": "rbf", "criterion": "aae"}),
    "few-events": (RIGHT + "age", {"subset": "time > 1900"}),
    "poly": (USUAL, {"kernel": "poly", "degree": [2, 3], "C": 1, "gamma": 0.1}),
    "poly-dense": (USUAL, {"kernel": "poly", "C": 1, "coef0": 2, "solver": "dense"}),
    "rbf-smo": (USUAL, {"kernel": "rbf", "C": 1, "solver": "smo"}),
    "rbf-lowrank": (USUAL, {"kernel": "rbf", "C": 1, "solver": "lowrank"}),
    "linear-smo": (USUAL, {"C": 1, "solver": "smo"}),
    "additive": (USUAL, {"kernel": "additive", "C": 1}),
    "clinical": (USUAL, {"kernel": "clinical", "C": 1}),
    "auto": (USUAL, {"kernel": "auto"}),
    "counts": (USUAL, {"weights": "copies"}),
    "sampling-weights": (USUAL, {"weights": "copies / 1.7"}),
    "clusters": (USUAL + " + cluster(centre) + offset(tsize / 100)", {}),
    "missing-dropped": (USUAL + " + gappy", {}),
    "missing-filled": (USUAL + " + gappy", {"missing": "mean"}),
    "not-identified": (USUAL + " + I(12 * age) + I(0 * age) + I(cens == 0 & age > 60)", {}),
    "response-exact": ("Surv(time) ~ age", {}),
    "response-left": ('Surv(time, cens, type="left") ~ age', {}),
    "response-interval2": ('Surv(lower, upper, type="interval2") ~ age', {}),
    "response-interval": ('Surv(time, time + 90, centre %% 4, type="interval") ~ age', {}),
    "response-bounds": ("Interval(lower - 500, upper - 500) ~ age", {}),
    "response-number": ("tsize ~ age", {}),
    "response-logged": ("tsize ~ age", {"transform": "log"}),
    "response-identity": (RIGHT + "age", {"transform": "identity"}),
    "response-dates": ("Surv(end - start, cens + 1) ~ age", {}),
    "response-zero": ("Surv(pmax(time - 300, 0), cens) ~ age", {}),
    "terms-crossed": (RIGHT + "horTh * age + menostat / pnodes + (tsize + flag)^2", {}),
    "terms-names": (RIGHT + '`size (mm)` + Q("a.b") + I(age^2) + I(pi * T * pnodes)', {}),
    "terms-bases": (RIGHT + "ns(age, 2) + bs(tsize, df=4) + poly(pnodes, 2)", {}),
    "terms-knots": (RIGHT + "ns(age, knots=50) + poly(pnodes, 2, raw=TRUE)", {}),
    "terms-contrasts": (
        RIGHT + "C(tgrade, Sum) + C(centre %% 3, Helmert) + C(copies, Poly) + C(horTh, Diff)"
        ' + C(menostat, contr.SAS) + C(centre %/% 7, Treatment(reference=1))',
        {},
    ),
    "terms-factors": (
        RIGHT + 'relevel(factor(tgrade), "II") + cut(age, c(0, 45, 60, Inf)) + cut(tsize, 2)'
        ' + factor(copies, labels=c("a", "b", "c")) + ordered(horTh) + droplevels(menostat)'
        " + as.factor(flag)",
        {},
    ),
    "terms-conditions": (
        RIGHT + 'I(grade >= "II") + ifelse(age > 50 & !flag, "old", "young") + is.na(gappy)'
        ' + I(centre %in% c(1, 2, 3)) + toupper(horTh) + I(tolower(menostat) == "pre")'
        " + as.logical(copies - 1) + as.character(flag) + np.where(pnodes < 3, pnodes, 0)",
        {},
    ),
    "terms-learnt": (
        RIGHT + "scale(age) + center(tsize) + standardize(pnodes) + I(progrec > median(progrec))"
        " + I((estrec - mean(estrec)) / sd(estrec)) + pmin(age, quantile(age, 0.5))"
        " + I((centre - min(centre)) / max(centre)) + as.numeric(grade)",
        {},
    ),
    "terms-dates": (RIGHT + 'start + I(as.Date(day) > "2001-03-01")', {}),
    "terms-maths": (
        RIGHT + " + ".join(f"{name}(tsize / 17)" for name in MATHS.split())
        + " + qlogis(age / 100) + np.power(age, 0.5) + np.clip(age, 40, 60) + log(age, 3)",
        {"C": 0.1},
    ),
    "terms-own": (RIGHT + "cube_root(pnodes) + powers(age)", {"functions": FUNCTIONS}),
}  # fmt: skip
R_FITS = """
fits <- list(
  linear = svcr(Surv(time, status) ~ celltype + splines::ns(karno, 2) + offset(log(trt)), veteran),
  clustered = svcr(Surv(time, status) ~ karno + cluster(age), veteran, weights = trt),
  interval = svcr(Surv(time, 2 * time, type = "interval2") ~ karno, veteran, subset = age > 40),
  paper = svcr(Surv(time, status) ~ karno, veteran, debias = FALSE),
  rbf = svcr(Surv(time, status) ~ karno + age, veteran, kernel = "rbf", C = c(0.3, 1))
)
"""
R_SAVE = """
source("answers.R")
saveRDS(fits, sprintf("r/%s.rds", route))
saveRDS(lapply(fits, answers), sprintf("r/%s-answers.rds", route))
"""


def write_patients():
    data = datasets.load_gbsg2()[:150]
    row, lower = np.arange(150), data.time // 200 * 200
    start = pd.Timestamp("2001-01-01") + pd.to_timedelta(row * 7 % 150, unit="D")
    data.assign(
        lower=lower,
        upper=(lower + 200)
        .where(data.cens == 1, np.nan)
        .where((lower > 0) | (data.cens == 1), 200),
        copies=row % 3 + 1,
        centre=row % 14,
        flag=row % 5 < 2,
        gappy=data.estrec.where(row % 9 != 2),
        start=start,
        day=start.astype(str),
        **{"size (mm)": data.tsize, "a.b": data.progrec},
    ).to_csv(FOLDER / "patients.csv", index=False)


def python_fits():
    data = patients()
    for name, (formula, options) in FORMULAS.items():
        yield name, svcr(formula, data, **options)
    y, X = Surv(data.time, data.cens), data[["age", "pnodes", "tsize"]]
    terms = {"age": [0], "spread of tumour": [1, 2]}
    yield "arrays", SVCR(y, X, offset=data.tsize / 100, cluster=data.centre, terms=terms).fit()
    wide = np.random.default_rng(0).integers(0, 3, (33, 510)).astype(float)
    gram = rbf_kernel(X[:33] / X.std(), X[:30] / X.std())
    for name, matrix, options in [
        ("matrix-wide", wide, {}),
        ("matrix-unnamed-many", wide[:, :20], {}),
        ("matrix-unnamed-precomputed", gram, {"kernel": "precomputed", "C": 1}),
    ]:
        np.save(FOLDER / "python" / f"{name}.npy", matrix[30:])
        rows = pd.DataFrame(matrix[:30], columns=new_rows(name).columns)
        yield name, SVCR(y[:30], rows).fit(**options)


def write_python():
    for name, fit in python_fits():
        fit.save(FOLDER / "python" / f"{name}.svcr")
        loaded = load(FOLDER / "python" / f"{name}.svcr", functions=FUNCTIONS)
        stored = {"answers": answers(loaded, new_rows(name)), "summary": str(loaded.summary())}
        (FOLDER / "python" / f"{name}.json").write_text(json.dumps(stored) + "\n")


def write_r():
    with TemporaryDirectory() as library:
        subprocess.run([sys.executable, "-m", "r_bridge", "-l", library], check=True)
        code = f'library(svcr, lib.loc = "{library}"); route <- "reticulate"\n{R_FITS}{R_SAVE}'
        subprocess.run(["Rscript", "-"], input=code, text=True, check=True, cwd=FOLDER)
    r_bridge.register()
    from rpy2 import robjects

    veteran = r_bridge.load_dataset("veteran")
    formula = "Surv(time, status) ~ celltype + np.log(karno)"
    for name, fit in {
        "python": svcr(formula + " + cluster(age)", veteran, weights="trt", epsilon=0.1),
        "python_rbf": svcr(formula, veteran, kernel="rbf", C=[0.3, 1], cv=3, seed=4, debias=False),
    }.items():
        robjects.globalenv[name] = r_bridge.to_r(fit)
    more = "fits <- c(fits, list(python = python, python_rbf = python_rbf))"
    robjects.r(f'setwd("{FOLDER}"); route <- "rpy2"\n{R_FITS}{more}{R_SAVE}')


if __name__ == "__main__":
    write_patients()
    write_python()
    write_r()

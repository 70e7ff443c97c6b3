"""The same rows, bounds and design matrix as R's model.frame and model.matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import r_bridge
from svcr_stats import SVCR

S = "Surv(time, status) ~ "
FORMULAS = {
    "lung": [
        S + "age + sex",
        S + "1",
        S + ".",
        S + ". - age - sex",
        S + "age + I(age^2) + I(-age^2 / 2^-1)",
        S + "factor(ph.ecog) * sex",
        S + "as.factor(sex):age",
        S + "(age + sex + ph.karno)^2",
        S + "(age + sex + ph.karno + wt.loss)^3 - age:sex",
        S + "poly(age, 3) + sqrt(ph.karno)",
        S + "poly(age, degree = 2, raw = TRUE)",
        S + "ns(age, df = 4) + ns(wt.loss, 2)",
        S + "splines::ns(age, knots = c(55, 65), Boundary.knots = c(45, 75))",
        S + "bs(meal.cal, df = 5) + bs(age, degree = 2, knots = 60)",
        S + "scale(wt.loss) + scale(age, center = 60, scale = FALSE)",
        S + "ifelse(wt.loss > 5, 1, 0) + I(age > 60 & ph.ecog >= 1)",
        S + "I(wt.loss > 0 | sex == 1) + I(!is.na(meal.cal))",
        S + "cut(age, c(30, 55, 70, Inf)) + cut(ph.karno, 3)",
        S + "I(age - mean(age)) + I(2 * age %% 7) + pmin(age, 70) + log(age, 2)",
        S + "age + offset(log(ph.karno))",
        S + "factor(sex, levels = 2:1, labels = c('f', 'm')) + I(sex %in% 2)",
        S + "cut(age, quantile(age), include.lowest = TRUE)",
        "Surv(time) ~ age",
        "Surv(time = time, event = status) ~ sex",
        "Surv(event = status, time / 365.25) ~ sex",
        "Surv(time, status, type = 'left') ~ age",
        "Surv(time, time + age, ph.ecog, type = 'interval') ~ sex",
        "Surv(ifelse(age > 70, NA, time), time + meal.cal, type = 'interval2') ~ sex",
        "Surv(time, ph.ecog > 0) ~ age",
    ],
    "veteran": [
        S + "celltype + karno",
        S + "celltype * factor(trt) * karno",
        S + "relevel(celltype, ref = 'adeno') + relevel(factor(prior), 2)",
        S + "celltype / age",
        S + "celltype + age %in% celltype",
        S + "C(celltype, contr.sum) + C(factor(prior), helmert)",
        S + "C(celltype, poly) + C(factor(trt), base = 2)",
        S + "factor(trt) + factor(trt):celltype",
        S + "karno:celltype + celltype + as.numeric(celltype)",
        S + "ifelse(age > 60, 'old', 'young') * ns(karno, 2)",
        "Surv(time, 1 - status) ~ I(celltype == 'large')",
    ],
    "pbc": [
        "Surv(time, status == 2) ~ age + sex + log(bili) + log(chol)",
        "Surv(time, status > 0) ~ factor(stage) + factor(edema) + trt",
        "Surv(time / 365.25, status == 2) ~ . - id",
        "Surv(time, status != 0) ~ sex * (log10(copper) + exp(albumin / 4))",
        "log(time) ~ poly(age, 2):sex + sex",
    ],
    "colon": [
        S + "rx + sex + nodes",
        S + "rx * factor(differ) + log1p(nodes)",
        S + "(rx + obstruct + factor(extent))^2",
        "Surv(time, status & etype == 2) ~ abs(age - 60) + round(age / 7) + factor(nodes > 4)",
    ],
}
R_CODE = """
frame <- model.frame(as.formula(text), get(name), drop.unused.levels = TRUE)
y <- model.response(frame)
if (!is.Surv(y)) y <- Surv(y)
code <- y[, "status"]
if (attr(y, "type") == "left") code <- 2 - code
list(
  rows = match(rownames(frame), rownames(get(name))),
  lower = ifelse(code == 2, -Inf, y[, 1]),
  upper = ifelse(code == 0, Inf, ifelse(code == 3, y[, 2], y[, 1])),
  x = model.matrix(terms(frame), frame),
  offset = model.offset(frame)
)
"""


@pytest.mark.parametrize(("name", "formula"), [(n, f) for n, fs in FORMULAS.items() for f in fs])
def test_formula_matches_r(r, name, formula):
    expected = r(R_CODE, text=formula, name=name)
    data = r_bridge.load_dataset(name)
    sample = SVCR.from_formula(formula, data).sample
    assert_array_equal(sample.positions + 1, expected["rows"])
    assert_allclose(sample.y.lower, expected["lower"])
    assert_allclose(sample.y.upper, expected["upper"])
    assert_allclose(sample.X, expected["x"][:, 1:], rtol=1e-9, atol=1e-10)
    assert_allclose(sample.offset, 0 if expected["offset"] is None else expected["offset"])
    few = sample.positions[5:8]
    assert_allclose(sample.design.rows(data.iloc[few]).X, sample.X[5:8], rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("term", ["ns(age, 3)", "bs(age, 5)", "poly(age, 2)", "scale(age)"])
def test_values_outside_the_training_range(r, lung, term):
    code = """
    old <- terms(model.frame(as.formula(text), lung))
    suppressWarnings(model.matrix(old, data.frame(age = c(10, 60, 120))))
    """
    design = SVCR.from_formula(f"time ~ {term}", lung).sample.design
    found = design.rows({"age": np.array([10, 60, 120])}).X
    assert_allclose(found, r(code, text=f"~ {term}")[:, 1:], atol=1e-9)

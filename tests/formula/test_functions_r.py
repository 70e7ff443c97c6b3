"""Every listed function and argument against a live R, on generated columns."""

import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from svcr_stats import SVCR
from svcr_stats.formula.functions import FUNCTIONS

MATHS = "exp expm1 abs sign floor ceiling trunc sin cos tan tanh plogis round as.integer I"
CALLS = [
    *(f"{name}(x)" for name in MATHS.split()),
    *(f"{name}(size)" for name in ["log", "log1p", "log2", "log10", "sqrt"]),
    *("qlogis(1 / (2 + size))", "log(size, 3)", "log(size, base = whole + 2)"),
    *("floor(log(size, 10))", "floor(log(size, base = 2))"),
    *("round(x, 1)", "round(x, digits = 2)", "round(size, -1)", "round(size / 1000, 3)"),
    *(
        "I(x %% 0.25)",
        "I(whole %% -3)",
        "I(x %/% 2)",
        "I(size %% 7)",
        "I(-2^whole)",
        "I(x / -2 * 3)",
    ),
    *("pmin(x, whole, 1)", "pmax(x, whole)"),
    *("I(x > 0 & flag)", "I(x > 0 | flag)", "I(!flag)", "I(flag + 1)", "I(whole == 2)"),
    *('I(note == "<")', 'I(note != "E")', 'I(note == "")', 'I(toupper(note) == "E")'),
    *('I(tolower(note) != "e")', 'I(grade >= "mid")', 'I(g == "b")', 'I(as.character(g) == "b")'),
    *('I(!is.na(note) & note != "" & note %in% c("<", "U") | is.na(x))', "is.na(x)"),
    *(
        "ifelse(flag, x, whole)",
        "ifelse(test = whole, yes = 1, no = x)",
        'ifelse(x > 0, "up", "down")',
    ),
    *('ifelse(note == "", 0, 1)', "as.logical(whole)", "as.numeric(flag)"),
    *("as.numeric(g)", "as.integer(factor(g))", "as.numeric(droplevels(g))"),
    *("as.numeric(as.factor(g))", "as.numeric(ordered(g))", "as.numeric(as.ordered(g))"),
    *("as.numeric(as.ordered(grade))", "as.numeric(factor(whole))", "factor(size > 5)"),
    *('I(factor(grade) > "low")', 'I(factor(whole, ordered = 1) > "1")'),
    *('factor(g, levels = c("d", "b"))', 'factor(g, labels = c("B", "C", "D"))'),
    *('factor(whole, 0:3, c("a", "a", "b", "c"))', 'factor(note, levels = c("", "<", "E"))'),
    'as.numeric(ordered(whole, levels = 3:0, labels = c("a", "b", "c", "d")))',
    *(
        'relevel(g, "c")',
        "relevel(factor(g), 2)",
        "relevel(g, ref = 3)",
        "relevel(factor(whole), 2)",
    ),
    *("C(factor(g), contr.treatment(3))", "C(factor(g), contr.treatment(3, base = 2))"),
    *("C(factor(flag), contr.treatment(2))", "C(factor(whole), contr.treatment(n = 4, 3))"),
    *(
        "C(factor(g), contr.treatment, base = 3)",
        "C(factor(g), contr.sum)",
        "C(factor(g), contr.SAS)",
    ),
    *("C(factor(whole), contr.helmert)", "C(factor(whole), contr.poly)"),
    *("cut(x, c(-9, 0, 9))", "cut(whole, 0:3, include.lowest = 1)", "cut(whole, 0:3)", "cut(x, 4)"),
    *("cut(whole, 0:3, right = 0, include.lowest = TRUE)", "cut(whole, c(3, -1, 1), right = 1)"),
    *("cut(x, 3, labels = FALSE)", 'cut(x, breaks = c(-9, 0, 9), labels = c("a", "b"))'),
    "cut(1e7 + whole, c(9999999, 10000000, 10000001, 10000002, 10000003))",
    *("scale(x)", "scale(x, center = FALSE)", "scale(x, 1, 2)", "scale(size, scale = FALSE)"),
    *(f"I(x - {name}(x, na.rm = TRUE))" for name in ["mean", "sd", "median", "min", "max"]),
    *("I(x > quantile(x, probs = 0.3, na.rm = TRUE))", "cut(age, quantile(age))"),
    *("poly(age, 3)", "poly(x, degree = 2, raw = 1)"),
    *("bs(x, df = 5, intercept = 1)", "bs(x, knots = 0, degree = 1, Boundary.knots = c(-9, 9))"),
    *("ns(x, df = 3, intercept = 1)", "ns(x, knots = c(-1, 1), Boundary.knots = c(-2, 2))"),
    *('I(as.Date(day) > "2020-02-01")', "as.numeric(as.Date(moment))"),
]
# Names that R lacks, or that have tests of their own. Each is numpy's, statsmodels' or an alias.
NOT_R = {"square", "ceil", "center", "standardize", "Treatment", "strata", "frailty", "s"}
PYTHONS_ARGUMENTS = {"include_intercept", "lower_bound", "upper_bound", "reference", "contrast"}
R_CODE = """
frame <- model.frame(as.formula(text), d, drop.unused.levels = TRUE)
list(rows = match(rownames(frame), rownames(d)), x = model.matrix(terms(frame), frame))
"""


def generated(seed, n=150):
    rng = np.random.default_rng(seed)

    def gappy(values):
        return pd.Series(values).mask(rng.random(n) < 0.05)

    moments = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 2000, n), unit="h")
    return pd.DataFrame(
        {
            "y": rng.random(n),
            "age": rng.normal(60, 9, n),
            "x": gappy(rng.integers(-600, 600, n) * 5 / 1000),  # many end in a 5
            "size": gappy(rng.choice([0.001, 1, 8, 15, 25, 1000, 2**29, 1e6 + 0.5, 1e15], n)),
            "whole": gappy(rng.integers(0, 4, n)),
            "flag": gappy(rng.random(n) < 0.5).astype("boolean"),
            "note": gappy(rng.choice(["", "<", "E"], n)),
            "g": pd.Categorical(gappy(rng.choice(list("bcd"), n)), list("abcde")),
            "grade": pd.Categorical(
                rng.choice(["low", "mid", "top"], n), ["no", "low", "mid", "top"], True
            ),
            "day": moments.strftime("%Y-%m-%d"),
            "moment": moments.tz_localize("UTC"),
        }
    )


@pytest.mark.parametrize("call", CALLS)
def test_against_r(r, call):
    for seed in range(2):
        data, formula = generated(seed), f"y ~ {call}"
        expected, sample = r(R_CODE, text=formula, d=data), SVCR.from_formula(formula, data).sample
        assert_array_equal(sample.positions + 1, expected["rows"])
        assert_allclose(sample.X, expected["x"][:, 1:], rtol=1e-12, atol=1e-12)
        assert_allclose(
            sample.design.rows(data.iloc[sample.positions[:2]]).X, sample.X[:2], atol=1e-12
        )


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - NOT_R))
def test_every_function_and_option_is_compared_and_listed(name):
    page = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text()
    bare = name.removeprefix("np.")
    assert f"`{name}`" in page or f"`{bare}`" in page or name == "c"
    if name.startswith("np."):
        return
    calls = [call for call in CALLS if re.search(rf"(?<![\w.]){re.escape(name)}\(", call)]
    assert calls
    for option, parameter in inspect.signature(FUNCTIONS[name]).parameters.items():
        if parameter.default is not parameter.empty and option not in PYTHONS_ARGUMENTS:
            spelt = option.replace("_", ".") + " ="
            assert any(spelt in call for call in CALLS), option


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ("I(x - mean(x, na.rm = FALSE))", "na.rm"),
        ("I(x - mean(x, trim = 0.1))", "trim"),
        ("pmin(x, 1, na.rm = TRUE)", "na.rm"),
        ("cut(x, 3, dig.lab = 2)", "dig.lab"),
        ('cut(x, 3, right = "no")', "TRUE or FALSE"),
        ("C(factor(g), contr.treatment(2))", "number of levels, 3"),
        ("C(factor(g), contr.sum, base = 2)", "base"),
        ("I(x > quantile(x, 0.5, type = 1))", "type"),
        ('as.Date(day, format = "%d")', "format"),
    ],
)
def test_what_is_not_implemented_is_refused(call, why):
    with pytest.raises(ValueError, match=why):
        SVCR.from_formula(f"y ~ {call}", generated(0))

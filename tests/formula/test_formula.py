"""The formula as people write it. `test_formula_r` checks the design matrices against R."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from svcr_stats import SVCR, datasets, svcr
from svcr_stats.fitting.folds import make_folds
from svcr_stats.formula.functions import FUNCTIONS
from tests.truths import LUNG


def read(formula, data, **options):
    return SVCR.from_formula(formula, data, **options).sample


def test_awkward_names(lung):
    names = {"time": "OS.time", "status": "OS", "age": "âge (ans)", "sex": "a-b", "inst": "class"}
    data = lung.rename(columns=names)
    fit = svcr('Surv(OS.time, OS) ~ `âge (ans)` + Q("a-b")', data)
    assert list(fit.params.index) == ["Intercept", "âge (ans)", "a-b"]
    assert_allclose(fit.params, svcr(LUNG, lung).params)
    assert read("OS.time ~ log(`a-b`) + class", data).design.columns == ("log(`a-b`)", "class")


@pytest.mark.parametrize(
    "right",
    [
        "age + I(age**2) + np.log(ph.karno)",
        "C(sex) * age",
        "C(ph.ecog, Treatment(reference=1)) + C(sex, Sum)",
        "C(ph.ecog, Helmert)",
        "C(sex, levels=[2, 1]) + I((age > 60) & (sex == 1))",
        "bs(age, df=5, degree=2) + np.where(sex == 1, age, 0)",
        "center(age) + standardize(time) + np.sqrt(age):C(sex)",
        "(age + time + sex)**2",
    ],
)
def test_statsmodels_dialect_matches_patsy(lung, right):
    import patsy

    data = lung.dropna().rename(columns=lambda name: name.replace(".", "_")).astype(int)
    right = right.replace("ph.", "ph_")
    expected = np.asarray(patsy.dmatrix(right, data))[:, 1:]
    found = read(f"time ~ {right}", data).X
    order = [np.lexsort(matrix.round(6)) for matrix in (found, expected)]  # patsy sorts its terms
    assert_allclose(found[:, order[0]], expected[:, order[1]], atol=1e-9)


def test_dot(lung):
    data = lung[["inst", "time", "status", "age", "sex"]].assign(w=1)
    assert read("Surv(time, status) ~ .", data, weights="w").design.columns == (
        "inst",
        "age",
        "sex",
    )
    dotted = read("Surv(time, status) ~ . - sex + cluster(inst)", data, weights=data.w)
    assert dotted.design.columns == ("age",)
    # Unlike in R, a column that is taken out costs no rows.
    assert len(read("Surv(time, status) ~ . - inst", data)) == 228


def test_intercept_only_is_near_kaplan_meier(lung):
    assert svcr("Surv(time, status) ~ 1", lung).predict(lung[:1]).item() == pytest.approx(310, 0.03)


def test_offset(lung):
    fit = svcr("Surv(time, status) ~ age + offset(log(sex))", lung)
    divided = svcr("Surv(time / sex, status) ~ age", lung)
    assert_allclose(fit.params, divided.params, rtol=1e-6)
    assert_allclose(fit.predict(lung), divided.predict(lung) * lung.sex, rtol=1e-6)


def test_cluster_widens_errors_and_keeps_folds_apart():
    once = datasets.simulate(400).assign(id=range(400))
    copies = pd.concat([once] * 3)
    copies["time"] *= np.exp(np.random.default_rng(0).normal(0, 0.01, 1200))
    formula = "Surv(time, status) ~ x1 + x2"
    clustered = svcr(formula + " + cluster(id)", copies)
    assert_allclose(clustered.bse, svcr(formula, once).bse, rtol=0.12)
    assert (clustered.bse > 1.5 * svcr(formula, copies).bse).all()
    for fold in make_folds(clustered.sample, 5, 0):
        assert not set(copies.id.iloc[fold.train]) & set(copies.id.iloc[fold.test])


def test_own_functions(lung):
    functions = {"old": lambda x, limit=0: x > limit}
    fit = svcr("Surv(time, status) ~ old(wt.loss, limit=5)", lung, functions=functions)
    assert_allclose(fit.params, svcr("Surv(time, status) ~ I(wt.loss > 5)", lung).params)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("age + age:strata(sex)", "a term of its own"),
        ("age - 1", "intercept cannot be removed"),
        ("0 + age", "intercept cannot be removed"),
        ("agee", "no column 'agee'. Did you mean age"),
        ("log(ph.Ecog)", "Did you mean ph.ecog"),
        (". - agee", "no column 'agee'"),
        ("age^2", r"I\(age\^2\)"),
        ("age / 10", "inside I"),
        ("age > 60", r"I\(age > 60\)"),
        ("age + (age | inst)", "Only the intercept"),
        ("age sex", "needs an operator"),
        ("log(wt.loss)", "undefined in 27 rows"),
        ("log(ph.ecog)", "is infinite"),
        ("poly(age, degre=2)", "It takes x, degree, raw"),
        ("pspline(age)", "ns"),
        ('relevel(factor(sex), "3")', "is not a level"),
        ("eval('1')", "not a function"),
        ("I(__import__('os').getcwd())", "Cannot read"),
        ("I(age.__class__)", "no column"),
        ("np.load('x')", "not a function"),
        ("I([x for x in age])", "Cannot read"),
        ("I(" * 60 + "age" + ")" * 60, "nested more than 50"),
        ("I(age" + "*age" * 5000 + ")", "nested more than 50"),
        ("age+" * 30_000 + "age", "over the limit of 100,000"),
        ("*".join(f"I(age+{k})" for k in range(40)), "expands past the limit"),
        ("(" + "+".join(f"I(age+{k})" for k in range(60)) + ")^30", "expands past the limit"),
        ("factor(age):factor(meal.cal):factor(wt.loss)", "The design matrix would have"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(lung, right, words):
    with pytest.raises(ValueError, match=words):
        svcr(f"Surv(time, status) ~ {right}", lung)


FUZZED = datasets.simulate(40).assign(
    g=["a", "b"] * 20,
    k=pd.Categorical([1, 2, 3, None] * 10),
    day=pd.date_range("2020-01-01", periods=40),
    gap=[np.nan, 1.0, 2.0, 0.0] * 10,
)
ATOMS = [
    *FUZZED,
    ".",
    "0",
    "1",
    "2",
    "3",
    "-1",
    "0.5",
    "1e400",
    "'a'",
    "''",
    "TRUE",
    "NA",
    "NULL",
    "Sum",
    "c()",
]
SYMBOLS = ["+", "-", "*", "/", ":", "^", "==", "<", "&", "|", "%in%", "%%", ",", "~"]
KEYWORDS = [
    "",
    "",
    "",
    "df=",
    "knots=",
    "levels=",
    "labels=",
    "type=",
    "base=",
    "center=",
    "context=",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.tuples(inner, st.sampled_from(SYMBOLS), inner).map("".join)
        | st.builds(
            lambda name, first, rest: f"{name}({','.join([first, *map(''.join, rest)])})",
            st.sampled_from([*FUNCTIONS, "", "", "!", "Surv", "Interval", "offset", "cluster"]),
            inner,
            st.lists(st.tuples(st.sampled_from(KEYWORDS), inner), max_size=2),
        )
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "term", ["ns(upper)", "ns(upper, 3)", "bs(upper)", "poly(upper, 2)", "scale(upper)", "s(upper)"]
)
def test_an_infinite_value_in_a_basis_is_refused(term):
    with pytest.raises(ValueError, match="upper"):
        svcr(f"Surv(time, status) ~ {term}", FUZZED)


@settings(max_examples=1500)
@given(
    st.text(max_size=30)
    | EXPRESSIONS.map("Surv(time, status) ~ {}".format)
    | EXPRESSIONS.map("Surv(time, status) ~ I({})".format)
    | EXPRESSIONS.map("{} ~ x1".format)
)
def test_any_string_gives_a_fit_or_our_own_error(formula):
    try:
        fit = svcr(formula, FUZZED, C=1, debias=False)
    except ValueError as error:
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        assert last.tb_frame.f_globals["__name__"].startswith("svcr_stats"), formula
        assert str(error).endswith((".", "?")), formula  # noqa: PT017
    else:
        used = FUZZED.loc[fit.fittedvalues.index]
        assert_allclose(fit.decision_function(used), fit.decision_function(), rtol=1e-7, atol=1e-7)

"""Cross-validation against refits by hand, and Rubin's rules against mice."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, RepeatedKFold
from sksurv.metrics import concordance_index_censored

import r_bridge
from svcr_stats import aft, baselines, datasets, plots, pool, svcr

LUNG = "Surv(time, status) ~ age + sex"


@pytest.mark.parametrize("model", [svcr, baselines.best_aft, lambda *a: svcr(*a, kernel="auto")])
def test_each_fold_has_a_fit_of_its_own(lung, model):
    splits, ranks, risks = list(KFold(3).split(lung)), [], []
    for train, test in splits:
        fit = model(LUNG, lung.iloc[train])
        ranks += list(fit.decision_function(lung).round(10).rank().iloc[test])
        risks.append(fit.predict_risk(lung.iloc[test], within=4.9))
    found = model(LUNG, lung).validate(cv=splits, times=[4.9, 200]).table
    expected = concordance_index_censored(lung.status == 1, lung.time, -np.array(ranks))[0]
    assert_allclose(found.loc["concordance", "estimate"], expected)
    assert_allclose(found.loc["brier", "estimate"].iloc[0], np.mean(pd.concat(risks) ** 2))


def test_noise_earns_nothing_when_held_out():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 30))).add_prefix("x")
    fit = svcr("Surv(t, e) ~ .", data.assign(t=rng.exponential(size=300), e=1))
    own, held = (fit.validate(cv=cv).table.loc["concordance"] for cv in (None, 10))
    assert own["ci_lower"] > 0.55
    assert held["ci_lower"] < 0.5 < held["ci_upper"]
    again = fit.validate(cv=RepeatedKFold(n_splits=10, n_repeats=2, random_state=0))
    assert_allclose(again.table.loc["concordance", "se"], held["se"], rtol=0.15)


def test_tiny_folds_lose_no_pairs():
    fit = svcr("Surv(time, status) ~ temperature + voltage", r_bridge.load_dataset("capacitor"))
    own, held = (fit.validate(cv=cv, times=500).table.loc["auc"] for cv in (None, 20))
    assert own["estimate"] - 0.1 < held["estimate"] <= own["estimate"]
    assert_allclose(held["se"], own["se"], rtol=0.3)


def test_every_kind_of_study_can_be_held_out():
    """With few terms and many subjects, the fitted rows flatter nothing."""
    visits = datasets.simulate(1000, censoring="visits", seed=0)
    cgd, mgus = (r_bridge.load_dataset(name) for name in ("cgd", "mgus2"))
    mgus["first"] = np.where(mgus.pstat == 1, "pcm", np.where(mgus.death == 1, "death", "none"))
    for fit, cause in (
        (svcr("Interval(lower, upper) ~ x1 + x2", visits, transform="log"), None),
        (aft("Surv(tstart, tstop, status) ~ treat", cgd), None),
        (svcr('Surv(ptime, first, censored="none") ~ age + strata(sex)', mgus), "death"),
    ):
        own, held = (fit.validate(cv=cv, cause=cause).table for cv in (None, 5))
        assert ((held["estimate"] - own["estimate"]).abs() <= 1.5 * own["se"]).all()


def test_net_benefit_by_hand(lung):
    deaths = lung[lung.status == 1]
    fit = svcr(LUNG, deaths)
    validation = fit.validate(times=200)
    found = validation.decision_curve(0.45).iloc[0]
    acts, died = fit.predict_risk(within=200) >= 0.45, deaths.time <= 200
    assert 0.1 < acts.mean() < 0.9
    assert_allclose(found["net_benefit"], np.mean(acts & died) - np.mean(acts & ~died) * 45 / 55)
    assert_allclose(found["treat_all"], died.mean() - (1 - died.mean()) * 45 / 55)
    assert plots.decision_curve(validation, 0.45).lines[0].get_ydata() == [found["net_benefit"]]


@pytest.fixture(scope="module")
def copies(r):
    code = """imputed <- mice::mice(lung[lung$ph.ecog %in% 0:2 & !is.na(lung$inst), c(1:6, 9)],
                                    m = 5, maxit = 2, seed = 1, printFlag = FALSE)
    unclass(mice::complete(imputed, "all"))"""
    return list(r(code).values())


@pytest.mark.parametrize(("model", "extra"), [(svcr, ""), (svcr, " + cluster(inst)"), (aft, "")])
def test_coefficients_are_pooled_as_by_mice(r, copies, model, extra):
    formula = "Surv(time, status) ~ sex + meal.cal + factor(ph.ecog)" + extra
    fitter = "svcr" if model is svcr else "survreg"
    fits = [model(formula, rows) for rows in copies]
    # mice has one df for complete data, and with clusters each coefficient here has its own.
    dfs = ", ".join(f"{df!r}" if extra else "NULL" for df in fits[0].df)
    expected = r(f"""fits <- with(imputed, {fitter}({formula}))
    do.call(rbind, Map(function(k, df) {{
      pooled <- mice::pool(fits, dfcom = df)
      cbind(pooled$pooled["fmi"], as.data.frame(summary(pooled, conf.int = TRUE))[-1])[k, ]
    }}, 1:5, list({dfs})))""")
    found = pool(fits).coef_table()
    names = ["estimate", "std.error", "p.value", "2.5 %", "97.5 %", "df", "fmi"]
    assert_allclose(found, expected[names], rtol=1e-6, atol=1e-9)


def test_a_term_is_tested_as_by_mitml(r, copies):
    fits = [svcr("Surv(time, status) ~ poly(meal.cal, 2, raw=True)", rows) for rows in copies]
    code = """fits <- with(imputed, svcr(Surv(time, status) ~ meal.cal + I(meal.cal^2)))$analyses
    q <- sapply(fits, function(f) setNames(coef(f)[-1] * c(1e3, 1e6), c("a", "b")))
    units <- outer(c(1e3, 1e6), c(1e3, 1e6))
    u <- simplify2array(lapply(fits, function(f) unname(vcov(f)[-1, -1]) * units))
    c(mitml::testConstraints(qhat = q, uhat = u, constraints = c("a", "b"))$test)[1:4]"""
    assert_allclose(pool(fits).wald_test_terms().iloc[0], r(code), rtol=1e-5)


@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_effects_are_pooled_as_by_mice(r, copies, scale):
    formula = "Surv(time, status) ~ s(meal.cal) + sex"
    effects = [svcr(formula, rows).marginal("sex", times=365) for rows in copies]
    each = pd.concat([effect.contrasts(scale=scale) for effect in effects], ignore_index=True)
    found = pool(effects).contrasts(scale=scale).iloc[0][["estimate", "ci_upper"]].astype(float)
    if scale == "ratio":
        each, found = (
            each.assign(se=each.se / each.estimate, estimate=np.log(each.estimate)),
            np.log(found),
        )
    code = """p <- mice::pool.scalar(each$estimate, each$se^2)
    p$qbar + c(0, qt(0.975, p$df) * sqrt(p$t))"""
    assert_allclose(found, r(code, each=each), rtol=1e-6)


def test_unlike_fits_are_not_pooled(lung):
    fit = svcr(LUNG, lung)
    for fits, words in (
        ([fit], "two or more"),
        ([fit, svcr(LUNG + " + ph.karno", lung)], "differ in their formula"),
        ([fit.marginal("sex", times=t) for t in (100, 200)], "same call"),
    ):
        with pytest.raises(ValueError, match=words):
            pool(fits)

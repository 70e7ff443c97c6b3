"""What one kind of fit has gained from the others, each against a truth that is not our own."""

import lifelines
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import r_bridge
from benchmarks import kinds
from benchmarks.figures import repeat
from svcr_stats import aft, anova, compare, pool, svcr
from svcr_stats.predictions import quantities

LUNG, PBC = "Surv(time, status) ~ age + sex", "Surv(time, status, censored=0) ~ age + log(bili)"


@pytest.fixture(scope="module")
def pbc():
    return r_bridge.load_dataset("pbc")


def test_covariance_of_causes_against_stacked_dfbetas(r, pbc):
    code = """each <- lapply(1:2, function(k) {
      survreg(Surv(time, status == k) ~ age + log(bili), pbc)
    })
    crossprod(residuals(each[[1]], "dfbeta")[, 1:3], residuals(each[[2]], "dfbeta")[, 1:3])"""
    risks = aft(PBC, pbc)
    covariance = risks.cov_params()
    assert_allclose(covariance.loc[1, 2], r(code), rtol=1e-4)
    assert_allclose(covariance.loc[2, 2], risks.causes[2].cov_params())
    gap = np.eye(6)[1] - np.eye(6)[4]
    assert risks.t_test("1: age = 2: age").sd == pytest.approx(np.sqrt(gap @ covariance @ gap))


def test_terms_of_causes_are_each_causes_own(pbc):
    risks = svcr(PBC + " + factor(edema)", pbc)
    for cause, fit in risks.causes.items():
        assert_allclose(risks.wald_test_terms().loc[cause], fit.wald_test_terms())
        assert_allclose(risks.tvalues.loc[cause], fit.tvalues)
        assert_allclose(risks.conf_int(0.2).loc[cause], fit.conf_int(0.2))


def test_anova_of_causes_is_the_sum_of_survregs(r, pbc):
    code = """ratio <- function(k)
      survreg(Surv(time, status == k) ~ age + log(bili), pbc)$loglik[2] -
      survreg(Surv(time, status == k) ~ log(bili), pbc)$loglik[2]
    2 * (ratio(1) + ratio(2))"""
    found = anova(aft(PBC.replace("age + ", ""), pbc), aft(PBC, pbc)).iloc[1]
    expected = r(code).item()
    assert_allclose(
        found[["statistic", "df", "pvalue"]], [expected, 2, stats.chi2.sf(expected, 2)], rtol=1e-4
    )


def test_the_first_event_of_two_exponential_causes(pbc):
    risks = aft("Surv(time, status, censored=0) ~ 1", pbc, "exponential")
    rate = (pbc.status > 0).sum() / pbc.time.sum()
    assert_allclose(
        risks.predict_quantile(pbc[:1], [0.1, 0.5], 99).iloc[0], 99 - np.log([0.9, 0.5]) / rate
    )
    frame = risks.get_prediction(pbc[:1], q=0.5).summary_frame().iloc[0]
    assert frame["se"] / frame["quantile"] == pytest.approx(
        (pbc.status > 0).sum() ** -0.5, rel=0.05
    )


def test_standardised_quantiles_against_kaplan_meier_and_by_hand(r, lung):
    effect = svcr("Surv(time, status) ~ sex", lung).marginal("sex", q=0.5).estimates
    seen = r('summary(survfit(Surv(time, status) ~ sex, lung))$table[, "median"]')
    assert np.all(np.abs(effect["estimate"] - seen.to_numpy()) < effect["se"])
    fit = aft("Surv(time, status) ~ sex", lung)
    alone = fit.get_prediction({"sex": [1, 2]}, q=0.25).summary_frame()
    found = fit.marginal("sex", q=0.25, refit=False).estimates
    assert_allclose(found[["estimate", "se"]], alone[["quantile", "se"]], rtol=1e-4)


def test_a_standardised_quantile_is_where_the_curve_reaches_it(lung):
    fit = svcr(LUNG, lung)
    time = fit.marginal("sex", q=0.3, given=50).estimates["estimate"][0]
    assert fit.marginal("sex", times=time, given=50).estimates["estimate"][0] == pytest.approx(0.7)


def test_pooled_predictions_follow_rubin(r, lung):
    rng = np.random.default_rng(0)
    fits = [aft(LUNG, lung.assign(age=lung.age + rng.normal(0, 8, len(lung)))) for _ in range(6)]
    new = {"age": 85, "sex": 1}
    each = pd.concat([fit.get_prediction(new).summary_frame() for fit in fits], ignore_index=True)
    code = """p <- mice::pool.scalar(log(each$median), (each$se / each$median)^2)
    exp(p$qbar + c(0, -1, 1) * qt(0.975, p$df) * sqrt(p$t))"""
    found = pool(fits).get_prediction(new).summary_frame().iloc[0]
    assert_allclose(
        found[["median", "ci_lower", "ci_upper"]].astype(float), r(code, each=each), 1e-6
    )
    assert found["median"] == pytest.approx(pool(fits).predict(new).item())


def test_copies_that_agree_pool_to_the_one_fit(lung):
    fit = svcr(LUNG, lung[:40])
    for asked in ({}, {"times": 30}, {"horizon": 200}):
        own, pooled = (
            f.get_prediction(lung[:2], **asked).summary_frame() for f in (fit, pool([fit] * 3))
        )
        assert_allclose(pooled.astype(float), own.astype(float))


def test_limits_at_any_level_use_a_slopes_own_degrees_of_freedom():
    """Four equal sites of forty are treated, so the slope rests on 1 / sum(share^2) = 4.9."""
    rng, site = np.random.default_rng(0), np.arange(4000) // 100
    time = np.exp(0.5 * rng.normal(size=40)[site] + rng.logistic(size=4000))
    fit = svcr("Surv(time) ~ arm + cluster(site)", {"time": time, "arm": site < 4, "site": site})
    df, se = fit.df.iloc[1], fit.bse.iloc[1]
    assert 3.9 < df < 4.6  # a little more than 3.9, as twenty clusters count as enough
    assert fit.pvalues.iloc[1] == pytest.approx(2 * stats.t.sf(abs(fit.tvalues.iloc[1]), df))
    for alpha in (0.5, 0.05):
        limits = fit.params.iloc[1] + se * stats.t.ppf([alpha / 2, 1 - alpha / 2], df)
        assert_allclose(fit.conf_int(alpha).iloc[1], limits)
        assert_allclose(fit.t_test([0, 1]).conf_int(alpha)[0], limits)


def test_a_lifelines_model_gives_lifelines_own_curves(lung):
    rows = lung[["time", "status", "age", "sex"]]
    own = lifelines.LogNormalAFTFitter().fit(rows, "time", "status")
    fit = compare(LUNG, lung, {"it": lifelines.LogNormalAFTFitter}, cv=2).fits["it"]
    assert_allclose(
        fit.predict_hazard(lung[:4], 200).T, own.predict_hazard(rows[:4], times=[200]), 1e-3
    )
    assert_allclose(
        fit.predict_quantile(lung[:4], 0.2).iloc[:, 0],
        own.predict_percentile(rows[:4], p=0.8),
        1e-3,
    )
    curves = own.predict_survival_function(rows[:4], [100, 300]).to_numpy()
    assert_allclose(fit.predict_risk(lung[:4], 200, 100), 1 - curves[1] / curves[0], 1e-3)


def test_a_new_quantity_needs_only_its_class(lung, monkeypatch):
    class Odds(quantities.OfHazard):
        name = "odds"

        def of_hazard(self, hazard):
            return np.expm1(hazard)

    monkeypatch.setitem(quantities.QUANTITIES, "odds", Odds)
    fit = aft(LUNG, lung)
    found = fit.get_prediction(lung[:3], times=200, quantity="odds").conf_int()
    alive = fit.get_prediction(lung[:3], times=200).conf_int()[:, ::-1]
    assert_allclose(found, 1 / alive - 1, rtol=1e-5)
    odds, alive = (fit.marginal("sex", times=200, quantity=name) for name in ("odds", "survival"))
    assert "odds at 200" in str(odds)
    assert_allclose(odds.estimates["ci_lower"], 1 / alive.estimates["ci_upper"] - 1)


def test_a_standardised_quantiles_limits_are_read_from_the_curves():
    """Lev+5FU's curve levels off above a half, and Kaplan-Meier's lower limit is 2,725 days."""
    fit = svcr("Surv(time, status) ~ rx", r_bridge.load_dataset("colon").query("etype == 2"))
    least = fit.marginal("rx", q=[0.45, 0.5]).estimates["ci_lower"].to_numpy()[-2:]
    assert_allclose(fit.marginal("rx", times=least).estimates["ci_lower"][-2:], [0.55, 0.5], 0.01)
    assert least[1] == pytest.approx(2725, rel=0.1)


@pytest.mark.parametrize(("model", "runs"), [("svcr", 40), ("aft", 120), ("two causes", 20)])
def test_conditional_limits_cover_with_few_events(model, runs):
    assert repeat(kinds._conditional, runs, model, 40, jobs=1).to_numpy().mean() > 0.89


def test_size_and_power_of_the_new_tests():
    null, other = (repeat(kinds._tests, 25, is_null, jobs=1) for is_null in (True, False))
    assert null.to_numpy().mean() < 0.12
    assert (other.mean() > 0.5).all()

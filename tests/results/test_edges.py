"""Answers at the edges: of time, of a tail, of a table's size and of what a file may keep."""

import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import r_bridge
from svcr_stats import aft, load, pool, svcr
from svcr_stats.penalised.rounds import FixedRidge, newton
from svcr_stats.samples.table import Table
from tests.truths import LUNG

TRANSPLANT = "Surv(futime, event, censored='censored') ~ sex"


@pytest.fixture(scope="module")
def risks():
    return svcr(TRANSPLANT, r_bridge.load_dataset("transplant"))


def test_one_cause_has_no_risk_of_its_own(risks):
    with pytest.raises(ValueError, match="cause='death'"):
        risks.causes["death"].marginal("sex", times=365, quantity="risk")


def test_every_cause_after_a_given_time(risks):
    asked = {"times": [10, 20], "given": 5, "quantity": "risk"}
    table = risks.marginal("sex", **asked).estimates
    one = risks.marginal("sex", cause="death", **asked).estimates
    assert_allclose(table.query("cause == 'death'")["estimate"], one["estimate"])
    assert risks.marginal("sex", times=[10, 20], given=5).estimates["se"].notna().all()


def test_a_loaded_fit_of_causes_asks_for_data(risks, tmp_path):
    risks.save(tmp_path / "risks")
    loaded = load(tmp_path / "risks")
    for call in (lambda: loaded.marginal("sex", times=9), lambda: loaded.validate(cause="death")):
        with pytest.raises((ValueError, AttributeError), match="loaded"):
            call()


@pytest.mark.parametrize("model", [svcr, aft])
def test_explain_an_interaction_wherever_the_zero_lies(model, lung):
    parts = []
    for zero in (0, 1950):
        rows = lung.assign(arm=lung["sex"] - 1, age=lung["age"] + zero)
        fit = model("Surv(time, status) ~ arm * age", rows)
        new = pd.DataFrame({"arm": [1, 0], "age": rows["age"].mean()})
        parts.append(fit.explain(new))
        effect = np.diff(fit.decision_function(new)).item()
        assert np.diff(parts[-1]["arm"]).item() == pytest.approx(effect, rel=1e-3)
    assert_allclose(parts[0]["arm"], parts[1]["arm"], atol=1e-3)


def test_aft_reads_rounded_times(r):
    rng = np.random.default_rng(0)
    life, age = 120 * rng.exponential(size=60_000), rng.integers(1, 25, 60_000)
    rows = pd.DataFrame({"t": np.minimum(np.ceil(life), age), "e": life <= age})
    fit, left = aft("Surv(t, e) ~ 1", rows), rows.query("not e")
    assert 1 / fit.scale == pytest.approx(1, abs=0.04)
    expected = fit.forecast(left, 12, "t").total["expected"].item()
    assert expected == pytest.approx(len(left) * -np.expm1(-0.1), rel=0.06)
    theirs = r("survreg(Surv(t, e) ~ 1, d)$scale", d=rows).item()
    assert aft("Surv(t, e) ~ 1", rows, rounding="none").scale == pytest.approx(theirs, rel=1e-5)


def test_a_polars_column_is_each_units_own_length(lung):
    rows = lung[["time", "status", "age", "sex"]][:50].assign(left=np.arange(50) + 10.0)
    fit, polars = svcr(LUNG, lung), pl.DataFrame(rows.to_dict("list"))
    theirs = fit.forecast(rows, "left", "time").total
    assert_allclose(fit.forecast(polars, polars["left"], "time").total, theirs)


def test_a_unit_is_alive_at_its_age_though_the_model_lets_times_be_negative(lung):
    for fit in (aft(LUNG, lung, "normal"), svcr(LUNG, lung, transform="identity")):
        assert fit.forecast(lung, within=0).total["expected"].item() == 0
        alive = fit.predict_survival(lung, [0, 100]).to_numpy()
        assert_allclose(fit.predict_risk(lung, 100), 1 - alive[:, 1] / alive[:, 0])


def test_the_far_tail_of_a_weibull_model():
    fit = aft("Surv(t) ~ 1", {"t": 10 * np.random.default_rng(0).weibull(3, 5000)})
    scale, shape, new = np.exp(fit.params.item()), 1 / fit.scale, pd.DataFrame(index=[0])
    left = integrate.quad(lambda t: np.exp((100 / scale) ** shape - (t / scale) ** shape), 100, 102)
    assert fit.predict_rmst(new, 200, given=100).item() - 100 == pytest.approx(left[0], rel=0.01)
    assert np.mean(fit.simulate(new, 4000, 0, given=100)) - 100 == pytest.approx(left[0], rel=0.06)


def test_the_hazard_at_the_origin_is_its_limit(lung):
    fit = aft(LUNG, lung, "exponential")
    assert_allclose(fit.predict_hazard(lung, 0).iloc[:, 0], np.exp(-fit.decision_function(lung)))


def test_a_pooled_test_of_one_slope_is_its_t_test(lung):
    rngs = map(np.random.default_rng, range(10))
    copies = [lung[:20].assign(x=lung["age"][:20] + rng.normal(0, 0.5, 20)) for rng in rngs]
    pooled = pool([svcr("Surv(time, status) ~ x", copy) for copy in copies])
    p = pooled.wald_test_terms().loc["x"].iloc[-1]
    assert p == pytest.approx(pooled.pvalues["x"], rel=1e-6)


def test_a_pooled_curve_is_tested(lung):
    rngs = map(np.random.default_rng, range(3))
    copies = [lung.assign(x=lung["age"] + rng.normal(0, 2, len(lung))) for rng in rngs]
    pooled = pool([svcr("Surv(time, status) ~ sex + s(x)", copy) for copy in copies])
    assert pooled.wald_test_terms().loc["s(x)"].notna().all()


def test_the_gap_is_large_until_the_fit_has_converged(lung):
    blocks = svcr(LUNG, lung).predictive_model.only.fit.blocks
    table, errors, coef = blocks.featured, blocks.working.errors, blocks.rounds.coef
    assert isinstance(table, Table)
    penalty = FixedRidge(blocks.rounds.penalty.ridge, False)
    early, late = (newton(table, errors, 0, coef + 1, penalty, most) for most in (1, 30))
    assert early.last.certificate.gap > 1e-3 > 1e-6 > late.last.certificate.gap


def test_a_large_forecast_is_worked_in_blocks(lung):
    fit, units = svcr(LUNG, lung), lung.sample(20_000, replace=True, random_state=0)
    tracemalloc.start()
    fit.forecast(units, np.arange(200) + 1.0, "time")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.35e9
    with pytest.raises(ValueError, match="limit"):
        fit.simulate(lung[:1], size=10**9)


def test_a_file_keeps_no_private_values(lung, tmp_path):
    ssn = np.where(np.arange(len(lung)) % 5, 123_456_000 + np.arange(len(lung)), np.nan)
    rows = lung.assign(ssn=ssn, v=np.where(lung["age"] > 60, "old", "young"))
    rows.loc[0, ["v", "time"]] = "a secret", np.nan
    formula = "Surv(time, status) ~ is.na(ssn) + as.numeric(factor(v))"
    (fit := svcr(formula, rows)).save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as file:
        text = file.read("model.json").decode()
    assert "123456" not in text
    assert "secret" not in text
    assert_allclose(load(tmp_path / "fit").predict(rows[1:]), fit.predict(rows[1:]))

"""The errors' tail, an unseen spread and the direction of rounding, against known truths."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose
from scipy import optimize, stats

import r_bridge
from benchmarks import shapes
from benchmarks.figures import repeat
from svcr_stats import SVCR, Interval, aft, load, svcr
from svcr_stats.distributions.family import LIGHTEST_TAIL, SplineDistribution
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.samples.table import Table
from tests.truths import mixed

ARM, BOTH = "Surv(time, status) ~ arm", {"arm": [0, 1]}


def words(fit):
    return " ".join(str(fit.summary()).split())


@given(st.floats(0.01, 1), st.floats(0.2, 5))
def test_without_knots_it_is_burrs_distribution(tail, slope):
    g = SplineDistribution(np.empty(0), 1.0, np.array([slope]), tail)
    burr, e = stats.burr12(slope, 1 / tail, scale=(2**tail - 1) ** (-1 / slope)), np.r_[-3:2:9j]
    assert_allclose(g.logsf(e), burr.logsf(np.exp(e)), rtol=1e-7)
    assert_allclose(g.logcdf(e), np.log(-np.expm1(burr.logsf(np.exp(e)))), rtol=1e-6, atol=1e-12)
    assert_allclose(g.logpdf(e), burr.logpdf(np.exp(e)) + e, rtol=1e-7, atol=1e-9)
    assert_allclose(g.ppf(np.r_[0.01, 0.5, 0.9]), np.log(burr.ppf([0.01, 0.5, 0.9])), atol=1e-8)


def test_the_lightest_tail_is_weibulls():
    g = SplineDistribution(np.empty(0), 1.0, np.ones(1), LIGHTEST_TAIL)
    e = np.array([-800, -30, 0, 2])
    assert_allclose(g.logsf(e), -np.log(2) * np.exp(e), rtol=1e-3)
    assert_allclose(g.logcdf(e[:2]), np.log(np.log(2)) + e[:2], atol=1e-3)
    assert np.isfinite(g.logpdf(np.array([1e4]))).all()


@pytest.mark.parametrize("bent", [False, True])
@pytest.mark.parametrize("tail", [0.01, 0.6])
def test_the_likelihood_under_every_kind_of_censoring_and_late_entry(bent, tail):
    X, lower, upper = mixed(60)
    entry = np.where(np.arange(60) % 3, 0, np.exp(lower - 0.5))
    fit = SVCR(Interval(np.exp(lower), np.exp(upper)), X, entry=entry).fit(transform="log")
    found = Estimator(Table.of(fit.sample, np.arange(2))).fit(bent=bent, spread=np.arange(2))
    model, params = found.model, found.params
    model.split(params)[3][:] = tail
    numeric = optimize.approx_fprime(params, lambda p: model.evaluate(p).value, 1e-7)
    assert_allclose(model.evaluate(params).gradient, numeric, atol=2e-3, rtol=1e-4)
    # The slopes' information is their Hessian on a bent scale, where v is linear in them.
    slopes = optimize.approx_fprime(params, lambda p: model.evaluate(p).gradient[:3], 1e-7)[:, :3]
    if bent:
        assert_allclose(model.evaluate(params).information[:3, :3], -slopes, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["exponential", "Weibull 0.7", "log-normal 1"])
def test_the_mean_of_forty_lives(name):
    found = repeat(shapes._mean, 60, name, 40, jobs=1)
    assert found["ratio"].median() == pytest.approx(1, abs=0.1)
    assert found["covers"].mean() >= 0.88


def test_a_tail_with_no_mean_is_marked():
    assert repeat(shapes._mean, 10, "log-logistic 0.8", 2000, jobs=1)["marked"].all()


@pytest.mark.parametrize("baseline", shapes.BASELINES)
def test_proportional_hazards(baseline):
    found = repeat(shapes._hazards, 6, baseline, 5000, jobs=1)
    assert_allclose(found[["early", "late"]].mean(), 1, atol=0.05)
    assert found["named"].all()


@pytest.mark.parametrize("lazily", [False, True])
def test_a_hazard_ratio_on_flchain_is_coxs(lazily, tmp_path):
    rows = r_bridge.load_dataset("flchain").query("futime > 0")[["futime", "death", "age", "kappa"]]
    fit = svcr(
        "Surv(futime, death) ~ age + log(kappa)", dd.from_pandas(rows, 3) if lazily else rows
    )
    cox = CoxPHFitter().fit(rows.assign(kappa=np.log(rows.kappa)), "futime", "death")
    fit.save(tmp_path / "fit")
    for each in (fit, load(tmp_path / "fit")):
        found = each.predict_cumulative_hazard({"age": [70, 80], "kappa": 1}, [300, 4500])
        assert_allclose(np.log(found.iloc[1] / found.iloc[0]), 10 * cox.params_["age"], rtol=0.06)
        assert "model: proportional hazards" in words(each)


def test_proportional_odds_keep_their_name():
    rng = np.random.default_rng(0)
    x, grid = rng.normal(size=4000), shapes.GRID
    time = np.interp(np.exp(rng.logistic(size=4000) - 1.5 * x), shapes.BASELINES["bathtub"], grid)
    assert "model: proportional odds" in words(svcr("Surv(time) ~ x", {"time": time, "x": x}))


def test_limits_on_a_median_allow_for_a_spread_that_was_missed():
    found = repeat(shapes._spread, 60, "normal", 600, 1.5, 0.0, jobs=1)
    assert (found[["arm 0", "arm 1", "marginal"]].mean() >= 0.88).all()


def test_only_limits_beyond_follow_up_allow_for_it():
    rng, arm = np.random.default_rng(0), np.arange(600) % 2
    time = rng.lognormal(size=600)
    fit = svcr(ARM, {"time": np.minimum(time, 0.6), "status": time < 0.6, "arm": arm})
    times = [0.1, 0.59, 1, 3]
    doubted, sure = (
        each.get_prediction(BOTH, times=times).summary_frame()["se"].to_numpy().reshape(2, 4)
        for each in (fit, fit.fit(spread="constant"))
    )
    assert_allclose(doubted[:, :2], sure[:, :2], rtol=0.02)
    assert np.all(doubted[:, 2:] > 1.01 * sure[:, 2:])
    assert fit.quantile == pytest.approx(np.mean(time < 0.6), abs=0.04)
    assert f"as far as the {fit.quantile:.0%} quantile" in words(fit)
    assert svcr("Surv(time) ~ arm", {"time": time, "arm": arm}).quantile == 0.5


@pytest.mark.parametrize("seed", range(3))
def test_recoding_an_interaction_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(0, 2, (2, 1500))
    time = rng.weibull(np.where(a * b, 0.8, 1.5))
    rows = pd.DataFrame({"time": np.minimum(time, 0.8), "status": time < 0.8, "a": a, "b": b})
    flipped = rows.assign(a=1 - a, b=1 - b)
    one, other = (svcr("Surv(time, status) ~ a * b", each) for each in (rows, flipped))
    assert list(one.scale_table().index) == list(other.scale_table().index)
    assert_allclose(one.predict_risk(rows, 0.1), other.predict_risk(flipped, 0.1), atol=0.004)
    statistics = (fit.test_constancy().loc["a:b", "statistic"] for fit in (one, other))
    assert_allclose(*statistics, rtol=0.02)


def test_cutting_follow_up_leaves_the_quantile_alone():
    rows = r_bridge.load_dataset("rotterdam")
    rows = rows.assign(start=0.0, stop=2 * np.ceil(rows.dtime / 730.5))
    late = rows.stop > 1.2
    first = rows.assign(stop=np.minimum(rows.stop, 1.2), death=rows.death * ~late)
    pieces = pd.concat([first, rows[late].assign(start=1.2)], ignore_index=True)
    for cut in (3.2, 5.2):
        late = (pieces.start < cut) & (pieces.stop > cut)
        first = pieces.assign(stop=pieces.stop.mask(late, cut), death=pieces.death * ~late)
        pieces = pd.concat([first, pieces[late].assign(start=cut)], ignore_index=True)
    rng, formula = np.random.default_rng(0), "Surv(start, stop, death) ~ age + size + nodes + noise"
    whole, parted = (
        svcr(formula + " + cluster(pid)", each.assign(noise=rng.normal(size=len(each))))
        for each in (rows, pieces)
    )
    assert whole.quantile < 0.5
    assert parted.quantile == pytest.approx(whole.quantile, abs=0.01)
    assert np.all(np.abs((parted.params - whole.params) / whole.bse)[1:-1] < 0.3)
    risks = (fit.predict_risk(rows.assign(noise=0), 6, hold=True) for fit in (whole, parted))
    assert_allclose(*risks, atol=0.003)


@pytest.mark.parametrize("way", shapes.WAYS)
def test_limits_hold_whichever_way_times_were_rounded(way):
    assert repeat(shapes._rounded, 25, "Weibull 1.5, scale 3", way, 1500, jobs=1).mean().min() > 0.8


@pytest.mark.parametrize(("way", "said"), [("down", "down:"), ("nearest", "to the nearest:")])
def test_many_rows_show_the_way(way, said):
    rows = {"time": shapes.WAYS[way](3 * np.random.default_rng(0).weibull(1.5, 20_000))}
    for fit in (svcr("Surv(time) ~ 1", rows), aft("Surv(time) ~ 1", rows)):
        assert f"read as rounded {said}" in words(fit)
        assert fit.predict().iloc[0] == pytest.approx(3 * np.log(2) ** (1 / 1.5), rel=0.02)


@pytest.mark.parametrize(("way", "after"), [("up", 0), ("nearest", 0.5), ("down", 1)])
@pytest.mark.parametrize("n", [7, 400])
def test_rounding_as_given_is_survregs_fit_to_the_bounds(r, way, after, n):
    time = 0.25 * np.ceil(np.random.default_rng(1).weibull(2, n) * 20)
    rows = pd.DataFrame({"time": time, "lower": time - 0.25 * (1 - after), "x": np.arange(n) % 2})
    code = "coef(survreg(Surv(pmax(lower, 1e-9), lower + 0.25, type = 'interval2') ~ x, d))"
    assert_allclose(aft("Surv(time) ~ x", rows, rounding=way).params, r(code, d=rows), atol=1e-5)
    written = svcr('Surv(lower, lower + 0.25, type="interval2") ~ x', rows)
    for data in (rows, dd.from_pandas(rows, 2)):
        assert_allclose(svcr("Surv(time) ~ x", data, rounding=way).params, written.params, 1e-3)


def test_no_rounding_takes_ties_as_exact():
    rows = {"time": np.ceil(8 * np.random.default_rng(0).weibull(2, 300))}
    fit = svcr("Surv(time) ~ 1", rows)
    assert "Ties:" in words(fit)
    assert "Ties:" not in words(fit.fit(rounding="none"))
    with pytest.raises(ValueError, match="rounding"):
        fit.fit(rounding="down", debias=False)


@pytest.mark.parametrize(("way", "rounded"), [("down", np.floor), ("nearest", np.round)])
def test_validation_reads_rounded_times_as_the_fit_does(way, rounded):
    rng = np.random.default_rng(5)
    x = rng.normal(size=4000)
    times = 5 * rng.weibull(1.5, 4000) * np.exp(0.4 * x)
    fit = svcr("Surv(time) ~ x", {"time": rounded(times), "x": x}, rounding=way)
    ratios = fit.validate(times=[2, 3]).table.loc["observed_over_expected", "estimate"]
    assert np.abs(ratios - 1).max() < 0.08

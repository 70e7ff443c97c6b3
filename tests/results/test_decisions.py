"""Risks, forecasts, reasons, means and draws, against closed forms and simulation."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import r_bridge
from benchmarks import fleets, histories
from svcr_stats import ExtrapolationWarning, aft, datasets, load, plots, svcr
from svcr_stats.predictions.counts import count_interval

LUNG = "Surv(time, status) ~ age + sex"
quietly = pytest.mark.filterwarnings("ignore::svcr_stats.ExtrapolationWarning")


@pytest.fixture(scope="module")
def fleet():
    records = fleets.fleet(1, "bathtub", 0.05, 30_000)
    return svcr(fleets.FORMULA, records), records[~records["failed"]]


@pytest.fixture(scope="module")
def competing():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=800), rng.integers(2, size=800)
    rows = histories.competing(rng, x, arm).assign(x=x, arm=arm)
    return svcr('Surv(stop, cause, censored="alive") ~ x + arm', rows), rows


def test_a_risk_is_weibulls(lung):
    fit = aft(LUNG, lung)
    life = stats.weibull_min(1 / fit.scale, scale=np.exp(fit.decision_function()))
    expected = 1 - life.sf(lung.time + 90) / life.sf(lung.time)
    shuffled = lung.time.sample(frac=1, random_state=0)
    for age in ("time", "time * 1", shuffled, lung.time.to_numpy()):
        assert_allclose(fit.predict_risk(lung, within=90, given=age), expected, rtol=1e-10)
    assert_allclose(fit.predict_risk(within=1e-9), life.cdf(1e-9), rtol=1e-8)
    lazy = fit.predict_risk(dd.from_pandas(lung, 3), within=90, given="time")
    assert_allclose(lazy.compute(), expected, rtol=1e-10)
    table = fit.get_prediction(lung, within=90, given="time").summary_frame()
    assert ((table["ci_lower"] < expected) & (expected < table["ci_upper"])).all()


def test_a_causes_risk_is_the_integral_of_its_hazard(competing):
    fit, rows = competing
    risks = {c: fit.predict_risk(rows, within=0.5, given="stop", cause=c) for c in fit.causes}
    assert_allclose(sum(risks.values()), fit.predict_risk(rows, within=0.5, given="stop"))
    for k in (0, 1, 2):
        row, age = rows[k : k + 1], rows["stop"][k]
        times = np.linspace(age, age + 0.5, 401)
        rate = fit.predict_hazard(row, times, cause="relapse") * fit.predict_survival(
            row, times, age
        )
        assert_allclose(risks["relapse"][k], integrate.simpson(rate.iloc[0], x=times), rtol=2e-3)
    with pytest.raises(ValueError, match="every cause"):
        fit.causes["relapse"].predict_risk(rows, within=1)


def test_an_exponential_forecast_by_hand(lung):
    """The rate is d / exposure, and its log has the variance 1 / d."""
    deaths, fit = lung.status.sum(), aft("Surv(time, status) ~ 1", lung, dist="exponential")
    rate = deaths / lung.time.sum()
    found = fit.forecast(pd.DataFrame({"n": [300, 200]}), 50, given=100, weights="n").table.iloc[0]
    risk, margin = -np.expm1(-50 * rate), 1.96 / np.sqrt(deaths)
    assert_allclose(found["expected"], 500 * risk, rtol=1e-6)
    ends = -500 * np.expm1(-50 * rate * np.exp([-margin, margin]))
    assert_allclose(found[["ci_lower", "ci_upper"]], ends, rtol=0.002)
    rng = np.random.default_rng(0)
    counts = rng.binomial(500, -np.expm1(-50 * rng.gamma(deaths, rate / deaths, 200_000)))
    assert_allclose(found[["pi_lower", "pi_upper"]], np.quantile(counts, [0.025, 0.975]), atol=1)


def test_limits_stay_in_order_as_a_risk_nears_one():
    fit = aft("Surv(time, status) ~ I(1000 / (temp + 273))", r_bridge.load_dataset("imotor"))
    units, lengths = pd.DataFrame({"temp": [220] * 5}), [100, 300, 700, 1000, 2000]
    table = fit.forecast(units[:1], lengths, 528, weights=1000).table
    assert table["ci_lower"].is_monotonic_increasing
    assert (table["pi_lower"] <= table["ci_lower"] + 0.5).all()
    each = fit.get_prediction(units, within=lengths, given=528).summary_frame()
    # A total's limits are symmetric in the log of its cumulative hazard.
    ahead = {"times": np.add(lengths, 528), "given": 528, "quantity": "cumulative_hazard"}
    frame = fit.get_prediction(units[:1], **ahead).summary_frame()
    hazard, se = frame["cumulative_hazard"], frame["se"]
    least = hazard * np.exp(-1.959964 * se / hazard)
    assert_allclose(-1000 * np.expm1(-least), table["ci_lower"], rtol=1e-3)
    own = fit.forecast(units.assign(left=lengths), "left", 528).total
    assert_allclose(own["expected"], each["risk"].sum())


@quietly
def test_a_mean_is_no_less_than_the_restricted_one():
    fit = svcr("Surv(hours, status) ~ 1", r_bridge.load_dataset("genfan"))
    whole, restricted = (
        fit.get_prediction({"a": [1]}, **asked).summary_frame()
        for asked in ({"quantity": "mean"}, {"horizon": fit.follow_up})
    )
    assert whole["ci_lower"][0] == restricted["ci_lower"][0] > 5000


def test_ages_before_the_first_entry_are_extrapolated(lung):
    fit = svcr("Surv(age, age + time / 365, status) ~ 1", lung)
    found = fit.forecast(pd.DataFrame({"age": [20, 60]}), 1, "age", by="age").table
    assert found["extrapolated"].tolist() == [1, 0]


@given(st.integers(1, 3000), st.floats(0.001, 0.999))
def test_a_count_with_a_known_risk_is_binomial(size, risk):
    moments = np.array([size * risk]), np.array([size * risk * (1 - risk)]), np.array([size])
    found = count_interval(*moments, 0.05)
    assert_allclose(np.ravel(found), stats.binom.interval(0.95, size, risk))


def test_weights_and_groups_count_units(fleet):
    fit, units = fleet[0], fleet[1][:300].assign(n=lambda d: np.arange(300) % 4)
    weighted = fit.forecast(units, [1, 3], "age", by="coastal", weights="n")
    repeated = fit.forecast(units.loc[units.index.repeat(units.n)], [1, 3], "age", by=["coastal"])
    pd.testing.assert_frame_equal(weighted.table, repeated.table, rtol=1e-6)
    alone = fit.forecast(units[units.coastal], [1, 3], "age", weights="n").table
    assert_allclose(weighted.table[2:].drop(columns="coastal"), alone, rtol=1e-6)
    labels = np.where(units.coastal, "coast", None)
    assert fit.forecast(units, 1, "age", by=labels).table["units"].sum() == 300


def test_some_rows_give_the_errors_of_all(fleet, monkeypatch):
    fit, units = fleet

    def widths():
        made = fit.forecast(units, [1, 5], "age", by=units.index % 7)
        return pd.concat([made.total, made.table]).eval("ci_upper - ci_lower")

    quick = widths()
    monkeypatch.setattr("svcr_stats.predictions.fleet._GRADIENT_ROWS", 10**6)
    assert_allclose(quick, widths(), rtol=0.03)


def test_a_new_site_shares_its_risk():
    records = fleets.fleet(0, "constant", 0.2, 6000, sites=60)
    fit = svcr("Surv(entry, age, failed) ~ frailty(site)", records)
    units = pd.DataFrame({"site": [99] * 5000})
    found = fit.forecast(units, 1, 10).table.iloc[0]
    spread = np.exp(stats.norm(-(fleets.SITE_SD**2) / 2, fleets.SITE_SD).interval(0.95))
    assert_allclose(found["pi_upper"] / found["expected"], spread[1], rtol=0.25)
    assert found["pi_lower"] / found["expected"] < 1.25 * spread[0]
    apart = fit.forecast(units.assign(site=np.arange(5000) + 99), 1, 10).table.iloc[0]
    assert apart["pi_upper"] < 1.3 * apart["expected"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"given": "wt.loss"}, "14 units lack a covariate or their age"),
        ({"given": "years"}, "no column 'years'"),
        ({"within": -1}, "within must be"),
        ({"weights": "-age"}, "weights that count"),
        ({"cause": "a"}, "competing risks"),
    ],
)
def test_a_forecast_refuses(lung, changes, words):
    with pytest.raises(ValueError, match=words):
        svcr(LUNG, lung).forecast(lung, **{"within": 30} | changes)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("age * sex + factor(ph.ecog) + offset(wt.loss / 100)", {}),
        ("s(age) + s(wt.loss, ph.karno) + strata(sex) + frailty(inst)", {}),
        ("age + sex + factor(ph.ecog) + wt.loss + meal.cal", {"kernel": "auto", "missing": "mean"}),
        ("age + sex + wt.loss + ph.karno", {"kernel": "rbf", "C": 1}),
        ("1", {}),
    ],
)
def test_the_parts_sum_to_the_prediction(lung, tmp_path, right, options):
    fit = svcr("Surv(time, status) ~ " + right, lung, **options)
    fit.save(tmp_path / "fit")
    parts = load(tmp_path / "fit").explain(lung)
    total = parts.sum(axis=1, skipna=False) + parts.attrs["constant"]
    assert_allclose(total.astype(float), fit.decision_function(lung), atol=1e-8, rtol=0)


def test_the_parts_are_the_true_ones():
    """A curve, a line, nothing, and a pair."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (3000, 5)), columns=list("abcde"))
    true = pd.DataFrame({"a": data.a**2 - 1 / 3, "b": data.b / 2, "c": 0, "d": 0, "e": 0})
    true["d:e"] = data.d * data.e
    data["y"] = true.sum(axis=1) + 0.1 * rng.normal(size=3000)
    assert ((svcr("y ~ .", data, kernel="auto").explain() - true).std() < 0.04).all()
    lines = svcr("y ~ a + b", data)
    expected = (data[["a", "b"]] - data[["a", "b"]].mean()) * lines.params[1:]
    assert_allclose(lines.explain(dd.from_pandas(data, 2)).compute(), expected, atol=1e-12)


@quietly
@pytest.mark.parametrize(
    ("dist", "mean"),
    [
        ("weibull", lambda f, s: np.exp(f) * special.gamma(1 + s)),
        ("exponential", lambda f, s: np.exp(f)),
        ("lognormal", lambda f, s: np.exp(f + s**2 / 2)),
        ("loglogistic", lambda f, s: np.exp(f) / np.sinc(s)),
        ("normal", lambda f, s: f),
    ],
)
def test_the_mean_has_its_closed_form(lung, dist, mean):
    fit = aft(LUNG, lung, dist=dist)
    assert_allclose(fit.predict_mean(), mean(fit.decision_function(), fit.scale), rtol=1e-9)


@quietly
@pytest.mark.parametrize("scale", [0.99, 1.01])
def test_a_log_logistic_mean_ends_at_a_scale_of_one(lung, scale):
    power = scale / aft(LUNG, lung, dist="loglogistic").scale
    fit = aft(LUNG, lung.assign(time=lung.time**power), dist="loglogistic")
    expected = np.exp(fit.decision_function()) / np.sinc(fit.scale) if scale < 1 else np.inf
    assert_allclose(fit.predict_mean(), expected, rtol=1e-6)


@quietly
def test_remaining_life_is_the_area_under_the_curve(lung, competing):
    memoryless = aft("Surv(time, status) ~ 1", lung, dist="exponential")
    table = memoryless.get_prediction(lung[:2], quantity="mean", given=[50, 4000]).summary_frame()
    assert_allclose(table["remaining"], lung.time.sum() / lung.status.sum(), rtol=1e-6)
    assert_allclose(table["se"] / table["remaining"], lung.status.sum() ** -0.5, rtol=1e-3)
    bent = svcr(LUNG, lung, transform="learned"), lung[:1], 200
    for fit, row, age in (bent, (competing[0], competing[1][:1], 0.5)):
        times = np.geomspace(age, age * 1e6, 4001)
        area = integrate.simpson(fit.predict_survival(row, times, age).iloc[0], x=times)
        assert_allclose(fit.predict_mean(row, given=age), age + area, rtol=1e-4)


def test_a_mean_that_the_data_do_not_show_is_marked(lung):
    fit, men = aft(LUNG, lung), lung[:1]
    fit.predict_mean(men)  # with no warning
    with pytest.warns(ExtrapolationWarning, match="For 1 of 1 rows"):
        mean = fit.predict_mean(men, given=800).item()
    table = fit.get_prediction(lung.loc[[0, 0]], quantity="mean", given=[0, 800]).summary_frame()
    assert table["extrapolated"].tolist() == [False, True]
    unseen = (mean - fit.predict_rmst(men, given=800).item()) / (mean - 800)
    assert_allclose(table["unseen"].iloc[1], unseen, atol=0.003)


def test_draws_follow_the_curve(lung, competing):
    fit = svcr(LUNG + " + frailty(inst)", lung, transform="learned")
    for age in (None, 300):
        draws = fit.simulate(lung[:1], size=20_000, seed=0, given=age).iloc[0]

        def curve(times, age=age):
            return 1 - fit.predict_survival(lung[:1], times, age).iloc[0].to_numpy()

        assert stats.kstest(draws, curve).pvalue > 0.01
    assert fit.simulate(seed=1).equals(fit.simulate(seed=1))
    assert not fit.simulate().equals(fit.simulate())
    risks, rows = competing
    draws = risks.simulate(rows[:3], size=20_000, seed=0)
    seen = ((draws["time"] <= 1) & (draws["cause"] == "relapse")).mean(axis=1)
    assert_allclose(seen, risks.predict_cif(rows[:3], 1, "relapse")[1], atol=0.01)


def test_weibull_paper_is_straight_and_holds_the_data(lung):
    fit = aft("Surv(time, status) ~ 1", lung)
    points, line, _ = plots.weibull(fit).lines
    slopes = np.diff(line.get_ydata()) / np.diff(np.log(line.get_xdata()))
    assert_allclose(slopes, 1 / fit.scale, rtol=1e-8)
    curve = KaplanMeierFitter().fit(lung.time, lung.status)
    middles = (
        curve.predict(points.get_xdata() - 0.5).to_numpy() + curve.predict(points.get_xdata())
    ) / 2
    assert_allclose(points.get_ydata(), np.log(-np.log(middles)))


def test_weibull_paper_takes_visits_and_late_entry(fleet):
    visits = datasets.simulate(2000, censoring="visits", seed=0)
    for fit in (svcr("Interval(lower, upper) ~ x1 + x2", visits, transform="log"), fleet[0]):
        points, line, _ = plots.weibull(fit).lines
        gaps = np.interp(points.get_xdata(), *line.get_data()) - points.get_ydata()
        assert np.median(np.abs(gaps)) < 0.15


@pytest.mark.parametrize(("size", "is_known"), [(19, False), (20, True)])
def test_a_large_group_is_drawn_with_its_own_effect(size, is_known):
    rng, site = np.random.default_rng(0), np.arange(40 * size) // size
    data = pd.DataFrame({"site": site, "t": rng.exponential(np.exp(site % 2 * 2.0)), "e": 1})
    ax = plots.weibull(svcr("Surv(t, e) ~ frailty(site)", data), data["site"] % 2)
    poor, good = (np.interp(1, *line.get_data()) for line in ax.lines[1:4:2])
    assert poor - good == pytest.approx(2 * is_known, abs=0.4)


def test_the_bars_are_the_time_ratios(lung):
    fit = svcr(LUNG, lung)
    ax = plots.explanation(fit, {"age": 90, "sex": 2})
    logs = (np.array([90, 2]) - lung[["age", "sex"]].mean()) * fit.params[1:]
    assert [t.get_text() for t in ax.get_yticklabels()] == ["age = 90", "sex = 2", "all together"]
    assert_allclose([1 + bar.get_width() for bar in ax.patches], np.exp([*logs, logs.sum()]))

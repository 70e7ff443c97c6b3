"""Heavily tied values are read as the intervals that the user could have written."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from svcr_stats import datasets, svcr
from tests.truths import BOUNDED, LUNG

TIMED = "Surv(time, status) ~ x1 + x2"


@pytest.fixture
def data():
    whole = datasets.simulate(400, censoring="none")
    return whole.assign(time=np.minimum(whole.time, 6), status=whole.time < 6)


def same(fit, written, words):
    assert_allclose(fit.params, written.params, rtol=1e-6)
    assert_allclose(fit.bse, written.bse, rtol=1e-5)
    assert words in " ".join(str(fit.summary()).split())


def as_intervals(data, lower, upper):
    ends = {"lower": np.where(data.status, lower, 6), "upper": np.where(data.status, upper, np.inf)}
    return svcr(BOUNDED, data.assign(**ends))


def test_rounded_up(data):
    up = np.ceil(data.time)
    fit = svcr(TIMED, data.assign(time=up))
    same(fit, as_intervals(data, up - 1, up), "rounded up: intervals 1 wide")
    assert fit.data.by_kind[0] == data.status.sum()
    assert_allclose(svcr(TIMED, data.assign(time=up * 0.1)).params[1:], fit.params[1:], rtol=1e-6)


def test_completed_years_begin_at_zero(data):
    down = np.floor(data.time)
    fit = svcr(TIMED, data.assign(time=down), rounding="down")
    same(fit, as_intervals(data, down, down + 1), "rounded down")
    assert np.all(np.abs(fit.fit(rounding="auto").params - fit.params) < fit.bse)


def test_a_stray_zero_does_not_shift_the_rest(data):
    up = np.ceil(data.time).where(data.index != data.time.idxmin(), 0)
    written = as_intervals(data, np.maximum(up - 1, 0), np.maximum(up, 1))
    same(svcr(TIMED, data.assign(time=up)), written, "rounded up")


def test_visits_at_uneven_times(data):
    visits = np.array([0, 0.25, 0.5, 1, 2, 6])
    at = np.searchsorted(visits, data.time)
    fit = svcr(TIMED, data.assign(time=visits[at]))
    same(fit, as_intervals(data, visits[at - 1], visits[at]), "between recorded values")


def test_a_measurement_is_rounded_to_the_nearest(data):
    data["y"] = np.log(data.true_time).round()
    same(svcr("y ~ x1 + x2", data), svcr("Interval(y - 0.5, y + 0.5) ~ x1 + x2", data), "nearest")


def test_counts_are_repeated_rows(data):
    data = data.assign(time=np.ceil(data.time), x1=data.x1 > 0, x2=data.x2 > 0)
    grouped = data.value_counts(["time", "status", "x1", "x2"]).reset_index()
    same(svcr(TIMED, grouped, weights="count"), svcr(TIMED, data), "rounded up")


def test_light_ties_copies_and_the_papers_estimator_stay_exact(data, lung):
    copies = pd.concat([data[:30]] * 20)
    paper = svcr(TIMED, data.assign(time=np.ceil(data.time)), debias=False)
    for fit in (svcr(LUNG, lung), svcr(TIMED, copies), paper):
        assert "Ties:" not in str(fit.summary())


YEARS = "Surv(years, cens) ~ horTh + log(pnodes)"
CUT = "Surv(start, years, cens) ~ horTh + log(pnodes)"


@pytest.fixture
def gbsg2():
    whole = datasets.load_gbsg2()
    return whole.assign(years=np.ceil(whole.time / 365.25), id=whole.index)


def close(fit, clean, within=0.1):
    """In standard errors."""
    names = clean.params.index[1:]
    assert_allclose(((fit.params - clean.params) / clean.bse)[names], 0, atol=within)
    assert_allclose(fit.bse[names], clean.bse[names], rtol=within)


@pytest.mark.parametrize(("stray", "copies"), [(0.9, 1), (0.9, 4), (0.5, 1), (0.999, 1)])
def test_a_stray_does_not_narrow_its_neighbours(gbsg2, stray, copies):
    clean = svcr(YEARS, gbsg2)
    assert_allclose([clean.params.iloc[1], clean.bse.iloc[1]], [0.39, 0.11], atol=0.01)
    gbsg2.loc[gbsg2.query("years == 1 and cens == 1").index[:copies], "years"] = stray
    close(svcr(YEARS, gbsg2), clean, 1e-4)


def test_a_fifth_of_many_events_known_to_the_day():
    rng, whole = np.random.default_rng(0), datasets.simulate(30_000, censoring="none")
    days = np.minimum(np.ceil(whole.time * 365), 6 * 365)
    time = np.where(rng.random(len(whole)) < 0.2, days, np.ceil(days / 365) * 365)
    fit = svcr(TIMED, whole.assign(time=time, status=whole.time < 6))
    assert_allclose(fit.params[1:], [1, -0.5], atol=0.025)


def test_an_event_at_zero_is_not_squeezed_by_a_stray(data):
    down = np.floor(data.time)
    strayed = down.where(data.index != data.time.idxmin(), 0.01)
    close(svcr(TIMED, data.assign(time=strayed)), svcr(TIMED, data.assign(time=down)), 1e-4)


def from_dates(steps, months):
    """Whole steps of so many months, as the days between two dates."""
    starts = pd.date_range("2015-01-01", periods=len(steps), freq="3D").to_series()
    ends = [s + pd.DateOffset(months=months * int(k)) for s, k in zip(starts, steps, strict=True)]
    return (pd.Series(ends, starts.index) - starts).dt.days.to_numpy()


@pytest.mark.parametrize(
    "blurred",
    [
        lambda steps, rng: from_dates(steps, 1),
        lambda steps, rng: from_dates(steps, 12),
        lambda steps, rng: 365 * steps + rng.integers(-1, 2, len(steps)),
        lambda steps, rng: 182 * steps + rng.normal(0, 4, len(steps)),
        lambda steps, rng: steps + rng.normal(0, 1e-9, len(steps)),
        lambda steps, rng: steps + rng.normal(0, 1e-5, len(steps)),
    ],
    ids=["months", "leap years", "a day", "a week", "round-off", "jitter"],
)
@pytest.mark.parametrize("lazily", [False, True])
def test_blurred_heaps(gbsg2, blurred, lazily):
    rows = gbsg2.assign(years=blurred(gbsg2.years.to_numpy(), np.random.default_rng(0)))
    close(svcr(YEARS, dd.from_pandas(rows, 3) if lazily else rows), svcr(YEARS, gbsg2), 0.05)


def test_tight_lives_at_three_stresses_are_not_heaps():
    stress = np.repeat([1.0, 2, 3], 40)
    time = 100 * stress * np.exp(np.random.default_rng(0).normal(0, 0.005, 120))
    fit = svcr("Surv(time) ~ log(stress)", {"time": time, "stress": stress})
    assert "Ties:" not in str(fit.summary())
    assert_allclose(fit.params.iloc[1], 1, atol=0.03)


@given(st.integers(0, 10**6), st.sampled_from([30, 200, 3000]), st.floats(0.02, 3))
@settings(max_examples=60)
def test_exact_times_are_never_heaped(seed, n, scale):
    rng = np.random.default_rng(seed)
    time = np.exp(scale * rng.standard_normal(n) + 5 * (rng.random(n) < seed % 3 / 4))
    assert "Ties:" not in str(svcr("Surv(time) ~ 1", {"time": time}).summary())


def test_the_reading_opens_smoothly_as_ties_grow():
    """Across the least and the greatest share of ties at which it changes."""
    whole = datasets.simulate(5000, censoring="none")
    fits = [
        svcr(TIMED, whole.assign(time=np.ceil(whole.time / step)))
        for step in np.geomspace(0.015, 0.08, 25)
    ]
    words = ["".join(re.findall("often|heavily", str(fit.summary()))) for fit in fits]
    assert (words[0], "often" in words, words[-1]) == ("", True, "heavily")
    slopes = [fit.params["x1"] for fit in fits]
    assert np.abs(np.diff(slopes)).max() < fits[0].bse["x1"]


@pytest.mark.parametrize("direction", [np.ceil, np.floor])
def test_each_cause_has_its_own_reading(direction):
    rng, n = np.random.default_rng(0), 6000
    x = rng.standard_normal(n)
    relapse, death = 2 * np.exp(0.5 * x) * rng.weibull(1.3, n), 6 * rng.weibull(1.5, n)
    cause = np.where(np.minimum(relapse, death) > 6, 0, np.where(relapse < death, 1, 2))
    days = np.choose(cause, [6 * 365, 365 * direction(relapse), np.ceil(365 * death)])
    fit = svcr("Surv(days, cause, censored=0) ~ x", {"days": days, "cause": cause, "x": x})
    assert_allclose(fit.params[1, "x"], 0.5, atol=0.04)
    assert ["Ties:" in str(each.summary()) for each in fit.causes.values()] == [True, False]


@pytest.mark.parametrize("subjects", ["", " + cluster(id)"])
@pytest.mark.parametrize("noise", ["", " + noise"])
@pytest.mark.parametrize("lazily", [False, True])
def test_a_cut_inside_a_step(gbsg2, subjects, noise, lazily):
    pieces = [gbsg2.assign(start=0, years=0.75, cens=0), gbsg2.assign(start=0.75)]
    rows = pd.concat(pieces, ignore_index=True)
    rows["noise"] = np.random.default_rng(0).standard_normal(len(rows))
    fit = svcr(CUT + noise + subjects, dd.from_pandas(rows, 3) if lazily else rows)
    close(fit, svcr(YEARS, gbsg2), 0.2)


def test_a_change_that_only_survivors_have_is_no_effect():
    """Treatment starts at a known time, if the subject is alive, and deaths are in whole years."""
    rng, n = np.random.default_rng(0), 8000
    death, begins = 2.5 * rng.weibull(1.2, n), rng.exponential(2, n)
    whole = pd.DataFrame({"id": range(n), "stop": np.ceil(death).clip(max=5), "dead": death < 5})
    is_treated = begins < np.minimum(death, 5)
    before = whole.assign(start=0.0, treated=0, stop=whole.stop.mask(is_treated, begins))
    before["dead"] &= ~is_treated
    rows = pd.concat([before, whole.assign(start=begins, treated=1)[is_treated]])
    fit = svcr("Surv(start, stop, dead) ~ treated + cluster(id)", rows)
    assert abs(fit.tvalues["treated"]) < 2


@pytest.mark.parametrize("seed", range(3))
def test_limits_widen_where_events_lie_before_the_first_bound(seed):
    rng, arm = np.random.default_rng(seed), np.arange(3000) % 2
    time = np.where(rng.random(3000) < 0.15 + 0.25 * arm, 0.6 * rng.weibull(1.2, 3000), np.inf)
    rows = pd.DataFrame({"arm": arm, "t": np.minimum(time, 6), "e": time < 6})
    exact = svcr("Surv(t, e) ~ arm", rows)
    width = np.ptp(exact.conf_int().loc["arm"])
    for step in (1, 2):
        fit = svcr(f"Surv(ceiling(t / {step}) * {step}, e) ~ arm", rows)
        low, high = fit.conf_int().loc["arm"]
        assert low < exact.params["arm"] < high < 0
        assert high - low > 2 * width
        assert fit.pvalues["arm"] < 1e-6
        assert "before the first bound" in " ".join(fit.notes)


def test_a_grid_whose_first_heap_holds_most_events():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(400)
    time = np.exp(0.4 * x - 0.8 + 0.7 * np.log(rng.exponential(size=400)))
    recorded = np.where(rng.random(400) < 0.2, time, np.ceil(time))
    fit = svcr("Surv(t) ~ x", {"t": recorded, "x": x})
    assert np.sum(recorded > 1) < np.sum(recorded < 1)
    assert abs(fit.params["x"] - 0.4) < 3 * fit.bse["x"]
    assert fit.pvalues["x"] < 0.001


@pytest.mark.parametrize(("at_the_end", "has_tests"), [(0.4, True), (0.6, False), (0.95, False)])
def test_most_events_at_one_time(at_the_end, has_tests):
    rng = np.random.default_rng(0)
    time = np.where(np.arange(200) < 200 * at_the_end, 3, rng.uniform(2, 3, 200))
    fit = svcr("Surv(t) ~ x", {"t": time, "x": rng.standard_normal(200)})
    assert fit.bse.notna().all() == has_tests
    assert has_tests or "most events are at 3" in " ".join(fit.notes)

"""Repeated events and replacements."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks import states
from benchmarks.states import LEFT, real_repeats, repaired
from svcr_stats import aft, load, svcr

REPAIRS = 'Surv(tstart, tstop, event == "repair") ~ x + '


def fleet(dies=False):
    rng = np.random.default_rng(0)
    return repaired(rng, 1500, 1, rng.uniform(3, 4, 1500), dies)


@pytest.mark.parametrize("term", ["cluster(id)", "frailty(id)"])
def test_the_mean_count_is_the_truth(term):
    fit, times = svcr(REPAIRS + term, fleet()), np.array([1, 3, 4.5])
    assert_allclose(fit.predict_count({"x": 0}, times).iloc[0], 0.6 / 1.3 * times**1.3, rtol=0.09)


def test_a_terminal_event_stops_the_count():
    fit = svcr(LEFT + "x + cluster(id)", fleet(dies=True))
    grid = np.linspace(0, 3.5, 10_001)
    truth = np.trapezoid(0.6 * grid**0.3 * np.exp(-grid / 8), grid)
    found = fit.get_prediction(
        {"x": 0}, times=3.5, quantity="count", cause="repair"
    ).summary_frame()
    assert abs(found["count"].item() - truth) < 2.5 * found["se"].item() < 0.12 * truth


def test_a_forecast_counts_every_event_and_allows_for_bad_units(tmp_path):
    rows, units = fleet(), pd.DataFrame({"x": [0.0] * 10})
    svcr(REPAIRS + "cluster(id)", rows).save(tmp_path / "model")
    fits = load(tmp_path / "model"), aft(REPAIRS + "cluster(id)", rows)
    for fit in (*fits, svcr(REPAIRS + "cluster(id)", dd.from_pandas(rows, 3))):
        assert fit.predictive_model.only.heterogeneity[1] == pytest.approx(1, abs=0.2)
        total = fit.forecast(units, 3).total.iloc[0]
        assert total["expected"] == pytest.approx(10 * 0.6 / 1.3 * 3**1.3, rel=0.08)
        # A negative binomial of size 10 has 7 to 36, and Poisson's count would have 11 to 28.
        assert_allclose([total["pi_lower"], total["pi_upper"]], [7, 36], atol=2)


def test_real_counts_follow_nelson_aalen():
    rows = {row["set"]: row for row in states.counts(0)}
    assert rows["valveSeat"]["cluster"].holds
    assert rows["cgd"]["frailty"].holds
    valves = real_repeats("valveSeat")
    fit = svcr("Surv(tstart, tstop, status) ~ cluster(id)", valves)
    engines = valves.groupby("id").last()
    assert fit.forecast(engines, "tstop").total["expected"].item() == pytest.approx(48, rel=0.03)


def test_replacements_of_an_exponential_life_are_poissons():
    rng = np.random.default_rng(0)
    data = {
        "time": rng.exponential(size=4000),
        "cause": rng.choice(["a", "b", "no"], 4000, p=[0.6, 0.3, 0.1]),
    }
    fit = aft('Surv(time, cause, censored="no") ~ 1', data, "exponential")
    units, rates = pd.DataFrame({"age": [0.0, 2.0, -1.0]}), np.exp(-fit.params.to_numpy())
    for cause, rate in [("a", rates[0]), (None, rates.sum())]:
        total = fit.forecast(units, 5, "age", cause=cause, renew=True).total
        assert total["expected"].item() == pytest.approx(14 * rate, rel=5e-3)
    with pytest.raises(ValueError, match="counts every event already"):
        svcr(REPAIRS + "cluster(id)", fleet()).forecast({"x": [0]}, 1, renew=True)

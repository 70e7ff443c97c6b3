"""Heavily tied values are read as the intervals that the user could have written."""

import numpy as np
import pandas as pd
import pytest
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
    same(svcr(TIMED, data.assign(time=down)), as_intervals(data, down, down + 1), "rounded down")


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

"""The response as people bring it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import r_bridge
from svcr_stats import SVCR, Interval, Surv, aft, compare, svcr
from tests.truths import BOUNDED, LUNG, mixed_frame

inf, nan = np.inf, np.nan


@pytest.mark.parametrize(
    ("status", "shown"),
    [
        (lambda s: s + 1, "status = 2"),
        (lambda s: s == 1, "status"),
        (lambda s: s.astype(float), "status = 1"),
        (lambda s: (s == 1).astype("boolean"), "status"),
        (lambda s: (s == 1).astype(object), "status"),
        (lambda s: (s + 1).astype("category"), "status = 2"),
        (lambda s: s.astype(str), "status = 1"),
    ],
)
def test_status_codings_agree(lung, status, shown):
    fit = svcr(LUNG, lung.assign(status=status(lung.status)))
    assert_allclose(fit.params, svcr(LUNG, lung).params)
    assert "165 exact, 63 right-censored" in str(fit.summary())
    assert f"{shown}\n" in str(fit.summary())


def test_coding_is_decided_before_the_subset(lung):
    with pytest.raises(ValueError, match="no events"):
        svcr(LUNG, lung.assign(status=lung.status + 1), subset="status == 1")


def test_status_all_one_is_all_events(lung):
    assert svcr(LUNG, lung.assign(status=1)).data.by_kind == (228, 0, 0, 0)


@pytest.mark.parametrize(
    ("formula", "change", "words"),
    [
        (LUNG, {"status": 0}, "no events"),
        ('Surv(time, status, type="left") ~ age', {"status": 0}, "from below"),
        (LUNG, {"status": np.arange(228) % 3}, r"Surv\(time, status == 2\)"),
        (LUNG, {"status": ["Dead", "alive"] * 114}, r'"Dead", "alive".*status == "Dead"'),
        (LUNG, {"time": np.r_[5, -3, np.ones(226)]}, "'time' is negative: -3 in row 1"),
        (LUNG, {"time": inf}, "'time' is infinite"),
        (LUNG, {"time": pd.Timestamp("2020-01-01")}, r"Surv\(end - start"),
        (LUNG, {"time": ["5", "n/a"] * 114}, '"n/a" in row 1'),
        ('Surv(time, age, type="interval2") ~ sex', {}, "'time' is above.*'age'.*row 0"),
        ("Surv(age, time, status) ~ sex", {}, "must be after 'age'"),
        ('Surv(time, status, type="counting") ~ sex', {}, "Three arguments"),
        ("Surv(age, time) ~ sex", {}, 'type="interval2"'),
        ('Surv(time, age, type="interval") ~ sex', {}, "interval2"),
        ("time + status ~ age", {}, r"Surv\(time, status\)"),
        (
            'Surv(a, b, type="interval2") ~ age',
            {"a": [0, 5] * 114, "b": [5, nan] * 114},
            "no time scale",
        ),
        (
            'Surv(a, b, type="interval2") ~ g',
            {"a": [0, 5, 0, 9] * 57, "b": [5, nan, 9, nan] * 57, "g": [0, 0, 1, 1] * 57},
            "no time scale",
        ),
    ],
)
def test_refusals(lung, formula, change, words):
    with pytest.raises(ValueError, match=words):
        svcr(formula, lung.assign(**change))


def test_too_few_events_to_fold(lung):
    few = lung.assign(status=np.arange(228) < 3)
    with pytest.raises(ValueError, match=r"Too few events.*Give C"):
        svcr(LUNG, few, kernel="rbf")
    assert "too few events to hold any out" in str(svcr(LUNG, few, kernel="rbf", C=1).summary())


def test_a_missing_status_is_not_censoring(lung):
    lung["status"] = (lung.status + 1).mask(lung.index < 7)
    for formula in ("Surv(time, status == 2) ~ age", "Surv(time, status %in% c(2)) ~ age"):
        assert svcr(formula, lung).nobs == 221


@pytest.mark.parametrize("model", [svcr, aft])
def test_a_level_with_no_events(model):
    fit = model("Surv(time, status) ~ factor(temp)", r_bridge.load_dataset("imotor"))
    assert "no events: factor(temp) = 150" in " ".join(str(fit.summary()).split())
    assert fit.bse.isna().all()
    assert fit.pvalues[1:].lt(0.001).tolist() == [model is svcr] * 3
    again = model(
        'Surv(time, status) ~ relevel(factor(temp), "170")', r_bridge.load_dataset("imotor")
    )
    assert again.bse.isna().tolist() == [False, True, False, False]
    limits = again.get_prediction({"temp": [150, 190]}).summary_frame()["ci_lower"]
    assert limits.isna().tolist() == [True, False]


def test_open_ends():
    y = Surv([1, None, 2, nan, -inf], [nan, 3, inf, None, 4], type="interval2")
    assert_array_equal(y.lower, [1, -inf, 2, nan, -inf])
    assert_array_equal(y.upper, [inf, 3, inf, nan, 4])
    assert_array_equal(Interval([-3, -2], [-1, -2]).lower, [-3, -2])


def test_lower_bound_zero_is_left_censoring():
    data = mixed_frame()
    blank = data.replace({0: nan, inf: nan})
    assert (data.lower == 0).any()
    assert svcr(BOUNDED, data).params.equals(svcr(BOUNDED, blank).params)


def test_time_zero(lung):
    lung.loc[[0, 1, 2], "time"] = 0  # two deaths, and one censored
    fit = svcr(LUNG, lung)
    assert "Events at time 0: 2" in str(fit.summary())
    assert "1 for censoring at time 0" in str(fit.summary())
    rest = lung.drop(2).assign(end=lambda d: d.time.where(d.status == 1).replace(0, 5))
    assert_allclose(fit.params, svcr('Surv(time, end, type="interval2") ~ age + sex', rest).params)
    table = compare(LUNG, lung, ["svcr", "weibull", "cox"]).table
    assert np.isfinite(table[["aae", "ibs"]]).all(axis=None)
    assert np.isfinite(table["loglik"][:2]).all()


def test_durations_and_dates_are_days(lung):
    span = pd.to_timedelta(lung.time, unit="D")
    start = pd.Timestamp("2001-03-04") + pd.to_timedelta(lung.age, unit="D")
    lung = lung.assign(span=span, start=start, end=start + span, day=(start + span).dt.date)
    for time in ("span", "end - start", "day - start"):
        fit = svcr(f"Surv({time}, status) ~ age + sex", lung)
        assert_allclose(fit.params, svcr(LUNG, lung).params, rtol=1e-6)
        assert "in days" in str(fit.summary())


def test_no_exact_values_and_no_free_support_vector():
    y = Interval([0, 1, 4, 5], [1, 2, 5, 6])
    fit = SVCR(y, np.zeros(4)).fit(debias=False, C=0.01)
    assert fit.params["Intercept"] == pytest.approx(3)


def test_arrays_in_every_form(lung):
    from sksurv.util import Surv as Structured

    X, expected = lung[["age", "sex"]], svcr(LUNG, lung)
    y = Surv(lung.time, lung.status)
    for form in (y, Structured.from_arrays(lung.status, lung.time)):
        assert_allclose(SVCR(form, X).fit().params, expected.params)
    assert_allclose(SVCR(np.asarray(y), X.to_numpy()).fit(transform="log").bse, expected.bse)
    assert_allclose(SVCR(y, X.assign(const=1.0)).fit().predict(X), expected.predict(lung))
    with pytest.raises(ValueError, match="looks like a status"):
        SVCR(lung[["status", "time"]], X)
    with pytest.raises(ValueError, match="different orders"):
        SVCR(y, X.sort_values("age"))

"""The user's own lifelines fitters, against lifelines called directly and against known curves."""

import warnings

import lifelines
import numpy as np
import pandas as pd
import pytest
from autograd import numpy as anp
from lifelines import (
    AalenAdditiveFitter,
    CoxPHFitter,
    CRCSplineFitter,
    PiecewiseExponentialRegressionFitter,
    WeibullAFTFitter,
)
from numpy.testing import assert_allclose
from scipy import stats

from svcr_stats import compare

LUNG = "Surv(time, status) ~ age + sex"
VISITS = 'Surv(left, right, type="interval2") ~ x + g'
NEW = pd.DataFrame({"x": [-1.0, 0, 1], "g": [0, 1, 0]})
EXPONENTIAL = stats.expon(scale=400)


class Exponential(lifelines.fitters.ParametricRegressionFitter):
    _fitted_parameter_names = ("lambda_",)

    def _cumulative_hazard(self, params, T, Xs):
        return T / anp.exp(Xs["lambda_"] @ params["lambda_"])


def spline(**settings):
    return CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=3, **settings)


def run(formula, data, model):
    rows = np.arange(len(data))
    return compare(formula, data, {"it": model}, cv=[(rows[rows % 5 > 0], rows[::5])])


def fitted(formula, data, model):
    result = run(formula, data, model)
    assert result.table["error"].item() == ""
    return result.fits["it"]


def directly(fitter, lung, **options):
    data = lung[["time", "age", "sex"]].assign(dead=lung.status == lung.status.max())
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return fitter.fit(data, "time", "dead", **options)


def visits(day=1.0, lives=EXPONENTIAL, n=1500):
    """Lives with proportional hazards in x, seen about every 90 for three years."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=n), np.arange(n) % 2
    life = lives.isf(rng.random(n) ** np.exp(-0.5 * x))
    seen = np.column_stack([np.zeros(n), rng.uniform(60, 120, (n, 12)).cumsum(1), [np.inf] * n])
    after = (seen <= life[:, None]).sum(axis=1)
    left, right = seen[range(n), after - 1] * day, seen[range(n), after] * day
    return pd.DataFrame({"left": left, "right": right, "x": x, "g": g})


def true_survival(times, lives=EXPONENTIAL):
    return lives.sf(times) ** np.exp(0.5 * NEW[["x"]].to_numpy())


@pytest.mark.parametrize("follow_up", [(1, 1), (0.1, 3)], ids=["alike", "one group leaves early"])
def test_aalen_under_heavy_censoring_is_nelson_aalen(follow_up):
    rng, g = np.random.default_rng(1), np.arange(1000) % 2
    life, end = rng.exponential(size=1000), rng.exponential(0.5, 1000) * np.take(follow_up, g)
    data = pd.DataFrame({"t": np.minimum(life, end), "e": life <= end, "g": g})
    ours = fitted("Surv(t, e) ~ g", data, AalenAdditiveFitter()).predict_survival(NEW[1:2], 1.0)
    theirs = lifelines.NelsonAalenFitter().fit(data.t[g == 1], data.e[g == 1])
    assert_allclose(ours, np.exp(-theirs.predict(1.0)), rtol=1e-4)


PIECEWISE = {
    "regression": PiecewiseExponentialRegressionFitter,
    "cox": lambda at: CoxPHFitter("piecewise", breakpoints=at),
    "strata": lambda at: CoxPHFitter("piecewise", breakpoints=at, strata="g"),
    "regressors": lambda at: {
        "model": PiecewiseExponentialRegressionFitter(at),
        "regressors": {f"lambda_{k}_": "x + g" for k in range(3)},
    },
}


@pytest.mark.parametrize("name", PIECEWISE)
def test_a_piecewise_fit_to_visits_is_the_same_in_any_unit(name):
    days, years = (
        fitted(VISITS, visits(day), PIECEWISE[name]([200 * day, 500 * day])) for day in (1, 1 / 365)
    )
    assert days.aic == pytest.approx(years.aic, abs=0.01)
    assert_allclose(days.predict_survival(NEW, [150, 600]), true_survival([150, 600]), atol=0.07)


def test_a_fitter_that_stalls_says_so():
    assert "stalled" in run(VISITS, visits(24), Exponential()).table["error"].item()
    fit = fitted(VISITS, visits(1 / 365), Exponential())
    assert_allclose(fit.predict_survival(NEW, 1), true_survival([365]), atol=0.05)


@pytest.mark.parametrize(
    "model", [spline(), spline(strata="g"), CRCSplineFitter(4)], ids=["cox", "strata", "crc"]
)
def test_a_spline_fits_visits(model):
    """A bathtub, which Weibull's model misses. Over a third die before the first visit."""
    lives, times = stats.exponweib(0.1, 5, scale=900), [180, 540, 900]
    data = visits(lives=lives)
    data = data.assign(left=data.left // 90 * 90, right=np.ceil(data.right / 90) * 90)
    ours = fitted(VISITS, data, model).predict_survival(NEW, times)
    rows = [1] if isinstance(model, CRCSplineFitter) else [0, 1, 2]  # its x acts on the time
    assert_allclose(ours.iloc[rows], true_survival(times, lives)[rows], atol=0.06)


@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        (lambda: WeibullAFTFitter(fit_intercept=False), {}),
        (WeibullAFTFitter, {"fit_intercept": False}),
        (WeibullAFTFitter, {"ancillary": "age:sex"}),
        (Exponential, {"regressors": {"lambda_": ["age", "sex"]}}),
        (Exponential, {"regressors": {"lambda_": "np.log(age)"}}),
    ],
)
def test_a_model_that_depends_on_the_origin_is_lifelines_own(lung, fitter, options):
    ours, theirs = (
        fitted(LUNG, lung, {"model": fitter(), **options}),
        directly(fitter(), lung, **options),
    )
    assert ours.aic == pytest.approx(theirs.AIC_)
    expected = theirs.predict_survival_function(lung[:9], times=[300]).T
    assert_allclose(ours.predict_survival(lung[:9], 300), expected, rtol=1e-5)


def test_aalen_without_an_intercept_has_no_hazard_at_zero(lung):
    fit = fitted(LUNG, lung, AalenAdditiveFitter(fit_intercept=False))
    assert fit.predict_survival(pd.DataFrame({"age": [0], "sex": [0]}), 300).iloc[0, 0] == 1


def test_an_initial_point_is_left_unchanged(lung):
    start = np.zeros(2)
    fit = fitted(LUNG, lung, {"model": CoxPHFitter(), "initial_point": start})
    assert not start.any()
    assert_allclose(fit.params, directly(CoxPHFitter(), lung).params_, rtol=1e-4)


def test_an_initial_point_means_what_it_does_in_lifelines(lung):
    """The tolerance is so loose that the search ends near its start."""
    options = {"initial_point": np.array([-0.1, 0.2, 6.3, 0.3]), "fit_options": {"ftol": 0.1}}
    ours = fitted(LUNG, lung, {"model": WeibullAFTFitter(), **options})
    assert ours.aic == pytest.approx(directly(WeibullAFTFitter(), lung, **options).AIC_)


@pytest.mark.parametrize(
    ("model", "age", "sex"),
    [
        (lambda sex: spline(strata=sex), "index", "sex"),
        (lambda sex: CoxPHFitter("piecewise", breakpoints=[300], strata=sex), "age", "index"),
        (lambda sex: CoxPHFitter(strata=sex), "age", "W"),
        (lambda sex: WeibullAFTFitter(), "Intercept", "sex"),
    ],
)
def test_a_covariate_may_have_any_name(lung, model, age, sex):
    renamed = lung.rename(columns={"age": age, "sex": sex})
    ours = fitted(f"Surv(time, status) ~ {age} + {sex}", renamed, model(sex))
    theirs = directly(model("sex"), lung).predict_survival_function(lung[:20], times=[310])
    expected = theirs.loc[310, lung.index[:20]]
    assert_allclose(ours.predict_survival(renamed[:20], 310)[310], expected, atol=0.01)


@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        (lambda: PiecewiseExponentialRegressionFitter([300]), {}),
        (Exponential, {"regressors": {"lambda_": "sex"}}),
    ],
)
def test_a_fitted_fitter_is_fitted_afresh(lung, fitter, options):
    used = directly(fitter(), lung[:100], **options)
    before = used.params_.copy(), used.regressors
    assert run(LUNG, lung, used).table.equals(run(LUNG, lung, fitter()).table)
    assert used.params_.equals(before[0])
    assert used.regressors is before[1]

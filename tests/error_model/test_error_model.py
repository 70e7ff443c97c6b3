import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import r_bridge
from benchmarks.speed import half_censored
from svcr_stats import SVCR, Interval, aft, compare, datasets, load, svcr
from svcr_stats.distributions.family import SplineDistribution
from svcr_stats.error_model.estimation import Estimator
from svcr_stats.samples.table import Table
from tests.truths import LUNG, mixed

SIMULATED = "Surv(time, status) ~ x1 + x2 + x3"
RELAPSE = "Surv(edrel, rel) ~ factor(histol)"


def words(fit):
    return " ".join(str(fit.summary()).split())


@pytest.fixture(scope="module")
def nwtco():
    return r_bridge.load_dataset("nwtco")


def test_the_spline_is_a_distribution_with_median_zero():
    skewed = SplineDistribution(np.array([-30.0, -29.5]), 0.1, np.array([2.5, 1.3, 0.01]))
    q = np.array([1e-9, 0.01, 0.3, 0.42, 0.5, 0.9, 1 - 1e-9])
    assert_allclose(np.exp(skewed.logcdf(skewed.ppf(q))), q, rtol=1e-9)
    assert skewed.ppf(np.array([0.5])) == pytest.approx(0, abs=1e-9)
    grid, logistic = np.linspace(-9, 9, 7), SplineDistribution(np.empty(0), 1.0, np.ones(1))
    assert_allclose(logistic.logpdf(grid), stats.logistic.logpdf(grid))


@pytest.mark.parametrize(("free", "bent"), [(False, False), (True, False), (True, True)])
def test_the_likelihood_and_its_gradient(free, bent):
    X, lower, upper = mixed(60)
    sample = SVCR(Interval(lower, upper), X).sample
    both = np.arange(2)
    estimator = (
        Estimator(Table.of(sample, both))
        if free
        else Estimator.centred_on(sample, X[:, 0], spread=both)
    )
    fit = estimator.fit(bent=bent, spread=both)
    params = fit.params
    numeric = optimize.approx_fprime(params + 0.1, lambda p: fit.model.evaluate(p).value, 1e-7)
    assert_allclose(fit.model.evaluate(params + 0.1).gradient, numeric, atol=1e-3, rtol=1e-4)
    predictive = fit.errors.predictive(fit.median if free else X[:, 0], sample, log=False)
    gap = params - fit.model.prior_mean
    prior = gap @ fit.model.precision @ gap / 2 + 0.01 * fit.model.spline(params).slopes.sum()
    assert predictive.log_likelihood(sample.y).sum() - prior == pytest.approx(
        fit.model.evaluate(params).value
    )


@pytest.mark.parametrize("transform", ["log", "learned"])
def test_the_gradient_of_a_quantile(lung, transform):
    fit = svcr(LUNG, lung, transform=transform, spread="~ age")
    errors, rows, f = (
        fit.predictive_model.only.errors,
        fit.sample,
        fit.decision_function().to_numpy(),
    )

    def quantile(step):
        return np.log(
            errors.moved(step).predictive(f, rows, True).quantile(np.array([[0.2]]))[:, 0]
        )

    steps = 1e-6 * np.eye(len(errors.parameters))
    numeric = np.array([(quantile(step) - quantile(-step)) / 2e-6 for step in steps]).T
    slope = errors.bend(quantile(0 * steps[0]))[1][:, None] if errors.bend else 1
    found = errors.quantile_gradient(f, rows, np.full((len(f), 1), errors.distribution.ppf(0.2)))
    assert_allclose(found[:, 0], numeric * slope, atol=1e-3)


def test_with_logistic_errors_it_is_the_log_logistic_model(r):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.standard_normal(4000), "g": np.arange(4000) % 2})
    time = np.exp(data.x + np.where(data.g, 0.8, 0.4) * rng.logistic(size=4000))
    data = data.assign(time=np.minimum(time, 4), status=time < 4)
    peer = r(
        "m <- survreg(Surv(time, status) ~ x + strata(g), d, dist = 'loglogistic')\n"
        "c(coef(m)[2], m$scale[1], m$scale[2] / m$scale[1], sqrt(vcov(m)[2, 2]))",
        d=data,
    )
    for transform in ("log", "learned"):
        fit = svcr("Surv(time, status) ~ x", data, transform=transform, spread="~ factor(g)")
        table = fit.scale_table()
        assert list(table.index) == ["scale", "factor(g)[T.1]"]
        assert_allclose([fit.params["x"], *table["estimate"]], peer[:3], rtol=0.03)
        assert fit.bse["x"] == pytest.approx(peer.iloc[3], 0.1)
        assert np.all((table.iloc[:, 1] < [0.4, 2]) & (table.iloc[:, 2] > [0.4, 2]))


def test_the_plain_model_stays_unless_the_data_demand_another():
    for errors in ("normal", "extreme", "heavy"):
        fits = [svcr(SIMULATED, datasets.simulate(400, errors=errors, seed=k)) for k in range(30)]
        right = ["no other is clearly better"]
        right += ["model: proportional hazards"] * (errors == "extreme")  # which Weibull's has too
        assert sum(any(each in words(fit) for each in right) for fit in fits) >= 28


def test_only_the_term_that_widens_the_errors_enters_the_spread():
    fit = svcr(SIMULATED, datasets.simulate(3000, errors="unequal"))
    assert "spread by x3, which gains" in words(fit)
    assert np.log(fit.scale_table().loc["x3", "estimate"]) == pytest.approx(0.3, abs=0.04)
    assert list(fit.fit(spread="constant").scale_table().index) == ["scale"]
    assert list(fit.fit(spread="~x2 + x1").scale_table().index) == ["scale", "x2", "x1"]


def test_a_plateau_bends_time_and_keeps_the_unit(nwtco):
    fit = svcr(RELAPSE, nwtco)
    assert "bent scale, as the curves level off" in words(fit)
    assert "bent" not in words(fit.fit(transform="log"))
    assert 0.15 < np.exp(fit.params.iloc[1]) < 0.35
    # Kaplan-Meier's values, from R.
    assert_allclose(fit.predict_survival({"histol": 1}, [730, 3650]), [[0.907, 0.888]], atol=0.004)
    null = svcr("Surv(edrel, rel) ~ 1", nwtco)
    assert null.predict_survival(nwtco[:1], 730).iloc[0, 0] == pytest.approx(0.873, abs=0.004)
    events = np.log(nwtco.edrel[nwtco.rel == 1].to_numpy(float))
    assert fit.predictive_model.only.errors.bend(events)[1].mean() == pytest.approx(1)


def test_a_bent_fit_is_one_distribution(lung):
    fit = svcr(LUNG + " + offset(log(sex))", lung, transform="learned")
    assert_allclose(fit.predict_quantile(lung, 0.5)[0.5], fit.predict(lung))
    assert_allclose(
        fit.predict_survival(lung[:1], fit.predict_quantile(lung[:1], 0.8).iloc[0]), 0.2
    )
    times = np.linspace(100, 400, 2001)
    rows = fit.distribution(lung.iloc[[6] * len(times)])
    density = np.exp(rows.log_likelihood(Interval(times).bounds))
    lost = -np.diff(fit.predict_survival(lung[6:7], [100, 400])).item()
    assert integrate.trapezoid(density, times) == pytest.approx(lost)
    # An offset multiplies time, bent or not.
    divided = svcr("Surv(time / sex, status) ~ age + sex", lung, transform="learned")
    assert_allclose(fit.predict(lung), divided.predict(lung) * lung.sex, rtol=1e-6)


def test_a_spread_stays_put_outside_the_data():
    fluid = r_bridge.load_dataset("ifluid")
    for spread in ("auto", "~ log(voltage)"):
        fit = svcr("Surv(time) ~ log(voltage)", fluid, spread=spread)
        lives = fit.predict_quantile({"voltage": [26, 20, 15, 10]}, [0.01, 0.5])
        assert np.all(np.diff(lives, axis=0) > 0)
        assert_allclose(lives[0.01] / lives[0.5], lives.iloc[0, 0] / lives.iloc[0, 1])


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"debias": False}, {"C": "cv"}])
def test_a_spread_on_columns_outside_the_model(lung, options, tmp_path):
    spread = "~ ns(wt.loss, 2) + factor(sex) * I(age > 60)"
    fit = svcr("Surv(time, status) ~ age", lung, spread=spread, **options)
    assert (fit.nobs, len(fit.scale_table())) == (214, 6)
    fit.save(tmp_path / "model")
    curves = load(tmp_path / "model").predict_survival(lung[:9], [100, 300])
    assert curves.isna().all(axis=1).equals(lung["wt.loss"][:9].isna())
    assert_allclose(fit.predict_survival(lung[6:7], [100, 300]), curves[6:7])
    assert load(tmp_path / "model").scale_table().equals(fit.scale_table())
    assert "factor(sex)[T.2]:I(age > 60)[T.True]" in words(fit)


def test_a_spread_in_a_comparison(lung):
    models = {"plain": "svcr", "spread": {"spread": "~ wt.loss"}, "null": "baseline"}
    result = compare(LUNG, lung, models)
    assert (result.table["error"] == "").all()
    assert list(result.fits["spread"].scale_table().index) == ["scale", "wt.loss"]


def test_copies_in_a_cluster_choose_the_same_model():
    data = datasets.simulate(150, seed=3).assign(id=range(150))
    fit, copied = svcr(SIMULATED, data), svcr(SIMULATED + " + cluster(id)", pd.concat([data] * 8))
    assert_allclose(copied.params, fit.params, atol=2e-3)
    assert_allclose(copied.bse, fit.bse, rtol=0.06)  # the small-sample terms count rows


def test_refusals(lung):
    layered = LUNG + " + strata(sex)"
    for call, why in [
        (lambda: svcr(LUNG, lung, spread="sex"), 'such as "~ sex"'),
        (lambda: svcr(LUNG, lung, spread="~ agee"), "Did you mean age"),
        (lambda: svcr(LUNG, lung, spread="~ cluster(inst)"), "only covariates"),
        (lambda: svcr(LUNG, lung, spread="~ factor(meal.cal)"), "over the limit of 50"),
        (lambda: svcr(LUNG, lung).fit(spread="~ wt.loss"), "together with the data"),
        (lambda: svcr(layered, lung).predict({"age": 60, "sex": 3}), "not fitted on"),
        (lambda: svcr(LUNG, lung, transform="learned", debias=False), "does without"),
        (lambda: aft(layered, lung), "one baseline for all rows"),
    ]:
        with pytest.raises(ValueError, match=why):
            call()


def test_a_group_in_the_spread_with_no_events_has_no_limits():
    motors = r_bridge.load_dataset("imotor")
    fit = svcr("Surv(time, status) ~ temp", motors, spread='~ relevel(factor(temp), "170")')
    assert fit.scale_table().iloc[:, 1].isna().tolist() == [False, True, False, False]
    assert "A group in the spread has no events" in words(fit)


def test_yearly_times_on_a_plateau_keep_their_power():
    colon = r_bridge.load_dataset("colon").query("etype == 1")
    daily, yearly = (
        svcr(f"Surv({t}, status) ~ rx", colon) for t in ("time", "ceiling(time / 365)")
    )
    assert "bent scale" in words(yearly)
    assert yearly.tvalues.iloc[2] > 0.85 * daily.tvalues.iloc[2]


def test_a_plateau_on_a_straight_scale_is_called_out(nwtco):
    assert "The curves level off" in words(svcr(RELAPSE, nwtco, transform="log"))
    assert "unreliable" not in words(svcr(RELAPSE, nwtco))


@pytest.mark.parametrize(("slope", "fewest", "most"), [(0, 0, 1), (0.6, 18, 20)])
def test_clusters_that_differ_in_spread_count_once(slope, fewest, most):
    """The errors are independent in sign, so the intercept has no design effect to show it."""
    centre, chosen = np.arange(2400) // 40, 0
    for rng in map(np.random.default_rng, range(20)):
        x, own = rng.normal(size=(2, 60))[:, centre]
        y = np.exp(slope * x + 0.5 * own) * rng.logistic(size=2400)
        fit = svcr("y ~ x + cluster(centre)", {"y": y, "x": x, "centre": centre})
        chosen += len(fit.scale_table()) > 1
    assert fewest <= chosen <= most


def test_hundreds_of_slopes_leave_the_errors_one_peak():
    """The errors are normal, but so many slopes can gather the residuals into several peaks."""
    fit = svcr("Surv(time, status) ~ .", half_censored(12_000, 600))
    assert fit.converged
    density = fit.predictive_model.only.errors.distribution.logpdf(np.linspace(-4, 4, 200))
    assert np.count_nonzero(np.diff(np.sign(np.diff(density)))) == 1


@pytest.mark.parametrize("form", ["log-normal", "curved", "early failures"])
def test_a_large_fit_does_not_depend_on_the_order_of_its_rows(form):
    rng, n = np.random.default_rng(0), 40_000
    rows = pd.DataFrame(rng.normal(size=(n, 3))).add_prefix("x")
    x, is_early = rows["x0"], rng.random(n) < 0.3
    life = {
        "log-normal": np.exp(x + rng.normal(size=n)),
        "curved": np.exp(x + x**2 / 4 + 0.7 * rng.gumbel(size=n)),
        "early failures": np.where(is_early, 0.05, 1) * rng.weibull(2, n) * np.exp(x / 2),
    }[form]
    end = np.exp(rng.normal(size=n))
    rows = rows.assign(time=np.minimum(life, end), status=life < end)
    fits = [svcr("Surv(time, status) ~ .", rows.sample(frac=1, random_state=k)) for k in range(3)]
    curves = [fit.get_prediction(rows[:3], times=[0.1, 1, 3]).summary_frame() for fit in fits]
    assert np.ptp([fit.params / fits[0].bse for fit in fits], axis=0).max() < 0.05
    assert np.ptp([each["se"] / curves[0]["se"] for each in curves], axis=0).max() < 0.1

"""`aft` with a known scale or a spread, against survreg and the chi-squared limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import r_bridge
from svcr_stats import aft, anova, load, plots

HEAT = "Surv(time, status) ~ I(1000 / (temp + 273))"


@pytest.fixture(scope="module")
def motors():
    rows = r_bridge.load_dataset("imotor").query("temp > 150")
    return rows.assign(left=0.8 * rows.time, right=rows.time.where(rows.status == 1))


def twelve(failures):
    time = np.append(np.linspace(300, 900, failures), [1000] * (12 - failures))
    return pd.DataFrame({"time": time, "status": np.arange(12) < failures})


@pytest.mark.parametrize("dist", ["weibull", "lognormal", "loglogistic"])
def test_a_known_scale_is_survregs(r, motors, dist):
    fit = aft(HEAT, motors, dist, scale=0.4, rounding="none")
    code = f"""m <- survreg({HEAT}, d, dist = '{dist}', scale = 0.4)
    unname(c(coef(m), vcov(m), AIC(m)))"""
    found = [*fit.params, *np.ravel(fit.cov_params()), fit.aic]
    assert_allclose(found, r(code, d=motors), rtol=1e-5)


@pytest.mark.parametrize("dist", ["weibull", "lognormal", "logistic"])
@pytest.mark.parametrize("response", ["Surv(time, status)", 'Surv(left, right, type="interval2")'])
def test_a_spread_is_survregs_strata(r, motors, dist, response, tmp_path):
    formula = HEAT.replace("Surv(time, status)", response)
    fit = aft(formula, motors, dist, spread="~ factor(temp)", rounding="none")
    code = f"""one <- survreg({formula}, d, dist = '{dist}')
    m <- survreg({formula} + strata(temp), d, dist = '{dist}', maxiter = 100)
    q <- predict(m, d[30, ], type = 'quantile', p = 0.1, se.fit = TRUE)
    ratio <- 2 * (logLik(m) - logLik(one))
    unname(c(coef(m), sqrt(diag(vcov(m)))[1:3], m$scale, unlist(q), ratio))"""
    table, test = fit.scale_table()["estimate"], anova(fit.fit(spread="constant"), fit).iloc[1]
    fit.save(tmp_path / "fit")
    life = load(tmp_path / "fit").get_prediction(motors[-1:], q=0.1).summary_frame().iloc[0]
    scales = table["scale"] * np.append(1, table.iloc[1:3])
    se = fit.predictive_model.only.log_scales()["se"].iloc[0]
    found = [*fit.params, *fit.bse, se, *scales, life["quantile"], life["se"], test["statistic"]]
    assert_allclose(found, r(code, d=motors.assign(temp=motors.temp * 1.0)), rtol=2e-4)
    assert f"likelihood ratio {test['statistic']:.2f} on 2 df" in fit.notes[0]


def test_a_spread_with_late_entry_and_clusters():
    rng, g = np.random.default_rng(0), np.arange(6000) % 2
    rows = pd.DataFrame({"time": rng.weibull(1 + g), "start": rng.uniform(0, 0.5, 6000), "g": g})
    rows = rows.assign(id=rows.index // 3).query("start < time")
    fit = aft("Surv(time) ~ g + cluster(id)", rows, entry="start", spread="~ g")
    table = fit.scale_table(0.01)
    assert np.all((table.iloc[:2, 1] < [1, 0.5]) & (table.iloc[:2, 2] > [1, 0.5]))
    test = anova(fit.fit(spread="constant"), fit)["statistic"].iloc[1]
    assert f"Wald {test:.2f} on 1 df" in fit.notes[0]


@pytest.mark.parametrize("failures", [0, 1, 3, 8])
def test_a_known_shape_has_the_chi_squared_limits(failures, tmp_path):
    rows = twelve(failures)
    fit = aft("Surv(time, status) ~ 1", rows, scale=0.5)
    halves = stats.chi2.ppf(0.9, 2 * failures + 2), np.nan_to_num(stats.chi2.ppf(0.1, 2 * failures))
    with np.errstate(divide="ignore"):
        lives = np.sqrt(2 * np.sum(rows.time**2) / np.array(halves))
    fit.save(tmp_path / "fit")
    for each in (fit, load(tmp_path / "fit")):
        assert_allclose(np.exp(each.conf_int(0.2)).iloc[0], lives, rtol=1e-4)
        b10 = each.get_prediction(rows[:1], q=0.1).conf_int(alpha=0.2)[0]
        assert_allclose(b10, lives * np.sqrt(-np.log(0.9)), rtol=1e-4)
        alive = each.get_prediction(rows[:1], times=500).conf_int(alpha=0.2)[0]
        assert_allclose(alive, np.exp(-((500 / lives) ** 2)), rtol=1e-4)


@pytest.mark.parametrize("dist", ["weibull", "lognormal"])
def test_a_success_run_with_a_known_acceleration(dist):
    """If n survive a test, the reliability at its length is at least ``0.05^(1 / n)``."""
    fit = aft("Surv(time, status) ~ offset(-log(k))", twelve(0).assign(k=5), dist, scale=0.7)
    least = fit.get_prediction({"k": 1}, times=5000).conf_int(alpha=0.1)[0]
    assert_allclose(least, [0.05 ** (1 / 12), 1], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 0}, "positive number"),
        ({"scale": 2, "dist": "exponential"}, "scale of 1"),
        ({"scale": 2, "spread": "~ temp"}, "no spread"),
        ({"spread": "temp"}, "a formula"),
        ({"scale": 1, "subset": "status == 0"}, "no covariates but an offset"),
    ],
)
def test_refusals(motors, options, message):
    with pytest.raises(ValueError, match=message):
        aft(HEAT, motors, **options)


def test_scales_that_are_not_nested_have_no_test(motors):
    with pytest.raises(ValueError, match="To test a scale"):
        anova(aft(HEAT, motors, scale=1), aft(HEAT, motors, scale=0.5))


def test_weibull_paper_at_the_conditions_of_use(motors):
    fit = aft(HEAT, motors)
    ax = plots.weibull(fit, "temp", new={"temp": 130})
    times, heights = ax.lines[-1].get_data()
    assert_allclose(np.log(times), fit.params @ [1, 1000 / 403] + fit.scale * heights)
    assert ax.lines[-1].get_label() == "temp: 130 (predicted)"
    assert len(ax.collections) == 4


def test_no_failures_set_no_lower_limit_on_a_forecast():
    units = pd.DataFrame({"hours": [400] * 70, "failed": 0})
    fit = aft("Surv(hours, failed) ~ 1", units, scale=0.5)
    total = fit.forecast(units, 1000, "hours").total.iloc[0]
    hazard = -np.log(0.025) / 70 * (1400**2 - 400**2) / 400**2
    assert total["ci_lower"] == pytest.approx(0)
    assert total["ci_upper"] == pytest.approx(70 * -np.expm1(-hazard), rel=1e-3)


def test_a_stress_with_no_failures_has_no_scale_of_its_own():
    test = {
        "hours": np.arange(1, 19),
        "failed": [1] * 12 + [0] * 6,
        "volts": np.repeat([3, 2, 1], 6),
    }
    with pytest.raises(ValueError, match="no failures"):
        aft("Surv(hours, failed) ~ volts", test, spread="~ factor(volts)")

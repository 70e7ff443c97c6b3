"""Score tests and the limits of small studies, against R, hand calculation and brute force."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import r_bridge
from benchmarks import trials
from svcr_stats import aft, anova, load, plots, svcr
from svcr_stats.error_model.estimation import ErrorFit
from svcr_stats.hypotheses import local_equation, small_studies

ARM = "Surv(time, status) ~ arm"


def trial(seed, n, events, effect=0.6, columns=1):
    """Weibull times, watched until that many events."""
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    X = pd.DataFrame(rng.standard_normal((n, columns))).add_prefix("x")
    time = np.exp(effect * arm + 0.3 * X["x0"]) * rng.weibull(1.5, n)
    end = np.sort(time)[events - 1]
    return X.assign(arm=arm, time=np.minimum(time, end), status=time <= end)


def z_of(fit, name="arm"):
    return stats.norm.isf(fit.pvalues[name] / 2)


def test_two_small_trials_are_as_clear_as_by_log_rank():
    leukaemia = r_bridge.load_dataset("gehan", package="MASS")
    assert svcr("Surv(time, cens) ~ treat", leukaemia).pvalues.iloc[1] < 0.0005
    fit = svcr(ARM, cgd := trials.SETS["cgd"]())
    assert trials.log_rank(cgd) < fit.pvalues["arm"] < 0.002
    assert fit.tvalues["arm"] == fit.params["arm"] / fit.bse["arm"] < 2.7
    assert fit.t_test("arm").pvalue == pytest.approx(2 * stats.norm.sf(fit.tvalues["arm"]))
    assert "score test's; std err and z are Wald's" in str(fit.summary())


@pytest.mark.parametrize(("step", "is_score"), [(1, False), (4, True)])
def test_the_score_by_hand(step, is_score, monkeypatch):
    """Without the arm there is only an intercept. Here the error model is taken as known."""
    known = property(lambda fit: np.zeros((len(fit.errors.parameters),) * 2))
    monkeypatch.setattr(ErrorFit, "covariance", known)
    rows = trial(0, 80, 30)
    rows = rows[(rows["arm"] == 0) | (rows.index // 2 % step == 0)]
    events = rows["status"].sum()
    fit, y = svcr(ARM, rows), np.log(rows["time"].to_numpy())
    fitted, died = fit.distribution(rows), rows["status"].to_numpy()

    def psi(f):
        return np.exp(fitted.errors.logcdf((y - f) / fitted.scale)) * (1 + died) - died

    def curvature_and_dispersion(f, coefficients):
        c = (psi(f - 1e-6) - psi(f)) / 1e-6
        return c, psi(f) @ psi(f) / (c @ (1 - coefficients * c / c.sum()))

    f = optimize.brentq(lambda f: psi(f).sum(), -5, 5)
    curvature, dispersion = curvature_and_dispersion(f, 1)
    r = rows["arm"] - np.average(rows["arm"], weights=curvature)
    score = (r @ psi(f)) ** 2 / (dispersion * r**2 @ curvature)
    step = f - fitted.location
    rise = integrate.quad(lambda t: -psi(fitted.location + t * step) @ step, 0, 1)[0]
    cap = 2 * rise / curvature_and_dispersion(fitted.location, 2)[1]
    cap = events * np.arcsinh(cap / events)
    assert (score < cap) == is_score
    assert z_of(fit) ** 2 == pytest.approx(min(score, cap), 0.004)


@pytest.mark.parametrize("terms", ["arm + x0", "arm + x0 + cluster(site)", "arm + strata(site)"])
@pytest.mark.parametrize("alpha", [0.2, 0.05, 0.005])
def test_a_limit_tried_as_an_offset_has_its_alpha(terms, alpha):
    rows = trial(1, 90, 24).assign(site=np.arange(90) // 6)
    formula, options = f"Surv(time, status) ~ {terms}", {"transform": "log", "spread": "constant"}
    for limit in svcr(formula, rows, **options).conf_int(alpha).loc["arm"]:
        moved = svcr(formula + " + offset(o)", rows.assign(o=limit * rows["arm"]), **options)
        assert z_of(moved) == pytest.approx(stats.norm.isf(alpha / 2), abs=0.06)


@given(st.integers(0, 999), st.integers(5, 220), st.floats(-1.5, 1.5))
def test_a_p_value_and_its_interval_agree(seed, events, effect):
    fit = svcr(ARM + " + x0", trial(seed, 230, events, effect))
    for name, p in fit.pvalues[1:].clip(1e-200).items():
        low, high = fit.conf_int(p * 0.99).loc[name]
        assert low < 0 < high
        low, high = fit.conf_int(min(p * 1.01, (1 + p) / 2)).loc[name]
        assert not low < 0 < high


@pytest.mark.parametrize("coding", ["arm", "I(1 - arm)"])
def test_an_arm_with_no_events(coding):
    rows = trial(2, 80, 12, effect=9)
    fit, sign = svcr(f"Surv(time, status) ~ {coding}", rows), 1 if coding == "arm" else -1
    assert z_of(fit, coding) == pytest.approx(stats.norm.isf(trials.log_rank(rows) / 2), 0.05)
    low, high = np.sort(sign * fit.conf_int().iloc[1])
    assert 0 < low < sign * fit.params[coding] < 3 < high == np.inf
    # Whatever is said of that arm, the other keeps the fit that it has alone.
    control = rows[rows["arm"] == 0]
    alone = svcr("Surv(time, status) ~ 1", control)
    assert_allclose(fit.predict(control[:1]), alone.predict(control[:1]), rtol=0.01)
    risks = 1 - fit.predict_survival(rows[rows["arm"] == 1], rows["time"].max())
    assert 0.2 < risks.to_numpy().sum() < 1
    assert np.isnan(fit.bse[coding])
    assert "one limit" in " ".join(fit.notes)
    assert "inf" in str(fit.summary())
    for plot in (plots.forest, plots.coefficients):
        assert np.ptp(np.log10(plot(fit).get_xlim())) < 3


def test_a_level_with_no_events_is_the_same_as_reference():
    rows = trial(3, 120, 40).assign(g=lambda d: np.where(d.index % 3, d["arm"], 2))
    rows = rows.assign(status=rows["status"] & (rows["g"] != 2), h=2 - rows["g"])
    last, first = (svcr(f"Surv(time, status) ~ x0 + factor({g})", rows) for g in "gh")
    assert_allclose(last.predict(), first.predict(), rtol=0.005)
    assert_allclose(last.wald_test_terms(), first.wald_test_terms(), rtol=0.01)
    assert last.wald_test_terms()["pvalue"].iloc[-1] < 1e-3


def test_one_early_event_in_a_rare_level_proves_little():
    """Its two subjects have about 0.1 events expected, so Poisson's mid p is about 0.1."""
    rows = trial(4, 2000, 200, 0).assign(rare=0)
    rows.loc[[rows["time"].sort_values().index[30], rows["time"].idxmax()], "rare"] = 1
    assert 0.05 < svcr("Surv(time, status) ~ rare", rows).pvalues["rare"] < 0.2


def test_every_test_of_a_term_is_the_same():
    rows = trial(5, 90, 30).assign(g=np.arange(90) % 3)
    fit = svcr(ARM + " + factor(g)", rows)
    terms = fit.wald_test_terms()["pvalue"]
    assert terms["arm"] == pytest.approx(fit.pvalues["arm"])
    assert anova(fit)["pvalue"].iloc[-1] == pytest.approx(terms.iloc[-1])
    other = svcr("Surv(time, status) ~ factor(g)", rows)
    assert anova(other, fit)["pvalue"].iloc[-1] == pytest.approx(terms["arm"])
    whole = anova(svcr("Surv(time, status) ~ 1", rows), fit)["statistic"].iloc[-1]
    assert f"score chi-squared {whole:.2f} on 3 df" in str(fit.summary())


def test_two_events_a_column_against_cox(r):
    rows = trial(6, 150, 26, 1.0, columns=12)
    formula = ARM + "".join(f" + x{k}" for k in range(12))
    fit = svcr(formula, rows)
    cox = r(f"sqrt(drop1(coxph({formula}, d), ~ arm, test = 'Chisq')$LRT[2])", d=rows)
    assert z_of(fit) == pytest.approx(np.ravel(cox)[0], 0.15)
    assert "under 5 events a column" in " ".join(fit.notes)
    assert svcr(formula, trial(6, 150, 25, 1.0, columns=12)).pvalues.isna().all()


def test_many_slopes_do_not_make_a_peak_of_the_errors():
    rows = trial(1, 1000, 200, columns=99)
    fit = svcr(ARM + "".join(f" + x{k}" for k in range(99)), rows, transform="log")
    assert fit.converged
    assert np.ptp(np.log(fit.distribution().errors.slopes)) < 1


@pytest.mark.parametrize("model", [svcr, aft])
def test_tests_and_limits_begin_at_five_events(model):
    for events in (4, 5):
        fit = model(ARM, trial(7, 30, events, 0))
        limits = fit.get_prediction({"arm": 0}, q=0.1).conf_int()
        assert np.isfinite([*fit.pvalues, *limits[0]]).all() == (events == 5)


@pytest.mark.parametrize("events", [50, 100, 200])
@pytest.mark.parametrize("model", [svcr, aft])
def test_no_jump_where_the_method_changes(model, events):
    """A weight a little over and a little under 1 moves the count of events, and nothing else."""
    rows, found = trial(8, 400, events), []
    for weight in (0.999, 1.001):
        fit = model(ARM, rows, weights=np.full(400, weight), weight_type="frequency")
        limits = np.log(fit.get_prediction({"arm": 0}, q=0.01).conf_int()[0])
        found.append([z_of(fit), *fit.conf_int().loc["arm"], *limits])
    assert_allclose(*found, rtol=0.002, atol=0.002)


def test_a_large_study_fits_nothing_again(monkeypatch):
    monkeypatch.setattr(small_studies, "LocalEquation", None)
    fit = svcr(ARM + " + x0", trial(9, 3000, 900))
    assert " Wald's\n" in str(fit.summary())
    assert_allclose(z_of(fit), fit.tvalues["arm"])


@pytest.mark.parametrize("entry", [None, "start"])
def test_picked_rows_stand_for_all(entry, monkeypatch):
    rows = trial(10, 12_000, 60).assign(rare=np.arange(12_000) % 40 == 0)
    rows["start"] = rows["time"].max() * np.linspace(0, 0.7, len(rows))
    rows, formula = rows[rows["time"] > rows["start"]], ARM + " + x0 + rare"

    def answers(fit):
        return np.column_stack([stats.norm.isf(fit.pvalues / 2), fit.conf_int()])[1:]

    picked = [answers(svcr(formula, d, entry=entry)) for d in (rows, rows[::-1])]
    parts = answers(svcr(formula, dd.from_pandas(rows, npartitions=3), entry=entry))
    monkeypatch.setattr(local_equation, "_ROWS", 10**6)
    whole = answers(svcr(formula, rows, entry=entry))
    for found in (*picked, parts):
        assert_allclose(found[:, 0], whole[:, 0], rtol=0.015)
        # After late entry the scale is ill known, so z is nearly flat at the far limit.
        assert_allclose(found, whole, rtol=0.1 if entry else 0.01, atol=0.01)


@pytest.mark.parametrize("model", [svcr, aft])
def test_a_saved_model_has_the_same_tests_and_limits(model, tmp_path):
    rows = trial(11, 40, 9).assign(g=np.arange(40) % 3)
    (fit := model(ARM + " + factor(g)", rows)).save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert str(loaded.summary(0.01)) == str(fit.summary(0.01))
    assert_allclose(loaded.wald_test_terms(), fit.wald_test_terms())
    limits = (each.get_prediction(rows, q=0.05).conf_int(alpha=0.1) for each in (fit, loaded))
    assert_allclose(*limits)


@pytest.mark.parametrize(
    ("dist", "errors"), [("weibull", stats.gumbel_l), ("lognormal", stats.norm)]
)
def test_likelihood_ratio_limits_by_brute_force(dist, errors):
    rows, x = trial(12, 30, 8), 1.5
    fit, y = aft("Surv(time, status) ~ x0", rows, dist), np.log(rows["time"].to_numpy())
    died, centred = rows["status"].to_numpy(), rows["x0"].to_numpy() - x

    def deviance(time, share):
        """Of the likeliest model in which that share has failed by that time."""

        def minus(params):
            z = (y - np.log(time) - params[0] * centred) / np.exp(params[1]) + errors.ppf(share)
            return -np.where(died, errors.logpdf(z) - params[1] - y, errors.logsf(z)).sum()

        return 2 * (optimize.minimize(minus, [0.0, 0.0]).fun + fit.llf)

    for life in fit.get_prediction({"x0": x}, q=0.01).conf_int()[0]:
        assert np.sqrt(deviance(life, 0.01)) == pytest.approx(1.96, abs=0.03)
    for survival in fit.get_prediction({"x0": x}, times=0.3).conf_int(alpha=0.1)[0]:
        assert np.sqrt(deviance(0.3, 1 - survival)) == pytest.approx(1.645, abs=0.03)


def test_limits_on_a_life_and_on_survival_are_one_band():
    fit = svcr(ARM, trial(13, 30, 8))
    low, high = fit.get_prediction({"arm": 0}, q=0.1).conf_int()[0]
    band = fit.get_prediction({"arm": 0}, times=[low, high]).conf_int()
    assert_allclose([band[0, 0], band[1, 1]], 0.9, atol=0.003)

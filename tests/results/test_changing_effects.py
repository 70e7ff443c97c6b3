"""Own curves, hazards and the test of constancy, against known truths, R and the jackknife."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import r_bridge
from benchmarks import changing
from benchmarks.changing import FORMULAS, TIMES, trial
from svcr_stats import aft, load, metrics, plots, svcr
from tests.truths import LUNG

ADJUSTED = "Surv(time, status) ~ arm + x"
TRANSPLANT = "Surv(futime, event, censored='censored') ~ sex + age"


def words(result):
    return " ".join(str(result.summary()).split())


@pytest.mark.parametrize(
    ("effect", "censoring", "model", "options"),
    [
        ("delayed", "right", svcr, {}),
        ("crossing", "interval", svcr, {}),
        ("crossing", "right", svcr, {"kernel": "auto"}),
        ("crossing", "right", svcr, {"C": 0.001}),
        ("fading", "right", aft, {"dist": "lognormal"}),
    ],
)
def test_a_changing_effect_is_followed(effect, censoring, model, options):
    rows = trial(0, effect, confounder=0.6, n=3000)
    fit, true = (
        model(FORMULAS[censoring] + " ~ arm + x", rows, **options),
        changing.truth(effect, 0.6),
    )

    def errors(refit):
        survival = fit.marginal("arm", times=TIMES, horizon=24, refit=refit).contrasts()
        hazard = fit.marginal("arm", times=TIMES, quantity="hazard", refit=refit)
        table = pd.concat([survival, hazard.contrasts(scale="ratio")])
        return np.abs(table["estimate"] - np.concatenate(list(true.values()))) / table["se"]

    assert errors(refit=True).max() < 3 < errors(refit=False).max()


def test_two_arms_follow_kaplan_meier_and_its_errors(r):
    deaths = r_bridge.load_dataset("colon").query("etype == 2")
    effect = svcr("Surv(time, status) ~ rx", deaths).marginal("rx", times=[500, 1000, 2000])
    code = "s <- summary(survfit(Surv(time, status) ~ rx, d), c(500, 1000, 2000))"
    survival, se = np.transpose(r(code + "; cbind(s$surv, s$std.err)", d=deaths))
    assert_allclose(effect.estimates["estimate"], survival, atol=0.012)
    assert_allclose(effect.estimates["se"], se, rtol=0.08)
    assert "each level has its own" in words(effect)


def contrasts(data, cluster=""):
    fit = svcr(ADJUSTED + cluster, data, transform="log", spread="constant")
    return fit.marginal("arm", times=[4, 15]).contrasts()


def test_errors_against_the_spread_over_trials():
    found = [contrasts(trial(seed, "crossing", confounder=0.6, n=300)) for seed in range(120)]
    estimates, errors = (np.array([each[name] for each in found]) for name in ("estimate", "se"))
    assert_allclose(errors.mean(axis=0), estimates.std(axis=0), rtol=0.15)


def test_errors_against_the_jackknife():
    """Each subject is in both arms, and its two times are alike."""
    rows = trial(1, "crossing", confounder=0.6, n=300).assign(pair=np.arange(300))
    rows = pd.concat([rows, rows.assign(arm=1 - rows["arm"], time=rows["time"] ** 1.1)])
    rows["time"] *= np.random.default_rng(0).lognormal(0, 0.5, 600)
    parts = [rows[rows["pair"] % 60 != k] for k in range(61)]
    *folds, whole = (contrasts(part, " + cluster(pair)") for part in parts)
    spread = np.std([fold["estimate"] for fold in folds], axis=0)
    assert_allclose(whole["se"], spread * np.sqrt(59), rtol=0.2)


def test_the_fit_as_it_stands(lung, tmp_path):
    (fit := svcr(LUNG, lung)).save(tmp_path / "fit")
    kept, loaded = fit.marginal("sex", times=365, refit=False), load(tmp_path / "fit")
    mean = [fit.predict_survival(lung.assign(sex=sex), 365).mean().item() for sex in (1, 2)]
    assert_allclose(kept.estimates["estimate"], mean)
    others = [loaded.marginal("sex", times=365, data=lung), fit.marginal("age", times=9, levels=60)]
    assert_allclose(others[0].estimates["estimate"], mean)
    for effect in (kept, *others):
        assert not effect.has_own_curves
        assert "the fit's as they stand" in words(effect)
    own = [fit.marginal("sex", times=365, data=data).estimates["estimate"] for data in (None, lung)]
    assert_allclose(*own)


def test_hazards_of_a_weibull_model(lung):
    fit, times = aft(LUNG, lung), np.array([1.0, 100, 900])
    scale, shape = np.exp(fit.decision_function(lung[:2]).to_numpy()[:, None]), 1 / fit.scale
    cumulative = (times / scale) ** shape
    assert_allclose(fit.predict_cumulative_hazard(lung[:2], times), cumulative)
    assert_allclose(fit.predict_hazard(lung[:2], times), shape * cumulative / times)
    assert fit.predict_hazard(lung[:1], [-1, 0]).eq(0).all(axis=None)
    # The log of the cumulative hazard is (log t - f) / scale, whose variance is known.
    found = fit.get_prediction(lung[:1], times=100, quantity="cumulative_hazard").summary_frame()
    gradient = np.append(
        shape * np.array([1, *lung.loc[0, ["age", "sex"]]]), np.log(cumulative[0, 1])
    )
    only = fit.predictive_model.only
    se = np.sqrt(gradient @ only.reported() @ only.joint @ only.reported().T @ gradient)
    assert_allclose(found["se"] / cumulative[0, 1], se, rtol=1e-4)
    alive = fit.get_prediction(lung[:1], times=100).summary_frame()
    assert_allclose(found["ci_upper"], -np.log(alive["ci_lower"]))


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("", {"transform": "learned", "spread": "~ sex"}),
        (" + strata(ph.ecog > 0) + frailty(inst)", {}),
    ],
)
def test_a_hazard_is_the_slope_of_minus_log_survival(lung, terms, options):
    fit, times = svcr(LUNG + terms, lung, **options), np.array([30.0, 300, 700])
    logs = [np.log(fit.predict_survival(lung[:3], times + h).to_numpy()) for h in (-1e-3, 1e-3)]
    assert_allclose(fit.predict_hazard(lung[:3], times), (logs[0] - logs[1]) / 2e-3, rtol=1e-5)
    assert_allclose(fit.predict_cumulative_hazard(lung[:3], times - 1e-3), -logs[0])
    ax = plots.hazard_curves(fit, lung[:1], times=times)
    assert_allclose(ax.lines[0].get_ydata(), fit.predict_hazard(lung[:1], times).iloc[0])


def test_the_populations_quantities_agree(lung):
    fit, times = svcr(LUNG, lung), np.linspace(100, 400, 61)
    values = {
        name: fit.marginal("sex", times=times, levels=2, given=100, quantity=name).estimates
        for name in ("survival", "risk", "hazard", "cumulative_hazard")
    }
    alive, risk, hazard, cumulative = (table["estimate"] for table in values.values())
    assert_allclose([risk, np.exp(-cumulative)], [1 - alive, alive], atol=1e-12)
    assert_allclose(integrate.cumulative_trapezoid(hazard, times), cumulative[1:], atol=1e-3)


def test_competing_risks_against_aalen_and_johansen(r):
    rows = r_bridge.load_dataset("transplant").dropna().query("futime > 0")
    fit = svcr(TRANSPLANT.replace(" + age", ""), rows)
    code = "summary(survfit(Surv(futime, event) ~ sex, d), 200)"
    expected = r(f"{code}$pstate[, c(2:4, 1)]", d=rows)
    assert_allclose(
        fit.marginal("sex", times=200).estimates["estimate"], np.ravel(expected), atol=0.012
    )
    table = fit.marginal("sex", times=200, quantity="cumulative_hazard").estimates["estimate"]
    by_cause = table.to_numpy().reshape(2, 4)
    assert_allclose(by_cause[:, :3], r(f"{code}$cumhaz", d=rows), atol=0.04)
    assert_allclose(by_cause[:, :3].sum(axis=1), by_cause[:, 3], rtol=0.01)
    each = sum(fit.predict_hazard(rows[:2], 50, cause=cause) for cause in fit.causes)
    assert_allclose(fit.predict_hazard(rows[:2], 50), each)


def test_the_ratio_of_cumulative_hazards_is_coxs(r):
    rows = trial(2, "constant", "bathtub", n=3000)
    effect = svcr(ADJUSTED, rows).marginal("arm", times=30, quantity="cumulative_hazard")
    cox = r("summary(coxph(Surv(time, status) ~ arm, d))$conf.int[, c(1, 3, 4)]", d=rows)
    found = effect.contrasts(scale="ratio")[["estimate", "ci_lower", "ci_upper"]]
    assert_allclose(found.iloc[0], cox, rtol=0.05)


def test_subgroups():
    """The treatment works in one half alone, and the formula does not say so."""
    halves = [trial(3 + k, e, n=1500).assign(half=e) for k, e in enumerate(["constant", "none"])]
    rows = pd.concat(halves, ignore_index=True)
    fit = svcr(ADJUSTED + " + half", rows)
    effect = fit.marginal("arm", times=18, quantity="cumulative_hazard", by="half")
    table = effect.contrasts(scale="ratio").set_index("subgroup")
    assert_allclose(table["estimate"], [0.6, 1], rtol=0.15)
    z = np.ptp(np.log(table["estimate"])) / np.hypot(*(table["se"] / table["estimate"]))
    assert effect.interaction("ratio")["statistic"].item() == pytest.approx(z**2, 0.02)
    assert "interaction with half" in words(effect)
    labelled = fit.marginal("arm", times=18, quantity="cumulative_hazard", by=rows["half"][::-1])
    assert_allclose(labelled.estimates["estimate"], effect.estimates["estimate"])
    ax = plots.forest(effect, scale="ratio")
    assert_allclose(ax.collections[1].get_offsets()[1:3, 0], table["estimate"])
    for by, why in (
        ("x", "another factor"),
        ("arm", "another factor"),
        (rows["x"], "Cut a number"),
    ):
        with pytest.raises(ValueError, match=why):
            fit.marginal("arm", times=18, by=by)


def test_constancy_against_cox_zph(r, tmp_path):
    rows = trial(5, "crossing", "weibull", confounder=0.6, n=600)
    fit = svcr(ADJUSTED, rows)
    given_x = f"diff(unname(cox.zph(coxph({ADJUSTED}, d))$table[c('x', 'GLOBAL'), 1]))"
    table, zph = fit.test_constancy(), r(given_x, d=rows)
    assert table.loc["arm", "statistic"] == pytest.approx(zph.item(), 0.25)
    assert list(table) == ["statistic", "df", "p"]
    fit.save(tmp_path / "fit")
    assert "describes the effect of: arm." in words(load(tmp_path / "fit"))
    assert "test_constancy" not in words(svcr(ADJUSTED, trial(5, "constant", "bathtub", 0.6, 3000)))


@pytest.mark.parametrize(
    "options", [{"kernel": "auto"}, {"spread": "~ x"}, {"kernel": "rbf", "C": 1}]
)
def test_constancy_of_other_fits(options):
    rows = trial(6, "crossing", "weibull", confounder=0.6, n=600)
    p = svcr(ADJUSTED + " + noise", rows, **options).test_constancy()["p"]
    assert p["arm"] < 0.01 < p["noise"]


def test_a_spread_leaves_the_ratio_where_follow_up_reaches():
    """Each patient counts thrice, so that the spread is sure to enter."""
    rows = r_bridge.load_dataset("kidney", package="KMsurv").assign(type=lambda d: d["type"] - 1)
    formula, counts = "Surv(time, delta) ~ type", np.full(len(rows), 3)
    fit, named = (
        svcr(formula, rows, weights=counts),
        svcr(formula, rows, weights=counts, spread="~ type"),
    )
    assert 0.15 < fit.quantile < 0.25 < named.quantile == 0.5
    assert f"for the {fit.quantile:.0%} quantile" in words(fit)
    new = {"type": [0, 1]}
    for each, ratios in ((fit, (1, 5)), (named, (10, np.inf))):
        lives = each.predict_quantile(new, each.quantile).to_numpy()[:, 0]
        assert ratios[0] < lives[1] / lives[0] == pytest.approx(np.exp(each.params["type"]))
        assert lives[1] / lives[0] < ratios[1]
    assert_allclose(fit.predict(new), fit.predict_quantile(new, 0.5)[0.5])
    assert_allclose(*(each.predict_survival(new, [1, 8, 20]) for each in (fit, named)), atol=0.02)
    order = metrics.concordance(fit.sample.y, fit.decision_function(), weights=counts)
    assert f"Concordance: {order:.3f}" in words(fit)


def test_the_time_ratio_plot_goes_on_to_the_end():
    rows = r_bridge.load_dataset("kidney", package="KMsurv")
    _, observed, bound, *_ = plots.time_ratio(svcr("Surv(time, delta) ~ type", rows), "type").lines
    assert np.nanmin(observed.get_ydata()) < 0.5
    assert bound.get_xdata()[np.isfinite(bound.get_ydata())].max() > 0.7


def test_extrapolation_proves_nothing():
    """One arm's follow-up ends at day 553; and gbsg has no event before day 72."""
    late = svcr("Surv(time, status) ~ trt", r_bridge.load_dataset("veteran"))
    early = svcr("Surv(rfstime, status) ~ hormon + nodes", r_bridge.load_dataset("gbsg"))
    for effect in (
        late.marginal("trt", times=999, quantity="cumulative_hazard"),
        early.marginal("hormon", times=[10, 30], quantity="hazard"),
    ):
        assert effect.contrasts(scale="ratio")["p"].min() > 0.1
        assert "extrapolated" in words(effect)
    assert np.isnan(early.marginal("hormon", times=[365, 900], given=365).contrasts()["p"][0])


def test_a_subgroup_of_one_leaves_the_others_their_curves(lung):
    tables = [
        svcr(LUNG + " + factor(ph.ecog)", rows).marginal("sex", times=365, by="ph.ecog").contrasts()
        for rows in (lung, lung[lung["ph.ecog"] < 3])
    ]
    assert_allclose(tables[0][["estimate", "se"]][:3], tables[1][["estimate", "se"]], atol=0.01)
    assert np.isnan(tables[0]["estimate"][3])


def test_no_step_reads_memory_before_writing_it(lung, monkeypatch):
    def figures():
        fit = svcr("Surv(time, status) ~ age + sex", lung)
        effect = fit.marginal("sex", times=365).contrasts().select_dtypes("number")
        return np.append(fit.test_constancy(), effect)

    def used(*args, **options):
        array = np.zeros(*args, **options)
        return np.full_like(array, 1e308) if array.dtype == float else array

    expected = figures()
    monkeypatch.setattr(np, "empty", used)
    assert_allclose(figures(), expected)


@pytest.mark.parametrize(("given", "counts"), [(816, False), (760, True)])
def test_deaths_among_the_first_to_enter_count_only_after_given(r, given, counts):
    """In Channing House, the only two men at risk die by 781 months of age."""
    data = r_bridge.load_dataset("channing", "KMsurv").query("age > ageentry")
    fit = svcr("Surv(ageentry, age, death) ~ factor(gender)", data)
    found = fit.marginal("gender", times=900, given=given).estimates["estimate"]
    later = data[data["age"] > 816]
    expected = r(
        """curves <- survfit(Surv(pmax(ageentry, 816), age, death) ~ gender, later)
        summary(curves, times = 900)$surv""",
        later=later,
    )
    assert (found[0] < expected[0] - 0.1) == counts
    assert counts or np.allclose(found, expected, atol=0.04)


def test_a_level_with_no_rows_in_a_subgroup_under_sampling_weights(lung):
    fit = svcr(LUNG, lung, weights=np.linspace(0.5, 1.5, len(lung)))
    by = np.where((lung["sex"] == 1) & (lung["age"] > 70), "old men", "others")
    errors = fit.marginal("sex", times=365, by=by).estimates["se"]
    assert errors.notna().tolist() == [True, False, True, True]

"""Frailties, strata and shrunken factors, against mixed models, Cox, Kaplan-Meier and the truth."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from numpy.testing import assert_allclose
from scipy import sparse, stats

import r_bridge
from benchmarks import groups, studies, sweep
from benchmarks.figures import holds, repeat
from svcr_stats import anova, compare, load, plots, svcr
from svcr_stats.arrays import indicators
from svcr_stats.exceptions import collect_warnings
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.qp.elimination import BorderedGram, WithLevels
from svcr_stats.specification import study

MODEL = "Surv(time, status) ~ arm + x + "


@pytest.fixture(scope="module")
def centres():
    return groups.draw(0, 30, 25, 0.4)


@pytest.fixture(scope="module")
def six_mp():
    return r_bridge.load_dataset("gehan", "MASS").eval("arm = treat == '6-MP'")


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(2, 9), min_size=1, max_size=3), st.integers(1, 4))
def test_elimination_against_the_whole_matrix(sizes, columns):
    rng = np.random.default_rng(sum(sizes))
    levels = sparse.hstack([indicators(rng.integers(-1, k, 40), k) for k in sizes], "csr")
    features = WithLevels(rng.standard_normal((40, columns)), levels, sizes[-1])
    whole, w = np.hstack([features.dense, levels.toarray()]), rng.uniform(0.2, 2, 40)
    ridge, right = rng.uniform(0.1, 3, (2, whole.shape[1]))
    matrix = whole.T * w @ whole + np.diag(ridge)
    inverse, gram = np.linalg.inv(matrix), BorderedGram.of(features, w)
    found = gram.factor(ridge)
    assert_allclose(gram.times(right) + ridge * right, matrix @ right)
    assert_allclose(found.solve(right), inverse @ right)
    assert_allclose(found.edf, 1 - ridge * inverse.diagonal(), atol=1e-12)
    assert_allclose(found.leverage(features, 0), np.diag(whole @ inverse @ whole.T))
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("count", "each"), [(400, 2), (25, 20)])
def test_without_censoring_a_frailty_is_a_mixed_model(count, each):
    data = groups.draw(1, count, each, 0.3)
    data["y"] = data["f"] + np.random.default_rng(2).standard_normal(len(data))
    theirs = smf.mixedlm("y ~ arm + x + size", data, groups="group").fit()
    ours = svcr("y ~ arm + x + size + (1 | group)", data)
    assert_allclose(((ours.params - theirs.fe_params) / theirs.bse_fe)[1:], 0, atol=0.3)
    assert_allclose(ours.bse, theirs.bse_fe, rtol=0.15)
    assert ours.variance_components.loc["group", "sd"] == pytest.approx(
        theirs.cov_re.iloc[0, 0] ** 0.5, rel=0.08
    )
    effects = np.ravel([each.to_numpy() for each in theirs.random_effects.values()])
    assert np.corrcoef(ours.random_effects["group"]["estimate"], effects)[0, 1] > 0.99


@pytest.mark.parametrize("terms", ["(1 | a/b)", "frailty(a) + frailty(c)"])
def test_two_groupings(terms):
    rng = np.random.default_rng(3)
    a, b, c = rng.integers(60, size=6000), rng.integers(5, size=6000), rng.integers(100, size=6000)
    outer, inner = rng.normal(0, 0.8, 60), rng.normal(0, 0.4, 300)
    f = (outer - outer.mean())[a] / outer.std() * 0.8 + inner[5 * a + b if "/" in terms else c]
    log_time = f + 0.5 * (x := rng.standard_normal(6000)) + rng.logistic(0, 0.4, 6000)
    data = {
        "time": np.exp(np.minimum(log_time, 1)),
        "status": log_time < 1,
        "x": x,
        "a": a,
        "b": b,
        "c": c,
    }
    fit = svcr(f"Surv(time, status) ~ x + {terms}", data)
    assert_allclose(fit.variance_components["sd"], [0.8, 0.4], rtol=0.15)
    # The two effects' errors offset each other, so that their sum is surer than either.
    limits = np.log(fit.get_prediction().summary_frame()[["ci_lower", "ci_upper"]])
    assert (
        0.91
        < np.mean((limits["ci_lower"] < f + 0.5 * x) & (f + 0.5 * x < limits["ci_upper"]))
        < 0.98
    )


@pytest.mark.parametrize("form", groups.FORMS)
def test_the_6_mp_trial_in_its_pairs(six_mp, form):
    fit = svcr(f"Surv(time, cens) ~ arm + {form}(pair)", six_mp)
    assert np.exp(fit.params.iloc[1]) == pytest.approx(4.2, abs=0.3)
    gain = fit.marginal("arm", times=5).contrasts().iloc[0]
    assert gain["estimate"] == pytest.approx(0.37, abs=0.03)
    assert max(fit.pvalues.iloc[1], gain["p"]) < 0.005


def test_the_summary_says_which_factor_was_shrunk():
    data = groups.first_infections()
    fit = svcr("Surv(time, status) ~ trt + fev + factor(inst)", data)
    gain = fit.marginal("trt", times=168, refit=False).contrasts().iloc[0]
    assert gain["estimate"] == pytest.approx(0.104, abs=0.005)
    assert gain["p"] < 0.01
    assert "factor(inst) has too many levels for the events" in fit.notes[0]
    effects = fit.random_effects["inst"]["estimate"]
    assert_allclose(fit.params.iloc[3:], effects.iloc[1:] - effects.iloc[0], atol=1e-9)
    tests = [fit.wald_test_terms()["pvalue"].iloc[-1], anova(fit)["pvalue"].iloc[-1]]
    assert_allclose(tests, fit.variance_components["pvalue"].item())
    for coded in ("C(inst, Sum)", "relevel(factor(inst), 7)"):
        other = svcr(f"Surv(time, status) ~ trt + fev + {coded}", data)
        assert_allclose(other.predict(), fit.predict(), rtol=1e-6)
        assert_allclose(other.bse["trt"], fit.bse["trt"], rtol=1e-6)


def test_strata_remove_confounding_as_in_cox(r):
    data = r_bridge.load_dataset("rotterdam")
    formula = "Surv(rtime, recur) ~ hormon + strata(cut(nodes, c(-1, 0, 3, 9, 99)))"
    z = -r(f"library(survival); summary(coxph({formula}, rotterdam))$coefficients[, 'z']").item()
    assert svcr("Surv(rtime, recur) ~ hormon", data).tvalues["hormon"] < -2
    assert svcr(formula, data).tvalues["hormon"] == pytest.approx(z, abs=0.75)


@pytest.mark.parametrize("name", list(groups.WITH_FRAILTIES))
def test_the_groups_effects_are_those_of_coxph(name):
    assert holds(groups.against_cox(name, groups.WITH_FRAILTIES[name]))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("cgd", "Surv(tstart, tstop, status) ~ treat"),
        ("bladder2", "Surv(start, stop, event) ~ rx + number"),
    ],
)
def test_the_frailty_of_repeated_events_is_found(name, formula):
    fit = svcr(f"{formula} + frailty(id)", r_bridge.load_dataset(name))
    assert fit.variance_components["pvalue"].item() < 0.01
    assert not any("cluster" in note for note in fit.notes)


def test_a_new_group_follows_kaplan_meier_where_frailties_are_not_normal():
    """Half the patients are cured, and the rest die soon after their recurrence."""
    data = r_bridge.load_dataset("colon")
    fit, times = (
        svcr("Surv(time, status) ~ strata(etype) + frailty(id)", data),
        [400, 1000, 1826, 2800],
    )
    for kind, rows in data.groupby("etype"):
        observed = KaplanMeierFitter().fit(rows["time"], rows["status"]).predict(times)
        assert_allclose(
            fit.predict_survival({"etype": [kind]}, times).iloc[0], observed, atol=0.035
        )


def test_the_limits_of_a_small_stratum_allow_for_a_spread_of_its_own():
    found = repeat(groups.curves_run, 8, "strata", 60, 10, jobs=1)
    assert 0.92 < found["inner"].mean() < 0.99


def test_strata_where_late_entry_lets_a_slope_run_away():
    found = sweep.judge(301119)
    assert (found["fault"], found["converged"]) == ("", True)


@pytest.mark.parametrize("form", ["strata", "frailty"])
def test_pairs_that_enter_late_keep_their_true_scale(form):
    drawn = studies.draw_study(500963)  # log-logistic lives, seen in short windows
    fit = svcr(drawn.formula.replace("strata", form), drawn.data)
    truth = pd.Series(drawn.slopes)
    assert "bent" not in str(fit.summary())
    assert_allclose(((fit.params - truth) / fit.bse)[truth.index], 0, atol=3)


def test_a_scale_and_group_effects_do_not_widen_each_other_without_end():
    found = sweep.judge(802125)  # 15 events at one visit, among late entrants in 67 groups
    assert found["fault"] == ""
    assert found["ours"] < 2 * found["best"]


@pytest.mark.parametrize(
    ("seed", "terms", "kernel"),
    [
        (845546, "strata(group) + frailty(h)", "linear"),
        (802125, "factor(group) + frailty(h)", "linear"),
        (802125, "strata(group)", "auto"),
    ],
)
def test_a_fit_that_ran_away_says_so_and_still_predicts(seed, terms, kernel):
    drawn = studies.draw_study(seed)
    data = drawn.data.sample(frac=0.9, random_state=6) if seed == 845546 else drawn.data
    data = data.assign(h=np.arange(len(data)) % 7)
    formula = drawn.formula.replace(f"{drawn.design.grouped_by}(group)", terms)
    with collect_warnings():
        fit = svcr(formula, data, kernel=kernel, **drawn.options)
        survival = fit.predict_survival(drawn.new.assign(h=0), drawn.times, drawn.given)
    assert not fit.converged
    assert np.isfinite(survival).all(axis=None)
    assert kernel == "auto" or fit.bse.isna().all()


def test_a_last_step_along_a_flat_likelihood_does_not_overflow():
    assert sweep.judge(826575).get("error") is None


def test_groups_that_enter_late_and_are_seen_at_visits_keep_their_true_slopes():
    assert sweep.judge(823963)["errors off"] < 3


def test_the_checks_of_a_fit_leave_each_row_out_of_its_group():
    data = r_bridge.load_dataset("retinopathy")
    fit = svcr("Surv(futime, status) ~ trt + risk + frailty(id)", data)
    assert fit.expected_events == pytest.approx(155, rel=0.03)
    assert fit.predictive_model.only.diagnostics.rank_score < 0.7
    assert fit.validate().table.equals(fit.validate(data.drop(columns="id")).table)


def test_no_variance_is_no_certainty(lung):
    fit = svcr(
        "Surv(time, status) ~ age + sex + (1 | `the centre`)",
        lung.assign(**{"the centre": lung["inst"]}),
    )
    assert "is estimated as 0" in " ".join(fit.notes)
    assert fit.random_effects["the centre"]["se"].min() > 0.05


def test_the_intercept_is_for_the_mean_of_the_strata():
    data = groups.draw(14, 4, 300, 0.3)
    layered, coded = (svcr(MODEL + term, data) for term in ("strata(group)", "C(group, Sum)"))
    assert layered.bse["Intercept"] == pytest.approx(coded.bse["Intercept"], rel=0.1)


def test_a_null_arm_within_pairs():
    assert holds(groups.size_cell("gehan", 100, jobs=1))


@pytest.mark.parametrize(
    ("form", "count", "each"), [("strata", 300, 2), ("factor", 300, 2), ("frailty", 60, 10)]
)
def test_slopes_in_simulation(form, count, each):
    """Left out, the groups would turn the arm's 0.5 into -0.2."""
    row = groups.slopes_cell(form, count, each, 0.3, 40, jobs=1)
    assert all(row[name].holds for name in ("arm", "x", "size", "sd") if name in row)
    assert row["arm covered"].mean >= 0.875


@pytest.mark.parametrize("censored", [0.3, 0.9])
def test_each_stratum_has_its_own_curve(censored):
    rng = np.random.default_rng(4)
    times = [rng.weibull(0.7, 1500), rng.weibull(2.5, 1500), rng.lognormal(-0.3, 1, 1500)]
    end = np.quantile(times, 1 - censored)
    data = pd.DataFrame({"time": np.minimum(np.ravel(times), end), "g": np.repeat([0, 1, 2], 1500)})
    data["status"], grid = data["time"] < end, end * np.array([0.1, 0.3, 0.6, 0.95])
    fit = svcr("Surv(time, status) ~ strata(g)", data)
    assert fit.converged
    for level, rows in data.groupby("g"):
        observed = KaplanMeierFitter().fit(rows["time"], rows["status"]).predict(grid).to_numpy()
        se = np.sqrt(np.maximum(observed * (1 - observed), 0.005) / 1500)
        found = fit.get_prediction({"g": [level]}, times=grid).summary_frame()
        assert_allclose((found["survival"] - observed) / se, 0, atol=2)
        widths = (found["ci_upper"] - found["ci_lower"]).to_numpy() / 3.92 / se
        assert_allclose(widths[observed < 0.97], 0.95, atol=0.25)
        quantile = fit.predict_quantile({"g": [level]}, 1 - found["survival"].iloc[2])
        assert quantile.iloc[0, 0] == pytest.approx(grid[2])


@pytest.mark.parametrize(
    ("entry", "transform"), [(None, "log"), ("entry", "log"), (None, "learned")]
)
def test_the_loss_derivatives_with_strata(entry, transform):
    data = groups.draw(5, 3, 200, 0.3).eval("time = time ** (1 + group / 2)")
    data = data.assign(entry=np.linspace(0, 20, len(data)) % 0.3).query("time > entry")
    fit = svcr(
        MODEL + "strata(group)", data, entry=entry, transform=transform, spread="~ x"
    ).predictive_model.only.fit
    sample, errors, f = fit.study.sample, fit.loss_errors, fit.fitted
    psi, curvature, sensitivity = AveragedLoss(sample, errors, 0).with_sensitivity(f)
    assert_allclose(
        curvature,
        (psi - AveragedLoss(sample, errors, 0).derivatives(f + 1e-7)[0]) / 1e-7,
        atol=1e-5,
    )
    moved = (errors.moved(step) for step in 1e-7 * np.eye(len(errors.parameters)))
    numeric = [(AveragedLoss(sample, each, 0).derivatives(f)[0] - psi) / 1e-7 for each in moved]
    assert_allclose(sensitivity.T, numeric, atol=1e-5)


@pytest.mark.parametrize("censored", [0.3, 0.9])
def test_a_new_group_has_the_curve_of_all_groups(censored):
    data = groups.draw(6, 400, 40, censored, sd=1.0)
    fit, new = svcr(MODEL + "size + frailty(group)", data), {"arm": [0], "x": [0], "size": [0]}
    effects = data.groupby("group")["effect"].first().to_numpy()[:, None]
    times = data["time"][data["status"]].quantile([0.1, 0.5, 0.9]).to_numpy()
    truth = stats.gumbel_l.cdf((np.log(times) - effects) / groups.SCALE).mean(axis=0)
    risks = 1 - fit.predict_survival(new, times).to_numpy()[0]
    assert_allclose(risks, truth, rtol=0.12)
    for unknown in (np.nan, 999):
        assert_allclose(1 - fit.predict_survival(new | {"group": [unknown]}, times).iloc[0], risks)
    assert fit.predict_survival(new, fit.predict(new)).iloc[0, 0] == pytest.approx(0.5)
    known = fit.decision_function(new | {"group": [7]}) - fit.decision_function(new)
    assert known.item() == pytest.approx(fit.random_effects["group"]["estimate"][7])


@pytest.mark.parametrize("form", groups.FORMS)
def test_counts_pieces_and_the_order_of_rows_change_nothing(form):
    data = groups.draw(7, 60, 4, 0.4).assign(n=lambda d: 1 + (d["x"] > 1), id=lambda d: d.index)
    formula = f"{MODEL}{form}(group)"
    repeated = svcr(formula, data.loc[data.index.repeat(data["n"])].sample(frac=1, random_state=0))
    counted = svcr(formula, data, weights="n")
    assert_allclose([counted.params, counted.bse], [repeated.params, repeated.bse], atol=1e-4)
    cut = [
        data.assign(start=0, time=data["time"] / 2, status=False),
        data.assign(start=data["time"] / 2),
    ]
    pieces = svcr(formula.replace("Surv(", "Surv(start, ") + " + cluster(id)", pd.concat(cut))
    assert_allclose(pieces.params, svcr(formula + " + cluster(id)", data).params, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ('Surv(early, late, type="interval2") ~ arm + x + {}', {}),
        (
            'Surv(pmax(time, 0.3), status & time > 0.3, type="left") ~ arm + x + {}',
            {"subset": "time < Inf"},
        ),
        ("Surv(time, status) ~ arm + x + {}", {"entry": "entry", "subset": "time > entry"}),
        ("Surv(time, status) ~ arm + x + {}", {"weights": "weight"}),
        ("Surv(time, status) ~ arm + s(x) + {}", {}),
        ("Surv(time, status) ~ arm + x + {} + cluster(group)", {}),
        ("Surv(time, status) ~ arm + x + {}", {"epsilon": 0.1, "spread": "~ arm"}),
    ],
)
@pytest.mark.parametrize("term", ["frailty(group)", "strata(group)"])
def test_with_every_other_feature(formula, options, term, tmp_path):
    data, rng = groups.draw(8, 80, 20, 0.01 if "left" in formula else 0.3), np.random.default_rng(8)
    early = np.exp(np.floor(2 * np.log(data["time"])) / 2)
    data = data.assign(early=early, late=np.where(data["status"], early * np.exp(0.5), np.inf))
    data = data.assign(entry=rng.uniform(0, 0.3, len(data)), weight=rng.uniform(0.5, 2, len(data)))
    fit = svcr(formula.format(term), data, **options)
    assert fit.converged
    assert abs(fit.params["arm"] - 0.5) < 3 * fit.bse["arm"] < 0.2
    assert fit.variance_components["sd"].item() == pytest.approx(
        np.std(data["effect"] + 0.3 * data["size"]), rel=0.15
    )
    fit.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert copy.random_effects["group"].equals(fit.random_effects["group"])
        for asked in ({"q": 0.2}, {"times": 1}, {"horizon": 1}):
            ours, theirs = (
                each.get_prediction(data[::90], **asked).summary_frame() for each in (copy, fit)
            )
            assert ours.equals(theirs)
            assert (ours["ci_lower"] < ours["ci_upper"]).all()


def test_with_a_learned_kernel_and_with_many_columns(centres):
    noise = pd.DataFrame(
        np.random.default_rng(9).standard_normal((len(centres), int(centres.status.sum() // 2)))
    ).add_prefix("n")
    wide = MODEL + " + ".join(noise) + " + frailty(group)"
    for fit in (
        svcr(MODEL + "frailty(group)", centres, kernel="auto"),
        svcr(wide, centres.join(noise)),
    ):
        assert np.corrcoef(fit.decision_function(), centres["f"])[0, 1] > 0.93
        assert fit.importance["edf"]["x"] > 0.9
        assert fit.get_prediction().summary_frame().eval("ci_lower < median < ci_upper").all()
        assert "frailty(group)" in str(fit.summary())


def test_each_cause_has_its_own_frailty(centres, tmp_path):
    rival = np.random.default_rng(10).exponential(2, len(centres))
    cause = np.where(rival < centres["time"], "other", np.where(centres["status"], "own", "none"))
    data = centres.assign(time=np.minimum(centres["time"], rival), cause=cause)
    fit = svcr('Surv(time, cause, censored="none") ~ arm + x + frailty(group)', data)
    tests = fit.variance_components["pvalue"]
    assert tests["own", "group"] < 1e-6 < 0.05 < tests["other", "group"]
    assert len(fit.random_effects["group"]) == 60
    fit.save(tmp_path / "model")
    found = load(tmp_path / "model").marginal("arm", times=1, cause="own", data=data).contrasts()
    assert found["ci_upper"].item() < 0


@pytest.mark.parametrize(
    "terms",
    ["frailty(group)", "strata(group)", "s(size) + factor(pair)", "frailty(group) + frailty(pair)"],
)
def test_dask_gives_the_same(centres, terms):
    data = centres.assign(pair=centres.index // 2).sample(frac=1, random_state=0)
    whole, parts = (svcr(MODEL + terms, rows) for rows in (data, dd.from_pandas(data, 3)))
    assert_allclose((parts.params - whole.params) / whole.bse.fillna(1), 0, atol=0.01)
    assert_allclose(parts.bse, whole.bse, rtol=0.01)
    assert_allclose(parts.variance_components, whole.variance_components, rtol=0.01, atol=1e-3)
    ours, theirs = (fit.get_prediction(data[:9], times=1).summary_frame() for fit in (parts, whole))
    assert_allclose(ours.astype(float), theirs.astype(float), atol=1e-3)


def test_compare_and_validate(centres):
    models = {"svcr": "svcr", "without": MODEL + "1", "weibull": "weibull", "cox": "cox"}
    result = compare(MODEL + "frailty(group)", centres, models)
    scores = result.table["concordance"]
    assert scores["svcr"] > scores["without"] + 0.05
    assert_allclose(scores[["weibull", "cox"]], scores["svcr"], atol=0.02)
    assert "has it as a factor" in " ".join(str(result).split())
    apart = compare(MODEL + "frailty(group) + cluster(group)", centres, ["svcr"]).table
    assert apart["concordance"].item() == pytest.approx(scores["without"], abs=0.02)
    others = groups.draw(11, 300, 5, 0.4).drop(columns="group")
    calibration = result.fits["svcr"].validate(others, times=1).calibration(3)
    assert_allclose(calibration["predicted"], calibration["observed"], atol=0.1)


def test_both_sides_of_the_rules_for_a_factor(monkeypatch):
    data, formula = groups.draw(12, 40, 30, 0.3), MODEL + "factor(group)"
    plain = svcr(formula, data)
    monkeypatch.setattr(study, "MOST_PLAIN_LEVELS", 39)
    wide = svcr(formula, data)
    monkeypatch.setattr(study, "EVENTS_A_LEVEL", 25)
    shrunk = svcr(formula, data)
    assert [
        [g.kind for g in fit.predictive_model.only.groups] for fit in (plain, wide, shrunk)
    ] == [
        [],
        ["wide factor"],
        ["factor"],
    ]
    assert_allclose((wide.params - plain.params) / plain.bse, 0, atol=0.2)
    assert_allclose(wide.bse[:3], plain.bse[:3], rtol=0.12)
    assert wide.bse[3:].mean() == pytest.approx(plain.bse[3:].mean(), rel=0.12)
    assert_allclose(((shrunk.params - plain.params) / plain.bse)[1:3], 0, atol=0.3)
    assert svcr(MODEL + "factor(group %% 4)", data[:9].assign(group=range(9))).tuning is not None


def test_a_covariate_of_the_stratum_has_no_test(centres):
    fit = svcr(MODEL + "size + strata(group)", centres)
    assert list(fit.bse.isna()) == [False, False, False, True]
    assert "write frailty(group)" in fit.notes[0]
    assert fit.params["arm"] == pytest.approx(
        svcr(MODEL + "strata(group)", centres).params["arm"], abs=0.005
    )


def test_a_frailty_is_tested_by_anova_and_drawn(centres):
    small, large = (svcr(MODEL + terms, centres) for terms in ("1", "frailty(group)"))
    assert (
        anova(small, large)["pvalue"].iloc[1] == large.variance_components["pvalue"].item() < 1e-9
    )
    assert anova(large)["statistic"].iloc[-1] == pytest.approx(large.tvalues["x"] ** 2)
    drawn = plots.random_effects(large).lines[0].get_xdata()
    assert_allclose(np.log(drawn), np.sort(large.random_effects["group"]["estimate"]))
    assert plots.partial_effects(large, "x").lines


@pytest.mark.parametrize(
    ("terms", "options", "words"),
    [
        ("(x | group)", {}, "Only the intercept"),
        ('frailty(group, distribution="gamma")', {}, "normal on the model's scale"),
        ("x:frailty(group)", {}, "a term of its own"),
        ("frailty(group, arm)", {}, "one grouping"),
        ("strata(x)", {}, "has one row"),
        ("strata(group) + frailty(group)", {}, "two terms"),
        ("strata(group)", {"kernel": "rbf"}, "as a factor"),
        ("frailty(group)", {"debias": False}, "debias has no use with frailty"),
    ],
)
def test_refusals(centres, terms, options, words):
    with pytest.raises(ValueError, match=words):
        svcr(MODEL + terms, centres, **options)


def test_pairs_of_which_most_rows_are_censored_at_zero_are_still_pairs():
    pairs = groups.draw(3, 400, 2, 0.3)
    is_lost = pairs["group"] % 5 < 3
    lost = pairs.assign(time=pairs["time"] * ~is_lost, status=pairs["status"] * ~is_lost)
    fit, rest = (svcr(MODEL + "strata(group)", rows) for rows in (lost, pairs[~is_lost]))
    assert_allclose((fit.params - rest.params) / rest.bse, 0, atol=0.05)
    with pytest.raises(ValueError, match="has one row"):
        svcr(MODEL + "strata(x)", lost)


def test_limits_on_levels(centres):
    with pytest.raises(ValueError, match="not fitted on"):
        svcr(MODEL + "strata(group)", centres).predict(centres[:1].assign(group=99))
    many = groups.draw(13, 2500, 4, 0.3).assign(other=lambda d: d.index % 2400)
    with pytest.raises(ValueError, match="The limit is 2,000"):
        svcr(MODEL + "frailty(group) + frailty(other)", many)


def test_large_strata_of_unlike_shapes_settle():
    """Early failures, sudden wear-out and neither, each watched for its own time, as in a fleet."""
    rng, kind = np.random.default_rng(0), np.arange(12_000) % 4
    shape, life, end = np.array([[0.5, 8, 1, 4], [300, 2.5, 40, 9], [3, 3, 1, 6]])[:, kind]
    x, watched = rng.normal(size=len(kind)), end * rng.uniform(0.5, 1, len(kind))
    early = rng.exponential(100, len(kind))
    time = np.minimum(life * rng.weibull(shape), early) * np.exp(0.1 * x)
    data = pd.DataFrame({"t": np.minimum(time, watched), "e": time < watched, "x": x, "kind": kind})
    fit = svcr("Surv(t, e) ~ x + strata(kind)", data)
    assert fit.converged
    assert abs(fit.params["x"] - 0.1) < 0.02
    expected = pd.Series(fit.residuals("cox-snell")).groupby(kind).sum()
    assert_allclose(expected, data.groupby("kind")["e"].sum(), rtol=0.1)

"""Effects, tests, residuals and validation, against R, scikit-survival and refits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sksurv import metrics as peer
from sksurv.util import Surv as Structured

import r_bridge
from benchmarks import effects, histories
from svcr_stats import SVCR, Surv, aft, anova, datasets, load, plots, svcr
from svcr_stats.validation.residuals import dfbeta, likelihood_derivatives
from tests.truths import LUNG

VISITS = 'Surv(lower, upper, type="interval2") ~ x1 + x2'


@pytest.fixture(scope="module")
def deaths():
    return r_bridge.load_dataset("colon").query("etype == 2")


def test_colon_against_kaplan_meier(r, deaths):
    code = """s <- survfit(Surv(time, status) ~ rx, d); at <- summary(s, times = 1826)
    m <- summary(s, rmean = 1826)$table
    rbind(c(diff(at$surv[-2]), diff(m[-2, "rmean"])),
          c(sqrt(sum(at$std.err[-2]^2)), sqrt(sum(m[-2, "se(rmean)"]^2))))"""
    theirs, se = r(code, d=deaths)
    effect = svcr("Surv(time, status) ~ rx", deaths).marginal("rx", times=1826, horizon=1826)
    found = effect.contrasts(reference="Obs").query("level == 'Lev+5FU'")
    assert " ".join(found) == "level quantity time estimate se ci_lower ci_upper p extrapolated"
    assert np.all(np.abs(found["estimate"] - theirs) < np.minimum(found["se"], se) / 2)


@pytest.mark.parametrize("model", [svcr, aft])
def test_marginal_error_is_the_jackknifes(model):
    frame = effects.confounded(np.random.default_rng(0), "clusters of five")[:300]
    formula = "Surv(time, status) ~ arm * x + cluster(centre)"

    def both(data):
        effect = model(formula, data, weights="weight").marginal(
            "arm", times=1.5, horizon=2, given=0.4
        )
        return pd.concat([effect.estimates, effect.contrasts()])

    left_out = [both(frame[frame.centre != k])["estimate"] for k in range(60)]
    assert_allclose(both(frame)["se"], np.sqrt(59 * np.var(left_out, axis=0)), rtol=0.12)


def test_marginal_is_the_mean_prediction(lung, tmp_path):
    fit = svcr(
        "Surv(time, status) ~ ns(age, 2) * factor(sex) + offset(log(sex))", lung, weights="sex"
    )
    found = fit.marginal("sex", times=[100, 365], horizon=365, given=50, refit=False).estimates
    women = lung.assign(sex=2)
    expected = [
        *fit.predict_survival(women, [100, 365], 50).T.to_numpy(),
        fit.predict_rmst(women, 365, 50),
    ]
    alive = fit.predict_survival(women, 50).iloc[:, 0]
    assert_allclose(found["estimate"][3:], np.average(expected, 1, lung.sex * alive))
    fit.save(tmp_path / "fit")
    repeated = lung.loc[lung.index.repeat(lung.sex), ["age", "sex"]]
    lung["age"] = 0  # the fit keeps its own copy
    again = load(tmp_path / "fit").marginal(
        "sex", times=[100, 365], horizon=365, given=50, data=repeated
    )
    pd.testing.assert_frame_equal(again.estimates, found)
    pd.testing.assert_frame_equal(
        fit.marginal("sex", times=[100, 365], horizon=365, given=50, refit=False).estimates, found
    )


def test_marginal_on_many_rows_and_arrays():
    frame = datasets.simulate(5000).assign(x2=lambda d: 1.0 * (d.x2 > 0))
    fit = SVCR(Surv(frame.time, frame.status), frame[["x1", "x2"]].to_numpy()).fit()
    found = fit.marginal("x2", times=1, levels=[0, 1]).contrasts()
    assert (found.estimate / found.se).item() == pytest.approx(fit.tvalues["x2"], rel=0.05)


@pytest.mark.parametrize("dist", ["weibull", "lognormal"])
def test_remaining_life(lung, dist):
    fit, new = aft(LUNG, lung, dist), lung[:1]
    scale = np.exp(fit.decision_function(new).item())
    life = (
        stats.weibull_min(1 / fit.scale, scale=scale)
        if dist == "weibull"
        else stats.lognorm(fit.scale, scale=scale)
    )
    assert fit.predict_quantile(new, 0.3, given=180).iloc[0, 0] == pytest.approx(
        life.isf(0.7 * life.sf(180))
    )
    area = integrate.quad(life.sf, 180, 730)[0] / life.sf(180)
    found = fit.get_prediction(new, horizon=730, given=180).summary_frame()
    assert found["remaining"].item() == pytest.approx(area)
    assert found["rmst"].item() == pytest.approx(fit.predict_rmst(new, 730, given=180).item())
    whole, since_zero = (fit.get_prediction(new, q=0.2, given=g).summary_frame() for g in (None, 0))
    assert_allclose(
        since_zero[["ci_lower", "ci_upper"]], whole[["ci_lower", "ci_upper"]], rtol=1e-5
    )


def test_hypotheses(deaths):
    fit = svcr("Surv(time, status) ~ rx + sex * age", deaths)
    moved = svcr("Surv(time, status) ~ relevel(rx, 'Lev') + sex * I(age - 1)", deaths)
    found = fit.t_test("rx[T.Lev+5FU] - rx[T.Lev], sex + sex:age")
    assert_allclose(found.effect, moved.params.iloc[[2, 3]], rtol=1e-3)
    assert_allclose(found.pvalue, moved.pvalues.iloc[[2, 3]], rtol=1e-2)
    assert fit.t_test(f"2 * age = {2 * fit.params['age']:.12f}").pvalue == pytest.approx(1)
    for each in (fit, svcr("Surv(time, status) ~ rx + cluster(age)", deaths)):
        expected = each.wald_test_terms()["pvalue"]["rx"]
        for asked in ("rx[T.Lev] = rx[T.Lev+5FU], rx[T.Lev]", np.eye(len(each.params))[[1, 2, 2]]):
            assert each.wald_test(asked).pvalue == pytest.approx(expected)
            assert "df_denom" in str(each.wald_test(asked))
    for wrong, words in [
        ("sexx", "Did you mean sex"),
        ("sex * age", "not a linear"),
        ([1, 2], "a column for each"),
    ]:
        with pytest.raises(ValueError, match=words):
            fit.t_test(wrong)


def test_nested_fits(r, lung):
    formula = "Surv(time, status) ~ sex + ns(age, 3)"
    theirs = r(f"as.matrix(anova(survreg({formula}, lung)))")
    assert_allclose(
        anova(aft(formula, lung))[["df", "statistic", "pvalue"]], theirs[:, [0, 1, 4]], rtol=1e-5
    )
    families = anova(aft(LUNG, lung, "exponential"), aft(LUNG, lung))["statistic"].iloc[1]
    code = (
        f"made <- survreg({LUNG}, lung); anova(update(made, dist = 'exponential'), made)$Deviance"
    )
    assert families == pytest.approx(r(code).iloc[1])
    square = svcr(LUNG + " + I(age^2)", lung)
    found = anova(svcr("Surv(time, status) ~ poly(age, 2) + sex", lung), svcr(LUNG, lung))
    assert found["pvalue"].iloc[1] == pytest.approx(square.pvalues.iloc[-1], rel=0.01)
    smooth = svcr("Surv(time, status) ~ sex + s(age)", lung)
    assert anova(smooth)["pvalue"].iloc[-1] == pytest.approx(
        smooth.wald_test_terms()["pvalue"].iloc[-1], abs=0.03
    )
    for other, words in [
        (svcr("Surv(time, status) ~ log(age)", lung), "Neither fit"),
        (svcr(LUNG + " + wt.loss", lung), "same rows"),
        (svcr(LUNG, lung, kernel="rbf"), "use compare"),
    ]:
        with pytest.raises(ValueError, match=words):
            anova(square, other)


def test_likelihood_is_near_the_right_familys():
    frame, formula = datasets.simulate(2000), "Surv(time, status) ~ x1 + x2"
    assert svcr(formula, frame).aic == pytest.approx(aft(formula, frame, "lognormal").aic, abs=15)


@pytest.mark.parametrize("censoring", ["random", "visits"])
def test_residuals_of_a_weibull_fit_are_survregs(r, censoring):
    frame = datasets.simulate(150, censoring=censoring)
    fit = aft(VISITS, frame)
    r(f"made <- survreg({VISITS}, d); NULL", d=frame.replace([0, np.inf], np.nan))
    assert_allclose(
        likelihood_derivatives(fit.predictive_model.only, fit.sample)[:, 1:3],
        r("residuals(made, 'matrix')")[:, 1:3],
        atol=1e-5,
    )
    if censoring == "random":
        assert_allclose(
            dfbeta(fit.predictive_model.only), r("residuals(made, 'dfbeta')"), atol=1e-6
        )
    assert_allclose(
        fit.residuals("martingale"), -fit.scale * r("residuals(made, 'matrix')")[:, 1], atol=1e-5
    )
    one_end = fit.sample.y.kind < 3
    deviance = fit.residuals("deviance")
    assert_allclose(
        deviance[one_end], -r("residuals(made, 'deviance')").to_numpy()[one_end], atol=1e-4
    )
    here = fit.distribution()
    shifted = (replace(here, location=here.location + d) for d in np.linspace(-8, 8, 1601))
    best = np.max([each.log_likelihood(fit.sample.y) for each in shifted], axis=0)
    assert_allclose(deviance**2, 2 * (best - here.log_likelihood(fit.sample.y)), atol=0.01)
    assert_allclose(fit.residuals("cox-snell") + fit.residuals(), np.isfinite(frame.upper))


@pytest.mark.parametrize("case", ["lung", "visits", "entry", "rounded"])
def test_dfbeta_tracks_refits(lung, case):
    late = histories.DESIGNS["entry by x1 and x3"][0](np.random.default_rng(0), "normal")
    formula, frame = {
        "lung": (LUNG, lung),
        "visits": (VISITS, datasets.simulate(200, censoring="visits")),
        "entry": (histories.PIECES, late[:200]),
        "rounded": ("Surv(ceiling(time / 100), status) ~ age + sex", lung),
    }[case]
    fit = svcr(formula, frame)
    refits = pd.DataFrame(
        [fit.params - svcr(formula, frame.drop(at)).params for at in frame.index[:80]]
    )
    found = fit.residuals("dfbeta")[:80].set_axis(refits.index)
    assert found.corrwith(refits).iloc[1:].min() > 0.95
    assert_allclose(found.std().iloc[1:], refits.std().iloc[1:], rtol=0.15)
    assert fit.residuals().sum() == pytest.approx(fit.data.events - fit.expected_events)


def test_influence_finds_a_planted_outlier(lung):
    lung.loc[17, ["age", "time"]] = 150, 900
    assert svcr(LUNG, lung).influence()["cooks_d"].idxmax() == 17


def test_validation_against_r_and_scikit_survival(r):
    train, test = datasets.simulate(300), datasets.simulate(400, seed=1, errors="extreme")
    fit, times = svcr("Surv(time, status) ~ x1 + x2", train), [0.4, 1.5]
    table = fit.validate(test, times).table
    r("d$f <- f; NULL", d=test, f=fit.decision_function(test).to_numpy())
    theirs = r("with(concordance(Surv(time, status) ~ f, d), c(concordance, sqrt(var)))")
    assert_allclose(table.loc["concordance", ["estimate", "se"]].astype(float), theirs, atol=1e-9)
    uno = r("coef(concordance(Surv(time, status) ~ f, d, timewt = 'n/G2', ymax = 1.5))").item()
    y, survival = (
        Structured.from_dataframe("status", "time", test),
        fit.predict_survival(test, times),
    )
    null = r("summary(survfit(Surv(time, status) ~ 1, d), times = c(0.4, 1.5))$surv").to_numpy()
    for name, expected in {
        "uno": [peer.concordance_index_ipcw(y, y, -fit.predict(test), 0.4)[0], uno],
        "auc": peer.cumulative_dynamic_auc(y, y, 1 - survival, times)[0],
        "brier": peer.brier_score(y, y, survival, times)[1],
        "null_brier": peer.brier_score(y, y, np.tile(null, (400, 1)), times)[1],
        "observed_over_expected": (1 - null) / (1 - survival.mean()),
    }.items():
        assert_allclose(table.loc[name, "estimate"], expected, atol=1e-6, err_msg=name)
    se = r("summary(survfit(Surv(time, status) ~ 1, d), times = c(0.4, 1.5))$std.err")
    assert_allclose(fit.validate(test, times).calibration(1)["se"], se, rtol=1e-6)


def test_validation_with_tied_times_and_clusters(r, lung):
    fit = svcr(LUNG + " + cluster(inst)", lung[:120])
    table = fit.validate(lung[120:], 300).table
    r(
        "d <- cbind(d, f = f)[!is.na(d$inst), ]; NULL",
        d=lung[120:],
        f=fit.predict(lung[120:]).round(6).to_numpy(),
    )
    theirs = r("with(concordance(Surv(time, status) ~ f, d, cluster = inst), c(concordance, var))")
    centres = lung.inst[120:].nunique()
    assert table["estimate"]["concordance"] == pytest.approx(theirs.iloc[0])
    assert table["se"]["concordance"] ** 2 == pytest.approx(
        theirs.iloc[1] * centres / (centres - 1)
    )
    uno = r("coef(concordance(Surv(time, status) ~ f, d, timewt = 'n/G2', ymax = 300))")
    assert table["estimate"]["uno"] == pytest.approx(uno.item(), abs=1e-6)


@pytest.mark.parametrize("case", ["right", "visits", "entry", "competing"])
def test_calibration_sees_effects_that_are_too_large(case):
    def draw(seed):
        rng = np.random.default_rng(seed)
        if case == "entry":
            return pd.concat(
                histories.DESIGNS["entry by x1 and x3"][0](rng, "normal") for _ in range(8)
            )
        if case == "competing":
            return histories.competing(rng, rng.normal(size=5000), rng.normal(size=5000))
        return datasets.simulate(5000, censoring="random" if case == "right" else case, seed=seed)

    formula = {"entry": histories.PIECES, "competing": histories.COMPETING + "x1 + x2"}.get(
        case, VISITS
    )
    fit, test, cause = svcr(formula, draw(0)), draw(1), "relapse" if case == "competing" else None
    right = fit.validate(test, cause=cause).table
    right = right.loc[["calibration_slope", "observed_over_expected"]]
    # The training rows add about as much error again.
    assert np.all(np.abs(right["estimate"] - 1) < 3 * np.sqrt(2) * right["se"].clip(upper=0.04))
    wrong = fit.validate(test.assign(x1=2 * test.x1, x2=2 * test.x2), cause=cause).table
    assert wrong["ci_lower"]["calibration_slope"] < wrong["ci_upper"]["calibration_slope"] < 0.65


def test_an_aft_fit_is_saved_whole(lung, tmp_path):
    (fit := aft(LUNG, lung, "loglogistic")).save(tmp_path / "fit")
    for question in (
        lambda f: f.summary(),
        lambda f: f.get_prediction(lung[:3], horizon=500, given=9).summary_frame().to_csv(),
        lambda f: f.marginal("sex", times=365, data=lung, refit=False),
        lambda f: f.validate(lung, 365),
    ):
        assert str(question(load(tmp_path / "fit"))) == str(question(fit))


def test_the_time_ratio_plot_shows_a_ratio_that_changes():
    rng = np.random.default_rng(0)
    arm, x = rng.integers(2, size=6000), rng.normal(size=6000)
    frame = pd.DataFrame(
        {"arm": arm, "x": x, "t": np.exp(x + (0.5 + 0.5 * arm) * rng.normal(size=6000))}
    )
    model, observed, *_ = plots.time_ratio(
        svcr("Surv(t) ~ arm + x", frame, spread="constant"), "arm"
    ).lines
    assert_allclose(model.get_ydata()[5:95], 1, atol=0.06)
    assert_allclose(
        np.log(observed.get_ydata()[[9, 49, 89]]), 0.5 * stats.norm.ppf([0.1, 0.5, 0.9]), atol=0.08
    )
    pyplot.close("all")


def test_figures_have_the_users_labels(r, deaths):
    fit = svcr("Surv(time, status) ~ rx + factor(extent) + sex:age", deaths)
    labels = [label.get_text() for label in plots.forest(fit).get_yticklabels()]
    assert labels[:5] == ["rx: Obs", "rx: Lev", "rx: Lev+5FU", "extent: 1", "extent: 2"]
    ax = plots.survival_by_group(fit, "rx", times=[0, 1000, 2000])
    theirs = r("summary(survfit(Surv(time, status) ~ rx, d), times = 0:2 * 1000)$n.risk", d=deaths)
    assert [int(t.get_text()) for t in ax.texts if t.get_text().isdigit()] == theirs.tolist()
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f, d: f.marginal("age", times=1), "as levels"),
        (lambda f, d: f.marginal("sex"), "Give times"),
        (lambda f, d: f.marginal("sex", times=9).contrasts(3), "a reference among"),
        (lambda f, d: f.predict_rmst(d, 100, given=200), "counts from the origin"),
        (lambda f, d: f.validate(d, 5000), "end of follow-up"),
        (lambda f, d: f.validate(d.drop(columns="status")), "no column 'status'"),
        (lambda f, d: f.wald_test("age = 0, age = 1"), "contradict"),
        (lambda f, d: f.residuals("pearson"), "type must be one of"),
        (lambda f, d: f.fit(kernel="rbf").residuals("dfbeta"), "needs coefficients"),
    ],
)
def test_bad_input(lung, call, words):
    with pytest.raises(ValueError, match=words):
        call(svcr(LUNG, lung), lung)

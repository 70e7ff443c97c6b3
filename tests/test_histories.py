"""Late entry and pieces of follow-up, against R, lifelines and cases solved by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import LogLogisticAFTFitter, LogNormalAFTFitter, WeibullAFTFitter
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.model_selection import KFold

import r_bridge
from benchmarks import histories
from svcr_stats import (
    SVCR,
    Interval,
    Surv,
    SVCRegressor,
    aft,
    baselines,
    compare,
    load,
    metrics,
    plots,
    svcr,
)
from svcr_stats.comparing.registry import cox
from svcr_stats.fitting.folds import make_folds
from svcr_stats.metrics.nonparametric import kaplan_meier, turnbull
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.validation.observed_curves import expected_curve

HEART = "Surv(start, stop, event) ~ age + year + surgery + transplant + cluster(id)"
CGD = "Surv(tstart, tstop, status) ~ treat + inherit + steroids + age + cluster(id)"


@pytest.fixture(scope="module")
def heart():
    return r_bridge.load_dataset("heart")


@pytest.fixture(scope="module")
def flchain():
    frame = r_bridge.load_dataset("flchain").query("futime > 0")
    return frame.assign(exit=frame.age + frame.futime / 365.25)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("age + sex", {}),
        ("s(age) + sex", {}),
        ("age + sex", {"kernel": "rbf"}),
        ("age", {"kernel": "auto"}),
    ],
)
def test_cutting_follow_up_changes_nothing(r, lung, right, options):
    lung = lung.assign(id=range(228))
    cut = r("survSplit(Surv(time, status) ~ ., d, cut = c(5, 11, 90.5, 300, 310, 700))", d=lung)
    whole = svcr(f"Surv(time, status) ~ {right} + cluster(id)", lung, **options)
    pieces = svcr(f"Surv(tstart, time, status) ~ {right} + cluster(id)", cut[::-1], **options)
    found, expected = (f.get_prediction(lung[:5]).summary_frame() for f in (pieces, whole))
    assert_allclose(found.astype(float), expected.astype(float), rtol=1e-6)
    assert pieces.expected_events == pytest.approx(whole.expected_events)


@given(st.lists(st.floats(0.5, 1700), min_size=1, max_size=5, unique=True))
def test_cutting_pieces_at_any_times(r, heart, times):
    cut = r("survSplit(Surv(start, stop, event) ~ ., heart, cut = t)", t=np.round(times, 1))
    whole, pieces = svcr(HEART, heart), svcr(HEART, cut)
    assert_allclose(pieces.params, whole.params, rtol=1e-6)
    assert_allclose(pieces.bse, whole.bse, rtol=1e-6)


def test_pieces_cancel_without_being_joined(r, lung):
    cut = r("survSplit(Surv(time, status) ~ ., d, cut = c(90.5, 300))", d=lung)
    whole, pieces = (
        svcr("Surv(time, status) ~ sex", lung),
        svcr("Surv(tstart, time, status) ~ sex", cut),
    )
    assert np.all(np.abs(pieces.params - whole.params) < 0.05 * whole.bse)
    assert "add cluster(id)" in " ".join(pieces.notes)


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_the_fit_solves_its_equation_and_the_expected_curvature_is_right(epsilon):
    rng = np.random.default_rng(0)
    frame = pd.concat([histories.DESIGNS["heavy truncation"][0](rng, "normal") for _ in range(10)])
    fit = svcr(histories.PIECES, frame, epsilon=epsilon)
    inner = fit.predictive_model.only.fit
    loss, f = AveragedLoss(inner.study.sample, inner.working.errors, epsilon), inner.fitted
    psi, observed = loss.derivatives(f, observed=True)
    assert_allclose(psi @ inner.study.sample.X, 0, atol=0.01)
    assert_allclose(observed, (psi - loss.derivatives(f + 1e-6)[0]) / 1e-6, atol=2e-4)
    assert observed.min() < 0 <= loss.derivatives(f)[1].min()
    assert loss.derivatives(f)[1].sum() == pytest.approx(observed.sum(), rel=0.05)
    if not epsilon:
        cdf = [
            1 - fit.predict_survival(frame[:1], frame[c].iloc[0]).iloc[0, 0]
            for c in ("start", "stop")
        ]
        upper = cdf[1] if frame.event.iloc[0] else 1
        assert psi[0] == pytest.approx(cdf[1] + upper - 1 - cdf[0], abs=2e-3)


@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"kernel": "auto"}, {"kernel": "poly"}])
def test_kernels_allow_for_entry(options):
    rng = np.random.default_rng(1)
    frame = histories.DESIGNS["entry by x1 and x3"][0](rng, "normal")
    fit, naive = (
        svcr(f, frame, **options) for f in (histories.PIECES, "Surv(stop, event) ~ x1 + x2 + x3")
    )
    errors = [np.sqrt(np.mean((np.log(f.predict()) - frame.f) ** 2)) for f in (fit, naive)]
    assert fit.converged
    assert errors[0] < min(0.2, 0.7 * errors[1])


def test_events_far_in_the_tail_still_count(lung):
    """By age, these patients enter where next to no one would be alive."""
    formula = "Surv(age, age + time / 365, status) ~ sex + ph.karno"
    fit, weibull = svcr(formula, lung), aft(formula, lung)
    assert fit.expected_events == pytest.approx(164, abs=2)
    assert np.all(np.abs(fit.params - weibull.params) < weibull.bse)


def test_ages_at_death(r, flchain):
    fit = svcr("Surv(age, exit, death) ~ sex", flchain)
    theirs = r(
        "unname(quantile(survfit(Surv(age, exit, death) ~ sex, d), 0.5)$quantile[, 1])", d=flchain
    )
    assert_allclose(fit.predict({"sex": ["F", "M"]}), theirs, atol=0.7)
    assert "No one was observed before 50" in " ".join(fit.notes)
    assert_allclose(svcr("Surv(exit, death) ~ sex", flchain, entry="age").params, fit.params)
    women = fit.sample.take(np.flatnonzero(flchain.sex == "F"))
    grid = np.linspace(50, 95, 46)
    assert_allclose(
        expected_curve(fit.predictive_model, women, grid).value,
        fit.predict_survival({"sex": "F"}, grid, 50).iloc[0],
        atol=2e-3,
    )
    assert len(plots.survival_by_group(fit, "sex", given=55).lines) == 5


@pytest.mark.parametrize(("name", "formula"), [("heart", HEART), ("cgd", CGD)])
def test_against_coxph(r, name, formula):
    frame = r_bridge.load_dataset(name)
    theirs = r(f"coef(summary(coxph({formula}, {name})))")
    assert_allclose(cox(formula, frame).params, theirs[:, 0], atol=2e-4)
    fit, clear = svcr(formula, frame), np.abs(theirs[:, 4]) > 0.1
    assert np.all(np.sign(fit.params[1:])[clear] == -np.sign(theirs[clear, 0]))
    assert ((fit.pvalues[1:] < 0.05) == (theirs[:, 5] < 0.05)).all()
    score = fit.decision_function(frame)
    left = formula.partition("~")[0]
    expected = r(
        f"concordance({left} ~ s, cbind({name}, s = s))$concordance", s=score.round(9).to_numpy()
    )
    assert metrics.concordance(fit.sample.y, score.round(9).to_numpy()) == pytest.approx(
        expected.item()
    )


@pytest.mark.parametrize(
    ("dist", "peer"),
    [
        ("weibull", WeibullAFTFitter),
        ("lognormal", LogNormalAFTFitter),
        ("loglogistic", LogLogisticAFTFitter),
    ],
)
@pytest.mark.filterwarnings("ignore:Starting with pandas version 4")  # from within lifelines
def test_aft_matches_lifelines(dist, peer):
    frame = histories.DESIGNS["entry by x1 and x3"][0](np.random.default_rng(2), "normal")
    fit = aft(histories.PIECES, frame, dist)
    theirs = peer().fit(
        frame,
        "stop",
        "event",
        entry_col="start",
        formula="x1 + x2 + x3",
        fit_options={"ftol": 1e-14},
    )
    assert_allclose(fit.params, theirs.params_[:4], atol=2e-4)
    assert_allclose(fit.bse, theirs.standard_errors_[:4], rtol=1e-3)
    assert fit.llf == pytest.approx(theirs.log_likelihood_)


def test_kaplan_meier_and_turnbull(r, heart):
    y = Surv(heart.start, heart.stop, heart.event).bounds
    curve = r("s <- survfit(Surv(start, stop, event) ~ 1, heart); cbind(s$time, s$surv)")
    assert_allclose(kaplan_meier(y, np.ones(172))(curve[:, 0]), curve[:, 1])
    rows = [
        (0, 0, 1),
        (0, 0, 2),
        (0, 1, 3),
        (0, 2, 9),
        (1, 1, 2),
        (1, 2, 3),
        (1, 1, 3),
        (2, 2, 3),
        (2, 3, 9),
        (0, 1, 2),
    ]
    entry, lower, upper = np.array(rows, float).T

    def deviance(hazards):
        def at(times):
            return np.cumprod([1, *(1 - hazards), 0])[np.minimum(times, 4).astype(int)]

        return -np.log((at(lower) - at(upper)) / at(entry)).sum()

    best = optimize.minimize(deviance, [0.3] * 3, bounds=[(1e-6, 0.999)] * 3, tol=1e-12).x
    found = turnbull(Interval(lower, upper).entering(entry).bounds, np.ones(10))
    assert_allclose(found(np.arange(1, 4)), np.cumprod(1 - best), atol=1e-4)


def test_scores_after_entry_are_the_populations():
    rng = np.random.default_rng(3)
    born = histories.population(rng, 60_000, "normal")
    born["start"] = rng.uniform(-0.5, 2, len(born)).clip(0)
    seen, times = histories.followed(rng, born.query("time > start")), np.array([0.5, 1.5])

    def curves(frame):
        return histories.ERRORS["normal"].sf(np.log(times) - frame[["f"]].to_numpy())

    y = Surv(seen.start, seen.stop, seen.event)
    assert_allclose(
        metrics.brier_score(y, curves(seen), times),
        metrics.brier_score(Surv(born.time), curves(born), times),
        atol=0.004,
    )
    assert metrics.uno_concordance(y, seen.f, horizon=2) == pytest.approx(
        metrics.uno_concordance(Surv(born.time), born.f, horizon=2), abs=0.005
    )


def test_survival_along_a_path(heart, tmp_path):
    svcr(HEART, heart).save(tmp_path / "fit")
    fit, path = load(tmp_path / "fit"), heart[heart.id == 4]
    assert "172 rows of 103 subjects, with 75 events" in str(fit.summary())
    before, after = (
        fit.predict_survival(path[k : k + 1], [20, 36, 300]).to_numpy()[0] for k in (0, 1)
    )
    found = fit.predict_survival(heart[:8][::-1], [20, 300], start="start", id="id").loc[4]
    assert_allclose(found, [before[0], before[1] * after[2] / after[1]])
    steady = path.assign(transplant="0")
    limits = fit.get_prediction(steady, times=[20, 300], start="start").summary_frame()
    expected = fit.get_prediction(steady[:1], times=[20, 300], given=0).summary_frame()
    assert_allclose(limits[["ci_lower", "ci_upper"]], expected[["ci_lower", "ci_upper"]], rtol=1e-4)
    with pytest.raises(ValueError, match="tells them apart as id"):
        fit.predict_survival(heart, 100, start="start")


def test_pieces_stay_in_one_fold(heart):
    sample = svcr(HEART, heart).sample
    for cv in (5, KFold(4, shuffle=True, random_state=0)):
        for fold in make_folds(sample, cv, 0):
            assert not set(heart.id[fold.train]) & set(heart.id[fold.test])
    with pytest.raises(ValueError, match="pieces of subjects"):
        svcr(HEART, heart, C="cv", cv=[(np.arange(0, 172, 2), np.arange(1, 172, 2))])


def test_compare(r, heart, flchain):
    cut = r("survSplit(Surv(start, stop, event) ~ ., heart, cut = c(50, 100))")
    whole, pieces = (compare(HEART, d, ["svcr", "weibull", "cox"]).table for d in (heart, cut))
    assert whole[["concordance", "uno", "ibs"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(pieces, whole)
    # Kappa rises with the age at entry, which a Brier score from one origin would hold against it.
    scores = compare(
        "Surv(age, exit, death) ~ log(kappa)", flchain[::3], ["svcr", "cox", "baseline"]
    ).table["ibs"]
    assert scores["svcr"] == pytest.approx(scores["cox"], abs=0.002)
    assert scores["svcr"] < scores["baseline"] - 0.002


def test_other_ways_in(r, heart):
    frame = heart.assign(y=r("data.frame(y = with(heart, Surv(start, stop, event)))").y)
    expected = svcr("Surv(start, stop, event) ~ age", heart).params
    y, X = Surv(heart.start, heart.stop, heart.event), heart[["age"]]
    days = {k: pd.to_timedelta(heart[k], "D") for k in ("start", "stop")}
    for fit in (
        svcr("y ~ age", frame),
        SVCR(y, X).fit(),
        SVCR(Surv(heart.stop, heart.event), X, entry=heart.start).fit(),
        SVCRegressor().fit(X, y).results_,
        svcr("Surv(start, stop, event) ~ age", heart.assign(**days)),
        svcr("Surv(stop, event) ~ .", heart[["start", "stop", "event", "age"]], entry="start"),
    ):
        assert_allclose(fit.params, expected)
    assert r(
        "identical(unclass(y)[, 1:3], unclass(with(heart, Surv(start, stop, event)))[, 1:3])", y=y
    ).item()
    assert_allclose(
        r("coef(update(made, seed = 1))", made=svcr(HEART, heart)), svcr(HEART, heart).params
    )
    assert svcr("Surv(stop, event) ~ age", heart, entry=heart.start.where(heart.id > 2)).nobs == 170


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda d: svcr(HEART, d.assign(stop=d.stop.mask(d.index == 7, 0))),
            "'stop' must be after 'start'.*row 7",
        ),
        (
            lambda d: svcr(HEART, d.assign(start=d.start.mask(d.index == 5, 30))),
            "overlap in time.*rows 4 and 5",
        ),
        (
            lambda d: svcr("Surv(stop, event) ~ age", d, entry="start + 5"),
            "not after the entry.*row 2",
        ),
        (lambda d: svcr(HEART, d, entry="start"), "has its entry already"),
        (lambda d: svcr(HEART, d, debias=False), "debias=False has no form"),
        (lambda d: svcr("Surv(stop, event) ~ age", d, entry="-start"), "negative"),
        (lambda d: baselines.ccsvm(HEART, d), "no form for late entry"),
        (lambda d: metrics.aae(Surv(d.start, d.stop, d.event), d.stop), "not defined"),
    ],
)
def test_bad_input(heart, call, words):
    with pytest.raises(ValueError, match=words):
        call(heart)

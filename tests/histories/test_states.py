"""Rows that go from state to state: how they are read, and the answers against R and the truth."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from benchmarks import figures, states
from benchmarks.states import LEFT, illness_death, real_history, true_states
from svcr_stats import MultiStateResults, aft, anova, compare, load, pool, svcr
from svcr_stats.validation.observed_histories import state_curves

FORMULA, ONE = LEFT + "arm + x + cluster(id)", {"arm": 1, "x": 0}
LATER = {"given": 1.5, "istate": "ill", "since": 1.0}


@cache
def study(truth="reset", n=500):
    return illness_death(np.random.default_rng(1), truth, n)


@pytest.mark.parametrize("truth", ["Markov", "reset", "both clocks"])
def test_the_default_is_right_on_either_clock(truth):
    fit, true = svcr(FORMULA, study(truth, 6000)), true_states(truth)
    assert fit.predictive_model.graph.resets.any() == (truth != "Markov")
    for name, asked in {
        "subject: chance": {"times": 2, "state": "ill"},
        "subject: time": {"horizon": 4, "state": "ill"},
        "later: chance": {"times": 3, "state": "dead", **LATER},
        "later: time": {"horizon": 4, "state": "ill", **LATER},
    }.items():
        _, estimate, se, *_ = fit.get_prediction(ONE, **asked).summary_frame().iloc[0]
        assert abs(estimate - true[name]) < 3 * se < 0.15 * true[name]


def test_a_contrast_is_freed_of_confounding():
    rows, true = study("reset", 1500), true_states("reset")
    asked = {"times": 2, "horizon": 4, "state": "ill"}
    found = svcr(FORMULA, rows).marginal("arm", **asked).contrasts()
    truths = [true["contrast: chance"], true["contrast: time"]]
    assert (abs(found["estimate"] - truths) < 2.5 * found["se"]).all()
    dead = [
        svcr(f, rows).marginal("arm", times=2, state="dead")
        for f in (FORMULA, LEFT + "arm + cluster(id)")
    ]
    adjusted, crude = (each.contrasts()["estimate"].item() for each in dead)
    assert adjusted < -0.05 < 0 < crude


def test_the_standard_error_is_the_jackknifes():
    """Far from the usual arrival, where the doubt in its slope counts."""
    rows, asked = study("both clocks", 600), {"horizon": 6, "state": "ill"}
    fit = aft(FORMULA, rows)
    se = fit.get_prediction(ONE, **asked).summary_frame()["se"].item()
    left_out = (aft(FORMULA, rows[rows["id"] % 60 != k]) for k in range(60))
    values = [
        f.get_prediction(ONE, **asked).summary_frame()["time_in_state"].item() for f in left_out
    ]
    assert se == pytest.approx(np.sqrt(59 * np.var(values)), rel=0.2)


def test_real_studies_follow_aalen_johansen():
    rows = {row["set"]: row for row in states.real(0)}
    assert figures.holds(rows["myeloid"])
    assert figures.holds(rows["colon"])
    assert rows["myeloid"]["transitions"] == 12


def test_our_aalen_johansen_is_rs():
    data = real_history("myeloid")
    ours = state_curves(svcr(LEFT + "cluster(id)", data).predictive_model, None)
    theirs = states.in_r(
        "c(summary(survfit(Surv(tstart, tstop, event) ~ 1, d, id = id), times = 400)$pstate)",
        d=data,
    )
    at = np.searchsorted(ours.times, 400, "right") - 1
    assert_allclose(np.sort(ours.observed[:, at]), np.sort(theirs), atol=1e-12)


def test_a_markov_transition_is_the_fit_to_its_own_rows():
    rows = study()
    fit = svcr(FORMULA, rows, clock="origin")
    own = svcr(
        'Surv(tstart, tstop, event == "dead") ~ arm + x + cluster(id)', rows[rows["tstart"] > 0]
    )
    assert_allclose(fit.transitions["ill", "dead"].params, own.params)
    assert list(fit.transitions) == [("entry", "dead"), ("entry", "ill"), ("ill", "dead")]
    lines = [line.split() for line in str(fit.summary()).splitlines()]
    counts = pd.crosstab(rows["tstart"] > 0, rows["event"]).loc[True]
    assert lines[5] == ["ill", "0", str(counts["dead"]), str(counts["none"])]


def test_competing_risks_are_a_special_case():
    risks = svcr(FORMULA, study().query("tstart == 0"))
    chances, incidences = risks.predict_states(ONE, [1, 3]), risks.predict_cif(ONE, [1, 3])
    assert_allclose(chances[["dead", "ill"]], incidences, atol=5e-4)
    assert_allclose(chances["entry"], risks.predict_survival(ONE, [1, 3]))
    whole = svcr(FORMULA, study())
    assert_allclose(whole.predict_cif(ONE, [1, 3], "ill"), incidences["ill"], atol=5e-4)
    assert_allclose(whole.predict(ONE), risks.predict(ONE), rtol=1e-5)


def test_order_cuts_and_units_change_nothing():
    rows = study()
    middle = (rows["tstart"] + rows["tstop"]) / 2
    cut = pd.concat([rows.assign(tstop=middle, event="none"), rows.assign(tstart=middle)])
    cut = cut.sample(frac=1, random_state=0).reset_index(drop=True)
    expected = svcr(FORMULA, rows).predict_states(ONE, [2, 4])
    assert_allclose(svcr(FORMULA, cut).predict_states(ONE, [2, 4]), expected, atol=1e-5)
    in_tenths = rows.assign(tstart=10 * rows["tstart"], tstop=10 * rows["tstop"])
    assert_allclose(svcr(FORMULA, in_tenths).predict_states(ONE, [20, 40]), expected, atol=1e-5)


def test_a_row_that_is_left_out_still_moves_its_subject():
    rows = study()
    gaps = rows.assign(x=rows["x"].mask((rows["event"] == "ill") & (rows["id"] < 100)))
    fits = [svcr(FORMULA, each).transitions["ill", "dead"] for each in (rows, gaps)]
    assert_allclose(*(fit.params for fit in fits))
    with pytest.raises(ValueError, match=r"left out.*istate"):
        svcr(FORMULA, rows, subset="tstart > 0 | id >= 100")
    assert svcr(FORMULA, gaps).predict_states(ONE, 0).iloc[0, 0] == 1
    for column in ("event", "id"):
        with pytest.raises(ValueError, match=r"left out.*istate"):
            svcr(
                FORMULA,
                rows.assign(
                    **{column: rows[column].mask(rows.index == rows["event"].eq("ill").idxmax())}
                ),
            )


@pytest.mark.parametrize(("entries", "is_markov"), [(6, False), (12, True)])
def test_short_windows_of_a_long_time_scale_keep_its_clock(entries, is_markov):
    rows = study()
    later = np.random.default_rng(0).uniform(0, entries, 500)[rows["id"]]
    fit = svcr(FORMULA, rows.assign(tstart=rows["tstart"] + later, tstop=rows["tstop"] + later))
    assert fit.predictive_model.graph.resets.any() != is_markov


def test_subjects_may_start_in_different_states():
    rows = study().assign(state=lambda d: np.where(d["tstart"] > 0, "ill", "well"))
    late = rows[(rows["tstart"] > 0) | (rows["id"] >= 100)]
    fit = svcr(FORMULA, late, istate="state")
    assert fit.states == ("well", "ill", "dead")
    new = pd.DataFrame({**ONE, "state": ["well", "ill"]})
    assert fit.predict_states(new, 1)["well"].iloc[:, 0].gt(0).tolist() == [True, False]
    with pytest.raises(ValueError, match="Name the start"):
        fit.predict_states(ONE, 1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.assign(tstart=d["tstart"] * np.where(d["id"] == 7, 0.5, 1)), "overlap"),
        (lambda d: d.assign(state=d["state"].mask(d["id"] == 7, "well")), "row before leads"),
        (
            lambda d: pd.concat(
                [d, d[d["id"] == 7][1:].assign(tstart=d["tstop"], tstop=99, state="dead")]
            ),
            "go on after",
        ),
    ],
)
def test_an_impossible_history_names_its_subject(change, words):
    rows = study().assign(state=lambda d: np.where(d["tstart"] > 0, "ill", "well"))
    ill = rows["id"][(rows["tstart"] > 0) & (rows["event"] == "dead")].iloc[0]
    rows = rows[rows["id"] != 7].replace({"id": {ill: 7}}) if ill != 7 else rows
    with pytest.raises(ValueError, match=f"'id' is 7, .*{words}"):
        svcr(FORMULA, change(rows), istate="state")


def test_returns_and_paths_agree():
    rng, rows = np.random.default_rng(0), []
    for subject in range(400):
        time, is_ill = 0.0, False
        while time < 6:
            stop = time + (0.5 * rng.weibull(2) if is_ill else rng.exponential(2))
            event = "none" if stop > 6 else "well" if is_ill else "ill"
            rows.append((subject, time, min(stop, 6), event, "ill" if is_ill else "well"))
            time, is_ill = stop, not is_ill
    rows = pd.DataFrame(rows, columns=["id", "tstart", "tstop", "event", "state"])
    fit, anyone = svcr(LEFT + "cluster(id)", rows, istate="state"), pd.DataFrame(index=["a"])
    chance = fit.predict_states(anyone, 5).loc["a", ("ill", 5)]
    assert chance == pytest.approx(0.443 / 2.443, abs=0.02)
    paths = fit.simulate(anyone, 20_000, seed=0, horizon=5)
    assert np.mean(paths[paths["event"].isna()]["istate"] == "ill") == pytest.approx(
        chance, abs=0.01
    )
    count = fit.predict_count(anyone, 5, cause="ill").squeeze()
    assert np.sum(paths["event"] == "ill") / 20_000 == pytest.approx(count, rel=0.015)


@pytest.mark.parametrize("options", [{}, {"kernel": "auto"}, {"weights": "1 + id %% 2"}])
def test_a_saved_history_answers_alike(options, tmp_path):
    rows = study().assign(site=lambda d: d["id"] % 4)
    fit, new = svcr(FORMULA + " + strata(site)", rows, **options), {**ONE, "site": 2}
    fit.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert isinstance(loaded, MultiStateResults)
    assert str(loaded.summary()) == str(fit.summary())
    frames = [
        f.get_prediction(new, times=3, state="dead", **LATER).summary_frame() for f in (fit, loaded)
    ]
    assert frames[0]["se"].item() > 0
    assert_frame_equal(*frames)


def test_tests_pools_and_refusals():
    rows = study()
    fit = svcr(FORMULA, rows)
    assert anova(svcr(LEFT + "arm + cluster(id)", rows, clock="auto"), fit)["pvalue"].iloc[1] < 1e-6
    assert fit.t_test("entry to ill: x = ill to dead: x").pvalue > 0.001
    assert_allclose(pool([fit, fit]).predict_states(ONE, 2), fit.predict_states(ONE, 2))
    for call, words in [
        (lambda: compare(FORMULA, rows), "validate"),
        (lambda: svcr(LEFT + "arm", rows), "cluster"),
        (lambda: fit.predict_states(ONE, 2, 1, istate="ill", since=1.5), "since must lie"),
        (lambda: fit.predict_states(ONE, 2, istate="cured"), "istate must be one of"),
        (lambda: fit.forecast(rows[:9], 1, given="tstop", cause="dead"), "istate and since"),
        (lambda: pool([svcr(FORMULA, rows, clock=c) for c in ("origin", "reset")]), "clocks"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_the_subdistribution_ratio_is_fine_and_grays():
    rng, n = np.random.default_rng(0), 6000
    arm, ends = rng.integers(0, 2, n), rng.uniform(1, 5, n)
    ratio, share = 1.8**arm, rng.random(n)
    is_first = share < 1 - 0.5**ratio  # F = 1 - (1 - (1 - exp(-t)) / 2) ^ ratio
    first = -np.log(np.maximum(2 * (1 - share) ** (1 / ratio) - 1, 1e-12))
    times = np.where(is_first, first, rng.exponential(size=n))
    cause = np.where(times > ends, "none", np.where(is_first, "a", "b"))
    data = {"time": np.minimum(times, ends), "cause": cause, "arm": arm}
    fit = svcr('Surv(time, cause, censored="none") ~ arm', data)
    found = fit.marginal("arm", times=[0.5, 3], cause="a", quantity="subdistribution")
    ratios = found.contrasts(scale="ratio")
    assert (abs(ratios["estimate"] - 1.8) < 2.5 * ratios["se"]).all()
    assert (ratios["se"] < 0.12).all()

"""Competing risks, against R, closed forms and the jackknife."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import r_bridge
from benchmarks import figures, histories
from svcr_stats import Surv, aft, compare, load, metrics, plots, svcr
from svcr_stats.validation.observed_curves import observed_incidence

PBC = "Surv(time, status, censored=0) ~ age + log(bili)"


@pytest.fixture(scope="module")
def pbc():
    return r_bridge.load_dataset("pbc")


def test_constant_hazards_have_a_closed_form(pbc):
    risks, times = (
        aft("Surv(time, status, censored=0) ~ 1", pbc, "exponential"),
        np.array([1, 900, 4000, 30_000]),
    )
    events = pbc.status.value_counts()[[1, 2]].to_numpy()
    rates, total = events / pbc.time.sum(), events.sum() / pbc.time.sum()
    for given in (0, 500):
        failed = -np.expm1(-total * (times - given).clip(0))
        assert_allclose(
            risks.predict_cif(pbc[:1], times, 1, given).iloc[0],
            rates[0] / total * failed,
            rtol=1e-6,
        )
        mean = given - np.expm1(-total * (3000 - given)) / total
        assert risks.predict_rmst(pbc[:1], 3000, given).item() == pytest.approx(mean, rel=1e-6)


def test_incidence_is_the_integral_and_sums_to_one(pbc):
    from scipy.integrate import quad

    risks, new = svcr(PBC, pbc), pbc[:3]
    graft, death = (fit.distribution(new[:1]) for fit in risks.causes.values())

    def density(t):
        point = Surv([t]).bounds
        return np.exp(graft.log_likelihood(point) + death.log_survival(np.array([[t]]))[0]).item()

    assert risks.predict_cif(new, 3000, 1).iloc[0, 0] == pytest.approx(
        quad(density, 0, 3000)[0], abs=1e-4
    )
    both = risks.predict_cif(new, [0, 700, 1e5])
    assert_allclose(both[1] + both[2] + risks.predict_survival(new, [0, 700, 1e5]), 1)
    assert_allclose(both[2][700.0], risks.predict_cif(new[::-1], 700, "2").iloc[::-1, 0])
    assert risks.predict_cif(new.assign(age=np.nan), 700, 2).isna().all(axis=None)
    assert_allclose(
        risks.causes[2].params, svcr("Surv(time, status == 2) ~ age + log(bili)", pbc).params
    )


@pytest.mark.parametrize("name", ["mgus2", "transplant"])
def test_against_aalen_johansen(name):
    assert figures.holds(histories.real_cell(name))


def test_aalen_johansen_with_entry_is_rs(r):
    rng = np.random.default_rng(0)
    frame = histories.competing(rng, rng.normal(size=200), np.zeros(200), late=True)
    theirs = r(
        "s <- survfit(Surv(start, stop, factor(cause)) ~ 1, d, id = seq_along(stop)); "
        "cbind(s$time, s$pstate)",
        d=frame,
    )
    risks = svcr(histories.COMPETING + "1", frame)
    assert_allclose(observed_incidence(risks.sample, 1)(theirs[:, 0]), theirs[:, 3], atol=1e-12)
    assert [text.get_text() for text in plots.cumulative_incidence(risks).get_legend().texts] == [
        "death",
        "relapse",
        "Aalen-Johansen",
    ]


def test_rounded_times_do_not_lose_the_competing_events():
    rng = np.random.default_rng(0)
    times = rng.exponential([2, 3], (20_000, 2))
    years = np.ceil(times.min(axis=1))
    frame = pd.DataFrame(
        {"years": years.clip(max=4), "cause": (1 + times.argmin(axis=1)) * (years <= 4)}
    )
    risks = svcr("Surv(years, cause, censored=0) ~ 1", frame)
    truth = 0.6 * -np.expm1(-5 / 6 * np.arange(1, 4))
    assert_allclose(risks.predict_cif(frame[:1], [1, 2, 3], 1).iloc[0], truth, atol=0.012)


def test_limits_stack_the_causes():
    """Centres that favour one cause disfavour the other, which only the stacked influence sees."""
    rng = np.random.default_rng(0)
    centre = np.repeat(np.arange(40), 15)
    first = rng.random(600) < rng.beta(1, 1, 40)[centre]
    frame = pd.DataFrame({"time": rng.exponential(size=600), "cause": 1 + first, "centre": centre})
    frame.loc[frame.time > 2, ["time", "cause"]] = 2, 0
    formula = "Surv(time, cause, censored=0) ~ cluster(centre)"
    left_out = [
        svcr(formula, frame[centre != k]).predict_cif(frame[:1], 1.5, 1).iloc[0, 0]
        for k in range(40)
    ]
    se = svcr(formula, frame).get_prediction(frame[:1], times=1.5, cause=1).summary_frame()["se"]
    assert se.item() == pytest.approx(np.sqrt(39 * np.var(left_out)), rel=0.07)


def test_brier_score_of_incidence():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30_000)
    frame = histories.competing(rng, x, 0 * x)
    risk = histories.true_incidence(x, 0, "relapse", 2)
    found = metrics.brier_score(
        Surv(frame.stop, frame.cause, censored="alive"), risk, 2, cause="relapse"
    )
    assert found.item() == pytest.approx(np.mean(risk * (1 - risk)), abs=0.003)


def test_compare(pbc):
    result = compare(PBC, pbc, ["svcr", "cox", "baseline"])
    assert result.table["ibs"]["svcr"] == pytest.approx(result.table["ibs"]["cox"], abs=0.005)
    assert result.table["ibs"]["svcr"] < result.table["ibs"]["baseline"] - 0.03
    each = [compare(PBC, pbc, "svcr", cause=cause).table["loglik"].item() for cause in (1, 2)]
    assert result.table["loglik"]["svcr"] == pytest.approx(sum(each))
    assert result.coefficients.loc["2: age", "svcr"] == result.fits["svcr"].params[2, "age"]


def test_compare_with_events_at_time_zero():
    waiting = r_bridge.load_dataset("transplant")
    formula = 'Surv(futime, event, censored="censored") ~ abo'
    found, expected = (
        compare(formula, d, "svcr", 3).table["loglik"].item()
        for d in (waiting, waiting.query("futime > 0"))
    )
    assert found == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("fit", [svcr, aft, lambda *given: svcr(*given, kernel="auto")])
def test_saving(pbc, fit, tmp_path):
    (risks := fit(PBC, pbc)).save(tmp_path / "risks")
    found, expected = (
        each.get_prediction(pbc[:2], times=[400, 2000], cause=1).summary_frame()
        for each in (load(tmp_path / "risks"), risks)
    )
    pd.testing.assert_frame_equal(found, expected)
    assert found["se"].gt(0).all()
    assert str(load(tmp_path / "risks").summary()) == str(risks.summary())


def test_labels_in_any_form(r, pbc):
    expected = svcr(PBC, pbc).params.to_numpy()
    names = pbc.status.map({0: "alive", 1: "a <b>", 2: "died"})
    lost = names.mask((names == "alive") & (pbc.index % 2 == 0), "lost")
    cells = r("data.frame(y = Surv(pbc$time, factor(pbc$status)))").y
    for status, left in [
        (names, 'Surv(time, status, censored="alive")'),
        (names.astype("category"), "Surv(time, event=status, censored='alive')"),
        (lost, 'Surv(time, status, censored=c("alive", "lost"))'),
        (pbc.status * 1.0, 'Surv(time, status, censored="0")'),
        (cells, "status"),
    ]:
        risks = svcr(left + " ~ age + log(bili)", pbc.assign(status=status))
        assert_allclose(risks.params, expected)
        assert "<b>" not in risks.summary().as_html()
    assert svcr(PBC, pbc.assign(status=pbc.status.mask(pbc.index < 3))).nobs == 415
    assert_allclose(r("coef(update(made, seed = 1))", made=svcr(PBC, pbc)).T.ravel(), expected)


@pytest.mark.parametrize(
    ("left", "words"),
    [
        ("Surv(time, status)", r"Surv\(time, status, censored=0\)"),
        (
            "Surv(time, status, censored=9)",
            "censored=9 is not among the values of 'status', which are 0, 1, 2",
        ),
        ("Surv(time, status, censored=alive)", "censored must be a value"),
        ('Surv(time, status, censored=0, type="left")', "no left or interval"),
    ],
)
def test_bad_input(pbc, left, words):
    with pytest.raises(ValueError, match=words):
        svcr(left + " ~ age", pbc)

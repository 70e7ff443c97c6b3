"""Answers from studies whose hazards the model cannot fit, and whose treatment is confounded."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import r_bridge
from benchmarks.hazards import Design, at, survival_and_incidence
from svcr_stats import load, svcr


def hospitals(seed, size, n=10_000):
    """The exposure has no effect, but sicker hospitals treat sooner."""
    rng, g = np.random.default_rng(seed), np.arange(n) // size
    u = 0.8 * rng.normal(size=n // size)[g]
    t, c = 5 * rng.exponential(size=n) / np.exp(u), rng.uniform(2, 6, n)
    wait = 2.5 * rng.exponential(size=n) / np.exp(1.5 * u)
    rows = pd.DataFrame({"t": np.minimum(t, c), "e": t <= c, "g": g, "id": range(n)})
    treated = wait < rows["t"]
    before = rows.assign(s=0.0, a=0, t=np.minimum(rows["t"], wait), e=rows["e"] & ~treated)
    return pd.concat([before, rows[treated].assign(s=wait[treated], a=1)])


@pytest.mark.parametrize(("term", "size"), [("strata", 20), ("strata", 2), ("factor", 20)])
def test_an_exposure_that_starts_late_is_compared_within_its_group(r, term, size):
    rows = hospitals(3, size)
    fit = svcr(f"Surv(s, t, e) ~ a + {term}(g) + cluster(id)", rows)
    code = "coef(summary(coxph(Surv(s, t, e) ~ a + strata(g), d)))[1, 'z']"
    assert fit.tvalues["a"] == pytest.approx(-r(code, d=rows).item(), abs=0.5)


def own_controls(seed, ratio, n=500):
    """Each subject is exposed and unexposed in turn. The frailer are exposed for longer."""
    rng, rows = np.random.default_rng(seed), []
    for subject, u in enumerate(0.8 * rng.normal(size=n)):
        cuts = np.sort([*range(0, 7, 2), *(np.arange(0, 6, 2) + 2 / (1 + np.exp(1.5 * u)))])
        for k, (start, stop) in enumerate(pairwise(cuts)):
            count = rng.poisson(0.5 * np.exp(u) * ratio ** (k % 2) * (stop - start))
            ends = [start, *np.sort(rng.uniform(start, stop, count)), stop]
            rows += [(subject, ends[j], ends[j + 1], j < count, k % 2) for j in range(count + 1)]
    return pd.DataFrame(rows, columns=["id", "s", "t", "e", "a"])


def test_each_subject_as_its_own_stratum():
    formula = "Surv(s, t, e) ~ a + strata(id)"
    z = [svcr(formula, own_controls(seed, 1)).tvalues["a"] for seed in range(4)]
    assert abs(np.mean(z)) < 1.25
    assert svcr(formula, own_controls(0, 1.5)).tvalues["a"] < -4


def test_marginal_finds_no_crossing_under_measured_confounding():
    rng, n, grid = np.random.default_rng(3), 10_000, np.linspace(0, 30, 30_001)
    x = rng.normal(size=n)
    a, c = rng.random(n) < 1 / (1 + np.exp(-1.5 * x)), rng.uniform(2, 10, n)
    hazard = 0.25 * (1 - np.exp(-6 * grid)) + 0.02 * grid + (grid / 6) ** 4
    t = np.interp(rng.exponential(size=n) / np.exp(x), hazard, grid) + 1e-4
    fit = svcr("Surv(t, e) ~ a + x", {"t": np.minimum(t, c), "e": t <= c, "a": a, "x": x})
    effect = fit.marginal("a", times=[0.12, 5.8])
    assert effect.contrasts()["p"].min() > 0.05
    chance = 1 / (1 + np.exp(-1.5 * x))
    assert effect.overlap == pytest.approx(np.mean(2 * np.minimum(chance, 1 - chance)), abs=0.02)


def test_rows_outside_the_overlap_keep_their_own_curve(r):
    """No woman without nodes was treated."""
    rows = r_bridge.load_dataset("rotterdam").assign(pos=lambda d: d["nodes"] > 0)
    code = "summary(survfit(Surv(dtime, death) ~ 1, d, subset = !pos), c(1826, 3652))$surv"
    fit = svcr("Surv(dtime, death) ~ hormon + age + pos", rows)
    effect = fit.marginal("hormon", times=[1826, 3652], data=rows.query("not pos"))
    assert_allclose(effect.estimates["estimate"][:2], r(code, d=rows), atol=0.025)
    assert effect.overlap < 0.55


def test_what_a_subjects_own_stratum_cannot_show():
    rows = r_bridge.load_dataset("cgd").assign(earlier=lambda d: d["enum"] > 1)
    with pytest.raises(ValueError, match="changes at its subject's own events"):
        svcr("Surv(tstart, tstop, status) ~ earlier + strata(id)", rows)
    fit = svcr("Surv(tstart, tstop, status) ~ treat + strata(id)", rows)
    effect = fit.marginal("treat", times=300)
    assert effect.overlap == 0
    assert not effect.contrasts()["p"].item() < 0.05


def test_marginal_in_confounded_pairs():
    design = Design("proportional", 10_000, strength=0.1, stratum=2, stratum_confounding=3)
    fits = (svcr(design.formula, design.study(seed)) for seed in range(4))
    found = pd.concat(fit.marginal("a", times=0.1).contrasts() for fit in fits)
    assert abs(np.mean(found["estimate"] / found["se"])) < 1.25


def test_the_first_of_repeated_events(r):
    rows = r_bridge.load_dataset("bladder2")
    code = "summary(survfit(Surv(stop, event) ~ 1, d, subset = enum == 1 & rx == 1), 24)$surv"
    fit, theirs = svcr("Surv(start, stop, event) ~ rx + frailty(id)", rows), r(code, d=rows).item()
    assert fit.marginal("rx", times=24).estimates["estimate"][0] == pytest.approx(theirs, abs=0.06)
    assert fit.predict_survival({"rx": [1]}, 24).iat[0, 0] == pytest.approx(theirs, abs=0.08)


def test_a_hazard_ratio_counts_from_when_both_levels_are_at_risk(r):
    code = "tmerge(myeloid[1:2], myeloid, id, e = event(futime, death), tx = tdc(txtime))"
    rows = r(f"d <- {code}; data.frame(as.list(d))")
    cox = r("exp(c(coef(f <- coxph(Surv(tstart, tstop, e) ~ tx, d)), confint(f)))")
    fit = svcr("Surv(tstart, tstop, e) ~ tx + cluster(id)", rows)
    ratio = fit.marginal("tx", times=730, quantity="cumulative_hazard").contrasts(scale="ratio")
    assert_allclose(ratio[["estimate", "ci_lower", "ci_upper"]].iloc[0], cox, rtol=0.15)


def carriers(seed, count):
    rng = np.random.default_rng(seed)
    t, c = 10 * rng.exponential(size=297), rng.uniform(1, 5, 297)
    return pd.DataFrame({"t": np.minimum(t, c), "e": t <= c, "carrier": np.arange(297) < count})


def test_a_rare_level():
    studies = [carriers(seed, 10) for seed in range(100)]
    fits = (svcr("Surv(t, e) ~ carrier", rows) for rows in studies)
    found = pd.concat(fit.marginal("carrier", times=[1, 3]).contrasts() for fit in fits)
    assert np.mean(found["p"] < 0.05) <= 0.075
    assert np.mean(found["p"] < 0.001) <= 0.01
    first = np.array([rows.query("carrier and e")["t"].min() for rows in studies])
    assert_allclose(found.query("time == 1")["extrapolated"], ~(first <= 1))


def test_one_carrier_who_dies_first():
    rows = carriers(0, 0)
    rows.loc[rows.query("e")["t"].idxmin(), "carrier"] = True
    fit, exact = svcr("Surv(t, e) ~ carrier", rows), 2 / 297
    assert exact / 3 < fit.pvalues.iloc[1] < 0.05
    assert fit.marginal("carrier", times=[1, 3]).contrasts()["p"].min() > exact / 3


def test_a_subgroup_that_lacks_an_arm(lung):
    by = np.select([(lung["sex"] == 1) & (lung["age"] > 70), lung["age"] < 60], ["a", "b"], "c")
    effect = svcr("Surv(time, status) ~ age + sex", lung).marginal("sex", times=365, by=by)
    assert effect.contrasts()["estimate"].isna().tolist() == [True, False, False]
    assert effect.interaction()["df"].item() == 1


def leaving(seed, n):
    """Those at higher risk drop out sooner."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    t, c = (rng.exponential(size=n) / rate for rate in (0.08 * np.exp(x), 0.12 * np.exp(0.7 * x)))
    return pd.DataFrame({"t": np.minimum(t, c), "e": t <= c, "x": x})


def test_validate_where_censoring_depends_on_a_covariate():
    fit, rows = svcr("Surv(t, e) ~ x", leaving(0, 30_000)), leaving(1, 30_000)
    found, true = fit.validate(rows, times=5), -np.expm1(-0.4 * np.exp(rows["x"]))
    estimates = found.table["estimate"]
    assert estimates["calibration_slope"] == pytest.approx(1, abs=0.08)
    assert estimates["observed_over_expected"] == pytest.approx(1, abs=0.03)
    benefit = np.mean(np.maximum(true - 0.2, 0)) / 0.8
    assert found.decision_curve(0.2)["net_benefit"].item() == pytest.approx(benefit, abs=0.01)
    plain = fit.validate(rows, times=5, censoring="independent").table["estimate"]
    assert plain["calibration_slope"] > 1.15


def test_validate_keeps_one_clock_after_late_entry():
    rows = r_bridge.load_dataset("flchain").query("futime > 0")
    fit = svcr("Surv(age, age + futime / 365.25, death) ~ sex + log(kappa + lambda)", rows)
    found = fit.validate(rows, times=12).table["estimate"]
    assert found["concordance"] == pytest.approx(found["uno"], abs=0.02)


def three_shapes(seed, n=600):
    rng, g = np.random.default_rng(seed), np.arange(n) % 3
    t, c = rng.weibull(np.array([0.6, 1, 2.5])[g]), rng.uniform(0.5, 4, n)
    a = 1 * (rng.random(n) < np.array([0.2, 0.5, 0.8])[g])
    return pd.DataFrame({"t": np.minimum(t, c), "e": t <= c, "a": a, "g": g})


def test_constancy_where_strata_differ_in_shape():
    fits = [svcr("Surv(t, e) ~ a + strata(g)", three_shapes(seed)) for seed in range(60)]
    assert np.mean([fit.test_constancy().loc["a", "p"] < 0.05 for fit in fits]) <= 0.1
    assert abs(np.mean([fit.tvalues["a"] for fit in fits])) < 0.3


def test_a_spread_that_shows_within_the_strata_is_kept():
    rng, g = np.random.default_rng(0), np.arange(3000) % 30
    noise, x = rng.normal(size=(2, 3000))
    t = np.exp(rng.logistic(size=3000) * np.exp(0.4 * x) + rng.normal(size=30)[g])
    fit = svcr("Surv(t) ~ noise + x + strata(g)", {"t": t, "noise": noise, "x": x, "g": g})
    assert fit.scale_table()["estimate"][1:].to_dict() == {"x": pytest.approx(np.exp(0.4), 0.05)}


def test_constancy_beside_a_term_that_changes():
    def p(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=1000)
        z = 0.7 * x + 0.7 * rng.normal(size=1000)
        t, c = rng.weibull(np.exp(0.4 * x)), rng.uniform(1, 4, 1000)
        rows = {"t": np.minimum(t, c), "e": t <= c, "x": x, "z": z}
        return svcr("Surv(t, e) ~ x + z", rows).test_constancy()["p"]

    rejected = np.mean([p(seed) < 0.05 for seed in range(60)], axis=0)
    assert rejected[0] == 1
    assert rejected[1] <= 0.1


def test_constancy_of_an_exposure_that_starts_late():
    design = Design("proportional", 4000, ratio=0.6, is_late=True)
    studies = [design.study(seed) for seed in range(6)]
    p = [svcr(design.formula, rows).test_constancy().loc["a", "p"] for rows in studies]
    assert stats.combine_pvalues(p).pvalue > 0.05
    is_spared = (studies[0]["a"] == 1) & (studies[0]["stop"] > 4) & (studies[0]["id"] % 2 == 0)
    fading = studies[0].assign(event=studies[0]["event"] * ~is_spared)
    assert svcr(design.formula, fading).test_constancy().loc["a", "p"] < 0.01


def test_a_few_subjects_with_very_many_events_do_not_run_away():
    design = Design.draw(rng := np.random.default_rng(137))
    rows = design.followed(design.people(rng, design.subjects), rng)
    assert (design.stratum, rows.groupby("id")["event"].sum().max()) == (2, 101)
    fit = svcr(design.formula, rows)
    assert fit.converged
    assert fit.variance_components["sd"].item() < 1


def test_a_forecast_allows_for_misfit(tmp_path):
    """Where the effect of x fades; and the limits stay narrow where the model is right."""

    def forecast(form):
        design = Design(form, 10_000)
        rows = design.study(0)
        units = rows.query("x > 0")
        truth = at(survival_and_incidence(*design.hazards(units), 4.0)[1], 5.0).sum()
        return svcr(design.formula, rows), units, truth

    fit, units, truth = forecast("fading")
    total = fit.forecast(units, 1, 4).total.iloc[0]
    assert total["expected"] == pytest.approx(fit.predict_risk(units, 1, 4).sum())
    assert total["ci_lower"] < truth < total["ci_upper"]
    fit.save(tmp_path / "fit")
    assert_allclose(load(tmp_path / "fit").forecast(units, 1, 4).total.iloc[0], total)
    fit, units, _ = forecast("accelerated")
    total = fit.forecast(units, 2).total.iloc[0]
    assert total["ci_upper"] < 1.08 * total["ci_lower"]


def test_strata_get_their_shapes_only_once_the_common_one_has_settled():
    design = Design.draw(rng := np.random.default_rng(700_887))
    fit = svcr(design.formula, design.followed(design.people(rng, design.subjects), rng))
    assert fit.variance_components["sd"].item() < 1

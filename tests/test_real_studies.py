"""Studies and inputs as people bring them, each against the value that is known to be right."""

import datetime
import re
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import r_bridge
from svcr_stats import SVCR, ConvergenceWarning, Surv, aft, anova, datasets, metrics, plots, svcr
from tests.truths import LUNG

BY_AGE = "Surv(age, age + time / 365, status) ~ sex + ph.karno"


def words(fit):
    return " ".join(str(fit.summary()).split())


def fleet(seed):
    """Weibull lives of scale 55 and shape 4, each watched for five years from some age."""
    rng = np.random.default_rng(seed)
    entry = rng.uniform(0, 20, 20_000)
    life = 55 * ((entry / 55) ** 4 + rng.exponential(size=20_000)) ** 0.25
    return pd.DataFrame({"s": entry, "t": np.minimum(life, entry + 5), "e": life < entry + 5})


@pytest.mark.parametrize(("terms", "options"), [("1", {}), ("x", {}), ("x", {"C": 0.01})])
@pytest.mark.parametrize("seed", [1, 2, 9, 11])  # all but the second have a second mode
def test_a_fleet_with_late_entry(seed, terms, options):
    rows = fleet(seed).assign(x=np.arange(20_000) % 2)
    fit = svcr(f"Surv(s, t, e) ~ {terms}", rows, **options)
    assert_allclose(fit.predict_quantile(rows[:1], 0.1), 55 * (-np.log(0.9)) ** 0.25, rtol=0.25)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "C": 1.0}, {"kernel": "auto"}])
def test_a_fit_that_trails_the_log_logistic_has_not_converged(lung, options, monkeypatch):
    from svcr_stats.fitting.fits import Fit

    assert svcr(LUNG, lung, **options).converged
    right = Fit.errors.func
    monkeypatch.setattr(
        Fit, "errors", property(lambda f: replace(right(f), unit=3 * right(f).unit))
    )
    with pytest.warns(ConvergenceWarning, match="trail the log-logistic"):
        fit = svcr(LUNG, lung, **options)
    assert not fit.converged
    assert "NOT CONVERGED" in words(fit)


def test_late_entry_into_a_heavy_tail():
    """The hazard falls there, so the log-rank's psi has no root."""
    rng, n = np.random.default_rng(0), 6000
    x, entry = rng.standard_normal(n), rng.uniform(0, 12, n)
    survived = 1 / (1 + (entry / np.exp(0.5 * x)) ** 1.3)
    time = np.exp(0.5 * x) * (1 / (survived * rng.random(n)) - 1) ** (1 / 1.3)
    rows = {"x": x, "s": entry, "t": np.minimum(time, entry + 40), "e": time < entry + 40}
    fit = svcr("Surv(s, t, e) ~ x", rows)
    assert abs(fit.params["x"] - 0.5) < 3 * fit.bse["x"] < 0.3


def test_a_tiny_epsilon(lung):
    fit, tiny = svcr(BY_AGE, lung), svcr(BY_AGE, lung, epsilon=1e-9)
    assert_allclose(tiny.params["sex"], fit.params["sex"], atol=0.01)
    assert abs(fit.params["sex"] - aft(BY_AGE, lung).params["sex"]) < fit.bse["sex"]
    assert "psi is the log-rank's" in " ".join(tiny.notes)
    assert "log-rank's" not in words(svcr(LUNG, lung))


@pytest.mark.parametrize("zeros", [0.93, 0.94, 0.99])
@pytest.mark.parametrize(("term", "kernel"), [("s(dose)", "linear"), ("dose", "auto")])
def test_a_column_that_is_mostly_one_value(zeros, term, kernel):
    rng, n = np.random.default_rng(0), 10_000
    dose = rng.uniform(0, 10, n) * (np.arange(n) >= zeros * n)
    time = np.exp(np.sin(dose / 1.6) + 0.3 * rng.standard_normal(n))
    fit = svcr(f"Surv(time) ~ {term}", {"time": time, "dose": dose}, kernel=kernel)
    grid = np.array([0, 2.5, 5, 7.5, 9.5])
    assert_allclose(np.log(fit.predict({"dose": grid})), np.sin(grid / 1.6), atol=0.2)


@pytest.fixture
def pieces(r):
    return r(
        """base <- survival::pbc[1:312, c("id", "time", "status", "age", "sex")]
        base$dead <- base$status == 2
        rows <- survival::tmerge(base[c("id", "age", "sex")], base, id, dead = event(time, dead))
        as.data.frame(survival::tmerge(rows, survival::pbcseq, id, bili = tdc(day, bili)))"""
    )


def test_pieces_as_data_count_each_subject_once(pieces, r):
    fit = svcr("Surv(tstart, tstop, dead) ~ log(bili) + age + sex + cluster(id)", pieces)
    people = pieces.groupby("id").agg(dict.fromkeys(("tstart", "bili", "age", "sex"), "first"))
    people = people.join(pieces.groupby("id")[["tstop", "dead"]].last()).reset_index()
    shuffled = pieces.sample(frac=1, random_state=0)
    expected = fit.marginal("sex", times=1826, data=people).estimates
    for data in (None, shuffled, pieces.drop(columns=["tstart", "tstop", "dead"])):
        found = fit.marginal("sex", times=1826, data=data).estimates
        assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-6)
    expected = fit.validate(people, 1826).table
    for data in (None, shuffled):
        assert_allclose(fit.validate(data, 1826).table, expected, rtol=1e-6)
    assert_allclose(expected.loc["brier", "estimate"], 0.14, atol=0.02)
    with pytest.raises(ValueError, match="need id to tell whose"):
        fit.validate(pieces.drop(columns="id"), 1826)
    in_r = r(
        """made <- svcr(Surv(tstart, tstop, dead) ~ log(bili) + age + sex + cluster(id), rows)
        svcr_marginal(made, "sex", times = 1826, data = rows)$estimates$estimate""",
        rows=shuffled,
    )
    assert_allclose(in_r, found["estimate"], rtol=1e-5)


def test_ties_split_by_round_off(r):
    whole = datasets.load_gbsg2()
    whole["years"] = np.ceil(whole.time / 365.25)
    age = whole.age + np.random.default_rng(0).random(len(whole))
    split = whole.assign(years=(age + whole.years) - age)
    split["years"] *= 1 + 1e-15 * (split.index % 3 - 1)
    fit = svcr("Surv(years, cens) ~ horTh + log(pnodes) + tgrade", whole)
    assert_allclose(fit.validate(split, 3).table, fit.validate(whole, 3).table, rtol=1e-9)
    order = fit.decision_function().round(9)
    in_r = r("survival::concordance(Surv(years, cens) ~ f, d)$concordance", d=split.assign(f=order))
    assert_allclose(metrics.concordance(Surv(split.years, split.cens), order), in_r)


def test_rows_that_go_on_after_a_competing_event(r):
    rows = r(
        """with(survival::myeloid, {
        rows <- survival::tmerge(data.frame(id, trt), survival::myeloid, id,
                                 death = event(futime, death), sct = event(txtime))
        data.frame(rows[c("id", "trt", "tstart", "tstop")], state = rows$death + 2 * rows$sct)})"""
    ).query("state < 3")
    formula = "Surv(tstart, tstop, state, censored=0) ~ trt"
    with pytest.raises(ValueError, match=r"from one state to another.*cluster\(id\)"):
        svcr(formula, rows)
    assert len(svcr(formula + " + cluster(id)", rows).transitions) == 3
    ended = rows["state"] != 0
    assert svcr(formula, rows[ended.groupby(rows["id"]).cumsum() == ended]).converged


@pytest.mark.parametrize(
    "formula",
    [
        "Surv(time, status) ~ sex + sex:log(time)",
        "Surv(time / 365, status == 1) ~ age + status",
        "Surv(time, status) ~ age + offset(log(time))",
        "Surv(age, age + time, status) ~ I(time > 100)",
        "Surv(end - age, status) ~ end",
    ],
)
def test_the_response_as_a_covariate(lung, formula, r):
    lung["end"] = lung.age + lung.time
    with pytest.raises(ValueError, match="part of the response"):
        svcr(formula, lung)
    if "offset" not in formula:
        with pytest.raises(Exception, match="part of the response"):
            r(f"svcr({formula}, d)", d=lung)


def test_what_is_known_at_the_start_may_be_a_covariate(lung):
    lung["end"] = lung.age + lung.time
    assert_allclose(
        svcr("Surv(end - age, status) ~ age + sex", lung).params, svcr(LUNG, lung).params
    )
    by_start = svcr("Surv(age, age + time, status) ~ age", lung)
    assert_allclose(
        svcr("Surv(age + time, status) ~ age", lung, entry="age").params, by_start.params
    )


def test_hypotheses_as_statsmodels_reads_them(lung):
    fit = svcr(LUNG, lung)
    chained, both = fit.wald_test("age = sex = 0"), fit.wald_test("age = 0, sex = 0")
    assert (chained.statistic, chained.df_denom) == (pytest.approx(both.statistic), 2)
    for text, value in (("sex = -0.5", -0.5), ("sex = 1e-1", 0.1), ({"sex": 1e-5}, 1e-5)):
        assert_allclose(fit.t_test(text).statistic, (fit.params["sex"] - value) / fit.bse["sex"])


@pytest.mark.parametrize("model", [svcr, aft])
def test_a_contrast_beside_a_reference_with_no_events(lung, model):
    lung["g"] = np.where(
        (lung.status == 0) & (lung.index % 4 == 0), "a", lung.sex.map({1: "b", 2: "c"})
    )
    fit = model("Surv(time, status) ~ g", lung)
    relevelled = model("Surv(time, status) ~ relevel(g, 'b')", lung)
    found = fit.t_test("g[T.c] - g[T.b], g[T.c]")
    assert_allclose(found.effect[0], relevelled.params.iloc[-1], rtol=1e-3)
    assert_allclose(found.sd, [relevelled.bse.iloc[-1], np.nan], rtol=0.01)


def test_limits_under_a_strong_spread_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    z = rng.uniform(-2, 2, 3000)
    fit = svcr("y ~ z", {"z": z, "y": np.exp(2 * z) * rng.logistic(size=3000)}, spread="~ z")
    new = {"z": [-1.9, 0, 1.9]}
    by_formula = fit.get_prediction(new, q=0.9).summary_frame()
    by_differences = fit.get_prediction(new, q=0.9, given=-1e9).summary_frame()["se"]
    width = by_formula["ci_upper"] - by_formula["ci_lower"]
    assert_allclose(width, 2 * 1.959964 * by_differences, rtol=1e-3)


def test_a_column_that_spans_0_to_1(lung):
    lung["z"] = (lung.age - lung.age.min()) / np.ptp(lung.age)
    tables = [
        svcr(LUNG, lung.assign(z=lung.z * k), spread="~ z").scale_table() for k in (1, 1.0001)
    ]
    assert_allclose(*tables, rtol=1e-3)


@pytest.mark.parametrize("name", ["s(t)", "strata(t)"])
def test_a_name_that_looks_like_a_term(lung, name):
    named, expected = lung.rename(columns={"age": name}), svcr(LUNG, lung).params
    assert_allclose(SVCR(Surv(lung.time, lung.status), named[[name, "sex"]]).fit().params, expected)
    assert_allclose(svcr(f"Surv(time, status) ~ `{name}` + sex", named).params, expected)


def test_dates_that_dask_turns_to_text(lung):
    lung["day"] = [datetime.date(2020, 1, 1 + k % 20) for k in range(228)]
    frame = dd.from_pandas(lung, 2)
    with pytest.raises(ValueError, match=r"'day' holds dates.*dd\.to_datetime"):
        svcr(LUNG + " + day", frame)
    fit = svcr(LUNG + " + day", frame.assign(day=dd.to_datetime(frame.day)))
    assert_allclose(fit.params, svcr(LUNG + " + day", lung).params, rtol=1e-4)


def test_a_dask_frame_that_differs_between_passes(lung):
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(lung, 2).map_partitions(lambda d: d.assign(age=rng.random(len(d))))
    with pytest.raises(ValueError, match=r"different rows in two passes.*persist"):
        svcr(LUNG, frame)
    assert svcr(LUNG, frame.persist()).converged


@pytest.mark.parametrize("model", [svcr, aft])
def test_a_factor_that_is_also_the_cluster(lung, model):
    fit = model("Surv(time, status) ~ sex + factor(inst) + cluster(inst)", lung)
    assert fit.pvalues.filter(like="inst").isna().all()
    assert fit.pvalues["sex"] < 0.05
    assert "one or two clusters" in words(fit)


@pytest.mark.parametrize("treated", [1, 2, 3, 5, 15])
def test_few_treated_clusters_are_valid_or_withheld(treated):
    cluster, found = np.arange(300) // 10, []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        time = np.exp(0.5 * rng.standard_normal(30)[cluster] + rng.standard_normal(300))
        rows = {"time": time, "arm": 1 * (cluster < treated), "id": cluster}
        found.append(svcr("Surv(time) ~ arm + cluster(id)", rows).pvalues["arm"])
    assert np.isnan(found).all() if treated < 3 else 0.01 < np.mean(np.less(found, 0.05)) < 0.09


@pytest.mark.parametrize("early_ends", [0, 0.2])
def test_contracts_that_end_on_one_day(early_ends):
    rng, n = np.random.default_rng(0), 4000
    default, lost = rng.exponential(1700, n), rng.uniform(100, 2000, n)
    ends = np.where(rng.random(n) < early_ends, rng.uniform(0, 365, n), 365)
    ends = np.where(rng.random(n) < 0.6, ends, np.inf)
    times = np.ceil([lost, default, ends])
    rows = pd.DataFrame({"t": times.min(axis=0), "cause": times.argmin(axis=0)})
    fit = svcr("Surv(t, cause, censored=0) ~ 1", rows)
    curves = fit.predict_cif(rows[:1], np.arange(1.0, 800, 0.25))
    assert np.diff(curves[1]).min() > -1e-20
    assert np.diff(curves[2]).min() > -1e-20
    assert_allclose(curves[1, 360.0], np.mean((default <= 360) & (default < ends)), atol=0.02)
    assert "events at 365, a spike" in words(fit)


@pytest.mark.parametrize("transplants", [9, 3, 1])
@pytest.mark.parametrize("right", ["age", "age + sex + log(bili) + albumin", "s(age)"])
def test_one_rare_cause(transplants, right, tmp_path):
    rows = r_bridge.load_dataset("pbc").query("trt == 2")
    rows = rows.drop(rows.query("status == 1").index[transplants:])
    fit, new = svcr(f"Surv(time, status, censored=0) ~ {right}", rows), rows[:3]
    alone = svcr(f"Surv(time, status == 2) ~ {right}", rows)
    assert_allclose(fit.causes[2].bse, alone.bse)
    death = fit.get_prediction(new, times=1500, cause=2).summary_frame()
    expected = alone.get_prediction(new, times=1500, given=0).summary_frame()
    assert_allclose(death["se"], expected["se"], rtol=0.15)
    rare = fit.get_prediction(new, times=1500, cause=1).summary_frame()["se"]
    assert rare.isna().tolist() == [transplants < 5] * 3
    assert ("no confidence limits for the incidence of: 1" in words(fit)) == (transplants < 5)


@pytest.mark.parametrize("coding", ["relevel(celltype, 'adeno')", "C(celltype, Sum)"])
def test_the_reference_level_of_a_learned_kernel(coding):
    rows = r_bridge.load_dataset("veteran")
    first, second = (
        svcr(f"Surv(time, status) ~ karno + age + trt + {term}", rows, kernel="auto").predict()
        for term in ("celltype", coding)
    )
    assert_allclose(first, second, rtol=0.005)


@pytest.mark.parametrize("model", [svcr, aft])
def test_a_covariate_outside_the_data(model, r):
    fit = model("Surv(time) ~ log(voltage)", r("survival::ifluid"))
    new = {"voltage": [20, 26, 31, 38, 39]}
    for asked in ({"q": 0.2}, {"times": 10}, {"horizon": 10}):
        marked = fit.get_prediction(new, **asked).summary_frame()["extrapolated"]
        assert marked.iloc[[0, 1, 2, 4]].tolist() == [True, False, False, True]


def test_non_detects_in_a_measurements_words():
    fit = svcr('Surv(nh4, detected, type="left") ~ week', datasets.load_nh4())
    assert "Detected: 56 of 102" in words(fit)
    assert not {"Events:", "Event:", "time"} & set(words(fit).split())
    for ax in (
        plots.survival_curves(fit, {"week": [1]}),
        plots.calibration(fit),
        plots.survival_by_group(fit),
        plots.coefficients(fit),
        plots.forest(fit),
    ):
        labels = " ".join([ax.get_xlabel(), ax.get_ylabel(), *(t.get_text() for t in ax.texts)])
        assert not any(word in labels.lower() for word in ("surviv", "time", "risk", "longer"))
    pyplot.close("all")


def test_numbers_are_drawn_to_scale(r):
    fit = svcr("Surv(time, status) ~ temp", r("survival::imotor"))
    assert plots.partial_effects(fit, "temp").lines[0].get_xdata().tolist() == [150, 170, 190, 220]
    pyplot.close("all")


def test_calibration_draws_all_the_rows():
    rows = datasets.simulate(30_000)
    ax = plots.calibration(svcr("Surv(time, status) ~ 1", rows))
    assert len(ax.lines[1].get_xdata()) > 29_900
    pyplot.close("all")


def test_anova_with_a_sparse_factor():
    rows = datasets.simulate(9000).assign(g=np.arange(9000) % 300)
    table = anova(svcr("Surv(time, status) ~ x1 + factor(g)", rows))
    assert table["df"].tolist()[1:] == [1, 299]
    assert table["pvalue"].iloc[1] < 1e-9 < table["pvalue"].iloc[2]


def test_polars_columns_that_are_not_used(lung):
    frame = pl.from_pandas(lung).with_columns(
        both=pl.struct("age", "sex"),
        pair=pl.concat_list("age", "sex").list.to_array(2),
        long=pl.col("age").cast(pl.Int128),
    )
    for data in (frame, frame.lazy()):
        assert_allclose(svcr(LUNG, data).params, svcr(LUNG, lung).params)
    assert_allclose(svcr("Surv(time, status) ~ long + sex", frame).params, svcr(LUNG, lung).params)


def test_limits_in_text_become_bounds_as_the_error_says():
    whole = datasets.load_nh4()
    df, name = whole.assign(nh4=np.where(whole.detected, "", "<") + whole.nh4.astype(str)), "nh4"
    with pytest.raises(ValueError, match="holds limits as text") as caught:
        svcr("Surv(nh4) ~ week", df)
    assert "na_values" not in str(caught.value)
    scope = {"df": df, "name": name, "pd": pd}
    for variable in ("text", "value", "lower", "upper"):
        code = str(caught.value).partition(f"{variable} = ")[2]
        scope[variable] = eval(re.split(r" and |, they|\. Then", code)[0], scope)
    bounds = df.assign(lower=scope["lower"], upper=scope["upper"])
    fit = svcr('Surv(lower, upper, type="interval2") ~ week', bounds)
    assert_allclose(fit.params, svcr('Surv(nh4, detected, type="left") ~ week', whole).params)


@pytest.mark.parametrize("limit", [1.0, 1.2, 1.17])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_detection_limit_on_rounded_readings(limit, sign):
    """Creatinine is recorded to 0.1. With the sign changed, the limit is an upper one."""
    people = r_bridge.load_dataset("flchain").dropna(subset="creatinine")
    value, seen = sign * people.creatinine.clip(lower=limit), people.creatinine >= limit
    ends = [value.where(seen), value][::sign]
    fit = svcr("Interval(low, high) ~ sex", people.assign(low=ends[0], high=ends[1]))
    for edge in (1.15, 1.25):
        observed = (sign * people.creatinine > sign * edge).groupby(people.sex, observed=True)
        predicted = fit.predict_survival({"sex": ["F", "M"]}, sign * edge).iloc[:, 0]
        assert_allclose(predicted, observed.mean(), atol=0.02)


def test_pieces_that_name_no_subject(r):
    pieces = r("survSplit(Surv(time, status) ~ age + sex, lung, cut = c(50, 100, 200, 400))")
    cut = svcr("Surv(tstart, time, status) ~ age + sex", pieces)
    whole = svcr(LUNG, datasets.load_lung())
    tables = [fit.validate(times=365).table["estimate"] for fit in (cut, whole)]
    assert_allclose(*tables, rtol=0.1)
    means = [fit.marginal("sex", times=365).estimates["estimate"] for fit in (cut, whole)]
    assert_allclose(*means, atol=0.01)


def test_hypotheses_allow_for_an_unsure_unit():
    colon = r_bridge.load_dataset("colon").query("etype == 1")
    fit = svcr("Surv(ceiling(time / 365.25), status) ~ rx + node4", colon)
    limits = fit.conf_int().loc["node4"]
    assert np.ptp(limits) > 1.5 * 3.92 * fit.bse["node4"]
    assert_allclose(fit.t_test("node4 = -1").conf_int()[0], limits)
    assert fit.t_test("node4").pvalue == pytest.approx(fit.pvalues["node4"])
    exact = svcr("Surv(time, status) ~ rx + node4", colon).params["node4"]
    assert fit.wald_test({"node4": exact}).pvalue > 0.05

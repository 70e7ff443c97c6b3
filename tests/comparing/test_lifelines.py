import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import lifelines
import numpy as np
import pytest
from lifelines.datasets import load_diabetes, load_nh4
from numpy.testing import assert_allclose

import r_bridge
from svcr_stats import AFTResults, aft, compare, datasets
from svcr_stats.classical import aft_fit as own_solver
from svcr_stats.comparing.registry import NAMED, cox
from svcr_stats.formula.reader import read_formula

LUNG = "Surv(time, status) ~ age + sex"
FAMILIES = ["weibull", "lognormal", "loglogistic"]
BOUNDS = 'Surv({}, {}, type="interval2") ~ '
# A formula, and any options. The data are R's, but for two of lifelines'.
SETS = {
    "lung": ("Surv(time, status) ~ age + sex + meal.cal", {"weights": "age / 61"}),
    "veteran": ("Surv(time, status) ~ celltype + karno + offset(age / 100)", {}),
    "pbc": ("Surv(time, status == 2) ~ age + log(bili) + albumin + factor(stage)", {}),
    "gbsg": ("Surv(rfstime, status) ~ hormon + nodes + pgr + er", {}),
    "nwtco": ("Surv(edrel, rel) ~ factor(histol) + factor(stage) + age", {}),
    "kidney": ("Surv(time, status) ~ age + sex + disease + cluster(id)", {}),
    "imotor": ("Surv(time, status) ~ I(1000 / (273.15 + temp))", {}),
    "capacitor": ("Surv(time, status) ~ temperature + voltage", {}),
    "rats": ("Surv(time, status) ~ rx + sex", {}),
    "nh4": (BOUNDS.format("lower", "upper") + "Week", {}),
    "diabetes": (BOUNDS.format("left", "right") + "gender", {}),
    "turbine": (
        BOUNDS.format("ifelse(cracked, NA, hours)", "ifelse(cracked, hours, NA)") + "1",
        {"weights": "count"},
    ),
    "mgus2": ("Surv(age, age + futime / 12, death) ~ sex + hgb", {}),
    "heart": ("Surv(start, stop, event) ~ age + transplant + cluster(id)", {}),
    "myeloma": ("Surv(entry, futime, death) ~ year", {}),
}


def load(name):
    if name == "nh4":
        data = load_nh4()
        upper = data["NH4.mg.per.L"]
        return data.assign(lower=upper.mask(data["Censored"]), upper=upper)
    data = load_diabetes() if name == "diabetes" else r_bridge.load_dataset(name)
    if name == "turbine":
        data = data.assign(sound=data.inspected - data.failed)
        data = data.melt("hours", ["failed", "sound"], "state", "count")
        return data.assign(cracked=data.state == "failed")
    return data


def errors_apart(ours, theirs):
    log_scale = np.log(ours.scale_table(0.3173105).iloc[0, :3].to_numpy())
    slopes = (theirs.params - ours.params) / ours.bse
    return np.abs([*slopes, (np.log(theirs.scale) - log_scale[0]) / (log_scale[2] - log_scale[0])])


@pytest.mark.parametrize("name", SETS)
def test_lifelines_agrees_with_aft(name):
    (formula, options), data = SETS[name], load(name)
    result = compare(formula, data, FAMILIES, cv=2, **options)
    assert list(result.table["error"]) == [""] * 3
    for dist in FAMILIES:
        assert isinstance(result.fits[dist], AFTResults)
        ours = aft(formula, data, dist, rounding="none", **options)
        assert errors_apart(ours, result.fits[dist]).max() < 0.01


@pytest.mark.parametrize("name", ["lung", "nh4", "diabetes", "mgus2"])
def test_the_estimates_do_not_come_from_the_start(name, monkeypatch):
    (formula, options), data = SETS[name], load(name)
    expected = {dist: aft(formula, data, dist, rounding="none", **options) for dist in FAMILIES}
    estimates = own_solver.family_estimates
    monkeypatch.setattr(
        own_solver, "family_estimates", lambda *given: estimates(*given[:-1], given[-1] + 0.1)
    )
    for dist, ours in expected.items():
        theirs = NAMED[dist](read_formula(formula, data, **options))
        assert errors_apart(ours, theirs).max() < 0.01


def test_the_rivals_are_lifelines_own(lung, monkeypatch):
    def refuse(self, *args, **kwargs):
        raise RuntimeError(type(self).__name__)

    for name in ("WeibullAFT", "LogNormalAFT", "LogLogisticAFT", "CoxPH"):
        monkeypatch.setattr(getattr(lifelines, f"{name}Fitter"), "fit", refuse)
    errors = compare(LUNG, lung).table["error"]
    assert errors[errors != ""].str.removeprefix("RuntimeError: ").to_dict() == {
        "weibull": "WeibullAFTFitter",
        "lognormal": "LogNormalAFTFitter",
        "loglogistic": "LogLogisticAFTFitter",
        "cox": "CoxPHFitter",
    }
    assert aft(LUNG, lung).converged


def test_the_summary_says_who_fitted(lung):
    result = compare(LUNG, lung, ["svcr", "normal", "exponential", "cox"], cv=2)
    assert f"By lifelines {lifelines.__version__}: normal, cox " in " ".join(str(result).split())
    assert isinstance(result.fits["cox"].fitter, lifelines.CoxPHFitter)
    assert errors_apart(aft(LUNG, lung, "normal"), result.fits["normal"]).max() < 0.01


def test_threads_leave_the_warning_filters(lung):
    def run(seed):
        return str(compare(LUNG, lung, ["svcr", "weibull", "cox"], cv=2, seed=seed))

    alone, before = run(0), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [0] * 8)) == [alone] * 8
    assert warnings.filters == before
    with joblib.parallel_config("threading"):
        compare(LUNG, lung, ["svcr", *FAMILIES, "cox"], cv=2, n_jobs=4)
    assert warnings.filters == before


@pytest.mark.parametrize("name", ["lung", "diabetes", "mgus2"])
def test_a_fitter_is_scored_as_its_family_is(name):
    """The two have their scores from different code: lifelines' curves, and ours."""
    formula, options = SETS[name]
    models = [lifelines.LogLogisticAFTFitter(), "loglogistic"]
    table = compare(formula, load(name), models, cv=2, **options).table
    assert list(table.index) == ["LogLogisticAFT", "loglogistic"]
    assert_allclose(*table.drop(columns="error").to_numpy(), rtol=1e-4)
    assert np.isfinite(table[["loglik", "rank_score", "aic"]]).all(axis=None)


def test_other_fitters(lung):
    models = {
        "gamma": lifelines.GeneralizedGammaRegressionFitter(),
        "spline": lifelines.CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=3),
        "pieces": lifelines.PiecewiseExponentialRegressionFitter([200, 400]),
        "crc": lifelines.CRCSplineFitter(3),
        "ancillary": {"model": lifelines.WeibullAFTFitter, "ancillary": True},
        "ridge": lifelines.CoxPHFitter(penalizer=0.5),
        "strata": lifelines.CoxPHFitter(strata="sex"),
        "varying": lifelines.CoxTimeVaryingFitter(),
        "additive": lifelines.AalenAdditiveFitter(),
        "weibull": "weibull",
        "cox": "cox",
    }
    before = pickle.dumps(models)
    result = compare(LUNG, lung, models, cv=2)
    assert pickle.dumps(models) == before
    table = result.table
    assert set(table["error"]) == {""}
    assert_allclose(table["ibs"], table["ibs"]["weibull"], atol=0.01)
    assert_allclose(table["concordance"], table["concordance"]["weibull"], atol=0.03)
    with_density = ["gamma", "spline", "pieces", "crc", "ancillary", "weibull"]
    assert list(table["loglik"].dropna().index) == list(table["aic"].dropna().index) == with_density
    # These hold Weibull's model, with so many more parameters.
    for name, more in {"gamma": 1, "spline": 2, "ancillary": 2}.items():
        assert -6 < table["aic"][name] - 2 * more - table["aic"]["weibull"] < 1e-3
    own = lifelines.CoxPHFitter(penalizer=0.5).fit(lung, "time", "status", formula="age + sex")
    assert_allclose(result.coefficients["ridge"].dropna(), own.params_, rtol=1e-4)
    own = lifelines.CoxPHFitter().fit(lung, "time", "status", formula="age", strata="sex")
    expected = own.predict_survival_function(lung[:9], times=[310]).loc[310, lung.index[:9]]
    assert_allclose(result.fits["strata"].predict_survival(lung[:9], 310)[310], expected, 1e-5)


def test_what_a_fitter_cannot_take(lung):
    with pytest.raises(TypeError, match="KaplanMeierFitter takes no covariates"):
        compare(LUNG, lung, [lifelines.KaplanMeierFitter()])
    models = [lifelines.AalenAdditiveFitter(), lifelines.CoxPHFitter(strata="inst")]
    errors = compare("Surv(age, age + time, status) ~ sex", lung, models, cv=2).table["error"]
    assert "seen from the origin" in errors.iloc[0]
    assert "'inst' must be a term" in errors.iloc[1]


@pytest.mark.parametrize("knots", [{"n_baseline_knots": 3}, {"knots": [55, 75, 85, 95]}])
def test_a_spline_leaves_its_start(knots):
    """On the scale of age its columns are tiny, and a loose search stays at Weibull's model."""
    spline = lifelines.CoxPHFitter(baseline_estimation_method="spline", **knots)
    models = {"spline": spline, "weibull": "weibull"}
    aic = compare(SETS["mgus2"][0], load("mgus2"), models, cv=2).table["aic"]
    assert aic["spline"] < aic["weibull"]


def test_cox_reaches_a_strong_effect_of_a_rare_level(r):
    formula = "Surv(time, status == 2) ~ factor(edema) + ascites"
    pbc = r_bridge.load_dataset("pbc")[:312]
    assert_allclose(cox(formula, pbc).params, r(f"coef(coxph({formula}, pbc))"), atol=2e-3)


def test_a_cox_fit_that_stops_short_is_a_failure(lung):
    model = {"model": lifelines.CoxPHFitter(), "fit_options": {"max_steps": 1}}
    assert "failed to converge" in compare(LUNG, lung, [model], cv=2).table["error"].item()


def test_fitters_in_other_processes():
    gbsg, formula = datasets.load_gbsg2(), "Surv(time, cens) ~ horTh + pnodes"
    models = [lifelines.GeneralizedGammaRegressionFitter(), "cox"]
    here, there = (compare(formula, gbsg, models, cv=2, n_jobs=n) for n in (1, 2))
    assert here.table.equals(there.table)
    assert_allclose(
        *(each.fits["GeneralizedGammaRegression"].predict(gbsg) for each in (here, there))
    )

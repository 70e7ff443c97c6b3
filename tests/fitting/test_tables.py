"""The learned kernel on tables as they come."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sksurv import metrics as theirs
from sksurv.util import Surv as Structured

from benchmarks import tables, untidy
from svcr_stats import SVCR, Surv, SVCRegressor, aft, load, plots, svcr
from svcr_stats.kernels.products import Cosines, Levels, Product, cells_of
from svcr_stats.penalised.auto import features

ALL = "Surv(time, event) ~ ."


def followed(rng, score, **columns):
    """Exponential lives, with a risk by time 1 of ``1 - exp(-exp(score))``."""
    life, end = rng.exponential(np.exp(-score)), rng.uniform(0, 4, len(score))
    return pd.DataFrame(columns | {"time": np.minimum(life, end), "event": life < end})


def risk(score):
    return -np.expm1(-np.exp(score))


def shops(n, seed=0):
    """With gaps that matter, a pair, and factors of 4 and 60 levels."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_normal((3, n))
    plan, shop, is_missing = rng.integers(4, size=n), rng.integers(60, size=n), rng.random(n) < 0.2
    score = np.where(is_missing, 1, x / 2) + 0.8 * z * (plan == 1) + 0.3 * plan - 1
    score += np.random.default_rng(9).normal(0, 0.5, 60)[shop]
    labels = {"plan": np.array(list("abcd"))[plan], "shop": [f"s{k}" for k in shop]}
    return followed(
        rng, score, x=np.where(is_missing, np.nan, x), z=z, noise=noise, **labels
    ), score


@pytest.fixture(scope="module")
def fit():
    return svcr(ALL, shops(6000)[0], kernel="auto")


def test_every_row_is_fitted_and_predicted(fit):
    new, score = shops(2000, 1)
    errors = fit.predict_risk(new, 1) - risk(score)
    assert fit.converged
    assert fit.nobs == 6000
    assert np.sqrt(np.mean(errors**2)) < 0.05
    assert abs(errors[new["x"].isna()].mean()) < 0.025
    assert "whose meaning the kernel has learnt" in " ".join(fit.notes)


@pytest.mark.parametrize("missing", ["auto", "mean"])
def test_the_missing_make_no_notch_at_the_mean(missing):
    rng = np.random.default_rng(0)
    x, is_missing = rng.standard_normal(2500), rng.random(2500) < 0.3
    rows = followed(rng, np.where(is_missing, 0.5, 0.3 * x - 1), x=np.where(is_missing, np.nan, x))
    found = svcr(ALL, rows, kernel="auto", missing=missing).predict_risk({"x": [0, np.nan]}, 1)
    assert_allclose(found, risk([-1, 0.5]), atol=0.03)


def test_other_models_still_leave_such_rows_out(fit):
    rows = shops(6000)[0]
    linear = svcr(ALL, rows)
    assert linear.nobs == rows["x"].count() == svcr(ALL, rows, kernel="auto", missing="drop").nobs
    assert_allclose(fit.fit(kernel="linear").params, linear.params, atol=1e-6)
    assert_allclose(aft(fit.sample).params, aft(ALL, rows).params, atol=1e-6)
    assert SVCR.from_formula(ALL, rows[:900]).fit(kernel="auto").nobs == 900
    with pytest.raises(ValueError, match="level that the model was not fitted on"):
        fit.fit(kernel="linear").predict(rows[:1].assign(x=0, plan="new"))


@pytest.mark.parametrize(
    ("name", "value"), [("plan", "new"), ("shop", "new"), ("shop", None), ("z", np.nan)]
)
def test_an_unknown_value_is_the_average_one_with_wider_limits(fit, name, value):
    rows = shops(400, 2)[0].assign(x=0.0, z=0.0)
    known, unknown = (
        fit.get_prediction(each, times=1).summary_frame()
        for each in (rows, rows.assign(**{name: value}))
    )
    change = fit.decision_function(rows.assign(**{name: value})) - fit.decision_function(rows)
    assert abs(change.mean()) < 0.08
    assert unknown["se"].mean() > 1.3 * known["se"].mean()


def test_new_levels_widen_the_distribution():
    rng = np.random.default_rng(0)
    site = rng.integers(400, size=6000)
    time = np.exp(rng.normal(0, 0.7, 400)[site] + 0.6 * rng.standard_normal(6000))
    rows = pd.DataFrame({"time": time, "site": [f"s{k}" for k in site]})
    fit, new = svcr("Surv(time) ~ site", rows[site < 300], kernel="auto"), rows[site >= 300]
    limits = fit.get_prediction(new).summary_frame()
    assert new["time"].between(limits["pi_lower"], limits["pi_upper"]).mean() > 0.92
    assert limits["extrapolated"].all()
    assert_allclose(limits["median"], fit.predict(new))
    assert fit.predict_risk(new, 0.25).mean() == pytest.approx(0.066, abs=0.02)  # by the normal


def test_a_cohort_that_lacks_a_column(fit):
    rows = shops(500, 6)[0].assign(x=np.nan)
    assert fit.validate(rows, times=1).table.loc["concordance", "estimate"] > 0.55
    refit = svcr(ALL, shops(900)[0]).fit(kernel="auto")
    assert refit.predict(rows).notna().all()


def test_a_level_that_a_fold_lacks_is_not_taken_for_the_reference():
    rng = np.random.default_rng(0)
    plan = np.repeat(list("abcd"), 300)
    sample = SVCR.from_formula(ALL, followed(rng, 2.0 * (plan == "a"), plan=plan)).sample
    without = svcr(sample.take(np.arange(900)), kernel="auto")
    a, b, d = without.decision_function({"plan": list("abd")})
    assert d == pytest.approx((a + 2 * b) / 3, abs=0.15)


def test_limits_cover():
    assert pd.DataFrame(tables.coverage(seed, 1500) for seed in range(6)).mean().min() > 0.88


def test_pairs_are_named_and_drawn(fit):
    new = shops(300, 3)[0].assign(shop=lambda d: d["shop"].mask(d.index < 9, "new"))
    parts = fit.explain(new)
    assert [name for name in parts if ":" in name] == ["z:plan"]
    assert_allclose(parts.sum(axis=1) + parts.attrs["constant"], fit.decision_function(new))
    table = fit.importance
    assert table.loc["z:plan", "importance"] > 4 * table.loc["z:plan", "se"]
    assert abs(table.loc["noise", "importance"]) < 0.003
    lines = plots.partial_effects(fit, ["plan", "z"]).get_lines()[:4]
    slopes = [np.polyfit(line.get_xdata(), np.log(line.get_ydata()), 1)[0] for line in lines]
    assert_allclose(slopes, [0, -0.8, 0, 0], atol=0.12)
    assert plots.partial_effects(fit, ["x", "z"]).collections[0].get_array().size == 100**2
    with pytest.raises(ValueError, match="two different"):
        plots.partial_effects(fit, ["x", "x"])


def test_a_saved_fit_is_whole(fit, tmp_path):
    fit.save(tmp_path / "model")
    new = shops(50, 4)[0].assign(plan=["new", "a"] * 25, shop=["s1"] * 25 + ["new"] * 25)
    before, after = (
        each.get_prediction(new, times=1).summary_frame()
        for each in (fit, load(tmp_path / "model"))
    )
    pd.testing.assert_frame_equal(before, after)


def test_an_effect_under_confounding_by_gaps_and_shops():
    rng, n = np.random.default_rng(0), 5000
    shop, is_missing = rng.integers(50, size=n), rng.random(n) < 0.3
    score = rng.normal(0, 0.6, 50)[shop] + is_missing - 1
    arm = 1 * (rng.random(n) < 1 / (1 + np.exp(-1.5 * (score + 0.7))))
    x = np.where(is_missing, np.nan, rng.standard_normal(n))
    rows = followed(rng, score, arm=arm, x=x, shop=pd.Categorical(shop))
    found = svcr(ALL, rows, kernel="auto").marginal("arm", times=1).contrasts().iloc[0]
    assert abs(found["estimate"]) < 2.5 * found["se"] < 0.05


@pytest.mark.parametrize("columns", [29, 31, 101, 160])
def test_no_step_at_any_number_of_columns(columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1600, columns))
    rows = followed(
        rng, score := 0.7 * X[:, 3] ** 2 - 1.5, **{f"x{k}": x for k, x in enumerate(X.T)}
    )
    found = svcr(ALL, rows[:1200], kernel="auto").decision_function(rows[1200:])
    assert np.corrcoef(found, -score[1200:])[0, 1] > 0.93


def test_a_skewed_column_whose_effect_levels_off():
    rng = np.random.default_rng(0)
    x, grid = rng.lognormal(0, 1.2, 5000), np.array([0.5, 3, 20, 50])
    fit = svcr(ALL, followed(rng, 1.7 * np.tanh(x / 2) - 2, x=x), kernel="auto")
    assert_allclose(fit.predict_risk({"x": grid}, 1), risk(1.7 * np.tanh(grid / 2) - 2), atol=0.07)


def test_a_pair_is_as_fine_as_the_data_allow():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 1, (2, 9000))
    truth = np.sin(22 * x) * np.cos(19 * z) + 2 * (x - 0.5) * (z - 0.5)
    rows = pd.DataFrame({"x": x, "z": z, "y": truth + 0.3 * rng.standard_normal(9000)})
    fit = svcr("y ~ x + z", rows[:8000], kernel="auto")
    assert np.std(fit.predict(rows[8000:]) - truth[8000:]) < 0.15


@pytest.mark.parametrize(
    "left", ["Surv(time, event)", "Interval(lower, upper)", "Surv(entry, time, event)"]
)
def test_lookups_give_the_fit_of_features_that_are_written_out(left, monkeypatch):
    rows = shops(4000)[0].eval("lower = time // 0.3 * 0.3 \n entry = 0.2 * (index % 2)")
    rows = rows.assign(upper=np.where(rows["event"], rows["lower"] + 0.3, np.inf))
    rows, formula = rows.query("time > 0.3"), left + " ~ x + z + plan"
    monkeypatch.setattr(features, "SAMPLED_ROWS", 1500)
    monkeypatch.setattr(features, "_SAMPLED_A_FEATURE", 0)
    found = []
    for least in (0, np.inf):
        monkeypatch.setattr(features, "_TABULATED_ROWS", least)
        fit = svcr(formula, rows, kernel="auto")
        assert fit.converged
        found.append(fit.get_prediction(rows[:300], times=1).summary_frame())
    assert np.mean(np.abs(found[0]["survival"] - found[1]["survival"]) / found[1]["se"]) < 0.25
    assert (found[0]["se"] / found[1]["se"]).mean() == pytest.approx(1, abs=0.1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(3, 7), st.sampled_from([(0, 4.5), (4.5, 11)]))
def test_sums_by_cell_are_the_features_own(seed, levels, band):
    rng = np.random.default_rng(seed)
    rows = np.column_stack(
        [rng.standard_normal(300), np.eye(levels)[rng.integers(levels, size=300)]]
    )
    rows[:9, 0] = rows[5:14, 1:] = np.nan
    axes = (
        Cosines.of(rows[:, 0], np.ones(300), 0),
        Levels.of(rows, np.ones(300), tuple(range(1, levels + 1))),
    )
    product = Product.of(axes, *band)
    coef, values = rng.standard_normal(len(product)), rng.standard_normal(300)
    cells = cells_of(axes[0], rows).astype(int) * (levels + 1) + cells_of(axes[1], rows)
    f = product.at_cells(coef)[cells]
    assert not f[:14].any()
    assert np.std(f - product(rows) @ coef) < 0.1 * np.std(f)
    sums = product.from_cells(np.bincount(cells, values, 129 * (levels + 1)))
    assert sums @ coef == pytest.approx(values @ f)


def test_a_dask_frame_gives_the_same_model(fit):
    rows, (new, _) = shops(6000)[0], shops(300, 5)
    parted = svcr(ALL, dd.from_pandas(rows, npartitions=3), kernel="auto")
    new["shop"] = new["shop"].mask(new.index < 9, "new")
    found, expected = (each.get_prediction(new, times=1).summary_frame() for each in (parted, fit))
    assert parted.nobs == 6000
    assert_allclose(found["survival"], expected["survival"], atol=0.01)
    assert_allclose(found["se"], expected["se"], rtol=0.1)


def test_r_gives_pythons_fit(r):
    rows = shops(1500)[0]
    new = (
        rows[:4]
        .drop(columns=["time", "event"])
        .assign(plan=["new", None, "a", "b"], shop=["s1", "s2", "new", None])
    )
    code = 'as.vector(predict(svcr(Surv(time, event) ~ ., shops, kernel = "auto"), new_shops))'
    found = r(code, shops=rows, new_shops=new)
    assert_allclose(found, svcr(ALL, rows, kernel="auto").predict(new), rtol=1e-4)


class TestRegressor:
    rows = untidy.draw("churn", 2500, 25, 0)[0]
    X, y = rows.drop(columns=["time", "event"]), Structured.from_dataframe("event", "time", rows)

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        return SVCRegressor(kernel="auto").fit(cls.X, cls.y)

    def test_it_is_the_formulas_fit(self, model):
        new = self.X[:50].assign(plan="new", city=["new", "city 1"] * 25)
        assert_allclose(
            model.predict(new), svcr(ALL, self.rows, kernel="auto").predict(new), rtol=1e-4
        )
        assert model.results_.marginal("plan", times=0.5).estimates["estimate"].notna().sum() == 4
        with pytest.raises(ValueError, match="NaN"):
            SVCRegressor().fit(self.X, self.y)

    def test_its_curves_are_scikit_survivals(self, model):
        new, time = self.X[:5], model.unique_times_[400]
        survival = [curve(time) for curve in model.predict_survival_function(new)]
        hazards = model.predict_cumulative_hazard_function(new, return_array=True)
        assert_allclose(survival, np.exp(-hazards[:, 400]))
        assert_allclose(
            survival,
            svcr(ALL, self.rows, kernel="auto").predict_survival(new, time)[time],
            atol=1e-4,
        )

    def test_their_scorers_prefer_the_better_model(self):
        times, X = [0.3, 0.6], self.X[["x0", "x1", "x3"]]
        for scorer, asked in (
            (theirs.as_concordance_index_ipcw_scorer, 1.0),
            (theirs.as_cumulative_dynamic_auc_scorer, times),
            (theirs.as_integrated_brier_score_scorer, times),
        ):
            good, poor = (
                scorer(SVCRegressor(), asked).fit(each, self.y).score(each, self.y)
                for each in (X, X[::-1])
            )
            assert good > poor + 0.005

    def test_a_sparse_matrix(self):
        X = pd.get_dummies(self.X[["plan", "x0"]], dtype=float).to_numpy()
        found, expected = (
            SVCRegressor(kernel="auto").fit(each, self.y).predict(each)
            for each in (sparse.csr_array(X), X)
        )
        assert_allclose(found, expected)

    def test_its_pickle_is_smaller_than_the_data(self):
        rows = shops(30_000)[0]
        X, y = rows.drop(columns=["time", "event"]), Surv(rows["time"], rows["event"])
        model = SVCRegressor(kernel="auto").fit(X, y)
        copy = pickle.loads(packed := pickle.dumps(model))
        assert len(packed) < X.memory_usage().sum()
        assert_allclose(copy.predict(X[:99]), model.predict(X[:99]))
        assert str(copy.results_.summary()) == str(model.results_.summary())

"""The learned kernel and s() terms, against brute force, known truths and real data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import r_bridge
from svcr_stats import SVCR, Interval, Surv, aft, compare, datasets, load, metrics, plots, svcr
from svcr_stats.fitting import crossfit
from svcr_stats.penalised.deletion import deleted_psi
from svcr_stats.qp.factorisation import Gram, WeightedRows
from svcr_stats.qp.summed import SummedProblem, SummedSolution
from tests.truths import BOUNDED, LUNG, mixed_frame

GBSG = "Surv(time, cens) ~ horTh + tgrade + s(age) + s(pnodes) + s(progrec, estrec)"


@pytest.mark.parametrize("form", [Gram, WeightedRows])
@pytest.mark.parametrize("columns", [6, 50])
def test_a_round_against_ridge_regression_by_brute_force(columns, form):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((30, columns)), rng.standard_normal(30)
    w, ridge = rng.uniform(0.5, 2, 30), np.append(0, rng.uniform(5, 100, columns))
    X -= np.average(X, axis=0, weights=w)
    design = np.column_stack([np.ones(30), X])
    precision = design.T * w @ design + np.diag(ridge)
    curvature = form.of(design[:9], w[:9]) + form.of(design[9:], w[9:])
    problem = SummedProblem(0 * ridge, w * y @ design, curvature, w @ y**2 / 2, w.sum(), 1.0)
    found = SummedSolution.of(problem, ridge)
    assert_allclose(found.coef, np.linalg.solve(precision, design.T @ (w * y)), atol=1e-9)
    smoother = np.linalg.solve(precision, design.T * w @ design)
    assert_allclose(found.factorisation.edf, np.diag(smoother), atol=1e-9)
    f, leverage = design @ found.coef, found.factorisation.leverage(design, 1)
    assert found.certificate.objective == pytest.approx(
        w @ (y - f) ** 2 / 2 + ridge @ found.coef**2 / 2
    )
    assert not found.certificate.holds()  # until a round starts from the solution
    left = y - f
    again = replace(problem, coef=found.coef, score=w * left @ design, loss=w @ left**2 / 2)
    assert SummedSolution.of(again, ridge).certificate.holds(1e-12)
    level, left_out = np.average(y, weights=w), f - leverage * deleted_psi(leverage, w * (y - f), w)
    for k in range(3):
        rest = w * (np.arange(30) != k)
        refit = np.linalg.solve(X.T * rest @ X + np.diag(ridge[1:]), X.T @ (rest * (y - level)))
        assert left_out[k] == pytest.approx(level + X[k] @ refit)


def test_a_smooth_has_the_variance_of_greatest_marginal_likelihood():
    """With normal errors and no censoring, that is a Gaussian process's, found here by scipy."""
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, 400)
    y = np.sin(2 * x) + 0.5 * rng.standard_normal(400)
    fit = svcr("y ~ s(x)", {"x": x, "y": y})
    expansion = fit.predictive_model.only.expansion
    features = expansion.kernel.surfaces[0](expansion.scaling(x[:, None]))
    line = np.column_stack([np.ones(400), x])
    basis = np.linalg.svd(line)[0][:, 2:]
    values, vectors = np.linalg.eigh(basis.T @ features @ features.T @ basis)
    z = vectors.T @ basis.T @ y

    def deviance(logs):
        total = np.exp(logs[0]) * values.clip(0) + np.exp(logs[1])
        return np.sum(np.log(total) + z**2 / total)

    signal, noise = np.exp(optimize.minimize(deviance, [0, 0], method="Nelder-Mead").x)
    edf = 1 + np.sum(signal * values / (signal * values + noise))
    assert fit.importance["edf"].item() == pytest.approx(edf, rel=0.05)


def test_auto_finds_a_curve_an_interaction_and_what_is_useless():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((1600, 5)), columns=list("abcde")).assign(same=1.0)
    truth = np.sin(2 * X.a) + 0.7 * X.b * X.c + 0.5 * X.d
    time = np.exp(truth + 0.5 * rng.standard_normal(1600))
    fit = SVCR(Surv(np.minimum(time, 2), time < 2)[:800], X[:800]).fit(kernel="auto")
    assert np.abs(fit.decision_function(X[800:]) - truth[800:]).mean() < 0.25
    table = fit.importance
    assert (table.loc[list("abcd"), "importance"] > 0.1).all()
    assert abs(table.loc["e", "importance"]) < 0.03
    assert table.loc["same", "edf"] < 1e-6
    assert fit.predict(X[:5].assign(same=9.0)).equals(fit.predict(X[:5]))
    assert table["edf"].sum() == pytest.approx(fit.tuning["edf"].sum())


@pytest.mark.parametrize(("right", "kernel"), [("x1 + x2", "auto"), ("x1 + s(x2)", "linear")])
def test_order_units_weights_and_copies_do_not_matter(right, kernel):
    data = mixed_frame(200).assign(w=np.arange(200) % 3 + 1, id=range(200))
    data[["lower", "upper"]] = data[["lower", "upper"]].mul(np.exp(np.sin(2 * data.x2)), axis=0)
    formula = BOUNDED.replace("x1 + x2", right)

    def limits(rows, more="", new=data, **options):
        frame = (
            svcr(formula + more, rows, kernel=kernel, **options).get_prediction(new).summary_frame()
        )
        return np.log(frame[["median", "ci_lower", "ci_upper"]])

    expected, moved = limits(data), data.assign(x2=1000 * data.x2 + 5)
    assert_allclose(limits(data[::-1]), expected, atol=1e-4)
    assert_allclose(limits(moved, new=moved), expected, atol=1e-4)
    assert_allclose(
        limits(data, weights="w"), limits(data.loc[data.index.repeat(data.w)]), atol=1e-4
    )
    assert_allclose(limits(data, weights=data.w / 7), limits(data, weights=data.w / 700), atol=1e-4)
    assert_allclose(limits(pd.concat([data] * 4), " + cluster(id)"), expected, atol=0.1)


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    shared = rng.standard_normal(260)
    X = rng.standard_normal((260, 600)) + 0.5 * shared[:, None]
    y = shared + 0.5 * rng.standard_normal(260)
    fit = SVCR(Interval(np.floor(y), np.floor(y) + 1)[:80], X[:80]).fit(kernel="auto")
    frame = fit.get_prediction(X[80:]).summary_frame(0.1)
    assert np.corrcoef(frame["median"], shared[80:])[0, 1] > 0.95
    assert 0.8 < np.mean((frame["pi_lower"] < y[80:]) & (y[80:] < frame["pi_upper"])) < 0.98
    assert len(fit.importance) == 600


def test_smooths_beside_coefficients(tmp_path):
    gbsg = datasets.load_gbsg2()
    fit = svcr(GBSG, gbsg)
    assert list(fit.params.index) == ["Intercept", "horTh[T.yes]", "tgrade[T.II]", "tgrade[T.III]"]
    peer = aft(
        GBSG.split(" + s(")[0] + " + ns(age, 4) + log(pnodes) + log1p(progrec)", gbsg, "loglogistic"
    )
    assert fit.params.iloc[1] == pytest.approx(peer.params.iloc[1], abs=0.04)
    assert fit.bse.iloc[1] == pytest.approx(peer.bse.iloc[1], rel=0.1)
    arms = fit.decision_function(gbsg[:1].assign(horTh="yes")) - fit.decision_function(gbsg[:1])
    assert arms.item() == pytest.approx(fit.params.iloc[1])
    reference = fit.decision_function(gbsg.assign(horTh="no", tgrade="I")).mean()
    assert reference == pytest.approx(fit.params["Intercept"])
    tests = fit.wald_test_terms()
    assert tests.loc["horTh", "pvalue"] == pytest.approx(fit.pvalues.iloc[1])
    assert (tests["pvalue"][2:] < 0.05).all()
    assert f"s(age) {fit.importance.loc['s(age)', 'edf']:.2f}" in " ".join(
        str(fit.summary()).split()
    )
    for each in (fit, svcr(GBSG, gbsg, kernel="auto")):
        each.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert str(loaded.summary()) == str(each.summary())
        frames = (model.get_prediction(gbsg).summary_frame() for model in (each, loaded))
        pd.testing.assert_frame_equal(*frames)
        assert plots.partial_effects(loaded, "age").collections
        assert plots.tuning(loaded).patches


def test_from_rotterdam_to_the_german_trial():
    old, new = r_bridge.load_dataset("rotterdam"), r_bridge.load_dataset("gbsg")
    new["size"] = pd.cut(new["size"], [0, 20, 50, 999], labels=list(old["size"].cat.categories))
    left = "Surv(ifelse(recur, rtime, dtime), recur | death)"
    fit = svcr(
        left + " ~ age + meno + size + grade + nodes + pgr + er + hormon", old, kernel="auto"
    )
    assert metrics.concordance(Surv(new.rfstime, new.status), fit.predict(new)) > 0.685


@pytest.mark.parametrize(
    "options", [{"kernel": "auto"}, {"kernel": "rbf"}, {"kernel": "rbf", "C": 1}, {"C": "cv"}]
)
@pytest.mark.parametrize("debias", [True, False])
def test_nothing_after_the_fit_starts_a_fold(lung, options, debias, monkeypatch, tmp_path):
    fit = svcr(LUNG, lung, debias=debias, **options)
    monkeypatch.delattr(crossfit, "Trainer")
    fit.save(tmp_path / "model")
    assert "Concordance" in str(fit.summary())
    assert fit.get_prediction(lung).summary_frame()["pi_upper"].notna().all()


def test_an_untuned_papers_fit_has_honest_intervals():
    data, new = (
        datasets.simulate(n, censoring="none", nonlinear=True, seed=n) for n in (300, 2000)
    )
    for C in (1, 30):
        fit = svcr("Surv(time) ~ x1 + x2 + x3", data, kernel="rbf", C=C, debias=False)
        frame = fit.get_prediction(new).summary_frame(0.1)
        assert 0.85 < new.time.between(frame["pi_lower"], frame["pi_upper"]).mean() < 0.96


@pytest.mark.parametrize(
    ("right", "options", "why"),
    [
        ("s(age):sex", {}, "term of its own"),
        ("s(factor(sex))", {}, "numeric columns"),
        ("s(age, k = 5)", {}, "no options"),
        ("s(age) + age", {}, "share a variable"),
        ("s(age) + s(age, wt.loss)", {}, "share a variable"),
        ("s(age)", {"debias": False}, "debias has no use"),
        ("s(age)", {"C": 1}, "C has no use"),
        ("s(age)", {"kernel": "rbf"}, "their own kernels"),
    ],
)
def test_refusals(lung, right, options, why):
    with pytest.raises(ValueError, match=why):
        svcr(f"Surv(time, status) ~ {right}", lung, **options)
    with pytest.raises(ValueError, match=r"cannot take s\(age\)"):
        aft("Surv(time, status) ~ s(age)", lung)


def test_a_smooth_that_is_nearly_a_line_has_nearly_its_test(lung):
    line, smooth = (svcr(f"Surv(time, status) ~ {term} + sex", lung) for term in ("age", "s(age)"))
    assert smooth.importance["edf"].iloc[0] < 1.3
    assert smooth.wald_test_terms()["pvalue"].iloc[0] == pytest.approx(line.pvalues["age"], 0.3)


def test_the_classical_models_take_a_smooth_as_a_line(lung):
    table = compare("Surv(time, status) ~ s(age) + sex + strata(sex)", lung).table
    assert (table["error"] == "").all()
    assert table.loc["cox", "ibs"] == pytest.approx(compare(LUNG, lung, "cox").table["ibs"].item())


def test_a_search_that_picks_the_linear_kernel_has_tests(lung):
    fit = svcr(LUNG, lung, kernel="auto", C=1000.0)
    assert (fit.kernel, fit.pvalues.notna().all()) == ("linear", True)

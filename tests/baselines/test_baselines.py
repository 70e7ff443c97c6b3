import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import KFold
from sklearn.svm import SVR

from benchmarks import arff, paper
from svcr_stats import Surv, aft, baselines, datasets, metrics
from tests.truths import LUNG, comparable, hinge_optimum, mixed, root

FORMULA = "Interval(lower, upper) ~ x0 + x1 + x2"
SHAPES = {"linear": {}, "poly": {"degree": 2, "gamma": 1, "coef0": 1}, "rbf": {"gamma": 0.5}}


def problem(n):
    X, lower, upper = mixed(n)
    data = pd.DataFrame(X).add_prefix("x").assign(lower=lower, upper=upper, w=np.arange(n) % 2 + 1)
    i, j = np.array(comparable(lower, upper)).T
    return X, data, i, j, data.w.to_numpy()[i] * data.w.to_numpy()[j]


def test_svr_uses_the_exact_rows():
    X, data, *_ = problem(90)
    exact = data.lower == data.upper
    fit = baselines.svr(FORMULA, data, kernel="rbf", gamma=0.5, C=2, standardize=False)
    peer = SVR(gamma=0.5, C=2, epsilon=0, tol=1e-8).fit(X[exact], data.lower[exact])
    assert_allclose(fit.predict(data), peer.predict(X), atol=1e-4)
    assert f"{sum(~exact)} for censoring" in str(fit.summary())


@pytest.mark.parametrize("C", [0.003, 1])
@pytest.mark.parametrize(("kernel", "n"), [("linear", 40), ("poly", 40), ("rbf", 25), ("rbf", 70)])
def test_ccsvm_matches_its_primal(kernel, n, C):
    X, data, i, j, share = problem(n)
    fit = baselines.ccsvm(
        FORMULA, data, kernel=kernel, C=C, weights="w", standardize=False, **SHAPES[kernel]
    )
    features = root(pairwise_kernels(X, metric=kernel, **SHAPES[kernel]))
    best, _ = hinge_optimum(features[j] - features[i], np.ones(len(i)), C * share)
    f = fit.decision_function().to_numpy()
    w = np.linalg.lstsq(features, f)[0]
    assert w @ w / 2 + C * share @ np.maximum(1 - f[j] + f[i], 0) == pytest.approx(best, 3e-6)


@pytest.mark.parametrize("kernel", SHAPES)
def test_gppl_matches_its_posterior_mode(kernel):
    X, data, i, j, share = problem(25)
    fit = baselines.gppl(
        FORMULA, data, kernel=kernel, sigma=1.5, weights="w", standardize=False, **SHAPES[kernel]
    )
    features = root(pairwise_kernels(X, metric=kernel, **SHAPES[kernel]))
    gaps = (features[j] - features[i]) / (np.sqrt(2) * 1.5)
    found = optimize.minimize(
        lambda w: w @ w / 2 - share @ stats.norm.logcdf(gaps @ w), 0 * features[0]
    )
    assert_allclose(fit.decision_function(), features @ found.x, atol=1e-4)


def test_linear_ccsvm_never_lists_its_pairs(monkeypatch):
    monkeypatch.delattr("svcr_stats.metrics.pairs.Pairs.listed")
    data = datasets.simulate(20_000)
    slopes = baselines.ccsvm("Surv(time, status) ~ x1 + x2 + x3", data, C=1e-4).params
    assert_allclose(slopes / slopes["x1"], [1, -0.5, 0], atol=0.03)


@pytest.mark.parametrize("ranker", [baselines.ccsvm, baselines.gppl])
def test_rankers_give_no_time_and_state_their_limit(ranker, lung):
    fit = ranker(LUNG, lung, cv=2)
    assert fit.tuning["chosen"].sum() == 1
    assert "an order, not a time" in str(fit.summary())
    with pytest.raises(TypeError, match="an order, not a time"):
        fit.predict(lung)
    with pytest.raises(ValueError, match="at most 1,000 rows"):
        ranker("time ~ x1", datasets.simulate(1001), kernel="rbf")


def test_best_aft_has_the_lowest_held_out_aae(lung):
    splits, y = list(KFold(2).split(lung)), Surv(lung.time, lung.status)
    fit = baselines.best_aft(LUNG, lung, cv=splits)
    errors = {
        dist: np.mean(
            [
                metrics.aae(y[b], aft(LUNG, lung.iloc[a], dist).predict(lung.iloc[b]))
                for a, b in splits
            ]
        )
        for dist in fit.tuning.index
    }
    assert len(errors) == 6
    assert fit.dist == min(errors, key=errors.get)
    assert_allclose(fit.tuning["aae"], list(errors.values()))


def test_the_papers_command_runs_and_resumes(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for name in arff.FILES.values():
        lines = [
            f"{'MF'[k % 2]}, {x:.4f},{x + rng.normal(0, 0.3):.4f},"
            for k, x in enumerate(rng.normal(size=6000))
        ]
        header = "% made up\n@relation r\n@attribute 'a b' {M, F}\n"
        header += "@attribute x real\n@ATTRIBUTE y real\n@data\n"
        (tmp_path / name).write_text(header + "\n".join(lines) + "\n%\n")
    command = [str(tmp_path), "--quick", "--jobs", "1", "--out", str(tmp_path / "out")]
    paper.main(command)
    path = tmp_path / "out" / "controlled.csv"
    whole = pd.read_csv(path)
    assert whole.query("method == 'SVCR' and kernel == 'linear'")["rank_score"].min() > 0.85
    whole[:-7].to_csv(path, index=False)
    done, finish = [], paper.finish
    monkeypatch.setattr(paper, "finish", lambda work, task: done.append(task) or finish(work, task))
    paper.main(command)
    assert len(done) == 1
    pd.testing.assert_frame_equal(pd.read_csv(path), whole)

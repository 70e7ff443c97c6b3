import io
import os
import signal
import subprocess
import sys
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from svcr_stats import SVCR, Surv, SVCRegressor, compare, datasets, metrics, svcr
from svcr_stats.fitting.folds import make_folds
from svcr_stats.progress import run_tasks
from tests.truths import BOUNDED, LUNG, mixed_frame


def test_folds_are_stratified_and_keep_copies_together():
    sample = SVCR.from_formula(BOUNDED, mixed_frame(), weights=np.arange(150) % 9).sample
    folds = make_folds(sample, 5, 0)
    assert np.ptp([np.bincount(sample.y.kind[fold.test]) for fold in folds], axis=0).max() <= 1
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(sample)))


def test_folds_share_out_the_cells_of_grouped_data():
    grouped = {"lower": [0, 1, 2], "upper": [1, 2, None], "n": [10, 21, 50]}
    sample = SVCR.from_formula("Interval(lower, upper) ~ 1", grouped, weights="n").sample
    tested = np.array([fold.test_weights for fold in make_folds(sample, 5, 0)])
    assert_allclose(tested.sum(axis=0), [10, 21, 50])
    assert np.ptp(tested, axis=0).max() == 1


def test_tuning_inside_a_joblib_worker(lung):
    fits = joblib.Parallel(2)(joblib.delayed(svcr)(LUNG, lung, C="cv") for _ in range(2))
    assert fits[0].C == svcr(LUNG, lung, C="cv").C


@pytest.mark.parametrize("criterion", ["aae", "rank_score"])
def test_scores_are_those_of_separate_fits(lung, criterion):
    """Scaling and filling happen inside each fold."""
    formula, splits = "Surv(time, status) ~ meal.cal + age + sex", list(KFold(3).split(lung))
    options = {"kernel": "rbf", "gamma": 0.2, "debias": False, "missing": "mean"}
    table = svcr(formula, lung, C=[0.1, 3], cv=splits, criterion=criterion, **options).tuning
    y = Surv(lung.time, lung.status)
    for C, score in zip(table["C"], table["score"], strict=True):
        fits = [svcr(formula, lung.iloc[train], C=C, **options) for train, _ in splits]
        pairs = zip(fits, (test for _, test in splits), strict=True)
        found = [
            getattr(metrics, criterion)(y[test], fit.predict(lung.iloc[test]))
            for fit, test in pairs
        ]
        assert score == pytest.approx(np.mean(found), 0.01)
    best = table["score"].idxmin() if criterion == "aae" else table["score"].idxmax()
    assert table["chosen"].tolist() == [k == best for k in table.index]


def test_grid_grows_to_a_wiggly_truth():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 300)
    fit = SVCR(np.sin(6 * x) + 0.05 * rng.standard_normal(300), x).fit(kernel="rbf")
    assert fit.gamma > 1
    assert np.abs(fit.predict(x) - np.sin(6 * x)).mean() < 0.03


def test_auto_with_the_papers_loss_picks_a_fixed_kernel():
    samples = (datasets.simulate(300, censoring="none", seed=k) for k in range(7))
    picks = [svcr(BOUNDED, data, kernel="auto", debias=False).kernel for data in samples]
    assert picks.count("linear") > 3


def test_a_rare_level_never_ends_the_run(lung):
    formula = "Surv(time, status) ~ age + factor(ph.ecog)"  # one patient has level 3
    assert svcr(formula, lung, C="cv").tuning["score"].notna().all()
    assert (compare(formula, lung, ["svcr", "weibull", "cox"]).table["error"] == "").all()


def test_the_same_call_gives_the_same_numbers(lung):
    fit = svcr(LUNG, lung, C="cv")
    assert fit.tuning.equals(fit.fit(n_jobs=1).tuning)
    assert not fit.tuning.equals(fit.fit(seed=1).tuning)
    assert fit.fit() is fit


def test_on_a_dask_cluster(lung):
    from distributed import Client

    expected = svcr(LUNG, lung, kernel="rbf")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with Client(n_workers=2, threads_per_worker=1, **local), joblib.parallel_config("dask"):
        assert os.getpid() not in run_tasks(os.getpid, [()] * 4, n_jobs=-1, label="")
        fit = svcr(LUNG, lung, kernel="rbf", n_jobs=-1)
        pd.testing.assert_frame_equal(fit.importance, expected.importance, rtol=1e-3)
    pd.testing.assert_frame_equal(fit.tuning, expected.tuning, rtol=1e-3)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_at_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    run_tasks(time.sleep, [(0.4,)] * 4, n_jobs=None, label="Tuning")
    assert ("Tuning" in stream.getvalue()) == terminal


def test_ctrl_c_stops_a_long_fit():
    code = """
import signal, numpy as np, svcr_stats
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).standard_normal((45_000, 6))
svcr_stats.SVCR(X[:5000, 0], X[:5000, 1:]).fit(kernel="rbf", C=0.01)
print(flush=True)
svcr_stats.SVCR(X[:, 0], X[:, 1:]).fit(kernel="rbf", C=1e5)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=120)[1]
        finally:
            child.kill()


@parametrize_with_checks([SVCRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search(lung):
    from sksurv.util import Surv as Structured

    X, y = lung[["age", "sex"]], Surv(lung.time, lung.status)
    assert_allclose(SVCRegressor().fit(X, y).coef_, svcr(LUNG, lung).params[1:])
    grid = {"svcregressor__C": [1e-6, 1], "svcregressor__transform": ["log"]}
    scores = [
        GridSearchCV(make_pipeline(StandardScaler(), SVCRegressor()), grid, cv=3)
        .fit(X, form)
        .best_score_
        for form in (y, np.asarray(y), Structured.from_arrays(lung.status, lung.time))
    ]
    assert_allclose(scores, scores[0])
    assert scores[0] > 0.55


def test_joblibs_multiprocessing_backend():
    code = """
import joblib, svcr_stats
with joblib.parallel_config("multiprocessing"):
    lung = svcr_stats.datasets.load_lung()
    print(svcr_stats.svcr("Surv(time, status) ~ sex", lung, C="cv", n_jobs=2).C)
"""
    found = float(subprocess.check_output([sys.executable, "-c", code]))
    assert found == svcr("Surv(time, status) ~ sex", datasets.load_lung(), C="cv").C


def test_select_from_a_frame_with_a_constant(lung):
    X = lung[["age", "sex"]].assign(const=1.0)
    selector = SelectFromModel(SVCRegressor()).fit(X, Surv(lung.time, lung.status))
    assert list(selector.get_feature_names_out()) == ["sex"]


def test_a_kernel_fit_with_nowhere_to_cache():
    code = """
from numba.core import caching
caching.CacheImpl._locator_classes = []  # as where no folder can be written
from svcr_stats import datasets, svcr
lung = datasets.load_lung()
print(svcr("Surv(time, status) ~ age", lung, kernel="rbf", C=1, solver="smo").converged)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"

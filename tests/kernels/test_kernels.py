from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from svcr_stats import SVCR, Interval, datasets, svcr
from svcr_stats.fitting import space
from svcr_stats.kernels import functions as kernels
from svcr_stats.qp.problem import Problem
from svcr_stats.samples.sample import Term
from svcr_stats.specification import solver_choice
from tests.truths import BOUNDED, mixed, mixed_frame

TERMS = (Term("x", (0,), False), Term("g", (1, 2), True))


def test_additive_and_clinical_by_hand():
    rows = np.array([[0.0, 0, 0], [0.25, 1, 0], [1, 1, 0]])
    assert_allclose(kernels.Clinical(TERMS)(rows, rows)[1], [0.375, 1, 0.625])
    expected = [(np.exp(-2 / 16) + np.exp(-1)) / 2, 1, (np.exp(-2 * 9 / 16) + 1) / 2]
    assert_allclose(kernels.Additive(2, TERMS)(rows, rows)[1], expected)


def test_compiled_rbf_products():
    rng = np.random.default_rng(0)
    rows, points, coef = (
        rng.normal(5, 3, (3001, 5)),
        rng.normal(5, 3, (700, 5)),
        rng.normal(size=700),
    )
    for gamma in (0.01, 40):
        expected = rbf_kernel(rows, points, gamma=gamma) @ coef
        assert_allclose(kernels.Rbf(gamma).matvec(rows, points, coef), expected, atol=1e-11)


@pytest.mark.parametrize("debias", [True, False])
@pytest.mark.parametrize("kernel", ["poly", "rbf", "additive", "clinical", "auto", rbf_kernel])
def test_each_kernel_learns_a_curve_under_mixed_censoring(kernel, debias):
    rng = np.random.default_rng(0)
    data = mixed_frame(200).assign(g=rng.choice(list("abc"), 200), w=rng.integers(1, 3, 200))
    data[["lower", "upper"]] = data[["lower", "upper"]].mul(np.exp(data.x2**2), axis=0)
    truth = data.x1 - 0.5 * data.x2 + data.x2**2
    fit = svcr(BOUNDED + " + g", data, kernel=kernel, debias=debias, weights="w")
    straight = fit.fit(kernel="linear")
    errors = [np.abs(each.decision_function(data) - truth).mean() for each in (fit, straight)]
    assert errors[0] < 0.8 * errors[1]
    assert fit.converged
    assert fit.importance["importance"].idxmin() == "g"
    assert "importance" in str(fit.summary())
    assert not hasattr(fit, "params")


@pytest.mark.parametrize("C", [2.0, "cv"])
def test_precomputed_and_callable_match_the_named_kernel(C):
    X, lower, upper = mixed(90)
    lower[4] = upper[4] = np.nan
    y, new = Interval(lower, upper), X[:7] + 0.1
    options = {"C": C, "standardize": False, "debias": False}
    expected = SVCR(y, X).fit(kernel="rbf", gamma=1 / 3, **options).predict(new)
    gram = SVCR(y, rbf_kernel(X)).fit(kernel="precomputed", **options)
    assert_allclose(gram.predict(rbf_kernel(new, X)), expected, atol=1e-6)
    assert_allclose(SVCR(y, X).fit(kernel=rbf_kernel, **options).predict(new), expected, atol=1e-6)
    corrected = gram.fit(debias=True).get_prediction(rbf_kernel(new, X)).summary_frame()
    assert (corrected["ci_lower"] < corrected["median"]).all()


def test_solver_follows_the_shape(monkeypatch):
    def solver(n, p, kernel):
        X, lower, upper = mixed(n, p)
        return SVCR(Interval(lower, upper), X).fit(kernel=kernel, C=1, debias=False)

    assert solver(600, 3, "poly").solver == "features"
    assert solver(30, 50, "linear").solver == "dense"
    assert "SMO, " in str(solver(600, 3, "rbf").summary())
    monkeypatch.setattr(solver_choice, "MAX_EXACT_ROWS", {True: 550, False: 550})
    assert "low-rank features (approximate)" in str(solver(600, 3, "rbf").summary())


def test_solvers_agree_on_the_corrected_fit():
    data = datasets.simulate(300, nonlinear=True, censoring="visits")
    fits = [svcr(BOUNDED, data, kernel="rbf", C=3, solver=s) for s in ("dense", "smo", "lowrank")]
    for fit in fits[1:]:
        assert_allclose(fit.decision_function(), fits[0].decision_function(), atol=0.01)


def test_refusals():
    X, lower, upper = mixed(30_000, 30)
    model = SVCR(Interval(lower, upper), X)
    with pytest.raises(ValueError, match=r'7\.2 GB.*solver="auto"'):
        model.fit(kernel="rbf", solver="dense")
    with pytest.raises(ValueError, match="linear or the polynomial"):
        model.fit(kernel="rbf", solver="features")
    with pytest.raises(ValueError, match="square"):
        model.fit(kernel="precomputed")
    small = SVCR(pd.Series(X[:20, 0]), X[:20], C=1)
    with pytest.raises(ValueError, match="positive semi-definite"):
        small.fit(kernel=lambda a, b: -a @ b.T)
    with pytest.raises(ValueError, match="must return a finite"):
        small.fit(kernel=lambda a, b: np.ones(3))


def test_conjugate_gradients_are_exact_and_give_way_to_a_good_low_rank(monkeypatch):
    frame = datasets.simulate(900, nonlinear=True)
    fit = partial(svcr, "Surv(time, status) ~ x1 + x2 + x3", frame, kernel="rbf", C=3)
    found, expected = fit(gamma=0.3), fit(gamma=0.3, solver="dense")
    assert (found.solver, found.converged) == ("cg", True)
    assert_allclose(found.decision_function(), expected.decision_function(), atol=0.005)
    monkeypatch.setattr(space, "LOW_RANK_ROWS", {True: 600})
    assert [fit(gamma=gamma).solver for gamma in (0.3, 20)] == ["lowrank", "cg"]


def test_a_long_first_step_needs_no_search_of_the_box(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 1))
    y = pd.Series(X[:, 0] + np.exp(-8 * X[:, 0] ** 2) + rng.normal(0, 0.3, 900))
    inside, in_box = [], Problem.in_box
    monkeypatch.setattr(
        Problem, "in_box", lambda *given: inside.append(in_box(*given)) or inside[-1]
    )
    assert SVCR(y, X).fit(kernel="rbf", gamma=4, C=1).converged
    assert len(inside) > 5
    assert all(inside)

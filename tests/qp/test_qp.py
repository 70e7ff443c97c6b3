from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR

from svcr_stats import SVCR, ConvergenceWarning, Interval, datasets, svcr
from svcr_stats.penalised.loss import paper_problem
from svcr_stats.qp import features, interior
from svcr_stats.qp.certificate import certify
from svcr_stats.samples.bounds import Bounds
from tests.truths import distance, equation_9, mixed, root

PAPER = {"debias": False, "standardize": False, "transform": "identity"}
inf = np.inf


@pytest.mark.parametrize("epsilon", [0, 0.3])
@pytest.mark.parametrize("C", 10.0 ** np.arange(-4, 5))
def test_objective_is_equation_9(C, epsilon):
    X, lower, upper = mixed(120, 4)
    X = X * [1, 10, 0.1, 1] + [0, 50, 0, -3]
    weights = np.random.default_rng(1).uniform(0.2, 3, 120)
    fit = SVCR(Interval(lower, upper), X, weights=weights).fit(C=C, epsilon=epsilon, **PAPER)
    b, *w = fit.params
    ours = np.dot(w, w) / 2 + C * weights @ distance(X @ w + b, lower - epsilon, upper + epsilon)
    assert ours == pytest.approx(equation_9(X, lower - epsilon, upper + epsilon, C * weights), 1e-6)
    assert fit.objective == pytest.approx(ours, 1e-9)
    assert fit.converged
    assert_allclose(fit.dual_coef @ X[fit.support], w, rtol=1e-4, atol=1e-6 * C)


@pytest.mark.parametrize("data", ["plain", "duplicates", "wide"])
@pytest.mark.parametrize("C", [0.05, 20])
@pytest.mark.parametrize(
    ("solver", "kernel"),
    [(s, k) for s in ("dense", "smo", "lowrank") for k in ("linear", "poly", "rbf")]
    + [("features", "linear"), ("features", "poly")],
)
def test_every_solver_agrees_with_the_primal(solver, kernel, C, data):
    X, lower, upper = mixed(*{"wide": (20, 25)}.get(data, (70, 3)))
    if data == "duplicates":
        X[35:] = X[:35]
    shape = {"linear": {}, "poly": {"degree": 2, "gamma": 0.5, "coef0": 1}, "rbf": {"gamma": 0.1}}[
        kernel
    ]
    fit = SVCR(Interval(lower, upper), X).fit(kernel=kernel, solver=solver, C=C, **shape, **PAPER)
    gram = pairwise_kernels(X, metric=kernel, **shape)
    dual = fit.dual_coef.to_numpy()
    ours = dual @ gram[np.ix_(fit.support, fit.support)] @ dual / 2
    ours += C * distance(fit.predict(X).to_numpy(), lower, upper).sum()
    assert ours == pytest.approx(equation_9(root(gram), lower, upper, np.full(len(X), C)), 3e-6)
    assert fit.solver == solver


def test_smo_in_blocks_with_shrinking_matches_libsvm():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4500, 3))
    y = np.sin(2 * X[:, 0]) + 0.3 * rng.standard_normal(4500)
    options = {"kernel": "rbf", "gamma": 0.5, "C": 2, "epsilon": 0.1}
    fit = SVCR(y, X).fit(**options, **PAPER)
    assert fit.solver == "smo"
    assert_allclose(fit.predict(X), SVR(tol=1e-5, **options).fit(X, y).predict(X), atol=3e-3)


@pytest.mark.parametrize("debias", [False, True])
@pytest.mark.parametrize("rare", [False, True])
def test_screening_changes_nothing(debias, rare, monkeypatch):
    X, lower, upper = mixed(15_000)
    if rare:
        late = upper > -3
        lower, upper = np.where(late, -3, lower), np.where(late, inf, upper)
    model = SVCR(Interval(lower, upper), X, debias=debias)
    screened = model.fit()
    monkeypatch.setattr(features, "_SCREEN_ABOVE", 10**9)
    assert_allclose(screened.params, model.fit().params, atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_reproduces_svr_and_svc(kernel):
    rng = np.random.default_rng(3)
    X, new = rng.standard_normal((80, 2)), rng.standard_normal((20, 2))
    y = X[:, 0] * X[:, 1] + X[:, 0] + rng.standard_normal(80)
    options = {"kernel": kernel, "C": 2.0, "degree": 2, "coef0": 1.0}
    options |= {} if kernel == "linear" else {"gamma": 0.7}
    svr, peer = (
        SVCR(y, X).fit(epsilon=0.2, **options, **PAPER),
        SVR(epsilon=0.2, tol=1e-8, **options),
    )
    assert_allclose(svr.predict(new), peer.fit(X, y).predict(new), atol=1e-4)
    assert_allclose(svr.support, peer.support_)
    assert_allclose(svr.dual_coef, peer.dual_coef_[0], atol=2e-3)
    classes = Interval(np.where(y > 0, 1, -inf), np.where(y > 0, inf, -1))
    expected = SVC(tol=1e-8, **options).fit(X, y > 0).decision_function(new)
    assert_allclose(
        SVCR(classes, X).fit(**options, **PAPER).decision_function(new), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("x", "lower", "upper", "C", "expected"),
    [
        # Through (0, 0) and (1, 1): w^2 / 2 + C |1 - w| is least at w = min(C, 1), and any
        # intercept from 0 to 1 - w is optimal, so it is their middle.
        ([0, 1], [0, 1], [0, 1], 5, [0, 1]),
        ([0, 1], [0, 1], [0, 1], 0.4, [0.3, 0.4]),
        # f(0) <= 1 and f(2) >= 5: the flattest line that meets both.
        ([0, 2], [-inf, 5], [1, inf], 100, [1, 2]),
        # Intervals that share [2, 3] cost nothing anywhere in it.
        ([0, 1], [0, 2], [3, 7], 1, [2.5, 0]),
        # With no covariate, a bound counts as a value only while f is on its wrong side.
        ([0] * 5, [1, 2, 4, 0, 9], [1, 2, 4, inf, inf], 1, [3, 0]),
    ],
)
def test_cases_solved_by_hand(x, lower, upper, C, expected):
    fit = SVCR(Interval(lower, upper), np.array(x, float)).fit(C=C, **PAPER)
    assert_allclose(fit.params, expected, atol=1e-5)


def test_certificate_bounds_the_error_of_a_wrong_answer():
    X, lower, upper = mixed(50)
    problem = paper_problem(Bounds(lower, upper), np.ones(50), 0)
    right = features.FeatureSolver(X).solve(problem, None)
    wrong = certify(problem, replace(right, f=right.f + 0.3))
    assert certify(problem, right).holds()
    assert not wrong.holds()
    assert wrong.objective * (1 - wrong.gap) <= equation_9(X, lower, upper, np.ones(50)) + 1e-7
    assert certify(problem, replace(right, beta=right.beta * 2)).gap == inf


def test_a_fit_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr(interior, "MAX_ITERATIONS", 3)
    X, lower, upper = mixed(50)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        fit = SVCR(Interval(lower, upper), X).fit(debias=False)
    assert not fit.converged
    assert "NOT CONVERGED: the duality gap" in " ".join(str(fit.summary()).split())


def test_a_problem_on_which_mehrotras_steps_cycle():
    data = datasets.simulate(200, censoring="dependent", censored=0.5, errors="extreme", seed=127)
    assert svcr("Surv(time, status) ~ x1 + x2 + x3", data).duality_gap < 1e-9

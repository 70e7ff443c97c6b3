import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from svcr_stats import SVCR, Interval, datasets, svcr
from svcr_stats.data.bounds import Bounds
from svcr_stats.errors.likelihood import fit_errors
from svcr_stats.errors.model import SplineDistribution
from svcr_stats.fitting.loss import CorrectedLoss
from tests.truths import mixed

LOGISTIC = SplineDistribution(np.empty(0), 1.0, np.ones(1))
SKEWED = SplineDistribution(np.array([-1.0, 0.5]), 0.8, np.array([0.7, 1.3, 2.5]))


def pull(lower, upper, f, law=LOGISTIC, epsilon=0.0):
    y = Bounds(np.array([lower], float), np.array([upper], float))
    return CorrectedLoss(y, epsilon, law, np.ones(1)).psi(np.array([f], float))[0]


def test_pull_solved_by_hand():
    # Censored at 0 with logistic errors, the pull is the odds of having failed by then: exp(-f).
    assert pull(0, np.inf, np.log(4)) == pytest.approx(1 / 4)
    assert pull(-np.inf, 0, -np.log(4)) == pytest.approx(-1 / 4)
    assert [pull(1, 3, f) for f in (0, 2, 4)] == pytest.approx([1, 0, -1])


@pytest.mark.parametrize("epsilon", [0, 0.6])
@pytest.mark.parametrize(("lower", "upper"), [(-1, np.inf), (-np.inf, 0.3), (-0.2, 2), (0.9, 4)])
def test_pull_is_the_expected_sign(lower, upper, epsilon):
    def mass(a, b):
        return integrate.quad(lambda e: np.exp(SKEWED.logpdf(np.array(e))), a, b)[0] if a < b else 0

    f = optimize.brentq(lambda c: mass(c + epsilon, np.inf) - mass(-np.inf, c - epsilon), -1, 1)
    a, b = lower + f, upper + f
    expected = (mass(max(a, f + epsilon), b) - mass(a, min(b, f - epsilon))) / mass(a, b)
    assert pull(lower, upper, 0, SKEWED, epsilon) == pytest.approx(expected, abs=1e-6)


def test_law_is_a_distribution_with_median_zero():
    q = np.array([1e-9, 0.01, 0.5, 0.9, 1 - 1e-9])
    assert_allclose(np.exp(SKEWED.logcdf(SKEWED.ppf(q))), q, rtol=1e-9)
    assert SKEWED.ppf(np.array([0.5])) == 0
    grid = np.linspace(-9, 9, 7)
    assert_allclose(LOGISTIC.logpdf(grid), stats.logistic.logpdf(grid))


@pytest.mark.parametrize("free", [False, True])
def test_likelihood_gradient(free):
    X, lower, upper = mixed(60)
    law = fit_errors(Bounds(lower, upper), np.ones(60), X, X if free else None)
    point = law.params + 0.1
    numeric = optimize.approx_fprime(point, lambda params: law.model.evaluate(params)[1], 1e-7)
    assert_allclose(law.model.evaluate(point)[2], numeric, atol=1e-3, rtol=1e-4)


def test_newton_rounds_reach_the_smooth_optimum():
    data = datasets.simulate(200, censoring="visits", censored=0.3)
    X, y = (
        data[["x1", "x2"]].to_numpy(),
        Bounds(np.log(data.lower + 1e-300).to_numpy(), np.log(data.upper).to_numpy()),
    )
    y = Bounds(np.where(data.lower > 0, y.lower, -np.inf), y.upper)
    errors = fit_errors(y, np.ones(200), X, X).errors
    loss, design = (
        CorrectedLoss(y, 0, errors.distribution, errors.scale(X)),
        np.column_stack([np.ones(200), X]),
    )
    solved = optimize.root(lambda v: 0.2 * loss.psi(design @ v) @ design - v * [0, 1, 1], [0, 1, 0])
    fit = SVCR(Interval(y.lower, y.upper), X).fit(C=0.2, standardize=False)
    assert_allclose(fit.params, solved.x, atol=1e-5)


def test_without_censoring_both_estimators_are_median_regression():
    from statsmodels.formula.api import quantreg

    data = datasets.simulate(3001, censoring="none").assign(y=lambda d: np.log(d.time))
    fit, peer = svcr("y ~ x1 + x2", data), quantreg("y ~ x1 + x2", data).fit()
    assert fit.params.equals(fit.fit(debias=False).params)
    assert_allclose(fit.params, peer.params, atol=1e-3)
    assert_allclose(fit.bse, np.sqrt(np.pi / 2 / 3001), rtol=0.1)


@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_correction_removes_the_papers_bias(epsilon):
    data = datasets.simulate(20_000, censoring="study_end", censored=0.7)
    fit = svcr("Surv(time, status) ~ x1 + x2 + x3", data, epsilon=epsilon)
    assert_allclose(fit.params, [0, 1, -0.5, 0], atol=0.05)
    assert fit.fit(debias=False).params["x1"] < 0.75

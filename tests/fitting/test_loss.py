"""The default loss against its definition, and Newton's rounds against another optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from sklearn.metrics.pairwise import rbf_kernel

from svcr_stats import SVCR, Interval, datasets, svcr
from svcr_stats.distributions.family import SplineDistribution
from svcr_stats.error_model.model import ErrorModel, Spread
from svcr_stats.penalised.loss import AveragedLoss
from tests.truths import BOUNDED, distance, mixed_frame, root

LOGISTIC = SplineDistribution(np.empty(0), 1.0, np.ones(1))
SKEWED = SplineDistribution(np.array([-1.0, 0.5]), 0.8, np.array([0.7, 1.3, 2.5]))
BOUNDS = [(-1, np.inf), (-np.inf, 0.3), (-0.2, 2), (0.9, 4), (0.4, 0.4), (-9, np.inf), (3, np.inf)]


def derivatives(lower, upper, f, errors=LOGISTIC, epsilon=0.0, unit=1.0):
    sample = SVCR(Interval([lower], [upper]), np.zeros(1)).sample
    model = ErrorModel(errors, unit, Spread(np.arange(0), *np.empty((4, 0))), None)
    return np.ravel(AveragedLoss(sample, model, epsilon).derivatives(np.array([f], float)))


def density(e):
    return np.exp(SKEWED.logpdf(np.array(e)))


def test_psi_solved_by_hand():
    # With logistic errors, F(-log 4) is 1/5, and the density there is 4/25.
    assert_allclose(derivatives(0, np.inf, np.log(4)), [1 / 5, 4 / 25])
    assert_allclose(derivatives(-np.inf, 0, -np.log(4)), [-1 / 5, 4 / 25])
    assert_allclose(derivatives(0, 0, np.log(4)), [-3 / 5, 8 / 25])
    assert derivatives(1, 3, 2)[0] == pytest.approx(0)


@pytest.mark.parametrize(("lower", "upper"), BOUNDS)
def test_psi_is_the_slope_of_the_papers_loss_averaged_over_the_error(lower, upper):
    e = np.linspace(-60, 60, 1_200_001)

    def loss(f):
        return integrate.trapezoid(distance(f + e, lower, upper) * density(e), e)

    slope = (loss(0.301) - loss(0.299)) / 0.002
    assert derivatives(lower, upper, 0.3, SKEWED)[0] == pytest.approx(-slope, abs=1e-5)


def test_without_spread_it_is_the_papers_loss():
    assert [derivatives(1, 3, f, unit=1e-6)[0] for f in (0.9, 1.1, 2.9, 3.1)] == [1, 0, 0, -1]


@pytest.mark.parametrize("epsilon", [0, 0.6, 5])
@pytest.mark.parametrize(("lower", "upper"), BOUNDS)
def test_a_censored_psi_is_the_mean_of_an_exact_one(lower, upper, epsilon):
    def exact(e):
        return np.exp(SKEWED.logcdf(np.array([e - epsilon, e + epsilon]))).sum() - 1

    expected = exact(lower)
    if lower < upper:
        total = integrate.quad(lambda e: exact(e) * density(e), lower, upper, epsabs=1e-12)[0]
        expected = total / integrate.quad(density, lower, upper, epsabs=1e-12)[0]
    below, (psi, curvature), above = (
        derivatives(lower, upper, f, SKEWED, epsilon) for f in (-1e-4, 0, 1e-4)
    )
    assert psi == pytest.approx(expected, abs=1e-6)
    assert curvature == pytest.approx((below[0] - above[0]) / 2e-4, abs=1e-5)


@pytest.mark.parametrize("transform", ["log", "learned"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_fit_balances_psi_against_the_penalty(kernel, transform):
    """psi comes from the predicted curves, by its formula, and scipy finds its root."""
    data = mixed_frame(120).assign(w=np.arange(120) % 3 + 1.0)
    options = {"kernel": kernel, "C": 0.2, "transform": transform, "standardize": False}
    fit = svcr(BOUNDED, data, weights="w", spread="~ x2", **options)
    errors, X = fit.predictive_model.only.fit.working.errors, fit.sample.X
    features = X if kernel == "linear" else root(rbf_kernel(X, gamma=fit.gamma))
    design, bounds = np.column_stack([np.ones(120), features]), data[["lower", "upper"]].to_numpy()

    def balance(w):
        curves = errors.predictive(design @ w, fit.sample, log=True)
        psi = 1 - np.exp(curves.log_survival(bounds)).sum(axis=1)
        return 0.2 * (data.w * psi / errors.spread(fit.sample)) @ design - np.append(0, w[1:])

    solved = optimize.root(balance, np.zeros(design.shape[1]))
    assert_allclose(fit.decision_function(), design @ solved.x, atol=1e-5)


def test_one_censored_row_does_not_change_the_estimator():
    data = datasets.simulate(300, censoring="none")
    late = data.assign(status=data.time < data.time.max())
    fits = [svcr("Surv(time, status) ~ x1 + x2", d) for d in (data, late)]
    assert_allclose(fits[0].params, fits[1].params, atol=2e-3)


def test_without_censoring_the_papers_estimator_is_median_regression():
    from statsmodels.formula.api import quantreg

    data = datasets.simulate(3001, censoring="none").assign(y=lambda d: np.log(d.time))
    fit = svcr("y ~ x1 + x2", data, debias=False)
    assert_allclose(fit.params, quantreg("y ~ x1 + x2", data).fit().params, atol=1e-3)
    assert_allclose(fit.bse, np.sqrt(np.pi / 2 / 3001), rtol=0.1)
    # The default is as precise as Wilcoxon's scores, which under normal errors is pi / 3.
    assert_allclose(fit.fit(debias=True).bse[1:], np.sqrt(np.pi / 3 / 3001), rtol=0.05)


@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_the_default_removes_the_papers_bias(epsilon):
    data = datasets.simulate(20_000, censoring="study_end", censored=0.7)
    fit = svcr("Surv(time, status) ~ x1 + x2 + x3", data, epsilon=epsilon)
    assert_allclose(fit.params, [0, 1, -0.5, 0], atol=0.05)
    assert fit.fit(debias=False).params["x1"] < 0.75

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from svcr_stats import Interval, Surv, aft, datasets, metrics
from svcr_stats.metrics.nonparametric import turnbull
from svcr_stats.samples.bounds import Bounds
from tests.truths import LUNG, comparable

inf = np.inf


def test_by_hand():
    y = Interval([1, 2, -inf, 4], [1, inf, 3, 6])
    assert metrics.aae(y, [3, 1, 0, 7]) == pytest.approx((2 + 1 + 0 + 1) / 4)
    assert metrics.aae(y, [1, inf, 0, 5]) == 0
    # The pairs are (0, 1), (0, 3) and (2, 3): one wrong, one tied, one right.
    assert metrics.rank_score(y, [3, 1, 0, 3]) == pytest.approx(1.5 / 3)
    assert np.isnan(metrics.rank_score([2, 2], [0, 1]))


@settings(max_examples=200)
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 4), min_size=2, max_size=25))
def test_rank_score_against_a_loop(rows):
    at, kind, predicted, weight = np.array(rows, float).T
    lower, upper = (
        np.where(kind == 0, -inf, at),
        np.select([kind == 1, kind == 2], [inf, at + 1], at),
    )
    weight += 1
    pairs = comparable(lower, upper)
    total = sum(weight[i] * weight[j] for i, j in pairs)
    right = sum(
        weight[i] * weight[j] * (1 + np.sign(predicted[j] - predicted[i])) / 2 for i, j in pairs
    )
    found = metrics.rank_score(Interval(lower, upper), predicted, weights=weight)
    assert_allclose(found, right / total if pairs else np.nan)


def test_concordance_and_brier_match_r_with_ties(r, lung):
    lung = lung.assign(time=np.ceil(lung.time / 30), score=-(lung.age // 5), w=lung.sex)
    y, times = Surv(lung.time, lung.status), np.array([3, 10.5, 20])
    expected = r("concordance(Surv(time, status) ~ score, d, weights = w)$concordance", d=lung)
    assert metrics.concordance(y, lung.score, weights=lung.w) == pytest.approx(expected.item())
    # R versions differ on ties between events and censorings, so break them as we do.
    apart = lung.assign(time=lung.time + 0.01 * (1 - lung.status))
    uno = r(
        "concordance(Surv(time, status) ~ score, d, timewt = 'n/G2', ymax = 20.5)$concordance",
        d=apart,
    )
    assert metrics.uno_concordance(y, lung.score, horizon=20.5) == pytest.approx(uno.item())
    survival = np.exp(-times / (30 + lung.score.to_numpy()[:, None]))
    weights = r("rttright(Surv(time, status) ~ 1, d, times = t + 0.02)", d=apart, t=times)
    errors = ((lung.time.to_numpy()[:, None] > times) - survival) ** 2
    assert_allclose(metrics.brier_score(y, survival, times), np.average(errors, 0, weights))


def test_uno_and_brier_match_scikit_survival():
    from sksurv import metrics as peer
    from sksurv.util import Surv as Structured

    data = datasets.simulate(300)
    y, times = Structured.from_arrays(data.status, data.time), np.linspace(0.2, 3, 9)
    uno = peer.concordance_index_ipcw(y, y, -data.x1, tau=3)[0]
    assert metrics.uno_concordance(y, data.x1, horizon=3) == pytest.approx(uno)
    survival = stats.norm.sf(np.log(times) - data.x1.to_numpy()[:, None])
    expected = peer.integrated_brier_score(y, y, survival, times)
    assert metrics.integrated_brier_score(y, survival, times) == pytest.approx(expected)


def test_log_likelihood_is_the_afts(lung):
    fit = aft(LUNG, lung)
    found = metrics.log_likelihood(Surv(lung.time, lung.status), fit.distribution(lung))
    assert found * 228 == pytest.approx(-1147.054, abs=1e-3)  # survreg's


def test_turnbull_for_one_look_each_is_isotonic_regression():
    # Failed by 1: 1 of 2; by 2: 0 of 1; by 3: 2 of 3. The first two pool to 1/3.
    y = Bounds(np.array([-inf, 1, 2, -inf, 3]), np.array([1, inf, inf, 3, inf]))
    assert_allclose(
        turnbull(y, np.array([1, 1, 1, 2, 1.0]))(np.array([1, 3])), [2 / 3, 1 / 3], 1e-4
    )


def test_refusals():
    y = Interval([1, 2, 3], [1, 4, 3])
    for call, words in [
        (lambda: metrics.aae(y, [1, 2]), "shape"),
        (lambda: metrics.rank_score(y, [1, np.nan, 2]), "predictions are missing"),
        (lambda: metrics.uno_concordance(y, [1, 2, 3]), "only for right-censored"),
        (lambda: metrics.brier_score(Surv([1, 2], [1, 0]), [0.5, 0.5], 5), "end of follow-up"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()

"""The chances of states and the counts of events, against matrix exponentials and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm

from svcr_stats.classical.likelihood import ERRORS
from svcr_stats.distributions.distribution import Distribution, Sojourn
from svcr_stats.distributions.states import Flows, Graph, cell_ends


def weibull(scale, shape=1.0, resets=False, state=0, since=0.0, slope=0.0):
    sojourn = Sojourn(np.array([state]), np.array([since]), resets, np.array([slope]))
    return Distribution(
        np.log([scale]), np.array([1 / shape]), ERRORS["extreme"], True, sojourn=sojourn
    )


def flows(links, causes, times, start=0.0, cells=32):
    sources, targets = np.array(links).T
    graph = Graph(tuple(range(targets.max() + 1)), sources, targets, 0 * sources > 0, targets)
    graph = replace(graph, even_cells=cells)
    return Flows(graph, causes, cell_ends(graph, np.array([[start]]), np.array([times])))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.05, 2), min_size=6, max_size=6), st.integers(0, 2), st.booleans())
def test_constant_hazards_give_the_matrix_exponential(rates, first, resets):
    links, times = [(0, 1), (1, 0), (1, 2), (2, 2), (2, 0), (1, 3)], np.array([[0.7, 3.0]])
    found = flows(links, [weibull(1 / r, resets=resets, state=first) for r in rates], times[0])
    generator = np.zeros((4, 4))
    generator[tuple(np.array(links).T)] = rates
    generator -= np.diag(generator.sum(axis=1))
    chances = np.vstack([found.at(found.chance(k), times) for k in range(4)])
    assert_allclose(chances.T, [expm(generator * t)[first] for t in times[0]], atol=2e-3)
    assert_allclose(chances.sum(axis=0), 1, atol=1e-10)
    # Van Loan's block holds the integral of the exponential.
    spent = expm(3 * np.block([[generator, np.eye(4)], [np.zeros((4, 8))]]))[first, 4:]
    assert_allclose([found.time_in(k)[-1, 0] for k in range(4)], spent, atol=8e-3)
    assert found.count(np.arange(6) == 3)[-1, 0] == pytest.approx(rates[3] * spent[2], abs=0.01)


@pytest.mark.parametrize("resets", [False, True])
def test_the_time_of_arrival_is_carried(resets):
    rng, slope = np.random.default_rng(0), 0.8
    onset = 2 * rng.weibull(1.5, 10**6)
    scale, draws = 1.5 * (onset + 1) ** slope, rng.exponential(size=10**6)
    death = (
        onset + scale * draws**1.25 if resets else scale * ((onset / scale) ** 0.8 + draws) ** 1.25
    )
    causes = [weibull(2, 1.5), weibull(1.5, 0.8, resets, slope=slope)]
    found = flows([(0, 1), (1, 2)], causes, [4.0])
    assert found.chance(1)[-1, 0] == pytest.approx(np.mean((onset < 4) & (death > 4)), abs=2e-3)


def test_renewals_have_the_simulated_mean_and_variance():
    rng = np.random.default_rng(0)
    draws = rng.exponential(size=(200_000, 15))
    draws[:, 0] += (1.5 / 2) ** 3  # the first life has lasted to 1.5
    counts = np.sum(np.cumsum(2 * draws ** (1 / 3), axis=1) < 8, axis=1)
    found, every = flows([(0, 0)], [weibull(2, 3, True)], [8.0], 1.5), np.ones(1, bool)
    mean, pairs = found.count(every)[-1, 0], found.pairs(every)[-1, 0]
    assert mean == pytest.approx(counts.mean(), rel=3e-3)
    assert pairs + mean - mean**2 == pytest.approx(counts.var(), rel=0.05)

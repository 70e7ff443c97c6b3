"""At a fixed C, the fit does not depend on how the data are laid out."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from svcr_stats import SVCR, Interval, svcr
from tests.truths import BOUNDED, mixed, mixed_frame

SEEDS = st.integers(0, 10_000)
OPTIONS = st.fixed_dictionaries(
    {
        "C": st.sampled_from([0.1, 1, 100]),
        "debias": st.booleans(),
        "epsilon": st.sampled_from([0, 0.2]),
        "kernel": st.sampled_from(["linear", "linear", "poly"]),
    }
)


def same(first, second, new, other=None, factor=1):
    frames = first.get_prediction(new), second.get_prediction(new if other is None else other)
    one, two = (frame.summary_frame().iloc[:, :5] for frame in frames)
    assert_allclose(one * factor, two, rtol=1e-4)


@given(SEEDS, OPTIONS)
def test_row_order_and_index(seed, options):
    data = mixed_frame(60, seed)
    shuffled = data.sample(frac=1, random_state=seed).set_axis(np.arange(60) % 7)
    same(svcr(BOUNDED, data, **options), svcr(BOUNDED, shuffled, **options), data)


@given(SEEDS, OPTIONS, st.sampled_from(["int8", "Int64", "float32", "Float64", object]))
def test_dtype(seed, options, dtype):
    data = mixed_frame(60, seed).assign(x1=lambda d: (d.x1 * 9).round())
    same(svcr(BOUNDED, data, **options), svcr(BOUNDED, data.astype({"x1": dtype}), **options), data)


@given(SEEDS, OPTIONS, st.floats(1e-4, 1e5), st.floats(-1e4, 1e4))
def test_units(seed, options, factor, shift):
    data = mixed_frame(60, seed)
    moved = data * [factor, 1, factor, factor] + [0, shift, 0, 0]
    same(svcr(BOUNDED, data, **options), svcr(BOUNDED, moved, **options), data, moved, factor)


@given(SEEDS, OPTIONS)
def test_weights_as_repeats(seed, options):
    data, counts = mixed_frame(60, seed), np.random.default_rng(seed).integers(0, 4, 60)
    repeated = data.loc[data.index.repeat(counts)]
    same(svcr(BOUNDED, data, weights=counts, **options), svcr(BOUNDED, repeated, **options), data)


@given(SEEDS, OPTIONS, st.integers(0, 59))
def test_one_row_against_a_batch(seed, options, row):
    data = mixed_frame(60, seed)
    fit = svcr(BOUNDED.replace("x1", "ns(x1, 2)").replace("x2", "scale(x2)"), data, **options)
    alone = fit.predict_survival(data.iloc[[row], ::-1], [0.5, 2])
    assert_allclose(alone, fit.predict_survival(data, [0.5, 2]).iloc[[row]], rtol=1e-9)


@given(SEEDS, st.booleans())
def test_negated_bounds_negate_the_fit(seed, debias):
    X, lower, upper = mixed(60, seed=seed)
    fit, mirrored = (
        SVCR(Interval(*y), X).fit(debias=debias) for y in ((lower, upper), (-upper, -lower))
    )
    assert_allclose(fit.params, -mirrored.params, atol=1e-4)

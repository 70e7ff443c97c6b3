"""Large tables: thinned starts, sparse factors and predictions in blocks."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from svcr_stats import anova, arrays, datasets, load, plots, svcr
from svcr_stats.formula import design
from svcr_stats.penalised import rounds
from svcr_stats.samples import table


@pytest.mark.parametrize(("censoring", "errors"), [("random", "extreme"), ("visits", "unequal")])
def test_a_thinned_start_changes_nothing_that_matters(censoring, errors, monkeypatch):
    frame = datasets.simulate(40_000, censoring=censoring, errors=errors)
    formula = 'Surv(lower, upper, type="interval2") ~ x1 + x2 + x3'
    quick = svcr(formula, frame)
    assert quick.predictive_model.only.fit.table.thinned
    monkeypatch.setattr(table, "_THIN_ROWS", 10**9)
    slow = svcr(formula, frame)
    assert_allclose((quick.params - slow.params) / slow.bse, 0, atol=0.03)
    assert_allclose(quick.bse, slow.bse, rtol=0.005)


def test_one_round_of_a_large_fit_is_as_good_as_many(monkeypatch):
    frame = datasets.simulate(400_000, errors="extreme")
    formula, after, seen = "Surv(time, status) ~ x1 + x2 + x3", rounds.FixedRidge.after, []
    monkeypatch.setattr(rounds.FixedRidge, "after", lambda *given: seen.append(1) or after(*given))
    quick = svcr(formula, frame)
    assert len(seen) == 1
    monkeypatch.setattr(rounds, "_SETTLED_IF_LARGE", 1e-14)
    slow = svcr(formula, frame)
    assert len(seen) > 2
    assert_allclose((quick.params - slow.params) / slow.bse, 0, atol=0.01)


@pytest.mark.parametrize("rows", [10_000, 10_001, 25_000])
def test_a_long_product_in_blocks(rows):
    left, right = np.random.default_rng(0).normal(size=(2, 10, rows))
    assert_allclose(arrays.long_product(left, right.T), np.einsum("in,jn->ij", left, right))


@pytest.mark.parametrize(
    "right", ["x1 + g", "x1 + g + x2:half + cluster(centre)", "x1 + g + g:half"]
)
def test_a_sparse_factor_gives_the_dense_fit(right, monkeypatch, tmp_path):
    rng, frame = np.random.default_rng(0), datasets.simulate(12_000)
    frame = frame.assign(
        g=pd.Categorical(rng.integers(120, size=12_000)), half=frame.x3 > 0, centre=frame.index // 4
    )
    frame.loc[frame.g == 7, "status"] = 0
    full = svcr("Surv(time, status) ~ " + right, frame, C=1000.0, solver="features")
    monkeypatch.setattr(design, "_SPARSE_BYTES", 0)
    thin = svcr("Surv(time, status) ~ " + right, frame)
    assert sparse.issparse(thin.sample.X)
    assert_allclose(((thin.params - full.params) / full.bse).dropna(), 0, atol=0.03)
    assert_allclose(thin.bse, full.bse, rtol=0.01)
    assert "g = 7" in thin.notes[0]
    thin.save(tmp_path / "fit")
    new = frame[:200].assign(x1=lambda d: d.x1.mask(d.index == 3))[lambda d: d.g != 7]
    found, expected = (
        f.get_prediction(new, times=1).summary_frame() for f in (load(tmp_path / "fit"), full)
    )
    assert_allclose(found.astype(float), expected.astype(float), atol=0.003)
    assert_allclose(thin.residuals().sum(), thin.data.events - thin.expected_events)
    assert len(thin.marginal("x1", times=1, levels=[0, 1]).contrasts()) == 1


def test_a_wide_factor_does_not_hide_the_other_terms(monkeypatch):
    monkeypatch.setattr(design, "_SPARSE_BYTES", 0)
    frame = datasets.simulate(5000).assign(g=lambda d: pd.Categorical(d.index % 210))
    fit = svcr("Surv(time, status) ~ g + x1", frame)
    assert "\nx1 " in str(fit.summary())
    assert anova(fit).loc["x1", "statistic"] == pytest.approx(fit.tvalues["x1"] ** 2)
    with pytest.raises(ValueError, match="terms="):
        plots.forest(fit)
    assert [label.get_text() for label in plots.forest(fit, terms="x1").get_yticklabels()] == ["x1"]


def test_predictions_take_memory_by_the_block():
    fit = svcr("Surv(time, status) ~ x1 + x2", datasets.simulate(600), kernel="rbf", C=1)
    peaks = []
    for n in (20_000, 80_000):
        new = datasets.simulate(n)
        fit.get_prediction(new[:5000]).summary_frame()
        tracemalloc.start()
        fit.get_prediction(new).summary_frame()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / 60_000 < 200  # bytes a row, where one for each landmark is 2,400

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from svcr_stats import Surv, aft, baselines, compare, datasets, metrics, plots, svcr
from tests.truths import BOUNDED, LUNG, mixed_frame


@pytest.fixture(scope="module")
def result():
    return compare(LUNG, datasets.load_lung())


def test_default_table(result):
    table = result.table
    assert list(table.index) == [
        "svcr",
        "svcr_paper",
        "weibull",
        "lognormal",
        "loglogistic",
        "cox",
        "baseline",
    ]
    assert table[["aae", "rank_score", "concordance", "uno", "ibs"]].notna().all(axis=None)
    assert list(table["aic"].dropna().index) == ["weibull", "lognormal", "loglogistic"]
    assert table.loc["baseline", "concordance"] == 0.5
    assert result.coefficients.loc["sex", "cox"] < 0 < result.coefficients.loc["sex", "svcr"]
    assert "training loss of the paper's SVCR" in " ".join(str(result).split())


def test_scores_are_held_out_and_capped(lung):
    lung["status"] *= lung.time < 100  # so that medians lie beyond the follow-up
    splits, y = list(KFold(3).split(lung)), Surv(lung.time, lung.status)
    result = compare(LUNG, lung, ["lognormal", "svcr"], cv=splits)
    for k, (train, test) in enumerate(splits):
        fit, new = aft(LUNG, lung.iloc[train], "lognormal"), lung.iloc[test]
        row = result.folds.loc["lognormal", k]
        assert row["aae"] == pytest.approx(metrics.aae(y[test], fit.predict(new).clip(upper=1022)))
        assert row["loglik"] == pytest.approx(
            metrics.log_likelihood(y[test], fit.distribution(new))
        )
    gaps = result.folds.loc["svcr", "loglik"] - result.folds.loc["lognormal", "loglik"]
    found = result.differences().loc["loglik", "svcr"]
    assert_allclose(found[["difference", "se"]], [gaps.mean(), gaps.std() * np.sqrt(1 / 3 + 1 / 2)])


def test_interval_data_has_no_cox_and_no_brier():
    table = compare(BOUNDED, mixed_frame(), cv=3).table
    assert "cox" not in table.index
    assert table["ibs"].isna().all()
    assert table["loglik"].idxmin() == "baseline"


def test_own_models_and_failures(lung):
    models = {
        "broken": {"C": -1},
        "spline": {"formula": "Surv(time, status) ~ ns(wt.loss, 2)"},
        "ranker": lambda formula, data: baselines.gppl(formula, data, sigma=10),
        "other rows": lambda formula, data: svcr("Surv(time, status) ~ age", data),
    }
    result = compare(LUNG, lung, models, cv=3)
    assert "C must be a positive number" in result.table.loc["broken", "error"]
    assert "formula" in result.table.loc["other rows", "error"]
    assert result.table.loc["ranker"].notna().tolist() == [
        False,
        False,
        True,
        True,
        True,
        False,
        False,
        True,
    ]
    assert result.reference == "spline"
    assert len(result.fits["ranker"].sample) == 214
    assert "broken failed" in str(result)


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")


def test_plots_draw_the_fits_numbers(result, ax):
    fit, new = result.fits["svcr"], pd.DataFrame({"age": 60, "sex": [1, 2]})

    def drawn(plot, *args, **options):
        ax.clear()
        assert plot(*args, ax=ax, **options) is ax
        ax.figure.canvas.draw()
        return ax.lines[0].get_xydata().T

    assert_allclose(drawn(plots.coefficients, fit)[0], np.exp(fit.params[1:]))
    assert_allclose(
        drawn(plots.survival_curves, fit, new, times=[9, 99])[1],
        fit.predict_survival(new, [9, 99]).loc[0],
    )
    assert_allclose(drawn(plots.partial_effects, fit, "sex", at={"age": 60})[1], fit.predict(new))
    assert_allclose(drawn(plots.predictions, fit)[1], fit.sample.y.lower[fit.sample.y.exact])
    assert np.corrcoef(*drawn(plots.probability, fit))[0, 1] > 0.98
    times, curve = drawn(plots.calibration, fit, groups=1)
    assert_allclose(curve, fit.predict_survival(None, times).mean())
    assert_allclose(
        drawn(plots.comparison, result, "ibs")[0], result.differences().loc["ibs", "difference"]
    )
    kernel = fit.fit(kernel="rbf", gamma=0.1)
    assert_allclose(drawn(plots.tuning, kernel)[1], kernel.tuning["score"])
    assert_allclose(
        drawn(plots.importance, kernel)[0], sorted(kernel.importance["importance"])[::-1]
    )


@pytest.mark.parametrize("model", [svcr, aft])
def test_plots_take_any_censoring_and_any_name(model, ax):
    fit = model(BOUNDED.replace("x1", "`$\\x_$`"), mixed_frame().rename(columns={"x1": "$\\x_$"}))
    for plot in (plots.coefficients, plots.predictions, plots.calibration, plots.probability):
        own = plot(fit)
        own.figure.canvas.draw()
        assert own.has_data()


def test_when_every_model_fails(lung):
    text = " ".join(str(compare(LUNG, lung, [{"C": -1}, {"kernel": "none"}])).split())
    assert "C must be a positive number" in text
    assert "kernel must be one of" in text


def test_its_advice_works(lung):
    few = lung.assign(status=lung.index < 4)
    with pytest.raises(ValueError, match=r"4\. Ask for fewer folds with cv"):
        compare(LUNG, few)
    assert "Give C" in compare(LUNG, few, ["rbf"], cv=2).table["error"].item()
    with pytest.raises(TypeError, match=r"models=\[\{'C': 1\}"):
        compare(LUNG, few, ["rbf"], cv=2, C=1)
    assert compare(LUNG, few, [{"kernel": "rbf", "C": 1}], cv=2).table["error"].item() == ""


def test_a_formula_as_a_model(lung):
    assert "age" not in compare(LUNG, lung, {"a": "Surv(time, status) ~ sex"}).coefficients.index

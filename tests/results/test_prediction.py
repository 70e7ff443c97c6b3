import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import r_bridge
from svcr_stats import aft, datasets, svcr
from tests.truths import BOUNDED, LUNG, mixed_frame

MODELS = {
    "default": svcr,
    "paper": lambda *data: svcr(*data, debias=False),
    "shrunk": lambda *data: svcr(*data, C=0.01),
    "rbf": lambda *data: svcr(*data, kernel="rbf", C=1),
    "weibull": aft,
    "normal": lambda *data: aft(*data, dist="normal"),
}
DATA = {
    "mixed": mixed_frame,
    "one visit": lambda: datasets.simulate(200, censoring="one_visit"),
    "rare": lambda: datasets.simulate(600, censoring="study_end", censored=0.95),
}


@pytest.fixture(scope="module", params=[(m, d) for m in MODELS for d in DATA], ids="-".join)
def fit(request):
    model, data = request.param
    return MODELS[model](BOUNDED, DATA[data]())


NEW = pd.DataFrame({"x2": [0.3, 0, -1.0], "x1": [-1, np.nan, 0.5]}, index=["a", "b", "a"])


def test_curves_and_quantiles_agree(fit):
    quantiles = fit.predict_quantile(NEW, [0.1, 0.5, 0.9])
    assert_allclose(quantiles[0.5], fit.predict(NEW))
    assert_allclose(fit.predict_survival(NEW[:1], quantiles.iloc[0]), [[0.9, 0.5, 0.1]])
    curves = fit.predict_survival(NEW.dropna(), [-np.inf, 0, *np.geomspace(1e-9, 1e9, 200), np.inf])
    assert (curves.diff(axis=1).iloc[:, 1:] <= 0).all(axis=None)
    assert_allclose(curves.iloc[:, [0, -1]], [[1, 0], [1, 0]])


def test_a_missing_covariate_gives_nan_in_its_row(fit):
    for result in (
        fit.predict(NEW).to_frame(),
        fit.predict_survival(NEW, [1, 2], given=1.5),
        fit.predict_rmst(NEW, 2).to_frame(),
        fit.get_prediction(NEW).summary_frame()[["median", "pi_lower"]],
        fit.get_prediction(NEW, times=1).summary_frame()[["survival"]],
    ):
        assert result.index.equals(NEW.index)
        assert (
            result.isna().all(axis=1).tolist()
            == result.isna().any(axis=1).tolist()
            == [False, True, False]
        )


def test_conditional_survival(fit):
    whole = fit.predict_survival(NEW, [0.1, 0.2, 0.4]).to_numpy()
    found = fit.predict_survival(NEW, [0.1, 0.4], given=[0.2, 0.2, 0.1]).to_numpy()
    assert_allclose(found[[0, 2]], [[1, whole[0, 2] / whole[0, 1]], [1, whole[2, 2] / whole[2, 0]]])


def test_restricted_mean_is_the_area_under_the_curve(fit):
    times = np.linspace(-60 * (not fit.data.log), 2, 60_001)
    area = integrate.trapezoid(fit.predict_survival(NEW[:1], times).iloc[0], times) + times[0]
    assert fit.predict_rmst(NEW[:1], 2).item() == pytest.approx(area, 1e-3)


def test_every_output_works(fit):
    frame = fit.get_prediction(NEW.dropna(), q=[0.1, 0.5]).summary_frame(0.1)
    assert frame["q"].tolist() == [0.1, 0.5] * 2
    withheld = "the paper's estimator is biased" in " ".join(str(fit.summary()).split())
    assert frame["quantile"].between(frame["ci_lower"], frame["ci_upper"]).all() != withheld
    assert len(fit.predict(NEW[:0])) == len(fit.get_prediction(NEW[:0]).summary_frame()) == 0


def test_new_rows_in_any_shape(lung):
    fit = svcr("Surv(time, status) ~ age + factor(ph.ecog) + I(sex == 2)", lung)
    expected = fit.predict(lung).iloc[3]
    row = lung.iloc[3]
    for new in (
        row,
        row.to_dict(),
        lung.iloc[[3], ::-1],
        {"age": [57], "ph.ecog": ["1"], "sex": [1]},
    ):
        assert fit.predict(new).item() == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"'factor\(ph.ecog\)' has a level.*: 7 in row 0"):
        fit.predict({"age": 60, "ph.ecog": 7, "sex": 1})
    with pytest.raises(ValueError, match="no column 'sex'"):
        fit.predict({"age": 60, "ph.ecog": 1})


def test_refusals(lung):
    fit = svcr(LUNG, lung)
    for call, words in [
        (lambda: fit.predict_quantile(lung, 50), "between 0 and 1"),
        (lambda: fit.predict_survival(lung, [1, np.nan]), "none of them missing"),
        (lambda: fit.predict_survival(lung, 5, given=[1, 2]), "2 values for 228 rows"),
        (lambda: fit.predict_rmst(lung, np.inf), "finite"),
        (lambda: fit.get_prediction(lung, q=0.5, times=3), "not both"),
        (lambda: fit.conf_int(95), "between 0 and 1"),
        (lambda: fit.predict_survival(pd.concat([lung] * 500), np.arange(20_000)), "GB"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_medians_beyond_the_follow_up_are_marked():
    data = r_bridge.load_dataset("nwtco")
    fit = svcr("Surv(edrel, rel) ~ histol + factor(stage) + age", data)
    frame = fit.get_prediction(data).summary_frame()
    assert frame["extrapolated"].equals(frame["median"] > data.edrel.max())
    assert frame["extrapolated"].mean() > 0.8
    assert f"extrapolated for {frame['extrapolated'].mean():.1%}" in str(fit.summary())
    assert fit.expected_events == pytest.approx(571, 0.05)

"""The frame as people bring it."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from svcr_stats import SVCR, Surv, aft, compare, svcr
from tests.truths import LUNG

GROUPED = "Surv(time, status) ~ age + group + wt.loss"


@pytest.fixture
def grouped(lung):
    return lung.assign(group=np.array(["m", "b", "z"])[np.arange(228) % 3])


def test_one_mask_for_all_missing_values(lung):
    lung["w"] = 2.0
    lung.loc[0, "time"], lung.loc[1, "age"], lung.loc[2, "w"] = np.nan, np.nan, np.nan
    fit = svcr(LUNG, lung, weights="w")
    assert_allclose(fit.params, svcr(LUNG, lung[3:], weights="w").params)
    assert "3 for missing values" in str(fit.summary())
    with pytest.raises(ValueError, match=r"'wt.loss' is missing in 13 rows.*missing=\"drop\""):
        svcr("Surv(time, status) ~ wt.loss", lung[3:], missing="raise")


def test_mean_filling(lung):
    formula = "Surv(time, status) ~ age + wt.loss"
    filled = lung.fillna({"wt.loss": lung["wt.loss"].mean()})
    fit = svcr(formula, lung, missing="mean")
    assert_allclose(fit.params, svcr(formula, filled).params, rtol=1e-6)
    assert_allclose(fit.predict(lung[:1]), fit.predict(filled[:1]))


@pytest.mark.parametrize(
    "index",
    [
        np.zeros(228, int),
        np.arange(228)[::-1],
        pd.MultiIndex.from_arrays([np.arange(228) % 2, np.arange(228) % 5]),
    ],
)
def test_any_index(grouped, index):
    data = grouped.set_axis(index)
    fit = svcr(GROUPED, data, weights=data.sex)
    assert_allclose(fit.params, svcr(GROUPED, grouped, weights="sex").params)
    assert fit.predict(data).index.equals(data.index)
    assert fit.resid.index.equals(data.dropna(subset="wt.loss").index)


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.astype({"group": object}),
        lambda d: d.astype({"group": "string"}),
        lambda d: d.astype({"group": "category"}),
        lambda d: d.assign(group=pd.Categorical(d.group, ["a", "b", "m", "q", "z"])),
        lambda d: d.assign(group=d.group + np.where(d.index % 2, " ", "")),
        lambda d: d.rename(columns=" {} ".format),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"age": "int32", "wt.loss": "float32", "time": "uint16"}),
        lambda d: d.astype(object),
        lambda d: d.assign(age=d.age.map(Decimal)),
        lambda d: pl.DataFrame(d.to_dict("list")),
        lambda d: pl.from_pandas(d).with_columns(pl.col("group").cast(pl.Categorical)),
        pa.Table.from_pandas,
        lambda d: d.to_dict("list"),
    ],
)
def test_any_dtype_or_table(grouped, convert):
    expected, fit = svcr(GROUPED, grouped), svcr(GROUPED, convert(grouped))
    pd.testing.assert_series_equal(fit.params, expected.params)
    assert_allclose(expected.predict(convert(grouped)), expected.predict(grouped))


def test_no_integer_overflow(lung):
    lung["big"] = (lung.age * 100_000).astype("int32")
    X = SVCR.from_formula("time ~ I(big * big) + big:age", lung).sample.X
    assert_allclose(X[:, 0], (lung.age * 1e5) ** 2)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["61", "70", ".", "55"], r'"\." in row 2'),
        (["0", "1", "n/a", "1"], '"n/a" in row 2'),
        (["1,5", "2,25", "3", "4,0"], '"1,5" in row 0.*decimal=","'),
        (["1.5", "<0.1", "3", "4"], '"<0.1" in row 1'),
        (["12%", "15%", "3%", "4%"], '"12%" in row 0'),
        (["1", "2", "3", "4"], r"as.numeric\(x\).*factor\(x\)"),
    ],
)
def test_numbers_read_as_text(lung, cells, words):
    with pytest.raises(ValueError, match=words):
        svcr("Surv(time, status) ~ x", lung.assign(x=cells * 57))


def test_spellings_of_one_level(lung):
    formula = "Surv(time, status) ~ x"
    accents = lung.assign(x=["caf\u00e9", "cafe\u0301", "tea"] * 76)
    assert list(svcr(formula, accents).params.index) == ["Intercept", "x[T.tea]"]
    for other in ("MALE", "male."):
        with pytest.raises(ValueError, match=r"look like one.*factor\(x\)"):
            svcr(formula, lung.assign(x=["male", "female", other] * 76))
    with pytest.raises(ValueError, match="the right sep"):
        svcr(LUNG, pd.read_csv(io.StringIO(lung.to_csv(sep=";"))))


def test_identifiers_and_dates_as_text(lung):
    lung["day"] = pd.date_range("2020-01-01", periods=228).astype(str)
    with pytest.raises(ValueError, match="'day' is text with 228 different values"):
        svcr("Surv(time, status) ~ day", lung)
    assert len(svcr("Surv(time, status) ~ as.Date(day)", lung).params) == 2


def test_a_spreadsheets_empty_rows_and_columns(lung):
    text = lung[["time", "status", "age", "sex"]].to_csv(index=False) + ",,,\n,,,\n"
    assert_allclose(svcr(LUNG, pd.read_csv(io.StringIO(text))).params, svcr(LUNG, lung).params)


@pytest.mark.parametrize("model", [svcr, aft])
def test_constant_and_collinear_columns(lung, model):
    lung = lung.assign(same=0.1, months=lung.age * 12, only="a")
    fit = model("Surv(time, status) ~ age + sex + same + months + only", lung)
    assert fit.pvalues.notna().tolist() == [True, False, True, False, False, False]
    assert_allclose(fit.predict(lung), model(LUNG, lung).predict(lung), rtol=3e-3)
    text = str(fit.summary())
    assert "Constant, so not identified: same, only[a]" in text
    assert "apart: age, months" in text


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "C": 1}, {"debias": False}])
def test_units_do_not_matter(lung, options):
    moved = lung.assign(age=lung.age + 20_000, time=lung.time * 86_400)
    expected = svcr(LUNG, lung, **options).predict_quantile(lung, [0.2, 0.5])
    found = svcr(LUNG, moved, **options).predict_quantile(moved, [0.2, 0.5])
    assert_allclose(found / 86_400, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"age": np.r_[1, np.inf, np.ones(226)]}, {}, "'age' is infinite: inf in row 1"),
        ({"w": np.r_[1, -2, np.ones(226)]}, {"weights": "w"}, "'w'.*-2 in row 1"),
        ({"age": np.nan}, {}, "No rows are left.*'age' in 228"),
        ({}, {"subset": "age > 500"}, "No rows are left"),
        ({}, {"weights": [1, 2]}, "2 values for 228 rows"),
        ({}, {"weights": pd.Series(1, range(5, 233))}, "index does not match"),
        ({}, {"subset": np.arange(228) % 2}, "True or False"),
        ({}, {"missing": "none"}, "missing must be one of"),
        ({}, {"C": 0}, "C must be a positive number"),
        ({}, {"kernel": "gauss"}, "kernel must be one of"),
        ({}, {"epsilon": -1}, "epsilon"),
    ],
)
def test_refusals(lung, change, options, words):
    with pytest.raises(ValueError, match=words):
        svcr(LUNG, lung.assign(**change), **options)


def test_wrong_types(lung):
    with pytest.raises(TypeError, match=r"'kernal' is not an option.*kernel"):
        svcr(LUNG, lung, kernal="rbf")
    with pytest.raises(TypeError, match="must be a pandas or Polars"):
        svcr(LUNG, "lung.csv")
    with pytest.raises(ValueError, match="several columns named 'age'"):
        svcr(LUNG, pd.concat([lung, lung.age], axis=1))


@pytest.mark.parametrize("options", [{}, {"C": "cv"}, {"kernel": "rbf"}])
def test_whole_weights_are_repeated_rows(lung, options):
    lung = lung[:90].assign(w=np.arange(90) % 4)
    formula = "Surv(time, status) ~ ns(age, 2) + scale(sex)"
    weighted = svcr(formula, lung, weights="w", **options)
    repeated = svcr(formula, lung.loc[lung.index.repeat(lung.w)], **options)
    assert (weighted.nobs, weighted.C) == (repeated.nobs, repeated.C)
    frames = (
        fit.get_prediction(lung).summary_frame().astype(float) for fit in (weighted, repeated)
    )
    assert_allclose(*frames, rtol=1e-3 if options.get("kernel") else 1e-5)


def test_whole_weights_in_the_comparison(lung):
    lung["w"] = np.arange(228) % 3
    weighted = compare(LUNG, lung, ["svcr", "weibull"], weights="w").table
    repeated = compare(LUNG, lung.loc[lung.index.repeat(lung.w)], ["svcr", "weibull"]).table
    pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-5)


def test_sampling_weights_have_no_scale(lung):
    w = np.random.default_rng(0).uniform(0.5, 2, 228)
    assert_allclose(svcr(LUNG, lung, weights=w / 1000).bse, svcr(LUNG, lung, weights=w).bse, 1e-5)


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    shared = rng.standard_normal(160)
    X = rng.standard_normal((160, 500)) + shared[:, None]
    time = np.exp(shared + 0.3 * rng.standard_normal(160))
    fit = SVCR(Surv(np.minimum(time, 2)[:60], time[:60] < 2), X[:60]).fit()
    assert np.corrcoef(fit.decision_function(X[60:]), shared[60:])[0, 1] > 0.95
    assert fit.pvalues.isna().all()
    assert "too many columns" in str(fit.summary())


def test_the_callers_frame_is_never_changed(grouped):
    before = grouped.copy(deep=True)
    fit = svcr("Surv(time, status) ~ .", grouped, missing="mean", weights="sex")
    fit.get_prediction(grouped).summary_frame()
    pd.testing.assert_frame_equal(grouped, before)
    expected = fit.fittedvalues
    grouped.iloc[:, 3] = 0
    assert fit.fittedvalues.equals(expected)

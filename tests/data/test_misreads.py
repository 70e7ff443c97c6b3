"""Input that once gave a wrong number without a word."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import r_bridge
from svcr_stats import SVCR, Surv, aft, compare, datasets, metrics, plots, svcr
from tests.truths import LUNG


def words(fit):
    return " ".join(str(fit.summary()).split())


@pytest.fixture
def lab():
    """Readings with a remark: "<" under the limit, "E" if estimated, and otherwise none."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(200)
    value = np.exp(x + 0.5 * rng.standard_normal(200))
    remark = np.select([value < 0.5, value < 0.7], ["<", "E"], "")
    return pd.DataFrame(
        {"x": x, "value": np.maximum(value, 0.5), "remark": remark, "seen": value >= 0.5}
    )


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    "left",
    [
        'Surv(value, remark != "<", type="left")',
        'Surv(value, !(remark %in% c("<", "U")), type="left")',
        'Surv(value, remark == "" | tolower(remark) == "e", type="left")',
        'Surv(value, factor(remark) != "<", type="left")',
        'Surv(ifelse(remark == "<", NA, value), value, type="interval2")',
    ],
)
def test_a_blank_is_a_value_when_text_is_compared(lab, left, dtype):
    expected = svcr('Surv(value, seen, type="left") ~ x', lab).params
    spaced = lab.assign(remark=lab.remark.mask((lab.remark == "") & (lab.index % 2 == 0), " "))
    assert_allclose(svcr(left + " ~ x", spaced.astype({"remark": dtype})).params, expected)
    with pytest.raises(ValueError, match=r"'remark' is missing in .*fillna"):
        svcr(left + " ~ x", pd.read_csv(io.StringIO(lab.to_csv())))


def test_a_few_unknown_outcomes_are_missing_rows(lung):
    lung["vital"] = lung.status.map({1: "Dead", 0: "Alive"}).mask(lung.index < 7)
    assert svcr('Surv(time, vital == "Dead") ~ age', lung).nobs == 221


@pytest.mark.parametrize(
    "left",
    [
        'Surv(ifelse(flag, NA, value), value, type="interval2")',
        "Interval(np.where(flag == 1, np.nan, value) / 2, value / 2)",
        'Surv(value, ifelse(flag, NA, value), type="interval2")',
    ],
)
def test_an_unknown_bound_is_not_an_open_one(lab, left):
    lab["flag"] = (1.0 - lab.seen).mask(lab.index < 9)
    assert_allclose(svcr(left + " ~ x", lab).params, svcr(left + " ~ x", lab[9:]).params)
    with pytest.raises(ValueError, match="missing in 9 rows"):
        svcr(left + " ~ x", lab, missing="raise")


def test_a_limit_of_zero_has_no_log(lab):
    tobit = lab.assign(y=np.maximum(np.log(lab.value), 0))
    for left in ('Surv(y, y > 0, type="left")', 'Surv(ifelse(y > 0, y, NA), y, type="interval2")'):
        for model in (svcr, aft):
            with pytest.raises(ValueError, match=r'left-censored at 0.*transform="identity"'):
                model(left + " ~ x", tobit)
        assert svcr(left + " ~ x", tobit, transform="identity").params["x"] == pytest.approx(
            1, 0.15
        )
        assert compare(left + " ~ x", tobit, ["normal"]).table["error"].item() == ""


@pytest.mark.parametrize("condition", ["50 < age < 70", "70 > age > 50", "0 < 50 < age <= 69"])
def test_comparisons_chain(lung, condition):
    assert svcr(LUNG, lung, subset=condition).nobs == lung.age.between(51, 69).sum()
    assert svcr(LUNG, lung, subset="(age < 70) == (sex < 2)").nobs < 228


@pytest.mark.parametrize(
    "dtype", ["int64", "uint64", "Int64", object, "category", "int64[pyarrow]"]
)
def test_long_identifiers_stay_apart(lung, dtype):
    lung["id"] = (10**17 + pd.Series(np.arange(228) // 2)).astype(dtype)
    lung["g"] = (10**17 + pd.Series(np.arange(228) % 3)).astype(dtype)
    assert svcr(LUNG + " + cluster(id)", lung).data.clusters == 114
    fit = svcr(LUNG + " + factor(g)", lung)
    assert fit.params.index[-1] == "factor(g)[T.100000000000000002]"
    assert_allclose(fit.predict(lung[5:6]), fit.fittedvalues[5:6])


def test_long_identifiers_that_are_already_rounded(lung):
    lung["id"] = 10**17 + np.arange(228)
    for right, data in [
        ("cluster(id)", lung.astype(float)),
        ("I(id %% 2)", lung),
        ("I(id == 5)", lung),
    ]:
        with pytest.raises(ValueError, match=r"'id' has .*numbers too long"):
            svcr(f"{LUNG} + {right}", data)
    gappy = pl.DataFrame(lung.to_dict("list")).with_columns(id=pl.Series([None, *lung.id[1:]]))
    assert svcr(LUNG + " + cluster(id)", gappy).data.clusters == 227


@pytest.mark.parametrize("form", ["dates", "text", "seconds", "polars", "R"])
def test_the_year_9999(lung, form):
    start = datetime.date(2000, 1, 1)
    ends = [start + datetime.timedelta(int(t)) for t in lung.time]
    ends[2] = datetime.date(9999, 12, 31)
    data = {"start": [start] * 228, "end": ends, "status": lung.status.to_numpy()}
    data = {
        "dates": lambda: pd.DataFrame(data),
        "text": lambda: pd.DataFrame(data).astype({"end": str}),
        "seconds": lambda: pd.DataFrame(data | {"end": np.array(ends, "M8[s]")}),
        "polars": lambda: pl.DataFrame(data),
        "R": lambda: r_bridge.from_r(r_bridge.to_r(pd.DataFrame(data))),
    }[form]()
    sample = SVCR.from_formula("Surv(as.Date(end) - start, status) ~ 1", data).sample
    assert sample.y.lower.tolist() == [(end - start).days for end in ends]


def test_categories_in_arrows_dtypes(lung, tmp_path):
    lung["grade"] = pd.Categorical(lung["ph.ecog"].clip(upper=2).astype("Int64"), [2, 0, 1])
    lung["size"] = pd.Categorical(np.tile(["low", "mid", "high"], 76), ["low", "mid", "high"], True)
    formula = 'Surv(time, status) ~ grade + I(size > "low")'
    table = pa.Table.from_pandas(lung)
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        pd.testing.assert_series_equal(svcr(formula, data).params, svcr(formula, lung).params)


@pytest.mark.parametrize("model", [svcr, aft])
def test_the_kind_of_weights(lung, model):
    w = 100.0 * (1 + np.arange(228) % 3)
    counted, sampled = model(LUNG, lung, weights=w), model(LUNG, lung, weights=w / 7)
    assert_allclose(model(LUNG, lung, weights=w + 1e-9).bse, counted.bse)
    said = model(LUNG, lung, weights=w, weight_type="sampling")
    assert_allclose(said.bse, sampled.bse, rtol=1e-5)
    assert_allclose(
        model(LUNG, lung, weights=w + 0.01, weight_type="frequency").bse, counted.bse, 1e-3
    )
    assert 'read as frequency weights. If they are not, give weight_type="sampling"' in words(
        counted
    )
    assert "Weights: sampling" in words(said)
    assert "read as" not in words(said)
    with pytest.raises(ValueError, match="needs weights"):
        model(LUNG, lung, weight_type="sampling")


def test_the_kind_of_weights_is_decided_before_any_fold(lung):
    w = np.where(np.arange(228), 100, 100.5)  # so one training set has whole numbers alone
    tables = [
        compare(LUNG, lung, [{"C": 1e-3}], weights=w, weight_type=t).folds
        for t in ("auto", "sampling")
    ]
    pd.testing.assert_frame_equal(*tables)


def test_no_scale_sticks_to_a_sample(lung):
    lung.loc[[0, 2], "time"] = 0
    sample = svcr(LUNG, lung).sample
    assert aft(sample, dist="normal").params.equals(aft(LUNG, lung, "normal").params)
    assert svcr(sample, transform="identity").params.equals(
        svcr(LUNG, lung, transform="identity").params
    )
    assert compare(sample, models="logistic").folds.equals(compare(LUNG, lung, "logistic").folds)


def test_both_sides_are_extrapolated_alike(lab):
    fit = svcr('Surv(pmax(value, 5), value > 5, type="left") ~ x', pd.concat([lab] * 2))
    frame = fit.get_prediction(lab).summary_frame()
    assert frame["extrapolated"].equals(~frame["median"].between(5, lab.value.max()))
    assert (
        f"extrapolated for {np.mean(frame['median'] < 5):.1%} of subjects: it lies below"
        in words(fit)
    )
    curve = svcr("I(log(value) - 50) ~ x", lab).predict_survival({"x": 1}).iloc[0]
    assert curve.iloc[0] > 0.9 > 0.1 > curve.iloc[-1]


@pytest.mark.parametrize("untreated", [1200, 39_900])
def test_the_first_rows_do_not_stand_for_all(untreated):
    data = datasets.simulate(untreated + 100).assign(dose=np.r_[np.zeros(untreated), 1:101])
    for rows in (data, data[::-1]):
        (line,) = plots.partial_effects(svcr("Surv(time, status) ~ dose", rows), "dose").lines
        assert np.isfinite(line.get_xydata()).all()
        assert line.get_xdata().max() > 50


def test_clusters_in_limits(lung):
    copies = pd.concat([lung.assign(id=range(228))] * 8)
    frames = [
        fit.get_prediction(lung[:20]).summary_frame()
        for fit in (
            svcr(LUNG, lung, kernel="rbf", C=0.8),
            svcr(LUNG + " + cluster(id)", copies, kernel="rbf", C=0.1),
        )
    ]
    assert_allclose(*(np.log(f["ci_upper"] / f["ci_lower"]) for f in frames), rtol=0.1)
    for model in (svcr, aft):
        fit = model("Surv(time, status) ~ cluster(inst)", lung)
        if model is aft:  # whose intercept is the quantile at an error of 0
            frame = fit.get_prediction(lung[:1], q=1 - np.exp(-1)).summary_frame()
        else:
            frame = fit.get_prediction(lung[:1]).summary_frame()
        # Normal limits would be 0.01 nearer; SVCR's on a quantile allow for its few events too.
        limits = np.log(frame[["ci_lower", "ci_upper"]])
        assert_allclose(limits, fit.conf_int(), atol=0.004 * (model is svcr))


@pytest.mark.parametrize(
    "labels", [("<=20", "20-50", ">50"), ("0", "1", "2+"), ("< 5", "≥ 5", "≥ 5")]
)
def test_bands_as_text_are_a_factor(lung, labels):
    fit = svcr("Surv(time, status) ~ size", lung.assign(size=labels * 76))
    assert len(fit.params) == len(set(labels))


@pytest.mark.parametrize("make", [pl.Series, pa.array, lambda m: pa.chunked_array([m])])
def test_a_mask_from_another_library(lung, make):
    mask = [None, *(lung.age[1:] > 60)]
    assert svcr(LUNG, lung, subset=make(mask)).nobs == (lung.age[1:] > 60).sum()
    assert svcr(LUNG, lung, weights=make(lung.sex.tolist())).nobs == lung.sex.sum()


@pytest.mark.parametrize("model", [svcr, aft])
def test_a_column_named_intercept(lung, model):
    data = lung.rename(columns={"age": "Intercept"})
    fit = model("Surv(time, status) ~ Intercept + sex", data)
    assert list(fit.coef_table().index) == ["Intercept", 'Q("Intercept")', "sex"]
    assert_allclose(fit.params, model(LUNG, lung).params)
    assert 'Q("Intercept")' in str(
        compare(SVCR(Surv(data.time, data.status), data[["Intercept"]]).sample)
    )
    assert plots.coefficients(fit).lines


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
def test_single_precision_keeps_its_boundary(lung, dtype):
    lung["dose"] = ((lung.age % 3 + 1) / 10).astype(dtype)
    assert svcr(LUNG, lung, subset="dose <= 0.2").nobs == (lung.age % 3 < 2).sum()


def test_units_and_times_that_do_not_match(lung):
    fit, year = svcr("Surv(time / 365.25, status) ~ age", lung), pd.Timedelta(days=365)
    curves, y = fit.predict_survival(lung, [1, 2]), Surv(lung.time / 365.25, lung.status)
    for call, why in [
        (lambda: fit.predict_survival(lung, year), "times is a duration"),
        (lambda: fit.predict_rmst(lung, [year]), "horizon is a duration"),
        (lambda: fit.predict({"age": pd.to_datetime(["1970-03-02"])}), "'age' holds dates"),
        (lambda: metrics.brier_score(y, curves, [2, 1]), "predicted at the times"),
    ]:
        with pytest.raises(ValueError, match=why):
            call()
    spans = svcr("Surv(span, status) ~ age", lung.assign(span=pd.to_timedelta(lung.time, "D")))
    assert spans.predict_survival(lung, year).equals(spans.predict_survival(lung, 365.0))


def test_an_index_in_cv_is_labels(lung):
    shuffled, old = lung.sample(frac=1, random_state=0), lung.age > 62
    tables = [
        compare(LUNG, d, "weibull", [(lung.index[old], lung.index[~old])]).folds
        for d in (lung, shuffled)
    ]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.filterwarnings("error")
def test_the_bits_of_rs_na_are_a_missing_value_like_any_other():
    lung = datasets.load_lung()
    loss = lung["wt.loss"].to_numpy(float, copy=True)
    loss.view("u8")[np.isnan(loss)] = 0x7FF00000000007A2
    tables = lung, lung.assign(**{"wt.loss": loss})
    formula = "Surv(time, status) ~ age * wt.loss"
    assert_allclose(*(svcr(formula, table, missing="mean").params for table in tables))
    y = Surv(lung["time"], lung["status"])
    assert_allclose(*(SVCR(y, t[["wt.loss"]], missing="mean").fit().params for t in tables))

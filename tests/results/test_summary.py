import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from svcr_stats import aft, compare, metrics, svcr
from tests.truths import LUNG


def test_summary_states_the_fit(lung):
    fit = svcr("Surv(time, status) ~ age + sex + ph.ecog", lung)
    assert isinstance(fit.summary(), Summary)
    text = " ".join(str(fit.summary(alpha=0.1)).split())
    for words in (
        "227 (164 exact, 63 right-censored)",
        "1 for missing values",
        f"164 observed, {fit.expected_events:.1f} expected",
        "Error model: one flexible shape, between the log-normal and Weibull's",
        "log(time)",
        "1000 (a light penalty)",
        "ridge rounds on summed features, converged",
        f"Concordance: {metrics.concordance(fit.sample.y, fit.predict()):.3f}",
        "All terms: score chi-squared",
        f"sex {fit.params['sex']:.4f} {fit.bse['sex']:.4f} {fit.tvalues['sex']:.2f}",
        f"{fit.conf_int(0.1).loc['sex', 1]:.4f} {np.exp(fit.params['sex']):.3f}",
    ):
        assert words in text


def test_wald_tests_with_many_events(lung):
    fit = svcr("Surv(time, status) ~ sex + ns(age, 3)", lung, weights=np.full(228, 8))
    slopes, covariance = fit.params[1:], fit.cov_params().iloc[1:, 1:]
    whole = slopes @ np.linalg.solve(covariance, slopes)
    assert f"Wald chi-squared {whole:.2f} on 4 df" in str(fit.summary())
    assert_allclose(fit.pvalues, 2 * stats.norm.sf(fit.tvalues.abs()))
    table, spline = fit.wald_test_terms().table, fit.params[2:]
    statistic = spline @ np.linalg.inv(fit.cov_params().iloc[2:, 2:]) @ spline
    assert_allclose(table["pvalue"], [fit.pvalues["sex"], stats.chi2.sf(statistic, 3)])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"debias": False}, "estimator is biased"),
        ({"C": 0.01}, "shrinks the estimate too much"),
        ({"subset": "time > 750"}, "they need 5 events"),
    ],
)
def test_no_p_value_without_backing(lung, options, why):
    fit = svcr(LUNG, lung, **options)
    assert fit.pvalues[1:].isna().all()
    assert fit.wald_test_terms()["pvalue"].isna().all()
    assert why in " ".join(fit.notes)


@pytest.mark.parametrize("model", [svcr, aft, lambda *data: compare(*data, models=["svcr", "cox"])])
def test_names_stay_text(lung, model):
    name = '=<b>a&b_c%\\x</b>,"d"'
    result = model("Surv(time, status) ~ `" + name + "`", lung.rename(columns={"age": name}))
    summary = result.summary()
    for page in (
        summary.as_html(),
        result._repr_html_(),
        "".join(t.as_html() for t in summary.tables),
    ):
        assert "<b>" not in page
        assert "=&lt;b&gt;a&amp;b_c%" in page
    assert r"=\textless{}b\textgreater{}a\&b\_c\%\textbackslash{}x" in summary.as_latex()
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert "'" + name in cells
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize("gap", ["\r", "\n", "\r\n\r\n"])
def test_a_line_break_in_a_label_stays_text(lung, gap):
    summary = svcr("Surv(time, status) ~ g", lung.assign(g=["a", f"b{gap}=1+1"] * 114)).summary()
    rows = list(csv.reader(io.StringIO(summary.as_csv(), newline="")))
    assert f"g[T.b{gap}=1+1]" in [row[0] for row in rows]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert "\r" not in summary.as_latex() + summary.as_text()


def test_what_is_added_to_a_summary_is_shown(lung):
    summary = svcr(LUNG, lung, debias=False).summary()
    summary.add_extra_txt(["Data of <May>"])
    summary.tables.append(SimpleTable([["kept"]], ["heading"], ["stub"]))
    for page in (summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert all(word in page for word in ("Data of", "kept", "biased"))
    assert "<May>" not in summary.as_html()

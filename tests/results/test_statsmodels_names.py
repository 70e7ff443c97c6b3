import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.iolib.summary2 import summary_col

from svcr_stats import aft, load, svcr
from tests.truths import LUNG


def test_counts_and_criteria(lung, r, tmp_path):
    fit = aft(LUNG, lung)
    assert fit.bic == pytest.approx(r(f"BIC(survreg({LUNG}, lung))").item())
    svcr(LUNG, lung).save(tmp_path / "fit")
    for each in (fit, load(tmp_path / "fit")):
        assert (each.df_model, each.df_resid) == (2, 225)
        assert (each.model.formula, each.model.endog_names) == (LUNG, "time")
        assert each.bic + 2 * each.llf == pytest.approx((each.aic / 2 + each.llf) * np.log(228))
    assert 2 < svcr("Surv(time, status) ~ s(wt.loss) + sex", lung).df_model < 5
    assert np.isnan(svcr(LUNG, lung, kernel="auto").df_model)


def test_f_test(lung):
    for formula in (LUNG, LUNG + " + cluster(inst)"):
        fit = svcr(formula, lung)
        assert fit.f_test("sex").fvalue == pytest.approx(fit.tvalues["sex"] ** 2)
        assert fit.f_test("sex").pvalue == pytest.approx(fit.t_test("sex").pvalue)
    fit = svcr(LUNG, lung)
    slopes, covariance = fit.params[1:], fit.cov_params().iloc[1:, 1:]
    wald, found = slopes @ np.linalg.solve(covariance, slopes), fit.f_test("age = sex = 0")
    assert_allclose([found.fvalue, found.pvalue], [wald / 2, stats.chi2.sf(wald, 2)])
    assert "F test" in str(found)
    with pytest.raises(ValueError, match="not a linear hypothesis"):
        fit.f_test("")


def test_a_predictions_limits(lung, r):
    found = aft(LUNG, lung).get_prediction(lung[:3])
    code = f'predict(survreg({LUNG}, lung), lung[1:3, ], "uquantile", p = 0.5, se.fit = TRUE)'
    centre, se = (np.asarray(part)[:, None] for part in r(code).values())
    assert_allclose(found.conf_int(alpha=0.1), np.exp(centre + se * [-1.644854, 1.644854]), 1e-5)
    assert_allclose(found.conf_int(obs=True), found.summary_frame()[["pi_lower", "pi_upper"]])
    mean = svcr(LUNG, lung).get_prediction(lung[:3], horizon=365)
    assert_allclose(mean.conf_int(), mean.summary_frame()[["ci_lower", "ci_upper"]])
    with pytest.raises(ValueError, match="obs is for the median"):
        mean.conf_int(obs=True)


def test_summary_col(lung):
    fits = [svcr(LUNG, lung), aft("Surv(time, status) ~ sex", lung)]
    table = summary_col(fits, stars=True, info_dict={"N": lambda fit: str(fit.nobs)}).tables[0]
    assert list(table.loc["sex"]) == [f"{fit.params['sex']:.4f}***" for fit in fits]
    assert list(table.loc["N"]) == ["228", "228"]

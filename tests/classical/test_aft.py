import numpy as np
import pytest
from numpy.testing import assert_allclose

from svcr_stats import SVCR, aft, datasets, svcr
from svcr_stats.comparing.registry import cox
from tests.truths import LUNG, mixed_frame

DISTS = ["weibull", "exponential", "lognormal", "loglogistic", "normal", "logistic"]
SURVREG = """
if (!dist %in% c("gaussian", "logistic")) d$lower[d$lower == 0] <- NA
fit <- survreg(
  Surv(lower, upper, type = "interval2") ~ x1 + x2, d, weights = w, dist = dist,
  control = survreg.control(rel.tolerance = 1e-13, maxiter = 200)
)
q <- predict(fit, d[1:3, ], type = "uquantile", p = 0.1, se.fit = TRUE)
list(coef = coef(fit), se = sqrt(diag(vcov(fit))), llf = fit$loglik[2], scale = fit$scale,
     aic = AIC(fit), q = q$fit, q_se = q$se.fit)
"""


def censored(kind):
    data = mixed_frame(300).assign(x2=lambda d: 20_000 + 10 * d.x2, w=np.arange(300) % 3 + 1)
    exact, right, left = data.lower == data.upper, data.upper == np.inf, data.lower == 0
    rows = {
        "right": exact | right,
        "left": exact | left,
        "interval": ~exact & ~right,
        "mixed": exact | True,
    }
    data = data[rows[kind]].replace(np.inf, np.nan)
    return data.replace({"lower": {0: np.nan}}) if kind == "left" else data


@pytest.mark.parametrize("kind", ["right", "left", "interval", "mixed"])
@pytest.mark.parametrize("dist", DISTS)
def test_matches_survreg(r, dist, kind):
    data = censored(kind)
    expected = r(SURVREG, d=data, dist="gaussian" if dist == "normal" else dist)
    fit = aft('Surv(lower, upper, type="interval2") ~ x1 + x2', data, dist, weights="w")
    se = expected["se"].to_numpy()
    assert np.abs((fit.params.to_numpy() - expected["coef"].to_numpy()) / se[:3]).max() < 1e-4
    assert fit.llf == pytest.approx(expected["llf"].item(), abs=1e-5)
    assert fit.aic == pytest.approx(expected["aic"].item(), abs=1e-4)
    assert_allclose(fit.bse, se[:3], rtol=1e-4)
    if dist != "exponential":
        limits = expected["scale"].item() * np.exp(np.array([0, -1, 1]) * 1.959964 * se[3])
        assert_allclose(fit.scale_table().loc["scale"], limits, rtol=1e-4)
    upper = expected["q"].to_numpy() + 1.959964 * expected["q_se"].to_numpy()
    frame = fit.get_prediction(data[:3], q=0.1).summary_frame()
    assert_allclose(frame["ci_upper"], np.exp(upper) if fit.data.log else upper, rtol=1e-4)


@pytest.mark.parametrize("dist", ["weibull", "lognormal"])
def test_clusters_and_offsets_match_survreg(r, lung, dist):
    right = "age + offset(log(sex)) + cluster(inst)"
    code = f"""fit <- survreg(Surv(time, status) ~ {right}, lung, dist = dist)
    list(coef(fit), vcov(fit))"""
    coef, covariance = r(code, dist=dist).values()
    fit = aft(f"Surv(time, status) ~ {right}", lung, dist)
    assert_allclose(fit.params, coef, rtol=1e-5)
    assert_allclose(fit.cov_params(), covariance[:2, :2] * 18 / 17, rtol=1e-4)


def test_cox_matches_coxph(r, lung):
    code = """fit <- coxph(Surv(time, status) ~ age + sex, lung)
    list(coef(fit), summary(survfit(fit, lung[1:3, ], ctype = 1), times = c(100, 400))$surv)"""
    coef, curves = r(code).values()
    fit = cox(LUNG, lung)
    assert_allclose(fit.params, coef, rtol=1e-3)
    assert_allclose(fit.predict_survival(lung[:3], np.array([100, 400])), curves.T, rtol=1e-3)


def test_summary_and_refusals(lung):
    assert "shape" in str(aft(LUNG, lung).summary())
    with pytest.raises(ValueError, match="dist must be one of"):
        aft(LUNG, lung, "gamma")
    with pytest.raises(ValueError, match="2 columns cannot be fitted to 3 subjects"):
        aft(LUNG, lung[:3])
    with pytest.raises(ValueError, match="needs positive values"):
        aft("wt.loss ~ age", lung)


@pytest.mark.filterwarnings("ignore")  # lifelines warns of pandas 3
@pytest.mark.parametrize("dist", ["Weibull", "LogNormal", "LogLogistic"])
def test_matches_lifelines(lung, dist):
    import lifelines

    data = lung[["time", "status", "sex"]]
    peer = getattr(lifelines, f"{dist}AFTFitter")().fit(data, "time", "status")
    fit = aft("Surv(time, status) ~ sex", data, dist)
    assert fit.llf == pytest.approx(peer.log_likelihood_, abs=1e-3)
    assert_allclose(fit.predict(data), peer.predict_median(data), rtol=2e-3)


@pytest.mark.parametrize("case", ["shares", "rare events", "ties and weights"])
def test_cox_has_no_ridge_that_matters(r, lung, case):
    data = lung.assign(w=(1 + np.arange(228) % 3) / (456 if case == "shares" else 1))
    if case == "rare events":
        data = datasets.simulate(50_000, censoring="study_end", censored=0.9989)
        data = data.assign(age=data.x1, sex=data.x2, w=1)
    elif case == "ties and weights":
        data["time"] = data.time // 100 + 1
    expected = r(f"coef(coxph({LUNG}, d, weights = w))", d=data)
    assert_allclose(cox(SVCR.from_formula(LUNG, data, weights="w").sample).params, expected, 1e-4)


@pytest.mark.parametrize("model", [aft, svcr])
def test_no_maximum_and_few_events(lung, model):
    x = np.linspace(-2, 2, 80)
    look = np.exp(x + np.tile([-1, 0.5, -0.3, 2], 20))
    data = {"x": x, "lower": np.where(look < np.exp(x), look, 0)}
    data["upper"] = np.where(data["lower"], np.inf, look)
    separated = model('Surv(lower, upper, type="interval2") ~ x', data)
    few = model(LUNG, lung.assign(status=np.arange(228) < 4))
    for fit, why in ((separated, "no maximum"), (few, "they need 5 events")):
        assert why in " ".join(fit.notes)
        assert fit.pvalues.isna().all()
        assert fit.get_prediction().summary_frame()["ci_lower"].isna().all()
    assert separated.converged == (model is svcr)

"""What is asked of each stored model, through public names alone."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parent
FUNCTIONS = {"cube_root": np.cbrt, "powers": lambda x: np.column_stack([x, x**2 / 100])}


def patients():
    """The first 150 women of the German Breast Cancer Study Group's trial, and made-up columns."""
    data = pd.read_csv(FOLDER / "patients.csv", parse_dates=["start"])
    return data.assign(
        grade=pd.Categorical(data.tgrade, ["I", "II", "III"], ordered=True),
        end=data.start + pd.to_timedelta(data.time, unit="D"),
    )


def new_rows(name):
    if name.startswith("matrix"):
        return pd.DataFrame(np.load(FOLDER / "python" / f"{name}.npy")).rename(
            columns=lambda j: j if "unnamed" in name else f"v{j}"
        )
    rows = patients()[:6]
    if name.startswith("arrays"):
        return rows[["age", "pnodes", "tsize"]].assign(**{"(offset)": rows.tsize / 100})
    return rows


def assert_as_stored(fit, question, found, expected):
    """Limits follow today's method, whose gradient in a spread levels off as the spread does. So
    with a spread they may move, by under a hundredth of their width. Nothing else does."""
    found, expected = np.array(found, float), np.array(expected, float)
    if question.startswith("limits") and len(fit.scale_table()) > 1:
        ends = slice(1, 5) if question.endswith("median") else slice(2, 4)
        width = np.ptp(expected[:, ends], axis=1, keepdims=True)
        is_near = np.abs(found[:, ends] - expected[:, ends]) < 0.01 * width
        found[:, ends] = np.where(is_near, expected[:, ends], found[:, ends])
    assert_allclose(found, expected, rtol=1e-8, atol=1e-14, err_msg=question)


def limits(prediction, alpha=0.05):
    """The columns that every release has given."""
    return prediction.summary_frame(alpha).drop(columns="se", errors="ignore")


def answers(fit, new):
    times = fit.follow_up * np.array([0.1, 0.4, 1.5])
    found = {
        "median": fit.predict(new),
        "link": fit.decision_function(new),
        "quantiles": fit.predict_quantile(new, [0.1, 0.75]),
        "survival": fit.predict_survival(new, times),
        "conditional survival": fit.predict_survival(new, times, given=times[0]),
        "restricted mean": fit.predict_rmst(new),
        "limits of the median": limits(fit.get_prediction(new)),
        "limits of quantiles": limits(fit.get_prediction(new, q=[0.1, 0.75]), 0.1),
        "limits of survival": limits(fit.get_prediction(new, times=times)),
        "facts": [fit.nobs, fit.C, fit.gamma, fit.expected_events, fit.follow_up, fit.converged],
        "certificate": [fit.objective, fit.duality_gap],
    }
    if fit.kernel == "linear":
        found |= {"params": fit.params[:30], "covariance": fit.cov_params().iloc[:30, :30]}
        found |= {"p-values": fit.pvalues[:30], "terms": fit.wald_test_terms()[:30]}
    if fit.tuning is not None:
        found["tuning"] = fit.tuning.drop(columns=["kernel", "term"], errors="ignore")
    if fit.importance is not None:
        found["importance"] = fit.importance
    return {name: np.asarray(value, float).tolist() for name, value in found.items()}

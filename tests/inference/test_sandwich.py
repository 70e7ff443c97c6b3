"""The sandwich against the jackknife, which knows nothing of its formulas."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from svcr_stats import svcr
from svcr_stats.inference import coefficients, sandwich

FORMULA = "Surv(time, status) ~ x1 + x2"
NEW = pd.DataFrame({"x1": [-1.0], "x2": [0.5]})
CASES = {
    "plain": (FORMULA, {}),
    "counts": (FORMULA, {"weights": "copies"}),
    "sampling weights": (FORMULA, {"weights": "share"}),
    "clusters": (FORMULA + " + cluster(centre)", {"weights": "share"}),
    "epsilon": (FORMULA, {"epsilon": 0.5}),
    "spread": (FORMULA, {"spread": "~ x2"}),
    "bent": (FORMULA, {"transform": "learned"}),
}
TOLERANCE = dict.fromkeys(CASES, 0.05) | {"spread": 0.07}


@cache
def patients():
    """Heavily censored, so that the error model matters, and with an effect of each centre."""
    rng, centre = np.random.default_rng(0), np.arange(300) // 3
    x1, x2 = rng.standard_normal(100)[centre], rng.standard_normal(300)
    time = np.exp(
        x1 - 0.5 * x2 + 0.7 * (rng.standard_normal(100)[centre] + rng.standard_normal(300))
    )
    columns = {"x1": x1, "x2": x2, "centre": centre, "time": np.minimum(time, 0.8)}
    weights = {"copies": rng.integers(1, 4, 300), "share": rng.uniform(0.3, 3, 300)}
    return pd.DataFrame(columns | weights | {"status": time < 0.8})


def fitted(case, data):
    formula, options = CASES[case]
    return svcr(formula, data, **{"transform": "log", "spread": "constant"} | options)


def estimates(fit):
    alive = fit.predict_survival(NEW, 0.2).iloc[0, 0]
    return [*fit.params, np.log(alive / (1 - alive))]


def standard_errors(fit):
    alive, se = fit.get_prediction(NEW, times=0.2, given=0).summary_frame().iloc[0][1:3]
    return np.array([*fit.bse, se / (alive * (1 - alive))])


@cache
def jackknife(case):
    data = patients()
    if case == "counts":  # a subject is one of a row's copies
        samples = [data.assign(copies=data.copies - (data.index == k)) for k in data.index]
    else:
        unit = data.centre if case == "clusters" else data.index
        samples = [data[unit != k] for k in np.unique(unit)]
    counts = data.copies.to_numpy() if case == "counts" else np.ones(len(samples))
    found = np.array([estimates(fitted(case, sample)) for sample in samples])
    spread = counts @ (found - np.average(found, axis=0, weights=counts)) ** 2
    return np.sqrt(spread * (1 - 1 / counts.sum()))


def agrees(case):
    ratios = standard_errors(fitted(case, patients())) / jackknife(case)
    return bool(np.all(np.abs(ratios - 1) < TOLERANCE[case]))


@pytest.mark.parametrize("case", CASES)
def test_against_the_jackknife(case, monkeypatch):
    """And the same check fails for each of three faults, so it has the power to find them."""
    assert agrees(case)

    for factor in (0.8, 1.25):

        def scaled(*args, factor=factor, **options):
            right = sandwich.stacked_sandwich(*args, **options)
            return replace(right, covariance=right.covariance * factor**2)

        with monkeypatch.context() as patch:
            patch.setattr(coefficients, "stacked_sandwich", scaled)
            assert not agrees(case)

    def without_the_error_model(*args):
        right = sandwich.averaged_equation(*args)
        return replace(right, sensitivity=0 * right.sensitivity)

    monkeypatch.setattr(coefficients, "averaged_equation", without_the_error_model)
    assert not agrees(case)

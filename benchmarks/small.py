"""Tests and limits in studies with few events.

    python -m benchmarks.small [STUDY ...] [--runs N]

Tables are printed as by `benchmarks.simulation`. Runs with under five events have no test, and are
left out.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.figures import Figure, Row, main, repeat
from svcr_stats import aft, svcr

ERRORS = {"weibull": stats.gumbel_l, "lognormal": stats.norm}
SCALE, EFFECT = 0.7, 0.5
DESIGNS = (
    "a tenth treated",
    "censoring by arm",
    "two events a column",
    "none censored",
    "late entry",
    "clusters of four",
    "sampling weights",
    "strata",
)


def _study(seed: int, design: str, events: int, effect: float) -> tuple[str, pd.DataFrame, Row]:
    """It ends at that many events, which is a fifth of the subjects unless none are censored."""
    rng, n = np.random.default_rng(seed), events * (1 if design == "none censored" else 5)
    arm = rng.permutation(n) < n / (10 if design == "a tenth treated" else 2)
    errors = ERRORS[("weibull", "lognormal")[seed % 2]].rvs(size=n, random_state=rng)
    data, terms, options = pd.DataFrame(index=range(n)), ["arm"], {}
    location, end, entry = np.zeros(n), np.full(n, np.inf), np.zeros(n)
    if design == "censoring by arm":
        end = rng.exponential(np.where(arm, 0.4, 4))
    elif design == "two events a column":
        X = rng.standard_normal((n, events // 2 - 1))
        arm, location = rng.random(n) < stats.logistic.cdf(X[:, 0]), 0.5 * X[:, 0] + 0.3 * X[:, 1]
        data = pd.DataFrame(X).add_prefix("x")
        terms += list(data)
    elif design == "late entry":
        entry = rng.uniform(0, np.where(arm, 0.3, 0.15))
    elif design == "clusters of four":
        data["site"] = site = np.arange(n) // 4
        arm, location = site % 2 == 1, 0.5 * rng.standard_normal(n)[site]
        terms.append("cluster(site)")
    elif design == "sampling weights":
        options = {"weights": rng.lognormal(0, 0.5, n), "weight_type": "sampling"}
    elif design == "strata":
        data["site"] = site = np.arange(n) // 5
        location = 0.5 * rng.standard_normal(n)[site]
        arm = rng.random(n) < stats.logistic.cdf(2 * location)
        terms.append("strata(site)")
    time = np.exp(location + effect * arm + SCALE * errors)
    seen = np.sort(time[(entry < time) & (time < end)])
    end = np.minimum(end, seen[:events][-1])
    data = data.assign(arm=1 * arm, time=np.minimum(time, end), status=time <= end, entry=entry)
    response = "Surv(entry, time, status)" if entry.any() else "Surv(time, status)"
    return f"{response} ~ {' + '.join(terms)}", data[data["time"] > entry], options


def _tested(seed: int, design: str, events: int) -> Row:
    formula, data, options = _study(seed, design, events, 0)
    null = svcr(formula, data, **options)
    formula, data, options = _study(seed, design, events, EFFECT)
    fit = svcr(formula, data, **options)
    low, high = fit.conf_int().loc["arm"]
    return {
        "p": null.pvalues["arm"],
        "covers": np.nan if np.isnan(low) else float(low <= EFFECT <= high),
        "effect": fit.pvalues["arm"],
        "wald": float(abs(fit.tvalues["arm"]) > 1.96),
    }


def slope_cell(design: str, events: int, runs: int, jobs: int = -1) -> Row:
    found = repeat(_tested, runs, design, events, jobs=jobs).dropna()
    return {
        "design": design,
        "events": events,
        "tested": Figure(len(found) / runs, percent=True),
        "size": Figure(found["p"] < 0.05, high=0.075, percent=True),
        "coverage": Figure(found["covers"], 0.92, 0.99, percent=True),
        "power": Figure(found["effect"] < 0.05, percent=True),
        "Wald's power": Figure(found["wald"], percent=True),
    }


def slopes(runs: int) -> Iterator[Row]:
    for design, events in product(DESIGNS, (8, 20, 60)):
        is_slow = design in DESIGNS[3:] or (design, events) == (DESIGNS[2], 60)
        yield slope_cell(design, events, runs // (3 if is_slow else 1))


def _rare(seed: int, expected: float) -> Row:
    rng, n = np.random.default_rng(seed), 1000
    time, end = rng.weibull(1.4, n), np.log(1.25) ** (1 / 1.4)
    level = np.where(np.arange(n) < 5 * expected, "rare", rng.choice(["a", "b"], n))
    data = pd.DataFrame({"time": np.minimum(time, end), "status": time < end, "level": level})
    fit = svcr("Surv(time, status) ~ level", data)
    return {"level": fit.pvalues.iloc[-1], "factor": fit.wald_test_terms()["pvalue"].item()}


def rare_cell(expected: float, runs: int, jobs: int = -1) -> Row:
    found = repeat(_rare, runs, expected, jobs=jobs)
    return {
        "events expected in the level": expected,
        "its test rejects": Figure(found["level"] < 0.05, high=0.075, percent=True),
        "at 1%": Figure(found["level"] < 0.01, high=0.02, percent=True),
        "the factor's": Figure(found["factor"] < 0.05, high=0.075, percent=True),
    }


def rare(runs: int) -> Iterator[Row]:
    return (rare_cell(expected, runs) for expected in (0.2, 0.6, 2, 5, 20))


def _lives(seed: int, family: str, failures: int, units: int) -> Row:
    errors = ERRORS[family](0, SCALE)
    time = np.sort(np.exp(errors.rvs(units, random_state=np.random.default_rng(seed))))
    end = time[failures - 1]
    data = pd.DataFrame({"time": np.minimum(time, end), "status": time <= end})
    shares, row, formula = np.array([0.01, 0.1]), {}, "Surv(time, status) ~ 1"
    lives = np.exp(errors.ppf(shares))
    fits: dict[str, Any] = {"svcr": svcr(formula, data), "aft": aft(formula, data, family)}
    for name, fit in fits.items():
        limits = fit.get_prediction(data[:1], q=shares).conf_int()
        low, high = fit.get_prediction(data[:1], times=lives[1]).conf_int()[0]
        row |= {
            (name, "1% life"): limits[0, 0] > lives[0],
            (name, "10% life"): limits[1, 0] > lives[1],
            (name, "survival"): low <= 0.9 <= high,
            (name, "ratio"): np.log(lives[0] / limits[0, 0]),
        }
    return row


def lives_cell(family: str, failures: int, units: int, runs: int, jobs: int = -1) -> Row:
    found = repeat(_lives, runs, family, failures, units, jobs=jobs)
    row: Row = {"lives": family, "failures": f"{failures} of {units}"}
    for name in ("svcr", "aft"):
        row |= {
            f"{name}: 1% life": Figure(found[name, "1% life"], high=0.06, percent=True),
            f"{name}: 10% life": Figure(found[name, "10% life"], high=0.06, percent=True),
            f"{name}: survival": Figure(found[name, "survival"], percent=True),
            f"{name}: truth over limit": f"{np.exp(found[name, 'ratio'].median()):.1f}",
        }
    return row


def lives(runs: int) -> Iterator[Row]:
    sizes = (8, 8), (8, 30), (8, 200), (12, 30), (20, 20), (20, 60)
    for family, (failures, units) in product(ERRORS, sizes):
        yield lives_cell(family, failures, units, runs)


STUDIES = {study.__name__: study for study in (slopes, rare, lives)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=600)

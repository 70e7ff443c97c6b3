"""Limits and tests that every kind of fit shares, against known truths.

    python -m benchmarks.kinds [STUDY ...] [--runs N]

Lives are Weibull's, which the error model cannot fit exactly. Tables are printed as by
`benchmarks.simulation`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from benchmarks.figures import Figure, Row, covers, main, repeat
from svcr_stats import aft, anova, pool, svcr

SHAPE, ONE = 1.5, "Surv(time, status) ~ arm + x"
CAUSES = 'Surv(time, cause, censored="0") ~ '
SOMEONE = {"arm": 1, "x": 0.5}
MODELS: dict[str, Callable[..., Any]] = {"svcr": svcr, "aft": aft}


def scale(arm: Any, x: Any) -> Any:
    return np.exp(0.4 * arm - 0.5 * x)


def study(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """x confounds the arm, and about a third are censored. Each event has one of two causes."""
    x = rng.normal(size=n)
    arm = 1 * (rng.random(n) < 1 / (1 + np.exp(-x)))
    life, end = scale(arm, x) * rng.weibull(SHAPE, n), rng.uniform(0, 4, n)
    cause = (life <= end) * rng.integers(1, 3, n)
    columns = {"time": np.minimum(life, end), "status": life <= end, "cause": cause.astype(str)}
    return pd.DataFrame(columns | {"arm": arm, "x": x})


def holds(limits: Any, truth: float) -> bool:
    low, high = np.ravel(limits)
    return bool(low <= truth <= high)


def _conditional(seed: int, model: str, n: int) -> Row:
    data, own = study(np.random.default_rng(seed), n), scale(**SOMEONE)
    fit = svcr(CAUSES + "arm + x", data) if model == "two causes" else MODELS[model](ONE, data)
    before, within = (0.5 / own) ** SHAPE, (1 / own) ** SHAPE - (0.5 / own) ** SHAPE
    asked = {
        "risk from 0": ({"within": 0.3}, -np.expm1(-((0.3 / own) ** SHAPE))),
        "risk from 0.5": ({"within": 0.5, "given": 0.5}, -np.expm1(-within)),
        "median from 0.5": ({"q": 0.5, "given": 0.5}, own * (before + np.log(2)) ** (1 / SHAPE)),
        "hazard": ({"times": 1, "quantity": "hazard"}, SHAPE / own**SHAPE),
    }
    return {
        name: holds(fit.get_prediction(SOMEONE, **how).conf_int(), truth)
        for name, (how, truth) in asked.items()
    }


def conditional(runs: int) -> Iterator[Row]:
    for model in (*MODELS, "two causes"):
        for n in (30, 100, 400):
            found = repeat(_conditional, runs, model, n)
            yield {"fit": model, "n": n, **{name: covers(found[name]) for name in found}}


def true_quantile(arm: int, q: float) -> float:
    x, weights = np.polynomial.hermite_e.hermegauss(40)
    return brentq(
        lambda t: np.average(-np.expm1(-((t / scale(arm, x)) ** SHAPE)), weights=weights) - q,
        1e-3,
        9,
    )


def _standardised(seed: int, n: int) -> Row:
    effect = svcr(ONE, study(np.random.default_rng(seed), n)).marginal("arm", q=[0.25, 0.5])
    levels, changes, row = effect.estimates, effect.contrasts(), {}
    for k, q in enumerate((0.25, 0.5)):
        untreated, treated = true_quantile(0, q), true_quantile(1, q)
        row[f"{q:.0%}: treated"] = holds(levels[["ci_lower", "ci_upper"]].iloc[2 + k], treated)
        row[f"{q:.0%}: difference"] = holds(
            changes[["ci_lower", "ci_upper"]].iloc[k], treated - untreated
        )
    return row | {"power": changes["p"].iloc[1] < 0.05}


def standardised(runs: int) -> Iterator[Row]:
    for n in (100, 400, 2000):
        power = (found := repeat(_standardised, runs, n)).pop("power")
        yield {"n": n, **{c: covers(found[c]) for c in found}, "power": Figure(power, percent=True)}


def _imputed(seed: int, n: int) -> Row:
    """Two fifths of x are missing, and are drawn from a normal regression on a noisy copy of it and
    the outcome, which is fitted to a bootstrap sample."""
    rng = np.random.default_rng(seed)
    data, is_missing, fits = study(rng, n), rng.random(n) < 0.4, []
    hazard = (data["time"] / np.exp(0.4 * data["arm"])) ** SHAPE
    Z = np.column_stack(
        [
            np.ones(n),
            data["x"] + rng.normal(size=n),
            data[["arm", "status"]],
            hazard,
            np.log(hazard),
        ]
    ).astype(float)
    for _ in range(10):
        rows = rng.choice(np.flatnonzero(~is_missing), np.sum(~is_missing))
        slopes, squares = np.linalg.lstsq(Z[rows], data["x"][rows])[:2]
        drawn = Z @ slopes + np.sqrt(squares / len(rows)) * rng.normal(size=n)
        fits.append(svcr(ONE, data.assign(x=data["x"].mask(is_missing, drawn))))
    someone, own = {"arm": 1, "x": 1.5}, scale(1, 1.5)
    return {
        "survival": holds(
            pool(fits).get_prediction(someone, times=0.6).conf_int(),
            np.exp(-((0.6 / own) ** SHAPE)),
        ),
        "median": holds(
            pool(fits).get_prediction(someone).conf_int(), own * np.log(2) ** (1 / SHAPE)
        ),
        "one copy's median": holds(
            fits[0].get_prediction(someone).conf_int(), own * np.log(2) ** (1 / SHAPE)
        ),
    }


def imputed(runs: int) -> Iterator[Row]:
    for n in (100, 400):
        single = (found := repeat(_imputed, runs // 2, n)).pop("one copy's median")
        yield {
            "n": n,
            **{c: covers(found[c]) for c in found},
            "one copy's median": Figure(single, percent=True),
        }


def _clustered(seed: int, treated: int) -> Row:
    rng, site = np.random.default_rng(seed), np.arange(600) // 15
    life = np.exp(0.4 * (site < treated) + 0.5 * rng.normal(size=40)[site]) * rng.weibull(
        SHAPE, 600
    )
    fit = svcr(
        "Surv(time) ~ arm + cluster(site)",
        {"time": life, "arm": 1 * (site < treated), "site": site},
    )
    return {f"{1 - a:.0%}": holds(fit.conf_int(a).loc["arm"], 0.4) for a in (0.5, 0.2, 0.05, 0.01)}


def clustered(runs: int) -> Iterator[Row]:
    for treated in (4, 8, 20):
        found = repeat(_clustered, 2 * runs, treated)
        yield {"treated of 40 sites": treated, **{c: Figure(found[c], percent=True) for c in found}}


def _tests(seed: int, is_null: bool) -> Row:
    rng = np.random.default_rng(seed)
    data = study(rng, 400).assign(z=rng.normal(size=400))
    # Under the alternative z decides the cause and no more, and the arm doubles the shape.
    first = rng.random(400) < 1 / (1 + np.exp(-0.4 * data["z"] * (not is_null)))
    risks = data.assign(cause=(data["status"] * (2 - first)).astype(str))
    smaller, larger = (svcr(CAUSES + right, risks) for right in ("arm + x", "arm + x + z"))
    errors = rng.weibull(SHAPE * (1 + 0.6 * data["arm"] * (not is_null)))
    lives = data.assign(time=scale(data["arm"], data["x"]) * errors, status=True)
    return {
        "`anova` of two causes": anova(smaller, larger)["pvalue"].iloc[1] < 0.05,
        "one slope for both": larger.t_test("1: z = 2: z").pvalue < 0.05,
        "`test_constancy` of a log-normal `aft`": aft(ONE, lives, "lognormal").test_constancy()[
            "p"
        ]["arm"]
        < 0.05,
    }


def tests(runs: int) -> Iterator[Row]:
    null, other = (repeat(_tests, runs, is_null) for is_null in (True, False))
    for name in null:
        yield {
            "test": name,
            "size": Figure(null[name], high=0.075, percent=True),
            "power": Figure(other[name], percent=True),
        }


STUDIES = {each.__name__: each for each in (conditional, standardised, imputed, clustered, tests)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=400)

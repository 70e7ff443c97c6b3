"""From a fit to a decision: forecasts and rankings of fleets, and held-out validation.

    python -m benchmarks.fleets [STUDY ...] [--runs N]

Tables are printed as by `benchmarks.simulation`.
"""

import time
import tracemalloc
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, stats

from benchmarks.figures import Figure, Row, main, near, repeat
from svcr_stats import Surv, datasets, metrics, svcr

UNITS, WATCHED, OLDEST, TOP = 20_000, 5, 25, 500  # watched for five years, from ages up to 25
AGES = np.linspace(0, OLDEST + WATCHED + 2, 6401)
# Cumulative hazards, up to a factor.
HAZARDS = {
    "wear-out": (AGES / 20) ** 3,
    "constant": AGES / 20,
    "bathtub": 0.15 * (1 - np.exp(-AGES / 0.8)) + AGES / 100 + 0.3 * (AGES / 22) ** 5,
}
FORMULA = "Surv(entry, age, failed) ~ load + coastal + noise"
SITE_SD = 0.5  # of the log hazard


def _units(rng: np.random.Generator, n: int, sites: int) -> pd.DataFrame:
    """With each unit's true multiple of the hazard. New ones are installed all along."""
    load, noise = rng.standard_normal((2, n))
    coastal, site = rng.random(n) < 0.3, rng.integers(max(sites, 1), size=n)
    shared = SITE_SD * rng.standard_normal(sites)[site] if sites else 0
    installed = rng.uniform(-OLDEST, WATCHED, n)
    columns = {"load": load, "coastal": coastal, "noise": noise, "site": site}
    ages = {"entry": np.maximum(-installed, 0), "end": WATCHED - installed}
    return pd.DataFrame(columns | ages | {"multiple": np.exp(0.6 * load + 0.7 * coastal + shared)})


def _exposure(shape: str, start: pd.Series, end: pd.Series) -> np.ndarray:
    return np.interp(end, AGES, HAZARDS[shape]) - np.interp(start, AGES, HAZARDS[shape])


def fleet(seed: int, shape: str, share: float, n: int = UNITS, sites: int = 0) -> pd.DataFrame:
    """A `share` fails while it is watched. ``risk`` is the true one for the year after."""
    rng = np.random.default_rng(seed)
    units = _units(rng, n, sites)
    exposure = units["multiple"].to_numpy() * _exposure(shape, units["entry"], units["end"])
    factor = optimize.brentq(lambda k: -np.expm1(-k * exposure).mean() - share, 1e-6, 10)
    rate = factor * units["multiple"]
    reached = np.interp(units["entry"], AGES, HAZARDS[shape]) + rng.exponential(size=n) / rate
    life = np.interp(reached, HAZARDS[shape], AGES)
    risk = -np.expm1(-rate * _exposure(shape, units["end"], units["end"] + 1))
    outcomes = {"age": np.minimum(life, units["end"]), "failed": life <= units["end"]}
    return units.assign(**outcomes, risk=risk, fails_next=life <= units["end"] + 1)


def _forecast(seed: int, shape: str, share: float) -> Row:
    records = fleet(seed, shape, share)
    fit, units = svcr(FORMULA, records), records[~records["failed"]]
    found = fit.forecast(units, within=1, given="age").table.iloc[0]
    mean, top = units["risk"].sum(), fit.predict_risk(units, within=1, given="age").nlargest(TOP)
    return {
        "expected": found["expected"] / mean,
        "limits": found["ci_lower"] <= mean <= found["ci_upper"],
        "interval": found["pi_lower"] <= units["fails_next"].sum() <= found["pi_upper"],
        "width": (found["pi_upper"] - found["pi_lower"])
        / np.ptp(stats.poisson.interval(0.95, mean)),
        "top": units["risk"][top.index].sum() / units["risk"].nlargest(TOP).sum(),
    }


def forecast_cell(shape: str, share: float, runs: int, jobs: int = -1) -> Row:
    found = repeat(_forecast, runs, shape, share, jobs=jobs)
    return {
        "hazard": shape,
        "failed": f"{share:.1%}",
        "expected / true": Figure(found["expected"]),
        "limits cover": Figure(found["limits"], percent=True),
        "interval covers": Figure(found["interval"], 0.91, 0.98, percent=True),
        "width / Poisson's": Figure(found["width"], high=1.5),
        f"top {TOP}": Figure(found["top"], low=0.9, percent=True),
    }


def forecasts(runs: int) -> Iterator[Row]:
    return (forecast_cell(*cell, runs) for cell in product(HAZARDS, (0.005, 0.05)))


def _at_sites(seed: int) -> Row:
    """The fit sees 50 of the 60 sites."""
    records = fleet(seed, "wear-out", 0.1, 12_000, sites=60)
    fit = svcr(FORMULA + " + frailty(site)", records[records["site"] < 50])
    units, found = records[~records["failed"]], {}
    for name, rows in (("known", units[units["site"] < 50]), ("new", units[units["site"] >= 50])):
        made = fit.forecast(rows, within=1, given="age", by="site")
        counts = rows.groupby("site")["fails_next"].sum().to_numpy()
        for whose, table, count in (
            ("all", made.total, counts.sum()),
            ("each", made.table, counts),
        ):
            found[name, whose] = np.mean(
                (table["pi_lower"] <= count) & (count <= table["pi_upper"])
            )
        apart = fit.forecast(rows.assign(site=np.nan), within=1, given="age").table.iloc[0]
        found[name, "apart"] = apart["pi_lower"] <= counts.sum() <= apart["pi_upper"]
    return found


def sites_cell(runs: int, jobs: int = -1) -> Row:
    found = repeat(_at_sites, runs, jobs=jobs)
    return {
        "50 known sites": Figure(found["known", "all"], 0.91, 0.98, percent=True),
        "each of them": Figure(found["known", "each"], 0.91, percent=True),
        "10 new sites": Figure(found["new", "all"], 0.91, 0.98, percent=True),
        "each new one": Figure(found["new", "each"], 0.91, percent=True),
        "new sites, not named": Figure(found["new", "apart"], percent=True),
    }


def sites(runs: int) -> Iterator[Row]:
    yield sites_cell(runs // 2)


def size(runs: int) -> Iterator[Row]:
    """A million units. Memory is traced in a second call, since tracing slows it."""
    for name, extra, groups in (("lines", "", 0), ("1,000 sites", " + frailty(site)", 1000)):
        units, start = fleet(0, "bathtub", 0.02, 10**6, groups), time.perf_counter()
        fit = svcr(FORMULA + extra, units)
        fitted = time.perf_counter()

        def decide(fit: object = fit, units: pd.DataFrame = units) -> None:
            fit.predict_risk(units, within=1, given="age")
            fit.forecast(units, within=1, given="age")

        decide()
        seconds = time.perf_counter() - fitted
        tracemalloc.start()
        decide()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {
            "model": name,
            "fit, s": f"{fitted - start:.1f}",
            "risks and forecast, s": f"{seconds:.1f}",
            "ratio": Figure(seconds / (fitted - start), high=1),
            "GB": Figure(peak / 1e9, high=1),
        }


# Rows, columns of noise, and the kernel.
OVERFITS = {"lines": (200, 15, "linear"), '"auto"': (200, 8, "auto"), "RBF": (200, 8, "rbf")}


def _held_out(seed: int, design: str) -> Row:
    n, noise, kernel = OVERFITS[design]
    data = datasets.simulate(n + 5000, censoring="random", censored=0.4, nonlinear=True, seed=seed)
    columns = np.random.default_rng(seed + 10**6).standard_normal((noise, len(data)))
    data = data.filter(regex="^(x|time|status)").assign(
        **{f"z{k}": z for k, z in enumerate(columns)}
    )
    fit, new = svcr("Surv(time, status) ~ .", data[:n], kernel=kernel), data[n:]
    true = metrics.concordance(Surv(new["time"], new["status"]), fit.decision_function(new))
    own, held = (fit.validate(cv=cv).table.loc["concordance"] for cv in (None, 10))
    return {
        "true": true,
        "own": own["estimate"] - true,
        "held": held["estimate"] - true,
        "covers": held["ci_lower"] <= true <= held["ci_upper"],
    }


def held_out_cell(design: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_held_out, runs, design, jobs=jobs)
    return {
        "model": design,
        "on new subjects": Figure(found["true"]),
        "fitted rows, less that": Figure(found["own"], low=0.03),
        "cv=10, less that": near(found["held"], 0, 0.01),
        "its limits cover": Figure(found["covers"], percent=True),
    }


def held_out(runs: int) -> Iterator[Row]:
    return (held_out_cell(name, runs // (8 if name == "RBF" else 2)) for name in OVERFITS)


STUDIES = {study.__name__: study for study in (forecasts, sites, size, held_out)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=400)

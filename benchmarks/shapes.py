"""What the error model's shape decides: means, proportional hazards, spreads and rounding.

    python -m benchmarks.shapes [STUDY ...] [--runs N]

Tables are printed as by `benchmarks.simulation`.
"""

import warnings
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.figures import Figure, Row, main, repeat
from benchmarks.kinds import holds
from svcr_stats import ExtrapolationWarning, aft, svcr

LIVES = {
    "exponential": stats.expon(),
    "Weibull 0.7": stats.weibull_min(0.7),
    "Weibull 3": stats.weibull_min(3),
    "gamma 2": stats.gamma(2),
    "log-normal 0.5": stats.lognorm(0.5),
    "log-normal 1": stats.lognorm(1),
}
NO_MEAN = {"log-logistic 0.8": stats.fisk(0.8), "Lomax 0.9": stats.lomax(0.9)}
ANYONE = pd.DataFrame(index=[0])


def at_least(values: pd.Series, share: float) -> Figure:
    return Figure(values, low=share, percent=True)


def _mean(seed: int, name: str, n: int) -> Row:
    """Forty lives are all seen. Of more, half are censored, by times of the same distribution."""
    rng, life = np.random.default_rng(seed), (LIVES | NO_MEAN)[name]
    times, ends = life.rvs(n, rng), life.rvs(n, rng) if n > 40 else np.inf
    fit = svcr("Surv(time, status) ~ 1", {"time": np.minimum(times, ends), "status": times <= ends})
    found = fit.get_prediction(ANYONE, quantity="mean").summary_frame().iloc[0]
    with warnings.catch_warnings(record=True, action="always", category=ExtrapolationWarning) as w:
        ratio = fit.predict_mean(ANYONE).item() / life.mean()
    is_covered = holds(found[["ci_lower", "ci_upper"]], life.mean())
    return {"ratio": ratio, "covers": is_covered, "marked": found["extrapolated"] and bool(w)}


def means(runs: int) -> Iterator[Row]:
    for (n, within), name in product([(40, 0.1), (2000, 0.25)], LIVES):
        found = repeat(_mean, runs, name, n)
        ratio = Figure([found["ratio"].median()], 1 - within, 1 + within)
        yield {"lives": name, "n": n, "ratio": ratio, "covers": at_least(found["covers"], 0.9)}


def endless(runs: int) -> Iterator[Row]:
    for n, name in product([40, 2000], NO_MEAN):
        marked = repeat(_mean, runs, name, n)["marked"]
        yield {"lives": name, "n": n, "marked": at_least(marked, 0.9)}


GRID = np.linspace(0, 30, 30_001)
BASELINES = {
    "bathtub": 0.25 * -np.expm1(-6 * GRID) + 0.02 * GRID + (GRID / 6) ** 4,
    "Gompertz": 0.05 * np.expm1(0.5 * GRID),
}


def _hazards(seed: int, baseline: str, events: int) -> Row:
    """A treated subject's cumulative hazard over a like one's, when 5% and 95% of the events have
    come. The hazard ratio is 2, and a covariate has one of e for each standard deviation."""
    rng, n = np.random.default_rng(seed), int(1.5 * events)
    arm, x, ends = rng.integers(0, 2, n), rng.normal(size=n), rng.uniform(2, 10, n)
    times = np.interp(rng.exponential(size=n) / 2.0**arm / np.exp(x), BASELINES[baseline], GRID)
    data = {"time": np.minimum(times, ends) + 1e-6, "status": times <= ends, "arm": arm, "x": x}
    fit, at = svcr("Surv(time, status) ~ arm + x", data), times[times <= ends]
    found = fit.predict_cumulative_hazard({"arm": [0, 1], "x": 0}, np.quantile(at, [0.05, 0.95]))
    early, late = found.iloc[1] / found.iloc[0] / 2
    return {"early": early, "late": late, "named": "proportional hazards (" in str(fit.summary())}


def hazards(runs: int) -> Iterator[Row]:
    for baseline in BASELINES:
        found, row = repeat(_hazards, runs // 10, baseline, 5000), dict[str, Figure]()
        for when in ("early", "late"):
            row[f"{when}: ratio over the truth"] = Figure(found[when], 0.95, 1.05)
            row[f"{when}: within 5%"] = Figure(abs(found[when] - 1) < 0.05, percent=True)
        yield {"baseline": baseline, **row, "named": Figure(found["named"], percent=True)}


ERRORS = {"normal": stats.norm(), "extreme": stats.gumbel_l(-np.log(np.log(2)))}


def _spread(seed: int, errors: str, n: int, ratio: float, effect: float) -> Row:
    """All are censored at one time, by which 30% have had the event."""
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    times = np.exp(effect * arm + ratio**arm * ERRORS[errors].rvs(n, rng))
    end, arms = np.quantile(times, 0.3), {"arm": [0, 1]}
    data = {"time": np.minimum(times, end), "status": times <= end, "arm": arm}
    fit = svcr("Surv(time, status) ~ arm", data)
    limits = fit.get_prediction(arms).conf_int()
    standardised = fit.marginal("arm", q=0.5).estimates[["ci_lower", "ci_upper"]].to_numpy()
    row = {f"arm {k}": holds(limits[k], np.exp(effect * k)) for k in (0, 1)}
    row["marginal"] = np.mean([holds(standardised[k], np.exp(effect * k)) for k in (0, 1)])
    inside = fit.get_prediction(arms, times=[end / 3, 0.99 * end]).conf_int()
    return row | {"width": np.diff(inside).mean(), "rejects": fit.pvalues["arm"] < 0.05}


def spreads(runs: int) -> Iterator[Row]:
    for errors, n in product(ERRORS, [200, 600, 2000]):
        found = repeat(_spread, runs, errors, n, 1.5, 0.0)
        covered = {name: at_least(found[name], 0.88) for name in ("arm 0", "arm 1", "marginal")}
        yield {"errors": errors, "n": n, **covered}


def one_spread(runs: int) -> Iterator[Row]:
    for errors, n in product(ERRORS, [200, 600, 2000]):
        found = repeat(_spread, runs, errors, n, 1.0, 6 / np.sqrt(n))
        figures = {"width": Figure(100 * found["width"]), "covers": at_least(found["arm 0"], 0.88)}
        yield {"errors": errors, "n": n, **figures, "power": Figure(found["rejects"], percent=True)}


ROUNDED = {
    "Weibull 1.5, scale 3": stats.weibull_min(1.5, scale=3),
    "exponential, mean 12": stats.expon(scale=12),
    "gamma 2, mean 3": stats.gamma(2, scale=1.5),
    "log-normal 1, median 2": stats.lognorm(1, scale=2),
}
WAYS = {"down": np.floor, "nearest": np.round}


def _rounded(seed: int, name: str, way: str, n: int) -> Row:
    """A third or so are censored, at times that are rounded in the same way."""
    rng, life = np.random.default_rng(seed), ROUNDED[name]
    x = rng.integers(0, 2, n)
    times, ends = life.rvs(n, rng) * 1.4**x, rng.uniform(0, 5 * life.median(), n)
    data = {"time": WAYS[way](np.minimum(times, ends)), "status": times <= ends, "x": x}
    fits = {"auto": svcr("Surv(time, status) ~ x", data)}
    fits["as given"] = fits["auto"].fit(rounding=way)
    family = {"Wei": "weibull", "exp": "weibull", "log": "lognormal"}.get(name[:3])
    fits |= {"aft": aft("Surv(time, status) ~ x", data, family)} if family else {}
    row = {k: holds(f.get_prediction({"x": 0}).conf_int(), life.median()) for k, f in fits.items()}
    return row | {"slope": holds(fits["auto"].conf_int().loc["x"], np.log(1.4))}


def rounding(runs: int) -> Iterator[Row]:
    for name, way, n in product(ROUNDED, WAYS, [300, 1500]):
        found = repeat(_rounded, runs // 2, name, way, n)
        row = {
            c: at_least(found[c], 0.88) if c in found else "" for c in ("auto", "as given", "aft")
        }
        yield {"lives": name, "way": way, "n": n, **row, "slope": at_least(found["slope"], 0.88)}


STUDIES = {f.__name__: f for f in (means, endless, hazards, spreads, one_spread, rounding)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=400)

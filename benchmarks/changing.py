"""Effects that change with time: standardised curves, hazards, and the test of constancy.

    python -m benchmarks.changing [STUDY ...] [--runs N]

It needs R. Tables are printed as by `benchmarks.simulation`.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

import r_bridge
from benchmarks.figures import Figure, Row, main, near, repeat
from svcr_stats import datasets, svcr
from svcr_stats.metrics.nonparametric import turnbull
from svcr_stats.samples.bounds import Bounds

MONTHS = np.linspace(0, 60, 6001)
_MIDDLES = MONTHS[1:] - 0.005
BASELINES = {
    "constant": 0.05 + 0 * _MIDDLES,
    "weibull": 1.5 / 20 * (_MIDDLES / 20) ** 0.5,
    "bathtub": 0.12 * np.exp(-_MIDDLES / 1.5) + 0.015 + 0.1 * (_MIDDLES / 36) ** 3,
    "plateau": 0.1 * np.exp(-_MIDDLES / 8),
}
HAZARD_RATIOS = {
    "constant": 0.6 + 0 * _MIDDLES,
    "delayed": np.where(_MIDDLES < 6, 1, 0.5),
    "fading": 1 - 0.7 * np.exp(-_MIDDLES / 10),
    "crossing": np.where(_MIDDLES < 6, 1.8, 0.55),
    "none": 1 + 0 * _MIDDLES,
}
TIMES, HORIZON, PATIENTS = np.array([3.0, 9, 15, 24]), 24, 400
CONFOUNDER = 0.6  # its log hazard ratio, for a standard deviation
FORMULAS = {"right": "Surv(time, status)", "interval": 'Surv(lower, upper, type="interval2")'}


def trial(
    seed: int, effect: str, baseline: str = "constant", confounder: float = 0, n: int = PATIENTS
) -> pd.DataFrame:
    """Followed for 18 to 36 months. The bounds come from visits about every three."""
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, n))
    arm = rng.random(n) < stats.logistic.cdf(x) if confounder else np.arange(n) % 2 == 1
    exposure = rng.exponential(size=n) * np.exp(-confounder * x)
    times = [np.interp(exposure, each, MONTHS) for each in _cumulative(effect, baseline)]
    time, end = np.where(arm, times[1], times[0]), rng.uniform(18, 36, n)
    visits = np.cumsum(rng.uniform(1.5, 4.5, (n, 24)), axis=1)
    visits[visits > end[:, None]] = np.nan
    lower = np.fmax.reduce(np.where(visits < time[:, None], visits, 0), axis=1)
    upper = np.fmin.reduce(np.where(visits >= time[:, None], visits, np.inf), axis=1)
    outcomes = {
        "time": np.minimum(time, end),
        "status": time <= end,
        "lower": lower,
        "upper": upper,
    }
    return pd.DataFrame({"arm": 1 * arm, "x": x, "noise": noise, **outcomes})


def _cumulative(effect: str, baseline: str) -> np.ndarray:
    hazards = BASELINES[baseline] * np.array([HAZARD_RATIOS["none"], HAZARD_RATIOS[effect]])
    return np.pad(np.cumsum(hazards, axis=1) * 0.01, ((0, 0), (1, 0)))


def truth(effect: str, confounder: float) -> dict[str, np.ndarray]:
    x, weights = np.polynomial.hermite_e.hermegauss(40)
    alive = np.exp(-_cumulative(effect, "constant")[..., None] * np.exp(confounder * x))
    alive, at = alive @ weights / weights.sum(), np.searchsorted(MONTHS, TIMES)
    hazards, change = np.diff(np.log(alive)), alive[1] - alive[0]
    return {
        "survival": np.append(change[at], HORIZON * change[MONTHS < HORIZON].mean()),
        "hazard": (hazards[1] / hazards[0])[at],
    }


def _covered(seed: int, effect: str, censoring: str, kernel: str, true: Row) -> Row:
    formula = FORMULAS[censoring] + " ~ arm + x + noise"
    fit = svcr(formula, trial(seed, effect, confounder=CONFOUNDER), kernel=kernel)
    tables = (
        fit.marginal("arm", times=TIMES, horizon=HORIZON).contrasts(),
        fit.marginal("arm", times=TIMES, quantity="hazard").contrasts(scale="ratio"),
    )
    table, values = pd.concat(tables), np.concatenate(list(true.values()))
    names = [*(f"S({t:g})" for t in TIMES), "mean", *(f"HR({t:g})" for t in TIMES)]
    covered = (table["ci_lower"] <= values) & (values <= table["ci_upper"])
    return dict(zip(names, covered, strict=True))


def coverage_cell(effect: str, censoring: str, kernel: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_covered, runs, effect, censoring, kernel, truth(effect, CONFOUNDER), jobs=jobs)
    figures = {name: Figure(values, 0.91, 0.98, percent=True) for name, values in found.items()}
    return {"effect": effect, "censoring": censoring, "kernel": kernel, **figures}


def coverage(runs: int) -> Iterator[Row]:
    for kernel, censoring, effect in product(("linear", "auto"), FORMULAS, list(HAZARD_RATIOS)[:4]):
        yield coverage_cell(effect, censoring, kernel, runs // 2)


def _kaplan_meier(data: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Survival at the times, and Greenwood's variance."""
    at, events = np.unique(data["time"][data["status"] == 1], return_counts=True)
    at_risk = len(data) - np.searchsorted(np.sort(data["time"]), at)
    before = at <= times[:, None]
    alive = np.exp(before @ np.log1p(-events / (at_risk + 1e-9)))
    return np.array([alive, alive**2 * (before @ (events / at_risk / (at_risk - events + 1e-9)))])


def _widths(seed: int, effect: str) -> Row:
    data = trial(seed, effect)
    table = svcr("Surv(time, status) ~ arm", data).marginal("arm", times=TIMES).contrasts()
    variance = sum(_kaplan_meier(rows, TIMES)[1] for _, rows in data.groupby("arm"))
    return dict(zip((f"S({t:g})" for t in TIMES), table["se"] / np.sqrt(variance), strict=True))


def widths_cell(effect: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_widths, runs, effect, jobs=jobs)
    return {"effect": effect, **{name: Figure(each, high=1.05) for name, each in found.items()}}


def widths(runs: int) -> Iterator[Row]:
    return (widths_cell(effect, runs // 5) for effect in list(HAZARD_RATIOS)[:4])


def real_trial(name: str) -> pd.DataFrame:
    """With the columns arm, lower and upper."""
    package, time, status, arm = {
        "bcdeter": ("KMsurv", "", "", "treat == 2"),
        "alloauto": ("KMsurv", "time", "delta", "type == 2"),
        "kidney": ("KMsurv", "time", "delta", "type == 2"),
        "veteran": ("survival", "time", "status", "trt == 2"),
        "colon": ("survival", "time", "status", "rx == 'Lev+5FU'"),
    }[name]
    data = r_bridge.load_dataset(name, package=package)
    data = data.query("etype == 2") if name == "colon" else data
    if time:
        data = data.assign(lower=data[time], upper=data[time].where(data[status] == 1))
    bounds = {
        "lower": data["lower"].astype(float),
        "upper": data["upper"].astype(float).fillna(np.inf),
    }
    return pd.DataFrame({"arm": 1 * data.eval(arm), **bounds})


def real_cell(name: str) -> Row:
    """Turnbull's estimate is Kaplan-Meier's where times are exact or right-censored."""
    data = real_trial(name)
    events = data[data["upper"] < np.inf]
    times = np.quantile((events["lower"] + events["upper"]) / 2, [0.25, 0.5, 0.75])
    fit, curves = svcr(FORMULAS["interval"] + " ~ arm", data), []
    for _, rows in data.groupby("arm"):
        curve = turnbull(Bounds(*rows[["lower", "upper"]].to_numpy().T), np.ones(len(rows)))
        curves.append(np.append(1, curve.values)[np.searchsorted(curve.times, times, "right")])
    row: Row = {"set": name}
    for refit, suffix in ((True, ""), (False, ", as it stands")):
        table = fit.marginal("arm", times=times, refit=refit).contrasts()
        gaps = (table["estimate"] - (curves[1] - curves[0])) / table["se"]
        row["standard errors apart" + suffix] = Figure(gaps.abs().max(), high=1.5 if refit else 99)
    return row | {
        "time ratio": f"{np.exp(fit.params['arm']):.2f}",
        "quantile": f"{fit.quantile:.0%}",
    }


def real(runs: int) -> Iterator[Row]:
    return map(real_cell, ("bcdeter", "alloauto", "kidney", "veteran", "colon"))


def _constancy_data(seed: int, truth: str, n: int) -> pd.DataFrame:
    effect, _, kind = truth.partition(", ")
    if effect == "time ratio":
        data = datasets.simulate(n, censoring="random", censored=0.3, errors=kind, seed=seed)
        return data.rename(columns={"x2": "arm", "x1": "x"})
    return trial(seed, effect, kind, CONFOUNDER, n)


def _constancy(seed: int, truth: str, n: int, censoring: str) -> Row:
    fit = svcr(FORMULAS[censoring] + " ~ arm + x", _constancy_data(seed, truth, n))
    return dict(fit.test_constancy()["p"] < 0.05)


def constancy_cell(truth: str, n: int, censoring: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_constancy, runs, truth, n, censoring, jobs=jobs)
    is_constant, row = truth.startswith(("time ratio", "constant")), {}
    if censoring == "right":
        from rpy2 import robjects

        r_bridge.register()
        test = robjects.r(
            "library(survival)\n"
            "function(d) cox.zph(coxph(Surv(time, status) ~ arm + x, d))$table['arm', 'p']"
        )
        data = (r_bridge.to_r(_constancy_data(seed, truth, n)) for seed in range(runs))
        row["cox.zph"] = Figure([test(each)[0] < 0.05 for each in data], percent=True)
    least = row["cox.zph"].mean - 0.1 if row and truth.startswith("crossing") else 0
    return {
        "truth": truth,
        "patients": n,
        "censoring": censoring,
        "arm": Figure(found["arm"], least, 0.08 if is_constant else 1, percent=True),
        "x": Figure(found["x"], high=0.08 if is_constant else 1, percent=True),
        "cox.zph on the arm": row.get("cox.zph", ""),
    }


def constancy(runs: int) -> Iterator[Row]:
    constant = [
        "time ratio, normal",
        "time ratio, heavy",
        *(f"constant, {b}" for b in list(BASELINES)[1:]),
    ]
    for truth, n in product(constant, (150, 1000)):
        yield constancy_cell(truth, n, "right", runs)
    yield constancy_cell("constant, bathtub", 400, "interval", runs)
    for baseline, n in product(("constant", "weibull", "plateau"), (150, 300)):
        yield constancy_cell(f"crossing, {baseline}", n, "right", runs)
    for effect in ("delayed", "fading"):
        yield constancy_cell(f"{effect}, constant", 400, "right", runs)
    yield constancy_cell("crossing, constant", 300, "interval", runs)


def _ratio(seed: int, baseline: str) -> Row:
    fit = svcr("Surv(time, status) ~ arm", trial(seed, "constant", baseline))
    effect = fit.marginal("arm", times=TIMES[1:], quantity="cumulative_hazard")
    ratios = effect.contrasts(scale="ratio")["estimate"] / HAZARD_RATIOS["constant"][0]
    return {f"month {time:g}": ratio for time, ratio in zip(TIMES[1:], ratios, strict=True)}


def ratio_cell(baseline: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_ratio, runs, baseline, jobs=jobs)
    return {"baseline": baseline, **{name: near(each, 1, 0.05) for name, each in found.items()}}


def ratio(runs: int) -> Iterator[Row]:
    return (ratio_cell(baseline, runs) for baseline in list(BASELINES)[1:])


STUDIES = {study.__name__: study for study in (coverage, widths, real, constancy, ratio)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=400)

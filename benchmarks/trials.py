"""The default fit on trials and life tests: real data against log-rank and Kaplan-Meier.

    python -m benchmarks.trials [STUDY ...] [--runs N]

It needs R, and the SurvSet package. Tables are printed as by `benchmarks.simulation`.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, stats

import r_bridge
from benchmarks.figures import Figure, Row, main, near, repeat
from svcr_stats import aft, svcr

ARM = "Surv(time, status) ~ arm"


def from_r(name: str, time: str, status: str, arm: str, rows: str = "") -> Callable[[], Any]:
    def load() -> pd.DataFrame:
        data = r_bridge.load_dataset(name)
        data = data.query(rows) if rows else data
        columns = {"time": time, "status": status, "arm": arm}
        return pd.DataFrame({k: data.eval(v) for k, v in columns.items()}).dropna().astype(float)

    return load


def from_survset(name: str, arm: str) -> Callable[[], Any]:
    def load() -> pd.DataFrame:
        from benchmarks.survset import load

        data = load(name).dropna(subset=arm)
        values = data[arm]
        split = values > values.median() if arm.startswith("num") else values == values.mode()[0]
        return pd.DataFrame(
            {"time": data["time"], "status": data["event"], "arm": split}, dtype=float
        )

    return load


def in_steps(name: str, step: float) -> Callable[[], Any]:
    return lambda: SETS[name]().assign(time=lambda d: np.ceil(d["time"] / step))


SETS = {
    "veteran": from_r("veteran", "time", "status", "trt == 2"),
    "cgd": from_r("cgd", "tstop", "status", "treat != 'placebo'", "enum == 1"),
    "lung": from_r("lung", "time", "status == 2", "sex == 2"),
    "kidney": from_r("kidney", "time", "status", "sex == 2"),
    "rats": from_r("rats", "time", "status", "rx"),
    "pbc": from_r("pbc", "time", "status == 2", "bili > 1.4"),
    "retinopathy": from_r("retinopathy", "futime", "status", "trt"),
    "nwtco": from_r("nwtco", "edrel", "rel", "histol == 2"),
    "colon, deaths": from_r("colon", "time", "status", "node4", "etype == 2"),
    "colon, recurrences": from_r("colon", "time", "status", "rx == 'Lev+5FU'", "etype == 1"),
    "gbsg": from_r("gbsg", "rfstime", "status", "hormon"),
    "rotterdam": from_r("rotterdam", "rtime", "recur", "nodes > 0"),
    "flchain": from_r("flchain", "futime", "death", "age > 70"),
    "mgus2": from_r("mgus2", "futime", "death", "age > 70"),
    "myeloid": from_r("myeloid", "futime", "death", "trt == 'B'"),
    "nafld1": from_r("nafld1", "futime", "status", "male"),
    "lung, in half years": in_steps("lung", 182.6),
    "colon, in years": in_steps("colon, deaths", 365.25),
    "nwtco, in years": in_steps("nwtco", 365.25),
    "acath": from_survset("acath", "fac_sex"),
    "Aids2": from_survset("Aids2", "num_age"),
    "Dialysis": from_survset("Dialysis", "num_age"),
    "divorce": from_survset("divorce", "fac_heblack"),
    "Framingham": from_survset("Framingham", "fac_sex"),
    "LeukSurv": from_survset("LeukSurv", "num_age"),
    "prostateSurvival": from_survset("prostateSurvival", "fac_grade"),
    "rhc": from_survset("rhc", "num_age"),
    "support2": from_survset("support2", "num_age"),
    "TRACE": from_survset("TRACE", "fac_chf"),
    "UnempDur": from_survset("UnempDur", "fac_ui"),
}
DEALT = [
    *("veteran", "cgd", "lung", "kidney", "rats", "pbc", "retinopathy", "gbsg", "nwtco"),
    *(
        "colon, recurrences",
        "lung, in half years",
        "colon, in years",
        "nwtco, in years",
        "UnempDur",
    ),
]


def log_rank(data: pd.DataFrame) -> float:
    arms = (
        stats.CensoredData.right_censored(d["time"], d["status"] == 0)
        for _, d in data.groupby("arm")
    )
    return float(stats.logrank(*arms).pvalue)


def p_values(data: pd.DataFrame) -> Row:
    return {"ours": svcr(ARM, data).pvalues.iloc[1], "peer": log_rank(data)}


def _dealt(seed: int, data: pd.DataFrame) -> Row:
    return p_values(data.assign(arm=np.random.default_rng(seed).permutation(len(data)) % 2))


def size_cell(name: str, runs: int, jobs: int = -1) -> Row:
    data = SETS[name]()
    rejects, real = repeat(_dealt, runs, data, jobs=jobs) < 0.05, p_values(data)
    return {
        "set": name,
        "rows": len(data),
        "events": int(data["status"].sum()),
        "rejects": Figure(rejects["ours"], 0.03, 0.07, percent=True),
        "log-rank rejects": Figure(rejects["peer"], percent=True),
        "p for the real groups": f"{real['ours']:.2g}",
        "log-rank p": f"{real['peer']:.2g}",
    }


def size(runs: int) -> Iterator[Row]:
    return (size_cell(name, runs) for name in DEALT)


def _trial(seed: int, n: int, ratio: float, follow_up: float, first: float) -> Row:
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    time, end = rng.exponential(ratio**-arm), follow_up * rng.uniform(first, 1, n)
    return p_values(
        pd.DataFrame({"arm": arm, "time": np.minimum(time, end), "status": time <= end})
    )


def power_cell(n: int, censored: float, entry: str, runs: int, jobs: int = -1) -> Row:
    """The hazard ratio is the one for which Schoenfeld's formula gives log-rank a power of 80%."""
    ratio = np.exp(-2 * 2.8 / np.sqrt(n * (1 - censored)))
    first = {"at once": 1, "over half the study": 0.5, "throughout": 0}[entry]
    ends = np.linspace(first, 1, 201)
    follow_up = optimize.brentq(
        lambda t: np.exp(-np.outer([1, ratio], t * ends)).mean() - censored, 1e-3, 1e3
    )
    rejects = 1.0 * (repeat(_trial, runs, n, ratio, follow_up, first, jobs=jobs) < 0.05)
    return {
        "patients": n,
        "censored": f"{censored:.0%}",
        "entry": entry,
        "hazard ratio": f"{ratio:.2f}",
        "power": Figure(rejects["ours"], percent=True),
        "log-rank": Figure(rejects["peer"], percent=True),
        "difference": Figure(
            rejects["ours"] - rejects["peer"], -0.05 if censored >= 0.5 else -0.08, percent=True
        ),
    }


def power(runs: int) -> Iterator[Row]:
    cells = [(80, 0.2), (80, 0.5), (80, 0.85), (128, 0.65), *product((300, 1000), (0.2, 0.85))]
    for n, censored in cells:
        for entry in ("at once", "throughout"):
            yield power_cell(n, censored, entry, runs)


def _excess(fit: Any, data: pd.DataFrame) -> float:
    """How far a curve strays from Kaplan-Meier's 99% limits, over the central events."""
    from lifelines import KaplanMeierFitter

    events = data["time"][data["status"] == 1]
    times = np.unique(events[events.between(*events.quantile([0.15, 0.95])) & (events > 0)])
    limits = KaplanMeierFitter(alpha=0.01).fit(data["time"], data["status"]).confidence_interval_
    low, high = limits.loc[times].to_numpy().T
    curve = fit.predict_survival(data[:1], times).to_numpy()[0]
    return float(np.max([low - curve, curve - high, 0 * curve]))


def curves_cell(name: str) -> Row:
    data = SETS[name]()
    fit = svcr(ARM, data)
    model = next(line for line in fit.summary().tables[0].data if line[0] == "Error model:")[1]
    return {
        "set": name,
        "rows": len(data),
        "~ 1": Figure(_excess(svcr("Surv(time, status) ~ 1", data), data), high=0.02),
        "two groups": Figure(max(_excess(fit, d) for _, d in data.groupby("arm")), high=0.02),
        "error model": ("bent" if "bent" in model else "plain")
        + ", spread" * ("spread by" in model),
    }


def curves(runs: int) -> Iterator[Row]:
    return (curves_cell(name) for name, load in SETS.items() if len(load()) >= 600)


def _cured(seed: int, n: int, cured: tuple[float, float]) -> Row:
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    time = np.where(rng.random(n) < np.take(cured, arm), np.inf, rng.weibull(1.3, n))
    end = rng.uniform(3, 10, n)
    data = pd.DataFrame({"arm": arm, "time": np.minimum(time, end), "status": time <= end})
    fit, row = svcr(ARM, data), {}
    for t in (0.5, 2, 5):
        frame = fit.get_prediction({"arm": [0, 1]}, times=t).summary_frame()
        truth = np.add(cured, np.subtract(1, cured) * np.exp(-(t**1.3)))
        row[f"S({t})"] = np.mean((frame["ci_lower"] <= truth) & (truth <= frame["ci_upper"]))
    return row


def cure_cell(n: int, cured: tuple[float, float], runs: int, jobs: int = -1) -> Row:
    found = repeat(_cured, runs, n, cured, jobs=jobs)
    figures = {name: Figure(values, 0.9, 0.98, percent=True) for name, values in found.items()}
    return {"patients": n, "cured": f"{cured[0]:.0%} and {cured[1]:.0%}", **figures}


def cure(runs: int) -> Iterator[Row]:
    for n in (200, 600, 2000):
        for cured in ((0.7, 0.85), (0.6, 0.7), (0.8, 0.8)):
            yield cure_cell(n, cured, runs // 2)


def _life_test(seed: int, family: str, scale: float, censored: bool) -> Row:
    """An inverse power law, on which each stress has a fifth or so of the last one's life."""
    errors = {"weibull": stats.gumbel_l, "lognormal": stats.norm}[family](0, scale)
    stress = np.repeat([20.0, 30, 45], 30)
    time = (stress / 20) ** -4 * np.exp(errors.rvs(90, random_state=np.random.default_rng(seed)))
    end = np.exp(errors.median()) if censored else np.inf
    data = pd.DataFrame({"stress": stress, "time": np.minimum(time, end), "status": time <= end})
    formula, truth = "Surv(time, status) ~ log(stress)", 2**4 * np.exp(errors.ppf(0.1))
    new = {"stress": np.linspace(45, 5, 17)}
    lives = svcr(formula, data).predict_quantile(new, [0.001, 0.01, 0.1, 0.5, 0.9]).to_numpy()
    peer = aft(formula, data, family).predict_quantile({"stress": 10}, 0.1).to_numpy().item()
    return {
        "ours": abs(np.log2(lives[-3, 2] / truth)) > 1,
        "peer": abs(np.log2(peer / truth)) > 1,
        "falls": np.any(np.diff(lives, axis=0) < 0),
    }


def life_cell(family: str, scale: float, censored: bool, runs: int, jobs: int = -1) -> Row:
    found = repeat(_life_test, runs, family, scale, censored, jobs=jobs)
    return {
        "lives": f"{family}, scale {scale}",
        "the test ends": "at the lowest stress's median" if censored else "when all have failed",
        "off twofold": Figure(found["ours"], high=0.1, percent=True),
        "the right family's": Figure(found["peer"], percent=True),
        "a quantile falls": Figure(found["falls"], high=0, percent=True),
    }


def life(runs: int) -> Iterator[Row]:
    for family, scale in (("weibull", 0.5), ("weibull", 1.0), ("lognormal", 0.8)):
        for censored in (False, True):
            yield life_cell(family, scale, censored, runs // 2)


def _rounded(seed: int, values: int, errors: str, censoring: str) -> Row:
    rng = np.random.default_rng(seed)
    x, arm, noise = rng.standard_normal(400), np.arange(400) % 2, rng.standard_normal(400)
    error = np.log(rng.weibull(1.3, 400)) if errors == "extreme" else 0.8 * rng.standard_normal(400)
    time = values / 2.5 * np.exp(0.5 * x + 0.4 * arm + error)
    end = np.minimum(rng.uniform(0, 3 * values, 400), values) if censoring == "drop-out" else values
    data = pd.DataFrame({"x": x, "arm": arm, "noise": noise, "status": time <= end})
    fit = svcr(
        "Surv(time, status) ~ x + arm + noise", data.assign(time=np.ceil(np.minimum(time, end)))
    )
    return {**fit.params, "p": fit.pvalues["noise"]}


def rounded_cell(values: int, errors: str, censoring: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_rounded, runs, values, errors, censoring, jobs=jobs)
    return {
        "distinct times": values,
        "errors": errors,
        "censoring": censoring,
        "x": near(found["x"], 0.5, 0.05),
        "arm": near(found["arm"], 0.4, 0.04),
        "rejects noise": Figure(found["p"] < 0.05, 0.03, 0.07, percent=True),
    }


def rounded(runs: int) -> Iterator[Row]:
    for values in (3, 5, 10):
        for errors, censoring in (
            ("normal", "at the end"),
            ("extreme", "at the end"),
            ("extreme", "drop-out"),
        ):
            yield rounded_cell(values, errors, censoring, runs)


STUDIES = {study.__name__: study for study in (size, power, curves, cure, life, rounded)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=1000)

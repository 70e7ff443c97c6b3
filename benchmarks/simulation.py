"""Seeded simulations of the default fit against a known truth.

    python -m benchmarks.simulation [STUDY ...] [--runs N]

Each study prints a Markdown table. A figure is followed by its Monte Carlo standard error, and is
bold if it lies outside its limit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.figures import Figure, Row, covers, main, near, repeat
from svcr_stats import aft, datasets, svcr

RESPONSE = 'Surv(lower, upper, type="interval2")'
FORMULA = f"{RESPONSE} ~ x1 + x2 + x3"
TRUTH = np.array([1, -0.5, 0])
CENSORING = {
    "35% random": ("random", 0.35),
    "85% random": ("random", 0.85),
    "study ends, 85%": ("study_end", 0.85),
    "follow-up by x3": ("dependent", 0.5),
    "four visits": ("visits", 0.2),
    "one visit, by x3": ("one_visit", 0.5),
}
FAMILIES = ("weibull", "lognormal", "loglogistic", "exponential", "normal", "logistic")
LAWS = {
    "normal": stats.norm(),
    "extreme": stats.gumbel_l(-np.log(np.log(2))),
    "heavy": stats.t(3),
}


def draw(n: int, censoring: str, seed: int, **options: Any) -> pd.DataFrame:
    kind, share = CENSORING[censoring]
    return datasets.simulate(n, censoring=kind, censored=share, seed=seed, **options)


def _slopes(seed: int, n: int, censoring: str, errors: str, spread: str) -> Row:
    data = draw(n, censoring, seed, errors=errors)
    fit = svcr(FORMULA, data, spread=spread)
    # At the fit's quantile, an unequal spread adds the best line through z exp(0.3 x3).
    of_spread = stats.norm.ppf(fit.quantile) * 0.3 * np.exp(0.3**2 / 2) * (errors == "unequal")
    low, high = fit.conf_int().to_numpy()[1:].T - [0, 0, of_spread]
    return {
        **fit.params - [0, 0, 0, of_spread],
        **dict(zip(("in1", "in2", "in3"), (low <= TRUTH) & (high >= TRUTH), strict=True)),
        "median": np.exp(np.log(fit.predict(data) / data["true_median"]).mean()),
    }


def slopes_cell(n: int, censoring: str, errors: str, spread: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_slopes, runs, n, censoring, errors, spread, jobs=jobs)
    # Bias has limits at n = 1000 only, and wider ones where 85% are censored.
    margin = np.inf if n < 1000 else 0.1 if "85" in censoring else 0.05
    return {
        "n": n,
        "censoring": censoring,
        "errors": errors + ("" if spread == "auto" else f', `spread="{spread}"`'),
        "x1": near(found["x1"], 1, margin),
        "x2": near(found["x2"], -0.5, margin / 2),
        "x3": near(found["x3"], 0, np.inf if n < 1000 else 0.03),
        "median ratio": near(found["median"], 1, 2 * margin),
        "covers x1": covers(found["in1"]),
        "covers x2": covers(found["in2"]),
        "rejects x3": Figure(~found["in3"], 0.02, 0.08, percent=True),
    }


def slopes(runs: int) -> Iterator[Row]:
    for n in (1000, 200):
        for censoring in CENSORING:
            for errors in datasets.ERRORS:
                yield slopes_cell(n, censoring, errors, "auto", runs)
            if n * (1 - CENSORING[censoring][1]) < 500:  # too few events to be sure of finding it
                yield slopes_cell(n, censoring, "unequal", "~ x3", runs)


def _precision(seed: int, share: float, errors: str) -> Row:
    rng = np.random.default_rng(seed)
    X, law = rng.standard_normal((400, 3)), (LAWS | {"logistic": stats.logistic(0, 0.6)})[errors]
    log_time, end = X @ TRUTH + law.rvs(400, random_state=rng), rng.standard_normal(400)
    end += np.quantile(log_time - end, 1 - share)
    data = pd.DataFrame(X, columns=["x1", "x2", "x3"])
    data["time"], data["status"] = np.exp(np.minimum(log_time, end)), log_time <= end
    formula = "Surv(time, status) ~ x1 + x2 + x3"
    family = {"normal": "lognormal", "logistic": "loglogistic", "extreme": "weibull"}[errors]
    fits = {"ours": svcr(formula, data), "peer": aft(formula, data, family)}
    return {name: np.sum((fit.params[1:] - TRUTH) ** 2) for name, fit in fits.items()}


def precision_cell(share: float, errors: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_precision, runs, share, errors, jobs=jobs)
    found /= found["peer"].mean()
    ratio = found["ours"].mean()
    # The ratio's linearisation, whose scatter gives its standard error.
    values = ratio + found["ours"] - ratio * found["peer"]
    limit = 1.3 if errors == "extreme" else 1.15
    return {"censored": f"{share:.0%}", "errors": errors, "ratio": Figure(values, high=limit)}


def precision(runs: int) -> Iterator[Row]:
    for share in (0.35, 0.85):
        for errors in ("normal", "logistic", "extreme"):
            yield precision_cell(share, errors, runs)


def _rare(seed: int, free: float, errors: str) -> Row:
    n = round(100 / (1 - free))
    data = datasets.simulate(n, censoring="study_end", censored=free, errors=errors, seed=seed)
    fit, null, events = svcr(FORMULA, data), svcr(f"{RESPONSE} ~ 1", data), data["status"].sum()
    return {
        **fit.params,
        "full": fit.expected_events / events,
        "null": null.expected_events / events,
    }


def rare_cell(free: float, errors: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_rare, runs, free, errors, jobs=jobs)
    return {
        "event-free": f"{free:.1%}",
        "errors": errors,
        "x1": near(found["x1"], 1, 0.15),
        "x2": near(found["x2"], -0.5, 0.075),
        "x3": Figure(found["x3"]),
        "expected / observed": near(found["full"], 1, 0.1),
        "the same for ~ 1": near(found["null"], 1, 0.1),
    }


def rare(runs: int) -> Iterator[Row]:
    for free in (0.95, 0.99, 0.995):
        for errors in LAWS:
            yield rare_cell(free, errors, runs // 5)


def _arms(seed: int, n: int, effect: float) -> Row:
    arm = np.arange(n) % 2
    time = np.exp(effect * arm) * np.random.default_rng(seed).weibull(1, n)
    end = 40 / n / (1 + np.exp(-effect))  # for 20 events
    data = pd.DataFrame({"arm": arm, "time": np.minimum(time, end), "status": time <= end})
    fit, peer = (model("Surv(time, status) ~ arm", data) for model in (svcr, aft))
    low, high = fit.conf_int().loc["arm"]
    return {
        "ours": fit.params["arm"],
        "weibull": peer.params["arm"],
        "covered": low <= effect <= high,
        "tested": np.isfinite(peer.bse["arm"]),
        "events": fit.expected_events / data["status"].sum(),
    }


def arms_cell(n: int, effect: float, runs: int, jobs: int = -1) -> Row:
    found = repeat(_arms, runs, n, effect, jobs=jobs)
    found = found[found["tested"]]  # an arm with no events has no Weibull slope
    peer = found["weibull"].mean()
    return {
        "n": n,
        "true slope": effect,
        "runs with events in both arms": len(found),
        "slope": near(found["ours"], peer, 0.15 * peer if effect else np.inf),
        "Weibull slope": Figure(found["weibull"]),
        "covers": Figure(found["covered"], 0.92, percent=True),
        "expected / observed": near(found["events"], 1, 0.1),
    }


def arms(runs: int) -> Iterator[Row]:
    for n, effect in ((400, 0.7), (2000, 0.7), (2000, 0.0)):
        yield arms_cell(n, effect, runs // 2)


def _small(seed: int, n: int, group: int, step: float) -> Row:
    data = draw(n, "35% random", seed).assign(x3=np.arange(n) < group)
    if step:
        data[["lower", "upper"]] = np.exp(
            np.round(np.log(data[["lower", "upper"]]) / step + 0.5) * step
        )
    formula = f"{RESPONSE} ~ x3" if step else FORMULA
    return {"p": svcr(formula, data).pvalues.iloc[-1]}


def small_cell(n: int, group: int, step: float, runs: int, jobs: int = -1) -> Row:
    p = repeat(_small, runs, n, group, step, jobs=jobs)["p"].dropna()
    return {
        "n": n,
        "rows in the level": group,
        "times": "rounded" if step else "exact",
        "runs with a test": len(p),
        "rejects": Figure(p < 0.05, high=0.08, percent=True),
    }


def small(runs: int) -> Iterator[Row]:
    cases = [(20, 10, 0), (40, 20, 0), (200, 2, 0), (200, 5, 0), (200, 15, 0), (2000, 1000, 0.3)]
    return (small_cell(*case, runs) for case in cases)


def _limits(seed: int, n: int, censoring: str, errors: str) -> Row:
    fit = svcr(FORMULA, draw(n, censoring, seed, errors=errors))
    new = pd.DataFrame({"x1": [0.0, 1.0, -1.0], "x2": [0.0, 0.5, 0.5], "x3": [0.0, -1.0, 1.0]})
    centre, law, row = new.to_numpy() @ TRUTH, LAWS[errors], {}
    targets = {f"q = {q}": ({"q": q}, np.exp(centre + law.ppf(q))) for q in (0.1, 0.5, 0.75)}
    targets |= {f"S({t})": ({"times": t}, law.sf(np.log(t) - centre)) for t in (0.3, 1)}
    for name, (wanted, truth) in targets.items():
        frame = fit.get_prediction(new, **wanted).summary_frame()
        row[name] = np.mean((frame["ci_lower"] <= truth) & (truth <= frame["ci_upper"]))
    return row


def limits_cell(n: int, censoring: str, errors: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_limits, runs, n, censoring, errors, jobs=jobs)
    return {"n": n, "censoring": censoring, "errors": errors} | {
        k: covers(v) for k, v in found.items()
    }


def limits(runs: int) -> Iterator[Row]:
    for n in (200, 1000):
        for censoring in ("35% random", "four visits"):
            for errors in LAWS:
                yield limits_cell(n, censoring, errors, runs // 2)


def _predictions(seed: int, kernel: str, kind: str, share: float) -> Row:
    options: Row = {"censoring": kind, "censored": share, "nonlinear": kernel != "linear"}
    data, new = (
        datasets.simulate(n, seed=2 * seed + k, **options) for k, n in enumerate((400, 2000))
    )
    fit = svcr(FORMULA, data, kernel=kernel)
    wide, narrow = (fit.get_prediction(new).summary_frame(alpha) for alpha in (0.05, 0.1))
    return {
        "subject": new["true_time"].between(narrow["pi_lower"], narrow["pi_upper"]).mean(),
        "median": new["true_median"].between(wide["ci_lower"], wide["ci_upper"]).mean(),
    }


def predictions_cell(kernel: str, kind: str, share: float, runs: int, jobs: int = -1) -> Row:
    found = repeat(_predictions, runs, kernel, kind, share, jobs=jobs)
    return {
        "kernel": kernel,
        "censoring": "four visits" if kind == "visits" else f"{share:.0%} random",
        "90% interval covers a subject": Figure(found["subject"], 0.87, 0.93, percent=True),
        "95% limits cover the median": Figure(found["median"], percent=True),
    }


def predictions(runs: int) -> Iterator[Row]:
    for kernel in ("linear", "rbf", "auto"):
        for kind, share in (("random", 0.3), ("random", 0.6), ("visits", 0.2)):
            yield predictions_cell(kernel, kind, share, runs // (5 if kernel == "linear" else 25))


def _nonlinear(seed: int, kind: str) -> Row:
    data = datasets.simulate(500, censoring=kind, censored=0.6, nonlinear=True, seed=seed)
    new = datasets.simulate(2000, nonlinear=True, seed=10**6 + seed)
    fits = {
        "auto": svcr(FORMULA, data, kernel="auto"),
        "RBF": svcr(FORMULA, data, kernel="rbf"),
        "RBF, debias=False": svcr(FORMULA, data, kernel="rbf", debias=False),
        **{dist: aft(FORMULA, data, dist) for dist in FAMILIES},
    }
    # The normal and logistic models can predict a negative time, which has no log.
    least = new["true_median"].min()
    return {
        name: np.abs(np.log(fit.predict(new).clip(lower=least) / new["true_median"])).mean()
        for name, fit in fits.items()
    }


def nonlinear_cell(kind: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_nonlinear, runs, kind, jobs=jobs)
    ours = {name: found.pop(name) for name in ("auto", "RBF")}
    return {
        "censoring": "visits" if kind == "visits" else "right",
        **{name: Figure(values, high=found.mean().min()) for name, values in ours.items()},
        **{name: Figure(values) for name, values in found.items()},
    }


def nonlinear(runs: int) -> Iterator[Row]:
    for kind in ("random", "visits"):
        yield nonlinear_cell(kind, max(runs // 50, 2))


def _smooths(seed: int, n: int, kind: str, errors: str) -> Row:
    """x1 is curved and confounds the treatment; x3 has no effect."""
    rng = np.random.default_rng(seed)
    x1, x3 = rng.uniform(-2, 2, (2, n))
    treated = 1.0 * (rng.random(n) < special.expit(1.5 * np.sin(1.5 * x1)))
    time = np.exp(0.5 * treated + np.sin(1.5 * x1) + 0.8 * LAWS[errors].rvs(n, random_state=rng))
    if kind == "right":
        end = np.exp(rng.normal(0.7, 1, n))
        lower, upper = np.minimum(time, end), np.where(time <= end, time, np.inf)
    else:
        looks = np.cumsum(rng.uniform(0.5, 1.5, (n, 4)) * [0.4, 0.4, 0.8, 1.6], axis=1)
        lower = np.where(looks < time[:, None], looks, 0).max(axis=1)
        upper = np.where(looks >= time[:, None], looks, np.inf).min(axis=1)
    data = pd.DataFrame({"x1": x1, "x3": x3, "treated": treated, "lower": lower, "upper": upper})
    fit = svcr(f"{RESPONSE} ~ treated + s(x1) + s(x3)", data)
    grid = np.linspace(-1.95, 1.95, 40)
    band = fit.get_prediction({"x1": grid, "x3": 0, "treated": 0}).summary_frame()
    truth, (low, high) = np.exp(np.sin(1.5 * grid)), fit.conf_int().loc["treated"]
    return {
        "band": np.mean((band["ci_lower"] <= truth) & (truth <= band["ci_upper"])),
        "treated": low <= 0.5 <= high,
        **(fit.wald_test_terms()["pvalue"][1:] < 0.05),
    }


def smooths_cell(n: int, kind: str, errors: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_smooths, runs, n, kind, errors, jobs=jobs)
    return {
        "n": n,
        "censoring": kind,
        "errors": errors,
        "band covers": covers(found["band"]),
        "treatment covered": covers(found["treated"]),
        "rejects s(x3)": Figure(found["s(x3)"], high=0.08, percent=True),
        "finds s(x1)": Figure(found["s(x1)"], 0.9, percent=True),
    }


def smooths(runs: int) -> Iterator[Row]:
    for n in (200, 800):
        for kind, errors in (("right", "normal"), ("right", "extreme"), ("visits", "normal")):
            yield smooths_cell(n, kind, errors, runs)


def _straight(seed: int, n: int, censoring: str) -> Row:
    data, new = draw(n, censoring, seed), draw(2000, censoring, 10**6 + seed)
    linear, auto = (np.log(svcr(FORMULA, data, kernel=k).predict(new)) for k in ("linear", "auto"))
    return {
        (truth, name): np.mean((f - np.log(new[truth])) ** 2)
        for truth in ("true_time", "true_median")
        for name, f in (("linear", linear), ("auto", auto))
    }


def straight_cell(n: int, censoring: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(_straight, runs, n, censoring, jobs=jobs)
    held_out, own = (
        found[t, "auto"] / found[t, "linear"].mean() for t in ("true_time", "true_median")
    )
    return {
        "n": n,
        "censoring": censoring,
        "for a subject's log time": Figure(held_out, high=1.1),
        "for the true log median": Figure(own),
    }


def straight(runs: int) -> Iterator[Row]:
    for n in (200, 1000):
        for censoring in ("35% random", "four visits"):
            yield straight_cell(n, censoring, runs // 10)


STUDIES = {
    s.__name__: s
    for s in (
        slopes,
        precision,
        rare,
        arms,
        small,
        limits,
        predictions,
        nonlinear,
        smooths,
        straight,
    )
}


if __name__ == "__main__":
    main(__doc__, STUDIES, runs=500)

"""Strata, frailties and shrunken factors: on real sets with centres or pairs, and in simulation.

    python -m benchmarks.groups [STUDY ...] [--runs N]

It needs R. Tables are printed as by `benchmarks.simulation`.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import r_bridge
from benchmarks.figures import Figure, Row, covers, main, near, repeat
from svcr_stats import svcr
from svcr_stats.exceptions import collect_warnings

FORMS = ("factor", "strata", "frailty")
SLOPES = {"arm": 0.5, "x": 0.4, "size": 0.3}  # the last is a covariate of the group itself
SD, SCALE = 0.7, 0.6


def first_infections() -> pd.DataFrame:
    """rhDNase, with a row a patient: the days to the first infection, or to the study's end."""
    rows = r_bridge.load_dataset("rhDNase")
    first = rows[rows["ivstart"] > 0].groupby("id")["ivstart"].min()
    people = rows.drop_duplicates("id").set_index("id")
    days = (people["end.dt"] - people["entry.dt"]).dt.days
    return people.assign(
        time=first.reindex(people.index).fillna(days), status=people.index.isin(first.index)
    )


def real_set(name: str) -> pd.DataFrame:
    """With the columns time, status and group."""
    if name == "rhDNase":
        return first_infections().rename(columns={"inst": "group"})
    data = r_bridge.load_dataset(name, "MASS" if name == "gehan" else "survival")
    group = {"gehan": "pair", "rats": "litter", "lung": "inst"}.get(name, "id")
    names = {group: "group", "cens": "status", "futime": "time"}
    return data.rename(columns=names).dropna(subset="group")


REAL_SETS = ("gehan", "kidney", "retinopathy", "rats", "lung", "rhDNase")


def _dealt(seed: int, data: pd.DataFrame) -> Row:
    rng = np.random.default_rng(seed)
    order = pd.Series(rng.random(len(data)), data.index).groupby(data["group"]).rank()
    coins = rng.integers(2, size=len(data))[pd.factorize(data["group"])[0]]
    data = data.assign(arm=(order + coins) % 2)
    with collect_warnings():
        fits = {form: svcr(f"Surv(time, status) ~ arm + {form}(group)", data) for form in FORMS}
    return {form: fit.pvalues["arm"] for form, fit in fits.items()}


def size_cell(name: str, runs: int, jobs: int = -1) -> Row:
    data = real_set(name)[["time", "status", "group"]]
    found = repeat(_dealt, runs, data, jobs=jobs)
    # A test that is withheld counts as wrong.
    rejected = {form: Figure(~(found[form] >= 0.05), 0.02, 0.09, percent=True) for form in FORMS}
    return {"set": name, "rows": len(data), "groups": data["group"].nunique(), **rejected}


def size(runs: int) -> Iterator[Row]:
    """An arm that is dealt at random within each group."""
    return (size_cell(name, runs) for name in REAL_SETS)


def draw(
    seed: int, groups: int, each: int, censored: float, confounding: float = 0, sd: float = SD
) -> pd.DataFrame:
    """Weibull times. With `confounding`, the groups that fare worse are treated more often."""
    rng, n = np.random.default_rng(seed), groups * each
    group = np.repeat(np.arange(groups), each)
    effect, own = rng.standard_normal((2, groups))[:, group]
    data = pd.DataFrame({"group": group, "effect": sd * effect, "size": own})
    data["arm"] = 1.0 * (rng.random(n) < expit(-confounding * effect))
    data["x"] = rng.standard_normal(n) + confounding / 3 * effect
    data["f"] = data[list(SLOPES)] @ pd.Series(SLOPES) + data["effect"]
    log_time = data["f"] + SCALE * np.log(rng.exponential(size=n))
    end = log_time.quantile(1 - censored) + 0.5 * rng.standard_normal(n)
    return data.assign(time=np.exp(np.minimum(log_time, end)), status=log_time <= end)


def _fitted(seed: int, form: str, *design: Any) -> Row:
    is_frailty = form == "frailty"
    data = draw(seed, *design, confounding=0 if is_frailty else 1.5)
    terms = list(SLOPES)[: 2 + is_frailty]
    with collect_warnings():
        fit = svcr(f"Surv(time, status) ~ {' + '.join(terms)} + {form}(group)", data)
    row, limits = dict(fit.params[terms]), fit.conf_int()
    row |= {f"{t} covered": limits[0][t] <= SLOPES[t] <= limits[1][t] for t in terms}
    if is_frailty:
        sd, lower, upper = fit.variance_components.iloc[0][["sd", "ci_lower", "ci_upper"]]
        row |= {"sd": sd, "sd covered": lower <= SD <= upper}
    return row


def slopes_cell(
    form: str, groups: int, each: int, censored: float, runs: int, jobs: int = -1
) -> Row:
    found = repeat(_fitted, runs, form, groups, each, censored, jobs=jobs)
    row: Row = {"form": form, "groups": f"{groups} of {each}", "censored": f"{censored:.0%}"}
    for name, truth in (SLOPES | {"sd": SD}).items():
        if name in found:
            row[name] = near(found[name], truth, truth * (0.2 if name == "sd" else 0.1))
            row[f"{name} covered"] = covers(found[f"{name} covered"])
    return row


SIZES = ((300, 2), (60, 10), (20, 50), (5, 200))
DESIGNS = [(*size, share) for size in SIZES for share in (0.3, 0.7)]


def confounded(runs: int) -> Iterator[Row]:
    return (slopes_cell(form, *design, runs) for form in FORMS[:2] for design in DESIGNS)


def frailties(runs: int) -> Iterator[Row]:
    return (slopes_cell("frailty", *design, runs) for design in DESIGNS)


def _variance_test(seed: int, *design: Any) -> Row:
    def pvalue(sd: float) -> float:
        fit = svcr(
            "Surv(time, status) ~ arm + x + size + frailty(group)", draw(seed, *design, sd=sd)
        )
        return fit.variance_components["pvalue"].item()

    with collect_warnings():
        return {"none": pvalue(0), "some": pvalue(0.3)}


def variance_test(runs: int) -> Iterator[Row]:
    for groups, each, censored in DESIGNS:
        found = repeat(_variance_test, runs, groups, each, censored) < 0.05
        yield {
            "groups": f"{groups} of {each}",
            "censored": f"{censored:.0%}",
            "rejects with no frailty": Figure(found["none"], high=0.075, percent=True),
            "with an sd of 0.3": Figure(found["some"], percent=True),
        }


def curves_run(seed: int, form: str, groups: int, each: int) -> Row:
    """Strata differ in spread here too."""
    data, times = draw(seed, groups, each, 0), np.array([0.5, 1.5])
    stretch = np.exp(
        0.3 * np.random.default_rng([seed, 1]).standard_normal(groups) * (form == "strata")
    )[data["group"]]
    rng = np.random.default_rng([seed, 2])
    scale, f = SCALE * stretch, data["f"]
    log_time = f + scale * (np.log(rng.exponential(size=len(data))) - np.log(np.log(2)))
    end = rng.uniform(0, 2, len(data))
    data = data.assign(time=np.exp(np.minimum(log_time, end)), status=log_time <= end)

    def survival(f: Any, scale: Any) -> Any:
        return 0.5 ** np.exp((np.log(times) - np.c_[f]) / np.c_[scale])

    def covered(limits: pd.DataFrame, truth: Any) -> float:
        return float(
            np.mean((limits["ci_lower"] <= truth.ravel()) & (truth.ravel() <= limits["ci_upper"]))
        )

    with collect_warnings():
        fit = svcr(
            f"Surv(time, status) ~ arm + x{' + size' * (form == 'frailty')} + {form}(group)", data
        )
    some, base = slice(None, None, len(data) // 20), f - SLOPES["arm"] * data["arm"]
    known = fit.get_prediction(data[some], times=times).summary_frame()
    gain = np.mean(survival(base + SLOPES["arm"], scale) - survival(base, scale), axis=0)
    truth = survival(f[some], scale[some]).ravel()
    inner = np.abs(truth - 0.5) < 0.49
    row = {"known": covered(known, truth), "inner": covered(known[inner], truth[inner])}
    row["gain"] = covered(fit.marginal("arm", times=times).contrasts(), gain)
    if form == "frailty":
        effects = SD * stats.norm.ppf((np.arange(500) + 0.5) / 500)
        new = fit.get_prediction({"arm": [0], "x": [0], "size": [0]}, times=times).summary_frame()
        row["new"] = covered(new, survival(effects, SCALE + 0 * effects).mean(axis=0))
    return row


def curves(runs: int) -> Iterator[Row]:
    for form, (groups, each) in product(FORMS[1:], SIZES):
        found = repeat(curves_run, runs // 2, form, groups, each)
        yield {
            "form": form,
            "groups": f"{groups} of {each}",
            "a subject of a known group": covers(found["known"]),
            "where that is 1 to 99%": covers(found["inner"]),
            "of a new group": covers(found["new"]) if "new" in found else "",
            "the arm's gain": covers(found["gain"]),
        }


def against_cox(name: str, terms: str) -> Row:
    """`coxph`'s frailties are log hazard ratios, so their sign is the opposite."""
    from rpy2 import robjects

    data, formula = real_set(name), f"Surv(time, status) ~ {terms} + frailty(group"
    fit = svcr(f"{formula})", data)
    theirs = robjects.r(f"""function(d) {{
        library(survival)
        coxph({formula}, "gaussian", sparse = TRUE), d)$frail }}""")(r_bridge.to_r(data))
    correlation = -np.corrcoef(fit.random_effects["group"]["estimate"], r_bridge.from_r(theirs))[
        0, 1
    ]
    component = fit.variance_components.iloc[0]
    return {
        "set": name,
        "sd": f"{component['sd']:.2f}",
        "p": f"{component['pvalue']:.2g}",
        "correlation": Figure(correlation, 0.9),
    }


WITH_FRAILTIES = {
    "rats": "rx + sex",
    "retinopathy": "trt + risk",
    "kidney": "age + sex",
    "rhDNase": "trt + fev",
}


def effects(runs: int) -> Iterator[Row]:
    return (against_cox(*pair) for pair in WITH_FRAILTIES.items())


STUDIES = {
    study.__name__: study for study in (size, confounded, frailties, variance_test, curves, effects)
}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=1000)

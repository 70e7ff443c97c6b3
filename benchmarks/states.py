"""Whole histories: several states, repeated events, replacements and landmarks.

    python -m benchmarks.states [STUDY ...] [--runs N]

It needs R. Tables are printed as by `benchmarks.simulation`.
"""

import time
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from scipy.special import expit

import r_bridge
from benchmarks.figures import Figure, Row, main, repeat
from benchmarks.kinds import holds
from svcr_stats import Surv, svcr
from svcr_stats.metrics.censoring import Followed
from svcr_stats.metrics.influence import Outcomes

LEFT = 'Surv(tstart, tstop, event, censored="none") ~ '
R_HISTORIES = """
library(survival)
as_history <- function(d, ...) {
  kinds <- c(...)
  happened <- cbind(none = 0.5, as.matrix(d[kinds]))
  d$event <- factor(c("none", kinds)[max.col(happened, "first")], c("none", kinds))
  as.data.frame(d)
}
m <- tmerge(myeloid[c("id", "trt")], myeloid, id = id, death = event(futime, death),
            sct = event(txtime), relapse = event(rltime),
            cr = event(crtime - (!is.na(txtime) & crtime == txtime)))
g <- tmerge(mgus2[c("id", "age", "sex")], mgus2, id = id, death = event(futime, death),
            pcm = event(ptime - 0.1 * (ptime == futime), pstat))
first <- colon[colon$etype == 1, ]
last <- colon[colon$etype == 2, ]
k <- tmerge(last[c("id", "rx", "node4")], last, id = id, death = event(time, status))
k <- tmerge(k, first, id = id, recur = event(time - 0.5 * (time == last$time), status))
list(myeloid = as_history(m, "death", "relapse", "sct", "cr"),
     mgus2 = as_history(g, "death", "pcm"), colon = as_history(k, "death", "recur"))
"""
COVARIATES = {"myeloid": "trt", "mgus2": "age + sex", "colon": "rx + node4"}


def in_r(code: str, **values: object) -> object:
    from rpy2 import robjects

    for name, value in values.items():
        robjects.globalenv[name] = r_bridge.to_r(value)
    return r_bridge.from_r(robjects.r(code))


@cache
def real_history(name: str) -> pd.DataFrame:
    return in_r(f"local({{{R_HISTORIES}}})${name}")


def quartiles(times: pd.Series) -> np.ndarray:
    return times.quantile([0.25, 0.5, 0.75, 0.9]).to_numpy()


def real(runs: int) -> Iterator[Row]:
    """The mean chance of each state against Aalen-Johansen's, in its standard errors."""
    code = """s <- summary(survfit(Surv(tstart, tstop, event) ~ 1, d, id = id), times = at)
              data.frame(state = rep(c("entry", s$states[-1]), each = length(at)), time = at,
                         p = c(s$pstate), se = c(s$std.err))"""
    for name, covariates in COVARIATES.items():
        data = real_history(name)
        at, people = quartiles(data["tstop"][data["event"] != "none"]), data[data["tstart"] == 0]
        observed, row = in_r(code, d=data, at=at).set_index(["state", "time"]), dict[str, Figure]()
        for heading, right in (("no covariates", "1"), ("with covariates", covariates)):
            fit = svcr(f"{LEFT}{right} + cluster(id)", data)
            chances = fit.predict_states(people, at).mean()
            apart = ((chances - observed["p"]) / observed["se"]).abs()
            row[heading] = Figure([apart.max()], high=1.5)
        total = chances.groupby("time").sum()
        yield {
            "set": name,
            "transitions": len(fit.causes),
            **row,
            "sum less 1": f"{(total - 1).abs().max():.0e}",
        }


def lives(
    rng: np.random.Generator, truth: str, x: np.ndarray, arm: np.ndarray, ill: object = None
) -> tuple:
    """The times of illness, or infinity, and of death; or of death for those `ill` at one time
    since another. No hazard is of the model's form in both clocks."""
    draws = rng.exponential(size=(3, len(x)))
    onset, well = (
        (draws[0] / (0.3 * np.exp(0.5 * x - 0.5 * arm))) ** (1 / 1.3),
        draws[1] / (0.1 * np.exp(0.3 * x)),
    )
    now, onset = (onset, onset) if ill is None else ill
    rate = 0.3 * np.exp(0.4 * x - 0.3 * arm)
    if truth == "Markov":
        death = (now**1.8 + draws[2] / (0.6 * rate)) ** (1 / 1.8)
    else:
        rate = 2 * rate * (np.exp(-0.4 * onset) if truth == "both clocks" else 1)
        death = onset + ((now - onset) ** 0.6 + draws[2] / rate) ** (1 / 0.6)
    is_ill = (onset < well) | (ill is not None)
    return np.where(is_ill, onset, np.inf), np.where(is_ill, death, well)


def illness_death(rng: np.random.Generator, truth: str, n: int) -> pd.DataFrame:
    """x confounds the treatment."""
    x, end = rng.normal(size=n), rng.uniform(2, 8, n)
    arm = 1 * (rng.random(n) < expit(x))
    onset, death = lives(rng, truth, x, arm)
    last = pd.DataFrame({"id": range(n), "x": x, "arm": arm, "tstop": np.minimum(death, end)})
    last["event"], is_ill = np.where(death < end, "dead", "none"), onset < last["tstop"]
    first = last[is_ill].assign(tstart=0.0, tstop=onset[is_ill], event="ill")
    rows = pd.concat([first, last.assign(tstart=np.where(is_ill, onset, 0))])
    return rows.sort_values(["id", "tstart"], ignore_index=True)


@cache
def true_states(truth: str) -> dict[str, float]:
    rng, found = np.random.default_rng(0), {}
    x = rng.normal(size=2_000_000)
    for name, own, arm in (("subject", 0 * x, 1), ("treated", x, 1), ("untreated", x, 0)):
        onset, death = lives(rng, truth, own, arm)
        found[f"{name}: chance"] = np.mean((onset < 2) & (death > 2))
        found[f"{name}: time"] = np.mean(np.maximum(np.minimum(death, 4) - onset, 0))
    found |= {
        f"contrast: {q}": found[f"treated: {q}"] - found[f"untreated: {q}"]
        for q in ("chance", "time")
    }
    death = lives(rng, truth, 0 * x, 1, ill=(1.5, 1.0))[1]
    return found | {
        "later: chance": np.mean(death < 3),
        "later: time": np.mean(np.minimum(death, 4)) - 1.5,
    }


def _states(seed: int, truth: str, true: dict[str, float]) -> Row:
    fit = svcr(
        LEFT + "arm + x + cluster(id)", illness_death(np.random.default_rng(seed), truth, 400)
    )
    one, later = {"arm": 1, "x": 0}, {"given": 1.5, "istate": "ill", "since": 1.0}
    effect, ends = fit.marginal("arm", times=2, horizon=4, state="ill"), ["ci_lower", "ci_upper"]
    limits = {
        "subject: chance": fit.get_prediction(one, times=2, state="ill").conf_int(),
        "subject: time": fit.get_prediction(one, horizon=4, state="ill").conf_int(),
        "later: chance": fit.get_prediction(one, times=3, state="dead", **later).conf_int(),
        "later: time": fit.get_prediction(one, horizon=4, state="ill", **later).conf_int(),
    }
    for name, table in (("treated", effect.estimates[2:]), ("contrast", effect.contrasts())):
        limits[f"{name}: chance"], limits[f"{name}: time"] = table[ends].to_numpy()
    row = {name: holds(own, true[name]) for name, own in limits.items()}
    return row | {
        "power": effect.contrasts()["p"].iloc[1] < 0.05,
        "reset": fit.predictive_model.graph.resets.any(),
    }


def covered(values: pd.Series) -> Figure:
    return Figure(values, 0.91, 0.98, percent=True)


def coverage(runs: int) -> Iterator[Row]:
    for truth in ("Markov", "reset", "both clocks"):
        found = repeat(_states, runs, truth, true_states(truth))
        others = {name: Figure(found.pop(name), percent=True) for name in ("power", "reset")}
        yield {"truth": truth, **{name: covered(found[name]) for name in found}, **others}


@cache
def real_repeats(name: str) -> pd.DataFrame:
    if name == "valveSeat":  # two seats on one day are a tenth of a day apart
        data = r_bridge.load_dataset(name).sort_values(["id", "time"])
        stop = data["time"] - 0.1 * data.duplicated(["id", "time"], keep="last")
        return data.assign(tstop=stop, tstart=stop.groupby(data["id"]).shift(fill_value=0))
    data = r_bridge.load_dataset(name)
    return data.rename(columns={"start": "tstart", "stop": "tstop", "event": "status"})


def counts(runs: int) -> Iterator[Row]:
    """The mean count against Nelson-Aalen's, in its robust standard errors."""
    code = """library(survival)
              s <- summary(survfit(Surv(tstart, tstop, status) ~ 1, d, cluster = id), times = at)
              data.frame(count = s$cumhaz, se = s$std.chaz)"""
    for name, covariates in {"valveSeat": "1", "cgd": "treat", "bladder2": "rx + number"}.items():
        data = real_repeats(name)
        at, row = quartiles(data["tstop"][data["status"] == 1]), dict[str, Figure]()
        observed = in_r(code, d=data, at=at)
        people = data[data["tstart"] == 0].drop(columns="id")
        for term in ("cluster", "frailty"):
            fit = svcr(f"Surv(tstart, tstop, status) ~ {covariates} + {term}(id)", data)
            apart = (
                fit.predict_count(people, at).mean().to_numpy() - observed["count"]
            ) / observed["se"]
            row[term] = Figure([apart.abs().max()], high=1)
        yield {"set": name, **row}


def repaired(
    rng: np.random.Generator, n: int, variance: float, ends: np.ndarray, dies: bool
) -> pd.DataFrame:
    """Repairs at the rate ``0.6 z exp(0.4 x) t^0.3``, for a gamma z. A unit may be scrapped."""
    x, z = rng.normal(size=n), rng.gamma(1 / variance, variance, n) if variance else 1
    scrapped = rng.exponential(8, n) if dies else np.full(n, np.inf)
    last = np.minimum(ends, scrapped)
    unit = np.repeat(np.arange(n), rng.poisson(0.6 / 1.3 * z * np.exp(0.4 * x) * last**1.3))
    repairs = pd.DataFrame(
        {"id": unit, "tstop": last[unit] * rng.random(len(unit)) ** (1 / 1.3), "event": "repair"}
    )
    closing = pd.DataFrame(
        {"id": range(n), "tstop": last, "event": np.where(scrapped < ends, "scrap", "none")}
    )
    rows = pd.concat([repairs, closing]).sort_values(["id", "tstop"], ignore_index=True)
    return rows.assign(tstart=rows.groupby("id")["tstop"].shift(fill_value=0), x=x[rows["id"]])


def _repairs(seed: int, variance: float, term: str, whose: str) -> Row:
    """200 units are seen to an age of 3 to 4; and then forecast for a year, or 200 new ones for
    two."""
    rng, dies = np.random.default_rng(seed), term == "scrapping"
    ends = rng.uniform(3, 4, 200)
    whole = repaired(rng, 200, variance, ends + 1, dies)
    seen = whole[whole["tstart"] < (end := ends[whole["id"]])].assign(end=lambda d: ends[d["id"]])
    seen = seen.assign(
        event=seen["event"].where(seen["tstop"] < seen["end"], "none"),
        tstop=seen[["tstop", "end"]].min(axis=1),
    )
    left = LEFT if dies else 'Surv(tstart, tstop, event == "repair") ~ '
    fit = svcr(f"{left}x + {'frailty' if term == 'frailty' else 'cluster'}(id)", seen)
    if whose == "fitted":
        units, count = (
            seen.groupby("id").last().reset_index(),
            np.sum((whole["event"] == "repair") & (whole["tstop"] > end)),
        )
        total = fit.forecast(units, 1, "tstop").total
    else:
        new = repaired(rng, 200, variance, np.full(200, 2.0), dies)
        units, count = new.groupby("id")[["x"]].first(), np.sum(new["event"] == "repair")
        total = fit.forecast(units, 2, cause="repair" if dies else None).total
    return {
        "ratio": total["expected"].item() / count,
        "covers": holds(total[["pi_lower", "pi_upper"]], count),
    }


def _replacements(seed: int, shape: float, within: float) -> Row:
    """400 lives are watched for up to 6 years, and 300 units of up to 3 are kept going."""
    rng = np.random.default_rng(seed)
    x, ends = rng.normal(size=400), rng.uniform(1, 6, 400)
    times = 3 * np.exp(0.3 * x) * rng.weibull(shape, 400)
    fit = svcr(
        "Surv(time, status) ~ x", {"time": np.minimum(times, ends), "status": times < ends, "x": x}
    )
    units = pd.DataFrame({"x": rng.normal(size=300), "age": rng.uniform(0, 3, 300)})
    scale, draws = 3 * np.exp(0.3 * units[["x"]].to_numpy()), rng.exponential(size=(300, 60))
    draws[:, :1] += (units[["age"]] / scale) ** shape
    count = np.sum(
        np.cumsum(scale * draws ** (1 / shape), axis=1) < units[["age"]].to_numpy() + within
    )
    total = fit.forecast(units, within, "age", renew=True).total
    return {
        "ratio": total["expected"].item() / count,
        "covers": holds(total[["pi_lower", "pi_upper"]], count),
    }


def forecasts(runs: int) -> Iterator[Row]:
    cells = [
        (0, "cluster", "new"),
        (1, "cluster", "new"),
        (1, "frailty", "new"),
        (1, "scrapping", "new"),
    ]
    cells += [(0, "cluster", "fitted"), (1, "cluster", "fitted"), (1, "frailty", "fitted")]
    studies = {f"repairs of {w} units, variance {v}, {t}": (_repairs, v, t, w) for v, t, w in cells}
    studies |= {
        f"replacements, shape {s}, {w} years": (_replacements, s, w)
        for s, w in [(0.7, 2), (3, 2), (3, 8)]
    }
    for name, (study, *given) in studies.items():
        found = repeat(study, runs, *given)
        yield {
            "count": name,
            "expected / seen": Figure(found["ratio"]),
            "interval covers": covered(found["covers"]),
        }


MARKERS = "age + log(bili) + albumin + log(protime) + edema"


def visits() -> pd.DataFrame:
    """`pbcseq` in years, with a row from each visit to the next."""
    data = r_bridge.load_dataset("pbcseq").sort_values(["id", "day"])
    stop, is_last = data.groupby("id")["day"].shift(-1), ~data.duplicated("id", keep="last")
    dead = is_last & (data["status"] == 2)
    return data.assign(
        tstart=data["day"] / 365.25, tstop=stop.fillna(data["futime"]) / 365.25, dead=dead
    )


def landmarks(runs: int) -> Iterator[Row]:
    """Five-year risks, by ten folds. Cox's model is fitted at each landmark, to those five
    years."""
    data = visits()
    folds = [(data["id"] % 10 != k, data["id"] % 10 == k) for k in range(10)]
    formula = f"Surv(tstart, tstop, dead) ~ {MARKERS} + cluster(id)"
    fits = {"landmarks": svcr(formula, data, landmarks=range(5)), "held still": svcr(formula, data)}
    for start in (0, 2, 4):
        now = data[(data["tstart"] <= start) & (data["tstop"] > start)]
        now = now.assign(left=now["futime"] / 365.25 - start, dead=now["status"] == 2)
        now = now.assign(time=now["left"].clip(upper=5), seen=now["dead"] & (now["left"] <= 5))
        risk, formula = pd.Series(0.0, now.index), MARKERS.replace("log", "np.log")
        for k in range(10):
            cox = CoxPHFitter().fit(
                now[now["id"] % 10 != k].select_dtypes([float, bool]),
                "time",
                "seen",
                formula=formula,
            )
            own = now[now["id"] % 10 == k]
            risk[own.index] = 1 - cox.predict_survival_function(own, [5]).iloc[0]
        followed = Followed(Surv(now["left"], now["dead"]).bounds, np.ones(len(now)), None)
        peer = Outcomes(followed, now["dead"].to_numpy(), 5.0).auc(risk.to_numpy()).value
        asked = {"cv": folds, "times": start + 5, "given": start, "censoring": "independent"}
        ours, still = (fit.validate(**asked).table["estimate"] for fit in fits.values())
        yield {
            "from year": start,
            "observed / expected": Figure([ours["observed_over_expected"]], 0.85, 1.15),
            "the same, held still": Figure([still["observed_over_expected"]]),
            "AUC": Figure([ours["auc"]], low=peer - 0.01),
            "landmark Cox's": Figure([peer]),
        }


def speed(runs: int) -> Iterator[Row]:
    """The fit, and every state's curve with limits for 100 subjects.

    R's curves have no limits, and are for five subjects, as 100 would take it too much memory.
    """
    data = illness_death(np.random.default_rng(1), "reset", 30_000)
    data["event"] = pd.Categorical(data["event"], ["none", "ill", "dead"])
    start = time.perf_counter()
    fit = svcr(LEFT + "arm + x + cluster(id)", data)
    fitted = time.perf_counter() - start
    for state in fit.states:
        fit.get_prediction(data[:100], state=state).summary_frame()
    ours = time.perf_counter() - start
    code = """library(survival)
              exact <- coxph.control(timefix = FALSE)
              f <- Surv(tstart, tstop, event) ~ arm + x
              c(system.time(m <- coxph(f, d, id = id, control = exact))[[3]],
                system.time(survfit(m, newdata = d[1:5, c("arm", "x")]))[[3]])"""
    theirs = np.cumsum(in_r(code, d=data))
    for name, own, peer in (
        ("the fit", fitted, theirs[0]),
        ("with curves", ours, theirs[1]),
    ):
        yield {
            "work": name,
            "ours, s": f"{own:.2f}",
            "R's, s": f"{peer:.2f}",
            "ratio": Figure([peer / own]),
        }


STUDIES = {f.__name__: f for f in (real, coverage, counts, forecasts, landmarks, speed)}

if __name__ == "__main__":
    main(__doc__, STUDIES, runs=200)

"""Late entry, changing covariates, repeated events and competing risks, against a known truth.

    python -m benchmarks.histories [STUDY ...] [--runs N]

The real data need R. Tables are printed as by `benchmarks.simulation`.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import integrate, stats

import r_bridge
from benchmarks.figures import Figure, Row, covers, main, near, repeat
from svcr_stats import svcr

N = 600
SLOPES = np.array([0.5, -0.5, 0.0])
ERRORS = {"normal": stats.norm(0, 0.7), "extreme": stats.gumbel_l(0, 0.6)}
PIECES = "Surv(start, stop, event) ~ x1 + x2 + x3"


def population(rng: np.random.Generator, n: int, errors: str) -> pd.DataFrame:
    frame = pd.DataFrame({"x1": rng.normal(size=n), "x2": rng.integers(2, size=n) * 1.0})
    frame["x3"] = rng.normal(size=n)
    f = frame.to_numpy() @ SLOPES
    return frame.assign(f=f, time=np.exp(f + ERRORS[errors].rvs(n, random_state=rng)))


def entrants(rng: np.random.Generator, errors: str, shift: float, by: float = 0) -> pd.DataFrame:
    """The first N who live to enter, at a log time about `shift`, plus `by` times x1 and x3."""
    all_born = population(rng, 30 * N, errors)
    lag = by * (all_born["x1"] + all_born["x3"]) + 0.7 * rng.normal(size=len(all_born))
    all_born["start"] = np.exp(shift + lag)
    return all_born.query("time > start")[:N].copy()


def followed(rng: np.random.Generator, frame: pd.DataFrame) -> pd.DataFrame:
    end = frame["start"] + rng.exponential(3, len(frame))
    return frame.assign(stop=np.minimum(frame["time"], end), event=frame["time"] <= end)


def visits(rng: np.random.Generator, errors: str) -> pd.DataFrame:
    frame = entrants(rng, errors, -1)
    gaps = np.cumsum(rng.uniform(0.2, 0.8, (N, 4)), axis=1)
    looks, time = frame[["start"]].to_numpy() + gaps, frame[["time"]].to_numpy()
    lower = np.where(looks < time, looks, 0).max(axis=1)
    return frame.assign(lower=lower, upper=np.where(looks >= time, looks, np.inf).min(axis=1))


def switching(rng: np.random.Generator, errors: str) -> pd.DataFrame:
    """x2 turns from 0 to 1 at a random time, and the hazard becomes that of x2 = 1."""
    frame, error = population(rng, N, errors).assign(id=range(N), x2=0.0, start=0.0), ERRORS[errors]
    f = SLOPES[0] * frame["x1"]
    first = np.exp(f + error.rvs(N, random_state=rng))
    switch, end = rng.exponential(0.8, N), rng.exponential(4, N)
    left = error.sf(np.log(switch) - f - SLOPES[1]) * rng.random(N)
    second = np.exp(f + SLOPES[1] + error.isf(left))
    cut = np.minimum(switch, end)
    before = frame.assign(stop=np.minimum(first, cut), event=first <= cut)
    after = frame.assign(x2=1.0, start=switch, stop=np.minimum(second, end), event=second <= end)
    return pd.concat([before, after[switch < np.minimum(first, end)]])


def repeated(rng: np.random.Generator, errors: str, length: float = 1) -> pd.DataFrame:
    """Events whose mean rate is the model's hazard, with a gamma frailty of variance 1."""
    frame, error = population(rng, N, errors).assign(id=range(N)), ERRORS[errors]
    frailty, end = rng.gamma(1, 1, N), length * rng.uniform(0.3, 1.2, N)
    start, hazard, pieces, active = np.zeros(N), np.zeros(N), [], np.ones(N, bool)
    while active.any():
        hazard = hazard + rng.exponential(1, N) / frailty
        time = np.exp(frame["f"] + error.isf(np.exp(-hazard))).to_numpy()
        pieces.append(
            frame.assign(start=start, stop=np.minimum(time, end), event=time < end)[active]
        )
        start, active = time, active & (time < end)
    return pd.concat(pieces)


DESIGNS: dict[str, tuple[Any, str, dict[str, str]]] = {
    "light truncation": (lambda rng, e: followed(rng, entrants(rng, e, -1.5)), PIECES, {}),
    "heavy truncation": (lambda rng, e: followed(rng, entrants(rng, e, 0.3)), PIECES, {}),
    "entry by x1 and x3": (lambda rng, e: followed(rng, entrants(rng, e, -0.7, 0.5)), PIECES, {}),
    "entry and visits": (
        visits,
        'Surv(lower, upper, type="interval2") ~ x1 + x2 + x3',
        {"entry": "start"},
    ),
    "x2 switches on": (switching, PIECES + " + cluster(id)", {}),
    "repeated, many": (lambda rng, e: repeated(rng, e, 3), PIECES + " + cluster(id)", {}),
    "repeated, frailty": (repeated, PIECES + " + cluster(id)", {}),
}


def entry_run(seed: int, design: str, errors: str) -> Row:
    draw, formula, options = DESIGNS[design]
    fit = svcr(formula, draw(np.random.default_rng(seed), errors), **options)
    low, high = fit.conf_int().to_numpy()[1:].T
    covered = (low <= SLOPES) & (high >= SLOPES)
    return {
        "x1": fit.params["x1"] / SLOPES[0],
        "x2": fit.params["x2"] / SLOPES[1],
        **{f"covers {k + 1}": covered[k] for k in range(3)},
    }


def entry_cell(design: str, errors: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(entry_run, runs, design, errors, jobs=jobs)
    return {
        "design": design,
        "errors": errors,
        "x1 / truth": near(found["x1"], 1, 0.05),
        "x2 / truth": near(found["x2"], 1, 0.05),
        "x1 covered": covers(found["covers 1"]),
        "x2 covered": covers(found["covers 2"]),
        "x3 rejected": Figure(~found["covers 3"], high=0.08, percent=True),
    }


def entry(runs: int) -> Iterator[Row]:
    return (entry_cell(*cell, runs) for cell in product(DESIGNS, ERRORS))


# Each cause's error, and its log time's intercept and slopes in x1 and x2.
CAUSES = {
    "relapse": (ERRORS["normal"], (0.3, 0.5, -0.5)),
    "death": (ERRORS["extreme"], (1, -0.3, 0)),
}
COMPETING = 'Surv(start, stop, cause, censored="alive") ~ '
SUBJECT, TIMES = {"x1": 0.5, "x2": 1.0}, (0.6, 2.0)


def true_incidence(x1: Any, x2: Any, cause: str, time: float, given: float = 0) -> Any:
    places = {name: a + b * x1 + c * x2 for name, (_, (a, b, c)) in CAUSES.items()}
    (other,) = set(CAUSES) - {cause}

    def rate(u: float) -> Any:
        return CAUSES[cause][0].pdf(u - places[cause]) * CAUSES[other][0].sf(u - places[other])

    start = np.log(given) if given else -12
    alive = np.prod([CAUSES[k][0].sf(start - places[k]) for k in CAUSES], axis=0)
    return integrate.quad_vec(rate, start, np.log(time))[0] / alive


def competing(rng: np.random.Generator, x1: Any, x2: Any, late: bool = False) -> pd.DataFrame:
    n = len(x1)
    times = {
        name: np.exp(a + b * x1 + c * x2 + error.rvs(n, random_state=rng))
        for name, (error, (a, b, c)) in CAUSES.items()
    }
    start = rng.uniform(-0.2, 0.8, n).clip(0) * late
    ends = pd.DataFrame(times | {"alive": start + rng.uniform(0.5, 5, n)})
    frame = pd.DataFrame({"x1": x1, "x2": x2, "start": start})
    return frame.assign(stop=ends.min(axis=1), cause=ends.idxmin(axis=1)).query("stop > start")


def incidence_run(seed: int, design: str) -> Row:
    rng = np.random.default_rng(seed)
    frame = competing(rng, rng.normal(size=N), rng.integers(2, size=N), design == "late entry")
    right = "s(x1) + x2" if design == "s(x1)" else "x1 + x2"
    if design == "each subject twice":
        frame, right = pd.concat([frame.reset_index()] * 2), right + " + cluster(index)"
    risks = svcr('Surv(stop, cause, censored="alive") ~ ' + right, frame, entry="start")
    row = {}
    for cause in CAUSES:
        limits = risks.get_prediction(SUBJECT, times=TIMES, cause=cause).summary_frame()
        for at in limits.itertuples():
            truth = true_incidence(*SUBJECT.values(), cause, at.time)
            row[f"{cause} by {at.time:g}"] = at.ci_lower <= truth <= at.ci_upper
    return row


def incidence_cell(design: str, runs: int, jobs: int = -1) -> Row:
    found = repeat(incidence_run, runs, design, jobs=jobs)
    return {"design": design, **{name: covers(values) for name, values in found.items()}}


def incidence(runs: int) -> Iterator[Row]:
    designs = ("right-censored", "late entry", "each subject twice", "s(x1)")
    return (incidence_cell(design, runs) for design in designs)


# R code for each set's time and cause, whose first level is censoring.
REAL = {
    "mgus2": "with(mgus2, data.frame(time = ifelse(pstat == 1, ptime, futime), "
    "cause = factor(ifelse(pstat == 1, 1, 2 * death), 0:2, c('none', 'progression', 'death'))))",
    "transplant": "with(transplant, data.frame(time = futime, cause = event))",
    "pbc": "with(pbc, data.frame(time, cause = factor(status, 0:2, c('none', 'graft', 'death'))))",
}


def real_cell(name: str) -> Row:
    """The largest gap from R's Aalen-Johansen curves, while 20 or more are at risk."""
    from rpy2 import robjects

    r_bridge.register()
    code = f"""d <- {REAL[name]}; s <- survfit(Surv(time, cause) ~ 1, d)
    seen <- s$n.risk[, 1] >= 20; list(d, s$time[seen], s$pstate[seen, -1])"""
    frame, times, theirs = r_bridge.from_r(robjects.r(code)).values()
    risks = svcr(f'Surv(time, cause, censored="{frame["cause"].cat.categories[0]}") ~ 1', frame)
    ours = np.vstack([risks.predict_cif(frame[:1], times, cause) for cause in risks.causes]).T
    total = ours.sum(axis=1) + risks.predict_survival(frame[:1], times).to_numpy()[0]
    return {
        "set": name,
        "causes": len(risks.causes),
        "largest gap": Figure(np.abs(ours - theirs).max(), high=0.02),
        "sum less 1": f"{np.abs(total - 1).max():.0e}",
    }


def real(runs: int) -> Iterator[Row]:
    return map(real_cell, REAL)


if __name__ == "__main__":
    main(__doc__, {"entry": entry, "incidence": incidence, "real": real}, 500)

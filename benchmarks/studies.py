"""Whole studies drawn at random, each with a known truth, for `benchmarks.sweep`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

# Each has a median of 0.
ERRORS = {
    "normal": stats.norm(),
    "logistic": stats.logistic(0, 0.6),
    "extreme": stats.gumbel_l(-np.log(np.log(2))),
    "right-skewed": stats.gumbel_r(np.log(np.log(2))),
    "heavy": stats.t(4),
}
COVARIATES = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "skewed": lambda rng, n: rng.lognormal(0, 0.8, n) / 1.5,
    "rare": lambda rng, n: 1.0 * (rng.random(n) < 0.07),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.1) * rng.uniform(0.2, 2, n),
}
LEAST_EVENTS = 15  # expected; a study with a lower share of events gets more rows


@dataclass(frozen=True)
class Design:
    rows: int
    share: float  # of the subjects who have the event
    errors: str
    scale: float
    spread: float  # the log of the arms' ratio of scales
    cured: float  # the share who never fail, where the covariates are 0
    covariate: str
    censoring: str
    entry: str
    pieces: str
    competing: str  # how a second cause is recorded, if there is one
    steps: int  # of the grid that times are rounded to; 0 for none
    direction: str
    strays: float  # the share of events that are recorded exactly all the same
    blur: float  # in steps
    weights: str
    cluster_size: int
    unit: float
    grouped_by: str  # the function that takes the groups in the formula, if there are any
    group_size: int
    group_sd: float  # in scales

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Design":
        def pick(*choices: Any) -> Any:
            return choices[rng.integers(len(choices))]

        def between(low: float, high: float) -> float:
            return float(np.exp(rng.uniform(np.log(low), np.log(high))))

        apart = rng.spawn(1)[0]  # so that the groups change nothing else of a seed's study
        share = between(0.005, 0.3) if rng.random() < 0.4 else rng.uniform(0.3, 0.95)
        censoring = pick(*["drop-out", "study end"] * 3, "visits", "one visit", "detection limit")
        is_right = censoring in ("drop-out", "study end")
        is_measured = censoring == "detection limit"
        pieces = pick(*[""] * 6, "cut", "noise", "switch") if is_right else ""
        steps = pick(0, 0, 0, 0, 0, 3, 5, 10, 20, 40) if is_right or is_measured else 0
        entry = "" if is_measured else pick("", "", "", "long", "short windows")
        share = max(share, 0.3) if is_measured else share
        has_plateau = rng.random() < 0.12 and share < 0.5 and not (is_measured or entry)
        return cls(
            rows=round(
                max(between(40, 50_000), LEAST_EVENTS / min(share, 1 - share * (not is_right)))
            ),
            share=share,
            errors=pick(*ERRORS),
            scale=between(0.2, 1.5),
            spread=pick(0, 0, 0, 0, 0, rng.uniform(-0.5, 0.5)),
            cured=has_plateau * (1 - 1.15 * share),
            covariate=pick(*COVARIATES),
            censoring=censoring,
            entry=entry,
            pieces=pieces,
            competing=pick(*[""] * 6, "alike", "exactly") if is_right else "",
            steps=steps,
            direction="up" if entry or pieces else pick("up", "up", "down"),
            strays=pick(0, 0, 1e-9, 0.03, 0.2) if steps else 0,
            blur=pick(0, 0, 1e-9, 0.003, 0.04) if steps else 0,
            weights=pick(*[""] * 6, "sampling", "case-cohort"),
            cluster_size=1 if pieces else pick(1, 1, 1, 1, 2, 8),
            unit=between(1e-3, 1e4),
            grouped_by=str(apart.choice([*[""] * 9, "frailty", "strata", "factor"])),
            group_size=int(apart.choice([2, 8, 40, 1000])),
            group_sd=apart.uniform(0, 1.2),
        )


@dataclass(frozen=True)
class Lifetime:
    """``S(t) = cured + (1 - cured) G((log t - median) / scale)``, with a value a subject."""

    errors: Any
    median: Any
    scale: Any
    cured: Any = 0.0

    def hazard(self, time: Any) -> Any:
        """Cumulative."""
        with np.errstate(divide="ignore", over="ignore"):
            logs = self.errors.logsf((np.log(time) - self.median) / self.scale)
            return -np.logaddexp(np.log(self.cured), np.log1p(-self.cured) + logs)

    def time(self, hazard: Any) -> Any:
        left = np.maximum(np.exp(-hazard) - self.cured, 0) / (1 - self.cured)
        with np.errstate(over="ignore"):
            return np.exp(self.median + self.scale * self.errors.isf(left))


@dataclass(frozen=True)
class Study:
    design: Design
    formula: str
    data: pd.DataFrame
    options: dict[str, Any]
    slopes: dict[str, float]  # those that have a true value; each is a log ratio of medians
    # With unequal spreads, the arm's log time ratio differs by quantile. This is how far it is from
    # the median's at the quartiles of the events' errors.
    elsewhere: Any
    events: int
    new: pd.DataFrame  # subjects whose covariates never change
    times: Any
    given: float | None
    risks: Any  # of the first cause alone: a row for each of `new`, and a column a time
    # The first cause's true bounds, which the AFT models are told.
    bounds: pd.DataFrame = field(repr=False)


def draw_study(seed: int) -> Study:
    rng = np.random.default_rng(seed)
    design = Design.draw(rng)
    people = _in_groups(design, _people(design, rng, design.rows), rng)
    slopes = {
        "arm": design.scale * rng.uniform(-0.8, 0.8),
        "x": design.scale * rng.uniform(-0.7, 0.7),
        "noise": 0.0,
    }
    if design.pieces == "switch":
        slopes["switched"] = design.scale * rng.uniform(-0.6, 0.6)
    subjects = _Subjects(design, slopes, people, rng)
    low, high = -12 * design.scale, 12 * design.scale
    if subjects.excess_share(high) <= 0:
        length = np.exp(3 * design.scale)
    else:
        length = np.exp(optimize.brentq(subjects.excess_share, low, high, xtol=1e-3))
    if design.cured:  # followed until the curves have levelled off
        length = np.exp(rng.uniform(2, 3) * design.scale)
    seen = subjects.followed(length)
    step = seen["step"].iloc[0]

    new = _people(design, rng, 200)
    ends = seen["upper"][np.isfinite(seen["upper"]) & (seen["cause"] == 1)]
    given = seen["entry"].quantile(0.3, interpolation="lower") if design.entry else 0.0
    times = np.unique(np.quantile(ends[ends > given], [0.25, 0.5, 0.75], method="lower"))
    times = np.unique(np.ceil(times / step - 1e-6) * step) if step else times
    rows = _recorded(design, _in_pieces(design, _sampled(design, seen, rng), rng), rng)
    known = rows.iloc[np.arange(len(new)) * len(rows) // len(new)]
    new = new.assign(group=known["group"].to_numpy(), effect=known["effect"].to_numpy())
    life = _lifetime(design, slopes, new)
    risks = np.column_stack([-np.expm1(life.hazard(given) - life.hazard(t)) for t in times])
    lengths = ["entry", "time", "lower", "upper"]
    rows[lengths] *= design.unit
    rows["cause"] = pd.Categorical(rows["cause"], [0, 1, 2]) if design.competing else rows["cause"]
    formula, options = _call(design, list(slopes))
    return Study(
        design=design,
        formula=formula,
        data=rows,
        options=options,
        slopes={"noise": 0.0} if design.cured else slopes,
        elsewhere=2
        * design.scale
        * np.sinh(design.spread / 2)
        * seen["error"][seen["cause"] == 1].quantile([0.25, 0.75]).to_numpy(),
        events=len(ends)
        if design.steps
        else int(min(len(ends), np.sum(seen["lower"] > seen["entry"]))),
        new=new,
        times=times * design.unit,
        given=given * design.unit or None,
        risks=risks,
        bounds=rows.assign(upper=rows["upper"].where(rows["cause"] == 1, np.inf)),
    )


def _people(design: Design, rng: np.random.Generator, n: int) -> pd.DataFrame:
    x = COVARIATES[design.covariate](rng, n)
    arm = 1.0 * (rng.random(n) < special.expit(0.5 * (x - x.mean())))
    return pd.DataFrame({"arm": arm, "x": x, "noise": rng.standard_normal(n), "switched": 0.0})


def _in_groups(design: Design, people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Five groups or more, and for a factor no more than it can have."""
    n = len(people)
    size = max(
        min(design.group_size, n // 5), n // 1000 + 1 if design.grouped_by == "factor" else 0
    )
    if not design.grouped_by:
        return people.assign(group=0, effect=0.0)
    group = np.arange(n) // size
    return people.assign(
        group=group, effect=design.group_sd * design.scale * rng.standard_normal(n)[group]
    )


def _lifetime(design: Design, slopes: dict[str, float], people: pd.DataFrame) -> Lifetime:
    effect = people[list(slopes)].to_numpy() @ list(slopes.values()) + people["effect"].to_numpy()
    scale = design.scale * np.exp(design.spread * (people["arm"].to_numpy() - 0.5))
    if not design.cured:
        return Lifetime(ERRORS[design.errors], effect, scale)
    cured = special.expit(special.logit(design.cured) + effect / design.scale)
    return Lifetime(ERRORS[design.errors], 0 * effect, scale, cured)


class _Subjects:
    """The chance draws of a study whose length is yet to be set."""

    def __init__(
        self,
        design: Design,
        slopes: dict[str, float],
        people: pd.DataFrame,
        rng: np.random.Generator,
    ) -> None:
        self.design, self.people, n = design, people, len(people)
        self.before = _lifetime(design, slopes, people)
        self.after = _lifetime(design, slopes, people.assign(switched=1.0))
        # Members of a cluster are alike through a normal copula, which keeps each one's curve.
        self.cluster = np.arange(n) // min(design.cluster_size, n // 20)
        shared = rng.standard_normal(n)
        if design.grouped_by and design.cluster_size > 1:  # whose effects make their members alike
            self.cluster = people["group"].to_numpy()
        else:
            shared = shared[self.cluster]
        self.hazard = -special.log_ndtr(0.6 * shared + 0.8 * rng.standard_normal(n))
        self.rival = rng.weibull(1.2, n) * 2 * np.exp(0.3 * people["arm"].to_numpy())
        self.entry, self.leaving, self.switch = rng.random((3, n))
        self.visits = np.cumsum(rng.uniform(0.1, 0.4, (n, 4)), axis=1)
        self.is_stray = rng.random(n) < design.strays

    def excess_share(self, log_length: float) -> float:
        seen = self.followed(np.exp(log_length))
        if self.design.censoring == "detection limit":
            return 1 - self.design.share - np.mean(seen["lower"] > 0)
        return np.mean(np.isfinite(seen["upper"]) & (seen["cause"] == 1)) - self.design.share

    def followed(self, length: float) -> pd.DataFrame:
        """What is known of each subject: ``lower < time <= upper``, or an exact time."""
        design = self.design
        latest, window = {"": (0, 1), "long": (0.6, 1), "short windows": (4, 1)}[design.entry]
        step = length * (latest + window) / (design.steps + latest * 2) if design.steps else 0.0

        def on_grid(times: Any) -> Any:
            return np.floor(times / step + 1e-9) * step if step else times

        # Entry is spread over the ages that one in twenty of a subject's kind would still reach.
        entry = on_grid(np.minimum(latest * length, self.before.time(3.0)) * self.entry)
        stay = np.minimum(2 * self.leaving, 1) if design.censoring == "drop-out" else 1.0
        end = on_grid(entry + np.maximum(length * window * stay, step))
        switch = on_grid(entry + 1.5 * length * self.switch)
        switch = switch if design.pieces == "switch" else np.full(len(entry), np.inf)
        reached = self.before.hazard(entry) + self.hazard
        time = self.before.time(reached)
        if (is_late := time > switch).any():
            at = np.where(is_late, switch, 1)
            later = self.after.time(reached - self.before.hazard(at) + self.after.hazard(at))
            time = np.where(is_late, later, time)
        time = np.maximum(time, entry * (1 + 1e-6))
        error = (np.log(time) - self.before.median) / self.before.scale
        rival = entry + length * self.rival if design.competing else np.inf
        cause = np.where(np.minimum(time, rival) > end, 0, np.where(time < rival, 1, 2))
        lower = upper = time = np.minimum(np.minimum(time, rival), end)
        upper = np.where(cause == 0, np.inf, upper)
        if design.censoring in ("visits", "one visit"):
            looks = self.visits if design.censoring == "visits" else 0.1 + self.leaving[:, None]
            looks = looks ** (3 if design.cured else 1)  # so that some come before the plateau
            looks, time = entry[:, None] + length * looks, self.before.time(reached)
            lower = np.where(looks < time[:, None], looks, entry[:, None]).max(axis=1)
            upper = np.where(looks >= time[:, None], looks, np.inf).min(axis=1)
            cause = 1 * np.isfinite(upper)
        elif design.censoring == "detection limit":
            time, limit = self.before.time(reached), length * (1 + (self.leaving > 0.5))
            time = np.round(time / step) * step if step else time
            is_under = time < limit - step / 2
            lower = np.where(is_under, 0, time - step / 2)
            upper = np.where(is_under, limit - step / 2, time + step / 2)
            time, cause = np.where(is_under, limit, time), np.ones(len(time), int)
        elif step:
            is_stray = self.is_stray.copy()
            is_stray[np.argmax(cause == 1)] |= design.strays > 0  # one at least
            is_exact = is_stray | ((cause == 2) & (design.competing == "exactly"))
            is_rounded = (cause > 0) & ~is_exact
            floor = np.floor(time / step) * step
            lower, upper = np.where(is_rounded, [floor, floor + step], [lower, upper])
            # Only events at 0 can show that steps are counted when complete.
            is_down = design.direction == "down" and np.sum(floor[is_rounded] == 0) >= max(
                0.05 * np.sum(cause > 0), 10
            )
            time = np.where(is_rounded, lower if is_down else upper, time)
        columns = {"entry": entry, "time": time, "lower": lower, "upper": upper, "cause": cause}
        return self.people.assign(**columns, id=self.cluster, switch=switch, step=step, error=error)


def _sampled(design: Design, seen: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    if design.weights == "sampling":
        return seen.assign(weight=rng.uniform(0.3, 3, len(seen)))
    if design.weights == "case-cohort":
        chance = np.where(np.isfinite(seen["upper"]), 1, 0.45)
        return seen.assign(weight=1 / chance)[rng.random(len(seen)) < chance]
    return seen


def _in_pieces(design: Design, seen: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Cut at each subject's switch; or, whatever the grid, at one time for all."""
    if not design.pieces:
        return seen.copy()
    at = seen["switch"] if design.pieces == "switch" else 0.83 * seen["time"].quantile(0.3)
    is_cut = (seen["entry"] < at) & (at < seen["time"] - 0.05 * seen["step"])
    seen = seen.assign(cut=at, switched=1.0 * (seen["switch"] <= seen["entry"]))
    first = seen[is_cut].assign(time=lambda d: d["cut"], cause=0, upper=np.inf)
    second = seen[is_cut].assign(entry=lambda d: d["cut"], switched=1.0)
    if design.pieces == "noise":
        second["noise"] = rng.standard_normal(len(second))
    # An event's true interval may begin before the cut, and then that piece is all of it.
    spans = second["lower"] < second["cut"]
    second["true_entry"] = np.where(spans, second["lower"], second["cut"])
    first["lower"] = second["true_entry"]
    return pd.concat([seen[~is_cut], first, second], ignore_index=True)


def _recorded(design: Design, rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The times of events, blurred."""
    rows["true_entry"] = rows.get("true_entry", rows["entry"]).fillna(rows["entry"]) * design.unit
    blurred = rows["time"] + design.blur * rows["step"] * rng.uniform(-1, 1, len(rows))
    may_blur = (rows["cause"] > 0) & (rows["lower"] < rows["upper"]) & (rows["time"] > 0)
    may_blur &= design.censoring != "detection limit"
    return rows.assign(time=blurred.where(may_blur & (blurred > rows["entry"]), rows["time"]))


def _call(design: Design, terms: list[str]) -> tuple[str, dict[str, Any]]:
    options: dict[str, Any] = {"weights": "weight"} if design.weights else {}
    start = "entry, " if design.pieces else ""
    if design.entry and not design.pieces:
        options["entry"] = "entry"
    left = {
        "visits": 'Surv(lower, upper, type="interval2")',
        "one visit": 'Surv(lower, upper, type="interval2")',
        "detection limit": 'Surv(time, lower > 0, type="left")',
    }.get(design.censoring, f"Surv({start}time, cause{', censored=0' * bool(design.competing)})")
    cluster = ["cluster(id)"] * bool(design.pieces or design.cluster_size > 1)
    groups = [f"{design.grouped_by}(group)"] * bool(design.grouped_by)
    return f"{left} ~ {' + '.join(terms + groups + cluster)}", options

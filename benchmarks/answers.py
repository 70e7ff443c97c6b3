"""The answers that are built on a fit, in random studies whose truth the model cannot fit.

    python -m benchmarks.answers [--first SEED] [--studies N]

Each answer is set against its truth in standard errors. It prints the studies in which any is far
out, and then each answer's record. `benchmarks.hazards` draws them.
"""

import argparse
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, special, stats

from benchmarks.figures import Row
from benchmarks.hazards import EDGES, WIDTHS, Design, at, cumulative, survival_and_incidence
from benchmarks.sweep import MOST_ERRORS
from svcr_stats import svcr
from svcr_stats.exceptions import collect_warnings

TIMES, HORIZON = np.array([1.0, 4.0]), 4.0
START = 0.5  # of the curves, for a treatment that begins later
THRESHOLD = 0.3  # of risk, for the net benefit


@dataclass(frozen=True)
class Study:
    design: Design
    people: pd.DataFrame
    rows: pd.DataFrame
    fit: Any
    rng: np.random.Generator

    @classmethod
    def of(cls, design: Design, rng: np.random.Generator) -> "Study":
        people = design.people(rng, design.subjects)
        rows = design.followed(people, rng)
        return cls(design, people, rows, svcr(design.formula, rows), rng)

    @property
    def cause(self) -> dict[str, int]:
        return {"cause": 1} if self.design.has_rival else {}

    @property
    def own_fit(self) -> Any:
        return self.fit.causes[1] if self.design.has_rival else self.fit

    def marginal(self, **asked: Any) -> Any:
        given = START if self.design.is_late else None
        return self.fit.marginal("a", given=given, **self.cause, **asked)

    def standardised(self) -> dict[str, Any]:
        """The true figures, with a row for each level of the treatment."""
        design, since = self.design, START * self.design.is_late
        kinds, shares = design.population(self.people)
        (own, rival), truths = design.hazards(kinds), []
        for hazards in (own, own * design.ratio):
            weights = shares * at(survival_and_incidence(hazards, rival)[0], since)
            alive, failed = (
                np.average(each, 0, weights)
                for each in survival_and_incidence(hazards, rival, since)
            )
            steps = np.diff(failed) / (alive[1:] + alive[:-1]) * 2
            area = np.append(0, np.cumsum(WIDTHS * (alive[1:] + alive[:-1]) / 2))
            truths.append(
                {
                    "risk": np.interp(TIMES, EDGES, failed),
                    "mean": np.interp([HORIZON], EDGES, area),
                    "hazard": np.interp(TIMES, EDGES[1:], np.cumsum(steps)),
                }
            )
        return {name: np.array([each[name] for each in truths]) for name in truths[0]}


def _off(table: pd.DataFrame, truth: Any) -> Any:
    return (table["estimate"].to_numpy() - np.ravel(truth)) / table["se"].to_numpy()


def effects(study: Study) -> Row:
    true = study.standardised()
    effect = study.marginal(times=TIMES, horizon=HORIZON, quantity="risk")
    levels = np.hstack([true["risk"], true["mean"]])
    of_levels = _off(effect.estimates, levels).reshape(2, -1)
    of_contrasts = _off(effect.contrasts(), levels[1] - levels[0])
    ratio = study.marginal(times=TIMES, quantity="cumulative_hazard").contrasts(scale="ratio")
    logs = ratio.assign(estimate=np.log(ratio["estimate"]), se=ratio["se"] / ratio["estimate"])
    return {
        "standardised risk": of_levels[:, :-1],
        "standardised mean": of_levels[:, -1],
        "difference in risk": of_contrasts[:-1],
        "difference in mean": of_contrasts[-1],
        "hazard ratio": _off(logs, np.diff(np.log(true["hazard"]), axis=0)),
    }


def forecasts(study: Study) -> Row:
    """For new units of the same strata, from the origin; and for those who were last seen alive."""
    design, found = study.design, {}
    last = study.rows.drop_duplicates("id", keep="last")
    new = study.rows.drop_duplicates("id").assign(stop=0.0)
    for name, units in (("mean risk", new), ("forecast", last.query("event == 0 and stop < 4"))):
        own, rival = design.hazards(units := units.sample(min(len(units), 1500), random_state=0))
        ages, ratios = units["stop"].to_numpy(), design.ratio ** units[["a"]].to_numpy()
        truth = at(survival_and_incidence(own * ratios, rival, ages)[1], ages + 2).sum()
        if design.outcome == "repeated":  # every event counts
            truth = np.sum(at(counts := cumulative(own * ratios), ages + 2) - at(counts, ages))
        total = study.fit.forecast(units, 2, "stop", hold=True, **study.cause).total.iloc[0]
        limit = total["ci_upper" if truth > total["expected"] else "ci_lower"]
        found[name] = 1.96 * (total["expected"] - truth) / abs(limit - total["expected"])
    return found


def validation(study: Study) -> Row:
    """On new subjects of the same strata. The truth is that of the fit's own predictions."""
    design, rng, time = study.design, study.rng, TIMES[-1]
    people = design.people(rng, design.subjects, study.people["u"].to_numpy())
    people = people.sample(min(len(people), 3000), random_state=rng)
    found = study.fit.validate(design.followed(people, rng), time, **study.cause)
    own, rival = design.hazards(people)
    treated = np.clip((EDGES[1:] - people[["begins"]].to_numpy()) / WIDTHS, 0, 1)
    true = at(survival_and_incidence(own * (1 + (design.ratio - 1) * treated), rival)[1], time)
    first = people.assign(a=1 * (people["begins"] == 0))
    risk = study.fit.predict_risk(first, time, hold=True, **study.cause).to_numpy()
    order, odds = np.argsort(risk), special.logit(np.clip(risk, 1e-10, 1 - 1e-10))

    def deviance(line: Any) -> float:
        eta = line[0] + line[1] * odds
        return np.mean(np.logaddexp(0, eta) - true * eta)

    cases, controls = true[order], 1 - true[order]
    truths = {
        "auc": cases @ (np.cumsum(controls) - controls / 2) / cases.sum() / controls.sum(),
        "brier": np.mean(true * (1 - 2 * risk) + risk**2),
        "calibration_slope": optimize.minimize(deviance, [0, 1]).x[1],
        "observed_over_expected": true.mean() / risk.mean(),
    }
    off = {name: _off(found.table.loc[[name]], truth) for name, truth in truths.items()}
    benefit = found.decision_curve(THRESHOLD).rename(columns={"net_benefit": "estimate"})
    gain = np.mean((true - THRESHOLD) / (1 - THRESHOLD) * (risk >= THRESHOLD))
    return off | ({"net benefit": _off(benefit, gain)} if benefit["se"].item() > 0 else {})


def tests(study: Study) -> Row:
    """Each p-value whose hypothesis is true, as a z."""
    design, fit, found = study.design, study.own_fit, {}
    if design.ratio == 1 and design.is_late:
        found["late slope"] = np.sign(fit.params["a"]) * stats.norm.isf(fit.pvalues["a"] / 2)
    if design.ratio == 1 or (design.form in ("constant", "proportional") and not design.stratum):
        found["constancy"] = stats.norm.isf(fit.test_constancy().loc["a", "p"] / 2)
    return found


ANSWERS: tuple[Callable[[Study], Row], ...] = (effects, forecasts, validation, tests)


def judge(seed: int) -> Row:
    """With each answer's errors, the worst of them, and its name as any fault."""
    design = Design.draw(rng := np.random.default_rng(seed))
    row: Row = {"seed": seed, **asdict(design)}
    with collect_warnings():
        try:
            study = Study.of(design, rng)
            off = {name: np.ravel(z) for each in ANSWERS for name, z in each(study).items()}
        except Exception as error:  # a refusal counts too, since every study can be fitted
            return row | {"fault": "crash", "error": repr(error), "off": {}}
    sizes = {name: np.nan_to_num(np.abs(z), nan=np.inf).max() for name, z in off.items()}
    worst = max(sizes, key=sizes.__getitem__)
    return row | {
        "fault": worst * bool(sizes[worst] > MOST_ERRORS),
        "worst": sizes[worst],
        "off": off,
    }


def sweep(first: int, studies: int, jobs: int = -1) -> pd.DataFrame:
    return pd.DataFrame(Parallel(jobs)(delayed(judge)(first + k) for k in range(studies)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first study's seed")
    parser.add_argument("--studies", type=int, default=1000)
    arguments = parser.parse_args()
    found = sweep(arguments.first, arguments.studies)
    faults = found[found["fault"] != ""].drop(columns="off")
    print(faults.to_string(index=False, float_format="{:.2f}".format), end="\n\n")
    print(f"{len(faults)} of {len(found)} have a fault\n")
    print("| answer | studies | within 1.96 | studies with any over 4.5 |\n|---|---|---|---|")
    for name, column in pd.DataFrame(found["off"].tolist()).items():
        each = [np.abs(z) for z in column.dropna()]
        covered, far = (
            np.mean(np.concatenate(each) < 1.96),
            sum(not max(z) <= MOST_ERRORS for z in each),
        )
        print(f"| {name} | {len(each):,} | {covered:.1%} | {far} |")


if __name__ == "__main__":
    main()

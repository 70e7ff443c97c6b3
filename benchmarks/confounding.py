"""Tests and limits where the treatment is confounded and the model cannot fit the hazards.

    python -m benchmarks.confounding [STUDY ...] [--runs N]

It needs R. `benchmarks.hazards` draws the studies, and tables are printed as by
`benchmarks.simulation`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import r_bridge
from benchmarks.answers import TIMES, Study
from benchmarks.figures import Figure, Row, main, repeat
from benchmarks.hazards import FORMS, Design
from svcr_stats import svcr
from svcr_stats.exceptions import collect_warnings

SUBJECTS, RATIO = 2000, 0.6
MOST_SIZE, COVERAGE, MOST_POWER_LOST = 0.075, (0.91, 0.98), 0.1
FAMILIES = {
    "a covariate": Design(confounding=1.5),
    "a covariate, and censoring by it": Design(confounding=1, censoring=0.7),
    "pairs": Design(stratum=2),
    "strata of 5": Design(stratum=5, confounding=0.5),
    "strata of 20": Design(stratum=20, confounding=0.5),
    "strata of 500": Design(stratum=500, confounding=0.5),
    "competing causes": Design(confounding=1, outcome="competing"),
    "repeated events": Design(confounding=1, stratum=20, outcome="repeated"),
}


def _design(seed: int, family: str, **changes: object) -> Design:
    """The runs take the forms of the hazard in turn."""
    form = list(FORMS)[seed % len(FORMS)]
    return replace(FAMILIES[family], form=form, subjects=SUBJECTS, **changes)


def _marginal(seed: int, family: str, ratio: float) -> Row:
    with collect_warnings():
        study = Study.of(_design(seed, family, ratio=ratio), np.random.default_rng(seed))
        found = study.marginal(times=TIMES, quantity="risk").contrasts()
    truth = np.diff(study.standardised()["risk"], axis=0)[0]
    is_covered = (found["ci_lower"] <= truth) & (truth <= found["ci_upper"])
    return {"rejects": np.mean(found["p"] < 0.05), "covers": is_covered.mean()}


def _late_slope(seed: int, family: str, ratio: float) -> Row:
    design = _design(seed, family, ratio=ratio, is_late=True)
    with collect_warnings():
        fit = svcr(design.formula, design.study(seed))
        return {"rejects": (fit.causes[1] if design.has_rival else fit).pvalues["a"] < 0.05}


def confounded_cell(family: str, runs: int, jobs: int = -1) -> Row:
    null, effect = (repeat(_marginal, runs, family, ratio, jobs=jobs) for ratio in (1, RATIO))
    slope = repeat(_late_slope, 2 * runs, family, 1, jobs=jobs)
    return {
        "confounded by": family,
        "`marginal` rejects, %": Figure(null["rejects"], high=MOST_SIZE, percent=True),
        "with an effect it covers, %": Figure(effect["covers"], *COVERAGE, percent=True),
        "a late exposure's slope rejects, %": Figure(
            slope["rejects"], high=MOST_SIZE, percent=True
        ),
    }


def _power(seed: int, family: str, is_late: bool, ratio: float) -> Row:
    from rpy2 import robjects

    design = _design(seed, family, ratio=ratio, is_late=is_late)
    r_bridge.register()
    robjects.globalenv["d"] = r_bridge.to_r(rows := design.study(seed))
    cox = "coef(summary(coxph(Surv(start, stop, event) ~ a + x + strata(g), d)))['a', 5]"
    with collect_warnings():
        ours = svcr(design.formula, rows).pvalues["a"]
    return {"ours": ours < 0.05, "cox": robjects.r(cox)[0] < 0.05}


def power_cell(family: str, is_late: bool, runs: int, jobs: int = -1) -> Row:
    ratio = 0.65 if family == "pairs" else 0.8  # which gives a middling power
    found = repeat(_power, runs, family, is_late, ratio, jobs=jobs) * 1.0
    return {
        "strata": family,
        "treated": "later" if is_late else "at once",
        "power, %": Figure(found["ours"], found["cox"].mean() - MOST_POWER_LOST, percent=True),
        "stratified Cox's, %": Figure(found["cox"], percent=True),
    }


def size(runs: int) -> Iterator[Row]:
    return (confounded_cell(family, runs) for family in FAMILIES)


def power(runs: int) -> Iterator[Row]:
    strata = (name for name, each in FAMILIES.items() if each.stratum and each.outcome == "one")
    return (power_cell(name, is_late, runs) for name in strata for is_late in (False, True))


if __name__ == "__main__":
    main(__doc__, {"size": size, "power": power}, 150)

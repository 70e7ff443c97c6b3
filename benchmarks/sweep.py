"""The default fit on whole studies drawn at random, judged against their known truth.

    python -m benchmarks.sweep [--first SEED] [--studies N]

It prints each study that was badly fitted, and then the counts. `benchmarks.studies` draws them.
"""

import argparse
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.figures import Row
from benchmarks.studies import Study, draw_study
from svcr_stats import aft, svcr
from svcr_stats.exceptions import collect_warnings

FAMILIES = ("weibull", "lognormal", "loglogistic")
MOST_ERRORS = 4.5  # standard errors, which chance passes about once in 150,000 slopes
# Risks are clearly worse if their error is over twice the best family's, and above it by more than
# twice the error that the number of events alone would leave in a rate.
WORSE = 2.0


def risk_error(fit: Any, study: Study) -> float:
    """The root mean square of the predicted risks less the true ones."""
    survival = fit.predict_survival(study.new, study.times, study.given).to_numpy()
    return float(np.sqrt(np.mean((1 - survival - study.risks) ** 2)))


def best_family_error(study: Study) -> float:
    """The families are told each event's true interval, so rounding costs them nothing.

    They go without a frailty, and adjust for strata or a factor by the groups' means.
    """
    rows = study.bounds[
        (study.bounds["lower"] > study.bounds["true_entry"]) | (study.bounds["cause"] == 1)
    ]
    terms = study.formula.partition("~")[2].removesuffix(" + cluster(id)")
    terms = terms.removesuffix(f" + {study.design.grouped_by}(group)")
    if study.design.grouped_by in ("strata", "factor"):
        means = study.bounds.groupby("group")[["arm", "x", "noise"]].mean().add_prefix("mean_")
        rows, terms = rows.join(means, "group"), " + ".join([terms, *means])
        study = replace(study, new=study.new.join(means, "group"))
    formula, weights = (
        f'Surv(lower, upper, type="interval2") ~{terms}',
        study.options.get("weights"),
    )
    fits = (aft(formula, rows, dist, entry="true_entry", weights=weights) for dist in FAMILIES)
    return float(np.nanmin([risk_error(fit, study) for fit in fits]))


def judge(seed: int) -> Row:
    study = draw_study(seed)
    row: Row = {"seed": seed, "events": study.events, "fault": ""}
    with collect_warnings():
        try:
            whole = svcr(study.formula, study.data, **study.options)
            whole.summary()
            fit = whole.causes[1] if study.design.competing else whole
            ours = risk_error(fit, study)
        except Exception as error:  # a refusal counts too, since every study can be fitted
            return row | {"fault": "crash", "error": repr(error)} | asdict(study.design)
        best = best_family_error(study)
    truth = pd.Series(study.slopes)
    off = (fit.params - truth)[truth.index]
    at_median = (off / fit.bse).abs().max()
    if "arm" in off:  # one time ratio for all quantiles may be that of any at which events lie
        off["arm"] -= np.clip(off["arm"], min(0, *study.elsewhere), max(0, *study.elsewhere))
    errors = (off / fit.bse[truth.index]).abs()
    # A factor that is not shrunk asks for a rate in each level.
    is_plain = study.design.grouped_by == "factor" and not any(
        "are shrunk" in note for note in fit.notes
    )
    chance = np.sqrt(
        np.mean(study.risks**2) / study.events * (study.data["group"].nunique() if is_plain else 1)
    )
    if not ours <= max(WORSE * best, best + WORSE * chance):
        row["fault"] = "risks"
    elif errors.max() > MOST_ERRORS:
        row["fault"] = "slope"
    found = {
        "errors off": errors.max(),
        "untested": errors.isna().sum(),
        "ours": ours,
        "best": best,
    }
    return (
        row
        | found
        | {"converged": whole.converged, "off at the median": at_median}
        | asdict(study.design)
    )


def sweep(first: int, studies: int, jobs: int = -1) -> pd.DataFrame:
    return pd.DataFrame(Parallel(jobs)(delayed(judge)(first + k) for k in range(studies)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first study's seed")
    parser.add_argument("--studies", type=int, default=2000)
    arguments = parser.parse_args()
    found = sweep(arguments.first, arguments.studies)
    faults = found[found["fault"] != ""]
    print(faults.to_string(index=False, float_format="{:.3g}".format), end="\n\n")
    print(f"{len(faults)} of {len(found)} badly fitted: {faults['fault'].value_counts().to_dict()}")
    print(f"{np.sum(found['untested'] > 0)} have a slope with no standard error")
    print(f"{np.sum(found['converged'].eq(False))} say that they did not converge")
    strictly = np.sum((found["fault"] != "") | (found["off at the median"] > MOST_ERRORS))
    print(f"{strictly} if an arm with its own spread is judged at the median alone")
    ratios = (found["ours"] / found["best"]).quantile([0.1, 0.5, 0.9]).round(2).tolist()
    print(f"The risks' error over the best family's, at its 10, 50 and 90% points: {ratios}")


if __name__ == "__main__":
    main()

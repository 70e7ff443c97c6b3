"""Held-out prediction on public right-censored data, against Cox and tuned peers.

    python -m benchmarks.survset [GROUP ...]

Of the SurvSet package's sets with fixed covariates and one kind of event, "usual" takes those of
300 rows or more and at most 30 columns, "small" those of 80 to 299 rows, and "wide" those with more
columns. Each is cut to 1,500 random rows and scored on five folds.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from lifelines import CoxPHFitter
from SurvSet.data import SurvLoader

import r_bridge
from benchmarks.peers import BoostedCox, ElasticNet, Forest
from svcr_stats import SVCR, compare, metrics, svcr
from svcr_stats.comparing.registry import cox

FORMULA = "Surv(time, event) ~ ."
MODELS: dict[str, Callable[..., Any]] = {
    "cox": cox,
    "svcr": svcr,
    "auto": partial(svcr, kernel="auto"),
    "elastic net": ElasticNet,
    "XGBoost": BoostedCox,
    "forest": Forest,
    "forest, untuned": partial(Forest, leaves=(15,)),
}
# Each group's sets, and its models, of which the first is the reference.
GROUPS = {
    "usual": ("n >= 300 and n_ohe + n_num <= 30", list(MODELS)),
    "small": ("80 <= n < 300 and n_ohe + n_num <= 30", ["elastic net", "auto"]),
    "wide": ("n_ohe + n_num > 30", ["elastic net", "auto"]),
}


def load(name: str) -> pd.DataFrame:
    return SurvLoader().load_dataset(ds_name=name)["df"].drop(columns="pid")


def names_of(group: str) -> list[str]:
    sets = SurvLoader().df_ds.query(f"not is_td and {GROUPS[group][0]}")["ds"]
    return sorted((name for name in sets if load(name)["event"].max() == 1), key=str.lower)


def cut(name: str) -> pd.DataFrame:
    data = load(name)
    data = data.sample(min(len(data), 1500), random_state=0)
    return data.astype({column: "category" for column in data if column.startswith("fac_")})


def score(name: str, models: list[str]) -> pd.Series:
    data, seconds = cut(name), dict.fromkeys(models, 0.0)

    def timed(model: str, *args: Any) -> Any:
        start = time.process_time()
        fit = MODELS[model](*args)
        seconds[model] += (time.process_time() - start) / 6  # five folds, and all the rows
        return fit

    entries = {model: partial(timed, model) for model in models}
    table = compare(FORMULA, data, entries, missing="mean").table
    if (table["error"] != "").any():
        raise RuntimeError(f"{name}: {table['error'].to_dict()}")
    return table[["concordance", "ibs"]].assign(seconds=seconds.values()).unstack()


def report(group: str) -> None:
    names, models = names_of(group), GROUPS[group][1]
    table = pd.DataFrame(Parallel(-1)(delayed(score)(name, models) for name in names), names)
    print(f"\n## {group}\n\n{table.round(4).to_string()}\n")
    # The learned kernel's design was chosen on every third set, and the rest are reported apart.
    for label, rows in (("all", table), ("not used in design", table.drop(names[::3]))):
        print(
            f"| {len(rows)} sets, {label}, less {models[0]} | concordance | Brier score | CPU s |"
        )
        print("|---" * 4 + "|")
        for model in models:
            gaps = (
                rows[metric][model] - rows[metric][models[0]] for metric in ("concordance", "ibs")
            )
            cells = " | ".join(f"{gap.mean():+.4f} ({gap.sem():.4f})" for gap in gaps)
            print(f"| {model} | {cells} | {rows['seconds'][model].mean():.2f} |")
        print(flush=True)


def _likelihoods(name: str) -> pd.Series:
    spline = CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=3)
    found = compare(FORMULA, cut(name), {"svcr": "svcr", "spline Cox": spline}, missing="mean")
    gaps = found.differences("spline Cox").reindex([("loglik", "svcr")]).iloc[0]
    return pd.concat([gaps[["difference", "se"]], found.table.loc["svcr", ["concordance", "ibs"]]])


def likelihoods() -> None:
    """The default's held-out log-likelihood a subject, less that of Royston and Parmar's model."""
    names = names_of("usual")
    table = pd.DataFrame(Parallel(-1)(delayed(_likelihoods)(name) for name in names), names)
    table = table.astype(float).eval("z = difference / se")
    print(
        f"\n## likelihoods\n\n{table.round(4).to_string()}\n\n{table.mean().round(5).to_string()}"
    )


def transfer() -> None:
    """Train on the Rotterdam cohort and test on the German trial, for recurrence or death."""
    old, new = r_bridge.load_dataset("rotterdam"), r_bridge.load_dataset("gbsg")
    old["status"] = old["recur"] | old["death"]
    old["rfstime"] = old["rtime"].where(old["recur"] == 1, old["dtime"])
    new["size"] = pd.cut(new["size"], [0, 20, 50, 999], labels=list(old["size"].cat.categories))
    formula = "Surv(rfstime, status) ~ age + meno + size + grade + nodes + pgr + er + hormon"
    train, test = (SVCR.from_formula(formula, data).sample for data in (old, new))
    print("\n## transfer\n\n| model | concordance |\n|---|---|")
    for name, model in MODELS.items():
        order = model(formula, train).decision_function(test)
        print(f"| {name} | {metrics.concordance(test.y, order):.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    others = {"likelihoods": likelihoods, "transfer": transfer}
    every = [*GROUPS, *others]
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(every)}; all by default")
    for group in parser.parse_args().groups or every:
        others.get(group, partial(report, group))()


if __name__ == "__main__":
    main()

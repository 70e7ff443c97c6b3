"""Repeat the experiments of Shivaswamy, Chu and Jansche (2007).

    python -m benchmarks.paper FOLDER_WITH_ARFF_FILES [--out FOLDER] [--quick]

It writes controlled.csv (Figures 3 to 6, Tables 3 and 4), survival.csv (Table 6) and runtime.csv
(Figure 7). Each finished task is saved at once, so the same command resumes after an interruption.
"""

import argparse
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from benchmarks.arff import FILES, read_regression_set
from svcr_stats import SVCR, baselines, metrics, svcr

FRACTIONS = (0.5, 0.75, 0.9, 0.95, 0.99, 0.995)
TEST_ROWS = {"abalone": 2000, "bank": 1788, "california": 5000, "house": 5000}
KERNELS = {"linear": {}, "poly": {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1}}
SURVIVAL = {
    "lung": "Surv(time, status) ~ . - inst",
    "heart": "Surv(stop - start, event) ~ age + year + surgery + transplant",
    "veteran": "Surv(time, status) ~ .",
    "nwtco": "Surv(edrel, rel) ~ instit + histol + factor(stage) + study + age + in.subcohort",
}
BY_RANK = {"C": "cv", "cv": 2, "criterion": "rank_score"}
METHODS: dict[str, Callable[..., Any]] = {
    # Each row is censored at its true value, which is no case for the correction.
    "SVCR": partial(svcr, debias=False, **BY_RANK),
    "SVR": partial(baselines.svr, **BY_RANK),
    "GP-PL": partial(baselines.gppl, cv=2),
    "CC-SVM": partial(baselines.ccsvm, cv=2),
}

Task = dict[str, Any]


def generator(*labels: Any) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def controlled(folder: Path, censoring: str, data: str, eta: float, repeat: int) -> Iterator[Task]:
    rng = generator(data, eta, repeat)
    table = read_regression_set(folder, data).sample(1000 + TEST_ROWS[data], random_state=rng)
    train, test = table[:1000], table[1000:]
    place, censored = np.arange(1000), round(1000 * eta)
    right = place < (censored // 2 if censoring == "half left" else 0)
    left = (place < censored) & ~right
    train = train.assign(lower=train["y"].mask(left), upper=train["y"].mask(right)).drop(
        columns="y"
    )
    for (kernel, options), (method, fit) in product(KERNELS.items(), METHODS.items()):
        if (kernel, method) == ("poly", "CC-SVM"):  # which the paper could not run
            continue
        scores = fit("Interval(lower, upper) ~ .", train, **options).decision_function(test)
        yield {
            "kernel": kernel,
            "method": method,
            "rank_score": metrics.rank_score(test["y"], scores),
            "aae": metrics.aae(test["y"], scores) if method in ("SVCR", "SVR") else np.nan,
        }


def survival(tables: dict[str, pd.DataFrame], data: str, repeat: int) -> Iterator[Task]:
    sample = SVCR.from_formula(SURVIVAL[data], tables[data], missing="mean").sample
    halves = np.array_split(generator(data, repeat).permutation(len(sample)), 2)
    methods = {
        "CPM": baselines.best_aft,
        "SVCR, the paper's": partial(
            svcr, debias=False, transform="identity", C="cv", criterion="aae"
        ),
        "SVCR, default": svcr,
    }
    for (method, fit), fold in product(methods.items(), (0, 1)):
        train, test = sample.take(halves[fold]), sample.take(halves[1 - fold])
        predicted = fit(train).predict(test)
        scores = {name: getattr(metrics, name)(test.y, predicted) for name in ("aae", "rank_score")}
        yield {"method": method, "fold": fold + 1, **scores}


def runtime(folder: Path, method: str, n: int, repeat: int) -> Iterator[Task]:
    table = read_regression_set(folder, "california").sample(n, random_state=generator(n, repeat))
    fit = {"SVCR": svcr, "GP-PL": baselines.gppl, "CC-SVM": baselines.ccsvm}[method]
    # A ranker's loss has n^2 terms, so this C weighs it as C = 1 weighs SVCR's n.
    start = time.perf_counter()
    fit("y ~ .", table, C=1 if method == "SVCR" else 2 / n, **KERNELS["poly"])
    yield {"seconds": time.perf_counter() - start}


def finish(work: Callable[..., Iterator[Task]], task: Task) -> pd.DataFrame:
    return pd.DataFrame([task | row for row in work(**task)])


def run(
    path: Path, work: Callable[..., Iterator[Task]], tasks: list[Task], jobs: int
) -> pd.DataFrame:
    """Do the tasks that `path` does not hold yet."""
    done = pd.read_csv(path) if path.exists() else None
    finished = [] if done is None else done[list(tasks[0])].drop_duplicates().to_dict("records")
    waiting = [task for task in tasks if task not in finished]
    results = Parallel(jobs, return_as="generator")(delayed(finish)(work, task) for task in waiting)
    for rows in tqdm(results, path.stem, len(tasks), initial=len(tasks) - len(waiting)):
        done = pd.concat([done, rows])
        done.to_csv(path.with_suffix(".part"), index=False, float_format="%.6g")
        path.with_suffix(".part").replace(path)
    return pd.read_csv(path)


def grid(**choices: Any) -> list[Task]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def slopes(times: pd.DataFrame) -> pd.Series:
    """Each method's exponent of n, from a line through the log times."""
    logs = np.log(times.groupby(["method", "n"])["seconds"].mean().reset_index("n"))
    return logs.groupby("method").apply(lambda rows: np.polyfit(rows["n"], rows["seconds"], 1)[0])


def main(argv: list[str] | None = None) -> None:
    import r_bridge

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(FILES.values())}")
    parser.add_argument("--out", type=Path, default=Path("build/paper"))
    parser.add_argument("--quick", action="store_true", help="a few tasks of each kind")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args(argv)
    folder, out, quick, jobs = arguments.folder, arguments.out, arguments.quick, arguments.jobs
    for name in FILES:
        read_regression_set(folder, name)
    tables = {name: r_bridge.load_dataset(name) for name in SURVIVAL}
    out.mkdir(parents=True, exist_ok=True)
    repeats = range(1 if quick else 10)

    tasks = grid(censoring=("all left", "half left"), data=FILES, eta=FRACTIONS, repeat=repeats)
    found = run(
        out / "controlled.csv", partial(controlled, folder), tasks[5::19] if quick else tasks, jobs
    )
    found = found.query("censoring == 'half left' and eta >= 0.99")
    print(
        (100 * found.pivot_table("rank_score", ["kernel", "method"], ["data", "eta"]))
        .round(1)
        .to_string()
    )

    tasks = grid(data=["veteran"] if quick else SURVIVAL, repeat=repeats)
    found = run(out / "survival.csv", partial(survival, tables), tasks, jobs)
    print(found.groupby(["data", "method"])[["aae", "rank_score"]].mean().round(3).to_string())

    sizes = (100, 200) if quick else (250, 500, 1000, 2000, 4000, 8000, 20_000)
    tasks = grid(method=("SVCR", "GP-PL", "CC-SVM"), n=sizes, repeat=repeats[:5])
    tasks = [task for task in tasks if task["method"] != "GP-PL" or task["n"] <= 5000]
    print(slopes(run(out / "runtime.csv", partial(runtime, folder), tasks, 1)).round(2).to_string())


if __name__ == "__main__":
    main()

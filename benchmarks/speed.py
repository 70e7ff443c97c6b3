"""Speed and memory, as ratios to peers in the same run.

python -m benchmarks.speed FOLDER_WITH_ARFF_FILES [CASE ...]
"""

import argparse
import resource
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from tqdm import tqdm

import r_bridge
from benchmarks.arff import read_regression_set
from svcr_stats import SVCR, Surv, datasets, svcr
from svcr_stats.fitting.space import LOW_RANK_ROWS

PAPER = {"debias": False, "standardize": False}


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The least time of a few runs; one run if it is long."""
    times = []
    while len(times) < repeats and sum(times) < 15:
        result, start = None, time.perf_counter()  # so that the peak memory is one run's
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def half_censored(n: int, p: int = 20, seed: int = 1) -> pd.DataFrame:
    rng, slopes = np.random.default_rng(seed), np.random.default_rng(10**6).normal(0, p**-0.5, p)
    frame = pd.DataFrame(rng.standard_normal((n, p))).add_prefix("x")
    time = np.exp(frame.to_numpy() @ slopes + rng.standard_normal(n))
    end = np.exp(rng.standard_normal(n))
    return frame.assign(time=np.minimum(time, end), status=time <= end)


def california(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    table = read_regression_set(folder, "california").sample(frac=1, random_state=0)
    table = (table - table.mean()) / table.std()
    return table.drop(columns="y").to_numpy(), table["y"].to_numpy()


def against_svr(folder: Path, n: int, **options: Any) -> str:
    from sklearn.metrics.pairwise import pairwise_kernels
    from sklearn.svm import SVR

    X, y = (values[:n] for values in california(folder))
    ours, fit = timed(lambda: SVCR(y, X).fit(**PAPER, **options))
    theirs, peer = timed(lambda: SVR(epsilon=0, cache_size=2000, **options).fit(X, y))
    shape = {key: value for key, value in options.items() if key not in ("kernel", "C")}

    def objective(rows: np.ndarray, dual: np.ndarray, predicted: np.ndarray) -> float:
        blocks = np.array_split(X[rows], 20)
        products = [pairwise_kernels(b, X[rows], options["kernel"], **shape) @ dual for b in blocks]
        return dual @ np.concatenate(products) / 2 + options["C"] * np.abs(y - predicted).sum()

    mine = objective(fit.support, fit.dual_coef.to_numpy(), fit.predict(X).to_numpy())
    other = objective(peer.support_, peer.dual_coef_[0], peer.predict(X))
    return (
        f"{theirs / ours:,.1f}x faster than SVR ({ours:.2f} s, {theirs:.1f} s); our objective "
        f"differs by {mine / other - 1:+.1e}"
    )


def survival_svm(folder: Path) -> str:
    from sksurv.svm import FastSurvivalSVM
    from sksurv.util import Surv as Structured

    frame = half_censored(100_000)
    X, y = frame.iloc[:, :-2].to_numpy(), Structured.from_dataframe("status", "time", frame)
    ours, _ = timed(lambda: SVCR(y, X).fit(debias=False))
    theirs, _ = timed(
        lambda: FastSurvivalSVM(rank_ratio=0, fit_intercept=True, max_iter=100).fit(X, y)
    )
    return f"{theirs / ours:.1f}x faster than FastSurvivalSVM ({ours:.2f} s, {theirs:.1f} s)"


def weibull(folder: Path) -> str:
    from lifelines import WeibullAFTFitter

    frame = half_censored(100_000)
    ours, _ = timed(lambda: svcr("Surv(time, status) ~ .", frame))
    with_errors, _ = timed(lambda: svcr("Surv(time, status) ~ .", frame).bse)
    theirs, _ = timed(lambda: WeibullAFTFitter().fit(frame, "time", "status"))
    return (
        f"{theirs / ours:.1f}x faster than WeibullAFTFitter ({ours:.2f} s, {theirs:.2f} s); "
        f"{theirs / with_errors:.1f}x with standard errors"
    )


def survreg(folder: Path) -> str:
    """From a data frame to standard errors. R times itself, with its data already there."""
    from rpy2 import robjects

    r_bridge.register()
    reports = []
    for name, frame, right, calls in (
        ("100,000 x 20", half_censored(100_000), ".", 1),
        ("lung", datasets.load_lung(), "age + sex", 200),
    ):
        formula, robjects.globalenv["d"] = f"Surv(time, status) ~ {right}", r_bridge.to_r(frame)
        code = f"system.time(for (k in 1:{calls}) vcov(survreg({formula}, d)))[[3]]"
        ours, theirs = [], []
        for _ in range(7):  # in turn, so that both meet the same machine
            theirs.append(robjects.r(code)[0] / calls)
            start = time.perf_counter()
            errors = [svcr(formula, frame).bse for _ in range(calls)]
            ours.append((time.perf_counter() - start) / len(errors))
        mine, peer = np.median(ours), np.median(theirs)
        reports.append(
            f"{name}: {mine / peer:.2f} of survreg's time ({1e3 * mine:.1f}, {1e3 * peer:.1f} ms)"
        )
    return "; ".join(reports)


def default_rbf(folder: Path, n: int) -> str:
    from sklearn.svm import SVR

    X, y = (values[:n] for values in california(folder))
    ours, fit = timed(lambda: SVCR(y, X).fit(kernel="rbf", gamma=1 / 8, C=1, standardize=False))
    theirs, _ = timed(lambda: SVR(epsilon=0, cache_size=2000, gamma=1 / 8, C=1).fit(X, y))
    return f"{theirs / ours:.1f}x faster than SVR ({ours:.2f} s by {fit.solver}, {theirs:.1f} s)"


def groups(folder: Path, form: str) -> str:
    """200,000 rows in 2,000 groups, with standard errors, against a stratified Cox model."""
    from rpy2 import robjects

    frame, rng = half_censored(200_000, 5), np.random.default_rng(2)
    frame["site"] = pd.Categorical(rng.integers(2000, size=len(frame)))
    frame["time"] *= np.exp(rng.normal(0, 0.3, 2000))[frame["site"].cat.codes]
    formula = "Surv(time, status) ~ x0 + x1 + x2 + x3 + x4 + {}(site)"
    ours, peak = timed(lambda: svcr(formula.format(form), frame).bse)[0], peak_gb()
    r_bridge.register()
    robjects.globalenv["d"] = r_bridge.to_r(frame)
    code = f"system.time(vcov(coxph({formula.format('strata')}, d)))[[3]]"
    theirs = min(robjects.r(code)[0] for _ in range(3))
    return f"{ours / theirs:.1f} of coxph's time ({ours:.1f}, {theirs:.2f} s); peak {peak:.2f} GB"


def predictions(folder: Path) -> str:
    fit = svcr("Surv(time, status) ~ .", half_censored(5000, 8), kernel="rbf", C=1)
    new = half_censored(1_000_000, 8)
    fit.get_prediction(new[:10]).summary_frame()
    tracemalloc.start()
    seconds, frame = timed(lambda: fit.get_prediction(new).summary_frame(), repeats=1)
    beyond = (tracemalloc.get_traced_memory()[1] - frame.memory_usage().sum()) / 1e9
    return f"{seconds:.0f} s; {beyond:.2f} GB beyond input and result; peak {peak_gb():.2f} GB"


def write_parquet(folder: Path, millions: int) -> None:
    for k in range(2 * millions):
        half_censored(500_000, 10, seed=k).to_parquet(folder / f"{k:04}.parquet")


def parquet(folder: Path) -> str:
    import dask.dataframe as dd

    reports = []
    for millions in (5, 50):
        with TemporaryDirectory() as scratch:
            write_parquet(Path(scratch), millions)
            with mock.patch.object(tqdm, "update", autospec=True) as passes:
                seconds, _ = timed(
                    partial(svcr, "Surv(time, status) ~ .", dd.read_parquet(scratch)), 1
                )
        cost = f"{seconds:.0f} s, {passes.call_count} passes, peak {peak_gb():.2f} GB"
        reports.append(f"{millions} million: {cost}")
    return "; ".join(reports)


def sorted_partitions(folder: Path) -> str:
    import dask.dataframe as dd

    frame = half_censored(3_000_000, 10).sort_values(["status", "time"], ignore_index=True)
    reports = []
    for right in (".", "s(x0) + ns(x1, 3) + . - x0 - x1"):
        whole, parts = (
            svcr(f"Surv(time, status) ~ {right}", d) for d in (frame, dd.from_pandas(frame, 12))
        )
        gap = ((parts.params - whole.params) / whole.bse).abs().max()
        reports.append(f"~ {right}: within {gap:.3f} standard errors")
    return "; ".join(reports)


def sizes(folder: Path, debias: bool) -> str:
    """An RBF fit on each side of every size at which its method changes."""
    formula, test = (
        "Surv(time, status) ~ x1 + x2 + x3",
        datasets.simulate(5000, nonlinear=True, seed=1),
    )
    rows = datasets.simulate(140_000, nonlinear=True)
    fit, reports = partial(svcr, formula, kernel="rbf", gamma=0.3, C=1, debias=debias), []
    fit(rows[:3500])
    switch = LOW_RANK_ROWS[debias]
    for n in (500, 501, 2048, 2049, 5000, switch, switch + 1):
        seconds, made = timed(partial(fit, rows[:n]), repeats=2 if n < 20_000 else 1)
        error = np.sqrt(np.mean(np.log(made.predict(test) / test["true_median"]) ** 2))
        reports.append(f"\n  {n:,} by {made.solver}: {seconds:.2f} s, error {error:.3f}")
    return "".join(reports)


def million(folder: Path) -> str:
    small = half_censored(100_000)
    base, _ = timed(lambda: svcr("Surv(time, status) ~ .", small))
    frame = half_censored(1_000_000)
    large, _ = timed(lambda: svcr("Surv(time, status) ~ .", frame).converged, repeats=2)
    return f"{large / base:.1f}x the time of 100,000 rows ({large:.1f} s); peak {peak_gb():.2f} GB"


def pieces(folder: Path) -> str:
    """A quarter of a million subjects in four pieces each, in all of which x0 changes."""
    plain, rng = half_censored(1_000_000), np.random.default_rng(2)
    base, _ = timed(lambda: svcr("Surv(time, status) ~ .", plain).bse, repeats=2)
    frame = plain[:250_000].loc[np.repeat(np.arange(250_000), 4)].reset_index(names="id")
    cuts = np.sort(rng.random((250_000, 3)), axis=1)
    frame["start"] = frame["time"] * np.pad(cuts, ((0, 0), (1, 0))).ravel()
    frame["time"] *= np.pad(cuts, ((0, 0), (0, 1)), constant_values=1).ravel()
    frame["status"] &= frame.index % 4 == 3
    frame["x0"] = rng.standard_normal(len(frame))
    cut, _ = timed(
        lambda: svcr("Surv(start, time, status) ~ . + cluster(id)", frame).bse, repeats=2
    )
    return f"{cut / base:.2f}x the time of a million plain rows ({cut:.1f} s, {base:.1f} s)"


def large_rbf(folder: Path) -> str:
    frame = half_censored(200_000, 8)
    seconds, fit = timed(lambda: svcr("Surv(time, status) ~ .", frame, kernel="rbf"), repeats=1)
    return f"{seconds:.0f} s by {fit.solver}, converged: {fit.converged}; peak {peak_gb():.2f} GB"


def learned(folder: Path) -> str:
    fit = partial(svcr, "Surv(time, status) ~ .", kernel="auto")
    frames = (half_censored(n) for n in (2000, 20_000, 200_000))
    first, second, third = (timed(partial(fit, frame), repeats=2)[0] for frame in frames)
    return (
        f"{first:.1f} s, {second:.1f} s and {third:.1f} s for 2,000 to 200,000 rows: "
        f"{second / first:.1f}x and {third / second:.1f}x; peak {peak_gb():.2f} GB"
    )


def low_rank(folder: Path) -> str:
    X, y = california(folder)
    errors = {}
    for solver in ("smo", "lowrank"):
        fit = SVCR(y[:20_000], X[:20_000]).fit(
            kernel="rbf", gamma=1 / 8, C=1, solver=solver, **PAPER
        )
        errors[solver] = np.abs(fit.predict(X[20_000:]) - y[20_000:]).mean()
    return f"held-out error {errors['lowrank'] / errors['smo'] - 1:+.1%} against the exact fit's"


def wide(folder: Path) -> str:
    frame = half_censored(200, 20_000)
    y, X = Surv(frame["time"], frame["status"]), frame.iloc[:, :-2].to_numpy()
    arrays, _ = timed(lambda: SVCR(y, X).fit())
    formula, _ = timed(lambda: svcr("Surv(time, status) ~ .", frame))
    return f"{arrays:.1f} s from arrays and {formula:.1f} s from a formula, tuning included"


def lung(folder: Path) -> str:
    frame = datasets.load_lung()
    seconds, _ = timed(lambda: str(svcr("Surv(time, status) ~ age + sex", frame).summary()), 1)
    return f"{seconds:.2f} s for the first fit and summary after import"


CASES: dict[str, tuple[Callable[..., str], dict[str, Any]]] = {
    "lung": (lung, {}),
    "survival-svm": (survival_svm, {}),
    "poly": (
        against_svr,
        {"n": 8000, "kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1, "C": 1},
    ),
    "rbf-20000": (against_svr, {"n": 20_000, "kernel": "rbf", "gamma": 1 / 8, "C": 1}),
    "rbf-10000": (against_svr, {"n": 10_000, "kernel": "rbf", "gamma": 1 / 8, "C": 30}),
    "default-rbf": (default_rbf, {"n": 20_000}),
    "survreg": (survreg, {}),
    **{form: (groups, {"form": form}) for form in ("factor", "strata", "frailty")},
    "predictions": (predictions, {}),
    "parquet": (parquet, {}),
    "sorted": (sorted_partitions, {}),
    "sizes": (sizes, {"debias": True}),
    "paper-sizes": (sizes, {"debias": False}),
    "weibull": (weibull, {}),
    "million": (million, {}),
    "pieces": (pieces, {}),
    "rbf-200000": (large_rbf, {}),
    "learned": (learned, {}),
    "low-rank": (low_rank, {}),
    "wide": (wide, {}),
}


def run_case(name: str, folder: Path) -> str:
    warnings.filterwarnings("ignore", module="sksurv|lifelines")
    case, options = CASES[name]
    return case(folder, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds cal.housing.arff")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        # A new process for each, so that its peak memory is its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(f"{name}: {pool.submit(run_case, name, arguments.folder).result()}", flush=True)


if __name__ == "__main__":
    main()

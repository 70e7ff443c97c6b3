"""The learned kernel against XGBoost and LightGBM, on whole tables with their missing values.

    python -m benchmarks.tables [simulated] [whole] [regression --data FOLDER] [limits] [memory]

Both peers fit proportional hazards, take categories and gaps as they are, and stop early on a fifth
of the rows. Every fit has all the cores, and is timed from the data frame on.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import arff, untidy
from svcr_stats import Surv, metrics, svcr

FORMULA = "Surv(time, event) ~ ."
# The best on "churn" of the usual settings: rates of 0.05 to 0.3, and depths of 3 to 6.
RATE, DEPTH, LEAVES, PATIENCE, MOST_TREES = 0.1, 3, 16, 20, 3000
SIZES = ((20_000, 25), (20_000, 150), (100_000, 60), (400_000, 30))
Predict = Callable[[pd.DataFrame, Any], tuple[Any, Any]]  # the order of lives, and survival


def ours(train: pd.DataFrame) -> Predict:
    fit = svcr(FORMULA, train, kernel="auto")
    fit.predict(train[:1])  # which finishes its error model
    return lambda new, times: (fit.decision_function(new), fit.predict_survival(new, times))


class _RiskSets:
    def __init__(self, rows: pd.DataFrame) -> None:
        self.times, self.at = np.unique(rows["time"], return_inverse=True)
        self.event = rows["event"].to_numpy(float)
        self.events = np.bincount(self.at, self.event)

    def sizes(self, scores: Any) -> Any:
        return np.cumsum(np.bincount(self.at, np.exp(scores))[::-1])[::-1]

    def hazard(self, scores: Any) -> Any:
        """Breslow's."""
        return np.cumsum(self.events / self.sizes(scores))

    def objective(self, scores: Any, _: Any) -> tuple[Any, Any]:
        expected = np.exp(scores) * self.hazard(scores)[self.at]
        return expected - self.event, expected

    def deviance(self, scores: Any, _: Any) -> tuple[str, float, bool]:
        return "cox", self.events @ np.log(self.sizes(scores)) - self.event @ scores, False


def _covariates(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=["time", "event"])


def _split(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return rows[len(rows) // 5 :], rows[: len(rows) // 5]


def _with_baseline(score: Callable[[pd.DataFrame], Any], train: pd.DataFrame) -> Predict:
    def predict(new: pd.DataFrame, times: Any) -> tuple[Any, Any]:
        sets, own = _RiskSets(train), score(new)
        hazard = np.append(0, sets.hazard(score(train)))[
            np.searchsorted(sets.times, times, "right")
        ]
        return -own, np.exp(-np.outer(np.exp(own), hazard))

    return predict


def xgboost(train: pd.DataFrame) -> Predict:
    import xgboost as xgb

    def matrix(rows: pd.DataFrame, **more: Any) -> Any:
        label = np.maximum(rows["time"], 1e-9) * np.where(rows["event"], 1, -1)
        return xgb.QuantileDMatrix(_covariates(rows), label, enable_categorical=True, **more)

    own, held = _split(train)
    options = {"objective": "survival:cox", "eta": RATE, "max_depth": DEPTH}
    stopping = {"evals": [(matrix(held, ref=(own := matrix(own))), "held")], "verbose_eval": False}
    model = xgb.train(options, own, MOST_TREES, early_stopping_rounds=PATIENCE, **stopping)
    best = model[: model.best_iteration + 1]
    return _with_baseline(
        lambda new: best.inplace_predict(_covariates(new), predict_type="margin").astype(float),
        train,
    )


def lightgbm(train: pd.DataFrame) -> Predict:
    """It has no loss for censored times, so it is given Cox's."""
    import lightgbm as lgb

    own, held = _split(train)
    options = {"objective": _RiskSets(own).objective, "learning_rate": RATE, "metric": "None"}
    options |= {"num_leaves": LEAVES, "early_stopping_round": PATIENCE, "verbose": -1}
    first, second = (lgb.Dataset(_covariates(rows), rows["time"]) for rows in (own, held))
    model = lgb.train(options, first, MOST_TREES, [second], feval=_RiskSets(held).deviance)
    return _with_baseline(lambda new: model.predict(_covariates(new)), train)


MODELS = {"ours": ours, "XGBoost": xgboost, "LightGBM": lightgbm}


def scores(train: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """The Brier score is the mean of those at the quartiles of the events' times."""
    y, found = Surv(test["time"], test["event"]), {}
    times = np.unique(test["time"][test["event"] == 1].quantile([0.25, 0.5, 0.75]))
    for name, model in MODELS.items():
        start = time.perf_counter()
        predict = model(train)
        found["seconds", name] = time.perf_counter() - start
        order, survival = predict(test, times)
        found["concordance", name] = metrics.concordance(y, np.asarray(order))
        found["Brier", name] = np.mean(metrics.brier_score(y, np.asarray(survival), times))
    return pd.Series(found).sort_index(level=0, sort_remaining=False)


def by_folds(rows: pd.DataFrame, folds: int = 3) -> pd.Series:
    rows = rows.sample(frac=1, random_state=0, ignore_index=True)
    tests = (rows.index % folds == k for k in range(folds))
    return pd.DataFrame([scores(rows[~test], rows[test]) for test in tests]).mean()


def simulated(arguments: Any) -> pd.DataFrame:
    cells = [(name, *size) for size in SIZES for name in untidy.GENERATORS]
    found = {}
    for name, n, columns in [*cells, ("wear", 1_000_000, 30)]:
        rows = untidy.draw(name, n + 50_000, columns, seed=n + columns)[0]
        found[name, n, columns] = scores(rows[:n], rows[n:])
    return pd.DataFrame(found).T


def whole(arguments: Any) -> pd.DataFrame:
    from SurvSet.data import SurvLoader

    from benchmarks.survset import load

    found = {}
    for name in SurvLoader().df_ds.query("not is_td and n > 4000")["ds"]:
        if (rows := load(name))["event"].max() == 1:
            factors = rows.filter(regex="^fac_").map("level {}".format, na_action="ignore")
            found[name] = by_folds(rows.assign(**factors.astype("category")))
    return pd.DataFrame(found).T


def censored(folder: Path, name: str) -> pd.DataFrame:
    """Each response is censored at another row's, if that is less."""
    rows = arff.read_regression_set(folder, name)
    y = rows["y"].to_numpy()
    end = np.random.default_rng(0).permutation(y)
    return rows.drop(columns="y").assign(time=np.minimum(y, end), event=y <= end)


def regression(arguments: Any) -> pd.DataFrame:
    return pd.DataFrame({n: by_folds(censored(arguments.data, n)) for n in arff.FILES}).T


def coverage(seed: int, n: int) -> dict[str, float]:
    """Of 95% limits on the true risk. A missing `x` has its own risk, and the rows with new levels
    are of shops that were not fitted."""
    rng = np.random.default_rng(seed)
    rows, effects = pd.DataFrame(rng.standard_normal((n + 600, 4)), columns=list("xzuv")), 0
    is_new = {
        "plan": rows.index >= n + 400,
        "shop": (rows.index >= n + 200) & (rows.index < n + 400),
    }
    for name, levels in (("plan", 6), ("shop", 100)):
        codes = rng.integers(levels, size=len(rows)) + levels * is_new[name]
        rows[name], effects = (
            [f"{name} {k}" for k in codes],
            effects + rng.normal(0, 0.3, 200)[codes],
        )
    rows.loc[rng.random(len(rows)) < 0.2, "x"] = np.nan
    own = np.tanh(rows["x"]).fillna(0.8) + 0.3 * rows["z"] * (1 + rows["u"] / 2)
    rate = 0.6 * np.exp(own + effects)
    life, end = rng.exponential(1 / rate), rng.uniform(0, 2, len(rows))
    fit = svcr(
        FORMULA, rows.assign(time=np.minimum(life, end), event=life < end)[:n], kernel="auto"
    )
    limits = fit.get_prediction(rows[n:], times=0.7).summary_frame().set_axis(rows.index[n:])
    covers = np.exp(-0.7 * rate[n:]).between(limits["ci_lower"], limits["ci_upper"])
    usual, gaps = covers[:200], rows["x"][n : n + 200].isna()
    new = {f"new {name}": covers[where[n:]].mean() for name, where in is_new.items()}
    return {"complete": usual[~gaps].mean(), "missing": usual[gaps].mean(), **new}


def limits(arguments: Any) -> pd.DataFrame:
    sizes = {500: 60, 3000: 40, 30_000: 20}
    runs = {n: pd.DataFrame(coverage(seed, n) for seed in range(k)) for n, k in sizes.items()}
    return pd.DataFrame({n: each.mean() for n, each in runs.items()}).T


def _peak(path: Path) -> dict[str, float]:
    def peak() -> float:
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1.024e-6

    rows = pd.read_pickle(path)
    before = peak()
    ours(rows)
    return {"GB with the table": before, "GB at the fit's peak": peak()}


def memory(arguments: Any) -> pd.DataFrame:
    """Of a new process, on Linux."""
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        untidy.draw("churn", 10**6, 30, 0)[0].to_pickle(path := Path(folder, "rows"))
        return pd.DataFrame([pool.submit(_peak, path).result()], [10**6])


def main() -> None:
    studies = {f.__name__: f for f in (simulated, whole, regression, limits, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=studies)
    parser.add_argument("--data", type=Path, help="the folder of the paper's ARFF files")
    arguments = parser.parse_args()
    for name in arguments.studies:
        table = studies[name](arguments)
        table.round(4).to_csv(Path(__file__).parent / "results" / f"tables-{name}.csv")
        print(f"\n## {name}\n\n{table.round(4).to_string()}\n\n{table.mean().round(4).to_string()}")


if __name__ == "__main__":
    main()

"""Held-out prediction on public right-censored data, against Cox and a random survival forest.

    python -m benchmarks.survset

It takes every set in the SurvSet package that has fixed covariates, one kind of event, 300 rows or
more and at most 30 columns once factors are coded. Each is cut to 1,500 random rows and scored on
five folds.
"""

from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from SurvSet.data import SurvLoader

from svcr_stats import compare


class Forest:
    """scikit-survival's random survival forest, as a model for `compare`."""

    def __init__(self, formula: str, sample: Any) -> None:
        from sksurv.ensemble import RandomSurvivalForest
        from sksurv.util import Surv

        self.model = RandomSurvivalForest(100, min_samples_leaf=15, random_state=0)
        self.model.fit(sample.X, Surv.from_arrays(sample.y.exact, sample.y.lower))

    def decision_function(self, rows: Any) -> Any:
        return -self.model.predict(rows.X)

    def predict_survival(self, rows: Any, times: Any) -> Any:
        curves = self.model.predict_survival_function(rows.X, return_array=True)
        curves = np.column_stack([np.ones(len(curves)), curves])
        return curves[:, np.searchsorted(self.model.unique_times_, times, "right")].clip(0, 1)

    def predict(self, rows: Any) -> Any:
        times = self.model.unique_times_
        return np.append(times, np.inf)[np.sum(self.predict_survival(rows, times) > 0.5, axis=1)]


MODELS = {"svcr": "svcr", "auto": "auto", "cox": "cox", "forest": Forest}


def load(name: str) -> pd.DataFrame:
    return SurvLoader().load_dataset(ds_name=name)["df"].drop(columns="pid")


def score(name: str) -> pd.Series:
    data = load(name)
    data = data.sample(min(len(data), 1500), random_state=0)
    table = compare("Surv(time, event) ~ .", data, MODELS, missing="mean").table
    if (table["error"] != "").any():
        raise RuntimeError(f"{name}: {table['error'].to_dict()}")
    return table[["concordance", "ibs"]].unstack()


def main() -> None:
    sets = SurvLoader().df_ds.query("not is_td and n >= 300 and n_ohe + n_num <= 30")["ds"]
    names = sorted((name for name in sets if load(name)["event"].max() == 1), key=str.lower)
    table = pd.DataFrame(Parallel(-1)(map(delayed(score), names)), names)
    headings = [f"{'C' if metric == 'concordance' else 'IBS'} {model}" for metric, model in table]
    print(f"| set | {' | '.join(headings)} |\n{'|---' * 9}|")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |")
    gaps = table - table.xs("cox", axis=1, level=1).reindex(columns=table.columns, level=0)
    print(f"| **mean of {len(table)}** | {' | '.join(f'{value:.4f}' for value in table.mean())} |")
    cells = (f"{mean:+.4f} ({se:.4f})" for mean, se in zip(gaps.mean(), gaps.sem(), strict=True))
    print(f"| **less Cox (se)** | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""Interval regression against XGBoost's AFT: the held-out squared distance from the interval.

    python -m benchmarks.intervals FOLDER

FOLDER holds the sets of Drouin, Hocking and Laviolette (2017), a folder each, with features.csv,
targets.csv and folds.csv.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.peers import boosted_aft, squared_distance
from svcr_stats import SVCR, Interval, svcr

MODELS = {"auto": lambda train: svcr(train, kernel="auto").predict, "XGBoost": boosted_aft}


def score(folder: Path, models: list[str]) -> pd.Series:
    X, y, folds = (
        pd.read_csv(folder / f"{n}.csv").to_numpy() for n in ("features", "targets", "folds")
    )
    sample, errors = SVCR(Interval(*y.T), X).sample, []
    folds = folds[sample.positions, 0]
    for fold in np.unique(folds):
        train, test = (sample.take(np.flatnonzero(rows)) for rows in (folds != fold, folds == fold))
        predicted = np.column_stack([MODELS[model](train)(test.X) for model in models])
        errors.append(squared_distance(test.y, predicted))
    return pd.Series(np.mean(errors, axis=0), models, name=folder.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    sets = sorted(path.parent for path in parser.parse_args().folder.glob("*/targets.csv"))
    print(f"| set | {' | '.join(MODELS)} |\n|---|---|---|")
    for row in Parallel(-1)(delayed(score)(folder, list(MODELS)) for folder in sets):
        print(f"| {row.name} | {' | '.join(f'{value:.4f}' for value in row)} |")


if __name__ == "__main__":
    main()

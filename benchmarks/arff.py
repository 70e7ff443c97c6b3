"""The paper's four regression sets, read from the ARFF files of Luis Torgo's collection."""

import io
from functools import cache
from pathlib import Path

import pandas as pd

FILES = {
    "abalone": "abalone.arff",
    "bank": "bank8FM.arff",
    "california": "cal.housing.arff",
    "house": "house8L.arff",
}


@cache
def read_regression_set(folder: Path, name: str) -> pd.DataFrame:
    """Columns ``x1``, ``x2``, ... with a dummy for each level of a factor, and the response ``y``.

    scipy's reader is not used because the published files have trailing commas and stray lines.
    """
    path = folder / FILES[name]
    if not path.is_file():
        raise SystemExit(f"{path} is not there. docs/paper.md says where the files come from.")
    header, _, body = path.read_text(encoding="latin-1").lower().partition("@data")
    width = sum(line.startswith("@attribute") for line in header.splitlines())
    table = pd.read_csv(io.StringIO(body), header=None, usecols=range(width), comment="%").dropna()
    X = pd.get_dummies(table.iloc[:, :-1], dtype=float)
    X.columns = [f"x{j + 1}" for j in range(X.shape[1])]
    return X.assign(y=table.iloc[:, -1].astype(float)).reset_index(drop=True)

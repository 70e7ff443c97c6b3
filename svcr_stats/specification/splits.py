"""The option `cv` in every form that users give it, as a number of folds or as row positions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Ints
from svcr_stats.data.arguments import is_whole
from svcr_stats.data.dtypes import read_column
from svcr_stats.data.pairing import match_rows
from svcr_stats.samples.sample import Sample

Splits = int | tuple[tuple[Ints, Ints], ...]


def read_splits(cv: Any) -> Any:
    """A number, a splitter such as scikit-learn's, or a tuple of (train, test) pairs."""
    if is_whole(cv, 2):
        return int(cv)
    if hasattr(cv, "get_n_splits"):
        return cv
    splits = tuple(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else ()
    pairs = all(isinstance(s, tuple | list) and len(s) == 2 and np.ndim(s[0]) == 1 for s in splits)
    if not (splits and pairs):
        raise ValueError(
            "cv must be a number of folds, 2 or more; a splitter such as KFold(3); or a list of "
            "(train, test) pairs, each as row positions or as True or False for each row."
        )
    return splits


def resolve_splits(cv: Any, sample: Sample) -> Splits:
    """With each side of a split as positions in the user's data."""
    cv, n = read_splits(cv), sample.provenance.rows_given
    if isinstance(cv, int):
        return cv
    subjects = sample.clusters if sample.provenance.in_pieces else None
    if hasattr(cv, "get_n_splits") and subjects is not None:
        names, member = np.unique(subjects, return_inverse=True)
        has_event = np.bincount(member, np.isfinite(sample.y.upper)) > 0
        grouped = "Group" in type(cv).__name__
        sides = cv.split(names[:, None], has_event, names if grouped else None)
        cv = [[sample.positions[np.isin(member, side)] for side in split] for split in sides]
    elif hasattr(cv, "get_n_splits"):
        # A stratified splitter sees the kinds of censoring, and a grouped one the clusters.
        kinds, groups = np.zeros((2, n), np.intp)
        kinds[sample.positions] = sample.y.kind
        if sample.clusters is not None:
            groups[sample.positions] = sample.clusters
        grouped = sample.clusters is not None and "Group" in type(cv).__name__
        cv = cv.split(np.zeros((n, 1)), kinds, groups if grouped else None)
    splits = tuple((_positions(train, sample), _positions(test, sample)) for train, test in cv)
    for train, test in splits:
        if len(shared := np.intersect1d(train, test)):
            raise ValueError(
                f"A split of cv tests on rows that it trains on, the first at positions "
                f"{shared[:4].tolist()}. Keep its two sides apart."
            )
        if subjects is not None:
            trained, tested = (np.isin(sample.positions, side) for side in (train, test))
            if (parted := tested & np.isin(subjects, subjects[trained])).any():
                raise ValueError(
                    "A split of cv tests on pieces of subjects that it trains on, the first in "
                    f"rows {sample.index[parted][:4].tolist()}. Keep each subject on one side."
                )
    return splits


def _positions(rows: Any, sample: Sample) -> Ints:
    if isinstance(rows, pd.Index) and rows.dtype != bool:  # labels, as in `subset`
        if not sample.index.is_unique:
            raise ValueError("cv holds labels, but the data's index repeats some. Give positions.")
        return sample.positions[sample.index.isin(rows)]
    column, n = read_column(rows, "cv"), sample.provenance.rows_given
    values = column.numbers()
    if column.kind == "logical":
        if len(values) != n:
            raise ValueError(f"A mask in cv has {len(values):,} values for {n:,} rows.")
        if isinstance(rows, pd.Series) and not rows.index[sample.positions].equals(sample.index):
            at = match_rows(sample.index, rows.index, "A mask in cv and the data")
            return sample.positions[values[at] == 1]
        return np.flatnonzero(values == 1)
    wrong = ~((values >= 0) & (values < n) & (values % 1 == 0))
    if wrong.any() or len(np.unique(values)) < len(values):
        raise ValueError(
            f"cv needs row positions from 0 to {n - 1:,}, each once, and not index labels or a "
            f"mask of 0 and 1; got {values[wrong if wrong.any() else ~wrong][:4].tolist()}."
        )
    return values.astype(np.intp)

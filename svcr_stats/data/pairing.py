"""The one rule by which two inputs' rows are paired.

Only a pandas object has labels. Where either input has none, or both have the same, rows pair by
position. Otherwise they pair by label, and if the labels cannot settle it, that is an error.
"""

from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Ints


def labels_of(values: Any) -> pd.Index | None:
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.index
    labels = getattr(values, "labels", None)  # of the package's own records
    return labels if isinstance(labels, pd.Index) else None


def match_rows(
    labels: pd.Index | None, other: pd.Index | None, what: str, *, is_column: bool = False
) -> Ints | slice:
    """For each row with `labels`, its position among the rows of the `other` input.

    The labels 0, 1, 2, ... may be real, or be what pandas gave to an array. So against the same
    labels in another order they are ambiguous, unless `other` `is_column` of a table.
    """
    if labels is None or other is None or labels.equals(other):
        return slice(None)
    at = other.get_indexer(labels) if other.is_unique else np.full(len(labels), -1)
    if np.any(at < 0):
        raise ValueError(
            f"{what} have different row labels: the index does not match at "
            f"{labels[at < 0][:4].tolist()}. Select the same rows with .loc, or pass .to_numpy() "
            "to pair them by position."
        )
    counted = pd.RangeIndex(len(labels))
    if len(other) == len(labels) and not is_column and any(map(counted.equals, (labels, other))):
        raise ValueError(
            f"{what} have the same row labels in different orders. Align them with .loc, or pass "
            ".to_numpy() to pair them by position."
        )
    return np.asarray(at)

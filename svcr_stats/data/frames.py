"""Any kind of table, as columns read on demand; and per-row arguments matched to its rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from svcr_stats.data.columns import Column, plain_text, quoted
from svcr_stats.data.dtypes import as_series, read_column
from svcr_stats.data.pairing import labels_of, match_rows
from svcr_stats.samples.sketch import Whole


class Frame:
    """A view of the user's table, which is never changed."""

    def __init__(self, data: Any, whole: Whole | None = None) -> None:
        self.whole = whole
        self.table = as_dataframe(data)
        self.index, self.labels = self.table.index, labels_of(data)
        if isinstance(data, Mapping) and any(isinstance(v, pd.Series) for v in data.values()):
            self.labels = self.index
        self.names = [plain_text(str(name)) for name in self.table.columns.tolist()]
        self._positions = {name: at for at, name in enumerate(self.names)}
        self._repeated = {name for at, name in enumerate(self.names) if self._positions[name] != at}
        self._read: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return plain_text(name) in self._positions

    def column(self, name: str) -> Column:
        if name not in self._read:
            self._read[name] = read_column(self.series(name), name)
        return self._read[name]

    def copy_of(self, names: Iterable[str]) -> dict[str, ExtensionArray]:
        return {name: self.series(name).array.copy() for name in names}

    def series(self, name: str) -> pd.Series:
        name = plain_text(name)
        if name not in self:
            folded = {column.lower(): column for column in self.names[:2000]}
            near = [folded[match] for match in get_close_matches(name[:100].lower(), folded)]
            listed = ", ".join(map(quoted, near or self.names[:12]))
            hint = f"Did you mean {listed}?" if near else f"Its columns begin: {listed}."
            if len(self.names) == 1 and name in self.names[0]:
                hint = f"Its only column is {self.names[0]!r}: give read_csv the right sep."
            if name in self.index.names:
                hint = "It is in the index: call reset_index() first."
            raise ValueError(f"The data has no column {name!r}. {hint}")
        if name in self._repeated:
            raise ValueError(f"The data has several columns named {name!r}. Rename or drop some.")
        at = self._positions[name]
        label = self.table.columns[at]
        return self.table[label] if isinstance(label, str) else self.table.iloc[:, at]


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_series(values: Any) -> bool:
    """Whether it is a table's column: pandas', Polars' or Arrow's."""
    from narwhals.dependencies import is_into_series

    return bool(is_into_series(values))


def as_dataframe(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame().T.infer_objects()
    if isinstance(data, Mapping):
        if not any(map(np.ndim, data.values())):
            return pd.DataFrame([dict(data)])
        labels = next((v.index for v in data.values() if isinstance(v, pd.Series)), None)
        columns = {}
        for name, values in data.items():
            what = f"{name!r} and the other columns"
            at = match_rows(labels, labels_of(values), what, is_column=True)
            columns[name] = as_series(values, name).array[at] if np.ndim(values) else values
        return pd.DataFrame(columns, labels)
    is_records = isinstance(data, list) and all(isinstance(row, Mapping) for row in data)
    if is_records or (isinstance(data, np.ndarray) and data.dtype.names):
        return pd.DataFrame(data)
    if is_dask(data):
        raise TypeError(
            "A Dask frame is for svcr() and for a fit's predictions. For this, choose rows that "
            "fit in memory and call .compute() on them."
        )
    import narwhals as nw

    table = nw.from_native(data, pass_through=True)
    table = table.collect() if isinstance(table, nw.LazyFrame) else table
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            "The data must be a pandas or Polars DataFrame, an Arrow table or a dict of columns; "
            f"got {type(data).__name__}."
        )
    if not table.implementation.is_polars():
        return table.to_pandas()
    return pd.DataFrame({name: as_series(table[name].to_native(), name) for name in table.columns})


def per_row(
    values: Any, n: int, labels: pd.Index | None, name: str, other: str = "the data"
) -> Column:
    """A value for each of `n` rows, paired with them by `match_rows`."""
    if isinstance(values, pd.Series):
        what = f"{name} and {other}"
        at = match_rows(labels, values.index, what, is_column=values.name is not None)
        values = values.iloc[at]
    column = read_column(values, name)
    if len(column.index) != n:
        raise ValueError(f"{name} has {len(column.index):,} values for {n:,} rows.")
    return column if labels is None else replace(column, index=labels)

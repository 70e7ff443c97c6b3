"""New subjects whose covariates change: a row for each stretch of time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.arguments import read_numbers
from svcr_stats.data.columns import Column
from svcr_stats.data.frames import Frame
from svcr_stats.samples.sample import Rows


@dataclass(frozen=True, eq=False)
class Paths:
    index: pd.Index  # of the subjects
    subject: Ints  # of each row
    column: Column
    start: Floats
    stop: Floats  # the subject's next start, or infinity

    @property
    def sums(self) -> Any:
        """The matrix that sums rows by subject."""
        rows = np.arange(len(self.subject))
        return coo_array((np.ones(len(rows)), (self.subject, rows))).tocsr()

    def begins(self, given: Floats | None) -> Floats:
        """When each row's values begin to count, for subjects who are alive at `given`."""
        start = self.start[:, None]
        return start if given is None else np.maximum(start, self._at_rows(given))

    def ends(self, times: Floats) -> Floats:
        return np.minimum(self._at_rows(times), self.stop[:, None])

    def _at_rows(self, values: Floats) -> Floats:
        return values if len(values) == 1 else values[self.subject]


@dataclass(frozen=True, eq=False)
class PathRows(Rows):
    """Rows that are in their columns already, with the table that holds their starts and ids."""

    table: pd.DataFrame


def read_paths(new: Any, start: str, id: str | None) -> Paths:
    frame = Frame(new.table if isinstance(new, PathRows) else new)
    for name in (start, id or start):
        if not isinstance(name, str):
            raise TypeError("start and id must be the names of columns of the new data.")
        if (gaps := frame.column(name).missing).any() or not len(frame):
            raise ValueError(
                f"A path needs {name!r} in every row: {frame.index[gaps][:4].tolist()}."
            )
    column = frame.column(start)
    begins = read_numbers(column, start)
    subject, names = pd.factorize(frame.series(id) if id else np.zeros(len(frame), np.intp))
    order = np.lexsort([begins, subject])
    continues = np.diff(subject[order]) == 0
    stop = np.full(len(frame), np.inf)
    stop[order[:-1][continues]] = begins[order[1:][continues]]
    if (twice := stop == begins).any():
        raise ValueError(
            f"Two rows of one path have the same {start!r}: {column.cells(twice)}. If they are "
            "different subjects, give the column that tells them apart as id."
        )
    return Paths(pd.Index(names, name=id), subject, column, begins, stop)

"""The units at risk that a forecast counts, read from a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints
from svcr_stats.data.arguments import read_numbers
from svcr_stats.data.frames import Frame, per_row
from svcr_stats.formula.design import columns_of
from svcr_stats.formula.evaluate import Evaluator
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.predictions.requests import in_rows
from svcr_stats.samples.sample import Rows


@dataclass(frozen=True, eq=False)
class Units:
    rows: Rows
    counts: Floats
    labels: pd.DataFrame  # what the groups go by, with a row each; no columns for none
    # By a frailty's term, a number for each row's group, known to the fit or not; -1 for none.
    sharing: Mapping[str, Ints]


def read_units(model: PredictiveModel, new: Any, by: Any, weights: Any) -> Units:
    if new is None:
        raise ValueError("forecast needs new: a table of the units that are still at risk.")
    rows = model.read(new)
    is_table = not isinstance(new, Rows | np.ndarray)
    frame = Frame(new if is_table else pd.DataFrame(index=rows.index))
    is_names = isinstance(by, list | tuple) and all(isinstance(n, str) and n in frame for n in by)
    if by is None or isinstance(by, str) or is_names:
        names = [by] if isinstance(by, str) else by or []
        labels = {name: frame.series(name).array for name in names}
    else:
        column = per_row(by, len(frame), frame.labels, "by")
        labels = {getattr(by, "name", None) or "group": column.categories()}
    counts = np.ones(len(rows))
    if weights is not None:
        given = in_rows(model, new, weights)
        given = per_row(given, len(frame), frame.labels, "weights") if np.ndim(given) else given
        counts = counts * read_numbers(given, "weights")
    sharing, everyone = {}, np.ones(len(frame), bool)
    evaluator = Evaluator(frame, getattr(model.design, "functions", {}))
    for each in getattr(model.design.auxiliary, "encodings", ()):
        if each.is_frailty and all(name in frame for name in each.node.names):
            (column,) = columns_of(evaluator.variable(each.node, everyone), "", frame)
            sharing[each.node.label] = column.categories().codes
    return Units(rows, counts, pd.DataFrame(labels, pd.RangeIndex(len(rows))), sharing)

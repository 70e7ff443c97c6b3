"""Each term's part in a row's prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import check_size
from svcr_stats.models.pooled import pooled_mean
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.transition import Transition
from svcr_stats.samples.sample import rows_of, where_known


def scores(model: PredictiveModel, new: Any) -> pd.Series | pd.DataFrame:
    rows = model.read(new)
    return model.by_cause(
        lambda t: pd.Series(t.location(rows_of(rows, t.design)), rows.index, name="score"), axis=1
    )


def explain(models: Sequence[PredictiveModel], new: Any) -> pd.DataFrame:
    tables, constants = zip(*(_parts(model, new) for model in models), strict=True)
    names = list(dict.fromkeys(name for each in tables for name in each))  # their pairs may differ
    tables = tuple(each.reindex(columns=names, fill_value=0.0) for each in tables)
    table, means, causes = pooled_mean(tables), np.mean(constants, 0).tolist(), models[0].causes
    table.attrs["constant"] = dict(zip(causes, means, strict=True)) if causes else means[0]
    return table


def _parts(model: PredictiveModel, new: Any) -> tuple[pd.DataFrame, list[float]]:
    """With each transition's constant."""
    rows, design, constants = model.read(new), model.design, []
    check_size(len(rows), len(design.terms))

    def of(transition: Transition) -> pd.DataFrame:
        parts, constant = transition.term_parts(rows_of(rows, transition.design).X)
        table = pd.DataFrame(parts, rows.index)
        for name, effects in transition.group_effects(rows).items():
            table[name] = effects
        if getattr(design, "offsets", ()) or getattr(design, "has_offset", False):
            table["offset"] = rows.offset
        table.iloc[np.isnan(where_known(rows.offset, rows, model.data.provenance))] = np.nan
        constants.append(constant)
        return table

    return model.by_cause(of, axis=1), constants

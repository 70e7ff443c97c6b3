"""Whom `marginal` averages over: the rows at each level of a variable, and any subgroups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from svcr_stats.arrays import Ints
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.columns import level_key
from svcr_stats.data.frames import per_row
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.samples.sample import Rows, Sample

MAX_LEVELS = 50


class FittedCodes(NamedTuple):
    """For each row that a fit was given, its place among the levels and the subgroups; or -1."""

    levels: Ints
    subgroups: Ints


@dataclass(frozen=True, eq=False)
class Subgroups:
    name: str  # empty if there is only the whole population
    members: Mapping[Any, Ints]  # the rows of the population in each
    fitted: FittedCodes | None = None  # None if the fit is to be used as it stands

    @classmethod
    def of(cls, name: str, labels: Sequence[Any], codes: Ints) -> "Subgroups":
        """`codes` has each row's place among the `labels`."""
        members = {label: np.flatnonzero(codes == k) for k, label in enumerate(labels)}
        if name and not 1 < len(members) <= MAX_LEVELS:
            raise ValueError(
                f"by needs 2 to {MAX_LEVELS} subgroups; got {len(members):,}. Cut a number first."
            )
        if empty := [label for label, rows in members.items() if not len(rows)]:
            raise ValueError(f"No row of the population has {name} = {empty[0]}.")
        return cls(name, members)


def set_to_levels(
    model: PredictiveModel, people: Sample, variable: str, levels: Any
) -> dict[Any, Rows]:
    check_choice("The variable", variable, list(model.design.variables))
    if levels is None and not (levels := model.design.variables[variable].levels):
        raise ValueError(
            f"{variable!r} has no short list of values. Give the ones to compare as levels."
        )
    levels = list(levels) if np.ndim(levels) else [levels]
    if not 0 < len(set(map(str, levels))) == len(levels) <= MAX_LEVELS or any(map(pd.isna, levels)):
        raise ValueError(f"levels must be 1 to {MAX_LEVELS} different values, none missing.")
    table = people.variables()
    return {level: model.design.rows(table.assign(**{variable: level})) for level in levels}


def level_codes(sample: Sample, variable: str, levels: Sequence[Any]) -> Ints:
    """For each row that was given, by its position."""
    codes = np.full(sample.provenance.rows_given, -1)
    which, values = pd.factorize(sample.variables()[variable])
    places = {level_key(level): k for k, level in enumerate(levels)}
    codes[sample.positions] = np.array([*(places.get(level_key(v), -1) for v in values), -1])[which]
    return codes


def read_subgroups(
    model: PredictiveModel, people: Sample, variable: str, by: Any, *, is_fitted: bool
) -> tuple[Subgroups, Ints]:
    """With the code of each row that the fit was given."""
    codes, variables = np.zeros(model.data.provenance.rows_given, np.intp), model.design.variables
    if by is None:
        return Subgroups.of("", [None], np.zeros(len(people), np.intp)), codes
    if isinstance(by, str):
        if by == variable or by not in variables or not variables[by].levels:
            raise ValueError(
                f"by must name another factor of the model, and {by!r} is none. Add it to the "
                f"formula or, for the fitted rows, give the labels: by=data[{by!r}] > 0."
            )
        labels = variables[by].levels
        own = level_codes(people, by, labels)[people.positions]
        codes = level_codes(model.sample, by, labels) if model.rows is not None else codes
        return Subgroups.of(by, labels, own), codes
    if not is_fitted:
        raise ValueError("With data, by must name a factor of the model.")
    sample = model.sample
    if isinstance(by, pd.Series) and by.index.is_unique and sample.index.isin(by.index).all():
        values = by.loc[sample.index]
    else:
        values = pd.Series(per_row(by, len(codes), None, "by").categories()).iloc[sample.positions]
    codes[sample.positions], found = pd.factorize(values, sort=True)
    name = str(getattr(by, "name", None) or "subgroup")
    return Subgroups.of(name, found.tolist(), codes[people.positions]), codes

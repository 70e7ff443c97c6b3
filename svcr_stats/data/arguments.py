"""Checks of the plain arguments that users type."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.data.columns import Column
from svcr_stats.data.dtypes import read_column


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_whole(name: str, value: Any, least: int) -> None:
    if not is_whole(value, least):
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _as_column(values: Any, name: str) -> Column:
    is_scalar = not isinstance(values, Column) and np.ndim(values) == 0
    return read_column([np.asarray(values)[()]] if is_scalar else values, name)


def is_duration(values: Any) -> bool:
    is_column = isinstance(values, Column) or np.ndim(values) < 2
    return is_column and _as_column(values, "").kind == "duration"


def read_numbers(values: Any, name: str) -> Floats:
    column = _as_column(values, name)
    if column.is_coded or column.kind == "date":
        raise ValueError(f"{name} must be numbers in the response's units, not text or dates.")
    return column.numbers()


def read_vector(values: Any, name: str) -> Floats:
    vector = read_numbers(values, name)
    if len(vector) == 0 or np.isnan(vector).any():
        raise ValueError(f"{name} must hold one or more numbers, none of them missing.")
    return vector


def read_probabilities(values: Any, name: str) -> Floats:
    vector = read_vector(values, name)
    if np.any((vector <= 0) | (vector >= 1)):
        raise ValueError(f"{name} must lie strictly between 0 and 1, such as 0.1; got {values}.")
    return vector

"""A saved model as a tree of plain values, which knows none of the package's classes.

In JSON every object has one key, which says what it holds: "array", "small" for an array that is
written out, "table", "tuple", "dict", "float" for a number that is not finite, or the name of a
record.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

_SMALL = 200  # values, which are quicker to read as text than as an entry of their own
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bhilqfd"}


@dataclass
class Record:
    name: str
    fields: dict[str, Any]


def to_json(value: Any, arrays: list[np.ndarray]) -> Any:
    """Arrays are appended to `arrays`, and stand in the JSON by their number."""

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: to_json(item, arrays) for key, item in items.items()}

    match value:
        case None | str() | int():
            return value
        case np.ndarray() if value.size <= _SMALL and value.dtype.kind in "bif":
            values = value.ravel().tolist()
            values = values if np.isfinite(value).all() else to_json(values, arrays)
            return {"small": [value.dtype.name, value.shape, values]}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case pd.DataFrame():
            return {"table": each(value.to_dict("split"))}
        case Record():
            return {value.name: each(value.fields)}
        case Mapping():
            return {"dict": each(value)}
        case tuple():
            return {"tuple": to_json(list(value), arrays)}
        case list():
            return [to_json(item, arrays) for item in value]
        case np.generic():
            return to_json(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def from_json(value: Any, array: Callable[[int], np.ndarray]) -> Any:
    if isinstance(value, list):
        return [from_json(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "array":
            return array(content)
        case "small":
            dtype, shape, values = content
            return np.array(from_json(values, array), _DTYPES[dtype]).reshape(shape)
        case "tuple":
            return tuple(from_json(content, array))
        case "float":
            return float(content)
    parts = {key: from_json(item, array) for key, item in content.items()}
    if kind == "table":
        return pd.DataFrame(parts["data"], parts["index"], parts["columns"])
    return parts if kind == "dict" else Record(kind, parts)


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to whatever is inside dicts, tuples and lists, at any depth."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map_leaves(item, change) for item in value)
    return change(value)

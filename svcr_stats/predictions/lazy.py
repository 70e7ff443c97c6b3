"""The new rows of a prediction: columns that arguments name, and Dask frames, which come back as
one and are predicted a partition at a time."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from svcr_stats.data.arguments import read_numbers
from svcr_stats.data.frames import Frame, is_dask
from svcr_stats.formula.evaluate import Evaluator
from svcr_stats.formula.reader import read_beside

Method = TypeVar("Method", bound=Callable[..., Any])
_PER_ROW = ("given", "horizon", "within")


def in_rows(fit: Any, new: Any, values: Any) -> Any:
    """Text is a column of `new`, or an expression in its columns. Anything else stands."""
    if not isinstance(values, str):
        return values
    if new is None:
        raise ValueError(f"To read {values!r}, give the table that holds it as new.")
    evaluator = Evaluator(frame := Frame(new), getattr(fit.design, "functions", {}))
    column = read_beside(values, values, evaluator, np.ones(len(frame), bool))
    fit._check_units(**{values: column})
    return read_numbers(column, values)


def lazily(method: Method) -> Method:
    """For a method of a fit whose first argument is the new data."""
    signature = inspect.signature(method)

    @wraps(method)
    def predict(self: Any, new: Any = None, *args: Any, **keywords: Any) -> Any:
        frame = self._frame if new is None else new
        _, _, *given = signature.bind(self, new, *args, **keywords).arguments.items()
        if not is_dask(frame):
            read = {name: in_rows(self, new, v) if name in _PER_ROW else v for name, v in given}
            return method(self, new, **read)
        for name, value in given:
            needs_all_rows = name in ("start", "id") and value is not None
            if needs_all_rows or (name in _PER_ROW and (is_dask(value) or np.size(value) > 1)):
                raise TypeError(
                    f"{name} is not supported with a Dask frame, unless it is one time or the "
                    "name of a column."
                )
        call = partial(_call, self._without_rows(), method.__name__, dict(given))
        return (
            LazyPrediction(frame, call)
            if method.__name__ == "get_prediction"
            else _mapped(frame, call)
        )

    return cast(Method, predict)


def _call(fit: Any, name: str, arguments: dict[str, Any], partition: Any) -> Any:
    return getattr(fit, name)(partition, **arguments)


def _mapped(frame: Any, function: Callable[[Any], Any]) -> Any:
    return frame.map_partitions(function, meta=function(frame._meta))


@dataclass(frozen=True, eq=False)
class LazyPrediction:
    frame: Any
    call: Callable[[Any], Any]

    def summary_frame(self, alpha: float = 0.05) -> Any:
        """As for a frame in memory, but as a Dask frame."""
        call = self.call
        return _mapped(self.frame, lambda partition: call(partition).summary_frame(alpha))

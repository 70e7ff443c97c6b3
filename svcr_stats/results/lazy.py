"""Predictions for a Dask frame, which come back as one and are made a partition at a time."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from svcr_stats.data.frames import is_dask

Method = TypeVar("Method", bound=Callable[..., Any])


def lazily(method: Method) -> Method:
    """For a method of a fit whose first argument is the new data."""

    @wraps(method)
    def predict(self: Any, new: Any = None, *args: Any, **keywords: Any) -> Any:
        frame = self._frame if new is None else new
        if not is_dask(frame):
            return method(self, new, *args, **keywords)
        _, _, *given = (
            inspect.signature(method).bind(self, new, *args, **keywords).arguments.items()
        )
        for name, value in given:
            needs_all_rows = name in ("start", "id") and value is not None
            if needs_all_rows or (
                name in ("given", "horizon") and (is_dask(value) or np.size(value) > 1)
            ):
                raise TypeError(
                    f"{name} is not supported with a Dask frame, unless it is one time."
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

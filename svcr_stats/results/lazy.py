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
    """For a method of `Results` whose first argument is the new data."""
    signature = inspect.signature(method)

    @wraps(method)
    def predict(self: Any, new: Any = None, *args: Any, **keywords: Any) -> Any:
        if not is_dask(frame := self._frame if new is None else new):
            return method(self, new, *args, **keywords)
        _, _, *given = signature.bind(self, new, *args, **keywords).arguments.items()
        for name, value in given:
            is_time = name in ("given", "horizon", "within")
            is_per_row = is_time and (is_dask(value) or np.size(value) > 1)
            if is_per_row or (name in ("start", "id") and value is not None):
                raise TypeError(
                    f"{name} is not supported with a Dask frame, unless it is one time or the "
                    "name of a column."
                )
        small = type(self)(*(model.without_rows() for model in self._models))
        call = partial(getattr(small, method.__name__), **dict(given))
        is_deferred = method.__name__ == "get_prediction"
        return LazyPrediction(frame, call) if is_deferred else _mapped(frame, call)

    return cast(Method, predict)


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

"""Passes over a Dask frame's partitions, on whichever of Dask's schedulers is in use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from svcr_stats.arrays import Ints, dense
from svcr_stats.samples.parts import Keyed, Other, Part, Parts, added, stacked

_FAN_IN = 16  # sums are added in a fixed tree, so that a repeated task changes nothing


@dataclass(frozen=True, eq=False)
class Partitions(Parts[Part]):
    """Each pass reads every partition again, and takes it through `steps` in one task."""

    sources: list[Any]
    on_pass: Callable[[], Any]
    steps: tuple[Callable[[Any], Iterable[Any]], ...] = ()
    # What the passes so far have found the rows to be, if the sources are the user's partitions.
    fingerprints: set[int] | None = None

    @classmethod
    def of(cls, frame: Any, on_pass: Callable[[], Any]) -> "Partitions[Any]":
        return cls(frame.to_delayed(), on_pass, (), set())

    def split(self, function: Callable[[Part], Iterable[Other]]) -> "Partitions[Other]":
        return Partitions(self.sources, self.on_pass, (*self.steps, function), self.fingerprints)

    def _each(self, finish: Callable[[Iterable[Any]], Any], *, checked: bool = False) -> list[Any]:
        run = partial(_run_and_fingerprint if checked else _run, self.steps, finish)
        task, name = dask.delayed(run, name="svcr"), uuid4().hex
        return [task(s, dask_key_name=("svcr-" + name, k)) for k, s in enumerate(self.sources)]

    def total(self, function: Callable[[Part], Any]) -> Any:
        sums = self._each(partial(_total, function), checked=self.fingerprints is not None)
        while len(sums) > 1:
            groups = (sums[k : k + _FAN_IN] for k in range(0, len(sums), _FAN_IN))
            sums = [dask.delayed(reduce)(added, group) for group in groups]
        result = sums[0].compute()
        self.on_pass()
        if self.fingerprints is None:
            return result
        self.fingerprints.add(result[1] % 2**64)
        if len(self.fingerprints) > 1:
            raise ValueError(
                "The Dask frame gave different rows in two passes, as it does if it is sampled "
                "without a seed or its source is changing. Call .persist() on it, or write it to "
                "Parquet, first."
            )
        return result[0]

    def by_key(
        self, rows: Callable[[Part], Keyed], function: Callable[[Ints, Any], Any], width: int
    ) -> Any:
        """Dask's shuffle brings equal keys together, and spills them to disk if it must."""
        frames = self._each(partial(_keyed_frame, rows, width))
        shuffled = dd.from_delayed(frames, _keyed_frame(rows, width, [])).shuffle("key")
        batches: Partitions[Any] = Partitions(shuffled.to_delayed(), self.on_pass)
        return batches.total(lambda t: function(t["key"].to_numpy(), t.iloc[:, 1:].to_numpy()))

    def kept(self) -> "Partitions[Part]":
        return Partitions(list(dask.persist(*self._each(list))), lambda: None, (iter,))


def _run(steps: tuple[Any, ...], finish: Callable[[Iterable[Any]], Any], source: Any) -> Any:
    def through(part: Any, depth: int) -> Iterable[Any]:
        if depth == len(steps):
            yield part
            return
        for piece in steps[depth](part):
            yield from through(piece, depth + 1)

    return finish(through(source, 0))


def _run_and_fingerprint(steps: tuple[Any, ...], finish: Any, source: Any) -> tuple[Any, int]:
    """The fingerprint is a sum over the rows, so their order and their partition do not matter."""
    numbers = source.select_dtypes(["number", "bool"])
    hashes = (pd.util.hash_pandas_object(column, index=False) for _, column in numbers.items())
    return _run(steps, finish, source), len(source) + sum(int(h.to_numpy().sum()) for h in hashes)


def _total(function: Callable[[Any], Any], parts: Iterable[Any]) -> Any:
    return reduce(added, map(function, parts), None)


def _keyed_frame(rows: Callable[[Any], Keyed], width: int, parts: Iterable[Any]) -> pd.DataFrame:
    batches = [(keys, dense(values)) for keys, values in map(rows, parts)]
    keys, values = stacked([(np.arange(0), np.empty((0, width))), *batches])
    frame = pd.DataFrame(values, columns=list(map(str, range(width))))
    frame.insert(0, "key", keys)
    return frame

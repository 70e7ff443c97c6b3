"""Passes over a Dask frame's partitions, on whichever of Dask's schedulers is in use."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from svcr_stats.arrays import dense
from svcr_stats.samples.parts import Keyed, Later, Other, Part, Parts, added, stacked

_FAN_IN = 16  # sums are added in a fixed tree, so that a repeated task changes nothing


class Job(NamedTuple):
    """The total of `function` over what the `steps` make of each partition."""

    steps: tuple[Callable[[Any], Iterable[Any]], ...]
    function: Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Partitions(Parts[Part]):
    """Each pass reads every partition again, and takes it through `steps` in one task."""

    sources: list[Any]
    on_pass: Callable[[], Any]
    steps: tuple[Callable[[Any], Iterable[Any]], ...] = ()
    # What the passes so far have found the rows to be, if the sources are the user's partitions.
    fingerprints: set[int] | None = None
    # The jobs for the next pass over these sources, each with a place for its result.
    waiting: list[tuple[Job, list[Any]]] = field(default_factory=list)

    @classmethod
    def of(cls, frame: Any, on_pass: Callable[[], Any]) -> "Partitions[Any]":
        return cls(frame.to_delayed(), on_pass, (), set())

    def split(self, function: Callable[[Part], Iterable[Other]]) -> "Partitions[Other]":
        steps = *self.steps, function
        return Partitions(self.sources, self.on_pass, steps, self.fingerprints, self.waiting)

    def _each(self, run: Callable[[Any], Any]) -> list[Any]:
        task, name = dask.delayed(run, name="svcr"), uuid4().hex
        return [task(s, dask_key_name=("svcr-" + name, k)) for k, s in enumerate(self.sources)]

    def total(self, function: Callable[[Part], Any]) -> Any:
        return self.later(function)()

    def later(self, function: Callable[[Part], Any]) -> Later:
        found: list[Any] = []
        self.waiting.append((Job(self.steps, function), found))

        def result() -> Any:
            if not found:
                self._pass()
            return found[0]

        return Later(result)

    def _pass(self, kept: Job | None = None) -> list[Any]:
        """It does the waiting jobs, and leaves each partition's result of `kept` on its worker."""
        jobs, places = [job for job, _ in self.waiting], [found for _, found in self.waiting]
        self.waiting.clear()
        each = self._each(partial(_visit, jobs, kept, self.fingerprints is not None))
        each = list(dask.persist(*each)) if kept else each
        sums = [result[0] for result in each]
        while len(sums) > 1:
            groups = (sums[k : k + _FAN_IN] for k in range(0, len(sums), _FAN_IN))
            sums = [dask.delayed(reduce)(added, group) for group in groups]
        results, fingerprint = sums[0].compute()
        self.on_pass()
        for found, result in zip(places, results, strict=True):
            found.append(result)
        if self.fingerprints is not None:
            self.fingerprints.add(fingerprint % 2**64)
        if len(self.fingerprints or ()) > 1:
            raise ValueError(
                "The Dask frame gave different rows in two passes, as it does if it is sampled "
                "without a seed or its source is changing. Call .persist() on it, or write it to "
                "Parquet, first."
            )
        return each

    def regrouped(self, rows: Callable[[Part], Keyed], width: int) -> Parts[Keyed]:
        """Dask's shuffle brings equal keys together, and spills them to disk if it must."""
        frames = self._each(partial(_keyed_frame, self.steps, rows, width))
        shuffled = dd.from_delayed(frames, _as_frame([], width)).shuffle("key")
        batches: Partitions[Any] = Partitions(shuffled.to_delayed(), self.on_pass)
        return batches.map(lambda t: (t["key"].to_numpy(), t.iloc[:, 1:].to_numpy()))

    def kept(self) -> "Partitions[Part]":
        held = self._pass(Job(self.steps, lambda part: [part]))
        return Partitions(held, lambda: None, (lambda result: result[1] or [],))


def _totals(jobs: Sequence[Job | None], part: Any) -> tuple[Any, ...]:
    """A step that several jobs share is taken once."""
    sums = tuple(job.function(part) if job and not job.steps else None for job in jobs)
    for step in dict.fromkeys(job.steps[0] for job in jobs if job and job.steps):
        further = [
            Job(job.steps[1:], job.function) if job and step in job.steps[:1] else None
            for job in jobs
        ]
        for piece in step(part):
            sums = added(sums, _totals(further, piece))
    return sums


def _visit(jobs: Sequence[Job], kept: Job | None, is_checked: bool, source: Any) -> tuple[Any, Any]:
    """What is to be added up, and what is to stay."""
    *sums, staying = _totals([*jobs, kept], source)
    return (tuple(sums), _fingerprint(source) if is_checked else 0), staying


def _fingerprint(source: Any) -> int:
    """A sum over the rows, so their order and their partition do not matter."""
    numbers = source.select_dtypes(["number", "bool"])
    hashes = (pd.util.hash_pandas_object(column, index=False) for _, column in numbers.items())
    return len(source) + sum(int(h.to_numpy().sum()) for h in hashes)


def _keyed_frame(steps: tuple[Any, ...], rows: Any, width: int, source: Any) -> pd.DataFrame:
    (batches,) = _totals([Job(steps, lambda part: [rows(part)])], source)
    return _as_frame([(keys, dense(values)) for keys, values in batches or []], width)


def _as_frame(batches: list[Keyed], width: int) -> pd.DataFrame:
    keys, values = stacked([(np.arange(0), np.empty((0, width))), *batches])
    frame = pd.DataFrame(values, columns=list(map(str, range(width))))
    frame.insert(0, "key", keys)
    return frame

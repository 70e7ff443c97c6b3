"""Rows in parts, which are visited in passes that bring back only sums.

A fit that is written in passes runs alike in memory and on the partitions of a Dask frame.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from svcr_stats.arrays import Floats, Ints
from svcr_stats.threads import cached_property

Part = TypeVar("Part")
Other = TypeVar("Other")
Keyed = tuple[Ints, Any]  # a key for each row of a matrix


@dataclass(frozen=True, eq=False)
class Later:
    """A total, which is worked out once, when it is first called for."""

    work: Callable[[], Any]

    @cached_property
    def _value(self) -> Any:
        return self.work()

    def __call__(self) -> Any:
        return self._value


class Parts(ABC, Generic[Part]):
    @abstractmethod
    def split(self, function: Callable[[Part], Iterable[Other]]) -> "Parts[Other]": ...

    @abstractmethod
    def total(self, function: Callable[[Part], Any]) -> Any:
        """One pass. The results are added, and tuples of them item by item."""

    def later(self, function: Callable[[Part], Any]) -> Later:
        """A `total` that is not needed yet. Where a pass reads files, it joins the next one."""
        return Later(partial(self.total, function))

    @abstractmethod
    def regrouped(self, rows: Callable[[Part], Keyed], width: int) -> "Parts[Keyed]":
        """Batches of `rows`, which have `width` columns, that keep equal keys together."""

    def by_key(
        self, rows: Callable[[Part], Keyed], function: Callable[[Ints, Any], Any], width: int
    ) -> Any:
        """The total of `function` over those batches."""
        return self.regrouped(rows, width).total(lambda batch: function(*batch))

    def map(self, function: Callable[[Part], Other]) -> "Parts[Other]":
        return self.split(lambda part: [function(part)])

    def kept(self) -> "Parts[Part]":
        """The same, held in memory from one pass to the next."""
        return self


@dataclass(frozen=True, eq=False)
class InMemory(Parts[Part]):
    parts: list[Part]

    def split(self, function: Callable[[Part], Iterable[Other]]) -> "InMemory[Other]":
        return InMemory([piece for part in self.parts for piece in function(part)])

    def total(self, function: Callable[[Part], Any]) -> Any:
        return reduce(added, map(function, self.parts))

    def regrouped(self, rows: Callable[[Part], Keyed], width: int) -> "InMemory[Keyed]":
        return InMemory([stacked(map(rows, self.parts))])


def added(first: Any, second: Any) -> Any:
    """None is the sum of no parts."""
    if first is None or second is None:
        return second if first is None else first
    return tuple(map(added, first, second)) if isinstance(first, tuple) else first + second


def stacked(batches: Iterable[Keyed]) -> Keyed:
    keys, rows = zip(*batches, strict=True)
    whole = np.vstack(rows) if isinstance(rows[0], np.ndarray) else sparse.vstack(rows, "csr")
    return np.concatenate(keys), whole


def summed_by_key(keys: Ints, rows: Any) -> Keyed:
    member, distinct = pd.factorize(keys)
    size = len(member)
    sums = sparse.csc_array((np.ones(size), member, np.arange(size + 1)), (len(distinct), size))
    return distinct, sums @ rows


@dataclass(frozen=True, eq=False)
class Most:
    """Adds up to the greatest."""

    value: Any

    def __add__(self, other: "Most") -> "Most":
        return Most(np.maximum(self.value, other.value))


def gathered(parts: Parts[Any], function: Callable[[Any], tuple[Ints, Floats]]) -> Floats:
    """Values for every row, by their places. It is for rows that are in memory."""
    places, values = map(np.concatenate, zip(*parts.total(lambda p: [function(p)]), strict=True))
    whole = np.empty_like(values)
    whole[places] = values
    return whole

"""The rows of a fit, in memory or in the partitions of a Dask frame."""

from dataclasses import dataclass

from svcr_stats.data.info import DataInfo
from svcr_stats.data.parts import Parts
from svcr_stats.data.rounding import Rounding
from svcr_stats.data.sample import Design, Sample

# Unpenalised slopes are sound from about five events a column, a common rule of thumb. A
# model of up to ten columns is one that its user wants to read, so it is fitted from two.
_EVENTS_A_COLUMN, _SMALL_MODEL, _EVENTS_A_COLUMN_IF_SMALL = 5, 10, 2


@dataclass(frozen=True, eq=False)
class Study:
    parts: Parts[Sample]  # what the loss sees: pieces joined, and heavily tied values as intervals
    design: Design
    data: DataInfo
    events: float  # as `Bounds.events` counts them, before ties are read
    rounding: Rounding | None  # how they were read; the paper's estimator takes them as exact
    # For rows in memory: as they were observed, on the model's scale; and the one part.
    in_memory: tuple[Sample, Sample] | None = None

    @property
    def observed(self) -> Sample:
        assert self.in_memory
        return self.in_memory[0]

    @property
    def sample(self) -> Sample:
        assert self.in_memory
        return self.in_memory[1]

    @property
    def has_few_columns(self) -> bool:
        columns = len(self.design.columns)
        return has_few_columns(self.events, columns) or not self.data.column_ranges.any()


def has_few_columns(events: float, p: int) -> bool:
    needed = _EVENTS_A_COLUMN_IF_SMALL if p <= _SMALL_MODEL else _EVENTS_A_COLUMN
    return p <= 2 or events >= needed * p

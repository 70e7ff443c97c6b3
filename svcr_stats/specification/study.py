"""The rows of a fit, in memory or in the partitions of a Dask frame."""

from dataclasses import dataclass, replace

import numpy as np

from svcr_stats.arrays import Floats, Ints
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.parts import Later, Parts
from svcr_stats.samples.rounding import Rounding
from svcr_stats.samples.sample import Design, Sample, Term
from svcr_stats.samples.sketch import Sketch
from svcr_stats.specification.groupings import (
    EVENTS_A_LEVEL,
    LEAST_SHRUNK_LEVELS,
    MANY_LEVELS,
    MOST_PLAIN_LEVELS,
    Grouping,
    factor_grouping,
    named_groupings,
)
from svcr_stats.threads import cached_property

# Unpenalised slopes predict well from about five events a column, a common rule of thumb. A
# model of up to ten columns is one that its user wants to read, so it is fitted from two.
EVENTS_A_COLUMN, _SMALL_MODEL = 5, 10
_EVENTS_A_TESTED_COLUMN = 2  # from which simulated score tests hold


@dataclass(frozen=True, eq=False)
class Study:
    parts: Parts[Sample]  # what the loss sees: pieces joined, and heavily tied values as intervals
    design: Design
    data: DataInfo
    events: float  # as `Bounds.events` counts them, before ties are read
    rounding: Rounding | None  # how they were read; the paper's estimator takes them as exact
    # For rows in memory: as they were observed, on the model's scale; and the one part.
    in_memory: tuple[Sample, Sample] | None = None
    groupings: tuple[Grouping, ...] = ()
    rows_by_kind: Floats | None = None  # of the `parts`, if an earlier pass has counted them

    @property
    def observed(self) -> Sample:
        assert self.in_memory
        return self.in_memory[0]

    @property
    def sample(self) -> Sample:
        assert self.in_memory
        return self.in_memory[1]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The design's, but for factors that are `groupings`."""
        grouped = {g.term.name for g in self.groupings if g.coding is not None}
        return tuple(term for term in self.design.terms if term.name not in grouped)

    @cached_property
    def columns(self) -> Ints:
        """Of X, that belong to those terms."""
        return np.array(sorted(c for term in self.terms for c in term.columns), np.intp)

    @cached_property
    def event_times(self) -> Later:
        """As a `Sketch`."""
        return self.parts.later(_event_times)

    @property
    def has_factors_apart(self) -> bool:
        return len(self.terms) < len(self.design.terms)

    @property
    def lines(self) -> list[Term]:
        """`terms`, by the places of their columns among `columns`."""
        if not self.has_factors_apart:
            return list(self.terms)
        places = (np.searchsorted(self.columns, term.columns).tolist() for term in self.terms)
        return [replace(t, columns=tuple(at)) for t, at in zip(self.terms, places, strict=True)]

    @property
    def has_few_columns(self) -> bool:
        return has_few_columns(self.events, len(self.columns)) or not self.data.column_ranges.any()

    @property
    def has_testable_columns(self) -> bool:
        """Whether a model that is meant to be read, and not only to predict, needs no penalty."""
        return self.has_few_columns or self.events >= _EVENTS_A_TESTED_COLUMN * len(self.columns)

    def with_groupings(self) -> "Study":
        """With its strata and frailties, but for any whose rows all have one level."""
        groupings = [
            grouping
            for grouping in named_groupings(self.design)
            if len(grouping.levels) > 1
            and not (self.in_memory and np.ptp(grouping.codes(self.sample)) == 0)
        ]
        return replace(self, groupings=tuple(groupings))

    def with_factors_apart(self) -> "Study":
        """The widest factors are shrunk in turn, if that leaves few enough columns for the events.

        No term is then shrunk because another is large.
        """
        study, sample = self, self.sample if self.in_memory else None
        for term in sorted(self.terms, key=lambda term: -len(term.columns)):
            levels = len(term.columns) + 1
            is_thin = levels > max(MANY_LEVELS, self.events / EVENTS_A_LEVEL)
            is_needed = is_thin or not study.has_few_columns
            if levels <= (LEAST_SHRUNK_LEVELS - 1 if is_needed else MOST_PLAIN_LEVELS):
                break
            can_group = levels < self.data.subjects
            if can_group and (factor := factor_grouping(self.design, term, sample)):
                factor = factor if is_needed else replace(factor, kind="wide factor")
                study = replace(study, groupings=(*study.groupings, factor))
        return study if study.has_testable_columns else self


def _event_times(sample: Sample) -> Sketch:
    return Sketch.of(sample.y.upper, sample.counts)


def has_few_columns(events: float, p: int) -> bool:
    needed = _EVENTS_A_TESTED_COLUMN if p <= _SMALL_MODEL else EVENTS_A_COLUMN
    return p <= 2 or events >= needed * p

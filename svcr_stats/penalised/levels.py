"""The blocks of a grouping: an effect for each level, and what makes that an adjustment.

Shrunken effects do not remove confounding by the group. They do if they are shrunk towards a
regression on each group's means of the other columns (Mundlak, 1978). Strata and factors have
that regression. A frailty does not, so it can stand beside a covariate of the group itself.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints, dense, indicators
from svcr_stats.penalised.blocks import FACTOR, FRAILTY, STRATA, VAGUE, Block
from svcr_stats.samples.bounds import ROUND_OFF
from svcr_stats.samples.parts import Most
from svcr_stats.samples.pieces import first_pieces
from svcr_stats.samples.sample import Sample
from svcr_stats.samples.scaling import Moments
from svcr_stats.samples.table import Chunk, Table
from svcr_stats.specification.groupings import Grouping

_REPEATS = 0.3  # the share of the events after which follow-up goes on, if it is not by chance
_PRIORS = {"frailty": FRAILTY, "strata": STRATA, "factor": FACTOR, "wide factor": VAGUE}


@dataclass(frozen=True, eq=False)
class GroupCounts:
    """What a table holds of one grouping."""

    grouping: Grouping
    counts: Floats  # a level each
    events: Floats
    subjects: Floats  # at most: its rows, less those that begin at an event
    means: Floats  # of the table's columns, over the subjects' first rows
    confounded: Bools  # the columns that vary only between its levels, if it adjusts for those
    is_within_clusters: bool  # whether each level lies in one cluster
    has_repeats: bool  # whether follow-up goes on after its events
    first_events: Floats | None  # their times, if it does and its levels are subjects

    @property
    def are_subjects(self) -> bool:
        return self.first_events is not None

    @classmethod
    def of(cls, grouping: Grouping, table: Table) -> "GroupCounts":
        sums, squares, events, ends = table.chunks.total(partial(_sums, grouping))
        counts, within = sums[:, 0], squares[1:] - sums[:, 0] @ _means(sums) ** 2
        if table.has_entry:  # a later piece of follow-up exists only if its subject lived to see it
            firsts = table.samples.map(first_pieces).split(table.layout.chunks)
            sums = firsts.total(partial(_sums, grouping))[0]
        confounded = (within < 1e-9 * squares[1:]) & (grouping.kind != "frailty")
        is_nested = table.has_clusters and bool(np.all(ends.value.sum(axis=0) <= 0))
        repeats = table.samples.total(partial(_repeats, grouping))
        has_repeats = bool(repeats.sum() > _REPEATS * events.sum())
        first_events = _first_events(grouping, table) if has_repeats else None
        sizes = counts, events, np.maximum(counts - repeats, 0)
        return cls(grouping, *sizes, _means(sums), confounded, is_nested, has_repeats, first_events)

    def until_first_event(self, sample: Sample, rows: Ints | slice = slice(None)) -> Bools:
        """Whether each row begins before any event of the subject that its level is."""
        start = sample.y.start[rows]
        if self.first_events is None:
            return np.ones(len(start), bool)
        return np.asarray(start < self.first_events[self.grouping.codes(sample, rows)])

    def blocks(self) -> list[Block]:
        grouping, name = self.grouping, self.grouping.term.name
        levels = Block(name, _PRIORS[grouping.kind], {name: 1}, grouping=grouping)
        if grouping.kind not in ("strata", "factor"):
            return [levels]
        seen = self.counts > 0
        means = self.means[:, ~self.confounded]
        # Directions with a mean square of 1 over the levels, so that one prior suits them all.
        centred = (means - means[seen].mean(axis=0)) * seen[:, None]
        left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        directions = left[:, sizes > 1e-7 * np.sqrt(seen.sum())] * np.sqrt(seen.sum())
        return [levels, Block(name, VAGUE, {name: 1}, grouping=grouping, by_level=directions)]


def _repeats(grouping: Grouping, sample: Sample) -> Floats:
    """Each level's events at which another of its rows begins."""
    y, size = sample.y, len(grouping.levels)
    if not sample.provenance.in_pieces or y.entry is None:
        return np.zeros(size)
    codes = grouping.codes(sample)
    goes_on = np.isin(y.upper + 1j * codes, y.start + 1j * codes)
    return np.asarray(indicators(codes, size).T @ (sample.counts * goes_on))


def _first_events(grouping: Grouping, table: Table) -> Floats | None:
    """None unless each level is one subject, whose rows fit end to end in its follow-up."""

    def sums(sample: Sample) -> tuple[Floats, Most]:
        y, codes, size = sample.y, grouping.codes(sample), len(grouping.levels)
        start, ends = np.maximum(y.start, 0), np.full((3, size), -np.inf)
        for end, values in zip(ends, (-start, y.lower, -y.upper), strict=True):
            np.maximum.at(end, codes, values)
        return np.bincount(codes, np.maximum(y.lower - start, 0), size), Most(ends)

    lengths, ends = table.samples.total(sums)
    spans = np.maximum(ends.value[0] + ends.value[1], 0)
    return -ends.value[2] if np.all(lengths <= spans * (1 + ROUND_OFF)) else None


def _means(sums: Floats) -> Floats:
    return np.asarray(sums[:, 1:] / np.maximum(sums[:, :1], 1e-300))


def _sums(grouping: Grouping, chunk: Chunk) -> tuple[Any, ...]:
    codes, size = grouping.codes(chunk.source, chunk.rows), len(grouping.levels)
    design = dense(chunk.design)
    by_level, counts = indicators(codes, size).T, chunk.counts * (codes >= 0)
    ends = np.full((2, size + 1), -np.inf)  # of the numbers of each level's clusters
    if chunk.source.clusters is not None:
        for end, sign in zip(ends, (1.0, -1.0), strict=True):
            np.maximum.at(end, codes, sign * chunk.clusters)
    events = by_level @ (counts * np.isfinite(chunk.target.upper))
    return by_level @ (design * counts[:, None]), counts @ design**2, events, Most(ends[:, :size])


def with_spread(table: Table, columns: Ints, strata: Grouping | None) -> Table:
    """With these as the columns to score, less their means in any strata."""

    def by_level(chunk: Chunk) -> Any:
        assert strata
        return indicators(strata.codes(chunk.source, chunk.rows), len(strata.levels))

    def sums(chunk: Chunk) -> Floats:
        values = np.column_stack([np.ones(len(chunk)), np.nan_to_num(chunk.covariates(columns))])
        return np.asarray(by_level(chunk).T @ (values * chunk.counts[:, None]))

    means = _means(table.chunks.total(sums)) if strata else None

    def centred(chunk: Chunk) -> Floats:
        values = chunk.covariates(columns)
        return np.round(values - by_level(chunk) @ means, 12).copy("F") if strata else values

    moments = table.chunks.total(lambda chunk: Moments.of(centred(chunk), chunk.counts))
    layout = replace(table.layout, spread_columns=columns, spread_moments=moments)
    scaling = moments.scaling()
    return replace(table.map(lambda c: replace(c, spread=scaling(centred(c)))), layout=layout)

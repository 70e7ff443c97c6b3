"""Counts and ranges of the rows that were fitted, for the summary and for checks of new rows."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Bools, Floats, column_ranges, dense, missing_cells
from svcr_stats.samples.bounds import is_measurement
from svcr_stats.samples.pieces import what_goes_on
from svcr_stats.samples.sample import NEW_LEVEL, Provenance, Sample

# A value is inside a column's range if it is this near, as a share of it. A spline's column may
# peak between the values that were seen.
_NEAR_THE_RANGE = 0.02


@dataclass(frozen=True, eq=False)
class DataInfo:
    provenance: Provenance
    log: bool
    rows: int
    subjects: float  # the sum of the weights if they are counts, and otherwise the rows
    by_kind: tuple[float, ...]  # subjects, in the order of `bounds.KINDS`
    events: float  # weighted
    clusters: int  # 0 for none
    earliest: float  # the least finite bound
    follow_up: float  # the greatest
    filled_cells: int
    late: float  # subjects whose first row enters after the origin; rows, if they are not known
    first_entry: float  # minus infinity if any is seen from the origin
    column_ranges: Floats  # the least and then the greatest value in each column of the design
    repeats: bool  # whether any subject is followed after its event
    changing: tuple[str, ...]  # the terms that differ between a subject's pieces

    @property
    def is_measurement(self) -> bool:
        provenance = self.provenance
        return is_measurement(provenance.is_time, self.by_kind) and not provenance.events_at_zero

    @property
    def df(self) -> float:
        """Of Student's t: one less than the clusters, or else infinite."""
        return self.clusters - 1 if self.clusters else np.inf

    @property
    def ratio_name(self) -> str:
        """What the exponential of a slope is; empty if the model is not on the log scale."""
        return ("time ratio" if self.provenance.is_time else "ratio") * self.log

    def has_outside(self, X: Floats) -> Bools:
        """Whether each row has a covariate beyond those in the data, or a new level."""
        low, high = self.column_ranges
        X, margin = dense(X), _NEAR_THE_RANGE * (high - low)
        return np.asarray(
            np.any((low - margin > X) | (high + margin < X) | (X == NEW_LEVEL), axis=1)
        )

    def is_outside(self, values: Floats) -> Bools:
        """Whether each value of the response lies beyond every bound in the data."""
        before = (values < self.earliest) & ((values > 0) | (not self.log))
        return np.asarray(before | (values > self.follow_up))

    @property
    def origin(self) -> float:
        """Where curves begin: at 0 for a time, and otherwise at the least bound."""
        starts_at_zero = self.log or self.provenance.is_time or np.isinf(self.earliest)
        return 0.0 if starts_at_zero else self.earliest


def data_info(sample: Sample) -> DataInfo:
    counts = sample.subjects
    ends = np.concatenate([sample.y.lower, sample.y.upper])
    ends, (repeats, changing) = ends[np.isfinite(ends)], what_goes_on(sample)
    return DataInfo(
        provenance=sample.provenance,
        log=sample.log,
        rows=len(sample),
        subjects=float(counts.sum()),
        by_kind=tuple(np.bincount(sample.y.kind, counts, 4).tolist()),
        events=float(sample.weights @ np.isfinite(sample.y.upper)),
        clusters=0 if sample.clusters is None else int(sample.df) + 1,
        earliest=float(ends.min()),
        follow_up=float(ends.max()),
        filled_cells=int(missing_cells(sample.X).sum()) if sample.provenance.fills_missing else 0,
        late=_late(sample),
        first_entry=float(sample.y.start.min()),
        column_ranges=column_ranges(sample.X),
        repeats=repeats,
        changing=changing,
    )


def _late(sample: Sample) -> float:
    late = sample.y.start > -np.inf
    if sample.clusters is None or not sample.provenance.in_pieces:
        return float(sample.subjects @ late)
    return float(np.sum((np.bincount(sample.clusters, ~late) == 0)[np.unique(sample.clusters)]))

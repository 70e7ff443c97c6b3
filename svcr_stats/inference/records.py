"""Plain records of a fit: all that its summary prints, and no row of its data."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Bools, Floats, column_ranges, dense, missing_cells
from svcr_stats.data.bounds import is_measurement
from svcr_stats.data.rounding import Rounding
from svcr_stats.data.sample import Provenance, Sample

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

    @property
    def is_measurement(self) -> bool:
        provenance = self.provenance
        return is_measurement(provenance.is_time, self.by_kind) and not provenance.events_at_zero

    def has_outside(self, X: Floats) -> Bools:
        """Whether each row has a covariate beyond those in the data."""
        low, high = self.column_ranges
        margin = _NEAR_THE_RANGE * (high - low)
        return np.asarray(np.any((dense(X) < low - margin) | (dense(X) > high + margin), axis=1))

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
    ends = ends[np.isfinite(ends)]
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
    )


def _late(sample: Sample) -> float:
    late = sample.y.start > -np.inf
    if sample.clusters is None or not sample.provenance.in_pieces:
        return float(sample.subjects @ late)
    return float(np.sum((np.bincount(sample.clusters, ~late) == 0)[np.unique(sample.clusters)]))


@dataclass(frozen=True)
class FitInfo:
    data: DataInfo
    kernel: str
    gamma: float
    degree: int
    coef0: float
    C: float
    how_chosen: str
    criterion: str
    epsilon: float
    debias: bool
    standardize: bool
    solver: str
    errors_held_out: bool  # whether the error model comes from held-out rows
    support_vectors: int
    objective: float
    duality_gap: float
    trouble: str


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of the coefficients, with NaN where no test is valid, and the reasons."""

    matrix: Floats | None
    notes: tuple[str, ...]
    # Of the log of a factor that all the slopes share. It widens limits, but cannot change a sign.
    stretch_sd: float = 0.0


@dataclass(frozen=True)
class ErrorInfo:
    description: str  # which error model was used, and why
    rounding: str  # how heavily tied values were read; empty if they were taken as exact
    spike: str  # a time with more events than a curve can follow; empty if there is none
    unknown: tuple[int, ...]  # rows of the scale table that no event bears on


def rounding_words(rounding: Rounding | None) -> tuple[str, str]:
    """`ErrorInfo`'s `rounding` and `spike`."""
    if rounding is None:
        return "", ""
    return rounding.words, "{1:,.0f} events at {0:,.6g}".format(
        *rounding.spike
    ) if rounding.spike else ""


@dataclass(frozen=True)
class Diagnostics:
    """In-sample figures."""

    loglik: float  # of the predicted distributions
    parameters: float  # their effective number; NaN for a fixed kernel
    expected_events: float
    aae: float
    rank_score: float
    extrapolated: float  # the share of medians beyond the follow-up
    extrapolated_below: float  # and below the least bound
    held_out: bool  # false if a kernel fit's error model had to come from its own residuals

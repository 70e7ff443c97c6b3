"""Partitions' samples on the model's scale, with the whole data's counts and grid of ties."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints, column_ranges
from svcr_stats.data.time_scale import check_bounded, is_logged, on_log_scale
from svcr_stats.formula.reader import read_cluster
from svcr_stats.formula.syntax import parse_formula
from svcr_stats.samples.bounds import Bounds
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.parts import Keyed, Most, Parts
from svcr_stats.samples.pieces import check_no_overlap
from svcr_stats.samples.rounding import Rounding, find_rounding, tally
from svcr_stats.samples.sample import Sample
from svcr_stats.specification.options import Options

_LOW_AND_HIGH = np.array([[-1], [1]])  # signs under which both ends of a range are greatest values


@dataclass(frozen=True, eq=False)
class Scaled:
    samples: Parts[Sample]  # none of them empty
    data: DataInfo  # but for its clusters, and the terms that change
    events: float  # as `Bounds.events` counts them
    rounding: Rounding
    rows_by_kind: Floats | None  # unless the rounding changes them


def on_scale(samples: Parts[Sample], example: Sample, options: Options) -> Scaled:
    provenance = example.provenance
    counted = samples
    if log := is_logged(provenance, options.transform):
        # The pass that counts the rows also finds where an event at 0 is put, which no count needs.
        minus_least = samples.later(lambda sample: Most(-sample.least_positive))
        counted = samples.map(partial(on_log_scale, least=np.finfo(float).tiny))
    tallied = counted.later(lambda sample: tally(sample) if len(sample) else None)
    left_out, counts, by_kind, weights, kinds, most, ranges = counted.total(_counts)
    given, rows, events, zero_rows, filled, late, squares = counts
    below_least, follow_up, below_entry = most.value
    if log:
        below_least = minus_least().value
        samples = samples.map(partial(on_log_scale, least=-below_least))
    has_scale = by_kind[0] or by_kind[3] or follow_up > -below_least
    from_above, from_below = by_kind.sum() > by_kind[1:3]
    check_bounded(provenance.response, from_above, from_below, has_scale)
    samples = samples.split(lambda sample: [sample] * (len(sample) > 0))
    repeats = 0
    if provenance.in_pieces and late and example.clusters is not None:
        cluster = read_cluster(parse_formula(provenance.formula)[1])
        assert cluster
        late, repeats = samples.by_key(_pieces, partial(_late_subjects, cluster.label), 3)
    provenance = replace(
        provenance, left_out=dict(left_out), rows_given=int(given), events_at_zero=int(zero_rows)
    )
    data = DataInfo(
        provenance=provenance,
        log=log,
        rows=int(rows),
        subjects=float(by_kind.sum()),
        by_kind=tuple(by_kind.tolist()),
        events=float(events),
        clusters=0,
        earliest=float(-below_least),
        follow_up=float(follow_up),
        filled_cells=int(filled),
        late=float(late),
        first_entry=float(-below_entry),
        column_ranges=ranges.value * _LOW_AND_HIGH,
        repeats=bool(repeats),
        changing=(),
    )
    rounding = find_rounding(samples, example, options.rounding, tallied())
    by_count = weights if example.weights_are_counts else weights * weights.sum() / squares
    telling, kinds = by_count.sum() - max(by_count[1:3]), None if any(rounding.grids) else kinds
    return Scaled(samples.map(rounding.read), data, telling, rounding, kinds)


def _counts(sample: Sample) -> tuple[Any, ...]:
    y, subjects, provenance = sample.y, sample.subjects, sample.provenance
    ends = np.concatenate([y.lower[y.lower > -np.inf], y.upper[y.upper < np.inf]])
    counts = [
        provenance.rows_given,
        len(sample),
        sample.weights @ np.isfinite(y.upper),
        provenance.events_at_zero,
        np.isnan(sample.X).sum() if provenance.fills_missing else 0,
        subjects @ (y.start > -np.inf),
        sample.weights @ sample.weights,
    ]
    extremes = [np.max(values, initial=-np.inf) for values in (-ends, ends, -y.start)]
    return (
        Counter(provenance.left_out),
        np.array(counts),
        np.bincount(y.kind, subjects, 4),
        np.bincount(y.kind, sample.weights, 4),
        np.bincount(y.kind, minlength=4),
        Most(np.array(extremes)),
        Most(column_ranges(sample.X) * _LOW_AND_HIGH),
    )


def _pieces(sample: Sample) -> Keyed:
    assert sample.clusters is not None
    return sample.clusters, np.column_stack([sample.y.start, sample.y.lower, sample.y.exact])


def _late_subjects(name: str, keys: Ints, pieces: Floats) -> Floats:
    """With the number of events after which a subject is followed further.

    Their pieces are together here, so this also checks that none overlap."""
    subjects, (start, stop, is_event) = np.unique(keys, return_inverse=True)[1], pieces.T
    check_no_overlap(Bounds(stop, stop, start), subjects, name, None)
    is_followed = stop < pd.Series(stop).groupby(subjects).transform("max").to_numpy()
    return np.array([np.sum(np.bincount(subjects, start == -np.inf) == 0), is_event @ is_followed])

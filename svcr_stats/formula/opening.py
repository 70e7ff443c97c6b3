"""The learned kernel's way of reading rows, and the way back for any other model."""

from dataclasses import replace

import numpy as np

from svcr_stats.arrays import missing_cells
from svcr_stats.formula.design import FormulaDesign
from svcr_stats.samples.sample import Sample

# A factor with more levels than this is one column of their numbers, and has no interactions. Its
# dummies would cost more than all the other columns, and few of its levels could show one.
MOST_DUMMIES = 30


def opened(design: FormulaDesign, *, may_number: bool) -> FormulaDesign:
    """With factors that take new levels."""
    crossed = {v for term in design.blocks for b in term if len(b) > 1 for v, _ in b}
    encodings = (
        replace(
            each,
            is_open=True,
            is_numbered=each.is_numbered
            or (may_number and len(each.levels) > MOST_DUMMIES and v not in crossed),
        )
        for v, each in enumerate(design.encodings)
    )
    return replace(design, encodings=tuple(encodings))


def read_again(sample: Sample, is_open: bool) -> Sample:
    """Rows that were read for one kind of model, as the other kind takes them."""
    design, provenance = sample.design, sample.provenance
    if is_open:
        if isinstance(design, FormulaDesign) and not all(e.is_open for e in design.encodings):
            design = replace(opened(design, may_number=False), fills_missing=True)
            by_default = not provenance.fills_missing
            provenance = replace(provenance, fills_missing=True, fills_by_default=by_default)
            return replace(sample, design=design, provenance=provenance)
        return sample
    if provenance.fills_by_default:
        gaps = missing_cells(sample.X) + missing_cells(sample.auxiliary) > 0
        if gaps.all():
            raise ValueError(
                'No row is complete, and only kernel="auto" takes others by default. '
                'Give missing="mean" with the data.'
            )
        left_out = dict(provenance.left_out)
        if gaps.any():
            left_out["missing values"] = left_out.get("missing values", 0) + int(gaps.sum())
        provenance = replace(
            provenance, left_out=left_out, fills_missing=False, fills_by_default=False
        )
        sample = replace(sample.take(np.flatnonzero(~gaps)), provenance=provenance)
    has_numbers = any(term.levels for term in design.terms)
    if has_numbers and sample.table is None:
        raise ValueError('These rows were read for kernel="auto". Fit the data afresh.')
    if not isinstance(design, FormulaDesign):
        return sample
    if not any(each.is_open for each in design.encodings):
        return sample
    encodings = tuple(replace(e, is_open=False, is_numbered=False) for e in design.encodings)
    design = replace(design, encodings=encodings, fills_missing=provenance.fills_missing)
    return replace(
        sample, design=design, X=design.rows(sample.variables()).X if has_numbers else sample.X
    )

"""Other data, read as a fitted model read its own: to validate it, or to standardise over."""

from dataclasses import replace
from typing import Any

import numpy as np

from svcr_stats.arrays import missing_cells
from svcr_stats.data.frames import Frame
from svcr_stats.data.responses import Interval, Surv, paired_response
from svcr_stats.data.row_filter import RowMask
from svcr_stats.data.states import History
from svcr_stats.formula.design import FormulaDesign
from svcr_stats.formula.evaluate import Evaluator
from svcr_stats.formula.reader import read_beside, read_cluster
from svcr_stats.formula.response import read_response
from svcr_stats.formula.syntax import Node, parse_formula
from svcr_stats.samples.pieces import first_pieces, has_cuts
from svcr_stats.samples.sample import Design, Provenance, Rows, Sample, rows_of


def read_others(
    design: Design,
    provenance: Provenance,
    data: Any,
    *,
    outcomes: bool,
    y: Any = None,
    weights: Any = None,
    weight_type: str = "auto",
    entry: Any = None,
) -> Sample:
    """Without `outcomes` the response is a placeholder. Clusters count if their column is there.

    Of a subject in pieces, only the first is then kept.
    """
    rows = rows_of(data, design)
    is_formula = isinstance(design, FormulaDesign) and not isinstance(data, Rows)
    frame = Frame(data if is_formula or hasattr(data, "columns") else {"": rows.offset})
    evaluator = Evaluator(frame, getattr(design, "functions", {}))
    left, right = parse_formula(provenance.formula) if is_formula else (None, None)
    mask = RowMask(
        rows.index, "mean" if provenance.fills_missing else "drop", weight_type, is_open=True
    )
    if weights is not None:
        mask.weigh(column := read_beside(weights, "weights", evaluator, mask.keep))
        mask.require(column.name, np.isnan(mask.weights))
    if not outcomes:
        response = Interval(np.zeros(len(rows)))
        if left and provenance.in_pieces:
            response = _placeholder_pieces(left, evaluator)
    elif y is not None:
        response = paired_response(y, len(rows), frame.labels)
    elif left is None:
        raise ValueError("This model was fitted to arrays, so give the outcomes as y.")
    else:
        response = read_response(left, evaluator, mask.keep)
    mask.require(response.name, np.isnan(response.lower))
    if entry is not None:
        response = mask.enter(response, read_beside(entry, "entry", evaluator, mask.keep))
    gaps = missing_cells(rows.X) + missing_cells(rows.auxiliary)
    mask.require("a covariate", gaps > 0, fillable=True)
    mask.require("the offset", np.isnan(rows.offset))
    clusters, node = None, right and read_cluster(right)
    if node is not None and all(name in frame for name in node.names):
        clusters = evaluator.column(node, mask.keep)
        mask.require(clusters.name, clusters.missing)
        if len(clusters.only(mask.keep).categories().remove_unused_categories().categories) < 2:
            clusters = None
    elif node is not None and response.in_pieces and outcomes and has_cuts(response.bounds):
        raise ValueError(
            f"These rows are pieces of follow-up, so they need {node.label} to tell whose they are."
        )
    mask.check_any_left()
    X, Z = rows.X[mask.keep], rows.auxiliary[mask.keep]
    if outcomes and provenance.landmarks and not provenance.states:
        mask.history = History(landmarks=provenance.landmarks)
    if outcomes and provenance.istate:
        mask.history = History(read_beside(provenance.istate, "istate", evaluator, mask.keep))
    sample = mask.sample(response, X, rows.offset, clusters, {}, design, provenance.formula, Z, "")
    given = (name for name in design.variables if name in frame)  # a frailty's need not be
    sample = replace(sample, table=frame.copy_of(given) if is_formula else None)
    if outcomes:
        return sample
    people = first_pieces(sample)
    return replace(people, y=people.y.entering(None))


def _placeholder_pieces(left: Node, evaluator: Evaluator) -> Interval:
    """Outcomes that only put a subject's rows in order: by their starts, or else as they stand."""
    frame, start = evaluator.frame, dict(left.keywords).get("time") or next(iter(left.args), left)
    starts = np.zeros(len(frame))
    if start is not left and all(name in frame for name in start.names):
        starts = evaluator.column(start, np.ones(len(frame), bool)).numbers()
    places = np.argsort(np.argsort(starts, kind="stable")) + 1.0
    return Surv(places, places + 0.5, np.zeros(len(frame)))

"""What every summary says of the data."""

import numpy as np

from svcr_stats.samples.bounds import KINDS
from svcr_stats.samples.info import DataInfo

ONE_CAUSE = (
    "This is one of several competing causes. Its curves and medians ignore the others, and "
    "overstate its risk."
)
ONE_CURVE = "This cause has too few events for covariates, so it has one curve for all."


def data_lines(data: DataInfo) -> list[list[str]]:
    provenance = data.provenance
    kinds = (f"{n:,.0f} {kind}" for n, kind in zip(data.by_kind, KINDS, strict=True) if n)
    size = f"{data.subjects:,.0f}"
    size += f" in {data.rows:,} rows" if data.rows != data.subjects else ""
    size += f", in {data.clusters:,} clusters" if data.clusters else ""
    size += f" ({', '.join(kinds)})"
    if provenance.in_pieces:
        size = f"{data.rows:,} rows" + (f" of {data.clusters:,} subjects" if data.clusters else "")
        size += f", with {data.by_kind[0]:,.0f} events"
    units = "rows" if provenance.in_pieces and not data.clusters else "subjects"
    first = f", the first at {data.first_entry:,.6g}" if data.first_entry > -np.inf else ""
    left_out = ", ".join(f"{n:,} for {reason}" for reason, n in provenance.left_out.items())
    scale = f"log({provenance.response})" if data.log else f"{provenance.response} as given"
    event = "Measured if:" if data.is_measurement else "Event:"
    lines = [
        ["Formula:", provenance.formula],
        ["Observations:", size],
        ["Late entry:", f"{data.late:,.0f} {units}{first}" if data.late else ""],
        ["Landmarks:", ", ".join(f"{time:,.6g}" for time in provenance.landmarks)],
        ["Rows left out:", left_out or "none"],
        ["Scale:", scale + (f", in {provenance.unit}" if provenance.unit else "")],
        ["Weights:", provenance.weight_type],
        [event, provenance.event_code],
    ]
    return [[heading, text] for heading, text in lines if text]


def data_notes(
    data: DataInfo, has_groups: bool = False, ties: str = "", learns_gaps: bool = False
) -> list[str]:
    """`ties` says how they were read, if as intervals."""
    notes = [ONE_CAUSE] if data.provenance.cause else []
    if data.provenance.cause and not np.any(data.column_ranges) and data.column_ranges.size:
        notes.append(ONE_CURVE)
    if count := data.provenance.events_at_zero * (not ties):
        notes.append(f"Events at time 0: {count:,}, left-censored at the smallest positive time.")
    if data.filled_cells and learns_gaps:
        notes.append(f"Missing cells, whose meaning the kernel has learnt: {data.filled_cells:,}.")
    elif data.filled_cells:
        notes.append(f"Missing cells filled with their column's mean: {data.filled_cells:,}.")
    if (kind := data.provenance.weight_type) and data.provenance.weight_type_is_guessed:
        why, other = ("all", "sampling") if kind == "frequency" else ("not all", "frequency")
        notes.append(
            f"The weights are {why} whole numbers, so they are read as {kind} weights. If they are "
            f'not, give weight_type="{other}".'
        )
    if data.first_entry > -np.inf:
        notes.append(
            f"No one was observed before {data.first_entry:,.6g}, so survival to there is "
            "extrapolated. Predict with given, from a time at which enough are at risk."
        )
    elif data.provenance.in_pieces and data.late and not (data.clusters or has_groups):
        notes.append("Each row is taken for a subject. If some have several, add cluster(id).")
    if data.clusters:
        notes.append(
            f"Standard errors allow for clusters; tests use t on {data.clusters - 1} df or fewer."
        )
    return notes

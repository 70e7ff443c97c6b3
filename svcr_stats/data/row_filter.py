"""Which rows a model uses. One mask serves every array."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.arguments import check_choice
from svcr_stats.data.columns import Column
from svcr_stats.data.responses import Interval
from svcr_stats.data.states import History, carried_forward, read_states
from svcr_stats.samples.pieces import check_no_overlap
from svcr_stats.samples.sample import Design, Provenance, Sample
from svcr_stats.samples.sketch import Whole

_ROUNDING_ERROR = 1e-8  # a weight this near a whole number is one, as 0.07 * 100 is


class RowMask:
    """The rows still in use, and a count of the others by reason."""

    def __init__(
        self,
        index: pd.Index,
        missing: str,
        weight_type: str,
        whole: Whole | None = None,
        *,
        is_open: bool = False,
    ) -> None:
        """`is_open` is for the learned kernel, which by default keeps incomplete rows."""
        check_choice("weight_type", weight_type, ("auto", "frequency", "sampling"))
        self.asked_type, self.weight_type = weight_type, ""
        check_choice("missing", missing, ("auto", "drop", "raise", "mean"))
        self.is_open, self.fills_by_default = is_open, is_open and missing == "auto"
        usual = "mean" if is_open else "drop"
        self.index, self.missing = index, usual if missing == "auto" else missing
        self.keep = np.ones(len(index), bool)
        self.is_part, self.guests = whole is not None, whole.guests if whole else 0
        self.keep[: self.guests] = False
        self.left_out: dict[str, int] = {}
        self.weights = np.ones(len(index))
        self.history = History()
        self._gaps: list[str] = []

    def exclude(self, rows: Bools, reason: str) -> None:
        if count := int(np.sum(rows & self.keep)):
            self.left_out[reason] = self.left_out.get(reason, 0) + count
            self.keep &= ~rows

    def require(self, name: str, missing: Bools, *, fillable: bool = False) -> None:
        """Leave out, refuse or keep the rows in which `name` is missing."""
        missing = missing & self.keep
        if not missing.any():
            return
        if self.missing == "raise":
            raise ValueError(
                f"{name!r} is missing in {missing.sum():,} rows, the first being "
                f'{self.index[missing][:4].tolist()}. Fill them, or use missing="drop".'
            )
        is_empty = missing.sum() == self.keep.sum() and not self.is_part
        if not (fillable and self.missing == "mean") or (is_empty and not self.is_open):
            self._gaps.append(f"{name!r} in {missing.sum():,}")
            self.exclude(missing, "missing values")

    def weigh(self, column: Column) -> None:
        self.weights = column.only(self.keep).numbers()
        wrong = (self.weights < 0) | np.isinf(self.weights)
        if wrong.any():
            raise ValueError(
                f"The weights {column.name!r} must be finite and not negative: "
                f"{column.cells(wrong)}. Correct those rows, or give them weight 0."
            )
        self.exclude(self.weights == 0, "zero weight")
        given = self.weights[self.weights > 0]
        whole = np.allclose(given, given.round(), rtol=_ROUNDING_ERROR, atol=0)
        guess = "frequency" if whole else "sampling"
        self.weight_type = guess if self.asked_type == "auto" else self.asked_type
        if whole:
            self.weights = self.weights.round()

    def enter(self, response: Interval, column: Column) -> Interval:
        """The response with its rows entering at `column`."""
        self.require(column.name, column.missing)
        late = response.entering(replace(column.only(self.keep), labels=None))
        self.exclude((late.lower == late.entry) & (late.upper == np.inf), "censoring at entry")
        return late

    def check_any_left(self) -> None:
        if not (self.keep.any() or self.is_part):
            reasons = ", ".join(f"{n:,} for {reason}" for reason, n in self.left_out.items())
            gaps = f" Missing: {', '.join(self._gaps[:5])}." if self._gaps else ""
            raise ValueError(
                f"No rows are left to fit: {len(self.keep):,} given"
                f"{f', and left out {reasons}' if reasons else ''}.{gaps} Check the data."
            )

    def sample(
        self,
        response: Interval,
        X: Floats,
        offset: Floats,
        clusters: Column | None,
        factors: Mapping[str, pd.Categorical],
        design: Design,
        formula: str,
        auxiliary: Floats,
        spread_formula: str,
    ) -> Sample:
        """`X`, `auxiliary` and `factors` hold the kept rows; the other arguments hold all."""
        rows = np.flatnonzero(self.keep)
        if self.asked_type != "auto" and not self.weight_type:
            raise ValueError(f'weight_type="{self.asked_type}" needs weights. Give them too.')
        istate, landmarks = self.history.istate, self.history.times
        if landmarks and clusters and response.in_pieces:
            response = carried_forward(response, clusters, self.keep)
        y, causes, groups = response.bounds.take(rows), response.causes, None
        states = None if self.is_part else read_states(response, clusters, istate)
        if states and landmarks:
            raise ValueError(
                "landmarks are for one event or competing risks, and not several states."
            )
        if self.history.clock != "auto" and not states:
            raise ValueError("clock is for rows that go from state to state, and these do not.")
        if landmarks and not response.is_time:
            raise ValueError("landmarks need a time to an event, as in Surv(start, stop, event).")
        if clusters is not None and self.is_part:
            groups = clusters.hashes()[rows]
        elif clusters is not None:
            groups = pd.factorize(clusters.hashes()[rows])[0]
            if groups.max() == 0:
                raise ValueError("There is only one cluster. Leave out the cluster term.")
            if response.in_pieces:
                check_no_overlap(y, groups, clusters.name, self.index[rows])
        provenance = Provenance(
            formula=formula,
            response=response.name,
            is_time=response.is_time,
            unit=response.unit,
            event_code=response.event_code,
            left_out=self.left_out,
            fills_missing=self.missing == "mean",
            fills_by_default=self.fills_by_default,
            rows_given=len(self.keep) - self.guests,
            spread_formula=spread_formula,
            weight_type=self.weight_type,
            weight_type_is_guessed=self.asked_type == "auto",
            in_pieces=response.in_pieces,
            states=states.names if states else (),
            starts=states.starts if states else 1,
            istate=istate.name if istate else "",
            clock=self.history.clock,
            landmarks=landmarks,
        )
        return Sample(
            X=X,
            auxiliary=auxiliary,
            offset=offset[rows],
            state=states.state[rows] if states else None,
            since=states.since[rows] if states else None,
            index=self.index.view() if len(rows) == len(self.index) else self.index[rows],
            y=y.entering(y.entry),
            causes=None if causes is None else causes[rows].remove_unused_categories(),
            weights=self.weights[rows],
            clusters=groups,
            positions=rows,
            factors=factors,
            design=design,
            provenance=provenance,
        )


def check_finite(columns: Iterable[Column], rows: Bools) -> None:
    for column in columns:
        if not column.is_coded and (wrong := np.isinf(column.data) & rows).any():
            raise ValueError(
                f"{column.name!r} is infinite: {column.cells(wrong)}. Correct those rows, or mark "
                "them as missing."
            )

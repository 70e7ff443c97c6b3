"""A fit's own column for when each subject came to be at risk: of a state, or at a landmark."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from svcr_stats.arrays import Floats
from svcr_stats.samples.sample import AnyRows, Design, Rows, Sample, Term, Variable, rows_of


@dataclass(frozen=True, eq=False)
class WithSince:
    """The `base` design, and then the column ``log(since + constant)``.

    The constant is a usual entry, so the column is nearly a line up to there, and a few very late
    entries do not decide its slope.
    """

    base: Design
    name: str  # of the variable, in new data
    constant: float
    usual: Floats  # the 2%, 50% and 98% points of the entries

    @classmethod
    def added(cls, sample: Sample, name: str) -> Sample:
        """The sample as it is, if all its rows have one entry."""
        assert sample.since is not None
        if np.ptp(sample.since) == 0:
            return sample
        usual = np.quantile(sample.since, [0.02, 0.5, 0.98])
        constant = float(f"{np.median(sample.since[sample.since > 0]):.1g}")
        design = cls(sample.design, name, constant, usual)
        return replace(design.completed(sample), design=design, before_logs=None)

    def column(self, since: Floats) -> Floats:
        return np.log(since + self.constant)

    def completed(self, rows: AnyRows) -> AnyRows:
        """From rows that have the base's columns first. Those with no `since` get the usual one."""
        since = np.full(len(rows), self.usual[1]) if rows.since is None else rows.since
        parts = rows.X[:, : len(self.base.columns)], self.column(since)[:, None]
        is_dense = isinstance(rows.X, np.ndarray)
        return replace(rows, X=np.hstack(parts) if is_dense else sparse.hstack(parts, "csr"))

    def a_unit_apart(self, rows: Rows) -> list[Rows]:
        """With the column half a unit under its usual value, and then half a unit over it."""
        each = (self.usual[1] + self.constant) * np.exp([-0.5, 0.5]) - self.constant
        return [
            self.completed(replace(rows.part(slice(None)), since=np.full(len(rows), t)))
            for t in each
        ]

    def rows(self, new: Any) -> Rows:
        rows = rows_of(new, self.base)
        if not isinstance(new, Rows) and self.name in getattr(new, "columns", new):
            rows = replace(rows, since=np.asarray(new[self.name], float) + np.zeros(len(rows)))
        return self.completed(rows)

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.base.columns, f"log({self.name} + {self.constant:g})"

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.base.terms, Term(self.columns[-1], (len(self.base.columns),), False, "since")

    @property
    def variables(self) -> Mapping[str, Variable]:
        low, typical, high = self.usual.tolist()
        return {**self.base.variables, self.name: Variable(typical, low=low, high=high)}

    @property
    def auxiliary(self) -> Design | None:
        return self.base.auxiliary

    def coding(self, term: Term) -> tuple[Sequence[Any], Floats] | None:
        return None if term.is_since else self.base.coding(term)


def base_of(design: Design) -> Design:
    return design.base if isinstance(design, WithSince) else design


def in_columns_of(design: Design, rows: Rows) -> Rows:
    """Rows of the base design, or of any that adds to it, in this one's columns."""
    if isinstance(design, WithSince):
        return design.completed(rows.part(slice(None)))
    width = len(design.columns)
    return (
        rows if rows.X.shape[1] <= width else replace(rows.part(slice(None)), X=rows.X[:, :width])
    )

"""The terms that give each of many levels an effect: strata, frailties, and very wide factors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from svcr_stats.arrays import Floats, Ints
from svcr_stats.samples.sample import Design, Sample, Term
from svcr_stats.threads import cached_property

# Beyond this many levels a factor's columns cost more than all the rest of a fit.
MOST_PLAIN_LEVELS = 200
# With fewer levels than this, a factor is more likely a treatment than a nuisance.
LEAST_SHRUNK_LEVELS = 5
# Of many levels with fewer events than this, some have none and the rest hide their own errors.
MANY_LEVELS, EVENTS_A_LEVEL = 30, 10


@dataclass(frozen=True, eq=False)
class Grouping:
    """A "factor" is shrunk, and a "wide factor" has only the solver in common with the others."""

    kind: str  # "strata", "frailty", "factor" or "wide factor"
    term: Term
    levels: tuple[Any, ...]
    coding: Floats | None = None  # a factor's columns of X at each level

    @property
    def name(self) -> str:
        """Of the variable, without a call that only says what it is."""
        function, _, inside = self.term.name.partition("(")
        is_call = function in ("strata", "frailty", "factor", "as.factor", "C")
        name = inside.removesuffix(")") if is_call else self.term.name
        return (name if "(" in name else name.replace(", ", ":")).replace("`", "")

    def codes(self, sample: Sample, rows: Ints | slice = slice(None)) -> Ints:
        """Each row's level, or -1. A factor's is told by a combination of its columns."""
        if self.coding is None:
            return sample.levels(self.term.columns[0], rows)
        weights, keys, order = self._keys
        found = sample.X[rows][:, self.term.columns] @ weights
        at = np.searchsorted((keys[1:] + keys[:-1]) / 2, found)
        return np.where(np.abs(keys[at] - found) < 1e-9, order[at], -1)

    @cached_property
    def contrasts(self) -> Any:
        """For a factor, the sparse matrix from its effects to an intercept and coefficients."""
        size = len(self.levels)
        coded = sparse.csc_array(np.column_stack([np.ones(size), np.asarray(self.coding)]))
        return sparse.csr_array(splu(coded).solve(np.eye(size)))

    @cached_property
    def _keys(self) -> tuple[Floats, Floats, Ints]:
        weights = np.random.default_rng(0).standard_normal(len(self.term.columns))
        keys = np.asarray(self.coding) @ weights
        return weights, np.sort(keys), np.argsort(keys)


def named_groupings(design: Design) -> tuple[Grouping, ...]:
    terms = design.auxiliary.terms if design.auxiliary else ()
    return tuple(Grouping(term.function, term, term.levels) for term in terms if term.levels)


def factor_grouping(design: Design, term: Term, sample: Sample | None) -> Grouping | None:
    """None unless the term is one factor. Dummies that came as arrays may be of several."""
    if (coded := design.coding(term)) is None:
        return None
    grouping = Grouping("factor", term, tuple(coded[0]), coded[1])
    if sample is None or np.all(grouping.codes(sample) >= 0):
        return grouping
    is_missing = np.isnan(sample.X[:, term.columns] @ np.ones(len(term.columns)))
    return grouping if np.all(is_missing[grouping.codes(sample) < 0]) else None

"""What every model is fitted to, whether it came from a formula or from arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from svcr_stats.arrays import Bools, Floats, Ints, dense, missing_cells
from svcr_stats.samples.bounds import Bounds
from svcr_stats.threads import cached_property

GROUPINGS = ("strata", "frailty")
SPECIAL_TERMS = ("s", *GROUPINGS)
FIRST_STATE = "entry"
# What a factor's columns hold for a new level, where a model takes those. No contrast has it.
NEW_LEVEL = np.pi / 8


@dataclass(frozen=True)
class Term:
    """The columns of the design matrix that one term of the formula produced."""

    name: str
    columns: tuple[int, ...]
    categorical: bool
    function: str = ""  # one of `SPECIAL_TERMS`, if the term is a call of it
    levels: tuple[Any, ...] = ()  # if its one column holds each row's number among these

    @property
    def variables(self) -> frozenset[str]:
        """Those that it crosses, however it is spelt."""
        return frozenset("".join(self.name.split()).split(":"))

    @property
    def is_smooth(self) -> bool:
        return self.function == "s"

    @property
    def is_strata(self) -> bool:
        return self.function == "strata"

    @property
    def is_since(self) -> bool:
        """Whether it is the fit's own, for when a subject came to be at risk. It is always a
        line."""
        return self.function == "since"


@dataclass(frozen=True)
class Variable:
    """A covariate as the user supplied it: a typical value, and its levels or its usual range."""

    typical: Any
    levels: tuple[Any, ...] = ()
    low: float = np.nan
    high: float = np.nan
    kind: str = ""  # as for `Column`, if known


class HasCovariates(Protocol):
    """What an error model reads of some rows; see `Rows`."""

    def __len__(self) -> int: ...

    def covariates(self, columns: Ints, cut: slice = ..., /) -> Floats: ...

    def levels(self, column: int, /) -> Ints: ...


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of a design matrix, without the intercept. NaN marks a missing cell.

    `auxiliary` holds the columns that have no coefficient: those of a formula for the spread, and
    then each row's level of ``strata()`` and ``frailty()``, numbered from 0. A new level is -1.
    With a factor of very many levels, `X` is a sparse array. In a history, each row has the place
    of its `state`, and the time `since` which its subject has been there.
    """

    X: Floats
    offset: Floats
    index: pd.Index
    auxiliary: Floats = field(default_factory=lambda: np.empty((0, 0)), kw_only=True)
    state: Ints | None = field(default=None, kw_only=True)
    since: Floats | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not self.auxiliary.shape[1]:
            object.__setattr__(self, "auxiliary", np.empty((self.X.shape[0], 0)))

    def __len__(self) -> int:
        return len(self.offset)

    def covariates(self, columns: Ints, cut: slice | Ints = slice(None)) -> Floats:
        """Columns by their number in `X`, counting on into `auxiliary`."""
        width, own = self.X.shape[1], columns < self.X.shape[1]
        values = np.empty((len(self.offset[cut]), len(columns)), order="F")
        if own.any():
            values[:, own] = dense(self.X[cut][:, columns[own]])
        if not own.all():
            values[:, ~own] = self.auxiliary[cut][:, columns[~own] - width]
        return values

    def levels(self, column: int, cut: slice | Ints = slice(None)) -> Ints:
        """The numbers in a column of `auxiliary`, with -1 for a missing one too."""
        return np.fmax(self.auxiliary[:, column][cut], -1).astype(np.intp)

    def part(self, rows: slice | Ints) -> "Rows":
        return Rows(**self.covariates_of(rows), index=self.index[rows])

    def covariates_of(self, rows: slice | Ints) -> dict[str, Any]:
        """All the fields that a prediction depends on."""
        fields = {
            name: getattr(self, name) for name in ("X", "offset", "auxiliary", "state", "since")
        }
        return {name: None if values is None else values[rows] for name, values in fields.items()}


@dataclass(frozen=True, eq=False)
class Unforeseen:
    """The variance that each column adds to f where its level is new, and where it is missing."""

    if_new: Floats
    if_missing: Floats

    def __call__(self, X: Floats) -> Floats:
        new, missing = np.flatnonzero(self.if_new), np.flatnonzero(self.if_missing)
        of_new = (dense(X[:, new]) == NEW_LEVEL) @ self.if_new[new]
        return np.asarray(of_new + np.isnan(dense(X[:, missing])) @ self.if_missing[missing])


class Design(Protocol):
    """The recipe that turns new data into the columns that a model was fitted on."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def terms(self) -> tuple[Term, ...]: ...

    @property
    def variables(self) -> Mapping[str, Variable]: ...

    @property
    def auxiliary(self) -> "Design | None":
        """The recipe for `Rows.auxiliary`."""

    def coding(self, term: Term) -> tuple[Sequence[Any], Floats] | None:
        """If the term is one factor: its levels, and the term's columns at each."""

    def rows(self, new: Any) -> Rows:
        """One row for each row of `new`, on its index."""


@dataclass(frozen=True)
class Provenance:
    """What happened on the way from the user's data to the sample, for the summary."""

    formula: str = ""
    response: str = "y"
    is_time: bool = False
    unit: str = ""  # "days" if the time was a duration
    event_code: str = ""  # such as "status = 2"
    left_out: Mapping[str, int] = field(default_factory=dict)  # rows by reason
    events_at_zero: int = 0
    fills_missing: bool = False  # whether it keeps incomplete rows
    fills_by_default: bool = False  # and does so only because its kernel is learnt
    rows_given: int = 0
    spread_formula: str = ""  # that was read with the data
    weight_type: str = ""  # "frequency" or "sampling", if there are weights
    weight_type_is_guessed: bool = False
    in_pieces: bool = False  # Surv(start, stop, event), whose clusters are subjects
    cause: str = ""  # the one of several competing causes that counts as the event
    states: tuple[Any, ...] = ()  # if the rows go from one to another
    starts: int = 1  # subjects start in so many of the first of those
    istate: str = ""  # the column that gave them, if any did
    clock: str = "auto"  # the option
    transition: str = ""  # the one of a history that these rows are at risk of
    landmarks: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Sample(Rows):
    """The rows in use. `X` holds NaN only if incomplete rows are kept, for each fit to fill."""

    y: Bounds  # in the response's units
    weights: Floats  # all positive
    clusters: Ints | None
    positions: Ints  # of these rows in the user's data
    factors: Mapping[str, Any]  # covariates that are categories or two-valued, to name a level by
    design: Design
    provenance: Provenance
    log: bool = False  # whether models work on log(y); then every finite bound is positive
    before_logs: "Sample | None" = None  # the same rows as they were read
    causes: pd.Categorical | None = None  # of the events, with competing risks
    table: Mapping[str, ExtensionArray] | None = None  # the formula's variables, on all rows given

    @property
    def weights_are_counts(self) -> bool:
        return self.provenance.weight_type != "sampling"

    @property
    def subjects(self) -> Floats:
        """How many subjects each row stands for."""
        return self.weights if self.weights_are_counts else np.ones(len(self))

    @property
    def counts(self) -> Floats:
        """Weights that sum to the number of subjects they are worth: Kish's, if for sampling."""
        w = self.weights
        return w if self.weights_are_counts else w * (w.sum() / (w @ w))

    @property
    def df(self) -> float:
        """Of Student's t: one less than the clusters, or else infinite."""
        if self.clusters is None:
            return np.inf
        return np.count_nonzero(np.bincount(self.clusters)) - 1.0

    def variables(self) -> pd.DataFrame:
        """The covariates as the user gave them, from which `design` makes these rows again."""
        if self.table is not None:
            columns = {name: values[self.positions] for name, values in self.table.items()}
            return pd.DataFrame(columns, self.index)
        table = pd.DataFrame(self.X, self.index, list(self.design.columns))
        return table.assign(**{"(offset)": self.offset})

    @property
    def has_competing_causes(self) -> bool:
        """Whether it has yet to be taken a cause at a time."""
        return self.causes is not None and not self.provenance.cause

    def by_cause(self) -> dict[Any, Self]:
        """For each cause, the rows with every other cause as censoring."""
        assert self.causes is not None
        parts, status = {}, self.provenance.event_code.rpartition(", censored if")[0]
        for code, cause in enumerate(self.causes.categories):
            y = replace(self.y, upper=np.where(self.causes.codes == code, self.y.upper, np.inf))
            words = f"{status} = {cause}; other causes count as censoring"
            provenance = replace(self.provenance, cause=str(cause), event_code=words)
            parts[cause] = replace(self, y=y, provenance=provenance, before_logs=None)
        return parts

    @property
    def any_cause(self) -> Bounds:
        """`y` with the events of every cause."""
        if self.causes is None:
            return self.y
        return replace(self.y, upper=np.where(self.causes.codes >= 0, self.y.lower, np.inf))

    @property
    def as_read(self) -> "Sample":
        """Without the scale that some model has put on it."""
        return replace(self, log=False) if self.before_logs is None else self.before_logs

    @property
    def least_positive(self) -> float:
        """Of the bounds."""
        ends = self.y.lower, self.y.upper
        return float(min(end[end > 0].min(initial=np.inf) for end in ends))

    @cached_property
    def target(self) -> Bounds:
        """The bounds on the model's scale, less the offset."""
        if not self.log:
            return self.y.minus(self.offset)
        with np.errstate(divide="ignore"):
            logs = self.y.map(lambda ends: np.log(np.maximum(ends, 0)))
        return logs.minus(self.offset)

    def take(self, rows: Ints, weights: Floats | None = None) -> Self:
        """These rows, with new weights if given."""
        return replace(
            self,
            before_logs=None,
            **self.covariates_of(rows),
            index=self.index[rows],
            y=self.y.take(rows),
            weights=self.weights[rows] if weights is None else weights,
            clusters=None if self.clusters is None else self.clusters[rows],
            positions=self.positions[rows],
            causes=None if self.causes is None else self.causes[rows],
            factors={name: values[rows] for name, values in self.factors.items()},
        )


def ordinary_columns(design: Design) -> Bools:
    """The columns that have a coefficient: all but those of s() terms."""
    ordinary = np.ones(len(design.columns), bool)
    ordinary[[c for term in design.terms if term.is_smooth for c in term.columns]] = False
    return ordinary


def coefficient_names(design: Design) -> list[str]:
    names = compress(design.columns, ordinary_columns(design))
    return ["Intercept", *(f'Q("{name}")' if name == "Intercept" else name for name in names)]


def coefficient_terms(design: Design) -> list[Term]:
    """The term of each coefficient after the intercept."""
    owners = {c: term for term in design.terms if not term.is_smooth for c in term.columns}
    return [owners[c] for c in sorted(owners)]


def rows_of(new: Any, design: Design) -> Rows:
    is_read = isinstance(new, Rows) and not (design.terms and design.terms[-1].is_since)
    return new if is_read else design.rows(new)


AnyRows = TypeVar("AnyRows", bound=Rows)


def as_new_groups(rows: AnyRows, design: Design | None = None) -> AnyRows:
    """With each frailty's level unknown. A fitted row's own outcome is in its group's effect."""
    design = rows.design if isinstance(rows, Sample) else design
    terms = design.auxiliary.terms if design and design.auxiliary else ()
    if not (columns := [term.columns[0] for term in terms if term.function == "frailty"]):
        return rows
    levels = rows.auxiliary.copy()
    levels[:, columns] = -1
    return replace(rows, auxiliary=levels)


def where_known(values: Floats, rows: Rows, provenance: Provenance) -> Floats:
    """NaN for a row with a missing covariate, unless the model fills those."""
    if provenance.fills_missing:
        return values
    return np.where(missing_cells(rows.X) + missing_cells(rows.auxiliary), np.nan, values)


def check_classical(sample: Sample, model: str, *, takes_spread: bool = False) -> None:
    """For a model with neither kernel terms nor groupings."""
    for term in sample.design.terms:
        if term.is_smooth:
            raise ValueError(f"{model} cannot take {term.name}. Use svcr(), or ns(x, df).")
    if sample.provenance.landmarks:
        raise ValueError(f"{model} takes no landmarks. Use svcr() or aft().")
    if sample.has_competing_causes:
        raise ValueError(f"{model} takes one kind of event. Use svcr() or aft().")
    for term in sample.design.auxiliary.terms if sample.design.auxiliary else ():
        if term.levels or not takes_spread:
            way = ' For a scale by level, give spread="~ factor(...)".' * takes_spread
            raise ValueError(
                f"{model} has one baseline for all rows, so it cannot take {term.name}. Use "
                f"svcr(), or a plain covariate.{way}"
            )

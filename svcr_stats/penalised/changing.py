"""The slopes of columns that change during follow-up, from comparisons within the risk sets.

The loss sets a row against the fitted curve. An exposure that starts late would then be credited
with whatever that curve misses at late times, and with the part of its stratum's effect that was
shrunk away. Both cancel among the rows that are at risk together. So such a slope is moved until

    sum over the events of (x - sum p x) = 0

where p is each row's share of the fitted hazard in the event's risk set. The other terms' hazards
are given corrections of their own, which may change with time, so that their misfit cancels too.
A stratum that is one subject has no one else at risk, and its set is its whole follow-up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats, Ints, dense
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.error_model.model import ErrorModel
from svcr_stats.penalised.levels import GroupCounts
from svcr_stats.samples.parts import Keyed, summed_by_key
from svcr_stats.samples.pieces import changing_columns
from svcr_stats.samples.risk_sets import PartialLikelihood, RiskSets
from svcr_stats.samples.sketch import Sketch
from svcr_stats.samples.table import Chunk, Table

# With equal numbers of events. In each, the hazards of a risk set keep one ratio. A subject's own
# follow-up is compared across time, which takes more.
_PERIODS, _PERIODS_OF_A_SUBJECT = 6, 24
# Standard deviations of the priors on the corrections, as log hazard ratios for a standard
# deviation of the column. The first is no restraint, and the second spares a small study the noise.
_SLOPE_SD, _BY_PERIOD_SD = 1.0, 0.2
_MOST_PART = 4.0  # of f, in scales, so that no outlier has a correction to itself
_MOST_LOG_RATIO = 12.0  # of a hazard to a usual event's, which keeps the running sums' digits
_LEAST_SENSITIVITY = 0.05  # of a log hazard to f, in scales; a falling hazard would turn its sign
_NUDGE = 1e-4  # in scales: the least step of the difference quotient that gives it
_MOST_STEPS, _SETTLED = 25, 1.0  # the score's chi-squared, before the last step
_LEADING = 9  # columns of a reader's rows, before the features
_MOST_AT_EVENTS = 0.9  # the share of a column's changes, beyond which the events cause them
_MOST_ROWS = 2_000_000  # in a set of a Dask frame. More are split, which loses next to nothing.


@dataclass(frozen=True, eq=False)
class WithinSets:
    places: Ints  # among the coefficients
    change: Floats  # from the loss's own estimates
    covariance: Floats  # for the error model as it stands
    reader: "_Reader"

    def trends(self, table: Table, places: Ints, of_hazards: bool) -> tuple[Floats, Floats]:
        """How far each log hazard ratio rises from the first event to the last, beyond what one
        time ratio or one hazard ratio gives; and the covariance of that."""
        coef, spread, q = self.reader.coef.copy(), self.reader.errors.spread, len(places)
        coef[places] *= not of_hazards
        spread = replace(spread, coef=spread.coef * ~np.isin(spread.columns, places - 1))
        errors = replace(self.reader.errors, spread=spread)
        reader = replace(self.reader, coef=coef, errors=errors, places=places)
        return _solved(table, replace(reader, trends=q, of_hazards=of_hazards), slice(-q, None))[:2]


def within_risk_sets(
    table: Table,
    lines: Ints,
    size: int,
    coef: Floats,
    errors: ErrorModel,
    strata: GroupCounts | None,
) -> WithinSets | None:
    """For those of the coefficients `lines` whose columns change; None if none does.

    The first `size` of `coef` belong to the intercept and the terms, and the rest to groups.
    """
    if not len(places := lines[changing(table, lines, strata)]):
        return None
    reader = _Reader.of(table, size, coef, errors, strata)
    if reader.sets_are_subjects:
        _check_not_from_events(table, reader, places)
    while q := len(places):
        reader = replace(reader, places=places)
        falls, covariance, varies = _solved(table, reader, slice(q))
        if strata or varies.all():
            return WithinSets(places, -errors.unit * falls, errors.unit**2 * covariance, reader)
        places = places[varies]  # a function of time alone is the loss's to judge
    return None


def changing(table: Table, lines: Ints, strata: GroupCounts | None = None) -> Bools:
    """Whether the column of each of these coefficients changes between a subject's pieces."""
    is_named = table.has_clusters or (strata and strata.are_subjects)

    def rows(chunk: Chunk) -> Keyed:
        y = chunk.source.y.take(chunk.rows)
        keys = chunk.clusters if table.has_clusters else _levels(strata, chunk)
        return keys, np.column_stack([y.start, y.lower, dense(chunk.design[:, lines])])

    def changes(keys: Ints, rows: Floats) -> Bools:
        return changing_columns(rows[:, 0], rows[:, 1], rows[:, 2:], keys if is_named else None)

    return np.asarray(table.chunks.by_key(rows, changes, 2 + len(lines)))


def _levels(strata: GroupCounts | None, chunk: Chunk) -> Ints:
    if strata:
        return strata.grouping.codes(chunk.source, chunk.rows)
    return np.zeros(len(chunk), np.intp)


def _check_not_from_events(table: Table, reader: "_Reader", places: Ints) -> None:
    def rows(chunk: Chunk) -> Keyed:
        y = chunk.source.y.take(chunk.rows)
        columns = [y.start, y.upper < np.inf, dense(chunk.design[:, places])]
        return _levels(reader.strata, chunk), np.column_stack(columns)

    def changes(keys: Ints, rows: Floats) -> Floats:
        rows = rows[order := np.lexsort([rows[:, 0], keys])]
        is_change = (np.diff(rows[:, 2:], axis=0) != 0) & (np.diff(keys[order]) == 0)[:, None]
        return np.array([is_change.sum(axis=0), rows[:-1, 1] @ is_change])

    every, at_events = table.chunks.by_key(rows, changes, 2 + len(places))
    if np.any(at_events > _MOST_AT_EVENTS * every):
        raise ValueError(
            "A covariate changes at its subject's own events, as a count of them does. With each "
            "subject as a stratum, that would seem to prevent events. Write cluster() or frailty() "
            "in place of strata()."
        )


def _solved(table: Table, reader: "_Reader", wanted: slice) -> tuple[Floats, Floats, Bools]:
    """By Newton's method: the `wanted` unknowns, their covariance, and whether each column that
    changes varies in a set.

    They are the slopes' changes, in minus so many scales; the corrections; and any trends.
    """
    sizes = reader.size + reader.periods * reader.sets_are_subjects, 2 * _PERIODS, reader.trends
    precision = np.repeat([_SLOPE_SD, _BY_PERIOD_SD, _SLOPE_SD], sizes) ** -2
    unknowns, q = np.zeros(len(precision)), len(reader.places)
    batches = table.chunks.regrouped(reader.rows, _LEADING + reader.size - 1)
    spells = batches.split(partial(_Spells.of, reader))
    for _ in range(_MOST_STEPS):
        score, information, events = spells.total(partial(_Spells.sums, unknowns=unknowns))
        slopes = np.hstack([information[:-q, -q:], information[:-q, q:-q]])
        inverse, score = np.linalg.inv(slopes + np.diag(precision)), score - precision * unknowns
        step = inverse @ score
        unknowns += step / max(np.abs(step).max(), 1)
        if score @ np.linalg.solve(information[:-q, :-q] + np.diag(precision), score) < _SETTLED:
            break
    rows_are_subjects = table.weights_are_counts and not table.has_clusters
    influence = inverse[wanted]
    variance = spells.total(lambda each: each.variance(unknowns, influence, rows_are_subjects))
    varies = information.diagonal()[:q] > 1e-9 * events
    return unknowns[wanted], variance + influence * precision @ influence.T, varies


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns a chunk into a key for each row's set, and a matrix of all that `_sums` needs."""

    size: int
    coef: Floats
    errors: ErrorModel
    strata: GroupCounts | None
    edges: Floats  # of the periods
    windows: Floats  # the two ends of a typical event's time in each
    splits: int  # of each set
    places: Ints
    trends: int = 0  # one for each of the places, in a test that their effects are constant
    of_hazards: bool = False  # whether those effects multiply the hazard, and are not in f

    @classmethod
    def of(
        cls, table: Table, size: int, coef: Floats, errors: ErrorModel, strata: GroupCounts | None
    ) -> "_Reader":
        lower, upper = table.chunks.total(_event_times)
        periods = _PERIODS_OF_A_SUBJECT if strata and strata.are_subjects else _PERIODS
        # Tied events go to the period that holds their middle, which may leave others empty.
        before = np.append(0, np.cumsum(upper.counts)) / upper.counts.sum()
        cuts = np.searchsorted((before[1:] + before[:-1]) / 2, np.arange(periods + 1) / periods)
        edges = np.append(np.append(-np.inf, upper.values)[cuts[:-1]], np.inf)
        shares = (before[cuts[1:]] + before[cuts[:-1]]) / 2
        ends = upper.quantiles(shares)
        windows = np.array([np.minimum(lower.quantiles(shares), ends - 1e-3 * abs(ends)), ends])
        usual = table.rows_by_kind.sum() / (len(strata.counts) if strata else 1)
        splits = int(usual // _MOST_ROWS) + 1
        return cls(size, coef, errors, strata, edges, windows, splits, np.arange(0))

    @property
    def sets_are_subjects(self) -> bool:
        return bool(self.strata and self.strata.are_subjects)

    @property
    def periods(self) -> int:
        return len(self.edges) - 1

    def rows(self, chunk: Chunk) -> Keyed:
        """A row for each period in which one is at risk. The columns are the start, the stop, the
        event, the count, the subject and the period; the `_hazards`; and the features."""
        source, y, edges = chunk.source, chunk.source.y.take(chunk.rows), self.edges
        stop = np.where(y.upper < np.inf, y.upper, y.lower)  # so that a step's events all tie
        at, period = np.nonzero((y.start[:, None] < edges[1:]) & (stop[:, None] > edges[:-1]))
        is_event = y.upper[at] <= np.minimum(edges[period + 1], np.finfo(float).max)
        ends = np.maximum(y.start[at], edges[period]), np.minimum(stop[at], edges[period + 1])
        features = dense(getattr(chunk.features, "dense", chunk.features))[:, : self.size]
        f, errors, windows = chunk.features @ self.coef, self.errors, self.windows.T[period]
        if self.sets_are_subjects:  # whose own effects and shapes tell of their events
            f, errors = features @ self.coef[: self.size], replace(errors, strata=None)
            windows = np.column_stack(ends)
        fitted = errors.predictive(f, source.part(chunk.rows), source.log).take(at)
        hazards = self._hazards(fitted, features[:, self.places][at], windows)
        subjects = (source.positions[chunk.rows] if source.clusters is None else chunk.clusters)[at]
        columns = [*ends, is_event, chunk.counts[at], subjects, period, *hazards]
        sets = _levels(self.strata, chunk)[at] * self.splits + subjects % self.splits
        return sets, np.column_stack([*columns, features[at, 1:]])

    def _hazards(self, fitted: Distribution, own: Floats, windows: Floats) -> tuple[Floats, ...]:
        """The log hazard; the same without the `own` columns' part of f; and how fast it falls with
        f between the two, so that it is exact both at the loss's slopes and at none."""

        def logs(each: Distribution) -> Floats:
            hazard = np.maximum(-np.diff(each.log_survival(windows))[:, 0], 1e-100)
            return np.log(hazard if self.sets_are_subjects else -np.expm1(-hazard))

        here = logs(fitted)
        if self.of_hazards:
            return here, here, np.ones(len(here))
        part = own @ self.coef[self.places] / self.errors.unit
        part += np.copysign(_NUDGE, part)
        without = logs(replace(fitted, location=fitted.location - part * self.errors.unit))
        return here, without, np.maximum((without - here) / part, _LEAST_SENSITIVITY)


def _event_times(chunk: Chunk) -> tuple[Sketch, Sketch]:
    y = chunk.source.y.take(chunk.rows)
    lower = np.maximum(y.lower, 0) if chunk.source.log else y.lower
    return Sketch.of(lower, chunk.events), Sketch.of(y.upper, chunk.events)


@dataclass(frozen=True, eq=False)
class _Spells:
    """A batch of a reader's rows, each in one period."""

    sets: RiskSets
    groups: Ints  # within which the hazards are compared
    counts: Floats
    subjects: Floats
    logs: Floats  # of the fitted hazards
    X: Floats  # as from `_columns`
    reader: _Reader

    @classmethod
    def of(cls, reader: _Reader, batch: Keyed) -> Iterator["_Spells"]:
        """Nothing, if it has no events."""
        levels, rows = pd.factorize(batch[0])[0], batch[1]
        start, stop, is_event, counts, subjects, period, logs, *hazards = rows[
            :, :_LEADING
        ].T.copy()
        groups = levels * reader.periods + (period := period.astype(np.intp))
        if reader.sets_are_subjects:
            groups, start, stop, subjects = levels, 0 * counts, 1 + 0 * counts, levels
        if is_event.any():
            X = _columns(reader, rows[:, _LEADING:], period, *hazards)
            sets = RiskSets.of(groups, start, stop, is_event > 0)
            yield cls(sets, groups, counts, subjects, logs, X, reader)

    def _relative(self, unknowns: Floats) -> Floats:
        q, failed = len(self.reader.places), self.sets.is_event
        logs = self.logs + self.X @ np.concatenate([np.zeros(q), unknowns[q:], unknowns[:q]])
        usual = pd.Series(logs[failed]).groupby(self.groups[failed]).median()
        logs -= np.bincount(usual.index, usual, self.groups.max() + 1)[self.groups]
        return np.exp(logs.clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO))

    def sums(self, unknowns: Floats) -> tuple[Floats, Floats, float]:
        """The score, the information of all the columns, and the events."""
        cox = PartialLikelihood(self.sets, self.counts, self._relative(unknowns), self.X)
        return cox.score[: len(unknowns)], cox.information, cox.events.sum()

    def variance(self, unknowns: Floats, influence: Floats, rows_are_subjects: bool) -> Floats:
        """Of `influence` times the score."""
        X = self.X[:, : len(unknowns)] @ influence.T
        cox = PartialLikelihood(self.sets, self.counts, self._relative(unknowns), X)
        sizes = np.sqrt(self.counts) if rows_are_subjects else self.counts
        parts = summed_by_key(self.subjects, cox.residuals * sizes[:, None])[1]
        return parts.T @ parts + (0 if self.reader.sets_are_subjects else cox.shortfall)


def _columns(
    reader: _Reader, features: Floats, period: Ints, hazards: Floats, slopes: Floats
) -> Floats:
    """Those that change; the corrections; and the log hazard's derivatives in the first unknowns.

    The corrections are the other features, and the log hazard that those give, so that both the
    fit's hazards and Cox's are among the models. Then come a line and a parabola in those features'
    part of f, for each period. A subject's own set has a constant for each period too.
    """
    coef, at = reader.coef[1 : reader.size] / reader.errors.unit, reader.places - 1
    own, others = features[:, at], np.delete(features, at, axis=1)
    if reader.sets_are_subjects:  # the lengths of whose rows, and so their hazards, tell of events
        hazards = np.eye(reader.periods, reader.periods + 1)[period]
    else:
        hazards = np.maximum(hazards, -50)
    part = _MOST_PART * np.tanh(others @ np.delete(coef, at) / _MOST_PART)[:, None]
    lines = np.eye(_PERIODS)[period * _PERIODS // reader.periods] * part
    trends = own[:, : reader.trends] * ((period[:, None] + 0.5) / reader.periods - 0.5)
    corrections = others, hazards, lines, lines * part, trends
    return np.column_stack([own, *corrections, own * slopes[:, None]])

"""The predictive model: a fit's transitions, and the joint covariance of their estimates.

One kind of event is one transition. Competing risks are several from the same state, a repeated
event leads back to its own state, and a history has any graph of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd

from svcr_stats.arrays import Bools, Floats
from svcr_stats.data.status import find_cause
from svcr_stats.data.time_scale import on_scale
from svcr_stats.distributions import delta
from svcr_stats.distributions.delta import Estimate, Linearised
from svcr_stats.distributions.distribution import Distribution, Sojourn
from svcr_stats.distributions.states import Graph
from svcr_stats.exceptions import NO_ROWS, Unavailable
from svcr_stats.formula.opening import read_again
from svcr_stats.inference.few_events import student_df
from svcr_stats.inference.sandwich import unit_totals
from svcr_stats.models.histories import (
    ONE_EVENT,
    FitOne,
    from_landmarks,
    from_state_to_state,
    parts_by_cause,
)
from svcr_stats.models.transition import Transition
from svcr_stats.samples.info import DataInfo, data_info
from svcr_stats.samples.sample import Rows, Sample, rows_of
from svcr_stats.samples.since import WithSince, base_of, in_columns_of
from svcr_stats.threads import cached_property


class Predicts(Protocol):
    """A `PredictiveModel`, or one with a level's own curves laid over it."""

    @property
    def transitions(self) -> Sequence[Transition]: ...

    def distributions(self, rows: Rows) -> list[Distribution]: ...

    def estimate(self, function: Callable[..., Floats], rows: Rows, sums: Any) -> Estimate: ...


class PredictiveModel:
    """All that predictions, effects and validation need of a fit.

    Attributes
    ----------
    transitions : tuple of Transition
    causes : tuple
        The name of each transition, if there are competing risks or several states; otherwise
        empty.
    graph : Graph
    data : DataInfo
    rows : Sample or None
        Those that were fitted, if they are in memory.
    """

    def __init__(
        self,
        transitions: Sequence[Transition],
        data: DataInfo,
        causes: Sequence[Any] = (),
        rows: Sample | None = None,
        joint: Floats | None = None,
        graph: Graph | None = None,
    ) -> None:
        self.transitions, self.causes, self.data = tuple(transitions), tuple(causes), data
        self.design, self.rows, self._saved_joint = transitions[0].design, rows, joint
        is_repeated = data.repeats and not (
            causes or data.provenance.transition or data.provenance.cause
        )
        usual = Graph.of_repeats() if is_repeated else Graph.of_causes(causes or [ONE_EVENT])
        self.graph = graph or usual
        self.design = base_of(self.design) if self.graph.is_timed else self.design

    @classmethod
    def of(cls, transition: Transition) -> "PredictiveModel":
        return cls([transition], transition.data, rows=transition.rows)

    @classmethod
    def of_causes(cls, causes: Mapping[Any, Transition], sample: Sample) -> "PredictiveModel":
        whole = on_scale(sample, "auto")
        return cls(list(causes.values()), data_info(whole), list(causes), whole)

    @classmethod
    def fitted(
        cls, sample: Sample, fit_one: FitOne, resets: Bools | None = None
    ) -> "PredictiveModel":
        """`fit_one` is given each kind of event in turn, with any others as censoring."""
        if sample.provenance.states:
            found = from_state_to_state(sample, fit_one, resets)
        elif sample.provenance.landmarks:
            found = from_landmarks(sample, fit_one)
        elif sample.has_competing_causes:
            parts = parts_by_cause(sample)
            return cls.of_causes({cause: fit_one(part) for cause, part in parts.items()}, sample)
        else:
            return cls.of(fit_one(sample))
        whole = on_scale(sample, "auto")
        return cls(found.transitions, data_info(whole), found.causes, whole, graph=found.graph)

    def refitted(self, sample: Sample, **options: Any) -> "PredictiveModel":
        sample = read_again(sample, self._commonest.learns_kernel(**options))
        return self.fitted(sample, lambda part: self._commonest.refitted(part, **options))

    def learnt_again(self, sample: Sample) -> "PredictiveModel":
        return self.fitted(sample, self._commonest.learnt_again)

    def on_clocks_of(self, other: "PredictiveModel") -> "PredictiveModel":
        """So that the two have the same responses, and one can be tested against the other."""
        if self.causes != other.causes or np.array_equal(self.graph.resets, other.graph.resets):
            return self
        return self.fitted(self.sample.as_read, self._commonest.refitted, other.graph.resets)

    def with_parts(
        self, transitions: Sequence[Transition], rows: Sample | None
    ) -> "PredictiveModel":
        """The same model, of which more or less is kept."""
        return PredictiveModel(transitions, self.data, self.causes, rows, self.joint, self.graph)

    def out_of(self, state: int) -> "PredictiveModel":
        """The competing risks of those who are in this state of a history."""
        graph, own = self.graph, np.flatnonzero(self.graph.sources == state)
        if not len(own):
            raise ValueError(f"No one was seen to leave {graph.states[state]!r}.")
        transitions, causes = (
            [self.transitions[k] for k in own],
            [graph.states[k] for k in graph.targets[own]],
        )
        blocks = (block for each, block in self.blocks.items() if each in transitions)
        at = np.r_[(*blocks, slice(0))]
        joint = self.joint[np.ix_(at, at)] if self.joint is not None and len(at) else None
        part = replace(
            Graph.of_causes(causes, graph.resets[own], graph.states[state]), is_timed=True
        )
        return PredictiveModel(transitions, self.data, causes, self.rows, joint, part)

    @property
    def _commonest(self) -> Transition:
        """A rare cause may have been fitted without some of the options."""
        return max(self.transitions, key=lambda each: each.data.events)

    def without_rows(self) -> "PredictiveModel":
        return self.with_parts([each.without_rows() for each in self.transitions], None)

    @property
    def sample(self) -> Sample:
        if self.rows is None:
            raise Unavailable(NO_ROWS)
        return self.rows

    @property
    def only(self) -> Transition:
        """For what is asked of one kind of event."""
        if self.causes:
            first = self.causes[0]
            raise Unavailable(f"This is of one cause. Ask its fit, such as causes[{first!r}].")
        return self.transitions[0]

    @property
    def parameters(self) -> float:
        return sum(each.parameters for each in self.transitions)

    def constancy(self) -> pd.DataFrame:
        """A cause that has no tests is left out, unless none has any."""
        return self.by_cause(lambda t: t.constancy() if t.has_limits or not self.blocks else None)

    def read(self, new: Any) -> Rows:
        """New data as rows of the design; None stands for the fitted rows."""
        return self.sample if new is None else rows_of(new, self.design)

    @property
    def steps(self) -> tuple[float, float]:
        return self._commonest.steps

    def at_ends_of_steps(self, rows: Sample) -> Sample:
        """With times that the fit read as rounded down or to the nearest as if rounded up, which
        is how any estimate that assumes no model takes them."""
        if not (later := self.steps[1]):
            return rows
        rows = rows.as_read
        return replace(rows, y=rows.y.minus(-later))

    @property
    def outcomes(self) -> list[Any]:
        """What `cause` may be: in a history, any state that an event leads to."""
        return [self.graph.states[k] for k in self.graph.outcomes] if self.causes else []

    def place_of(self, cause: Any) -> int | None:
        if cause is not None and not self.causes:
            raise ValueError("cause needs competing risks: Surv(time, cause, censored=...).")
        return None if cause is None else find_cause(cause, self.outcomes)

    def by_cause(
        self, part: Callable[[Transition], Any], inner: str = "term", axis: int = 0
    ) -> Any:
        """Of the one transition; or each cause's table, under its name. None if none has one."""
        if not self.causes:
            return part(self.transitions[0])
        parts = zip(self.causes, map(part, self.transitions), strict=True)
        if not (tables := {cause: table for cause, table in parts if table is not None}):
            return None
        is_flat = axis == 1 and next(iter(tables.values())).ndim == 1
        return pd.concat(tables, axis=axis, names=["cause"] if is_flat else ["cause", inner])

    @property
    def df(self) -> float:
        """Of Student's t in confidence limits."""
        return min(each.df for each in self.transitions)

    @property
    def events(self) -> float:
        return sum(each.events for each in self.transitions)

    @property
    def prediction_df(self) -> float:
        """The same for one row's prediction."""
        return student_df(self.df, self.events)

    @cached_property
    def joint(self) -> Floats | None:
        """Causes share their subjects, so their influence functions are stacked.

        A penalised fit has none, and is taken to be independent of the others.
        """
        if not self.causes:
            return self.transitions[0].joint
        if self._saved_joint is not None or self.rows is None or not (blocks := self.blocks):
            return self._saved_joint
        totals = np.zeros((self.data.provenance.rows_given, max(b.stop for b in blocks.values())))
        for transition, block in blocks.items():
            if (influence := transition.influence()) is not None:
                own = unit_totals(influence, transition.as_fitted)
                totals[: len(own), block] = own
        joint = totals.T @ totals
        for transition, block in blocks.items():
            joint[block, block] = transition.joint
        return joint

    @property
    def blocks(self) -> dict[Transition, slice]:
        """The place in `joint` of each transition that has limits."""
        sizes = {t: len(t.joint) for t in self.transitions if t.joint is not None and t.has_limits}
        ends = np.cumsum([0, *sizes.values()]).tolist()
        return dict(zip(sizes, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def root(self) -> Floats | None:
        return delta.covariance_root(self.joint)

    def distributions(self, rows: Rows) -> list[Distribution]:
        if not self.graph.is_timed:
            return [each.distribution(rows) for each in self.transitions]
        pairs = zip(self.transitions, self.graph.resets, strict=True)
        return [
            _timed(t, rows, resets)(t.distribution(in_columns_of(t.design, rows)))
            for t, resets in pairs
        ]

    def linearised(self, rows: Rows) -> list[Linearised]:
        found = []
        for each, resets in zip(self.transitions, self.graph.resets, strict=True):
            own = in_columns_of(each.design, rows) if self.graph.is_timed else rows
            has_own = each.has_limits or not self.causes
            found.append(each.with_doubts(own) if has_own else _counted(each, own))
            if self.graph.is_timed:
                found[-1] = found[-1].map(_timed(each, rows, resets))
            if has_own and self.graph.is_history and isinstance(each.design, WithSince):
                early, late = map(each.linearised, each.design.a_unit_apart(rows))
                found[-1] = replace(
                    found[-1], of_since=(late.design - early.design, late.factors - early.factors)
                )
        return found

    def estimate(self, function: Callable[..., Floats], rows: Rows, sums: Any = None) -> Estimate:
        """Of a function of `distributions`, for each row or for their totals by `sums`."""
        causes = self.linearised(rows)
        return delta.delta_method(*delta.by_differences(function, causes), causes, self.root, sums)


def _timed(
    transition: Transition, rows: Rows, resets: bool
) -> Callable[[Distribution], Distribution]:
    """What gives any of its distributions the rows' `Sojourn`."""
    n, design = len(rows), transition.design
    state = np.zeros(n, np.intp) if rows.state is None else rows.state
    sojourn = Sojourn(state, np.zeros(n) if rows.since is None else rows.since, resets, np.zeros(n))
    if isinstance(design, WithSince):
        early, late = map(transition.location, design.a_unit_apart(rows))
        sojourn = replace(sojourn, slope=late - early, constant=design.constant)
    return partial(replace, sojourn=sojourn)


def _counted(transition: Transition, rows: Rows) -> Linearised:
    """For a cause with no limits of its own: its hazard is as unsure as its count of events.

    That is enough for the other causes, whose incidence it lowers only a little.
    """
    here, events = transition.distribution(rows), transition.data.by_kind[0] or 1
    doubt = replace(here, nudge=_in_proportion), np.full((len(rows), 1), events**-0.5)
    return replace(delta.fixed(here), doubts=(doubt,))


@np.errstate(all="ignore")
def _in_proportion(fitted: Distribution, error: Floats) -> Floats:
    """The shift of each quantile that changes the log of every hazard by 1."""
    logs = fitted.errors.logsf(error)
    return np.nan_to_num(logs * np.exp(logs - fitted.errors.logpdf(error)), posinf=0, neginf=0)

"""What a prediction can be of. Each quantity is a function of the transitions' distributions.

A class in `QUANTITIES` is all that a new one needs. `get_prediction` and `marginal` then take its
name, for every kind of fit, and give it limits.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
from scipy.special import logit

from svcr_stats.arrays import STEP, Floats, Ints, row_blocks
from svcr_stats.distributions.cells import cells_to, cumulative_hazard, first_time, incidence
from svcr_stats.distributions.delta import Ends, Estimate, limits
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.lattice import by_location
from svcr_stats.distributions.means import mean_and_tails
from svcr_stats.distributions.states import Flows, Graph, cell_ends, over_frailty
from svcr_stats.hypotheses.profile import Profile
from svcr_stats.models.predictive import Predicts
from svcr_stats.samples.sample import Rows

BLOCK = 500_000  # values held at once on the way to a prediction
_NODES = 100  # about as many as an integral takes
# One cause's hazard is integrated at these squared shares of the time, as it may start steeply.
_SHARES, _SHARE_WEIGHTS = np.polynomial.legendre.leggauss(16)
# Standard errors from a population's quantile, at which its curve's limits are worked out.
_TRIED = np.sinh(np.linspace(-2.8, 2.8, 15))

Causes = Sequence[Distribution]
Other = TypeVar("Other", bound="Quantity")


class Population(Protocol):
    """Rows to be averaged over, each by its chance of living to any `given`."""

    is_log: bool

    def value(self, quantity: "Quantity") -> Floats:
        """The mean alone."""

    def mean(self, quantity: "Quantity", among: "Quantity | None" = None) -> Estimate:
        """With its errors. Rows count by the chances `among` too."""


@dataclass(frozen=True, eq=False)
class Quantity(ABC):
    """A value for each subject and each column of `at`: times, horizons or shares.

    `at` and `given` have a row for all subjects, or a row each. Times count from the origin.
    """

    name: ClassVar[str]  # by which it is asked for, and of its column in a table
    argument: ClassVar[str] = "times"  # that gives `at`: "times", "horizon", "q", "within" or none
    takes_cause: ClassVar[bool] = False  # whether it can be of one cause, by `cause`
    is_time: ClassVar[bool] = False  # if so, it comes with the life that remains after `given`
    is_bounded: ClassVar[bool] = False  # whether `at` must be finite
    is_of_history: ClassVar[bool] = False  # whether it follows a history past its next event

    at: Floats
    given: Floats | None
    edges: Floats  # of `time_cells`
    graph: Graph
    cause: int | None = None  # None for all together
    causes: int = 1  # so many from `cause` on, each with a block of columns

    @abstractmethod
    def __call__(self, causes: Causes) -> Floats: ...

    def range(self, is_positive: bool) -> Ends:
        """What its values lie between. Its limits are symmetric on the scale that has no ends."""
        if not self.is_time:
            return 0.0, np.inf
        return (0.0 if is_positive else -np.inf) if self.given is None else self.given, np.inf

    def over(self, population: Population) -> Estimate:
        """Its standardised value."""
        return population.mean(self)

    @property
    def is_integral(self) -> bool:
        """If so, fewer rows are worked on at once."""
        return self.is_of_history or self.name == "mean"

    @property
    def nodes(self) -> int:
        """About how many values it takes for each subject and transition, on the way to its own."""
        has_cohorts = bool(self.graph.is_history or self.graph.resets.any())
        return _NODES * self.is_integral * max(1, self.graph.even_cells**2 // 64 * has_cohorts)

    @property
    def width(self) -> int:
        """How many values each subject has."""
        return int(self.causes * self.at.shape[1])

    def take(self, rows: slice | Ints) -> Self:
        given = self.given if self.given is None or len(self.given) == 1 else self.given[rows]
        return replace(self, at=self.at if len(self.at) == 1 else self.at[rows], given=given)

    def as_a(self, kind: type[Other], **changes: Any) -> Other:
        return replace(kind(self.at, self.given, self.edges, self.graph, self.cause), **changes)

    def values(self, model: Predicts, rows: Rows) -> Floats:
        values = np.empty((len(rows), self.width))
        width = self.width + self.nodes * len(model.transitions)
        cuts: list[Any] = row_blocks(len(values), min(BLOCK // width + 1, 50_000))
        if self.is_integral and self.given is not None and len(self.given) > 1:
            order = np.argsort(self.given[:, 0])  # rows of like age need the same few cells
            cuts = [order[cut] for cut in cuts]
        for cut in cuts:
            values[cut] = self.take(cut)(model.distributions(rows.part(cut)))
        return values

    def flows(self, causes: Causes, graph: Graph | None = None) -> Flows:
        graph, start = (
            graph or self.graph,
            self.edges[None, 1:2] if self.given is None else self.given,
        )
        return Flows(graph, causes, cell_ends(graph, start, self.at))

    def hazard_to(self, causes: Causes, times: Floats) -> Floats:
        """The cumulative hazard of these causes, from `given`."""
        hazards = [cumulative_hazard(each.log_survival, times, self.given) for each in causes]
        return np.asarray(np.sum(hazards, axis=0))


class OfHazard(Quantity):
    """A monotone function of the cumulative hazard H. Those of all causes share one interval."""

    @abstractmethod
    def of_hazard(self, hazard: Floats) -> Floats: ...

    def slope(self, hazard: Floats) -> Floats:
        """Its derivative in H, by a complex step, which loses no digits."""
        return self.of_hazard(hazard + STEP * 1j).imag / STEP

    def range(self, is_positive: bool) -> Ends:
        return tuple(np.sort(self.of_hazard(np.array([0, np.inf]))))

    def over(self, population: Population) -> Estimate:
        """That of the population's curve, which need not be the mean of its members'."""
        alive = population.mean(self.as_a(Survival))
        hazard = -np.log(share := np.maximum(alive.value, 1e-300))
        return alive.each_through(self.of_hazard(hazard), -self.slope(hazard) / share)

    def __call__(self, causes: Causes) -> Floats:
        own = causes if self.cause is None else [causes[self.cause]]
        return self.of_hazard(self.hazard_to(own, self.at))


class Survival(OfHazard):
    name = "survival"

    def of_hazard(self, hazard: Floats) -> Floats:
        return np.exp(-hazard)


class Risk(OfHazard):
    name, argument = "risk", "within"

    def of_hazard(self, hazard: Floats) -> Floats:
        return -np.expm1(-hazard)


class CumulativeHazard(OfHazard):
    name, takes_cause = "cumulative_hazard", True

    def of_hazard(self, hazard: Floats) -> Floats:
        return hazard

    def over(self, population: Population) -> Estimate:
        """One cause's is the integral of its hazard among those still at risk."""
        if self.cause is None:
            return super().over(population)
        start = 0.0 if self.given is None else self.given.item()
        spans, shares = np.maximum(self.at[0] - start, 0), (_SHARES + 1) / 2
        nodes = start + np.outer(spans, shares**2).reshape(1, -1)
        hazard = self.as_a(Hazard, at=nodes).over(population)
        weights = np.kron(np.diag(spans), _SHARE_WEIGHTS * shares)
        return hazard.through(weights @ hazard.value, weights)


class Hazard(Quantity):
    name, takes_cause, is_bounded = "hazard", True, True

    def __call__(self, causes: Causes) -> Floats:
        own = causes if self.cause is None else [causes[self.cause]]
        hazard = np.sum([each.hazard(self.at) for each in own], axis=0)
        return np.asarray(hazard if self.given is None else hazard * (self.at >= self.given))

    def over(self, population: Population) -> Estimate:
        """Among those who are still at risk."""
        return population.mean(self, among=self.as_a(Survival, cause=None))


class Incidence(Quantity):
    """The chance of having had a cause; in a history, of having come into its state."""

    name, takes_cause, is_bounded, is_of_history = "incidence", True, True, True

    def __call__(self, causes: Causes) -> Floats:
        which = slice(first := self.cause or 0, first + self.causes)
        if self.graph.is_history:
            each = (self.flows(causes, self.graph.ending_at(k)) for k in self.graph.outcomes[which])
            return np.hstack([own.at(own.chance(len(self.graph.states)), self.at) for own in each])
        curves = [each.log_survival for each in causes]
        return np.hstack(list(incidence(curves, which, self.at, self.given, self.edges)))

    def range(self, is_positive: bool) -> Ends:
        return 0.0, 1.0


class Subdistribution(Quantity):
    """``-log(1 - incidence)``, the cumulative hazard whose ratio Fine and Gray's model
    estimates."""

    name, takes_cause, is_bounded, is_of_history = "subdistribution", True, True, True

    def __call__(self, causes: Causes) -> Floats:
        return -np.log1p(-np.minimum(self.as_a(Incidence)(causes), 1 - 1e-16))

    def over(self, population: Population) -> Estimate:
        risk = population.mean(self.as_a(Incidence))
        return risk.each_through(-np.log1p(-risk.value), 1 / (1 - risk.value))


class InState(Quantity):
    """The chance of being in a state, whose place among the graph's is `cause`."""

    name, is_bounded, is_of_history = "probability", True, True

    def __call__(self, causes: Causes) -> Floats:
        def of(each: Causes) -> Floats:
            flows, first = self.flows(each), self.cause or 0
            states = range(first, first + self.causes)
            return np.hstack([flows.at(self.of_state(flows, k), self.at) for k in states])

        return over_frailty(of, causes, self.graph.can_repeat & self.graph.is_history)

    def of_state(self, flows: Flows, state: int) -> Floats:
        return flows.chance(state)

    def range(self, is_positive: bool) -> Ends:
        return 0.0, 1.0


class TimeInState(InState):
    """The mean time that is spent there, from `given` to a horizon."""

    name, argument = "time_in_state", "horizon"

    def of_state(self, flows: Flows, state: int) -> Floats:
        return flows.time_in(state)

    def range(self, is_positive: bool) -> Ends:
        return 0.0, self.at - (0 if self.given is None else self.given)


class Count(Quantity):
    """The mean number of events, or of those of one cause."""

    name, takes_cause, is_bounded, is_of_history = "count", True, True, True

    def __call__(self, causes: Causes) -> Floats:
        return over_frailty(partial(self._moments, 1), causes, self.graph.can_repeat)

    def variance(self, causes: Causes) -> Floats:
        """Of the number itself, for subjects whose rates are as fitted."""
        plain = (
            [each.given_frailty(0) for each in causes] if self.graph.can_repeat.any() else causes
        )
        mean, pairs = np.hsplit(self._moments(2, plain), 2)
        whole = self(causes) if any(each.frailty for each in causes) else mean
        return np.asarray(whole * (1 + pairs / np.maximum(mean, 1e-300) - mean))

    def _moments(self, count: int, causes: Causes) -> Floats:
        """``E N``, and then ``E N (N - 1)``."""
        graph = self.graph
        if graph.can_repeat.all() and not (graph.is_history or graph.resets.any()):  # Poisson's
            return np.hstack([self.hazard_to(causes, self.at) ** (k + 1) for k in range(count)])
        kinds = graph.targets if graph.is_history else np.arange(len(causes))
        counted = np.ones(len(causes), bool)
        if self.cause is not None:
            counted = kinds == (graph.outcomes[self.cause] if graph.is_history else self.cause)
        flows = self.flows(causes)
        return np.hstack(
            [flows.at(each(counted), self.at) for each in (flows.count, flows.pairs)[:count]]
        )


class Quantile(Quantity):
    """The time by which a share `at` of those alive at `given` has had an event."""

    name, argument, is_time = "quantile", "q", True

    def __call__(self, causes: Causes) -> Floats:
        if len(causes) == 1:
            return causes[0].quantile(self.at, self.given)
        hazard = -np.log1p(-self.at)
        return first_time(lambda times: self.hazard_to(causes, times), hazard, causes[0].log)

    def over(self, population: Population) -> Estimate:
        """Where the population's curve S reaches ``1 - q``. It moves by ``dS / -S'(t)``."""

        def failed(times: Floats) -> Floats:
            return 1 - population.value(self.as_a(Survival, at=times))[None]

        times = first_time(failed, self.at, population.is_log)
        step = STEP**0.5 * (times if population.is_log else np.ptp(self.edges[1:]))
        density = (failed(times + step) - failed(times - step)) / (2 * step)
        alive = population.mean(self.as_a(Survival, at=times))
        return alive.each_through(times[0], 1 / np.maximum(density[0], 1e-300))

    @np.errstate(all="ignore")
    def profiles(self, population: Population, found: Estimate) -> list[Profile]:
        """Its limits are where those of the curve pass ``1 - q`` (Brookmeyer and Crowley, 1982).

        A curve that levels off leaves the upper one much further away than the lower.
        """
        tried = limits(found.value, found.se, _TRIED[:, None], *self.range(population.is_log))[1].T
        alive = population.mean(self.as_a(Survival, at=tried.reshape(1, -1)))
        S, se = (each.reshape(tried.shape) for each in (alive.value, alive.se))
        z = -(logit(S) + logit(self.at.T)) * S * (1 - S) / se
        return [Profile.through(*each) for each in zip(tried, z, strict=True)]


class Median(Quantile):
    name = "median"

    def values(self, model: Predicts, rows: Rows) -> Floats:
        if len(model.transitions) > 1 or self.given is not None or self.graph.is_timed:
            return super().values(model, rows)
        return model.transitions[0].median(rows)[:, None]


class RestrictedMean(Quantity):
    """``E[min(T, horizon) | T > given]``."""

    name, argument, is_time, is_bounded = "rmst", "horizon", True, True

    def __call__(self, causes: Causes) -> Floats:
        return np.column_stack([self._to(horizon[:, None], causes) for horizon in self.at.T])

    def range(self, is_positive: bool) -> Ends:
        return super().range(is_positive)[0], self.at

    def _to(self, horizon: Floats, causes: Causes) -> Floats:
        one = replace(self, at=horizon)
        if len(causes) > 1:
            cuts = row_blocks(max(len(causes[0].location), 1), 1000)
            return np.concatenate([one.take(c).area([d.take(c) for d in causes]) for c in cuts])
        others = [horizon] if self.given is None else [horizon, self.given]
        values = by_location(lambda few, at: one.take(at).area([few]), causes[0], others)
        return np.minimum(values, horizon[:, 0])

    def area(self, causes: Causes) -> Floats:
        """By Simpson's rule on each cell, where there is no quantile function or it is slow."""
        horizon = self.at
        if len(causes) == 1 and not (causes[0].own_scale and causes[0].log):
            return causes[0].restricted_mean(horizon, self.given)
        start = np.minimum(0.0 if self.given is None else self.given, horizon)
        edges = np.clip(np.append(cells_to(self.edges, horizon), np.inf), start, horizon)
        ends = np.exp(-self.hazard_to(causes, edges))
        middles = np.exp(-self.hazard_to(causes, (edges[:, 1:] + edges[:, :-1]) / 2))
        areas = np.diff(edges) * (ends[:, 1:] + 4 * middles + ends[:, :-1]) / 6
        return np.asarray(start[:, 0] + areas.sum(axis=1))


class Mean(Quantity):
    name, argument, is_time = "mean", "", True

    def __call__(self, causes: Causes) -> Floats:
        return mean_and_tails(causes, self.given, (-np.inf, np.inf))[0]


_KINDS = Survival, Risk, Hazard, CumulativeHazard, Incidence, Quantile, RestrictedMean, Mean
_OF_HISTORIES = InState, TimeInState, Count, Subdistribution
QUANTITIES: dict[str, type[Quantity]] = {kind.name: kind for kind in (*_KINDS, *_OF_HISTORIES)}

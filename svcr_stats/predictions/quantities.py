"""What a prediction can be of, as a function of each cause's distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from svcr_stats.arrays import Bools, Floats, Ints, row_blocks
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.distributions.lattice import by_location
from svcr_stats.distributions.means import mean_and_tails

# From times, a row for all subjects or a row each, to each subject's log survival of one cause.
LogSurvival = Callable[[Floats], Floats]

# Incidence is summed over cells of time: even ones, and ones that halve towards the origin, where a
# hazard may be steep. Four times as many change it by under 1e-4.
_EVEN_CELLS, _CELLS_A_HALVING = 60, 4
HAZARDS = ("hazard", "cumulative_hazard")
_LEAP = 4.0  # a rise in hazard from one cell to the next that no smooth curve has


def time_cells(origin: float, earliest: float, follow_up: float) -> Floats:
    """The cells' edges, from minus infinity to `follow_up`."""
    span = follow_up - origin
    halvings = np.log2(span / (earliest - origin)) + 3 if earliest > origin else 12
    shares = 0.5 ** np.arange(0, min(halvings, 40), 1 / _CELLS_A_HALVING)
    shares = np.union1d(shares[shares < 0.1], np.linspace(0, 1, _EVEN_CELLS + 1))
    return np.append(-np.inf, origin + span * shares)


def cumulative_hazard(log_survival: LogSurvival, times: Floats, given: Floats | None) -> Floats:
    """From `given`, or the origin, to each time."""
    hazard = np.minimum(-log_survival(times), 1e300)
    if given is None:
        return np.asarray(hazard)
    before = -log_survival(given)
    # Where survival to `given` has underflowed, nothing is left of it after.
    since = np.where(before >= 1e300, 1e300, np.maximum(hazard - np.minimum(before, 1e300), 0))
    return np.where((times <= given) & ~np.isnan(since), 0, since)


def incidence_in_cells(before: Floats, after: Floats, cause: int | slice) -> Floats:
    """``(S(a) - S(b)) dH_k / dH``, from the causes' cumulative hazards at each cell's two ends.

    Each cell's failures are shared among the causes, so the incidences and S sum to 1.
    """
    steps = np.maximum(after - before, 0)
    total = steps.sum(axis=0)
    failed = -np.exp(-before.sum(axis=0)) * np.expm1(-total)
    return np.asarray(failed * steps[cause] / np.maximum(total, 1e-300))


def incidence(
    causes: Sequence[LogSurvival],
    cause: int | slice,
    times: Floats,
    given: Floats | None,
    edges: Floats,
) -> Floats:
    """``F_k(t) = integral of S(u) dH_k(u)``, where S is survival of every cause.

    A slice of the causes gives one more axis, in front.
    """
    edges = _reaching(edges, times, beyond=2)
    if given is not None:  # the cells before it are empty
        first = np.searchsorted(edges, np.nanmin(given, initial=np.inf), "right") - 3
        edges = edges[max(min(first, len(edges) - 4), 0) :]
    at_edges, at_times = (
        np.array([cumulative_hazard(each, at, given) for each in causes])
        for at in (edges[None], times)
    )
    whole = incidence_in_cells(at_edges[..., :-1], at_edges[..., 1:], cause)
    last = np.clip(np.searchsorted(edges, times, "right") - 1, 0, len(edges) - 2)

    def at_last(values: Floats) -> Floats:
        return np.take_along_axis(values, last[(None,) * (values.ndim - 2)], -1)

    start = at_last(at_edges)
    done = at_last(np.cumsum(whole, axis=-1)) - at_last(whole)
    rest = incidence_in_cells(start, at_times, cause)
    # Where a hazard leaps, the causes' shares so far can fall. The whole cell's shares cannot.
    steps = np.diff(at_edges)
    shares = at_last(steps)[cause] / np.maximum(at_last(steps).sum(axis=0), 1e-300)
    failed = np.exp(-start.sum(axis=0)) - np.exp(-at_times.sum(axis=0))
    if given is not None:
        steps = np.diff([cumulative_hazard(each, edges[None], None) for each in causes])
    is_leap = at_last(_leaps(steps / np.diff(edges)))
    return np.asarray(done + np.where(is_leap, shares * failed, rest))


def _leaps(rates: Floats) -> Bools:
    """The two cells on either side of each leap in any cause's hazard."""
    before, after = rates[..., :-1], rates[..., 1:]
    rises = np.any(after > _LEAP * before, axis=0) & before.any(axis=0)
    return np.pad(rises, ((0, 0), (1, 0))) | np.pad(rises, ((0, 0), (0, 1)))


def _reaching(edges: Floats, times: Floats, beyond: int = 0) -> Floats:
    """Those up to the last time and so many `beyond`, with ever wider cells after follow-up."""
    last = np.max(times[np.isfinite(times)], initial=edges[1])
    width = (edges[-1] - edges[1]) / _EVEN_CELLS
    count = np.log1p(max(last - edges[-1], 0) / width) / np.log(1.05) + 1 + beyond
    further = edges[-1] + width * (1.05 ** np.arange(1, min(count, 2000)) - 1)
    edges = np.append(edges, further)
    return np.asarray(edges[: np.searchsorted(edges, last, "right") + beyond])


@dataclass(frozen=True, eq=False)
class Quantity:
    """A value for each subject and each column of `at`: times, horizons or shares.

    `at` and `given` have a row for all subjects, or a row each. Times count from the origin.
    """

    name: Literal[
        "survival", "risk", "incidence", "rmst", "mean", "quantile", "hazard", "cumulative_hazard"
    ]
    at: Floats
    given: Floats | None
    edges: Floats  # of `time_cells`
    cause: int | None = None  # of an incidence or a hazard; None for all together
    causes: int = 1  # of an incidence: so many from `cause` on, each with a block of columns

    @property
    def width(self) -> int:
        """How many values each subject has."""
        return int(self.causes * self.at.shape[1])

    def take(self, rows: slice | Ints) -> "Quantity":
        given = self.given if self.given is None or len(self.given) == 1 else self.given[rows]
        return replace(self, at=self.at if len(self.at) == 1 else self.at[rows], given=given)

    def __call__(self, causes: Sequence[Distribution]) -> Floats:
        if self.name == "survival":
            return self._survival(causes, self.at)
        if self.name == "risk":
            return -np.expm1(-self._cumulative_hazard(causes, self.at))
        if self.name == "mean":
            return mean_and_tails(causes, self.given, (-np.inf, np.inf))[0]
        if self.name == "incidence":
            curves = [each.log_survival for each in causes]
            which = slice(first := self.cause or 0, first + self.causes)
            return np.hstack(list(incidence(curves, which, self.at, self.given, self.edges)))
        own = causes if self.cause is None else [causes[self.cause]]
        if self.name == "hazard":
            hazard = np.sum([each.hazard(self.at) for each in own], axis=0)
            return np.asarray(hazard if self.given is None else hazard * (self.at >= self.given))
        if self.name == "cumulative_hazard":
            return self._cumulative_hazard(own, self.at)
        if self.name == "quantile":
            return causes[0].quantile(self.at, self.given)
        each = (replace(self, at=horizon[:, None]) for horizon in self.at.T)
        return np.column_stack([one._restricted_means(causes) for one in each])

    def _restricted_means(self, causes: Sequence[Distribution]) -> Floats:
        if len(causes) > 1:
            cuts = row_blocks(max(len(causes[0].location), 1), 1000)
            return np.concatenate(
                [self.take(c)._restricted_mean([d.take(c) for d in causes]) for c in cuts]
            )
        others = [self.at] if self.given is None else [self.at, self.given]
        values = by_location(
            lambda few, at: self.take(at)._restricted_mean([few]), causes[0], others
        )
        return np.minimum(values, self.at[:, 0])

    def _cumulative_hazard(self, causes: Sequence[Distribution], times: Floats) -> Floats:
        hazards = [cumulative_hazard(each.log_survival, times, self.given) for each in causes]
        return np.asarray(np.sum(hazards, axis=0))

    def _survival(self, causes: Sequence[Distribution], times: Floats) -> Floats:
        return np.exp(-self._cumulative_hazard(causes, times))

    def _restricted_mean(self, causes: Sequence[Distribution]) -> Floats:
        """By Simpson's rule on each cell, where there is no quantile function or it is slow."""
        horizon = self.at
        if len(causes) == 1 and not (causes[0].clock and causes[0].log):
            return causes[0].restricted_mean(horizon, self.given)
        start = np.minimum(0.0 if self.given is None else self.given, horizon)
        edges = np.clip(np.append(_reaching(self.edges, horizon), np.inf), start, horizon)
        ends = self._survival(causes, edges)
        middles = self._survival(causes, (edges[:, 1:] + edges[:, :-1]) / 2)
        areas = np.diff(edges) * (ends[:, 1:] + 4 * middles + ends[:, :-1]) / 6
        return np.asarray(start[:, 0] + areas.sum(axis=1))

    def limits_of_range(self, is_positive: bool) -> tuple[Floats | float, Floats | float]:
        """What its values must lie between."""
        if self.name in ("survival", "risk", "incidence"):
            return 0.0, 1.0
        if self.name in HAZARDS:
            return 0.0, np.inf
        least = (0.0 if is_positive else -np.inf) if self.given is None else self.given
        return least, self.at if self.name == "rmst" else np.inf

"""The one maximiser of likelihoods: Newton's method, with each step halved until it gains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from svcr_stats.arrays import Floats, positive_definite
from svcr_stats.qp.cholesky import cholesky_factor, solve_with
from svcr_stats.threads import cached_property

_MOST_STEPS, _SHORTEST = 200, 1e-12  # the second as a share of Newton's step
_LEAST_GAIN = 0.2  # of what the slope promises (Armijo's rule)
_ROUND_OFF = 1e-13  # of a log-likelihood, for each unit of its size
_CLOSE_ENOUGH = 1e-2  # twice the log-likelihood that may be left when the steps run out


@dataclass(frozen=True, eq=False)
class Point:
    """A log-likelihood, with any priors, at one value of its parameters.

    The gradient and the information may go on to further parameters, which are held at 0.
    """

    params: Floats
    value: float
    gradient: Floats
    information: Floats
    # The place of a parameter that has a range, and its two ends.
    bounded: tuple[int, float, float] | None = field(default=None, kw_only=True)

    @cached_property
    def _factor(self) -> Floats:
        own = self.information[: len(self.params), : len(self.params)]
        try:
            return np.linalg.cholesky(own)
        except np.linalg.LinAlgError:
            return cholesky_factor(positive_definite(own) + np.diag(np.full(len(own), 1e-300)))

    @cached_property
    def step(self) -> Floats:
        """To the quadratic's maximum, within any range."""
        step = solve_with(self._factor, self.gradient[: len(self.params)])
        if self.bounded:
            at, least, most = self.bounded
            if lack := min(max(goal := self.params[at] + step[at], least), most) - goal:
                along = solve_with(self._factor, np.eye(1, len(step), at)[0])
                step += along * (lack / along[at])
        return step

    @cached_property
    def covariance(self) -> Floats:
        return solve_with(self._factor, np.eye(len(self.params)))

    @property
    def decrement(self) -> float:
        """Newton's: the step's squared length in standard errors, and twice its expected gain."""
        return float(np.vdot(self.gradient[: len(self.params)], self.step))


AnyPoint = TypeVar("AnyPoint", bound=Point)


@np.errstate(all="ignore")
def maximise(
    evaluate: Callable[[Floats], AnyPoint],
    point: AnyPoint,
    tolerance: float = 0.0,
    size: Callable[[Floats], float] = lambda step: 0.0,
) -> tuple[AnyPoint, bool]:
    """From this `point`, one whose decrement is under `tolerance`; and whether it was reached.

    A step whose `size` is over 1 is first cut to that.
    """
    for _ in range(_MOST_STEPS):
        decrement, noise = point.decrement, _ROUND_OFF * (1 + abs(point.value))
        if decrement < max(tolerance, noise):
            return point, True
        length = 1 / max(size(point.step), 1)
        while length > _SHORTEST:
            trial = evaluate(point.params + length * point.step)
            wanted = point.value + _LEAST_GAIN * length * decrement - 100 * noise
            if trial.value >= wanted and np.isfinite(trial.information).all():
                break
            length /= 2
        else:
            break
        point = trial
    return point, decrement < _CLOSE_ENOUGH

"""Any model that lifelines has fitted, as a `Transition`, from its cumulative hazards alone."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.classical.likelihood import ERRORS
from svcr_stats.distributions.distribution import Distribution
from svcr_stats.exceptions import Unavailable
from svcr_stats.inference.records import Covariance
from svcr_stats.models.transition import Transition
from svcr_stats.samples.info import data_info
from svcr_stats.samples.sample import Rows, Sample, where_known
from svcr_stats.threads import cached_property

_GRID = 500  # times, evenly spaced in their logs, between which a quantile is interpolated
_BEYOND = 10.0  # the factor by which that grid passes the data at each end
_STEP = 1e-4  # in log time, of the difference that gives a hazard
_CELLS = 200_000  # lifelines gives every row's curve at every row's time, so rows go in blocks


class LifelinesModel(Transition):
    fitter: Any
    unit: float = 1.0  # the time that `fitter` counts as 1
    has_density = False

    def __init__(self, sample: Sample) -> None:
        self.rows, self.design, self.data = sample, sample.design, data_info(sample)

    @abstractmethod
    def hazards(self, X: Floats, times: Floats) -> Floats:
        """The cumulative hazard: a row for each of X's, and a column a time."""

    @cached_property
    def grid(self) -> Floats:
        """The times at which its curves step; or, if they are smooth, a fine grid."""
        if not self.has_density:
            return np.unique(self.sample.y.tied().lower[self.sample.y.exact])
        least, most = self.sample.least_positive, self.data.follow_up
        return np.geomspace(least / _BEYOND, most * _BEYOND, _GRID)

    def distribution(self, rows: Rows) -> Distribution:
        location = where_known(np.zeros(len(rows)), rows, self.data.provenance)
        warps = (LogHazards(self, rows.X),)
        return Distribution(location, np.ones(len(rows)), ERRORS["extreme"], False, warps=warps)

    @property
    def params(self) -> pd.Series:
        raise self._lacks("coefficients")

    @cached_property
    def covariance(self) -> Covariance:
        raise self._lacks("standard errors")

    def distances(self, rows: Sample) -> Floats:
        raise self._lacks("residuals on its scale")

    def for_own_curves(self, others: Ints) -> None:
        return None

    def constancy(self) -> pd.DataFrame:
        raise self._lacks("test of constancy")

    def refitted(self, sample: Sample, **options: Any) -> Transition:
        raise Unavailable("A model that lifelines fitted is not refitted here. Use compare().")


@dataclass(frozen=True, eq=False)
class LogHazards:
    """A `Warp` from each row's time to its log H, which has the extreme value distribution."""

    model: LifelinesModel
    X: Floats

    @np.errstate(all="ignore")
    def __call__(self, e: Floats) -> tuple[Floats, Floats]:
        factors = np.exp([0, -_STEP, _STEP])[: 3 if self.model.has_density else 1]
        times, logs = e * factors[:, None, None], np.empty((len(factors), *e.shape))
        shared = len(np.unique(times)) + 1
        size = max(_CELLS // shared, int((_CELLS / times[:, 0].size) ** 0.5), 1)
        for cut in row_blocks(len(e), size):
            known = np.nan_to_num(times[:, cut], posinf=np.inf, neginf=-np.inf)
            distinct, at = np.unique(known, return_inverse=True)
            hazards, rows = self.model.hazards(self.X[cut], distinct), np.arange(len(e[cut]))
            logs[:, cut] = np.log(np.maximum(hazards[rows[:, None], at], 0))
        slope = np.maximum(logs[-1] - logs[len(logs) // 2], 0) / (2 * _STEP * e)
        return logs[0] + 0 * np.where(np.isnan(e), e, 0), slope

    @np.errstate(all="ignore")
    def inverse(self, value: Floats) -> Floats:
        """Beyond the grid, a smooth curve goes on as Weibull's, and one of steps never falls."""
        grid, found = self.model.grid, np.empty((len(self.X), value.shape[-1]))
        for cut in row_blocks(len(found), 4096):
            logs = np.log(np.clip(self.model.hazards(self.X[cut], grid), 1e-300, 1e300))
            wanted = np.broadcast_to(value, found.shape)[cut]
            after = np.array(list(map(np.searchsorted, np.maximum.accumulate(logs, 1), wanted)))
            if not self.model.has_density:
                found[cut] = np.append(grid, np.inf)[after]
                continue
            after = after.clip(1, len(grid) - 1)
            low, high = (np.take_along_axis(logs, at, 1) for at in (after - 1, after))
            found[cut] = grid[after] * (grid[1] / grid[0]) ** ((wanted - high) / (high - low))
        return found

    def take(self, rows: Ints | slice) -> Self:
        return replace(self, X=self.X[rows])

    def shapes(self) -> list[Floats]:
        return [self.X]

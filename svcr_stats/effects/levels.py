"""The fitted rows at each level of a variable, in each subgroup, and the curves that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svcr_stats.arrays import Ints, dense
from svcr_stats.effects import own_curves
from svcr_stats.effects.overlap import Weighted, confounders, overlap_weights
from svcr_stats.effects.own_curves import OwnCurve, WithOwnCurves, first_with_enough, fit_own_curve
from svcr_stats.effects.populations import FittedCodes, Subgroups
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.samples.sample import Rows, Sample


@dataclass(frozen=True, eq=False)
class FittedLevels:
    model: PredictiveModel
    by_cause: list[tuple[Sample, Ints]]  # the rows, and their strata
    codes: FittedCodes
    shape: tuple[int, int]  # the numbers of subgroups and of levels
    others: Ints  # the columns that the variable has no part in

    @classmethod
    def of(
        cls, model: PredictiveModel, settings: Mapping[Any, Rows], by: Subgroups
    ) -> "FittedLevels | None":
        """None if only the fit itself can speak, as it alone can of a level that no row has."""
        if by.fitted is None or not np.isin(np.arange(len(settings)), by.fitted.levels).all():
            return None
        first, *rest = (rows.X for rows in settings.values())
        changes = sum((np.ravel(dense((abs(X - first) > 0).sum(axis=0))) for X in rest), 0)
        others = np.flatnonzero(np.zeros(first.shape[1]) + changes == 0)
        by_cause = [each for t in model.transitions if (each := t.for_own_curves(others))]
        if len(by_cause) < len(model.transitions):
            return None
        return cls(model, by_cause, by.fitted, (len(by.members), len(settings)), others)

    @property
    def start(self) -> float | None:
        """From when every level has enough at risk; None if that is the origin."""
        rows = self.by_cause[0][0]
        if rows.y.entry is None:
            return None
        levels = self.codes.levels[rows.positions]
        each = (rows.take(np.flatnonzero(levels == k)) for k in np.unique(levels[levels >= 0]))
        return None if (start := max(map(first_with_enough, each))) == -np.inf else start

    def with_own_curves(self, given: float) -> tuple[list[WithOwnCurves | None], float]:
        """For each subgroup and level in turn, if it has rows; and how well the levels overlap."""
        found = [self._of_cause(k, given) for k in range(len(self.by_cause))]
        by_cause, overlaps = zip(*found, strict=True)
        cells = [cell for cell in by_cause[0] if all(cell in each for each in by_cause)]
        roots = iter(own_curves.joint_roots([each[cell] for cell in cells for each in by_cause]))
        models = {}
        for cell in cells:
            curves = [each[cell] for each in by_cause]
            models[cell] = WithOwnCurves(self.model, curves, [next(roots) for _ in curves])
        return [models.get(cell) for cell in np.ndindex(self.shape)], float(np.mean(overlaps))

    def _of_cause(self, cause: int, given: float) -> tuple[dict[Any, OwnCurve], float]:
        curves: dict[Any, OwnCurve] = {}
        (sample, strata), overlaps = self.by_cause[cause], []
        levels, subgroups = (codes[sample.positions] for codes in self.codes)
        columns = confounders(sample, self.others, self.model.transitions[cause].location(sample))
        for subgroup in np.unique(subgroups[(levels >= 0) & (subgroups >= 0)]):
            at = np.flatnonzero((subgroups == subgroup) & (levels >= 0))
            pieces = overlap_weights(rows := sample.take(at), levels[at], strata[at], columns[at])
            # A level that never came into a later state has that transition as it was fitted.
            seen = np.arange(self.shape[1]) if self._is_later(cause) else np.unique(levels[at])
            members = [np.flatnonzero(levels[at] == level) for level in seen]
            found = self._curves(cause, rows, pieces, members, given)
            if np.ptp(pieces.weights) > 0:
                plain = self._curves(cause, rows, Weighted.evenly(rows.y), members, given)
                found = own_curves.with_mean_slope(found, plain)
            curves |= {(subgroup, level): each for level, each in zip(seen, found, strict=True)}
            overlaps.append((pieces.overlap * (np.ptp(levels[at]) > 0), rows.weights.sum()))
        means, sizes = np.transpose(overlaps)
        return curves, np.average(means, weights=sizes)

    def _is_later(self, cause: int) -> bool:
        return bool(self.model.graph.sources[cause] != self.model.graph.sources[0])

    def _curves(
        self, cause: int, rows: Sample, pieces: Weighted, members: list[Ints], given: float
    ) -> list[OwnCurve]:
        nobody = rows, replace(pieces, weights=0 * pieces.weights)
        each = ((rows.take(own), pieces.among(own)) if len(own) else nobody for own in members)
        return [fit_own_curve(self.model, cause, *own, given) for own in each]

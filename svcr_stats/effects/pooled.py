"""Standardised effects of several imputations, by Rubin's rules."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.distributions.delta import Estimate
from svcr_stats.effects.marginal import Cell, MarginalEffects, changes
from svcr_stats.models.pooled import barnard_rubin


@dataclass(frozen=True, eq=False, repr=False)
class PooledEffects(MarginalEffects):
    """An estimate's last loadings are the imputations', one for each. Ratios are pooled as logs."""

    _each: Sequence[MarginalEffects]

    def _changes(self, reference: Any, scale: str) -> dict[Cell, Estimate]:
        return _pooled([changes(effect.means, reference, scale) for effect in self._each])

    def _df_of(self, estimate: Estimate) -> Floats:
        between = np.sum(estimate.loadings[:, -len(self._each) :] ** 2, axis=1)
        return barnard_rubin(between / np.maximum(estimate.se**2, 1e-300), len(self._each), self.df)

    def _margins(self, change: Estimate, cells: tuple[Cell, Cell], scale: str, z: Floats) -> Floats:
        """Rubin's, which are symmetric."""
        return np.array([z * change.se] * 2)

    def _notes(self) -> list[str]:
        return [f"Pooled over {len(self._each)} imputations by Rubin's rules.", *super()._notes()]


def pooled_effects(each: Sequence[MarginalEffects]) -> MarginalEffects:
    """Over imputations, if there are several."""
    if len(each) == 1:
        return each[0]
    first = each[0]
    for other in each:
        asked = [(one.variable, one.by, one.given, list(one.means)) for one in (first, other)]
        if asked[0] != asked[1] or not other.labels.equals(first.labels):
            raise ValueError(
                "These effects differ in their variable, levels, subgroups, quantities or times. "
                "Make the same call of marginal on each fit and, after late entry, state given."
            )
    parts = {field.name: getattr(first, field.name) for field in fields(MarginalEffects)}
    parts |= {
        "means": _pooled([e.means for e in each]),
        "profiles": {},
        "overlap": float(np.mean([effect.overlap for effect in each])),
        "is_extrapolated": {
            cell: np.any([e.is_extrapolated[cell] for e in each], axis=0) for cell in first.means
        },
    }
    return PooledEffects(**parts, _each=each)


def _pooled(each: Sequence[dict[Cell, Estimate]]) -> dict[Cell, Estimate]:
    m, pooled = len(each), {}
    for cell in each[0]:
        values = np.column_stack([one[cell].value for one in each])
        mean = values.mean(axis=1)
        between = (values - mean[:, None]) * np.sqrt((1 + 1 / m) / (m - 1))
        loadings = np.hstack([*(one[cell].loadings / np.sqrt(m) for one in each), between])
        pooled[cell] = Estimate(mean, loadings, np.mean([one[cell].own for one in each], axis=0))
    return pooled

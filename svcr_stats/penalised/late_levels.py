"""A late entrant's leverage on its level's effect.

Without a row, the effect moves as the level's other rows' psi do. A few late entrants have a
curvature far from Fisher's, and the difference would leave in some of the row's own outcome.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.penalised.loss import AveragedLoss
from svcr_stats.qp.elimination import Schur
from svcr_stats.samples.table import Chunk, Table


@dataclass(frozen=True, eq=False)
class LateLevels:
    """Each array has a value for each level of the last grouping."""

    observed: Floats  # the sum of its rows' observed curvatures
    ridge: Floats
    fisher: Floats  # ``1 / (ridge + the sum of their expected curvatures)``
    # The share of the events whose times are exact, which is how far `observed` is followed. In
    # simulations of events seen only at visits, it inflates the whole scale.
    exact: float

    @classmethod
    def of(
        cls, table: Table, coef: Floats, loss: Callable[[Chunk], AveragedLoss], schur: Schur
    ) -> "LateLevels":
        def by_feature(chunk: Chunk) -> Floats:
            curvature = loss(chunk).derivatives(chunk.features @ coef, observed=True)[1]
            return np.asarray(chunk.counts * curvature @ chunk.features)

        last = slice(-len(schur.diagonal), None)
        exact, _, left, interval = table.by_kind
        share = exact / (exact + left + interval)
        observed = table.chunks.total(by_feature)[last]
        return cls(observed, schur.ridge[last], 1 / schur.diagonal, share)

    def extra_leverage(self, chunk: Chunk, expected: Floats, observed: Floats) -> Floats:
        """``1 / (ridge + the others' observed curvature + the row's expected)``, less Fisher's.

        Only the others' sum is kept from being negative. Far in the tail their terms cancel, so
        a floor under each would claim information that the level does not hold.
        """
        levels = chunk.features.indicators[:, -len(self.ridge) :]
        fisher, others = levels @ self.fisher, np.maximum(levels @ self.observed - observed, 0)
        precision = levels @ self.ridge + others + expected
        leverage = np.divide(1, precision, out=np.zeros(len(fisher)), where=fisher > 0)
        return np.asarray(self.exact * (leverage - fisher))

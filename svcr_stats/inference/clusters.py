"""How many clusters each coefficient really rests on, and what that does to its test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtridf, stdtrit

from svcr_stats.arrays import Bools, Floats, Ints, dense
from svcr_stats.samples.parts import Keyed, summed_by_key
from svcr_stats.samples.table import Chunk, Table
from svcr_stats.specification.identification import Identification, listing

# A coefficient that rests on one cluster, or sets one against one, fits those clusters' sums
# exactly and leaves the sandwich nothing to see. Its effective number is 2 at most.
LEAST_CLUSTERS = 2.5
_ENOUGH_CLUSTERS = 20  # with which the plain sandwich rejects a null in about 7% of runs at worst
_MOST_COLUMNS = 200  # beyond which a column is not first adjusted for the others


def effective_clusters(table: Table, clusters: float) -> Floats:
    """Of the intercept and each slope: ``1 / sum(s^2)``, with s each cluster's share of it.

    The share is of the column's sum of squares, once it is adjusted for the other columns.
    """
    unscale = table.layout.scaling.to_coefficients()
    adjusting = None
    if len(unscale) <= _MOST_COLUMNS:
        gram = table.chunks.total(lambda c: dense(c.design.T @ (c.design * c.counts[:, None])))
        adjusting = np.linalg.pinv(gram, hermitian=True) @ unscale.T
    totals, squares = table.chunks.by_key(partial(_squares, adjusting), _sums, len(unscale))
    return np.where(squares > 0, totals**2 / np.maximum(squares, 1e-300), clusters)


def _squares(adjusting: Floats | None, chunk: Chunk) -> Keyed:
    columns = chunk.design if adjusting is None else chunk.design @ adjusting
    return summed_by_key(chunk.clusters, columns * columns * chunk.counts[:, None])


def _sums(clusters: Ints, rows: Any) -> tuple[Floats, Floats]:
    shares = summed_by_key(clusters, rows)[1]
    return shares.sum(axis=0), (shares * shares).sum(axis=0)


def widening(effective: Floats, clusters: float) -> tuple[Floats, Floats]:
    """Two factors on each standard error, which give 95% limits the width that they need.

    The first is for t on one less than the effective number, and the second for the variance that
    so few clusters hide. The intercept, which is first, has neither.
    """
    usual = max(min(clusters, _ENOUGH_CLUSTERS), LEAST_CLUSTERS)
    own = np.append(usual, np.clip(effective[1:], LEAST_CLUSTERS, usual))
    for_df = stdtrit(own - 1, 0.975) / stdtrit(usual - 1, 0.975)
    return for_df, np.sqrt(own / (own - 1) * (usual - 1) / usual)


@np.errstate(all="ignore")
def df_of_width(wide: Floats, plain: Floats, df: float) -> Floats:
    """Those at which each `plain` variance has the 95% limits that the `wide` one has at `df`."""
    t = np.sqrt(wide / plain) * stdtrit(df, 0.975)
    return np.where(wide > plain * (1 + 1e-6), stdtridf(0.975, t), df)


def withheld(known: Identification, effective: Floats, columns: Sequence[str]) -> Identification:
    """With no test for a coefficient on too few clusters, and no limits for what depends on it."""
    too_few: Bools = (effective < LEAST_CLUSTERS) & ~known.unknown_coefficients
    if not too_few.any():
        return known
    directions = np.eye(len(too_few))[:, too_few]
    scaling = known.scaling
    directions[0, too_few[0] * 1 :] = np.nan_to_num(scaling.centre / scaling.scale)[too_few[1:]]
    names = listing(np.array(["Intercept", *columns], object)[too_few])
    note = (
        f"No standard error or p-value for {names}: each rests on one or two clusters, which "
        "cannot show their own variation."
    )
    null_space = np.hstack([known.null_space, directions / np.linalg.norm(directions, axis=0)])
    return replace(known, null_space=null_space, notes=(*known.notes, note))

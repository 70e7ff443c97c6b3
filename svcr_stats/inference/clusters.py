"""How many clusters each coefficient really rests on, and what that does to its test."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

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


def widening(effective: Floats, clusters: float) -> Floats:
    """The factor on each standard error that gives 95% limits the width they need.

    That is t on one less than the effective number, and the variance that so few clusters hide.
    """

    def width(count: Floats | float) -> Floats:
        count = np.maximum(count, LEAST_CLUSTERS)
        return np.asarray(stdtrit(count - 1, 0.975) * np.sqrt(count / (count - 1)))

    return np.maximum(width(effective) / width(min(clusters, _ENOUGH_CLUSTERS)), 1)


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

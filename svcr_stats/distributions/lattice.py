"""A costly quantity for many subjects, from its values at a few locations.

Where subjects differ only in their location, such a quantity is a smooth function of that one
number. It is worked out at multiples of a step, and read off Lagrange's polynomial between them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from svcr_stats.arrays import Floats, Ints, row_blocks
from svcr_stats.distributions.distribution import Distribution

# With six points a twelfth of the errors' scale apart, a restricted mean is good to seven digits.
_STEP, _OFFSETS = 1 / 12, np.arange(-2, 4)
_TO_POWERS = np.linalg.inv(np.vander(_OFFSETS))
_SAVING = 3  # the least factor by which the points must be fewer than the subjects


def by_location(
    function: Callable[[Distribution, Ints], Floats], whole: Distribution, others: Sequence[Floats]
) -> Floats:
    """`function` gives a value for each subject of a distribution. It also takes which of `whole`'s
    they are like, and so can find their `others`: whatever else the value depends on."""
    n, step = len(whole.location), _STEP * whole.scale
    with np.errstate(invalid="ignore"):
        places = whole.location / step
        is_known = np.abs(places) < 2**30
    places = np.where(is_known, places, 0)
    below = np.floor(places)
    kinds = _kinds([*whole.shapes(), *others], n)
    cell, cells = pd.factorize((kinds << 32) + below.astype(np.int64))
    around = np.add.outer(cells, _OFFSETS).ravel() if _SAVING * len(cells) < n else cells
    which, points = pd.factorize(around)
    if _SAVING * len(points) >= n:
        return np.concatenate([[], *(function(whole.take(at), at) for at in _batches(n))])
    like, like_point = np.empty(len(cells), np.intp), np.empty(len(points), np.intp)
    like[cell], like_point[which] = np.arange(n), np.arange(len(which))
    row, offset = like[like_point // len(_OFFSETS)], _OFFSETS[like_point % len(_OFFSETS)]
    few = replace(whole.take(row), location=(below[row] + offset) * step[row])
    values = np.concatenate([function(few.take(at), row[at]) for at in _batches(len(row))])
    found, within = np.zeros(n), places - below
    for coefficients in _TO_POWERS @ values[which].reshape(len(cells), -1).T:
        found = found * within + coefficients[cell]
    if len(odd := np.flatnonzero(~is_known)):
        batches = (odd[at] for at in _batches(len(odd)))
        found[odd] = np.concatenate([function(whole.take(at), at) for at in batches])
    return found


def _batches(n: int) -> list[Ints]:
    return [np.arange(*cut.indices(n)) for cut in row_blocks(n, 1000)]


def _kinds(parts: Sequence[Floats], n: int) -> Ints:
    """A number for each subject, the same for those that agree in all the `parts`."""
    kinds = np.zeros(n, np.int64)
    for column in (c for part in parts if len(part) > 1 for c in part.reshape(n, -1).T):
        if not np.all(column == column[0]):
            kinds = pd.factorize(kinds * n + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return kinds

"""Names for the array types used throughout, and the walk over a tall array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # float64, though numpy's stubs take a weighted bincount for integers
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def quiet(values: Floats) -> Floats:
    """With plain NaNs. R's NA is a signalling one, which makes every sum with it warn."""
    missing = np.isnan(values)
    return np.where(missing, np.nan, values) if missing.any() else values


def row_blocks(n: int, size: int = 4096) -> list[slice]:
    """Slices of `n` rows, each small enough for its temporaries to stay in cache."""
    return [slice(start, start + size) for start in range(0, n, size)]

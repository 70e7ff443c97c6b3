"""Names for the array types used throughout, and a few steps that every layer takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf

Floats = NDArray[Any]  # float64, though numpy's stubs take a weighted bincount for integers
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]


def quiet(values: Floats) -> Floats:
    """With plain NaNs. R's NA is a signalling one, which makes every sum with it warn."""
    missing = np.isnan(values)
    return np.where(missing, np.nan, values) if missing.any() else values


def positive_definite(information: Floats) -> Floats:
    """With any negative eigenvalue's sign changed, so that Newton's step still climbs.

    Late entry subtracts information, and away from the maximum it may subtract too much.
    """
    if not np.isfinite(information).all() or not dpotrf(information)[1]:
        return information
    size = np.sqrt(np.abs(information.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(information / np.outer(size, size))
    vectors *= size[:, None]
    return np.asarray(vectors * np.abs(values) @ vectors.T)


def row_blocks(n: int, size: int = 4096) -> list[slice]:
    """Slices of `n` rows, each small enough for its temporaries to stay in cache."""
    return [slice(start, start + size) for start in range(0, n, size)]

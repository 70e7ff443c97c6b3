"""Names for the array types used throughout, and a few steps that every layer takes."""

from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[Any]  # float64, though numpy's stubs take a weighted bincount for integers
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

MAX_CELLS = 100_000_000  # in one result
# Beside so many rows Python's calls cost little, and their temporaries stay in the cache.
# Past 10,000 terms OpenBLAS would wake a thread for each dot product.
BLOCK_ROWS = 6400
# OpenBLAS takes a product of up to so many multiplications, with a result of up to so many cells,
# without copying its factors or waking a thread. That is over twice as quick.
_SMALL_PRODUCT, _SMALL_RESULT = 1_000_000, 1200
STEP = 1e-6  # of difference quotients: in a parameter, or in scales of the error

# Until it has freed a larger block, glibc hands each one of over 128 KB back to the system, and the
# next temporary array pays for every page again: a third of a fit's time. This block is never used.
np.empty(30_000_000, np.uint8)


def check_size(rows: int, columns: int) -> None:
    cells = rows * columns
    if cells > MAX_CELLS:
        raise ValueError(
            f"{rows:,} rows by {columns:,} values are {8e-9 * cells:,.1f} GB, "
            f"over the limit of {MAX_CELLS:,} cells. Ask for fewer, or pass the rows in batches."
        )


def quiet(values: Floats) -> Floats:
    """With plain NaNs. R's NA is a signalling one, which makes every sum with it warn."""
    missing = np.isnan(values)
    return np.where(missing, np.nan, values) if missing.any() else values


def dense(matrix: Any) -> Floats:
    """A design matrix is sparse if it has a factor with very many levels."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def missing_cells(matrix: Any) -> Ints:
    """How many each row has."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(np.isnan(matrix).sum(axis=1))
    cells = matrix.tocoo()
    return np.bincount(cells.row[np.isnan(cells.data)], minlength=matrix.shape[0])


def column_ranges(matrix: Any) -> Floats:
    """Each column's least value, and then its greatest, passing over missing cells."""
    if not isinstance(matrix, np.ndarray):
        return np.array([np.ravel(dense(end)) for end in (matrix.min(axis=0), matrix.max(axis=0))])
    low = np.fmin.reduce(matrix, axis=0, initial=np.inf)
    return np.array([low, np.fmax.reduce(matrix, axis=0, initial=-np.inf)])


def times_rows(matrix: Any, factors: Floats) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    return matrix.multiply(factors[:, None]).tocsr()


def weighted_gram(matrix: Any, weight: Floats) -> Floats:
    """``matrix' diag(weight) matrix``, a block of rows at a time."""
    if not isinstance(matrix, np.ndarray):
        return dense(matrix.T @ times_rows(matrix, weight))
    if len(matrix) <= BLOCK_ROWS and matrix.shape[1] <= 50:
        return long_product(matrix.T * weight, matrix)
    gram = np.zeros((matrix.shape[1],) * 2)
    is_square = matrix.shape[1] > 50 and weight.min(initial=0) >= 0  # which halves the work
    for cut in row_blocks(len(matrix)):
        block = matrix[cut] * (np.sqrt(weight[cut]) if is_square else weight[cut])[:, None]
        gram += long_product(block.T, block if is_square else matrix[cut])
    return gram


def long_product(left: Floats, right: Floats) -> Floats:
    """``left @ right``, where the sums run over many rows."""
    cells = len(left) * right.shape[1]
    if cells * len(right) <= _SMALL_PRODUCT or cells > _SMALL_RESULT:
        return left @ right
    cuts = row_blocks(len(right), _SMALL_PRODUCT // cells)
    return np.asarray(sum(left[:, cut] @ right[cut] for cut in cuts))


def places_in(ordered: Floats, values: Floats, side: Literal["left", "right"]) -> Ints:
    """As `searchsorted`, which is five times as quick if the values come in order too."""
    order, places = np.argsort(values, axis=None), np.empty(np.size(values), np.intp)
    places[order] = np.searchsorted(ordered, np.ravel(values)[order], side)
    return places.reshape(np.shape(values))


def indicators(levels: Ints, count: int) -> Any:
    """A sparse matrix with a column a level. A row whose level is -1 is empty."""
    known = levels >= 0
    cells = np.ones(known.sum()), levels[known], np.append(0, np.cumsum(known))
    return sparse.csr_array(cells, (len(levels), count))


def diagonal_of(matrix: Floats) -> Floats:
    """A view that can be written to."""
    view = matrix.diagonal()
    view.setflags(write=True)
    return view


def positive_definite(information: Floats) -> Floats:
    """With any negative eigenvalue's sign changed, so that Newton's step still climbs.

    Late entry subtracts information, and away from the maximum it may subtract too much.
    """
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(information)
        return information
    if not np.isfinite(information).all():
        return information
    size = np.sqrt(np.abs(information.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(information / np.outer(size, size))
    vectors *= size[:, None]
    return np.asarray(vectors * np.abs(values) @ vectors.T)


def row_blocks(n: int, size: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n, size)]

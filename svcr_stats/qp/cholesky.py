"""Cholesky's factor, and solutions from it.

The wheels of numpy and scipy each bring a BLAS whose threads spin while they wait, so a fit that
turned from one to the other would be several times slower. All work that is large enough for
threads is therefore numpy's. scipy has only the triangular routines, on sizes that need none.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrs, dtrtri

from svcr_stats.arrays import Floats, diagonal_of

_ONE_THREAD = 64  # rows, up to which OpenBLAS inverts a triangle without its threads


def cholesky_factor(matrix: Floats) -> Floats:
    """The lower one. The matrix may be positive definite only in exact arithmetic."""
    given = (diagonal := diagonal_of(matrix)).copy()
    for jitter in (1e-15, 1e-13, 1e-11, 1e-9):
        np.multiply(given, 1 + jitter, out=diagonal)
        try:
            return np.linalg.cholesky(matrix.T)
        except np.linalg.LinAlgError:
            continue
    raise np.linalg.LinAlgError(
        "The kernel matrix is not positive semi-definite, so the problem has no minimum. "
        "Use a valid kernel, computed in double precision."
    )


def lower_inverse(lower: Floats) -> Floats:
    """By halves: the inverse of ``[[A, 0], [B, C]]`` has ``-C^-1 B A^-1`` in its corner."""
    if len(lower) <= _ONE_THREAD:
        return dtrtri(lower, lower=True)[0]
    inverse, half = np.zeros(lower.shape), len(lower) // 2
    first = inverse[:half, :half] = lower_inverse(lower[:half, :half])
    last = inverse[half:, half:] = lower_inverse(lower[half:, half:])
    inverse[half:, :half] = -last @ lower[half:, :half] @ first
    return inverse


def solve_with(lower: Floats, right: Floats) -> Floats:
    """``x`` in ``lower @ lower' @ x = right``, for a vector or a matrix."""
    if right.ndim == 1:
        return dpotrs(lower.T, right, lower=False)[0]
    root = lower_inverse(lower)
    return root.T @ (root @ right)


def cholesky_solver(matrix: Floats) -> Callable[[Floats], Floats]:
    return partial(solve_with, cholesky_factor(matrix))

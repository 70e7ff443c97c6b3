"""The choice of solver by the problem's shape."""

import numpy as np

from svcr_stats.kernels.functions import Kernel, Linear
from svcr_stats.specification.options import Options

MAX_FEATURES = 500
MAX_DENSE_ROWS = 500
MAX_CACHED_ROWS = 4_000
MAX_EXACT_ROWS = {True: 50_000, False: 250_000}  # where an exact fit takes some minutes
RANK = 600
MAX_BYTES = 4e9  # for one matrix


def has_small_map(kernel: Kernel, shape: tuple[int, ...]) -> bool:
    """Whether explicit features are cheaper than the kernel matrix."""
    n, p = shape
    return kernel.feature_count(p) <= (n if isinstance(kernel, Linear) else min(n, MAX_FEATURES))


def choose_solver(
    kernel: Kernel, shape: tuple[int, ...], options: Options, *, repeated: bool
) -> str:
    n, p = shape
    if options.solver != "auto" and p:
        return options.solver
    if has_small_map(kernel, shape):
        return "features"
    # A fold solves many related problems. For the paper's sharp kinks, SMO's warm starts then win.
    if n <= MAX_DENSE_ROWS and (options.debias or not repeated):
        return "dense"
    return "lowrank" if n > MAX_EXACT_ROWS[options.debias] else "cg" if options.debias else "smo"


def check_size(kernel: Kernel, shape: tuple[int, ...], options: Options) -> None:
    """Refuse, before any work, a solver that does not suit the kernel or fit in memory."""
    (n, p), method = shape, choose_solver(kernel, shape, options, repeated=False)
    widths = {"features": kernel.feature_count(p), "dense": n, "smo": 0, "cg": 0, "lowrank": RANK}
    width = widths[method]
    if width == np.inf:
        raise ValueError('solver="features" needs the linear or the polynomial kernel.')
    size = 8 * max(n, width) * width
    if size > MAX_BYTES and not (isinstance(kernel, Linear) and width == p <= n):
        way_out = "Fit a subset of the rows" if options.solver == "auto" else 'Use solver="auto"'
        raise ValueError(
            f'solver="{method}" needs a matrix of {size / 1e9:,.1f} GB for {n:,} rows, over the '
            f"limit of {MAX_BYTES / 1e9:g} GB. {way_out}."
        )

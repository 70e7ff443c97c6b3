"""The fitted function f."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.data.scaling import Scaling
from svcr_stats.kernels.functions import Kernel


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """``f(x)``: `coef` weighs the kernel at `points`, or its features if there are none."""

    scaling: Scaling
    kernel: Kernel
    points: Floats | None
    coef: Floats
    intercept: float

    def __call__(self, X: Floats) -> Floats:
        f = np.empty(len(X))
        for cut in row_blocks(len(X), 20_000):
            rows = self.scaling(X[cut])
            if self.points is None:
                part = self.kernel.features(rows) @ self.coef
            else:
                part = self.kernel.matvec(rows, self.points, self.coef)
            f[cut] = part + self.intercept
        return f

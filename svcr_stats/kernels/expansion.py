"""The fitted function f."""

from dataclasses import dataclass

import numpy as np

from svcr_stats.arrays import Floats, row_blocks
from svcr_stats.kernels.functions import Kernel, Linear
from svcr_stats.kernels.open_scaling import LevelValues
from svcr_stats.samples.scaling import Scaling


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """``f(x)``: `coef` weighs the kernel at `points`, or its features if there are none."""

    scaling: Scaling
    kernel: Kernel
    points: Floats | None
    coef: Floats
    intercept: float
    levels: tuple[LevelValues, ...] = ()  # the effects of the learned kernel's widest factors

    def __call__(self, X: Floats) -> Floats:
        if isinstance(self.kernel, Linear) and not isinstance(X, np.ndarray):
            slopes = self.coef / self.scaling.scale
            return np.asarray(X @ slopes + (self.intercept - self.scaling.centre @ slopes))
        f = np.empty(X.shape[0])
        for cut in row_blocks(len(f), max(min(4096, 4_000_000 // max(X.shape[1], 1)), 1)):
            rows = self.scaling(X[cut])
            if self.points is None:
                part = self.kernel.features(rows) @ self.coef
            else:
                part = self.kernel.matvec(rows, self.points, self.coef)
            f[cut] = part + self.intercept + sum(each(X[cut]) for each in self.levels)
        return f

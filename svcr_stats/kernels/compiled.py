"""The RBF kernel's inner loop, in numba."""

import numpy as np

from svcr_stats.arrays import Floats
from svcr_stats.qp.compiled import vectorised


@vectorised
def _exp(x: float) -> float:
    """exp(x) for x up to about 0, to 14 digits: the library's version does not vectorise."""
    x = x if x > -700.0 else -700.0
    power = np.rint(x * 1.4426950408889634)
    r = x - power * 0.6931471805599453
    series = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r / 39916800)))
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * series)))
    two_to_power = np.int64((np.int32(power) + 1023) << 52).view(np.float64)
    return (1 + r * (1 + r * (1 / 2 + r * series))) * two_to_power


@vectorised
def exp_in_place(values: Floats) -> None:
    for k in range(len(values)):
        values[k] = _exp(values[k])


@vectorised
def exp_products(left: Floats, right: Floats, coef: Floats, out: Floats) -> None:
    """``out = exp(left @ right) @ coef``, without the matrix. `left` has 4k columns."""
    buffer = np.empty(512)
    out[:] = 0
    for start in range(0, len(coef), 512):
        tile = right[:, start : start + 512].copy()
        weights = coef[start : start + 512]
        for i in range(len(left)):
            buffer[:] = 0
            for d in range(0, len(tile), 4):
                a0, a1, a2, a3 = left[i, d], left[i, d + 1], left[i, d + 2], left[i, d + 3]
                b0, b1, b2, b3 = tile[d], tile[d + 1], tile[d + 2], tile[d + 3]
                for k in range(len(weights)):
                    buffer[k] += a0 * b0[k] + a1 * b1[k] + a2 * b2[k] + a3 * b3[k]
            total = 0.0
            for k in range(len(weights)):
                total += weights[k] * _exp(buffer[k])
            out[i] += total

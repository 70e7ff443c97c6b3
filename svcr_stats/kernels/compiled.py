"""The RBF kernel's inner loop, in numba."""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from svcr_stats.arrays import Floats
from svcr_stats.qp.compiled import vectorised

# Of the polynomial that is nearest to 2^r for r within a half of 0, from the highest power down.
_SERIES = tuple(Chebyshev.interpolate(np.exp2, 9, [-0.5, 0.5]).convert(kind=Polynomial).coef[::-1])
_TO_EXPONENT = 2.0**52 + 1023  # added to k, it leaves the exponent of 2^k in the last bits


@vectorised
def _exp(x: float) -> float:
    """exp(x) for x up to about 0, to 13 digits: the library's version does not vectorise."""
    x = (x if x > -700.0 else -700.0) * 1.4426950408889634
    power = np.rint(x)
    r, (c9, c8, c7, c6, c5, c4, c3, c2, c1, c0) = x - power, _SERIES
    series = c5 + r * (c6 + r * (c7 + r * (c8 + r * c9)))
    series = c0 + r * (c1 + r * (c2 + r * (c3 + r * (c4 + r * series))))
    bits = np.float64(power + _TO_EXPONENT).view(np.int64)
    return series * np.int64(bits << 52).view(np.float64)


@vectorised
def exp_in_place(values: Floats) -> None:
    for k in range(len(values)):
        values[k] = _exp(values[k])


@vectorised
def exp_products(left: Floats, right: Floats, coef: Floats, out: Floats) -> None:
    """``out = exp(left @ right) @ coef``, without the matrix.

    `left` has 2 + 4k columns. Its second is of ones, and so is the first row of `right`.
    """
    buffer = np.empty(512)
    out[:] = 0
    for start in range(0, len(coef), 512):
        tile = right[:, start : start + 512].copy()
        weights = coef[start : start + 512]
        for i in range(len(left)):
            own, others = left[i, 0], tile[1]
            for k in range(len(weights)):
                buffer[k] = own + others[k]
            for d in range(2, len(tile), 4):
                a0, a1, a2, a3 = left[i, d], left[i, d + 1], left[i, d + 2], left[i, d + 3]
                b0, b1, b2, b3 = tile[d], tile[d + 1], tile[d + 2], tile[d + 3]
                for k in range(len(weights)):
                    buffer[k] += a0 * b0[k] + a1 * b1[k] + a2 * b2[k] + a3 * b3[k]
            total = 0.0
            for k in range(len(weights)):
                total += weights[k] * _exp(buffer[k])
            out[i] += total

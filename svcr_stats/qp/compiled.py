"""SMO's inner loops, in numba. They are written so that the compiler can vectorise them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from svcr_stats.arrays import Floats

# Everything in fast-math except its assumptions that there are no infinities or NaNs.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": _FAST_MATH}
_INDEX_BITS = 4095  # a block has at most 4,096 kinks
# Any factor under 2 on a pair's best move still gains, and one over 1 zigzags less.
_OVERSHOOT = 1.5
_STEPS_A_CHECK = 16  # for whether the goal is reached, which costs a third of a step


def vectorised(function: Callable[..., Any]) -> Any:
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no folder to cache in, as in a read-only install with no home
        return njit(**_OPTIONS)(function)


@vectorised
def _ranked(value: float, index: int) -> int:
    """An integer that orders non-negative values and carries their index in its last bits.

    The largest of these is an arg-max that vectorises.
    """
    return (np.float64(value).view(np.int64) & ~_INDEX_BITS) | index  # type: ignore[return-value]


@vectorised
def smo(
    gram: Floats,
    soft: Floats,
    low: Floats,
    high: Floats,
    beta: Floats,
    wanted: Floats,
    goal: float,
    max_steps: int,
) -> int:
    """Move pairs of `beta`, in place, until no pair violates optimality by more than `goal`.

    `wanted` is the negative gradient. The second of a pair is the one that gains most with the
    first (Fan, Chen and Lin 2005). Returns the number of steps.
    """
    m = len(beta)
    diagonal = np.diag(gram) + soft
    tiny = 1e-12 * diagonal.min() + 1e-100
    can_rise, can_fall = (beta < high) * 1.0, (beta > low) * 1.0
    base = wanted.min()
    i = j = 0
    move = 0.0
    for step in range(max_steps):
        first, second, best = gram[i], gram[j], 0
        for k in range(m):
            wanted[k] -= move * (first[k] - second[k])
            best = max(best, _ranked(can_rise[k] * (wanted[k] - base), k))
        if best <= _INDEX_BITS:
            return step
        i = best & _INDEX_BITS
        first, top, own, best, worst = gram[i], wanted[i], diagonal[i], 0, 0
        if step % _STEPS_A_CHECK == 0:
            for k in range(m):
                worst = max(worst, _ranked(can_fall[k] * (top - wanted[k]), k))
            base = wanted[worst & _INDEX_BITS] - goal
            if worst <= _INDEX_BITS or top - base <= 2 * goal:
                return step
        for k in range(m):
            gain = can_fall[k] * (top - wanted[k])
            curvature = abs(own + diagonal[k] - 2 * first[k]) + tiny
            best = max(best, _ranked(gain * abs(gain) / curvature, k))
        if best <= _INDEX_BITS:
            return step
        j = best & _INDEX_BITS
        up, down = high[i] - beta[i], beta[j] - low[j]
        move = (top - wanted[j]) / (abs(own + diagonal[j] - 2 * first[j]) + tiny)
        move = min(_OVERSHOOT * move, up, down)
        beta[i] = high[i] if move == up else beta[i] + move
        beta[j] = low[j] if move == down else beta[j] - move
        wanted[i] -= move * soft[i]
        wanted[j] += move * soft[j]
        can_rise[i], can_fall[i] = beta[i] < high[i], 1.0
        can_rise[j], can_fall[j] = 1.0, beta[j] > low[j]
        base = min(base, wanted[j] - move * (first[j] - gram[j, j]) - goal)
    return max_steps


@vectorised
def balance(
    residual: Floats, soft: Floats, low: Floats, high: Floats, least: float, greatest: float
) -> float:
    """The shift of f, between `least` and `greatest`, at which the kinks' psi sum to zero."""
    for _ in range(24):
        middle, total = (least + greatest) / 2, 0.0
        for k in range(len(residual)):
            total += min(max((residual[k] - middle) / (soft[k] + 1e-200), low[k]), high[k])
        if total == 0:
            break
        least, greatest = (middle, greatest) if total > 0 else (least, middle)
    return middle

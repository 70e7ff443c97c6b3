"""Newton's method for a concave log-likelihood."""

from collections.abc import Callable

import numpy as np

from svcr_stats.arrays import Floats, positive_definite

_MAX_STEPS = 200
_TOLERANCE = 1e-11  # twice the log-likelihood left to gain, per unit of its size

# The log-likelihood, its gradient and its information.
Evaluation = tuple[float, Floats, Floats]


def maximise(
    evaluate: Callable[[Floats], Evaluation], start: Floats, settled: float = 0.0
) -> tuple[Floats, Floats, bool]:
    """The estimate, its inverse information, and whether the likelihood stopped rising.

    It has if twice the gain in sight is under `settled`, or is lost in round-off.
    """
    params, (value, gradient, information) = start, evaluate(start)
    for _ in range(_MAX_STEPS):
        inverse = np.linalg.pinv(positive_definite(information), rcond=1e-15, hermitian=True)
        step = inverse @ gradient
        if gradient @ step < max(settled, _TOLERANCE * (1 + abs(value)) / 100):
            return params, inverse, True
        for _ in range(60):
            with np.errstate(all="ignore"):
                trial = evaluate(params + step)
            if trial[0] >= value - _TOLERANCE * abs(value) and np.isfinite(trial[2]).all():
                break
            step /= 2
        else:
            break
        params, (value, gradient, information) = params + step, trial
    return params, inverse, False

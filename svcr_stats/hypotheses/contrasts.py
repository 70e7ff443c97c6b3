"""Linear hypotheses on coefficients, written as for statsmodels and read by the same parser."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from svcr_stats.arrays import Floats


def read_hypotheses(hypotheses: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """R and q of ``R params = q``: from text, a list of it, a dict, R alone, or the pair."""
    if isinstance(hypotheses, Mapping):
        hypotheses = [f"{name} = {value}" for name, value in hypotheses.items()]
    if isinstance(hypotheses, list | tuple) and all(isinstance(h, str) for h in hypotheses):
        hypotheses = ", ".join(hypotheses)
    if isinstance(hypotheses, str):
        return _parsed(hypotheses, names)
    given, values = hypotheses if isinstance(hypotheses, tuple) else (hypotheses, 0.0)
    matrix = np.atleast_2d(np.asarray(given, dtype=float))
    if matrix.shape[1:] != (len(names),) or np.size(values) not in (1, len(matrix)):
        raise ValueError(
            f"A hypothesis needs a column for each of the {len(names)} coefficients, and a value "
            f"for each row; got shape {matrix.shape} and {np.size(values)} values."
        )
    return matrix, np.broadcast_to(np.ravel(values).astype(float), len(matrix))


def _parsed(text: str, names: Sequence[str]) -> tuple[Floats, Floats]:
    from patsy import DesignInfo, PatsyError

    try:
        with np.errstate(all="raise"):
            found = DesignInfo(list(names)).linear_constraint(text)
    except (PatsyError, ValueError, IndexError, FloatingPointError) as error:
        if isinstance(error, PatsyError) and error.message.startswith("unrecognized token"):
            before, after = text[: error.origin.start], text[error.origin.start :]
            word = before.rpartition(" ")[2] + after.split()[0]
            near = ", ".join(get_close_matches(word, names) or names[:8])
            raise ValueError(f"{word!r} is not a coefficient. Did you mean {near}?") from None
        example = "a + 2 * b = 0, c = d"
        raise ValueError(f'{text!r} is not a linear hypothesis, such as "{example}".') from None
    return found.coefs, found.constants[:, 0]

"""Linear hypotheses on coefficients, written as for statsmodels."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from svcr_stats.arrays import Floats


def read_hypotheses(hypotheses: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """R and q of ``R params = q``: from text, a list of it, R alone, or the pair."""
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
    """A name may hold any symbol, so formulaic sees only placeholders."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    parts = re.split(rf"(?<![\w.])({longest_first})(?![\w.\[])", text)
    for between in parts[::2]:
        if stray := re.sub(r"[\d.]+(e[-+]?\d+)?\b|[-+*/=(),\s]", "", between):
            near = get_close_matches(between.strip("-+*/=, "), names) or names[:8]
            raise ValueError(f"{stray!r} is not a coefficient. Did you mean {', '.join(near)}?")
    parts[1::2] = [f" b{names.index(name)} " for name in parts[1::2]]
    try:
        found = LinearConstraints.from_spec("".join(parts), [f"b{k}" for k in range(len(names))])
    except (FormulaicError, RuntimeError, ZeroDivisionError):
        found = None
    if found is None or not len(found.constraint_matrix):
        raise ValueError(f'{text!r} is not a linear hypothesis, such as "a + 2 * b = 0, c = d".')
    return np.asarray(found.constraint_matrix, float), np.asarray(found.constraint_values, float)

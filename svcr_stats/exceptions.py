"""The package's own warning, and its one way out."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class ConvergenceWarning(RuntimeWarning):
    """A fit stopped before it was certified to be at its optimum."""


def warn_of_convergence(message: str) -> None:
    if (collected := _COLLECTED.get()) is None:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    else:
        collected.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Gather this thread's messages for R. The filters of `warnings` belong to every thread."""
    token = _COLLECTED.set(messages := list[str]())
    try:
        yield messages
    finally:
        _COLLECTED.reset(token)

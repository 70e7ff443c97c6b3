"""The package's own warnings, and their one way out."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class ConvergenceWarning(RuntimeWarning):
    """A fit stopped before it was certified to be at its optimum."""


class ExtrapolationWarning(UserWarning):
    """A figure rests on a part of the curve that the data do not show."""


def warn(message: str, kind: type[Warning] = ConvergenceWarning) -> None:
    if (collected := _COLLECTED.get()) is None:
        warnings.warn(message, kind, stacklevel=4)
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

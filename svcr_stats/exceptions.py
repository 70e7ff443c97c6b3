"""The package's own warnings, and their one way out."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

NO_ROWS = (
    "A loaded model holds no training rows, nor does one fitted to a Dask frame. If the method "
    "takes new rows or data=, pass some in memory. If not, as for anova, residuals or a refit, it "
    "needs a fit from svcr() on data in memory."
)

_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class ConvergenceWarning(RuntimeWarning):
    """A fit stopped before it was certified to be at its optimum."""


class ExtrapolationWarning(UserWarning):
    """A figure rests on a part of the curve that the data do not show."""


class Unavailable(ValueError, AttributeError):
    """This kind of fit has no such answer. Tools that list its attributes then pass over it."""


def warn(message: str, kind: type[Warning] = ConvergenceWarning) -> None:
    """At the first caller outside the package."""
    if (collected := _COLLECTED.get()) is None:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
        depth = len(list(takewhile(lambda name: name.startswith("svcr_stats"), modules)))
        warnings.warn(message, kind, stacklevel=depth + 1)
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

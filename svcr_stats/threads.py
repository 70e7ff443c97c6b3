"""Locks and caches that leave a child process able to fit, though it was forked in mid-fit."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

__all__ = ["cached_property", "lock_across_forks"]

if TYPE_CHECKING:
    Value = TypeVar("Value")

    def cached_property(func: Callable[[Any], Value]) -> Value:
        """To a type checker it is a plain attribute, and so can stand in for one."""
        return func(None)

else:

    class cached_property:
        """As in Python 3.12. That of 3.11 holds a lock for the whole class while it computes."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            self.func, self.__doc__ = func, func.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.func.__name__] = self.func(instance)
            return value


def lock_across_forks() -> "threading.RLock":
    """A fork waits for it, as the thread that held it would not be there to release it."""
    lock = threading.RLock()
    if os.name == "posix":
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock

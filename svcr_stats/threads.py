"""Fewer BLAS threads, where more would slow a fit down."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import scipy.linalg
from threadpoolctl import ThreadpoolController

# With up to this many features, a product over a chunk is done before a second thread could help.
_NARROW = 50

_lock, _limits, _users = threading.Lock(), ExitStack(), 0


@cache
def _pools() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Every BLAS that is loaded, and scipy's own."""
    every = ThreadpoolController().select(user_api="blas")
    folder = str(Path(scipy.__file__).resolve().parent)
    own = [pool["filepath"] for pool in every.info() if pool["filepath"].startswith(folder)]
    return every, every.select(filepath=own)


@contextmanager
def blas_threads_for(features: float) -> Iterator[None]:
    """One thread for scipy's BLAS, and with few features for numpy's too.

    Their wheels each bring a pool of threads, which spin while they wait. A fit turns from one to
    the other at every step, so the two pools would take the cores from each other. The limit is the
    whole process's: of fits that overlap, the first sets it and the last restores it.
    """
    global _users
    with _lock:
        if not _users:
            _limits.enter_context(_pools()[features > _NARROW].limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()

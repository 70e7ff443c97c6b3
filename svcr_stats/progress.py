"""Long work: run through joblib, with a progress bar at a terminal or in a notebook."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from svcr_stats.threads import lock_across_forks

T = TypeVar("T")


@cache
def _bar_class() -> Any:
    from tqdm import tqdm

    # tqdm's own lock spans processes, and cannot be made inside one of joblib's workers.
    return type("Bar", (tqdm,), {"_lock": lock_across_forks(), "monitor_interval": 0})


def progress_bar(label: str, total: int | None = None, **options: Any) -> Any:
    """A bar that appears after a second, and never in a log file."""
    if "ipykernel" not in sys.modules:
        options["disable"] = None
    return _bar_class()(desc=label, total=total, delay=1, leave=False, **options)


def run_tasks(
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], *, n_jobs: int | None, label: str
) -> list[T]:
    """``[function(*task) for task in tasks]`` on joblib's current backend."""
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    jobs = (delayed(function)(*task) for task in tasks)
    streams = get_active_backend()[0].supports_return_generator
    results = Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")(jobs)
    with progress_bar(label, len(tasks), iterable=results) as bar:
        return list(bar)

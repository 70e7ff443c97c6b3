from threadpoolctl import threadpool_info, threadpool_limits

from svcr_stats import svcr, threads
from svcr_stats.threads import blas_threads_for
from tests.truths import LUNG


def counts():
    pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    by_folder = {pool["filepath"]: pool["num_threads"] for pool in pools}
    return [n for name in ("numpy", "scipy") for path, n in by_folder.items() if f"/{name}" in path]


def test_numpy_keeps_its_threads_only_for_many_features():
    with threadpool_limits(2):
        with blas_threads_for(threads._NARROW):
            assert counts() == [1, 1]
        with blas_threads_for(threads._NARROW + 1):
            assert counts() == [2, 1]


def test_fits_that_overlap_leave_the_threads_as_they_were(lung):
    first, second = blas_threads_for(1), blas_threads_for(1)
    with threadpool_limits(2):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        svcr(LUNG, lung).summary()
        assert counts() == [1, 1]
        second.__exit__(None, None, None)
        assert counts() == [2, 2]

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from svcr_stats import svcr
from tests.truths import LUNG


def counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_fits_on_many_threads_never_touch_those_of_blas(lung):
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = counts()
        fits = [pool.submit(lambda: svcr(LUNG, lung).summary()) for _ in range(60)]
        meanwhile = [counts() for fit in fits if fit.result()]
        assert meanwhile == [before] * 60
        assert counts() == before == [2] * len(before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_fits_though_another_thread_was_fitting_at_the_fork(lung):
    def fit():
        svcr(LUNG, lung).summary()

    def keep_fitting():
        while not done.is_set():
            fit()

    fit()
    done, busy = threading.Event(), threading.Thread(target=keep_fitting)
    busy.start()
    try:
        for _ in range(30):
            (child := multiprocessing.get_context("fork").Process(target=fit)).start()
            child.join(20)
            code = child.exitcode
            child.kill()
            assert code == 0
    finally:
        done.set()
        busy.join()

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from svcr_stats import svcr
from svcr_stats.penalised import rounds
from tests.truths import LUNG


def counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_fits_on_many_threads_never_touch_those_of_blas(lung, monkeypatch):
    def watched(*given):
        seen.append(counts())
        return sums(*given)

    seen, sums = [], rounds._sums
    monkeypatch.setattr(rounds, "_sums", watched)
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = counts()
        svcr(LUNG, lung)
        list(pool.map(lambda _: svcr(LUNG, lung), range(20)))
        assert len(seen) >= 20
        assert all(each == before for each in (*seen, counts()))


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

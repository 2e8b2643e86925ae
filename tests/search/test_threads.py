"""Threads, forks and Ctrl-C."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from oracle import all_distances, assert_same, nearest
from search.layouts import clusters, draw, noise
from search.processes import output_of
from vicinal import Index
from vicinal._runtime.threads import thread_count


@pytest.fixture
def unlimited(monkeypatch):
    monkeypatch.setattr("vicinal._runtime.blas.OMP_NUM_THREADS", "")
    with threadpool_limits(joblib.cpu_count()):  # The libraries have read the variable already.
        yield


@pytest.mark.usefixtures("unlimited")
def test_all_cores_by_default_and_negative_numbers_count_back():
    cores = joblib.cpu_count()
    assert [thread_count(n) for n in (None, -1, -2, -999, 3)] == [cores, cores, max(cores - 1, 1), 1, 3]


@pytest.mark.usefixtures("unlimited")
def test_joblibs_limits_hold_unless_n_jobs_is_given():
    with joblib.parallel_config(n_jobs=5):
        assert (thread_count(None), thread_count(3)) == (5, 3)
    for backend in ("threading", "loky"):
        workers = joblib.Parallel(joblib.cpu_count() + 1, backend=backend)
        assert workers(joblib.delayed(thread_count)(n) for n in (None, 3)) == [1, 3]


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_search_uses_n_jobs_threads_and_soon_leaves_none(algorithm, n_jobs):
    X, Q = draw(noise, 3000, 8, queries=3000)
    seen, everyone, before = set(), threading.Barrier(n_jobs, timeout=60), set(threading.enumerate())

    def visit(_):
        if threading.current_thread() not in seen:
            seen.add(threading.current_thread())
            everyone.wait()

    Index(X, algorithm=algorithm, n_jobs=n_jobs).visit_nearest(Q, 1, visit)
    assert len(seen) == n_jobs
    for thread in seen - before:
        thread.join(60)
        assert not thread.is_alive()


def test_an_error_in_any_thread_reaches_the_caller():
    X, Q = draw(noise, 3000, 3, queries=3000)
    with pytest.raises(ZeroDivisionError):
        Index(X, n_jobs=3).visit_nearest(Q, 1, lambda found: 2999 in found.queries and 1 / 0)


@pytest.mark.parametrize("algorithm", ["partial", "tree"])
def test_several_threads_share_an_index(algorithm):
    X, Q = draw(clusters, 2000, 12, queries=300)
    index, expected = Index(X, algorithm=algorithm, n_jobs=2), nearest(all_distances(X, Q), 16)
    with ThreadPoolExecutor(4) as pool:
        for k, found in enumerate(pool.map(lambda k: index.query(Q, k), range(1, 17)), 1):
            assert_same(found, [part[:, :k] for part in expected])
        singles = pool.map(lambda query: index.query([query], 16), Q)
        assert_same(map(np.concatenate, zip(*singles, strict=True)), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_search_can_search():
    code = """
        import os, signal, threading
        X, Q = draw(noise, 3000, 8, queries=1000)
        index = Index(X, algorithm="tree", n_jobs=2)
        expected, stop = index.query(Q, 3), threading.Event()

        def keep_busy():
            while not stop.is_set():
                index.query(Q, 3)

        threading.Thread(target=keep_busy).start()
        for _ in range(3):
            if not (child := os.fork()):
                signal.alarm(60)
                assert_same(index.query(Q, 3), expected)
                assert_same(Index(X, algorithm="tree", n_jobs=2).query(Q, 3), expected)
                os._exit(0)
            print(os.waitpid(child, 0)[1])
        stop.set()
    """
    assert output_of(code).split() == ["0"] * 3


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_ends_a_long_search_and_leaves_the_index_usable():
    # Processor time, unlike the clock, does not depend on what else the machine is doing.
    code = """
        import signal, threading, time
        X, Q = draw(noise, 100_000, 32, queries=100_000)
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        for algorithm, p in (("tree", 2), ("brute", 2), ("brute", 3)):
            index = Index(X, "minkowski", algorithm, n_jobs=2, p=p)
            expected, start = index.query(Q[:70], 5), time.process_time()
            signal.setitimer(signal.ITIMER_PROF, 0.3)
            try:
                index.query(Q, 5)
            except KeyboardInterrupt:
                for thread in threading.enumerate():
                    if thread.name == "vicinal":
                        thread.join()
                print((time.process_time() - start - 0.3) / 2)
            assert_same(index.query(Q[:70], 5), expected)
    """
    delays = [float(delay) for delay in output_of(code).split()]
    assert len(delays) == 3
    assert max(delays) < 1

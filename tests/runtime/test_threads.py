"""Limits on threads, in a new process whose environment sets none."""

import os
import subprocess
import sys
import textwrap

import joblib
import pytest

PRELUDE = """
from concurrent.futures import ThreadPoolExecutor
import joblib, numpy
from threadpoolctl import threadpool_info, threadpool_limits
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import thread_count

def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

cores = joblib.cpu_count()
"""

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="one core leaves nothing to limit")


def run(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(code)], env=environment | variables, check=True)


def test_our_limit_on_blas_leaves_other_threads_theirs():
    run("""
        def within(limit):
            with limit():
                return blas_threads()

        before = blas_threads()
        with single_threaded():
            assert blas_threads() <= {1} and thread_count(None) == cores
        for limit in (single_threaded, lambda: threadpool_limits(1)):
            assert ThreadPoolExecutor().submit(within, limit).result() <= {1}
        import scipy.linalg
        assert within(single_threaded) <= {1} and blas_threads() == before
    """)


def test_callers_share_our_limit_until_the_last_has_left():
    run("""
        import threading
        entered, may_leave, before = threading.Event(), threading.Event(), blas_threads()

        def guest():
            with single_threaded():
                entered.set()
                may_leave.wait(60)
                return blas_threads()

        with single_threaded():
            seen = ThreadPoolExecutor().submit(guest)
            assert entered.wait(60)
            threading.Timer(0.05, may_leave.set).start()
        assert seen.result() <= {1} and blas_threads() == before
    """)


def test_our_limit_is_not_taken_for_the_users_where_blas_passes_it_to_openmp():
    run("""
        import sklearn
        with single_threaded(), threadpool_limits(1, "openmp"):
            assert thread_count(None) == cores
    """)


def test_the_default_obeys_the_users_limits():
    run("""
        import sklearn
        assert thread_count(None) == cores
        for api in (None, "openmp"):
            with threadpool_limits(1, api):
                assert (thread_count(None), thread_count(2), thread_count(-1)) == (1, 2, cores)
        for backend in ("multiprocessing", "threading"):
            assert joblib.Parallel(2, backend=backend)([joblib.delayed(thread_count)(None)] * 2) == [1, 1]
        assert thread_count(None) == cores
    """)


def test_a_variable_for_blas_alone_is_no_limit():
    run("assert thread_count(None) == cores", OPENBLAS_NUM_THREADS="1")

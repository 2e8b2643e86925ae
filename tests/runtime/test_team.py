"""A caller's helpers: reuse, nesting, failures and forks."""

import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from search.processes import output_of
from vicinal._runtime import team
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, map_items, run, thread_count


def on_each(n_jobs, function=threading.current_thread):
    """What `function` returns on each of n_jobs threads, all of which must turn up."""
    everyone = threading.Barrier(n_jobs, timeout=60)
    return map_items(lambda _: (everyone.wait(), function())[1], range(n_jobs), n_jobs)


@pytest.fixture
def as_new_caller(monkeypatch):
    """Call a function with a new team, whose helpers stay to the end of the test."""
    monkeypatch.setattr(team, "_LINGER", 600)
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()
        pool.submit(team._dismiss_own_team).result()


def test_steps_reuse_the_same_threads(as_new_caller):
    steps = as_new_caller(lambda: [set(on_each(4)) for _ in range(20)])
    assert len(set.union(*steps)) == 4


def test_nested_regions_add_no_threads_and_do_every_task_once(as_new_caller):
    def leaves(path):
        if len(path) == 4:
            return [(path, threading.current_thread())]
        return [leaf for part in map_items(lambda at: leaves((*path, at)), range(5), 3) for leaf in part]

    paths, threads = zip(*as_new_caller(lambda: leaves(())), strict=True)
    assert list(paths) == list(np.ndindex(5, 5, 5, 5)) and len(set(threads)) <= 3


@pytest.mark.parametrize("opener", ["caller", "helper"])
def test_threads_that_run_out_of_tasks_join_an_inner_region(opener):
    caller = threading.current_thread()
    found = on_each(2, lambda: (threading.current_thread() is caller) == (opener == "caller") and on_each(5))
    assert sorted(len(set(each or ())) for each in found) == [0, 5]


def test_a_failure_stops_inner_regions_and_is_the_one_raised():
    started = threading.Event()

    def spin(_):
        started.set()
        while True:
            checkpoint()

    with pytest.raises(ZeroDivisionError):
        run(lambda task: task(), [lambda: run(spin, range(9), 3), lambda: started.wait(60) / 0], 2)
    assert len(set(on_each(3))) == 3


def test_ctrl_c_as_the_caller_joins_an_inner_region_strands_no_helper(monkeypatch):
    caller, plain, struck, ended = threading.current_thread(), team.Team._help, threading.Event(), threading.Event()

    def interrupted(self, region, freed):
        if threading.current_thread() is caller:
            struck.set()
            raise KeyboardInterrupt
        plain(self, region, freed)

    def open_inner():
        try:
            run(lambda _: struck.wait(60), range(3), 2)
        finally:
            ended.set()

    monkeypatch.setattr(team.Team, "_help", interrupted)
    with pytest.raises(KeyboardInterrupt):
        on_each(2, lambda: threading.current_thread() is caller or open_inner())
    assert ended.wait(60)


def test_a_task_may_catch_an_inner_failure():
    def task(_):
        with pytest.raises(ZeroDivisionError):
            run(lambda at: 1 / at, range(4), 3)
        return map_items(abs, [-1, -2], 3)

    assert map_items(task, range(6), 3) == [[1, 2]] * 6


def test_tasks_inherit_the_callers_settings():
    def settings():
        with single_threaded():
            return np.geterr()["divide"]

    with single_threaded(), np.errstate(divide="ignore"):
        assert on_each(3, settings) == ["ignore"] * 3
    everyone = threading.Barrier(7, timeout=60)
    with joblib.parallel_config(n_jobs=7):
        assert map_items(lambda _: (everyone.wait(), thread_count(None))[1], range(7), None) == [7] * 7


def test_idle_helpers_hold_nothing():
    rows = np.zeros(9)
    reference = weakref.ref(rows)
    on_each(3, rows.sum)
    del rows
    assert reference() is None


def test_the_caller_does_it_all_where_no_thread_can_start(as_new_caller, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    as_new_caller(int)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert as_new_caller(lambda: map_items(abs, [-1, -2, -3], 3)) == [1, 2, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_finds_no_helpers_and_both_sides_get_new_ones():
    code = """
        import os, threading
        from vicinal._runtime import team
        from vicinal._runtime.threads import run

        team._LINGER = 600

        def meet():
            everyone = threading.Barrier(3, timeout=60)
            run(lambda _: everyone.wait(), range(3), 3)

        meet()
        child = os.fork()
        alone = threading.active_count() == 1
        meet()
        if not child:
            os._exit(0)
        print(alone, os.waitpid(child, 0)[1])
    """
    assert output_of(code).split() == ["True", "0"]

"""Running kernels on several threads.

Kernels release the GIL, and each calling thread has a team of helpers (`team.py`). The caller works too, and sees
Ctrl-C between kernels. A task may call `run` itself.
"""

import contextlib
import contextvars
import functools
import numbers
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from vicinal._runtime.arrays import round_up, spans
from vicinal._runtime.blas import users_limit
from vicinal._runtime.locks import PATIENCE
from vicinal._runtime.team import Region
from vicinal._runtime.team import checkpoint as checkpoint

Item = TypeVar("Item")
Result = TypeVar("Result")

# Numbers read or written in one piece of a simple pass over an array: about a millisecond's worth.
_PIECE = 1 << 19

_is_alone = contextvars.ContextVar("is_alone", default=False)
# What None means within a task. joblib's and OpenMP's limits are the calling thread's, which helpers cannot see.
_default = contextvars.ContextVar[int | None]("default", default=None)


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}")


@functools.cache
def _cores() -> int:
    import joblib  # slow to import, and small jobs never ask

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Negative numbers count back from all cores. None is all cores, less what joblib or the user's limits withhold."""
    if _is_alone.get():
        return 1
    if n_jobs is None:
        n_jobs = _default.get()
    if n_jobs is None and "joblib" in sys.modules:
        import joblib  # waits, if another thread is still importing it

        backend, n_jobs = joblib.parallel.get_active_backend()
        if n_jobs is None and backend.nesting_level and backend.uses_threads and not _has_own_share():
            return 1
    if n_jobs is None:
        return min(_cores(), users_limit())
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Within this, the calling thread starts no others, whatever n_jobs says."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def _has_own_share() -> bool:
    """joblib tells loky's workers how many threads to use, but not its threads or those of a multiprocessing pool."""
    import multiprocessing

    return threading.current_thread() is threading.main_thread() and not multiprocessing.current_process().daemon


def result_of(future: futures.Future[Item]) -> Item:
    while not futures.wait([future], PATIENCE).done:
        pass
    return future.result()


def run_interruptibly(function: Callable[[], Item]) -> Item:
    """Wait for a function that releases the GIL. After Ctrl-C it runs on unheeded, and does not hold up the exit."""
    return result_of(in_background(function))


def in_background(function: Callable[[], Item]) -> futures.Future[Item]:
    future: futures.Future[Item] = futures.Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="vicinal", daemon=True).start()
    return future


def run(task: Callable[[Item], object], items: Iterable[Item], n_jobs: int | None) -> None:
    """Call `task` on every item; they start in order. The first exception ends the run and is raised here."""
    items = list(items)
    if len(items) < 2 or (threads := thread_count(n_jobs)) < 2:
        for item in items:
            task(item)
        return
    context = contextvars.copy_context()  # It holds NumPy's error state too.
    if n_jobs is None:
        context.run(_default.set, threads)
    Region(task, items, threads, context).run()


def map_items(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> list[Result]:
    """The answers, in order."""
    items, answers = list(items), dict[int, Result]()
    run(lambda at: answers.update({at: function(items[at])}), range(len(items)), n_jobs)
    return [answers[at] for at in range(len(items))]


def side_by_side(functions: Iterable[Callable[[], Any]], n_jobs: int | None) -> list[Any]:
    return map_items(operator.call, functions, n_jobs)


def run_together(task: Callable[[], object], pieces: int, n_jobs: int | None) -> None:
    """Call `task` once for each thread. The calls draw `pieces` of work from a counter that they share."""
    run(lambda _: task(), range(min(pieces, thread_count(n_jobs)) if pieces > 1 else pieces), n_jobs)


def map_spans(function: Callable[[slice], Item], count: int, size: int, n_jobs: int | None) -> list[Item]:
    """The answers, in order, for the slices of `size` that cover range(count). An empty range has one slice."""
    return map_items(function, spans(count or 1, size), n_jobs)


def run_in_pieces(
    task: Callable[[slice], object], count: int, cost: int, n_jobs: int | None, multiple: int = 1
) -> None:
    """Call `task` on slices that cover range(count), where each element costs about `cost` numbers moved."""
    if 0 < count * cost < _PIECE:
        task(slice(0, count))
        return
    pieces = round_up(count * cost // _PIECE + 1, 2)
    run(task, spans(count, round_up(-(-count // pieces) or 1, multiple)), n_jobs)

"""The thread pools of BLAS and OpenMP: keeping them out of our work, and obeying the limits that users put on them."""

import contextlib
import contextvars
import functools
import math
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from vicinal._runtime import OMP_NUM_THREADS
from vicinal._runtime.locks import ProcessLock

# OpenBLAS uses no more than this of its own accord.
_MOST_OPENBLAS_THREADS = 64
# BLAS shares no step of so few multiplications among threads.
_TOO_FEW_FOR_THREADS = 1 << 13
# The limit is the whole process's, so two threads must not set and restore it in turn.
_lock = ProcessLock()
# The calls that are within `single_threaded`.
_holders: set[object] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.clear)
# Tasks inherit this, and so never wait for a lock whose holder waits for their caller.
_is_limited = contextvars.ContextVar("is_limited", default=False)
# While BLAS has our limit, the user's. A BLAS that is built on OpenMP, as FAISS's is, passes ours on to that.
_outer_limits: list[int] = []


def _libraries(api: str) -> Any:
    return _find_libraries(api, "scipy.linalg" in sys.modules, "sklearn" in sys.modules)


@functools.cache
def _find_libraries(api: str, *loaded: bool) -> Any:
    """Looking takes milliseconds, so it is repeated only once a package has `loaded` libraries of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=api)


def single_threaded(products: float = math.inf) -> contextlib.AbstractContextManager[None]:
    """For small factorisations. BLAS's threads ignore n_jobs, change last bits, and spin on the kernels' cores.

    A step of few `products` needs no limit, which would take longer to set than the step does.
    """
    return contextlib.nullcontext() if products <= _TOO_FEW_FOR_THREADS or _is_limited.get() else _limited()


@contextlib.contextmanager
def _limited() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with _lock():
            blas, holder = _libraries("blas"), object()
            if threaded := [library.filepath for library in blas.lib_controllers if library.num_threads != 1]:
                _outer_limits.append(_library_limit())
                stack.callback(_lift, blas.select(filepath=threaded).limit(limits=1))
            stack.callback(_holders.discard, holder)
            _holders.add(holder)
        stack.callback(_is_limited.set, False)
        _is_limited.set(True)
        yield


def _lift(limit: Any) -> None:
    """Only the thread that set a limit can lift it, so it waits for the others that rely on it."""
    with _lock(), limit:
        try:
            while _holders:
                time.sleep(0.001)
        finally:
            _outer_limits.pop()


def without_openmp() -> contextlib.AbstractContextManager[object]:
    """Keep scikit-learn's compiled loops, once imported, to the calling thread. OpenMP's limit is each thread's own."""
    return _libraries("openmp").limit(limits=1)


def users_limit() -> int:
    """The number of threads that `OMP_NUM_THREADS` and threadpoolctl's `threadpool_limits` allow."""
    limits = [int(OMP_NUM_THREADS) if OMP_NUM_THREADS.isdigit() else sys.maxsize]
    if "threadpoolctl" in sys.modules:
        limits += _outer_limits[:1] or [_library_limit()]
    return max(1, min(limits))


def _library_limit() -> int:
    return min([_blas_limit(), *(library.num_threads for library in _libraries("openmp").lib_controllers)])


def _blas_limit() -> int:
    """A count that OpenBLAS has from its own variable, or from how it was built, is no limit on anything else."""
    variable = os.environ.get("OPENBLAS_NUM_THREADS", "")
    default = int(variable) if variable.isdigit() and int(variable) else _MOST_OPENBLAS_THREADS
    counts = (
        library.num_threads
        for library in _libraries("blas").lib_controllers
        if library.internal_api == "openblas" and library.threading_layer != "disabled"
    )
    return min((count for count in counts if count < default), default=sys.maxsize)

"""Small factorisations on one thread: BLAS's own threads ignore n_jobs, and spin afterwards on the kernels' cores."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

# The limit is the whole process's, so two threads must not set and restore it in turn.
_locks: dict[int, threading.RLock] = {}


@functools.cache
def _libraries(api: str) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=api)


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    # A lock for each process, since a forked child could inherit one that is held.
    with _locks.setdefault(os.getpid(), threading.RLock()):
        # threadpoolctl's own `limit` describes every library first, which takes longer than a small factorisation.
        libraries = _libraries("blas").lib_controllers
        counts = [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]
        try:
            for library, _ in counts:
                library.set_num_threads(1)
            yield
        finally:
            for library, count in counts:
                library.set_num_threads(count)


def without_openmp() -> contextlib.AbstractContextManager[object]:
    """Keep scikit-learn's compiled loops, once imported, to the calling thread. OpenMP's limit is each thread's own."""
    return _libraries("openmp").limit(limits=1)

"""Locks that Ctrl-C and a fork leave usable."""

import os
import threading

# On Windows, Ctrl-C cannot end a wait that has no timeout.
PATIENCE = 0.1


class Lock:
    """A reentrant lock, for work that may take long."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=PATIENCE):
            pass

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class ProcessLock:
    """A lock that is free after a fork, where a thread that held it is gone."""

    def __init__(self) -> None:
        self._locks: dict[int, Lock] = {}

    def __call__(self) -> Lock:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, Lock())

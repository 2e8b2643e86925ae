"""Locks that Ctrl-C and a fork leave usable."""

import os
from _thread import RLock

# On Windows, Ctrl-C cannot end a wait that has no timeout.
PATIENCE = 0.1


class Lock(RLock):  # type: ignore[misc]
    """A reentrant lock, for work that may take long. Its release is not Python, so Ctrl-C cannot skip it."""

    def __enter__(self) -> bool:  # type: ignore[override]
        while not self.acquire(timeout=PATIENCE):
            pass
        return True


class ProcessLock:
    """A lock that is free after a fork, where a thread that held it is gone."""

    def __init__(self) -> None:
        self._locks: dict[int, Lock] = {}

    def __call__(self) -> Lock:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, Lock())

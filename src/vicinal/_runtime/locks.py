"""Locks that Ctrl-C and a fork leave usable."""

import os
import sys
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


def try_to_lock(descriptor: int) -> bool:
    """Lock a file against other processes, until it is closed or this one dies. False if another holds it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True

"""The time and the peak memory of a call, under a cap on its time."""

import contextlib
import ctypes
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numba.core import event

_MOST_RUNS, _REPEAT_FOR = 30, 0.03  # seconds
_STATUS, _CLEAR = Path("/proc/self/status"), Path("/proc/self/clear_refs")


class TooSlowError(BaseException):
    """Raised inside the call, which must not be able to swallow it."""


class Reading(NamedTuple):
    seconds: float
    peak: int | None  # Bytes of resident memory above the start. Only Linux tells.
    result: Any


def measure(function: Callable[[], Any], cap: float) -> Reading:
    """The best time of a few runs if they are short, and the first run's memory. Runs that compile do not count."""
    readings: list[Reading] = []
    while len(readings) < _MOST_RUNS and sum(each.seconds for each in readings) < _REPEAT_FOR:
        before = None if readings else _restart_peak()
        with event.install_recorder("numba:compiler_lock") as compiler, _capped(cap, compiler.buffer):
            start = time.perf_counter()
            result = function()
            seconds = time.perf_counter() - start
        if not compiler.buffer:
            readings.append(Reading(seconds, before and max(_peak() - before, 0), result))
    return readings[0]._replace(seconds=min(each.seconds for each in readings))


@contextlib.contextmanager
def _capped(seconds: float, compilations: list) -> Iterator[None]:
    def ring(*_: Any) -> None:
        if not compilations or time.time() - compilations[-1][0] > max(seconds, 30):
            raise TooSlowError

    handler = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def _restart_peak() -> int | None:
    """Resident memory counts Qhull's and the peers' too, which tracemalloc does not see, and costs no time."""
    try:
        ctypes.CDLL(None).malloc_trim(0)  # Or memory that was freed would be used again unseen.
        _CLEAR.write_text("5")
    except (AttributeError, OSError):
        return None
    return _peak()


def _peak() -> int:
    return 1024 * int(_STATUS.read_text().partition("VmHWM:")[2].split()[0])

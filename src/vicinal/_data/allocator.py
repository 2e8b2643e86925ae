"""Letting a task reuse its workspace.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set, upon which glibc hands every large block back to the system at
once. Each batch's workspace is then paged in anew, and a search of MNIST takes a tenth longer.
"""

import contextlib
import ctypes
import functools
import platform
import threading
from collections.abc import Iterator

import psutil

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_USUAL_MMAP, _MOST_MMAP = 128 << 10, 32 << 20

_tasks: set[object] = set()
_lock = threading.Lock()


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within this, glibc keeps as much as it would by itself. After the last such task it is as it was started."""
    if (trim := _trim_at_start()) is None:
        yield
        return
    task = object()
    try:
        with _lock:
            _tasks.add(task)
            _set_thresholds(_MOST_MMAP, 2 * _MOST_MMAP)
        yield
    finally:
        with _lock:
            _tasks.discard(task)
            if not _tasks:
                _set_thresholds(_USUAL_MMAP, trim)


@functools.cache
def _trim_at_start() -> int | None:
    """The threshold, if it is glibc's only setting. Settings cannot be read back, so no others could be restored."""
    if platform.libc_ver()[0] != "glibc":
        return None
    # Not os.environ: a LocalCluster also sets the variable in its client, whose glibc has never seen it.
    try:
        started_with = psutil.Process().environ()
    except psutil.Error:
        return None
    trim = started_with.get("MALLOC_TRIM_THRESHOLD_", "")
    is_tuned = "MALLOC_MMAP_THRESHOLD_" in started_with or "malloc" in started_with.get("GLIBC_TUNABLES", "")
    return int(trim) if trim.isdecimal() and int(trim) < _MOST_MMAP and not is_tuned else None


def _set_thresholds(mmap: int, trim: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, mmap)
    mallopt(_TRIM_THRESHOLD, trim)

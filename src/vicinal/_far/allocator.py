"""Letting a task reuse its workspace.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set, upon which glibc hands every large block back to the system at
once. Each batch's workspace is then paged in anew, and a search takes a third longer.
"""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_USUAL_MMAP, _MOST_MMAP = 128 << 10, 32 << 20


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within this, glibc keeps as much as it would by itself. Afterwards the worker has its own setting again."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, _MOST_MMAP)
    mallopt(_TRIM_THRESHOLD, 2 * _MOST_MMAP)
    try:
        yield
    finally:
        mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)
        mallopt(_TRIM_THRESHOLD, int(trim))

"""The highest reading of a gauge of memory."""

import threading
from collections.abc import Callable
from typing import Self


class PeakMemory:
    """Reads the gauge every 10 ms while it is open."""

    def __init__(self, gauge: Callable[[], int]) -> None:
        self.bytes, self._gauge, self._done = gauge(), gauge, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.01):
            self.bytes = max(self.bytes, self._gauge())

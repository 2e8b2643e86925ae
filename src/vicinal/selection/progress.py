"""Reports during long runs."""

import sys
import time


class Progress:
    """Writes a line to standard error as each step starts, if `verbose`."""

    def __init__(self, task: str, verbose: bool) -> None:
        self._task, self._verbose, self._start = task, verbose, time.perf_counter()

    def __call__(self, step: str) -> None:
        if self._verbose:
            print(f"[{self._task} {time.perf_counter() - self._start:5.1f} s] {step}", file=sys.stderr, flush=True)

"""The arrays that the scan's kernel works in."""

import math

import numpy as np

from vicinal._kernels.search.blocks import PANEL, PITCH
from vicinal._kernels.search.coders import code_scratch
from vicinal._kernels.search.codes import ByteScreen, Codes, segments_for, words_for
from vicinal._kernels.search.partial_distance import FloatScreen
from vicinal._kernels.search.scan import PAIRS, Panels, Route, ScanQueries, ScanScratch, scan
from vicinal._kernels.search.selection import SPARE
from vicinal._kernels.search.shortlist import HEADROOM, Shortlists
from vicinal._runtime.arrays import Array, aligned, round_up
from vicinal.search.engine import pairs_for
from vicinal.search.space import Space

# Pairs that pile up before they are measured.
_PILE = 1 << 16
# A guess allows for this many times the error that a code has along one direction: about four standard deviations.
_CAUTION = 5.5


def list_capacity(k: int, width: int) -> int:
    """Wide rows lie at more similar distances, so more of them are within the screen's error of the k-th."""
    return 4 * k + min(width // 2, 512) + 128 + HEADROOM


class Scanner:
    def __init__(
        self, screen: ByteScreen | FloatScreen, panels: Panels, space: Space, points: Array, slack: Array, k: int
    ) -> None:
        count, as_bytes = len(points), isinstance(screen, ByteScreen)
        self._screen, self._panels = screen, panels
        key_type, pitch = np.float32 if as_bytes else space.dtype, words_for(space.width) + segments_for(space.width)
        numbers, counters = np.zeros((3, count), np.float32), np.empty(4 * count + 4, np.int64)
        codes = Codes(np.empty((count, pitch), np.int32), numbers[0], numbers[1], numbers[2])
        sizes, crowds, cells = counters[:count], counters[count : 2 * count], counters[2 * count : 3 * count]
        self._counters, self.ends, self._progress = counters, counters[3 * count : -3], counters[-3:]
        self._batch = ScanQueries(points, codes, cells, np.empty(4 * pitch, np.int32), code_scratch(space.width))

        self.reach = np.empty(round_up(count, 16), space.dtype)
        self.restart()
        capacity = list_capacity(k, space.width)
        keys, slots = np.empty((2, count * capacity), key_type), np.empty(count * capacity, np.int32)
        # With exact keys a guess is a bound. Codes err in all directions, so little of their error lies along a pair.
        stretch, doubt = (
            space.metric.looseness * (1 + 10 * space.tolerance),
            as_bytes * _CAUTION / math.sqrt(space.width),
        )
        self._lists = Shortlists(keys[0], keys[1], slots, sizes, crowds, self.reach, slack, capacity, stretch, doubt)

        visitors, candidates = np.empty(count + SPARE, np.int32), np.empty(max(capacity, PANEL) + SPARE, key_type)
        self._scratch = ScanScratch(visitors, aligned((5 * PITCH,), key_type), candidates, self.ends)
        self.pairs = pairs_for(count * capacity + 4 * PANEL + min(_PILE, 1024 * count))

    def restart(self) -> None:
        """Forget the queries, whose points and slack may since have been overwritten."""
        self._counters.fill(0)
        self.reach.fill(np.inf)

    def advance(self, route: Route) -> tuple[int, bool]:
        """Scan on. Return how many `pairs` there are, which the next call overwrites, and whether the scan is done."""
        self._progress[PAIRS] = 0
        done = scan(
            self._screen, self._panels, self._batch, route, self._lists, self.pairs, self._progress, self._scratch
        )
        return int(self._progress[PAIRS]), done

"""One batch of queries, scanned and then measured.

A short reach makes a scan cheap, so the k-th distance is guessed from the screen's keys. The lists are complete
whatever the guess, up to the reach that it led to: so a k-th exact distance within that reach proves the answer.
"""

import enum
import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from vicinal._kernels.search.blocks import PANEL, PITCH
from vicinal._kernels.search.codes import ByteScreen, Codes, code_scratch, segments_for, words_for
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.ranking import Entries, Neighborhoods
from vicinal._kernels.search.scan import HEADROOM, PAIRS, Route, ScanQueries, ScanScratch, Shortlists, scan
from vicinal._kernels.search.selection import SPARE
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, aligned, round_up
from vicinal._runtime.threads import checkpoint
from vicinal.metrics.products import Products
from vicinal.search.engine import SingleSearch, pairs_for
from vicinal.search.lists import entries_for, ranked
from vicinal.search.request import Request

if TYPE_CHECKING:
    from vicinal.search.scan import ScanEngine

# Measured pairs that a batch may keep before it is searched in halves instead.
_MOST_KEPT = 1 << 19
# Near cells are those within this share of the way from a query's least gap to its mean gap.
_NEAR = 0.3
# Pairs that pile up before they are measured.
_PILE = 1 << 16
# A guess allows for this many times the error that a code has along one direction: about four standard deviations.
_CAUTION = 5.5


class Guess(enum.Enum):
    BOLD = "from part of the rows, where that is likely to be enough"
    CAREFUL = "from the k-th key of all rows"
    NONE = "the request's radii are known to hold the answer"


class TooManyPairsError(Exception):
    pass


@functools.lru_cache(16)
def _ranks(k: int, panels: int, early: bool) -> Array:
    """Among a random share of the rows, a binomial number of the k nearest is found; few have more than this."""
    share = np.minimum(np.arange(1, panels + 1) / max(panels - 1, 1), 1.0) if early else np.ones(panels)
    return np.minimum(k * share + 3.3 * np.sqrt(k * share * (1 - share)) + 3, k).astype(np.int64)


def route_for(engine: "ScanEngine", count: int, k: int, guess: Guess) -> Route:
    """A route that is ready if there is one cell, and otherwise waits for `plot`."""
    guessing, cells = guess is not Guess.NONE, len(engine.centres)
    gaps = np.zeros((cells, round_up(count, max(BLOCK, 16))), engine.space.dtype)
    bounds = np.empty((4 if guessing and cells > 1 else 2, gaps.shape[1]), gaps.dtype)
    bounds[0], bounds[-1] = -1, np.inf
    return Route(gaps, bounds, _ranks(k * guessing, len(engine.panels.spans), engine.shuffled and guess is Guess.BOLD))


def plot(route: Route, gaps: Array) -> None:
    """Given the queries' gaps, put their nearest cells first, so that the others meet a short reach."""
    route.gaps[:] = gaps
    if len(route.bounds) > 2:
        route.bounds[1] = least = np.minimum.reduce(gaps)
        route.bounds[2] = np.maximum(least, (1 - _NEAR) * least + _NEAR / len(gaps) * np.add.reduce(gaps))


def list_capacity(k: int, width: int) -> int:
    """Wide rows lie at more similar distances, so more of them are within the screen's error of the k-th."""
    return 4 * k + min(width // 2, 512) + 128 + HEADROOM


class Scanner:
    """The arrays that the scan's kernel works in."""

    def __init__(self, engine: "ScanEngine", points: Array, slack: Array, k: int) -> None:
        screen, panels, space = engine.screen, engine.panels, engine.space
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
        stretch = space.metric.looseness * (1 + 10 * space.tolerance)
        doubt = as_bytes * _CAUTION / math.sqrt(space.width)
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


class SingleSweep(SingleSearch):
    def __init__(self, engine: "ScanEngine", k: int) -> None:
        super().__init__(engine, k, list_capacity(k, engine.space.width))
        self._scanner = Scanner(engine, self.point, self.slack, k)
        self.pairs, self.ends, self._route = (
            self._scanner.pairs,
            self._scanner.ends,
            route_for(engine, 1, k, Guess.BOLD),
        )
        self._centres = Products(engine.centres, engine.space.norm)

    def screen(self) -> bool:
        self._scanner.restart()
        if len(self._route.gaps) > 1:
            plot(self._route, self._space.norm.length(self._centres.keys(self.point).T))
        return self._scanner.advance(self._route)[1] and self.ends[0] == 0

    def is_proven(self, distance: float, row: Array) -> bool:
        return bool(self._space.reach(distance, row, float(self.slack[0])) <= self._scanner.reach[0])


class Sweep:
    def __init__(self, engine: "ScanEngine", request: Request, limits: Array, guess: Guess) -> None:
        """It lowers the `limits` to radii that hold each query's k nearest."""
        space, rows = engine.space, request.rows()
        self._engine, self._request, self._guess, self._limits = engine, request, guess, limits
        self._rows, (self._points, self._slack), self._exact = rows, space.queries(rows), engine.exact_form(rows)
        # Projected lengths fall short, so no guess from them holds. A first sweep then only looks for a good radius.
        self._scouting = guess is Guess.BOLD and space.is_projected and len(engine.centres) > 1
        self._k = request.k * 3 // 2 + 1 if space.is_projected and request.k else request.k
        self._scanner = Scanner(engine, self._points, self._slack, self._k)
        self._kept: list[tuple[Array, Array, Array]] = []

    def run(self) -> tuple[Neighborhoods, Array | None]:
        """The lists, and which of them are proven, or None if all are."""
        scanner, space = self._scanner, self._engine.space
        route = route_for(self._engine, len(self._points), self._k, self._guess)
        if len(route.gaps) > 1:
            plot(route, space.norm.length(Products(self._points, space.norm).padded_keys(self._engine.centres)))
        if self._scouting:
            route = route._replace(bounds=route.bounds[:-1])
        reach = scanner.reach[: len(self._limits)]
        if self._guess is Guess.NONE or self._limits.min() < np.inf:
            self._shorten(reach)
        while True:
            count, done = scanner.advance(route)
            queries, listed = scanner.pairs.queries[:count], self._engine.measured(self._exact, scanner.pairs, count)
            if done:
                break
            checkpoint()
            if count and self._keep(queries, listed):
                self._shorten(reach)
        if self._kept or scanner.ends[0]:
            found = self._rank([*self._kept, (queries, listed.distances[:count], listed.rows[:count])])
        else:
            found = ranked(self._request.numbers, scanner.ends, listed, self._limits, self._request.k)
        if self._guess is Guess.NONE:
            return found, None
        proven = np.zeros(len(reach), bool) if self._scouting else self._needed_reach() <= reach
        return found, None if np.count_nonzero(proven) == len(proven) else proven

    def _needed_reach(self) -> Array:
        return self._engine.space.reach(self._limits, self._rows, self._slack)

    def _shorten(self, reach: Array) -> None:
        # The factor makes up for rounding to the reach's type.
        reach[:] = np.minimum(reach, self._needed_reach() * (1 + 1e-6))

    def _keep(self, queries: Array, listed: Entries) -> bool:
        """Set measured pairs aside. When they have doubled, only the nearest stay; return whether that happened."""
        within = np.flatnonzero(listed.distances[: len(queries)] <= self._limits[queries])
        if (counts := self._request.counts) is not None:
            counts[self._request.numbers] += np.bincount(queries[within], minlength=len(self._limits))
            return False
        self._kept.append((queries[within], listed.distances[within], listed.rows[within]))
        total = sum(len(part[0]) for part in self._kept)
        shrinks = self._request.k > 0 and (len(self._kept) == 1 or total > 2 * len(self._kept[0][0]))
        if shrinks:
            found = self._rank(self._kept)
            owners = np.repeat(np.arange(len(self._limits), dtype=np.int32), np.diff(found.offsets))
            self._kept, total = [(owners, found.distances, found.rows)], len(owners)
        if total > _MOST_KEPT and len(self._limits) > 1:
            raise TooManyPairsError
        return shrinks

    def _rank(self, parts: list[tuple[Array, Array, Array]]) -> Neighborhoods:
        queries, distances, rows = map(np.concatenate, zip(*parts, strict=True))
        (order, ends), listed = sorted_by_key(queries, len(self._limits)), entries_for(len(queries))
        listed.distances[: len(order)], listed.rows[: len(order)] = distances[order], rows[order]
        return ranked(self._request.numbers, ends, listed, self._limits, self._request.k)

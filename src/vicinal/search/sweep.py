"""One batch of queries, scanned and then measured.

A short reach makes a scan cheap, so the k-th distance is guessed from the screen's keys. The lists are complete
whatever the guess, up to the reach that it led to: so a k-th exact distance within that reach proves the answer.
"""

import enum
import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vicinal._kernels.search.codes import ByteScreen, Codes, code_scratch, segments_for, words_for
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.ranking import Entries, Neighborhoods
from vicinal._kernels.search.scan import PAIRS, PAIRS_HEADROOM, Route, ScanQueries, ScanScratch, plot, scan
from vicinal._kernels.search.selection import SPARE
from vicinal._kernels.search.shortlists import HEADROOM, Shortlists, keep_within
from vicinal._kernels.search.tiles import PANEL, PITCH, RUN, TileKeys
from vicinal._runtime.arrays import Array, aligned, frozen, round_up
from vicinal._runtime.threads import checkpoint
from vicinal.metrics.products import PADDING, Products
from vicinal.search.engine import SingleSearch, pairs_for
from vicinal.search.lists import entries_for, ranked
from vicinal.search.request import Request

if TYPE_CHECKING:
    from vicinal.search.scan import ScanEngine

# Measured pairs that a batch may keep before it is searched in halves instead.
_MOST_KEPT = 1 << 19
# Near cells are those within this share of the way from a query's least gap to its mean gap.
_NEAR, _SCOUTED = 0.3, 0.3
# Pairs that pile up before they are measured.
_PILE = 1 << 16
# A guess allows for this many times the error that a code has along one direction: about five standard deviations.
_CAUTION = 7.5


class Guess(enum.Enum):
    BOLD = "from part of the rows, where that is likely to be enough"
    CAREFUL = "from the k-th key of all rows"
    SCOUTING = "from the nearest cells, only to find a good radius"
    NONE = "the request's radii are known to hold the answer"


class TooManyPairsError(Exception):
    pass


@functools.lru_cache(16)
def likely_ranks(k: int, panels: int, early: bool) -> Array:
    """Among a random share of the rows, a binomial number of the k nearest is found; few have more than this."""
    share = np.minimum(np.arange(1, panels + 1) / max(panels - 1, 1), 1.0) if early else np.ones(panels)
    return np.minimum(k * share + 3.3 * np.sqrt(k * share * (1 - share)) + 3, k).astype(np.int64)


def route_for(engine: "ScanEngine", count: int, k: int, guess: Guess) -> Route:
    """A route that is ready if there is one cell, and otherwise waits for `plot`."""
    guessing, cells = guess is not Guess.NONE, len(engine.centres)
    gaps = np.zeros((cells, round_up(count, PADDING)), engine.space.dtype)
    bounds = np.empty((4 if guessing and cells > 1 else 2, gaps.shape[1]), gaps.dtype)
    bounds[0], bounds[-1] = -1, np.inf
    return Route(
        gaps, bounds, likely_ranks(k * guessing, len(engine.panels.spans), engine.shuffled and guess is Guess.BOLD)
    )


def list_capacity(k: int, width: int) -> int:
    """Wide rows lie at more similar distances, so more of them are within the screen's error of the k-th."""
    return 4 * k + min(width // 2, 512) + 128 + HEADROOM


def shortlists_for(engine: "ScanEngine", slack: Array, capacity: int) -> Shortlists:
    space, count, as_bytes = engine.space, len(slack), isinstance(engine.screen, ByteScreen)
    key_type, entries = np.float32 if as_bytes else space.dtype, count * capacity + SPARE
    (keys, errors), slots = np.empty((2, entries), key_type), np.empty(entries, np.int32)
    (sizes, crowds), reach = np.zeros((2, count), np.int32), np.full(round_up(count, 16), np.inf, space.dtype)
    # With exact keys a guess is a bound. Codes err in all directions, so little of their error lies along a pair.
    stretch = space.metric.looseness * (1 + 10 * space.tolerance)
    doubt = as_bytes * _CAUTION / math.sqrt(space.width)
    candidates = np.empty(max(capacity, PANEL) + SPARE, key_type)
    return Shortlists(keys, errors, slots, sizes, crowds, reach, slack, capacity, stretch, doubt, candidates)


def codes_for(count: int, width: int) -> Codes:
    numbers = np.zeros((3, count), np.float32)
    return Codes(
        np.empty((count, words_for(width) + segments_for(width)), np.int32), numbers[0], numbers[1], numbers[2]
    )


def unaimed(points: Array, codes: Codes) -> ScanQueries:
    return ScanQueries(points, codes, np.zeros(len(points), np.int32), code_scratch(points.shape[1]))


def tile_keys_for(lists: Shortlists) -> TileKeys:
    return TileKeys(aligned((5 * PITCH,), lists.keys.dtype), np.zeros(4 * PANEL // RUN, np.int32))


class Scanner:
    """The arrays that the scan's kernel works in."""

    def __init__(self, engine: "ScanEngine", points: Array, lists: Shortlists) -> None:
        self._screen, self._panels, self._lists, count = engine.screen, engine.panels, lists, len(points)
        self._batch, self.reach = unaimed(points, codes_for(count, points.shape[1])), lists.reach
        self.ends, self._progress = np.empty(count + 1, np.int64), np.zeros(3, np.int64)
        self._scratch = ScanScratch(np.empty(count + SPARE, np.int32), tile_keys_for(lists), self.ends)
        self.pairs = pairs_for(count * lists.capacity + PAIRS_HEADROOM + min(_PILE, 1024 * count))

    def restart(self) -> None:
        """Forget a lone query, whose point and slack may since have been overwritten."""
        self._lists.sizes[0] = self._lists.crowds[0] = self._batch.cells[0] = 0
        self.reach[0] = np.inf
        self._progress.fill(0)

    def advance(self, route: Route) -> tuple[int, bool]:
        """Scan on. Return how many `pairs` there are, which the next call overwrites, and whether the scan is done."""
        self._progress[PAIRS] = 0
        done = scan(
            self._screen, self._panels, self._batch, route, self._lists, self.pairs, self._progress, self._scratch
        )
        return int(self._progress[PAIRS]), done


class SingleSweep(SingleSearch):
    def __init__(self, engine: "ScanEngine", k: int) -> None:
        super().__init__(engine, k, capacity := list_capacity(k, engine.space.width))
        self._scanner = Scanner(engine, self.point, shortlists_for(engine, self.slack, capacity))
        self.pairs, self.ends, self._route = (
            self._scanner.pairs,
            self._scanner.ends,
            route_for(engine, 1, k, Guess.BOLD),
        )
        self._centres = Products(engine.centres, engine.space.norm)

    def screen(self) -> bool:
        self._scanner.restart()
        if len(self._route.gaps) > 1:
            self._route.gaps[:] = self._centres.keys(self.point).T
            plot(self._space.norm, self._route, _NEAR)
        return self._scanner.advance(self._route)[1] and self.ends[0] == 0

    def is_proven(self, distance: float, row: Array) -> bool:
        return bool(self._space.reach(distance, row, float(self.slack[0])) <= self._scanner.reach[0])


class Queries(NamedTuple):
    """A batch's queries, in the forms that its sweeps share."""

    numbers: Array
    rows: Array
    exact: Array
    points: Array
    slack: Array
    limits: Array  # radii that hold the answers; sweeps lower them

    def part(self, chosen: slice | Array) -> "Queries":
        numbers, rows, exact, points, slack, limits = (each[chosen] for each in self)
        return Queries(numbers, rows, frozen(exact), frozen(points), slack, limits)


class Sweep:
    def __init__(
        self, engine: "ScanEngine", request: Request, queries: Queries, guess: Guess, filled: Shortlists | None = None
    ) -> None:
        """If the lists are `filled` already, it only measures them."""
        space, k = engine.space, request.k
        self._engine, self._request, self._guess, self._queries = engine, request, guess, queries
        # Projected lengths fall short, so a guess from them needs a later key.
        rank = 0 if guess is Guess.NONE else k * 3 // 2 + 1 if space.is_projected else k
        lists = filled or shortlists_for(engine, queries.slack, list_capacity(rank, space.width) if rank else 0)
        self._scanner, route = Scanner(engine, queries.points, lists), route_for(engine, len(queries.rows), rank, guess)
        if len(route.gaps) > 1:
            Products(queries.points, space.norm).padded_keys(engine.centres, route.gaps)
            plot(space.norm, route, _SCOUTED if guess is Guess.SCOUTING else _NEAR)
        stages = 0 if filled else len(route.bounds) - 1 - (guess is Guess.SCOUTING)
        self._route = route._replace(bounds=route.bounds[: stages + 1])
        self._kept: list[tuple[Array, Array, Array]] = []

    def run(self) -> tuple[Neighborhoods, Array | None]:
        """The lists, and which of them are proven, or None if all are."""
        scanner, queries = self._scanner, self._queries
        reach = scanner.reach[: len(queries.limits)]
        if self._guess is Guess.NONE or queries.limits.min() < np.inf:
            self._shorten(reach)
        while True:
            count, done = scanner.advance(self._route)
            owners, listed = scanner.pairs.queries[:count], self._engine.measured(queries.exact, scanner.pairs, count)
            if done:
                break
            checkpoint()
            if count and self._keep(owners, listed):
                self._shorten(reach)
        if self._kept or scanner.ends[0]:
            found = self._rank([*self._kept, self._within(owners, listed)])
        else:
            found = ranked(queries.numbers, scanner.ends, listed, queries.limits, self._request.k)
        if self._guess in (Guess.NONE, Guess.SCOUTING):
            return found, None
        proven = self._needed_reach() <= reach
        return found, None if np.count_nonzero(proven) == len(proven) else proven

    def _needed_reach(self) -> Array:
        return self._engine.space.reach(self._queries.limits, self._queries.rows, self._queries.slack)

    def _shorten(self, reach: Array) -> None:
        # The factor makes up for rounding to the reach's type.
        reach[:] = np.minimum(reach, self._needed_reach() * (1 + 1e-6))

    def _within(self, owners: Array, listed: Entries) -> tuple[Array, Array, Array]:
        count = keep_within(owners, listed, self._queries.limits)
        return owners[:count].copy(), listed.distances[:count].copy(), listed.rows[:count].copy()

    def _keep(self, owners: Array, listed: Entries) -> bool:
        """Set measured pairs aside. When they have doubled, only the nearest stay; return whether that happened."""
        within, numbers = self._within(owners, listed), self._queries.numbers
        if (counts := self._request.counts) is not None:
            counts[numbers] += np.bincount(within[0], minlength=len(numbers))
            return False
        self._kept.append(within)
        total = sum(len(part[0]) for part in self._kept)
        shrinks = self._request.k > 0 and (len(self._kept) == 1 or total > 2 * len(self._kept[0][0]))
        if shrinks:
            found = self._rank(self._kept)
            owners = np.repeat(np.arange(len(numbers), dtype=np.int32), np.diff(found.offsets))
            self._kept, total = [(owners, found.distances, found.rows)], len(owners)
        if total > _MOST_KEPT and len(numbers) > 1:
            raise TooManyPairsError
        return shrinks

    def _rank(self, parts: list[tuple[Array, Array, Array]]) -> Neighborhoods:
        owners, distances, rows = map(np.concatenate, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
        numbers, limits = self._queries.numbers, self._queries.limits
        (order, ends), listed = sorted_by_key(owners, len(numbers)), entries_for(len(owners))
        distances.take(order, out=listed.distances[: len(order)], mode="clip")
        rows.take(order, out=listed.rows[: len(order)], mode="clip")
        return ranked(numbers, ends, listed, limits, self._request.k)

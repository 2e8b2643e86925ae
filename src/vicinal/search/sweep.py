"""One batch of queries, scanned and then measured.

A short reach makes a scan cheap, so the k-th distance is guessed from the screen's keys. The lists are complete
whatever the guess, up to the reach that it led to: so a k-th exact distance within that reach proves the answer.
"""

import enum
import functools
from typing import TYPE_CHECKING

import numpy as np

from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.ranking import Entries, Neighborhoods
from vicinal._kernels.search.scan import Route
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, round_up
from vicinal._runtime.threads import checkpoint
from vicinal.metrics.products import Products
from vicinal.search.engine import Request, entries_for, ranked
from vicinal.search.scanner import Scanner, list_capacity
from vicinal.search.single import SingleSearch

if TYPE_CHECKING:
    from vicinal.search.scan import ScanEngine

# Measured pairs that a batch may keep before it is searched in halves instead.
_MOST_KEPT = 1 << 19
# Near cells are those within this share of the way from a query's least gap to its mean gap.
_NEAR = 0.3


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


class SingleSweep(SingleSearch):
    def __init__(self, engine: "ScanEngine", k: int) -> None:
        super().__init__(engine, k, list_capacity(k, engine.space.width))
        self._scanner = Scanner(engine.screen, engine.panels, engine.space, self.point, self.slack, k)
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

    def is_proven(self, distance: float) -> bool:
        return bool(self._space.reach(distance, float(self.slack[0])) <= self._scanner.reach[0])


class Sweep:
    def __init__(self, engine: "ScanEngine", request: Request, guess: Guess) -> None:
        space = engine.space
        self._engine, self._request, self._guess, self._limits = engine, request, guess, request.radii.copy()
        (self._points, self._slack), self._exact = space.queries(request.rows), engine.exact_form(request.rows)
        # Projected lengths fall short, so no guess from them holds. A first sweep then only looks for a good radius.
        self._scouting = guess is Guess.BOLD and space.is_projected and len(engine.centres) > 1
        self._k = request.k * 3 // 2 + 1 if space.is_projected and request.k else request.k
        self._scanner = Scanner(engine.screen, engine.panels, space, self._points, self._slack, self._k)
        self._kept: list[tuple[Array, Array, Array]] = []

    def run(self) -> tuple[Neighborhoods, Array | None, Array]:
        """The lists; which of them are proven, or None if all are; and radii that hold each query's k nearest."""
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
            return found, None, self._limits
        proven = np.zeros(len(reach), bool) if self._scouting else space.reach(self._limits, self._slack) <= reach
        return found, None if np.count_nonzero(proven) == len(proven) else proven, self._limits

    def _shorten(self, reach: Array) -> None:
        # The factor makes up for rounding to the reach's type.
        reach[:] = np.minimum(reach, self._engine.space.reach(self._limits, self._slack) * (1 + 1e-6))

    def _keep(self, queries: Array, listed: Entries) -> bool:
        """Set measured pairs aside. When they have doubled, only the nearest stay; return whether that happened."""
        within = np.flatnonzero(listed.distances[: len(queries)] <= self._limits[queries])
        if (counts := self._request.counts) is not None:
            counts += np.bincount(queries[within], minlength=len(counts))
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

"""One batch of queries, scanned over all panels and then measured."""

import math
from typing import TYPE_CHECKING

import numpy as np

from vicinal._kernels.blocks import PANEL, PITCH
from vicinal._kernels.codes import ByteScreen, Codes, code_scratch, segments_for, words_for
from vicinal._kernels.counting_sort import sorted_by_key
from vicinal._kernels.ranking import Entries, Neighborhoods
from vicinal._kernels.scan import NEXT_PANEL, PAIRS, Batch, ScanScratch, Stage, scan
from vicinal._kernels.selection import SPARE
from vicinal._kernels.shortlist import HEADROOM, Shortlists
from vicinal._runtime.arrays import Array, aligned, round_up
from vicinal._runtime.threads import checkpoint
from vicinal.search.engine import Request, entries_for, pairs_for, ranked
from vicinal.search.products import Products

if TYPE_CHECKING:
    from vicinal.search.scan import ScanEngine

# Pairs that pile up before they are measured, and that a batch may keep before it is searched in halves instead.
_PILE, _MOST_KEPT = 1 << 16, 1 << 20
# Standard deviations of the screen's rounding that a guess allows for.
_CAUTION = 3.5
NEAR = 3


class TooManyPairsError(Exception):
    pass


def list_capacity(k: int, width: int) -> int:
    """Wide rows lie at more similar distances, so more of them are within the screen's error of the k-th."""
    return 4 * k + min(width // 2, 512) + 128 + HEADROOM


class Sweep:
    def __init__(self, engine: "ScanEngine", request: Request, guessing: bool) -> None:
        space, count, k = engine.space, len(request.numbers), request.k * guessing
        self._engine, self._request, self._limits = engine, request, request.radii
        (points, self._slack), self._exact = space.queries(request.rows), space.metric.exact_form(request.rows)
        as_bytes = isinstance(engine.screen, ByteScreen)
        key_type = np.float32 if as_bytes else space.dtype
        pitch = words_for(space.width) + segments_for(space.width)
        codes = Codes(np.empty((count, pitch), np.int32), *np.zeros((3, count), np.float32))
        self._batch = Batch(points, codes, np.full(count, -1), np.empty(4 * pitch, np.int32), code_scratch(space.width))

        if len(engine.centres) > 1:
            self._gaps = space.norm.length(Products(points, space.norm).padded_keys(engine.centres))
        else:
            self._gaps = np.zeros((1, round_up(count, 16)), space.dtype)
        reach = np.full(self._gaps.shape[1], np.inf, space.dtype)
        if not guessing:
            reach[:count] = space.reach(request.radii, self._slack)
        # With exact keys the guess is a bound. Rounding errors point anywhere, so little of them lies along a pair.
        stretch, doubt = (
            space.metric.looseness * (1 + 10 * space.tolerance),
            as_bytes * _CAUTION / math.sqrt(space.width),
        )
        capacity = list_capacity(request.k, space.width)
        keys, errors = np.empty((2, count * capacity), key_type)
        slots, sizes, crowds = (
            np.empty(count * capacity, np.int32),
            np.zeros(count, np.int64),
            np.full(count, k + 32 if k else capacity - HEADROOM),
        )
        self._lists = Shortlists(
            keys, errors, slots, sizes, crowds, reach, 4 * stretch * self._slack, capacity, k, stretch, doubt
        )

        candidates = np.empty(max(capacity, PANEL) + SPARE, key_type)
        self._scratch = ScanScratch(np.empty(count + SPARE, np.int32), aligned((5 * PITCH,), key_type), candidates)
        self._pairs = pairs_for(count * capacity + 4 * PANEL + min(_PILE, 1024 * count))
        self._progress = np.zeros(3, np.int64)
        self._kept: list[tuple[Array, Array, Array]] = []

    def run(self) -> tuple[Neighborhoods, Array, Array]:
        """The lists; which of them may lack a neighbour; and for each query a radius that holds its k nearest."""
        space, gaps, lists, count = self._engine.space, self._gaps, self._lists, len(self._limits)
        nothing, everything = np.full((2, gaps.shape[1]), [[-1], [np.inf]], gaps.dtype)
        if not lists.k or len(gaps) == 1:
            self._visit(nothing, everything, last=True)
        else:
            # The nearest cells come first, so that the others meet a short reach.
            home = gaps.min(axis=0)
            near = home + (gaps.mean(axis=0) - home) / NEAR
            self._visit(nothing, home)
            self._visit(home, near)
            if space.is_projected:  # its lengths fall short, so the guess will fail, and only needs k good rows
                everything[lists.reach < np.inf] = -1
            self._visit(near, everything, last=True)
        found = self._rank(*self._measure())
        if not lists.k:
            return found, np.zeros(count, bool), self._limits
        radii = self._kth_distances(found)
        proven = np.minimum(space.reach(radii, self._slack), space.largest_key) <= lists.reach[:count]
        return found, ~proven | (everything[:count] < 0), radii

    def _visit(self, past: Array, upto: Array, last: bool = False) -> None:
        engine, progress, stage = self._engine, self._progress, Stage(self._gaps, past, upto, last)
        progress[NEXT_PANEL] = 0
        while True:
            scan(engine.screen, engine.panels, self._batch, stage, self._lists, self._pairs, progress, self._scratch)
            done = progress[NEXT_PANEL] == len(engine.panels.spans)
            if done and last:
                return
            checkpoint()
            if progress[PAIRS]:
                self._keep(*self._measure())
            if done:
                return

    def _measure(self) -> tuple[Array, Entries]:
        count, self._progress[PAIRS] = int(self._progress[PAIRS]), 0
        return self._pairs.queries[:count], self._engine.measured(self._exact, self._pairs, count)

    def _keep(self, queries: Array, listed: Entries) -> None:
        """Set measured pairs aside. When there are many, only the nearest stay, and they shorten the reach."""
        within = np.flatnonzero(listed.distances[: len(queries)] <= self._limits[queries])
        self._kept.append((queries[within], listed.distances[within], listed.rows[within]))
        total, k = sum(len(part[0]) for part in self._kept), self._request.k
        if k and total > 2 * len(self._kept[0][0]) * (len(self._kept) > 1):
            found = self._rank(queries[:0], listed)
            owners = np.repeat(np.arange(len(self._limits), dtype=np.int32), np.diff(found.offsets))
            self._kept, total, self._limits = (
                [(owners, found.distances, found.rows)],
                len(owners),
                self._kth_distances(found),
            )
            reach = self._lists.reach[: len(self._limits)]
            np.minimum(
                reach, self._engine.space.reach(self._limits, self._slack) * (1 + 1e-6), out=reach, casting="unsafe"
            )
        if total > _MOST_KEPT and len(self._limits) > 1:
            raise TooManyPairsError

    def _rank(self, queries: Array, listed: Entries) -> Neighborhoods:
        if self._kept or (queries[1:] < queries[:-1]).any():
            parts = [*self._kept, (queries, listed.distances[: len(queries)], listed.rows[: len(queries)])]
            queries, distances, rows = map(np.concatenate, zip(*parts, strict=True))
            (order, ends), listed = sorted_by_key(queries, len(self._limits)), entries_for(len(queries))
            listed.distances[: len(order)], listed.rows[: len(order)] = distances[order], rows[order]
        else:
            ends = queries.searchsorted(np.arange(len(self._limits) + 1, dtype=np.int32))
        return ranked(self._request.numbers, ends, listed, self._limits, self._request.k)

    def _kth_distances(self, found: Neighborhoods) -> Array:
        places, radii = found.offsets[:-1] + (self._request.k - 1), self._limits.copy()
        full = places < found.offsets[1:]
        radii[full] = found.distances[places[full]]
        return radii

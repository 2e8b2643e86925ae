"""The scan: a batch of queries passes over panels of rows, and lists the pairs that a screen cannot rule out.

A *panel* is a run of slots from one cell that stays in the cache meanwhile. Its rows lie in a shell around the cell's
centre, so the triangle inequality rules out whole panels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.blocks import PANEL, PITCH
from vicinal._kernels.codes import Codes, CodeScratch
from vicinal._kernels.distances import Pairs
from vicinal._kernels.selection import kth_smallest
from vicinal._kernels.shortlist import Shortlists, guess_reach, trim
from vicinal._kernels.simd import (
    append_lanes,
    bit_count,
    bits,
    folded,
    item,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    spread,
    store,
)
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel


class Panels(NamedTuple):
    spans: Array  # [panel, (first slot, last slot, cell)]
    shells: Array  # [panel, (inner radius, outer radius, largest error)]


class Batch(NamedTuple):
    """Queries as a screen sees them. A screen that does not round leaves their squares and errors at zero."""

    points: Array
    codes: Codes
    cells: Array  # about whose centre each code was made
    tile: Array
    scratch: CodeScratch


class Stage(NamedTuple):
    """Which queries visit which cells: those whose gap to the centre is above `past` and at most `upto`."""

    gaps: Array  # [cell, query]
    past: Array
    upto: Array
    last: bool  # whether the shortlists end with this stage


class ScanScratch(NamedTuple):
    visitors: Array
    keys: Array  # a row of PITCH for each member of a tile, and one more
    candidates: Array


# The scan's progress, in an array: where to go on, and how many pairs there are.
NEXT_PANEL, NEXT_QUERY, PAIRS = range(3)


@inline
def _visitors(stage: Stage, reaches: Array, cell: int, shell: Any, first: int, count: int, visitors: Array) -> int:
    found = 0
    for at in range(first & -16, count, 16):
        gap, reach = load(stage.gaps, cell * stage.gaps.shape[1] + at, 16), load(reaches, at, 16)
        due = bits(gap > load(stage.past, at, 16)) & bits(gap <= load(stage.upto, at, 16))
        due &= bits(gap <= reach + shell[1]) & ~bits(gap + reach < shell[0])
        due &= (1 << min(count - at, 16)) - (1 << max(first - at, 0))
        found = append_lanes(visitors, found, lane_numbers(16) + at, due)
    return found


@inline
def _key_limit(screen: Any, batch: Batch, lists: Shortlists, query: int, row_error: float) -> float:
    length = np.float64(item(lists.reach, query)) + item(batch.codes.errors, query) + row_error
    return screen.norm.key(length) - item(batch.codes.squares, query)  # type: ignore[no-any-return]


@inline
def _first_guess(keys: Array, start: int, count: int, k: int, candidates: Array) -> float:
    """A key that at least k of a panel's do not exceed. For a small k, the least in each lane are enough."""
    if k <= 16:
        least = load(keys, start, 32)
        for at in range(start + 32, start + count, 32):
            least = minimum(least, load(keys, at, 32))
        start, count = 4 * PITCH, 32
        store(keys, start, least)
    return kth_smallest(keys, start, count, k, candidates)


@kernel
def scan(
    screen: Any,
    panels: Panels,
    batch: Batch,
    stage: Stage,
    lists: Shortlists,
    pairs: Pairs,
    progress: Array,
    scratch: ScanScratch,
) -> None:
    """Go on from `progress` to the last panel, unless the pairs fill up or it is time to let Python see signals."""
    visitors, keys, candidates = scratch
    panel, resume, end = progress[NEXT_PANEL], progress[NEXT_QUERY], progress[PAIRS]
    queries, capacity = len(lists.sizes), lists.capacity
    work_left, room = 2_000_000_000 // (batch.points.shape[1] + 8), len(pairs.slots) - queries * capacity - 4 * PANEL
    while panel < len(panels.spans):
        first, cell, row_error = panels.spans[panel, 0], panels.spans[panel, 2], panels.shells[panel, 2]
        count, shell = panels.spans[panel, 1] - first, (panels.shells[panel, 0], panels.shells[panel, 1])
        due = _visitors(stage, lists.reach, cell, shell, resume, queries, visitors)
        for at in range(0, due, 4):
            if end > room or work_left < 0:
                progress[NEXT_PANEL], progress[NEXT_QUERY], progress[PAIRS] = panel, item(visitors, at), end
                return
            work_left -= 4 * count
            members = min(4, due - at)
            for member in range(members):
                screen.aim(batch, np.int64(item(visitors, at + member)), cell)
            a, b = np.int64(item(visitors, at)), np.int64(item(visitors, min(at + 1, due - 1)))
            c, d = np.int64(item(visitors, min(at + 2, due - 1))), np.int64(item(visitors, min(at + 3, due - 1)))
            screen.fill(batch, (a, b, c, d), lists.reach, first, count, keys)
            hits = 0  # a bit for each member and each run of 32 keys that may hold one within reach
            for member in range(members):
                query, start = np.int64(item(visitors, at + member)), member * PITCH
                store(keys, start + count, spread(keys, math.inf, 32))
                if item(lists.reach, query) == math.inf and 0 < lists.k <= count:
                    kth = _first_guess(keys, start, count, lists.k, candidates)
                    guess_reach(
                        screen,
                        lists,
                        query,
                        kth + item(batch.codes.squares, query),
                        2 * item(batch.codes.errors, query),
                    )
                limit, runs = spread(keys, _key_limit(screen, batch, lists, query, row_error), 8), 0
                for run in range(count - 1 & -32, -1, -32):
                    runs += runs + (bits(folded(load(keys, start + run, 32)) <= limit) != 0)
                hits |= runs << 16 * member
            while hits:
                member, run = lowest_bit(hits) >> 4, (lowest_bit(hits) & 15) * 32
                hits &= hits - 1
                query, start = np.int64(item(visitors, at + member)), member * PITCH + run
                lanes = load(keys, start, 32) + item(batch.codes.squares, query)
                errors = screen.errors_from(first + run) + item(batch.codes.errors, query)
                within = (
                    bits(lanes <= screen.key_limits(errors, item(lists.reach, query))) & (1 << min(count - run, 32)) - 1
                )
                entry = query * capacity + item(lists.sizes, query)
                store(lists.sizes, query, item(lists.sizes, query) + bit_count(within))
                append_lanes(lists.keys, entry, lanes, within)
                append_lanes(lists.errors, entry, errors, within)
                entry = append_lanes(lists.slots, entry, lane_numbers(32) + (first + run), within)
                if entry - query * capacity >= item(lists.crowds, query):
                    end = trim(screen, lists, query, False, pairs, end, candidates)
        panel, resume = panel + 1, 0
    for query in range(queries):
        end = trim(screen, lists, query, stage.last, pairs, end, candidates)
    progress[NEXT_PANEL], progress[NEXT_QUERY], progress[PAIRS] = panel, 0, end

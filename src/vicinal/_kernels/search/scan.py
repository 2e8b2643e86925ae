"""The scan: a batch of queries passes over panels of rows, and lists the pairs that a screen cannot rule out.

A *panel* is a run of slots from one cell that stays in the cache meanwhile. Its rows lie in a shell around the cell's
centre, so the triangle inequality rules out whole panels. A query's *shortlist* holds the slots that are left.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.blocks import PANEL, PITCH
from vicinal._kernels.search.codes import Codes, CodeScratch
from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.selection import kth_smallest
from vicinal._kernels.simd import (
    Lanes,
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

# A list has room for this many entries beyond twice the size at which it is moved to the pairs.
HEADROOM = 80


class Shortlists(NamedTuple):
    """Each query's list holds every row seen so far that may be within its `reach`, less those moved to the pairs.

    The reach may shrink to a guess at the k-th true length:
    stretch * (a screened length + 4 * slack) + doubt * (the error of a code).
    """

    keys: Array  # `capacity` for each query
    errors: Array
    slots: Array
    sizes: Array
    crowds: Array  # the size at which to trim
    reach: Array
    slack: Array
    capacity: int
    stretch: float
    doubt: float


@inline
def guess_reach(screen: Any, lists: Shortlists, query: int, key: float, error: float) -> None:
    guess = lists.stretch * (screen.norm.length(max(key, 0.0)) + 4 * item(lists.slack, query)) + lists.doubt * error
    store(lists.reach, query, min(guess, item(lists.reach, query)))


@inline
def trim(
    screen: Any, lists: Shortlists, query: int, rank: int, pairs: Pairs, end: int, candidates: Array, last: bool
) -> int:
    """Guess from the key of the given rank, unless that is 0, and drop what is then out of reach.

    A list that stays long, or is at its `last`, moves to the pairs from `end` on. Return the new end of the pairs.
    """
    keys, errors, slots = lists.keys, lists.errors, lists.slots
    start, size = query * lists.capacity, item(lists.sizes, query)
    if 0 < rank <= size:
        guess_reach(screen, lists, query, kth_smallest(keys, start, size, rank, candidates), item(errors, start) / 2)
    kept, reach = start, item(lists.reach, query)
    for at in range(start, start + size, 8):
        lanes, their_errors = load(keys, at, 8), load(errors, at, 8)
        within = bits(lanes <= screen.key_limits(their_errors, reach)) & (1 << min(start + size - at, 8)) - 1
        append_lanes(slots, kept, load(slots, at, 8), within)
        append_lanes(errors, kept, their_errors, within)
        kept = append_lanes(keys, kept, lanes, within)
    size = kept - start
    if last or 2 * size > lists.capacity - HEADROOM:
        for at in range(size):
            store(pairs.queries, end + at, query)
            store(pairs.slots, end + at, item(slots, start + at))
        end, size = end + size, 0
    store(lists.sizes, query, size)
    # Trimming only after growth by a share keeps its cost linear.
    store(lists.crowds, query, max(size + (size >> 1) + 8, rank or lists.capacity - HEADROOM))
    return end


class Panels(NamedTuple):
    spans: Array  # [panel, (first slot, last slot, cell)]
    shells: Array  # [panel, (inner radius, outer radius, largest error)]


class ScanQueries(NamedTuple):
    """Queries as a screen sees them. A screen that does not round leaves their squares and errors at zero."""

    points: Array
    codes: Codes
    cells: Array  # one more than the cell about whose centre each code was made; at first 0
    tile: Array
    scratch: CodeScratch


class Route(NamedTuple):
    """At stage s, a query visits the cells whose gap is above bounds[s] and at most bounds[s + 1]."""

    gaps: Array  # [cell, query]: the length to the cell's centre
    bounds: Array  # [stage, query]
    ranks: Array  # for each panel, which of the keys seen by its end the reach is guessed from; 0 for none


class ScanScratch(NamedTuple):
    visitors: Array
    keys: Array  # a row of PITCH for each member of a tile, and one more
    candidates: Array
    ends: Array


# The scan's progress, in an array: where to go on, counting panels through all stages, and how many pairs there are.
NEXT_PANEL, NEXT_QUERY, PAIRS = range(3)


@inline
def _visitors(route: Route, stage: int, panels: Panels, panel: int, lists: Shortlists, first: int, out: Array) -> int:
    """List the queries from `first` on that must visit a panel, and return their number."""
    found, count, pitch = 0, len(lists.sizes), route.gaps.shape[1]
    cell, inner, outer = (
        item(panels.spans, 3 * panel + 2),
        item(panels.shells, 3 * panel),
        item(panels.shells, 3 * panel + 1),
    )
    for at in range(first & -16, count, 16):
        gap, reach = load(route.gaps, cell * pitch + at, 16), load(lists.reach, at, 16)
        due = bits(gap > load(route.bounds, stage * pitch + at, 16)) & bits(gap <= reach + outer)
        due &= ~bits(gap > load(route.bounds, stage * pitch + pitch + at, 16)) & ~bits(gap + reach < inner)
        due &= (1 << min(count - at, 16)) - (1 << max(first - at, 0))
        found = append_lanes(out, found, lane_numbers(16) + at, due)
    return found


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


@inline
def _runs_in_reach(keys: Array, start: int, count: int, limit: float) -> int:
    """A bit for each run of 32 keys that holds one within the limit."""
    runs, limits = 0, spread(keys, limit, 8)
    for run in range(count - 1 & -32, -1, -32):
        runs += runs + (bits(folded(load(keys, start + run, 32)) <= limits) != 0)
    return runs


@inline
def _list_run(screen: Any, lists: Shortlists, query: int, keys: Lanes, errors: Lanes, slot: int, count: int) -> None:
    within = bits(keys <= screen.key_limits(errors, item(lists.reach, query))) & (1 << min(count, 32)) - 1
    entry = query * lists.capacity + item(lists.sizes, query)
    store(lists.sizes, query, item(lists.sizes, query) + bit_count(within))
    append_lanes(lists.keys, entry, keys, within)
    append_lanes(lists.errors, entry, errors, within)
    append_lanes(lists.slots, entry, lane_numbers(32) + slot, within)


@kernel
def scan(
    screen: Any,
    panels: Panels,
    batch: ScanQueries,
    route: Route,
    lists: Shortlists,
    pairs: Pairs,
    progress: Array,
    scratch: ScanScratch,
) -> bool:
    """Go on from `progress`, until the pairs fill up or it is time to let Python see signals; return whether done.

    At the end all lists move to the pairs, query i's from scratch.ends[i] to ends[i + 1].
    """
    visitors, keys, candidates, ends = scratch
    step, resume, end = item(progress, NEXT_PANEL), item(progress, NEXT_QUERY), item(progress, PAIRS)
    squares, errors, queries, rank = batch.codes.squares, batch.codes.errors, len(lists.sizes), 0
    work_left, room = (
        screen.budget() // (batch.points.shape[1] + 8),
        len(pairs.slots) - queries * lists.capacity - 4 * PANEL,
    )
    while step < (len(route.bounds) - 1) * len(panels.spans):
        stage, panel = divmod(step, len(panels.spans))
        first, cell = item(panels.spans, 3 * panel), item(panels.spans, 3 * panel + 2)
        count, row_error = item(panels.spans, 3 * panel + 1) - first, item(panels.shells, 3 * panel + 2)
        due, rank = _visitors(route, stage, panels, panel, lists, resume, visitors), item(route.ranks, panel)
        for at in range(0, due, 4):
            if end > room or work_left < 0:
                progress[NEXT_PANEL], progress[NEXT_QUERY], progress[PAIRS] = step, item(visitors, at), end
                return False
            work_left -= 4 * count
            members = min(4, due - at)
            for member in range(members):
                screen.aim(batch, item(visitors, at + member), cell)
            a, b = item(visitors, at), item(visitors, min(at + 1, due - 1))
            c, d = item(visitors, min(at + 2, due - 1)), item(visitors, min(at + 3, due - 1))
            screen.fill(batch, (a, b, c, d), lists.reach, first, count, keys)
            hits = 0
            for member in range(members):
                query, start = item(visitors, at + member), member * PITCH
                square, error = item(squares, query), item(errors, query)
                store(keys, start + count, spread(keys, math.inf, 32))
                if item(lists.reach, query) == math.inf and 0 < rank <= count:
                    guess_reach(
                        screen, lists, query, _first_guess(keys, start, count, rank, candidates) + square, error
                    )
                limit = screen.norm.key(np.float64(item(lists.reach, query)) + error + row_error) - square
                hits |= _runs_in_reach(keys, start, count, limit) << 16 * member
            while hits:
                member, run = lowest_bit(hits) >> 4, (lowest_bit(hits) & 15) * 32
                hits &= hits - 1
                query = item(visitors, at + member)
                lanes = load(keys, member * PITCH + run, 32) + item(squares, query)
                _list_run(
                    screen,
                    lists,
                    query,
                    lanes,
                    screen.errors_from(first + run) + item(errors, query),
                    first + run,
                    count - run,
                )
                if item(lists.sizes, query) >= item(lists.crowds, query):
                    end = trim(screen, lists, query, rank, pairs, end, candidates, False)
        step, resume = step + 1, 0
    store(ends, 0, end)
    for query in range(queries):
        end = trim(screen, lists, query, item(route.ranks, len(route.ranks) - 1), pairs, end, candidates, True)
        store(ends, query + 1, end)
    progress[PAIRS] = end
    return True

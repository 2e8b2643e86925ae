"""A query's *shortlist* holds the slots that a screen has not ruled out, and its reach is guessed from their keys."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.ranking import Entries
from vicinal._kernels.search.selection import kth_smallest
from vicinal._kernels.search.tiles import PANEL, PITCH, RUN, RUNS, Tile, TileKeys
from vicinal._kernels.simd import (
    append_lanes,
    bits,
    item,
    lane_numbers,
    load,
    lowest_bit,
    minimum,
    spread,
    store,
)
from vicinal._kernels.simd.marks import store_bits
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# A list has room for this many entries beyond the size at which it is trimmed.
HEADROOM = RUN + 8


class Shortlists(NamedTuple):
    """Each query's list holds every row seen so far that may be within its `reach`, less those moved to the pairs.

    The reach may shrink to a guess at the k-th true length:
    stretch * (a screened length + 4 * slack) + doubt * (the error of a code).
    """

    keys: Array  # `capacity` for each query
    errors: Array
    slots: Array
    sizes: Array
    crowds: Array  # the size above which to trim
    reach: Array
    slack: Array
    capacity: int  # if 0, rows go straight to the pairs
    stretch: float
    doubt: float
    candidates: Array  # scratch for selecting


class Panel(NamedTuple):
    first: int
    size: int
    error: float  # the largest of its rows'
    rank: int  # which of the keys seen by its end a reach is guessed from; 0 for none


@inline
def _guess_reach(screen: Any, lists: Shortlists, query: int, key: float, error: float) -> None:
    guess = lists.stretch * (screen.norm.length(max(key, 0.0)) + 4 * item(lists.slack, query)) + lists.doubt * error
    store(lists.reach, query, min(guess, item(lists.reach, query)))


@inline
def _plan_trim(lists: Shortlists, query: int, size: int) -> None:
    """Trimming only after growth by a share keeps its cost linear."""
    store(lists.crowds, query, min(2 * size + 16, lists.capacity - HEADROOM))


@inline
def trim(screen: Any, lists: Shortlists, query: int, rank: int, pairs: Pairs, end: int, last: bool) -> int:
    """Guess from the key of the given rank, unless that is 0, and drop what is then out of reach.

    A list that stays long, or is at its `last`, moves to the pairs from `end` on. Return the new end of the pairs.
    """
    keys, errors, slots = lists.keys, lists.errors, lists.slots
    start, size = query * lists.capacity, item(lists.sizes, query)
    if 0 < rank <= size:
        key = kth_smallest(keys, start, size, rank, lists.candidates)
        _guess_reach(screen, lists, query, key, item(errors, start) / 2)
    kept, reach = start, item(lists.reach, query)
    for at in range(start, start + size, 8):
        lanes, their_errors = load(keys, at, 8), load(errors, at, 8)
        within = bits(lanes <= screen.key_limits(their_errors, reach)) & (1 << min(start + size - at, 8)) - 1
        append_lanes(slots, kept, load(slots, at, 8), within)
        append_lanes(errors, kept, their_errors, within)
        kept = append_lanes(keys, kept, lanes, within)
    size = kept - start
    if last or size + (size >> 3) + 4 > lists.capacity - HEADROOM:
        for at in range(0, size, 8):
            store(pairs.queries, end + at, spread(pairs.queries, query, 8))
            store(pairs.slots, end + at, load(slots, start + at, 8))
        end, size = end + size, 0
    store(lists.sizes, query, size)
    _plan_trim(lists, query, size)
    return end


@inline
def _key_limit(screen: Any, lists: Shortlists, codes: Any, query: int, panel: Panel) -> float:
    """No key that the screen writes for a row in reach is larger."""
    length = np.float64(item(lists.reach, query)) + item(codes.errors, query) + panel.error
    return lists.keys.dtype.type(screen.norm.key(length) - item(codes.squares, query))


@inline
def _guess_first(
    screen: Any, lists: Shortlists, codes: Any, query: int, member: int, panel: Panel, out: TileKeys
) -> None:
    """Guess from a key that at least `rank` of a panel's do not exceed, and mark the keys anew."""
    keys, start = out.keys, member * PITCH
    store(keys, start + panel.size, spread(keys, math.inf, 32))
    among, count = start, panel.size
    if panel.rank <= 20:  # the least in each lane are enough
        least = load(keys, start, 32)
        for at in range(start + 32, start + count, 32):
            least = minimum(least, load(keys, at, 32))
        among, count = 4 * PITCH, 32
        store(keys, among, least)
    key = kth_smallest(keys, among, count, panel.rank, lists.candidates) + item(codes.squares, query)
    _guess_reach(screen, lists, query, key, item(codes.errors, query))
    _plan_trim(lists, query, panel.rank + (panel.rank >> 1))
    limit = _key_limit(screen, lists, codes, query, panel)
    for at in range(0, panel.size, RUN):
        store_bits(out.marks, member * PANEL + at, load(keys, start + at, RUN) <= limit)


@inline
def is_any_marked(out: TileKeys) -> bool:
    """Marks that an earlier, longer panel has left may count too."""
    return bits((load(out.marks, 0, 64) | load(out.marks, 64, 64)) != 0) != 0


@inline
def marked_runs(out: TileKeys, member: int, panel: Panel) -> int:
    return bits(load(out.marks, member * RUNS, RUNS) != 0) & (1 << (panel.size + RUN - 1) // RUN) - 1


@inline
def list_marked(
    screen: Any,
    lists: Shortlists,
    codes: Any,
    query: int,
    member: int,
    panel: Panel,
    out: TileKeys,
    pairs: Pairs,
    end: int,
) -> int:
    """List the marked rows that are in a member's reach, and return the new end of the pairs."""
    marked = marked_runs(out, member, panel)
    square, error, start = item(codes.squares, query), item(codes.errors, query), query * lists.capacity
    while marked:
        reach, entry, crowd = item(lists.reach, query), start + item(lists.sizes, query), item(lists.crowds, query)
        while True:
            at, marked = lowest_bit(marked) * RUN, marked & marked - 1
            keys = load(out.keys, member * PITCH + at, RUN) + square
            errors, slots = screen.errors_from(panel.first + at) + error, lane_numbers(RUN) + (panel.first + at)
            within = bits((keys <= screen.key_limits(errors, reach)) & (slots < panel.first + panel.size))
            if lists.capacity:
                append_lanes(lists.keys, entry, keys, within)
                append_lanes(lists.errors, entry, errors, within)
                entry = append_lanes(lists.slots, entry, slots, within)
            else:
                store(pairs.queries, end, spread(pairs.queries, query, RUN))
                end = append_lanes(pairs.slots, end, slots, within)
            if not marked or entry - start > crowd:
                break
        store(lists.sizes, query, entry - start)
        if entry - start > crowd:
            end = trim(screen, lists, query, panel.rank, pairs, end, False)
    return end


@inline
def mark(screen: Any, batch: Any, lists: Shortlists, tile: Tile, members: int, panel: Panel, out: TileKeys) -> Any:
    """Write a tile's keys to a panel and mark those in reach. Its first `members` guess a reach if they have none.

    Return the limits on the keys from before any guess.
    """
    codes = batch.codes
    limits = (
        _key_limit(screen, lists, codes, tile[0], panel),
        _key_limit(screen, lists, codes, tile[1], panel),
        _key_limit(screen, lists, codes, tile[2], panel),
        _key_limit(screen, lists, codes, tile[3], panel),
    )
    screen.fill(batch, tile, limits, panel.first, panel.size, out)
    if max(limits[0], limits[1], limits[2], limits[3]) == math.inf and 0 < panel.rank <= panel.size:
        for member in range(members):
            if item(lists.reach, tile[member]) == math.inf:
                _guess_first(screen, lists, codes, tile[member], member, panel, out)
    return limits


@kernel
def keep_within(queries: Array, listed: Entries, limits: Array) -> int:
    """Move the measured pairs that are within their queries' limits to the front, and return their number."""
    kept = 0
    for at in range(len(queries)):
        query, distance = item(queries, at), item(listed.distances, at)
        store(queries, kept, query)
        store(listed.distances, kept, distance)
        store(listed.rows, kept, item(listed.rows, at))
        kept += distance <= item(limits, query)
    return kept

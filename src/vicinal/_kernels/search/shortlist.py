"""A query's shortlist in the scan: the slots that the screen has not ruled out, with their keys and errors."""

from typing import Any, NamedTuple

from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.selection import kth_smallest
from vicinal._kernels.simd import append_lanes, bits, item, load, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline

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

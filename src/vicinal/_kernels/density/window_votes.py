"""The sum of weighted windows in every class and at several widths, in one pass over the rows.

Each lane holds a query, so a class may be of any size, and a distance serves all the widths.
"""

import math
from typing import NamedTuple

from vicinal._kernels.density.direct_sums import LANES, TILE, write_keys
from vicinal._kernels.density.window_sums import UNSEEN
from vicinal._kernels.density.windows import EXPONENTIAL, Profile, Ruler, depths, heights
from vicinal._kernels.simd import Lanes, item, load, minimum, spread, store, where
from vicinal._kernels.simd.elementary import EXPONENT_LIMIT, multiply_add
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Rows whose depths are kept in the cache while each width is applied to them.
RUN = 128
_LEAST_HEIGHT = 2 * 2.0**-EXPONENT_LIMIT


class Voters(NamedTuple):
    """Those of class c are numbered from starts[c] up to starts[c + 1]."""

    points: Array
    weights: Array
    starts: Array


class Poll(NamedTuple):
    ruler: Ruler
    shape: int
    widths: Array  # with `shape` and `slopes`, a Profile for each width
    slopes: Array
    skips_own: bool  # whether rows at the query itself are left out


@inline
def _write_depths(voters: Voters, start: int, stop: int, poll: Poll, blocks: Array, query: int, out: Array) -> Lanes:
    """From a vector of queries to a run of rows. Returns the least."""
    for first in range(start, stop, TILE):
        write_keys(blocks, query, query + LANES, poll.ruler, voters.points, first, out, (first - start) * LANES, LANES)
    least = spread(out, UNSEEN, LANES)
    for at in range(0, (stop - start) * LANES, LANES):
        depth = depths(poll.ruler, Profile(poll.shape, 0.0, 0.0), load(out, at, LANES))
        if poll.skips_own:
            depth = where(depth > 0.0, depth, math.inf)
        store(out, at, depth)
        least = minimum(depth, least)
    return least


@inline
def _rebased(sums: Lanes, profile: Profile, old: Lanes, new: Lanes) -> Lanes:
    """Sums in units of the height at one datum, in units of that at a nearer one."""
    if profile.shape > EXPONENTIAL:
        return sums
    # The height at the datum itself is not quite 1, which would part two classes that only rounding separates.
    factors = heights(profile, old, new) / heights(profile, new, new)
    return sums * where(factors > _LEAST_HEIGHT, factors, 0.0)


@kernel
def count_votes(
    voters: Voters, poll: Poll, blocks: Array, first: int, stop: int, votes: Array, datums: Array, scratch: Array
) -> None:
    """Add to the zeros in votes[width, class, query], in units of the height at datums[query], for some queries.

    `scratch` has room for RUN vectors and one for each class.
    """
    _, n_classes, size = votes.shape
    for query in range(first, stop, LANES):
        nearest = spread(votes, UNSEEN, LANES)
        for label in range(n_classes):
            datum = spread(votes, UNSEEN, LANES)
            for start in range(voters.starts[label], voters.starts[label + 1], RUN):
                end = min(start + RUN, voters.starts[label + 1])
                old, datum = datum, minimum(_write_depths(voters, start, end, poll, blocks, query, scratch), datum)
                for number in range(len(votes)):
                    profile = Profile(poll.shape, poll.widths[number], poll.slopes[number])
                    at = (number * n_classes + label) * size + query
                    total = _rebased(load(votes, at, LANES), profile, old, datum)
                    for row in range(start, end):
                        terms = heights(profile, load(scratch, (row - start) * LANES, LANES), datum)
                        total = multiply_add(terms, item(voters.weights, row), total)
                    store(votes, at, total)
            store(scratch, (RUN + label) * LANES, datum)
            nearest = minimum(datum, nearest)
        store(datums, query, nearest)
        for line in range(len(votes) * n_classes):
            profile = Profile(poll.shape, poll.widths[line // n_classes], poll.slopes[line // n_classes])
            at, datum = line * size + query, load(scratch, (RUN + line % n_classes) * LANES, LANES)
            store(votes, at, _rebased(load(votes, at, LANES), profile, datum, nearest))

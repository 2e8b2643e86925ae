"""The scan: a batch of queries passes over panels of rows, and lists the pairs that a screen cannot rule out.

A *panel* is a run of slots from one cell that stays in the cache meanwhile. Its rows lie in a shell around the cell's
centre, so the triangle inequality rules out whole panels.
"""

from typing import Any, NamedTuple

from vicinal._kernels.search.codes import Codes, CodeScratch
from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.shortlists import Panel, Shortlists, is_any_marked, list_marked, mark, trim
from vicinal._kernels.search.tiles import PANEL, RUN, TileKeys
from vicinal._kernels.simd import append_lanes, bits, item, lane_numbers, load, maximum, minimum, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# The pairs need this much room beyond what all the lists can hold.
PAIRS_HEADROOM = 4 * PANEL + RUN


class Panels(NamedTuple):
    spans: Array  # [panel, (first slot, last slot, cell)]
    shells: Array  # [panel, (inner radius, outer radius, largest error)]


class ScanQueries(NamedTuple):
    """Queries as a screen sees them. A screen that does not round leaves their squares and errors at zero."""

    points: Array
    codes: Codes
    cells: Array  # one more than the cell about whose centre each code was made; at first 0
    scratch: CodeScratch


class Route(NamedTuple):
    """At stage s, a query visits the cells whose gap is above bounds[s] and at most bounds[s + 1]."""

    gaps: Array  # [cell, query]: the length to the cell's centre
    bounds: Array  # [stage, query]
    ranks: Array  # for each panel, which of the keys seen by its end the reach is guessed from; 0 for none


class ScanScratch(NamedTuple):
    visitors: Array
    tile_keys: TileKeys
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


@kernel
def plot(norm: Norm, route: Route, near: float) -> None:
    """Turn the keys in the route's gaps into lengths, and send each query to its nearest cell first.

    Next come those within the share `near` of the way from its least gap to its mean gap.
    """
    gaps, bounds, (cells, count) = route.gaps, route.bounds, route.gaps.shape
    for at in range(cells * count):
        store(gaps, at, norm.length(item(gaps, at)))
    if len(bounds) > 2:
        for query in range(0, count, 16):
            least = total = load(gaps, query, 16)
            for cell in range(1, cells):
                lanes = load(gaps, cell * count + query, 16)
                least, total = minimum(least, lanes), total + lanes
            store(bounds, count + query, least)
            store(bounds, 2 * count + query, maximum(least * (1 - near) + total * (near / cells), least))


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
    (visitors, tile_keys, ends), queries = scratch, len(lists.sizes)
    step, resume, end = item(progress, NEXT_PANEL), item(progress, NEXT_QUERY), item(progress, PAIRS)
    work_left = screen.budget() // (batch.points.shape[1] + 24)
    room = len(pairs.slots) - queries * lists.capacity - PAIRS_HEADROOM
    while step < (len(route.bounds) - 1) * len(panels.spans):
        stage, number = divmod(step, len(panels.spans))
        first, last, cell = panels.spans[number, 0], panels.spans[number, 1], panels.spans[number, 2]
        panel = Panel(first, last - first, panels.shells[number, 2], item(route.ranks, number))
        due = _visitors(route, stage, panels, number, lists, resume, visitors)
        for at in range(0, due, 4):
            if end > room or work_left < 0:
                progress[NEXT_PANEL], progress[NEXT_QUERY], progress[PAIRS] = step, item(visitors, at), end
                return False
            work_left, members = work_left - 4 * panel.size, min(4, due - at)
            for member in range(members):
                screen.aim(batch, item(visitors, at + member), cell)
            a, b = item(visitors, at), item(visitors, min(at + 1, due - 1))
            c, d = item(visitors, min(at + 2, due - 1)), item(visitors, min(at + 3, due - 1))
            mark(screen, batch, lists, (a, b, c, d), members, panel, tile_keys)
            for member in range(members * is_any_marked(tile_keys)):
                query = item(visitors, at + member)
                end = list_marked(screen, lists, batch.codes, query, member, panel, tile_keys, pairs, end)
        step, resume = step + 1, 0
    store(ends, 0, end)
    for query in range(queries):
        end = trim(screen, lists, query, item(route.ranks, len(route.ranks) - 1), pairs, end, True)
        store(ends, query + 1, end)
    progress[PAIRS] = end
    return True

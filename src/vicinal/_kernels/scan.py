"""The scan: a batch of queries passes over panels of rows, and lists the pairs that a screen cannot rule out.

A *panel* is a run of slots from one cell that stays in the cache meanwhile. Its rows lie in a shell around the cell's
centre, so the triangle inequality rules out whole panels.
"""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.codes import Codes, CodeScratch
from vicinal._kernels.pairs import Pairs, put
from vicinal._kernels.selection import kth_smallest
from vicinal._kernels.simd import append_lanes, bits, item, lane_numbers, load, lowest_bit, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# The most rows in a panel.
PANEL = 512


class Panels(NamedTuple):
    spans: Array  # [panel, (first slot, last slot, cell)]
    shells: Array  # [panel, (inner radius, outer radius, largest error)]
    errors: Array  # for each slot


class Batch(NamedTuple):
    """Queries as a screen sees them. A screen that does not round leaves their squares and errors at zero."""

    points: Array
    codes: Codes
    cells: Array  # about whose centre each code was made
    scratch: CodeScratch


class Stage(NamedTuple):
    """Which queries visit which cells: those whose gap to the centre is above `past` and at most `upto`."""

    gaps: Array  # [cell, query]
    past: Array
    upto: Array
    reach: Array  # for each query, the length beyond which no row matters
    guesses: int  # if not 0, list just this many likely neighbours from each cell's first panel


class ScanScratch(NamedTuple):
    visitors: Array
    keys: Array  # four rows of PANEL and some spare
    candidates: Array


# The scan's progress, in an array: where to go on, and how many likely and doubtful pairs there are.
NEXT_PANEL, NEXT_QUERY, LIKELY, DOUBTFUL = range(4)


@inline
def _visitors(stage: Stage, cell: int, inner: float, outer: float, first: int, count: int, visitors: Array) -> int:
    found = 0
    for at in range(first & -16, count, 16):
        gap, reach = load(stage.gaps, cell * stage.gaps.shape[1] + at, 16), load(stage.reach, at, 16)
        due = bits(gap > load(stage.past, at, 16)) & bits(gap <= load(stage.upto, at, 16))
        due &= bits(gap <= reach + outer) & ~bits(gap + reach < inner)
        due &= (1 << min(count - at, 16)) - (1 << max(first - at, 0))
        found = append_lanes(visitors, found, lane_numbers(16) + at, due)
    return found


@inline
def _key_limit(screen: Any, batch: Batch, stage: Stage, query: int, row_error: float) -> float:
    length = np.float64(item(stage.reach, query)) + item(batch.codes.errors, query) + row_error
    return screen.norm.key(length) - item(batch.codes.squares, query)  # type: ignore[no-any-return]


@kernel
def scan(
    screen: Any, panels: Panels, batch: Batch, stage: Stage, progress: Array, enough: int, likely: Pairs, doubtful: Pairs,
    scratch: ScanScratch,
) -> None:  # fmt: skip
    """Go on from `progress` until there are `enough` likely pairs, or it is time to let Python see signals.

    A pair is doubtful if only the screen's errors keep it in reach. It is listed with its lower bound, since by the
    end the reach will have shrunk below most of these.
    """
    keys, visitors, stride = scratch.keys, scratch.visitors, len(scratch.keys) // 4
    panel, resume, n_likely, n_doubtful = (
        progress[NEXT_PANEL],
        progress[NEXT_QUERY],
        progress[LIKELY],
        progress[DOUBTFUL],
    )
    work_left, room = 1_000_000_000 // (batch.points.shape[1] + 8), len(doubtful.slots) - 4 * PANEL
    while panel < len(panels.spans):
        first, cell, row_error = panels.spans[panel, 0], panels.spans[panel, 2], panels.shells[panel, 2]
        count, due = panels.spans[panel, 1] - first, 0
        if not stage.guesses or count >= stage.guesses and (panel == 0 or panels.spans[panel - 1, 2] != cell):
            inner, outer = panels.shells[panel, 0], panels.shells[panel, 1]
            due = _visitors(stage, cell, inner, outer, resume, len(batch.points), visitors)
        resume = -1
        for at in range(0, due, 4):
            if n_likely >= enough or n_doubtful >= room or work_left < 0:
                resume = item(visitors, at)
                break
            work_left -= 4 * count
            members = min(4, due - at)
            for member in range(members):
                screen.aim(batch, np.int64(item(visitors, at + member)), cell)
            a, b = np.int64(item(visitors, at)), np.int64(item(visitors, min(at + 1, due - 1)))
            c, d = np.int64(item(visitors, min(at + 2, due - 1))), np.int64(item(visitors, min(at + 3, due - 1)))
            limits = (
                _key_limit(screen, batch, stage, a, row_error),
                _key_limit(screen, batch, stage, b, row_error),
                _key_limit(screen, batch, stage, c, row_error),
                _key_limit(screen, batch, stage, d, row_error),
            )
            screen.fill(batch, (a, b, c, d), limits, first, count, keys)
            for member in range(members):
                query, limit = np.int64(item(visitors, at + member)), limits[member]
                reach, error = item(stage.reach, query), np.float64(item(batch.codes.errors, query))
                if stage.guesses:
                    limit = kth_smallest(keys, member * stride, count, stage.guesses, scratch.candidates)
                for start in range(0, count, 32):
                    within = bits(load(keys, member * stride + start, 32) <= limit)
                    if not within:
                        continue
                    within &= (1 << min(count - start, 32)) - 1
                    while within:
                        row = start + lowest_bit(within)
                        within &= within - 1
                        key = np.float64(item(keys, member * stride + row)) + item(batch.codes.squares, query)
                        length = screen.norm.length(max(key, 0.0))
                        least = length - error - item(panels.errors, first + row)
                        put(likely, n_likely, query, first + row, least)
                        put(doubtful, n_doubtful, query, first + row, least)
                        n_likely += length <= reach
                        n_doubtful += (length > reach) & (least <= reach)
        if resume >= 0:
            break
        panel, resume = panel + 1, 0
    progress[NEXT_PANEL], progress[NEXT_QUERY], progress[LIKELY], progress[DOUBTFUL] = (
        panel,
        resume,
        n_likely,
        n_doubtful,
    )

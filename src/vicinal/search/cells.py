"""Dividing points into cells around centres, and cells into the panels that the scan visits."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from vicinal._data.sampling import middle_of, sample_of
from vicinal._kernels.search.blocks import PANEL
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.norms import Mismatches
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, round_up
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics.products import Products
from vicinal.search.space import Space

# With more rows, shuffling them costs more than early guesses save.
_MOST_SHUFFLED = 1 << 17
_SEEDING_ROUNDS = 4
_SAMPLES_PER_CELL = 12
# Bytes of a panel's screen that stay in a core's second-level cache beside the queries.
_PANEL_BYTES = 1 << 18


class Layout(NamedTuple):
    centres: Array
    order: Array  # the point in each slot; a cell's last point repeats to the end of its block
    spans: Array  # [panel, (first slot, last slot, cell)]
    shells: Array  # [panel, (inner radius, outer radius)]
    shuffled: bool = False


def _centres(space: Space, points: Array, count: int) -> Array:
    """A rough k-means of a sample. Seeds are drawn far from earlier ones, so that no cluster is missed."""
    sample, random = sample_of(points, count * _SAMPLES_PER_CELL), np.random.default_rng(0)
    batch, seeds = -(-count // _SEEDING_ROUNDS), list[Array]()
    keys, cell_of = np.full(len(sample), np.inf), np.zeros(len(sample), np.int32)
    for _ in range(_SEEDING_ROUNDS):
        # The largest of weight / exponential noise are a weighted draw without replacement.
        weights = space.norm.length(keys) ** 4 if seeds else 1
        drawn = np.argsort(-weights / random.standard_exponential(len(sample)))[:batch]
        places, new_keys = Products(sample[drawn], space.norm).nearest(sample)
        cell_of, keys = np.where(new_keys < keys, places + batch * len(seeds), cell_of), np.minimum(keys, new_keys)
        seeds.append(drawn)
    order, ends = sorted_by_key(cell_of, batch * _SEEDING_ROUNDS)
    sizes = np.diff(ends)
    if isinstance(space.norm, Mismatches):  # a mean would match nothing
        return sample[np.concatenate(seeds)[np.flatnonzero(sizes)]]
    sums = np.add.reduceat(sample[order], ends[:-1][sizes > 0], dtype=np.float64)
    return (sums / sizes[sizes > 0, None]).astype(points.dtype)


def _panel_size(row_bytes: int) -> int:
    return min(PANEL, round_up(_PANEL_BYTES // row_bytes + 1, 64))


def one_cell(space: Space, points: Array, row_bytes: int) -> Layout:
    size, sample = len(points), sample_of(points, 32)
    order, shuffled = np.minimum(np.arange(round_up(size, BLOCK)), size - 1), size <= _MOST_SHUFFLED
    if shuffled:  # steps of the golden ratio spread any first part evenly over all rows
        order = order * next(step for step in itertools.count(int(0.618 * size)) if math.gcd(step, size) == 1) % size
    panel = _panel_size(row_bytes)
    spans = np.array([(first, min(first + panel, size), 0) for first in range(0, size, panel)])
    centre = sample[0].copy() if isinstance(space.norm, Mismatches) else middle_of(sample)
    return Layout(centre[None], order.astype(np.int32), spans, np.full((len(spans), 2), [0, np.inf]), shuffled)


def many_cells(space: Space, points: Array, count: int, row_bytes: int, n_jobs: int | None) -> Layout:
    """Each point goes to its nearest centre. Within a cell, points go outward, so that each panel is a thin shell."""
    centres, size = _centres(space, points, count), len(points)
    fixed, cell_of, keys = Products(centres, space.norm), np.empty(size, np.int32), np.empty(size, points.dtype)

    def assign(piece: slice) -> None:
        cell_of[piece], keys[piece] = fixed.nearest(points[piece])

    run_in_pieces(assign, size, fixed.slots * (points.shape[1] // 64 + 1), n_jobs)
    # A float's leading bits order it well enough, and sort by counting.
    with np.errstate(over="ignore"):
        outward = sorted_by_key(keys.astype(np.float32).view(np.int32) >> 18, 1 << 13)[0]
    by_cell, ends = sorted_by_key(cell_of[outward], len(centres))
    members, sizes = outward[by_cell], np.diff(ends)

    padded = -(-sizes // BLOCK) * BLOCK
    starts = np.cumsum(padded) - padded
    repeats = np.ones(size, np.intp)
    repeats[ends[1:][sizes > 0] - 1] += (padded - sizes)[sizes > 0]
    order = np.repeat(members, repeats)

    panels = -(-sizes // _panel_size(row_bytes))
    cells = np.repeat(np.arange(len(centres)), panels)
    lengths = (-(-padded // BLOCK // np.maximum(panels, 1)) * BLOCK)[cells]
    firsts = starts[cells] + (np.arange(len(cells)) - (np.cumsum(panels) - panels)[cells]) * lengths
    lasts = np.minimum(firsts + lengths, (starts + sizes)[cells])
    spans = np.column_stack([firsts, lasts, cells])[lasts > firsts]

    slot_keys = keys[order]
    extremes = [reduce.reduceat(slot_keys, spans[:, 0]).astype(np.float64) for reduce in (np.minimum, np.maximum)]
    inner, outer = (space.norm.length(extreme) for extreme in extremes)
    inner = np.minimum(inner, space.ceiling) / (1 + 4 * space.tolerance)
    outer = np.where(outer < space.ceiling, outer * (1 + 4 * space.tolerance), np.inf)
    return Layout(centres, order, spans, np.column_stack([inner, outer]))

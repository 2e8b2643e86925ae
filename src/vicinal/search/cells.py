"""Dividing points into cells around centres, and cells into the panels that the scan visits."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._data.sampling import middle_of, sample_of
from vicinal._kernels.search.cells import LEVELS, Members, arrange, stride
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.norms import Mismatches, Norm
from vicinal._kernels.search.tiles import PANEL
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, round_up
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics.products import Centres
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


def nearest_centres(centres: Array, norm: Norm, points: Any, n_jobs: int | None) -> tuple[Array, Array]:
    """For each point, its nearest centre and the key to that."""
    fixed, places, keys = Centres(centres, norm), np.empty(len(points), np.int32), np.empty(len(points), points.dtype)
    cost = (len(centres) // 16 + 2) * (points.shape[1] + 8)
    run_in_pieces(lambda at: fixed.nearest(points[at], places[at], keys[at]), len(points), cost // 2, n_jobs)
    return places, keys


def _centres(space: Space, points: Array, count: int, n_jobs: int | None) -> Array:
    """A rough k-means of a sample. Seeds are drawn far from earlier ones, so that no cluster is missed."""
    sample, random = sample_of(points, count * _SAMPLES_PER_CELL), np.random.default_rng(0)
    batch, seeds = -(-count // _SEEDING_ROUNDS), list[Array]()
    keys, cell_of = np.full(len(sample), np.inf), np.zeros(len(sample), np.int32)
    for _ in range(_SEEDING_ROUNDS):
        # The largest of weight / exponential noise are a weighted draw without replacement.
        weights = space.norm.length(keys) ** 4 if seeds else 1
        drawn = np.argsort(-weights / random.standard_exponential(len(sample)))[:batch]
        places, new_keys = nearest_centres(sample[drawn], space.norm, sample, n_jobs)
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
    size, sample = len(points), sample_of(points, min(len(points) // 8 + 1, 32))
    order, shuffled = np.empty(round_up(size, BLOCK), np.int32), size <= _MOST_SHUFFLED
    # Steps of the golden ratio spread any first part evenly over all rows.
    steps = itertools.count(int(0.618 * size) if shuffled else 1)
    stride(next(step for step in steps if math.gcd(step, size) == 1), size, order)
    panel = _panel_size(row_bytes)
    spans = np.array([(first, min(first + panel, size), 0) for first in range(0, size, panel)])
    centre = sample[0].copy() if isinstance(space.norm, Mismatches) else middle_of(sample)
    return Layout(centre[None], order, spans, np.full((len(spans), 2), [0, np.inf]), shuffled)


def many_cells(space: Space, points: Array, count: int, row_bytes: int, n_jobs: int | None) -> Layout:
    """Each point goes to its nearest centre. Within a cell, points go outward, so that each panel is a thin shell."""
    centres = _centres(space, points, count, n_jobs)
    cell_of, keys = nearest_centres(centres, space.norm, points, n_jobs)
    by_cell, ends = sorted_by_key(cell_of, len(centres))
    sizes = np.diff(ends)
    padded = -(-sizes // BLOCK) * BLOCK
    starts = np.append(0, padded.cumsum())

    panels = -(-sizes // _panel_size(row_bytes))
    cells = np.repeat(np.arange(len(centres)), panels)
    lengths = (-(-padded // BLOCK // np.maximum(panels, 1)) * BLOCK)[cells]
    firsts = starts[cells] + (np.arange(len(cells)) - (np.cumsum(panels) - panels)[cells]) * lengths
    lasts = np.minimum(firsts + lengths, (starts[:-1] + sizes)[cells])
    spans = np.column_stack([firsts, lasts, cells])[lasts > firsts]

    with np.errstate(over="ignore"):
        key_bits = keys.astype(np.float32, copy=False).view(np.int32)
    first_panels = spans[:, 2].searchsorted(np.arange(len(starts)))
    members = Members(by_cell, ends, starts, first_panels, keys, key_bits)
    order, extremes = np.empty(starts[-1], np.int32), np.empty((len(spans), 2))

    def fill(some: slice) -> None:
        arrange(members, some.start, some.stop, spans, order, extremes, np.zeros(LEVELS, np.int32))

    run_in_pieces(fill, len(centres), 16 * len(points) // len(centres), n_jobs)
    inner, outer = space.norm.length(extremes).T
    inner = np.minimum(inner, space.ceiling) / (1 + 4 * space.tolerance)
    outer = np.where(outer < space.ceiling, outer * (1 + 4 * space.tolerance), np.inf)
    return Layout(centres, order, spans, np.column_stack([inner, outer]))

"""Choosing how to search. Every choice gives the same answers, so rough costs are enough.

Costs are for one query on one core, in about half nanoseconds. They are fitted to timings on varied data, and only
their ratios matter.
"""

import math
from typing import NamedTuple

import numpy as np

from vicinal._data.compact import Converted
from vicinal._data.sampling import sample_of
from vicinal._kernels.search import norms
from vicinal._kernels.search.build_tree import LEAF
from vicinal._kernels.simd.target import HAS_AVX512
from vicinal._runtime.arrays import Array
from vicinal.metrics.hamming import Hamming, PackedHamming
from vicinal.metrics.screened import Metric
from vicinal.search.bits import BitSpace, hamming_space
from vicinal.search.engine import Engine
from vicinal.search.scan import ProjectedEngine, ScanEngine
from vicinal.search.screens import uses_bytes
from vicinal.search.space import Space
from vicinal.search.statistics import SampleStatistics, principal_axes
from vicinal.search.tree import TreeEngine

# Up to this width a tree always wins, and up to this many rows nothing is worth planning.
_NARROW, _FEW_ROWS = 9, 256
# From this many rows on, a tree that might win is built and tried.
_WORTH_A_TRIAL = 10_000
# From this width on, an index stays within twice the size of its rows.
_WIDE = 16
# What each neighbour adds to a scan.
_LISTING = 90
# What finding the cells' centres adds to a build.
_CLUSTERING = 7e5
# A projected search sweeps twice.
_PROJECTION_OVERHEAD = 3000
_AXIS_COUNTS = (8, 16, 24, 32, 48, 64, 96, 128, 160)


class _ScanPlan(NamedTuple):
    cost: float
    cells: int
    trust: float = 1.0  # above 1 where the cost is surer than a tree's estimate
    axes: Array | None = None


def build(
    algorithm: str, metric: Metric, rows: Array, peak: float, k: int, n_jobs: int | None, borrows: bool = False
) -> tuple[str, Engine]:
    """The algorithm that is used, and its engine. One that `borrows` may keep the rows instead of a copy."""
    sample = sample_of(rows, 15) if len(rows) > _FEW_ROWS else rows[:: len(rows) // 8 + 1]  # that is quicker

    def precise() -> Space:
        return Space(metric, sample, peak, np.float64)

    def grow_tree(space: Space) -> TreeEngine:
        tree = TreeEngine(space, rows, n_jobs)
        if _is_rounded(space) and tree.is_blurred():
            del tree
            return TreeEngine(precise(), rows, n_jobs)
        return tree

    def scan(space: Space, cells: int, partial: bool) -> ScanEngine:
        # Bytes can be made straight from float64 rows, if no centres have to be searched.
        direct = (
            cells == 1 and rows.itemsize == 8 and uses_bytes(space) and space.could_use_rows and not space.byte_range
        )
        return ScanEngine(precise() if direct else space, rows, cells, partial, n_jobs, borrows=borrows)

    if isinstance(metric, Hamming | PackedHamming):
        space = hamming_space(metric, rows, algorithm == "tree", n_jobs)
    elif metric.width > 100_000 or (isinstance(metric.screen, norms.Minkowski) and metric.screen.p > 4):
        space = precise()  # float32 has too few digits for so many terms, and too little range for such powers
    else:
        space = Space(metric, sample, peak, np.float32)
    may_be_tree = algorithm == "auto" and _suits_a_tree(space, rows)
    if (algorithm == "tree" and not isinstance(space, BitSpace)) or (may_be_tree and space.width <= _NARROW):
        return "tree", grow_tree(space)
    if len(rows) <= _FEW_ROWS:
        return "partial" if algorithm == "partial" else "brute", ScanEngine(
            space, rows, 1, algorithm == "partial", n_jobs
        )

    statistics = SampleStatistics(space, rows, k)
    if is_blurred := _is_rounded(space) and statistics.is_blurred():
        space = precise()
        statistics, may_be_tree = SampleStatistics(space, rows, k), may_be_tree and space.width < _WIDE
    if (
        isinstance(space.norm, norms.Manhattan)
        and metric.looseness == 1
        and _is_rounded(space)
        and space.width >= _WIDE
    ):
        space.byte_range = statistics.byte_range()
        may_be_tree = may_be_tree and _suits_a_tree(space, rows)
    if algorithm == "brute":
        return "brute", scan(space, 1, False)
    # Where float32 is too coarse, so are codes about one centre.
    plan = (
        _cell_plan(space, statistics, len(rows), k, space.width)
        if is_blurred
        else _plan_scan(space, statistics, len(rows), k)
    )
    tree_cost = _tree_cost(space, len(rows), _likely_leaves(statistics, len(rows)), k) if may_be_tree else math.inf
    if tree_cost > _PROJECTION_OVERHEAD:
        plan = _project(plan, space, statistics, rows, k)
    if len(rows) < _WORTH_A_TRIAL and tree_cost < plan.cost:
        return "tree", grow_tree(space)
    if len(rows) >= _WORTH_A_TRIAL and tree_cost * plan.trust < 1.3 * plan.cost:
        tree = grow_tree(space)
        leaves = tree.leaves_per_query(sample_of(rows, 24), min(k + 1, len(rows)))
        # It is built by now, and the scan is not.
        if _tree_cost(space, len(rows), leaves, k) < 1.2 * plan.cost:
            return "tree", tree
        del tree
    if plan.axes is not None:
        return "partial", ProjectedEngine(space, plan.axes, rows, plan.cells, n_jobs, borrows)
    plain = algorithm == "auto" and plan.cells == 1 and uses_bytes(space)
    return "brute" if plain else "partial", scan(space, plan.cells, True)


def _is_rounded(space: Space) -> bool:
    return space.dtype == np.float32 and not isinstance(space.norm, norms.Mismatches)


def _suits_a_tree(space: Space, rows: Array) -> bool:
    """A tree's points beside float32 rows would more than double them, where the scan's bytes do not."""
    too_large = space.width >= _WIDE and rows.itemsize == 4 and not space.points_are_rows and uses_bytes(space)
    too_large |= space.width >= 2 * _WIDE and isinstance(rows, Converted) and uses_bytes(space)
    return not too_large and not isinstance(space, BitSpace)


def _term_cost(space: Space) -> float:
    """Of one coordinate of one row, in floating-point vectors."""
    slow = {norms.RoughMinkowski: 0.25, norms.BitMismatches: 0.1, norms.Euclidean: 0.025}
    return slow.get(type(space.norm), 0.035) * np.dtype(space.dtype).itemsize / 4


def _likely_leaves(statistics: SampleStatistics, size: int) -> float:
    return 0.75 * (statistics.share_within(2.5) * size / LEAF + statistics.busy_columns())


def _tree_cost(space: Space, size: int, leaves: float, k: int) -> float:
    """Boxes add half again to the leaves' arithmetic, and large trees wait for memory."""
    fetching = 0.02 if size * space.width < 1 << 19 else 0.05
    return 250 + 45 * k + 0.9 * leaves * (20 + LEAF * space.width * (1.5 * _term_cost(space) + fetching))


def _row_cost(space: Space, width: int) -> float:
    if not uses_bytes(space):
        return 0.13 + width * 0.7 * _term_cost(space)
    # Wider vectors speed this up, and do little for the other plans' steps.
    return (0.22 + width * (0.015 if space.byte_range else 0.01)) * (0.55 if HAS_AVX512 else 1)


def _expected_queries(size: int) -> float:
    return max(1000, size / 10)


def _cell_plan(space: Space, statistics: SampleStatistics, size: int, k: int, width: int) -> _ScanPlan:
    near, around = statistics.share_within(2), statistics.share_within(2.5)
    separate = 0 < around < min(1.5 * near, 0.34)
    if separate:  # each cluster needs a centre
        cells = min(math.ceil(2.5 / around), size // 128, 512)
        visited = max(1.3 * around, 0.4 * (1 - cells * around / 2))
    else:
        cells = math.ceil(0.15 * math.sqrt(size))
        visited = min(1.0, around + 0.8 * statistics.share_within(3) + 3 / cells)
    queries, locating = _expected_queries(size), 20 + width * (1 + 0.8 * cells * _term_cost(space))
    assigning = _CLUSTERING / queries + (size / queries + 2) * locating
    visiting = visited * (cells * (50 + width / 2) + size * _row_cost(space, width))  # each cell codes a query anew
    return _ScanPlan(700 + _LISTING * k + assigning + visiting, cells, 1.5 if separate else 1.0)


def _plan_scan(space: Space, statistics: SampleStatistics, size: int, k: int) -> _ScanPlan:
    # Codes about one centre are coarse where neighbours are much nearer than most rows, and more rows pass them.
    coarseness = 1 + 0.3 * uses_bytes(space) * (1 - statistics.share_within(2.5))
    plain = _ScanPlan(1000 + _LISTING * k + coarseness * size * _row_cost(space, space.width), 1)
    return min(plain, _cell_plan(space, statistics, size, k, space.width), key=lambda plan: plan.cost)


def _project(best: _ScanPlan, space: Space, statistics: SampleStatistics, rows: Array, k: int) -> _ScanPlan:
    """The plan, or a better one on the leading principal axes."""
    size, queries = len(rows), _expected_queries(len(rows))
    if not isinstance(space.norm, norms.Euclidean) or space.dtype != np.float32 or statistics.share_within(1.25) > 0.2:
        return best
    # Axes are found only where that is cheap beside the search, and the many only if the few leave much to gain.
    for most in sorted({min(32, space.width // 3), min(_AXIS_COUNTS[-1], space.width // 3)}):
        stake = (best.cost - _LISTING * k - _PROJECTION_OVERHEAD) * queries
        if most < _AXIS_COUNTS[0] or 2e6 + 2 * most**2 * space.width > stake / 8:
            break
        axes, coordinates = principal_axes(statistics.points, most)
        for count in sorted({min(count, len(axes)) for count in _AXIS_COUNTS} - {0}):
            lengths = statistics.lengths_between(np.ascontiguousarray(coordinates[:, :count]))
            measured = 2 * size * statistics.share_within(1.03, lengths) + 3 * k
            projecting = (size / queries + 3) * space.width * (count * _term_cost(space) + 0.5)
            plan = _cell_plan(space, statistics, size, k, count)
            cost = (
                _PROJECTION_OVERHEAD
                + 1.2 * plan.cost
                + projecting
                + measured * (40 + 0.09 * space.width * rows.itemsize)
            )
            if cost < best.cost:
                best = _ScanPlan(cost, plan.cells, axes=axes[:count])
        if best.axes is not None and len(best.axes) < most:
            break
    return best

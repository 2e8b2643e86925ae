"""Σ wᵢ K(|q - xᵢ| / hλᵢ), as a logarithm and to a guaranteed tolerance."""

import functools
import math
import sys
from typing import Any

import numpy as np

from vicinal._data.sampling import middle_of, sample_of
from vicinal._data.validation import column_extremes
from vicinal._kernels.density import windows
from vicinal._kernels.density.direct_sums import LANES, RUN, Blocks, sum_directly
from vicinal._kernels.density.products import BLOCK, TILE, Expansion
from vicinal._kernels.density.window_sums import GROUP, UNSEEN, RunningSums, SumOptions, WeightedTree, sum_windows
from vicinal._kernels.search.build_tree import FAN, LEAF, Splits, locate
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.norms import EUCLIDEAN
from vicinal._runtime.arrays import Array, aligned, frozen, padded, round_up, spans
from vicinal._runtime.threads import checkpoint, run, run_in_pieces, run_together, thread_count
from vicinal.density.geometry import Geometry, centre_of
from vicinal.density.kernels import Kernel
from vicinal.density.lattice import Lattice, condensed
from vicinal.search.growth import grown

# No sum is asked for more closely than this. The rest of the promised 1e-8 is left for rounding and reflections.
LEAST_RTOL = 4e-9
# Queries that are handled together; this bounds the workspace.
ROUND = 1 << 20
# Queries that are gathered for walks at once.
_BATCH = 1 << 13
# Queries × rows × the cost of a pair.
_WORTH_A_THREAD = 1 << 25
# Bounds from the moments of boxes seldom settle a box in more columns than this.
_MOST_COLUMNS_FOR_MOMENTS = 4
# From this many rows on, it pays to look for fewer that give the same sums.
_MANY_ROWS = 1 << 15
# Up to this many rows, a tree repays its building only in few columns and beyond this many pairs of a row and a query.
_FEW_ROWS, _FEW_PAIRS = 1 << 11, 1 << 22
# The shortest walk takes longer than summing this many rows.
_ROWS_IN_A_WALK = 128
# Laying out a lattice takes as long as summing this many pairs.
_TOO_FEW_FOR_A_LATTICE = 1 << 17
# Rows whose windows have at most so many widths are summed a width at a time.
MOST_WIDTHS = 128


class WindowSums:
    """Weights must be above 0. `widths` holds each row's λ. The tree is built when a query first needs it."""

    def __init__(
        self,
        points: Array,
        geometry: Geometry,
        kernel: Kernel,
        weights: Array | None = None,
        widths: Array | None = None,
    ) -> None:
        self.points, self.geometry, self.kernel, self.weights, self.widths = points, geometry, kernel, weights, widths
        self.metric = geometry.metric(kernel)
        self._is_plain = isinstance(self.metric, windows.EuclideanLengths) and widths is None
        self._total = len(points) if weights is None else float(weights.sum())
        self._built: tuple[WeightedTree, Splits] | None = None
        self._blocks: Blocks | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_by_width"} | {
            "_built": None,
            "_blocks": None,
        }

    def log_sums(
        self,
        queries: Array,
        bandwidth: float,
        *,
        rtol: float = 0.0,
        log_atol: Array | float = -math.inf,
        skip_own: bool = False,
        n_jobs: int | None = None,
    ) -> Array:
        """Each sum is within rtol * sum + atol. With `skip_own`, rows at the query itself are left out."""
        rtol, pairs = max(rtol, LEAST_RTOL), len(self.points) * len(queries)
        if pairs <= _TOO_FEW_FOR_A_LATTICE and not needs_tree(len(self.points), queries.shape[1], len(queries)):
            return self._scan(self._options(bandwidth, rtol, skip_own), queries, n_jobs)
        log_atols = np.full(len(queries), log_atol)
        if not skip_own and pairs > _FEW_PAIRS and self._by_width:
            return self._sum_by_width(queries, bandwidth, rtol, log_atols, n_jobs)
        has_lattice = self._is_plain and self.kernel.shape == windows.GAUSSIAN and queries.shape[1] <= 3
        has_lattice = has_lattice and not skip_own and pairs > _TOO_FEW_FOR_A_LATTICE
        is_large = len(self.points) >= _MANY_ROWS
        if has_lattice and is_large and queries.shape[1] == 1 and (least := float(log_atols.min())) > -math.inf:
            # The binned rows get 1/e² of atol, and rtol applies to the error of binning too.
            share = math.exp(min(least - math.log(self._total), -3.0)) * 0.85 / (1 + min(rtol, 0.5))
            if fewer := condensed(self.points, self.weights, bandwidth, share):
                rest = WindowSums(fewer[0], self.geometry, self.kernel, fewer[1])
                return rest.log_sums(queries, bandwidth, rtol=min(rtol, 0.5), log_atol=log_atols - 2, n_jobs=n_jobs)
        log_sums = np.empty(len(queries))
        for span in spans(len(queries), ROUND):
            batch, left, source = queries[span], np.arange(span.stop - span.start), self
            if has_lattice:
                lattice = Lattice(self.points, self.weights, bandwidth, rtol, float(log_atols[span].min()))
                left = lattice.fill(batch, log_atols[span], log_sums[span], n_jobs)
                if is_large and 0 < len(left) < len(batch):
                    source = self._fringe(batch[left], bandwidth, n_jobs)
            if len(left):
                options = source._options(bandwidth, rtol, skip_own)
                if needs_tree(len(source.points), batch.shape[1], len(left)):
                    source._walk(options, batch, left, log_atols[span], log_sums[span], n_jobs)
                else:
                    log_sums[span][left] = source._scan(options, batch.take(left, axis=0), n_jobs)
        return log_sums

    @functools.cached_property
    def _by_width(self) -> dict[float, "WindowSums"]:
        """The rows of each width, if the widths are so few that a lattice for each pays.

        The widest come first: they give far queries a sum, beside which that of narrow windows is soon negligible.
        """
        if self.widths is None or self.kernel.shape != windows.GAUSSIAN or self.points.shape[1] > 3:
            return {}
        widths = np.unique(self.widths)[::-1]
        if len(widths) > MOST_WIDTHS:
            return {}
        return {float(width): self._part(np.flatnonzero(self.widths == width)) for width in widths}

    def _sum_by_width(
        self, queries: Array, bandwidth: float, rtol: float, log_atols: Array, n_jobs: int | None
    ) -> Array:
        """Half of rtol goes to each part's own sum, and the parts share the other half of it on the largest so far."""
        largest, ratios = np.full(len(queries), -np.inf), np.zeros(len(queries))
        share, columns = -math.log(len(self._by_width)), queries.T.copy()
        for width, part in self._by_width.items():
            negligible = largest + (math.log(min(rtol, 0.5) / 4) + share)
            reached = np.flatnonzero(part._log_ceilings(columns, bandwidth * width) > negligible)
            if len(reached):
                near = slice(None) if len(reached) == len(queries) else reached
                allowed = np.maximum(negligible[near], log_atols[near] + share)
                found = part.log_sums(queries[near], bandwidth * width, rtol=rtol / 2, log_atol=allowed, n_jobs=n_jobs)
                after = np.maximum(largest[near], found)
                offsets = after.clip(-sys.float_info.max)
                ratios[near] = ratios[near] * np.exp(largest[near] - offsets) + np.exp(found - offsets)
                largest[near] = after
        with np.errstate(divide="ignore"):
            return largest + np.log(ratios)

    def _log_ceilings(self, columns: Array, bandwidth: float) -> Array:
        """Bounds on Gaussian sums: under any norm, no row is nearer to a query than their box is along one column."""
        low, high = column_extremes(self.points)
        with np.errstate(over="ignore"):
            gaps = np.maximum(low[:, None] - columns, columns - high[:, None]).max(axis=0).clip(0) / bandwidth
            return math.log(self._total) - 0.5 * gaps * gaps

    @functools.cached_property
    def _centre(self) -> Array:
        return centre_of(self.points)

    def _stretches(self) -> Array | None:
        return None if self.widths is None else self.widths ** (-2.0 if self.kernel.shape == windows.GAUSSIAN else -1.0)

    def _options(self, bandwidth: float, rtol: float, skip_own: bool) -> SumOptions:
        return SumOptions(self.metric, self.kernel.profile(bandwidth), 0.9 * min(rtol, 0.5) / self._total, skip_own)

    def _scan(self, options: SumOptions, queries: Array, n_jobs: int | None) -> Array:
        blocks = self._blocks = self._blocks or _weighted_blocks(self.points, self.weights, self._stretches())
        log_sums = np.empty(len(queries))

        def scan(task: slice) -> None:
            points = frozen(np.ascontiguousarray(queries[task]))
            running = _new_sums(len(points))
            sum_directly(blocks, options, points, running, aligned((TILE * RUN,), np.float64))
            log_sums[task] = _log_totals(running, options.profile)

        run_in_pieces(scan, len(queries), len(self.points) * (self.points.shape[1] + 12) // 24 + 8, n_jobs, TILE)
        return log_sums

    def _part(self, rows: Array) -> "WindowSums":
        weights = None if self.weights is None else self.weights[rows]
        return WindowSums(self.points[rows], self.geometry, self.kernel, weights)

    def _fringe(self, queries: Array, bandwidth: float, n_jobs: int | None) -> "WindowSums":
        """The rows outside a central ball that adds under 1e-10 to these Gaussian sums, if they are few.

        What the lattice leaves lies far out, and should not cost a tree over all the rows.
        """
        sample = self._part(sample_of(np.arange(len(self.points)), 2048))
        floors, centre = sample.log_sums(queries, bandwidth, rtol=0.5, n_jobs=n_jobs) - 1, middle_of(sample.points)
        with np.errstate(over="ignore", invalid="ignore"):
            reaches = bandwidth * np.sqrt(2 * (math.log(self._total * 1e10) - floors))
            radius = (np.linalg.norm(queries - centre, axis=1) * (1 - 1e-12) - reaches).min()
            if not radius > 0:
                return self
            offsets = self.points - centre
            outer = np.flatnonzero(np.einsum("ij,ij->i", offsets, offsets) >= radius * radius)
        return self._part(outer) if 0 < 2 * len(outer) < len(self.points) else self

    def _walk(
        self, options: SumOptions, queries: Array, numbers: Array, log_atols: Array, log_sums: Array, n_jobs: int | None
    ) -> None:
        if self._built is None:
            convex = self._is_plain and self.kernel.shape != windows.FLAT
            with_moments = convex and self.points.shape[1] <= _MOST_COLUMNS_FOR_MOMENTS
            self._built = _weighted_tree(self.points, self.weights, self._stretches(), with_moments, n_jobs)
        tree, splits = self._built
        leaves, homes = len(tree.weights) // LEAF, np.empty(len(numbers), np.int32)
        run_in_pieces(
            lambda at: locate(frozen(queries.take(numbers[at], axis=0)), splits, homes[at]), len(homes), 128, n_jobs
        )
        order = sorted_by_key(np.minimum(homes, leaves - 1, out=homes), leaves)[0]
        numbers, homes = numbers[order], homes[order]
        # A call takes well under a second even if it has to visit every row.
        cost = len(self.points) * (self.points.shape[1] + 8)
        most = max(1, (1 << 32) // cost)
        group = min(GROUP, most)
        expands = self._is_plain and self.kernel.shape == windows.GAUSSIAN and not options.skips_own
        centre = self._centre if expands else np.empty(0)

        def walk_batch(span: slice) -> None:
            batch, hints = numbers[span], homes[span]
            points, running = frozen(queries.take(batch, axis=0)), _new_sums(len(batch))
            running.log2_slacks[:] = (log_atols[batch] - math.log(self._total)) / math.log(2)
            turns, groups = np.array([0, group, most // group], np.int64), -(-len(batch) // group)

            def walk() -> None:
                scratch = None
                while turns.item(0) < groups:
                    checkpoint()
                    scratch = scratch or _new_scratch(centre, len(tree.levels))
                    sum_windows(tree, options, points, hints, running, *scratch, turns)

            run_together(walk, groups, min(thread_count(n_jobs), 1 + len(batch) * cost // _WORTH_A_THREAD))
            log_sums[batch] = _log_totals(running, options.profile)

        run(walk_batch, spans(len(numbers), group * (_BATCH // group)), n_jobs)


def needs_tree(n_rows: Any, width: int, n_queries: int) -> Any:
    """For one number of rows or an array of them."""
    is_busy = (n_rows > _ROWS_IN_A_WALK) & (n_rows * n_queries > _FEW_PAIRS)
    return (n_rows > _FEW_ROWS) | ((width <= _MOST_COLUMNS_FOR_MOMENTS) & is_busy)


def in_blocks(points: Array) -> Array:
    """As [block, column, point]. The last point pads them to a multiple of LANES."""
    points, width = padded(points, LANES), points.shape[1]
    blocks = aligned((len(points) // BLOCK, width, BLOCK), np.float64)
    blocks[:] = points.reshape(-1, BLOCK, width).mT
    return blocks


def _weighted_blocks(points: Array, weights: Array | None, stretches: Array | None) -> Blocks:
    masses = np.zeros(round_up(len(points), LANES))
    masses[: len(points)] = 1.0 if weights is None else weights
    return Blocks(in_blocks(points), masses, np.empty(0) if stretches is None else padded(stretches, LANES))


def _new_sums(count: int) -> RunningSums:
    running = RunningSums(np.empty(count), np.zeros(count), np.zeros(count), np.zeros(count))
    running.offsets.fill(UNSEEN)
    return running


def _new_scratch(centre: Array, depth: int) -> tuple[Expansion, Array, Array]:
    lines, members = aligned((GROUP + len(centre) + 1, LEAF), np.float64), np.empty(GROUP, np.int64)
    lines[:GROUP] = 0
    expansion = Expansion(centre, np.empty((GROUP, len(centre) + 2)), lines[GROUP:], lines[:GROUP], members)
    return expansion, np.empty((depth * FAN, 3), np.int64), np.empty(FAN, np.int64)


def _log_totals(running: RunningSums, profile: windows.Profile) -> Array:
    with np.errstate(divide="ignore", over="ignore"):
        found = np.log(np.maximum(running.sums, running.floors)) - running.offsets * (profile.slope * math.log(2))
    if profile.slope:
        found[running.offsets >= UNSEEN] = -np.inf
    return found


def _weighted_tree(
    points: Array, weights: Array | None, stretches: Array | None, with_moments: bool, n_jobs: int | None
) -> tuple[WeightedTree, Splits]:
    """The search tree, with what a sum needs to know about the rows in each box."""
    tree, order, splits = grown(EUCLIDEAN, frozen(points), n_jobs)
    slot_weights = aligned((len(order),), np.float64)
    slot_weights[:] = 1.0 if weights is None else weights[order]
    slot_weights[len(points) :] = 0
    masses = _gathered(np.add, slot_weights, tree.levels, 0.0)
    slot_stretches, ranges, moments = np.empty(0), np.empty((0, 2, FAN)), np.empty((0, 0, FAN))
    if stretches is not None:
        slot_stretches = stretches[order]
        least = _gathered(np.minimum, slot_stretches, tree.levels, np.inf)
        ranges = np.stack([least, _gathered(np.maximum, slot_stretches, tree.levels, 0.0)], axis=1)
    weighted = WeightedTree(tree.leaves, tree.boxes, tree.levels, masses, slot_weights, slot_stretches, ranges, moments)
    if with_moments:
        with np.errstate(invalid="ignore", over="ignore"):  # missing children have infinite corners
            weighted = weighted._replace(moments=_moments(weighted))
    return weighted, splits


def _in_nodes(values: Array, filler: float) -> Array:
    """Values of shape [child, ...] as [node, ..., child of the node]."""
    filled = np.concatenate([values, np.full((-len(values) % FAN, *values.shape[1:]), filler)])
    return np.moveaxis(filled.reshape(-1, FAN, *values.shape[1:]), 1, -1)


def _gathered(combine: np.ufunc, by_slot: Array, levels: Array, filler: float) -> Array:
    layers = [by_slot.reshape(-1, LEAF)]
    for _ in levels:
        layers.append(_in_nodes(combine.reduce(layers[-1], axis=1), filler))
    return np.concatenate(layers[1:])


def _moments(tree: WeightedTree) -> Array:
    """Centroids are measured from the boxes' corners, so that data far from the origin loses no digits."""
    width, layers = tree.boxes.shape[1], []
    corners, weights = tree.leaves.reshape(-1, width, LEAF), tree.weights.reshape(-1, LEAF)
    inner = np.zeros((1, width + 1, 1))
    for first, count in tree.levels:
        offsets = np.nan_to_num(corners - corners.min(axis=2, keepdims=True), copy=False, posinf=0.0)
        offsets += inner[:, :width]
        shares = weights / weights.sum(axis=1, keepdims=True)
        centroids = np.einsum("ijk,ik->ij", offsets, shares)
        offsets -= centroids[:, :, None]
        variances = np.einsum("ijk,ijk,ik->i", offsets, offsets, shares) + (inner[:, width] * shares).sum(axis=1)
        layers.append(inner := _in_nodes(np.column_stack([centroids, variances]), 0.0))
        nodes = slice(first, first + -(-count // FAN))
        corners, weights = tree.boxes[nodes, :, 0], tree.masses[nodes]
    return np.ascontiguousarray(np.concatenate(layers))

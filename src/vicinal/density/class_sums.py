"""The votes of each class in the windows around some queries."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from vicinal._data.duplicates import distinct
from vicinal._kernels.density.direct_sums import CLASS_RUN, LANES, ClassRows, Profiles, count_votes
from vicinal._kernels.density.products import Product, is_central
from vicinal._kernels.density.window_sums import UNSEEN
from vicinal._kernels.density.windows import GAUSSIAN, EuclideanLengths, Lengths
from vicinal._runtime.arrays import Array, aligned
from vicinal._runtime.threads import run, run_in_pieces
from vicinal.density.geometry import Geometry, centre_of
from vicinal.density.kernels import Kernel
from vicinal.density.sums import WindowSums, in_blocks, needs_tree
from vicinal.search import Index

# Each run of a class's rows may cost its sum a rounding of 1e-10.
_LARGEST_CLASS_IN_ONE_PASS = 64 * CLASS_RUN
# Products in place of differences repay a second copy of the rows from so many columns and rows on.
_WIDE, _MANY_ROWS = 32, 256
_FEW_QUERIES = 1 << 16
_PRODUCTS = EuclideanLengths(Product(2.0))


class ClassSums:
    """The distinct training points, and the votes that each holds for each class. `groups` gives each row's point."""

    def __init__(
        self,
        points: Array,
        labels: Array,
        weights: Array,
        n_classes: int,
        geometry: Geometry,
        kernel: Kernel,
        n_jobs: int | None,
    ) -> None:
        self.n_classes, self.geometry, self.kernel, self.n_jobs = n_classes, geometry, kernel, n_jobs
        firsts, self.groups = distinct(points)
        pairs, places = np.unique(labels.astype(np.int64) * len(firsts) + self.groups, return_inverse=True)
        self._members, starts = pairs % len(firsts), pairs.searchsorted(np.arange(n_classes + 1) * len(firsts))
        self._class_rows = ClassRows(points.take(firsts[self._members], axis=0), np.bincount(places, weights), starts)

    @functools.cached_property
    def points(self) -> Array:
        return self._class_rows.points.take(np.unique(self._members, return_index=True)[1], axis=0)

    @functools.cached_property
    def index(self) -> Index:
        return Index(self.points, "minkowski", n_jobs=self.n_jobs, p=self.geometry.p, expected_k=2)

    @functools.cached_property
    def class_weights(self) -> csr_array:
        """The votes by [point, class]."""
        entries = self._class_rows.weights, self._members, self._class_rows.starts
        return csr_array(entries, (self.n_classes, len(self.points))).T.tocsr()

    def votes(
        self, points: Array, widths: Sequence[float], rtol: float = 0.0, skip_own: bool = False
    ) -> tuple[Array, Array]:
        """Votes by [width, class, query], in units that keep them from underflow, and the logarithms of the units."""
        sizes = np.diff(self._class_rows.starts)
        in_trees = sizes[needs_tree(sizes, points.shape[1], len(points))].sum()
        if 2 * in_trees < sizes.sum() and sizes.max() <= _LARGEST_CLASS_IN_ONE_PASS:
            metric = self.geometry.metric(self.kernel)
            is_plain = isinstance(metric, EuclideanLengths) and self.kernel.shape == GAUSSIAN
            if is_plain and points.shape[1] >= _WIDE and sizes.sum() >= _MANY_ROWS and not skip_own:
                return self._by_products(metric, points, widths)
            return self._in_one_pass(self._class_rows, metric, points, widths, skip_own)
        logs = np.full((len(widths), self.n_classes, len(points)), -np.inf)

        def sum_class(label: int) -> None:
            sums = self._sums_by_class[label]
            for at, width in enumerate(widths):
                logs[at, label] = sums.log_sums(points, width, rtol=rtol, skip_own=skip_own, n_jobs=self.n_jobs)

        # Side by side, each class would hold a workspace for all the queries.
        run(sum_class, self._sums_by_class, self.n_jobs if len(points) <= _FEW_QUERIES else 1)
        log_units = np.nan_to_num(logs.max(axis=1))
        logs -= log_units[:, None]
        return np.exp(logs, out=logs), log_units

    def nearest_votes(self, points: Array, skip_own: bool = False) -> csr_array:
        """The votes by [query, class] in the smallest window that is not empty."""
        radii = self.index.query(points, 1 + skip_own)[0][:, -1]
        distances, rows, offsets = self.index.query_radius(points, radii)
        counted = distances > 0 if skip_own else np.ones(len(rows))
        return csr_array((counted, rows, offsets), (len(points), len(self.points))) @ self.class_weights

    @functools.cached_property
    def _sums_by_class(self) -> dict[int, WindowSums]:
        points, weights, starts = self._class_rows
        return {
            label: WindowSums(points[start:stop], self.geometry, self.kernel, weights[start:stop])
            for label, (start, stop) in enumerate(pairwise(starts))
            if start < stop
        }

    @functools.cached_property
    def _expanded_rows(self) -> tuple[Array, ClassRows]:
        centre = centre_of(self._class_rows.points)
        return centre, self._class_rows._replace(points=_expanded(self._class_rows.points, centre))

    def _by_products(self, metric: Lengths, points: Array, widths: Sequence[float]) -> tuple[Array, Array]:
        """Differences are left for the queries that lie far out, and for those whose winner rounding could change."""
        (centre, rows), slope = self._expanded_rows, self.kernel.profile(min(widths)).slope
        expanded = _expanded(points, centre)
        with np.errstate(over="ignore"):
            expanded[:, :-2] *= -2
        expanded[:, -2:] = expanded[:, :-3:-1]
        left = ~is_central(expanded[:, -1].clip(max=1e200) * slope, points.shape[1])
        votes, log_units = np.zeros((len(widths), self.n_classes, len(points))), np.zeros((len(widths), len(points)))
        if not left.all():
            chosen: Any = ~left if left.any() else slice(None)
            votes[..., chosen], log_units[:, chosen] = self._in_one_pass(
                rows, _PRODUCTS, expanded[chosen], widths, False
            )
            left |= ((votes >= (1 - 1e-8) * votes.max(axis=1, keepdims=True)).sum(axis=1) != 1).any(axis=0)
        if left.any():
            votes[..., left], log_units[:, left] = self._in_one_pass(
                self._class_rows, metric, points[left], widths, False
            )
        return votes, log_units

    def _in_one_pass(
        self, rows: ClassRows, metric: Lengths, points: Array, widths: Sequence[float], skip_own: bool
    ) -> tuple[Array, Array]:
        _, reaches, slopes = map(np.array, zip(*map(self.kernel.profile, widths), strict=True))
        profiles = Profiles(metric, self.kernel.shape, reaches, slopes, skip_own)
        blocks, count = in_blocks(points), len(points)
        offsets = np.empty(blocks[:, 0].size)
        votes = np.zeros((len(widths), self.n_classes, len(offsets)))

        def scan(task: slice) -> None:
            scratch = aligned((CLASS_RUN + self.n_classes, LANES), np.float64)
            count_votes(rows, profiles, blocks, task.start, task.stop, votes, offsets, scratch)

        cost = len(self._members) * (points.shape[1] + 12 * len(widths)) // 24
        run_in_pieces(scan, count, cost, self.n_jobs, LANES)
        votes[:, :, offsets >= UNSEEN] = 0
        with np.errstate(over="ignore"):
            return votes[:, :, :count], -math.log(2) * slopes[:, None] * offsets[:count]


def _expanded(points: Array, centre: Array) -> Array:
    """[x, |x|², 1], with x measured from the centre."""
    expanded = np.empty((len(points), points.shape[1] + 2))
    with np.errstate(over="ignore"):
        centred = np.subtract(points, centre, out=expanded[:, :-2])
        expanded[:, -2], expanded[:, -1] = np.vecdot(centred, centred), 1
    return expanded

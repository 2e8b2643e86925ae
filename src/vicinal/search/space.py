"""The points that screens work on, and the margins that keep screens from losing a neighbour.

A row becomes a point by transforming, centring, scaling and rounding, and perhaps by projection onto a few axes.
If a query and a row are a true length L apart, a screen finds their points at most L * (1 + tolerance) + slack apart.
Without projection it also finds them no less than L / looseness / (1 + tolerance) - slack apart, up to the ceiling.
"""

import copy
import functools
import math
from typing import Any, Self

import numpy as np

from vicinal._data.sampling import middle_of, sample_of
from vicinal._kernels.search import norms
from vicinal._kernels.search.blocks import place, slacks
from vicinal._kernels.search.frame import LIMIT, Frame, find_middle
from vicinal._kernels.simd import rough_power
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics import Metric
from vicinal.metrics.products import Products
from vicinal.search.request import Request

# The greatest number, the precision and the least normal number.
_RANGES = {n.dtype.type: (float(n.max), float(n.eps), float(n.tiny)) for n in (np.finfo(np.float32), np.finfo(float))}


@functools.lru_cache(16)
def _ones(width: int) -> Array:
    return frozen(np.ones(width))


class Space:
    # Under the Manhattan norm, how far from a centre bytes are to reach, if they are used.
    byte_range: float | None = None
    _needs_no_placing = False
    # Whether the metric measures the points themselves, from which `rows_from` gives the rows back.
    points_hold_rows = False

    def __init__(self, metric: Metric, sample: Array, peak: float, dtype: type[np.floating]) -> None:
        """`sample` holds a few rows, and `peak` is the largest magnitude in all."""
        self.metric, self.norm, self.dtype = metric, metric.screen, dtype
        transformed = metric.transform(sample)
        self.width = self.full_width = transformed.shape[1]
        self._axes: Products | None = None
        self._factors = _ones(self.width) if metric.factors is None else frozen(metric.factors)
        self._median = np.empty(self.width)
        spread = find_middle(frozen(transformed.astype(float, "C")), self._factors, self._median, np.empty(len(sample)))
        self._spread = spread
        plain = not metric.transforms and metric.factors is None
        moderate = spread > 1e-6
        if isinstance(self.norm, norms.Minkowski):  # half of the powers' range is left for near and far rows
            moderate = abs(math.log2(spread)) * self.norm.p < rough_power.exponent_limit(np.finfo(dtype).bits) / 2
        # Then the index needs no points besides its rows.
        self.could_use_rows = plain and moderate and peak < LIMIT / 100
        self.points_are_rows = self.could_use_rows and sample.dtype == dtype
        self._centre = np.zeros(self.width) if self.points_are_rows else self._median
        self.scale = 1.0 if self.points_are_rows else 2.0 ** min(max(-math.frexp(spread)[1], -1000), 1000)

        self.largest_key, eps, tiny = _RANGES[dtype]
        self.tolerance = (self.width + 16) * eps
        if isinstance(metric.exact.norm, norms.Minkowski):
            # The exact root multiplies its key's error by 1 / p, and that of 1 / p by the length's logarithm.
            self.tolerance += ((self.width + 16) / metric.exact.norm.p + 750) * 2.0**-52
        # Twice the relative error of a coordinate: one rounding to the type, and a few in float64 before it.
        self.rounding = (eps + 1e-15) * (1 + self.tolerance) * (math.sqrt(self.width) if self.norm.p < 2 else 1)
        if metric.measures_unit_rows and dtype == np.float64:
            # Uncentred, their points are not rounded at all, so a screen parts rows that differ only in the last bit.
            self._centre, self.scale, self.rounding = np.zeros(self.width), 2.0**40, 0.0
        least_term, most_key = tiny, self.largest_key
        if isinstance(self.norm, norms.RoughMinkowski):
            self.tolerance += 2 * rough_power.RELATIVE_ERROR
            most_key = 2.0 ** (rough_power.exponent_limit(np.finfo(dtype).bits) - 1)
            least_term = 1 / most_key
        # Underflow in a key, in a point, and in the exact distance.
        self.floor = float(self.norm.length(4 * self.width * least_term)) + self.width * math.sqrt(tiny)
        gain = 1.0 if metric.factors is None else max(1.0, float(metric.factors.max()))
        self.floor += metric.shortest * self.scale * self.width * gain
        # Longer lengths may have been cut short, by the limit on coordinates or by overflow.
        self.ceiling = min(LIMIT / 2, float(self.norm.length(most_key)) / 2, metric.longest * self.scale)

    def projected(self, axes: Array) -> Self:
        """The same space, seen along the given rows of `axes`, which are nearly orthonormal."""
        space, axes = copy.copy(self), axes.astype(self.dtype)
        overlaps = np.abs(Products(axes, norms.INNER_PRODUCT).keys(axes)).sum(axis=1, dtype=np.float64)
        # No eigenvalue of the overlaps exceeds their largest row sum, so this bounds how much the axes can stretch.
        stretch = math.sqrt(overlaps.max() + len(axes) * self.tolerance)
        product_error = math.sqrt(len(axes)) * self.tolerance
        space._axes, space.width = Products(axes, norms.INNER_PRODUCT), len(axes)
        space.tolerance += stretch - 1 + product_error
        space.rounding += product_error
        space.could_use_rows = space.points_are_rows = False
        # Rounding grows with the distance from the centre. Rows near the origin are projected as they are.
        space._needs_no_placing = self.points_are_rows and float(np.linalg.norm(self._median)) < 8 * self._spread
        space._centre = self._centre if space._needs_no_placing else self._median
        return space

    @property
    def frame(self) -> Frame:
        margins = self.rounding, self.floor, self.ceiling, 1 + 4 * self.tolerance, self.metric.looseness
        power = self.norm.p if isinstance(self.norm, (norms.Euclidean, norms.Minkowski)) else 1.0
        return Frame(self._centre, self._factors, self.scale, self.points_are_rows, *margins, self.largest_key, power)

    @property
    def is_projected(self) -> bool:
        return self._axes is not None

    @property
    def origin(self) -> Array:
        """The point of a transformed row of zeros."""
        return (self._centre * -self.scale).astype(self.dtype)

    def points(self, rows: Array, are_queries: bool = False) -> Array:
        if self._needs_no_placing and not are_queries:
            return self._project(rows)
        return self.queries(rows)[0] if self.points_are_rows else self._project(self._placed(rows, None, are_queries))

    def rows_from(self, stored: Array) -> Array:
        return stored

    def all_points(self, rows: Array, n_jobs: int | None) -> Array:
        if self.points_are_rows:
            return frozen(rows[:])
        points = np.empty((len(rows), self.width), self.dtype)

        def fill(piece: slice) -> None:
            if self._axes is None:
                self._placed(rows[piece], points[piece])
            else:
                points[piece] = self.points(rows[piece])

        run_in_pieces(fill, len(rows), self.full_width * (4 if self.metric.transforms else 2), n_jobs)
        return frozen(points)

    def queries(self, rows: Array) -> tuple[Array, Array]:
        """The points of queries, and the slack of each."""
        slack = np.empty(len(rows))
        if (
            self.points_are_rows
            and rows.dtype == self.dtype
            and slacks(frozen(rows), 0.0, self.floor, LIMIT / 4, slack)
        ):
            return frozen(rows), slack
        points = self._placed(rows, None, True)
        # A row within L of the query is at most L further from the centre, so its rounding is covered too.
        slacks(points, self.rounding, self.floor, LIMIT / 4, slack)
        if self.metric.transforms:
            slack += self.metric.transform_error(rows) * self.scale
        return self._project(points), slack

    def reach(self, distances: Any, queries: Array, slack: Any) -> Any:
        """The screened length beyond which rows are certainly further than these distances: numbers, or arrays."""
        reach = self.frame.reach(self.metric.lengths(distances, queries), slack)
        return np.where(reach < self.ceiling, reach, np.inf)

    def certainty(self, distances: Array, queries: Array, slack: Array) -> Array:
        """The screened length below which rows are certainly within these distances."""
        certainty: Array = self.frame.certainty(self.metric.lengths(distances, queries), slack)
        return certainty

    def _placed(self, rows: Array, out: Array | None = None, are_queries: bool = False) -> Array:
        points = np.empty((len(rows), self.full_width), self.dtype) if out is None else out
        transformed = self.metric.transform_queries(rows) if are_queries else self.metric.transform(rows)
        place(frozen(transformed), self._centre, self._factors, self.scale, LIMIT, points)
        return frozen(points)

    def _project(self, points: Array) -> Array:
        return points if self._axes is None else frozen(np.ascontiguousarray(self._axes.keys(points)))


class Ball:
    """A ball that holds the points of all rows, so that a radius that covers it can count them at once."""

    def __init__(self, space: Space, rows: Any) -> None:
        self._space, self._rows, sample = space, rows, space.points(sample_of(rows, 32)[:])
        self._centre = (sample[0] if isinstance(space.norm, norms.Mismatches) else middle_of(sample))[None].copy()
        self._least_radius = float(self._lengths(sample).max())

    def is_within(self, batch: Request) -> Array:
        space, radii, rows = self._space, batch.limits(), batch.rows()
        # Less could cover the ball only from near its centre. In many columns even near rows are √2 radii apart.
        if space.metric.lengths(radii.max(), rows).max() <= 1.5 * self._least_radius / space.scale:
            return np.zeros(len(radii), bool)
        points, slack = space.queries(rows)
        farthest = (self._lengths(points) + self._radius + 2 * space.floor) * (1 + 4 * space.tolerance)
        return farthest < space.certainty(radii, rows, slack)

    @functools.cached_property
    def _radius(self) -> float:
        pieces = spans(len(self._rows), (1 << 19) // self._space.width + 1)
        return max(self._lengths(self._space.points(self._rows[piece])).max() for piece in pieces)

    def _lengths(self, points: Array) -> Array:
        return self._space.norm.length(Products(points, self._space.norm).keys(self._centre)[0].astype(np.float64))

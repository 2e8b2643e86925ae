"""Rows in bands of like norms, for the inner product.

Its screen sees each row in proportion to the longest, so a few long rows would blur all the others. The bands are
searched longest first, and a query passes over those whose rows are too short to give a product that it still needs.
"""

import functools

import numpy as np

from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, spans
from vicinal.metrics import Metric
from vicinal.metrics.inner_product import LiftedProduct
from vicinal.search.lists import bounded, merged, with_members
from vicinal.search.request import Options, Request, Visitor
from vicinal.search.shard import Indexed, Shard, check_rows

# A band's typical row is at most this many times shorter than its longest.
_RATIO = 4
# The first band holds at least so many rows, and each further one four times more, so that there are few.
_SMALLEST = 64
# Queries whose lists are merged together, for the k nearest and for a radius.
_ROUND, _RADIUS_ROUND = 1 << 15, 256


def laid_out(metric: Metric, rows: Array, options: Options, n_jobs: int | None, borrows: bool, first: int) -> Shard:
    """`Indexed`, or several of those where the metric and the rows call for bands."""
    if not isinstance(metric, LiftedProduct) or metric.typical_share * _RATIO >= 1 or len(rows) < 16 * _SMALLEST:
        return Indexed(metric, rows, options, n_jobs, borrows, first)
    check_rows(metric, rows, "X", n_jobs, first)
    return Banded(metric, rows, options, n_jobs)


def _bands(norms: Array) -> list[Array]:
    order, ends, least = np.argsort(-norms), [0], _SMALLEST
    falling = norms[order]
    while (start := ends[-1]) + 2 * least < len(order) and falling[start] > _RATIO * falling[(start + len(order)) // 2]:
        ends.append(max(int(np.count_nonzero(falling * _RATIO >= falling[start])), start + least))
        least *= 4
    return [np.sort(band) for band in np.split(order, ends[1:])]


class Banded(Shard):
    def __init__(self, metric: LiftedProduct, rows: Array, options: Options, n_jobs: int | None) -> None:
        self.metric, self.n_rows, self._dtype, self._bands = metric, len(rows), rows.dtype, []
        for numbers in _bands(metric.shares(rows)):
            some = rows[numbers]
            self._bands.append((Indexed(metric.for_rows(some), some, options, n_jobs, borrows=True), numbers))
        self.algorithm = max(self._bands, key=lambda band: len(band[1]))[0].algorithm

    def own_rows(self) -> "_BandRows":
        return _BandRows(self._bands, (self.n_rows, self.metric.width), self._dtype)

    def search(self, request: Request, visit: Visitor) -> None:
        for span in spans(request.size, _ROUND if request.k else _RADIUS_ROUND):
            start = request.span.start + span.start
            block = request.block(slice(start, request.span.start + span.stop))._replace(counts=None)
            found = functools.reduce(functools.partial(_joined, block), self._bands, merged([], block.size, 0))
            visit(found._replace(queries=found.queries + start))


def _joined(request: Request, so_far: Neighborhoods, band: tuple[Indexed, Array]) -> Neighborhoods:
    (shard, numbers), parts = band, [so_far]
    # The bounds only say whom to ask. They come from far fewer rows, and a scan does better with its own guess.
    asked = np.flatnonzero(shard.metric.lengths(bounded(request, so_far).radii, request.queries) > 0)

    def keep(found: Neighborhoods) -> None:
        found = with_members(found, shard.duplicates, 0 if request.all_ties else request.k)
        parts.append(found._replace(queries=asked[found.queries], rows=numbers[found.rows]))

    if not len(asked):
        return so_far
    shard.search(request.block(asked), keep)
    return merged(parts, request.size, request.k)


class _BandRows:
    """The bands' rows in their first order, read as they are needed."""

    def __init__(self, bands: list[tuple[Indexed, Array]], shape: tuple[int, int], dtype: np.dtype) -> None:
        self._bands, self.shape, self.dtype = [(shard.own_rows(), numbers) for shard, numbers in bands], shape, dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | Array, /) -> Array:
        wanted = np.arange(*chosen.indices(len(self))) if isinstance(chosen, slice) else chosen
        gathered = np.empty((len(wanted), self.shape[1]), self.dtype)
        for rows, numbers in self._bands:
            places = np.minimum(numbers.searchsorted(wanted), len(numbers) - 1)
            if (is_here := numbers[places] == wanted).any():
                gathered[is_here] = rows[places[is_here]]
        return gathered

    def take(self, numbers: Array, /, axis: int) -> Array:
        return self[numbers]

"""Choosing a window for rows that are not in memory, from sums over all of them and from bounded samples."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal._data import AnyRows, Rows, rows_of
from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal.density.sample import Sample


def sample_for(rows: AnyRows, weights: Array | None) -> Sample:
    return FarSample(rows, weights) if isinstance(rows, Rows) else Sample(rows, weights)


class FarSample(Sample):
    """Its summaries are those of `Sample`, but for rounding. It has no `column`, which would hold every value."""

    rows: Any

    def __init__(self, rows: Any, weights: Array | None) -> None:
        super().__init__(rows, weights)

    def part(self, numbers: Array) -> Sample:
        return Sample(self.rows.take(numbers), None if self.weights is None else self.weights[numbers])

    def mapped(self, function: Callable[[Array], Array]) -> Sample:
        return FarSample(self.rows.map(function), self.weights)

    def tame(self, most: int) -> Sample:
        low, high = self.fences()

        def find_wild(piece: Array, span: slice) -> Array:
            return span.start + np.flatnonzero(((piece < low) | (piece > high)).any(axis=1))

        wild = np.concatenate(list(rows_of(self.rows).each(find_wild)))
        if not len(wild) or len(self.rows) - len(wild) <= 2 * self.dimension:
            return self
        ranks = sample_numbers(len(self.rows) - len(wild), most)
        rest = self.part(ranks + np.searchsorted(wild - np.arange(len(wild)), ranks, "right"))
        return rest if rest.ranges.all() else self

    @functools.cached_property
    def extremes(self) -> tuple[Array, Array]:
        low, high = rows_of(self.rows).extremes()
        return low, high

    @functools.cached_property
    def _products(self) -> Array:
        units = np.where(self.ranges > 0, self.ranges, np.inf)
        origin, total = self.extremes[0], len(self.rows) if self.weights is None else self.weights.sum()
        rows = self.rows.map(lambda rows: (rows - origin) / units)
        mean = sum(rows.each(_weighted_sum, self.weights)) / total
        return np.divide(sum(rows.map(lambda rows: rows - mean).each(_weighted_products, self.weights)), total)


def _weighted_sum(piece: Array, _: slice, weights: Array | None = None) -> Array:
    return (piece if weights is None else piece * weights[:, None]).sum(axis=0)


def _weighted_products(piece: Array, _: slice, weights: Array | None = None) -> Array:
    offsets = piece if weights is None else piece * np.sqrt(weights[:, None])
    with single_threaded():
        return offsets.T @ offsets

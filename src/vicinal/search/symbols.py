"""Spaces for the Hamming distance, where all that matters of two values is whether they are equal."""

import numpy as np

from vicinal._kernels.search.norms import BIT_MISMATCHES
from vicinal._runtime.arrays import Array, frozen, round_up
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics import Metric
from vicinal.search.space import Space


class SymbolSpace(Space):
    """The rows as they are."""

    def __init__(self, metric: Metric, rows: Array) -> None:
        super().__init__(metric, np.zeros_like(rows[:1]), 0.0, rows.dtype.type)
        self.points_are_rows, self.scale = True, 1.0

    def queries(self, rows: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            points = rows.astype(self.dtype)
        points[points != rows] = np.inf  # what the rows' type cannot hold equals none of them
        return frozen(points), np.zeros(len(rows))


class BitSpace(Space):
    """Rows of two values, packed 32 to a coordinate. Such points can be scanned, but have no boxes."""

    def __init__(self, metric: Metric, values: tuple[float, float], row_type: np.dtype) -> None:
        super().__init__(metric, np.zeros((1, metric.width)), 0.0, np.float32)
        self.norm, self.scale, self._values = BIT_MISMATCHES, 1.0, values
        self._row_type = row_type
        self.width = self.full_width = round_up(metric.width, 32) // 32

    def queries(self, rows: Array) -> tuple[Array, Array]:
        # A third value is packed like the first, which may hide one mismatch.
        strangers = (rows != np.float64(self._values[0])) & (rows != np.float64(self._values[1]))
        return self._placed(rows), strangers.sum(axis=1, dtype=np.float64) if strangers.any() else np.zeros(len(rows))

    def _placed(self, rows: Array, out: Array | None = None) -> Array:
        points = np.empty((len(rows), self.width), np.float32) if out is None else out
        high = self._values[1] if rows.dtype == self._row_type else np.float64(self._values[1])
        packed = np.packbits(rows == high, axis=1)
        points[:, -1] = 0
        points.view(np.uint8)[:, : packed.shape[1]] = packed
        return frozen(points)


def two_values(rows: Array, n_jobs: int | None) -> tuple[float, float] | None:
    """The two values that all of `rows` hold, if the first few rows show two and there is no other."""
    low, high, others = float(rows[:64].min()), float(rows[:64].max()), list[int]()

    def count(piece: slice) -> None:
        part = rows[piece]
        others.append(int(part.size - np.count_nonzero(part == low) - np.count_nonzero(part == high)))

    count(slice(64))
    if not any(others):
        run_in_pieces(count, len(rows), rows.shape[1], n_jobs)
    return None if any(others) else (low, high)

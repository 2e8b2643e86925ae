"""Spaces for the Hamming distance, where all that matters of two values is whether they are equal."""

import numpy as np

from vicinal._kernels.norms import BIT_MISMATCHES
from vicinal._runtime.arrays import Array, frozen, round_up, spans
from vicinal.search.metrics import Metric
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

    def __init__(self, metric: Metric, values: tuple[float, float]) -> None:
        super().__init__(metric, np.zeros((1, metric.width)), 0.0, np.float32)
        self.norm, self.scale, self._values = BIT_MISMATCHES, 1.0, values
        self.width = self.full_width = round_up(metric.width, 32) // 32

    def queries(self, rows: Array) -> tuple[Array, Array]:
        # A third value is packed like the first, which may hide one mismatch.
        strangers = (rows != np.float64(self._values[0])) & (rows != np.float64(self._values[1]))
        return self._placed(rows), strangers.sum(axis=1, dtype=np.float64) if strangers.any() else np.zeros(len(rows))

    def _placed(self, rows: Array, out: Array | None = None) -> Array:
        points = np.empty((len(rows), self.width), np.float32) if out is None else out
        packed = np.packbits(rows == np.float64(self._values[1]), axis=1)
        points[:, -1] = 0
        points.view(np.uint8)[:, : packed.shape[1]] = packed
        return frozen(points)


def two_values(rows: Array) -> tuple[float, float] | None:
    """The two values that all of `rows` hold, if a sample shows two and there is no other."""
    low, high = float(rows[:64].min()), float(rows[:64].max())
    pieces = (rows[piece] for piece in spans(len(rows), (1 << 16) // rows.shape[1] + 1))
    return (low, high) if low < high and all(((piece == low) | (piece == high)).all() for piece in pieces) else None

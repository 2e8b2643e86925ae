"""What stands behind device="cuda" in the tests: a card, or else Triton's interpreter, or else NumPy.

The NumPy stand-in keeps the screen's contract and shares none of its code. It tests all that runs on the host.
"""

import contextlib
import os
from importlib.util import find_spec

import numpy as np

from vicinal.search.gpu.tiling import LANES, padded_width

HAS_EXTRA = bool(find_spec("torch") and find_spec("triton"))
IS_INTERPRETED = HAS_EXTRA and ("TRITON_INTERPRET" in os.environ or not __import__("torch").cuda.is_available())
if IS_INTERPRETED:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported


def few(interpreted, otherwise):
    """The interpreter takes some milliseconds for each group of rows that a query reads."""
    return interpreted if IS_INTERPRETED else otherwise


class NumpyGpu:
    device = "numpy"

    def selected(self):
        return contextlib.nullcontext()

    def free_bytes(self):
        return 1 << 32

    def uploaded(self, pieces, shape):
        points = np.full(shape, np.nan, np.float32)
        for span, piece in pieces:
            assert piece.dtype == np.float32
            points[span] = piece
        return points

    def screen(self, points, coding, group, room):
        return NumpyScreen(points, coding, group)


class NumpyScreen:
    def __init__(self, points, coding, group):
        self.points, self.coding, self.group, self.size = points, coding, group, len(points)
        self.step = max(float(np.abs(points).max()), 1e-30) / coding.peak
        self.codes, self.errors = self._coded(points)

    def batch_size(self, k):
        return 1024

    def pairs(self, points, k, margins):
        assert points.dtype == np.float32 and len(points) == len(margins) > 0 and 0 <= k <= self.size
        places, groups = np.arange(self.size), 0
        for query, (point, code, error) in enumerate(zip(points, *self._coded(points), strict=True)):
            lengths = np.linalg.norm(self.points - point, axis=1)
            reach = np.float32(margins[query]) + (np.partition(lengths, k - 1)[k - 1] if k else 0)
            reach *= 1 + (padded_width(len(point)) + 16) * 2.0**-21
            passing = places[np.linalg.norm(self.codes - code, axis=1) <= reach + error + self.errors]
            groups += len(np.unique(passing // (LANES * self.group) * LANES + passing % LANES))
            self.groups_measured = groups / len(points)
            for rows in np.array_split(places[lengths <= reach].astype(np.int32), 2):
                if len(rows):
                    yield np.full(len(rows), query, np.int32), rows

    def _coded(self, points):
        steps = (points.astype(np.float64) / self.step).clip(-self.coding.limit, self.coding.limit)
        codes = (steps.round() if self.coding.itemsize == 1 else steps.astype(np.float16).astype(float)) * self.step
        return codes, np.linalg.norm(points - codes, axis=1)

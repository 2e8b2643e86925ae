"""Spaces for the Hamming distances."""

from typing import Any

import numpy as np

from vicinal._data.compact import as_given
from vicinal._runtime.arrays import Array, frozen
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics.hamming import BytesInWords, Hamming, InWords, PackedHamming, TwoValuesInWords
from vicinal.search.space import Space


def hamming_space(metric: Hamming | PackedHamming, rows: Any, wants_tree: bool, n_jobs: int | None) -> Space:
    """One of bits if the first few rows show two values, and there is no other."""
    if isinstance(metric, PackedHamming):
        return BitSpace(BytesInWords(metric))
    given = as_given(rows)
    in_words, strangers = TwoValuesInWords(metric, given[:64].min(), given[:64].max()), list[bool]()

    def look(piece: slice) -> None:
        strangers.append(bool(in_words.packed(given[piece])[1].any()))

    look(slice(64))
    if not wants_tree and not any(strangers):
        run_in_pieces(look, len(given), metric.width // 2 + 1, n_jobs)
    return SymbolSpace(metric, rows) if wants_tree or any(strangers) else BitSpace(in_words)


class SymbolSpace(Space):
    """The rows as they are, for a distance that only asks whether two values are equal."""

    def __init__(self, metric: Hamming, rows: Array) -> None:
        super().__init__(metric, np.zeros_like(rows[:1]), 0.0, rows.dtype.type)
        self.points_are_rows, self.scale = True, 1.0

    def queries(self, rows: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            points = rows.astype(self.dtype)
        points[points != rows] = np.inf  # what the rows' type cannot hold equals none of them
        return frozen(points), np.zeros(len(rows))


class BitSpace(Space):
    """Bits, packed 32 to a coordinate. Such points can be scanned, but have no boxes."""

    metric: InWords
    points_hold_rows = True

    def __init__(self, metric: InWords) -> None:
        super().__init__(metric, np.zeros((1, metric.width)), 0.0, np.float32)
        self.scale, self.width, self.full_width = 1.0, metric.n_words, metric.n_words

    def rows_from(self, stored: Array) -> Array:
        return self.metric.unpacked(stored)

    def all_points(self, rows: Array, n_jobs: int | None) -> Array:
        return super().all_points(as_given(rows), n_jobs)

    def queries(self, rows: Array) -> tuple[Array, Array]:
        # A stranger is packed like the low value, which may hide one mismatch.
        words, strangers = self.metric.packed(rows)
        return frozen(np.ascontiguousarray(words[:, 0])), strangers

    def _placed(self, rows: Array, out: Array | None = None, are_queries: bool = False) -> Array:
        points = self.queries(rows)[0]
        if out is not None:
            out[:] = points
        return points

"""The Hamming distance: between any symbols, between rows of packed bits, and as the scan sees bits."""

import abc
from typing import Any

import numpy as np

from vicinal._data.compact import as_floats, for_kernels
from vicinal._kernels.search import distances as exact
from vicinal._kernels.search import norms
from vicinal._kernels.search.bits import WordDistance, pack_two_values
from vicinal._runtime.arrays import Array, frozen
from vicinal.metrics.screened import NO_NUMBERS, Metric


class Hamming(Metric):
    """The share of columns that differ."""

    def __init__(self, width: int) -> None:
        super().__init__("hamming", width)
        self.exact, self.screen = exact.KeyDistance(norms.MISMATCHES, np.full(1, float(width))), norms.MISMATCHES

    def length(self, distance: Array) -> Array:
        return np.minimum(distance, 2.0) * self.width


class PackedHamming(Metric):
    """The number of bits that differ between rows of bytes."""

    def __init__(self, width: int) -> None:
        super().__init__("packed_hamming", width)
        self.exact, self.screen = exact.BitDistance(norms.SUM, NO_NUMBERS), norms.MISMATCHES

    def check(self, rows: Array, name: str, first_row: int = 0) -> float:
        if rows.itemsize > 1:
            super().check(rows := as_floats(rows), name, first_row)
            if not (is_byte := np.clip(np.rint(rows), -128, 255) == rows).all():
                row, column = np.argwhere(~is_byte)[0]
                raise ValueError(
                    f"The packed_hamming metric takes bytes, but {name} holds {rows[row, column]:g} at row "
                    f"{first_row + row}, column {column}. Pass np.packbits(bits, axis=1), or words.view(np.uint8)"
                )
        return 255.0


class InWords(Metric, abc.ABC):
    """A Hamming metric for an engine that holds its rows only as `n_words` words of bits."""

    def __init__(self, metric: Metric, n_bits: int, bits_per_unit: int) -> None:
        super().__init__(metric.name, metric.width)
        self.exact, self.screen = WordDistance(norms.SUM, np.full(1, float(bits_per_unit))), norms.BIT_MISMATCHES
        self.n_words = self.cost = -(-n_bits // 32)
        self._metric = metric

    def length(self, distance: Array) -> Array:
        return self._metric.length(distance)

    def exact_form(self, rows: Array) -> Array:
        return frozen(self.packed(rows)[0].reshape(len(rows), 2 * self.n_words))

    @abc.abstractmethod
    def packed(self, rows: Array) -> tuple[Array, Array]:
        """The words and the counts of strangers that `pack_two_values` gives."""

    @abc.abstractmethod
    def unpacked(self, words: Array) -> Array:
        """The rows again."""


class TwoValuesInWords(InWords):
    def __init__(self, metric: Hamming, low: Any, high: Any) -> None:
        super().__init__(metric, metric.width, metric.width)
        self._low, self._high = low, high

    def packed(self, rows: Array) -> tuple[Array, Array]:
        words, strangers = np.empty((len(rows), 2, self.n_words), np.uint32), np.empty(len(rows))
        pack_two_values(frozen(for_kernels(rows)), float(self._low), float(self._high), words, strangers)
        return words.view(np.float32), strangers

    def unpacked(self, words: Array) -> Array:
        is_high = np.unpackbits(words.view(np.uint8), axis=1, count=self.width, bitorder="little").view(bool)
        return np.where(is_high, self._high, self._low)


class BytesInWords(InWords):
    def __init__(self, metric: PackedHamming) -> None:
        super().__init__(metric, 8 * metric.width, 1)

    def packed(self, rows: Array) -> tuple[Array, Array]:
        octets = np.zeros((len(rows), 2, 4 * self.n_words), np.uint8)
        octets[:, 0, : self.width] = rows if rows.itemsize == 1 else rows.astype(np.int16)  # -1 is the byte 255
        return octets.view(np.float32), np.zeros(len(rows))

    def unpacked(self, words: Array) -> Array:
        return np.ascontiguousarray(words.view(np.uint8)[:, : self.width])

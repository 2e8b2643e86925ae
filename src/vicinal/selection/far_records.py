"""Telling which rows are identical, and how many values a column takes, without bringing the rows here."""

import hashlib
from collections.abc import Iterator

import numpy as np

from vicinal._data import AnyRows, Rows
from vicinal._runtime.arrays import Array


def fingerprints(rows: Rows) -> Array:
    """A short row for each row, equal only if those are: a digest of 128 bits, as four whole numbers."""

    def digest(piece: Array, _: slice) -> bytes:
        return b"".join(hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in piece + 0.0)

    return np.frombuffer(b"".join(rows.each(digest)), np.uint32).reshape(-1, 4).astype(np.float64)


def value_counts(rows: AnyRows, most: float) -> Iterator[Array]:
    """For each column, how often each of its values occurs. Counting stops once it has more than `most` values."""
    if not isinstance(rows, Rows):
        return (np.unique(column, return_counts=True)[1] for column in rows.T)
    tallies: list[tuple[Array, Array]] = [(np.empty(0), np.empty(0))] * rows.shape[1]
    for found in rows.each(lambda piece, _: [np.unique(column, return_counts=True) for column in piece.T]):
        for at, pair in enumerate(zip(tallies, found, strict=True)):
            values, counts = map(np.concatenate, zip(*pair, strict=True))
            values, places = np.unique(values, return_inverse=True)
            tallies[at] = values, np.bincount(places, counts)
            if len(values) > most:
                return iter([tallies[at][1]])
    return (counts for _, counts in tallies)

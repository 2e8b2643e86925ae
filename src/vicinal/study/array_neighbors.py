"""Neighbours among the rows of an npy file that is too large to read as a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from vicinal._data.mapped import is_large_map
from vicinal._runtime.arrays import Array, spans
from vicinal.search import Index
from vicinal.study.unlabelled import PAIRS_AT_ONCE, pairs_frame
from vicinal.tables import Table, TableError

# Each batch of queries costs a pass over the file, so batches are made as large as this allows.
_NUMBERS_AT_ONCE = 1 << 24


def large_array(path: Path) -> Array | None:
    """The file's rows, mapped, if it is a large npy file with a 2-D array of numbers."""
    try:
        array = np.lib.format.open_memmap(path, "r") if path.suffix.lower() == ".npy" else None
    except (OSError, ValueError, EOFError):
        return None  # The reader of tables says what is wrong.
    return array if is_large_map(array) else None


class ArrayNeighbors:
    """As `TableNeighbors`, with every column used as it is. A row's line is its position from 1."""

    def __init__(self, rows: Array, *, metric: str = "euclidean", device: str = "cpu") -> None:
        self._rows, self.index = rows, Index(rows, metric, device=device)
        self.remarks = [f"Searched the file in place, on all its columns. Distances are {self.index.metric}."]

    def of_rows(self, k: int) -> Iterator[pl.DataFrame]:
        if k >= len(self._rows):
            raise TableError(f"k is {k}, but there are only {len(self._rows) - 1} rows besides the one left out.")
        for span in spans(len(self._rows), self._batch_size(k)):
            own = np.arange(span.start, span.stop)
            distances, rows = self.index.query(self._rows[span], k + 1)
            is_other = rows != own[:, None]
            is_other[is_other.all(axis=1), -1] = False  # earlier copies have crowded the row itself out
            yield pairs_frame(own + 1, distances[is_other].reshape(-1, k), rows[is_other].reshape(-1, k) + 1)

    def of(self, batches: Iterable[Table], k: int) -> Iterator[pl.DataFrame]:
        waiting: list[tuple[Array, Array]] = []
        for table in batches:
            waiting.append((table.lines, self._numbers(table)))
            if sum(len(lines) for lines, _ in waiting) >= self._batch_size(k):
                yield from self._answer(waiting, k)
        yield from self._answer(waiting, k)

    def _answer(self, waiting: list[tuple[Array, Array]], k: int) -> Iterator[pl.DataFrame]:
        if waiting:
            lines, queries = map(np.concatenate, zip(*waiting, strict=True))
            waiting.clear()
            for span in spans(len(lines), PAIRS_AT_ONCE // k + 1):
                distances, rows = self.index.query(queries[span], k)
                yield pairs_frame(lines[span], distances, rows + 1)

    def _batch_size(self, k: int) -> int:
        return min(PAIRS_AT_ONCE // k, _NUMBERS_AT_ONCE // self.index.n_columns) + 1

    def _numbers(self, table: Table) -> Array:
        if table.frame.width != self.index.n_columns:
            raise TableError(f"{table.name} has {table.frame.width} columns, but the data has {self.index.n_columns}.")
        values = table.frame.cast(pl.Float64, strict=False).to_numpy()
        if not (is_complete := np.isfinite(values).all(axis=1)).all():
            line = table.lines[is_complete.argmin()]
            raise TableError(f"{table.name}, line {line}: a large npy file needs queries that are all plain numbers.")
        return values

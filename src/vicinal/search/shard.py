"""Rows in memory, laid out once for searching."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data import rows_of
from vicinal._data.duplicates import find_duplicates
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.threads import run, run_in_pieces
from vicinal.metrics import Metric
from vicinal.search import planner
from vicinal.search.engine import Engine, Request, RowSource, Visitor

# Slots are 32-bit integers, and blocks are padded.
MOST_ROWS = 2_000_000_000
# Queries that are put in order together; this bounds the workspace.
_ROUND = 1 << 19


class _OwnRows:
    """A shard's rows in their first order, read from its copy as they are needed."""

    def __init__(self, engine: Engine, copies: Duplicates | None) -> None:
        self._engine, places = engine, engine.places_of_rows()
        self._places = places if copies is None else places[copies.group_of]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, span: slice, /) -> Array:
        return self._engine.rows_at(self._places[span])

    def take(self, numbers: Array, /, axis: int) -> Array:
        return self._engine.rows_at(self._places[numbers])


class Shard:
    """An engine over the distinct rows. `metric` must have been made for these rows."""

    def __init__(
        self,
        metric: Metric,
        rows: Array,
        algorithm: str,
        expected_k: int,
        n_jobs: int | None,
        borrows: bool = False,
        first_row: int = 0,
    ) -> None:
        """See `planner.build` for `borrows`. Errors number the rows from `first_row`."""
        peak = check_rows(metric, rows, "X", n_jobs, first_row)
        self.metric, self.n_rows, self.copies = metric, len(rows), find_duplicates(rows)
        if self.copies is not None:
            rows = rows.take(self.copies.members[self.copies.offsets[:-1]], axis=0)
        k = min(expected_k, len(rows))
        self.algorithm, self.engine = planner.build(algorithm, metric, rows, peak, k, n_jobs, borrows)

    def own_rows(self) -> RowSource:
        return _OwnRows(self.engine, self.copies)

    def search(
        self, queries: RowSource, visit: Visitor, k: int, radii: Array | None, counts: Array | None, n_jobs: int | None
    ) -> None:
        """See `Searchable._search`."""
        engine, k = self.engine, min(k, self.engine.size)
        counts = counts if self.copies is None else None  # an engine would count a group as one row
        if k and radii is None and len(queries) == 1 and engine.visit_single(queries[:1], k, visit):
            return

        def search(task: tuple[Array, Array | None]) -> None:
            batch, hints = task
            limits = np.full(len(batch), np.inf) if radii is None else radii[batch]
            unlisted = None if counts is None else np.zeros(len(batch), np.int64)
            for found in engine.search(Request(batch, queries.take(batch, 0), k, limits, unlisted, hints)):
                visit(found)
            if counts is not None:
                counts[batch] += unlisted

        for span in spans(len(queries), _ROUND):
            run(search, engine.batches(queries, range(span.start, span.stop), k, n_jobs), n_jobs)


def check_rows(metric: Metric, rows: Array, name: str, n_jobs: int | None, first_row: int = 0) -> float:
    """`Metric.check`, on several threads if there is much to check."""
    if rows.size < 1 << 18:
        return metric.check(rows, name, first_row)
    peaks: list[float] = []

    def check(at: slice) -> None:
        peaks.append(metric.check(rows[at], name, first_row + at.start))

    run_in_pieces(check, len(rows), rows.shape[1], n_jobs)
    return max(peaks)


def checked_queries(metric: Metric, Q: ArrayLike, n_jobs: int | None) -> Any:
    """An array, or far rows, whose values are checked as they are searched."""
    rows = rows_of(Q, "Q")
    if rows.shape[1] != metric.width:
        raise ValueError(f"Q has {rows.shape[1]} columns, but the index has {metric.width}")
    if not rows.in_memory:
        return rows
    check_rows(metric, rows.read(), "Q", n_jobs)
    return frozen(rows.read())

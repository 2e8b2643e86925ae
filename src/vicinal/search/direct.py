"""Measuring every row, which for a few queries takes less time than laying the rows out."""

import numpy as np

from vicinal._kernels.search.measuring import Pairs, StoredRows
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, frozen
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics import Metric
from vicinal.search.engine import measure_pairs


def measure_all(
    metric: Metric, rows: Array, queries: Array, k: int, radii: Array | None, n_jobs: int | None
) -> list[Neighborhoods]:
    """Unsorted lists that hold each query's k nearest within its radius and their ties, or all if k is 0."""
    exact, parts = metric.exact_form(queries), list[Neighborhoods]()
    limits = np.full(len(queries), np.inf) if radii is None else radii.copy()

    def measure_piece(piece: slice) -> None:
        slots = np.arange(piece.stop - piece.start, dtype=np.int32)
        stored = StoredRows(frozen(rows[piece]).ravel(), rows.shape[1], 0, slots, False)
        pairs = Pairs(np.zeros_like(slots), slots)
        for query in range(len(queries)):
            distances = measure_pairs(metric, stored, exact[query : query + 1], pairs, len(slots)).distances[
                : len(slots)
            ]
            near = np.flatnonzero(distances <= limits[query])
            if 0 < k < len(near):
                # Threads may overwrite one another's limits, but every limit is a true one.
                limits[query] = limit = np.partition(distances[near], k - 1)[k - 1]
                near = near[distances[near] <= limit]
            if len(near):
                ends = np.array([0, len(near)])
                parts.append(Neighborhoods(np.array([query]), ends, distances[near], near + piece.start))

    run_in_pieces(measure_piece, len(rows), rows.shape[1] + 4, n_jobs)
    return parts

"""The k-NN density where k rows or more lie at the query itself, found by searching when the rows are not in memory."""

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.search import Index, Neighborhoods


def crowds_at(index: Index, points: Array, shares: Array | None) -> tuple[Array, Array]:
    """For each point, the share of the rows that lie on it, and the distance to the next row, or NaN if none."""
    totals, gaps, lengths = np.empty(len(points)), np.full(len(points), np.nan), np.empty(len(points), np.int64)
    if index.copies is not None:
        shares = np.bincount(index.copies.group_of, shares) / (index.n_rows if shares is None else 1)

    def note_crowds(found: Neighborhoods) -> None:
        lengths[found.queries] = sizes = np.diff(found.offsets)
        totals[found.queries] = (
            sizes / index.n_rows if shares is None else np.add.reduceat(shares[found.rows], found.offsets[:-1])
        )

    def note_gaps(found: Neighborhoods) -> None:
        beyond = found.offsets[:-1] + lengths[found.queries]
        has_next = beyond < found.offsets[1:]
        gaps[found.queries[has_next]] = found.distances[beyond[has_next]]

    # A list includes all that ties with its last entry.
    index.visit_nearest(points, 1, note_crowds)
    index.visit_nearest(points, min(int(lengths.max()) + 1, index.n_rows), note_gaps)
    return totals, gaps

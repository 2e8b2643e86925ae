"""Local posteriors: the k-nearest-neighbour and Parzen estimates, read from one table of neighbours in other groups."""

from collections.abc import Iterator, Sequence

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.search import Index
from vicinal.selection.folds import Partition

KS = (1, 4, 16, 64)
# A Parzen window's width, as a part of the typical distance to the fifth neighbour.
WIDTHS = {"narrow": 0.15, "medium": 0.3, "wide": 0.6}
# A list must be longer by the size of the query's group. Past this, an index without the query's fold is cheaper.
_LARGEST_SKIPPED = 64


def neighbor_table(
    points: Array, partition: Partition, queries: Array, k: int, n_jobs: int | None
) -> tuple[Array, Array]:
    """The distances and numbers of up to k rows nearest to each of the rows numbered `queries`, outside its group."""
    _, groups, folds = partition
    sizes = np.bincount(groups)[groups[queries]]
    is_large = sizes > _LARGEST_SKIPPED
    k = int(min(k, len(points) - np.where(is_large, np.bincount(folds)[folds[queries]], sizes).max()))
    distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    if not is_large.all():
        asked, length = queries[~is_large], min(k + int(sizes[~is_large].max()), len(points))
        gaps, near = Index(points, n_jobs=n_jobs, expected_k=length).query(points[asked], length)
        is_kept = groups[near] != groups[asked, None]
        is_kept &= is_kept.cumsum(axis=1) <= k
        distances[~is_large], rows[~is_large] = gaps[is_kept].reshape(-1, k), near[is_kept].reshape(-1, k)
    for fold in np.unique(folds[queries[is_large]]):
        chosen, known = is_large & (folds[queries] == fold), np.flatnonzero(folds != fold)
        gaps, near = Index(points[known], n_jobs=n_jobs, expected_k=k).query(points[queries[chosen]], k)
        distances[chosen], rows[chosen] = gaps, known[near]
    return distances, rows


def local_posteriors(
    points: Array,
    partition: Partition,
    queries: Array,
    n_classes: int,
    n_jobs: int | None,
    ks: Sequence[int] = KS,
    widths: dict[str, float] = WIDTHS,
) -> Iterator[tuple[str, Array]]:
    """Yield the name of each rule, and its posteriors at the rows numbered `queries`."""
    distances, rows = neighbor_table(points, partition, queries, max(ks), n_jobs)
    cells = np.arange(len(rows))[:, None] * n_classes + partition.labels[rows]

    def shares(weights: Array) -> Array:
        weights = weights / weights.sum(axis=1, keepdims=True)
        votes = np.bincount(cells[:, : weights.shape[1]].ravel(), weights.ravel(), len(rows) * n_classes)
        return votes.reshape(-1, n_classes)

    for k in ks:
        # A slight slope gives a tied vote to the nearer class.
        yield f"{k}-NN", shares(np.broadcast_to(1 - 1e-4 * np.arange(k), (len(rows), k))[:, : rows.shape[1]])
    fifths = distances[:, :5][:, -1]
    typical = np.median(fifths[fifths > 0]) if fifths.any() else distances.max() or 1
    squares = np.minimum(distances / typical, 1e100) ** 2
    for name, width in widths.items():
        yield f"{name} Parzen window", shares(np.exp(np.maximum((squares[:, :1] - squares) / (2 * width**2), -50)))

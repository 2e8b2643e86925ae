"""The neighbour table, and the k-nearest-neighbour and Parzen posteriors that are read from it."""

from collections.abc import Iterator

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.search import Index

_LISTED = 64
_KS = (1, 4, 16, 64)
# A Parzen window's width, as a part of the typical distance to the fifth neighbour.
_WIDTHS = {"narrow": 0.15, "medium": 0.3, "wide": 0.6}


def neighbor_table(points: Array, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
    """The distances and numbers of up to k other rows nearest to each of the rows numbered `queries`."""
    k = min(k, len(points) - 1)
    distances, rows = Index(points, n_jobs=n_jobs, expected_k=k).query(points[queries], k + 1)
    is_other = rows != queries[:, None]
    is_other[is_other.all(axis=1), -1] = False  # A row with many twins may be missing from its own list.
    return distances[is_other].reshape(-1, k), rows[is_other].reshape(-1, k)


def local_posteriors(
    points: Array, labels: Array, queries: Array, n_classes: int, n_jobs: int | None
) -> Iterator[tuple[str, Array]]:
    """Yield the name of each rule, and its posteriors at the rows numbered `queries`, each left out of its own."""
    distances, rows = neighbor_table(points, queries, _LISTED, n_jobs)
    cells = np.arange(len(rows))[:, None] * n_classes + labels[rows]

    def shares(weights: Array) -> Array:
        votes = np.bincount(cells[:, : weights.shape[1]].ravel(), weights.ravel(), len(rows) * n_classes)
        return votes.reshape(-1, n_classes) / weights.sum(axis=1, keepdims=True)

    for k in _KS:
        # A slight slope gives a tied vote to the nearer class.
        yield f"{k}-NN", shares(np.broadcast_to(1 - 1e-4 * np.arange(k), (len(rows), k))[:, : rows.shape[1]])
    typical = np.median(distances[:, :5][:, -1]) or distances.max() or 1
    squares = np.minimum(distances / typical, 1e100) ** 2
    for name, width in _WIDTHS.items():
        yield f"{name} Parzen window", shares(np.exp(np.maximum((squares[:, :1] - squares) / (2 * width**2), -50)))

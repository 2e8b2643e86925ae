"""Local posteriors: the k-nearest-neighbour and Parzen estimates, read from one table of neighbours in other groups."""

from collections.abc import Iterator, Sequence

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.metrics import traits_of
from vicinal.search.gpu.devices import CPU, device_for
from vicinal.search.pairwise import build_index
from vicinal.selection.folds import Partition

KS = (1, 4, 16, 64)
# A Parzen window's width, as a part of the typical distance to the fifth neighbour.
WIDTHS = {"narrow": 0.15, "medium": 0.3, "wide": 0.6}
# A list must be longer by the size of the query's group. Past this, an index without the query's fold is cheaper.
_LARGEST_SKIPPED = 64


def neighbor_table(
    points: Array,
    partition: Partition,
    queries: Array,
    k: int,
    n_jobs: int | None,
    is_known: Array | None = None,
    device: str = CPU,
) -> tuple[Array, Array]:
    """The distances and numbers of up to k known rows nearest to each row in `queries`, outside its group."""
    (_, groups, folds), device = partition, device_for(device, traits_of("l2"), points)
    known = np.arange(len(groups)) if is_known is None else np.flatnonzero(is_known)
    sizes, fold_sizes = (np.bincount(each[known], minlength=each.max() + 1)[each[queries]] for each in (groups, folds))
    is_large = sizes > _LARGEST_SKIPPED
    k = int(min(k, len(known) - np.where(is_large, fold_sizes, sizes).max()))

    def nearest(among: Array, asked: Array, length: int) -> tuple[Array, Array]:
        index = build_index(
            points if len(among) == len(groups) else points[among], "l2", "auto", n_jobs, 2, None, length, device
        )
        gaps, near = index.query(points[asked], length)
        return gaps, among[near]

    distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    if not is_large.all():
        gaps, near = nearest(known, queries[~is_large], k + int(sizes[~is_large].max()))
        is_kept = groups[near] != groups[queries[~is_large], None]
        is_kept &= is_kept.cumsum(axis=1) <= k
        distances[~is_large], rows[~is_large] = gaps[is_kept].reshape(-1, k), near[is_kept].reshape(-1, k)
    for fold in np.unique(folds[queries[is_large]]):
        chosen = is_large & (folds[queries] == fold)
        distances[chosen], rows[chosen] = nearest(known[folds[known] != fold], queries[chosen], k)
    return distances, rows


def local_posteriors(
    distances: Array, labels: Array, n_classes: int, ks: Sequence[int] = KS, widths: dict[str, float] = WIDTHS
) -> Iterator[tuple[str, Array]]:
    """Yield the name of each rule and its posteriors, given the distances and labels of each query's neighbours."""
    cells = np.arange(len(labels))[:, None] * n_classes + labels

    def shares(weights: Array) -> Array:
        weights = weights / weights.sum(axis=1, keepdims=True)
        votes = np.bincount(cells[:, : weights.shape[1]].ravel(), weights.ravel(), len(labels) * n_classes)
        return votes.reshape(-1, n_classes)

    for k in ks:
        # A slight slope gives a tied vote to the nearer class.
        yield f"{k}-NN", shares(np.broadcast_to(1 - 1e-4 * np.arange(k), (len(labels), k))[:, : labels.shape[1]])
    fifths = distances[:, :5][:, -1]
    typical = np.median(fifths[fifths > 0]) if fifths.any() else distances.max() or 1
    squares = np.minimum(distances / typical, 1e100) ** 2
    for name, width in widths.items():
        yield f"{name} Parzen window", shares(np.exp(np.maximum((squares[:, :1] - squares) / (2 * width**2), -50)))

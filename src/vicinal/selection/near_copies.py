"""Near-copies: small sets of rows that lie far closer to each other than to anything else.

Among independent rows of local dimension m, the (j+1)-th neighbour is over R times as far as the j-th with the chance
R^(−mj). So gaps that are much commoner than Σⱼ R^(−mj) = 1 / (R^m − 1) are no accident.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vicinal._data import AnyRows
from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array, spans
from vicinal.scaling import standard
from vicinal.search import Index


class _Gap(NamedTuple):
    """A ratio of distances, the most rows that it may cut off, and the least share of all rows that must show it."""

    ratio: float
    largest: int
    least_share: float


# Tried in turn. Ordinary clusters show narrow gaps too, which count only around small sets and if most rows have one.
_GAPS = (_Gap(10, 32, 0.98), _Gap(1.5, 10, 0.7), _Gap(2, 10, 0.5), _Gap(10, 32, 0.05))
_NEIGHBORS, _PROBES, _FEWEST_ROWS, _TIMES_CHANCE = 64, 400, 40, 3
_QUERIES_AT_ONCE = 50_000


def near_copy_ids(rows: AnyRows, labels: Array, n_jobs: int | None = None) -> Array:
    """Number distinct rows from 0, with one number for rows that are near-copies of each other."""
    if len(rows) >= _FEWEST_ROWS:
        sample = rows.take(sample_numbers(len(rows), 2_000), axis=0)
        is_binary = ((sample == sample.min(axis=0)) | (sample == sample.max(axis=0))).all(axis=0)
        # A set that makes up much of its class is that class's cluster.
        largest = np.minimum(np.bincount(labels)[labels] // 4, len(rows) // 20 + 1)
        for points in _views(rows, sample, is_binary, n_jobs):
            index, probes = Index(points, n_jobs=n_jobs, expected_k=_NEIGHBORS), sample_numbers(len(rows), _PROBES)
            distances = index.query(points.take(probes, axis=0), min(_NEIGHBORS, len(rows)))[0]
            # Rows that share their categories differ in the other columns alone, however many there are in all.
            dimensions = _local_dimensions(distances).clip(0.1, min(np.count_nonzero(~is_binary) or 50, 50))
            for gap in _GAPS:
                share = np.mean(_set_sizes(distances, gap, largest[probes]) > 1)
                chance = np.minimum(1, 1 / (gap.ratio**dimensions - 1)).mean()
                if share >= max(gap.least_share, _TIMES_CHANCE * chance, 10 / len(probes)):
                    return _link(index, points, gap, largest)
    return np.arange(len(rows))


def _views(rows: AnyRows, sample: Array, is_binary: Array, n_jobs: int | None) -> list[AnyRows]:
    """The columns standardised, unless that changes little, and as given. Neither shows every kind of jitter."""
    scaling = standard(sample)
    assert scaling.units is not None
    # Standardising would set the rows of a rare category far from all others.
    units = np.where(is_binary, np.ptp(sample.astype(np.float64), axis=0), scaling.units)
    varied = units[units > 0]
    if not len(varied) or varied.max() < 3 * np.quantile(varied, 0.25):
        return [rows]
    return [scaling._replace(units=np.where(units > 0, units, varied.max())).apply(rows, n_jobs), rows]


def _local_dimensions(distances: Array) -> Array:
    """A ball of twice the rows has 2^(1/m) times the radius."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(1 / np.log2(distances[:, -1] / distances[:, distances.shape[1] // 2]))


def _set_sizes(distances: Array, gap: _Gap, largest: Array) -> Array:
    """How many rows of each list, its own included, come before its last gap."""
    sizes = np.arange(2, min(gap.largest + 1, distances.shape[1]))
    is_gap = (distances[:, sizes] > gap.ratio * distances[:, sizes - 1]) & (sizes <= largest[:, None])
    return np.where(is_gap, sizes, 1).max(axis=1)


def _link(index: Index, points: AnyRows, gap: _Gap, largest: Array) -> Array:
    sources, targets = [], []
    for span in spans(len(points), _QUERIES_AT_ONCE):
        distances, neighbors = index.query(points.take(np.arange(span.start, span.stop), axis=0), gap.largest + 1)
        queries, places = np.nonzero(np.arange(gap.largest + 1) < _set_sizes(distances, gap, largest[span])[:, None])
        sources.append(span.start + queries)
        targets.append(neighbors[queries, places])
    pairs = np.concatenate(sources), np.concatenate(targets)
    return connected_components(coo_array((np.ones(len(pairs[0])), pairs), (len(points),) * 2), directed=False)[1]

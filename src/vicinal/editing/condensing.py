"""Condensing: keep rows until 1-NN on them classifies all the others.

A row counts as correct only if *all* its nearest kept rows have its class, so that no tie rule can undo the promise.
Twins act as one row, of their most frequent class.
"""

import numpy as np

from vicinal._data.validation import largest_magnitude
from vicinal._kernels.learning import condensing
from vicinal._kernels.search.distances import Rescaled, scratch_for
from vicinal._runtime.arrays import Array, frozen, spans, unit_for
from vicinal.editing.margins import screened_passes
from vicinal.editing.training_set import TrainingSet, ascending_spokesmen, find_sites, run_starts
from vicinal.metrics import make_metric

# Hart's pass goes row by row through blocks of this size, and cuts longer stretches into at most so many parts.
_BLOCK, _PARTS = 256, 16
# Costs, in columns of one distance: what a distance takes besides its columns, building an index, and one query.
_PAIR, _INDEX, _QUERY = 16, 4_000_000, 2500
_WORK_PER_CALL = 1 << 26


class _Store:
    """The kept rows, and the Voronoi cell of theirs in which each row lies."""

    def __init__(self, training: TrainingSet) -> None:
        self.training, size = training, len(training)
        self.cells = condensing.Cells(training.labels, np.full(size, -1), np.full(size, np.inf), np.zeros(size, bool))
        metric, rows = make_metric(training.metric, 2, {}, training.rows), frozen(training.rows)
        scratch = scratch_for(rows.shape[1])
        self.ruler = condensing.Ruler(metric.exact, Rescaled(metric.exact), rows, metric.exact_form(rows), scratch)
        self._cost, self._has_triangles = metric.cost, metric.name != "cosine"

    def offer(self, kept: Array, rows: Array) -> None:
        """Let some rows move to the cells of newly kept ones."""
        if not len(kept):
            return
        work = len(kept) * (self._cost + _PAIR)
        if work * len(rows) < _INDEX + (_QUERY + 8 * self._cost) * len(rows):
            for piece in spans(len(rows), _WORK_PER_CALL // (work + 1) + 1):
                condensing.offer_directly(self.cells, self.ruler, kept, rows[piece])
        else:
            queries = self.training.rows.take(rows, axis=0)
            index = self.training.index(kept)
            index.visit_nearest(queries, 1, lambda found: condensing.offer_found(self.cells, found, kept, rows))

    def offer_to_all(self, kept: Array) -> None:
        """By the triangle inequality, a row can only move if a newcomer is within twice its distance of its owner."""
        _, owners, distances, is_kept = self.cells
        rows = np.arange(len(owners))
        if self._has_triangles and self._cost < 8 and len(rows) > 10_000 and len(kept) and owners.min() >= 0:
            holders, gaps = np.flatnonzero(is_kept), np.zeros(len(rows))
            gaps[holders] = self.training.index(kept).query(self.training.rows.take(holders, axis=0))[0][:, 0]
            rows = np.flatnonzero(distances >= np.minimum(gaps[owners], 1e308) * 0.499)
        self.offer(kept, rows)

    def misclassified(self) -> Array:
        labels, owners, _, is_kept = self.cells
        return np.flatnonzero((labels[owners] != labels) & ~is_kept)


def hart(training: TrainingSet) -> Array:
    """Hart (1968): go through the rows, keep each that the kept ones misclassify, and repeat until none is."""
    spokesmen = ascending_spokesmen(training)
    store = _Store(training if len(spokesmen) == len(training) else training.subset(spokesmen))
    start = screened_passes(store.cells, store.ruler) if training.metric == "euclidean" else 0
    if start is not None:
        rows = np.arange(len(spokesmen))
        store.offer(np.flatnonzero(store.cells.is_kept), rows)
        added = _hart_pass(store, rows[start:])
        while len(added) or len(store.misclassified()):
            store.offer_to_all(added)
            added = _hart_pass(store, rows)
    return spokesmen[store.cells.is_kept]


def _hart_pass(store: _Store, rows: Array) -> Array:
    """Return the rows that one pass keeps. Each part first sees, in one search, all that the earlier parts kept."""
    if len(rows) <= _BLOCK:
        added = np.empty_like(rows)
        return added[: condensing.keep_misclassified(store.cells, store.ruler, rows, added)]
    added = np.empty(0, np.int64)
    for part in spans(len(rows), max(_BLOCK, -(-len(rows) // _PARTS))):
        store.offer(added, rows[part])
        added = np.append(added, _hart_pass(store, rows[part]))
    return added


def fcnn(training: TrainingSet) -> Array:
    """Angiulli's FCNN2: start from the classes' centres, and let each cell add the nearest centre of its enemies.

    A centre is the row nearest to the mean. FCNN1 adds the nearest enemy instead, and so creeps through mixed
    regions in a number of rounds that grows as a power of n.
    """
    spokesmen = find_sites(training).spokesmen(training.labels, np.bincount(training.labels))
    store = _Store(training.subset(spokesmen))
    labels, owners, distances, is_kept = store.cells
    rows, n_classes = store.ruler.rows, int(labels.max()) + 1
    unit = unit_for(largest_magnitude(rows, "X"))
    added = _centres(rows, unit, np.arange(len(labels)), labels)
    while True:
        is_kept[added] = True
        store.offer_to_all(added)
        if not len(enemies := store.misclassified()):
            return spokesmen[is_kept]
        centres = _centres(rows, unit, enemies, owners[enemies] * n_classes + labels[enemies])
        centres = centres[np.lexsort((distances[centres], owners[centres]))]
        added = centres[run_starts(owners[centres])]


def _centres(rows: Array, unit: float, members: Array, groups: Array) -> Array:
    order = np.argsort(groups, kind="stable")
    offsets = np.append(run_starts(groups[order]), len(order))
    centres = np.empty(len(offsets) - 1, np.int64)
    condensing.central_members(rows, unit, members[order], offsets, np.empty(rows.shape[1]), centres)
    return centres

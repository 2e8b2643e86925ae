"""Condensing: keep rows until 1-NN on them classifies all the others.

A row counts as correct only if *all* its nearest kept rows have its class, so that no tie rule can undo the promise.
Duplicates act as one row, of their most frequent class.
"""

import numpy as np
from scipy.sparse import issparse

from vicinal._data.sampling import sample_of
from vicinal._data.validation import largest_magnitude
from vicinal._kernels.learning import condensing
from vicinal._kernels.learning.condensing import BLOCK, Cells, ExactDistances, Margins, keep_wrong, round_rows
from vicinal._kernels.search.distances import Rescaled, scratch_for
from vicinal._runtime.arrays import Array, aligned, frozen, round_up, spans, unit_for
from vicinal.editing.training_set import TrainingSet, run_starts
from vicinal.metrics import make_metric
from vicinal.search import Neighborhoods

# Hart's pass goes row by row through blocks of this size, and cuts longer stretches into at most so many parts.
_BLOCK, _PARTS = 256, 16
# Costs, in columns of one distance: what a distance takes besides its columns, building an index, and one query.
_PAIR, _INDEX, _QUERY = 16, 4_000_000, 2500
# In few columns, trees keep the time near linear. They repay their building from some thousands of rows on.
_NARROW, _FEW_ROWS = 8, 5000
# Costs for one row, in columns of a rounded distance: its searches, their part for each column, what a rounded distance
# takes besides its columns, and each column of an exact one.
_SEARCHES, _SEARCHES_PER_COLUMN, _ROUNDED_PAIR, _EXACT = 200_000, 2000, 4, 16
_WORK_PER_CALL, _ROUNDED_WORK_PER_CALL = 1 << 26, 1 << 30


class _Store:
    """The kept rows, and the Voronoi cell of theirs in which each row lies. Every distance comes from an index."""

    def __init__(self, training: TrainingSet) -> None:
        self.training, size = training, len(training)
        self.cells = Cells(training.labels, np.full(size, -1), np.full(size, np.inf), np.zeros(size, bool))

    def offer(self, kept: Array, rows: Array) -> None:
        """Let some rows move to the cells of newly kept ones."""
        if len(kept):
            queries, index = self.training.take(rows), self.training.index(kept)
            index.visit_nearest(queries, 1, lambda found: condensing.offer_found(self.cells, found, kept, rows))

    def keep_misclassified(self, rows: Array) -> Array:
        """Hart's step on each of a few rows in turn. Return those that it keeps."""
        distances, places = self.training.index(rows).query(self.training.take(rows), len(rows))
        (labels, owners, _, is_kept), added, offsets = self.cells, [], np.arange(len(rows) + 1)
        for at, row in enumerate(rows.tolist()):
            if not is_kept[row] and (owners[row] < 0 or labels[owners[row]] != labels[row]):
                is_kept[row], found = True, Neighborhoods(places[at], offsets, distances[at], np.full(len(rows), at))
                condensing.offer_found(self.cells, found, rows, rows)
                added.append(row)
        return np.array(added, np.int64)

    def centres(self, members: Array, groups: Array) -> Array:
        """In the order of the groups, the member of each that is nearest to its mean."""
        order = np.argsort(groups, kind="stable")
        return self._central(members[order], np.append(run_starts(groups[order]), len(order)))

    def _central(self, members: Array, offsets: Array) -> Array:
        rows, sizes = self.training.take(members), np.diff(offsets)
        groups, owners = np.arange(len(sizes)).repeat(sizes), np.arange(len(members)).repeat(np.diff(rows.indptr))
        values = rows.data * unit_for(np.abs(rows.data).max(initial=1e-300))
        cells = np.unique(groups[owners] * rows.shape[1] + rows.indices, return_inverse=True)[1]
        means = np.bincount(cells, values)[cells] / sizes[groups[owners]]
        # The squared distance to the mean, less the mean's own square.
        squares = np.bincount(owners, values * (values - 2 * means), len(members))
        return members[np.lexsort((squares, groups))[offsets[:-1]]]

    def misclassified(self) -> Array:
        labels, owners, _, is_kept = self.cells
        return np.flatnonzero((labels[owners] != labels) & ~is_kept)


class _DenseStore(_Store):
    """It measures small jobs directly."""

    def __init__(self, training: TrainingSet) -> None:
        super().__init__(training)
        metric, rows = make_metric(training.metric, 2, {}, training.rows), frozen(training.rows)
        scratch = scratch_for(rows.shape[1])
        self.exact = ExactDistances(metric.exact, Rescaled(metric.exact), rows, metric.exact_form(rows), scratch)
        self._cost, self._unit = metric.cost, unit_for(largest_magnitude(rows, "X"))

    def offer(self, kept: Array, rows: Array) -> None:
        work = len(kept) * (self._cost + _PAIR)
        if work * len(rows) >= _INDEX + (_QUERY + 8 * self._cost) * len(rows):
            super().offer(kept, rows)
        elif work:
            for piece in spans(len(rows), _WORK_PER_CALL // (work + 1) + 1):
                condensing.offer_directly(self.cells, self.exact, kept, rows[piece])

    def keep_misclassified(self, rows: Array) -> Array:
        added = np.empty_like(rows)
        return added[: condensing.keep_misclassified(self.cells, self.exact, rows, added)]

    def _central(self, members: Array, offsets: Array) -> Array:
        rows, centres = self.exact.rows, np.empty(len(offsets) - 1, np.int64)
        condensing.central_members(rows, self._unit, members, offsets, np.empty(rows.shape[1]), centres)
        return centres


def _store_of(training: TrainingSet) -> _Store:
    return (_Store if issparse(training.rows) else _DenseStore)(training)


def hart(training: TrainingSet) -> Array:
    """Hart (1968): go through the rows, keep each that the kept ones misclassify, and repeat until none is."""
    chosen = training.representatives()
    store = _store_of(training if len(chosen) == len(training) else training.subset(chosen))
    start: int | None = 0
    if isinstance(store, _DenseStore) and training.metric == "euclidean":
        start = _screened_passes(store.cells, store.exact)
    if start is not None:
        rows = np.arange(len(chosen))
        store.offer(np.flatnonzero(store.cells.is_kept), rows)
        added = _hart_pass(store, rows[start:])
        while len(added) or len(store.misclassified()):
            store.offer(added, rows)
            added = _hart_pass(store, rows)
    return chosen[store.cells.is_kept]


def _hart_pass(store: _Store, rows: Array) -> Array:
    """Return the rows that one pass keeps. Each part first sees, in one search, all that the earlier parts kept."""
    if len(rows) <= _BLOCK:
        return store.keep_misclassified(rows)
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
    chosen = training.representatives()
    chosen = chosen[training.subset(chosen).value_order()]
    store = _store_of(training.subset(chosen))
    labels, owners, distances, is_kept = store.cells
    n_classes = int(labels.max()) + 1
    added = store.centres(everyone := np.arange(len(labels)), labels)
    while True:
        is_kept[added] = True
        store.offer(added, everyone)
        if not len(enemies := store.misclassified()):
            return chosen[is_kept]
        centres = store.centres(enemies, owners[enemies] * n_classes + labels[enemies])
        centres = centres[np.lexsort((distances[centres], owners[centres]))]
        added = centres[run_starts(owners[centres])]


def _screened_passes(cells: Cells, exact: ExactDistances) -> int | None:
    """Start Hart's rule in Euclidean space: while few rows are kept, meeting them all in float32 beats any index.

    Return None if the rule has ended, or else the row from which to go on.
    """
    (size, width), peak = exact.rows.shape, largest_magnitude(exact.rows, "X")
    # At extreme scales, even exact distances tie by overflow or underflow.
    if (width <= _NARROW and size > _FEW_ROWS) or not 1e-200 < peak < 1e200:
        return 0
    margins, budget = _margins(cells, exact, peak), _SEARCHES + _SEARCHES_PER_COLUMN * width
    count, before = 0, -1
    while count > before:
        before = count
        for rows in spans(size, _ROUNDED_WORK_PER_CALL // budget + 1):
            count = keep_wrong(margins, cells, exact, rows.start, rows.stop, count)
            if (count + _EXACT * margins.measured[rows].sum() / (rows.stop - rows.start)) * (
                width + _ROUNDED_PAIR
            ) > budget:
                return rows.stop
    return None


def _margins(cells: Cells, exact: ExactDistances, peak: float) -> Margins:
    size, width = exact.rows.shape
    room, sample = round_up(size, BLOCK), np.sort(sample_of(exact.rows, 15), axis=0)
    blocks, sizes = aligned((room // BLOCK, width, BLOCK), np.float32), np.empty(room, np.float32)
    # The largest squares come near the top of float32's range, which leaves the most room for small ones.
    round_rows(exact.rows, sample[len(sample) // 2].astype(np.float64), unit_for(peak) * 2.0**40, blocks, sizes)
    labels = np.zeros(room, np.int32)
    labels[:size] = cells.labels
    friends, enemies = np.full((2, room), np.inf, np.float32)
    kept, kept_points = np.empty(size, np.int64), np.empty((size, width), np.float32)
    screened, measured = np.zeros(len(blocks), np.int64), np.zeros(size, np.int64)
    return Margins(blocks, labels, sizes, friends, enemies, kept, kept_points, screened, measured)

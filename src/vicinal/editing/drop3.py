"""DROP3 (Wilson and Martinez, 2000).

After Wilson's editing, the rows go on trial one at a time, those furthest from another class first. A row goes unless
more of its associates are classified correctly with it than without. Rows that have gone remain associates.

Trials run in blocks. The kept rows outside a block stay throughout it, so a row's k + 1 nearest among them bound how
far it will ever have to look, and two searches list all the neighbours that it can have meanwhile. A row with k + 1
staying friends nearer than any enemy is correct whatever happens, and sleeps through the block.
"""

import numpy as np
from scipy import sparse

from vicinal._kernels.learning.associates import Associates, KeptRows, Queue, drop_unhelpful, fill_nearest
from vicinal._runtime.arrays import Array, spans
from vicinal.classify.voting import Rule
from vicinal.editing.training_set import TrainingSet
from vicinal.editing.wilson import wilson

# A block shrinks until its lists hold about so many entries for each row and each of the k + 1 places: more for
# wide rows, whose searches cost more than their lists.
_ENTRIES_PER_PLACE, _WIDE_FACTOR, _WIDE = 4, 3, 16
_STRIDE = 32
_FEW_ENTRIES = 1 << 16
_ENTRIES_PER_CALL = 1 << 19


def drop3(training: TrainingSet, rule: Rule) -> Array:
    order = training.value_order()
    training, k = training.subset(order), min(rule.k, len(training))
    is_kept = np.zeros(len(training), bool)
    is_kept[wilson(training, rule)] = True
    # Of many duplicates in a class all but the last k + 1 would go, since that changes no vote.
    rows, labels = training.keys(), training.labels
    is_kept[: -k - 1] &= (labels[: -k - 1] != labels[k + 1 :]) | (rows[: -k - 1] != rows[k + 1 :]).any(axis=1)

    waiting = np.flatnonzero(is_kept)
    clearances = np.zeros(len(training))  # Noise may have an enemy anywhere.
    clearances[waiting] = _enemy_distances(training, waiting)
    waiting = waiting[np.argsort(-clearances[waiting], kind="stable")]
    state = KeptRows(training.labels, is_kept, np.bincount(training.labels[waiting]))
    size = len(waiting)
    while len(waiting):
        n_survivors = int(is_kept.sum()) - len(waiting)
        size = min(len(waiting) if len(waiting) <= max(2 * n_survivors, 8) else len(waiting) * 3 // 4, 2 * size + 1)
        while (block := _Block(training, is_kept, waiting[:size], clearances, k)).is_too_large():
            size = size * 2 // 3
        block.hold_trials(state)
        waiting = waiting[size:]
    return order[is_kept]


def _enemy_distances(training: TrainingSet, rows: Array) -> Array:
    """How far each of some rows is from the nearest of another class. Halving the classes meets each pair once."""
    distances, labels = np.full(len(rows), np.inf), training.labels[rows]
    classes = np.unique(labels)
    if len(classes) > 1:
        is_low = labels < classes[len(classes) // 2]
        for side in (is_low, ~is_low):
            index = training.index(rows[~side])
            across = index.query(training.take(rows[side]))[0][:, 0]
            distances[side] = np.minimum(across, _enemy_distances(training, rows[side]))
    return distances


class _Block:
    """The rows on trial, and those that stay meanwhile."""

    def __init__(self, training: TrainingSet, is_kept: Array, turns: Array, clearances: Array, k: int) -> None:
        self._training, self._clearances, self._k, self.turns = training, clearances, k, turns
        is_staying = is_kept.copy()
        is_staying[turns] = False
        self._on_trial, self._staying = np.sort(turns), np.flatnonzero(is_staying)
        self._trial_index = training.index(self._on_trial, k)
        self._staying_index = training.index(self._staying, k + 2) if len(self._staying) else None

    def is_too_large(self) -> bool:
        """Judged by a sample of the rows."""
        size, width = self._training.rows.shape
        entries = _ENTRIES_PER_PLACE * (_WIDE_FACTOR if width > _WIDE else 1)
        budget = max(entries * (self._k + 1) * size, _FEW_ENTRIES)
        if size * len(self.turns) <= budget:
            return False
        if not len(awake := self._awake(np.arange(0, size, _STRIDE))):
            return False
        queries = self._training.take(awake)
        return bool(self._trial_index.count_radius(queries, self._nearest_staying(queries)[1]).sum() * _STRIDE > budget)

    def hold_trials(self, state: KeptRows) -> None:
        awake = self._awake(np.arange(len(self._training)))
        if not len(awake):  # Then no vote depends on the block, and every class has rows that stay.
            state.is_kept[self.turns] = False
            np.subtract.at(state.class_sizes, state.labels[self.turns], 1)
            return
        queries = self._training.take(awake)
        staying, reach = self._nearest_staying(queries)
        distances, places, offsets = self._trial_index.query_radius(queries, reach)
        on_trial = Queue(offsets[:-1].copy(), offsets[1:], distances, self._on_trial[places])
        associates = Associates(awake, np.empty((len(awake), self._k + 1), np.int64), on_trial, staying)
        fill_nearest(associates, state.is_kept)

        entries = np.ones(len(places), bool), np.argsort(self.turns)[places], offsets
        by_turn = sparse.csr_array(entries, shape=(len(awake), len(self.turns))).tocsc()
        starts, listers = by_turn.indptr.astype(np.int64), by_turn.indices.astype(np.int64)
        for piece in spans(len(self.turns), _ENTRIES_PER_CALL * len(self.turns) // (len(listers) + 1) + 1):
            drop_unhelpful(state, associates, self.turns[piece], starts[piece.start :], listers)

    def _awake(self, rows: Array) -> Array:
        """Those that lack k + 1 staying friends nearer than any enemy."""
        labels, width = self._training.labels, self._k + 2  # One of the nearest may be the row itself.
        is_awake, friends = np.ones(len(labels), bool), _by_class(self._staying, labels)
        for label, members in _by_class(rows, labels).items():
            if len(friends.get(label, ())) >= width:
                index = self._training.index(friends[label], width)
                distances = index.query(self._training.take(members), width)[0]
                is_awake[members] = distances[:, -1] >= self._clearances[members]
        return rows[is_awake[rows]]

    def _nearest_staying(self, queries: Array) -> tuple[Queue, Array]:
        """Each query's nearest staying rows, and the distance that holds k + 1 of them besides itself."""
        size, width = queries.shape[0], min(self._k + 2, len(self._staying))
        distances, places = np.empty((size, 0)), np.empty((size, 0), np.int64)
        if self._staying_index is not None:
            distances, places = self._staying_index.query(queries, width)
        starts = np.arange(size) * width
        queue = Queue(starts, starts + width, distances.ravel(), self._staying[places.ravel()])
        return queue, distances[:, -1] if width == self._k + 2 else np.full(size, np.inf)


def _by_class(rows: Array, labels: Array) -> dict[int, Array]:
    rows = rows[np.argsort(labels[rows], kind="stable")]
    classes, starts = np.unique(labels[rows], return_index=True)
    return dict(zip(classes.tolist(), np.split(rows, starts)[1:], strict=True))

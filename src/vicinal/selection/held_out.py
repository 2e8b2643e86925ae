"""One search, and the mistakes that every k and weighting makes on rows that are left out with their groups."""

import math
import threading

import numpy as np

from vicinal._kernels.learning import every_k
from vicinal._kernels.learning.every_k import N_FOLDS, Desk, Electorate, Rules, Sample
from vicinal._kernels.learning.votes import VOTE
from vicinal._runtime.arrays import Array
from vicinal.classify.targets import encode
from vicinal.search import Index, Neighborhoods
from vicinal.selection.folds import Partition


def count_mistakes(
    points: Array, partition: Partition, queries: Array, rules: Rules, metric: str, n_jobs: int | None
) -> Array:
    """Classify the rows numbered `queries`, each by the rows outside its group.

    Returns counts indexed by (WITHIN_FOLD or WITHOUT_FOLD, fold, MISSED or CLAIMED, class, weighting, k).
    """
    sample = Sample(*partition)
    k, counter = int(rules.ks[-1]), _Counter(points, sample, rules)

    def enrol(voters: Array | slice) -> tuple[Index, Electorate]:
        index = Index(points[voters], metric, n_jobs=n_jobs, expected_k=k)
        return index, _make_electorate(index, sample, voters)

    index, electorate = enrol(slice(None))
    # A list must be longer by the size of the query's own group. Past √n, an index without the group is cheaper.
    sizes = np.diff(electorate.group_offsets)[sample.groups[queries]]
    is_large = sizes > max(64, math.isqrt(len(points)))
    brackets = np.where(is_large, -1, np.ceil(np.log2(sizes) / 4))
    for bracket in np.unique(brackets[~is_large]):
        chosen = brackets == bracket
        counter.poll(index, electorate, queries[chosen], min(k + int(sizes[chosen].max()), len(points)))
    for group in np.unique(sample.groups[queries[is_large]]):
        counter.poll(*enrol(sample.groups != group), queries[sample.groups[queries] == group], k)
    return counter.total()


class _Counter:
    """Each thread counts in a table of its own."""

    def __init__(self, points: Array, sample: Sample, rules: Rules) -> None:
        self._points, self._sample, self._rules = points, sample, rules
        self._n_classes = int(sample.labels.max()) + 1
        self._shape = (2, N_FOLDS, 2, self._n_classes, *rules.ceilings.shape)
        self._idle: list[tuple[Desk, Array]] = []
        self._lock = threading.Lock()

    def poll(self, index: Index, electorate: Electorate, queries: Array, length: int) -> None:
        def visit(found: Neighborhoods) -> None:
            with self._lock:
                desk, mistakes = self._idle.pop() if self._idle else self._new_desk()
            found = found._replace(queries=queries[found.queries])
            every_k.count_mistakes(found, self._sample, electorate, self._rules, desk, mistakes)
            self._idle.append((desk, mistakes))

        index.visit_nearest(self._points[queries], length, visit)

    def total(self) -> Array:
        return sum((mistakes for _, mistakes in self._idle), np.zeros(self._shape, np.int64))

    def _new_desk(self) -> tuple[Desk, Array]:
        k, n_classes = int(self._rules.ks[-1]), self._n_classes
        desk = Desk(
            absent=np.zeros(len(self._points), np.int32),
            seats=np.zeros(n_classes, np.int64),
            contenders=np.zeros(n_classes, every_k.CONTENDER),
            levels=np.zeros(k + 1, every_k.LEVEL),
            votes=np.zeros(k + n_classes, VOTE),
        )
        return desk, np.zeros(self._shape, np.int32)


def _make_electorate(index: Index, sample: Sample, voters: Array | slice) -> Electorate:
    labels, groups, folds = (column[voters] for column in sample)
    if index.copies is None:
        entries, entry_labels, offsets = np.arange(len(labels)), labels, np.arange(len(labels) + 1)
    else:
        n_classes = int(labels.max()) + 1
        pairs, positions = encode(index.copies.group_of.astype(np.int64) * n_classes + labels)
        entries, entry_labels, offsets = positions.astype(np.int64), pairs % n_classes, _offsets(pairs // n_classes)
    n_entries = len(entry_labels)
    within = np.bincount(entries * (N_FOLDS + 1) + folds, minlength=n_entries * (N_FOLDS + 1)).reshape(n_entries, -1)
    counts = (np.bincount(entries)[:, None] - within).astype(np.int32)
    members, member_counts = np.unique(groups * n_entries + entries, return_counts=True)
    group_offsets = _offsets(members // n_entries, int(sample.groups.max()) + 1)
    return Electorate(offsets, entry_labels, counts, group_offsets, members % n_entries, member_counts)


def _offsets(owners: Array, n_owners: int = 0) -> Array:
    return np.append(0, np.bincount(owners, minlength=n_owners).cumsum())

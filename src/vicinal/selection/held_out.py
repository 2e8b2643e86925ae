"""One search, in which each row is left out with its group, and a kernel that reads the lists for every k."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from vicinal._kernels.learning import every_k
from vicinal._kernels.learning.every_k import N_FOLDS, Counts, Rules, SweepScratch, Truth
from vicinal._kernels.learning.votes import VOTE
from vicinal._runtime.arrays import Array
from vicinal.classify.targets import encode
from vicinal.metrics import traits_of
from vicinal.search import Neighborhoods
from vicinal.search.gpu.devices import device_for
from vicinal.search.pairwise import build_index


class HeldOutSearch:
    """`counts_classes` says whether the kernels need the size of each class without the rows that are left out."""

    def __init__(
        self, points: Any, truth: Truth, metric: str, n_jobs: int | None, counts_classes: bool, device: str
    ) -> None:
        self._points, self._truth, self._metric, self._n_jobs = points, truth, metric, n_jobs
        self._counts_classes, self._device = counts_classes, device_for(device, traits_of(metric), points)

    def run(
        self, kernel: Callable[..., None], queries: Array, rules: Rules, table_for: Callable[[], Array], *options: Any
    ) -> list[Array]:
        """Call a kernel on the lists of the rows numbered `queries`. Each thread gets a table; return them all."""
        k, groups, n_rows = int(rules.ks[-1]), self._truth.groups, self._points.shape[0]
        idle, lock = list[tuple[SweepScratch, Array]](), threading.Lock()

        def search(index: Any, counts: Counts, chosen: Array, length: int) -> None:
            def visit(found: Neighborhoods) -> None:
                with lock:
                    scratch, table = idle.pop() if idle else (self._scratch(rules), table_for())
                found = found._replace(queries=chosen[found.queries])
                kernel(found, self._truth, counts, rules, scratch, table, *options)
                idle.append((scratch, table))

            index.visit_nearest(self._points[chosen], length, visit)

        index, counts = self._index(slice(None), k)
        # A list must be longer by the size of the query's own group. Past √n, an index without the group is cheaper.
        sizes = (np.bincount(groups) if issparse(self._points) else np.diff(counts.group_offsets))[groups[queries]]
        is_large = sizes > max(64, math.isqrt(n_rows))
        brackets = np.where(is_large, -1, np.ceil(np.log2(sizes) / 4))
        for bracket in np.unique(brackets[~is_large]):
            chosen = brackets == bracket
            search(index, counts, queries[chosen], min(k + int(sizes[chosen].max()), n_rows))
        for group in np.unique(groups[queries[is_large]]):
            search(*self._index(groups != group, k), queries[groups[queries] == group], k)
        return [table for _, table in idle]

    def _index(self, kept: Array | slice, k: int) -> tuple[Any, Counts]:
        index = build_index(self._points[kept], self._metric, "auto", self._n_jobs, 2, None, k, self._device)
        if issparse(self._points):
            index = index.snapshot(None, k)
        return index, self._count(index.copies, np.arange(self._points.shape[0])[kept])

    def _count(self, duplicates: Any, rows: Array) -> Counts:
        truth, n_classes = self._truth, len(self._truth.class_weights)
        entry_labels = labels = truth.labels[rows]
        entries: Array = np.arange(len(rows))
        offsets: Array = np.arange(len(rows) + 1)
        members = rows
        if duplicates is not None:
            sets = np.arange(len(duplicates.offsets) - 1).repeat(np.diff(duplicates.offsets))
            pairs, positions = encode(sets * n_classes + labels[duplicates.members])
            entries, members = positions.astype(np.int64), rows[duplicates.members]
            entry_labels, offsets = pairs % n_classes, _offsets(pairs // n_classes)
        n_entries = len(entry_labels)
        if self._counts_classes:
            entries = np.concatenate([entries, n_entries + labels, np.full(len(rows), n_entries + n_classes)])
            members, n_entries = np.concatenate([members, rows, rows]), n_entries + n_classes + 1
        cells = entries * (N_FOLDS + 1) + truth.folds[members]
        parts, part_of = np.unique(truth.groups[members] * n_entries + entries, return_inverse=True)

        def outside_folds(values: Array | None) -> Array:
            within = np.bincount(cells, values, n_entries * (N_FOLDS + 1)).reshape(n_entries, -1)
            return np.bincount(entries, values, n_entries)[:, None] - within

        group_sums: Array
        sums, group_sums = np.empty((0, 0)), np.empty(0)
        if len(truth.values):
            sums, group_sums = outside_folds(truth.values[members]), np.bincount(part_of, truth.values[members])
        by_group = _offsets(parts // n_entries, int(truth.groups.max()) + 1), parts % n_entries, np.bincount(part_of)
        return Counts(offsets, entry_labels, outside_folds(None).astype(np.int32), sums, *by_group, group_sums)

    def _scratch(self, rules: Rules) -> SweepScratch:
        k, n_classes = int(rules.ks[-1]), len(self._truth.class_weights)
        most_entries = 2 * self._points.shape[0] + n_classes + 1  # a sparse index has each row in two sets
        return SweepScratch(
            absent=np.zeros(most_entries, np.int32),
            absent_sums=np.zeros(most_entries if len(self._truth.values) else 0),
            slots=np.zeros(n_classes, np.int64),
            candidates=np.zeros(n_classes, every_k.CANDIDATE),
            levels=np.zeros(k + 1, every_k.LEVEL),
            votes=np.zeros(k + n_classes, VOTE),
            means=np.zeros(len(rules.ks)),
        )


def _offsets(owners: Array, n_owners: int = 0) -> Array:
    return np.append(0, np.bincount(owners, minlength=n_owners).cumsum())

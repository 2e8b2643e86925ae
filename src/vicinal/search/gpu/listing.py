"""The pairs that a card lists for a batch, kept within a budget of host memory."""

import numpy as np

from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._runtime.arrays import Array

# Pairs of one batch, for each of the first few shards: a batch that uploads rows must be large enough to repay that.
_BUDGET, _FEW_SHARDS = 1 << 22, 8
# A list for the k nearest that is longer than 8 k by this much shows that float32 cannot tell its rows apart.
_EXCESS = 4096


def most_queries(k: int, n_shards: int) -> int:
    """For how many queries the k nearest of every shard fit the budget with ease."""
    return _budget(n_shards) // (n_shards * (2 * k + 8))


def _budget(n_shards: int) -> int:
    return _BUDGET * min(n_shards, _FEW_SHARDS)


class Listing:
    """Past the budget, it gives up the queries that are `crowded` by rows, and then those from `stop` on."""

    def __init__(self, count: int, k: int, n_shards: int) -> None:
        self.stop, self.crowded = count, np.zeros(count, bool)
        self._budget, self._is_by_query, self._total = _budget(n_shards), n_shards == 1, 0
        self._longest = min(self._budget // 2, 8 * k * n_shards + _EXCESS) if k else self._budget // 2
        self._parts = [(np.empty(0, np.int32), np.empty(0, np.int32))]
        self._is_cut = False

    def add(self, queries: Array, rows: Array) -> bool:
        """Take a shard's next pairs, which are sorted by query. Return whether later ones are still wanted."""
        self._keep(queries, rows)
        if self._total > self._budget:
            self._cut()
        return bool(queries[-1] < self.stop)

    def lists(self) -> tuple[Array, Array, Array]:
        """The queries that have all their pairs; and ends such that the i-th has rows[ends[i] : ends[i + 1]]."""
        queries, rows = self._joined()
        order, ends = sorted_by_key(queries, self.stop)
        whole = np.flatnonzero(~self.crowded[: self.stop])
        return whole, np.append(0, ends[whole + 1]), rows if self._is_by_query else rows[order]

    def _keep(self, queries: Array, rows: Array) -> None:
        if self._is_cut:
            is_wanted = (queries < self.stop) & ~self.crowded[queries]
            queries, rows = queries[is_wanted], rows[is_wanted]
        self._parts.append((queries, rows))
        self._total += len(rows)

    def _cut(self) -> None:
        """Half of the budget comes free. The first query is either kept or crowded, so a batch always gets on."""
        queries, rows = self._joined()
        sizes = np.bincount(queries, minlength=self.stop)
        self.crowded[: self.stop] |= (is_long := sizes > self._longest)
        self.stop = int(np.where(is_long, 0, sizes).cumsum().searchsorted(self._budget // 2, "right"))
        self._parts, self._total, self._is_cut = [], 0, True
        self._keep(queries, rows)

    def _joined(self) -> tuple[Array, Array]:
        queries, rows = map(np.concatenate, zip(*self._parts, strict=True))
        return queries, rows

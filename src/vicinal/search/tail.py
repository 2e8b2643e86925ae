"""The newest rows of a changed index, which are measured directly until laying them out pays."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.changes import append_near
from vicinal._kernels.search.distances import Distance, scratch_for
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal._runtime.growing import Growing
from vicinal.metrics import Metric
from vicinal.search.engine import entries_for, ranked

_NONE_REMOVED, _NO_RADII = np.empty(0, bool), np.empty(0)


def is_screened(metric: Metric) -> bool:
    """Whether the rows lie transposed, and many are tested at once. With more columns, reading them back is slow."""
    return type(metric.exact) is Distance and metric.cost <= 32


class Tail(NamedTuple):
    """Rows with consecutive numbers. Those that came after the last removal have no entry in `removed`."""

    first: int
    rows: Growing
    debt: list[float]  # one number, which searches raise; see `upkeep`
    n_rows: int = 0  # that remain
    removed: Array = _NONE_REMOVED

    @classmethod
    def empty(cls, first: int, width: int) -> "Tail":
        return cls(first, Growing(np.empty((0, width), np.float32)), [0.0])

    @property
    def stop(self) -> int:
        return self.first + len(self.rows.values)

    def extended(self, rows: Array, metric: Metric) -> "Tail":
        more = self.rows.extended(rows, "F" if is_screened(metric) else "C")
        return Tail(self.first, more, self.debt, self.n_rows + len(rows), self.removed)

    def holds(self, numbers: Array) -> Array:
        """For numbers from `first` up to `stop`."""
        return ~self._all_removed()[numbers - self.first]

    def without(self, numbers: Array) -> "Tail":
        removed = self._all_removed()
        removed[numbers - self.first] = True
        return Tail(self.first, self.rows, self.debt, self.n_rows - len(numbers), removed)

    def remaining_numbers(self) -> Array:
        return self.first + np.flatnonzero(~self._all_removed())

    def remaining_rows(self) -> Array:
        rows = self.rows.values
        return np.ascontiguousarray(rows[~self._all_removed()] if len(self.removed) else rows)

    def joined(
        self, found: Neighborhoods, metric: Metric, queries: Array, k: int, radii: Array | None
    ) -> Neighborhoods | None:
        """The lists with these rows among them, or None if a distance is so extreme that it takes a shard."""
        rows, count, transposed = self.rows.values, len(found.queries), is_screened(metric)
        assert rows.base is not None
        whole, extent = rows.base.T if transposed else rows.base, (transposed, len(rows), self.first)
        exact, radii = metric.exact_form(queries), _NO_RADII if radii is None else radii.copy()
        room, ends = len(found.rows) + count * (8 * k + 64), np.empty(count + 1, np.int64)
        line = np.empty((1, metric.width), rows.dtype)
        while True:
            listed, scratch = entries_for(room), scratch_for(metric.width + k)
            needed, are_ranked = append_near(
                metric.exact, whole, extent, self.removed, exact, k, radii, found[:], (ends, *listed), line, scratch
            )
            if are_ranked:
                size = ends[-1]
                return Neighborhoods(found.queries, ends, listed.distances[:size], listed.rows[:size])
            if needed <= room:
                return None if needed < 0 else ranked(found.queries, ends, listed, np.full(count, np.inf), k)
            room = 2 * needed

    def _all_removed(self) -> Array:
        return np.concatenate([self.removed, np.zeros(len(self.rows.values) - len(self.removed), bool)])

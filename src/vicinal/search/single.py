"""One query at a time, where making arrays would take longer than the search, so they are made once and kept."""

import abc

import numpy as np

from vicinal._kernels.search.distances import scratch_for
from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.ranking import RUN, Neighborhoods, rank
from vicinal._runtime.arrays import Array, frozen
from vicinal.search.engine import Engine, entries_for


class SingleSearch(abc.ABC):
    """The usual course of a search for the k nearest to one row. It gives up on anything unusual."""

    pairs: Pairs

    def __init__(self, engine: Engine, k: int, room: int) -> None:
        self.k, self._space, self._rows = k, engine.space, engine.rows
        self._measure = engine.measure
        self._point, self.slack = np.empty((1, engine.space.width), engine.space.dtype), np.empty(1)
        self.point, self.ends = frozen(self._point), np.zeros(2, np.int64)
        self._listed, self._scratch, self._marks = (
            entries_for(room),
            scratch_for(engine.rows.width),
            np.empty(2 * RUN, np.int32),
        )
        self._found, self._limit = (
            Neighborhoods(np.zeros(1, np.int64), np.zeros(2, np.int64), *entries_for(room)),
            np.empty(1),
        )

    @abc.abstractmethod
    def screen(self) -> bool:
        """Fill `pairs` and `ends` for `point`, and return whether that is all of them."""

    def is_proven(self, distance: float) -> bool:
        return True

    def answer(self, row: Array) -> Neighborhoods | None:
        metric, found = self._space.metric, self._found
        self._point[:], self.slack[:] = self._space.queries(row)
        if not self.screen():
            return None
        count, self._limit[0] = int(self.ends[1]), np.inf
        if count * metric.cost > 1 << 27 or self._measure(
            metric.exact, self._rows, metric.exact_form(row), self.pairs, count, self._listed, self._scratch
        ):
            return None
        rank(self.ends, self._listed, self._limit, self.k, found, self._marks)
        if not self.is_proven(float(self._limit[0])):
            return None
        # Copies, since a visitor may keep them.
        distances, rows = found.distances[: found.offsets[1]].copy(), found.rows[: found.offsets[1]].copy()
        return Neighborhoods(found.queries, found.offsets.copy(), distances, rows)

"""Adding and removing rows: an index holds one state at a time, and a change puts another in its place."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data import is_out_of_core
from vicinal._data.validation import as_rows
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import ProcessLock
from vicinal.metrics import Metric, make_metric, traits_of
from vicinal.search.engine import RowSource, Visitor
from vicinal.search.far import Far
from vicinal.search.fixed import Fixed
from vicinal.search.searchable import Searchable, whole_number
from vicinal.search.segment import Plan, Segment
from vicinal.search.tail import Tail
from vicinal.search.version import Version


def make_plan(metric: str, p: float, parameters: Mapping[str, Any], algorithm: str, expected_k: int) -> Plan:
    maker = functools.partial(make_metric, metric, p, parameters)
    return Plan(
        maker, traits_of(metric, p, parameters).depends_on_rows, algorithm, whole_number(expected_k, "expected_k")
    )


class Changing(Searchable):
    """Hands each search to the state that is current when it starts."""

    n_columns: int
    metric: str
    algorithm: str
    is_lent = False  # to an estimator, which keeps something for each row
    lock: ProcessLock  # held while the state is replaced
    _is_pinned = False
    _plan: Plan
    _state: Searchable

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self._state.n_rows

    @property
    def copies(self) -> Duplicates | None:  # type: ignore[override]
        return self._state.copies

    @property
    def row_numbers(self) -> Array:
        state = self._state
        return state.numbers() if isinstance(state, Version) else np.arange(state.n_rows)

    @property
    def next_number(self) -> int:
        state = self._state
        return state.tail.stop if isinstance(state, Version) else state.n_rows

    def add(self, X: ArrayLike) -> Array:
        """Add a copy of the rows of X, and return their numbers, which follow all that were ever given out.

        Examples
        --------
        >>> from vicinal import Index
        >>> Index([[0.0], [1.0]]).add([[5.0], [6.0]])
        array([2, 3])
        """
        self._check_not_lent()
        rows = as_rows(X, "X")
        with self.lock():
            new = self._version().with_rows(rows)
            stop = new.tail.stop
            numbers = np.arange(stop - len(rows), stop)
            self._state = new
        return numbers

    def remove(self, rows: ArrayLike) -> None:
        """Remove the rows with these numbers, in an array of any shape. The other rows keep theirs."""
        self._check_not_lent()
        with self.lock():
            self._state = self._version().without(rows)

    def extended(self, X: ArrayLike) -> Self:
        """Another index, with the rows of X too. The two share what they have in common."""
        return self._with(self._version().with_rows(as_rows(X, "X")))

    def query(self, Q: ArrayLike | None = None, k: int = 1) -> tuple[Array, Array]:
        return self._ready(Q, k).query(Q, k)

    def query_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> tuple[Array, Array, Array]:
        return self._ready(Q).query_radius(Q, radius)

    def count_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> Array:
        return self._ready(Q).count_radius(Q, radius)

    def visit_nearest(self, Q: ArrayLike | None, k: int, visit: Visitor) -> None:
        self._ready(Q, k, all_ties=True).visit_nearest(Q, k, visit)

    def visit_within(self, Q: ArrayLike | None, radius: ArrayLike, visit: Visitor, *, as_rows: bool = False) -> None:
        self._ready(Q).visit_within(Q, radius, visit, as_rows=as_rows)

    def snapshot(self, Q: ArrayLike | None, k: int) -> Self:
        """The present rows, laid out for a vote among the neighbours of Q once and for all, so its `copies` last."""
        state = self._ready(Q, k, all_ties=True)
        only = state.only_segment if isinstance(state, Version) else None
        pinned = self._with(
            Fixed(only.shard, self.n_jobs) if only and only.shard and only.numbers_are_places else state
        )
        pinned.is_lent = pinned._is_pinned = True
        return pinned

    def _queries(self, Q: ArrayLike | None) -> RowSource:
        return self._ready(Q)._queries(Q)

    def _search(
        self, queries: RowSource, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        self._ready(queries, k or 1, all_ties=True)._search(queries, visit, k, radii, counts)

    def _ready(self, Q: Any, k: int = 1, all_ties: bool = False) -> Searchable:
        state = self._state
        state.n_jobs = self.n_jobs
        if self._is_pinned or not isinstance(state, Version):
            return state
        search = (
            None if Q is None or is_out_of_core(Q) else _length(Q),
            min(whole_number(k, "k"), state.n_rows),
            all_ties,
        )
        if (first := state.upkeep_for(*search)) is None:
            return state
        with self.lock():
            if self._state is not state:  # another thread came first
                state = self._version()
                first = state.upkeep_for(*search)
            if first is not None:
                self._state = state = state.laid_out(first)
                self.algorithm = next(part.shard.algorithm for part in state.segments if part.shard)
        return state

    def _with(self, state: Searchable) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        other._state = state
        return other

    def _check_not_lent(self) -> None:
        if self.is_lent:
            raise ValueError("This index belongs to an estimator. Call its partial_fit, or change copy.copy(index)")

    def _contents(self) -> dict[str, Any]:
        """The rows as "X", and their numbers if the index has changed."""
        state = self._state
        if isinstance(state, Fixed):
            return {"X": state.shard.own_rows()[:]}
        if isinstance(state, Far):
            return {"X": state.rows}
        assert isinstance(state, Version)
        return {"X": state.rows(), "row_numbers": state.numbers(), "next_number": state.tail.stop}

    def _restore(self, X: Array, row_numbers: Array, next_number: int) -> None:
        """Take the `_contents` of a changed index, which may be too few rows to make a metric of."""
        numbers = np.array(row_numbers, np.int64)
        if numbers.shape != (len(X),) or (np.diff(numbers, prepend=-1, append=next_number) <= 0).any():
            raise ValueError("The row numbers must ascend, one for each row, and stay below the next number")
        segments = [Segment(numbers, as_rows(X, "X").copy())] if len(X) else []
        self._state = version = self._version_of(segments, int(next_number))
        self.metric = version.metric.name
        if segments and not self._plan.refits:
            self._ready(None)

    def _version(self) -> Version:
        state = self._state
        if isinstance(state, Version):
            state.n_jobs = self.n_jobs
            return state
        if isinstance(state, Far):
            rows = state.rows.whole("adding or removing rows")
            return self._version_of([Segment(np.arange(len(rows)), rows)], len(rows))
        assert isinstance(state, Fixed)
        return self._version_of([Segment(np.arange(state.n_rows), None, state.shard)], state.n_rows, state.shard.metric)

    def _version_of(self, segments: list[Segment], next_number: int, metric: Metric | None = None) -> Version:
        if self._plan.refits:  # it only checks new rows, since every search waits for a metric made of them all
            metric = Metric(self.metric, self.n_columns, factors=np.ones(self.n_columns))
        metric = metric or self._plan.make_metric(np.zeros((1, self.n_columns)))
        return Version(self._plan, metric, segments, Tail.empty(next_number, self.n_columns), self.n_jobs)


def _length(Q: Any) -> int:
    """What has none is refused by the search."""
    try:
        return int(Q.shape[0] if hasattr(Q, "shape") else len(Q))
    except (TypeError, IndexError):
        return 1

"""A memory-mapped file. Nothing of it is kept: each round of queries is one pass over it, a shard at a time."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from vicinal._far.rows import AnyRows, Builder, FarRows, Holding, Question, Result, even_spans, on_pieces
from vicinal._runtime.arrays import Array, as_rows, float_type
from vicinal._runtime.threads import run, thread_count

# A map with up to this many bytes of floats is treated as any other array.
SMALL_BYTES = 1 << 28
# The most in a shard, and in a round of queries.
SHARD_BYTES, _SHARD_ROWS, _ROUND_ENTRIES = 1 << 27, 1 << 21, 1 << 22


def is_large_map(values: Any) -> bool:
    if not isinstance(values, np.ndarray) or values.size <= SMALL_BYTES // 8:
        return False
    if values.flags.writeable or values.ndim != 2 or values.dtype.kind not in "biuf" or np.ma.isMaskedArray(values):
        return False
    owner: Any = values
    while owner is not None and not isinstance(owner, mmap.mmap):
        # joblib maps what it hands to its workers. That fitted in memory, and the file will soon be gone.
        if "joblib_memmapping_folder" in str(getattr(owner, "filename", "")):
            return False
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owner is not None and values.size * float_type(values.dtype).itemsize > SMALL_BYTES


class MappedRows(FarRows):
    def __init__(self, array: Array, numbers: Array | None, steps: tuple[Callable[[Array], Array], ...]) -> None:
        """The rows of `array` that have these numbers, or all, after each of the steps."""
        self._array, self._numbers, self._steps = array, numbers, steps
        example = self._converted(np.zeros((1, array.shape[1]), array.dtype))
        self.shape, self.dtype = (len(array if numbers is None else numbers), example.shape[1]), example.dtype

    def __getitem__(self, chosen: slice | Array) -> Self:
        if self._numbers is not None:
            return type(self)(self._array, self._numbers[chosen], self._steps)
        if isinstance(chosen, slice):
            return type(self)(self._array[chosen], None, self._steps)
        return type(self)(self._array, np.flatnonzero(chosen) if chosen.dtype == bool else chosen, self._steps)

    def whole(self, purpose: str) -> Array:
        return self.read()

    def read(self) -> Array:
        return self._converted(self._array if self._numbers is None else self._array[self._numbers])

    def _converted(self, stored: Array) -> Array:
        rows = np.require(stored, float_type(stored.dtype), ["C", "A"])
        for step in self._steps:
            rows = as_rows(step(rows), "X")
        return rows

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(self._array, self._numbers, (*self._steps, function))

    def each(self, function: Callable[..., Result], values: Array | None = None) -> Iterator[Result]:
        return on_pieces(function, self, 0, values)

    def hold(self, builder: Callable[[slice], Builder]) -> Holding:
        return _Passes(self, builder)

    def put_to(
        self, shard: Any, answer_size: int, pose: Callable[[slice], Question[Result]], n_jobs: int | None
    ) -> Iterator[tuple[slice, Result]]:
        return ((span, pose(span)(shard, block, None, n_jobs)) for span, block in _rounds(self, answer_size))


class _Passes(Holding):
    def __init__(self, rows: MappedRows, builder: Callable[[slice], Builder]) -> None:
        self._rows, self._builder = rows, builder
        self.spans = even_spans(len(rows), -(-len(rows) // min(_SHARD_ROWS, SHARD_BYTES // rows.row_bytes + 1)))

    def survey(self, look: Callable[[Any], Result], n_jobs: int | None) -> list[Result]:
        found: dict[int, Result] = {}
        run(lambda at: found.update({at: look(self._shard(at))}), range(len(self.spans)), _at_most_two(n_jobs))
        return [found[at] for at in range(len(self.spans))]

    def ask(
        self,
        queries: AnyRows,
        answer_size: int,
        pose: Callable[[int, slice], Question[Result]],
        join: Callable[[Sequence[Result]], Result],
        n_jobs: int | None,
    ) -> Iterator[tuple[slice, Result]]:
        if isinstance(queries, FarRows) and not isinstance(queries, MappedRows):
            raise TypeError(
                "Dask queries cannot search a memory-mapped file, which the workers may not see. "
                "Fit on a Dask array of the file, or pass the queries as a NumPy array."
            )
        for span, block in _rounds(queries, answer_size):
            answer = pose(0, span)(self._shard(0), block, None, n_jobs)
            for at in range(1, len(self.spans)):
                answer = join([answer, pose(at, span)(self._shard(at), block, answer, n_jobs)])
            yield span, answer

    def _shard(self, at: int) -> Any:
        return self._builder(self.spans[at])(self._rows[self.spans[at]].read(), False)


def _at_most_two(n_jobs: int | None) -> int:
    """Each thread holds a shard, so more of them would take more memory."""
    return min(2, thread_count(n_jobs))


def _rounds(queries: AnyRows, answer_size: int) -> Iterator[tuple[slice, Array]]:
    size = min(_ROUND_ENTRIES // answer_size, SHARD_BYTES // (queries.shape[1] * queries.dtype.itemsize)) + 1
    return ((span, np.asarray(queries[span])) for span in even_spans(len(queries), -(-len(queries) // size)))

"""A memory-mapped file. Each round of queries is one pass over its shards, which are laid out anew unless kept."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from vicinal._far.footprint import allocated, owners
from vicinal._far.rows import AnyRows, Builder, FarRows, Holding, Question, Result, even_spans, on_pieces
from vicinal._runtime.arrays import Array, as_rows, float_type
from vicinal._runtime.threads import run, thread_count

# A map with up to this many bytes of floats is treated as any other array.
SMALL_BYTES = 1 << 28
# The most in a shard, and in a round of queries.
SHARD_BYTES, _SHARD_ROWS, _ROUND_ENTRIES = 1 << 27, 1 << 21, 1 << 22
# The shards that are kept between rounds take at most so many bytes, and this share of the rows' size.
_KEPT_BYTES, _KEPT_SHARE = 640 * 10**6, 1 / 8


def is_large_map(values: Any) -> bool:
    if not isinstance(values, np.ndarray) or values.size <= SMALL_BYTES // 8:
        return False
    if values.flags.writeable or values.ndim != 2 or values.dtype.kind not in "biuf" or np.ma.isMaskedArray(values):
        return False
    *views, owner = owners(values)
    # joblib maps what it hands to its workers. That fitted in memory, and the file will soon be gone.
    if any("joblib_memmapping_folder" in str(getattr(view, "filename", "")) for view in views):
        return False
    return isinstance(owner, mmap.mmap) and values.size * float_type(values.dtype).itemsize > SMALL_BYTES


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
    """A scan borrows its rows from the file, so its shard can be small. The first shards are kept, as many as fit."""

    def __init__(self, rows: MappedRows, builder: Callable[[slice], Builder]) -> None:
        self._rows, self._builder = rows, builder
        self.spans = even_spans(len(rows), -(-len(rows) // min(_SHARD_ROWS, SHARD_BYTES // rows.row_bytes + 1)))
        self._kept: dict[int, tuple[Any, int]] = {}
        for at in range(len(self.spans)):
            if not self._keep(at, self._built(at, lasting=True)):
                break

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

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
            answer = self._answer(0, pose(0, span), block, None, n_jobs)
            for at in range(1, len(self.spans)):
                answer = join([answer, self._answer(at, pose(at, span), block, answer, n_jobs)])
            yield span, answer

    def _answer(
        self, at: int, question: Question[Result], block: Array, so_far: Result | None, n_jobs: int | None
    ) -> Result:
        answer = question(self._shard(at), block, so_far, n_jobs)
        if kept := self._kept.get(at):  # a search may have added to its layout
            self._keep(at, kept[0])
        return answer

    def _shard(self, at: int) -> Any:
        kept = self._kept.get(at)
        return kept[0] if kept else self._built(at, lasting=False)

    def _built(self, at: int, lasting: bool) -> Any:
        return self._builder(self.spans[at])(self._rows[self.spans[at]].read(), lasting)

    def _keep(self, at: int, shard: Any) -> bool:
        """Keep a shard if it fits beside the others, or else let it go."""
        self._kept[at] = shard, allocated(shard)
        room = min(_KEPT_BYTES, _KEPT_SHARE * len(self._rows) * self._rows.row_bytes)
        if sum(size for _, size in list(self._kept.values())) > room:
            self._kept.pop(at, None)
        return at in self._kept


def _at_most_two(n_jobs: int | None) -> int:
    """Each thread holds a shard, so more of them would take more memory."""
    return min(2, thread_count(n_jobs))


def _rounds(queries: AnyRows, answer_size: int) -> Iterator[tuple[slice, Array]]:
    size = min(_ROUND_ENTRIES // answer_size, SHARD_BYTES // (queries.shape[1] * queries.dtype.itemsize)) + 1
    return ((span, np.asarray(queries[span])) for span in even_spans(len(queries), -(-len(queries) // size)))

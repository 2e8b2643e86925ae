"""One interface for rows in an array, in a file or on Dask, and for the shards that are made of them."""

import abc
import functools
import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from vicinal._data.compact import as_floats
from vicinal._data.validation import as_rows, column_extremes, float_type, largest_magnitude
from vicinal._runtime.arrays import Array, even_spans, spans
from vicinal._runtime.threads import run, thread_count

Result = TypeVar("Result")

# Sums over all rows add up pieces of this many in order, so that no bit of them depends on where the rows are.
PIECE = 8192
# The most in a block of queries, and in its answers.
_BLOCK_BYTES, _BLOCK_ENTRIES = 1 << 27, 1 << 22


class Builder(Protocol):
    def __call__(self, rows: Array, lasting: bool, /) -> Any:
        """Make a shard. One that is not `lasting` gets a single task."""


class Task(Protocol[Result]):
    def __call__(self, shard: Any, queries: Array, so_far: Result | None, n_jobs: int | None, /) -> Result:
        """One shard's answer. `so_far` may hold the joined answers of some others, to save work."""


class ShardStore(abc.ABC):
    """The shards of some rows. Their `spans` never change, not even by pickling."""

    spans: Sequence[slice]

    def check_source(self) -> None:  # noqa: B027
        """Raise if reading the rows again would silently give others than the shards hold."""

    @abc.abstractmethod
    def each(self, function: Callable[[Any], Result], n_jobs: int | None) -> list[Result]:
        """What a function returns for each shard."""

    @abc.abstractmethod
    def ask(
        self,
        queries: "AnyRows",
        answer_size: int,
        task_for: Callable[[int, slice], Task[Result]],
        join: Callable[[Sequence[Result]], Result],
        n_jobs: int | None,
    ) -> Iterator[tuple[slice, Result]]:
        """For each block of the queries, the joined answers of all shards to `task_for(shard's number, block)`.

        `answer_size` is about how many entries an answer has for each query.
        """


class Rows(abc.ABC):
    """A table of float32 or float64, typed as by `as_rows`. Only `read`, `take` and `whole` bring rows into memory.

    The methods that are written here serve any rows that this process can read.
    """

    ndim, in_memory, is_local = 2, False, True
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.whole("this call"), dtype, copy=copy or None)

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    @abc.abstractmethod
    def __getitem__(self, chosen: slice | Array) -> Self:
        """Some of the rows, by a slice, a mask or their numbers."""

    @abc.abstractmethod
    def read(self) -> Array:
        """The rows, for use during this call."""

    @abc.abstractmethod
    def map(self, function: Callable[[Array], Array]) -> "Rows":
        """What a function makes of the rows, perhaps only when they are read. It must treat each row by itself."""

    @abc.abstractmethod
    def shards(self, builder_for: Callable[[slice], Builder]) -> ShardStore:
        """Divide the rows into shards, each made by the builder for its span."""

    def whole(self, purpose: str) -> Array:
        """For a purpose that keeps all rows in memory: a file is copied, and a Dask array refuses."""
        rows = self.read()
        return rows if self.in_memory or allocated(rows) else rows.copy()

    def take(self, numbers: Array, /, axis: int = 0) -> Array:
        return self[numbers].read()

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the rows are known to differ from those that were given."""

    def each(self, function: Callable[..., Result], values: Array | None = None, first: int = 0) -> Iterator[Result]:
        """What a function returns for each `PIECE` of the rows, its span from `first`, and its part of any `values`."""
        for at in spans(len(self), PIECE):
            more = () if values is None else (values[at],)
            yield function(self[at].read(), slice(first + at.start, first + at.stop), *more)

    def broadcast(
        self, shard: Any, answer_size: int, task_for: Callable[[slice], Task[Result]], n_jobs: int | None
    ) -> Iterator[tuple[slice, Result]]:
        """As `ShardStore.ask`, with these rows as the queries and one shard that is in this process."""
        return ((span, task_for(span)(shard, block, None, n_jobs)) for span, block in _blocks(self, answer_size))

    def extremes(self, name: str = "X") -> Array:
        """The least and the greatest value of each column, as two rows of float64. NaN and infinity are refused."""

        def of_piece(piece: Array, span: slice) -> Array:
            ends = np.array(column_extremes(piece), np.float64)
            if not np.isfinite(ends).all():
                largest_magnitude(piece, name, span.start)
            return ends

        def widen(first: Array, second: Array) -> Array:
            return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])

        if "_extremes" not in vars(self):  # it costs a pass
            self._extremes = functools.reduce(widen, self.each(of_piece))
        return self._extremes


AnyRows = Array | Rows


class ArrayRows(Rows):
    """An array that has been through `as_rows`. It is not copied, and makes one shard."""

    in_memory = True

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, float_type(array.dtype)

    def __getitem__(self, chosen: slice | Array) -> Self:
        return type(self)(np.ascontiguousarray(self.array[chosen]))

    def read(self) -> Array:
        return as_floats(self.array)

    def take(self, numbers: Array, /, axis: int = 0) -> Array:
        return as_floats(self.array.take(numbers, axis=0))  # several times quicker than indexing

    def each(self, function: Callable[..., Result], values: Array | None = None, first: int = 0) -> Iterator[Result]:
        if 0 < (count := self.shape[0]) <= PIECE:  # cutting out a piece would take as long as most functions
            return iter([function(self.read(), slice(first, first + count), *([] if values is None else [values]))])
        return super().each(function, values, first)

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(as_rows(function(self.read()), "X"))

    def shards(self, builder_for: Callable[[slice], Builder]) -> ShardStore:
        return LocalShards(self, builder_for, [slice(0, len(self))], math.inf)


class LocalShards(ShardStore):
    """The first shards are kept, as many as fit in `room` bytes. Each block of queries has the others built anew."""

    def __init__(self, rows: Rows, builder_for: Callable[[slice], Builder], spans: list[slice], room: float) -> None:
        self._rows, self._builder_for, self.spans, self._room = rows, builder_for, spans, room
        self._kept: dict[int, tuple[Any, int]] = {}
        for at in range(len(spans)):
            if not self._keep(at, self._built(at, lasting=True)):
                break

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def each(self, function: Callable[[Any], Result], n_jobs: int | None) -> list[Result]:
        found: dict[int, Result] = {}
        threads = min(2, thread_count(n_jobs))  # each holds a shard, so more of them would take more memory
        run(lambda at: found.update({at: function(self._shard(at))}), range(len(self.spans)), threads)
        return [found[at] for at in range(len(self.spans))]

    def ask(
        self,
        queries: AnyRows,
        answer_size: int,
        task_for: Callable[[int, slice], Task[Result]],
        join: Callable[[Sequence[Result]], Result],
        n_jobs: int | None,
    ) -> Iterator[tuple[slice, Result]]:
        if isinstance(queries, Rows) and not queries.is_local:
            raise TypeError(
                "Dask queries cannot search a memory-mapped file, which the workers may not see. "
                "Fit on a Dask array of the file, or pass the queries as a NumPy array."
            )
        for span, block in _blocks(queries, answer_size):
            answer = self._answer(0, task_for(0, span), block, None, n_jobs)
            for at in range(1, len(self.spans)):
                answer = join([answer, self._answer(at, task_for(at, span), block, answer, n_jobs)])
            self._rows.check_unchanged()  # during the pass
            yield span, answer

    def _answer(self, at: int, task: Task[Result], block: Array, so_far: Result | None, n_jobs: int | None) -> Result:
        answer = task(self._shard(at), block, so_far, n_jobs)
        if kept := self._kept.get(at):  # a search may have added to its layout
            self._keep(at, kept[0])
        return answer

    def _shard(self, at: int) -> Any:
        if not (kept := self._kept.get(at)):
            return self._built(at, lasting=False)
        self._rows.check_unchanged()  # a kept shard may borrow its rows
        return kept[0]

    def _built(self, at: int, lasting: bool) -> Any:
        return self._builder_for(self.spans[at])(self._rows[self.spans[at]].read(), lasting)

    def _keep(self, at: int, shard: Any) -> bool:
        """Keep a shard if it fits beside the others, or else let it go."""
        self._kept[at] = shard, allocated(shard)
        if sum(size for _, size in list(self._kept.values())) > self._room:
            self._kept.pop(at, None)
        return at in self._kept


def _blocks(queries: AnyRows, answer_size: int) -> Iterator[tuple[slice, Array]]:
    size = min(_BLOCK_ENTRIES // answer_size, _BLOCK_BYTES // (queries.shape[1] * queries.dtype.itemsize)) + 1
    for span in even_spans(len(queries), -(-len(queries) // size)):
        yield span, queries[span].read() if isinstance(queries, Rows) else queries[span]


def owners(array: Any) -> Iterator[Any]:
    """The array, what it is a view of, and so on."""
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def allocated(value: Any) -> int:
    """The bytes of all arrays within one of our objects. A view counts as its whole base, and a map as nothing."""
    sizes, seen, waiting = dict[int, int](), set[int](), [value]
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, np.ndarray):
            chain = list(owners(each))
            base = next(owner for owner in reversed(chain) if isinstance(owner, np.ndarray))
            sizes[id(base)] = 0 if isinstance(chain[-1], mmap.mmap) else base.nbytes
        elif isinstance(each, tuple | list):
            waiting += each
        elif isinstance(each, dict):
            waiting += each.values()
        elif type(each).__module__.startswith("vicinal."):
            waiting += getattr(each, "__dict__", {}).values()
    return sum(sizes.values())

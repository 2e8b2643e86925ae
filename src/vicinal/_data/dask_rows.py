"""A Dask array as rows."""

import functools
import itertools
import operator
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from dask import delayed

from vicinal._data import cluster
from vicinal._data.allocator import keeping_freed_memory
from vicinal._data.rows import PIECE, AnyRows, ArrayRows, Builder, Result, Rows, ShardStore, Task, allocated
from vicinal._data.sampling import sample_of
from vicinal._data.validation import as_rows, dask_refusal, float_type, is_real, refuse_rounding
from vicinal._runtime.arrays import Array, even_spans, round_up, spans
from vicinal._runtime.threads import alone

# The most in a shard, and in a block of queries or of rows that are only passed over.
SHARD_BYTES, _BLOCK_BYTES, _BLOCK_ENTRIES = 1 << 28, 1 << 26, 1 << 19
# Blocks that each thread has in hand at a time.
_WINDOW = 8
# Answers that one task joins.
_FAN_IN = 8
# Giving each thread a block of its own pays from so many queries in a block, and up to so many tasks in all.
_LEAST_LED, _MOST_LED_TASKS = 256, 1024


class DaskRows(Rows):
    is_local = False

    def __init__(self, source: da.Array, *steps: Callable[[da.Array], da.Array]) -> None:
        self.source, self._steps = source, steps
        array = self._graph()
        self.shape, self.dtype = array.shape, array.dtype

    @classmethod
    def of(cls, values: Any, name: str) -> Self:
        if not isinstance(values, da.Array):
            raise TypeError(
                f"{name} is a {type(values).__name__} on Dask, but only a Dask array is supported; "
                f"for a frame, pass {name}.to_dask_array(lengths=True)"
            )
        if values.ndim != 2:
            raise ValueError(f"{name} must be a 2-D array, but its shape is {values.shape}")
        if not is_real(values.dtype):
            raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
        array = values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values
        if not array.size:
            raise ValueError(f"{name} is empty: its shape is {array.shape}")
        return cls(array, functools.partial(_converted, name))

    def __getitem__(self, chosen: slice | Array) -> Self:
        if isinstance(chosen, np.ndarray) and chosen.dtype != bool and len(chosen) == len(self):
            chosen = slice(None) if (chosen == np.arange(len(self))).all() else chosen
        return type(self)(self.source, *self._steps, operator.itemgetter(chosen))

    def whole(self, purpose: str) -> Array:
        raise dask_refusal("X", purpose)

    def read(self) -> Array:
        return np.ascontiguousarray(self._graph().compute())

    def _graph(self) -> da.Array:
        """With new names: each graph is fused in its own way, and a scheduler must not meet two tasks of one name."""
        return functools.reduce(lambda array, step: step(array), self._steps, self.source)

    def map(self, function: Callable[[Array], Array]) -> Self:
        example = function(np.zeros((1, self.shape[1]), self.dtype))
        return type(self)(self.source, *self._steps, functools.partial(_mapped, function, example))

    def blocks(self, parts: Sequence[slice]) -> list[Any]:
        """A delayed array for each of some slices that cover the rows."""
        lengths = tuple(part.stop - part.start for part in parts)
        return list(self._graph().rechunk((lengths, self.shape[1]), method="tasks").to_delayed().ravel())

    def each(self, function: Callable[..., Result], values: Array | None = None, first: int = 0) -> Iterator[Result]:
        threads = sum(cluster.threads_by_worker().values())
        size = round_up(min(_BLOCK_BYTES // self.row_bytes + 1, -(-len(self) // threads)), PIECE)
        parts = list(spans(len(self), size))
        tasks = [
            _task(_on_pieces, function, first + part.start, None if values is None else values[part])(block)
            for part, block in zip(parts, self.blocks(parts), strict=True)
        ]
        for window in spans(len(tasks), _WINDOW * threads):
            yield from itertools.chain.from_iterable(cluster.compute(tasks[window]))

    @functools.cached_property
    def shard_spans(self) -> list[slice]:
        """As few equal shards as give each worker the same number, whatever the chunks."""
        least = -(-len(self) * self.row_bytes // SHARD_BYTES)
        return even_spans(len(self), round_up(least, len(cluster.threads_by_worker())))

    def shards(self, builder_for: Callable[[slice], Builder]) -> ShardStore:
        return _OnWorkers(self, builder_for)

    def broadcast(
        self, shard: Any, answer_size: int, task_for: Callable[[slice], Task[Result]], n_jobs: int | None
    ) -> Iterator[tuple[slice, Result]]:
        threads, shared = sum(cluster.threads_by_worker().values()), cluster.shared(shard)
        parts, blocks = _query_blocks(self, answer_size, threads)
        for window in spans(len(parts), _WINDOW * threads):
            pairs = zip(parts[window], blocks[window], strict=True)
            tasks = [_task(_answer, task_for(part), None)(shared, block) for part, block in pairs]
            yield from zip(parts[window], cluster.compute(tasks), strict=True)


class _OnWorkers(ShardStore):
    def __init__(self, rows: DaskRows, builder_for: Callable[[slice], Builder]) -> None:
        self._rows, self._builder_for, self.spans = rows, builder_for, rows.shard_spans
        self._placed: cluster.Placed | None = None
        self._digests = self._shards().compute(lambda at, beside: beside(at, _task(_digest_of)), range(len(self.spans)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_placed": None}

    def _shards(self) -> cluster.Placed:
        """They are built again for another scheduler."""
        if self._placed is None or not self._placed.is_current():
            cluster.check_reachable(self._rows.source)
            pairs = zip(self.spans, self._rows.blocks(self.spans), strict=True)
            self._placed = cluster.Placed([_task(_build, self._builder_for(span))(block) for span, block in pairs])
        return self._placed

    def check_source(self) -> None:
        for digests in zip(
            cluster.compute([_task(_digest)(block) for block in self._rows.blocks(self.spans)]),
            self._digests,
            strict=True,
        ):
            _check_alike(*digests)

    def each(self, function: Callable[[Any], Result], n_jobs: int | None) -> list[Result]:
        return self._shards().compute(lambda at, beside: beside(at, _task(_apply, function)), range(len(self.spans)))

    def ask(
        self,
        queries: AnyRows,
        answer_size: int,
        task_for: Callable[[int, slice], Task[Result]],
        join: Callable[[Sequence[Result]], Result],
        n_jobs: int | None,
    ) -> Iterator[tuple[slice, Result]]:
        placed, threads, n_shards = self._shards(), cluster.threads_by_worker().values(), len(self.spans)
        # If every thread can start on a block of its own, one shard answers first, and its answer bounds the others'.
        is_led = len(queries) >= _LEAST_LED * sum(threads) and n_shards * sum(threads) <= _MOST_LED_TASKS
        parts, blocks = _query_blocks(queries, answer_size, sum(threads) if is_led else -(-sum(threads) // n_shards))

        def graph(number: int, beside: cluster.Beside) -> Any:
            block = blocks[number] if isinstance(queries, DaskRows) else cluster.literal(np.asarray(blocks[number]))
            leader = number % len(threads) * n_shards // len(threads)
            first = beside(leader, _task(_answer, task_for(leader, parts[number]), self._digests[leader]), block)
            answers = [
                first
                if at == leader
                else beside(
                    at, _task(_answer, task_for(at, parts[number]), self._digests[at]), block, first if is_led else None
                )
                for at in range(n_shards)
            ]
            while len(answers) > 1:
                answers = [_task(join)(answers[some]) for some in spans(len(answers), _FAN_IN)]
            return answers[0]

        for window in spans(len(parts), _WINDOW * sum(threads) if is_led else _WINDOW * max(threads)):
            yield from zip(parts[window], placed.compute(graph, range(len(parts))[window]), strict=True)


def _query_blocks(queries: AnyRows, answer_size: int, multiple: int) -> tuple[list[slice], list[Any]]:
    """A multiple of so many blocks, which are delayed if the queries are on Dask."""
    size = min(_BLOCK_ENTRIES // answer_size, _BLOCK_BYTES // (queries.shape[1] * queries.dtype.itemsize)) + 1
    parts = even_spans(len(queries), round_up(-(-len(queries) // size), multiple))
    return parts, queries.blocks(parts) if isinstance(queries, DaskRows) else [queries[part] for part in parts]


def _converted(name: str, array: da.Array) -> da.Array:
    dtype = float_type(array.dtype)
    convert = functools.partial(_on_block, functools.partial(_as_floats, name=name, dtype=dtype), None, dtype)
    return array.map_blocks(convert, name=f"rows-{uuid.uuid4().hex}", meta=np.empty((0, 0), dtype))


def _mapped(function: Callable[[Array], Array], example: Array, array: da.Array) -> da.Array:
    apply, whole = functools.partial(_on_block, function, example.shape[1], example.dtype), array.rechunk({1: -1})
    return whole.map_blocks(apply, chunks=(whole.chunks[0], example.shape[1:]), meta=example[:0])


def _as_floats(block: Any, name: str, dtype: np.dtype[Any]) -> Array:
    rows = as_rows(block, name)
    refuse_rounding(np.asarray(block), name)
    if rows.itemsize > dtype.itemsize:
        raise ValueError(f"A chunk of {name} holds {block.dtype}, which the dtype of the Dask array would round")
    return rows.astype(dtype, copy=False)


def _on_block(function: Callable[[Array], Array], width: int | None, dtype: np.dtype[Any], block: Any) -> Array:
    if 0 in block.shape:
        return np.empty((block.shape[0], width or block.shape[1]), dtype)
    return function(block if width is None else as_rows(block, "X"))


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask would look inside arguments that are not bound, and rebuild those that are tuples."""
    return delayed(functools.partial(function, *arguments), pure=False)


def _on_pieces(function: Callable[..., Result], first: int, values: Array | None, block: Array) -> list[Result]:
    return list(ArrayRows(as_rows(block, "X")).each(function, values, first))


def _digest(block: Array) -> int:
    """It takes one quick pass, and notices a change to any one value and almost any new order."""
    rows = as_rows(block, "X")
    return zlib.crc32(sample_of(rows, 64).tobytes(), int(rows.view(np.uint32).sum(dtype=np.uint32)))


def _digest_of(shard: cluster.Packed) -> int | None:
    return shard.digest


def _check_alike(digest: int | None, expected: int | None) -> None:
    if digest != expected:
        raise ValueError("The source of the Dask array gives other rows than it did at the fit. Fit again")


def _build(builder: Builder, block: Array) -> cluster.Packed:
    rows = as_rows(block, "X")
    with alone(), keeping_freed_memory():  # a shard may borrow its rows, and a mapped file could change under it
        return cluster.Packed(builder(rows if allocated(rows) else rows.copy(), True), _digest(rows))


def _apply(function: Callable[[Any], Result], shard: cluster.Packed) -> Result:
    with alone():
        return function(shard.open())


def _answer(
    task: Task[Result], digest: int | None, shard: cluster.Packed, block: Array, so_far: Result | None = None
) -> Result:
    _check_alike(shard.digest, digest)  # it may have been built again
    with alone(), keeping_freed_memory():
        return task(shard.open(), as_rows(block, "Q"), so_far, 1)

"""What can be done with rows that are not in memory, and the same for rows that are."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from vicinal._runtime.arrays import Array, column_extremes, largest_magnitude, spans

Result = TypeVar("Result")

# Sums over all rows add up pieces of this many in order, so that no bit of them depends on where the rows are.
PIECE = 8192


class Builder(Protocol):
    def __call__(self, rows: Array, lasting: bool, /) -> Any:
        """Make a shard. One that is not `lasting` gets a single question."""


class Question(Protocol[Result]):
    def __call__(self, shard: Any, queries: Array, so_far: Result | None, n_jobs: int | None, /) -> Result:
        """One shard's answer. `so_far` may hold the joined answers of some others, to save work."""


class Holding(abc.ABC):
    """The shards of some rows. Their `spans` never change, not even by pickling."""

    spans: Sequence[slice]

    @abc.abstractmethod
    def survey(self, look: Callable[[Any], Result], n_jobs: int | None) -> list[Result]:
        """What `look` returns for each shard."""

    @abc.abstractmethod
    def ask(
        self,
        queries: "AnyRows",
        answer_size: int,
        pose: Callable[[int, slice], Question[Result]],
        join: Callable[[Sequence[Result]], Result],
        n_jobs: int | None,
    ) -> Iterator[tuple[slice, Result]]:
        """For each block of the queries, the joined answers of all shards to `pose(shard's number, block)`.

        `answer_size` is about how many entries an answer has for each query.
        """


class FarRows(abc.ABC):
    """A table of float32 or float64, typed as by `as_rows`. Only `read` and `take` bring rows here."""

    ndim = 2
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    @abc.abstractmethod
    def __getitem__(self, chosen: slice | Array) -> Self:
        """Some of the rows, by a slice, a mask or their numbers."""

    @abc.abstractmethod
    def whole(self, purpose: str) -> Array:
        """For a purpose that needs all rows in memory: a file is read, and a Dask array refuses."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.whole("this call"), dtype, copy=copy or None)

    @abc.abstractmethod
    def read(self) -> Array: ...

    def take(self, numbers: Array, /, axis: int = 0) -> Array:
        return self[numbers].read()

    @abc.abstractmethod
    def map(self, function: Callable[[Array], Array]) -> Self:
        """What a function makes of the rows whenever they are read. It must treat each row by itself."""

    @abc.abstractmethod
    def each(self, function: Callable[..., Result], values: Array | None = None) -> Iterator[Result]:
        """What a function returns for each `PIECE` of the rows, its span, and its part of `values` if there are any."""

    @abc.abstractmethod
    def hold(self, builder: Callable[[slice], Builder]) -> Holding:
        """Divide the rows into shards, each made by the builder for its span."""

    @abc.abstractmethod
    def put_to(
        self, shard: Any, answer_size: int, pose: Callable[[slice], Question[Result]], n_jobs: int | None
    ) -> Iterator[tuple[slice, Result]]:
        """As `Holding.ask`, with these rows as the queries and one shard that is in this process."""

    def extremes(self, name: str) -> Array:
        """See the function of this name. It costs one pass, the first time."""
        if "_extremes" not in vars(self):
            self._extremes = _extremes(self, name)
        return self._extremes


AnyRows = Array | FarRows


def each_piece(rows: AnyRows, function: Callable[[Array, slice], Result]) -> Iterator[Result]:
    if isinstance(rows, FarRows):
        return rows.each(function)
    return on_pieces(function, rows, 0, None)


def on_pieces(function: Callable[..., Result], rows: AnyRows, first: int, values: Array | None) -> Iterator[Result]:
    """`FarRows.each` in this process, for rows that are numbered from `first`."""
    for at in spans(len(rows), PIECE):
        more = () if values is None else (values[at],)
        yield function(gathered(rows[at]), slice(first + at.start, first + at.stop), *more)


def map_rows(rows: AnyRows, function: Callable[[Array], Array]) -> AnyRows:
    return rows.map(function) if isinstance(rows, FarRows) else function(rows)


def gathered(rows: AnyRows) -> Array:
    """For a few rows, such as a sample."""
    return rows.read() if isinstance(rows, FarRows) else rows


def whole(rows: AnyRows, purpose: str) -> Array:
    return rows.whole(purpose) if isinstance(rows, FarRows) else rows


def extremes(rows: AnyRows, name: str = "X") -> Array:
    """The least and the greatest value of each column, as two rows of float64. NaN and infinity are refused."""
    return rows.extremes(name) if isinstance(rows, FarRows) else _extremes(rows, name)


def _extremes(rows: AnyRows, name: str) -> Array:
    def of_piece(piece: Array, span: slice) -> Array:
        largest_magnitude(piece, name, span.start)
        return np.array(column_extremes(piece), np.float64)

    def widen(first: Array, second: Array) -> Array:
        return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])

    return functools.reduce(widen, each_piece(rows, of_piece))


def even_spans(count: int, parts: int) -> list[slice]:
    """At most `parts` slices of nearly equal length, none of them empty."""
    return list(spans(count, -(-count // parts)))

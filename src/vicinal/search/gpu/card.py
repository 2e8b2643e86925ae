"""An engine's rows on a card: in shards if they are too many for it, each in the codes that suit it."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from vicinal._data.compact import as_floats, widened
from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.locks import ProcessLock
from vicinal._runtime.threads import checkpoint
from vicinal.search.gpu import devices
from vicinal.search.gpu.listing import Listing
from vicinal.search.gpu.tiling import BYTES, HALVES, Coding, group_size, margins_for, padded_width
from vicinal.search.space import Space

if TYPE_CHECKING:
    from vicinal.search.gpu.screen import Screen

Result = TypeVar("Result")

# Of the card's free memory, what the first layout may use, and each one after it has run out.
_SHARES = (1, 1 / 2, 1 / 8)
# Scores in one batch. A typical batch takes 6 bytes for each.
_ROOM = 1 << 30
# Where not all rows fit, this many shards do. The last place is for those that pass through.
_PLACES = 4
_SMALLEST_SHARD, _MOST_SHARDS = 128, 1024
# Coordinates that are made and uploaded at a time.
_UPLOAD = 1 << 24
_PROBES = 32
# Costs for one row, in units of its 8-bit product with a query: of reading its code again, of measuring it on the host,
# and of leaving it to the CPU's scan. They follow from an H100's rates of products and of memory.
_REREADING, _LISTING, _SCANNING = 300, 25_000, 150

# One thread at a time uses a card, so that workspaces do not add up.
_turns: dict[str, ProcessLock] = {}


class Capacity(NamedTuple):
    n_shards: int
    n_passing: int  # rows that are uploaded anew for each batch
    bound: float  # queries' coordinates beyond this are clamped
    batch_size: int


class _Shard(NamedTuple):
    span: slice
    coding: Coding
    bound: float
    screen: "Screen | None"  # if it stays on the card


class Card:
    """Rows go up when they are first needed. Methods return None if the search is better left to the CPU."""

    def __init__(self, device: str, space: Space, rows: Array, expected_k: int) -> None:
        self._gpu, self._space, self._rows, self._k = devices.opened(device), space, rows, expected_k
        self._turn = _turns.setdefault(str(self._gpu.device), ProcessLock())
        self._shards: list[_Shard] = []
        self._room = _ROOM
        self._is_futile = False  # no codes rule out enough rows to beat the CPU

    def capacity(self, k: int, n_jobs: int | None) -> Capacity | None:
        def read() -> Capacity:
            shards, first = self._shards, self._shards[0].screen
            assert first is not None
            passing = sum(each.span.stop - each.span.start for each in shards if each.screen is None)
            return Capacity(len(shards), passing, max(each.bound for each in shards), first.batch_size(k))

        return self._attempt(read, n_jobs)

    def listed(self, points: Array, k: int, margins: Array, n_jobs: int | None) -> Listing | None:
        """The pairs of all shards; see `Screen.pairs`."""

        def search() -> Listing:
            listing = Listing(len(points), k, len(self._shards))
            for shard in self._shards:
                for queries, rows in self._pairs(shard, points[: listing.stop], k, margins[: listing.stop], n_jobs):
                    checkpoint()
                    if not listing.add(queries, rows + shard.span.start):
                        break
            return listing

        return self._attempt(search, n_jobs)

    def _attempt(self, work: Callable[[], Result], n_jobs: int | None) -> Result | None:
        with self._turn():
            for share in _SHARES:
                checkpoint()
                try:
                    with self._gpu.selected():
                        if not self._shards and not self._is_futile:
                            self._lay_out(int(share * self._gpu.free_bytes()), n_jobs)
                        return None if self._is_futile else work()
                except MemoryError:
                    self._shards = []
        warnings.warn(f"{self._gpu.device} has too little free memory, so this search runs on the CPU", stacklevel=2)
        return None

    def _lay_out(self, free: int, n_jobs: int | None) -> None:
        """A quarter of the memory is left for the workspace."""
        size, width = len(self._rows), self._space.width
        self._room = min(_ROOM, free // 64)
        fitting = (free - 16 * self._room) // (4 * width + HALVES.itemsize * padded_width(width) + 96)
        length = size if size <= fitting else fitting // _PLACES
        if length < min(size, max(_SMALLEST_SHARD, size / _MOST_SHARDS)):
            raise MemoryError
        tried = [self._tried(span, at < _PLACES - 1, n_jobs) for at, span in enumerate(spans(size, length))]
        self._is_futile = sum(cost * (shard.span.stop - shard.span.start) for shard, cost in tried) > _SCANNING * size
        self._shards = [] if self._is_futile else [shard for shard, _ in tried]

    def _tried(self, span: slice, stays: bool, n_jobs: int | None) -> tuple[_Shard, float]:
        """A shard in the codes under which a sample of its own rows is searched quickest, and the cost of that."""
        points = self._uploaded(span, n_jobs)
        probes, slack = self._space.queries(as_floats(sample_of(self._rows[span], _PROBES)))
        margins, costs = np.where(slack < self._space.ceiling, margins_for(slack), 0), dict[Coding, float]()
        for coding in (BYTES, HALVES):
            if min(costs.values(), default=math.inf) > coding.itemsize:  # or else its products alone cost more
                coded = None  # the memory has room for one set of codes
                coded = self._screen(points, coding)
                costs[coding] = _cost(coded, probes, min(self._k + 1, len(points)), margins)
        assert coded is not None
        if (best := min(costs, key=costs.__getitem__)) != coded.coding:
            del coded
            coded = self._screen(points, best)
        return _Shard(span, best, best.limit * coded.step, coded if stays else None), costs[best]

    def _pairs(
        self, shard: _Shard, points: Array, k: int, margins: Array, n_jobs: int | None
    ) -> Iterator[tuple[Array, Array]]:
        coded = shard.screen or self._screen(self._uploaded(shard.span, n_jobs), shard.coding)
        return coded.pairs(points, min(k, coded.size), margins)

    def _uploaded(self, span: slice, n_jobs: int | None) -> Any:
        rows, space = self._rows[span], self._space
        pieces = ((at, space.all_points(widened(rows[at]), n_jobs)) for at in spans(len(rows), _UPLOAD // space.width))
        return self._gpu.uploaded(pieces, (len(rows), space.width))

    def _screen(self, points: Any, coding: Coding) -> "Screen":
        checkpoint()
        return self._gpu.screen(points, coding, group_size(len(points), self._space.width, self._k), self._room)


def _cost(coded: "Screen", probes: Array, k: int, margins: Array) -> float:
    """Of an average row to a query, without the k groups and rows that any search must read."""
    listed = sum(len(rows) for _, rows in coded.pairs(probes, k, margins)) / len(probes)
    reread = max(coded.groups_measured - k, 0) * coded.group
    return coded.coding.itemsize * (1 + _REREADING * reread / coded.size) + _LISTING * (listed - k) / coded.size

"""Adding and removing rows, and compaction. Each makes a new tuple of segments, oldest first, and a write buffer.

Changes build nothing. Instead each search books with a segment the time that it would have saved if that segment and
all later rows had been one shard, and they become one when that reaches the cost of building it. So builds
never cost more than searches have already lost, and an index that stops changing ends up as a fresh one.
"""

import math
from typing import Any

import numpy as np

from vicinal._data import AnyRows, Rows
from vicinal._data.validation import refuse_masked
from vicinal._runtime.arrays import Array
from vicinal.metrics import Metric
from vicinal.search.out_of_core import OutOfCore, build_shard
from vicinal.search.request import Options, Request
from vicinal.search.segment import (
    ENTRY,
    SHARD,
    Merged,
    Segment,
    WriteBuffer,
    build_cost,
    concatenated,
    remaining_numbers,
)
from vicinal.search.shard import MOST_ROWS, Shard, Unindexed, check_rows

Segments = tuple[Any, ...]  # the last is a WriteBuffer

# Nanoseconds: of starting a pass over rows that are not laid out, and of the longest that Ctrl-C should wait for.
_PASS, _LONGEST_PASS = 8_000, 2e8


def opened(shard: Shard, options: Options) -> Segments:
    """The segments of an index at its first change."""
    if isinstance(shard, OutOfCore) and not shard.rows.is_local:
        shard.rows.whole("adding or removing rows")
    return Segment(shard, range(shard.n_rows), options), _buffer(shard.n_rows, shard.metric.width, options)


def restored(rows: AnyRows, row_numbers: Any, next_number: int, options: Options, n_jobs: int | None) -> Segments:
    """Those of a changed index that was saved. It may have too few rows to take variances from."""
    numbers, buffer = np.array(row_numbers, np.int64), _buffer(int(next_number), rows.shape[1], options)
    if numbers.shape != (len(rows),) or (np.diff(numbers, prepend=-1, append=next_number) <= 0).any():
        raise ValueError("The row numbers must ascend, one for each row, and stay below the next number")
    if not len(rows):
        return (buffer,)
    if isinstance(rows, Rows) or not options.traits.depends_on_rows:
        return Segment(build_shard(rows, options, n_jobs), numbers, options), buffer
    return Segment(Unindexed(buffer.metric, rows.copy(), options), numbers, options), buffer


def added(segments: Segments, rows: Array, n_jobs: int | None) -> Segments:
    buffer = segments[-1]
    if rows.shape[1] != buffer.metric.width:
        raise ValueError(f"X has {rows.shape[1]} columns, but the index has {buffer.metric.width}")
    if sum([segment.n_rows for segment in segments]) + len(rows) > MOST_ROWS:
        raise ValueError(f"X would bring the index above the {MOST_ROWS:,} rows that it can hold")
    check_rows(buffer.metric, rows, "X", n_jobs)
    if isinstance(oldest := segments[0].shard, OutOfCore):
        oldest.rows.check_unchanged()
    return *segments[:-1], buffer.extended(rows)


def removed(segments: Segments, rows: Any) -> Segments:
    buffer, kept = segments[-1], list[Segment]()
    numbers = checked_numbers(rows, buffer.numbers.stop)
    for segment in segments:
        count = numbers.searchsorted(segment.numbers[-1] + 1) if segment.n_rows else 0
        if count:
            segment, numbers = segment.without(numbers[:count]), numbers[count:]
        # Once half of a segment's rows are gone, their memory goes too.
        if 0 < 2 * segment.n_rows < len(segment.numbers) and not isinstance(segment.shard, OutOfCore):
            segment = _gathered([segment], buffer)
        kept += [segment] if segment.n_rows else []
    if len(numbers):
        raise ValueError(f"Row {numbers[0]} has already been removed")
    if kept and kept[-1] is buffer:
        return *kept[:-1], buffer
    # The buffer has become a segment. Those of like size join it, or else ever more of them could pile up.
    while len(kept) > 1 and kept[-2].n_rows < 2 * kept[-1].n_rows and isinstance(kept[-2].shard, Unindexed):
        kept[-2:] = [_gathered(kept[-2:], buffer)]
    return *kept, WriteBuffer(buffer.metric, buffer.numbers.stop, buffer.options)


def as_one(segments: Segments) -> Shard:
    """What a search goes to."""
    live = [segment for segment in segments if segment.n_rows] or [segments[-1]]
    is_clean = len(live) == 1 and live[0].remains is None and not isinstance(live[0].shard, Unindexed)
    return live[0] if is_clean else Merged(live)


def first_to_compact(segments: Segments, request: Request | None) -> int | None:
    """Book a search, and return the segment from which on all should first become one. Without a request, all must."""
    goes_to_workers = request is not None and isinstance(request.queries, Rows) and not request.queries.is_local
    if request is None or goes_to_workers or segments[-1].options.traits.depends_on_rows:
        return 0 if segments[0].n_rows else None
    count, k, metric = request.size, request.k or 1, segments[-1].metric
    search = SHARD * (1 if count == 1 else 2.5) + count * (500 + 7 * metric.width + 3 * ENTRY * k)
    first, n_rows, cost = None, 0, 0.0
    for at in range(len(segments) - 1, -1, -1):
        if not (segment := segments[at]).n_rows:
            continue
        n_rows, its_cost = n_rows + segment.n_rows, search
        if isinstance(shard := segment.shard, Unindexed):
            row = 6 + 0.35 * metric.cost if shard.columns is None else 0.1 + 0.17 * metric.width
            its_cost = _PASS + count * (shard.n_rows * row + ENTRY * k)
            its_cost = math.inf if its_cost > _LONGEST_PASS else its_cost
        cost += its_cost + (0 if segment.remains is None else search / 2)
        segment.lost_time += max(cost - search, 0) if cost < math.inf else 0
        # Only a lone shard can list groups of duplicates. Among several, one call must not list too many of their rows.
        risk = count * segment.largest_group * ENTRY if request.all_ties else 0
        if segment.lost_time + risk > build_cost(n_rows, metric) or cost == math.inf:
            first, cost = at, search  # older segments lose nothing to what is compacted anyway
    return first


def compacted(segments: Segments, first: int, n_jobs: int | None) -> Segments:
    buffer, live = segments[-1], [segment for segment in segments[first:] if segment.n_rows]
    whole = Segment.built(live, n_jobs)
    return *segments[:first], whole, WriteBuffer(buffer.metric, buffer.numbers.stop, buffer.options)


def _buffer(first: int, width: int, options: Options) -> WriteBuffer:
    if options.traits.depends_on_rows:  # it only checks new rows, since every search waits for a metric of them all
        return WriteBuffer(Metric(options.traits.name, width, factors=np.ones(width)), first, options)
    return WriteBuffer(options.metric_for(np.zeros((1, width))), first, options)


def _gathered(segments: list[Segment], buffer: WriteBuffer) -> Segment:
    rows = Unindexed(buffer.metric, np.asarray(concatenated(segments)), buffer.options)
    return Segment(rows, remaining_numbers(segments), buffer.options)


def checked_numbers(rows: Any, stop: int) -> Array:
    """Each number once, ascending."""
    refuse_masked(rows, "rows")
    numbers = np.asarray(list(rows) if isinstance(rows, set | frozenset) else rows)
    if numbers.dtype.kind not in "iu" and numbers.size:
        hint = "; for a mask, pass index.row_numbers[mask]" if numbers.dtype == bool else ""
        raise ValueError(f"rows must be row numbers, which are integers, not {numbers.dtype}{hint}")
    numbers = np.sort(numbers, axis=None)
    for number in (*numbers[:1].tolist(), *numbers[-1:].tolist()):
        if not 0 <= number < stop:
            raise ValueError(f"There is no row {number}: the index has given out the numbers 0 to {stop - 1}")
    numbers = numbers.astype(np.int64, copy=False)
    return np.concatenate([numbers[:1], numbers[1:][numbers[1:] > numbers[:-1]]])

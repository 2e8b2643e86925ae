"""Search among sparse rows, under the sum of squared or of absolute differences.

That *key* is the two rows' own sizes, corrected in each column where both have a value. A query's corrections are
gathered from the *postings* of its columns, or for a frequent column from a dense copy, which vectors pass over faster.
Where the corrections cancel most of the sizes, they only screen, and a merge measures the rows that pass.
"""

import math
from typing import NamedTuple

from vicinal._kernels.search.cutting import Cut, cut_keys
from vicinal._kernels.simd import bits, item, load, maximum, minimum, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Additions in one call.
_BUDGET = 1 << 26
# The frequent columns lie transposed in blocks of this many rows.
BLOCK = 32
# So many consecutive rows of one size may be listed as one, if none shares a column with the query.
GROUP = 4 * BLOCK


class Lines(NamedTuple):
    """The rows, or the columns, of a sparse matrix."""

    offsets: Array
    places: Array  # in rising order within a line
    values: Array


class SparseRows(NamedTuple):
    lines: Lines
    sizes: Array  # each row's key against a row of zeros, padded to whole blocks
    tolerance: float  # a bound on the relative error of a sum over one row


@inline
def _merged_key(squares: bool, rows: Lines, row: int, queries: Lines, query: int) -> float:
    a, a_stop = item(rows.offsets, row), item(rows.offsets, row + 1)
    b, b_stop = item(queries.offsets, query), item(queries.offsets, query + 1)
    key = 0.0
    while a < a_stop or b < b_stop:
        in_row = a < a_stop and (b == b_stop or item(rows.places, a) <= item(queries.places, b))
        in_query = b < b_stop and (a == a_stop or item(queries.places, b) <= item(rows.places, a))
        difference = (item(rows.values, a) if in_row else 0.0) - (item(queries.values, b) if in_query else 0.0)
        key += difference * difference if squares else abs(difference)
        a, b = a + in_row, b + in_query
    return key


@inline
def _correct(squares: bool, postings: Lines, column: int, value: float, keys: Array) -> int:
    start, stop = item(postings.offsets, column), item(postings.offsets, column + 1)
    if squares:
        factor = 2 * value
        for at in range(start, stop):
            row = item(postings.places, at)
            store(keys, row, item(keys, row) - factor * item(postings.values, at))
    else:
        # |x - q| - |x| - |q| is -2 min(|x|, |q|) where the signs agree, and 0 elsewhere.
        factor, most = 2.0 if value > 0 else -2.0, 2 * abs(value)
        for at in range(start, stop):
            row, twice = item(postings.places, at), factor * item(postings.values, at)
            twice = twice if twice > 0 else 0.0
            store(keys, row, item(keys, row) - (twice if twice < most else most))
    return stop - start


@inline
def _fold_groups(keys: Array, n_groups: int, size: float) -> None:
    """Where no key of a group was corrected, the first stands for all, and the others become infinite."""
    for first in range(0, n_groups * GROUP, GROUP):
        at = first
        while at < first + GROUP and bits(load(keys, at, 16) == size) == 0xFFFF:
            at += 16
        if at == first + GROUP:
            for at in range(first, first + GROUP, 16):
                store(keys, at, spread(keys, math.inf, 16))
            store(keys, first, size)


@kernel
def fill_blocks(postings: Lines, columns: Array, blocks: Array) -> None:
    for place in range(len(columns)):
        for at in range(item(postings.offsets, columns[place]), item(postings.offsets, columns[place] + 1)):
            row = item(postings.places, at)
            blocks[row // BLOCK, place, row % BLOCK] = item(postings.values, at)


@kernel
def start_keys(squares: bool, blocks: Array, sizes: Array, queries: Lines, keys: Array) -> None:
    """Write each query's keys, as far as the frequent columns correct them. `queries` has only those columns."""
    for block in range(len(blocks)):
        for query in range(len(keys)):
            lanes = load(sizes, block * BLOCK, 32)
            for entry in range(item(queries.offsets, query), item(queries.offsets, query + 1)):
                column = load(blocks, (block * blocks.shape[1] + item(queries.places, entry)) * BLOCK, 32)
                value = item(queries.values, entry)
                if squares:
                    lanes -= column * (2 * value)
                else:
                    lanes -= minimum(maximum(column * (2.0 if value > 0 else -2.0), 0.0), 2 * abs(value))
            store(keys, query * keys.shape[1] + block * BLOCK, lanes)


@kernel
def search_postings(
    squares: bool,
    rows: SparseRows,
    postings: Lines,
    queries: SparseRows,
    columns: Array,
    table: Array,
    most_ties: int,
    n_groups: int,
    first: int,
    room: int,
    cut: Cut,
) -> int:
    """List the exact keys of the rows that may survive the cut, and return the first query that is not done.

    `columns` has the line of `postings` for each value of the queries. `table` is from `start_keys`.
    Of rows that tie, only the first `most_ties` need be listed.
    `n_groups` is 0 unless all rows have one size. Groups are listed with numbers that follow the last row's.
    """
    n_rows = len(rows.lines.offsets) - 1
    at, work, margin = 0, 0, 8 * (rows.tolerance + queries.tolerance)
    for query in range(first, len(cut.limits)):
        if at + n_rows > room or work > _BUDGET:
            return query
        keys = table[query]
        for entry in range(item(queries.lines.offsets, query), item(queries.lines.offsets, query + 1)):
            work += _correct(squares, postings, item(columns, entry), item(queries.lines.values, entry), keys)
        _fold_groups(keys, n_groups, item(rows.sizes, 0))
        # The keys lack the query's size. Errors follow the sizes, and a row's is at most 2 * (size + whole key).
        size = item(queries.sizes, query)
        limit = item(cut.limits, query) - size
        end = cut_keys(keys, 0, n_rows, limit, 1 + margin, 2 * margin * size + 1e-300, cut, at)
        kept, tied_key, n_tied = at, -1.0, 0
        for entry in range(at, end):
            row = item(cut.listed.rows, entry)
            key = item(keys, row) + size
            if key == math.inf:
                continue
            if 2 * key >= item(rows.sizes, row) + size:  # At most one bit has cancelled, so a merge would be no better.
                if row < n_groups * GROUP and row % GROUP == 0 and item(keys, row + 1) == math.inf:
                    row = n_rows + row // GROUP
                tied_key, n_tied = key, n_tied + 1 if key == tied_key else 1
                if n_tied > most_ties:
                    continue
            else:
                key = _merged_key(squares, rows.lines, row, queries.lines, query)
                work += 8 * (item(rows.lines.offsets, row + 1) - item(rows.lines.offsets, row))
            store(cut.listed.distances, kept, key)
            store(cut.listed.rows, kept, row)
            kept += 1
        store(cut.ends, query + 1, kept)
        at, work = kept, work + n_rows
    return len(cut.limits)

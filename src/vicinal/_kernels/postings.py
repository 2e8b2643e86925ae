"""Search among sparse rows, under the sum of squared or of absolute differences.

That *key* is the two rows' own sizes, corrected in each column where both have a value. A query's corrections are
gathered from the *postings* of its columns. They may cancel, so they only screen, and a merge measures what is left.
"""

from typing import NamedTuple

from vicinal._kernels.cutting import Cut, cut_keys
from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Additions in one call.
_BUDGET = 1 << 26


class Lines(NamedTuple):
    """The rows, or the columns, of a sparse matrix."""

    offsets: Array
    places: Array  # in rising order within a line
    values: Array


class SparseRows(NamedTuple):
    lines: Lines
    sizes: Array  # each row's key against a row of zeros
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


@kernel
def search_postings(
    squares: bool,
    rows: SparseRows,
    postings: Lines,
    queries: SparseRows,
    columns: Array,
    keys: Array,
    first: int,
    room: int,
    cut: Cut,
) -> int:
    """List the exact keys of the rows that may survive the cut, and return the first query that is not done.

    `columns` has the line of `postings` for each value of the queries. `keys` is scratch for a number for each row.
    """
    at, work, margin = 0, 0, 8 * (rows.tolerance + queries.tolerance)
    for query in range(first, len(cut.limits)):
        if at + keys.size > room or work > _BUDGET:
            return query
        for row in range(keys.size):
            store(keys, row, item(rows.sizes, row))
        for entry in range(item(queries.lines.offsets, query), item(queries.lines.offsets, query + 1)):
            work += _correct(squares, postings, item(columns, entry), item(queries.lines.values, entry), keys)
        # The keys lack the query's size. Errors follow the sizes, and a row's is at most 2 * (size + whole key).
        size = item(queries.sizes, query)
        limit = item(cut.limits, query) - size
        end = cut_keys(keys, 0, keys.size, limit, 1 + margin, 2 * margin * size + 1e-300, cut, at)
        for entry in range(at, end):
            row = item(cut.listed.rows, entry)
            if item(keys, row) == item(rows.sizes, row):  # Nothing to cancel; and rows that share no column do tie.
                store(cut.listed.distances, entry, item(rows.sizes, row) + size)
            else:
                store(cut.listed.distances, entry, _merged_key(squares, rows.lines, row, queries.lines, query))
                work += 8 * (item(rows.lines.offsets, row + 1) - item(rows.lines.offsets, row))
        store(cut.ends, query + 1, end)
        at, work = end, work + keys.size
    return len(cut.limits)

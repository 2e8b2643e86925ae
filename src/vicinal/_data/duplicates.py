"""Finding identical rows, so that the cost of a search does not grow with them."""

import math
from collections.abc import Callable

import numpy as np

from vicinal._data.sampling import scattered_sample
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.duplicates import Duplicates, number_groups
from vicinal._runtime.arrays import Array, frozen, spans

# Grouping pays when a typical row has more duplicates than this.
_WORTH_GROUPING = 6


def group_numbers(rows: Array) -> tuple[Array, int]:
    if missing := -rows.shape[1] * rows.itemsize % 4:
        rows = np.pad(rows.view(np.uint8), ((0, 0), (0, missing)))
    words, groups = frozen(rows.view(np.uint32)), 0
    table, group_of = np.full(2 << len(rows).bit_length(), -1, np.int32), np.empty(len(rows), np.int32)
    for piece in spans(len(rows), (1 << 24) // (words.shape[1] + 16) + 1):
        groups = number_groups(words, piece.start, piece.stop, table, group_of, groups)
    return group_of, groups


def distinct(rows: Array) -> tuple[Array, Array]:
    """The first of each set of identical rows, and the number of each row's set."""
    # Wide rows mostly differ in a few of their columns already.
    if rows.shape[1] >= 128 and len((found := distinct(rows[:, ::16]))[0]) == len(rows):
        return found
    groups, count = group_numbers(np.ascontiguousarray(rows) + 0.0)  # adding 0 turns -0 into 0
    firsts = np.empty(count, np.intp)
    firsts[groups[::-1]] = np.arange(len(rows))[::-1]
    return firsts, groups


def find_duplicates(rows: Array, key: Callable[[Array], Array]) -> Duplicates | None:
    """The groups of rows with identical keys, or None if a sample shows too few duplicates to matter."""
    if len(rows) < 256:
        return None
    sample = scattered_sample(rows, int(2 * math.sqrt(len(rows))))
    sizes = np.bincount(group_numbers(key(sample))[0])
    # Two rows are identical with the chance (typical duplicates) / n.
    if (sizes * (sizes - 1)).sum() / len(sample) ** 2 * len(rows) < _WORTH_GROUPING:
        return None
    group_of, groups = group_numbers(key(rows))
    members, offsets = sorted_by_key(group_of, groups)
    return Duplicates(offsets, members, group_of)

"""Which rows are copies of each other, and which only happen to be equal."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from vicinal._data import AnyRows, is_out_of_core, rows_of, whole
from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array, spans
from vicinal.classify.targets import encode
from vicinal.density.weighted_rows import WeightedRows
from vicinal.search import Index
from vicinal.selection.folds import strata
from vicinal.selection.near_copies import near_copy_ids

# Rounding fills the cells of a grid only in few columns.
_MOST_ROUNDED_COLUMNS = 8
# The first few columns usually settle whether rows repeat by chance.
_COLUMNS_AT_ONCE = 16
_SKETCH_WIDTH = 64


def copy_ids(
    rows: AnyRows,
    repeats: str | Array,
    labels: Array,
    n_jobs: int | None = None,
    *,
    near: bool = True,
    least_mass: float = 0.0,
) -> Array:
    """Number the rows from 0, with one id for copies and near-copies. `repeats` may be those ids already.

    Integer `labels` number classes, and floats are a numeric target. Identical rows of one label are a point mass only
    if they are the share `least_mass` of their class.
    """
    if isinstance(repeats, np.ndarray) and repeats.shape == rows.shape[:1]:
        return repeats
    if not isinstance(repeats, str) or repeats not in ("auto", "copies", "independent"):
        raise ValueError(f"repeats must be 'auto', 'copies' or 'independent', not {repeats!r}.")
    if repeats == "independent":
        return np.arange(rows.shape[0])
    if issparse(rows):
        rows = _sketch(rows)
    firsts, numbers = distinct(_digests(rows) if is_out_of_core(rows) else rows_of(rows).read())
    is_drawn_anew = np.zeros(len(firsts), bool)
    if repeats == "auto" and len(firsts) < len(rows):
        if _repeat_by_chance(rows, np.bincount(numbers)) or _repeat_by_rounding(rows, firsts, numbers):
            return np.arange(len(rows))
        is_drawn_anew = _point_masses(firsts, numbers, labels, least_mass)
        if _differ_like_neighbors(rows, firsts, numbers, labels, ~is_drawn_anew, n_jobs):
            return np.arange(len(rows))
    sets = np.arange(len(firsts))
    if near:
        sets = near_copy_ids(rows if len(firsts) == len(rows) else rows[firsts], strata(labels)[firsts], n_jobs)
    return encode(np.where(is_drawn_anew[numbers], len(rows) + np.arange(len(rows)), sets[numbers]))[1].astype(np.int64)


def _sketch(rows: Any) -> Array:
    """A random projection of sparse rows, which keeps equal rows equal and near rows near."""
    used, columns = np.unique(rows.indices, return_inverse=True)
    directions = np.random.default_rng(0).standard_normal((len(used), _SKETCH_WIDTH))
    return csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(used))) @ directions


def _digests(rows: AnyRows) -> Array:
    """A short row for each row, equal only if those are: 128 bits, as four whole numbers."""

    def digest(piece: Array, _: slice) -> bytes:
        return b"".join(hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in piece + 0.0)

    return np.frombuffer(b"".join(rows_of(rows).each(digest)), np.uint32).reshape(-1, 4).astype(np.float64)


def _point_masses(firsts: Array, numbers: Array, labels: Array, least_mass: float) -> Array:
    """Mark the sets of identical rows, such as all zeros, that are so common that new rows will fall on them too.

    Oversampling makes large sets as well, but of every row of a class, and each with one label.
    """
    sizes, set_strata = np.bincount(numbers), strata(labels)[firsts]
    is_mass = sizes >= max(10, np.sqrt(len(numbers)))
    for number in np.flatnonzero(is_mass):
        others = np.delete(sizes, number)[np.delete(set_strata, number) == set_strata[number]]
        is_mixed = np.count_nonzero(labels[numbers == number] != labels[firsts[number]]) > 1
        is_large = sizes[number] >= least_mass * (sizes[number] + others.sum())
        is_mass[number] = is_mixed or not len(others) or (is_large and sizes[number] >= 8 * np.median(others))
    return is_mass


def _differ_like_neighbors(
    rows: AnyRows, firsts: Array, numbers: Array, labels: Array, is_open: Array, n_jobs: int | None
) -> bool:
    """Whether identical rows differ in their labels about as much as neighbours do, and so are separate draws."""
    shuffled = np.random.default_rng(0).permutation(len(numbers))
    members, sizes = shuffled[numbers[shuffled].argsort(kind="stable")], np.bincount(numbers)
    starts = sample_of((sizes.cumsum() - sizes)[is_open & (sizes > 1)], 1_000)
    probes = members[starts]
    # By ranks, so that a few wild values of a numeric target decide nothing.
    ranks = np.sort(labels).searchsorted(labels) if labels.dtype.kind == "f" else None

    def differences(others: Array) -> Array:
        return labels[probes] != labels[others] if ranks is None else np.abs(ranks[probes] - ranks[others])

    within = differences(members[starts + 1])
    if np.count_nonzero(within) < 10 or len(firsts) < 2:
        return False
    index = Index(rows[firsts], n_jobs=n_jobs)
    neighbors = index.query(rows.take(probes, axis=0), 2)[1][:, 1]
    return bool(within.sum() >= 0.75 * differences(firsts[neighbors]).sum())


def _repeat_by_chance(rows: AnyRows, sizes: Array) -> bool:
    """Whether the columns take so few values that independent rows, and so future ones, must often be equal."""
    n_rows, matches = len(rows), ((sizes / len(rows)) ** 2).sum()
    is_tiny_grid, chance = len(sizes) <= 3 * np.sqrt(n_rows), 1.0
    for counts in _value_counts(rows, np.sqrt(n_rows)):
        chance *= ((counts / n_rows) ** 2).sum()
        if len(counts) > np.sqrt(n_rows) or not (is_tiny_grid or 2 * chance >= matches - 1 / n_rows):
            return False
    return True


def _value_counts(rows: AnyRows, most: float) -> Iterator[Array]:
    """For each column, how often each of its values occurs. Counting stops once one has more than `most` values."""
    for columns in spans(rows.shape[1], _COLUMNS_AT_ONCE):

        def count(piece: Array, _: slice, columns: slice = columns) -> list[tuple[Array, Array]]:
            return [np.unique(column, return_counts=True) for column in piece.T[columns]]

        so_far: list[tuple[Array, Array]] = [(np.empty(0), np.empty(0))] * (columns.stop - columns.start)
        for found in rows_of(rows).each(count):
            for at, pair in enumerate(zip(so_far, found, strict=True)):
                values, counts = map(np.concatenate, zip(*pair, strict=True))
                values, places = np.unique(values, return_inverse=True)
                so_far[at] = values, np.bincount(places, counts)
                if len(values) > most:
                    yield so_far[at][1]
                    return
        yield from (counts for _, counts in so_far)


def _repeat_by_rounding(rows: AnyRows, firsts: Array, numbers: Array) -> bool:
    """Whether a row is about as likely to have another one rounding step away, along some column, as a duplicate.

    Independent rows fill the cell beside a row as readily as its own. Copying fills only its own.
    """
    if rows.shape[1] > _MOST_ROUNDED_COLUMNS:
        return False
    rows = whole(rows, "repeats='auto' on repeated rows of few columns (say 'copies' or 'independent')")
    probes = sample_of(numbers, 4096)
    n_repeated, cells = np.count_nonzero(np.bincount(numbers)[probes] > 1), rows[firsts].astype(np.float64)
    for at in np.flatnonzero(np.ptp(cells, axis=0)).tolist():
        column, moved = WeightedRows(rows, None).marginal(at), cells[probes]
        above = column.values[np.searchsorted(column.values, moved[:, at], "right").clip(max=len(column.values) - 1)]
        is_step = (above > moved[:, at]) & (above - moved[:, at] < 1.5 * column.finest_step)
        moved[:, at] = above
        found = distinct(np.vstack([cells, moved[is_step]]))[1][len(cells) :]
        if np.count_nonzero(found < len(cells)) >= 0.75 * max(int(n_repeated), 16):
            return True
    return False

"""Which rows are left out together, and the folds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vicinal._data import AnyRows, Rows, whole
from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_of
from vicinal._kernels.learning.every_k import N_FOLDS, Sample
from vicinal._runtime.arrays import Array
from vicinal.classify.ballots import encode
from vicinal.classify.inputs import check_groups
from vicinal.density import sample as summaries
from vicinal.search import Index
from vicinal.selection.far_records import fingerprints, value_counts
from vicinal.selection.near_copies import number_near_copies

# Rounding fills the cells of a grid only in few columns.
_MOST_ROUNDED_COLUMNS = 8


def number_records(
    rows: AnyRows, repeats: str | Array, labels: Array, n_jobs: int | None = None, *, near: bool = True
) -> Array:
    """Number the rows from 0, with one number for copies of one record. `repeats` may be those numbers already."""
    if isinstance(repeats, np.ndarray) and repeats.shape == (len(rows),):
        return repeats
    if not isinstance(repeats, str) or repeats not in ("auto", "copies", "independent"):
        raise ValueError(f"repeats must be 'auto', 'copies' or 'independent', not {repeats!r}.")
    if repeats == "independent":
        return np.arange(len(rows))
    firsts, numbers = distinct(fingerprints(rows) if isinstance(rows, Rows) else rows)
    is_drawn_anew = np.zeros(len(firsts), bool)
    if repeats == "auto" and len(firsts) < len(rows):
        if _repeat_by_chance(rows, np.bincount(numbers)) or _repeat_by_rounding(rows, firsts, numbers):
            return np.arange(len(rows))
        is_drawn_anew = _point_masses(firsts, numbers, labels)
        if _differ_like_neighbors(rows, firsts, numbers, labels, ~is_drawn_anew, n_jobs):
            return np.arange(len(rows))
    sets = np.arange(len(firsts))
    if near:
        sets = number_near_copies(rows if len(firsts) == len(rows) else rows[firsts], labels[firsts], n_jobs)
    return encode(np.where(is_drawn_anew[numbers], len(rows) + np.arange(len(rows)), sets[numbers]))[1].astype(np.int64)


def _point_masses(firsts: Array, numbers: Array, labels: Array) -> Array:
    """Mark the sets of identical rows, such as all zeros, that are so common that new rows will fall on them too.

    Oversampling makes large sets as well, but of every row of a class, and each with one label.
    """
    sizes, set_labels = np.bincount(numbers), labels[firsts]
    is_mass = sizes >= max(10, np.sqrt(len(numbers)))
    for number in np.flatnonzero(is_mass):
        others = np.delete(sizes, number)[np.delete(set_labels, number) == set_labels[number]]
        is_mixed = np.count_nonzero(labels[numbers == number] != set_labels[number]) > 1
        is_mass[number] = is_mixed or not len(others) or sizes[number] >= 8 * np.median(others)
    return is_mass


def _differ_like_neighbors(
    rows: AnyRows, firsts: Array, numbers: Array, labels: Array, is_open: Array, n_jobs: int | None
) -> bool:
    """Whether identical rows differ in their labels about as often as neighbours do, and so are separate draws."""
    shuffled = np.random.default_rng(0).permutation(len(numbers))
    members, sizes = shuffled[numbers[shuffled].argsort(kind="stable")], np.bincount(numbers)
    starts = sample_of((sizes.cumsum() - sizes)[is_open & (sizes > 1)], 1_000)
    probes = members[starts]
    n_differing = np.count_nonzero(labels[probes] != labels[members[starts + 1]])
    if n_differing < 10:
        return False
    index = Index(rows[firsts], n_jobs=n_jobs)
    neighbors = index.query(rows.take(probes, axis=0), 2)[1][:, 1]
    return bool(n_differing >= 0.75 * np.count_nonzero(labels[probes] != labels[firsts[neighbors]]))


def _repeat_by_chance(rows: AnyRows, sizes: Array) -> bool:
    """Whether the columns take so few values that independent rows, and so future ones, must often be equal."""
    n_rows, matches = len(rows), ((sizes / len(rows)) ** 2).sum()
    is_tiny_grid, chance = len(sizes) <= 3 * np.sqrt(n_rows), 1.0
    for counts in value_counts(rows, np.sqrt(n_rows)):
        chance *= ((counts / n_rows) ** 2).sum()
        if len(counts) > np.sqrt(n_rows) or not (is_tiny_grid or 2 * chance >= matches - 1 / n_rows):
            return False
    return True


def _repeat_by_rounding(rows: AnyRows, firsts: Array, numbers: Array) -> bool:
    """Whether a row is about as likely to have another one rounding step away, along some column, as to have a twin.

    Independent rows fill the cell beside a row as readily as its own. Copying fills only its own.
    """
    if rows.shape[1] > _MOST_ROUNDED_COLUMNS:
        return False
    rows = whole(rows, "repeats='auto' on repeated rows of few columns (say 'copies' or 'independent')")
    probes = sample_of(numbers, 4096)
    n_twins, cells = np.count_nonzero(np.bincount(numbers)[probes] > 1), rows[firsts].astype(np.float64)
    for at in np.flatnonzero(np.ptp(cells, axis=0)).tolist():
        column, moved = summaries.Sample(rows, None).column(at), cells[probes]
        above = column.values[np.searchsorted(column.values, moved[:, at], "right").clip(max=len(column.values) - 1)]
        is_step = (above > moved[:, at]) & (above - moved[:, at] < 1.5 * column.finest_step)
        moved[:, at] = above
        found = distinct(np.vstack([cells, moved[is_step]]))[1][len(cells) :]
        if np.count_nonzero(found < len(cells)) >= 0.75 * max(int(n_twins), 16):
            return True
    return False


def join_groups(records: Array, groups: ArrayLike | None) -> Array:
    """Number the sets of rows that a record or a group ties together."""
    if groups is None:
        return records
    n_rows = len(records)
    numbers = check_groups(groups, n_rows)
    links = coo_array((np.ones(n_rows), (records, n_rows + numbers)), shape=(2 * n_rows, 2 * n_rows))
    joined = encode(connected_components(links, directed=False)[1][records])[1].astype(np.int64)
    # Rows that chain most groups together are common to them, and will come again in new ones.
    is_chained = np.bincount(joined).max() > max(n_rows / 2, 2 * np.bincount(numbers).max())
    return numbers.astype(np.int64) if is_chained else joined


def deal_folds(labels: Array, groups: Array) -> Sample:
    """Deal the groups out at random, class by class, so that a rare class reaches as many folds as it can."""
    group_labels = np.empty(groups.max() + 1, np.int64)
    group_labels[groups] = labels
    order = np.random.default_rng(0).permutation(len(group_labels))
    folds = np.empty_like(order)
    folds[order[group_labels[order].argsort(kind="stable")]] = np.arange(len(order)) % N_FOLDS
    return Sample(labels, groups, folds[groups])


def training_rows(sample: Sample) -> list[Array]:
    """For each fold, the numbers of the rows outside it."""
    return [np.flatnonzero(sample.folds != fold) for fold in range(N_FOLDS)]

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
from vicinal.selection.far_records import fingerprints, value_counts

# Rounding fills the cells of a grid only in few columns.
_MOST_ROUNDED_COLUMNS = 8


def number_records(rows: AnyRows, repeats: str) -> Array:
    """Number the rows from 0, with one number for rows that are copies of one record."""
    if not isinstance(repeats, str) or repeats not in ("auto", "copies", "independent"):
        raise ValueError(f"repeats must be 'auto', 'copies' or 'independent', not {repeats!r}.")
    if repeats != "independent":
        firsts, numbers = distinct(fingerprints(rows) if isinstance(rows, Rows) else rows)
        is_settled, sizes = len(firsts) == len(rows) or repeats == "copies", np.bincount(numbers)
        if is_settled or not (_repeat_by_chance(rows, sizes) or _repeat_by_rounding(rows, firsts, numbers)):
            return numbers.astype(np.int64)
    return np.arange(len(rows))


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
    return encode(connected_components(links, directed=False)[1][records])[1].astype(np.int64)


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

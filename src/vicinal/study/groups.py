"""Finding the column that marks groups of rows, such as one patient's visits.

Groups matter when their rows are alike in the other columns and share their labels: a held-out row then finds its own
group among the training rows, as the rows of a new patient never will.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.stats import kruskal, rankdata, spearmanr

from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal.scaling import standard
from vicinal.selection.folds import strata
from vicinal.tables import Table, TableEncoder
from vicinal.tables.columns import DATE, NUMBER, category_cells, category_codes

_SUBJECTS = "patient|subject|participant|person|individual|animal|speaker|writer|customer|client|user|household|session"
_SUBJECT_NAME = re.compile(rf"(?i)({_SUBJECTS}|^)[\W_]?(id|no|nr|num|number|code)?\.?")
_FEWEST_GROUPS, _MANY_GROUPS = 8, 20
_MOST_TESTED, _PROBES, _MOST_ROWS = 6, 600, 8_000


class GroupColumn(NamedTuple):
    """A column that marks groups. If it is no code but a measure, such as a date of birth, it stays in use."""

    name: str
    is_code: bool


class _Rows(NamedTuple):
    """Standardised measures and the codes of categories, with the name of each column."""

    numbers: Array
    codes: Array
    measures: list[str]
    nominals: list[str]

    def without(self, name: str, chosen: Array) -> tuple[Array, Array]:
        parts = (self.numbers, self.measures), (self.codes, self.nominals)
        numbers, codes = (part[chosen][:, [each != name for each in names]] for part, names in parts)
        return numbers, codes


class _Candidate(NamedTuple):
    name: str
    values: Array  # Each row's rank among the column's values.
    spread: float  # The squared distance between rows of one value, over that between rows of adjacent values.
    is_subject: bool  # By its name, or because a measure that it does not explain is constant in each group.


def number_groups(table: Table, name: str) -> Array:
    """Number the values of a column from 0. A blank is a group of its own."""
    return _ranks(category_cells(table, name))


def find_group_column(table: Table, encoder: TableEncoder, points: Array, labels: Array) -> GroupColumn | None:
    """Look at every column but the target and dates, whether it is in use or not. Float labels are numbers."""
    if labels.dtype.kind == "f":  # Two random rows then differ by a half, as they do in two even classes.
        labels = 1.5 * rankdata(labels) / len(labels)
    measures, nominals = [each.name for each in encoder.measures], [each.name for each in encoder.nominals]
    numbers = points[:, : len(measures)]
    codes = np.empty((len(table), len(nominals)))
    for at, column in enumerate(encoder.nominals):
        codes[:, at] = category_codes(category_cells(table, column.name, column.categories), column.categories)
    # Copies of whole rows would make every column seem to mark groups.
    firsts = distinct(np.hstack([numbers, codes]))[0]
    if measures:
        numbers = standard(numbers).apply(numbers).clip(-4, 4).astype(np.float32)
    rows, places, candidates = _Rows(numbers, codes, measures, nominals), {n: at for at, n in enumerate(measures)}, []
    for column in encoder.columns:
        if column.kind in ("target", "time", DATE, "constant", "empty"):
            continue
        is_measure = column.kind == NUMBER and not column.n_missing
        values = _ranks(pl.Series(points[:, places[column.name]]) if is_measure else _cells(table, column.name))
        if _may_be_groups(np.bincount(values)):
            among = firsts if column.is_used else distinct(np.column_stack([numbers, codes, values]))[0]
            candidates.append((_describe(column.name, values, rows, among), among))
    tested = [pair for pair in candidates if pair[0].spread < 0.85 or pair[0].is_subject]
    found = []
    for candidate, among in sorted(tested, key=lambda pair: (not pair[0].is_subject, pair[0].spread))[:_MOST_TESTED]:
        kind = next(column.kind for column in encoder.columns if column.name == candidate.name)
        is_code = kind != NUMBER or _is_code(table, candidate, strata(labels))
        if (leak := _leak(candidate, rows, among, labels, is_code)) is not None:
            found.append((is_code, leak, candidate.name))
    return GroupColumn(max(found)[2], max(found)[0]) if found else None


def _cells(table: Table, name: str) -> pl.Series:
    """A column's numbers if it has nothing else, so that they sort as numbers."""
    cells = category_cells(table, name)
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if numbers.n_unique() == cells.n_unique() and numbers.count() == cells.count() else cells


def _ranks(cells: pl.Series) -> Array:
    ranks = cells.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1
    ranks[ranks < 0] = ranks.max() + 1 + np.arange(cells.null_count())
    return ranks


def _may_be_groups(sizes: Array) -> bool:
    shared = sizes[sizes > 1]
    return bool(len(shared) >= _FEWEST_GROUPS and sizes.max() <= sizes.sum() / 4 <= shared.sum())


def _describe(name: str, values: Array, rows: _Rows, among: Array) -> _Candidate:
    """Compare each of some rows with another of its value, and with one of the next value."""
    is_named = bool(_SUBJECT_NAME.fullmatch(name.strip()))
    shuffled = np.random.default_rng(0).permutation(among)
    order = shuffled[values[shuffled].argsort(kind="stable")]
    places = sample_of(np.flatnonzero(np.diff(values[order]) == 0), _PROBES // 2)
    if len(places) < _FEWEST_GROUPS:
        return _Candidate(name, values, np.inf, is_named)
    beyond = values[order].searchsorted(values[order[places]], "right") % len(order)
    own, mates, strangers = (rows.without(name, order[each]) for each in (places, places + 1, beyond))
    within, between = (((own[0] - each[0]) ** 2).sum() + 2 * (own[1] != each[1]).sum() for each in (mates, strangers))
    is_fixed = ((own[0] == mates[0]).mean(axis=0) > 0.98) & ((own[0] != strangers[0]).mean(axis=0) > 0.9)
    is_marked = any(abs(spearmanr(column, values[order[places]])[0]) < 0.9 for column in own[0].T[is_fixed])
    return _Candidate(name, values, within / between if between else np.inf, is_named or is_marked)


def _is_code(table: Table, candidate: _Candidate, labels: Array) -> bool:
    """Whether a column's numbers only name the groups: they are whole, and count them or say nothing of the class."""
    numbers = category_cells(table, candidate.name).cast(pl.Float64, strict=False).to_numpy()
    firsts = np.unique(candidate.values, return_index=True)[1]
    firsts = firsts[~np.isnan(numbers[firsts])]
    if not len(firsts) or (numbers[firsts] % 1).any():
        return False
    if np.ptp(numbers[firsts]) < 3 * len(firsts) or _SUBJECT_NAME.fullmatch(candidate.name.strip()):
        return True
    by_class = [numbers[firsts][labels[firsts] == label] for label in np.unique(labels[firsts])]
    return len(by_class) < 2 or bool((np.diff(firsts) > 0).all() or kruskal(*by_class).pvalue > 0.001)


def _leak(candidate: _Candidate, rows: _Rows, among: Array, labels: Array, is_code: bool) -> float | None:
    """How much oftener a row's nearest in its group has its label than its nearest outside. None if it is no group."""
    name, values, spread, is_subject = candidate
    sizes = np.bincount(values[among])
    if not _may_be_groups(sizes):  # Each value may stand for the copies of one row.
        return 0.0 if is_subject and is_code and sizes.mean() < 1.1 else None
    rng = np.random.default_rng(0)
    chosen = among[rng.permutation(values.max() + 1)[values[among]].argsort(kind="stable")]
    if len(chosen) > _MOST_ROWS:  # Whole groups, unless they are large.
        chosen = sample_of(chosen[: max(_MOST_ROWS, 4 * _FEWEST_GROUPS * int(sizes.mean()))], _MOST_ROWS)
    groups, labels, (numbers, codes) = values[chosen], labels[chosen], rows.without(name, chosen)
    probes = rng.permutation(np.flatnonzero(np.bincount(groups)[groups] > 1))[:_PROBES]
    norms = (numbers**2).sum(axis=1)
    squares = norms[probes, None] + norms - 2 * numbers[probes] @ numbers.T
    for column in codes.T:
        squares += np.float32(2) * (column[probes, None] != column)
    # Without this, ties would go to the first rows, which are of a few groups.
    squares = squares.round(3) + rng.random(len(chosen), np.float32) / 10_000
    squares[np.arange(len(probes)), probes] = np.inf
    is_own = groups[probes, None] == groups
    inside, outside = np.where(is_own, squares, np.inf), np.where(is_own, np.inf, squares)
    gaps = np.abs(labels[np.array([outside.argmin(axis=1), inside.argmin(axis=1)])] - labels[probes])
    gains = np.subtract(*(gaps if labels.dtype.kind == "f" else np.sign(gaps)))
    leak = float(gains.mean())
    leaks = leak > max(0.02, 3 * gains.std() / np.sqrt(len(gains)))
    is_alike = spread < 0.6 or np.mean(inside.min(axis=1) < outside.min(axis=1)) >= max(0.2, 4 * is_own.mean())
    sizes = sizes[sizes > 1]
    if is_subject:
        return leak if is_alike or (leaks and len(sizes) >= _MANY_GROUPS) else None
    # Places and kinds of thing are alike too, and will come again. They are few, or some are large and most small.
    is_plain = len(sizes) < _MANY_GROUPS or (sizes.mean() > 6 and sizes.std() > 0.75 * sizes.mean() and spread > 0.35)
    return leak if is_alike and leaks and not is_plain else None

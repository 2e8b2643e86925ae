"""Which rows of a table are held out together, and which come later than others."""

from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import quoted
from vicinal.selection.folds import N_FOLDS, deal_folds, join_groups, strata
from vicinal.tables import Column, Table, TableEncoder, TableError
from vicinal.tables.columns import DATE, NUMBER, category_cells, infer_column, read_measures

_PERIODS, _FEWEST_FOR_FORECAST = 16, 30


class Split(NamedTuple):
    """Numbers for each row.

    Attributes
    ----------
    copies : ndarray
        The same for copies and near-copies.
    families : ndarray
        The same for those, and for the rows of one group.
    groups : ndarray
        What cross-validation holds out whole: the families or, if a time was given, periods of whole families.
    times : ndarray or None
        None if the rows have no order that could be one of time.
    """

    copies: Array
    families: Array
    groups: Array
    times: Array | None

    def held_out(self, labels: Array) -> Array:
        """Mark a quarter of the groups."""
        return deal_folds(labels, self.groups).folds == 0

    def forecasts(self) -> list[tuple[Array, Array]]:
        """Pairs of earlier rows and rows of the last third, which share no family. Each later row is in one pair."""
        if self.times is None:
            return []
        times, families = self.times, self.families
        is_later = times > np.quantile(times, 2 / 3, method="lower")
        is_later = is_later if is_later.any() else times == times.max()
        is_shared = np.isin(families, families[is_later]) & ~is_later
        n_parts = 1 if is_shared.sum() <= (~is_later).sum() / N_FOLDS else N_FOLDS
        parts = [is_later & (families % n_parts == part) for part in range(n_parts)]
        pairs = [(~is_later & ~np.isin(families, families[part]), part) for part in parts]
        return [(np.flatnonzero(known), np.flatnonzero(part)) for known, part in pairs if known.any() and part.any()]


def make_split(copies: Array, groups: Array | None, times: Array | None, *, by_periods: bool) -> Split:
    families = join_groups(copies, groups)
    if times is None or not by_periods:
        return Split(copies, families, families, times)
    middles = (np.bincount(families, times - times.min()) / np.bincount(families))[families]
    periods = np.unique(np.sort(middles).searchsorted(middles) * _PERIODS // len(times), return_inverse=True)[1]
    # Families that each span the whole time have one middle.
    return Split(copies, families, periods if periods.any() else families, times)


def read_times(table: Table, name: str) -> Array:
    """A column of dates or numbers. A row with no time counts as one of the earliest."""
    column = infer_column(table, name, is_chosen=True)
    if column.kind not in (NUMBER, DATE):
        raise TableError(f"--time needs a column of dates or numbers, and {quoted(name)} is read as {column.kind}.")
    if not np.ptp(times := _times(table, column)):
        raise TableError(f"{quoted(name)} has a single value, so it cannot put the rows in order of time.")
    return times


def _times(table: Table, column: Column) -> Array:
    times = read_measures(table, column)
    return np.nan_to_num(times, nan=np.nanmin(times))


def find_times(table: Table, encoder: TableEncoder, labels: Array) -> tuple[str | None, Array | None]:
    """The column of dates that best follows the rows' order; or that order, unless target or category sorts it."""
    if len(table) < _FEWEST_FOR_FORECAST:
        return None, None
    dates = {each.name: _times(table, each) for each in encoder.measures if each.kind == DATE}
    if dates := {name: times for name, times in dates.items() if np.ptp(times)}:
        name = max(dates, key=lambda name: abs(np.sign(np.diff(dates[name])).mean()))
        return name, dates[name]
    runs = [(int(np.count_nonzero(np.diff(classes := strata(labels)))), int(classes.max()) + 1)]
    runs += [(len(category_cells(table, each.name).rle()), len(each.categories)) for each in encoder.nominals]
    is_sorted = any(n_runs <= 2 * n_values for n_runs, n_values in runs)
    return None, None if is_sorted else np.arange(len(table), dtype=float)

"""How the target goes with one column."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import figure, listed
from vicinal.study.rules import Training
from vicinal.tables import Column, Table
from vicinal.tables.columns import CATEGORY, DATE, category_cells, category_codes, read_measures

_MOST_BANDS, _BANDS_OF_MEASURE, _MOST_DRAWN = 12, 8, 3_000


class ColumnProfile(NamedTuple):
    """A column's rows in bands: its commonest categories, or ranges of its numbers, and then its blanks.

    Attributes
    ----------
    column : Column
    names : list of str
    counts : ndarray of shape (n_bands,)
    figures : ndarray of shape (n_bands, n_classes) or (n_bands, 3)
        The share of each class, or the target's quartiles.
    pairs : ndarray of shape (n_pairs, 2) or None
        A sample of the column and the target, if both are numbers of many values.
    """

    column: Column
    names: list[str]
    counts: Array
    figures: Array
    pairs: Array | None


def profile_of(table: Table, column: Column, training: Training) -> ColumnProfile:
    labels, pairs = training.labels, None
    if column.kind == CATEGORY:
        bands, names = _bands_of_categories(table, column)
    else:
        bands, names, is_varied = _bands_of_numbers(values := read_measures(table, column), column.kind == DATE)
        if is_varied and not training.n_classes:
            pairs = np.column_stack([values, labels])[bands >= 0]
            pairs = pairs[sample_numbers(len(pairs), _MOST_DRAWN)]
    bands, names = np.where(bands < 0, len(names), bands), [*names, "blank"]
    shown, counts = np.unique(bands, return_counts=True)
    if training.n_classes:
        figures = np.array([np.bincount(labels[bands == at], minlength=training.n_classes) for at in shown])
        figures, keys = figures / counts[:, None], -figures[:, np.bincount(labels).argmax()] / counts
    else:
        figures = np.array([np.quantile(labels[bands == at], [0.25, 0.5, 0.75]) for at in shown])
        keys = -figures[:, 1]
    # Categories have no order of their own. The rest and the blanks stay last.
    is_last = shown >= min(len(column.categories), _MOST_BANDS)
    order = np.lexsort([np.where(is_last, shown, keys), is_last])
    return ColumnProfile(column, [names[at] for at in shown[order]], counts[order], figures[order], pairs)


def range_of(table: Table, column: Column) -> str:
    """A column's commonest categories, or its least and greatest value."""
    if not column.is_used or column.kind == CATEGORY:
        return listed(column.categories, 4)
    values = read_measures(table, column)
    return " to ".join(_name(each, column.kind == DATE) for each in (np.nanmin(values), np.nanmax(values)))


def _name(value: float, is_date: bool) -> str:
    text = str(np.datetime64(math.floor(value), "D")) if is_date else figure(value, 4)
    return text.replace(",", "") if abs(value) < 10_000 else text  # It may be a year.


def _bands_of_categories(table: Table, column: Column) -> tuple[Array, list[str]]:
    codes = category_codes(category_cells(table, column.name, column.categories), column.categories)
    rest = column.categories[_MOST_BANDS:]
    last = rest if len(rest) < 2 else [f"{len(rest):,} others"]
    return codes.clip(max=_MOST_BANDS), [*column.categories[:_MOST_BANDS], *last]


def _bands_of_numbers(values: Array, are_dates: bool) -> tuple[Array, list[str], bool]:
    known, name = values[~np.isnan(values)], partial(_name, is_date=are_dates)
    tops = distinct = np.unique(known)
    if len(distinct) > _MOST_BANDS:
        # A value that fills much of its column, such as 0, must leave bands for the others.
        ranks = np.minimum(np.unique(known, return_counts=True)[1], len(known) / _BANDS_OF_MEASURE).cumsum()
        tops = np.unique(distinct[ranks.searchsorted(np.linspace(0, ranks[-1], _BANDS_OF_MEASURE + 1)[1:])])
    lows = distinct[np.append(0, distinct.searchsorted(tops[:-1], "right"))]
    names = [name(low) if low == top else f"{name(low)} to {name(top)}" for low, top in zip(lows, tops, strict=True)]
    if are_dates and (tops - lows).min() > 90:  # Months are enough.
        names = [f"{name(low)[:-3]} to {name(top)[:-3]}" for low, top in zip(lows, tops, strict=True)]
    return np.where(np.isnan(values), -1, tops.searchsorted(values)), names, len(distinct) > _MOST_BANDS

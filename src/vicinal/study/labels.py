"""The target column as classes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted, listed, quoted
from vicinal.tables import Table, TableError
from vicinal.tables.columns import CATEGORY, category_cells, category_codes, list_categories
from vicinal.tables.encoder import remark_on_marks
from vicinal.tables.values import read_numbers

MOST_CLASSES = 1_000


class Labels(NamedTuple):
    """The classes in order, and each row's position among them, or −1 if it has no label."""

    classes: list[str]
    codes: Array
    remarks: list[str]


def read_labels(table: Table, target: str, *, is_nominal: bool) -> Labels:
    """Refuse a target that measures or identifies, unless the user has said that it is nominal."""
    cells, subject = category_cells(table, target), f"The target {quoted(target)}"
    is_declared = is_nominal or table.declared.get(target) == CATEGORY
    names = pl.Series(list_categories(cells, is_declared=is_declared), dtype=pl.String).sort()
    if len(names) < 2:
        raise TableError(
            f"{subject} has {'only ' + quoted(names[0]) if len(names) else 'no values'}; two classes are needed."
        )
    numbers = read_numbers(names, table.options.decimal or ".")
    if is_numeric := not numbers.has_nulls():
        names = names.gather(numbers.arg_sort())
    if not is_nominal and is_numeric and _is_continuous(numbers.to_numpy(), cells.count()):
        raise TableError(
            f"{subject} looks continuous: it has {len(names):,} different numbers, from {names[0]} to {names[-1]}. "
            f"Choose another, or group its values. If these are classes, give --categorical {quoted(target)}."
        )
    if len(names) > MOST_CLASSES or (not is_nominal and len(names) > max(20, cells.count() / 2)):
        raise TableError(
            f"{subject} has {len(names):,} different values in {cells.count():,} rows, too many for classes "
            f"(the limit is {MOST_CLASSES:,}, and half the rows). Is it an identifier?"
        )
    classes = names.to_list()
    codes, remarks = category_codes(cells, classes), remark_on_marks(target, classes)
    if others := sorted(set(cells.drop_nulls().unique()) - set(classes)):
        remarks.append(f"Labels taken for other spellings of a class: {listed(others)}.")
    if len(lines := table.lines[codes < 0].tolist()):
        remarks.append(f"Left out {counted(len(lines), 'row')} with no {quoted(target)}: line {listed(lines)}.")
    if rare := [name for name, size in zip(classes, np.bincount(codes[codes >= 0]), strict=True) if size == 1]:
        remarks.append(f"Classes of a single row, which can never be got right when held out: {listed(rare)}.")
    return Labels(classes, codes, remarks)


def _is_continuous(distinct: Array, n_rows: int) -> bool:
    if (distinct % 1).any():
        return len(distinct) > min(20, max(5, n_rows / 3))
    is_numbering = distinct.min() in (0, 1) and np.ptp(distinct) < len(distinct) and n_rows >= 5 * len(distinct)
    return len(distinct) > min(30, max(10, n_rows / 3)) and not is_numbering

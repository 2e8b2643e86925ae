"""The target column, as classes or as numbers."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted, listed, quoted
from vicinal.tables import Column, Table, TableError, as_table
from vicinal.tables.columns import (
    CATEGORY,
    NUMBER,
    as_measure,
    category_cells,
    category_codes,
    infer_column,
    list_categories,
    read_measures,
)
from vicinal.tables.encoder import remark_on_marks
from vicinal.tables.values import read_numbers

MOST_CLASSES = 1_000
_MOST_WORDS, _MOST_DIGITS = 3, 10
# The margin of a squared error takes fourth powers, which must stay within float64's range.
_LARGEST = 1e70


class Target(NamedTuple):
    """A table, the name of its target, and the target as the caller holds it: None if that is as a file's text."""

    table: Table
    name: str
    given: Array | None
    is_separate: bool = False

    @classmethod
    def of(cls, data: Any, target: Any) -> "Target":
        """`target` names a column of the data, or else holds a value for each row."""
        if isinstance(target, cls):
            return target
        table = as_table(data)
        if isinstance(target, str | int | np.integer):
            name = table.column(str(target))
            if isinstance(data, Table):
                return cls(table, name, _array(table.cells(name)) if table.cells(name).dtype.is_numeric() else None)
            at = table.frame.columns.index(name)
            if not table.has_names:
                return cls(table, name, np.asarray(data)[:, at])
            return cls(table, name, _array(data[list(getattr(data, "columns", data))[at]]))
        shape = np.shape(target)
        if shape not in ((len(table),), (len(table), 1)):
            raise ValueError(f"The target must name a column or have {len(table):,} values, not the shape {shape}.")
        name, values = str(getattr(target, "name", None) or "target"), target if len(shape) == 1 else np.ravel(target)
        apart = as_table({name: values})
        cells, declared = apart.cells(name), apart.declared.get(name, "")
        while name in table.frame.columns and not table.cells(name).equals(cells):
            name += "_"
        frame = pl.DataFrame({**table.frame.to_dict(), name: cells})
        return cls(replace(table, frame=frame, declared={**table.declared, name: declared}), name, _array(values), True)

    def is_number(self) -> bool:
        """Whether it measures something, and does not name classes."""
        cells = category_cells(self.table, self.name)
        names = cells.drop_nulls().unique()
        if _are_too_many(len(names), cells.count()):
            return infer_column(self.table, self.name, is_chosen=True).kind == NUMBER
        numbers = read_numbers(names, decimal := self.table.options.decimal or ".")
        if numbers.has_nulls():  # Measures may have a unit, and a few words such as "unknown" among them.
            column = None if self.table.declared.get(self.name) == CATEGORY else as_measure(self.table, self.name)
            if column is None or (numbers := read_numbers(names, decimal, column.unit)).null_count() > _MOST_WORDS:
                return False
        return numbers.count() > 1 and _is_continuous(numbers.drop_nulls().to_numpy(), cells.count())

    def remark_on_blanks(self, is_blank: Array) -> list[str]:
        if not (lines := self.table.lines[is_blank].tolist()):
            return []
        return [f"Left out {counted(len(lines), 'row')} with no {quoted(self.name)}: line {listed(lines)}."]


class LabelColumn(NamedTuple):
    """The classes in order, as text and as given, and each row's position among them, or −1 if it has no label."""

    names: list[str]
    classes: Array
    codes: Array
    remarks: list[str]


def read_labels(target: Target, *, is_nominal: bool) -> LabelColumn:
    """Refuse a target that measures or identifies, unless the user has said that it is nominal."""
    table, name, given, _ = target
    cells, subject = category_cells(table, name), f"The target {quoted(name)}"
    is_declared = is_nominal or table.declared.get(name) == CATEGORY
    names = pl.Series(list_categories(cells, is_declared=is_declared), dtype=pl.String).sort()
    if len(names) < 2:
        marks = table.cells(name).filter(cells.is_null()).cast(pl.String).replace(["", "NaN"], None).drop_nulls()
        advice = f" {quoted(marks[0])} marks a missing value, unless --not-missing names it." if len(marks) else ""
        held = f"only {quoted(names[0])}" if len(names) else "no values"
        raise TableError(f"{subject} has {held}; two classes are needed.{advice}")
    numbers = read_numbers(names, table.options.decimal or ".")
    if is_numeric := not numbers.has_nulls():
        names = names.gather(numbers.arg_sort())
    if not is_nominal and is_numeric and _is_continuous(numbers.to_numpy(), cells.count()):
        raise TableError(
            f"{subject} looks continuous: it has {len(names):,} different numbers, from {names[0]} to {names[-1]}. "
            f"TableRegressor predicts a number. If these are classes, give --categorical {quoted(name)}."
        )
    if len(names) > MOST_CLASSES or (not is_nominal and _are_too_many(len(names), cells.count())):
        raise TableError(
            f"{subject} has {len(names):,} different values in {cells.count():,} rows, too many for classes "
            f"(the limit is {MOST_CLASSES:,}, and half the rows). Is it an identifier?"
        )
    classes = np.array(names.to_list())
    if given is not None:
        found, firsts = np.unique(category_codes(cells, names.to_list(), exact=True), return_index=True)
        classes = given[firsts[found >= 0]]
        if classes.dtype == object and len({type(each) for each in classes}) == 1:
            classes = np.array(classes.tolist())
        if classes.dtype != object:  # scikit-learn's scores expect NumPy's order.
            names, classes = names.gather(classes.argsort()), np.sort(classes)
    codes = category_codes(cells, texts := names.to_list())
    remarks = remark_on_marks(name, texts) + target.remark_on_blanks(codes < 0)
    if is_numeric and not is_declared and len(texts) > _MOST_DIGITS:
        remarks.append(f"The {len(texts):,} numbers in {quoted(name)} are taken for classes. Otherwise give --numeric.")
    if others := sorted(set(cells.drop_nulls().unique()) - set(texts)):
        remarks.append(f"Labels taken for other spellings of a class: {listed(others)}.")
    if rare := [text for text, size in zip(texts, np.bincount(codes[codes >= 0]), strict=True) if size == 1]:
        remarks.append(f"Classes of a single row, which can never be got right when held out: {listed(rare)}.")
    return LabelColumn(texts, classes, codes, remarks)


def read_values(target: Target) -> tuple[Column, Array]:
    """How a target of numbers is read, and its values, with NaN for blanks."""
    table, subject = replace(target.table, declared={}), f"The target {quoted(target.name)}"
    column = infer_column(table, target.name, is_chosen=True)
    if column.kind != NUMBER:
        raise TableError(f"{subject} must hold numbers, and is read as {column.kind}.")
    values = read_measures(table, column)
    if np.nanmin(values) == np.nanmax(values):
        raise TableError(f"{subject} is always {np.nanmin(values):g}, so there is nothing to predict.")
    if np.nanmax(np.abs(values)) > _LARGEST:
        raise TableError(f"{subject} has values beyond ±{_LARGEST:g}, which is the limit. Use larger units.")
    if np.nanmax(values) - np.nanmin(values) < 1 / _LARGEST:
        raise TableError(f"{subject} varies by less than {1 / _LARGEST:g}, which is the limit. Use smaller units.")
    return column, values


def _array(values: Any) -> Array:
    """Beside a blank, integers would become floats."""
    has_blanks = values.has_nulls() if isinstance(values, pl.Series) else getattr(values, "hasnans", False)
    return np.array(list(values), object) if has_blanks else np.asarray(values)


def _are_too_many(n_classes: int, n_rows: int) -> bool:
    return n_classes > min(MOST_CLASSES, max(20, n_rows / 2))


def _is_continuous(distinct: Array, n_rows: int) -> bool:
    if (distinct % 1).any():
        return len(distinct) > min(20, max(5, n_rows / 3))
    is_numbering = distinct.min() in (0, 1) and np.ptp(distinct) < len(distinct) and n_rows >= 5 * len(distinct)
    return len(distinct) > min(30, max(10, n_rows / 3)) and not is_numbering

"""What kind of values each column holds, and which columns say nothing about a row's neighbours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import quoted
from vicinal.tables import values
from vicinal.tables.table import Table, TableError

NUMBER, DATE, CATEGORY = "number", "date", "category"
# With this share of its cells readable, a column holds numbers or dates, and the other cells are mistakes.
_MOSTLY = 0.8
_CELLS_FOR_KIND = 2_000
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|idx|no|nr|row|unnamed: 0)\.?$|^id[\W_])|[a-z]I[dD]$|[编序学工]号"
)


@dataclass(frozen=True)
class Column:
    """How a column is read.

    Attributes
    ----------
    name : str
    kind : str
        "number", "date" or "category"; or, for a column that is set aside, "empty", "constant", "row number",
        "identifier", "free text" or "not chosen".
    style : str or None
        A number's decimal mark, or a date's order, if the file showed it.
    unit : str
    categories : tuple of str
        The commonest first.
    n_missing : int
    """

    name: str
    kind: str
    style: str | None = None
    unit: str = ""
    categories: tuple[str, ...] = ()
    n_missing: int = 0

    @property
    def is_used(self) -> bool:
        return self.kind in (NUMBER, DATE, CATEGORY)


def infer_column(table: Table, name: str, *, is_nominal: bool = False, is_chosen: bool = False) -> Column:
    """A column that the user has chosen is never set aside, unless it is empty."""
    column = None if is_nominal or name in table.nominal else _as_measure(table, name)
    if column is not None:
        numbers = read_measures(table, column)
        present = numbers[~np.isnan(numbers)]
        reason = None if is_chosen and len(present) else _reason_against_numbers(column, present)
        return replace(column, kind=reason or column.kind, n_missing=len(numbers) - len(present))
    cells = category_cells(table, name)
    if not cells.count():
        return Column(name, "empty", n_missing=len(table))
    counts = cells.drop_nulls().rename("text").value_counts().sort("count", "text", descending=[True, False])
    if not (is_chosen or is_nominal) and (reason := _reason_against_text(name, counts["text"], cells.count())):
        return Column(name, reason, n_missing=cells.null_count())
    return Column(name, CATEGORY, categories=tuple(counts["text"]), n_missing=cells.null_count())


def category_cells(table: Table, name: str) -> pl.Series:
    return values.read_categories(values.without_marks(table.cells(name), values.MISSING, table.options.missing))


def category_codes(cells: pl.Series, categories: Sequence[str]) -> Array:
    """Each cell's position among the categories, or −1."""
    return cells.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def read_measures(table: Table, column: Column) -> Array:
    """A column's numbers or dates, with NaN where they are missing. Any other cell is an error."""
    if column.kind == NUMBER and (numbers := _plain_numbers(table, column)) is not None:
        return numbers
    cells = values.without_marks(table.cells(column.name), values.MISSING_NUMBERS, table.options.missing)
    found = _read_dates(table, column, cells)[0] if column.kind == DATE else _read_numbers(table, column, cells)[0]
    if (is_bad := cells.is_not_null() & ~found.is_finite().fill_null(False)).any():
        at = is_bad.arg_true()[0]
        raise TableError(
            f"{_place(table, column, at)} is not a {column.kind}, unlike the rest of its column. Mend it, or give "
            f"--missing {quoted(cells[at])} or --skip {table.lines[at]}; in training, --categorical or --ignore "
            "also takes the column's name."
        )
    return found.to_numpy()


def _plain_numbers(table: Table, column: Column) -> Array | None:
    """The short way, for the usual column: numbers that need no interpreting, and perhaps marks for missing ones."""
    cells = table.cells(column.name)
    if table.options.missing:
        cells = values.without_marks(cells, (), table.options.missing)
    floats = cells.cast(pl.Float64, strict=False)
    if floats.null_count() > cells.null_count():
        others = cells.filter(floats.is_null()).drop_nulls().unique()
        if len(others) > len(values.MISSING_NUMBERS) or not set(map(str.lower, others)) <= values.MISSING_NUMBERS:
            return None
    mark = table.options.decimal or column.style or (None if table.options.delimiter == ";" else ".")
    if mark != "." and _has_points(cells):
        return None
    return None if np.isinf(numbers := floats.to_numpy()).any() else numbers


def _has_points(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and bool(cells.str.contains(".", literal=True).any())


def _as_measure(table: Table, name: str) -> Column | None:
    cells, column = table.cells(name), Column(name, NUMBER)
    if cells.dtype != pl.String:
        return column
    if (numbers := _plain_numbers(table, column)) is not None and not np.isnan(numbers).all():
        return replace(column, style=table.options.decimal or ("." if _has_points(cells) else None))
    cells = values.without_marks(cells, values.MISSING_NUMBERS, table.options.missing)
    present = cells.drop_nulls()
    if not len(present):
        return None
    sample = present.gather_every(len(present) // _CELLS_FOR_KIND + 1)
    enough, distinct = _MOSTLY * len(sample), sample.unique()
    for unit in ("", values.find_unit(sample)):
        with_points, with_commas = (values.read_numbers(sample, mark, unit).is_not_null() for mark in ".,")
        if (with_points | with_commas).sum() >= enough:
            # A few values, some of them words, are levels such as 0, 1, 2 and "3+".
            odd = sample.filter(values.read_numbers(sample, table.options.decimal or ".", unit).is_null())
            if len(distinct) <= 10 and len(odd) >= 3 and not odd.str.contains(r"^[-\d.,]+$").any():
                return None
            column = Column(name, NUMBER, unit=unit)
            return replace(column, style=_read_numbers(table, column, cells)[1])
    counts = {order: values.read_dates(sample, order).count() for order in ("dmy", "mdy")}
    if max(counts.values()) >= enough:
        shown = None if counts["dmy"] == counts["mdy"] else max(counts, key=counts.__getitem__)
        return Column(name, DATE, _read_dates(table, Column(name, DATE, shown), cells)[1])
    return None


def _read_numbers(table: Table, column: Column, cells: pl.Series) -> tuple[pl.Series, str | None]:
    known = table.options.decimal or column.style
    if known and (found := values.read_numbers(cells, known, column.unit)).count() == cells.count():
        return found, known
    readings = {mark: values.read_numbers(cells, mark, column.unit) for mark in ".,"}
    # Where commas are not set free by semicolons, nobody writes a thousand as 1.000.
    if not known and table.options.delimiter != ";" and not cells.cast(pl.String).str.contains(",").any():
        known = "." if not readings["."].equals(readings[","]) else None
    return _only_reading(table, column, readings, known, 'Give --decimal "." or --decimal ",".')


def _read_dates(table: Table, column: Column, cells: pl.Series) -> tuple[pl.Series, str | None]:
    if known := table.options.dates or column.style:
        return values.read_dates(cells, known), known
    readings = {"dmy": values.read_dates(cells, "dmy")}
    if cells.dtype == pl.String and cells.str.contains(r"^\d{4}").all():  # The year is first.
        return readings["dmy"], None
    readings["mdy"] = values.read_dates(cells, "mdy")
    return _only_reading(table, column, readings, None, "Give --dates dmy if the day is first, or else --dates mdy.")


def _only_reading(
    table: Table, column: Column, readings: dict[str, pl.Series], known: str | None, advice: str
) -> tuple[pl.Series, str | None]:
    """Of two readings, the one that explains more cells, and its style unless they agree."""
    (style, best), (_, other) = sorted(readings.items(), key=lambda pair: (pair[1].null_count(), pair[0] != known))
    if known or best.null_count() < other.null_count():
        return best, style
    if (differs := best.ne_missing(other)).any():
        raise TableError(f"{_place(table, column, differs.arg_true()[0])} can be read in two ways. {advice}")
    return best, None


def _place(table: Table, column: Column, at: int) -> str:
    return f"{table.name}, line {table.lines[at]}, column {quoted(column.name)}: {quoted(table.cells(column.name)[at])}"


def _reason_against_numbers(column: Column, numbers: Array) -> str | None:
    if not len(numbers):
        return "empty"
    if numbers.min() == numbers.max():
        return "constant" if len(numbers) > 1 else "empty"
    if column.kind == DATE or (numbers % 1).any():
        return None
    if len(numbers) >= 20 and (np.diff(numbers) == 1).mean() >= 0.9 and len(np.unique(numbers)) > len(numbers) / 5:
        return "row number"
    if len(np.unique(numbers)) > len(numbers) / 2 and _ID_NAME.search(column.name):
        return "identifier"
    # A shuffled table keeps its row numbers: each comes once, and they leave few gaps.
    is_dense = len(numbers) >= 50 and np.ptp(numbers) < 1.5 * len(numbers)
    return "row number" if is_dense and len(np.unique(numbers)) == len(numbers) else None


def _reason_against_text(name: str, distinct: pl.Series, n_present: int) -> str | None:
    if len(distinct) == 1:
        return "constant"
    variety = len(distinct) / n_present
    # Chinese sets no spaces between its words, which have about two characters.
    words = (distinct.str.count_matches(r"\S+") + distinct.str.count_matches(r"\p{Han}") / 2).to_numpy().mean()
    if words >= 4 and variety > 0.1 and len(distinct) >= 5:
        return "free text"
    is_varied = (variety > 0.5 and len(distinct) > 20) or (variety == 1 and len(distinct) >= 8)
    return "identifier" if is_varied or (variety > 0.2 and _ID_NAME.search(name)) else None

"""What kind of values each column holds, and which columns say nothing about a row's neighbours."""

import re
import unicodedata
from collections.abc import Collection, Sequence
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
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|idx|no|nr|row)\.?$|^id[\W_])|[a-z]I[dD]$|[编序学工]号")
# What pandas and R call a saved index when they have read it back.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|rownames|\.\.\.1")
# NA is Namibia among ZA and BW, and Na is sodium among Mg and Fe.
_CODES = {"NA": "^([A-Z]{2}|EMEA|APAC|APJ|LATAM)$", "Na": "^[A-Z][a-z]$", "na": "^[a-z]{2}$"}


@dataclass(frozen=True)
class Column:
    """How a column is read.

    Attributes
    ----------
    name, unit : str
    kind : str
        "number", "date" or "category"; or, for a column that is set aside, "empty", "constant", "row number",
        "identifier", "free text", "metadata" or "not chosen".
    style : str or None
        A number's decimal mark, or a date's order or pattern, if the file showed it.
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

    @property
    def _format_version(self) -> int:
        """Of the model files that can hold it. A reader of version 1 knows no clock times, bounds or date patterns."""
        return 2 if self.unit in (values.HOURS, values.MINUTES, values.BOUND) or "%" in (self.style or "") else 1


def infer_column(table: Table, name: str, *, is_nominal: bool = False, is_chosen: bool = False) -> Column:
    """A column that the user has chosen is never set aside, unless it is empty."""
    declared = CATEGORY if is_nominal else table.declared.get(name, "row number" if _INDEX_NAME.fullmatch(name) else "")
    if declared == "metadata" and not is_chosen:
        return Column(name, declared)
    if declared != CATEGORY and (column := as_measure(table, name)):
        numbers, style = _read(table, column)
        present = numbers[~np.isnan(numbers)]
        # Integers that floats would merge are codes.
        if not (abs(present) >= 2**53).any() or 2 * len(set(present)) > table.cells(name).drop_nulls().n_unique():
            reason = None if is_chosen and len(present) else _reason_against_numbers(column, present, declared)
            return replace(column, kind=reason or column.kind, style=style, n_missing=len(numbers) - len(present))
    cells = category_cells(table, name)
    reason = None if (is_chosen or is_nominal) and cells.count() else _reason_against_text(name, cells)
    categories = () if reason else list_categories(cells, is_declared=declared == CATEGORY)
    return Column(name, reason or CATEGORY, None, "", categories, cells.null_count())


def list_categories(cells: pl.Series, *, is_declared: bool) -> tuple[str, ...]:
    """The commonest first, without other spellings of those. In codes, as in Aa and AA, the case may be the meaning."""
    counts = cells.drop_nulls().rename("text").value_counts().sort("count", "text", descending=[True, False])
    most, categories = dict[str, int](), list[str]()
    for text, count in counts.rows():
        n_letters = len(set(key := _plainly(text)))
        is_slip = key in most and (n_letters > 2 or (n_letters == len(key) and 10 * count <= most[key]))
        categories += [text] * (is_declared or not is_slip)
        most.setdefault(key, count)
    return tuple(categories)


def _plainly(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".") or text


def category_cells(table: Table, name: str, known: Collection[str] | None = None) -> pl.Series:
    """A column as categories. A usual mark for a missing value is a value if it is `known` as one from training."""
    distinct = (cells := table.cells(name)).unique()
    texts = values.read_categories(values.without_marks(distinct, [""], table.options.missing))
    is_mark = texts.str.to_lowercase().is_in(list(values.MISSING))
    marks, others = set(texts.filter(is_mark)), texts.filter(~is_mark)
    if known is None and table.declared.get(name) == CATEGORY:
        known = marks - {"?"}
    elif known is None:
        known = [mark for mark in marks & {*_CODES} if 2 * others.str.contains(_CODES[mark]).sum() > len(others)]
    texts = texts.replace(list(marks - {*known, *table.options.not_missing}), None)
    return cells.replace_strict(distinct, texts, return_dtype=pl.String)


def category_codes(cells: pl.Series, categories: Sequence[str], *, exact: bool = False) -> Array:
    """Each cell's position among the categories, or −1. Unless `exact`, case, width and a last stop are forgiven."""
    if not exact and (others := cells.filter(~cells.is_in(categories)).unique().to_list()):
        usual = {_plainly(category): category for category in reversed(categories)}
        cells = cells.replace({text: usual.get(_plainly(text), text) for text in others})
    return cells.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def read_measures(table: Table, column: Column) -> Array:
    """A column's numbers or dates, with NaN where they are missing. Any other cell is an error."""
    return _read(table, column)[0]


def as_measure(table: Table, name: str) -> Column | None:
    """The column as numbers or dates, if most of its cells can be read so."""
    if (cells := table.cells(name)).dtype.is_temporal() or "%" in table.declared.get(name, ""):
        return Column(name, DATE)
    if cells.dtype != pl.String or not cells.cast(pl.Float64, strict=False).has_nulls():
        return Column(name, NUMBER)
    present = _measure_cells(table, name).drop_nulls()
    sample = present.gather_every(len(present) // _CELLS_FOR_KIND + 1)
    unit = "" if (is_plain := values.are_numbers(sample)).all() else values.find_unit(sample)
    is_number = values.are_numbers(sample, unit) if unit else is_plain
    numbers, words = sample.filter(is_number), sample.filter(~(is_plain if unit == values.BOUND else is_number))
    if not len(sample) or (sample.n_unique() <= 10 and len(words) >= 3 and len(numbers)):
        return None  # A few values, some of them words, are levels such as 0, 1, 2 and "3+".
    # Many different numbers are measures, however often a word or two stands in for one.
    is_varied = numbers.n_unique() > min(max(len(numbers) / 2, 7), 30) and words.n_unique() <= 3
    if is_varied or len(numbers) >= _MOSTLY * len(sample):
        return Column(name, NUMBER, unit=unit)
    is_date = any(values.read_dates(sample, order).count() >= _MOSTLY * len(sample) for order in ("dmy", "mdy"))
    return Column(name, DATE) if is_date else None


def _measure_cells(table: Table, name: str) -> pl.Series:
    cells, marks = table.cells(name), values.MISSING_NUMBERS - {*map(str.lower, table.options.not_missing)}
    return values.without_marks(cells, marks, table.options.missing)


def _read(table: Table, column: Column) -> tuple[Array, str | None]:
    """The reading that explains most cells, and its style if the file or the column shows it."""
    cells, is_date = table.cells(column.name), column.kind == DATE
    if is_date or table.options.missing or (plain := cells.cast(pl.Float64, strict=False)).count() < cells.count():
        cells = _measure_cells(table, column.name)
    elif table.options.decimal == ".":
        cells = plain
    style, styles = _date_styles(table, column, cells) if is_date else _decimal_marks(table, column, cells)
    readings = (values.read_dates(cells, s) if is_date else values.read_numbers(cells, s, column.unit) for s in styles)
    found = next(readings)
    if (not style or found.count() < cells.count()) and (other := next(readings, None)) is not None:
        if other.count() != found.count():
            style, found = (styles[1], other) if other.count() > found.count() else (styles[0], found)
        elif not style and (differs := found.ne_missing(other)).any():
            advice = " or ".join(f"--{'dates' if is_date else 'decimal'} {quoted(each)}" for each in styles)
            raise TableError(f"{_place(table, column, differs.arg_true()[0])} can be read in two ways. Give {advice}.")
    numbers = found.to_numpy()
    if found.count() < cells.count() or np.isinf(numbers).any():
        at = (cells.is_not_null() & (found.is_null() | found.is_infinite())).arg_true()[0]
        raise TableError(
            f"{_place(table, column, at)} is not a {column.kind}, unlike the rest of its column. Mend it, or give "
            f"--missing {quoted(cells[at])} or --skip {table.lines[at]}; in training, --categorical or --ignore "
            "also takes the column's name."
        )
    return numbers, style


def _decimal_marks(table: Table, column: Column, cells: pl.Series) -> tuple[str | None, Sequence[str]]:
    """The file's own mark or else, unless its delimiter speaks against it, that of training; and the marks to try."""
    delimiter, mark = table.options.delimiter, table.options.decimal or column.style
    if not table.options.decimal and cells.dtype == pl.String and cells.str.contains(",", literal=True).any():
        mark = None if delimiter == ";" and mark == "." else mark
    elif not table.options.decimal:
        if cells.dtype != pl.String or not cells.str.contains(".", literal=True).any():
            return None, "."
        if delimiter == "," or not (delimiter == ";" or mark):  # Without semicolons, 1.000 is not a thousand.
            mark = "."
    return mark, ",." if mark == "," else ".,"


def _date_styles(table: Table, column: Column, cells: pl.Series) -> tuple[str | None, Sequence[str]]:
    """As `_decimal_marks`. Dates that are stored as such, or have the year first, need no order."""
    pattern = declared if "%" in (declared := table.declared.get(column.name, "")) else None
    known = table.options.dates or (column.style if column.style in ("dmy", "mdy") else pattern or column.style)
    is_plain = cells.dtype != pl.String or cells.str.contains(r"^\d{4}").all()
    return known, [known] if known else ["dmy"] if is_plain else ["dmy", "mdy"]


def _place(table: Table, column: Column, at: int) -> str:
    return f"{table.name}, line {table.lines[at]}, column {quoted(column.name)}: {quoted(table.cells(column.name)[at])}"


def _reason_against_numbers(column: Column, numbers: Array, declared: str) -> str | None:
    if not len(numbers) or numbers.min() == numbers.max():
        return "constant" if len(numbers) > 1 else "empty"
    if column.kind == DATE or column.unit or (numbers % 1).any():
        return None
    count, n_distinct = len(numbers), len(np.unique(numbers))
    if declared == "row number" or (count >= 20 and (np.diff(numbers) == 1).mean() >= 0.9 and n_distinct > count / 5):
        return "row number"
    if n_distinct > count / 2 and _ID_NAME.search(column.name):
        return "identifier"
    # A shuffled table keeps its row numbers: each comes once, and they leave few gaps.
    return "row number" if count == n_distinct >= 50 and np.ptp(numbers) < 1.5 * count else None


def _reason_against_text(name: str, cells: pl.Series) -> str | None:
    if len(distinct := cells.drop_nulls().unique()) < 2:
        return "constant" if len(distinct) else "empty"
    variety = len(distinct) / cells.count()
    # Chinese sets no spaces between its words, which have about two characters.
    words = (distinct.str.count_matches(r"\S+") + distinct.str.count_matches(r"\p{Han}") / 2).to_numpy().mean()
    if words >= 4 and variety > 0.1 and len(distinct) >= 5:
        return "free text"
    is_varied = (variety > 0.5 and len(distinct) > 20) or (variety == 1 and len(distinct) >= 8)
    return "identifier" if is_varied or (variety > 0.2 and _ID_NAME.search(name)) else None

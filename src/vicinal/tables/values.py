"""Numbers, dates and categories from the text of cells. Each reader gives null for a cell that it cannot read."""

from collections.abc import Collection

import polars as pl

_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", *_ERRORS})
# Among categories these may mean something.
MISSING_NUMBERS = MISSING | {"none", "nil", "missing", "unknown", "-", "--", "–", "—", ".", "..", "/", "无", "缺失"}

_GROUPS = {".": "[, ']", ",": "[. ']"}
# A currency sign before a number; or after it a sign, or a space and a short word.
_UNIT = r"^[-+(]?([$€£¥])|\d( ?[%$€£¥元]| ?°[CF]?| [\p{L}/]{1,6}[23]?|kg|[cmk]m)$"
_ORDERS = {"dmy": "%d-%m-%Y", "mdy": "%m-%d-%Y"}
_PLAIN_DATES = ("%Y-%m-%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
_TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M %p", " %I:%M:%S %p")
_DATE_SHAPE = r"^(\d{4}-\d\d?-\d\d?|(\d\d?[- ](\d\d?|\p{L}{3,9})|\p{L}{3,9} \d\d?,?)[- ]\d{4})\b"
_ROWS_FOR_DECIMAL, _CELLS_FOR_DECIMAL = 2_000, 20_000
_CELLS_FOR_PATTERN = 200


def without_marks(cells: pl.Series, marks: Collection[str], more: Collection[str] = ()) -> pl.Series:
    """The cells, with null for each mark of a missing value."""
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars()
        cells = cells.set(cells.str.to_lowercase().is_in([*marks, *map(str.lower, more)]).fill_null(False), None)
        if not more:
            return cells
    # A mark of -999 also stands for -999.0 and -999,00, and for the nearest float32 in a column of those.
    dtype = cells.dtype if cells.dtype.is_float() else pl.Float64
    numbers, codes = (_as_floats(each).cast(dtype) for each in (cells, pl.Series(list(more), dtype=pl.String)))
    return cells.set((numbers.is_nan() | numbers.is_in(codes.drop_nulls().to_list())).fill_null(False), None)


def _as_floats(cells: pl.Series) -> pl.Series:
    texts = cells.str.replace(r",(\d\d?)$", ".${1}") if cells.dtype == pl.String else cells
    return texts.cast(pl.Float64, strict=False)


def read_categories(cells: pl.Series) -> pl.Series:
    """Text in which 1, +1 and 1.0 are alike, as are TRUE and true, since programs rewrite these as they save."""
    texts = cells.cast(pl.String).str.normalize("NFC").str.replace(r"^(?:\+|(-))?(\d+)(?:[.,]00?)?$", "${1}${2}")
    return texts.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})


def read_numbers(cells: pl.Series, decimal: str, unit: str = "") -> pl.Series:
    """Numbers with that decimal mark, perhaps with thousands set apart, a unit, or a sign in an accountant's style."""
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64)
    if decimal == "." and (plain := cells.cast(pl.Float64, strict=False)).null_count() == cells.null_count():
        return plain
    texts = cells.str.normalize("NFKC").str.replace("−", "-", literal=True).str.replace_all("’", "'", literal=True)
    if unit:
        texts = texts.str.replace(unit, "", literal=True).str.strip_chars()
    texts = texts.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    group = _GROUPS[decimal]
    is_number = texts.str.contains(rf"^[-+]?(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?$")
    numbers = texts.str.replace_all(group, "").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~is_number.fill_null(True), None)


def find_unit(cells: pl.Series) -> str:
    """The commonest unit, if most cells have one."""
    units = cells.str.normalize("NFKC").str.extract_groups(_UNIT).struct.unnest()
    found = units.select(pl.coalesce(pl.all())).to_series().drop_nulls().str.strip_chars()
    return found.mode().sort()[0] if 2 * len(found) > len(cells) else ""


def find_decimal_mark(frame: pl.DataFrame) -> str | None:
    """The mark that more cells show, of those that can be read in only one way."""
    texts = [column.alias("").head(_ROWS_FOR_DECIMAL) for column in frame if column.dtype == pl.String]
    if not texts:
        return None
    cells = pl.concat(texts)
    cells = cells.filter(cells.str.contains(r"\d[.,]\d"))
    cells = cells.gather_every(len(cells) // _CELLS_FOR_DECIMAL + 1)
    points, commas = (read_numbers(cells, mark).count() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def read_dates(cells: pl.Series, order: str | None) -> pl.Series:
    """Days since 1970. Without an order, only dates that need none are read."""
    texts = cells.cast(pl.String).str.replace(r"^(\d+)[/.年](\d+)[/.月](\d+)日?", "${1}-${2}-${3}")
    texts = texts.str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r"^(\d\d?-\w+-)([0-4]\d)\b", "${1}20${2}")
    texts = texts.str.replace(r"^(\d\d?-\w+-)(\d\d)\b", "${1}19${2}")
    texts = texts.set(~texts.str.contains(_DATE_SHAPE).fill_null(True), None)
    dates = (*_PLAIN_DATES, *([_ORDERS[order]] if order else []))
    patterns = [date + time for time in _TIMES for date in dates]
    if len(texts) > 20 * _CELLS_FOR_PATTERN:  # A pattern that fails costs as much as one that fits.
        sample = texts.gather_every(len(texts) // _CELLS_FOR_PATTERN)
        patterns.sort(key=lambda pattern: _days(sample, pattern).null_count())
    days = pl.Series(dtype=pl.Float64).extend_constant(None, len(cells))
    for pattern in patterns:
        if days.null_count() == texts.null_count():
            break
        days = days.zip_with(days.is_not_null(), _days(texts, pattern))
    return days


def _days(texts: pl.Series, pattern: str) -> pl.Series:
    return texts.str.to_datetime(pattern, time_unit="ms", strict=False).dt.epoch("ms") / 86_400_000

"""Numbers, dates and categories from the text of cells. Each reader gives null for a cell that it cannot read."""

from collections.abc import Collection
from contextlib import suppress

import polars as pl

_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", *_ERRORS})
# Among categories these may mean something.
MISSING_NUMBERS = MISSING | {"none", "nil", "missing", "unknown", "-", "--", "–", "—", ".", "..", "/", "无", "缺失"}
# In the place of a unit: what the two parts of 07:21 are, or that some numbers are bounds, as <0.5 is.
HOURS, MINUTES, BOUND = "h:m", "m:s", "^[<>≤≥]=?"

_GROUPS = {".": "[, ']", ",": "[. ']"}
# A currency sign before a number; or after it a sign, or a space and a short word.
_UNIT = r"^[-+(]?([$€£¥])|\d( ?[%$€£¥元]| ?°[CF]?| [\p{L}/]{1,6}[23]?|kg|[cmk]m)$"
_CLOCK = r"^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))? ?(?i:([ap])m)?$"
# A number shows its decimal mark M if three digits do not follow, no thousands can precede, or T sets those apart.
_SHOWS_MARK = r"^[-+]?(\d*M(\d\d?|\d{4,})|(0?|\d{4,}|\d+([T '’]\d{3})+)M\d+|\d+(T\d{3}){2,})([eE][-+]?\d+)?$"
_ORDERS = {"dmy": "%d-%m-%Y", "mdy": "%m-%d-%Y"}
_PLAIN_DATES = ("%Y-%m-%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y")
_TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M %p", " %I:%M:%S %p")
_DATE_SHAPE = r"^(\d{4}-\d\d?-\d\d?|(\d\d?[- ](\d\d?|\p{L}{3,9})|\p{L}{3,9} \d\d?,?)[- ]\d{4})\b"
_CELLS_FOR_DECIMAL, _COLUMNS_FOR_DECIMAL, _CELLS_FOR_PATTERN = 1_000, 100, 200


def without_marks(cells: pl.Series, marks: Collection[str], more: Collection[str] = ()) -> pl.Series:
    """The cells, with null for each mark of a missing value."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    elif cells.dtype == pl.String or (more and cells.dtype.is_temporal()):
        cells, marks = cells.cast(pl.String).str.strip_chars(), {*marks, *map(str.lower, more)}
        cells = cells.set(cells.str.to_lowercase().is_in(list(marks)).fill_null(False), None)
    if not more:
        return cells
    # A mark of -999 also stands for -999.0 and -999,00, and for the nearest float32 in a column of those.
    dtype = cells.dtype if cells.dtype.is_float() else pl.Float64
    texts = (each.cast(pl.String).str.replace(r",(\d\d?)$", ".${1}") for each in (cells, pl.Series(list(more))))
    numbers, codes = (each.cast(dtype, strict=False) for each in texts)
    return cells.set(numbers.is_in(codes.drop_nulls().to_list()).fill_null(False), None)


def read_categories(cells: pl.Series) -> pl.Series:
    """Text in which 1, +1 and 1.0 are alike, as are TRUE and true, since programs rewrite these as they save."""
    texts = cells.cast(pl.String).str.normalize("NFC").str.replace(r"^(?:\+|(-))?(\d+)(?:[.,]00?)?$", "${1}${2}")
    return texts.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})


def read_numbers(cells: pl.Series, decimal: str, unit: str = "") -> pl.Series:
    """Numbers with that decimal mark, perhaps with thousands set apart, a unit, or a sign in an accountant's style."""
    plain = cells.cast(pl.Float64, strict=False)
    if cells.dtype != pl.String or (decimal == "." and plain.count() == cells.count()):
        return plain
    texts = cells.str.normalize("NFKC").str.replace("−", "-", literal=True).str.replace_all("’", "'", literal=True)
    if unit in (HOURS, MINUTES):
        return _read_seconds(texts, unit)
    texts = texts.str.replace(unit, "", literal=unit != BOUND).str.strip_chars() if unit else texts
    texts, group = texts.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}"), _GROUPS[decimal]
    is_number = texts.str.contains(rf"^[-+]?(\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?$")
    numbers = texts.str.replace_all(group, "").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~is_number.fill_null(True), None)


def _read_seconds(cells: pl.Series, unit: str) -> pl.Series:
    *parts, digits, half = cells.str.extract_groups(_CLOCK).struct.unnest()
    days, first, second, third, fraction = (part.cast(pl.Float64) for part in (*parts, "0." + digits))
    first = (first % 12 + 12 * half.is_in(["p", "P"]).cast(pl.Int8)).fill_null(first)
    seconds = (3600 * first + 60 * second + third).fill_null((60 * first + second) * (60 if unit == HOURS else 1))
    return 86_400 * days.fill_null(0) + seconds + fraction.fill_null(0)


def are_numbers(cells: pl.Series, unit: str = "") -> pl.Series:
    return read_numbers(cells, ".", unit).is_not_null() | read_numbers(cells, ",", unit).is_not_null()


def find_unit(cells: pl.Series) -> str:
    """The commonest unit, if most cells have one."""
    if 2 * cells.str.contains(_CLOCK).sum() > len(cells):
        return MINUTES if cells.str.contains(r"^((2[5-9]|[3-5]\d):\d\d|\d+:\d\d[.,]\d+)$").any() else HOURS
    units = cells.str.normalize("NFKC").str.extract_groups(_UNIT).struct.unnest()
    found = units.select(pl.coalesce(pl.all())).to_series().drop_nulls().str.strip_chars()
    return found.mode().sort()[0] if 2 * len(found) > len(cells) else BOUND if cells.str.contains(BOUND).any() else ""


def find_decimal_mark(frame: pl.DataFrame) -> str | None:
    """The mark that more cells show, of those that can be read in only one way."""
    texts = [column for column in frame[:, :_COLUMNS_FOR_DECIMAL] if column.dtype == pl.String]
    cells = pl.concat([pl.Series(dtype=pl.String), *(each.head(_CELLS_FOR_DECIMAL // len(texts)) for each in texts)])
    patterns = (_SHOWS_MARK.replace("M", f"[{mark}]").replace("T", f"[{other}]") for mark, other in (".,", ",."))
    points, commas = (cells.str.contains(pattern).sum() for pattern in patterns)
    return None if points == commas else "." if points > commas else ","


def read_dates(cells: pl.Series, style: str) -> pl.Series:
    """Days since 1970. The style is the order "dmy" or "mdy", or a pattern, for the dates that need one."""
    if cells.dtype.is_temporal():
        return cells.dt.epoch("ms") / 86_400_000
    if style not in _ORDERS:
        days = read_dates(cells.cast(pl.String).str.extract(r"^(\d{4}\D.*)"), "dmy")
        with suppress(pl.exceptions.PolarsError):  # Polars refuses some patterns, such as hours without minutes.
            days = _days(cells.cast(pl.String), style).fill_null(days)
        return days
    texts = cells.cast(pl.String).str.replace(r"^(\d+)[/.年](\d+)[/.月](\d+)日?", "${1}-${2}-${3}")
    texts = texts.str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r"^(\d\d?-\w+-)([0-4]\d)\b", "${1}20${2}")
    texts = texts.str.replace(r"^(\d\d?-\w+-)(\d\d)\b", "${1}19${2}")
    texts = texts.set(~texts.str.contains(_DATE_SHAPE).fill_null(True), None)
    patterns = [date + time for time in _TIMES for date in (*_PLAIN_DATES, _ORDERS[style])]
    if len(texts) > 20 * _CELLS_FOR_PATTERN:  # A pattern that fails costs as much as one that fits.
        sample = texts.gather_every(len(texts) // _CELLS_FOR_PATTERN)
        patterns.sort(key=lambda pattern: _days(sample, pattern).null_count())
    days = pl.Series(dtype=pl.Float64).extend_constant(None, len(cells))
    for pattern in patterns:
        if days.count() < texts.count():
            days = days.fill_null(_days(texts, pattern))
    return days


def _days(texts: pl.Series, pattern: str) -> pl.Series:
    return texts.str.to_datetime(pattern, time_unit="ms", strict=False).dt.epoch("ms") / 86_400_000

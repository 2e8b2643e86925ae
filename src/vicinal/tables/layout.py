"""Finding the table among rows of cells: notes, the header, blank rows and totals."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise, takewhile, zip_longest
from statistics import mode

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted, quoted
from vicinal.tables.table import Table, TableError, check_size, made_up_names
from vicinal.tables.values import MISSING, MISSING_NUMBERS, read_numbers

# A line's number, and its cells.
Row = tuple[int, list[str]]

ROWS_FOR_HEADER, _COLUMNS_FOR_HEADER = 200, 50
_is_number = re.compile(r"[-+−(]?[$€£¥]?[.,]?\d[\d.,:/ TZ+-]*([eE][-+]?\d+)?[%)]?").fullmatch  # Or a date.
_is_period = re.compile(r"(19|20)\d\d([-/]\d\d?.*)?|\d\d?([-/.])\d\d?\3\d+").fullmatch
_is_rule = re.compile(r"([-=:+]{3,})?").fullmatch
_TOTALS = ["total", "totals", "grand total", "sum", "合计", "总计", "summe", "gesamt"]
# Below its names, Orange gives the columns' types, of which a list of values is one, and then their roles.
_ORANGE = re.compile(r"(?P<category>d|discrete|\S+ .+)|[cst]?|continuous|string|text|time").fullmatch
_ORANGE_ROLE = re.compile(r"(?P<metadata>[miw]|meta|ignore|weight)|c?|class|.*=.*").fullmatch


def read_header(rows: list[Row], source: Table) -> tuple[Table, int]:
    """The table with its columns but no rows yet, and the line on which those start."""
    options, remarks = source.options, source.remarks
    check_size(source.name, 0, max((len(cells) for _, cells in rows), default=0))
    rows = [(line, [*map(str.strip, cells)]) for line, cells in rows if line not in options.skip]
    if not (rows := [row for row in rows if any(row[1])]):
        raise TableError(f"{source.name} has no rows of data.")
    start = 0 if options.header else _count_notes(rows, options.delimiter)
    (top, first), body = rows[start], [cells for _, cells in rows[start + 1 :]]
    place, kinds = f"{source.name}, line {top}", _orange_kinds(dict(rows), top) if options.delimiter == "\t" else []
    has_names = bool(kinds) or _is_header(first, body, place) if options.header is None else options.header > 0
    if start:
        remarks.append(f"Passed over {counted(start, 'line')} above the table, which starts on line {top}.")
    if not has_names:
        remarks.append("There is no header, so the columns are named column1, column2 and so on.")
    elif kinds:
        top += 2
    elif body and all(len(cells) == len(first) + 1 and cells[-1] for cells in body):
        first, kinds = _name_row_labels(first, body, place), ["row number"]
    elif body and all(map(_is_rule, body[0])):
        top = rows[start + 1][0]
    elif len(body) > 2 and _is_units(body[0], body[1:]):
        remarks.append(f"Passed over line {(top := rows[start + 1][0])}, which seems to hold units.")
    width = len(first) if options.delimiter and first[-1] else max(_extent(cells) for _, cells in rows[start:])
    names = _unique((first + [""] * width)[:width]) if has_names else made_up_names(width)
    # pandas and R leave their rows' labels without a name.
    kinds = kinds or ["row number" for _ in takewhile(lambda name: has_names and not name, first)]
    frame, declared = pl.DataFrame([*map(pl.Series().alias, names)]), dict(zip(names, kinds, strict=False))
    return replace(source, frame=frame, has_names=has_names, declared=declared), top + has_names


def tabulate(rows: Iterable[Row], layout: Table) -> Table:
    """The rows under the layout's names. Empty cells are null."""
    width, skipped, lines, flat, comments = layout.frame.width, set(layout.options.skip), [], [], []
    for line, cells in rows:
        if len(cells) == width or (len(cells) > width and 0 < _extent(cells) <= width):
            lines.append(line)
            flat += cells[:width]
        elif line not in skipped and _extent(cells):
            if not cells[0].startswith("#"):
                raise TableError(
                    f"{layout.name}, line {line} has {counted(len(cells), 'cell')}, but the table's rows have {width}. "
                    f"Mend it, or pass over it with --skip {line}. If it was misread, give --delimiter or --header."
                )
            comments.append(line)
    if comments:
        layout.remarks.append(f"Passed over {counted(len(comments), 'comment')}, from line {comments[0]} on.")
    texts = pl.Series(flat, dtype=pl.String).str.strip_chars().replace("", None)
    frame = pl.DataFrame({name: texts.gather_every(width, at) for at, name in enumerate(layout.frame.columns)})
    return replace(layout, frame=frame, lines=np.array(lines, int))


def without_ending(batches: Iterable[Table]) -> Iterator[Table]:
    """The batches, without a total at the end or the run of bare separators that spreadsheets leave."""
    filled = (batch for batch in batches if not find_blank_rows(batch).all())
    later = next(filled, None)
    while (batch := later) is not None:
        later = next(filled, None)
        end = len(batch) - int(find_blank_rows(batch)[::-1].argmin())
        leads = next(column for column in map(batch.frame.to_series, range(batch.frame.width)) if column.count())
        if later is None and (lead := leads[end - 1] or "").lower() in _TOTALS and (leads == lead).sum() == 1:
            batch.remarks.append(f"Left out line {batch.lines[end - 1]}, {quoted(lead)}, as a row of totals.")
            batch = batch.part(slice(end - 1))
        yield batch.part(slice(end)) if later is None and len(batch) > end + 1 else batch


def find_blank_rows(table: Table) -> Array:
    if table.frame.to_series().has_nulls() and {*table.frame.dtypes} == {pl.String()}:
        return table.frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    return np.zeros(len(table), bool)


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _extent(cells: list[str]) -> int:
    """How many cells there are, up to the last that holds something."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _count_notes(rows: list[Row], delimiter: str | None) -> int:
    """Titles and comments are lines of words that are much emptier than the rows below, or of another length."""
    later = [cells for _, cells in rows[len(rows) // 2 :]]
    length, usual = mode(map(len, later)), mode(map(_count_filled, later))
    # Other notes show only by the names below them, which are fuller than they, or stand apart.
    for at, ((line, cells), (below, data)) in enumerate(pairwise(rows[1:20]), 1):
        is_words = not any(_is_number(cell) or cell.lower() in MISSING_NUMBERS for cell in cells if cell)
        if is_words and (count := _count_filled(cells)) >= usual - (not cells[0]):
            is_apart = below - 1 == line > rows[at - 1][0] + 1 and 2 * at < len(rows) and cells != rows[0][1]
            if any(map(_is_number, data)) and (is_apart or all(_count_filled(note) < count for _, note in rows[:at])):
                return at
    for at, ((_, cells), (_, data)) in enumerate(pairwise(rows)):
        count, is_above_numbers = _count_filled(cells), any(map(_is_number, data))
        is_comment = cells[0].startswith("#") and (count < usual or delimiter == " ")
        is_data = _is_number(next(filter(None, cells))) and len(cells) == length
        is_sparse = count < usual and (2 * count < usual or (count == 1 and cells[0]))
        is_names = len(cells) == length - 1 or (len(cells) == length and cells[-1])  # Row labels may have none.
        is_note = is_sparse and not is_names if is_above_numbers else is_sparse or len(cells) != length
        if not is_comment and (is_data or not is_note):
            return at
    return len(rows) - 1


def _is_header(first: list[str], body: list[list[str]], place: str) -> bool:
    """Names stand above numbers, and do not come again in their column."""
    if not body:
        return not any(map(_is_number, first))
    numbers, columns, recurs = [], [], []
    for at, cell in enumerate(first):
        if cell.lower() in MISSING_NUMBERS or _COLUMNS_FOR_HEADER <= at < len(first) - 1:
            continue
        values = [cells[at] for cells in body if at < len(cells)]
        present = [value for value in values[:: len(values) // 20 + 1] if value.lower() not in MISSING_NUMBERS]
        if 2 * sum(map(bool, map(_is_number, present))) > len(present):
            if not _is_number(cell):
                return True
            numbers.append(cell)
            columns.append(present)
        elif cell in values or 10 * len(set(values) - MISSING_NUMBERS) < sum(map(bool, values)):
            recurs.append(cell in values)
    if not numbers or any(recurs):
        return not numbers and 2 * sum(recurs) <= len(recurs)
    is_count = (len(numbers) > 2 or not first[0]) and numbers[:20] == [str(at) for at in range(len(numbers))][:20]
    is_periods = len({*numbers}) > 1 and all(map(_is_period, numbers))
    if is_count or (is_periods and not mode(map(bool, map(_is_period, chain(*columns))))):
        return True
    if recurs or _is_axis(numbers[:20], columns[:20]):
        raise TableError(f"{place} could be names or data. Give its number as --header, or --header 0 if it is data.")
    return False


def _is_axis(cells: list[str], columns: list[list[str]]) -> bool:
    """Whether the numbers lie far from those below, and are years or go in even or small steps, as wavelengths do."""
    numbers, *below = (
        read_numbers(pl.Series(each).str.replace(",", "."), ".").to_numpy() for each in (cells, *columns)
    )
    is_far = [len(each) > 1 and abs(x - each.mean()) > 2 * np.ptp(each) for x, each in zip(numbers, below, strict=True)]
    steps = np.diff(numbers)
    is_regular = len(steps) > 1 and np.ptp(steps) < abs(steps[0]) / 10
    is_close = len(steps) and 0 < abs(steps).min() <= abs(steps).max() < abs(numbers[0]) / 20
    return bool(2 * sum(is_far) > len(cells) and (is_regular or is_close or all(map(_is_period, cells))))


def _is_units(cells: list[str], body: list[list[str]]) -> bool:
    """Units are words or dashes, with no digit first, above columns of numbers, and none comes again below."""
    if any(_is_number(cell[:2]) or cell[:1].isdigit() for cell in cells) or {*map(str.lower, cells)} <= MISSING:
        return False
    columns = [(cell, column) for cell, *column in zip(cells, *body, strict=False) if cell.lower() not in MISSING]
    is_new = all(cell not in column or cell in MISSING_NUMBERS for cell, column in columns)
    return is_new and sum(all(map(_is_number, column[:2])) for _, column in columns) >= 2


def _orange_kinds(rows: dict[int, list[str]], top: int) -> list[str]:
    types, roles = rows.get(top + 1, []), rows.get(top + 2, [])
    found = [(_ORANGE_ROLE(role), _ORANGE(kind)) for kind, role in zip_longest(types, roles, fillvalue="")]
    if not {*types} & {"c", "d", "continuous", "discrete"} or not all(map(all, found)):
        return []
    return [role.lastgroup or kind.lastgroup or "" for role, kind in found if role and kind]


def _name_row_labels(names: list[str], body: list[list[str]], place: str) -> list[str]:
    """R writes no name above the rows' labels."""
    labels = [cells[0] for cells in body]
    is_count = all(label.isdecimal() for label in labels) and list(map(int, labels)) == sorted(map(int, labels))
    if len(set(labels)) < len(labels) or not (is_count or not any(map(_is_number, labels))):
        raise TableError(
            f"{place} has {counted(len(names), 'name')}, but the rows have one cell more. "
            'If the commas are decimal, give --delimiter ";".'
        )
    return ["row", *names]


def _unique(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = " ".join(unicodedata.normalize("NFC", cell).split()) or f"column{number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)

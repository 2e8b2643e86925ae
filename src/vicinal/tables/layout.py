"""Finding the table among rows of cells: titles, the header, blank rows and totals."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import polars as pl

from vicinal._runtime.text import counted, quoted
from vicinal.tables.table import BATCH_CELLS, ReadOptions, Table, TableError, check_size, made_up_names
from vicinal.tables.values import MISSING, MISSING_NUMBERS

# A line's number, and its cells.
Row = tuple[int, list[str]]

_ROWS_FOR_HEADER, _COLUMNS_FOR_HEADER = 200, 50
_NUMBER_OR_DATE = re.compile(r"[-+−(]?[$€£¥]?[.,]?\d[\d.,:/ TZ+-]*([eE][-+]?\d+)?[%)]?")
_RULE = re.compile(r"[-=:+]{3,}")
_TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计", "summe", "gesamt"}


def tabulate(rows: Iterator[Row], name: str, options: ReadOptions, remarks: list[str]) -> Iterator[Table]:
    """Batches of the rows below the header. Empty cells are null."""
    skipped = set(options.skip)
    rows = (row for row in rows if row[1] and row[0] not in skipped and row[0] >= (options.header or 0))
    head = _first_rows(rows, name)
    filled = [(line, [cell.strip() for cell in cells]) for line, cells in head if _count_filled(cells)]
    if not filled:
        return
    start = 0 if options.header else _count_titles(filled, options.delimiter)
    (top, first), body = filled[start], [cells for _, cells in filled[start + 1 :]]
    has_names = _is_header(first, body, f"{name}, line {top}") if options.header is None else options.header > 0
    if start:
        remarks.append(f"Passed over {counted(start, 'line')} above the table, which starts on line {top}.")
    if not has_names:
        remarks.append("There is no header, so the columns are named column1, column2 and so on.")
    elif body and all(len(cells) == len(first) + 1 and cells[-1] for cells in body):
        first = _name_row_labels(first, body, f"{name}, line {top}")
    width = len(first) if options.delimiter and first[-1] else max(_extent(cells) for _, cells in filled[start:])
    names = _unique((first + [""] * width)[:width]) if has_names else made_up_names(width)
    if has_names and body and all(map(_RULE.fullmatch, filter(None, body[0]))):
        top = filled[start + 1][0]
    elif has_names and len(body) > 2 and _is_units(body[0], body[1:]):
        top = filled[start + 1][0]
        remarks.append(f"Passed over line {top}, which seems to hold units.")

    below = chain((row for row in head if row[0] >= top + has_names), rows)
    data = _data_rows(below, width, name, options.delimiter is None, remarks)
    while True:
        # One flat list, since a list for each row would keep the garbage collector busy.
        lines, flat = [], []
        for line, cells in islice(data, max(BATCH_CELLS // width, 100)):
            lines.append(line)
            flat += cells
        if not lines:
            return
        texts = pl.Series(flat, dtype=pl.String).str.strip_chars().replace("", None)
        texts, n_rows = texts.gather(np.arange(len(flat)).reshape(-1, width).T.ravel()), len(lines)
        frame = pl.DataFrame({column: texts.slice(at * n_rows, n_rows) for at, column in enumerate(names)})
        yield Table(frame, np.array(lines), name, options, remarks, has_names)


def _first_rows(rows: Iterator[Row], name: str) -> list[Row]:
    head = []
    for row in islice(rows, _ROWS_FOR_HEADER):
        check_size(name, 0, len(row[1]))
        head.append(row)
    return head


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _extent(cells: list[str]) -> int:
    """How many cells there are, up to the last that holds something."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _count_titles(rows: list[Row], delimiter: str | None) -> int:
    """Titles and comments are lines of words that are much emptier than the rows below, or of another length."""
    later = [cells for _, cells in rows[len(rows) // 2 :]]
    length, usual = (
        Counter(map(len, later)).most_common(1)[0][0],
        Counter(map(_count_filled, later)).most_common(1)[0][0],
    )
    for at, (_, cells) in enumerate(rows[:-1]):
        count, below = _count_filled(cells), rows[at + 1][1]
        is_comment = cells[0].startswith("#") and (count < usual or delimiter == " ")
        is_data = _NUMBER_OR_DATE.fullmatch(next(filter(None, cells))) and len(cells) == length
        is_sparse = count < usual and (2 * count < usual or (count == 1 and cells[0]))
        heads_numbers = len(cells) == length - 1 and any(map(_NUMBER_OR_DATE.fullmatch, below))
        is_misfit = delimiter and len(cells) != length and not any(map(_NUMBER_OR_DATE.fullmatch, below))
        if not is_comment and (is_data or not ((is_sparse and not heads_numbers) or is_misfit)):
            return at
    return len(rows) - 1


def _is_header(first: list[str], body: list[list[str]], place: str) -> bool:
    """Names stand above numbers, and do not come again in their column."""
    if len(first) > 2 and first == [str(number) for number in range(len(first))]:
        return True
    if not body:
        return not any(map(_NUMBER_OR_DATE.fullmatch, first))
    above_numbers, recurs = [], []
    for at, cell in enumerate(first):
        if cell.lower() in MISSING_NUMBERS or (at >= _COLUMNS_FOR_HEADER and at < len(first) - 1):
            continue
        values = [cells[at] for cells in body if at < len(cells) and cells[at].lower() not in MISSING_NUMBERS]
        if 2 * sum(_NUMBER_OR_DATE.fullmatch(value) is not None for value in values) > len(values):
            above_numbers.append(None if _NUMBER_OR_DATE.fullmatch(cell) else cell)
        elif cell in values or 10 * len(set(values)) < len(values):
            recurs.append(cell in values)
    if any(above_numbers):
        return True
    if above_numbers and recurs and not any(recurs):
        raise TableError(f"{place} could be names or data. Give its number as --header, or --header 0 if it is data.")
    return not above_numbers and 2 * sum(recurs) <= len(recurs)


def _is_units(cells: list[str], body: list[list[str]]) -> bool:
    """Units are words or dashes, with no digit first, above columns of numbers, and none comes again below."""
    if any(_NUMBER_OR_DATE.match(cell) for cell in cells) or all(cell.lower() in MISSING for cell in cells):
        return False
    columns = [(cell, column) for cell, *column in zip(cells, *body, strict=False) if cell.lower() not in MISSING]
    is_new = all(cell not in column or cell in MISSING_NUMBERS for cell, column in columns)
    return is_new and sum(all(map(_NUMBER_OR_DATE.fullmatch, column[:2])) for _, column in columns) >= 2


def _name_row_labels(names: list[str], body: list[list[str]], place: str) -> list[str]:
    """R writes no name above the rows' labels."""
    labels = [cells[0] for cells in body]
    is_count = all(label.isdecimal() for label in labels) and list(map(int, labels)) == sorted(map(int, labels))
    if len(set(labels)) < len(labels) or not (is_count or not any(map(_NUMBER_OR_DATE.fullmatch, labels))):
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


def _data_rows(rows: Iterator[Row], width: int, name: str, is_sheet: bool, remarks: list[str]) -> Iterator[Row]:
    """Rows of `width` cells, without a total at the end or the run of bare separators that spreadsheets leave."""
    held: list[Row] = []  # A possible total, or blank rows, until a row of data shows that they are not the end.
    totals, first_comment, n_comments = set(_TOTALS), 0, 0
    for row in rows:
        line, cells = row
        if len(cells) != width:
            if not (extent := _extent(cells)):
                continue
            if cells[0].startswith("#") and not is_sheet:
                first_comment, n_comments = first_comment or line, n_comments + 1
                continue
            if extent > width or (len(cells) < width and not is_sheet):
                raise TableError(
                    f"{name}, line {line} has {counted(len(cells), 'cell')}, but the table's rows have {width}. "
                    f"Mend it, or pass over it with --skip {line}. If it was misread, give --delimiter or --header."
                )
            row = line, (cells + [""] * width)[:width]
        lead = cells[0].strip().lower()
        if not lead and not "".join(cells).strip():
            held.append(row)
            continue
        if held:
            totals.discard(held[0][1][0].strip().lower())  # Above data, the word is a value like any other.
            yield from held
            held = []
        if lead in totals:
            held.append(row)
        else:
            yield row
    if n_comments:
        remarks.append(f"Passed over {counted(n_comments, 'comment')} among the rows, from line {first_comment} on.")
    if held and held[0][1][0].strip():
        remarks.append(f"Left out line {held[0][0]}, {quoted(held[0][1][0])}, as a row of totals.")
    elif len(held) == 1:
        yield from held

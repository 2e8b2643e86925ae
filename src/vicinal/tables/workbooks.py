"""Spreadsheets. A column may mix types, so each stored value becomes text that can be read in only one way."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import takewhile
from pathlib import Path
from statistics import mode
from typing import Any

from python_calamine import SheetVisibleEnum, load_workbook

from vicinal._runtime.arrays import spans
from vicinal.tables.formats import choose_part, open_archive
from vicinal.tables.layout import ROWS_FOR_HEADER, read_header, tabulate, without_ending
from vicinal.tables.table import BATCH_CELLS, Table, TableError, check_size

_ROWS_FOR_SHEET = 1_000
# A formula with no value; or with 0, which XlsxWriter saves in its place.
_BARE_FORMULA = rb'<c r="([A-Z]+(\d+))"(?![^>]*"str")[^>]*><f\b[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v>%b</v>)?</c>'


def read_workbook(path: Path, source: Table) -> Iterator[Table]:
    parts, options, has_merges = {}, replace(source.options, delimiter=None), path.suffix.lower() != ".ods"
    if path.suffix.lower() != ".xls":
        with open_archive(path) as archive:  # Reading checks the sums: without its styles, dates would be numbers.
            parts = {name: archive.read(name) for name in archive.namelist()}
    with load_workbook(path) as book:
        shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        names = [name for name in book.sheet_names if name == options.sheet] or shown
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names}
    name = choose_part({key: min(each.height, _ROWS_FOR_SHEET) * each.width for key, each in sheets.items()}, source)
    check_size(path.name, *sheets[name].end or ())
    grid, top = sheets[name].to_python(skip_empty_area=False) or [[""]], max((options.header or 0) - 1, 0)
    _spread_merged(grid, sheets[name].merged_cell_ranges if has_merges else [], joins_names=options.header is None)
    rows = [(line, [*map(_text, row)]) for line, row in enumerate(grid[top:], top + 1) if row.count("") < len(row)]
    layout, start = read_header(rows[:ROWS_FOR_HEADER], replace(source, options=options))
    rows = [row for row in rows if row[0] >= start]
    # The programs that calculate nothing number their sheets in order.
    xml = parts.get(f"xl/worksheets/sheet{book.sheet_names.index(name) + 1}.xml", b"")
    zero = b"0?" if b'fullCalcOnLoad="1"' in parts.get("xl/workbook.xml", b"") else b""
    formulas = re.findall(_BARE_FORMULA % zero, xml) if b"<f" in xml else []
    for batch in without_ending(tabulate(rows[span], layout) for span in spans(len(rows), BATCH_CELLS // len(grid[0]))):
        lines = {*batch.lines.tolist()} - {*options.skip}
        if cell := next((cell.decode() for cell, line in formulas if int(line) in lines), None):
            raise TableError(f"{path.name}: the formula in {cell} has no saved value. Open the file and save it again.")
        yield batch


def _spread_merged(grid: list[list[Any]], merges: list[Any], *, joins_names: bool) -> None:
    """A value holds for every row that it is merged over. A name above several columns is joined to each of theirs."""
    counts, groups = [len(row) - row.count("") for row in grid[:ROWS_FOR_HEADER]], defaultdict[int, list[slice]](list)
    for (top, left), (bottom, right) in merges:
        for row in grid[top + 1 : bottom + 1] if left < len(grid[0]) else []:
            row[left] = grid[top][left]
        groups[top] += [slice(left, right + 1)] * (left < right < len(grid[0]))
    usual = mode(counts[len(counts) // 2 :])
    for at in takewhile(lambda at: joins_names and counts[at] < usual, range(len(counts) - 1)):
        upper, lower = grid[at : at + 2]
        is_title = counts[at] == 1 and not any(any(lower[: group.start]) for group in groups[at])
        is_names = all(isinstance(cell, str) or cell in range(1900, 2100) for cell in lower)
        if is_names and not is_title and any(all(lower[group]) for group in groups[at]):
            for group in groups[at]:
                upper[group] = upper[group][:1] * len(upper[group])
            names = [" ".join(dict.fromkeys(map(_text, pair))) for pair in zip(upper, lower, strict=True)]
            grid[at : at + 2] = [""] * len(upper), names


def _text(value: object) -> str:
    """A stored 1.234 becomes 1.2340, since only text that a person typed could mean a thousand."""
    if isinstance(value, float):
        return text + "0" if (text := repr(value).removesuffix(".0"))[-4:-3] == "." else text
    return f"{value} 00:00:00" if type(value) is date else str(value)

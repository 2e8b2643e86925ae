"""CSV and its kin. Polars parses each block of lines that is regular, and Python's lenient reader the others."""

import csv
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain, islice, takewhile
from statistics import fmean, mode
from typing import Any

import numpy as np
import polars as pl

from vicinal.tables.layout import ROWS_FOR_HEADER, Row, read_header, tabulate, without_ending
from vicinal.tables.table import Table, TableError

# Of two that fit equally well, the earlier is less likely to be part of a cell.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", "，": "full-width commas", " ": "spaces"}
_WHOLE_CELL = re.compile(r"(?!\d+ +-?\d+$)[^\t;|,，\"]*|[-+$]?[\d.]+(,[\d.]+)+")
_TEXT_FOR_HEADER, _FEWEST_LINES = 30_000, 10


def lines_of(block: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*+(?:\r\n?|\n)", block))


def read_delimited(blocks: Iterator[str], source: Table) -> Iterator[Table]:
    block, top = next(blocks), max((source.options.header or 0) - 1, 0)
    head = list(islice(lines_of(block), top, top + ROWS_FOR_HEADER))
    head = head[: max(bisect(list(accumulate(map(len, head))), _TEXT_FOR_HEADER), _FEWEST_LINES)]
    delimiter = source.options.delimiter or _find_delimiter(head, source.name)
    edge, start = rf"[\r\n{re.escape(delimiter)}]", "".join(["\n", *head[: _FEWEST_LINES * 5]])
    quote = max("\"'", key=lambda mark: len(re.findall(rf"{edge} *{mark}[^{mark}\n]*{mark} *(?={edge})", start)))
    if delimiter != "," and not source.options.delimiter:
        source.remarks.append(f"Columns are separated by {_DELIMITERS[delimiter]}.")
    source = replace(source, options=replace(source.options, delimiter=delimiter))
    rows, rest = _split(head, top + 1, quote, replace(source, remarks=[]))
    if rest and not rows:
        raise _open_quote(source, top + 1)
    layout, line = read_header(rows, source)
    body = block[sum(map(len, islice(lines_of(block), line - 1))) :]
    return without_ending(_read_blocks(chain([body], blocks), line, quote, layout))


def _find_delimiter(lines: list[str], name: str) -> str:
    """The one under which most rows are equally long, and fewest cells look like several."""
    lines, scores = [line for line in lines if line.strip() and line[0] != "#"][-60:], {}
    for delimiter in filter("".join(lines).__contains__, _DELIMITERS):
        with suppress(csv.Error):  # Under a wrong one, a whole line may be a cell that is too long.
            widths = [*map(len, rows := list(_reader(lines, delimiter)))]
            if (width := max(mode(widths), mode(widths[len(widths) // 2 :]))) > 1:
                is_whole = [bool(_WHOLE_CELL.fullmatch(cell)) for cells in rows[-10:] for cell in cells[:10]]
                scores[delimiter] = widths.count(width) * (0.2 + fmean(is_whole))
    best = max(scores, key=scores.__getitem__, default=",")
    return "," if best == " " and ".csv" in name.lower() and " " not in lines[0] else best  # One column of phrases.


def _read_blocks(blocks: Iterable[str], line: int, quote: str, layout: Table) -> Iterator[Table]:
    rest: list[str] = []
    for block in blocks:
        if not rest and (frame := _parse_regular(filled := block.rstrip("\r\n"), quote, layout)) is not None:
            yield replace(layout, frame=frame, lines=np.arange(line, line + len(frame)))
            line += len(frame) + len(block[len(filled) :].splitlines()) - 1
        else:
            rows, rest = _split(lines := [*rest, *lines_of(block)], line, quote, layout)
            yield tabulate(rows, layout)
            line += len(lines) - len(rest)
    if rest:
        raise _open_quote(layout, line)


def _parse_regular(block: str, quote: str, layout: Table) -> pl.DataFrame | None:
    """The cells, if each line is a whole row. Then Polars and Python's reader agree."""
    # The empty line keeps Polars from taking the first letters for the sign of a compressed file.
    delimiter, width, data = str(layout.options.delimiter), layout.frame.width, f"\n{block}".encode()
    if delimiter == " " and quote not in block:
        codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
        data = b"\n" + codes[1:][(codes[1:] != ord(" ")) | (codes[:-1] > ord(" "))].tobytes()
    edge = rf"[\n\r\x{{{ord(delimiter):x}}}]"
    is_padded = (" " in block or quote in block) and (block[-1] == " " or _finds(data, f"{edge} | {edge}|{2 * quote}"))
    if not delimiter.isascii() or (is_padded and f" {quote}" in block) or ("\r" in block and _finds(data, r"\r[^\n]")):
        return None
    try:
        dialect: dict[str, Any] = {"separator": delimiter, "quote_char": quote}
        frame = pl.read_csv(data, has_header=False, skip_lines=1, infer_schema=False, **dialect)
    except pl.exceptions.PolarsError:
        return None
    columns = frame.get_columns()
    if columns[-1].has_nulls():  # Polars refuses a long row but pads a short one, which only the delimiters show.
        within = sum(each.str.count_matches(delimiter, literal=True).sum() for each in columns if quote in block)
        if data.count(delimiter.encode()) - within != len(frame) * (frame.width - 1) or frame.width == 1:
            return None
    is_joined = quote in block and len(frame) != data.count(b"\n")
    if is_joined or frame.width < width or any(each.count() for each in columns[width:]):
        return None
    frame = pl.DataFrame(list(map(pl.Series.alias, columns, layout.frame.columns)))
    return frame.select(pl.all().str.strip_chars().replace("", None)) if is_padded else frame


def _finds(data: bytes, pattern: str) -> bool:
    """Several times as fast as Python's search."""
    return pl.Series([data]).cast(pl.String).str.contains(pattern)[0]


def _reader(lines: Iterable[str], delimiter: str, quote: str = '"') -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True)


def _split(lines: list[str], first: int, quote: str, source: Table) -> tuple[list[Row], list[str]]:
    """The rows, and the lines of one that ends inside a quotation."""
    reader, rows, done = _reader([*lines, "\n"], str(source.options.delimiter), quote), [], 0
    try:
        for cells in takewhile(lambda _: reader.line_num <= len(lines), reader):
            # A stray quotation mark looks like a cell of several lines, and swallows rows.
            if reader.line_num > done + 1 and not any(remark.startswith("Quotation") for remark in source.remarks):
                last = first + reader.line_num - 1
                source.remarks.append(f"Quotation marks join lines {first + done} to {last} into one row.")
            rows.append((first + done, cells))
            done = reader.line_num
    except csv.Error as error:
        raise _open_quote(source, first + done) from error
    return rows, lines[done:]


def _open_quote(source: Table, line: int) -> TableError:
    return TableError(f"{source.name}, line {line}: a cell is too long or lacks its closing quote.")

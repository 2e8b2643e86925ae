"""CSV and its kin. Polars parses each block of lines that is regular, and Python's lenient reader the others."""

import csv
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, chain, islice, takewhile
from statistics import mode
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
    quote = max("\"'", key=lambda mark: len(re.findall(rf"{mark}(?<![^\s,;|].).*?{mark}[\s,;|]", "".join(head))))
    delimiter = source.options.delimiter or _find_delimiter(head, quote, source.name)
    if delimiter != "," and not source.options.delimiter:
        source.remarks.append(f"Columns are separated by {_DELIMITERS[delimiter]}.")
    source = replace(source, options=replace(source.options, delimiter=delimiter))
    layout, line = read_header(_split(head, top + 1, quote, replace(source, remarks=[]))[0], source)
    body = block[sum(map(len, islice(lines_of(block), line - 1))) :]
    return without_ending(_read_blocks(chain([body], blocks), line, quote, layout))


def _find_delimiter(lines: list[str], quote: str, name: str) -> str:
    """The one under which most rows are equally long, and fewest cells look like several."""
    lines, scores = [line for line in lines if line.strip() and line[0] != "#"][-60:], {}
    for delimiter in filter("".join(lines).__contains__, _DELIMITERS):
        widths = [len(cells) for cells in _reader(lines, delimiter, quote)]
        if (width := max(mode(widths), mode(widths[len(widths) // 2 :]))) > 1:
            cells = [cell for row in _reader(lines[-10:], delimiter, quote) for cell in row[:10]]
            whole = sum(_WHOLE_CELL.fullmatch(cell) is not None for cell in cells) / len(cells)
            scores[delimiter] = widths.count(width) * (0.2 + whole)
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
        raise TableError(f"{layout.name}, line {line}: a cell lacks its closing quote.")


def _parse_regular(block: str, quote: str, layout: Table) -> pl.DataFrame | None:
    """The cells, if every line is a row of one length and every quotation mark is at the edge of a cell."""
    delimiter, width = str(layout.options.delimiter), layout.frame.width
    if delimiter == " " and quote not in block:
        block = pl.Series([block]).str.replace_all(r"[ \t]+", " ").str.replace_all(r"(?mR)^ | $", "")[0]
    if not delimiter.isascii() or ("\r" in block and block.count("\r") != block.count("\r\n")):
        return None
    codes = np.frombuffer(data := f"\n{block}\n".encode(), np.uint8)
    is_delimiter, is_break, is_quote = (codes == ord(mark) for mark in (delimiter, "\n", quote))
    is_edge = is_delimiter | is_break | is_quote | (codes == ord("\r"))
    if quote in block:
        quotes = np.flatnonzero(is_quote)
        if len(quotes) % 2 or not (is_edge[quotes[::2] - 1].all() and is_edge[quotes[1::2] + 1].all()):
            return None
        is_delimiter &= ~np.logical_xor.accumulate(is_quote)
    # Polars refuses a long row but pads a short one, which only the count of delimiters can show.
    n_rows = int(np.count_nonzero(is_break)) - 1
    n_delimiters, surplus = divmod(int(np.count_nonzero(is_delimiter)), n_rows)
    if surplus or n_delimiters < width - 1:
        return None
    schema = dict.fromkeys(map(str, range(n_delimiters + 1)), pl.String)
    try:
        frame = pl.read_csv(data, has_header=False, separator=delimiter, quote_char=quote, skip_lines=1, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    is_space = (codes <= ord(" ")) & ~is_edge
    if (is_space[1:] & is_edge[:-1]).any() or (is_space[:-1] & is_edge[1:]).any() or 2 * quote in block:
        frame = frame.select(pl.all().str.strip_chars().replace("", None))
    columns = frame.get_columns()
    if len(frame) != n_rows or any(each.count() for each in columns[width:]) or (width == 1 and columns[0].has_nulls()):
        return None
    return pl.DataFrame(dict(zip(layout.frame.columns, columns, strict=False)))


def _reader(lines: Iterable[str], delimiter: str, quote: str) -> Any:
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
        raise TableError(f"{source.name}, line {first + done}: a cell is too long, or its quote is open.") from error
    return rows, lines[done:]

"""From a table's columns to coordinates, in which distances make sense."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array, unit_for
from vicinal._runtime.text import counted, listed, quoted
from vicinal.tables.columns import CATEGORY, Column, category_cells, category_codes, infer_column, read_measures
from vicinal.tables.table import Table, TableError, as_table, check_size
from vicinal.tables.values import BOUND, MISSING

SCALINGS = ("standard", "robust", "none")
# A column of categories gets as many coordinates as fit in these cells, within these bounds.
_CELLS_FOR_CATEGORIES, _NARROWEST, _WIDEST = 10_000_000, 100, 1_000


class Encoded(NamedTuple):
    """Rows as points; the share of each row's values that are missing or new; and each column's new categories."""

    points: Array
    unknown: Array
    unseen: dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class TableEncoder:
    """Turns rows into points. Make one with `TableEncoder.learn`.

    Numbers and dates come first, as (value − centre) / unit, with the median in place of a missing one. Two different
    categories are √2 apart, as two random values of a standardised column are, and one that is missing or new is
    equally far from all. Last comes a mark for each column of numbers or dates that had blanks in training.

    Attributes
    ----------
    columns : list of Column
        All columns of the training table, in order.
    medians, centres, units : ndarray of shape (n_measures,)
    has_names : bool
        Whether the training table named its columns.
    missing : tuple of str
        The marks for a missing value that were given in training, which hold for later tables too.
    blank_marks : dict of str to float
        The mark of a blank: its column's standard deviation, before scaling.
    rare_codes : dict of str to ndarray of shape (n_rare, n_shared)
        Where categories outnumber coordinates, the rarest share some, each with random signs of its own.
    is_reversed : bool
        Whether the numbers come in the opposite of the table's order, so that a latitude precedes its longitude.
    """

    columns: list[Column]
    medians: Array
    centres: Array
    units: Array
    has_names: bool
    missing: tuple[str, ...] = ()
    blank_marks: dict[str, float] = field(default_factory=dict)
    rare_codes: dict[str, Array] = field(default_factory=dict)
    is_reversed: bool = False

    @classmethod
    def learn(
        cls,
        data: Any,
        *,
        target: str | None = None,
        columns: Iterable[str] = (),
        ignore: Iterable[str] = (),
        categorical: Iterable[str] = (),
        mark_blanks: bool = True,
    ) -> Self:
        """Infer the kind of each column. Numbers keep their units until `scaled` is called.

        `columns` names the only ones to use, even if they look like identifiers; `ignore` names ones not to use; and
        `categorical` names ones whose numbers are codes.
        """
        table = as_table(data)
        chosen, ignored, nominal = (set(table.columns(names)) for names in (columns, ignore, categorical))
        target = target and table.column(target)
        found = [
            Column(name, "target" if name == target else "not chosen")
            if name == target or name in ignored or (chosen and name not in chosen)
            else infer_column(table, name, is_nominal=name in nominal, is_chosen=bool(chosen))
            for name in table.frame.columns
        ]
        if not any(column.is_used for column in found):
            kinds = "; ".join(f"{quoted(column.name)}: {column.kind}" for column in found[:8])
            raise TableError(
                f"{table.name} has no column to measure distances by ({kinds}). Name some with --columns or, if the "
                "table was misread, give --delimiter."
            )
        medians = np.array([np.nanmedian(read_measures(table, column)) for column in _measures(found)])
        centres, units = np.zeros(len(medians)), np.ones(len(medians))
        gappy = [column for column in _measures(found) if mark_blanks and column.n_missing]
        marks = {column.name: _deviation(read_measures(table, column)) or 1.0 for column in gappy}
        codes = {column.name: _draw_codes(column, len(table)) for column in found if column.kind == CATEGORY}
        return cls(found, medians, centres, units, table.has_names, tuple(table.options.missing), marks, codes)

    def scaled(self, data: Any, scaling: str) -> Self:
        """A copy that puts the numbers and dates of the data on a "standard" or "robust" scale, or on "none"."""
        if scaling not in SCALINGS:
            raise ValueError(f"Unknown scaling {scaling!r}; choose from {', '.join(SCALINGS)}.")
        plain = replace(self, centres=np.zeros(len(self.medians)), units=np.ones(len(self.medians)))
        if scaling == "none" or not len(self.medians):
            return plain
        from vicinal.scaling import robust, standard

        centres, units, _ = (standard if scaling == "standard" else robust)(
            plain.transform(data)[:, : len(self.medians)]
        )
        assert centres is not None and units is not None
        return replace(self, centres=centres, units=units)

    @property
    def _format_version(self) -> int:
        """Of the model files that can hold it. A reader of version 1 would leave out these coordinates."""
        return 2 if self.blank_marks or self.rare_codes or self.is_reversed else 1

    @property
    def measures(self) -> list[Column]:
        """The columns of numbers and dates, which are the first coordinates."""
        return _measures(self.columns)[:: -1 if self.is_reversed else 1]

    @property
    def nominals(self) -> list[Column]:
        return [column for column in self.columns if column.kind == CATEGORY]

    @property
    def n_coordinates(self) -> int:
        return len(self.medians) + sum(map(self._count_coordinates, self.nominals)) + len(self.blank_marks)

    def coordinates(self) -> dict[str, Array]:
        """The positions of each used column's coordinates. A number's own comes before the mark of its blanks."""
        owners = [column.name for column in self.measures]
        owners += [column.name for column in self.nominals for _ in range(self._count_coordinates(column))]
        places: dict[str, list[int]] = {}
        for at, name in enumerate([*owners, *self.blank_marks]):
            places.setdefault(name, []).append(at)
        return {name: np.array(each) for name, each in places.items()}

    def transform(self, data: Any) -> Array:
        """The rows as points, of shape (n_rows, n_coordinates)."""
        return self.encode(self.align(as_table(data))).points

    def align(self, table: Table) -> Table:
        """Give a table's columns their names in training: by name or, if either table has none, by position."""
        names = [column.name for column in self.columns]
        used = [column.name for column in self.columns if column.is_used]
        table = replace(table, options=replace(table.options, missing={*table.options.missing, *self.missing}))
        # Where training had both "X" and "x", neither may stand in for the other.
        known = set(names)
        sources = {
            name: found for name in names if (found := table.find(name)) and (found == name or found not in known)
        }
        if table.is_sparse and used[0].startswith("feature"):
            zeros = pl.Series(np.zeros(len(table)))
            return replace(table, frame=table.frame.hstack([zeros.alias(name) for name in used if name not in sources]))
        if not (table.has_names and self.has_names):
            layouts = (names, [column.name for column in self.columns if column.kind != "target"], used)
            layout = next((each for each in layouts if len(each) == table.frame.width), None)
            if layout is None:
                raise TableError(
                    f"Without a header, columns are matched by position, but {table.name} has {table.frame.width} "
                    f"and the training table had {len(names)}."
                )
            sources = dict(zip(layout, table.frame.columns, strict=True))
        if missing := [name for name in used if name not in sources]:
            raise TableError(f"{table.name} lacks {listed(missing)}. {table.describe_columns()}")
        frame = pl.DataFrame({name: table.cells(source) for name, source in sources.items()})
        declared = {name: table.declared.get(source, "") for name, source in sources.items()}
        return replace(table, frame=frame, has_names=self.has_names, declared=declared)

    def encode(self, table: Table) -> Encoded:
        """Encode a table that is aligned."""
        measures, nominals, width = self.measures, self.nominals, self.n_coordinates
        check_size(f"{table.name}, with a column for each category,", len(table), width)
        points, unknown, unseen = np.zeros((len(table), width)), np.zeros(len(table)), {}
        places = iter(range(width - len(self.blank_marks), width))
        for at, column in enumerate(measures):
            numbers = read_measures(table, column)
            unknown += (is_missing := np.isnan(numbers))
            if column.name in self.blank_marks:
                points[is_missing, next(places)] = self.blank_marks[column.name] / self.units[at]
            with np.errstate(over="ignore"):
                points[:, at] = (np.where(is_missing, self.medians[at], numbers) - self.centres[at]) / self.units[at]
        start = len(measures)
        for column in nominals:
            cells, count = category_cells(table, column.name, column.categories), self._count_coordinates(column)
            codes = category_codes(cells, column.categories)
            unknown += codes < 0
            if new := cells.filter(codes < 0).drop_nulls().unique(maintain_order=True).to_list():
                unseen[column.name] = new
            signs = self._rare_codes(column)
            n_common = len(column.categories) - len(signs)
            rows, rare = np.flatnonzero((codes >= 0) & (codes < n_common)), np.flatnonzero(codes >= n_common)
            points[rare, start + n_common : start + count] = signs[codes[rare] - n_common] / np.sqrt(signs.shape[1])
            if count == 1:
                points[rows, start] = (1 - 2 * codes[rows]) * np.sqrt(0.5)
            else:
                points[rows, start + codes[rows]] = 1
            start += count
        return Encoded(points, unknown / (len(measures) + len(nominals)), unseen)

    def remarks(self) -> list[str]:
        """What was inferred, in sentences."""
        by_kind: dict[str, list[str]] = {}
        for column in self.columns:
            by_kind.setdefault(column.kind, []).append(column.name)
        used = [f"{counted(len(by_kind[kind]), 'column')} of {kind}s" for kind in ("number", "date") if kind in by_kind]
        if CATEGORY in by_kind:
            used.append(f"{counted(len(self.nominals), 'column')} of categories ({listed(by_kind[CATEGORY])})")
        remarks = [f"Using {', '.join(used)}."]
        for kind in ("row number", "identifier", "free text", "metadata", "constant", "empty"):
            if kind in by_kind:
                remarks.append(f"Set aside as {kind}: {listed(by_kind[kind])}.")
        if gaps := {column.name: column.n_missing for column in self.columns if column.is_used and column.n_missing}:
            remarks.append(f"Filled in {counted(sum(gaps.values()), 'missing value')}, in {listed(gaps)}.")
        for order, first in (("dmy", "day"), ("mdy", "month")):
            if names := [column.name for column in self.measures if column.style == order]:
                remarks.append(f"Dates have the {first} first in {listed(names)}.")
        if names := [column.name for column in self.measures if column.unit == BOUND]:
            remarks.append(f"A bound such as <0.5 counts as its number in {listed(names)}.")
        for column, size in zip(self.measures, np.abs(self.medians).tolist(), strict=True):
            if 2**53 <= size < 2**64:  # Nanosecond times, or codes.
                remarks.append(
                    f"Numbers in {quoted(column.name)} are rounded to multiples of about {np.spacing(size):.0f}. "
                    "If they are codes, --categorical keeps them apart."
                )
        for column in self.nominals:
            remarks += remark_on_marks(column.name, column.categories)
        return remarks

    def _rare_codes(self, column: Column) -> Array:
        """Model files of version 1 have no codes, and tell only the commonest 100 categories apart."""
        return self.rare_codes.get(column.name, np.empty((max(len(column.categories) - 100, 0), 0)))

    def _count_coordinates(self, column: Column) -> int:
        n_rare, n_shared = self._rare_codes(column).shape
        return 1 if len(column.categories) <= 2 else len(column.categories) - n_rare + n_shared


def remark_on_marks(name: str, categories: Sequence[str]) -> list[str]:
    """Point out a category such as NA."""
    marks = [each for each in categories if each.lower() in MISSING]
    return [f"In {quoted(name)}, {quoted(mark)} counts as a value, unless --missing names it." for mark in marks]


def _measures(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column.is_used and column.kind != CATEGORY]


def _deviation(numbers: Array) -> float:
    unit = unit_for(float(np.nanmax(np.abs(numbers))))  # Some files mark odd values by the largest floats.
    return float(np.nanstd(numbers * unit)) / unit


def _draw_codes(column: Column, n_rows: int) -> Array:
    width, count = min(max(_CELLS_FOR_CATEGORIES // n_rows, _NARROWEST), _WIDEST), len(column.categories)
    shape = (count - width // 2, width // 2) if count > width else (0, 0)
    return np.random.default_rng(0).choice(np.array([-1, 1], np.int8), shape)

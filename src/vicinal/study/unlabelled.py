"""Densities and neighbours of a table's rows."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.text import counted, listed, quoted
from vicinal.search import Index
from vicinal.tables import Table, TableEncoder, TableError, as_table
from vicinal.tables.columns import read_measures

PAIRS_AT_ONCE, _MOST_PAIRS = 2_000_000, 200_000_000
# A window's shape takes time that grows as the cube of the columns.
_MOST_DENSITY_COLUMNS = 1_000


class TableDensity(NamedTuple):
    """A fitted density, the complete rows to which it was fitted, and their lines."""

    model: Any
    rows: pl.DataFrame
    lines: Array
    remarks: list[str]

    def at_rows(self) -> pl.DataFrame:
        logs = self.model.score_samples(self.rows)
        return _beside(self.rows, line=self.lines, density=np.exp(logs), log_density=logs)

    def on_grid(self, points: int) -> pl.DataFrame:
        axes, values = self.model.grid(points)
        nodes = (each.ravel() for each in np.meshgrid(*axes, indexing="ij"))
        return _beside(pl.DataFrame(dict(zip(self.rows.columns, nodes, strict=True))), density=values.ravel())


def table_density(data: Any, estimator: Any, columns: Collection[str] = ()) -> TableDensity:
    """Fit a density estimator to the named columns, by default all that hold numbers, in their own units."""
    table = as_table(data)
    encoder = TableEncoder.learn(table, mark_blanks=False, columns=columns)
    measures = {column.name: column for column in encoder.measures}
    names = table.columns(columns) or list(measures)
    if unfit := [name for name in names if name not in measures]:
        raise TableError(f"A density needs numbers, and {quoted(unfit[0])} has none.")
    if not names:
        raise TableError(f"A density needs numbers, and {table.name} has no column of them.")
    if len(names) > _MOST_DENSITY_COLUMNS:
        raise TableError(f"A density takes up to {_MOST_DENSITY_COLUMNS:,} columns. Name a few with --columns.")
    values = np.column_stack([read_measures(table, measures[name]) for name in names])
    is_complete, remarks = ~np.isnan(values).any(axis=1), [*table.remarks, f"Density of {listed(names)}."]
    if lines := table.lines[~is_complete].tolist():
        remarks.append(f"Left out {counted(len(lines), 'row')} with missing values: line {listed(lines)}.")
    if is_complete.sum() < 2:
        raise TableError(f"A density needs two rows with values in all of {listed(names)}.")
    rows = pl.DataFrame(values[is_complete], names, orient="row")
    return TableDensity(estimator.fit(rows), rows, table.lines[is_complete], remarks)


class TableNeighbors:
    """Exact neighbours among a table's rows, as frames with the columns `line`, `rank`, `neighbor_line`, `distance`.

    By default numbers keep their units if the table has nothing else, and are standardised if it has categories.
    The other keywords are those of `TableEncoder.learn`.
    """

    def __init__(
        self, data: Any, *, metric: str = "euclidean", scaling: str | None = None, **choices: Collection[str]
    ) -> None:
        table = as_table(data)
        encoder = TableEncoder.learn(table, mark_blanks=False, target=None, **choices)
        scaling = scaling or ("standard" if encoder.nominals else "none")
        self.encoder = encoder.scaled(table, scaling)
        self.index, self._lines = Index(self.encoder.transform(table), metric), table.lines
        self.remarks = [
            *table.remarks,
            *encoder.remarks(),
            f"Distances are {self.index.metric}, with scaling {scaling}.",
        ]

    def of_rows(self, k: int) -> Iterator[pl.DataFrame]:
        """The neighbours of each of the table's own rows, which is not its own neighbour."""
        if k * len(self._lines) > _MOST_PAIRS:
            raise TableError(f"That is over {_MOST_PAIRS:,} pairs. Lower k, or give the table as queries too.")
        distances, rows = self.index.query(None, k)
        for span in spans(len(rows), PAIRS_AT_ONCE // k + 1):
            yield self._pairs(self._lines[span], distances[span], rows[span])

    def of(self, batches: Iterable[Table], k: int) -> Iterator[pl.DataFrame]:
        """The neighbours of the rows of another table, such as `scan_table` gives."""
        noted = set[str]()
        for table in map(self.encoder.align, batches):
            for span in spans(len(table), PAIRS_AT_ONCE // max(k, self.encoder.n_coordinates) + 1):
                points, _, unseen = self.encoder.encode(table.part(span))
                self.remarks += [
                    f"New in {quoted(name)}: {listed(unseen[name])}." for name in unseen if name not in noted
                ]
                noted.update(unseen)
                yield self._pairs(table.lines[span], *self.index.query(points, k))

    def _pairs(self, lines: Array, distances: Array, rows: Array) -> pl.DataFrame:
        return pairs_frame(lines, distances, self._lines[rows])


def pairs_frame(lines: Array, distances: Array, neighbor_lines: Array) -> pl.DataFrame:
    count, k = distances.shape
    found = {"neighbor_line": neighbor_lines.ravel(), "distance": distances.ravel()}
    return pl.DataFrame({"line": lines.repeat(k), "rank": np.tile(np.arange(1, k + 1), count), **found})


def _beside(frame: pl.DataFrame, **more: Array) -> pl.DataFrame:
    """Add columns, without replacing one of the user's that has the same name."""
    for name, values in more.items():
        while name in frame.columns:
            name += "_"
        frame = frame.with_columns(pl.Series(name, values))
    return frame

"""Densities and neighbours of a table's rows."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.text import counted, listed, quoted
from vicinal.density.box import Box
from vicinal.search import Index
from vicinal.study.places import EARTH_RADIUS, in_degrees
from vicinal.tables import Table, TableEncoder, TableError, as_table
from vicinal.tables.columns import DATE, read_measures

PAIRS_AT_ONCE, _MOST_PAIRS = 2_000_000, 200_000_000
# A window's shape takes time that grows as the cube of the columns.
_MOST_DENSITY_COLUMNS = 1_000
# Each bound doubles the work, and rules out a tilted window.
_MOST_COLUMNS_TO_BOUND = 3


class TableDensity(NamedTuple):
    """A fitted density, the complete rows to which it was fitted, and their lines.

    With `offsets`, the model is that of log10(rows + offsets). Densities are still given in the units of the rows.
    """

    model: Any
    rows: pl.DataFrame
    lines: Array
    remarks: list[str]
    offsets: Array | None = None
    dates: tuple[str, ...] = ()  # The columns that are days since 1970.

    @property
    def points(self) -> pl.DataFrame:
        """The rows as the model sees them."""
        if self.offsets is None:
            return self.rows
        added = [f" + {offset:g}" if offset else "" for offset in self.offsets]
        names = [f"log10({name}{more})" for name, more in zip(self.rows.columns, added, strict=True)]
        return pl.DataFrame(np.log10(self.rows.to_numpy() + self.offsets), names, orient="row")

    def at_rows(self) -> pl.DataFrame:
        logs = self.model.score_samples(points := self.points) - self._log_slopes(points.to_numpy())
        return _beside(self.rows, line=self.lines, density=np.exp(logs), log_density=logs)

    def on_grid(self, points: int) -> pl.DataFrame:
        axes, values = self.model.grid(points)
        nodes = np.column_stack([each.ravel() for each in np.meshgrid(*axes, indexing="ij")])
        values = values.ravel() / np.exp(self._log_slopes(nodes))
        if self.offsets is not None:
            nodes = np.maximum(10**nodes - self.offsets, 0)
        return _beside(pl.DataFrame(nodes, self.rows.columns, orient="row"), density=values)

    def _log_slopes(self, points: Array) -> Array | float:
        """The logarithm of the volume of rows that a unit volume of points stands for."""
        return 0.0 if self.offsets is None else (points * math.log(10) + math.log(math.log(10))).sum(axis=1)


def table_density(
    data: Any, estimator: Any, columns: Collection[str] = (), *, bounds: Any = "auto", log: bool = False
) -> TableDensity:
    """Fit a density estimator to the named columns, by default all that hold numbers, in their own units.

    `bounds` is as for `KernelDensity`. "auto" keeps those of the estimator; if it has none, up to three columns without
    negative values are bounded at 0 where mass would cross it. `log` fits the estimator to the columns' logarithms.
    """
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
    values, is_auto = values[is_complete], isinstance(bounds, str) and bounds == "auto"
    offsets = _log_offsets(values, names) if log else None
    dates = tuple(name for name in names if measures[name].kind == DATE)
    found = TableDensity(estimator, rows, table.lines[is_complete], remarks, offsets, dates)
    if is_auto:
        bounds = getattr(estimator, "bounds", None)
    box = Box.of(bounds, len(names))
    box.check_holds(values)
    if "bounds" not in estimator.get_params():
        if bounds is not None:
            raise TableError(f"{type(estimator).__name__} takes no bounds, since it does not integrate to 1.")
        estimator.fit(found.points)
        return found
    ends = np.column_stack([box.low, box.high])
    if offsets is not None:
        with np.errstate(divide="ignore"):
            ends = np.log10(ends.clip(0) + offsets[:, None])
    estimator.set_params(bounds=ends.tolist() if np.isfinite(ends).any() else None).fit(found.points)
    if is_auto and bounds is None and not log and len(names) <= _MOST_COLUMNS_TO_BOUND:
        _bound_at_zero(estimator, rows, remarks)
    return found


def _log_offsets(values: Array, names: list[str]) -> Array:
    """A column with zeros is raised by its least other value, which for counts is 1."""
    if len(unfit := np.flatnonzero((values.min(axis=0) < 0) | (values.max(axis=0) == 0))):
        raise TableError(f"Logarithms need values above 0 and none below, unlike those of {quoted(names[unfit[0]])}.")
    return np.where(values.min(axis=0) > 0, 0.0, values.min(axis=0, where=values > 0, initial=np.inf))


def _bound_at_zero(model: Any, rows: pl.DataFrame, remarks: list[str]) -> None:
    if not getattr(model, "_reflects", True) or np.ndim(getattr(model, "bandwidth", 0)) == 2:
        return
    crosses = [axis[0] < 0 <= least for axis, least in zip(model.grid(2)[0], rows.min().row(0), strict=True)]
    if any(crosses):
        model.set_params(bounds=[(0, None) if each else None for each in crosses]).fit(rows)
        names = listed(list(itertools.compress(rows.columns, crosses)))
        remarks.append(f"No mass is put below 0 for {names}, since no value is. --bounds none allows it.")


class TableNeighbors:
    """Exact neighbours among a table's rows, as frames with the columns `line`, `rank`, `neighbor_line`, `distance`.

    By default numbers keep their units if the table has nothing else, and are standardised if it has categories.
    The metric "haversine" takes degrees, and gives kilometres. The other keywords are those of `TableEncoder.learn`.
    """

    def __init__(
        self,
        data: Any,
        *,
        metric: str = "euclidean",
        scaling: str | None = None,
        device: str = "cpu",
        **choices: Collection[str],
    ) -> None:
        table = as_table(data)
        encoder = TableEncoder.learn(table, mark_blanks=False, target=None, **choices)
        scaling = scaling or ("standard" if encoder.nominals else "none")
        self.encoder, self._unit, distances = encoder.scaled(table, scaling), 1.0, f"with scaling {scaling}."
        if metric == "haversine":
            self.encoder, remark = in_degrees(encoder, table, scaling)
            self._unit, distances = EARTH_RADIUS, f"in kilometres. {remark}"
        self.index, self._lines = Index(self.encoder.transform(table), metric, device=device), table.lines
        self.remarks = [
            *table.remarks,
            *encoder.remarks(),
            f"Distances are {self.index.metric}, {distances}",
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
        return pairs_frame(lines, self._unit * distances, self._lines[rows])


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

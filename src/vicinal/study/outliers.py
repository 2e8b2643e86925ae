"""The rows of a table that are least like any others, and the columns that make each so.

Numbers are scaled and then whitened, so that a row which breaks a tight relation between columns lies far out though
each of its values is ordinary. A row's score is its root mean square distance to its k nearest rows.
"""

import heapq
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted
from vicinal.scaling import standard
from vicinal.search import Index
from vicinal.search.request import whole_number
from vicinal.tables import Table, TableEncoder, TableError, as_table
from vicinal.tables.columns import DATE, category_cells, category_codes, read_measures
from vicinal.tools import KNNImputer

# The share at each end of a column that has no say in its scale, so that one wild value hides no other.
_TRIMMED = 0.005
# Added to the variance in each direction, so that whitening stretches none more than tenfold.
_RIDGE = 0.01
# In units of a column's scale. Squares must stay finite.
_FARTHEST = 1e100
_MOST_MEASURES, _MOST_NEIGHBORS, _MOST_EXPLAINED = 1_000, 1_000, 1_000
# Blanks are filled in from a sample of so many rows, and reasons sought in one of so many cells.
_DONORS, _CELLS_FOR_REASONS = 3_000, 100_000
_HIGHEST_ORDINARY_SCORE = 3
# Columns are blamed until no more than this share of a row's squared distance is left.
_LEFT, _MOST_BLAMED = 0.25, 3


class TableOutliers(NamedTuple):
    """The oddest rows first, with their `rank`, `line`, `score`, `columns` and `reason`. A typical score is 1."""

    rows: pl.DataFrame
    remarks: list[str]


def table_outliers(
    data: Any, *, top: int = 50, k: int = 20, id: str | None = None, device: str = "cpu", **choices: Collection[str]
) -> TableOutliers:
    """Find the `top` oddest rows. `id` is a column that names them; other keywords are `TableEncoder.learn`'s."""
    table, top, k = as_table(data), whole_number(top, "top"), whole_number(k, "k")
    if k > _MOST_NEIGHBORS:
        raise TableError(f"k is {k:,}, and the limit is {_MOST_NEIGHBORS:,}.")
    id = id and table.column(id)
    encoder = TableEncoder.learn(table, mark_blanks=False, target=id, **choices)
    space = _Space(table, encoder)
    if len(table) < 3:
        raise TableError(f"Outliers need three rows, and {table.name} has {len(table)}.")
    k = min(k, max(len(table) // 5, 2))  # Among nearly all rows, none has near ones.
    distances, near = Index(space.whitened(), expected_k=k, device=device).query(None, k)
    squares = np.einsum("ij,ij->i", distances, distances) / k
    typical = np.median(squares) or 1  # It is 0 if most rows have k copies.

    # What stands in for a blank must not make its row odd. That only lowers scores, so few rows need it.
    best: list[tuple[float, int]] = []
    for row in np.argsort(-squares, kind="stable").tolist():
        if len(best) == top and squares[row] <= best[0][0]:
            break
        square = max(squares[row] - space.due_to_blanks(row, near[row]), 0)
        (heapq.heappushpop if len(best) == top else heapq.heappush)(best, (square, -row))
    best.sort(reverse=True)
    rows = np.array([-row for _, row in best])

    is_ordinary = squares <= _HIGHEST_ORDINARY_SCORE**2 * typical
    sample = sample_of(np.flatnonzero(is_ordinary), max(_CELLS_FOR_REASONS // len(encoder.columns), 10 * k))
    reasons: list[dict[str, str]] = [{}] * len(rows)
    for at, row in enumerate(rows[:_MOST_EXPLAINED].tolist()):
        peers = np.union1d(sample, near[row])
        peers = peers[is_ordinary[peers] & (peers != row)]
        reasons[at] = space.reasons(row, peers, min(k, len(peers)), typical)
    found = {
        "rank": np.arange(1, len(rows) + 1),
        "line": table.lines[rows],
        **({"id": table.cells(id).gather(rows)} if id else {}),
        "score": np.sqrt(np.array([square for square, _ in best]) / typical).round(3),
        "columns": ["; ".join(each) for each in reasons],
        "reason": ["; ".join(each.values()) for each in reasons],
    }
    remark = f"A score is the distance to the {counted(k, 'nearest row')}, over that of a typical row."
    return TableOutliers(pl.DataFrame(found), [*table.remarks, *encoder.remarks(), remark])


class _Space:
    """The rows as points: numbers on a trimmed scale with their blanks filled in, and then the categories."""

    def __init__(self, table: Table, encoder: TableEncoder) -> None:
        self._measures, self._nominals, width = encoder.measures, encoder.nominals, len(encoder.measures)
        if width > _MOST_MEASURES:
            raise TableError(f"Outliers take up to {_MOST_MEASURES:,} columns of numbers. Name some with --columns.")
        codes = [
            category_codes(category_cells(table, each.name, each.categories), each.categories)
            for each in self._nominals
        ]
        self._codes = np.reshape(codes, (len(codes), len(table))).T
        self._values = np.reshape([read_measures(table, each) for each in self._measures], (width, len(table))).T
        self._numbers, self._categories = np.hsplit(encoder.transform(table), [width])
        self._precision = np.linalg.inv(self._scale_numbers()) if width else np.eye(0)

    def _scale_numbers(self) -> Array:
        """Return their covariance."""
        (n_rows, width), values = self._values.shape, self._values
        low = np.nanquantile(values, _TRIMMED, axis=0, method="higher")
        high = np.nanquantile(values, 1 - _TRIMMED, axis=0, method="lower")
        ends = np.where(high > low, [low, high], [[-np.inf], [np.inf]])
        scaling = standard(self._numbers.clip(*ends))
        with np.errstate(over="ignore"):
            numbers = scaling.apply(values).clip(-_FARTHEST, _FARTHEST)
        clipped = numbers.clip(*scaling.apply(ends))
        if np.isnan(clipped).any():
            clipped = KNNImputer(keep_empty_features=True).fit(sample_of(clipped, _DONORS)).transform(clipped)
        self._numbers[:] = np.where(np.isnan(numbers), clipped, numbers)
        # With few rows for the columns, a narrow direction is mostly chance.
        return np.atleast_2d(np.cov(clipped.T, bias=True)) + (_RIDGE + width / n_rows) * np.eye(width)

    def whitened(self) -> Array:
        return np.hstack([self._numbers @ np.linalg.cholesky(self._precision), self._categories])

    def due_to_blanks(self, row: int, neighbors: Array) -> float:
        """How much less the row's mean squared distance would be without the columns in which it is blank."""
        if not len(blanks := np.flatnonzero(np.isnan(self._values[row]))):
            return 0.0
        pulls = self._precision[blanks] @ (self._numbers[row] - self._numbers[neighbors]).T
        return float((pulls * np.linalg.solve(self._precision[np.ix_(blanks, blanks)], pulls)).sum()) / len(neighbors)

    def reasons(self, row: int, peers: Array, k: int, typical: float) -> dict[str, str]:
        """A phrase for each blamed column: those far beyond all peers, then those without which some come nearest."""
        own, theirs, is_blank = self._numbers[row], self._numbers[peers], np.isnan(self._values[row])
        within = own.clip(theirs.min(axis=0) - 1, theirs.max(axis=0) + 1)
        beyond = np.abs(own - within) * ~is_blank
        blamed = np.argsort(-beyond, kind="stable")[: min(np.count_nonzero(beyond), _MOST_BLAMED)].tolist()
        # Two categories are √2 apart.
        mismatches = 2.0 * (self._codes[peers] != self._codes[row]) * (self._codes[row] >= 0)
        distances = _Distances(within - theirs, self._precision, mismatches)
        for column in np.flatnonzero(is_blank).tolist():
            distances.leave_out(column)
        enough = max(_LEFT * _mean_of_least(distances.squares, k), typical)
        for column in blamed:
            distances.leave_out(column)
        while len(blamed) < _MOST_BLAMED and (left := _mean_of_least(distances.squares, k)) > enough:
            without = _mean_of_least(distances.without_each(), k)
            if without.min() > 0.95 * left:
                break
            blamed.append(int(without.argmin()))
            distances.leave_out(blamed[-1])
        alike = peers[np.argsort(distances.squares, kind="stable")[:k]]
        return dict(self._phrase(column, row, alike) for column in blamed)

    def _phrase(self, column: int, row: int, alike: Array) -> tuple[str, str]:
        if (at := column - len(self._measures)) >= 0:
            nominal, codes = self._nominals[at], self._codes[:, at]
            share = f"{(codes[alike] == codes[row]).sum()} of {len(alike)}"
            return nominal.name, f"{nominal.name} is {nominal.categories[codes[row]]}, as in {share} rows like it"
        measure, values = self._measures[column], self._values[:, column]
        show = _as_day if measure.kind == DATE else "{:.12g}".format
        phrase = f"{measure.name} is {show(values[row])}"
        if len(known := np.sort(values[alike][~np.isnan(values[alike])])):
            phrase += f", where rows like it have about {show(known[len(known) // 2])}"
        return measure.name, phrase


class _Distances:
    """The squared distances of one row to others, as columns are left out. Numbers come first, then categories."""

    def __init__(self, steps: Array, precision: Array, mismatches: Array) -> None:
        self._pulls, self._precision, self._mismatches = steps @ precision, precision.copy(), mismatches
        self.squares = (steps * self._pulls).sum(axis=1) + mismatches.sum(axis=1)

    def without_each(self) -> Array:
        return self.squares[:, None] - np.hstack([self._pulls**2 / np.diag(self._precision), self._mismatches])

    def leave_out(self, column: int) -> None:
        if (at := column - len(self._precision)) >= 0:
            self.squares -= self._mismatches[:, at]
            self._mismatches[:, at] = 0
            return
        # One step of Gaussian elimination gives the precision of the other numbers alone.
        pull, line = self._pulls[:, column].copy(), self._precision[column].copy()
        self.squares -= pull**2 / line[column]
        self._pulls -= np.outer(pull, line / line[column])
        self._precision -= np.outer(line, line / line[column])
        self._precision[column, column] = 1


def _mean_of_least(squares: Array, k: int) -> Any:
    return np.partition(squares, k - 1, axis=0)[:k].mean(axis=0)


def _as_day(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).removesuffix("T00:00:00")

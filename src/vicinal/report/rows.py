"""The user's own rows, as small tables: those that look wrong, and those that explain an answer."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import figure, percent, quoted, shortened
from vicinal.report.answers import FEW_ROWS, has_classes
from vicinal.study.findings import Study

_MOST_COLUMNS, _MOST_SUSPECTS, _NEIGHBORS = 6, 100, 4


class RowListing(NamedTuple):
    title: str
    names: list[str]
    cells: list[list[str]]


def suspect_table(study: Any) -> RowListing | None:
    if not (found := study.suspect_rows()[:_MOST_SUSPECTS]):
        return None
    if has_classes(study.model):
        names, positions = ["Looks like", "Chance it is wrong"], study.suspects.rows
        verdicts = [[row["suggested"], percent(min(row["score"], 0.9995))] for row in found]
    else:
        names, positions = ["Predicted", "Interval"], study.outliers
        verdicts = [[figure(row["prediction"]), f"{figure(row['low'])} to {figure(row['high'])}"] for row in found]
    return _rows(study, "", positions[:_MOST_SUSPECTS], names, verdicts)


def explanations(study: Study) -> list[RowListing]:
    """A typical row, a doubtful one and a missed one, each above its nearest among the rows that the rule has seen."""
    if (half := study.half) is None or not study.is_filled[half.rows].any():
        return []
    is_filled = study.is_filled[half.rows]
    model, answers, rows = study.model, half.answers[is_filled], half.rows[is_filled]
    labels, mistakes = model.training_.labels[rows], model._mistakes(answers, model.training_.labels[rows])
    if has_classes(model):
        sureness, rarity = answers.max(axis=1), np.bincount(model.training_.labels)[labels]
        right = np.flatnonzero(mistakes == 0)
        right = right[np.lexsort([-sureness[right], rarity[right], rarity[right] < 2 * FEW_ROWS])]
        picks = {"A right answer": right[:1], "A close call": sureness.argsort()[: int(sureness.min() < 0.75)]}
        picks["A wrong answer"] = _middle(np.flatnonzero(mistakes), sureness, 0.75)
    else:
        everything = np.arange(len(rows))
        picks = {
            "A typical answer": _middle(everything, mistakes, 0.5),
            "A large miss": _middle(everything, mistakes, 0.97),
        }
    tables = []
    for at, title in {int(each[0]): title for title, each in picks.items() if len(each)}.items():
        if has_classes(model):
            name = model.class_names_[answers[at].argmax()]
            said = f"{quoted(name)}, with probability {min(answers[at].max(), 0.99):.0%}"
        else:
            said = figure(answers[at, 0])
        near = half.rule.nearest(model.training_.points[rows[at : at + 1]], min(_NEIGHBORS, len(half.known)))[1][0]
        tables.append(
            _rows(study, f"{title}: {said}", np.append(rows[at], half.known[near]), [], [[]] * (len(near) + 1))
        )
    return tables


def _middle(rows: Array, keys: Array, quantile: float) -> Array:
    return rows[keys[rows].argsort(kind="stable")][int(quantile * len(rows)) :][:1]


def _rows(study: Study, title: str, positions: Array, extra_names: list[str], extras: list[list[str]]) -> RowListing:
    """The line, any id or group, the target, the extras, and the columns that matter most, as the table has them."""
    model, table = study.model, study.table
    first = [*dict.fromkeys(filter(None, [model.id_, model.group_])), model.target_]
    ranked = [each.name for each in study.columns] or list(model.encoder_.coordinates())
    last = [name for name in ranked if name not in first][:_MOST_COLUMNS]
    columns = {name: _texts(table.cells(name).gather(positions), name == model.id_) for name in (*first, *last)}
    cells = [
        [str(table.lines[row]), *(columns[name][at] for name in first), *extra, *(columns[name][at] for name in last)]
        for at, (row, extra) in enumerate(zip(positions, extras, strict=True))
    ]
    return RowListing(title, ["Line", *first, *extra_names, *last], cells)


def _texts(cells: pl.Series, is_id: bool) -> list[str]:
    """Only long fractions are rounded."""
    texts, numbers = cells.cast(pl.String).fill_null(""), cells.cast(pl.String).cast(pl.Float64, strict=False)
    return [
        text if is_id else shortened(figure(number, 5) if number and number % 1 and len(text) > 10 else text, 40)
        for text, number in zip(texts, numbers, strict=True)
    ]

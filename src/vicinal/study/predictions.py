"""A model's answers for a table, and what in the table deserves a remark."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.text import counted, listed, percent, quoted
from vicinal.study.classifier import TableClassifier
from vicinal.tables import Table, TableError, as_table
from vicinal.tables.columns import category_cells, category_codes

FAR, UNKNOWN = "far from all training rows", "most values missing or new"
# Of the new values of one column, so that a stream of any length needs bounded memory.
_MOST_REMEMBERED = 1_000
_CELLS_AT_ONCE = 4_000_000
# Beyond this a row is far from everything, and squares could overflow.
_FARTHEST = 1e100


class Predictor:
    """Call it on a table for a frame of answers, or give `stream` the batches of a long one; then read `remarks`.

    The frame has the columns `prediction`, `p(CLASS)` for each class, `unsupported`, `line` and, with `explain`,
    `neighbors`.

    Attributes
    ----------
    n_rows, n_unsupported : int
    n_scored, n_wrong : int
        The rows whose target is given and is a class of the model, and those of them that were misclassified.
    unseen : dict of str to list of str
        For each column, the target included, the values that training did not have.
    """

    def __init__(self, model: TableClassifier, *, explain: bool = False) -> None:
        self.model, self.explain = model, explain
        self.n_rows = self.n_unsupported = self.n_scored = self.n_wrong = self._n_new_labels = 0
        self.unseen: dict[str, list[str]] = {}
        self._is_by_position = False

    def __call__(self, data: Any) -> pl.DataFrame:
        return pl.concat(self.stream([as_table(data)]))

    def stream(self, batches: Iterable[Table]) -> Iterator[pl.DataFrame]:
        """The answers in frames of bounded size, however many classes or neighbours there are."""
        model = self.model
        width = max(model.encoder_.n_coordinates, len(model.classes_), model.choice_["n_neighbors"])
        for batch in batches:
            if not len(batch):
                raise TableError(f"There are no rows in {batch.name}.")
            self._is_by_position = batch.has_names != model.encoder_.has_names
            table = model.encoder_.align(batch)
            for span in spans(len(table), _CELLS_AT_ONCE // width + 1):
                yield self._answer(table.part(span))

    @property
    def error(self) -> float | None:
        return self.n_wrong / self.n_scored if self.n_scored else None

    def remarks(self) -> list[str]:
        model, remarks = self.model, []
        if self._is_by_position:
            remarks.append("Only one of the two tables has a header, so their columns were matched by position.")
        for name, values in self.unseen.items():
            if name != model.target_:
                remarks.append(f"{quoted(name)} has values that training did not, taken as missing: {listed(values)}.")
        if self.n_unsupported:
            remarks.append(f"Marked as unsupported: {self.n_unsupported:,} of {counted(self.n_rows, 'row')}.")
        if self._n_new_labels:
            remarks.append(
                f"Not scored: {counted(self._n_new_labels, 'row')} with labels that training did not have: "
                f"{listed(self.unseen[model.target_])}. The model knows {listed(model.classes_.tolist())}."
            )
        if self.error is not None:
            remarks.append(
                f"Error rate: {percent(self.error)} ({self.n_wrong:,} of {counted(self.n_scored, 'labelled row')})."
            )
        return remarks

    def _answer(self, table: Table) -> pl.DataFrame:
        model, classes = self.model, self.model.classes_.tolist()
        points, unknown, unseen = model.encoder_.encode(table)
        shares = model.vote(points.clip(-_FARTHEST, _FARTHEST, out=points))
        distances, rows = model.nearest(points, model.choice_["n_neighbors"] if self.explain else 1)
        marks = np.where(unknown > 0.5, 2, distances[:, 0] > model.reach_)
        winners = shares.argmax(axis=1)
        self.n_rows, self.n_unsupported = self.n_rows + len(table), self.n_unsupported + int(np.count_nonzero(marks))
        if model.target_ in table.frame.columns:
            unseen |= self._score(category_cells(table, model.target_, classes), winners)
        for name, values in unseen.items():
            self.unseen[name] = list(dict.fromkeys(self.unseen.get(name, []) + values))[:_MOST_REMEMBERED]
        return pl.DataFrame(
            {
                "prediction": pl.Series(classes).gather(winners),
                **{f"p({name})": share.round(6) for name, share in zip(classes, shares.T, strict=True)},
                "unsupported": pl.Series([None, FAR, UNKNOWN]).gather(marks),
                "line": table.lines,
                **({"neighbors": self._describe(distances, rows)} if self.explain else {}),
            }
        )

    def _score(self, labels: pl.Series, winners: Array) -> dict[str, list[str]]:
        truths = category_codes(labels, self.model.classes_.tolist(), exact=True)
        self.n_scored += int((truths >= 0).sum())
        self.n_wrong += int(((truths >= 0) & (truths != winners)).sum())
        new = labels.filter(truths < 0).drop_nulls()
        self._n_new_labels += len(new)
        return {self.model.target_: new.unique(maintain_order=True).to_list()} if len(new) else {}

    def _describe(self, distances: Array, rows: Array) -> pl.Series:
        model, rows = self.model, rows.ravel()
        if model.training_:
            noun, places, labels = "line", model.training_.lines[rows], model.training_.labels[rows]
        else:
            noun, places, labels = "prototype", rows + 1, model.estimator_.prototype_labels_[rows]
        names = pl.Series(model.classes_.tolist()).gather(labels)
        each = pl.format(
            noun + " {}: {} at {}", pl.Series(places), names, pl.Series(distances.ravel()).round_sig_figs(3)
        )
        return pl.select(each).to_series().reshape(distances.shape).arr.join("; ")

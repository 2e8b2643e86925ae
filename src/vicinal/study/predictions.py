"""A model's answers for a table, and what in the table deserves a remark."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.text import counted, figure, listed, percent, quoted
from vicinal.study.calibration import COVERAGE
from vicinal.study.classifier import TableClassifier
from vicinal.study.regressor import TableRegressor
from vicinal.tables import Table, TableError, as_table
from vicinal.tables.columns import category_cells, category_codes

FAR, UNKNOWN = "far from all training rows", "most values missing or new"
# Of the new values of one column, so that a stream of any length needs bounded memory.
_MOST_REMEMBERED = 1_000
_CELLS_AT_ONCE = 4_000_000
_MOST_RECALLS = 8


class Predictor:
    """Call it on a table for a frame of answers, or give `stream` the batches of a long one; then read `remarks`.

    The frame has the column `id`, if that or the model names one; `prediction`; `p(CLASS)` for each class, or `low`
    and `high`; `unsupported`; `line`; and, with `explain`, `neighbors`.

    Attributes
    ----------
    n_rows, n_unsupported : int
    n_scored, n_wrong : int
        The rows whose target is given and is a number or a class of the model, and those of them that were
        misclassified or lay outside their intervals.
    unseen : dict of str to list of str
        For each column, the target included, the values that training did not have.
    """

    def __init__(self, model: Any, *, explain: bool = False, id: str | int | None = None) -> None:
        self.model, self.explain, self.id = model, explain, id
        self.n_rows = self.n_unsupported = 0
        self.unseen: dict[str, list[str]] = {}
        self._target = _Classes(model) if isinstance(model, TableClassifier) else _Numbers(model)
        self._is_by_position = False
        self._ids = None if model.ids_ is None else pl.Series(model.ids_, dtype=pl.String).fill_null("")

    def __call__(self, data: Any) -> pl.DataFrame:
        return pl.concat(self.stream([as_table(data)]))

    def stream(self, batches: Iterable[Table]) -> Iterator[pl.DataFrame]:
        """The answers in frames of bounded size, however many classes or neighbours there are."""
        model = self.model
        width = max(model.encoder_.n_coordinates, len(getattr(model, "classes_", ())), model.choice_["n_neighbors"])
        for batch in batches:
            if not len(batch):
                raise TableError(f"There are no rows in {batch.name}.")
            self._is_by_position = batch.has_names != model.encoder_.has_names
            table = model.encoder_.align(batch)
            source, name = (table, model.id_) if self.id is None else (batch, batch.column(self.id))
            for span in spans(len(table), _CELLS_AT_ONCE // width + 1):
                answers = self._answer(table.part(span))
                if name in source.frame.columns:
                    answers.insert_column(0, source.cells(name)[span].alias(name + "_" * (name in answers.columns)))
                yield answers

    @property
    def n_scored(self) -> int:
        return self._target.n_scored

    @property
    def n_wrong(self) -> int:
        return self._target.n_wrong

    @property
    def error(self) -> float | None:
        """The error rate, or the root mean squared error."""
        return self._target.error() if self.n_scored else None

    def remarks(self) -> list[str]:
        remarks = []
        if self._is_by_position:
            remarks.append("Only one of the two tables has a header, so their columns were matched by position.")
        for name, values in self.unseen.items():
            if name != self.model.target_:
                remarks.append(f"{quoted(name)} has values that training did not, taken as missing: {listed(values)}.")
        if self.n_unsupported:
            remarks.append(f"Marked as unsupported: {self.n_unsupported:,} of {counted(self.n_rows, 'row')}.")
        return remarks + self._target.remarks(self.unseen.get(self.model.target_, []))

    def _answer(self, table: Table) -> pl.DataFrame:
        model = self.model
        points, unknown, unseen = model._encode(table)
        answers, marks = model.vote(points), np.where(unknown > 0.5, 2, model._rule.gaps(points) > model.reach_)
        self.n_rows, self.n_unsupported = self.n_rows + len(table), self.n_unsupported + int(np.count_nonzero(marks))
        if model.target_ in table.frame.columns and (new := self._target.score(table, answers)):
            unseen[model.target_] = new
        for name, values in unseen.items():
            self.unseen[name] = list(dict.fromkeys(self.unseen.get(name, []) + values))[:_MOST_REMEMBERED]
        return pl.DataFrame(
            {
                **self._target.columns(answers),
                "unsupported": pl.Series([None, FAR, UNKNOWN]).gather(marks),
                "line": table.lines,
                **({"neighbors": self._describe(points)} if self.explain else {}),
            }
        )

    def _describe(self, points: Array) -> pl.Series:
        model = self.model
        distances, rows = (each.ravel() for each in model.nearest(points, model.choice_["n_neighbors"]))
        if model.training_:
            noun, numbers, labels = "line ", model.training_.lines[rows], model.training_.labels[rows]
        else:
            noun, numbers, labels = "prototype ", rows + 1, model.estimator_.prototype_labels_[rows]
        places = noun + pl.Series(numbers).cast(pl.String)
        if self._ids is not None:
            places = places + " (" + self._ids.gather(rows) + ")"
        each = pl.format("{}: {} at {}", places, self._target.texts(labels), pl.Series(distances).round_sig_figs(3))
        return pl.select(each).to_series().reshape((len(points), -1)).arr.join("; ")


class _Classes:
    """The columns of a classifier's answers, and their score so far."""

    def __init__(self, model: TableClassifier) -> None:
        self._model, self._names, self._n_new = model, model.class_names_, 0
        self._sizes, self._hits = np.zeros((2, len(self._names)), np.int64)
        self.n_scored = self.n_wrong = 0

    def texts(self, labels: Array) -> pl.Series:
        return pl.Series(self._names).gather(labels)

    def columns(self, answers: Array) -> dict[str, Any]:
        classes, shares = self._model.classes_, map(pl.Series, answers.T)
        given = pl.Series(self._names if classes.dtype.kind not in "biuf" else classes)
        return {
            "prediction": given.gather(self._model._decide(answers)),
            **{f"p({name})": share.round_sig_figs(6) for name, share in zip(self._names, shares, strict=True)},
        }

    def score(self, table: Table, answers: Array) -> list[str]:
        """Return the labels that are new."""
        labels = category_cells(table, self._model.target_, self._names)
        truths = category_codes(labels, self._names, exact=True)
        self._sizes += np.bincount(truths[truths >= 0], minlength=len(self._names))
        self._hits += np.bincount(truths[truths == self._model._decide(answers)], minlength=len(self._names))
        self.n_scored, self.n_wrong = int(self._sizes.sum()), int(self._sizes.sum() - self._hits.sum())
        self._n_new += len(new := labels.filter(truths < 0).drop_nulls())
        return new.unique(maintain_order=True).to_list()

    def error(self) -> float:
        return self.n_wrong / self.n_scored

    def remarks(self, new: list[str]) -> list[str]:
        remarks = []
        if self._n_new:
            remarks.append(
                f"Not scored: {counted(self._n_new, 'row')} with labels that training did not have: {listed(new)}. "
                f"The model knows {listed(self._names)}."
            )
        if self.n_scored and len(self._names) <= _MOST_RECALLS:
            counts = zip(self._names, self._hits, self._sizes, strict=True)
            remarks.append(f"Found: {'; '.join(f'{hits:,} of {n:,} {quoted(name)}' for name, hits, n in counts if n)}.")
        if self.n_scored:
            rows = counted(self.n_scored, "labelled row")
            remarks.append(f"Error rate: {percent(self.error())} ({self.n_wrong:,} of {rows}).")
        return remarks


class _Numbers:
    """The same for a regressor."""

    def __init__(self, model: TableRegressor) -> None:
        self._model, self._squares, self._misses = model, 0.0, 0.0
        self.n_scored = self.n_wrong = 0

    def texts(self, labels: Array) -> pl.Series:
        return pl.Series(labels).cast(pl.String).str.strip_suffix(".0")

    def columns(self, answers: Array) -> dict[str, Any]:
        """Rounded far below the error, which a few wild rows may rule, and below the row's own interval."""
        sizes = np.where(answers[:, 2] > answers[:, 1], answers[:, 2] - answers[:, 1], np.abs(answers[:, 0]))
        sizes = np.where(sizes > 0, sizes, 1).clip(max=self._model.error_ or self._model.baseline_error_ or 1)
        factors = 10 ** (4 - np.floor(np.log10(sizes))).clip(0, 200)[:, None]
        return dict(zip(("prediction", "low", "high"), (np.rint(answers * factors) / factors + 0.0).T, strict=True))

    def score(self, table: Table, answers: Array) -> list[str]:
        values = self._model._read_truths(table, self._model.target_)
        (predictions, lows, highs), values = answers[~np.isnan(values)].T, values[~np.isnan(values)]
        self.n_scored += len(values)
        self.n_wrong += int(np.count_nonzero((values < lows) | (values > highs)))
        self._squares += float(((predictions - values) ** 2).sum())
        self._misses += float(np.abs(predictions - values).sum())
        return []

    def error(self) -> float:
        return float(np.sqrt(self._squares / self.n_scored))

    def remarks(self, new: list[str]) -> list[str]:
        if not self.n_scored:
            return []
        held = percent(1 - self.n_wrong / self.n_scored)
        return [
            f"Root mean squared error: {figure(self.error())}; mean error: {figure(self._misses / self.n_scored)}; on "
            f"{counted(self.n_scored, 'row')}. The {COVERAGE:.0%} intervals held {held}."
        ]

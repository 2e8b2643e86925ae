"""A regressor of tables, with an interval for each prediction."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import quoted
from vicinal.study.calibration import COVERAGE, Intervals
from vicinal.study.model import TableModel
from vicinal.study.rules import Trial
from vicinal.study.target import Target, read_values
from vicinal.tables import Table, TableError
from vicinal.tables.columns import read_measures


class TableRegressor(RegressorMixin, TableModel):
    """Predict a number for each row of a table that has categories, dates, missing values and columns of no use.

    The parameters, and the attributes that are not about classes, are `TableClassifier`'s. The rule is chosen by
    held-out squared error, between `KNeighborsRegressorCV` and `LearnedNeighborsRegressor`.

    Attributes
    ----------
    error_, baseline_error_ : float
        The root mean squared error to expect on new rows, and that of always answering the mean.
    absolute_error_, r2_ : float
        The mean absolute error and R², on the same held-out rows.
    """

    _saved_attributes = (*TableModel._saved_attributes, "target_column_", "absolute_error_", "r2_")

    def predict(self, data: Any) -> Array:
        """Return the prediction for each row. `Predictor` also marks and explains."""
        return self.vote(self._points(data))[:, 0]

    def predict_interval(self, data: Any, coverage: float = COVERAGE) -> Array:
        """Return the ends of intervals that hold that share of new rows' targets, with shape (n_rows, 2)."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, not {coverage!r}.")
        points = self._points(data)
        return self.calibration_.apply(self._rule.vote(points), coverage)[:, 1:]

    def score(self, data: Any, target: Any = None, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a target. `target` is as for `fit`, or else the same column."""
        predictions = self.predict(data)
        table, name, *_ = Target.of(data, self.target_ if target is None else target)
        is_known = ~np.isnan(values := self._read_truths(table, name))
        if not is_known.any():
            raise TableError(f"No row has a value of {quoted(name)} to be scored by.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_known]
        return float(r2_score(values[is_known], predictions[is_known], sample_weight=weights))

    def figures(self) -> dict[str, Any]:
        """The choice and its error, as plain values."""
        return {**super().figures(), "absolute_error": self.absolute_error_, "r2": self.r2_}

    def _read_truths(self, table: Table, name: str) -> Array:
        return read_measures(table, replace(self.target_column_, name=name))

    def _read_target(self, target: Target) -> tuple[Array, Array, list[str]]:
        self.target_column_, values = read_values(target)
        self._floor = 0.0 if np.nanmin(values) >= 0 else -np.inf
        return values, ~np.isnan(values), target.remark_on_blanks(np.isnan(values))

    def _calibrate(self, trial: Trial) -> Intervals:
        intervals = Intervals.fit(trial.votes, trial.labels, self._floor)
        if self.time is None:
            return intervals
        # A drift that made one forecast too low may make the next too high.
        return intervals._replace(scores=np.sort(np.append(intervals.scores, -intervals.scores)))

    def _mistakes(self, answers: Array, labels: Array) -> Array:
        return (answers[:, 0] - labels) ** 2

    _losses = _mistakes

    def _error(self, answers: Array, labels: Array, optimism: float = 0.0) -> float:
        return float(np.sqrt(self._mistakes(answers, labels).mean() + optimism))

    def _describe_answers(self, answers: Array, labels: Array, known: Array) -> None:
        self.baseline_error_ = float(np.sqrt(np.mean((labels - known.mean()) ** 2)))
        self.absolute_error_ = float(np.abs(answers[:, 0] - labels).mean())
        self.r2_ = 1 - self.error_**2 / float(labels.var()) if labels.var() else 0.0

"""What a study of a table finds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vicinal._runtime.arrays import Array
from vicinal.bounds import BayesError, SuspectLabels
from vicinal.editing import Tradeoff
from vicinal.editing.tradeoff import LEARNT
from vicinal.study.classifier import TableClassifier
from vicinal.study.curve import Half, LearningCurve
from vicinal.study.importance import Importance
from vicinal.study.profiles import ColumnProfile
from vicinal.study.scores import Scores
from vicinal.study.views import View
from vicinal.tables import Table

# A smaller model counts as no worse if it adds no more than this to the error.
TOLERANCE = 0.01
# A number looks wrong if it is this many times as far from its prediction as the end of its interval is.
FAR_OUT = 3


@dataclass(frozen=True, eq=False)
class Study:
    """The result of `study_table`. `vicinal.report` puts it into words and pictures.

    Attributes
    ----------
    table : Table
        The rows that have a target. All positions are among these.
    model : TableClassifier or TableRegressor
    curve : LearningCurve
    half : Half or None
        The rule as learnt from half of the rows, by which others can be explained.
    columns : list of Importance
    profiles : list of ColumnProfile
        Of the columns that matter most.
    is_filled : ndarray of bool
        Whether a row has at least half of its values. No other is called suspect.
    """

    table: Table
    model: Any
    curve: LearningCurve
    half: Half | None
    columns: list[Importance]
    profiles: list[ColumnProfile]
    is_filled: Array

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def error(self) -> float:
        """That of cross-validation, without priors, costs or a forecast, with which the other figures compare."""
        return float(self.curve.errors[-1])

    @property
    def more_rows_help(self) -> bool | None:
        """Whether the last doubling of the rows lowered the error by more than chance would, and by a twentieth."""
        errors, margin = self.curve.errors, self.curve.gain_margin
        return bool(errors[-2] - errors[-1] > max(margin, errors[-2] / 20)) if len(errors) > 1 else None

    def suspect_rows(self) -> list[dict[str, Any]]:
        """The rows whose targets look wrong, most suspect first, with lines in place of positions."""
        raise NotImplementedError

    def figures(self) -> dict[str, Any]:
        """All the figures, as plain values."""
        return {
            **self.model.figures(),
            "more_rows_help": self.more_rows_help,
            "learning_curve": {"rows": self.curve.sizes.tolist(), "error": self.curve.errors.tolist()},
            "importance": [each._asdict() for each in self.columns],
            "suspects": self.suspect_rows(),
        }

    def _identify(self, row: int) -> dict[str, Any]:
        return {"line": int(self.table.lines[row]), **({"id": self.model.ids_[row]} if self.model.id_ else {})}


@dataclass(frozen=True, eq=False)
class ClassStudy(Study):
    """The study of a target of classes.

    Attributes
    ----------
    scores : Scores
    bayes : BayesError or None
        None if there are fewer than 20 distinct rows.
    suspects : SuspectLabels or None
        None if there are too few rows, or too many.
    tradeoffs : list of Tradeoff
    view : View or None
    """

    scores: Scores
    bayes: BayesError | None
    suspects: SuspectLabels | None
    tradeoffs: list[Tradeoff]
    view: View | None

    @property
    def smallest(self) -> Tradeoff | None:
        """The fewest prototypes whose error is within a point of the full model's; failing that, the best.

        None if even those lose over half of what the full model gains on a constant.
        """
        worst = worst_useful(self.model, self.error)
        useful = [each for each in self.tradeoffs if each.method == LEARNT and 1 - each.accuracy < worst]
        enough = [each for each in useful if 1 - each.accuracy <= self.error + TOLERANCE]
        if enough:
            return min(enough, key=lambda each: each.share)
        return max(useful, key=lambda each: each.accuracy, default=None)

    def suspect_rows(self) -> list[dict[str, Any]]:
        found, names = self.suspects, self.model.class_names_
        if found is None:
            return []
        return [
            {
                **self._identify(row),
                "label": names[given],
                "suggested": names[suggested],
                "score": float(found.scores[row]),
                "neighbors_against": self.table.lines[against].tolist(),
            }
            for row, given, suggested, against in zip(
                found.rows, found.given, found.suggested, found.neighbors, strict=True
            )
        ]

    def figures(self) -> dict[str, Any]:
        bayes, smallest, found, names = self.bayes, self.smallest, self.suspects, self.model.class_names_
        hits, sizes = self.model.confusion_.diagonal().tolist(), self.model.confusion_.sum(axis=1).tolist()
        recalls = [count / size if size else None for count, size in zip(hits, sizes, strict=True)]
        counts = found and [None if at in found.unjudged else n for at, n in enumerate(found.flagged_counts.tolist())]
        return {
            **super().figures(),
            "recall": dict(zip(names, recalls, strict=True)),
            "auc": self.scores.auc,
            "log_loss": self.scores.log_loss,
            "bayes_error": bayes and {"lower": bayes.lower, "estimate": bayes.estimate, "upper": bayes.upper},
            "suspects": found and self.suspect_rows(),
            "suspects_by_class": counts and dict(zip(names, counts, strict=True)),
            "smallest_model": smallest and {"keep": smallest.share, "error": 1 - smallest.accuracy},
            "editing": [
                {"method": each.method, "keep": each.share, "error": 1 - each.accuracy} for each in self.tradeoffs
            ],
        }


@dataclass(frozen=True, eq=False)
class NumberStudy(Study):
    """The study of a target of numbers.

    Attributes
    ----------
    noise : float or None
        The root mean squared error that neighbours' disagreement leaves to any model. None if there are too few rows.
    answers : ndarray of shape (n_rows, 3)
        Each row's held-out prediction, and the ends of its interval.
    places : polars.DataFrame or None
        The longitude, latitude and target of a sample of the rows, if the table has such columns.
    """

    noise: float | None
    answers: Array
    places: pl.DataFrame | None

    @property
    def outliers(self) -> Array:
        """The rows that are far outside their intervals, farthest first."""
        predictions, lows, highs = self.answers.T
        misses = self.model.training_.labels - predictions
        reach = np.maximum(np.where(misses > 0, highs - predictions, predictions - lows), (highs - lows) / 2)
        rows = np.flatnonzero((np.abs(misses) > FAR_OUT * reach) & (reach > 0) & self.is_filled)
        return rows[np.argsort(-np.abs(misses[rows]) / reach[rows], kind="stable")]

    def suspect_rows(self) -> list[dict[str, Any]]:
        figures = np.column_stack([self.model.training_.labels, self.answers])
        keys = "value", "prediction", "low", "high"
        return [self._identify(row) | dict(zip(keys, figures[row].tolist(), strict=True)) for row in self.outliers]

    def figures(self) -> dict[str, Any]:
        return {**super().figures(), "noise_floor": self.noise}


def worst_useful(model: TableClassifier, error: float) -> float:
    """A smaller model must keep half of the full one's lead over a constant, and have a lead that shows."""
    constant = 1 - float(model.calibration_.frequencies.max())
    return min((error + constant) / 2, 0.95 * constant)

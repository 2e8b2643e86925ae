"""The whole study of a table that has a target."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal.bounds import BayesError, SuspectLabels
from vicinal.bounds.bayes import FEWEST_ROWS, estimate_bayes_error
from vicinal.bounds.suspects import MOST_CELLS, affords_all_learners, find_suspects
from vicinal.bounds.table import distinct_rows
from vicinal.editing import PrototypeClassifier, Tradeoff
from vicinal.editing.tradeoff import LEARNT
from vicinal.selection.folds import deal_folds
from vicinal.selection.progress import Progress
from vicinal.study.classifier import TableClassifier
from vicinal.study.curve import Half, LearningCurve, learning_curve, noise_floor
from vicinal.study.importance import Importance, rank_columns
from vicinal.study.model import TableModel
from vicinal.study.models import model_for
from vicinal.study.places import find_place
from vicinal.study.profiles import Profile, profile_of
from vicinal.study.regressor import TableRegressor
from vicinal.study.rules import Learned, Training, choose_plain_scaling
from vicinal.study.scores import Scores, score_probabilities
from vicinal.study.target import Target
from vicinal.study.views import View, find_view
from vicinal.tables import Table
from vicinal.tables.columns import read_measures

STEPS = ("choosing a rule", "learning curve", "columns that matter", "least error and suspect rows", "smaller models")
_KEEP, _ROWS_FOR_EDITING, _MOST_PROFILES, _MOST_PLACES = (0.005, 0.02, 0.1), 20_000, 5, 10_000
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
    profiles : list of Profile
        Of the columns that matter most.
    is_filled : ndarray of bool
        Whether a row has at least half of its values. No other is called suspect.
    """

    table: Table
    model: Any
    curve: LearningCurve
    half: Half | None
    columns: list[Importance]
    profiles: list[Profile]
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
        worst = _worst_useful(self.model, self.error)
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


def study_table(data: Any, target: Any, *, on_step: Callable[[str], object] = str, **parameters: Any) -> Study:
    """Find the best model for a table, and what limits it.

    `on_step` is called with each of `STEPS` as it starts. `numeric=True` takes the target for a number however few its
    values. The other keywords are `TableClassifier`'s, except `keep`.
    """
    if "keep" in parameters:
        raise TypeError("A study takes no keep: it compares several.")
    steps = map(on_step, STEPS)
    next(steps)
    found = Target.of(data, target)
    model = model_for(found, **parameters).fit(data, found)
    assert model.training_ is not None
    table = found.table.where(np.isin(found.table.lines, model.training_.lines))
    next(steps)
    curve, half = learning_curve(model)
    next(steps)
    columns = rank_columns(model, error := float(curve.errors[-1]))
    by_name = {each.name: each for each in model.encoder_.columns}
    names = [each.name for each in columns if each.matters]
    leaders = [each.name for each in columns if each.matters and each.rise > columns[0].rise / 30]
    profiles = [profile_of(table, by_name[name], model.training_) for name in leaders[:_MOST_PROFILES]]
    is_filled = model.encoder_.encode(model.encoder_.align(table)).unknown <= 0.5
    shared = table, model, curve, half, columns, profiles, is_filled
    next(steps)
    if isinstance(model, TableRegressor):
        noise = half and noise_floor(model, half, curve)
        answers = model._answers(model.cross_validated_)
        return NumberStudy(*shared, noise, answers, _places(table, model, model.training_))
    assert isinstance(model, TableClassifier)
    bayes, suspects = _judge_labels(model, model.training_, half)
    bayes = bayes and _beside_model(bayes, error)
    suspects = suspects and _only_among(suspects, is_filled)
    next(steps)
    tradeoffs = _compare_sizes(model, model.training_, error) if bayes else []
    return ClassStudy(*shared, score_probabilities(model), bayes, suspects, tradeoffs, find_view(table, model, names))


def _places(table: Table, model: TableModel, training: Training) -> pl.DataFrame | None:
    measures = model.encoder_.measures
    if (found := find_place([column.name for column in measures])) is None:
        return None
    rows = np.column_stack([*(read_measures(table, measures[at]) for at in found), training.labels])
    rows = sample_of(rows[(np.abs(rows[:, :2]) <= [360, 90]).all(axis=1)], _MOST_PLACES)
    names = [*(measures[at].name for at in found), model.target_]
    return pl.DataFrame(rows, names, orient="row") if len(rows) > 1 else None


def _judge_labels(
    model: TableModel, training: Training, half: Half | None
) -> tuple[BayesError | None, SuspectLabels | None]:
    """Both read the same out-of-fold probabilities, among them those of the model's learned space."""
    rows = distinct_rows(training.points, training.labels, model.split_.groups, model.split_.copies, model.n_jobs)
    if rows.n_distinct < FEWEST_ROWS:
        return None, None
    quiet, n_jobs = Progress("study_table", False), model.n_jobs
    base = learned = from_half = None
    if affords_all_learners(rows):
        if half is not None and isinstance(half.rule, Learned):
            learned, from_half = model.cross_validated_.votes, partial(half.rule.vote_on_rows, training, half.known)
        base = rows.out_of_fold(len(rows.labels), n_jobs, quiet, learned=learned)
    can_judge = len(rows.labels) * len(rows.classes) <= MOST_CELLS
    bayes = estimate_bayes_error(rows, base, 0.95, n_jobs, quiet, from_half)
    return bayes, find_suspects(rows, base, 10, n_jobs, quiet) if can_judge else None


def _beside_model(bayes: BayesError, error: float) -> BayesError:
    """The least error is not above the model's. An upper bound that is barely below it is loosened to it.

    Held-out rows are answered from one fold's space and three quarters of the rows, so their error is a little high,
    and so small a gap does not show that the model can be beaten.
    """
    upper = error if 0.95 * error < bayes.upper < error else bayes.upper
    return replace(bayes, lower=min(bayes.lower, error), estimate=min(bayes.estimate, error), upper=upper)


def _only_among(found: SuspectLabels, is_allowed: Array) -> SuspectLabels:
    kept = np.flatnonzero(is_allowed[found.rows])
    verdicts = {name: getattr(found, name)[kept] for name in ("rows", "given", "suggested")}
    counts = np.bincount(verdicts["given"], minlength=len(found.classes))
    return replace(found, **verdicts, neighbors=[found.neighbors[at] for at in kept], flagged_counts=counts)


def _worst_useful(model: TableClassifier, error: float) -> float:
    """A smaller model must keep half of the full one's lead over a constant, and have a lead that shows."""
    constant = 1 - float(model.calibration_.frequencies.max())
    return min((error + constant) / 2, 0.95 * constant)


def _compare_sizes(model: TableClassifier, training: Training, error: float) -> list[Tradeoff]:
    """Ever more prototypes until they are enough, learnt from three quarters of the rows as `keep` would learn them."""
    if error >= _worst_useful(model, error):
        return []
    chosen = np.sort(np.random.default_rng(0).permutation(len(training.labels))[:_ROWS_FOR_EDITING])
    points, labels = training.points[chosen], training.labels[chosen]
    groups = np.unique(model.split_.groups[chosen], return_inverse=True)[1]
    if not model.encoder_.nominals:
        given = None if model.scaling == "learned" else model.scaling
        points = choose_plain_scaling(points, labels, groups, given, model.n_jobs).map_.apply(points)
    is_test = deal_folds(labels, groups).folds == 0
    # Every class gets a prototype, so shares below that would all give the same model.
    keep = [share for share in _KEEP if share * (~is_test).sum() >= len(model.classes_)] or [_KEEP[-1]]
    tradeoffs = []
    for share in keep:
        start = time.perf_counter()
        small = PrototypeClassifier(share, n_jobs=model.n_jobs).fit(points[~is_test], labels[~is_test])
        seconds, accuracy = time.perf_counter() - start, small.score(points[is_test], labels[is_test])
        tradeoffs.append(Tradeoff(LEARNT, share, accuracy, seconds))
        if 1 - accuracy < min(error + TOLERANCE, _worst_useful(model, error)):
            break
    return tradeoffs

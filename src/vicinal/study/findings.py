"""The whole study of a labelled table."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinal.bounds import BayesError, SuspectLabels
from vicinal.bounds.bayes import FEWEST_ROWS, estimate_bayes_error
from vicinal.bounds.suspects import MOST_CELLS, affords_all_learners, find_suspects
from vicinal.bounds.table import distinct_rows
from vicinal.editing import Tradeoff, compare_editing
from vicinal.editing.tradeoff import LEARNT
from vicinal.selection.folds import deal_folds
from vicinal.selection.progress import Progress
from vicinal.study.classifier import TableClassifier, Training, choose_plain_scaling
from vicinal.study.held_out import HeldOut, cross_validate
from vicinal.study.views import View, find_view
from vicinal.tables import as_table

STEPS = (
    "choosing k, metric and scaling",
    "learning curve",
    "Bayes error",
    "suspect labels",
    "smaller models",
    "class densities",
)
_KEEP, _ROWS_FOR_EDITING = (0.005, 0.02, 0.1), 20_000
# A smaller model counts as no worse if it adds no more than this to the error.
TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Study:
    """The result of `study_table`. `vicinal.report` puts it into words and pictures.

    Attributes
    ----------
    name : str
    model : TableClassifier
    held_out : HeldOut
    bayes : BayesError or None
        None if there are fewer than 20 distinct rows.
    suspects : SuspectLabels or None
        Its rows are positions in `model.training_`. None if there are too few rows, or too many.
    tradeoffs : list of Tradeoff
    view : View or None
    """

    name: str
    model: TableClassifier
    held_out: HeldOut
    bayes: BayesError | None
    suspects: SuspectLabels | None
    tradeoffs: list[Tradeoff]
    view: View | None

    @property
    def more_rows_help(self) -> bool | None:
        """Whether the last doubling of the rows lowered the error by more than chance would."""
        errors = self.held_out.least_errors
        return bool(errors[-2] - errors[-1] > self.held_out.gain_margin) if len(errors) > 1 else None

    @property
    def smallest(self) -> Tradeoff | None:
        """The fewest prototypes whose error is within a point of the full model's; failing that, the best."""
        learnt = sorted((each for each in self.tradeoffs if each.method == LEARNT), key=lambda each: each.share)
        enough = [each for each in learnt if 1 - each.accuracy <= self.model.error_ + TOLERANCE]
        return enough[0] if enough else max(learnt, key=lambda each: each.accuracy, default=None)

    def suspect_rows(self) -> list[dict[str, Any]]:
        """The rows whose labels look wrong, most suspect first, with lines in place of positions."""
        found, classes = self.suspects, self.model.classes_.tolist()
        if found is None or self.model.training_ is None:
            return []
        lines = self.model.training_.lines
        return [
            {
                "line": int(lines[row]),
                "label": classes[given],
                "suggested": classes[suggested],
                "score": float(found.scores[row]),
                "neighbors_against": lines[against].tolist(),
            }
            for row, given, suggested, against in zip(
                found.rows, found.given, found.suggested, found.neighbors, strict=True
            )
        ]

    def figures(self) -> dict[str, Any]:
        """All the figures, as plain values."""
        held, bayes, smallest = self.held_out, self.bayes, self.smallest
        return {
            **self.model.figures(),
            "bayes_error": bayes and {"lower": bayes.lower, "estimate": bayes.estimate, "upper": bayes.upper},
            "more_rows_help": self.more_rows_help,
            "learning_curve": {"rows": held.sizes.tolist(), "error": held.least_errors.tolist()},
            "confusion": held.confusion.tolist(),
            "suspects": self.suspects and self.suspect_rows(),
            "smallest_model": smallest and {"keep": smallest.share, "error": 1 - smallest.accuracy},
            "editing": [
                {"method": each.method, "keep": each.share, "error": 1 - each.accuracy} for each in self.tradeoffs
            ],
        }


def study_table(data: Any, target: str | int, *, on_step: Callable[[str], object] = str, **parameters: Any) -> Study:
    """Find the best classifier for a table, and what limits it.

    `on_step` is called with each of `STEPS` as it starts. The other keywords are `TableClassifier`'s, except `keep`.
    """
    table, steps = as_table(data), map(on_step, STEPS)
    next(steps)
    model = TableClassifier(**parameters, keep=None).fit(table, target)
    assert model.training_ is not None
    points, labels, _ = model.training_
    rows = distinct_rows(points, labels, model.split_.groups, model.split_.copies, model.n_jobs)
    quiet = Progress("study_table", False)
    has_enough = rows.n_distinct >= FEWEST_ROWS
    next(steps)
    held_out = cross_validate(model)
    next(steps)
    can_judge = has_enough and len(rows.labels) * len(rows.classes) <= MOST_CELLS
    base = (
        rows.out_of_fold(len(rows.labels), model.n_jobs, quiet) if has_enough and affords_all_learners(rows) else None
    )
    bayes = estimate_bayes_error(rows, base, 0.95, model.n_jobs, quiet) if has_enough else None
    next(steps)
    suspects = find_suspects(rows, base, 10, model.n_jobs, quiet) if can_judge else None
    next(steps)
    tradeoffs = _compare_sizes(model, model.training_) if has_enough else []
    next(steps)
    return Study(table.name, model, held_out, bayes, suspects, tradeoffs, find_view(model))


def _compare_sizes(model: TableClassifier, training: Training) -> list[Tradeoff]:
    """Edit three quarters of the rows, scaled as `keep` would scale them, and test on the rest."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(training.labels))[:_ROWS_FOR_EDITING])
    points, labels = training.points[chosen], training.labels[chosen]
    groups = np.unique(model.split_.groups[chosen], return_inverse=True)[1]
    if not model.encoder_.nominals:
        given = None if model.scaling == "learned" else model.scaling
        points = choose_plain_scaling(points, labels, groups, given, model.n_jobs).map_.apply(points)
    is_test = deal_folds(labels, groups).folds == 0
    # Every class gets a prototype, so shares below that would all give the same model.
    keep = [share for share in _KEEP if share * (~is_test).sum() >= len(model.classes_)] or [_KEEP[-1]]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Editing may drop a rare class whole.
        known = points[~is_test], labels[~is_test]
        return compare_editing(*known, points[is_test], labels[is_test], ("fcnn", "wilson"), keep)

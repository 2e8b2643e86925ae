"""The steps of a study, which share what they hold out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal.bounds import BayesError, SuspectLabels
from vicinal.bounds.bayes import FEWEST_ROWS, estimate_bayes_error
from vicinal.bounds.suspects import LEAST_MASS, MOST_CELLS, affords_all_learners, find_suspects
from vicinal.bounds.table import distinct_rows
from vicinal.editing import PrototypeClassifier, Tradeoff
from vicinal.editing.tradeoff import try_prototypes
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import deal_folds, join_groups
from vicinal.selection.progress import Progress
from vicinal.study.classifier import TableClassifier
from vicinal.study.curve import Half, learning_curve, noise_floor
from vicinal.study.findings import TOLERANCE, ClassStudy, NumberStudy, Study, worst_useful
from vicinal.study.importance import rank_columns
from vicinal.study.model import TableModel
from vicinal.study.models import model_for
from vicinal.study.places import find_place
from vicinal.study.profiles import profile_of
from vicinal.study.regressor import TableRegressor
from vicinal.study.rules import LearnedRule, Training, choose_plain_scaling
from vicinal.study.scores import score_probabilities
from vicinal.study.target import Target
from vicinal.study.views import find_view
from vicinal.tables import Table
from vicinal.tables.columns import read_measures

STEPS = ("choosing a rule", "learning curve", "columns that matter", "least error and suspect rows", "smaller models")
_KEEP, _ROWS_FOR_EDITING, _MOST_PROFILES, _MOST_PLACES = (0.005, 0.02, 0.1), 20_000, 5, 10_000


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
    rows, quiet, n_jobs = rows._replace(device=model.device), Progress("study_table", False), model.n_jobs
    base = learned = from_half = None
    if affords_all_learners(rows):
        if half is not None and isinstance(half.rule, LearnedRule):
            learned, from_half = model.cross_validated_.votes, partial(half.rule.vote_on_rows, training, half.known)
        base = rows.out_of_fold(len(rows.labels), n_jobs, quiet, learned=learned)
    can_judge = len(rows.labels) * len(rows.classes) <= MOST_CELLS
    bayes = estimate_bayes_error(rows, base, 0.95, n_jobs, quiet, from_half)
    if model.repeats == "auto":  # A small point mass counts in full towards an error, but cannot vouch for its label.
        copies = copy_ids(training.points, "auto", training.labels, n_jobs, near=False, least_mass=LEAST_MASS)
        copies = join_groups(copies, model.split_.copies)
        if copies.max() < model.split_.copies.max():
            rows = distinct_rows(training.points, training.labels, model.split_.groups, copies, n_jobs)
            rows, base = rows._replace(device=model.device), None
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


def _compare_sizes(model: TableClassifier, training: Training, error: float) -> list[Tradeoff]:
    """Ever more prototypes until they are enough, learnt from three quarters of the rows as `keep` would learn them."""
    if error >= worst_useful(model, error):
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
    split, tradeoffs = (points[~is_test], labels[~is_test], points[is_test], labels[is_test]), []
    for share in keep:
        tradeoffs.append(try_prototypes(PrototypeClassifier(share, n_jobs=model.n_jobs), *split)._replace(share=share))
        if 1 - tradeoffs[-1].accuracy < min(error + TOLERANCE, worst_useful(model, error)):
            break
    return tradeoffs

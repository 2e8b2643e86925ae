"""Which columns matter: how much worse held-out rows are answered once a column is shuffled among them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array, spans
from vicinal.selection.folds import N_FOLDS, deal_folds
from vicinal.study.giveaways import likely_columns
from vicinal.study.model import TableModel
from vicinal.study.rules import LearnedRule, TableRule, Training

_QUERIES, _FEWEST_ROWS, _MOST_ROWS, _CELLS_AT_ONCE = 60_000, 400, 4_000, 8_000_000


class Importance(NamedTuple):
    """A column; the rise in log-loss or squared error without it, and two standard errors of that; the error then."""

    name: str
    rise: float
    margin: float
    error: float

    @property
    def matters(self) -> bool:
        return self.rise > self.margin


def rank_columns(model: TableModel, error: float) -> list[Importance]:
    """The columns, most important first. `error` is the model's own, as on the learning curve."""
    assert model.training_ is not None
    training, columns = model.training_, likely_columns(model.encoder_, model.training_)
    places, rng = [np.empty(0, int), *columns.values()], np.random.default_rng(0)
    count, losses, mistakes = np.clip(_QUERIES // len(places), _FEWEST_ROWS, _MOST_ROWS), [], []
    for rows, vote in _held_out_voters(model._rule, training, model.split_.groups, count):
        donors, parts = training.points[rng.choice(len(training.points), len(rows))], []
        for span in spans(len(places), _CELLS_AT_ONCE // len(rows) // max(donors.shape[1], training.n_classes) + 1):
            points = np.tile(training.points[rows], (len(places[span]), 1, 1))
            for shuffled, own in zip(points, places[span], strict=True):
                shuffled[:, own] = donors[:, own]
            stand_for = np.tile(rows, len(points))
            answers, labels = model._calibrated(vote(np.vstack(list(points)), stand_for)), training.labels[stand_for]
            wrong = model._mistakes(answers, labels)
            parts.append([-np.log(answers[np.arange(len(labels)), labels]) if training.n_classes else wrong, wrong])
        loss, wrong = np.hstack(parts).reshape(2, len(places), -1)
        losses.append(loss[1:] - loss[0])
        mistakes.append(wrong[1:] - wrong[0])
    if not losses:
        return []
    rises, extras = np.hstack(losses), np.hstack(mistakes).mean(axis=1)
    errors = np.clip(error + extras, 0, 1) if training.n_classes else np.sqrt(np.maximum(error**2 + extras, 0))
    figures = np.column_stack([rises.mean(axis=1), 2 * rises.std(axis=1) / rises.shape[1] ** 0.5, errors]).tolist()
    found = (Importance(name, *each) for name, each in zip(columns, figures, strict=True))
    return sorted(found, key=lambda each: (not each.matters, -each.rise))


def _held_out_voters(
    rule: TableRule, training: Training, groups: Array, count: int
) -> Iterator[tuple[Array, Callable[[Array, Array], Array]]]:
    """Up to `count` rows in all, each set with what votes on points that stand for them, without having seen them."""
    order = np.random.default_rng(0).permutation(len(groups))
    if isinstance(rule, LearnedRule):
        yield order[:count], rule.vote_as_held_out
        return
    folds = deal_folds(training.labels, groups).folds
    for fold in range(N_FOLDS):
        if count > 0 and 0 < len(rows := order[folds[order] == fold][:count]) < len(groups):
            count -= len(rows)
            yield rows, partial(_vote, rule.refit(training, groups, np.flatnonzero(folds != fold)))


def _vote(rule: TableRule, points: Array, _: Array) -> Array:
    return rule.vote(points)

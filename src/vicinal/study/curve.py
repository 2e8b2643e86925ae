"""The chosen rule with fewer rows to learn from, and what its rule of half the rows tells of the noise."""

from typing import NamedTuple

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal.search import Index
from vicinal.study.model import TableModel
from vicinal.study.rules import TableRule, Trial

_SHARES = (1 / 8, 1 / 2)
_FEWEST_TO_LEARN, _MOST_SCORED = 8, 8_000
_NEIGHBORS_FOR_NOISE, _FEWEST_FOR_NOISE = 8, 40


class Half(NamedTuple):
    """The rule as learnt from the known rows, and its answers for other rows, which share no group with those."""

    rule: TableRule
    known: Array
    rows: Array
    answers: Array


class LearningCurve(NamedTuple):
    """The held-out error for each number of rows, and two standard errors of its fall over the last doubling.

    It is that of the likeliest class, without priors or costs, or the root mean squared error.
    """

    sizes: Array
    errors: Array
    gain_margin: float


def learning_curve(model: TableModel) -> tuple[LearningCurve, Half | None]:
    """Each smaller rule is compared with the whole one on the same rows, which takes most of the chance out."""
    assert model.training_ is not None
    training, groups, whole = model.training_, model.split_.groups, model.cross_validated_
    labels, ranks = training.labels, np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    cuts = np.quantile(ranks, _SHARES, method="lower")
    rows = sample_of(np.flatnonzero(ranks > cuts[-1]), _MOST_SCORED)
    mistakes = model._mistakes(model._calibrated(whole.votes), labels)
    sizes, extras, half = [], [], None
    for cut in np.unique(cuts) if len(rows) else []:
        if len(known := np.flatnonzero(ranks <= cut)) >= _FEWEST_TO_LEARN:
            rule = whole.rule.refit(training, groups, known)
            answers = model._answers(Trial(rule, rows, labels[rows], rule.vote_as_held_out(training.points[rows])))
            sizes.append(len(known))
            extras.append(model._mistakes(answers, labels[rows]) - mistakes[rows])
            half = Half(rule, known, rows, answers)
    # The smaller rules share the whole one's choices, and so its luck.
    errors = np.maximum(mistakes.mean() + whole.optimism + np.array([*map(np.mean, extras), 0]), 0)
    margin = 0.0
    if extras:
        totals = np.bincount(model.split_.families[rows], extras[-1] - extras[-1].mean())
        margin = 2 * float(np.sqrt(totals @ totals)) / len(rows)
    if not training.n_classes:
        errors, margin = np.sqrt(errors), float(np.sqrt(errors[-1] + margin) - np.sqrt(errors[-1]))
    return LearningCurve(np.array([*sizes, len(labels)]), errors, margin), half


def noise_floor(model: TableModel, half: Half, curve: LearningCurve) -> float | None:
    """The deviation of the target among rows that are alike: the part of a residual that its neighbours do not share.

    As in the Gamma test, what is shared is followed down to the distance 0.
    """
    assert model.training_ is not None
    residuals = model.training_.labels[half.rows] - half.answers[:, 0]
    images = half.rule.images(model.training_.points[half.rows])
    is_first = np.unique(model.split_.groups[half.rows], return_inverse=True)[1] % 2 == 0
    if min(is_first.sum(), (~is_first).sum()) < _FEWEST_FOR_NOISE:
        return None
    squares, products = np.zeros((2, _NEIGHBORS_FOR_NOISE))
    for side in (is_first, ~is_first):
        distances, nearest = Index(images[~side], n_jobs=model.n_jobs).query(images[side], _NEIGHBORS_FOR_NOISE)
        squares += np.median(distances, axis=0) ** 2
        products += residuals[side] @ residuals[~side][nearest] / len(residuals)
    slope = np.polyfit(squares / squares[-1], products, 1)[0] if squares[-1] > 1.2 * squares[0] else 0
    shared = products.mean() - min(slope, 0) * squares.mean() / (squares[-1] or 1)
    # As a share, since a few wild rows make one sample's squared error unlike another's.
    unshared = float(np.clip(1 - shared / (np.mean(residuals**2) or 1), 0, 1))
    return float(min(curve.errors[-2] * unshared**0.5, curve.errors[-1]))

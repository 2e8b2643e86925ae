"""scikit-learn's logistic regression and histogram boosting, which fit the posteriors directly."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import checkpoint

# The prior variance of the logit that the columns add up to. Each is a base learner, so stacking does the tuning.
_LOGIT_VARIANCES = {"stiff": 2.0, "medium": 40.0, "free": 2000.0}
_FARTHEST = 8.0
_MOST_TREES, _FEWEST_ROUNDS = 400, 10


class Fold(NamedTuple):
    """What a rule is fitted to, in random order, and the points that it must classify."""

    points: Array
    labels: Array
    groups: Array
    queries: Array
    n_classes: int


def logistic_posteriors(fold: Fold) -> Iterator[tuple[str, Array]]:
    """The points must be standardised."""
    points, queries = (each.clip(-_FARTHEST, _FARTHEST).astype(np.float32) for each in (fold.points, fold.queries))
    model = LogisticRegression(max_iter=60, warm_start=True)
    for name, variance in _LOGIT_VARIANCES.items():
        checkpoint()
        model.set_params(C=variance / points.shape[1])
        yield f"{name} logistic regression", _fit_and_predict(model, fold._replace(points=points, queries=queries))


def boosted_posteriors(fold: Fold) -> Iterator[tuple[str, Array]]:
    """A round grows a tree for each class, so more classes get fewer and longer steps, and very many get none."""
    rounds = min(_MOST_TREES // (fold.n_classes if fold.n_classes > 2 else 1), 150)
    if rounds < _FEWEST_ROUNDS:
        return
    # Whole groups decide when to stop. A class must be left something to learn from.
    is_check = np.random.default_rng(0).random(fold.groups.max() + 1)[fold.groups] < 0.12
    is_check &= np.isin(fold.labels, fold.labels[~is_check])
    stops = bool(is_check.sum() >= 30)
    model = HistGradientBoostingClassifier(
        learning_rate=float(np.clip(8 / rounds, 0.2, 0.4)),
        max_iter=rounds if stops else min(rounds, 20),
        max_leaf_nodes=int(np.clip(np.sqrt(len(fold.labels)) / 4, 4, 31)),
        min_samples_leaf=int(np.clip(len(fold.labels) // 20, 2, 10)),
        l2_regularization=1.0,
        early_stopping=stops,
        n_iter_no_change=5,
        random_state=0,
    )
    check = {"X_val": fold.points[is_check], "y_val": fold.labels[is_check]} if stops else {}
    if stops:
        fold = fold._replace(points=fold.points[~is_check], labels=fold.labels[~is_check])
    yield "boosting", _fit_and_predict(model, fold, **check)


def _fit_and_predict(model: Any, fold: Fold, **options: Array) -> Array:
    present, posteriors = np.unique(fold.labels), np.zeros((len(fold.queries), fold.n_classes), np.float32)
    is_moot = len(present) == 1
    posteriors[:, present] = (
        1 if is_moot else model.fit(fold.points, fold.labels, **options).predict_proba(fold.queries)
    )
    return posteriors

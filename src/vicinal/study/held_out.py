"""The chosen rule on rows that it has not seen, with more and more rows to learn from."""

from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier
from vicinal.selection.folds import deal_folds, training_rows
from vicinal.study.classifier import TableClassifier

_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
_FEWEST_TO_LEARN, _MOST_SCORED = 5, 20_000


class HeldOut(NamedTuple):
    """The results of four-fold cross-validation.

    Attributes
    ----------
    confusion : ndarray of shape (n_classes, n_classes)
        Counts, with a row for each true class.
    sizes, errors, nn_errors : ndarray of shape (n_sizes,)
        The learning curve: training rows, and the errors of the chosen rule and of one neighbour.
    gain_margin : float
        Two standard errors of the fall in `least_errors` over the last doubling of the rows.
    """

    confusion: Array
    sizes: Array
    errors: Array
    nn_errors: Array
    gain_margin: float

    @property
    def least_errors(self) -> Array:
        """At each size, the better of the two. The chosen k suits all the rows, and may not suit fewer."""
        return np.minimum(self.errors, self.nn_errors)


def cross_validate(model: TableClassifier) -> HeldOut:
    """A group lies in one fold, and a learned metric is learned again without the fold that it is to classify."""
    assert model.training_ is not None
    points, labels, _ = model.training_
    sample, rng = deal_folds(labels, model.split_.groups), np.random.default_rng(0)
    subsets = [rng.permutation(known) for known in training_rows(sample) if len(known)]
    maps = model.maps_from(subsets)
    shares = [share for share in _SHARES if share == 1 or share * min(map(len, subsets)) >= _FEWEST_TO_LEARN]
    answers = np.full((2, len(shares), len(labels)), -1, np.int32)
    for known, linear_map in zip(subsets, maps, strict=True):
        queries = rng.permutation(np.setdiff1d(np.arange(len(labels)), known))[: _MOST_SCORED // len(subsets)]
        images = linear_map.apply(points, model.n_jobs)
        for at, share in enumerate(shares if len(queries) else []):
            rows = known[: round(share * len(known))]
            k = min(max(round(model.choice_["n_neighbors"] * share**0.5), 1), len(rows))  # kₙ grows as √n
            rule: KNeighborsClassifier = model.make_rule(k, images.shape[1]).fit(images[rows], labels[rows])
            answers[0, at, queries] = rule.predict(images[queries])
            answers[1, at, queries] = rule.set_params(n_neighbors=1, weights="uniform").predict(images[queries])

    is_scored, n_classes = answers[0, -1] >= 0, len(model.classes_)
    answers, truths = answers[:, :, is_scored], labels[is_scored]
    confusion = np.bincount(truths * n_classes + answers[0, -1], minlength=n_classes**2).reshape(n_classes, -1)
    mistakes = (answers != truths).astype(np.float64)
    of_better = mistakes[mistakes.mean(axis=2).argmin(axis=0), np.arange(len(shares))]
    falls = of_better[max(len(shares) - 2, 0)] - of_better[-1]
    sizes = np.round(np.multiply(shares, np.mean([len(known) for known in subsets]))).astype(np.int64)
    errors, nn_errors = mistakes.mean(axis=2)
    return HeldOut(confusion, sizes, errors, nn_errors, 2 * float(falls.std() / np.sqrt(len(falls))))

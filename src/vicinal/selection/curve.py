"""The scores of all candidates, and an error that the choice among them has not flattered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinal._kernels.learning.every_k import CLAIMED, MISSED, N_FOLDS, WITHIN_FOLD, WITHOUT_FOLD
from vicinal._runtime.arrays import Array
from vicinal.selection.folds import Partition

# Each takes, with classes on the last axis: the rows of a class, those missed, and other rows given that class.
Loss = Callable[[Array, Array, Array], Array]


def _mean_over_classes(losses: Array, weights: Array) -> Array:
    return (losses / np.maximum(weights, 1)).sum(axis=-1) / np.maximum((weights > 0).sum(axis=-1), 1)


LOSSES: dict[str, Loss] = {
    "accuracy": lambda sizes, missed, claimed: missed.sum(axis=-1) / max(sizes.sum(), 1),
    "balanced_accuracy": lambda sizes, missed, claimed: _mean_over_classes(missed, sizes),
    "f1_macro": lambda sizes, missed, claimed: _mean_over_classes(missed + claimed, 2 * sizes - missed + claimed),
}


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The held-out error, 1 − score, of every candidate.

    Attributes
    ----------
    spaces : list of (scaling, metric)
    weights : list of str
    n_neighbors : ndarray of shape (n_ks,), ascending
    errors : ndarray of shape (n_spaces, n_weights, n_ks)
    scoring : str
    """

    spaces: list[tuple[str, str]]
    weights: list[str]
    n_neighbors: Array
    errors: Array
    scoring: str

    @property
    def best(self) -> int:
        """The position in `errors.flat` of the least error; among equals, the first."""
        return int(self.errors.argmin())

    def candidate(self, position: int) -> dict[str, Any]:
        """The parameters at a position in `errors.flat`."""
        space, weighting, k = np.unravel_index(position, self.errors.shape)
        scaling, metric = self.spaces[space]
        k_and_weights = {"n_neighbors": int(self.n_neighbors[k]), "weights": self.weights[weighting]}
        return {**k_and_weights, "metric": metric, "scaling": scaling}

    def as_table(self) -> dict[str, Any]:
        """Columns with a line for each candidate, named as in the `cv_results_` of a grid search."""
        space, weighting, k = np.indices(self.errors.shape).reshape(3, -1)
        scalings, metrics = np.array(self.spaces).T
        errors = self.errors.ravel()
        return {
            "param_n_neighbors": self.n_neighbors[k],
            "param_weights": np.array(self.weights)[weighting],
            "param_metric": metrics[space],
            "param_scaling": scalings[space],
            "mean_test_score": 1 - errors,
            "rank_test_score": np.sort(errors).searchsorted(errors) + 1,
        }


def score(mistakes: Sequence[Array], partition: Partition, scoring: str) -> tuple[Array, float]:
    """From each space's counts, return every candidate's error, and the error of choosing the best.

    For the second, each fold is classified by the candidate that does best when that fold is taken out of the data.
    """
    counts = np.moveaxis(np.stack(mistakes, axis=4), 3, -1)  # (side, fold, kind, space, weighting, k, class)
    sizes = np.bincount(partition.labels)

    def loss(sizes: Array, counts: Array) -> Array:
        return LOSSES[scoring](sizes, counts[MISSED], counts[CLAIMED])

    fair = np.zeros((2, len(sizes)), np.int64)
    for fold in range(N_FOLDS):
        others = np.bincount(partition.labels[partition.folds != fold], minlength=len(sizes))
        choice = loss(others, counts[WITHOUT_FOLD, fold]).argmin()
        fair += counts[WITHIN_FOLD, fold].reshape(2, -1, len(sizes))[:, choice]
    return loss(sizes, counts[WITHIN_FOLD].sum(axis=0)), float(loss(sizes, fair))

"""The losses of all candidates, and an error that the choice among them has not flattered."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vicinal._kernels.learning import every_k
from vicinal._kernels.learning.every_k import N_FOLDS, WITHIN_FOLD, WITHOUT_FOLD, Loss, Rules, Truth
from vicinal._runtime.arrays import Array
from vicinal.selection.folds import Partition
from vicinal.selection.held_out import HeldOutSearch


def _mean_over_classes(losses: Array, sizes: Array) -> Array:
    return (losses / np.where(sizes > 0, sizes, 1)).sum(axis=-1) / np.maximum((sizes > 0).sum(axis=-1), 1)


# Each takes, with classes on the last axis: the rows of a class, those missed, and other rows given that class.
_OF_MISTAKES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "accuracy": lambda sizes, missed, claimed: missed.sum(axis=-1) / (sizes.sum() or 1),
    "balanced_accuracy": lambda sizes, missed, claimed: _mean_over_classes(missed, sizes),
    "f1_macro": lambda sizes, missed, claimed: _mean_over_classes(missed + claimed, 2 * sizes - missed + claimed),
}
_OF_NUMBERS = {"neg_mean_squared_error": every_k.SQUARED, "neg_mean_absolute_error": every_k.ABSOLUTE}
FOR_CLASSES, FOR_NUMBERS = (*_OF_MISTAKES, "neg_log_loss"), tuple(_OF_NUMBERS)

# A vote of 0 has an infinite log-loss, so some more neighbours vote the base rates. How many is part of the choice.
PSEUDOCOUNTS = np.array([1, 1 / 16, 1 / 256, 8])
# No loss of one row exceeds 2 to this power: it is the square of a target as scaled here, or minus a logarithm.
_LOSS_BITS = 10


class Scorer:
    """A scoring, and the rows' labels as the kernels take them.

    Under `priors`, the rows of each class count in the error as that class's prior.
    """

    def __init__(
        self, scoring: str, partition: Partition, priors: Array | None, n_jobs: int | None, device: str = "cpu"
    ) -> None:
        (labels, groups, folds), n_rows = partition, len(partition.labels)
        values, self._centre, self._exponent = np.empty(0), 0.0, 0
        if scoring in _OF_NUMBERS:
            # Sums then neither overflow, nor lose the differences between targets to a common offset.
            self._centre = float(np.quantile(labels, 0.5, method="lower"))
            self._exponent = math.frexp(np.abs(labels / 2 - self._centre / 2).max())[1] + 2 - _LOSS_BITS // 2
            values, labels = np.ldexp(labels - self._centre, -self._exponent), np.zeros(n_rows, np.int64)
        sizes = np.bincount(labels)
        weights = np.ones(len(sizes))
        if priors is not None:
            unit = 2.0 ** (n_rows.bit_length() - 52)  # whose multiples sum exactly
            weights = np.maximum(np.round(priors / priors.sum() * n_rows / sizes / unit), 1) * unit
        priors = np.empty(0) if priors is None else np.append(priors, priors.sum())
        self._truth, self._scoring, self._n_jobs = (
            Truth(labels, values, groups, folds, weights, priors),
            scoring,
            n_jobs,
        )
        self._device = device
        self.pseudocounts = PSEUDOCOUNTS if scoring == "neg_log_loss" else np.empty(0)
        coarse = 2.0 ** (_LOSS_BITS + n_rows.bit_length())
        fine = 3 * coarse * 2.0 ** (n_rows.bit_length() - 52)
        self._loss = Loss(_OF_NUMBERS.get(scoring, every_k.LOGARITHMIC), self.pseudocounts, coarse, fine)

    def losses(self, points: Any, metric: str, queries: Array, rules: Rules) -> Array:
        """The kernels' table for the rows numbered `queries`, each judged by the rows outside its group."""
        search, (n_weightings, n_ks) = self._search(points, metric), rules.ceilings.shape
        if self._scoring in _OF_MISTAKES:
            shape = (2, N_FOLDS, 2, len(self._truth.class_weights), n_weightings, n_ks)
            return np.sum(search.run(every_k.count_mistakes, queries, rules, lambda: np.zeros(shape)), axis=0)
        shape = (2, N_FOLDS, 2, 1, n_weightings * max(len(self.pseudocounts), 1), n_ks)
        return np.sum(search.run(every_k.add_losses, queries, rules, lambda: np.zeros(shape), self._loss), axis=0)

    def errors(self, tables: Sequence[Array]) -> tuple[Array, float]:
        """From each space's table, return every candidate's error, and the error of choosing the best.

        The first has the shape (spaces, weightings, pseudocounts or 1, ks). For the second, each fold is predicted by
        the candidate that does best when that fold is taken out of the data.
        """
        table = np.moveaxis(np.stack(tables, axis=4), 3, -1)  # (side, fold, part, space, weighting, k, class)
        n_classes, folds = table.shape[-1], self._truth.folds
        fair = np.zeros((2, n_classes))
        for fold in range(N_FOLDS):
            choice = self._error(table[WITHOUT_FOLD, fold], folds != fold).argmin()
            fair += table[WITHIN_FOLD, fold].reshape(2, -1, n_classes)[:, choice]
        errors = self._error(table[WITHIN_FOLD].sum(axis=0), slice(None))
        shape = len(tables), -1, max(len(self.pseudocounts), 1), errors.shape[-1]
        return errors.reshape(shape), float(self._error(fair, slice(None)))

    def in_units(self, errors: Any) -> Any:
        """`errors` are those of the scaled targets, which can be compared however large or small the targets are."""
        with np.errstate(over="ignore"):
            return np.ldexp(errors, self._exponent * (2 if self._loss.kind == every_k.SQUARED else 1))

    def predictions(self, points: Any, metric: str, queries: Array, rule: Rules, pseudocount: float) -> Array:
        """For the rows numbered `queries`, the probabilities or the mean that the rows outside their groups give."""
        out = np.zeros((points.shape[0], len(self._truth.class_weights)))
        loss = self._loss._replace(pseudocounts=np.array([pseudocount] if pseudocount else []))
        self._search(points, metric).run(every_k.predict_held_out, queries, rule, lambda: out, loss)
        return np.ldexp(out[queries, 0], self._exponent) + self._centre if len(self._truth.values) else out[queries]

    def _search(self, points: Any, metric: str) -> HeldOutSearch:
        counts_classes = bool(len(self._truth.priors) or len(self.pseudocounts))
        return HeldOutSearch(points, self._truth, metric, self._n_jobs, counts_classes, self._device)

    def _error(self, parts: Array, rows: Array | slice) -> Array:
        weights = self._truth.class_weights
        sizes = np.bincount(self._truth.labels[rows], minlength=len(weights)) * weights
        if self._scoring in _OF_MISTAKES:
            return _OF_MISTAKES[self._scoring](sizes, parts[every_k.MISSED], parts[every_k.CLAIMED])
        return parts.sum(axis=(0, -1)) / (sizes.sum() or 1)

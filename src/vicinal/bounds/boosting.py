"""Gradient boosting of trees on binned columns.

It follows scikit-learn's `HistGradientBoostingClassifier`, which grows its trees in Python and so holds up all threads.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from vicinal._kernels.learning.boosting import LEAF, SUMS, Binned, Scratch, add_tree
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import checkpoint
from vicinal.bounds.discriminative import Fold

_MOST_TREES, _FEWEST_ROUNDS, _PATIENCE, _ROWS_FOR_SCREENING = 400, 10, 8, 5000


def boosted_posteriors(fold: Fold) -> Iterator[tuple[str, Array]]:
    """A round grows a tree for each class, so more classes get fewer and longer steps, and very many get none."""
    rounds = min(_MOST_TREES // (fold.n_classes if fold.n_classes > 2 else 1), 150)
    if rounds < _FEWEST_ROUNDS:
        return
    present, labels = np.unique(fold.labels, return_inverse=True)
    # Whole groups decide when to stop. A class must be left something to learn from.
    is_check = np.random.default_rng(0).random(fold.groups.max() + 1)[fold.groups] < 0.12
    is_check &= np.isin(labels, labels[~is_check])
    stops = bool(is_check.sum() >= 30)
    is_check &= stops
    columns, order = _telling_columns(fold, max(64, 1024 // fold.n_classes)), is_check.argsort(kind="stable")
    points = np.vstack([fold.points[np.ix_(order, columns)], fold.queries[:, columns]])
    table = Binned(
        bins=binned(points, int((~is_check).sum()), 255 if len(columns) < 64 else 63),
        labels=labels[~is_check],
        least_rows=int(np.clip(len(labels) // 20, 2, 10)),
        rate=float(np.clip(8 / rounds, 0.2, 0.4)),
    )
    n_leaves = int(np.clip(np.sqrt(len(labels)) / 4, 4, 31))
    posteriors = np.zeros((len(fold.queries), fold.n_classes), np.float32)
    posteriors[:, present] = boost(table, labels[is_check], rounds if stops else min(rounds, 20), n_leaves)
    yield "boosting", posteriors


def binned(points: Array, n_known: int, n_bins: int) -> Array:
    """Bins hold equal numbers of the first rows, or one value each where that is possible."""
    bins = np.empty(points.shape, np.uint8)
    for column, values in enumerate(points.T):
        checkpoint()
        known = np.sort(values[:n_known]).astype(np.float64)
        cuts = np.flatnonzero(known[1:] > known[:-1]) + 1
        if len(cuts) >= n_bins:
            cuts = np.unique(np.arange(1, n_bins) * n_known // n_bins)
        bins[:, column] = np.searchsorted(known[cuts - 1] / 2 + known[cuts] / 2, values)
    return bins


def boost(table: Binned, check_labels: Array, rounds: int, n_leaves: int) -> Array:
    """The queries' posteriors. The table holds the rows to learn from, those that say when to stop, and then them."""
    (n_rows, width), n_known, sizes = table.bins.shape, len(table.labels), np.bincount(table.labels)
    histograms = np.empty((n_leaves, width, int(table.bins.max()) + 1, SUMS), np.float32)
    terms, rows = np.ones((n_known, SUMS), np.float32), np.empty((2, n_rows), np.int32)
    scratch, losses = Scratch(np.empty(n_leaves, LEAF), histograms, terms, *rows), []
    logits, checked = np.log(sizes)[:, None].repeat(n_rows, axis=1), n_known + np.arange(len(check_labels))
    for _ in range(rounds):
        probabilities = softmax(logits[:, : n_known + len(checked)], axis=0)
        losses.append(-np.log(probabilities[check_labels, checked] + 1e-300).sum())
        if len(checked) and len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) >= losses[-_PATIENCE - 1]:
            break
        for label in range(len(sizes) <= 2, len(sizes)):  # Of two logits, one may stay as it is.
            checkpoint()
            add_tree(table, label, probabilities[label], logits[label], scratch)
    return softmax(logits[:, n_known + len(checked) :], axis=0).T


def _telling_columns(fold: Fold, count: int) -> Array:
    """The columns whose octiles depend most on the class, by Pearson's χ²."""
    points, labels = fold.points[:_ROWS_FOR_SCREENING], fold.labels[:_ROWS_FOR_SCREENING]
    if points.shape[1] <= count:
        return np.arange(points.shape[1])
    shares, scores = np.bincount(labels, minlength=fold.n_classes) / len(labels), []
    for column in points.T:
        bins = np.searchsorted(np.sort(column)[np.arange(1, 8) * len(column) // 8], column)
        seen = np.bincount(bins * fold.n_classes + labels, minlength=8 * fold.n_classes).reshape(8, -1)
        expected = seen.sum(axis=1, keepdims=True) * shares
        scores.append(((seen - expected) ** 2 / (expected + 1)).sum())
    return np.sort(np.argsort(scores, kind="stable")[-count:])

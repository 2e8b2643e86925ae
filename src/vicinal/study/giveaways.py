"""Columns that all but give the target away, as a cause of death does a death."""

import numpy as np

from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array
from vicinal.selection.folds import N_FOLDS, deal_folds, strata
from vicinal.study.rules import Training
from vicinal.tables import TableEncoder

_MOST_COLUMNS, _MOST_ROWS, _FEWEST_ROWS = 100, 10_000, 30
# Alone, such a column leaves no more than this share of a constant's mistakes, or of the variance.
_OF_MISTAKES, _OF_VARIANCE = 0.05, 0.02


def likely_columns(encoder: TableEncoder, training: Training) -> dict[str, Array]:
    """The coordinates of each column or, in a wide table, of those whose means differ most with the target."""
    columns = encoder.coordinates()
    if len(columns) <= _MOST_COLUMNS:
        return columns
    chosen = sample_numbers(len(training.labels), _MOST_ROWS)
    points, labels = training.points[chosen], strata(training.labels[chosen])
    points = (points - points.mean(axis=0)) / np.where((spans := np.ptp(points, axis=0)) > 0, spans, 1)
    between = sum(points[labels == each].sum(axis=0) ** 2 / np.sum(labels == each) for each in np.unique(labels))
    shares = between / np.maximum((points**2).sum(axis=0), 1e-9)
    return dict(sorted(columns.items(), key=lambda pair: -shares[pair[1]].sum())[:_MOST_COLUMNS])


def find_giveaways(encoder: TableEncoder, training: Training, groups: Array) -> dict[str, float]:
    """Each such column, and the held-out error of the nearest value in it alone."""
    chosen = sample_numbers(len(groups), _MOST_ROWS)
    labels, folds = training.labels[chosen], deal_folds(training.labels, groups).folds[chosen]
    constant = 1 - np.bincount(labels).max() / len(labels) if training.n_classes else labels.var()
    if len(labels) < _FEWEST_ROWS or (training.n_classes and constant * len(labels) < 10) or not np.ptp(folds):
        return {}
    found, measures = {}, {column.name for column in encoder.measures}
    for name, places in likely_columns(encoder, training).items():
        cells = training.points[np.ix_(chosen, places)]
        if name in measures:  # Blanks, which the last coordinate marks, come after all values.
            values = np.where(cells[:, 1:].any(axis=1), cells[:, 0].max() + np.ptp(cells[:, 0]) + 1, cells[:, 0])
        else:
            values = distinct(cells)[1]
        answers = np.empty_like(labels)
        for is_test in folds == np.arange(N_FOLDS)[:, None]:
            answers[is_test] = _look_up(values[~is_test], labels[~is_test], values[is_test])
        if training.n_classes and (error := np.mean(answers != labels)) <= _OF_MISTAKES * constant:
            found[name] = float(error)
        elif not training.n_classes and (error := np.mean((answers - labels) ** 2)) <= _OF_VARIANCE * constant:
            found[name] = float(error) ** 0.5
    return dict(sorted(found.items(), key=lambda pair: pair[1]))


def _look_up(values: Array, labels: Array, queries: Array) -> Array:
    """The commonest class, or the mean, at the value that is nearest to each query."""
    keys, numbers = np.unique(values, return_inverse=True)
    if labels.dtype.kind == "f":
        answers = np.bincount(numbers, labels) / np.bincount(numbers)
    else:
        pairs, counts = np.unique(numbers * (width := labels.max() + 1) + labels, return_counts=True)
        pairs = pairs[np.lexsort([-counts, pairs // width])]
        answers = pairs[np.unique(pairs // width, return_index=True)[1]] % width
    return answers[(keys[:-1] / 2 + keys[1:] / 2).searchsorted(queries)]

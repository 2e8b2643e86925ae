"""The two coordinates that matter most, with densities and a classifier in them."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier
from vicinal.density import KernelDensity, NoSpreadWarning
from vicinal.scaling.learned import principal_axes
from vicinal.study.classifier import TableClassifier
from vicinal.study.places import find_place
from vicinal.tables import Column, Table
from vicinal.tables.columns import DATE, read_measures

MOST_SHOWN = 8
_ROWS_FOR_CHOICE, _ROWS_FOR_DENSITIES = 1_500, 10_000
_AXES = "first principal axis", "second principal axis"
# A coordinate with fewer values has no density to speak of.
_FEWEST_VALUES = 13


class View(NamedTuple):
    """A sample of the largest classes in one or two coordinates.

    Attributes
    ----------
    names : list of str
    scales : list of {"linear", "log", "date"}
        Under "log" the rows hold logarithms to base 10, and under "date" days since 1970.
    rows : ndarray of shape (n_rows, n_coordinates)
    labels : ndarray of shape (n_rows,)
        Positions among the model's classes.
    densities : list with, for each coordinate, a dict from label to KernelDensity
    classifier : KNeighborsClassifier or None
        Fitted to `rows`, if they have two coordinates.
    """

    names: list[str]
    scales: list[str]
    rows: Array
    labels: Array
    densities: list[dict[int, KernelDensity]]
    classifier: KNeighborsClassifier | None


def find_view(table: Table, model: TableClassifier, ranked: list[str]) -> View | None:
    """The columns of numbers that matter most; or else any, or the principal axes of the classifier's space."""
    assert model.training_ is not None
    points, labels, _ = model.training_
    shown = np.flatnonzero(np.isin(labels, largest_classes(labels)))
    chosen = np.random.default_rng(0).permutation(shown)[:_ROWS_FOR_DENSITIES]
    measures, found = {column.name: column for column in model.encoder_.measures}, dict[str, Array]()
    for name in dict.fromkeys([*ranked, *measures]):
        if len(found) < 2 and name in measures and _is_varied(values := read_measures(table, measures[name])[chosen]):
            found |= {} if any(_are_alike(values, other) for other in found.values()) else {name: values}
    if not found or (len(found) == 1 and points.shape[1] > 1 and not found.keys() & ranked):
        images = model._rule.images(points[chosen]).astype(np.float64)
        axes = ((images - images.mean(axis=0)) @ principal_axes(images - images.mean(axis=0), 2)).T
        found = {name: each for name, each in zip(_AXES, axes, strict=True) if _is_varied(each)}
    if not found:
        return None
    names = list(found)[:: -1 if find_place(list(found)) == (1, 0) else 1]
    scales = [_scale(found[name], measures.get(name)) for name in names]
    rows = np.column_stack(
        [np.log10(found[name]) if scale == "log" else found[name] for name, scale in zip(names, scales, strict=True)]
    )
    rows, labels = (each[~np.isnan(rows).any(axis=1)] for each in (rows, labels[chosen]))
    with warnings.catch_warnings(action="ignore", category=NoSpreadWarning):
        bounded = [scale == "linear" and column.min() >= 0 for scale, column in zip(scales, rows.T, strict=True)]
        densities = [
            {int(label): _density(column, labels == label, is_bounded) for label in np.unique(labels)}
            for column, is_bounded in zip(rows.T, bounded, strict=True)
        ]
    rows, labels = rows[:_ROWS_FOR_CHOICE], labels[:_ROWS_FOR_CHOICE]
    classifier = _rule(len(rows)).fit(rows, labels) if len(names) == 2 else None
    return View(names, scales, rows, labels, densities, classifier)


def largest_classes(labels: Array) -> Array:
    return np.sort(np.argsort(-np.bincount(labels), kind="stable")[:MOST_SHOWN])


def _scale(values: Array, column: Column | None) -> str:
    """A long tail would squeeze most rows against the axis."""
    if column is not None and column.kind == DATE:
        return "date"
    least, median, high = np.nanquantile(values, [0, 0.5, 0.99])
    return "log" if least > 0 and high - median > 6 * (median - least) else "linear"


def _are_alike(first: Array, second: Array) -> bool:
    """Two such columns would draw a line."""
    return bool(np.abs(spearmanr(first, second, nan_policy="omit")[0]) > 0.97)


def _is_varied(column: Array) -> bool:
    """Whether it is mostly filled in, has several values, and is not mostly one of them."""
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    return len(counts) >= _FEWEST_VALUES and counts.max() < 0.5 * counts.sum() and counts.sum() > 0.75 * len(column)


def _rule(n_rows: int) -> KNeighborsClassifier:
    return KNeighborsClassifier(int(0.8 * n_rows**0.5) | 1, metric="seuclidean")


def _density(column: Array, is_member: Array, is_bounded: bool) -> KernelDensity:
    """Silverman's rule, widened to the step of rounded values, which would otherwise each get a spike."""
    values = column[is_member, None]
    step = float(np.median(np.diff(np.unique(column))))
    width = float(np.ravel(KernelDensity(bandwidth="silverman").fit(values).bandwidth_)[0]) if np.ptp(values) else 0.0
    width = max(width, 0.7 * step, float(np.ptp(np.quantile(column, [0.01, 0.99]))) / 200)
    return KernelDensity(bandwidth=width, bounds=[(0, None)] if is_bounded else None, rtol=1e-3).fit(values)

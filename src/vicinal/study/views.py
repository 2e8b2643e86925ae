"""The two coordinates in which the classes show best, with densities and a classifier in them."""

import warnings
from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier
from vicinal.density import KernelDensity, NoSpreadWarning
from vicinal.scaling.learned import principal_axes
from vicinal.study.classifier import TableClassifier

MOST_SHOWN = 8
_ROWS_FOR_CHOICE, _ROWS_FOR_DENSITIES, _CANDIDATES = 1_500, 10_000, 6
# A coordinate with fewer values has no density to speak of.
_FEWEST_VALUES = 5


class View(NamedTuple):
    """A sample of the largest classes in one or two coordinates.

    Attributes
    ----------
    names : list of str
    rows : ndarray of shape (n_rows, n_coordinates)
    labels : ndarray of shape (n_rows,)
        Positions among the model's classes.
    densities : list with, for each coordinate, a dict from label to KernelDensity
    classifier : KNeighborsClassifier or None
        Fitted to `rows`, if they have two coordinates.
    """

    names: list[str]
    rows: Array
    labels: Array
    densities: list[dict[int, KernelDensity]]
    classifier: KNeighborsClassifier | None


def find_view(model: TableClassifier) -> View | None:
    """Two columns of numbers if the table has them, and else the principal axes of the classifier's space."""
    assert model.training_ is not None
    points, labels, _ = model.training_
    shown = np.sort(np.argsort(-np.bincount(labels), kind="stable")[:MOST_SHOWN])
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(labels, shown)))[:_ROWS_FOR_DENSITIES]
    names, rows = _candidates(model, points[chosen])
    if not names:
        return None
    labels, few = labels[chosen], slice(_ROWS_FOR_CHOICE)
    picked = _pick_columns(rows[few], labels[few])
    rows = rows[:, picked]
    with warnings.catch_warnings(action="ignore", category=NoSpreadWarning):
        densities = [
            {int(label): _density(column, labels == label) for label in np.unique(labels)} for column in rows.T
        ]
    classifier = _rule(len(rows[few])).fit(rows[few], labels[few]) if len(picked) == 2 else None
    return View([names[at] for at in picked], rows[few], labels[few], densities, classifier)


def _candidates(model: TableClassifier, points: Array) -> tuple[list[str], Array]:
    encoder = model.encoder_
    names = [each.name if each.kind == "number" else f"{each.name} (days since 1970)" for each in encoder.measures]
    rows = points[:, : len(names)] * encoder.units + encoder.centres
    if not len(varied := _varied(rows)) or (len(varied) == 1 and points.shape[1] > 1):
        images = model.map_.apply(points)
        rows = (images - images.mean(axis=0)) @ principal_axes(images - images.mean(axis=0), 2)
        names, varied = ["first principal axis", "second principal axis"], _varied(rows)
    return [names[at] for at in varied], rows[:, varied]


def _varied(rows: Array) -> list[int]:
    """The columns that have several values, and are not mostly one of them."""
    counts = (np.unique(column[:_ROWS_FOR_CHOICE], return_counts=True)[1] for column in rows.T)
    return [at for at, each in enumerate(counts) if len(each) >= _FEWEST_VALUES and each.max() < 0.8 * each.sum()]


def _pick_columns(rows: Array, labels: Array) -> list[int]:
    """The column whose variance the classes explain best, and the one that best completes it."""
    scores = (rows - rows.mean(axis=0)) / np.ptp(rows, axis=0)
    between = sum((labels == label).sum() * scores[labels == label].mean(axis=0) ** 2 for label in np.unique(labels))
    first, *others = np.argsort(-between / scores.var(axis=0), kind="stable")[:_CANDIDATES].tolist()

    def accuracy(other: int) -> float:
        return _rule(len(rows)).fit(rows[:, [first, other]], labels).score(None, labels)

    return [first, max(others, key=accuracy)] if others else [first]


def _rule(n_rows: int) -> KNeighborsClassifier:
    return KNeighborsClassifier(int(n_rows**0.5 / 2) | 1, metric="seuclidean")


def _density(column: Array, is_member: Array) -> KernelDensity:
    """Silverman's rule, widened to the step of rounded values, which would otherwise each get a spike."""
    values = column[is_member, None]
    step = float(np.median(np.diff(np.unique(column))))
    width = float(np.ravel(KernelDensity(bandwidth="silverman").fit(values).bandwidth_)[0]) if np.ptp(values) else 0.0
    return KernelDensity(bandwidth=max(width, 0.7 * step, float(np.ptp(column)) / 200), rtol=1e-3).fit(values)

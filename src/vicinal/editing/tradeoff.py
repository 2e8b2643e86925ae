"""What each way of shrinking a training set costs in accuracy."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data.validation import as_rows
from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier
from vicinal.editing.prototypes import PrototypeClassifier
from vicinal.editing.select import select_prototypes

ALL_ROWS, LEARNT = "all rows", "learnt prototypes"


class Tradeoff(NamedTuple):
    """One training set: how it was made, its share of all rows, 1-NN's accuracy on it, and the time to make it."""

    method: str
    share: float
    accuracy: float
    seconds: float


def compare_editing(
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike,
    y_test: ArrayLike,
    methods: Iterable[str] = ("hart", "fcnn", "wilson", "drop3"),
    keep: float | Iterable[float] = (0.01, 0.02, 0.05),
) -> list[Tradeoff]:
    """Test 1-NN on all rows, on the rows that each of `methods` keeps, and on each `keep` of `PrototypeClassifier`."""
    # Frames go in whole here, so that the names of their columns are compared.
    rows, labels, queries = as_rows(X, "X"), np.asarray(y), as_rows(X_test, "X_test")
    results = [Tradeoff(ALL_ROWS, 1.0, KNeighborsClassifier(1).fit(X, y).score(X_test, y_test), 0.0)]
    for method in [methods] if isinstance(methods, str) else methods:
        start = time.perf_counter()
        kept = select_prototypes(rows, labels, method)
        seconds = time.perf_counter() - start
        accuracy = KNeighborsClassifier(1).fit(rows[kept], labels[kept]).score(queries, y_test) if len(kept) else 0.0
        results.append(Tradeoff(method, len(kept) / len(rows), accuracy, seconds))
    for amount in keep if isinstance(keep, Iterable) else [keep]:
        results.append(try_prototypes(PrototypeClassifier(amount), rows, labels, queries, y_test))
    return results


def try_prototypes(model: PrototypeClassifier, X: Array, y: Array, X_test: Array, y_test: ArrayLike) -> Tradeoff:
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    return Tradeoff(LEARNT, len(model.prototypes_) / len(X), model.score(X_test, y_test), seconds)

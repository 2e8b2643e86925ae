"""Wrong labels to plant. Each kind takes rows and their true classes, numbered from 0, and returns new labels."""

from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SHARE_OF_ALL, SHARE_OF_ONE = 0.1, 0.2


def logistic_probabilities(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Out of five folds, on standardised columns."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return cross_val_predict(model, X, labels, method="predict_proba")


def _move(truth: np.ndarray, targets: np.ndarray | int, shares: np.ndarray | float) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(len(truth)) < shares, targets, truth)


def _uniform(X: np.ndarray, truth: np.ndarray) -> np.ndarray:
    steps = np.random.default_rng(2).integers(1, truth.max() + 1, len(truth))
    return _move(truth, (truth + steps) % (truth.max() + 1), SHARE_OF_ALL)


def _next_class(X: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return _move(truth, (truth + 1) % (truth.max() + 1), SHARE_OF_ALL)


def _one_way(X: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return _move(truth, 1, SHARE_OF_ONE * (truth == 0))


def _most_confused(X: np.ndarray, truth: np.ndarray) -> np.ndarray:
    confusion = np.eye(truth.max() + 1)[truth].T @ logistic_probabilities(X, truth)
    np.fill_diagonal(confusion, -1)
    return _move(truth, confusion.argmax(axis=1)[truth], SHARE_OF_ALL)


NOISES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "none": lambda X, truth: truth,
    "uniform": _uniform,
    "one-way": _one_way,
    "next class": _next_class,
    "most confused": _most_confused,
}

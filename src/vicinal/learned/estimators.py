"""The classifier and the regressor that vote in a learned space."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import column_or_1d

from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.classify.estimator import CheckedScore, State, atomic
from vicinal.learned.base import LearnedNeighbors
from vicinal.learned.targets import Classes, Numbers


class LearnedNeighborsClassifier(CheckedScore, ClassifierMixin, LearnedNeighbors):
    """Learn a non-linear space in which neighbours share their class, and classify by a Parzen vote there.

    Columns may have any units, and NaN for blanks. Give categories as one-hot columns.

    Parameters
    ----------
    priors : "uniform", dict or array-like of shape (n_classes,), optional
        The class frequencies to expect. By default those of the training rows.
    max_steps : int, default=1000
        Training stops after this many steps, or sooner once the held-out loss has stopped falling.
    repeats : {"auto", "copies", "independent"}, default="auto"
        Whether identical and nearly identical rows are held out together, as in `KNeighborsClassifierCV`.
    random_state : int or None, default=0
    n_jobs : int, optional
        The number of threads, which changes no result. By default all available cores.

    Attributes
    ----------
    error_ : float
        The share of wrong answers to expect on new rows, whose classes are as frequent as the priors say.
    held_out_proba_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities, from a space and from voters that have not seen its fold.
    folds_ : ndarray of shape (n_samples,)
    n_steps_ : int
    classes_, n_features_in_, feature_names_in_
    """

    _saved_attributes = (*LearnedNeighbors._saved_attributes, "classes_", "held_out_proba_")

    def __init__(
        self,
        *,
        priors: inputs.Priors = None,
        max_steps: int = 1000,
        repeats: str = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.priors = priors
        self.max_steps = max_steps
        self.repeats = repeats
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the space. Rows with the same value in `groups` are held out together."""
        rows = self._check_rows(X, fitting=True)
        self.classes_, labels = inputs.check_classes(self, y, len(rows))
        priors, counts = inputs.check_priors(self.priors, [self.classes_])[0], np.bincount(labels)
        self._class_weights = np.ones(len(counts)) if priors is None else priors / counts
        self.held_out_proba_ = self._with_priors(self._fit(rows, Classes(labels, len(counts)), groups))
        is_wrong = self.held_out_proba_.argmax(axis=1) != labels
        self.error_ = float(np.average(is_wrong, weights=self._class_weights[labels]))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the most probable class of each query."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the probability of each class, with shape (n_queries, n_classes). None is 0, unless its prior is."""
        return self._with_priors(self._vote(X))

    def predict_proba_held_out(self, X: ArrayLike, rows: ArrayLike | None = None) -> Array:
        """As `held_out_proba_`, for altered training rows: X[i] stands for row `rows[i]`, by default for row i."""
        return self._with_priors(self._vote_as_rows(X, rows))

    def _with_priors(self, votes: Array) -> Array:
        votes = votes * self._class_weights
        return votes / votes.sum(axis=1, keepdims=True)

    def _saved_data(self) -> State:
        return super()._saved_data() | {"class_weights": self._class_weights}

    def _restore(self, state: State) -> None:
        self._class_weights = state["class_weights"]
        self._restore_with(Classes(**state["targets"]), state)


class LearnedNeighborsRegressor(CheckedScore, RegressorMixin, LearnedNeighbors):
    """Learn a non-linear space in which neighbours have like targets, and predict their weighted mean there.

    Columns may have any units, and NaN for blanks. Give categories as one-hot columns.

    Parameters
    ----------
    max_steps, repeats, random_state, n_jobs
        As in `LearnedNeighborsClassifier`.

    Attributes
    ----------
    error_ : float
        The mean squared error to expect on new rows.
    held_out_predictions_, held_out_std_ : ndarray of shape (n_samples,)
        What `predict` gives for each training row, from a space and from voters that have not seen its fold.
    folds_ : ndarray of shape (n_samples,)
    n_steps_ : int
    n_features_in_, feature_names_in_
    """

    _saved_attributes = (*LearnedNeighbors._saved_attributes, "held_out_predictions_", "held_out_std_")

    def __init__(
        self, *, max_steps: int = 1000, repeats: str = "auto", random_state: int | None = 0, n_jobs: int | None = None
    ) -> None:
        self.max_steps = max_steps
        self.repeats = repeats
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the space. Rows with the same value in `groups` are held out together."""
        rows = self._check_rows(X, fitting=True)
        numbers = column_or_1d(inputs.check_targets(self, y, len(rows), np.float64), warn=True)
        targets = Numbers.of(numbers)
        self.held_out_predictions_, self.held_out_std_ = self._fit(rows, targets, groups).T.copy()
        self.error_ = float(np.mean((self.held_out_predictions_ - numbers) ** 2))
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the weighted mean of the neighbours' targets and, if asked, their weighted standard deviation."""
        means, deviations = self._vote(X).T.copy()
        return (means, deviations) if return_std else means

    def predict_held_out(self, X: ArrayLike, rows: ArrayLike | None = None) -> Array:
        """As `held_out_predictions_`, for altered training rows: X[i] stands for row `rows[i]`, by default row i."""
        return self._vote_as_rows(X, rows)[:, 0]

    def _restore(self, state: State) -> None:
        self._restore_with(Numbers(**state["targets"]), state)

"""Bayes' rule on a density for each class."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.density.base import finite_rows
from vicinal.density.parzen import KernelDensity


def classes_and_labels(estimator: Any, y: ArrayLike, n_rows: int) -> tuple[Array, Array]:
    targets = inputs.check_targets(estimator, y, n_rows)
    if targets.ndim == 2 and targets.shape[1] > 1:
        raise ValueError(f"y should be a 1d array of labels, but its shape is {targets.shape}")
    return inputs.check_labels(targets)[0]


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """P(ωᵢ|x) in proportion to p(x|ωᵢ) P(ωᵢ), and the decision with the least expected loss.

    Where every class has density 0, the posteriors are the priors.

    Parameters
    ----------
    density : estimator, optional
        Anything with `fit(X)` and a `score_samples(X)` that returns log-densities. Each class gets a copy.
        By default `KernelDensity()`; scikit-learn's `GaussianMixture()` gives the quadratic normal classifier.
    priors : "uniform", array-like of shape (n_classes,) or dict, optional
        The probabilities of the classes, or numbers in proportion to them. By default their frequencies.
    loss : array-like of shape (n_classes, n_classes), optional
        loss[i, j] is the cost of deciding class j when the truth is class i, laid out like a confusion matrix.
        By default every error costs the same, and the largest posterior wins.

    Attributes
    ----------
    classes_, priors_ : ndarray of shape (n_classes,)
    densities_ : list with the fitted density of each class
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = BayesClassifier(KernelDensity(bandwidth=1), loss=[[0, 1], [100, 0]])
    >>> model.fit([[0.0], [1.0], [3.0], [4.0]], ["well", "well", "worn", "worn"]).predict([[0.0], [1.5]])
    array(['well', 'worn'], dtype='<U4')
    """

    def __init__(self, density: Any = None, *, priors: inputs.Priors = None, loss: ArrayLike | None = None) -> None:
        self.density = density
        self.priors = priors
        self.loss = loss

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a density to the rows of each class."""
        rows = finite_rows(self, X, fitting=True)
        classes, labels = classes_and_labels(self, y, len(rows))
        density = KernelDensity() if self.density is None else self.density
        if isinstance(density, type) or not (hasattr(density, "fit") and hasattr(density, "score_samples")):
            raise ValueError(f"density must be an estimator with fit and score_samples, not {density!r}")
        given = inputs.check_priors(self.priors, [classes])[0]
        priors = np.bincount(labels) if given is None else given
        self._loss = None if self.loss is None else np.array(self.loss, np.float64)
        if self._loss is not None and (self._loss.shape != (len(classes),) * 2 or not np.isfinite(self._loss).all()):
            raise ValueError(f"loss must be a finite {len(classes)} × {len(classes)} matrix, a row for each true class")
        densities = [clone(density, safe=False) for _ in classes]
        for number, each in enumerate(densities):
            try:
                each.fit(rows[labels == number])
            except ValueError as error:
                raise ValueError(
                    f"The density of class {classes.tolist()[number]!r} cannot be fitted: {error}"
                ) from error
        self.classes_, self.priors_, self.densities_ = classes, priors / priors.sum(), densities
        return self

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithms of the posteriors, with shape (n_queries, n_classes)."""
        rows = finite_rows(self, X, fitting=False)
        joint = np.column_stack([density.score_samples(rows) for density in self.densities_]).astype(np.float64)
        if not (joint < np.inf).all():
            raise ValueError("The density's score_samples returned NaN or +infinity")
        with np.errstate(divide="ignore"):
            log_priors = np.log(self.priors_)
        joint += log_priors
        joint[joint.max(axis=1) == -np.inf] = log_priors
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posteriors, with shape (n_queries, n_classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Array:
        """Return the decision with the least expected loss. Of equal ones, the lowest label."""
        posteriors = self.predict_proba(X)
        gains = posteriors if self._loss is None else -posteriors @ self._loss
        return self.classes_[gains.argmax(axis=1)]

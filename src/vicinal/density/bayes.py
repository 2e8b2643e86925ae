"""Bayes' rule on a density for each class."""

import copy
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.classify.estimator import Classifier, State, atomic
from vicinal.density.bandwidth import column_widths
from vicinal.density.base import Density, finite_rows
from vicinal.density.parzen import KernelDensity
from vicinal.density.weighted_rows import NoSpreadWarning, WeightedRows, listed, warn_of_no_spread
from vicinal.metrics import traits_of


class BayesClassifier(Classifier):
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

    _saved_attributes = ("classes_", "priors_", "densities_")

    def __init__(self, density: Any = None, *, priors: inputs.Priors = None, loss: ArrayLike | None = None) -> None:
        self.density = density
        self.priors = priors
        self.loss = loss

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit a density to the rows of each class."""
        rows = finite_rows(self, X, fitting=True)
        classes, labels = inputs.check_classes(self, y, len(rows))
        density = KernelDensity() if self.density is None else self.density
        if isinstance(density, type) or not (hasattr(density, "fit") and hasattr(density, "score_samples")):
            raise ValueError(f"density must be an estimator with fit and score_samples, not {density!r}")
        given = inputs.check_priors(self.priors, [classes])[0]
        priors = np.bincount(labels) if given is None else given
        self._loss = None if self.loss is None else np.array(self.loss, np.float64)
        if self._loss is not None and (self._loss.shape != (len(classes),) * 2 or not np.isfinite(self._loss).all()):
            raise ValueError(f"loss must be a finite {len(classes)} × {len(classes)} matrix, a row for each true class")
        densities = _fit_classes(clone(density, safe=False), classes.tolist(), rows, labels)
        self.classes_, self.priors_, self.densities_ = classes, priors / priors.sum(), densities
        return self

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the logarithms of the posteriors, with shape (n_queries, n_classes)."""
        if not len(rows := finite_rows(self, X, fitting=False)):
            return np.empty((0, len(self.classes_)))
        joint = np.array([density.score_samples(rows) for density in self.densities_], np.float64)
        if not (joint < np.inf).all():
            raise ValueError("The density's score_samples returned NaN or +infinity")
        with np.errstate(divide="ignore"):
            log_priors = np.log(self.priors_)[:, None]
        joint += log_priors
        joint[:, joint.max(axis=0) == -np.inf] = log_priors
        joint -= joint.max(axis=0)
        return np.subtract(joint.T, np.log(np.exp(joint).sum(axis=0))[:, None], order="C")

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posteriors, with shape (n_queries, n_classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Array:
        """Return the decision with the least expected loss. Of equal ones, the lowest label."""
        posteriors = self.predict_proba(X)
        gains = posteriors if self._loss is None else -posteriors @ self._loss
        return self.classes_[gains.argmax(axis=1)]

    def _saved_data(self) -> State:
        return {"loss": self._loss}

    def _restore(self, state: State) -> None:
        self._loss = state["loss"]


def _fit_classes(density: Any, classes: list[Any], rows: Array, labels: Array) -> list[Any]:
    members = [rows[labels == number] for number in range(len(classes))]
    has_rule = isinstance(density, KernelDensity) and isinstance(density.bandwidth, str)
    varies = np.array([WeightedRows(each, None).ranges > 0 for each in members])
    traits = traits_of(density.metric if has_rule else None)
    # A metric's parameters would take the bandwidth out of the columns' units.
    if not traits.is_norm or traits.parameters or varies.all():
        return [_fitted(density, each, name) for each, name in zip(members, classes, strict=True)]
    # Left to itself, each class would make up its own width for a constant column, and the narrowest would win.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NoSpreadWarning)
        densities = [_fitted(density, each, name) for each, name in zip(members, classes, strict=True)]
    widths = np.where(varies, [column_widths(each._window) for each in densities], np.inf)
    ranges = WeightedRows(rows, None).ranges
    borrowed = np.where(varies.any(axis=0), widths.min(axis=0), np.where(ranges > 0, ranges / len(classes) / 4, 1.0))
    flat = np.flatnonzero(~varies.all(axis=1))
    for number in flat:
        densities[number].set_params(bandwidth=np.where(varies[number], widths[number], borrowed)).fit(members[number])
    cause = f"columns {listed(np.flatnonzero(~varies.all(axis=0)))} are constant in {len(flat)} of the classes"
    warn_of_no_spread(cause, "There they get the least width that another class has in that column.")
    return densities


def _fitted(density: Any, rows: Array, name: Any) -> Any:
    # Our own fits edit no parameter, so the classes can share them. A deep copy takes a fifth of a small fit.
    fitted = density._snapshot() if isinstance(density, Density) else copy.deepcopy(density)
    try:
        fitted.fit(rows)
    except ValueError as error:
        raise ValueError(f"The density of class {name!r} cannot be fitted: {error}") from error
    return fitted

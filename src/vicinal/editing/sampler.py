"""Editing as a step of imbalanced-learn's Pipeline."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing

from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, atomic
from vicinal.editing.select import select_prototypes


class PrototypeSelector(Estimator):
    """`select_prototypes` as a sampler, with the same parameters.

    Attributes
    ----------
    sample_indices_ : ndarray of int64
        The positions of the kept rows, ascending.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if the columns of X have names.

    Examples
    --------
    >>> PrototypeSelector("voronoi").fit_resample([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    ([[1], [2]], ['a', 'b'])
    """

    _saved_attributes = ("sample_indices_",)

    def __init__(
        self,
        method: str = "fcnn",
        *,
        n_neighbors: int = 3,
        ties: str = "nearest",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.n_neighbors = n_neighbors
        self.ties = ties
        self.metric = metric
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose the rows, and record them in `sample_indices_`."""
        self.sample_indices_ = select_prototypes(inputs.check_rows(self, X, fitting=True), y, **self.get_params())
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the kept rows of X and y, each in the kind of container that it came in."""
        kept = self.fit(X, y).sample_indices_
        X, y = (part if hasattr(part, "__getitem__") else np.asarray(part) for part in (X, y))
        return _safe_indexing(X, kept), _safe_indexing(y, kept)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

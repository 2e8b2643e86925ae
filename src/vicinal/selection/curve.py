"""The errors of all candidates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinal._runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The held-out error of every candidate: 1 − score, or −score where the name of the scoring starts with "neg_".

    Attributes
    ----------
    spaces : list of (scaling, metric)
    weights : list of str
    n_neighbors : ndarray of shape (n_ks,), ascending
    errors : ndarray of shape (n_spaces, n_weights, n_ks)
    scoring : str
    """

    spaces: list[tuple[str, str]]
    weights: list[str]
    n_neighbors: Array
    errors: Array
    scoring: str

    @property
    def best(self) -> int:
        """The position in `errors.flat` of the least error; among equals, the first."""
        return int(self.errors.argmin())

    @property
    def scores(self) -> Array:
        """`errors` as scikit-learn's scores, of which the greatest is best."""
        return -self.errors if self.scoring.startswith("neg_") else 1 - self.errors

    def candidate(self, position: int) -> dict[str, Any]:
        """The parameters at a position in `errors.flat`."""
        space, weighting, k = np.unravel_index(position, self.errors.shape)
        scaling, metric = self.spaces[space]
        k_and_weights = {"n_neighbors": int(self.n_neighbors[k]), "weights": self.weights[weighting]}
        return {**k_and_weights, "metric": metric, "scaling": scaling}

    def as_table(self) -> dict[str, Any]:
        """Columns with a line for each candidate, named as in the `cv_results_` of a grid search."""
        space, weighting, k = np.indices(self.errors.shape).reshape(3, -1)
        scalings, metrics = np.array(self.spaces).T
        errors = self.errors.ravel()
        return {
            "param_n_neighbors": self.n_neighbors[k],
            "param_weights": np.array(self.weights)[weighting],
            "param_metric": metrics[space],
            "param_scaling": scalings[space],
            "mean_test_score": self.scores.ravel(),
            "rank_test_score": np.sort(errors).searchsorted(errors) + 1,
        }

"""Every public name of `sklearn.neighbors`, so that a program switches by changing that one word.

Where Vicinal has no class of its own, the name is scikit-learn's.
"""

from numpy.typing import ArrayLike
from sklearn import neighbors as sklearn_neighbors
from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

from vicinal import density
from vicinal._runtime.arrays import Array
from vicinal.classify import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from vicinal.tools import BallTree, KDTree, LocalOutlierFactor

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "KDTree",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
    "sort_graph_by_row_values",
]


class KernelDensity(density.KernelDensity):
    """`vicinal.KernelDensity` with scikit-learn's parameters and widths, so that a program's densities stay the same.

    The bandwidth is 1 by default, and "scott" and "silverman" take no account of the data's spread.
    """

    bounds, adaptive, n_jobs = None, False, None
    __init__ = sklearn_neighbors.KernelDensity.__init__

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.algorithm == "kd_tree" and self.metric not in KDTree.valid_metrics:
            raise ValueError(f"invalid metric for algorithm='kd_tree': {self.metric!r}. Use algorithm='auto'.")

    def _bandwidth_for(self, X: Array) -> str | ArrayLike:
        n, d = X.shape
        if isinstance(self.bandwidth, str) and self.bandwidth in ("scott", "silverman"):
            return (n if self.bandwidth == "scott" else n * (d + 2) / 4) ** (-1 / (d + 4))
        return self.bandwidth

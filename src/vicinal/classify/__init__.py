"""The k-nearest-neighbour rule, with scikit-learn's interface.

estimator                                  what every estimator of the package shares
neighbors, classifier, regressor, graphs   the estimators, each for k neighbours and for a radius
inputs                                     checks on what they are given
targets                                    the training rows' labels, targets and weights
voting                                     the rule: search an index and count the votes
"""

from vicinal.classify.classifier import KNeighborsClassifier, RadiusNeighborsClassifier
from vicinal.classify.graphs import (
    KNeighborsTransformer,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from vicinal.classify.neighbors import NearestNeighbors
from vicinal.classify.regressor import KNeighborsRegressor, RadiusNeighborsRegressor

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]

"""The k-nearest-neighbour rule, with scikit-learn's interface.

neighbors, classifier, regressor   the estimators
radius, graphs                     those that vote within a radius, and those that make graphs
inputs                             checks on what they are given
voting                             the rule: search an index and count the votes
counting                           radius votes by counts alone
weighing                           a user's function from distances to weights
extending, records                 partial_fit, and the labels and targets that it adds to
ballots                            what each row, and each group of identical rows, votes for
"""

from vicinal.classify.classifier import KNeighborsClassifier
from vicinal.classify.graphs import (
    KNeighborsTransformer,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from vicinal.classify.neighbors import NearestNeighbors
from vicinal.classify.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from vicinal.classify.regressor import KNeighborsRegressor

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

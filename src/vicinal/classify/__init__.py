"""The k-nearest-neighbour rule, with scikit-learn's interface.

neighbors, classifier, regressor   the estimators
inputs                             checks on what they are given
voting                             the rule: search an index and count the votes
ballots                            what each row, and each group of identical rows, votes for
"""

from vicinal.classify.classifier import KNeighborsClassifier
from vicinal.classify.neighbors import NearestNeighbors
from vicinal.classify.regressor import KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]

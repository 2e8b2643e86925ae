"""The choice of k, weighting, metric and scaling, by leaving rows out.

tuner        what the estimators in classifier and regressor share
candidates   the values of k, scalings and metrics that are tried
scoring      their losses, and an error that the choice has not flattered
curve        the errors of all candidates
held_out     one search for every k and weighting
weightings   uniform, distance and Samworth's weights
folds        which rows are left out together, and the folds
copies       which identical rows are copies
near_copies  rows that are almost the same
progress     reports during long runs
"""

from vicinal.selection.classifier import KNeighborsClassifierCV
from vicinal.selection.curve import ErrorCurve
from vicinal.selection.regressor import KNeighborsRegressorCV
from vicinal.selection.weightings import SamworthWeights

__all__ = ["ErrorCurve", "KNeighborsClassifierCV", "KNeighborsRegressorCV", "SamworthWeights"]

"""The choice of k, weighting, metric and scaling, by leaving rows out.

classifier   the estimator
curve        the scores of all candidates, and an error that the choice has not flattered
held_out     one search, and the mistakes of every k and weighting
weightings   uniform, distance and Samworth's weights
folds        which rows are left out together, and the folds
copies       which identical rows are copies
near_copies  rows that are almost the same
progress     reports during long runs
"""

from vicinal.selection.classifier import KNeighborsClassifierCV
from vicinal.selection.curve import ErrorCurve
from vicinal.selection.weightings import SamworthWeights

__all__ = ["ErrorCurve", "KNeighborsClassifierCV", "SamworthWeights"]

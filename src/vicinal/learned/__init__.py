"""A Parzen vote in a learned, non-linear space.

estimators   the classifier and the regressor
base         what they share: the fit, and the votes
space        from rows to their places
features     columns as ramps between their quantiles
network      the map from features to images, and its gradient
screening    fainter features for a wide table
batches      the rows of a step
training     a network for each fold, stopped by the other folds
window       the weights of a vote, and the choice of their width
targets      classes and numbers: how each is voted on and scored
"""

from vicinal.learned.estimators import LearnedNeighborsClassifier, LearnedNeighborsRegressor

__all__ = ["LearnedNeighborsClassifier", "LearnedNeighborsRegressor"]

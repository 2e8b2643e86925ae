"""How low the error can go, and which labels look wrong. Both read the held-out posteriors of many classifiers.

bayes      the Bayes error: an estimate and an interval
suspects   labels that look wrong
routes     the classifiers, each cross-fitted in several representations
vicinity   the neighbour table, and the k-nearest-neighbour and Parzen posteriors in it
mixtures   parametric class densities
pool       one posterior from all routes
"""

from vicinal.bounds.bayes import BayesError, bayes_error
from vicinal.bounds.suspects import SuspectLabels, suspect_labels

__all__ = ["BayesError", "SuspectLabels", "bayes_error", "suspect_labels"]

"""How low the error can go, and which labels look wrong. Both read the out-of-fold probabilities of many classifiers.

bayes            the Bayes error: an estimate and an interval
suspects         labels that look wrong
table            the user's rows, without copies, and their groups
sparse_rows      the same for sparse rows, beside their singular components
learners         the base learners: rules in spaces, and their out-of-fold probabilities
local            k-nearest-neighbour and Parzen posteriors
mixtures         parametric class densities
discriminative   logistic regression and kernel ridge regression
boosting         gradient boosting of trees
stacking         one posterior from all base learners
noise            the noise matrix, and the classes that can be judged
denoising        stacking under a noise matrix, for the posteriors of the true classes
"""

from vicinal.bounds.bayes import BayesError, bayes_error
from vicinal.bounds.suspects import SuspectLabels, suspect_labels

__all__ = ["BayesError", "SuspectLabels", "bayes_error", "suspect_labels"]

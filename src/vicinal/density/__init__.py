"""Densities, and the classifiers that are built on them.

histogram, parzen, neighbors          the three estimators; base holds what they share
parzen_classifier, bayes              the classifiers
bandwidth, plug_in, cross_validation  choosing a window from a sample
kernels, geometry, box                a window's profile, its space, and known limits
sums, weighted_tree, lattice          sums of windows, to a guaranteed tolerance
line                                  probabilities and quantiles in one dimension
"""

from vicinal.density.bayes import BayesClassifier
from vicinal.density.histogram import HistogramDensity
from vicinal.density.neighbors import KNeighborsDensity
from vicinal.density.parzen import KernelDensity
from vicinal.density.parzen_classifier import ParzenClassifier
from vicinal.density.sample import NoSpreadWarning

__all__ = [
    "BayesClassifier",
    "HistogramDensity",
    "KNeighborsDensity",
    "KernelDensity",
    "NoSpreadWarning",
    "ParzenClassifier",
]

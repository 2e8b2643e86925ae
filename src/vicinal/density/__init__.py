"""Densities, and the classifiers that are built on them.

histogram, parzen, neighbors           the three estimators; base holds what they share
parzen_classifier, class_sums, bayes   the classifiers
weighted_rows, marginal                the summaries of the rows that widths are chosen from
bandwidth, plug_in, cross_validation   choosing a window; adaptive gives each row a factor on it
kernels, geometry, box                 a window's profile, its space, and known limits
mixture, sums, lattice                 sums of windows, to a guaranteed tolerance
line                                   probabilities and quantiles in one dimension
"""

from vicinal.density.bayes import BayesClassifier
from vicinal.density.histogram import HistogramDensity
from vicinal.density.neighbors import KNeighborsDensity
from vicinal.density.parzen import KernelDensity
from vicinal.density.parzen_classifier import ParzenClassifier
from vicinal.density.weighted_rows import NoSpreadWarning

__all__ = [
    "BayesClassifier",
    "HistogramDensity",
    "KNeighborsDensity",
    "KernelDensity",
    "NoSpreadWarning",
    "ParzenClassifier",
]

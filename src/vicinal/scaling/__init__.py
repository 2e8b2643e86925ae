"""Linear maps of the rows, which decide what "near" means.

columns   the map itself, and the scalings of single columns
learned   a metric learned from labels
"""

from vicinal.scaling.columns import LinearMap, robust, standard, unscaled
from vicinal.scaling.learned import learn_metric

__all__ = ["LinearMap", "learn_metric", "robust", "standard", "unscaled"]

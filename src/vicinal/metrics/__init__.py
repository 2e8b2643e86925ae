"""What each metric is.

registry     one entry for each name: its traits, and how it is measured
screened     metrics with an exact kernel, which screens can see as a norm; parameters makes those that have some
hamming      the Hamming distances, and their form in words of bits
inner_product  the one of those that is no distance
measures     metrics that are known only by the distances that they give
products     keys between many points and a few
"""

from vicinal.metrics.registry import METRICS, Traits, make_metric, require_distance, traits_of
from vicinal.metrics.screened import Metric

__all__ = ["METRICS", "Metric", "Traits", "make_metric", "require_distance", "traits_of"]

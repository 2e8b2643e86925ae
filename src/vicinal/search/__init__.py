"""Exact search: a screen rules rows out with a proven margin, and one float64 distance measures the rest.

index, searchable, fixed                the queries that users ask
changing, version, segment, tail        adding and removing rows; upkeep decides when to build anew
far, parts, direct                      rows in a file or on Dask
shard, copies, merging                  one set of rows laid out, its identical rows, and the lists of several
planner, survey, axes, sampling         choosing an engine
engine, single                          what engines share: measuring and ranking
tree                                    the search tree
scan, scanner, sweep, cells, projected  brute force and partial distance
metrics, metric_options                 the exact distances
space, symbols, products                the points that screens see, and their margins
"""

from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal.search.index import Index

__all__ = ["Duplicates", "Index", "Neighborhoods"]

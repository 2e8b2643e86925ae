"""Exact search: a screen rules rows out with a proven margin, and one float64 distance measures the rest.

index, request        the queries that users ask, and the two records that go down from them
shard, lists          one set of rows that can be searched; ranking and merging what shards list
changes, out_of_core  the shards of a changed index, and those of a file or a Dask array
subset                search among the rows that `where` chooses
bands                 rows divided by their norms, for the inner product
pairwise              shards for sparse rows, precomputed distances and metrics without a screen
gpu                   the engine for an NVIDIA card
planner, statistics   choosing an engine
engine, space         what engines share: measuring, and the points that screens see
tree                  the search tree
scan, sweep, cells    brute force and partial distance
"""

from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal.search.index import Index

__all__ = ["Duplicates", "Index", "Neighborhoods"]
